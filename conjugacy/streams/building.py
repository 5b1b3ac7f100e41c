"""Summarise files for a model that a function builds from a table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.graph.rows.groups import group_uses
from conjugacy.graph.rows.proof import leaves_under
from conjugacy.streams import samples
from conjugacy.streams.groups import UnknownGroupError
from conjugacy.streams.labelling import Build, build_with_labels
from conjugacy.streams.reducer import NotSummarizableError, Reducer, observed_digest
from conjugacy.streams.statistics import Statistics
from conjugacy.streams.summarizing import Progress, summarize_chunks
from conjugacy.tables import CHUNK_ROWS, Chunk, TextOptions, read_chunks
from conjugacy.tables.cells import as_codes, label_text
from conjugacy.tables.chunks import find_header
from conjugacy.tables.files import DEFAULT_OPTIONS, read_file
from conjugacy.tables.frames import FileFrame, first_chunks, frame_of


@dataclass(frozen=True)
class Builder:
    """A function that makes a model of a table, and the way that its files are read.

    Parameters
    ----------
    build
        It takes a DataFrame, and returns a model.
    renames
        For each NAME that `build` reads, the HEADER that the files have instead.
    expected
        Headers that tell the header from a title above it.
    options
        The encoding and the decimal mark of text.
    """

    build: Build
    renames: Mapping[str, str] = field(default_factory=dict)
    expected: Sequence[str] = ()
    options: TextOptions = DEFAULT_OPTIONS

    def sample(self, paths: Sequence[Path], rows: int = CHUNK_ROWS) -> list[Chunk]:
        """Read about the first `rows` of some files, with every column."""
        return first_chunks(paths, self.expected, rows, self.options)

    def scan(self, paths: Sequence[Path]) -> Iterator[Chunk]:
        """Stream every column of some files."""
        for path in paths:
            yield from read_file(path, self.expected, None, True, self.options)


def summarize_files(
    builder: Builder,
    paths: Sequence[Path],
    sample: Sequence[Chunk],
    *,
    saved: Statistics | None = None,
    progress: Progress = lambda rows: None,
    new_rows: bool = False,
) -> tuple[FileFrame, Statistics]:
    """Summarise files for the model that is built on a sample of rows.

    The files go into the containers raw, so NotSummarizableError is raised unless `build` put the
    sample there raw too, and took no constant of a likelihood from it. If the files have groups
    that the sample lacks, the model is built again with a row of each.

    Parameters
    ----------
    builder, paths, sample
        The model's maker, its files, and the rows to build it on.
    saved
        Statistics that the result will be added to, whose columns and groups it must suit.
    progress
        It is called with the rows of each chunk that is done, and with a negative number when
        reading starts again.
    new_rows
        Whether the user says that the files repeat no rows.

    Returns
    -------
    FileFrame
        The frame that `build` was given.
    Statistics
        Those of the files alone.
    """
    if saved is not None:
        sample = _suited(builder, [samples.in_saved_order(c, saved) for c in sample], saved)
    done: list[int] = []

    def advance(rows: int) -> None:
        done.append(rows)
        progress(rows)

    def summarize(reducer: Reducer) -> Statistics:
        chunks = read_chunks(paths, reducer.columns.wanted, None, builder.options)
        return summarize_chunks(reducer, chunks, advance, new_rows)

    reducer, frame = _built(builder, sample)
    columns = reducer.columns
    # With one group, an array over the groups looks like a number, and nothing is proved of it.
    if all(groups.count > 1 for groups in columns.grouped.values()):
        _prove(builder, reducer, sample)
        for name, groups in columns.grouped.items():  # so that a later 01 is not taken for 1
            texts = groups.labels and tuple(map(label_text, groups.labels))
            columns.grouped[name] = replace(groups, labels=texts)
        with suppress(UnknownGroupError):
            return frame, summarize(reducer)
        progress(-sum(done))
    headers = [builder.renames.get(name, name) for name in columns.grouped if name in frame]
    sample = [*sample, *samples.rows_of_new_groups(sample, builder.scan(paths), headers)]
    reducer, frame = _built(builder, sample)
    _prove(builder, reducer, sample)
    return frame, summarize(reducer)


def _built(builder: Builder, sample: Sequence[Chunk]) -> tuple[Reducer, FileFrame]:
    model, frame = build_with_labels(builder.build, frame_of(sample, builder.renames))
    snapshot = Binding(ModelGraph(model))
    known = {*snapshot.graph.containers, *snapshot.graph.observed}
    return Reducer(snapshot, None, {k: v for k, v in builder.renames.items() if k in known}), frame


def _suited(builder: Builder, sample: list[Chunk], saved: Statistics) -> list[Chunk]:
    """Put rows of the saved groups first, where the sample's own could not be merged by label."""
    if not (labels := samples.saved_groups(saved)):
        return sample
    reducer, frame = _built(builder, sample)
    columns, separate = reducer.columns, set()
    with suppress(InvalidInputError):  # it is raised again once the sample is complete
        for recipe in reducer.recipes(columns.axes).values():
            separate.update(recipe["axes"]["separate"])
    lacking = {
        builder.renames.get(name, name): labels[name]
        for name, groups in columns.grouped.items()
        if name in labels and name in frame and groups.dim not in separate
        if list(map(label_text, groups.labels or range(groups.count))) != labels[name]
    }
    return [samples.rows_with_labels(sample[0], lacking), *sample] if lacking else sample


def _prove(builder: Builder, reducer: Reducer, sample: Sequence[Chunk]) -> None:
    """Raise unless other rows would give the same likelihoods."""
    raw = [_as_streamed(chunk, reducer.columns.wanted) for chunk in sample]
    given, frame = _require_raw(reducer, raw), frame_of(sample, builder.renames)
    altered = frame.take_rows(_other_rows(reducer, given, len(frame)))
    other = Reducer(Binding(ModelGraph(build_with_labels(builder.build, altered)[0])))
    recipes = reducer.recipes(given)
    for name, recipe in other.recipes(given).items():
        if recipe != recipes.get(name):
            raise NotSummarizableError(
                f"build takes a constant of {name!r} from the rows, such as a mean or their "
                "number, so the answer would depend on the first chunk. Write it as a number."
            )
    for name in reducer.data.graph.observed.keys() - recipes.keys():
        if observed_digest(reducer.data, name) != observed_digest(other.data, name):
            raise NotSummarizableError(_no_column(reducer, name, raw))


def _other_rows(reducer: Reducer, given: list[str], length: int) -> np.ndarray:
    """Pick rows with the same groups in order, but another count, mean, spread and range."""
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


def _as_streamed(chunk: Chunk, wanted: Sequence[str]) -> Chunk:
    """Keep the wanted columns of a chunk that has them all, under the names asked for."""
    found = [name for name in wanted if find_header(name, chunk.headers, chunk.origin) is not None]
    return chunk.select(found)


def _no_column(reducer: Reducer, likelihood: str, raw: list[Chunk]) -> str:
    own = reducer.columns.of_likelihood[likelihood]
    absent = [name for name in own if name not in raw[0].columns] or [likelihood]
    return (
        f"{raw[0].origin} has no column {absent[0]!r} for the rows of {likelihood!r}. To be "
        "summarised, each array of rows must be a pm.Data container with the name of its column."
    )


def _require_raw(reducer: Reducer, raw: list[Chunk]) -> list[str]:
    """Return the leaves that the files fill, each of which must hold its column."""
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
