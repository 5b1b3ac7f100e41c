"""Sums and integrals of h(x) exp(η · t(x)) over a support: the contract, and finite sums."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, abridged, choose, quiet
from conjugacy.families.quadrature import MAX_NODES, Grid, integrate
from conjugacy.families.support import UNIT
from conjugacy.numerics.resources import require_memory

type Terms = Callable[[Array], Array]  # points (n, *event) to (t, log h): (n, k + 1)


@dataclass(frozen=True)
class Rule:
    """Weighted points that stand for a batch of members."""

    eta: Array  # (batch, k)
    points: Array  # (n, *event)
    terms: Array  # t(x), then log h(x): (n, k + 1)
    masses: Array  # (batch, n), each row summing to 1
    log_total: Array  # a(η), which is inf where the sum diverges: (batch,)
    error: Array  # of `log_total`, estimated: (batch,)
    layout: Any = None  # what the measure needs for quantiles and draws


class Measure(ABC):
    """The base measure h(x) dx of a family. The methods that take a `rule` read its first row."""

    size: int  # the number of points in a typical rule
    landmarks: Sequence[Array] = ()  # for each axis, the x at which narrow features were found

    @abstractmethod
    def rule(self, eta: Array, order: int = 0) -> Rule:
        """The rule for η (batch, k). It diverges unless x has moments of the given order."""

    @abstractmethod
    def marginal(self, rule: Rule, axis: int) -> Any:
        """An object with the `cdf` and `ppf` of one coordinate of x."""

    @abstractmethod
    def draw(self, rule: Rule, n: int, rng: np.random.Generator) -> Array:
        """n draws of x."""

    @abstractmethod
    def far_terms(self) -> Array:
        """Terms at the far ends of the support, where a density must have died away."""

    @abstractmethod
    def near_terms(self) -> Array:
        """Terms at a coarse set of points that spans the support."""

    def required_signs(self) -> Array:
        """The sign that each entry of η must have, or 0, where `far_terms` cannot show it."""
        return np.zeros(self.near_terms().shape[1] - 1)


def exponents(eta: Array, terms: Array) -> Array:
    """η · t(x) + log h(x): (batch, n)."""
    return np.column_stack([eta, np.ones(len(eta))]) @ terms.T


def usable(terms: Array, points: Array) -> Array:
    """The terms, with t = 0 wherever h = 0. Anything else that is not finite is refused."""
    terms[terms[:, -1] == -np.inf, :-1] = 0.0
    broken = ~(np.isfinite(terms[:, :-1]).all(axis=1) & (terms[:, -1] < np.inf))
    if broken.any():
        raise InvalidInputError(
            f"The statistic or log_base is not finite at x = {abridged(points[broken][0])}, "
            "which is in the support."
        )
    return terms


class Steps:
    """The CDF of weighted values, each of which stands for `widths` consecutive integers."""

    def __init__(self, values: Array, masses: Array, widths: Array) -> None:
        order = np.argsort(values, kind="stable")
        order = order[masses[order] > 0]
        self.widths = np.broadcast_to(widths, values.shape)[order]
        self.firsts = values[order] - np.floor((self.widths - 1) / 2)
        running = np.cumsum(masses[order])
        self.levels = np.append(0, running / running[-1])

    def cdf(self, x: Array) -> Array:
        """P(value ≤ x)."""
        cell = np.maximum(np.searchsorted(self.firsts, x, side="right") - 1, 0)
        share = np.clip((np.floor(x - self.firsts[cell]) + 1) / self.widths[cell], 0, 1)
        return (1 - share) * self.levels[cell] + share * self.levels[cell + 1]

    @quiet
    def ppf(self, q: Array) -> Array:
        """The least value whose CDF reaches q."""
        cell = np.clip(np.searchsorted(self.levels, q) - 1, 0, len(self.firsts) - 1)
        share = (q - self.levels[cell]) / (self.levels[cell + 1] - self.levels[cell])
        within = np.maximum(np.ceil(share * self.widths[cell]) - 1, 0)
        return choose(UNIT.contains(q), self.firsts[cell] + within, np.nan)


class TableSum(Measure):
    """An exact sum over finitely many states."""

    def __init__(self, terms: Terms, states: Array) -> None:
        width = terms(states[:1]).shape[1]
        require_memory(16.0 * len(states) * width, "The table of statistics", "Use fewer states.")
        self.states, self.terms = states, usable(terms(states), states)
        self.size = len(states)

    @quiet
    def rule(self, eta: Array, order: int = 0) -> Rule:
        log_masses = self._exponents(eta)
        top = log_masses.max(axis=1, keepdims=True)
        masses = np.exp(log_masses - top)
        total = masses.sum(axis=1, keepdims=True)
        log_total = np.nan_to_num((top + np.log(total))[:, 0], nan=np.inf, posinf=np.inf)
        return Rule(eta, self.states, self.terms, masses / total, log_total, np.zeros(len(eta)))

    def _exponents(self, eta: Array) -> Array:
        return exponents(eta, self.terms)

    def marginal(self, rule: Rule, axis: int) -> Steps:
        return Steps(rule.points.reshape(self.size, -1)[:, axis], rule.masses[0], 1.0)

    def draw(self, rule: Rule, n: int, rng: np.random.Generator) -> Array:
        return rng.choice(rule.points, n, p=rule.masses[0])

    def far_terms(self) -> Array:
        return self.terms[:0]

    def near_terms(self) -> Array:
        return self.terms


class AdaptiveMeasure(Measure):
    """A measure on infinitely many points, whose rules refine a first `grid` as each η needs."""

    grid: Grid
    table: tuple[Array, Array, Array, Array]  # `_table` of the first grid

    @abstractmethod
    def _table(self, grid: Grid) -> tuple[Array, Array, Array, Array]:
        """The nodes' x, terms and log Jacobian, and the probe that `integrate` takes."""

    @abstractmethod
    def _log_size(self, nodes: Array) -> Array:
        """A smooth function of the nodes that grows as log |x| does."""

    def _max_nodes(self, n_members: int) -> int:
        return MAX_NODES[self.grid.dimension]

    @quiet
    def rule(self, eta: Array, order: int = 0) -> Rule:
        @lru_cache(maxsize=1)
        def tabulated(grid: Grid) -> tuple[Array, Array, Array, Array]:
            points, terms, log_slope, probe = self.table if grid is self.grid else self._table(grid)
            tilt = order * self._log_size(grid.points) if order else 0.0
            return points, terms, log_slope + tilt, probe

        def evaluate(grid: Grid) -> tuple[Array, Array]:
            _, terms, log_slope, probe = tabulated(grid)
            return exponents(eta, terms) + log_slope, probe

        def magnitude(grid: Grid, peaks: Array) -> Array:
            return np.abs(eta * tabulated(grid)[1][peaks, :-1]).sum(axis=1)

        result = integrate(evaluate, self.grid, magnitude, self._max_nodes(len(eta)))
        points, terms, _, _ = tabulated(result.grid)
        masses = result.masses
        if order:
            masses = masses * np.exp(-order * self._log_size(result.grid.points))
            masses /= masses.sum(axis=1, keepdims=True)
        return Rule(eta, points, terms, masses, result.log_total, result.error, result)

    def near_terms(self) -> Array:
        _, terms, log_slope, _ = self.table
        return np.column_stack([terms[:, :-1], terms[:, -1] + log_slope])
