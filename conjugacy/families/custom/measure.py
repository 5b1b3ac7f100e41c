"""Sums and integrals of h(x) exp(η · t(x)) over a support: the contract, and the discrete case."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, abridged, choose, quiet
from conjugacy.families.support import UNIT, Integers
from conjugacy.numerics.resources import require_memory

type Terms = Callable[[Array], Array]  # points (n, *event) to (t, log h): (n, k + 1)

WINDOWS = [4**i for i in range(4, 11)]  # how many integers each attempt sums one by one


@dataclass(frozen=True)
class Rule:
    """Weighted points that stand for a batch of members."""

    points: Array  # (n, *event)
    terms: Array  # t(x), then log h(x): (n, k + 1)
    masses: Array  # (batch, n), each row summing to 1
    log_total: Array  # a(η), which is inf where the sum diverges: (batch,)
    error: Array  # of `log_total`, estimated: (batch,)
    layout: Any = None  # what the measure needs for quantiles and draws


class Measure(ABC):
    """The base measure h(x) dx of a family. The methods that take a `rule` read its first row."""

    size: int  # the number of points in a typical rule

    @abstractmethod
    def rule(self, eta: Array, order: int = 0) -> Rule:
        """The rule for η (batch, k). It diverges unless x has moments of the given order."""

    @abstractmethod
    def marginal(self, rule: Rule, axis: int) -> Any:
        """An object with the `cdf` and `ppf` of one coordinate of x."""

    @abstractmethod
    def draw(self, rule: Rule, eta: Array, n: int, rng: np.random.Generator) -> Array:
        """n draws of x."""

    @abstractmethod
    def far_terms(self) -> Array:
        """Terms at the far ends of the support, where a density must have died away."""

    @abstractmethod
    def near_terms(self) -> Array:
        """Terms at a coarse set of points that spans the support."""


def exponents(eta: Array, terms: Array) -> Array:
    """η · t(x) + log h(x): (batch, n)."""
    return eta @ terms[:, :-1].T + terms[:, -1]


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


def _normalize(log_masses: Array) -> tuple[Array, Array]:
    top = log_masses.max(axis=1, keepdims=True)
    masses = np.exp(log_masses - top)
    total = masses.sum(axis=1, keepdims=True)
    return masses / total, np.nan_to_num((top + np.log(total))[:, 0], nan=np.inf, posinf=np.inf)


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
        masses, log_total = _normalize(exponents(eta, self.terms))
        return Rule(self.states, self.terms, masses, log_total, np.zeros(len(eta)), 1.0)

    def marginal(self, rule: Rule, axis: int) -> Steps:
        return Steps(
            rule.points.reshape(len(rule.points), -1)[:, axis], rule.masses[0], rule.layout
        )

    def draw(self, rule: Rule, eta: Array, n: int, rng: np.random.Generator) -> Array:
        return rng.choice(rule.points, n, p=rule.masses[0])

    def far_terms(self) -> Array:
        return self.terms[:0]

    def near_terms(self) -> Array:
        return self.terms


class SeriesSum(TableSum):
    """A sum over infinitely many integers: one by one in a window, then in widening cells."""

    def __init__(self, terms: Terms, support: Integers) -> None:
        self.evaluate = terms
        ends = ((-1, support.lower), (1, support.upper))
        self.directions = [sign for sign, end in ends if np.isinf(end)]
        self.origin = next((end for _, end in ends if np.isfinite(end)), 0)
        self.windows: dict[int, tuple[Array, Array, Array, list[slice]]] = {}
        self.size = len(self._window(WINDOWS[1])[0])

    @quiet
    def _window(self, length: int) -> tuple[Array, Array, Array, list[slice]]:
        """Points, their terms, the number of integers that each stands for, and the tails."""
        if length not in self.windows:
            edges = np.round(length * np.exp(np.expm1(np.arange(308) * 0.02) / 2))
            offsets = np.append(np.arange(1, length), np.round(np.sqrt(edges[:-1] * edges[1:])))
            cells = np.append(np.ones(length - 1), np.diff(edges))
            points, widths, tails = np.array([float(self.origin)]), np.ones(1), []
            for sign in self.directions:
                side = self.origin + sign * offsets
                terms = self.evaluate(side)
                tame = (np.abs(terms[:, :-1]) < 1e150).all(axis=1) & (terms[:, -1] < np.inf)
                reach = int(np.flatnonzero(tame).max(initial=0)) + 1  # beyond it, t overflows
                tails.append(slice(len(points) + min(length - 1, reach - 1), len(points) + reach))
                points, widths = np.append(points, side[:reach]), np.append(widths, cells[:reach])
            self.windows[length] = points, usable(self.evaluate(points), points), widths, tails
        return self.windows[length]

    @quiet
    def rule(self, eta: Array, order: int = 0) -> Rule:
        for length in WINDOWS:
            points, terms, widths, tails = self._window(length)
            masses, log_total = _normalize(exponents(eta, terms) + np.log(widths))
            tilted = masses
            if order:
                tilt = np.log(widths) + order * np.log1p(np.abs(points))
                tilted, _ = _normalize(exponents(eta, terms) + tilt)
            error = np.zeros(len(eta))
            for tail in tails:
                cells = tilted[:, tail]
                log_total[~(cells[:, -1] < 1e-7)] = np.inf
                error += np.abs(np.diff(cells, 2, axis=1)).sum(axis=1) + cells[:, -1]
                error += cells[:, 0] / 100
            if np.all((error < 1e-10) | np.isinf(log_total)) or len(eta) * length > 2**21:
                break
        return Rule(points, terms, masses, log_total, error, widths)

    def draw(self, rule: Rule, eta: Array, n: int, rng: np.random.Generator) -> Array:
        return self.marginal(rule, 0).ppf(rng.random(n))

    def far_terms(self) -> Array:
        _, terms, widths, tails = self._window(WINDOWS[0])
        last = [tail.stop - 1 for tail in tails]
        return np.column_stack([terms[last, :-1], terms[last, -1] + np.log(widths[last])])

    def near_terms(self) -> Array:
        return self._window(WINDOWS[0])[1]
