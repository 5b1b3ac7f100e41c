"""The `conjugacy` command. Nothing slow is imported until the arguments are understood."""

from conjugacy.cli.entry import main, run_script

__all__ = ["main", "run_script"]
