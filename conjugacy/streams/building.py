"""Summarise files for a model that a function builds from a table."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.graph.rows.groups import group_uses
from conjugacy.graph.rows.proof import leaves_under
from conjugacy.streams.reducer import NotSummarizableError, Reducer, observed_digest
from conjugacy.streams.statistics import Statistics
from conjugacy.streams.summarizing import Progress, summarize_with
from conjugacy.tables import CHUNK_ROWS, Chunk, read_chunks
from conjugacy.tables.cells import as_codes
from conjugacy.tables.frames import Paths, listed_paths, read_frame


def summarize_files(
    build: Callable[[pd.DataFrame], Any],
    paths: Paths,
    columns: Mapping[str, str] | None = None,
    progress: Progress | None = None,
    rows: int = CHUNK_ROWS,
) -> tuple[Any, Statistics]:
    """The model that `build` makes of the first `rows`, and the statistics of all the files.

    Later chunks go into the containers raw, so NotSummarizableError is raised unless `build` put
    the first there raw too, and took no constant of a likelihood from it.
    `columns` maps NAME to HEADER. `progress` is called with the rows of each chunk that is done.
    """
    paths = listed_paths(paths)
    frame = read_frame(paths, columns, limit=rows)
    length, model = len(frame), build(frame.take_rows(np.arange(len(frame))))
    snapshot = Binding(ModelGraph(model))
    known = {*snapshot.graph.containers, *snapshot.graph.observed}
    reducer = Reducer(snapshot, None, {k: v for k, v in (columns or {}).items() if k in known})
    raw = _first_rows(reducer, paths, length)
    given = _require_raw(reducer, raw)

    other = Reducer(
        Binding(ModelGraph(build(frame.take_rows(_other_rows(reducer, given, length)))))
    )
    recipes = reducer.recipes(given)
    for name, recipe in other.recipes(given).items():
        if recipe != recipes.get(name):
            raise NotSummarizableError(
                f"build takes a constant of {name!r} from the rows, such as a mean or their "
                "number, so the answer would depend on the first chunk. Write it as a number."
            )
    for name in snapshot.graph.observed.keys() - recipes.keys():
        if observed_digest(snapshot, name) != observed_digest(other.data, name):
            raise NotSummarizableError(_no_column(reducer, name, raw))
    return model, summarize_with(reducer, paths, progress)


def _other_rows(reducer: Reducer, given: list[str], length: int) -> np.ndarray:
    """Rows with the same groups in the same order, and another count, mean, spread and range."""
    columns, data = reducer.columns, reducer.data
    indices = set(leaves_under(data.graph, [index for index, _, _ in group_uses(data.graph)]))
    needed, extreme = np.zeros(length, bool), np.zeros(length, bool)
    for name in given:
        values = np.moveaxis(data.value(columns.leaves[name]), columns.axes.get(name) or 0, 0)
        for column in values.reshape(length, -1).T:
            distinct, first = np.unique(column, return_index=True)
            if columns.leaves[name] in indices or len(distinct) <= 2:
                needed[first] = True
            else:
                extreme |= (column == distinct[0]) | (column == distinct[-1])
    kept = np.flatnonzero(needed | ~extreme | extreme.all())
    return np.r_[kept, np.resize(kept[: len(kept) // 3 + 1], length + 1 - len(kept))]


def _first_rows(reducer: Reducer, paths: list[Any], length: int) -> list[Chunk]:
    """The rows that `build` saw, as they will be streamed."""
    chunks = []
    for chunk in read_chunks(paths, reducer.columns.wanted, max(length, 1)):
        if len(chunk) or not chunk.columns:
            columns = {name: column[:length] for name, column in chunk.columns.items()}
            chunks.append(Chunk(columns, chunk.headers, chunk.origin, path=chunk.path))
        if (length := length - len(chunk)) <= 0 or not chunk.columns:
            break
    return chunks


def _no_column(reducer: Reducer, likelihood: str, raw: list[Chunk]) -> str:
    own = reducer.columns.of_likelihood[likelihood]
    absent = [name for name in own if name not in raw[0].columns] or [likelihood]
    return (
        f"{raw[0].origin} has no column {absent[0]!r} for the rows of {likelihood!r}. To be "
        "summarised, each array of rows must be a pm.Data container with the name of its column."
    )


def _require_raw(reducer: Reducer, raw: list[Chunk]) -> list[str]:
    """The leaves that the files fill, each of which must hold its column."""
    columns, data = reducer.columns, reducer.data
    try:
        headers = columns.match(raw[0])
    except ValueError as error:
        raise NotSummarizableError(
            f"{error} To be summarised, each array of rows must be a pm.Data container with the "
            "name of its column."
        ) from None
    held = {name: data.value(columns.leaves[name]) for name in headers}
    for name, header in headers.items():
        if (groups := columns.grouped.get(name)) and groups.labels and isinstance(header, str):
            codes = []
            for chunk in raw:
                with chunk.reading(header) as column:
                    codes.append(as_codes(column, groups.labels))
            if np.array_equal(np.concatenate(codes), held[name]):
                columns.groups.by_label[name] = True
            elif (np.concatenate(codes) >= 0).all():
                columns.groups.by_label[name] = False
    try:
        parts = [columns.read(chunk) for chunk in raw]
    except ValueError as error:
        raise NotSummarizableError(f"{error} Containers are filled with raw columns.") from None
    for name in headers:
        column = np.concatenate([part[name] for part in parts], columns.axes.get(name) or 0)
        if not np.array_equal(column, held[name]):
            raise NotSummarizableError(
                f"{name!r} in the model differs from its column in {raw[0].origin}: build "
                "transforms, sorts or filters it. Containers are filled with raw columns, so put "
                "the transform in the model's graph, as in pm.math.log(pm.Data(...))."
            )
    return list(headers)
