"""Make a model of a script and files: on the rows, or beside statistics that stand for them."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from conjugacy.cli.scripts import Script
from conjugacy.cli.stand_ins import build_without_rows
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.routes.progress import PATIENCE
from conjugacy.routes.trees import Labels
from conjugacy.streams.archives import is_saved
from conjugacy.streams.building import Builder, summarize_files
from conjugacy.streams.labelling import build_with_labels
from conjugacy.streams.statistics import Statistics, load
from conjugacy.tables import TextOptions, expand, normalise, parse_renames, read_frame
from conjugacy.tables.frames import FileFrame, first_chunks

SHOWN_FILES = 3


@dataclass(frozen=True)
class Problem:
    """A model, with the frame that it was built on or the statistics that replace its rows."""

    model: Any
    frame: FileFrame | None = None
    statistics: Statistics | None = None

    @property
    def rows(self) -> int | None:
        """The number of rows, or None if the script brings its own."""
        if self.statistics is not None:
            return self.statistics.rows
        return None if self.frame is None else len(self.frame)

    @property
    def labels(self) -> Labels:
        """The model's dims and coords."""
        return Labels.of(Binding(ModelGraph(self.model)), with_rows=False)


class Sources:
    """The files that the arguments name: `tables` of rows, and `saved` statistics."""

    def __init__(self, script: Script, arguments: argparse.Namespace) -> None:
        self.script, self.arguments = script, arguments
        self.files = expand(arguments.data or ([script.example] if script.example else []))
        if script.example and script.example.is_file() and len(self.files) == 1:
            script.on_example = self.files[0].samefile(script.example)
        resolved = [file.resolve() for file in self.files]
        if len(set(resolved)) < len(resolved):
            twice = next(file for file in resolved if resolved.count(file) > 1)
            raise InvalidInputError(f"{twice.name} is given twice, which would count it twice.")
        self.saved = [file for file in self.files if is_saved(file)]
        self.tables = [file for file in self.files if file not in self.saved]
        if self.saved:
            script.assume_example_settings()

    def __str__(self) -> str:
        names, more = [file.name for file in self.files], len(self.files) - SHOWN_FILES
        return ", ".join(names[:SHOWN_FILES]) + f" and {more:,} more" * (more > 0)

    @cached_property
    def builder(self) -> Builder:
        """The script's COLUMNS hold for any file that has the HEADER and not the NAME."""
        script, given = self.script, parse_renames(self.arguments.column)
        options = TextOptions(self.arguments.encoding, self.arguments.decimal)
        expected = [*script.keys, *script.columns.values(), *given.values()]
        renames = {}
        if script.columns:
            first = first_chunks(self.arguments.like or self.tables, expected, 1, options)
            headers = {normalise(header) for chunk in first for header in chunk.headers}
            renames = {
                name: header
                for name, header in script.columns.items()
                if normalise(header) in headers - set(map(normalise, given.values()))
                and (script.on_example or normalise(name) not in headers)
            }
        return Builder(script.build, renames | given, expected, options)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Add the files' names to an error in which the library names only a variable."""
        try:
            yield
        except InvalidInputError as error:
            if "has no column" in str(error):
                error.add_note("--column NAME=HEADER reads a column under another name.")
            elif self.files and not any(file.name in str(error) for file in self.files):
                error.add_note(f"The data are from {self}.")
            raise

    def problem(self) -> Problem:
        """Build the model with all the rows in memory, unless some are saved statistics."""
        if self.saved:
            statistics, _ = self.summarized(self.saved)
            return Problem(self.model_for(statistics), statistics=statistics)
        if self.tables:
            return Problem(*self._build_on(self.tables))
        try:
            return Problem(self.script.build(None))
        except InvalidInputError as error:
            error.add_note(
                "build was given None, as there is no --data and the script has no DATA."
            )
            raise

    def summarized(self, saved: Sequence[Path]) -> tuple[Statistics, FileFrame | None]:
        """Add the tables, which are streamed, to saved statistics. Return their first rows too."""
        if not saved and not self.tables:
            raise InvalidInputError("There is nothing to summarise: give --data FILE.")
        parts = [load(file) for file in saved]
        if self.arguments.new_rows:
            parts = [
                part.vouched() if f in self.saved else part
                for f, part in zip(saved, parts, strict=True)
            ]
        earlier = sum(parts[1:], parts[0]) if parts else None
        like = self.arguments.like if self.tables else None
        if not (sample := self.builder.sample(expand(like or self.tables))):
            if earlier is None or like:
                raise InvalidInputError(
                    f"{like or self} has a header and no rows, so there are none to build the "
                    "model on. Give --like FILE, with rows of the same kind."
                )
            return earlier, None
        with _counting_rows() as advance:
            frame, new = summarize_files(
                self.builder,
                self.tables,
                sample,
                saved=earlier,
                progress=advance,
                new_rows=self.arguments.new_rows,
            )
        return (new if earlier is None else earlier + new), frame

    def model_for(self, statistics: Statistics) -> Any:
        """Build the model that some statistics are for, on the rows of --like or on stand-ins."""
        if self.arguments.like is not None:
            return self._build_on(expand(self.arguments.like))[0]
        return build_without_rows(self.script, statistics)

    def _build_on(self, paths: Sequence[Path]) -> tuple[Any, FileFrame]:
        builder = self.builder
        frame = read_frame(
            paths, builder.renames, expected=builder.expected, options=builder.options
        )
        return build_with_labels(builder.build, frame)


@contextmanager
def _counting_rows() -> Iterator[Callable[[int], None]]:
    """Count rows, since a file's length is not known. After a long read the count stays shown."""
    columns = SpinnerColumn(), "{task.completed:,.0f} rows read", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield partial(bar.advance, task)
        bar.live.transient = (bar.tasks[0].elapsed or 0) < PATIENCE
