"""Read mappings, data frames, files and iterables of any of them as chunks."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conjugacy.errors import InvalidInputError
from conjugacy.tables.chunks import Chunk, find_header
from conjugacy.tables.files import CHUNK_ROWS, DEFAULT_OPTIONS, TextOptions, expand, read_file


def is_path(source: Any) -> bool:
    """Tell whether a source names files."""
    return isinstance(source, str | os.PathLike)


def is_dask(source: Any) -> bool:
    """Tell whether a source is a Dask DataFrame, without importing Dask."""
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(source, frames.DataFrame)


def is_in_memory(source: Any) -> bool:
    """Tell whether a source is one mapping or one table."""
    return isinstance(source, Mapping) or (hasattr(source, "shape") and not is_dask(source))


def read_chunks(
    source: Any,
    wanted: Collection[str] | None,
    rows: int | None = None,
    options: TextOptions = DEFAULT_OPTIONS,
) -> Iterator[Chunk]:
    """Yield the `wanted` columns that a source has, whatever their headers' case and spaces.

    None wants them all. Files are read `rows` at a time. What is in memory stays whole.
    """
    if isinstance(source, Chunk):
        yield source
    elif is_path(source):
        for path in expand(source):
            yield from read_file(path, wanted or (), rows, wanted is None, options)
    elif isinstance(source, Mapping):
        columns = {str(getattr(key, "name", key)): values for key, values in source.items()}
        yield Chunk(columns, list(columns), tabular=False)
    elif isinstance(source, pd.DataFrame):
        yield _choose(list(source.columns), lambda place: source.iloc[:, place], wanted)
    elif isinstance(source, pa.Table | pa.RecordBatch):
        yield _choose(source.column_names, source.column, wanted)
    elif isinstance(source, np.ndarray) and (names := source.dtype.names):
        yield _choose(list(names), lambda place: source[names[place]], wanted)
    elif is_dask(source):
        yield from _numbered((part.compute() for part in source.partitions), wanted, rows)
    elif hasattr(source, "collect_batches"):  # a lazy Polars frame
        yield from _numbered(source.collect_batches(chunk_size=rows or CHUNK_ROWS), wanted, rows)
    elif hasattr(source, "columns") and hasattr(source, "to_arrow"):
        yield from read_chunks(source.to_arrow(), wanted)
    elif hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):
        yield from _numbered(pa.RecordBatchReader.from_stream(source), wanted, rows)
    elif isinstance(source, Iterable) and not hasattr(source, "dtype") and not np.isscalar(source):
        yield from _numbered(source, wanted, rows, options)
    else:
        raise InvalidInputError(
            "Data must be named columns: a mapping, a table, a file's path, or an iterable "
            f"of those, not {type(source).__name__}. For one array, write {{name: values}}."
        )


def same_columns(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Give every chunk the first one's columns, in its order."""
    names = None
    for chunk in chunks:
        names = names or list(chunk.columns)
        yield chunk.select(names)


def _choose(headers: list[Any], column: Any, wanted: Collection[str] | None) -> Chunk:
    headers = list(map(str, headers))
    names = headers if wanted is None else wanted
    places = {name: find_header(name, headers, "The table") for name in names}
    columns = {name: column(place) for name, place in places.items() if place is not None}
    return Chunk(columns, headers, "The table")


def _numbered(
    parts: Iterable[Any],
    wanted: Collection[str] | None,
    rows: int | None,
    options: TextOptions = DEFAULT_OPTIONS,
) -> Iterator[Chunk]:
    for number, part in enumerate(parts, 1):
        for chunk in read_chunks(part, wanted, rows, options):
            unnamed = chunk.origin in ("The data", "The table")
            yield replace(chunk, origin=f"Chunk {number:,}") if unnamed else chunk
