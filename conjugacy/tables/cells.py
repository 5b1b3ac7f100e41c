"""Read a column's cells as numbers, or as positions among labels."""

import datetime
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conjugacy.tables.numerals import TRUTHS, CellError, Notation, flags, parse


def is_text(column: Any) -> bool:
    """Tell whether a column that `as_column` returned holds text."""
    return isinstance(column, pa.Array) and pa.types.is_large_string(column.type)


def as_column(values: Any) -> Any:
    """Return NumPy numbers of any shape where that is free, and otherwise one Arrow array."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        if np.ma.is_masked(values):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
        if array.dtype.kind in "biuf":
            return array
        if array.ndim != 1:
            return array.astype(float)
        try:
            values = pa.array(array, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # numbers among text, or past 64 bits
            values = pa.array([None if pd.isna(cell) else str(cell) for cell in array])
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        return as_column(values.dictionary).take(values.indices)
    kind = values.type
    if pa.types.is_decimal(kind):
        # Arrow's own cast to float makes 3.00000 a little more than 3, and merges long ids.
        return pc.replace_substring_regex(values.cast(pa.large_string()), r"\.0*$|^(0)E.*", r"\1")
    if pa.types.is_string(kind) or pa.types.is_string_view(kind) or pa.types.is_null(kind):
        return values.cast(pa.large_string())
    return values


def distinct_cells(column: np.ndarray | pa.Array) -> tuple[list[Any], np.ndarray]:
    """Return the distinct cells in the order that they appear, and which of them each cell is."""
    if isinstance(column, np.ndarray):
        codes, found = pd.factorize(column.ravel(), use_na_sentinel=False)
        return found.tolist(), codes.reshape(column.shape)
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def label_text(label: Any) -> str:
    """Spell a label in the one way that it is compared and saved.

    Text loses its padding and is composed (Unicode's NFC). A date has no time of day.
    """
    if isinstance(label, np.datetime64):
        label = pd.Timestamp(label)
    return unicodedata.normalize("NFC", str(label).strip()).removesuffix(" 00:00:00")


def as_labels(column: Any) -> Any:
    """Return text without its padding and in composed form, with null where nothing is left."""
    if not is_text(column):
        return column
    column = pc.utf8_trim_whitespace(column)
    if not pc.all(pc.string_is_ascii(column)).as_py():
        cells, codes = distinct_cells(column)
        composed = [cell and unicodedata.normalize("NFC", cell) for cell in cells]
        column = pa.array(composed, column.type).take(codes)
    return pc.if_else(pc.equal(column, ""), None, column)


def require_filled(column: np.ndarray | pa.Array) -> None:
    """Raise `CellError` at the first cell that is null or NaN."""
    if isinstance(column, np.ndarray):
        empty = pd.isna(column)
    else:
        empty = flags(column.is_null(nan_is_null=True))
    if empty.any():
        row = np.argwhere(np.atleast_1d(empty))[0, 0]
        raise CellError(row, "the cell is empty. Fill it in, or remove the row")


def as_numbers(column: np.ndarray | pa.Array, notation: Notation | None = None) -> np.ndarray:
    """Return numbers in the column's own type. A column of lists gives a matrix, and NaN passes."""
    if isinstance(column, np.ndarray):
        return column
    if column.null_count:
        require_filled(column)
    if is_text(column):
        return parse(column, notation or Notation())
    if hasattr(column, "flatten") and hasattr(column.type, "value_type"):
        lengths = pc.list_value_length(column).to_numpy()
        width = int(lengths[0]) if len(lengths) else 0
        if (odd := np.flatnonzero(lengths != width)).size:
            raise CellError(odd[0], f"it has {lengths[odd[0]]} values, and the first has {width}")
        try:
            flat = as_numbers(as_column(column.flatten()))
        except CellError as error:
            raise CellError(error.row // width, error.cause) from None
        return flat.reshape(len(column), width, *flat.shape[1:])
    array = column.to_numpy(zero_copy_only=False)
    if array.dtype.kind not in "biuf":
        raise CellError(0, f"it holds {column.type}, not numbers")
    return array


def has_truths(text: pa.Array) -> bool:
    """Tell whether any cell is a word such as yes or FALSE."""
    return any(cell.strip().lower() in TRUTHS for cell in text.unique().to_pylist())


def spelled_number(item: Any) -> Decimal | None:
    """Return the exact number that an item is or spells, as 3, "03" and "yes" do."""
    text = str(item).strip().lower()
    try:
        number = Decimal(TRUTHS.get(text, text))
    except InvalidOperation:
        return None
    return number if number.is_finite() and "_" not in text else None


def _truth(item: Any) -> int | None:
    return TRUTHS.get(str(item).strip().lower())


def _moment(item: Any) -> Any:
    return None if pd.isna(found := pd.to_datetime(item, "coerce", format="ISO8601")) else found


def as_codes(column: Any, labels: Sequence[Any]) -> np.ndarray:
    """Return each cell's position among the labels, or -1 where it is none of them or several.

    Text matches text only if it is spelled alike, so "01" is not "1". Where the cell or the label
    is a number or a date, their values are compared.
    """
    require_filled(column)
    cells, codes = distinct_cells(column)
    both_text = is_text(column) and all(isinstance(label, str) for label in labels)
    readings = [lambda item: item, label_text, _truth if both_text else spelled_number]
    if len(labels) and isinstance(labels[0], datetime.date | np.datetime64):
        readings.append(_moment)
    positions = np.full(len(cells), -1)
    for read in readings:
        if len(unmatched := np.flatnonzero(positions < 0)):
            keys = list(map(read, labels))
            counts = Counter(keys)
            lookup = {key: i for i, key in enumerate(keys) if key is not None and counts[key] == 1}
            positions[unmatched] = [lookup.get(read(cells[i]), -1) for i in unmatched]
    return positions[codes]
