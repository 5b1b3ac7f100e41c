"""Independent labels whose weights may differ by group or by row, as in a topic model.

Rows that share their weights and their emission make one *cell*, which is scored once. A cell
is (item, group, rows).
"""

from typing import Any, Self

import numpy as np

from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.labels.emissions import Emissions, emissions_of
from conjugacy.labels.priors.base import Likelihood, added_up, require_possible
from conjugacy.labels.priors.sticks import log_weights_of
from conjugacy.labels.terms import Terms
from conjugacy.labels.values import COUNTS, Values
from conjugacy.mixtures.rows import aligned_empty, from_lanes, in_lanes
from conjugacy.model import densities
from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.grouping import group_codes
from conjugacy.numerics.lanes import LANES, exp, filled, load, store, where_less
from conjugacy.numerics.resources import thread_map

HEAVY = 64  # rows in a cell, above which one multinomial draw is quicker than a draw for each
SPAN = 1024  # rows whose random numbers are held at once


@kernel(_nrt=False)
def _deal_rows(
    cells: Any, scores: Any, weights: Any, uniforms: Any, work: Any, by_item: Any, by_group: Any
) -> None:
    """Draw a label for each row of `cells`, and count the labels by item and by group.

    A cell is (item, group, rows). All other arrays end in an axis of LANES points.
    """
    components, used = scores.shape[1], 0
    for cell in range(cells.shape[0]):
        item, group, rows = cells[cell, 0], cells[cell, 1], cells[cell, 2]
        best = filled(-np.inf)
        for k in range(components):
            score = load(scores, (item, k)) + load(weights, (group, k))
            store(work, (k,), score)
            best = where_less(score, best, best, score)
        mass = filled(0.0)
        for k in range(components):
            mass += exp(load(work, (k,)) - best)
            store(work, (k,), mass)
        before, scale = filled(0.0), 1.0 / mass
        for k in range(components):
            below = filled(rows)
            if k < components - 1:
                level, below = load(work, (k,)) * scale, filled(0.0)
                for row in range(used, used + rows):
                    below += where_less(load(uniforms, (row,)), level, 1.0, 0.0)
            store(by_item, (item, k), load(by_item, (item, k)) + (below - before))
            store(by_group, (group, k), load(by_group, (group, k)) + (below - before))
            before = below
        used += rows


def weights_by_group(mixture: FiniteMixture) -> tuple[Terms, np.ndarray]:
    """The logarithms of the distinct vectors of weights, and each row's place among them."""
    data = mixture.data
    logs = (
        log_weights_of(mixture) if mixture.sticks else densities.log(mixture.links(mixture.weights))
    )
    shape = data.evaluate(mixture.weights, data.probe).shape[:-1]
    shape = shape[-1:] if mixture.sticks else shape
    terms, groups = Terms(data, [logs], [shape]).merged(mixture.count)
    return terms, np.broadcast_to(groups.reshape(shape[:-1]), mixture.shape).ravel()


class Grouped(Likelihood):
    """`groups`, (rows,), says which vector of weights each row's label is drawn from."""

    def __init__(
        self, mixture: FiniteMixture, emissions: Emissions, log_weights: Terms, groups: np.ndarray
    ) -> None:
        self.groups = groups
        super().__init__(mixture, emissions, log_weights)

    @classmethod
    def of(cls, mixture: FiniteMixture) -> Self | None:
        """It takes any independent labels, so it comes last among the priors."""
        return cls(mixture, emissions_of(mixture, fuse=False), *weights_by_group(mixture))

    def include(self, rows: np.ndarray) -> None:
        items, groups = self.emissions.items[rows], self.groups[rows]
        self._cell_of, member = group_codes([groups, items], len(rows))
        repeats = np.bincount(self._cell_of, self.mixture.repeats[rows]).astype(np.int64)
        self.cells = np.column_stack([items[member], groups[member], repeats])
        self.included, self.size = rows, len(member) * self.mixture.count
        light = self.cells[repeats <= HEAVY]
        self._heavy = self.cells[repeats > HEAVY]
        self._spans = np.split(light, np.flatnonzero(np.diff(light[:, 2].cumsum() // SPAN)) + 1)

    def _tables(self, values: Values, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.emissions.log_densities(values, count), self.weights_at(values, count)

    @staticmethod
    def _odds(
        cells: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each label's relative odds, (cells, K, count), and the log density (cells, count)."""
        odds = scores[cells[:, 0]]
        odds += weights[cells[:, 1]]
        top = np.maximum(odds.max(1), -1e300)
        odds -= top[:, None]
        with np.errstate(divide="ignore"):
            return np.exp(odds, out=odds), top + np.log(odds.sum(1))

    def total(self, values: Values, count: int) -> np.ndarray:
        def of_chunk(chunk: tuple[Values, int]) -> np.ndarray:
            return self.cells[:, 2] @ self._odds(self.cells, *self._tables(*chunk))[1]

        return np.concatenate(thread_map(of_chunk, self.chunks(values, count))) + self.constant

    def row_densities(self, values: Values, count: int) -> np.ndarray:
        densities = self._odds(self.cells, *self._tables(values, count))[1]
        return densities[self._cell_of].T + self.emissions.row_constants

    def probabilities(self, values: Values, count: int) -> np.ndarray:
        odds, densities = self._odds(self.cells, *self._tables(values, count))
        require_possible(densities)
        return (odds / odds.sum(1, keepdims=True))[self._cell_of]

    def labels(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        probabilities = self.probabilities(values, count)
        left = rng.random((len(probabilities), count))
        drawn = np.zeros(left.shape, np.intp)
        for k in range(self.mixture.count - 1):
            left -= probabilities[:, k]
            drawn += left >= 0
        return drawn

    def sources(self, labels: np.ndarray) -> np.ndarray:
        return self.groups[:, None]

    def statistics(self, values: Values, count: int, rng: np.random.Generator) -> Values:
        scores, weights = self._tables(values, count)
        tables = in_lanes(scores), in_lanes(weights)
        counted = [in_lanes(np.zeros_like(each)) for each in (scores, weights)]
        uniforms, work = aligned_empty(SPAN + HEAVY, LANES), aligned_empty(scores.shape[1], LANES)
        for *block, by_item, by_group in zip(*tables, *counted, strict=True):
            for span in self._spans:
                rng.random(out=uniforms[: span[:, 2].sum()])
                _deal_rows(span, *block, uniforms, work, by_item, by_group)
        shares, counts = (from_lanes(each, count) for each in counted)
        if len(heavy := self._heavy):
            odds = self._odds(heavy, scores, weights)[0].swapaxes(1, 2)
            drawn = rng.multinomial(heavy[:, 2:], odds / odds.sum(2, keepdims=True)).swapaxes(1, 2)
            shares += added_up(drawn, heavy[:, 0], len(shares))
            counts += added_up(drawn, heavy[:, 1], len(counts))
        return self.emissions.given(shares) | {COUNTS: counts}

    def given(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        shares = shares * self.mixture.repeats[:, None, None]
        by_item = added_up(shares, self.emissions.items, self.item_count)
        counts = added_up(shares, self.groups, self.groups.max() + 1)
        return self.emissions.given(by_item) | {COUNTS: counts}
