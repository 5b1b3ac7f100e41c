"""Bind the `data=` argument to a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.model import ModelGraph


@dataclass(frozen=True)
class Inputs:
    """`statistics` stands in for the rows of the likelihoods that it names.

    `batches` holds, for each of those, the bindings with all its rows, or None if they are gone.
    """

    data: Binding
    statistics: Mapping[str, FactorStatistics] = field(default_factory=dict)
    batches: Mapping[str, tuple[Binding, ...] | None] = field(default_factory=dict)

    def rows_of(self, name: str) -> tuple[Binding, ...] | None:
        return self.batches.get(name, (self.data,))


def bind(model: Any, data: Any = None) -> Inputs:
    if data is not None and not isinstance(data, Mapping):
        raise InvalidInputError(f"data must be a mapping of names to arrays, not {type(data)}.")
    return Inputs(Binding(ModelGraph(model), data))


def extend(inputs: Inputs, structure: Factorization, data: Any) -> Inputs:
    """Add rows to the likelihoods whose observations are given."""
    more = inputs.data.derive(data)
    statistics, batches = dict(inputs.statistics), dict(inputs.batches)
    for name in more.graph.observed:
        if more.observation(name).base is not inputs.data.observation(name).base:
            factor, rows = structure.factors[name], inputs.rows_of(name)
            statistics[name] = (statistics.get(name) or factor.reduce(inputs.data)) + factor.reduce(
                more
            )
            batches[name] = rows and (*rows, more)
    return Inputs(inputs.data, statistics, batches)
