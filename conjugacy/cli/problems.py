"""A script and files as a model: built on the rows, or beside statistics that stand for them."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from conjugacy.cli.scripts import Script
from conjugacy.cli.stand_ins import build_without_rows
from conjugacy.errors import InvalidInputError
from conjugacy.inference.progress import progress_bar
from conjugacy.streams.building import summarize_files
from conjugacy.streams.statistics import Statistics
from conjugacy.streams.storage import is_saved, load
from conjugacy.streams.summarizing import summarize
from conjugacy.tables import expand, normalise, parse_renames, read_frame

SHOWN_FILES = 3


@dataclass(frozen=True)
class Problem:
    """`statistics`, if there are any, replace the model's rows, and then `frame` is None."""

    model: Any
    frame: pd.DataFrame | None = None
    statistics: Statistics | None = None

    @property
    def rows(self) -> int | None:
        if self.statistics is not None:
            return self.statistics.rows
        return None if self.frame is None else len(self.frame)


class Sources:
    """The files that the arguments name: `tables` of rows, and `saved` statistics."""

    def __init__(self, script: Script, arguments: argparse.Namespace) -> None:
        self.script, self.like = script, arguments.like
        patterns, given = arguments.data, parse_renames(arguments.column)
        self.renames = {name: name for name in script.columns} | given
        if not patterns and script.example is not None:
            patterns, self.renames = [script.example], script.columns | given
        self.files = [file for pattern in patterns for file in expand(pattern)]
        resolved = [file.resolve() for file in self.files]
        if len(set(resolved)) < len(resolved):
            twice = next(file for file in resolved if resolved.count(file) > 1)
            raise InvalidInputError(f"{twice.name} is given twice, which would count it twice.")
        self.saved = [file for file in self.files if is_saved(file)]
        self.tables = [file for file in self.files if file not in self.saved]

    def __str__(self) -> str:
        names, more = [file.name for file in self.files], len(self.files) - SHOWN_FILES
        return ", ".join(names[:SHOWN_FILES]) + f" and {more:,} more" * (more > 0)

    def build(self, frame: pd.DataFrame) -> Any:
        """A renamed column loses its old name, lest a script that reads all take it twice."""
        kept = set(map(normalise, self.renames))
        for header in set(map(normalise, self.renames.values())) - kept:
            if header in frame:
                del frame[header]
        return self.script.build(frame)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """The library names a variable and a value. Add the file that they came from."""
        try:
            yield
        except InvalidInputError as error:
            if "has no column" in str(error):
                error.add_note("--column NAME=HEADER reads a column under another name.")
            elif self.files and not any(file.name in str(error) for file in self.files):
                error.add_note(f"The data are from {self}.")
            raise

    def problem(self) -> Problem:
        """With all the rows in memory, unless some are saved statistics."""
        if self.saved:
            return self.summarized(self.saved)
        if self.tables:
            frame = read_frame(self.tables, self.renames)
            return Problem(self.build(frame), frame)
        try:
            return Problem(self.script.build(None))
        except InvalidInputError as error:
            error.add_note(
                "build was given None, as there is no --data and the script has no DATA."
            )
            raise

    def summarized(self, saved: list[Path]) -> Problem:
        """The sum of those files and of the tables, which are streamed."""
        if not saved and not self.tables:
            raise InvalidInputError("There is nothing to summarise: give --data FILE.")
        parts = [load(file) for file in saved]
        if not self.tables:
            return self._beside(sum(parts[1:], parts[0]))
        with progress_bar("Reading rows", None, shown=True) as advance:
            model, new = summarize_files(self.build, self.tables, self.renames, advance)
            if parts and _labels(new) != _labels(parts[0]):
                # The new rows lack some groups, so their own model numbers the rest differently.
                model = self._beside(parts[0]).model
                new = self._summarize_for(model, advance)
        return Problem(model, statistics=sum(parts, new))

    def _summarize_for(self, model: Any, advance: Callable[[int], None]) -> Statistics:
        columns = {
            name: header for name, header in self.renames.items() if name in model.named_vars
        }
        return summarize(model, self.tables, columns=columns, labels=True, progress=advance)

    def _beside(self, statistics: Statistics) -> Problem:
        if self.like is not None:
            return Problem(self.build(read_frame(self.like, self.renames)), statistics=statistics)
        return Problem(build_without_rows(self.script, statistics), statistics=statistics)


def _labels(statistics: Statistics) -> Mapping[str, Any]:
    return {name: summary.recipe["labels"] for name, summary in statistics.summaries.items()}
