"""Rows that stay in files or on Dask's workers, and are read again by every pass.

A pass reduces each chunk to statistics that add, so memory holds one chunk at a time, and only
the statistics travel between machines.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from zlib import crc32

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.mixtures.rows import Floats, Rows, checked_weights
from conjugacy.tables import Chunk, is_dask, is_path, read_chunks, same_columns
from conjugacy.tables.partitions import sum_partitions

SAMPLE_ROWS = 50_000  # from which a fit starts, unless a start is given


def _is_dask_array(source: Any) -> bool:
    arrays = sys.modules.get("dask.array")
    return arrays is not None and isinstance(source, arrays.Array)


def is_partitioned(source: Any) -> bool:
    """Whether a source is a path, a pattern, a list of those, or a Dask collection."""
    paths = isinstance(source, list | tuple) and len(source) > 0 and all(map(is_path, source))
    return paths or is_path(source) or is_dask(source) or _is_dask_array(source)


@dataclass(frozen=True)
class Sample:
    """A uniform sample, which holds the rows with the smallest random `keys`, in their order.

    `count` and `total_weight` are those of all the rows that it was drawn from.
    """

    names: list[str]
    values: Floats
    weights: Floats
    keys: Floats
    count: int
    total_weight: float

    def thinned(self) -> "Sample":
        """The same with at most SAMPLE_ROWS rows."""
        if len(self.keys) <= SAMPLE_ROWS:
            return self
        kept = np.sort(np.argpartition(self.keys, SAMPLE_ROWS)[:SAMPLE_ROWS])
        arrays = self.values[kept], self.weights[kept], self.keys[kept]
        return Sample(self.names, *arrays, self.count, self.total_weight)

    def __add__(self, other: "Sample") -> "Sample":
        fields = ("values", "weights", "keys")
        values, weights, keys = (np.concatenate([vars(self)[f], vars(other)[f]]) for f in fields)
        count, total_weight = self.count + other.count, self.total_weight + other.total_weight
        return Sample(self.names, values, weights, keys, count, total_weight).thinned()


def _sample(names: list[str], values: Floats, weights: Floats | None) -> Sample:
    # The keys come from the rows, so that they do not depend on which worker reads them.
    keys = np.random.default_rng(crc32(values)).random(len(values))
    weights = np.ones(len(values)) if weights is None else weights
    return Sample(names, values, weights, keys, len(values), weights.sum()).thinned()


def _on_rows[T](
    function: Callable[[Rows], T], _: list[str], values: Floats, weights: Floats | None
) -> T:
    return function(Rows(values, weights))


def _read[T](
    function: Callable[..., T], columns: Sequence[str] | None, weight: str | None, chunk: Chunk
) -> T | None:
    """Apply a function to a chunk's rows of positive weight. None stands for no rows."""
    skipped = weight and chunk.header_of(weight)
    names = list(columns or (name for name in chunk.columns if name != skipped))
    if not len(chunk):
        return None
    values, weights = np.column_stack([chunk.filled(name) for name in names]).astype(float), None
    if weight is not None:
        weights = checked_weights(chunk.filled(weight), len(values))
        values, weights = values[weights > 0], weights[weights > 0]
    return function(names, np.ascontiguousarray(values), weights) if len(values) else None


class Partitions:
    """Stands in for `Rows` wherever only `summed`, `columns` and `total_weight` are used.

    `names` chooses the columns, and `weight` names one that holds the rows' weights. Making the
    object reads the rows once, to count and sample them.
    """

    def __init__(self, source: Any, names: Sequence[str] | None, weight: Any) -> None:
        if not (weight is None or isinstance(weight, str)):
            raise InvalidInputError("For files and Dask, sample_weight must name a column.")
        self.named = not _is_dask_array(source)
        if not self.named:
            import dask.dataframe

            if source.ndim != 2:
                raise InvalidInputError(f"Expected rows by columns, but got shape {source.shape}.")
            source = dask.dataframe.from_dask_array(source, [*map(str, range(source.shape[1]))])
        self.source, self.weight = source, weight
        self.names = [names] if isinstance(names, str) else names and list(names)
        self.sample = self._total(_sample)
        self.names, self.total_weight = self.sample.names, self.sample.total_weight
        self.count, self.columns = self.sample.count, len(self.names)

    def _total[T](self, function: Callable[..., T]) -> T:
        read = partial(_read, function, self.names, self.weight)
        wanted = self.names and [*self.names, *filter(None, [self.weight])]
        if is_dask(self.source):
            total = sum_partitions(self.source, wanted, read)
        else:
            parts = map(read, same_columns(read_chunks(self.source, wanted)))
            total = None
            for part in (part for part in parts if part is not None):
                total = part if total is None else total + part  # type: ignore[operator]
        if total is None:
            raise InvalidInputError("The source has no rows of positive weight.")
        return total

    def summed[T](self, function: Callable[[Rows], T]) -> T:
        """Apply a function to each chunk's rows, and add the results."""
        return self._total(partial(_on_rows, function))
