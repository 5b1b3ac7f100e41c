"""A mixture's rows, checked and laid out once for any number of passes."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from conjugacy.errors import InvalidInputError
from conjugacy.numerics.grouping import distinct_rows
from conjugacy.numerics.lanes import LANES

type Floats = NDArray[np.float64]

LARGEST_VALUE = 1e140  # sums of squares stay finite below this
_CACHE_LINE = 64  # bytes


def aligned_empty(*shape: int) -> Floats:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer = np.empty(size + _CACHE_LINE // 8)
    start = -buffer.ctypes.data % _CACHE_LINE // 8
    return buffer[start : start + size].reshape(shape)


def to_strips(values: NDArray) -> Floats:
    """(rows, columns) as (strips, columns, LANES). Copies of the last row fill the last strip."""
    count, columns = values.shape
    whole, spare = divmod(count, LANES)
    strips = aligned_empty(whole + bool(spare), columns, LANES)
    strips[:whole] = values[: count - spare].reshape(whole, LANES, columns).swapaxes(1, 2)
    if spare:
        strips[whole] = values[-1, :, None]
        strips[whole, :, :spare] = values[count - spare :].T
    return strips


def checked_weights(weights: ArrayLike, count: int) -> Floats:
    """One finite weight of at least 0 for each of `count` rows. A scalar serves them all."""
    checked = np.asarray(weights, dtype=np.float64)
    if checked.shape not in ((), (count,)):
        raise InvalidInputError(
            f"Expected one weight for each of {count} rows, but got shape {checked.shape}."
        )
    if not (np.isfinite(checked) & (checked >= 0)).all():
        raise InvalidInputError("Row weights must be finite, and none may be negative.")
    return np.broadcast_to(checked, count)


class Rows:
    """Observations for Gaussian components, or their statistics t(x) for linear ones.

    `values` is (rows, columns), or (rows,) for one column. A row of weight 3 counts as three
    copies, and one of weight 0 as none. No common centre is subtracted: each pass measures rows
    from each component's own mean, which stays exact however far apart the components are.

    Attributes: `count` and `columns`, the shape; `weights`, (rows,); `total_weight`.
    """

    def __init__(self, values: ArrayLike, weights: ArrayLike | None = None) -> None:
        table = _as_table(values)
        self.count, self.columns = table.shape
        self.strips = to_strips(table)
        low, high = self.strips.min(initial=0.0), self.strips.max(initial=0.0)
        if not -LARGEST_VALUE < low <= high < LARGEST_VALUE:
            row = np.flatnonzero(~(np.abs(table, dtype=float) < LARGEST_VALUE).all(axis=1))[0]
            raise InvalidInputError(
                f"Row {row} is {table[row]}, but values must be finite and smaller than "
                f"{LARGEST_VALUE:g}. Drop or rescale it."
            )
        self.strip_weights = aligned_empty(len(self.strips), LANES)
        padded = self.strip_weights.reshape(-1)
        padded[: self.count] = 1.0 if weights is None else checked_weights(weights, self.count)
        padded[self.count :] = 0.0
        self.weighted = weights is not None and bool((self.weights != 1).any())
        self.total_weight = float(self.weights.sum() if self.weighted else self.count)

    @property
    def weights(self) -> Floats:
        return self.strip_weights.reshape(-1)[: self.count]

    def summed[T](self, function: Callable[["Rows"], T]) -> T:
        """Apply a function whose results add over parts of the rows. These are all one part."""
        return function(self)

    @classmethod
    def merged(
        cls, values: ArrayLike, weights: ArrayLike | None = None
    ) -> tuple["Rows", NDArray[np.intp]]:
        """The distinct rows with their weights added up, and each original row's place in them."""
        table = _as_table(values)
        places, member = distinct_rows(table)
        each = None if weights is None else checked_weights(weights, len(table))
        return cls(table[member], np.bincount(places, each)), places


def _as_table(values: ArrayLike) -> NDArray:
    table = np.asarray(values)
    if table.ndim == 1:
        table = table[:, None]
    if table.ndim != 2 or table.shape[1] == 0 or table.dtype.kind not in "biuf":
        raise InvalidInputError(
            "Expected real numbers of shape (rows,) or (rows, columns), but got "
            f"{table.dtype} of shape {table.shape}."
        )
    return table


def in_lanes(array: Floats) -> Floats:
    """(..., points) as (blocks, ..., LANES). Copies of the last point fill the last block."""
    blocks = aligned_empty(-(-array.shape[-1] // LANES), *array.shape[:-1], LANES)
    for block, start in zip(blocks, range(0, array.shape[-1], LANES), strict=True):
        own = array[..., start : start + LANES]
        block[..., : own.shape[-1]], block[..., own.shape[-1] :] = own, own[..., -1:]
    return blocks


def from_lanes(blocks: Floats, count: int) -> Floats:
    """The inverse of `in_lanes`, for `count` points."""
    return np.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)[..., :count]
