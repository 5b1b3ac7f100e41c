"""Walkers, and the Metropolis moves that need only their log density."""

from dataclasses import dataclass

import numpy as np

from conjugacy.sampler.bumps import Bumps
from conjugacy.sampler.component import Component
from conjugacy.sampler.density import LogDensity, evaluate

type Path = dict[str, np.ndarray]
"""Named arrays that end in an axis of walkers and, for more than one record, an axis of steps."""

DEGREES = (3.0, 12.0)  # of the Student-t laws that Crank-Nicolson steps preserve
TARGET_ACCEPTANCE = 0.3
SINGLE_SHARE = 0.15  # of local steps, which move one score far


class Walkers:
    """Unconstrained `points` (walkers, d), and the log density at each, their `heights`."""

    def __init__(
        self,
        log_density: LogDensity,
        points: np.ndarray,
        heights: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.log_density, self.points, self.heights, self.rng = log_density, points, heights, rng
        self.count = len(points)

    def offer(self, points: np.ndarray, heights: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Move each walker by Metropolis's rule, and return which ones moved.

        `bias` is log q(old | new) - log q(new | old), for the proposal q.
        """
        taken = heights - self.heights + bias > -self.rng.standard_exponential(self.count)
        self.points = np.where(taken[:, None], points, self.points)
        self.heights = np.where(taken, heights, self.heights)
        return taken

    def record(self) -> Path:
        """What is kept of the present state."""
        return {"points": self.points.T, "heights": self.heights}

    def watched(self, path: Path) -> np.ndarray:
        """The series (steps, walkers, any number) on which the walkers must agree."""
        return path["points"].T

    def typical(self, path: Path) -> np.ndarray:
        """Points (n, d) from the later part of a path, from which the moves learn."""
        recent = path["points"].T[path["points"].shape[-1] // 3 :]
        return recent[:: max(1, len(recent) // 16)].reshape(-1, recent.shape[-1])


class Move:
    """One way to move all walkers that leaves the target unchanged."""

    chance = 1.0  # of being made in a step
    essential = True  # whether to keep it even if it is hardly ever accepted
    learns = False
    learns_last = False  # whether also from the stage that ends the warm-up

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        """Move the walkers, and return the share that moved. It may tune itself if `adapt`."""
        raise NotImplementedError

    def learn(self, points: np.ndarray) -> None:
        """Fit the move to points (n, d) that are roughly draws of the target."""


@dataclass(eq=False)
class LocalStep(Move):
    """A Crank-Nicolson step in the scores of a warped Student-t that is fitted to the walkers.

    Some walkers instead move one score far, which reaches a funnel's neck.
    """

    frame: Component
    stride: float = 0.4
    learns = True

    def offers(self, walkers: Walkers, single: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The proposed points and their bias. The walkers listed in `single` move one score."""
        rng, (count, dimension) = walkers.rng, walkers.points.shape
        scores, log_jacobian = self.frame.scores(walkers.points)
        degrees = rng.choice(DEGREES, count)
        spread = degrees + np.square(scores).sum(1)
        scale = np.sqrt(spread / rng.chisquare(degrees + dimension, count))
        stride = np.minimum(self.stride * np.exp(rng.uniform(-0.7, 0.7, count)), 1)[:, None]
        noise = scale[:, None] * rng.standard_normal(scores.shape)
        moved = np.sqrt(1 - stride**2) * scores + stride * noise
        bias = (degrees + dimension) / 2 * np.log((degrees + np.square(moved).sum(1)) / spread)
        moved[single], bias[single] = scores[single], 0
        axes = rng.integers(dimension, size=len(single))
        moved[single, axes] += 2 * rng.standard_t(3, len(single))
        points = self.frame.points(moved)
        return points, bias + log_jacobian - self.frame.scores(points)[1]

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        single = walkers.rng.random(walkers.count) < SINGLE_SHARE
        points, bias = self.offers(walkers, np.flatnonzero(single))
        taken = walkers.offer(points, evaluate(walkers.log_density, points), bias)
        if adapt and not single.all():
            self.stride = min(self.stride * np.exp(taken[~single].mean() - TARGET_ACCEPTANCE), 1.5)
        return float(taken.mean())

    def learn(self, points: np.ndarray) -> None:
        self.frame = self.frame.refit(points, np.full(len(points), 1 / len(points)))


@dataclass(eq=False)
class Jump(Move):
    """Independence Metropolis from a fitted proposal, with `tries` evaluated in one batch."""

    proposal: Bumps
    tries: int = 1
    chance: float = 1.0
    essential: bool = True
    learns = True

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        fresh = self.proposal.sample(self.tries * walkers.count, walkers.rng)
        logpdfs = self.proposal.logpdf(np.concatenate([np.nan_to_num(walkers.points), fresh]))
        held, *offered = logpdfs.reshape(self.tries + 1, -1)
        fresh, rate = fresh.reshape(self.tries, walkers.count, -1), 0.0
        heights = evaluate(walkers.log_density, fresh)
        for points, height, logpdf in zip(fresh, heights, offered, strict=True):
            taken = walkers.offer(points, height, held - logpdf)
            held, rate = np.where(taken, logpdf, held), rate + taken.mean() / self.tries
        return rate

    def learn(self, points: np.ndarray) -> None:
        self.proposal = self.proposal.refit(points, np.full(len(points), 1 / len(points)))


@dataclass(eq=False)
class Difference(Move):
    """ter Braak and Vrugt's step along the difference of two past points, from `archive` (n, d).

    A whole difference can carry a walker from one mode to another.
    """

    archive: np.ndarray
    essential = False
    learns = True

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        rng, (count, dimension) = walkers.rng, walkers.points.shape
        first, second = rng.choice(self.archive, (2, count))
        scale = 1.2 / np.sqrt(dimension) * np.exp(rng.normal(0, 0.7, count))
        scale[rng.random(count) < 0.2] = 1.0
        points = walkers.points + scale[:, None] * (first - second)
        return walkers.offer(points, evaluate(walkers.log_density, points), np.zeros(1)).mean()

    def learn(self, points: np.ndarray) -> None:
        if len(points):
            self.archive = points
