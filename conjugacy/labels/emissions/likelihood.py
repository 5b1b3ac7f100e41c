"""A mixture's likelihood, with the labels summed out or drawn.

`values` maps free variables to arrays whose last axis holds `count` points. `off`, (count, K),
switches components off and gives their weight to the others.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse
from scipy.special import softmax

from conjugacy import mixtures as passes
from conjugacy.algebra.expressions import Atom, Expression, Points, Unknown
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.algebra.steps import Domain
from conjugacy.errors import InvalidInputError
from conjugacy.graph.labels.mixtures import FiniteMixture
from conjugacy.mixtures.passes import Scatter
from conjugacy.model import densities
from conjugacy.model.factors import Argument, Factor, Piece

type Values = Mapping[str, np.ndarray]
type Reduced = tuple[Factor, FactorStatistics | None]

CHUNK_VALUES = 250_000
LABELS, OFF = "<labels>", "<off>"  # keys among the values, beside the free variables


def select(values: Values, index: np.ndarray | slice) -> dict[str, np.ndarray]:
    """Some of the points. An array with one point stands for all."""
    return {name: v if v.shape[-1] == 1 else v[..., index] for name, v in values.items()}


class Likelihood:
    """Any components, through an array of rows by components."""

    work = 40.0  # nanoseconds, roughly, for one element under one component

    def __init__(self, mixture: FiniteMixture) -> None:
        self.mixture, self.data = mixture, mixture.data
        graph = self.data.graph
        readers = [graph.parents(name) for name in mixture.names]
        self.unknowns = frozenset(graph.free) & frozenset().union(*readers) - {mixture.label}
        self.size = mixture.count * sum(self.data.observation(p.name).size for p in mixture.parts)

    @property
    def cost(self) -> float:
        """Of one point, in nominal seconds. It sets budgets, which then depend on no clock."""
        return 1e-9 * self.work * self.size

    @cached_property
    def table(self) -> np.ndarray:
        """(rows, columns), in which rows of one component tend to lie together."""
        rows, columns = self.mixture.rows, []
        for part, gather in zip(self.mixture.parts, self._gathers, strict=True):
            values = self.data.observation(part.name).astype(float)
            if values.ndim <= part.owner.ndim:
                values = np.broadcast_to(values, part.owner.shape)
            if part.row_axes(rows) is not None and values.size % rows == 0:
                columns.append(values.reshape(rows, -1))
            else:
                sums = gather @ values.reshape(part.owner.size, -1)
                columns.append(sums / np.maximum(gather.sum(1), 1)[:, None])
        return np.column_stack(columns)

    @cached_property
    def _gathers(self) -> list[sparse.csr_array]:
        """For each part, the matrix that adds its elements up by row."""
        owners = [part.owner.ravel() for part in self.mixture.parts]
        return [
            sparse.csr_array(
                (np.ones(len(owner)), (owner, np.arange(len(owner)))),
                (self.mixture.rows, len(owner)),
            )
            for owner in owners
        ]

    def log_weights(self, points: Points) -> np.ndarray:
        """(..., K, points). NaN where the weights are no probabilities, as PyMC then has -inf."""
        weights = self.data.evaluate(self.mixture.weights, points)
        valid = np.abs(weights.sum(-2, keepdims=True) - 1) < 1e-5
        if OFF in points.values:
            weights = np.where(points.values[OFF], 0.0, weights + 1e-300)
            weights = weights / weights.sum(-2, keepdims=True)
        return np.log(np.where(valid, weights, np.nan))

    def scores(self, values: Values, count: int) -> np.ndarray:
        """log wₖ + log p(row | k), (K, rows, count); -inf throughout at an invalid point."""
        mixture, points = self.mixture, Points(self.data, values)
        with np.errstate(all="ignore"):
            full = (*mixture.shape, mixture.count, count)
            weights = np.broadcast_to(self.log_weights(points), full)
            scores = weights.reshape(mixture.rows, mixture.count, count).swapaxes(0, 1).copy()
            for part, gather in zip(mixture.parts, self._gathers, strict=True):
                for k in range(mixture.count):
                    each = part.log_density(k, self.data, points)
                    each = np.broadcast_to(each, (*part.owner.shape, count))
                    scores[k] += gather @ each.reshape(part.owner.size, count)
            scores[..., ~(scores < np.inf).all((0, 1))] = -np.inf
        return scores

    def chunks(self, values: Values, count: int) -> Iterator[tuple[Values, int]]:
        """Few enough points at a time that a value for each row and component fits."""
        step = max(1, CHUNK_VALUES // self.size)
        for start in range(0, count, step):
            yield select(values, slice(start, start + step)), min(step, count - start)

    def row_densities(self, values: Values, count: int) -> np.ndarray:
        """log p(row), (count, rows)."""
        scores = self.scores(values, count)
        top = np.maximum(scores.max(0), -1e300)
        with np.errstate(divide="ignore"):
            return (top + np.log(np.exp(scores - top).sum(0))).T

    def total(self, values: Values, count: int) -> np.ndarray:
        """The log likelihood, (count,). With LABELS among the values, that of those labels too."""
        if LABELS not in values:
            return np.concatenate(
                [self.row_densities(*chunk).sum(1) for chunk in self.chunks(values, count)]
            )
        chosen = (
            np.take_along_axis(self.scores(some, n), some[LABELS][None], 0)
            for some, n in self.chunks(values, count)
        )
        # A start's labels are a guess, which may put a row where it is impossible.
        return np.concatenate([each.clip(-1e12).sum((0, 1)) for each in chosen])

    def _probabilities(self, values: Values, count: int) -> np.ndarray:
        scores = self.scores(values, count)
        if not np.isfinite(scores.max(0)).all():
            raise InvalidInputError(
                "Some row has probability 0 under every component, so it belongs to none of them."
            )
        return softmax(scores, axis=0)

    def memberships(self, values: Values, count: int) -> np.ndarray:
        """P(component | row), averaged over the points, (rows, K)."""
        sums = (self._probabilities(*chunk).sum(-1) for chunk in self.chunks(values, count))
        return sum(sums, np.zeros(1)).T / count

    def draw_labels(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        """Each row's component, from 0, given the parameters; (*mixture.shape, count)."""
        drawn = [self._labels(*chunk, rng) for chunk in self.chunks(values, count)]
        return np.concatenate(drawn, axis=-1).reshape(*self.mixture.shape, count)

    def _labels(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        cumulative = self._probabilities(values, count).cumsum(0)
        return (cumulative <= rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(0)


class Summarised(Likelihood):
    """Components that are the same for every row, and see their rows through statistics.

    Given the labels, the likelihood is the sum of `factors`, in which the statistics are unknowns
    like any other. So the ordinary planner finds each parameter's exact conditional.
    """

    work = 0.5
    scatter: Scatter = "none"

    def __init__(self, mixture: FiniteMixture, table: np.ndarray) -> None:
        super().__init__(mixture)
        self.table, self.size = table, mixture.count * table.size
        self.rows = self.distinct_rows = passes.Rows(table)
        self.constant = 0.0  # the part of the log likelihood that the passes leave out

    @staticmethod
    def applies(mixture: FiniteMixture) -> bool:
        weights = mixture.data.evaluate(mixture.weights, mixture.data.probe)
        regular = all(part.row_axes(mixture.rows) is not None for part in mixture.parts)
        return regular and prod(weights.shape[:-2]) == 1 and mixture.rows > 0

    def components(self, points: Points, log_weights: np.ndarray) -> passes.Components:
        """`log_weights` is (count, K)."""
        raise NotImplementedError

    def factors(self) -> list[Reduced]:
        """The likelihood given the labels, with any statistics that are already reduced."""
        counts = self.statistic("<counts>", (self.mixture.count,))
        weights = densities.log(self.mixture.links(self.mixture.weights))
        piece = Piece(counts * weights, arguments=(Argument("counts", counts, None),))
        return [(self.factor("<weights>", piece), None)]

    def given(self, statistics: passes.ComponentStatistics) -> dict[str, np.ndarray]:
        """The values of the unknowns that `factors` adds."""
        return {"<counts>": statistics.counts.T}

    def collapsed(self, values: Values, count: int) -> np.ndarray:
        """Which points have a component that has shrunk onto identical rows, (count,)."""
        return np.zeros(count, bool)

    def statistic(self, key: str, shape: tuple[int, ...], domain: Domain = Domain.POSITIVE) -> Atom:
        self.data.probe.values[key] = np.ones((*shape, 1))  # type: ignore[index]
        return Atom(Unknown(key, domain))

    def count_of(self, component: int) -> Expression:
        return densities.pick(self.statistic("<counts>", (self.mixture.count,)), component)

    @staticmethod
    def factor(name: str, *pieces: Piece) -> Factor:
        expressions = [expression for piece in pieces for expression in piece.expressions()]
        unknowns = frozenset().union(*(expression.unknowns for expression in expressions))
        return Factor(name, "Mixture", True, unknowns, pieces)

    def at(self, values: Values, count: int) -> passes.Components:
        points, size = Points(self.data, values), self.mixture.count
        with np.errstate(all="ignore"):
            log_weights = self.log_weights(points).reshape(size, -1).T
            return self.components(points, np.broadcast_to(log_weights, (count, size)))

    def total(self, values: Values, count: int) -> np.ndarray:
        return passes.log_likelihood(self.distinct_rows, self.at(values, count)) + self.constant

    def row_densities(self, values: Values, count: int) -> np.ndarray:
        return passes.log_densities(self.rows, self.at(values, count))

    def memberships(self, values: Values, count: int) -> np.ndarray:
        return passes.responsibilities(self.rows, self.at(values, count))

    def _labels(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        return passes.draw_labels(self.rows, self.at(values, count), rng)[0].T

    def draw_given(
        self, values: Values, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draw the labels, and return only what the parameters need to know of them."""
        step, drawn = max(1, 16 * CHUNK_VALUES // self.rows.count), []
        for start in range(0, count, step):
            some = self.at(select(values, slice(start, start + step)), min(step, count - start))
            drawn.append(self.given(passes.draw_labels(self.rows, some, rng, self.scatter)[1]))
        return {key: np.concatenate([each[key] for each in drawn], -1) for key in drawn[0]}
