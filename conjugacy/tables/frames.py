"""Files as one pandas DataFrame, for a model's `build(data)`."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conjugacy.errors import InvalidInputError
from conjugacy.tables import cells
from conjugacy.tables.cells import CellError
from conjugacy.tables.chunks import Chunk, find_header, missing_column, normalise
from conjugacy.tables.files import CHUNK_ROWS, expand, read_file

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class _Answers(pd.Series):
    """A column of yes and no, read as 1 and 0, that still equals the word it was written as."""

    def __eq__(self, other: Any) -> Any:
        word = other.lower() if isinstance(other, str) else None
        return pd.Series(self) == (cells.TRUTHS.get(word, other) if word else other)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)


class FileFrame(pd.DataFrame):
    """Reading a column that is missing or has a bad cell raises, naming the file and the cause.

    So a gap in a column that the model never reads does no harm. A frame derived from this one
    is an ordinary DataFrame.
    """

    _metadata: ClassVar[list[str]] = ["origin", "faults", "answers"]
    origin: str
    faults: dict[str, str]
    answers: set[str]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            column = super().__getitem__(name := self._checked(key))
            return _Answers(column) if name in self.answers else column
        if isinstance(key, list) and all(isinstance(name, str) for name in key):
            return super().__getitem__(list(map(self._checked, key))).set_axis(key, axis=1)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if isinstance(key, str):
            self.faults.pop(key, None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self._metadata:
            return super().__getattr__(name)
        return self[name] if normalise(name) in self.columns else super().__getattr__(name)

    def take_rows(self, rows: np.ndarray) -> "FileFrame":
        """A copy with these rows, that has the same complaints."""
        frame = FileFrame(self.take(rows).reset_index(drop=True))
        frame.origin, frame.faults, frame.answers = self.origin, dict(self.faults), self.answers
        return frame

    def _checked(self, name: str) -> str:
        if (place := find_header(name, list(self.columns), self.origin)) is None:
            raise missing_column(name, list(self.columns), self.origin)
        if (found := self.columns[place]) in self.faults:
            raise InvalidInputError(self.faults[found])
        return found


def parse_renames(pairs: Iterable[str]) -> dict[str, str]:
    """Texts NAME=HEADER as {NAME: HEADER}."""
    renames = {}
    for pair in pairs:
        name, _, header = (part.strip() for part in pair.partition("="))
        if not name or not header or name in renames:
            raise InvalidInputError(f"{pair!r} must be NAME=HEADER, with each NAME given once.")
        renames[name] = header
    return renames


def listed_paths(paths: Paths) -> list[Path]:
    patterns = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [file for pattern in patterns for file in expand(pattern)]


def read_frame(
    paths: Paths,
    columns: Mapping[str, str] | None = None,
    *,
    expected: Collection[str] = (),
    limit: int | None = None,
) -> FileFrame:
    """All the files' rows, or about the first `limit`, under normalised headers.

    `columns` gives the column headed HEADER the further name NAME. `expected` names, if any are
    known, tell the header from a title above it.
    """
    files = listed_paths(paths)
    wanted, chunks, count = [*expected, *(columns or {}).values()], [], 0
    for chunk in (c for f in files for c in read_file(f, wanted, limit, whole=True)):
        chunks += [chunk] if len(chunk) else []
        if limit is not None and (count := count + len(chunk)) >= limit:
            break
    if not chunks:
        raise InvalidInputError(f"{', '.join(map(str, files))} has a header and no rows.")
    first = chunks[0]
    keys = [normalise(header) for header in first.headers]
    sources = {k if keys.count(k) == 1 else h: h for k, h in zip(keys, first.headers, strict=True)}
    for name, header in (columns or {}).items():
        if find_header(header, first.headers, first.origin) is None:
            raise missing_column(header, first.headers, first.origin)
        sources[name] = header
    read = {name: _read_column(header, chunks) for name, header in sources.items()}
    frame = FileFrame({name: values for name, (values, _, _) in read.items()})
    frame.origin = first.origin
    frame.faults = {name: fault for name, (_, fault, _) in read.items() if fault}
    frame.answers = {name for name, (_, _, worded) in read.items() if worded}
    return frame


def _read_column(header: str, chunks: list[Chunk]) -> tuple[Any, str | None, bool]:
    """The values, what is wrong with them, and whether they were written as yes and no."""
    parts = []
    for chunk in chunks:
        if (place := find_header(header, chunk.headers, chunk.origin)) is None:
            return np.nan, str(missing_column(header, chunk.headers, chunk.origin)), False
        parts.append(cells.as_column(chunk.columns[chunk.headers[place]]))
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.large_string()) for part in parts]
    column, worded = pa.concat_arrays(parts), False
    text = cells.is_text(column)
    if text:
        column = cells.trimmed(column)
        worded = str(column[0]).lower() in cells.TRUTHS
    try:
        if text and _holds_numbers(column):
            cells.require_filled(values := cells.as_numbers(column))
            return values, None, worded
        cells.require_filled(column)
        return column.to_pandas(), None, False
    except CellError as error:
        for chunk in chunks:
            if error.row < len(chunk):
                break
            error.row -= len(chunk)
        return column.to_pandas(), chunk.describe(header, error), False


def _holds_numbers(text: pa.Array) -> bool:
    """Whether half the cells that hold anything look like numbers: then the others are mistakes."""
    counted = pc.value_counts(pc.utf8_lower(text[:CHUNK_ROWS].drop_null()))
    words, counts = counted.field("values"), counted.field("counts").to_numpy()
    present = ~cells.flags(pc.is_in(words, pa.array(cells.MISSING, words.type)))
    pattern = f"{cells.NUMBER}|{cells.FORMATTED_NUMBER}|^({'|'.join(cells.TRUTHS)})$"
    numeric = cells.flags(pc.match_substring_regex(words, pattern))
    return bool(2 * counts[numeric].sum() >= counts[present].sum())
