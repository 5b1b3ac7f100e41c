"""Sufficient statistics of weighted rows, which merge by `+`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice, starmap, zip_longest
from operator import add
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, as_floats, join, quiet
from conjugacy.families.law import require_within
from conjugacy.families.moments import Moments, average
from conjugacy.families.rows import Statistic
from conjugacy.families.sources import Names, is_table, summarize_table
from conjugacy.families.support import NONNEGATIVE
from conjugacy.numerics.grouping import group_codes
from conjugacy.numerics.resources import require_memory

BLOCK = 2**19  # numbers handled at a time, which bounds the temporaries and keeps them in the cache

type Reduced = tuple[Array, Array, Array, Array]  # count, centre, spread and Σ log h


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """All that a family needs to know of some rows. Those of different rows add with `+`.

    They come from a family's `summarize`. The batch shape is that of the columns, after one axis
    for the groups if there are any.

    Attributes
    ----------
    count : array of the batch shape
        The number of rows, or the sum of their weights.
    centre, spread : arrays
        The mean of t(x), in a form that keeps its digits. `mean` and `total` read them.
    log_base : array of the batch shape
        The weighted sum of log h(x).
    labels : array or None
        The sorted labels of the groups.

    Examples
    --------
    >>> Normal = cj.families.Normal
    >>> both = Normal.summarize([1, 2]) + Normal.summarize([6])
    >>> both.total
    array([ 9., 41.])
    """

    family: Statistic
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

    def _widened(self, family: Statistic) -> "SufficientStatistics":
        """Counts of fewer categories than `family` has, as its own; any others as they are."""
        missing = family.n_labels - self.family.n_labels
        if missing <= 0 or not self.family.n_labels:
            return self
        return replace(self, family=family, centre=join(self.centre, np.zeros(missing)))

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        if not isinstance(other, SufficientStatistics):
            return NotImplemented
        self, other = self._widened(other.family), other._widened(self.family)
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
            return SufficientStatistics(self.family, *merge(self.family.moments, parts))
        labels, index = index_groups(np.concatenate([self.labels, other.labels]))
        rows = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        pooled = pool(self.family.moments, index, len(labels), *rows)
        return SufficientStatistics(self.family, *pooled, labels)

    def __radd__(self, other: int) -> "SufficientStatistics":
        return self if other == 0 else NotImplemented  # so that `sum` works

    def __repr__(self) -> str:
        shape, count = self.count.shape, self.count.sum()
        return f"SufficientStatistics({self.family}, batch_shape={shape}, n={count:g})"


def gather(
    family_of: Callable[[Any], Statistic],
    data: Any,
    weights: Any = None,
    groups: Any = None,
    columns: Names = None,
) -> SufficientStatistics:
    """Turn whatever `fit` accepts into statistics. Every kind of source enters here.

    `family_of` is shown each chunk, from which a family may take its dimension.
    """
    if isinstance(data, SufficientStatistics):
        if weights is not None or groups is not None:
            raise InvalidInputError("Weights and groups apply to rows, not to stored statistics.")
        family = family_of(data)
        data = data._widened(family)
        if family != data.family:
            raise InvalidInputError(f"These are statistics of {data.family}, not of {family}.")
        return data

    def summarize(rows: Array, *rest: Any) -> SufficientStatistics:
        return _summarize(family_of(rows), rows, *rest)

    start = list(islice(data, 1)) if isinstance(data, Iterator) else data
    data = chain(start, data) if isinstance(data, Iterator) else data
    if is_table(start):
        parts = summarize_table(summarize, data, columns, weights, groups)
    elif columns is not None:
        raise InvalidInputError(
            "columns= needs data with named columns, such as a table or a file."
        )
    else:
        parts = starmap(summarize, _chunks(data, weights, groups))
    first = next(parts, None)
    if first is None:
        raise InvalidInputError("There are no rows: the table or the iterator is empty.")
    return reduce(add, parts, first)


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
        if np.size(chunk) == 0:
            continue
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
        index, member = group_codes([groups], len(groups))  # which counts, and does not sort
        return groups[member].astype(np.intp), index
    try:
        labels, index = np.unique(groups, return_inverse=True)
    except TypeError:
        raise InvalidInputError("Group labels must be of one type, with none missing.") from None
    if np.any(labels != labels):
        raise InvalidInputError("A group label is missing (NaN).")
    return labels, index


@quiet
def _summarize(family: Statistic, rows: Array, weights: Any, groups: Any) -> SufficientStatistics:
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
        if not family.screen(block):
            family.refuse_rows(rows)
        if family.n_labels:
            return _tally(
                block, family.n_labels, shares, labels, None if index is None else index[part]
            )
        values, log_base = family.observe(block)
        if index is None:
            return _reduce_rows(family.moments, values, log_base, shares)
        shape = (len(block), *columns)
        count = np.broadcast_to(1.0 if shares is None else shares, shape[::-1]).T
        return pool(family.moments, index[part], len(labels), count, values, None, count * log_base)

    # A block of grouped rows yields a result for every group, so it must be the longer of the two.
    length = max(
        BLOCK // max(kept[:1].size * family.expansion, 1),
        64,
        0 if labels is None else 16 * len(labels),
    )
    parts = [reduce_block(start) for start in range(0, max(len(kept), 1), length)]
    count, centre, spread, log_base = merge(family.moments, parts)
    if not (
        np.isfinite(centre).all() and np.isfinite(spread).all() and np.isfinite(log_base).all()
    ):
        if not family.data_support.contains_all(rows):
            family.refuse_rows(rows)
        raise InvalidInputError(
            f"The statistics of these rows under {family} are not finite: one overflows, or a row "
            "has a base measure of 0."
        )
    return SufficientStatistics(family, count, centre, spread, log_base, labels)


def _reduce_rows(moments: Moments, values: Array, log_base: Array, weights: Array) -> Reduced:
    count = len(values) if weights is None else weights.sum()
    shares = None if weights is None else weights / count
    centre, spread = moments.reduce(values, shares)
    if np.ndim(log_base) == values.ndim - 1:
        log_base = average(log_base, shares)
    counts = np.full(centre.shape[:-1], float(count))
    if count == 0:
        return counts, np.zeros(centre.shape), np.zeros(spread.shape), counts
    return counts, centre, spread, np.asarray(counts * log_base)


def _tally(block: Array, n_labels: int, weights: Array, groups: Array, index: Array) -> Reduced:
    """Reduce category labels by counting them, so that their indicators are never formed."""
    batch = (*(() if groups is None else groups.shape), *block.shape[1:])
    n_columns, n_cells = int(np.prod(block.shape[1:])), int(np.prod(batch)) * n_labels
    require_memory(32.0 * n_cells, "The table of counts", "Number the categories from 0.")
    cells = block.reshape(len(block), n_columns).astype(int) + n_labels * np.arange(n_columns)
    if index is not None:
        cells += index[:, None] * (n_labels * n_columns)
    weights = None if weights is None else np.repeat(weights, n_columns)
    counts = np.bincount(cells.ravel(), weights, n_cells).reshape(*batch, n_labels).astype(float)
    count = counts.sum(axis=-1, keepdims=True)
    return count[..., 0], counts / np.where(count, count, 1), counts[..., :0], np.zeros(batch)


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
    centre += mean(centres - centre[index])  # makes the mean of equal values exact
    divergence = moments.divergence(centres, centre[index])
    return (
        count,
        centre,
        mean(divergence if spreads is None else divergence + spreads),
        total(log_bases),
    )
