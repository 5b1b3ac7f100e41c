"""Some rows of a source, with errors that say where in it a bad cell is."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.tables import cells
from conjugacy.tables.cells import CellError


def normalise(header: Any) -> str:
    """A header as it is compared: " Body Mass " is body_mass."""
    return re.sub(r"[\s_]+", "_", str(header).strip("\ufeff").strip().lower())


def shown(items: Iterable[Any], limit: int = 12) -> str:
    texts = [repr(item.item() if isinstance(item, np.generic) else item)[:60] for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more or "none"


def find_header(name: str, headers: Sequence[Any], origin: str) -> int | None:
    """The position of the header that is `name`, or else differs only in case and spaces."""
    found = [i for i, header in enumerate(headers) if header == name]
    found = found or [i for i, h in enumerate(headers) if normalise(h) == normalise(name)]
    if len(found) > 1:
        twins = shown(headers[i] for i in found)
        raise InvalidInputError(f"{origin} has several columns that could be {name!r}: {twins}.")
    return found[0] if found else None


def missing_column(name: str, headers: Sequence[Any], origin: str) -> InvalidInputError:
    hint = ""
    if len(headers) == 1 and re.search(r"[,;\t|]", str(headers[0])):
        hint = " It was read as one column: do all its rows have the same number of cells? "
        hint += "A line of spaces counts as a row."
    elif headers and all(re.match(cells.NUMBER, str(header)) for header in headers):
        hint = " Is the header missing, or shorter than the rows (as with decimal commas)?"
    return InvalidInputError(
        f"{origin} has no column {name!r}. Its columns are: {shown(headers)}.{hint}"
    )


@dataclass(frozen=True)
class Chunk:
    """Columns under the names that were asked for. `headers` lists all that the source has.

    A mapping is not `tabular`: its values may have any shapes, and none may go unused.
    `first_row` counts the rows of `origin` before these.
    """

    columns: Mapping[str, Any]
    headers: Sequence[Any]
    origin: str = "The data"
    first_row: int = 0
    tabular: bool = True
    path: Path | None = None

    def __len__(self) -> int:
        sized = (c for c in self.columns.values() if hasattr(c, "__len__"))
        return max((len(c) for c in sized if getattr(c, "shape", None) != ()), default=0)

    def header_of(self, name: str) -> str:
        """The key of a column, which may differ from `name` in case and spaces."""
        if name in self.columns:
            return name
        if (place := find_header(name, list(self.columns), self.origin)) is None:
            raise missing_column(name, self.headers, self.origin)
        return list(self.columns)[place]

    @contextmanager
    def locating(self, name: str) -> Iterator[None]:
        """Turns a `CellError` into a message that says where the cell is."""
        try:
            yield
        except CellError as error:
            raise InvalidInputError(self.describe(name, error)) from None

    @contextmanager
    def reading(self, name: str) -> Iterator[Any]:
        """A column as a NumPy or an Arrow array, within `locating`."""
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
        row = self.first_row + error.row + 1
        return f"{self.origin}, column {name!r}, data row {row:,}: {error.cause}."

    def numbers(self, name: str) -> np.ndarray:
        """Text is parsed, with TRUE, FALSE, yes and no as 1 and 0. NaN is left to the caller."""
        with self.reading(name) as column:
            return cells.as_numbers(column)

    def filled(self, name: str) -> np.ndarray:
        """`numbers`, with NaN refused."""
        with self.reading(name) as column:
            cells.require_filled(values := cells.as_numbers(column))
            return values

    def labels(self, name: str) -> np.ndarray:
        """The cells as they are, with none empty. A file's text stays text, without its padding."""
        with self.reading(name) as column:
            cells.require_filled(column := cells.trimmed(column))
            return column if isinstance(column, np.ndarray) else column.to_numpy(False)
