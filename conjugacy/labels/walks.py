"""Metropolis steps, given the labels, for a variable that has no exact conditional."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from scipy.special import expit, logit

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.steps import Domain
from conjugacy.graph.remainder import log_density_graphs
from conjugacy.labels.target import MixtureDensity, Target
from conjugacy.labels.values import LIMITS, SIZES, Values, repeat
from conjugacy.model.factors import Space

GRID = 6
LADDER = np.r_[0, 4.0 ** np.arange(-4, 17), -(4.0 ** np.arange(-4, 17))]
ZOOM = np.array([0, -0.6, -0.3, -0.1, 0.1, 0.3, 0.6, 1.2, 2.0])
_MAPS: dict[Domain, tuple[Any, Any]] = {
    Domain.UNIT: (logit, expit),
    Domain.POSITIVE: (np.log, np.exp),
}

type Extra = Callable[[Values, int], np.ndarray]


class Lines(Protocol):
    """A variable as independent blocks of unconstrained coordinates, (blocks, size, points)."""

    name: str
    size: int

    def coordinates(self, values: Values) -> np.ndarray:
        """Where the variable now is."""

    def value(self, coordinates: np.ndarray) -> np.ndarray:
        """The inverse of `coordinates`."""

    def log_density(self, coordinates: np.ndarray, values: Values) -> np.ndarray:
        """Each block's conditional log density, (blocks, points)."""

    def widths(self, values: Values) -> np.ndarray | float:
        """The relative width of each block's conditional, judged without the variable's value."""


class Whole:
    """The whole variable as one block. `extras` add terms that `density` does not have."""

    def __init__(self, density: MixtureDensity, extras: Sequence[Extra] = ()) -> None:
        self.density, self.extras = density, extras
        [self.name], self.size = density.coordinates.names, density.coordinates.dimension

    def coordinates(self, values: Values) -> np.ndarray:
        return self.density.coordinates.unconstrain(values).T[None]

    def value(self, coordinates: np.ndarray) -> np.ndarray:
        return self.density.coordinates.points(coordinates[0].T).values[self.name]

    def log_density(self, coordinates: np.ndarray, values: Values) -> np.ndarray:
        points, count = self.density.coordinates.points(coordinates[0].T), coordinates.shape[-1]
        points.values = {**values, **points.values}
        found = self.density(points, count)
        return sum((extra(points.values, count) for extra in self.extras), found)[None]

    def widths(self, values: Values) -> float:
        return 0.2


