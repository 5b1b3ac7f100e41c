"""Bind the `data=` argument to a model, and add rows to a posterior's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.model import ModelGraph

KEPT_VALUES = 4_000_000  # of the rows that updates bring, for `loo`; past this they are let go


@dataclass(frozen=True)
class Inputs:
    """`statistics` stands in for the rows of the likelihoods that it names.

    For each of those, `batches` holds the bindings with all its rows, or None if they are gone,
    and `digests` the digest of its observed values. `sources` are the files that were counted.
    """

    data: Binding
    statistics: Mapping[str, FactorStatistics] = field(default_factory=dict)
    batches: Mapping[str, tuple[Binding, ...] | None] = field(default_factory=dict)
    digests: Mapping[str, int] = field(default_factory=dict)
    sources: Mapping[str, Any] = field(default_factory=dict)

    def rows_of(self, name: str) -> tuple[Binding, ...] | None:
        return self.batches.get(name, (self.data,))

    def digest_of(self, name: str) -> int:
        """Equal for the same observed values, in any order and however they were split."""
        from conjugacy.streams.reducer import observed_digest

        return self.digests[name] if name in self.digests else observed_digest(self.data, name)


def bind(model: Any, data: Any = None) -> Inputs:
    """The model's snapshot, with `data` in place of its rows.

    Rows that come in one piece are kept, so they suit any model. Others are summarised.
    """
    snapshot = Binding(ModelGraph(model))
    if data is None:
        return Inputs(snapshot)
    # A model that brings its own rows does not wait for the readers to load.
    from conjugacy.streams.reducer import Reducer
    from conjugacy.streams.summarizing import summarize_chunks, summarize_with
    from conjugacy.streams.whole import is_in_memory, is_table_file, with_rows
    from conjugacy.tables import read_chunks

    reducer = Reducer(snapshot)
    if is_in_memory(data) or is_table_file(data):
        chunks = read_chunks(data, reducer.columns.wanted)
        first = list(islice(chunks, 2))
        if len(first) == 1 or not reducer.can_summarize(first[0]):
            rows, sources = with_rows(reducer.columns, chain(first, chunks))
            return Inputs(rows, sources=sources)
        statistics = summarize_chunks(reducer, chain(first, chunks))
    else:
        statistics = summarize_with(reducer, data)
    parts = statistics.summaries
    return Inputs(
        snapshot,
        {name: part.statistics for name, part in parts.items()},
        dict.fromkeys(parts),
        {name: part.digest for name, part in parts.items()},
        statistics.sources,
    )


def extend(inputs: Inputs, structure: Factorization, data: Any) -> Inputs:
    """Add rows to the likelihoods whose columns are given. The others count once, as before."""
    from conjugacy.streams.identity import MODULUS
    from conjugacy.streams.reducer import Reducer
    from conjugacy.streams.sources import join_sources
    from conjugacy.streams.summarizing import summarize_with
    from conjugacy.tables import is_in_memory, read_chunks

    reducer, batch = Reducer(inputs.data, structure), None
    if is_in_memory(data):
        [chunk] = reducer.columns.settle(read_chunks(data, reducer.columns.wanted))
        arrays = reducer.rows_in(chunk)
        own = reducer.columns.shape
        reducer.same_groups = all(array.shape == own(name) for name, array in arrays.items())
        more = reducer.reduce(arrays, chunk)
        held = {rows for kept in inputs.batches.values() for rows in kept or ()} - {inputs.data}
        earlier = [array for rows in held for array in rows.replaced.values()]
        if sum(array.size for array in [*earlier, *arrays.values()]) <= KEPT_VALUES:
            batch = inputs.data.derive({name: np.array(array) for name, array in arrays.items()})
    else:
        more = summarize_with(reducer, data)
    sources = join_sources(inputs.sources, more.sources)
    statistics, batches, digests = (
        dict(inputs.statistics),
        dict(inputs.batches),
        dict(inputs.digests),
    )
    for name, part in more.summaries.items():
        before = statistics.get(name) or structure.factors[name].reduce(inputs.data)
        rows = inputs.rows_of(name)
        statistics[name] = before + part.statistics
        batches[name] = (*rows, batch) if rows and batch else None
        digests[name] = (inputs.digest_of(name) + part.digest) % MODULUS
    return replace(inputs, statistics=statistics, batches=batches, digests=digests, sources=sources)
