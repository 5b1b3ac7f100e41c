"""A quick likeness of the density of inclusion indicators, from which moves are proposed.

It is exact where each indicator sets the prior variance of some coefficients with mean zero, and
the indicators' prior depends on their count and on odds of their own. It is found by evaluating
the model at a few settings, and nothing is proved of it: the true density judges every move.
"""

from copy import copy
from typing import Self

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Points
from conjugacy.blocks.atoms import Quadratics
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.blocks.gaussian.dense import read_equations
from conjugacy.blocks.gaussian.split import FLAT, Split, row_priors
from conjugacy.blocks.settings import BatchedMarginal
from conjugacy.graph.remainder import log_density_graphs
from conjugacy.numerics import matrices
from conjugacy.numerics.resources import thread_map
from conjugacy.numerics.ridge import product, solve_lower

MAX_VALUES = 3e7  # in the sums of products, of which each weight of the rows has its own
MAX_BORDER = 300  # columns that no indicator controls
SHARED = 8  # walkers that a thread takes at once
MIN_THREADED_STEPS = 300
EXTREME = 1e3  # a log probability that stands for any lower one


def _bounded(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=0.0, posinf=EXTREME, neginf=-EXTREME)


def _block_squares(collapsed: Collapsed) -> list[Quadratics]:
    """The sums of squares that the Gaussian block has taken, in the order of its rows."""
    factors, gaussian = collapsed.structure.factors, set(collapsed.plan.gaussian)
    return [
        Quadratics(name, squares, None)
        for name, statistics in collapsed.statistics.items()
        if any(each.residual.unknowns & gaussian for each in factors[name].quadratics)
        for squares in statistics.squares
    ]


