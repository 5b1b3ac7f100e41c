"""Adaptive integration of a batch of log-integrands over a box of one to three dimensions.

SciPy's integrators take one integrand on the linear scale and return a number. Here the rule itself
is the result: its nodes and weights give moments, marginal quantiles and draws. Working with
logarithms finds a peak however narrow it is, since the logarithm slopes towards it from afar.

The rule is a tensor product of Clenshaw-Curtis panels. Their nodes include the panels' ends, so a
jump cannot hide between two panels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce

import numpy as np
from numpy.polynomial import chebyshev

from conjugacy.families.arrays import Array, choose, quiet

MAX_DIMENSION = 3
ORDER = {1: 16, 2: 16, 3: 10}  # of the polynomial on a panel
TOLERANCE = {1: 1e-11, 2: 1e-8, 3: 1e-5}  # for one panel, relative to the whole integral
MAX_NODES = {1: 40_000, 2: 600_000, 3: 2_500_000}
MAX_ERROR = 1e-3  # an integral whose estimated relative error is larger counts as unresolved
MAX_ROUNDS = 40
LARGE_GRID = 50_000


@cache
def panel_rule(order: int) -> tuple[Array, Array, Array]:
    """Nodes and weights on [-1, 1], and the matrix from values to Chebyshev coefficients."""
    nodes = chebyshev.chebpts2(order + 1)
    analysis = np.linalg.inv(chebyshev.chebvander(nodes, order))
    return nodes, chebyshev.chebval(1.0, chebyshev.chebint(analysis, lbnd=-1)), analysis


class Grid:
    """A tensor rule, given by the edges of the panels along each axis."""

    def __init__(self, edges: Sequence[Array]) -> None:
        self.edges = [np.asarray(axis, dtype=float) for axis in edges]
        self.dimension = len(edges)
        nodes, weights, self.analysis = panel_rule(ORDER[self.dimension])
        self.halves = [np.diff(axis) / 2 for axis in self.edges]
        self.axes = [
            (axis[:-1, None] + half[:, None] * (nodes + 1)).ravel()
            for axis, half in zip(self.edges, self.halves, strict=True)
        ]
        self.axis_weights = [np.outer(half, weights).ravel() for half in self.halves]
        self.shape = tuple(len(axis) for axis in self.axes)
        self.size = int(np.prod(self.shape))

    @cached_property
    def points(self) -> Array:
        """The nodes, of shape (size, dimension)."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1).reshape(self.size, -1)

    @cached_property
    def weights(self) -> Array:
        """The weight of each node, of shape (size,)."""
        return reduce(np.multiply.outer, self.axis_weights).ravel()

    def along(self, values: Array, axis: int, reduction: Callable[..., Array] = np.sum) -> Array:
        """Reduce (batch, size) over every other axis: (batch, nodes of `axis`)."""
        if self.dimension == 1:
            return values
        others = tuple(1 + other for other in range(self.dimension) if other != axis)
        return reduction(values.reshape(-1, *self.shape), axis=others)

    def marginal(self, masses: Array, axis: int) -> Array:
        """The marginal density's Chebyshev coefficients: (batch, panels, order + 1)."""
        density = self.along(masses, axis) / self.axis_weights[axis]
        return (density.reshape(-1, len(self.analysis)) @ self.analysis.T).reshape(
            len(masses), -1, len(self.analysis)
        )

    def roughness(self, masses: Array, axis: int) -> Array:
        """The estimated error of each panel along an axis: (batch, panels)."""
        return np.abs(self.marginal(masses, axis)[..., -3:]).max(axis=-1) * self.halves[axis]

    def inherit(self, coarser: "Grid", values: Array) -> Array:
        """The values (size,) that a coarser grid has at this one's nodes; NaN at the new nodes."""
        inherited = values.reshape(coarser.shape)
        for axis, (own, theirs) in enumerate(zip(self.axes, coarser.axes, strict=True)):
            nearest = np.minimum(np.searchsorted(theirs, own), len(theirs) - 1)
            inherited = inherited.take(nearest, axis)
            inherited.swapaxes(0, axis)[theirs[nearest] != own] = np.nan
        return inherited.ravel()

    def split(self, chosen: Sequence[Array]) -> "Grid":
        """The grid in which the chosen panels are cut into equal parts."""
        cuts = np.array([0.5, 1.0, 1.5] if self.dimension == 1 else [1.0])
        return Grid(
            [
                np.union1d(edges, edges[:-1][panels, None] + half[panels, None] * cuts)
                for edges, half, panels in zip(self.edges, self.halves, chosen, strict=True)
            ]
        )


