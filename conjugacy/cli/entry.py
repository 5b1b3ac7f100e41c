"""From arguments to an exit code: every error ends here as one message."""

import argparse
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from conjugacy.cli.arguments import make_parser
from conjugacy.cli.console import Console, console_for
from conjugacy.cli.scripts import Script, describe_bundled
from conjugacy.cli.status import Status
from conjugacy.errors import ConjugacyError, InvalidInputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv`, by default the process's own, and return its exit code."""
    arguments = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), console_for(arguments.json) as console:
            warnings.showwarning = _show_warning
            status = _dispatch(arguments, console)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("conjugacy: interrupted.", file=sys.stderr)
        return Status.INTERRUPTED
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.UNSOLVED
    except Exception as error:
        if arguments.traceback:
            traceback.print_exception(error)
        message, status = _account(error)
        print(f"conjugacy: error: {message}", file=sys.stderr)
    return status


def run_script(path: str) -> NoReturn:
    """`conjugacy run` on a script, with the process's arguments: for its `__main__` block."""
    raise SystemExit(main(["run", path, *sys.argv[1:]]))


def _dispatch(arguments: argparse.Namespace, console: Console) -> Status:
    if arguments.command == "models":
        console.say(describe_bundled())
        return Status.OK
    script = Script(arguments.model, dict(arguments.set))
    from conjugacy.cli.commands import perform

    return perform(script, arguments, console)


def _show_warning(message: Any, *where: Any, **more: Any) -> None:
    print(f"conjugacy: warning: {message}", file=sys.stderr)


def _account(error: Exception) -> tuple[str, Status]:
    notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}.", Status.BAD_INPUT
    if isinstance(error, ConjugacyError):
        bad = isinstance(error, InvalidInputError)
        return f"{error}{notes}", Status.BAD_INPUT if bad else Status.UNSOLVED
    text = str(error).strip()[:1000]
    return f"{type(error).__name__}: {text}\n--traceback shows where.", Status.UNSOLVED
