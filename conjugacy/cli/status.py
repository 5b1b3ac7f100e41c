"""Name the command's exit codes."""

from enum import IntEnum


class Status(IntEnum):
    """An exit code."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2  # as argparse has it
    INCOMPLETE = 3
    UNSOLVED = 4
    INTERRUPTED = 130


VERDICTS = {"passed": Status.OK, "failed": Status.FAILED, "incomplete": Status.INCOMPLETE}
