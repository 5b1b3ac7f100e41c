"""Modes of a density, each with a Gaussian of about its shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from conjugacy.errors import InvalidInputError
from conjugacy.sampler.climbing import climb
from conjugacy.sampler.density import LogDensity, evaluate
from conjugacy.sampler.propriety import NoDecayError, require_decay, require_identified

LADDER = 2.0 ** np.r_[-24:-6:3, -6:10, 10:41:3]
_OUTWARD = np.array([0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 11, 16, 32])
SCAN = np.r_[-_OUTWARD[::-1], 0, _OUTWARD]


@dataclass(frozen=True)
class Mode:
    """A local maximum (d,), and a covariance (d, d) that describes the mass around it."""

    location: np.ndarray
    covariance: np.ndarray
    log_density: float

    @cached_property
    def factor(self) -> np.ndarray:
        """The square root of the covariance whose axes stay closest to the coordinates."""
        spreads = np.sqrt(np.diag(self.covariance))
        variances, turn = np.linalg.eigh(self.covariance / np.outer(spreads, spreads))
        return spreads[:, None] * (turn * np.sqrt(variances.clip(1e-16))) @ turn.T

    @cached_property
    def log_mass(self) -> float:
        """Laplace's estimate of the mass."""
        volume = np.linalg.slogdet(np.sqrt(2 * np.pi) * self.factor).logabsdet
        return float(self.log_density + volume)

    @cached_property
    def whitening(self) -> np.ndarray:
        """The inverse of `factor`."""
        spreads = np.linalg.norm(self.factor, axis=1)
        return np.linalg.inv(self.factor / spreads[:, None]) / spreads

    def distance(self, point: np.ndarray) -> float:
        """Mahalanobis distance."""
        return float(np.linalg.norm(self.whitening @ (point - self.location)))


def distances(modes: list[Mode], points: np.ndarray) -> np.ndarray:
    """Each point's (n, d) Mahalanobis distance from each mode, (modes, n)."""
    return np.array([np.linalg.norm((points - m.location) @ m.whitening.T, axis=1) for m in modes])


def as_starts(starts: np.ndarray) -> np.ndarray:
    """Starting points as floats (s, d)."""
    starts = np.atleast_2d(np.asarray(starts, dtype=float))
    if starts.ndim != 2 or starts.size == 0:
        raise InvalidInputError(f"Starts must have shape (points, dimensions), not {starts.shape}.")
    return starts


def find_modes(
    log_density: LogDensity, starts: np.ndarray, widths: np.ndarray | None = None
) -> list[Mode]:
    """The distinct modes reached from starts (s, d), highest first; none if no start has density.

    The covariance is Laplace's, except along axes where the density does not fall as that
    predicts (a plateau, a wall, a cusp): there it is set by where the density really falls.
    """
    guesses = None if widths is None else widths[:, :, None] * np.eye(widths.shape[1])
    summits = climb(log_density, as_starts(starts), guesses)
    if not len(summits.values):
        return []
    require_decay(log_density, summits.points[0], summits.values[0])
    widths = _widths(log_density, summits.points, summits.values, summits.factors)
    factors = summits.factors * np.where(np.isfinite(widths), widths, 1)[:, None]
    if np.isinf(widths[0]).any():
        raise NoDecayError(int(np.abs(factors[0][:, widths[0].argmax()]).argmax()))
    if summits.done[0]:
        require_identified(factors[0])
    return distinct(
        [
            Mode(point, factor @ factor.T, float(value))
            for point, factor, value in zip(summits.points, factors, summits.values, strict=True)
        ]
    )


def search_modes(
    log_density: LogDensity, starts: np.ndarray, rng: np.random.Generator
) -> list[Mode]:
    """Modes reached from the starts, from points spread about them, and from the best's axes."""
    for spread in (3.0, 0.3, 30.0, 1e3):
        modes = find_modes(log_density, np.concatenate([starts, _disperse(starts, spread, rng)]))
        if modes:
            leads = _leads(log_density, modes)
            return distinct(modes + find_modes(log_density, leads)) if len(leads) else modes
    return []


def distinct(modes: list[Mode]) -> list[Mode]:
    """The modes, highest first, less those that lie inside a higher one and it inside them."""
    modes = sorted(modes, key=lambda mode: -mode.log_density)
    if len(modes) < 2:
        return modes
    apart = distances(modes, np.array([mode.location for mode in modes])) > 2
    kept: list[int] = []
    for index in range(len(modes)):
        if (apart[index, kept] | apart[kept, index]).all():
            kept.append(index)
    return [modes[index] for index in kept]


def _widths(
    log_density: LogDensity, points: np.ndarray, values: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """The factor (s, d) by which each axis must grow for the density to fall 2 nats in 2 steps."""
    steps = 2 * np.stack([factors.mT, -factors.mT], axis=2)
    falls = values[:, None, None] - evaluate(log_density, points[:, None, None] + steps)
    modes, axes = np.nonzero(((falls < 0.5) | (falls > 12)).any(axis=2))
    rungs = points[modes, None, None] + LADDER[:, None] * steps[modes, axes][:, :, None]
    fallen = values[modes, None, None] - evaluate(log_density, rungs) > 2
    distances = np.where(fallen.any(axis=2), LADDER[fallen.argmax(axis=2)], np.inf)
    widths = np.ones(points.shape)
    widths[modes, axes] = distances.mean(axis=1) / np.sqrt(2)  # the fall came between two rungs
    return widths


def _disperse(starts: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
    """A Latin hypercube of Gaussian offsets about the starts; fewer where a climb costs more."""
    dimension = starts.shape[1]
    count = int(np.clip(24 // dimension, 4, 16))
    strata = rng.permuted(np.tile(np.arange(count), (dimension, 1)), axis=1).T
    offsets = ndtri((strata + rng.uniform(0.05, 0.95, strata.shape)) / count)
    return starts[np.arange(count) % len(starts)] + spread * offsets


def _leads(log_density: LogDensity, modes: list[Mode]) -> np.ndarray:
    """Points that hint at another mode: mirror images of the best, and bumps along its axes."""
    best = modes[0]
    identity = np.eye(len(best.location))
    lines = best.location + SCAN[:, None] * identity[:, None]
    mirrors = best.location * np.concatenate([1 - 2 * identity, -np.ones((1, len(identity)))])
    values = evaluate(log_density, np.concatenate([*lines, mirrors]))
    along = values[: -len(mirrors)].reshape(lines.shape[:2])
    bumps = along[:, 1:-1] > np.maximum(along[:, :-2], along[:, 2:]) + 0.1
    leads = list(lines[:, 1:-1][bumps & (SCAN[1:-1] != 0)])
    for mirror, value in zip(mirrors, values[-len(mirrors) :], strict=True):
        if best.log_density - value < min(best.distance(mirror) ** 2 / 50, 100):
            leads.append(mirror)
    return np.array([lead for lead in leads if all(mode.distance(lead) > 4 for mode in modes)])
