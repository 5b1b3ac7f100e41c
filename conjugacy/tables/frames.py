"""Read files as one pandas DataFrame, for a model's `build(data)`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conjugacy.errors import InvalidInputError
from conjugacy.tables import cells
from conjugacy.tables.chunks import Chunk, find_header, missing_column, normalise
from conjugacy.tables.files import DEFAULT_OPTIONS, Paths, TextOptions, expand, read_file
from conjugacy.tables.numerals import MISSING, NUMERAL, TRUTHS, flags


@dataclass(frozen=True)
class Reading:
    """What was found in a column of a file.

    Attributes
    ----------
    header
        The column's header in the file.
    fault
        Why the column can be used in no way, such as an empty cell.
    no_number
        Why the column cannot be used as numbers, if it is text in which some cells are numbers.
    deceptive
        Whether pandas would convert that text all the same, as it would 1.200 or nan.
    text
        The cells as they were written, if the column was converted to numbers.
    """

    header: str
    fault: str | None = None
    no_number: str | None = None
    deceptive: bool = False
    text: pa.Array | None = field(default=None, repr=False)


class _Column(pd.Series):
    """A column that is not silently unequal to a value of another type than its own.

    Numbers equal the text that they were written as, such as "yes" or "01". Text with a stray
    word among its numbers refuses to be compared with a number.
    """

    _metadata: ClassVar[list[str]] = ["_name", "reading"]
    reading: Reading

    def __eq__(self, other: Any) -> Any:
        if self.reading.text is not None and isinstance(other, str):
            if other.lower() in TRUTHS:
                return pd.Series(self) == TRUTHS[other.lower()]
            return pd.Series(flags(pc.equal(self.reading.text, other)), self.index, name=self.name)
        if self.reading.no_number and isinstance(other, int | float | np.number):
            raise InvalidInputError(self.reading.no_number)
        return pd.Series(self) == other

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)


class FileFrame(pd.DataFrame):
    """A DataFrame that raises, naming the file and the cause, when a bad column is read.

    So a gap in a column that the model never reads does no harm. A frame derived from this one
    is an ordinary DataFrame.

    Attributes
    ----------
    origin
        The first file's name.
    readings
        What was found in each column.
    used
        The names of the columns that have been read, in order.
    """

    _metadata: ClassVar[list[str]] = ["origin", "readings", "used"]
    origin: str
    readings: dict[str, Reading]
    used: dict[str, None]

    @classmethod
    def of(cls, values: Any, origin: str, readings: Mapping[str, Reading]) -> "FileFrame":
        """Make a frame of which no column has been read yet."""
        frame = cls(values)
        frame.origin, frame.readings, frame.used = origin, dict(readings), {}
        return frame

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            column = super().__getitem__(name := self._checked(key))
            reading = self.readings.get(name)
            if reading and (reading.no_number or len(reading.text or ()) == len(column)):
                column = _Column(column)
                column.reading = reading
            return column
        if isinstance(key, list) and all(isinstance(name, str) for name in key):
            return super().__getitem__(list(map(self._checked, key))).set_axis(key, axis=1)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if isinstance(key, str):
            self.readings.pop(key, None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self._metadata:
            return super().__getattr__(name)
        return self[name] if normalise(name) in self.columns else super().__getattr__(name)

    def _update_inplace(self, result: Any, *arguments: Any, **options: Any) -> None:
        # The rows may have been sorted or dropped, after which the text is no longer theirs.
        self.readings = {name: replace(each, text=None) for name, each in self.readings.items()}
        super()._update_inplace(result, *arguments, **options)

    def take_rows(self, rows: np.ndarray) -> "FileFrame":
        """Return a copy with these rows, which has the same faults."""
        readings = {
            name: each if each.text is None else replace(each, text=each.text.take(rows))
            for name, each in self.readings.items()
        }
        return self.of(self.take(rows).reset_index(drop=True), self.origin, readings)

    def with_columns(self, columns: Mapping[str, Any]) -> "FileFrame":
        """Return a copy in which some columns have other values."""
        kept = {name: each for name, each in self.readings.items() if name not in columns}
        changed = {name: Reading(self.readings[name].header) for name in columns}
        return self.of(pd.DataFrame(self).assign(**columns), self.origin, kept | changed)

    def _checked(self, name: str) -> str:
        if (place := find_header(name, list(self.columns), self.origin)) is None:
            raise missing_column(name, list(self.columns), self.origin)
        if (reading := self.readings.get(found := self.columns[place])) and reading.fault:
            raise InvalidInputError(reading.fault)
        self.used[found] = None
        return found


def parse_renames(pairs: Iterable[str]) -> dict[str, str]:
    """Turn texts of the form NAME=HEADER into a mapping from NAME to HEADER."""
    renames = {}
    for pair in pairs:
        name, _, header = (part.strip() for part in pair.partition("="))
        if not name or not header or name in renames:
            raise InvalidInputError(f"{pair!r} must be NAME=HEADER, with each NAME given once.")
        renames[name] = header
    return renames


def first_chunks(
    paths: Paths,
    expected: Collection[str] = (),
    limit: int | None = None,
    options: TextOptions = DEFAULT_OPTIONS,
) -> list[Chunk]:
    """Read every column of all the rows, or of about the first `limit`.

    Headers that are `expected` tell the header from a title above it. Empty files give no chunk.
    """
    chunks, count = [], 0
    for path in expand(paths):
        with closing(read_file(path, expected, limit, True, options)) as file:  # type: ignore[type-var]
            for chunk in filter(len, file):
                chunks.append(chunk)
                if limit is not None and (count := count + len(chunk)) >= limit:
                    return chunks
    return chunks


def read_frame(
    paths: Paths,
    columns: Mapping[str, str] | None = None,
    *,
    expected: Collection[str] = (),
    options: TextOptions = DEFAULT_OPTIONS,
) -> FileFrame:
    """Read files as one frame.

    Parameters
    ----------
    paths
        Paths or globs of delimited text, workbooks or Parquet.
    columns
        For each NAME, the HEADER of the column that takes that name.
    expected
        Headers that tell the header from a title above it.
    options
        The encoding and the decimal mark of text.

    Returns
    -------
    FileFrame
        The rows of all the files, under headers in lower case with underscores for spaces.

    Examples
    --------
    >>> frame = read_frame("orders.csv", {"y": "Order Count"})  # doctest: +SKIP
    """
    chunks = first_chunks(paths, [*expected, *(columns or {}).values()], None, options)
    if not chunks:
        raise InvalidInputError(f"{', '.join(map(str, expand(paths)))} has a header and no rows.")
    return frame_of(chunks, columns or {})


def frame_of(chunks: Sequence[Chunk], columns: Mapping[str, str]) -> FileFrame:
    """Join chunks as a frame. A renamed column loses its old name, lest it be used twice."""
    first = chunks[0]
    counts = Counter(map(normalise, first.columns))
    sources = {normalise(h) if counts[normalise(h)] == 1 else h: h for h in first.columns}
    renamed = {name: first.header_of(header) for name, header in columns.items()}
    kept = {name: h for name, h in sources.items() if h not in renamed.values() or name in renamed}
    read = {name: _read_column(header, chunks) for name, header in (kept | renamed).items()}
    values = {name: column for name, (column, _) in read.items()}
    return FileFrame.of(values, first.origin, {name: each for name, (_, each) in read.items()})


def _read_column(header: str, chunks: Sequence[Chunk]) -> tuple[Any, Reading]:
    """Return numbers if every cell is one, and otherwise the cells as they are."""
    try:
        parts = [cells.as_labels(cells.as_column(c.columns[c.header_of(header)])) for c in chunks]
        if header + " " in chunks[0].columns:
            find_header(header, chunks[0].headers, chunks[0].origin)  # it raises on twins
    except InvalidInputError as error:
        return np.full(sum(map(len, chunks)), np.nan), Reading(header, str(error))
    is_text = any(map(cells.is_text, parts))
    if len({part.type for part in parts}) > 1:
        is_text, parts = True, [_as_text(part) for part in parts]
    column = pa.concat_arrays(parts)
    try:
        for chunk, part in zip(chunks, parts, strict=True):
            with chunk.locating(header):
                cells.require_filled(part)
    except InvalidInputError as error:
        return column.to_pandas(), Reading(header, str(error))
    if not is_text:
        return column.to_pandas(), Reading(header)
    try:
        return np.concatenate([c.filled(header) for c in chunks]), Reading(header, text=column)
    except InvalidInputError as error:
        words = pc.utf8_lower(column.unique())
        numeric = flags(pc.match_substring_regex(words, NUMERAL))
        missing = flags(pc.is_in(words, pa.array(MISSING, words.type)))
        truths = flags(pc.is_in(words, pa.array(list(TRUTHS), words.type)))
        deceptive = bool(numeric.any() and (numeric | missing).all())
        no_number = str(error) if (numeric | truths).any() or _has_digits(words) else None
        return column.to_pandas(), Reading(header, None, no_number, deceptive)


def _has_digits(words: pa.Array) -> bool:
    """Tell whether all the words are numbers with signs around them, such as 25% or $5."""
    return bool(flags(pc.match_substring_regex(words, r"^[^\pL]*\d[^\pL]*$")).all())


def _as_text(column: pa.Array) -> pa.Array:
    found, codes = cells.distinct_cells(column)
    texts = [None if cell is None else cells.label_text(cell) for cell in found]
    return pa.array(texts, pa.large_string()).take(codes)
