"""Reduce chunks of rows to statistics, once the model is proved to allow it."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.model import unwrap
from conjugacy.graph.rows.proof import RowProof, batch_rank
from conjugacy.graph.rows.recipe import write_likelihood
from conjugacy.streams.columns import Columns, Renames
from conjugacy.streams.identity import values_digest
from conjugacy.streams.statistics import Recipe, Statistics, Summary, require_same_recipe
from conjugacy.tables import Chunk
from conjugacy.tables.chunks import shown


class NotSummarizableError(NotConjugateError, InvalidInputError):
    """No statistics of a fixed size are proved to stand for the rows. The message says why."""


def observed_digest(data: Binding, name: str) -> int:
    rv = unwrap(data.graph.observed[name])
    return values_digest(data.observation(name), rv.type.ndim - batch_rank(rv))


class Reducer:
    """For one snapshot of a model, whose own rows only tell the columns' types and widths."""

    def __init__(
        self,
        data: Binding,
        structure: Factorization | None = None,
        renames: Renames | None = None,
        labels: bool | None = None,
    ) -> None:
        self.same_groups = False  # see RowProof
        self.data, self.columns = data, Columns(data, renames, labels)
        self._structure = structure
        self._recipes: dict[frozenset[str], dict[str, Recipe]] = {}

    @cached_property
    def structure(self) -> Factorization:
        try:
            return self._structure or factorize(self.data.graph)
        except NotConjugateError as error:
            raise NotSummarizableError(f"The model cannot be summarised. {error}") from None

    def recipes(self, given: Collection[str]) -> dict[str, Recipe]:
        """For each likelihood that gets rows through these leaves. Raises unless they add."""
        if (key := frozenset(given)) not in self._recipes:
            self._recipes[key] = self._prove(sorted(key))
        return self._recipes[key]

    def _prove(self, given: list[str]) -> dict[str, Recipe]:
        columns, graph = self.columns, self.data.graph
        proof = RowProof(
            graph, {name: columns.axes.get(name, 0) for name in given}, self.same_groups
        )
        names = [n for n, v in graph.observations.items() if proof.state(v) is not None]
        supports = {name: variable.support for name, variable in self.structure.variables.items()}
        if reason := proof.outside(names):
            raise NotSummarizableError(f"The model cannot be summarised by chunks: {reason}.")
        if not names:
            raise InvalidInputError(
                f"The data give no likelihood any rows. The model's columns: {shown(columns.axes)}."
            )
        recipes: dict[str, Recipe] = {}
        for name in names:
            factor = self.structure.factors[name]
            if reason := proof.inside(factor, self.data, supports):
                raise NotSummarizableError(f"{name!r} cannot be summarised by chunks: {reason}.")
            own = columns.of_likelihood[name]
            dims = {dim for unknown in factor.unknowns for dim in graph.dims.get(unknown, ())}
            groups = {
                column: columns.grouped[column] for column in own if column in columns.grouped
            }
            dims |= {group.dim for group in groups.values()}
            for column, axis in own.items():
                dims |= {d for place, d in enumerate(graph.dims.get(column, ())) if place != axis}
            recipes[name] = {
                "likelihood": write_likelihood(proof, self.data, factor),
                "columns": {
                    column: [
                        "rows" if i == axis else n for i, n in enumerate(columns.shape(column))
                    ]
                    for column, axis in own.items()
                },
                "labels": {
                    dim: list(map(str, graph.coords[dim]))
                    for dim in sorted(dims & graph.coords.keys())
                },
                "terms": [atom.label for atom in factor.atoms],
                "groups": {c: {"dim": g.dim, "count": g.count} for c, g in groups.items()},
                "dims": {column: list(graph.dims.get(column, ())) for column in own},
            }
        return recipes

    def can_summarize(self, chunk: Chunk) -> bool:
        try:
            return bool(self.recipes(self.columns.match(chunk)))
        except NotSummarizableError:
            return False

    def require_match(self, statistics: Statistics) -> None:
        """Refuse statistics that this model would not have made."""
        known = self.columns.of_likelihood
        if absent := [name for name in statistics.summaries if name not in known]:
            raise InvalidInputError(
                f"These statistics are of another likelihood, {absent[0]!r}. The model observes "
                f"{shown(known)}."
            )
        recipes = self.recipes([column for name in statistics.summaries for column in known[name]])
        if absent := [name for name in recipes if name not in statistics.summaries]:
            raise InvalidInputError(f"These statistics lack the rows of {absent[0]!r}.")
        for name, summary in statistics.summaries.items():
            require_same_recipe(name, summary.recipe, recipes[name], ("statistics", "model     "))

    def rows_in(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """A chunk's arrays, without those that only repeat the model's constants."""
        columns = self.columns
        arrays = columns.read(chunk)
        for name in arrays.keys() - columns.axes.keys():
            if np.array_equal(arrays[name], self.data.value(columns.leaves[name])):
                del arrays[name]
            elif not arrays[name].ndim:
                raise InvalidInputError(
                    f"{name!r} is a constant of the model, not a column, so it cannot change from "
                    "one chunk to the next. Set it with pm.set_data."
                )
        return arrays

    def __call__(self, chunk: Chunk) -> Statistics:
        return self.reduce(self.rows_in(chunk), chunk)

    def reduce(self, arrays: Mapping[str, np.ndarray], chunk: Chunk) -> Statistics:
        recipes, rows, summaries = self.recipes(arrays), self.data.derive(arrays), {}
        for name, recipe in recipes.items():
            own = self.columns.of_likelihood[name]
            try:
                statistics = self.structure.factors[name].reduce(rows)
            except (InvalidInputError, IndexError) as error:
                start = f", counting from data row {chunk.first_row + 1:,}" * chunk.tabular
                raise InvalidInputError(
                    f"{chunk.origin} (column{'s' * (len(own) > 1)} {shown(own)}{start}): {error}"
                ) from None
            count = max(1 if axis is None else arrays[k].shape[axis] for k, axis in own.items())
            summaries[name] = Summary(recipe, count, statistics, observed_digest(rows, name))
        vars(rows).clear()  # it refers to itself, and would hold its rows until a collection
        return Statistics(tuple(self.data.graph.observed), summaries)
