"""Rows for `fit` from tables, files and Dask, whose columns go by name."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugacy.errors import InvalidInputError

if TYPE_CHECKING:
    from conjugacy.tables import Chunk

type Names = str | Sequence[str] | None


def is_table(data: Any) -> bool:
    """Whether it has named columns, or is a list of things that have."""
    if isinstance(data, list | tuple):
        if not data or isinstance(data[0], list | tuple):
            return False
        return os.path.exists(data[0]) if isinstance(data[0], str) else is_table(data[0])
    marks = ("collect_batches", "schema", "columns", "npartitions")
    return isinstance(data, str | os.PathLike | Mapping) or any(
        hasattr(type(data), m) for m in marks
    )


def summarize_table[T](
    summarize: Callable[..., T], source: Any, columns: Names, weights: Any, groups: Any
) -> Iterator[T]:
    """`summarize(rows, weights, groups)` of each chunk that has rows; on Dask, their sum."""
    from conjugacy import tables  # the readers take longer to import than all the families
    from conjugacy.tables.partitions import sum_partitions

    if (
        hasattr(source, "npartitions")
        and not tables.is_dask(source)
        and hasattr(source, "to_frame")
    ):
        source = source.to_frame()
    named = [extra for extra in (weights, groups) if isinstance(extra, str)]
    given = sum(extra is not None for extra in (weights, groups))
    if len(named) < given and not tables.is_in_memory(source):
        raise InvalidInputError("With files or chunks of tables, weights and groups name columns.")
    listed = [columns] if isinstance(columns, str) else columns
    wanted = None if listed is None else [*listed, *named]
    each = partial(_summarize_chunk, summarize, columns, weights, groups)
    if tables.is_dask(source):
        parts: Any = [sum_partitions(source, wanted, each)]
    else:
        parts = map(each, tables.same_columns(tables.read_chunks(source, wanted)))
    return (part for part in parts if part is not None)


def _summarize_chunk[T](
    summarize: Callable[..., T], columns: Names, weights: Any, groups: Any, chunk: "Chunk"
) -> T | None:
    taken = [chunk.header_of(extra) for extra in (weights, groups) if isinstance(extra, str)]
    if columns is None:
        columns = [header for header in chunk.columns if header not in taken]
        columns = columns[0] if len(columns) == 1 else columns
    if not columns:
        raise InvalidInputError(f"{chunk.origin} has no column of values to fit.")
    values = [chunk.filled(name) for name in ([columns] if isinstance(columns, str) else columns)]
    if len({column.shape for column in values}) > 1:
        raise InvalidInputError(f"{chunk.origin}: the columns {list(columns)} differ in length.")
    if not len(chunk):
        return None
    rows = values[0] if isinstance(columns, str) else np.stack(values, axis=1)
    return summarize(
        rows.astype(float, copy=False),
        chunk.filled(weights) if isinstance(weights, str) else weights,
        chunk.labels(groups) if isinstance(groups, str) else groups,
    )
