"""A column's cells as numbers, or as positions among labels."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
FORMATTED_NUMBER = r"^[-+−(]?[$€£]? ?\d+([,.' \x{a0}\x{202f}]\d{2,3})*([.,]\d+)? ?[%€)]?$"
TRUTHS = {"false": 0, "true": 1, "no": 0, "yes": 1}
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")


class CellError(Exception):
    """What is wrong with the cell in `row`, counted from 0. The caller knows where it is."""

    def __init__(self, row: Any, cause: str) -> None:
        super().__init__(cause)
        self.row, self.cause = int(row), cause


def flags(array: pa.Array) -> np.ndarray:
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def is_text(column: Any) -> bool:
    return isinstance(column, pa.Array) and pa.types.is_large_string(column.type)


def as_column(values: Any) -> Any:
    """NumPy numbers of any shape where that is free; otherwise one Arrow array."""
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
        except pa.ArrowException:  # numbers and text together
            values = pa.array([None if pd.isna(cell) else str(cell) for cell in array])
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.cast(pa.dictionary(values.type.index_type, _plain(values.type.value_type)))
        return values.dictionary_decode()
    return values if (plain := _plain(values.type)) == values.type else values.cast(plain)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string(kind) or pa.types.is_string_view(kind) or pa.types.is_null(kind):
        return pa.large_string()
    return pa.float64() if pa.types.is_decimal(kind) else kind


def trimmed(column: Any) -> Any:
    """Text without the spaces around it, and null where that leaves nothing."""
    if not is_text(column):
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(column, ""), None, column)


def require_filled(column: np.ndarray | pa.Array) -> None:
    if isinstance(column, np.ndarray):
        empty = pd.isna(column)
    else:
        empty = flags(column.is_null(nan_is_null=True))
    if empty.any():
        row = np.argwhere(np.atleast_1d(empty))[0, 0]
        raise CellError(row, "the cell is empty. Fill it in, or remove the row")


def as_numbers(column: np.ndarray | pa.Array) -> np.ndarray:
    """Numbers in the column's own type. A column of lists gives a matrix. NaN is let through."""
    if isinstance(column, np.ndarray):
        return column
    if column.null_count:
        require_filled(column)
    if is_text(column):
        return _parse(pc.utf8_trim_whitespace(column))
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


def _parse(text: pa.Array) -> np.ndarray:
    whole = pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(text[:64], "-"))).as_py()
    try:
        numbers = text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        known = pc.index_in(pc.utf8_lower(text), pa.array(list(TRUTHS), text.type))
        spelled = pa.array([str(value) for value in TRUTHS.values()], text.type).take(known)
        text = pc.replace_substring(pc.coalesce(spelled, text), "−", "-")
        if not (valid := flags(pc.match_substring_regex(text, NUMBER))).all():
            row = int(np.argmin(valid))
            raise CellError(row, _why_not_a_number(text[row].as_py())) from None
        return _parse(text)
    with np.errstate(invalid="ignore"):
        return (
            integers
            if whole and ((integers := numbers.astype(np.int64)) == numbers).all()
            else numbers
        )


def _why_not_a_number(cell: str) -> str:
    if cell.lower() in MISSING:
        state = f"holds {cell!r}, a missing value" if cell else "is empty"
        return f"the cell {state}. Fill it in, or remove the row"
    if re.fullmatch(r"[-+]?[\d.]*,[\d.,]+([eE][-+]?\d+)?", cell):
        return (
            f"{cell!r} has a decimal comma or a thousands separator. Save the numbers with a "
            "decimal point and no grouping"
        )
    return f"{cell[:60]!r} is not a number"


def has_truths(text: pa.Array) -> bool:
    return any(cell.strip().lower() in TRUTHS for cell in text.unique().to_pylist())


def spelled_numbers(items: Iterable[Any]) -> np.ndarray:
    """The number that each is or spells, as 3, "03" and "yes" do; otherwise NaN."""
    texts = (str(item).strip().lower() for item in items)
    words = pd.Series([TRUTHS.get(text, text) for text in texts], dtype=object)
    return pd.to_numeric(words, errors="coerce").to_numpy(float)


def as_codes(column: Any, labels: Sequence[Any]) -> np.ndarray:
    """Each cell's position among labels, or -1 where it is none of them, or several.

    A cell that equals no label may still spell one: with spaces around it, or as a number or date.
    """
    require_filled(column)
    if isinstance(column, np.ndarray):
        shape, (codes, found) = column.shape, pd.factorize(column.ravel())
        distinct = found.tolist()
    else:
        encoded = column.dictionary_encode()
        shape, codes, distinct = (
            len(column),
            encoded.indices.to_numpy(),
            encoded.dictionary.to_pylist(),
        )
    spellings: list[Callable[[Any], Any]] = [
        list,
        lambda items: [unicodedata.normalize("NFC", str(item).strip()) for item in items],
        spelled_numbers,
    ]
    if isinstance(labels[0], datetime.date | np.datetime64):
        spellings.append(
            lambda items: pd.to_datetime(list(items), errors="coerce", format="ISO8601")
        )
    positions = np.full(len(distinct), -1)
    for spell in spellings:
        if (positions < 0).any():
            keys = pd.Series(spell(labels), dtype=object).dropna().drop_duplicates(keep=False)
            lookup = dict(zip(keys, keys.index, strict=True))
            positions = np.where(
                positions < 0, [lookup.get(k, -1) for k in spell(distinct)], positions
            )
    return positions[codes].reshape(shape)
