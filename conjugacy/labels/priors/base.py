"""What a prior on the labels provides, once it is joined to the emissions."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.errors import InvalidInputError
from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.labels.emissions import Emissions
from conjugacy.labels.emissions.base import CHUNK_VALUES, summing, without_invalid
from conjugacy.labels.terms import Reduced, Terms
from conjugacy.labels.values import COUNTS, OFF, Values, in_chunks, join
from conjugacy.numerics.lanes import LANES

WEIGHTS = "<weights>"  # the factor that stands for the labels' own density


class Likelihood:
    """A mixture's likelihood, with the labels summed out or drawn.

    `log_weights` holds the logarithms of every vector of probabilities that a label may be drawn
    from, as (vectors, K). `values` arguments hold the parameters at `count` points. `included`
    lists the rows that count, in order.
    """

    work = 6.0  # nanoseconds, roughly, for one of the `size` scores

    def __init__(self, mixture: FiniteMixture, emissions: Emissions, log_weights: Terms) -> None:
        self.mixture, self.data = mixture, mixture.data
        self.emissions, self.log_weights = emissions, log_weights
        self.unknowns = mixture.emitting | mixture.weighing
        self.include(np.arange(mixture.rows))

    def include(self, rows: np.ndarray) -> None:
        """Prepare to count these rows. A subclass also sets `size` here."""
        self.included, self.size = rows, len(rows) * self.mixture.count

    def order_of_entry(self, rng: np.random.Generator) -> np.ndarray:
        """An order of the rows, of which `restricted` takes any leading part."""
        return rng.permutation(self.mixture.rows)

    def restricted(self, rows: np.ndarray) -> Self:
        """The likelihood of some of the rows, up to a constant."""
        other = copy(self)
        other.include(rows)
        return other

    @property
    def cost(self) -> float:
        """The nominal seconds that one point takes. Budgets then depend on no clock."""
        return 1e-9 * (self.work * self.size + self.emissions.work * self.emissions.size)

    @property
    def constant(self) -> float:
        """The part of the log likelihood that no parameter or label changes."""
        return self.emissions.constant + self.mixture.constant

    def chunks(self, values: Values, count: int, least: int = 1) -> Iterator[tuple[Values, int]]:
        """Few enough points at a time that a score for each row and component fits the cache."""
        step = CHUNK_VALUES // max(self.size, self.emissions.size)
        return in_chunks(values, count, max(step // least, 1) * least)

    def weights_at(self, values: Values, count: int) -> np.ndarray:
        """The log weights, (vectors, K, count). As in PyMC, all are -inf unless each sums to 1."""
        with np.errstate(all="ignore"):
            logs = self.log_weights(Points(self.data, values), count)
            logs = logs.reshape(-1, self.mixture.count, count)
            weights = np.exp(logs)
            valid = np.abs(weights.sum(1, keepdims=True) - 1) < 1e-5
            if OFF in values and values[OFF].any():
                weights = np.where(values[OFF], 0.0, weights + 1e-300)
                logs = np.log(weights / weights.sum(1, keepdims=True))
        return without_invalid(np.where(valid, logs, np.nan))

    def factors(self) -> list[Reduced]:
        """The log density of the rows and their labels, in which statistics are unknowns."""
        shape = (self.log_weights.matrix.shape[0] // self.mixture.count, self.mixture.count)
        return [self.log_weights.weighted(WEIGHTS, COUNTS, shape), *self.emissions.factors()]

    def total(self, values: Values, count: int) -> np.ndarray:
        """The log likelihood, (count,)."""
        raise NotImplementedError

    def row_densities(self, values: Values, count: int) -> np.ndarray:
        """The log density of each row given the rows before it, (count, rows)."""
        raise NotImplementedError

    def sources(self, labels: np.ndarray) -> np.ndarray:
        """Which vector of weights each of these labels, (rows, count), was drawn from."""
        return np.zeros((1, 1), np.intp)

    def log_joint(self, values: Values, labels: np.ndarray) -> np.ndarray:
        """Each row's term in the log density of the rows and these labels, (rows, count)."""
        count, emissions = labels.shape[1], self.emissions
        points = np.arange(count)
        own = emissions.log_densities(values, count)[emissions.items[:, None], labels, points]
        prior = self.weights_at(values, count)[self.sources(labels), labels, points]
        return own + prior + emissions.row_constants[:, None]

    def probabilities(self, values: Values, count: int) -> np.ndarray:
        """P(label | all rows), as (rows, K, count)."""
        raise NotImplementedError

    def conditionals(self, values: Values, labels: np.ndarray) -> np.ndarray:
        """The law (rows, K, count) of each of these labels, given the later ones."""
        return self.probabilities(values, labels.shape[1])

    def memberships(self, values: Values, count: int) -> np.ndarray:
        """P(label | all rows), averaged over the points, as (rows, K)."""
        sums = (self.probabilities(*chunk).sum(-1) for chunk in self.chunks(values, count))
        return sum(sums, np.zeros(1)) / count

    def labels(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        """A draw of each row's label, from 0, as (rows, count). The caller makes the chunks."""
        raise NotImplementedError

    def draw_labels(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        """A draw of each row's label, from 0, as (*mixture.shape, count)."""
        drawn = [self.labels(*chunk, rng) for chunk in self.chunks(values, count)]
        return np.concatenate(drawn, axis=-1).reshape(*self.mixture.shape, count)

    def statistics(self, values: Values, count: int, rng: np.random.Generator) -> Values:
        """`draw_given` for one chunk of points."""
        raise NotImplementedError

    def draw_given(
        self, values: Values, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draw the labels, and return only what the parameters need to know of them."""
        return join([self.statistics(*chunk, rng) for chunk in self.chunks(values, count, LANES)])

    def expect_given(
        self, values: Values, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """As `draw_given`, but the expected statistics if they are cheaper. It serves a search."""
        return self.draw_given(values, count, rng)

    def given(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        """The statistics of labels that are given as shares of each row, (rows, K, count)."""
        raise NotImplementedError

    @cached_property
    def item_count(self) -> int:
        """The number of distinct emissions."""
        return int(self.emissions.items.max()) + 1


def added_up(shares: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    """Sum (n, K, count) over the elements of each owner, to (size, K, count)."""
    if len(owner) == size and (owner == np.arange(size)).all():
        return shares
    return (summing(owner, size) @ shares.reshape(len(shares), -1)).reshape(-1, *shares.shape[1:])


def require_possible(log_densities: np.ndarray) -> None:
    """Raise unless every row has some density."""
    if not np.isfinite(log_densities).all():
        raise InvalidInputError(
            "Some row has probability 0 under every component, so it belongs to none of them."
        )
