"""A mixture's walkers, and the moves that know about its labels and its components."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaln

from conjugacy.errors import ImproperError
from conjugacy.labels.conditionals import Conditionals
from conjugacy.labels.labelling import Pivot
from conjugacy.labels.starts import COLLAPSE, SPARSE
from conjugacy.labels.target import Target
from conjugacy.labels.values import LIMITS, Values, choose, log_beta_draws
from conjugacy.model.factors import Space
from conjugacy.sampler.moves import Move, Path, Walkers

FLOOR = LIMITS[Space.SIMPLEX][0]
TOTAL = "<log likelihood>"  # its key in a path


def flattened(path: Path) -> dict[str, np.ndarray]:
    """A path's values with one axis of walkers × steps."""
    return {name: array.reshape(*array.shape[:-2], -1) for name, array in path.items()}


class MixtureWalkers(Walkers):
    """Walkers that hold the parameters' plain `values`.

    Label Gibbs moves those. The unconstrained points and their heights are worked out only when a
    move with the labels summed out asks for them. If there is a `pivot`, such moves stay in its
    standard order, where the points that shaped them lie.
    """

    pivot: Pivot | None

    def __init__(self, target: Target, values: Values, rng: np.random.Generator) -> None:
        self.target, self.rng, self.log_density = target, rng, self._log_density
        self.count, self.pivot = values[target.names[0]].shape[-1], None
        self.place(values)

    def place(self, values: Values, totals: np.ndarray | None = None) -> None:
        """Move to these values, whose log likelihoods may be known."""
        self._values, self._totals = dict(values), totals
        self._moved = np.zeros(self.count, bool)  # by offers, since `_values` was set
        for stale in ("points", "heights"):
            vars(self).pop(stale, None)

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in ("points", "heights"):
            raise AttributeError(name)
        target, totals = self.target, self.totals
        self._values = self.pivot.standardise(self._values) if self.pivot else self._values
        self.points = target.vectors(self._values)
        heights = totals + target.log_prior(self.points)
        # No offer can beat NaN, so walkers that are held at a limit stay where they are.
        movable = np.isfinite(heights) & target.interior(self._values, self.count)
        self.heights = np.where(movable, heights, np.nan)
        return getattr(self, name)

    def _log_density(self, vectors: np.ndarray) -> np.ndarray:
        density, values = self.target.evaluate(vectors)
        allowed = self.target.interior(values, len(vectors))
        allowed &= self.pivot.is_standard(values) if self.pivot else True
        return np.where(allowed, density, -np.inf)

    def offer(self, points: np.ndarray, heights: np.ndarray, bias: np.ndarray) -> np.ndarray:
        taken = super().offer(points, heights, bias)
        self._moved |= taken
        return taken

    def offer_values(self, values: Values, ratio: np.ndarray) -> np.ndarray:
        """As `offer`, for plain values. `ratio` has all of the log ratio but the likelihood."""
        totals = self.target.likelihood.total(values, self.count)
        taken = ratio + totals - self.totals > -self.rng.standard_exponential(self.count)
        self.place(choose(taken, values, self.values), np.where(taken, totals, self.totals))
        return taken

    @property
    def values(self) -> dict[str, np.ndarray]:
        """The parameters."""
        if self._moved.any():
            self._values = choose(self._moved, self.target.values(self.points), self._values)
            self._moved[:], self._totals = False, None
        return self._values

    @property
    def totals(self) -> np.ndarray:
        """The log likelihoods."""
        values = self.values
        if self._totals is None:
            self._totals = self.target.likelihood.total(values, self.count)
        return self._totals

    def record(self) -> Path:
        return self.values | {TOTAL: self.totals}

    def standard(self, path: Path) -> dict[str, np.ndarray]:
        """A path's flattened values, in one numbering if the components are exchangeable."""
        values, target = flattened(path), self.target
        if not target.relabels:
            return values
        return (self.pivot or Pivot.fit(target.symmetry, values, target.weighing)).standardise(
            values
        )

    def watched(self, path: Path) -> np.ndarray:
        if self.target.likelihood.emissions.collapsed(self.values, self.count).any():
            raise ImproperError(COLLAPSE)
        arrays = [array.reshape(-1, *path[TOTAL].shape) for array in self.standard(path).values()]
        return np.concatenate(arrays).T

    def paths(self, path: Path) -> np.ndarray:
        """The points (walkers, steps, d) of a path, with NaN for those that are held at a limit."""
        values = self.standard(path)
        vectors = self.target.vectors(values)
        usable = np.isfinite(vectors).all(1) & self.target.interior(values, len(vectors))
        return np.where(usable[:, None], vectors, np.nan).reshape(*path[TOTAL].shape, -1)

    def typical(self, path: Path) -> np.ndarray:
        points = self.paths(path).reshape(-1, self.target.dimension)
        return self.rng.permutation(points[np.isfinite(points[:, 0])])[:2048]


