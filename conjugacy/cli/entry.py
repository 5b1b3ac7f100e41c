"""Turn arguments into an exit code. Every error ends here as one message."""

import argparse
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from conjugacy.cli.arguments import make_parser
from conjugacy.cli.console import Console, console_for, printable
from conjugacy.cli.scripts import Script, describe_bundled
from conjugacy.cli.status import Status
from conjugacy.errors import ConjugacyError, InvalidInputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `conjugacy` command.

    Parameters
    ----------
    argv : sequence of str, optional
        Its arguments. By default, the process's own.

    Returns
    -------
    int
        The exit code, which `conjugacy --help` explains.

    Examples
    --------
    >>> main(["posterior", "beta_bernoulli", "--json"])  # doctest: +SKIP
    """
    arguments = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), console_for(arguments.json) as console:
            warnings.showwarning = partial(_show_warning, set())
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
        print(f"conjugacy: error: {printable(message)}", file=sys.stderr)
    return status


def run_script(path: str) -> NoReturn:
    """Do `conjugacy run` on a script with the process's arguments, and exit.

    Parameters
    ----------
    path : str
        The script, which defines `build(data)`.

    Examples
    --------
    >>> if __name__ == "__main__":  # doctest: +SKIP
    ...     run_script(__file__)
    """
    raise SystemExit(main(["run", path, *sys.argv[1:]]))


def _dispatch(arguments: argparse.Namespace, console: Console) -> Status:
    if arguments.command == "models":
        console.say(describe_bundled())
        return Status.OK
    script = Script(arguments.model, dict(arguments.set))
    from conjugacy.cli.commands import perform

    return perform(script, arguments, console)


def _show_warning(shown: set[str], message: Any, *where: Any, **more: Any) -> None:
    """Print a warning once, though `build` is called several times."""
    if str(message) not in shown:
        shown.add(str(message))
        print(f"conjugacy: warning: {printable(message)}", file=sys.stderr)


def _account(error: Exception) -> tuple[str, Status]:
    notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}.", Status.BAD_INPUT
    if isinstance(error, ConjugacyError):
        bad = isinstance(error, InvalidInputError)
        return f"{error}{notes}", Status.BAD_INPUT if bad else Status.UNSOLVED
    text = str(error).strip()[:1000]
    return f"{type(error).__name__}: {text}\n--traceback shows where.", Status.UNSOLVED
