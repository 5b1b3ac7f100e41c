"""Hold some rows of a source, with errors that say where in it a bad cell is."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.tables import cells
from conjugacy.tables.numerals import CellError, Notation


def normalise(header: Any) -> str:
    """Spell a header as it is compared, so that " Body Mass " is "body_mass"."""
    text = unicodedata.normalize("NFC", str(header).strip("\ufeff").strip().lower())
    return re.sub(r"[\s_]+", "_", text)


def shown(items: Iterable[Any], limit: int = 12) -> str:
    """List the first few items for a message."""
    texts = [repr(item.item() if isinstance(item, np.generic) else item)[:60] for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more or "none"


def find_header(name: str, headers: Sequence[Any], origin: str) -> int | None:
    """Find the header that is `name`, or else the one that differs only in case and spaces."""
    found = [i for i, header in enumerate(headers) if header == name]
    found = found or [i for i, h in enumerate(headers) if normalise(h) == normalise(name)]
    if len(found) > 1:
        twins = shown(headers[i] for i in found)
        raise InvalidInputError(f"{origin} has several columns that could be {name!r}: {twins}.")
    return found[0] if found else None


def missing_column(name: str, headers: Sequence[Any], origin: str) -> InvalidInputError:
    """Make the error for a column that a source lacks."""
    return InvalidInputError(f"{origin} has no column {name!r}. Its columns are: {shown(headers)}.")


@dataclass(frozen=True)
class Chunk:
    """Some consecutive rows of one source.

    Attributes
    ----------
    columns
        The cells, under the names that were asked for.
    headers
        All the headers that the source has.
    origin, first_row
        The source's name in messages, and the number of its rows before these.
    tabular
        False for a mapping, whose values may have any shapes and may not go unused.
    path
        The file, if the source is one.
    notations
        How each column of a file of text writes its numbers.
    others
        The file's other columns, where they were read at no cost.
    """

    columns: Mapping[str, Any]
    headers: Sequence[Any]
    origin: str = "The data"
    first_row: int = 0
    tabular: bool = True
    path: Path | None = None
    notations: Mapping[str, Notation] = field(default_factory=dict)
    others: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        sized = (c for c in self.columns.values() if hasattr(c, "__len__"))
        return max((len(c) for c in sized if getattr(c, "shape", None) != ()), default=0)

    def header_of(self, name: str) -> str:
        """Return the key of a column, which may differ from `name` in case and spaces."""
        if name in self.columns:
            return name
        if (place := find_header(name, list(self.columns), self.origin)) is None:
            raise missing_column(name, self.headers, self.origin)
        return list(self.columns)[place]

    def select(self, names: Iterable[str]) -> "Chunk":
        """Return a chunk with these columns alone, under these names."""
        keys = {name: self.header_of(name) for name in names}
        notations = {n: self.notations[key] for n, key in keys.items() if key in self.notations}
        columns = {name: self.columns[key] for name, key in keys.items()}
        return replace(self, columns=columns, notations=notations)

    @contextmanager
    def locating(self, name: str) -> Iterator[None]:
        """Turn a `CellError` into a message that says where the cell is."""
        try:
            yield
        except CellError as error:
            raise InvalidInputError(self.describe(name, error)) from None

    @contextmanager
    def reading(self, name: str) -> Iterator[Any]:
        """Give a column as a NumPy or an Arrow array, within `locating`."""
        values = self.columns[self.header_of(name)]
        try:
            column = cells.as_column(values)
        except (TypeError, ValueError) as error:
            raise InvalidInputError(
                f"{self.origin}: {name!r} is not all numbers: {error}"
            ) from None
        with self.locating(name):
            yield column

    def describe(self, name: str, error: CellError) -> str:
        """Say where a bad cell is, and what is wrong with it."""
        row = self.first_row + error.row + 1
        return f"{self.origin}, column {name!r}, data row {row:,}: {error.cause}."

    def numbers(self, name: str) -> np.ndarray:
        """Read a column as numbers, with yes and no as 1 and 0. NaN is left to the caller."""
        with self.reading(name) as column:
            return cells.as_numbers(column, self.notations.get(self.header_of(name)))

    def filled(self, name: str) -> np.ndarray:
        """Read a column as numbers, and refuse NaN."""
        with self.locating(name):
            cells.require_filled(values := self.numbers(name))
            return values

    def labels(self, name: str) -> np.ndarray:
        """Read a column as labels, none of them empty. A file's text stays text."""
        with self.reading(name) as column:
            cells.require_filled(column := cells.as_labels(column))
            return column if isinstance(column, np.ndarray) else column.to_numpy(False)