class Selection:
    """The `coordinates` of the lattice that are indicators, and the columns that they control."""

    def __init__(
        self, marginal: BatchedMarginal, split: Split, owner: np.ndarray, coordinates: np.ndarray
    ) -> None:
        self.marginal, self.coordinates, equations = marginal, coordinates, split.equations
        self._split, self._order = split, np.argsort(owner, kind="stable")
        self._starts = np.searchsorted(owner[self._order], np.arange(len(coordinates) + 1))
        rows = np.setdiff1d(np.arange(len(equations.weight)), split.prior)
        inner = equations.matrix.take(rows, split.inner[self._order])
        self._design = sparse.coo_array(
            (inner.value, (inner.row, inner.column)), inner.shape
        ).toarray()
        self._edge, self._weight = equations.matrix.take(rows, split.border), equations.weight[rows]
        self._codes = np.unique(equations.weight[split.rows])
        blocks = (self._design[self._weight == code] for code in self._codes)
        self._grams = np.stack([block.T @ block for block in blocks])
        collapsed, graph = marginal.collapsed, marginal.data.graph
        # PyMC's own priors of the indicators give odds that may vary with the remainder.
        self._priors = [name for name in marginal.lattice.bounds if name in collapsed.leftover]
        self._prior_terms = log_density_graphs(graph, self._priors, marginal.remainder.names)
        self._odds, self._by_count = np.zeros(len(coordinates)), np.zeros(len(coordinates) + 1)

    @classmethod
    def of(cls, marginal: BatchedMarginal, vector: np.ndarray, setting: np.ndarray) -> Self | None:
        """Study the model about one point and setting. None if no indicator controls a column."""
        block, lattice = marginal.collapsed.gaussian, marginal.lattice
        binary = np.flatnonzero((lattice.low == 0) & (lattice.high == 1))
        if block is None or not len(binary):
            return None
        parts, nothing = _block_squares(marginal.collapsed), np.empty(0, np.int64)
        equations = read_equations(block.rows, row_priors(parts, block.columns), block.columns)
        split = Split.of(equations, nothing, nothing)
        split = split.only(split.prior != FLAT)
        # Each bit of an indicator's number is told by one setting.
        bits = np.arange(len(binary)) >> np.arange(len(binary).bit_length())[:, None] & 1
        trials = np.tile(setting, (2 + len(bits), 1))
        trials[:, binary] = np.vstack([np.zeros_like(binary), np.ones_like(binary), bits])
        points = marginal.points(np.tile(vector, (len(trials), 1)), trials)
        off, on, *rest = _precisions(marginal, split, points, len(trials))
        owner = 2 ** np.arange(len(rest)) @ (np.array(rest) == on)
        controlled = (off != on) & np.isfinite(on) & (owner < len(binary))
        split = split.only(controlled)
        if not controlled.any() or len(split.border) > MAX_BORDER:
            return None
        if len(np.unique(equations.weight[split.rows])) * len(split.inner) ** 2 > MAX_VALUES:
            return None
        used, owner = np.unique(owner[controlled], return_inverse=True)
        selection = cls(marginal, split, owner, binary[used])
        selection._measure_prior(vector, setting)
        return selection

    def _both(self, vectors: np.ndarray, settings: np.ndarray) -> Points:
        """The points with all the indicators at 0, and then with all at 1."""
        both = np.tile(settings, (2, 1))
        both[:, self.coordinates] = np.repeat([0, 1], len(settings))[:, None]
        return self.marginal.points(np.tile(vectors, (2, 1)), both)

    def _varying_odds(self, both: Points, count: int) -> np.ndarray:
        """The log odds (walkers, indicators) under the priors that PyMC evaluates."""
        lattice, data, parts = self.marginal.lattice, self.marginal.data, []
        terms = dict(zip(self._priors, self._prior_terms, strict=True))
        for name, (low, _) in lattice.bounds.items():
            values = data.evaluate(terms[name], both) if name in terms else np.zeros(1)
            parts.append(np.broadcast_to(values, (*low.shape, 2 * count)).reshape(-1, 2, count))
        off, on = np.concatenate(parts)[self.coordinates].T.swapaxes(0, 1)
        return _bounded(on - off)

    def _measure_prior(self, vector: np.ndarray, setting: np.ndarray) -> None:
        """Whatever the Gaussian block's rows leave unexplained, such as a rate integrated out."""
        marginal, size = self.marginal, len(self.coordinates)
        chosen = np.vstack([np.eye(size), np.tri(size + 1, size, -1)]).astype(np.int64)
        trials = np.tile(setting, (len(chosen), 1))
        trials[:, self.coordinates] = chosen
        points = marginal.points(np.tile(vector, (len(trials), 1)), trials)
        block, rest = marginal.collapsed.gaussian, copy(marginal.collapsed)
        assert block is not None
        rest.parts = [part for part in rest.parts if part is not block]
        heights = rest.log_density(points, len(trials))[0] + marginal.remainder.log_density(points)
        # The likeness normalises the coefficients' priors itself.
        heights -= 0.5 * np.log(block.rows.weights(points, len(trials))[self._split.weight]).sum(0)
        heights -= chosen @ self._varying_odds(self._both(vector[None], setting[None]), 1)[0]
        singles, nested = heights[:size], heights[size:]
        self._odds = _bounded(singles - singles.max())
        by_count = nested - np.cumsum([0, *self._odds])
        self._by_count = np.maximum(_bounded(by_count - np.nanmax(by_count)), -EXTREME * size)

    def wander(
        self, vectors: np.ndarray, settings: np.ndarray, steps: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """New settings, by Metropolis steps under the likeness, and the gain in its log density."""
        from conjugacy.numerics.selection import wander  # loads Numba

        count, both = len(settings), self._both(vectors, settings)
        block = self.marginal.collapsed.gaussian
        assert block is not None
        options = _precisions(self.marginal, self._split, both, 2 * count)[:, self._order]
        # All else is taken with the indicators at 1, so the likeness is the same for every setting.
        weights = block.rows.weights(both, 2 * count)[:, count:]
        edge = self._edge.at(block.rows.scalings(both, 2 * count)[:, count:])
        weighted = edge * weights[self._weight].T[..., None]
        cross, square = product(self._design.T, weighted), edge.mT @ weighted
        solved = solve_lower(
            matrices.cholesky(square[:, :-1, :-1]),
            np.concatenate([cross[..., :-1].mT, square[:, :-1, -1:]], axis=2),
        )
        border = solved[..., :-1].mT
        target = np.matvec(border, solved[..., -1]) - cross[..., -1]
        chosen = np.ascontiguousarray(settings[:, self.coordinates])
        arrays = (
            self._odds + self._varying_odds(both, count),
            options.reshape(2, count, -1).swapaxes(0, 1),
            *(weights[self._codes].T, border, target),
        )
        odds, options, weights, border, target = map(np.ascontiguousarray, arrays)
        uniforms = rng.random((count, steps, 3))

        def move(own: slice) -> np.ndarray:
            prior = odds[own], self._by_count, self._starts, options[own]
            likelihood = self._grams, weights[own], border[own], target[own]
            return wander(chosen[own], *prior, *likelihood, uniforms[own])

        spans = [slice(start, start + SHARED) for start in range(0, count, SHARED)]
        cores = self.marginal.cores if steps > MIN_THREADED_STEPS else 1
        gains = np.concatenate(thread_map(move, spans, cores))
        moved = settings.copy()
        moved[:, self.coordinates] = chosen
        return moved, gains


def _precisions(marginal: BatchedMarginal, split: Split, points: Points, count: int) -> np.ndarray:
    """The prior precision (points, inner columns) of each column times its scaling in the rows."""
    block = marginal.collapsed.gaussian
    assert block is not None
    weights, scalings = block.rows.weights(points, count), block.rows.scalings(points, count)
    with np.errstate(divide="ignore"):  # a column that is switched off has infinite precision
        return (weights[split.weight] * (split.slope[:, None] / scalings[split.scaling]) ** 2).T
