"""One bump of a proposal: x = centre + factor · warp(z), with z near a standard Normal.

The warp is increasing and piecewise linear in each coordinate. It gives a bump the skew,
exponential tail or flat top that scales have, which would otherwise take many Gaussians.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from conjugacy.sampler.warps import KNOTS, SPACING, warps_from_points, weighted_quantiles
from conjugacy.sampler.weights import effective_size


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
        rescaling = np.linalg.norm(plain._whitening @ self.factor, axis=1)
        rows = plain._whitening @ (points - centre).T
        warps = warps_from_points(rows, weights, size, rescaling[:, None] * self.warp)
        return Component(centre, factor, warps)


def _robust_moments(
    whitened: np.ndarray, weights: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mean and root covariance, with outliers reined in and chance correlations shrunk."""
    dimension = whitened.shape[1]
    radii = np.square(whitened).sum(axis=1)
    limit = 12 * weighted_quantiles(radii, weights, np.array([0.5]))[0] + 1e-300
    weights = weights * limit / np.maximum(radii, limit)
    weights /= weights.sum()
    mean = weights @ whitened
    centred = whitened - mean
    covariance = (centred.T * weights) @ centred
    spreads = np.sqrt((size * np.diag(covariance) + 1) / (size + 1))
    correlations = (covariance - np.diag(np.diag(covariance))) / np.outer(spreads, spreads)
    noise = dimension * (dimension - 1) / size
    trust = max(0.0, 1 - noise / (np.square(correlations).sum() + 1e-300))
    variances, turn = np.linalg.eigh(np.eye(dimension) + trust * correlations)
    return mean, spreads[:, None] * turn * np.sqrt(variances.clip(1e-6))


def _along_coordinates(factor: np.ndarray) -> np.ndarray:
    """The root of the same covariance nearest the coordinates, since skew usually follows them."""
    spreads = np.linalg.norm(factor, axis=1)[:, None]
    turn, lengths, _ = np.linalg.svd(factor / spreads)
    return spreads * (turn * lengths.clip(1e-12)) @ turn.T
