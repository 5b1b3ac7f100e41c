"""Sufficient statistics of weighted rows, which merge by `+`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, zip_longest
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, as_floats, quiet
from conjugacy.families.law import require_within
from conjugacy.families.moments import Moments, average
from conjugacy.families.support import NONNEGATIVE

if TYPE_CHECKING:
    from conjugacy.families.family import Family

BLOCK = 2**15  # numbers handled at a time: several passes over a block stay in the cache

type Reduced = tuple[Array, Array, Array, Array]  # count, centre, spread and Σ log h


@dataclass(frozen=True, eq=False)
class Statistics:
    """All that a family needs to know of some rows.

    The batch shape is that of the columns, after one axis for the groups if there are any.
    `centre` and `spread` are described in `moments`.
    """

    family: "Family"
    count: Array  # the sum of the weights: batch
    centre: Array
    spread: Array
    log_base: Array  # the weighted sum of log h(x): batch
    labels: Array = None  # the sorted labels of the groups

    @property
    @quiet
    def mean(self) -> Array:
        """The weighted mean of t(x): batch + (k,)."""
        return self.family.moments.combine(self.centre, self.spread)

    @property
    def total(self) -> Array:
        """The weighted sum of t(x): batch + (k,)."""
        count = self.count[..., None]
        return count * np.where(count > 0, self.mean, 0.0)

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        if self.family != other.family:
            raise InvalidInputError(
                f"Statistics of {self.family} and of {other.family} cannot be merged."
            )
        grouped = self.labels is not None
        if grouped != (other.labels is not None) or (
            self.count.shape[grouped:] != other.count.shape[grouped:]
        ):
            raise InvalidInputError(
                "Statistics merge only if both or neither have groups and their columns agree; "
                f"these have batch shapes {self.count.shape} and {other.count.shape}."
            )
        parts = [(s.count, s.centre, s.spread, s.log_base) for s in (self, other)]
        if not grouped:
            return Statistics(self.family, *merge(self.family.moments, parts))
        labels, index = index_groups(np.concatenate([self.labels, other.labels]))
        rows = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        pooled = pool(self.family.moments, index, len(labels), *rows)
        return Statistics(self.family, *pooled, labels)

    def __radd__(self, other: int) -> "Statistics":
        return self if other == 0 else NotImplemented  # so that `sum` works

    def __repr__(self) -> str:
        return f"Statistics({self.family}, batch_shape={self.count.shape}, n={self.count.sum():g})"


def gather(
    family_of: Callable[[Any], "Family"], data: Any, weights: Any = None, groups: Any = None
) -> Statistics:
    """Turn whatever `fit` accepts into statistics. Every kind of source enters here.

    `family_of` is shown the first rows, from which a family may take its dimension.
    """
    if isinstance(data, Statistics):
        if weights is not None or groups is not None:
            raise InvalidInputError("Weights and groups apply to rows, not to stored statistics.")
        family = family_of(data)
        if family != data.family:
            raise InvalidInputError(f"These are statistics of {data.family}, not of {family}.")
        return data
    chunks = _chunks(data, weights, groups)
    first = next(chunks, None)
    if first is None:
        raise InvalidInputError("There are no rows: the iterator is empty.")
    family = family_of(first[0])
    return reduce(add, (_summarize(family, *chunk) for chunk in chain([first], chunks)))


def _chunks(data: Any, weights: Any, groups: Any) -> Iterator[tuple[Array, Any, Any]]:
    if not isinstance(data, Iterator):
        yield as_floats(data, "The data"), weights, groups
        return
    extras = [extra for extra in (weights, groups) if extra is not None]
    if not all(isinstance(extra, Iterator) for extra in extras):
        raise InvalidInputError("With chunks of rows, weights and groups must be iterators too.")
    for chunk, *given in zip_longest(data, *extras):
        if chunk is None or any(part is None for part in given):
            raise InvalidInputError("Rows, weights and groups must have as many chunks each.")
        parts = iter(given)
        yield (
            as_floats(chunk, "A chunk"),
            None if weights is None else next(parts),
            None if groups is None else next(parts),
        )


def index_groups(groups: Any) -> tuple[Array, Array]:
    """The distinct labels in order, and each row's position among them."""
    groups = np.asarray(groups)
    if groups.dtype.kind == "i" and groups.size and 0 <= groups.min() <= groups.max() < groups.size:
        present = np.bincount(groups) > 0  # counting is far quicker than sorting
        return np.flatnonzero(present), (np.cumsum(present) - 1)[groups]
    try:
        labels, index = np.unique(groups, return_inverse=True)
    except TypeError:
        raise InvalidInputError("Group labels must be of one type, with none missing.") from None
    if np.any(labels != labels):
        raise InvalidInputError("A group label is missing (NaN).")
    return labels, index