@dataclass(eq=False)
class LabelGibbs(Move):
    """Draw the labels, and then every parameter given them."""

    conditionals: Conditionals
    pace = 1  # how many times shorter the stages of warm-up may be

    def __call__(self, walkers: MixtureWalkers, adapt: bool) -> float:  # type: ignore[override]
        values, rng = walkers.values, walkers.rng
        statistics = walkers.target.likelihood.draw_given(values, walkers.count, rng)
        walkers.place(self.conditionals.update(values, statistics, rng, adapt))
        return 1.0


class Swap(Move):
    """Two named components trade places or, for one walker in three, all are shuffled."""

    def __call__(self, walkers: MixtureWalkers, adapt: bool) -> float:  # type: ignore[override]
        target, rng, each = walkers.target, walkers.rng, np.arange(walkers.count)
        shuffled = rng.random((target.mixture.count, walkers.count)).argsort(0)
        order = np.tile(np.arange(len(shuffled))[:, None], walkers.count)
        order[shuffled[0], each], order[shuffled[1], each] = shuffled[1], shuffled[0]
        order = np.where(rng.random(walkers.count) < 1 / 3, shuffled, order)
        points = target.vectors(target.symmetry.permute(walkers.values, order))
        bias = target.log_jacobian(walkers.points) - target.log_jacobian(points)
        return walkers.offer(points, walkers.log_density(points), bias).mean()


@dataclass(eq=False)
class Births(Move):
    """Fill and empty components under a sparse Dirichlet prior.

    With a concentration of 0.001, an empty component's weight is about exp(-1000), and label Gibbs
    waits thousands of sweeps to give it a row. This move redraws one weight from its Beta prior
    or, as often, from a uniform, and rescales the others. Under a Dirichlet their proportions are
    independent of that weight, so only its own prior counts.
    """

    name: str
    tries = 4

    @classmethod
    def of(cls, target: Target, values: Values) -> Self | None:
        """None unless the weights come from one vector with such a prior."""
        name = target.dirichlet
        return cls(name) if name and target.concentration(values).min() < SPARSE else None

    def propose(self, walkers: MixtureWalkers) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """New values, and the log of all but the likelihood in Metropolis's ratio."""
        values, rng = walkers.values, walkers.rng
        weights = values[self.name]
        size, count = weights.shape
        chosen = np.arange(size)[:, None] == rng.integers(size, size=count)
        concentration = walkers.target.concentration(values)
        a, b, old, old_rest = (
            (array * mask).sum(0)
            for array in (concentration, weights)
            for mask in (chosen, ~chosen)
        )
        shapes = np.where(rng.random(count) < 0.5, [a, b], 1.0)
        new, new_rest = np.exp(log_beta_draws(shapes, rng)).clip(FLOOR)

        def log_weight(own: np.ndarray, rest: np.ndarray) -> np.ndarray:
            log_prior = (a - 1) * np.log(own) + (b - 1) * np.log(rest) - betaln(a, b)
            return -np.logaddexp(0, -log_prior)

        proposed = np.where(chosen, new, weights / old_rest * new_rest).clip(FLOOR)
        ratio = log_weight(new, new_rest) - log_weight(old, old_rest)
        # Proportions among weights that have all underflowed are lost.
        known = np.minimum(old_rest, new_rest) > np.sqrt(FLOOR)
        return {**values, self.name: proposed}, np.where(known, ratio, -np.inf)

    def __call__(self, walkers: MixtureWalkers, adapt: bool) -> float:  # type: ignore[override]
        for _ in range(self.tries):
            proposed, ratio = self.propose(walkers)
            taken = walkers.offer_values(proposed, ratio)
        return taken.mean()
