"""Dask: each partition is reduced where it lies, and only statistics travel.

A task is a pure function of its partition and the sum is a fixed tree, so a task that is run
again after its worker died replaces its result and never adds to it.
"""

import pickle
from functools import lru_cache
from typing import Any

import cloudpickle
import dask

from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.streams.groups import has_number_labels
from conjugacy.streams.reducer import Reducer
from conjugacy.streams.statistics import Statistics, total
from conjugacy.streams.summarizing import Progress
from conjugacy.tables import Chunk, read_chunks

FAN_IN = 8


@lru_cache(maxsize=2)
def _reducer(packed: bytes) -> Reducer:
    """A worker reads the model once."""
    model, renames, forced, by_label = pickle.loads(packed)
    reducer = Reducer(Binding(ModelGraph(model)), None, renames, forced)
    reducer.columns.groups.by_label = by_label
    return reducer


def _reduce_partition(packed: bytes, partition: Any, number: int) -> Statistics:
    reducer = _reducer(packed)
    [chunk] = read_chunks(partition, reducer.columns.wanted)
    return reducer(Chunk(chunk.columns, chunk.headers, f"Partition {number}"))


def summarize_partitions(reducer: Reducer, frame: Any, progress: Progress | None) -> Statistics:
    columns = reducer.columns
    [empty] = read_chunks(frame._meta, columns.wanted)
    headers = columns.match(empty)
    reducer.recipes(headers)  # a refusal comes before any work
    frame = frame[list(dict.fromkeys(column.name for column in empty.columns.values()))]
    if columns.groups.forced is None:
        for name, header in headers.items():
            if name in columns.grouped and has_number_labels(columns.grouped[name]):
                distinct = frame[empty.columns[str(header)].name].drop_duplicates().compute()
                chunk = Chunk({str(header): distinct}, empty.headers, "The table's distinct values")
                use = {name: (str(header), columns.grouped[name])}
                list(columns.groups.settle([chunk], lambda _, use=use: use))  # type: ignore[misc]
    state = (
        reducer.data.graph.model,
        columns.renames,
        columns.groups.forced,
        columns.groups.by_label,
    )
    packed = dask.delayed(cloudpickle.dumps(state))
    parts = [
        dask.delayed(_reduce_partition)(packed, partition, number)
        for number, partition in enumerate(frame.to_delayed())
    ]
    while len(parts) > 1:
        parts = [dask.delayed(total)(parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
    result = parts[0].compute()
    reducer.require_match(result)  # the model may have changed since its snapshot
    if progress is not None:
        progress(result.rows)
    return result
