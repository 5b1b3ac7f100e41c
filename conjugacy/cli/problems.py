"""A script and files as a model: built on the rows, or beside statistics that stand for them."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from conjugacy.cli.scripts import Script
from conjugacy.cli.stand_ins import build_without_rows
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.routes.progress import PATIENCE
from conjugacy.routes.trees import Labels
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

    @property
    def labels(self) -> Labels:
        return Labels.of(Binding(ModelGraph(self.model)), with_rows=False)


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
        with _counting_rows() as advance:
            if self.like is not None:
                model = summarize_files(self.build, self.like, self.renames)[0]
                new = self._summarize_for(model, None, advance)
            else:
                model, new = summarize_files(self.build, self.tables, self.renames, advance)
            ours, theirs = _labels(new), _labels(parts[0] if parts else new)
            moved = [ours[column] != theirs[column] for column in ours.keys() & theirs.keys()]
            if any(moved):
                # The new rows lack some groups, so their own model numbers the rest differently.
                # A column whose labels moved with the rows holds labels, and not positions.
                model = self._beside(parts[0]).model
                new = self._summarize_for(model, all(moved) or None, advance)
        return Problem(model, statistics=sum(parts, new))

    def _summarize_for(
        self, model: Any, labels: bool | None, progress: Callable[[int], None]
    ) -> Statistics:
        columns = {name: old for name, old in self.renames.items() if name in model.named_vars}
        return summarize(model, self.tables, columns=columns, labels=labels, progress=progress)

    def _beside(self, statistics: Statistics) -> Problem:
        if self.like is not None:
            return Problem(self.build(read_frame(self.like, self.renames)), statistics=statistics)
        return Problem(build_without_rows(self.script, statistics), statistics=statistics)


def _labels(statistics: Statistics) -> dict[str, list[str]]:
    """Of each group column that has them."""
    return {
        column: summary.recipe["labels"][group["dim"]]
        for summary in statistics.summaries.values()
        for column, group in summary.recipe["groups"].items()
        if group["dim"] in summary.recipe["labels"]
    }


@contextmanager
def _counting_rows() -> Iterator[Callable[[int], None]]:
    """A file's length is not known, so this counts. After a long read the count stays shown."""
    columns = SpinnerColumn(), "{task.completed:,.0f} rows read", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield partial(bar.advance, task)
        bar.live.transient = (bar.tasks[0].elapsed or 0) < PATIENCE
