"""One bump of a proposal: x = centre + factor · warp(z), with z near a standard Normal.

The warp is increasing and piecewise linear in each coordinate. It gives a bump the skew,
exponential tail or flat top that scales have, which would otherwise take many Gaussians.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from conjugacy.sampler.weights import effective_size

SPACING = 0.125
KNOTS = np.arange(-5, 5 + SPACING, SPACING)


@dataclass(frozen=True)
class Component:
    """An invertible map from scores z (n, d) to points x (n, d)."""

    centre: np.ndarray  # (d,)
    factor: np.ndarray  # (d, d)
    warp: np.ndarray  # (d, knots); its values at KNOTS, continued in straight lines

    @classmethod
    def gaussian(cls, centre: np.ndarray, factor: np.ndarray) -> Self:
        return cls(centre, factor, np.tile(KNOTS, (len(centre), 1)))

    @cached_property
    def _slopes(self) -> np.ndarray:
        return np.diff(self.warp) / SPACING

    @cached_property
    def _whitening(self) -> np.ndarray:
        spreads = np.linalg.norm(self.factor, axis=1)
        return np.linalg.inv(self.factor / spreads[:, None]) / spreads

    def points(self, scores: np.ndarray) -> np.ndarray:
        cells = ((scores - KNOTS[0]) / SPACING).clip(0, len(KNOTS) - 2).astype(int)
        rows = np.arange(len(self.centre))
        warped = self.warp[rows, cells] + self._slopes[rows, cells] * (scores - KNOTS[cells])
        return self.centre + warped @ self.factor.T

    def scores(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores (n, d) of points, and log |dz/dx| (n,)."""
        scores = self._whitening @ (points - self.centre).T
        log_jacobian = np.full(len(points), np.linalg.slogdet(self._whitening).logabsdet)
        for row, warp, slopes in zip(scores, self.warp, self._slopes, strict=True):
            cells = warp[1:-1].searchsorted(row)
            row[:] = KNOTS[cells] + (row - warp[cells]) / slopes[cells]
            log_jacobian -= np.log(slopes)[cells]
        return scores.T, log_jacobian

    def refit(self, points: np.ndarray, weights: np.ndarray) -> "Component":
        """The component that matches weighted points, leaning on this one where they are few."""
        held = weights > 1e-6 * weights.max()
        points, weights = points[held], weights[held] / weights[held].sum()
        size = effective_size(weights)
        if size < 5:
            return self
        whitened = (points - self.centre) @ self._whitening.T
        mean, root = _robust_moments(whitened, weights, size)
        centre, factor = self.centre + self.factor @ mean, _along_coordinates(self.factor @ root)
        plain = Component.gaussian(centre, factor)
        if size < 30:
            return plain
        return Component(
            centre, factor, _fit_warp(plain._whitening @ (points - centre).T, weights, size)
        )


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    return np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])


def _robust_moments(
    whitened: np.ndarray, weights: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mean and root covariance, with outliers reined in and noise shrunk towards the identity."""
    dimension = whitened.shape[1]
    radii = np.square(whitened).sum(axis=1)
    limit = 12 * _quantiles(radii, weights, np.array([0.5]))[0] + 1e-300
    weights = weights * limit / np.maximum(radii, limit)
    weights /= weights.sum()
    mean = weights @ whitened
    centred = whitened - mean
    departure = (centred.T * weights) @ centred - np.eye(dimension)
    noise = dimension * (dimension + 1) / size
    trust = 1 - noise / (noise + np.square(departure).sum())
    variances, turn = np.linalg.eigh(np.eye(dimension) + trust * departure)
    return mean, turn * np.sqrt(variances.clip(1e-6))


def _along_coordinates(factor: np.ndarray) -> np.ndarray:
    """The root of the same covariance nearest the coordinates, since skew usually follows them."""
    spreads = np.linalg.norm(factor, axis=1)[:, None]
    turn, lengths, _ = np.linalg.svd(factor / spreads)
    return spreads * (turn * lengths.clip(1e-12)) @ turn.T


def _fit_warp(whitened: np.ndarray, weights: np.ndarray, size: float) -> np.ndarray:
    """Smooth the log slope of each row's Normal quantile plot, and integrate it."""
    edge = 3.0 if size > 600 else 2.5 if size > 150 else 2.0
    levels = np.arange(-edge, edge + 0.25, 0.5)
    middles = levels[1:] - 0.25
    quantiles = np.array([_quantiles(row, weights, ndtr(levels)) for row in whitened])
    observed = np.log(np.maximum(np.diff(quantiles) / 0.5, 1e-3))

    counts = size * np.diff(ndtr(levels))  # a log spacing's variance is one over its count
    identity = np.eye(len(middles))
    second, third = np.diff(identity, 2, axis=0), np.diff(identity, 3, axis=0)
    precision = np.diag(counts) + 10 * second.T @ second + 100 * third.T @ third
    smooth = np.linalg.solve(precision, (observed * counts).T).T

    # A tail that is widening goes on widening; one that is narrowing is not trusted to.
    growth = ((smooth[:, [0, -1]] - smooth[:, [1, -2]]) / 0.5).clip(0, 2.5)
    ends = smooth[:, [0, -1]] + growth * (KNOTS[-1] - middles[-1])
    positions = np.concatenate([KNOTS[:1], middles, KNOTS[-1:]])
    log_slopes = np.column_stack([ends[:, 0], smooth, ends[:, 1]])
    slopes = np.exp([np.interp(KNOTS[1:] - SPACING / 2, positions, row) for row in log_slopes])
    warp = np.pad(np.cumsum(slopes * SPACING, axis=1), ((0, 0), (1, 0)))

    central = np.abs(levels) <= 1
    fitted = warp[:, KNOTS.searchsorted(levels[central])]
    return warp + (quantiles[:, central] - fitted).mean(axis=1, keepdims=True)