class Elements:
    """A variable's elements, as (K, size, points) in coordinates of their own, and their prior.

    The coordinates are logarithms of positive values and logits of probabilities.
    """

    def __init__(self, target: Target, name: str, axis: int) -> None:
        self.name, self.axis, self.data = name, axis, target.data
        self.variable = target.structure.variables[name]
        self.shape = np.moveaxis(np.empty(self.data.shape(name)), axis, 0).shape
        self.size = int(np.prod(self.shape[1:]))
        self._forward, self._backward = _MAPS.get(self.variable.domain, (np.array, np.array))
        pieces = target.structure.factors[name].pieces
        self._has_parents = target.structure.factors[name].unknowns != {name}
        self._spare: list[np.ndarray] = []
        # Only PyMC's density knows the ends of other supports.
        if pieces and self.variable.support in (Space.REAL, Space.POSITIVE, Space.UNIT):
            self._log_prior = pieces[0].evaluate
        else:
            [graph] = log_density_graphs(self.data.graph, [name])
            self._log_prior = lambda points: self.data.evaluate(graph, points)

    def _blocks(self, array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, self.axis, 0).reshape(self.shape[0], self.size, -1)

    def _whole(self, blocks: np.ndarray) -> np.ndarray:
        return np.moveaxis(blocks.reshape(*self.shape, -1), 0, self.axis)

    def coordinates(self, values: Values) -> np.ndarray:
        return self._blocks(self._forward(values[self.name]))

    def value(self, coordinates: np.ndarray) -> np.ndarray:
        return self._whole(self._backward(coordinates))

    def log_prior(self, values: Values) -> np.ndarray:
        """The prior's log density of each component's coordinates, (K, points)."""
        value = values[self.name]
        terms = np.broadcast_to(self._log_prior(Points(self.data, values)), value.shape)
        if self.variable.domain <= Domain.POSITIVE:
            terms = terms + np.log(value)
        if self.variable.domain == Domain.UNIT:
            terms = terms + np.log1p(-value)
        return self._blocks(terms).sum(1)

    def redraw(
        self, values: Values, chosen: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draw the elements of the `chosen` components, (K, points), from their prior."""
        fresh, count = self._spare.pop() if self._spare else None, chosen.shape[1]
        if fresh is None or fresh.shape[-1] != count:
            # Draws that depend on no other variable are made many at a time, to save overhead.
            batches = 1 if self._has_parents else int(np.clip(2e4 // values[self.name].size, 1, 16))
            drawn = self.data.draw_forward(
                self.name, Points(self.data, values), batches * count, rng
            )
            drawn = drawn.clip(*LIMITS.get(self.variable.support, (None, np.inf)))
            fresh, *self._spare = np.split(drawn, batches, axis=-1)
        blocks = np.where(chosen[:, None], self._blocks(fresh), self._blocks(values[self.name]))
        return {**values, self.name: self._whole(blocks)}


class ByComponent(Elements):
    """A block for each component, for a variable of which each component reads its own part.

    The elements must be independent a priori, and only the emissions may read them. The blocks
    are then independent given the labels, and all of them move at the cost of one.
    """

    def __init__(self, target: Target, name: str, axis: int) -> None:
        super().__init__(target, name, axis)
        self.emissions = target.likelihood.emissions

    def log_density(self, coordinates: np.ndarray, values: Values) -> np.ndarray:
        values = {**values, self.name: self.value(coordinates)}
        return self.log_prior(values) + self.emissions.by_component(values, coordinates.shape[-1])

    def widths(self, values: Values) -> np.ndarray:
        return (1 + values[SIZES]) ** -0.5


class Walk:
    """Moves one variable, a coordinate of each block at a time, on a randomly placed grid.

    The present point is equally likely to be anywhere on the grid, so choosing among its points in
    proportion to their density leaves the conditional unchanged.
    """

    def __init__(self, lines: Lines) -> None:
        self.lines, self.name, self.steps = lines, lines.name, np.ones(lines.size)

    def _best(
        self,
        values: Values,
        at: np.ndarray,
        axis: int,
        offsets: np.ndarray,
        noise: np.ndarray | int,
    ) -> np.ndarray:
        """Among offsets (blocks, points, grid) along a coordinate, those with the highest bids."""
        blocks, count, grid = offsets.shape
        trials = np.repeat(at, grid, axis=-1)
        trials[:, axis] += offsets.reshape(blocks, -1)
        found = self.lines.log_density(trials, repeat(values, count, grid)).reshape(offsets.shape)
        bids = np.where(np.isfinite(found), found + noise, -np.inf)
        best = np.take_along_axis(offsets, bids.argmax(-1)[..., None], -1)[..., 0]
        return np.where(np.isfinite(bids).any(-1), best, 0)

    def _sweep(
        self, values: Values, shift: Callable[[np.ndarray, int], np.ndarray]
    ) -> dict[str, np.ndarray]:
        at = self.lines.coordinates(values).copy()
        usable = np.isfinite(at).all((0, 1))
        for axis in range(self.lines.size):
            at[:, axis] += shift(at, axis)
        return {**values, self.name: np.where(usable, self.lines.value(at), values[self.name])}

    def climb(self, values: Values) -> dict[str, np.ndarray]:
        """Move to about the conditional's mode, however far away that is."""

        def shift(at: np.ndarray, axis: int) -> np.ndarray:
            best = self._best(values, at, axis, np.tile(LADDER, (*at[:, 0].shape, 1)), 0)
            for width in (1.0, 0.15):
                best = self._best(values, at, axis, best[..., None] * (1 + width * ZOOM), 0)
            return best

        return self._sweep(values, shift)

    def step(self, values: Values, rng: np.random.Generator, adapt: bool) -> dict[str, np.ndarray]:
        """Make one move of every coordinate. The grids' spacing is tuned if `adapt`."""

        def shift(at: np.ndarray, axis: int) -> np.ndarray:
            shape = at[:, 0].shape
            spacing = self.steps[axis] * self.lines.widths(values) * rng.lognormal(0, 0.7, shape)
            places = np.arange(GRID) - rng.integers(GRID, size=(*shape, 1))
            noise = -np.log(rng.standard_exponential(places.shape))  # Gumbel's law
            moves = self._best(values, at, axis, spacing[..., None] * places, noise)
            if adapt:
                self.steps[axis] *= np.exp(4 * (np.mean(moves != 0) - 0.6))
            return moves

        moved = self._sweep(values, shift)
        # Without rows, a component's conditional is its prior, which may be far wider than a step.
        if isinstance(self.lines, ByComponent) and self.lines.variable.drawable:
            return (
                self.lines.redraw(moved, empty, rng)
                if (empty := values[SIZES] == 0).any()
                else moved
            )
        return moved