@quiet
def _summarize(family: "Family", rows: Array, weights: Any, groups: Any) -> Statistics:
    columns = family.columns_of(rows)
    for name, extra in (("weights", weights), ("groups", groups)):
        if extra is not None and np.shape(extra) != rows.shape[:1]:
            raise InvalidInputError(
                f"{name} must have one entry for each of the {len(rows):,} rows, "
                f"but has shape {np.shape(extra)}."
            )
    labels: Array
    labels, index = (None, None) if groups is None else index_groups(groups)
    kept = rows
    if weights is not None:
        weights = as_floats(weights, "weights")
        require_within(NONNEGATIVE, weights, "Each weight")
        if not weights.all():  # a row of no weight may hold anything
            used = weights > 0
            rows = np.where(used.reshape(-1, *[1] * (rows.ndim - 1)), rows, rows[used.argmax()])
            kept, weights, index = rows[used], weights[used], None if index is None else index[used]

    def reduce_block(start: int) -> Reduced:
        part = slice(start, start + length)
        block, shares = kept[part], None if weights is None else weights[part]
        if not family.data_support.contains_all(block):
            family.refuse_rows(rows)
        values, log_base = family.coordinates(block), family.log_base_inside(block)
        if index is None:
            return _reduce_rows(family.moments, values, log_base, shares)
        shape = (len(block), *columns)
        count = np.broadcast_to(1.0 if shares is None else shares, shape[::-1]).T
        return pool(family.moments, index[part], len(labels), count, values, None, count * log_base)

    # A block of grouped rows yields a result for every group, so it must be the longer of the two.
    length = max(BLOCK // max(kept[:1].size, 1), 64, 0 if labels is None else 16 * len(labels))
    parts = [reduce_block(start) for start in range(0, max(len(kept), 1), length)]
    count, centre, spread, log_base = merge(family.moments, parts)
    if not (np.isfinite(centre).all(axis=-1) & np.isfinite(spread).all(axis=-1))[count > 0].all():
        raise InvalidInputError(f"The statistics of these rows under {family} are not finite.")
    return Statistics(family, count, centre, spread, log_base, labels)


def _reduce_rows(moments: Moments, values: Array, log_base: Array, weights: Array) -> Reduced:
    count = len(values) if weights is None else weights.sum()
    shares = None if weights is None else weights / count
    centre = average(values, shares)
    if moments.has_spread:  # a second pass makes the centre of equal values equal to them
        centre += average(values - centre, shares)
    spread = moments.mean_divergence(values, centre, shares)
    if np.ndim(log_base) == values.ndim - 1:
        log_base = average(log_base, shares)
    counts = np.full(centre.shape[:-1], float(count))
    return counts, centre, spread, np.where(counts > 0, counts * log_base, 0.0)


def merge(moments: Moments, parts: list[Reduced]) -> Reduced:
    """The statistics of the union of parts of one shape."""
    if len(parts) == 1:
        return parts[0]
    stacked = (np.stack(arrays) for arrays in zip(*parts, strict=True))
    count, centre, spread, log_base = pool(moments, np.zeros(len(parts), int), 1, *stacked)
    return count[0, ...], centre[0], spread[0], log_base[0, ...]


@quiet
def pool(
    moments: Moments,
    index: Array,
    n_groups: int,
    *parts: Array,
) -> Reduced:
    """Reduce rows or parts (count, centre, spread or None, Σ log h) to the groups in `index`."""
    counts, centres, spreads, log_bases = parts

    def total(values: Array) -> Array:
        width = int(np.prod(values.shape[1:]))
        cells = index if width == 1 else (index[:, None] * width + np.arange(width)).ravel()
        sums = np.bincount(cells, values.ravel(), n_groups * width)
        return sums.reshape(n_groups, *values.shape[1:]).astype(float, copy=False)

    count = total(counts)
    shares = (counts / count[index])[..., None]
    empty = None if counts.all() else counts[..., None] == 0

    def mean(values: Array) -> Array:
        return total(shares * values if empty is None else np.where(empty, 0.0, shares * values))

    centre = mean(centres)
    if moments.has_spread:
        centre += mean(centres - centre[index])
    divergence = moments.divergence(centres, centre[index])
    return (
        count,
        centre,
        mean(divergence if spreads is None else divergence + spreads),
        total(log_bases),
    )
