"""Read text as numbers, with a decimal point or a decimal comma."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TRUTHS = {"false": 0, "true": 1, "no": 0, "yes": 1}
MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    """Match numbers with this decimal mark, whose thousands may be grouped by the other mark."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}' \xa0{chr(0x202F)}]\d{{3}})+)"
    return rf"^[-+−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


_PATTERNS = {mark: _pattern(mark) for mark in _OTHER_MARK}
NUMERAL = "|".join(_PATTERNS.values())


class CellError(Exception):
    """The fault of the cell in `row`, counted from 0. The caller knows the file and the column."""

    def __init__(self, row: int | np.integer, cause: str) -> None:
        super().__init__(cause)
        self.row, self.cause = int(row), cause


@dataclass
class Notation:
    """How one column writes its numbers.

    Attributes
    ----------
    usual
        The decimal mark that goes with the file's separator.
    mark
        The decimal mark, once the user or a cell has settled it. It holds for later chunks too.
    """

    usual: str = "."
    mark: str | None = None


def flags(array: pa.Array) -> np.ndarray:
    """Convert Arrow's booleans to NumPy's, with null as False."""
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def is_value(cell: str) -> bool:
    """Tell whether a cell holds a number, a truth value or a mark for a missing number."""
    return bool(cell and (re.match(NUMERAL, cell) or cell.lower() in (*TRUTHS, *MISSING)))


def parse(text: pa.Array, notation: Notation) -> np.ndarray:
    """Read cells as integers if all are whole, and otherwise as floats. Yes is 1 and no is 0."""
    plain = (notation.mark or notation.usual) == "." or not _any(pc.match_substring(text, "."))
    if plain and (numbers := _cast(text)) is not None:
        if notation.mark is None and numbers.dtype.kind == "f":
            sample = text[:64]
            if not flags(pc.match_substring_regex(sample, _PATTERNS[","])).all():
                notation.mark = "."
        return numbers
    encoded = text.dictionary_encode()
    codes, words = encoded.indices.to_numpy(), pc.utf8_trim_whitespace(encoded.dictionary)
    truth = pc.index_in(pc.utf8_lower(words), pa.array(list(TRUTHS), words.type))
    words = pc.coalesce(pa.array(map(str, TRUTHS.values()), words.type).take(truth), words)
    try:
        mark = _decimal_mark(words, notation)
    except CellError as error:
        raise CellError(np.argmax(codes == error.row), error.cause) from None
    words = pc.replace_substring_regex(words, rf"[^-+−\deE{mark}]", "")
    numbers = _cast(pc.replace_substring(pc.replace_substring(words, ",", "."), "−", "-"))
    assert numbers is not None
    return numbers[codes]


def _any(array: pa.Array) -> bool:
    return bool(pc.any(array).as_py())


def _cast(text: pa.Array) -> np.ndarray | None:
    """Return None unless every cell is a number as programs write them."""
    try:
        # A cast that fails is slow, so a few cells are tried first.
        start = text[:64].cast(pa.float64()).to_numpy()
        numbers = text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    if not (np.isfinite(start).all() and pc.all(pc.ascii_is_decimal(_unsigned(text[:64]))).as_py()):
        return numbers
    with np.errstate(invalid="ignore"):
        integers = numbers.astype(np.int64)
    if not (integers == numbers).all():
        return numbers
    if max(-numbers.min(), numbers.max()) >= 2**53:  # floats have lost their last digits
        try:
            return text.cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            return numbers
    return integers


def _unsigned(text: pa.Array) -> pa.Array:
    return pc.ascii_ltrim(text, "-")


def _decimal_mark(words: pa.Array, notation: Notation) -> str:
    """Find the one mark with which every word is a number."""
    fits = {mark: flags(pc.match_substring_regex(words, p)) for mark, p in _PATTERNS.items()}
    if not (valid := fits["."] | fits[","]).all():
        place = int(np.argmin(valid))
        raise CellError(place, _why_not_a_number(words[place].as_py()))
    if notation.mark is None and (telling := fits["."] != fits[","]).any():
        notation.mark = "." if fits["."][np.argmax(telling)] else ","
    if notation.mark is not None:
        if not fits[notation.mark].all():
            place = int(np.argmin(fits[notation.mark]))
            cause = f"is no number with the column's decimal mark, {notation.mark!r}"
            raise CellError(place, f"{words[place].as_py()!r} {cause}. Use one mark throughout")
        return notation.mark
    doubtful = flags(pc.match_substring(words, _OTHER_MARK[notation.usual]))
    if notation.usual == "," and not (commas := flags(pc.match_substring(words, ","))).all():
        doubtful |= commas  # a column of decimals would not give 950 beside 1,200
    if doubtful.any():
        word = words[int(np.argmax(doubtful))].as_py()
        raise CellError(
            np.argmax(doubtful),
            f"{word!r} is ambiguous: its mark could be a decimal mark or a thousands separator. "
            "Name the decimal mark, as in --decimal , or decimal='.'",
        )
    return notation.usual


def _why_not_a_number(cell: str) -> str:
    if cell.lower() in MISSING:
        state = f"holds {cell!r}, a missing value" if cell else "is empty"
        return f"the cell {state}. Fill it in, or remove the row"
    return f"{cell[:60]!r} is not a number"