@dataclass(frozen=True)
class Quadrature:
    """A batch of integrals on one grid."""

    grid: Grid
    masses: Array  # each node's share of the integral: (batch, size)
    log_total: Array  # inf where the integral diverges: (batch,)
    error: Array  # estimated, relative to the integral: (batch,)

    def marginal(self, axis: int) -> "AxisMarginal":
        """The law of one coordinate under the first integrand."""
        return AxisMarginal(self.grid.edges[axis], self.grid.marginal(self.masses[:1], axis)[0])

    @quiet
    def draw(self, log_f: Callable[[Array], Array], n: int, rng: np.random.Generator) -> Array:
        """n points (n, dimension) from the first integrand, whose logarithm is `log_f`.

        Proposals are uniform on the cells between nodes, and are accepted against an envelope that
        is half as high again as each cell's highest corner.
        """
        grid = self.grid
        envelope = 1.5 * (self.masses[0] / grid.weights).reshape(grid.shape)
        for axis in range(grid.dimension):
            windows = np.lib.stride_tricks.sliding_window_view(envelope, 2, axis)
            envelope = windows.max(axis=-1)
        widths = [np.maximum(np.diff(axis), 0) for axis in grid.axes]
        running = np.cumsum(envelope * reduce(np.multiply.outer, widths))
        kept, n_kept = [np.empty((0, grid.dimension))], 0
        while n_kept < n:
            n_tried = min(int((n - n_kept) * running[-1] * 1.1) + 16, 2**20)
            picked = np.searchsorted(running, running[-1] * rng.random(n_tried), side="right")
            cells = np.unravel_index(picked, envelope.shape)
            points = np.column_stack(
                [
                    axis[cell] + width[cell] * rng.random(n_tried)
                    for axis, width, cell in zip(grid.axes, widths, cells, strict=True)
                ]
            )
            density = np.exp(log_f(points) - self.log_total[0])
            kept.append(points[rng.random(n_tried) * envelope[cells] < density])
            n_kept += len(kept[-1])
        return np.concatenate(kept)[:n]


class AxisMarginal:
    """The CDF of a density that is a Chebyshev series on each panel, and its inverse."""

    def __init__(self, edges: Array, coefficients: Array) -> None:
        from scipy.interpolate import CubicHermiteSpline

        steps, half = np.linspace(-1, 1, 257)[1:], np.diff(edges)[:, None] / 2
        within = half * chebyshev.chebval(steps, chebyshev.chebint(coefficients.T, lbnd=-1))
        before = np.cumsum(within[:, -1]) - within[:, -1]
        knots = np.append(edges[0], edges[:-1, None] + half * (steps + 1))
        self.knots, distinct = np.unique(knots, return_index=True)
        levels = np.maximum.accumulate(np.append(0, before[:, None] + within))[distinct]
        slopes = np.append(0, chebyshev.chebval(steps, coefficients.T))[distinct]
        slopes[0] = chebyshev.chebval(-1, coefficients[0])
        self.levels = levels / levels[-1]
        self.spline = CubicHermiteSpline(self.knots, self.levels, slopes.clip(0) / levels[-1])

    def cdf(self, x: Array) -> Array:
        """P(coordinate ≤ x)."""
        return np.clip(self.spline(np.clip(x, self.knots[0], self.knots[-1])), 0, 1)[()]

    @quiet
    def ppf(self, q: Array) -> Array:
        """The quantiles; ±inf for 0 and 1."""
        cell = np.clip(np.searchsorted(self.levels, q), 1, len(self.knots) - 1)
        x = np.interp(q, self.levels, self.knots)
        for _ in range(3):
            step = np.nan_to_num((self.spline(x) - q) / self.spline(x, 1))
            x = np.clip(x - step, self.knots[cell - 1], self.knots[cell])
        ends = np.select([q == 0, q == 1], [-np.inf, np.inf], np.nan)
        return choose((q > 0) & (q < 1), x, ends)


