"""Summarise a Dask DataFrame on its workers."""

import pickle
from functools import lru_cache, partial
from typing import Any

import cloudpickle

from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.streams.groups import has_number_labels
from conjugacy.streams.reducer import Reducer
from conjugacy.streams.statistics import Statistics
from conjugacy.tables import Chunk
from conjugacy.tables.partitions import outline, sum_partitions


@lru_cache(maxsize=2)
def _reducer(packed: bytes) -> Reducer:
    """Read the model once on each worker."""
    model, renames, forced, by_label = pickle.loads(packed)
    reducer = Reducer(Binding(ModelGraph(model)), None, renames, forced)
    reducer.columns.groups.by_label = by_label
    return reducer


def _reduce(packed: bytes, chunk: Chunk) -> Statistics:
    return _reducer(packed)(chunk)[0]


def summarize_partitions(reducer: Reducer, frame: Any) -> Statistics:
    """Reduce each partition where it lies, and add the results."""
    columns, groups = reducer.columns, reducer.columns.groups
    empty = outline(frame, columns.wanted)
    reducer.recipes(columns.match(empty))  # a refusal comes before any work
    uses = columns.group_headers(empty) if groups.forced is None else {}
    uses = {name: use for name, use in uses.items() if has_number_labels(use[1])}
    distinct = {
        h: frame[empty.columns[h].name].drop_duplicates().compute() for h, _ in uses.values()
    }
    list(groups.settle([Chunk(distinct, empty.headers, "The distinct values")], lambda _: uses))
    packed = cloudpickle.dumps(
        (reducer.data.graph.model, columns.renames, groups.forced, groups.by_label)
    )
    result = sum_partitions(frame, columns.wanted, partial(_reduce, packed))
    assert result is not None
    return reducer.conform(result)  # the model may have changed since its snapshot
