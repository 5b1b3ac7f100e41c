"""`summarize`: any source of rows to sufficient statistics, in constant memory."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.numerics.resources import available_cores, worker_pool
from conjugacy.streams.columns import Renames
from conjugacy.streams.identity import file_digest, join_sources
from conjugacy.streams.reducer import Reducer
from conjugacy.streams.statistics import Statistics, total
from conjugacy.streams.storage import is_saved, load
from conjugacy.tables import Chunk, is_dask, is_path, read_chunks

MAX_THREADS = 3  # each holds a chunk, and one reader feeds no more

type Progress = Callable[[int], object]


def summarize(
    model: Any = None,
    data: Any = None,
    *,
    columns: Renames | None = None,
    labels: bool | None = None,
    progress: Progress | None = None,
) -> Statistics:
    """The sufficient statistics of some rows, or NotSummarizableError saying why there are none.

    data: fills the model's containers by name. A mapping; a pandas, Polars or Arrow table; a CSV or
        Parquet path or glob; an iterable of those; or a Dask DataFrame. By default, the model's.
    columns: a container's header where that is not its name, or a matrix's list of headers.
    labels: whether numbers in group columns are coord labels, where they could also be positions.
    progress: is called with the number of rows in each chunk that is done.
    """
    if data is None and model is not None and not hasattr(model, "observed_RVs"):
        model, data = None, model  # summarize(data), within `with model:`
    snapshot = Binding(ModelGraph(model))
    if data is None:
        reducer = Reducer(snapshot, labels=False)
        leaves, observed = reducer.columns.leaves, snapshot.graph.observed
        own = {
            name: snapshot.observation(name) if name in observed else snapshot.value(leaves[name])
            for name in reducer.columns.axes
        }
        return summarize_with(reducer, own, progress)
    return summarize_with(Reducer(snapshot, None, columns, labels), data, progress)


def summarize_with(reducer: Reducer, source: Any, progress: Progress | None = None) -> Statistics:
    if is_path(source) and is_saved(source):
        source = load(source)
    if isinstance(source, Statistics):
        reducer.require_match(source)
        return source
    if is_dask(source):
        from conjugacy.streams.partitions import summarize_partitions

        statistics = summarize_partitions(reducer, source)
        if progress is not None:
            progress(statistics.rows)
        return statistics
    return summarize_chunks(reducer, read_chunks(source, reducer.columns.wanted), progress)


def summarize_chunks(
    reducer: Reducer, chunks: Iterable[Chunk], progress: Progress | None = None
) -> Statistics:
    files = FileLedger()

    def reported(parts: Iterable[Statistics]) -> Iterator[Statistics]:
        for part in parts:
            if progress is not None:
                progress(part.rows)
            yield part

    result = total(reported(_reduced(reducer, reducer.columns.settle(map(files.note, chunks)))))
    if result is None:
        raise InvalidInputError("The data have no chunks. Was the iterator used up before?")
    return replace(result, sources=files.sources)


class FileLedger:
    """The files that one source has read."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self._paths: set[Path] = set()

    def note(self, chunk: Chunk) -> Chunk:
        if chunk.path is not None and chunk.first_row == 0 and len(chunk):
            key, path = file_digest(chunk.path), chunk.path.resolve()
            if key in self.sources and path in self._paths:
                join_sources(self.sources, {key: path.name})
            if key in self.sources:
                message = f"{path.name} has the content of {self.sources[key]}. Both are counted."
                warnings.warn(message, UserWarning, stacklevel=2)
            self.sources.setdefault(key, path.name)
            self._paths.add(path)
        return chunk


def _reduced(reducer: Reducer, chunks: Iterable[Chunk]) -> Iterator[Statistics]:
    """In order. A file's chunks are reduced on threads while the next are read.

    Other chunks are finished first, since their source may fill the same arrays again.
    """
    threads = min(available_cores(), MAX_THREADS)
    waiting: deque[Future[Statistics]] = deque()
    with worker_pool(threads) as pool:
        for number, chunk in enumerate(chunks):
            ahead = threads if chunk.path is not None and number else 0
            waiting += [pool.submit(reducer, chunk)] if ahead else []
            while len(waiting) > ahead:
                yield waiting.popleft().result()
            if not ahead:
                yield reducer(chunk)
        yield from (future.result() for future in waiting)
