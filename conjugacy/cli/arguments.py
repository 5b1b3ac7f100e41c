"""Define the arguments that the command accepts."""

import argparse
import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

from conjugacy import __version__

EPILOG = """\
examples:
  conjugacy run beta_bernoulli --out out
  conjugacy run beta_bernoulli --data trials.csv --column y=converted
  conjugacy summarize model.py --data 'logs/*.parquet' --out logs.stats
  conjugacy posterior model.py --data logs.stats

exit codes:
  0 done, and any check passed   1 the check failed   2 bad input
  3 the check was incomplete     4 no answer was reached
"""


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if (value := int(text)) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {value}")
        return value

    return integer


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} must be NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _add_model(command: argparse.ArgumentParser, many_files: bool) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a bundled model, or a Python file with build(data)")
    add(
        "--data",
        metavar="FILE",
        action="extend",
        nargs="+" if many_files else 1,
        default=[],
        help="CSV, Excel, Parquet, a quoted glob or saved statistics; may be repeated "
        "(default: the script's DATA)",
    )
    add(
        "--column",
        metavar="NAME=HEADER",
        action="append",
        default=[],
        help="read the model's column NAME from the file's column HEADER",
    )
    add(
        "--set",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        help="a keyword argument of build, such as a prior's parameter",
    )
    add("--encoding", metavar="NAME", default="utf-8", help="of text files (default: utf-8)")
    add("--decimal", metavar="MARK", help="'.' or ',', where a column's cells do not show it")
    add("--new-rows", action="store_true", help="count files that resemble rows already counted")
    add("--like", metavar="FILE", help="for statistics: rows to build the model on")
    add("--json", action="store_true", help="print one JSON object, and nothing else")
    add("--traceback", action="store_true", help="show the Python traceback of an error")


def _add_sampling(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--out", metavar="DIR", type=Path, help="save plots, and draws as NetCDF, in this folder")
    add("--seed", metavar="N", type=_at_least(0), default=0, help="(default: 0)")
    add("--draws", metavar="N", type=_at_least(1), default=1000, help="a chain (default: 1000)")
    add("--chains", metavar="N", type=_at_least(1), default=4, help="(default: 4)")


def make_parser() -> argparse.ArgumentParser:
    """Make the parser of every subcommand."""
    parser = argparse.ArgumentParser(
        prog="conjugacy",
        description="Exact posteriors of PyMC models, and a check of any sampler's draws.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"conjugacy {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=purpose, description=f"{purpose}.")
        _add_model(made, many_files=name == "summarize")
        return made

    _add_sampling(command("run", "Print the posterior beside NUTS, and check NUTS's draws"))
    _add_sampling(command("posterior", "Print the posterior alone, from rows or saved statistics"))
    command("explain", "Say how each variable is solved, and why")

    add = command("check", "Hold any sampler's draws against the exact posterior").add_argument
    add("draws_file", metavar="DRAWS", type=Path, help="a NetCDF file with a posterior group")
    add("--out", metavar="DIR", type=Path, help="save the plot in this folder")

    summarize = command("summarize", "Reduce files of any size to sufficient statistics")
    summarize.add_argument("--out", metavar="FILE", type=Path, required=True, help="where to save")
    existing = summarize.add_mutually_exclusive_group().add_argument
    existing("--add", action="store_true", help="add to the statistics that are saved there")
    existing("--replace", action="store_true", help="overwrite the statistics saved there")

    listing = commands.add_parser("models", help="List the bundled models")
    listing.set_defaults(json=False, traceback=False)
    return parser
