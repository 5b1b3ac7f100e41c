"""Integrals of h(x) exp(η · t(x)) over intervals and boxes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, quiet
from conjugacy.families.custom.landmarks import MAX_LANDMARKS, turning_points
from conjugacy.families.custom.measure import (
    AdaptiveMeasure,
    Rule,
    Terms,
    exponents,
    usable,
)
from conjugacy.families.quadrature import MAX_DIMENSION, AxisMarginal, Grid
from conjugacy.families.support import Interval

LINE_EDGES = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.25, 2.5, 3, 3.5, 4, 5, 6, 8, 11, 16)
BOX_EDGES = (1, 2, 3.5, 16)
SLOPE_STEP = 1.0
BESIDE = 1e-14  # in s, just more than its rounding
SCAN, SCANNED = 2**15, 20.0  # narrow features are sought at so many points, with |u| up to this
MAX_MARKS = {1: MAX_LANDMARKS, 2: 4, 3: 0}  # on each axis, by the number of axes


class Axis:
    """An interval as the image of a coordinate u, in which a power of x decays exponentially.

    u is the logit of x, the logarithm of its distance from a single end, or asinh x.
    """

    def __init__(self, interval: Interval) -> None:
        self.lower, self.upper = float(interval.lower), float(interval.upper)
        if not self.lower < self.upper:
            raise InvalidInputError(
                f"The support's interval ({self.lower}, {self.upper}) is empty."
            )
        self.width = self.upper - self.lower
        self.n_ends = int(np.isfinite(self.lower)) + int(np.isfinite(self.upper))

    def to_x(self, u: Array) -> Array:
        """The point at u."""
        if self.n_ends == 2:
            gap = self.width * special.expit(-np.abs(u))
            return np.where(u < 0, self.lower + gap, self.upper - gap)
        if self.n_ends == 0:
            return np.sinh(u)
        return self.lower + np.exp(u) if np.isfinite(self.lower) else self.upper - np.exp(-u)

    def to_u(self, x: Array) -> Array:
        """The inverse of `to_x`; ±inf beyond the ends."""
        if self.n_ends == 0:
            return np.arcsinh(x)
        x = np.clip(x, self.lower, self.upper)
        below = np.log(x - self.lower) if np.isfinite(self.lower) else 0.0
        return below - (np.log(self.upper - x) if np.isfinite(self.upper) else 0.0)

    def rounded(self, u: Array) -> Array:
        """Where the point at u really is, once x has been rounded."""
        return self.to_u(self.to_x(u))

    def log_slope(self, u: Array) -> Array:
        """log dx/du."""
        if self.n_ends == 2:
            return np.log(self.width) - np.abs(u) - 2 * np.log1p(np.exp(-np.abs(u)))
        if self.n_ends == 0:
            return np.logaddexp(u, -u) - np.log(2)
        return u if np.isfinite(self.lower) else -u

    def limits(self) -> Array:
        """The least and greatest u at which x is still well apart from an end."""
        points = []
        for end, inward in ((self.lower, 1), (self.upper, -1)):
            gap = min(max(abs(end) * 2.0**-36, 1e-100), self.width * 2.0**-16)
            points.append(end + inward * gap if np.isfinite(end) else -inward * 1e100)
        return self.to_u(np.array(points))


class AxisLaw:
    """The `cdf` and `ppf` of x, from those of s = asinh u."""

    def __init__(self, axis: Axis, marginal: AxisMarginal) -> None:
        self.axis, self.marginal = axis, marginal

    @quiet
    def cdf(self, x: Array) -> Array:
        """P(coordinate ≤ x)."""
        return self.marginal.cdf(np.arcsinh(self.axis.to_u(x)))

    @quiet
    def ppf(self, q: Array) -> Array:
        """The quantiles."""
        return self.axis.to_x(np.sinh(self.marginal.ppf(q)))


class BoxIntegral(AdaptiveMeasure):
    """Quadrature in s = asinh u along each axis.

    Where x overflows or is rounded near an end, the terms are continued as straight lines in u.
    That is exact for log x and for constants, and keeps the sign of anything faster. So it gives
    the mass of a power law's tail or singularity, and shows divergence as a rise at the grid's end.
    """

    @quiet
    def __init__(
        self,
        terms: Terms,
        sides: Sequence[Interval],
        is_vector: bool,
        named: Sequence[Array],
        scan: bool,
    ) -> None:
        if len(sides) > MAX_DIMENSION:
            raise InvalidInputError(
                f"A box may have at most {MAX_DIMENSION} dimensions, not {len(sides)}."
            )
        self.evaluate, self.is_vector = terms, is_vector
        self.axes = [Axis(side) for side in sides]
        self.reach = np.array([self._reach(i) for i in range(len(sides))]).T
        half = np.array(LINE_EDGES if len(sides) == 1 else BOX_EDGES)
        marks = [self._marks(i, points, scan) for i, points in enumerate(named)]
        self.landmarks = [axis.to_x(u) for axis, u in zip(self.axes, marks, strict=True)]
        # An edge on each side of a mark keeps a jump out of the panels that have mass.
        beside = [(np.arcsinh(u)[:, None] + [-BESIDE, BESIDE]).ravel() for u in marks]
        self.grid = Grid([np.unique([*-half, 0, *half, *edges]) for edges in beside])
        self.size = self.grid.size
        central = self._tabulate(self.grid.points[np.abs(self.grid.points).max(axis=1) < 1.5])[1]
        self.scales = np.abs(central[:, :-1]).mean(axis=0) + 1e-300
        if any(map(len, marks)):  # a narrow feature is 0 near the centre
            largest = np.abs(self._tabulate(self.grid.points)[1][:, :-1]).max(axis=0)
            self.scales = np.where(largest < 1e6, np.maximum(self.scales, largest), self.scales)
        self.table = self._table(self.grid)

    def _points(self, u: Array) -> Array:
        columns = [axis.to_x(u[:, i]) for i, axis in enumerate(self.axes)]
        return np.column_stack(columns) if self.is_vector else columns[0]

    def _reach(self, i: int) -> list[float]:
        """The range of u along an axis in which the terms can be evaluated."""
        reach = []
        for limit in self.axes[i].limits():
            u = np.full((200, len(self.axes)), 0.1)
            u[:, i] = limit * np.geomspace(0.005, 1, 200)
            terms = self.evaluate(self._points(u))
            bound = 1e150 ** (1 / len(self.axes))  # products of several axes must be finite too
            tame = (np.abs(terms[:, :-1]) < bound).all(axis=1) & (terms[:, -1] < np.inf)
            last = np.flatnonzero(tame).max(initial=0)
            if last < 199 and not np.isinf(terms[last + 1]).any():
                usable(terms[last + 1 : last + 2], self._points(u)[last + 1 : last + 2])
            reach.append(u[last, i])
        return reach

    def _marks(self, i: int, named: Array, scan: bool) -> Array:
        """The u along an axis at which panels should end, so that no narrow feature is missed."""
        (low, high), most = self.reach[:, i], MAX_MARKS[len(self.axes)]
        marks = self.axes[i].to_u(named)
        if scan and most:
            u = np.full((SCAN, len(self.axes)), 0.1)
            u[:, i] = np.linspace(max(low, -SCANNED), min(high, SCANNED), SCAN)
            terms = self.evaluate(self._points(u))
            turns = turning_points(terms)
            # A broad extremum, such as that of x², is like a parabola, and is seen from afar.
            around = terms[(turns + np.c_[[-100, -50, 0, 50, 100]]).clip(0, SCAN - 1)]
            inner, outer = (np.abs(around[2 - j] + around[2 + j] - 2 * around[2]) for j in (1, 2))
            is_narrow = (inner > 0.4 * outer) & (inner > 1e-9 * np.abs(around).max(axis=0))
            marks = np.append(marks, u[turns[is_narrow.any(axis=1)], i])
        return np.unique(marks[(marks > low) & (marks < high)])[:most]

    def _terms_at(self, u: Array) -> tuple[Array, Array]:
        points = self._points(u)
        return points, usable(self.evaluate(points), points)

    def _tabulate(self, s: Array) -> tuple[Array, Array, Array]:
        """The points, terms and log dx/ds at s (n, dimension)."""
        u = np.sinh(s)
        inner = np.clip(u, *self.reach)
        points, at_edge = self._terms_at(inner)
        terms, log_slope = at_edge.copy(), np.log(np.cosh(s)).sum(axis=1)
        for i, axis in enumerate(self.axes):
            log_slope += axis.log_slope(u[:, i])
            actual = axis.rounded(inner[:, i])
            beyond = np.flatnonzero(np.abs(u[:, i] - actual) > 1e-12)
            if len(beyond):
                back, actual = inner[beyond], actual[beyond]
                back[:, i] -= np.copysign(SLOPE_STEP, actual)
                run = actual - axis.rounded(back[:, i])
                slope = (at_edge[beyond] - self._terms_at(back)[1]) / run[:, None]
                # A vast term already decides, and one of -inf says that h is 0.
                slope[~(np.abs(at_edge[beyond]) < 1e30) | ~np.isfinite(slope)] = 0.0
                terms[beyond] += (u[beyond, i] - actual)[:, None] * slope
        return points, terms, log_slope

    def _table(self, grid: Grid) -> tuple[Array, Array, Array, Array]:
        points, terms, log_slope = self._tabulate(grid.points)
        # A jump in t must be resolved even where η hides it from the density.
        mixing = np.sqrt(np.arange(2, len(self.scales) + 2))
        probe = np.arctan(terms[:, :-1] / self.scales) @ (mixing / mixing.sum())
        return points, terms, log_slope, probe

    def _log_size(self, s: Array) -> Array:
        """A smooth function that grows as log |x| does."""
        size = np.zeros(len(s))
        for axis, u in zip(self.axes, np.sinh(s).T, strict=True):
            if axis.n_ends < 2:
                size = np.logaddexp(size, axis.log_slope(u))
        return size

    def marginal(self, rule: Rule, axis: int) -> AxisLaw:
        return AxisLaw(self.axes[axis], rule.layout.marginal(axis))

    @quiet
    def draw(self, rule: Rule, n: int, rng: np.random.Generator) -> Array:
        def log_f(s: Array) -> Array:
            _, terms, log_slope = self._tabulate(s)
            return exponents(rule.eta, terms)[0] + log_slope

        return self._points(np.sinh(rule.layout.draw(log_f, n, rng)))

    def far_terms(self) -> Array:
        return self._far_terms

    @cached_property
    def _far_terms(self) -> Array:
        return self.near_terms()[np.abs(self.grid.points).max(axis=1) == self.grid.edges[0][-1]]
