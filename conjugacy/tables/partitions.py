"""Reduce each partition of a Dask DataFrame where it lies, so that only the results travel.

A task is a pure function of its partition and the sum is a fixed tree, so a task that is run
again after its worker died replaces its result and never adds to it.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

from conjugacy.tables.chunks import Chunk
from conjugacy.tables.sources import read_chunks

FAN_IN = 8


def outline(frame: Any, wanted: Collection[str] | None) -> Chunk:
    """Return a Dask DataFrame's columns, with no rows."""
    [chunk] = read_chunks(frame._meta, wanted)
    return chunk


def sum_partitions[T](
    frame: Any, wanted: Collection[str] | None, function: Callable[[Chunk], T | None]
) -> T | None:
    """Sum `function` over the partitions, where None adds nothing. The function is sent once."""
    import dask

    headers = dict.fromkeys(column.name for column in outline(frame, wanted).columns.values())
    shared = dask.delayed([function, wanted], traverse=False)
    parts = [
        dask.delayed(_apply)(shared, partition, number)
        for number, partition in enumerate(frame[list(headers)].to_delayed())
    ]
    while len(parts) > 1:
        parts = [dask.delayed(_total)(*parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
    return parts[0].compute()


def _apply(shared: Any, partition: Any, number: int) -> Any:
    function, wanted = shared
    [chunk] = read_chunks(partition, wanted)
    return function(replace(chunk, origin=f"Partition {number}"))


def _total(*parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    return reduce(add, present) if present else None
