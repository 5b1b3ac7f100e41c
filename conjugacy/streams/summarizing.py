"""Reduce any source of rows to sufficient statistics, in constant memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.numerics.resources import available_cores, worker_pool
from conjugacy.streams.archives import is_saved
from conjugacy.streams.columns import Renames
from conjugacy.streams.reducer import Reducer
from conjugacy.streams.sources import FileLedger
from conjugacy.streams.statistics import Statistics, load, total
from conjugacy.streams.traces import Excerpt
from conjugacy.tables import Chunk, TextOptions, is_dask, is_path, read_chunks
from conjugacy.tables.files import DEFAULT_OPTIONS

MAX_THREADS = 3  # each holds a chunk, and one reader feeds no more

type Reduced = tuple[Statistics, Excerpt | None]
type Progress = Callable[[int], object]


def summarize(
    model: Any = None,
    data: Any = None,
    *,
    columns: Renames | None = None,
    labels: bool | None = None,
    progress: Progress | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    new_rows: bool = False,
) -> Statistics:
    """Reduce rows to the sufficient statistics of a model's likelihoods, in constant memory.

    Parameters
    ----------
    model : pymc.Model, optional
        A model with each array of rows in a `pm.Data` container. By default, the one in context.
    data : optional
        The rows, which fill the containers by name: a mapping; a pandas, Polars or Arrow table; a
        path or glob of CSV, Excel or Parquet files; an iterable of those; or a Dask DataFrame.
        By default, the model's own rows.
    columns : mapping, optional
        A container's header where that is not its name, or a matrix's list of headers.
    labels : bool, optional
        Whether numbers in group columns are coord labels, where they could also be positions.
    progress : callable, optional
        It is called with the number of rows in each chunk that is done.
    encoding : str, default "utf-8"
        The encoding of files of text.
    decimal : {".", ","}, optional
        Their decimal mark, for a column whose cells do not show it.
    new_rows : bool, default False
        Count the files even if their rows resemble others, here or when the result is added.

    Returns
    -------
    Statistics
        They add, can be saved, and stand for the rows as `data=`.

    Raises
    ------
    NotSummarizableError
        If no statistics of a fixed size stand for the rows. The message says why.

    Examples
    --------
    >>> import conjugacy as cj, pymc as pm
    >>> with pm.Model() as model:
    ...     _ = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=pm.Data("count", [0]))
    >>> statistics = cj.summarize(model, [{"count": [3, 1]}, {"count": [2]}])
    >>> float(cj.posterior(model, data=statistics)["rate"].mean())
    2.0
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
    reducer = Reducer(snapshot, None, columns, labels)
    return summarize_with(reducer, data, progress, TextOptions(encoding, decimal), new_rows)


def summarize_with(
    reducer: Reducer,
    source: Any,
    progress: Progress | None = None,
    options: TextOptions = DEFAULT_OPTIONS,
    new_rows: bool = False,
) -> Statistics:
    """Summarise any source for a reducer's model. Statistics are only put in its terms."""
    if is_path(source) and is_saved(source):
        source = load(source)
    if isinstance(source, Statistics):
        return reducer.conform(source)
    if is_dask(source):
        from conjugacy.streams.partitions import summarize_partitions

        statistics = summarize_partitions(reducer, source)
        if progress is not None:
            progress(statistics.rows)
        return statistics
    chunks = read_chunks(source, reducer.columns.wanted, None, options)
    return summarize_chunks(reducer, chunks, progress, new_rows)


def summarize_chunks(
    reducer: Reducer,
    chunks: Iterable[Chunk],
    progress: Progress | None = None,
    new_rows: bool = False,
) -> Statistics:
    """Add up the statistics of some chunks, and note the files that they came from."""
    files = FileLedger(vouched=new_rows)

    def parts() -> Iterator[Statistics]:
        for part, excerpt in _reduced(reducer, reducer.columns.settle(chunks)):
            files.note(excerpt)
            if progress is not None:
                progress(part.rows)
            yield part

    if (result := total(parts())) is None:
        raise InvalidInputError("The data have no chunks. Was the iterator used up before?")
    return replace(result, sources=files.finish())


def _reduced(reducer: Reducer, chunks: Iterable[Chunk]) -> Iterator[Reduced]:
    """Reduce chunks in order, those of a file on threads while the next are read.

    Other chunks are finished first, since their source may fill the same arrays again.
    """
    threads = min(available_cores(), MAX_THREADS)
    waiting: deque[Future[Reduced]] = deque()
    with worker_pool(threads) as pool:
        for number, chunk in enumerate(chunks):
            ahead = threads if chunk.path is not None and number else 0
            waiting += [pool.submit(reducer, chunk)] if ahead else []
            while len(waiting) > ahead:
                yield waiting.popleft().result()
            if not ahead:
                yield reducer(chunk)
        yield from (future.result() for future in waiting)
