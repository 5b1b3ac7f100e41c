"""Independent labels that share one vector of weights, through the compiled passes."""

from math import prod

import numpy as np

from conjugacy import mixtures as passes
from conjugacy.algebra.expressions import Points
from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.labels.emissions import FusedEmissions, emissions_of
from conjugacy.labels.emissions.base import CHUNK_VALUES
from conjugacy.labels.priors.base import Likelihood
from conjugacy.labels.priors.grouped import Grouped, weights_by_group
from conjugacy.labels.values import COUNTS, Values, in_chunks, join


class Independent(Likelihood):
    """Scoring the rows, labelling them and summing their statistics is then a single pass."""

    emissions: FusedEmissions
    work = 0.0

    @classmethod
    def of(cls, mixture: FiniteMixture) -> Likelihood | None:
        """None if the weights differ by row. Emissions that no pass reads make one group."""
        if prod(mixture.data.evaluate(mixture.weights, mixture.data.probe).shape[:-2]) > 1:
            return None
        emissions = emissions_of(mixture, fuse=bool((mixture.repeats == 1).all()))
        log_weights, groups = weights_by_group(mixture)
        if isinstance(emissions, FusedEmissions):
            return cls(mixture, emissions, log_weights)
        return Grouped(mixture, emissions, log_weights, groups)

    def include(self, rows: np.ndarray) -> None:
        super().include(rows)
        self.rows, self._distinct = self.emissions.rows, self.emissions.distinct_rows
        if len(rows) < self.mixture.rows:
            self.rows = self._distinct = passes.Rows(self.emissions.table[rows])

    def at(self, values: Values, count: int) -> passes.Components:
        """The weighted components at each point."""
        log_weights = self.weights_at(values, count)[0].T
        with np.errstate(all="ignore"):
            return self.emissions.components(Points(self.data, values), log_weights)

    def total(self, values: Values, count: int) -> np.ndarray:
        return passes.log_likelihood(self._distinct, self.at(values, count)) + self.constant

    def row_densities(self, values: Values, count: int) -> np.ndarray:
        return (
            passes.log_densities(self.rows, self.at(values, count)) + self.emissions.row_constants
        )

    def probabilities(self, values: Values, count: int) -> np.ndarray:
        scores = passes.scores(self.rows, self.at(values, count))
        odds = np.exp(scores - scores.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def memberships(self, values: Values, count: int) -> np.ndarray:
        return passes.responsibilities(self.rows, self.at(values, count))

    def labels(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        return passes.draw_labels(self.rows, self.at(values, count), rng)[0].T

    def given_statistics(self, statistics: passes.ComponentStatistics) -> dict[str, np.ndarray]:
        """The statistics of the labels, from what a pass over the rows found."""
        return self.emissions.given_statistics(statistics) | {COUNTS: statistics.counts.T[None]}

    def draw_given(
        self, values: Values, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        drawn, scatter = [], self.emissions.scatter
        for chunk in in_chunks(values, count, max(1, 16 * CHUNK_VALUES // self.rows.count)):
            statistics = passes.drawn_statistics(self.rows, self.at(*chunk), rng, scatter)
            drawn.append(self.given_statistics(statistics))
        return join(drawn)

    def expect_given(
        self, values: Values, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        components, scatter = self.at(values, count), self.emissions.scatter
        floor = components.variances / 100
        return self.given_statistics(
            passes.expected_statistics(self._distinct, components, scatter, floor)
        )

    def given(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        return self.emissions.given(shares) | {COUNTS: shares.sum(0)[None]}
