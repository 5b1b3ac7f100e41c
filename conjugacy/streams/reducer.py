"""Reduce chunks of rows to statistics, once the model is proved to allow it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.model import unwrap
from conjugacy.graph.rows.proof import RowProof, batch_rank
from conjugacy.streams.columns import Columns, Renames
from conjugacy.streams.identity import MODULUS, values_digest
from conjugacy.streams.recipes import Recipe, write_recipe
from conjugacy.streams.statistics import Statistics
from conjugacy.streams.summaries import Summary, conform
from conjugacy.streams.traces import Excerpt, excerpt_of
from conjugacy.tables import Chunk
from conjugacy.tables.chunks import shown


class NotSummarizableError(NotConjugateError, InvalidInputError):
    """No statistics of a fixed size are proved to stand for the rows. The message says why."""


def observed_digest(data: Binding, name: str) -> int:
    """Digest the values that a likelihood observes, whatever their order."""
    rv = unwrap(data.graph.observed[name])
    return values_digest(data.observation(name), rv.type.ndim - batch_rank(rv))


class Reducer:
    """Reduces rows for one snapshot of a model, whose own rows only give types and widths."""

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
        """Describe each likelihood that gets rows through these leaves. Raise unless they add."""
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
            recipes[name] = write_recipe(columns, proof, factor)
        return recipes

    def can_summarize(self, chunk: Chunk) -> bool:
        """Tell whether rows with this chunk's columns have statistics of a fixed size."""
        try:
            return bool(self.recipes(self.columns.match(chunk)))
        except NotSummarizableError:
            return False

    def conform(self, statistics: Statistics) -> Statistics:
        """Return statistics in this model's terms and groups, or raise if they are another's."""
        known = self.columns.of_likelihood
        if absent := [name for name in statistics.summaries if name not in known]:
            raise InvalidInputError(
                f"These statistics are of another likelihood, {absent[0]!r}. The model observes "
                f"{shown(known)}."
            )
        recipes = self.recipes([column for name in statistics.summaries for column in known[name]])
        if absent := [name for name in recipes if name not in statistics.summaries]:
            raise InvalidInputError(f"These statistics lack the rows of {absent[0]!r}.")
        summaries = {n: conform(n, each, recipes[n]) for n, each in statistics.summaries.items()}
        return replace(statistics, summaries=summaries)

    def rows_in(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """Read a chunk's arrays, without those that only repeat the model's constants."""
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

    def __call__(self, chunk: Chunk) -> tuple[Statistics, Excerpt | None]:
        """Return a chunk's statistics, and an excerpt by which its file will be known."""
        arrays = self.rows_in(chunk)
        part, excerpt = self.reduce(arrays, chunk), excerpt_of(self.columns, chunk, arrays)
        digest = sum(summary.digest for summary in part.summaries.values())
        return part, excerpt and replace(excerpt, digest=digest % MODULUS)

    def reduce(self, arrays: Mapping[str, np.ndarray], chunk: Chunk) -> Statistics:
        """Return the statistics of arrays that were read from a chunk."""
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
            digest, tally = observed_digest(rows, name), {}
            groups = recipe["groups"].get(leaf := self.columns.observing[name] or "")
            if groups and groups["dim"] in recipe["labels"]:
                counts = np.bincount(arrays[leaf].ravel(), minlength=groups["count"])
                tally = {groups["dim"]: counts.tolist()}
            summaries[name] = Summary(recipe, count, statistics, digest, tally)
        vars(rows).clear()  # it refers to itself, and would hold its rows until a collection
        return Statistics(tuple(self.data.graph.observed), summaries)