def _hidden_peaks(profile: Array, floor: Array, noise: Array, n_nodes: int) -> Array:
    """The panels beside a local maximum that is so sharp that it may rise above `floor` unseen."""
    distinct = profile.reshape(len(profile), -1, n_nodes)[..., :-1].reshape(len(profile), -1)
    rises = distinct[:, 1:] > distinct[:, :-1]
    rows, nodes = np.divmod(np.flatnonzero(rises[:, :-1] > rises[:, 1:]), rises.shape[1] - 1)
    peak, after = distinct[rows, nodes + 1], distinct[rows, nodes + 2]
    drop = peak - np.minimum(distinct[rows, nodes], after)
    sharp = (peak > after) & (drop > 4 + 100 * noise[rows]) & (drop < np.inf)
    nodes = nodes[sharp & (peak + drop > floor[rows])] + 1
    panels = np.zeros(profile.shape[1] // n_nodes, dtype=bool)
    panels[nodes // (n_nodes - 1)] = panels[(nodes - 1) // (n_nodes - 1)] = True
    return panels


@quiet
def integrate(
    evaluate: Callable[[Grid], tuple[Array, Array]],
    grid: Grid,
    magnitude: Callable[[Grid, Array], Array],
    max_nodes: int | None = None,
    good_enough: float = 0.0,
) -> Quadrature:
    """Refine `grid` until every integrand of a batch is resolved, or the nodes run out.

    `evaluate(grid)` gives the log-integrands (batch, size), and either None or a bounded probe
    (size,) whose product with them must be resolved too. Each axis stands for the whole line, so
    an integrand that has not died away at its ends diverges. `magnitude(grid, nodes)` is the size
    of the terms that cancel in each logarithm at its highest node; nothing finer than their
    rounding is sought. Costly integrands may name an error that is `good_enough` on a large grid.
    """
    for _ in range(MAX_ROUNDS):
        log_f, probe = evaluate(grid)
        top = log_f.max(axis=1)
        masses = np.exp(np.maximum(log_f - top[:, None], -700)) * grid.weights
        total = masses.sum(axis=1)
        masses /= total[:, None]
        log_total = top + np.log(total)
        profiles = [grid.along(log_f, axis, np.max) for axis in range(grid.dimension)]
        finite = np.isfinite(log_total)
        for profile in profiles:
            finite &= np.maximum(profile[:, 0], profile[:, -1]) - log_total < -20
        noise = np.where(finite, 2e-16 * (np.abs(top) + magnitude(grid, log_f.argmax(axis=1))), 0.0)
        tolerance = np.maximum(TOLERANCE[grid.dimension], noise)[:, None]
        error, chosen = noise.copy(), []
        for axis, profile in enumerate(profiles):
            errors = grid.roughness(masses, axis)
            if probe is not None:
                errors = np.maximum(errors, grid.roughness(masses * probe, axis))
            error += errors.sum(axis=1)
            # The worst panels go first where nodes are dear.
            worst = errors.max(axis=1, keepdims=True) * (0.01 if grid.dimension > 1 else 0.0)
            rough = (errors > np.maximum(tolerance, worst))[finite].any(axis=0)
            if finite.any():
                rough |= _hidden_peaks(
                    profile[finite], top[finite] - 30, noise[finite], len(grid.analysis)
                )
            chosen.append(rough & (grid.halves[axis] > 4e-15 * np.abs(grid.edges[axis][1:])))
        result = Quadrature(grid, masses, np.where(finite, log_total, np.inf), error)
        if not any(panels.any() for panels in chosen):
            break
        grid = grid.split(chosen)
        if grid.size > (max_nodes or MAX_NODES[grid.dimension]):
            break
        if grid.size > LARGE_GRID and (error < good_enough).all():
            break
    return result
