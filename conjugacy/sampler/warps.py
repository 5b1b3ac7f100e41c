"""Increasing maps from a standard Normal score to a skewed or heavy-tailed coordinate.

A warp is stored as its values at KNOTS; d of them make an array (d, knots).
"""

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

SPACING = 0.125
KNOTS = np.arange(-5, 5 + SPACING, SPACING)
MIDDLES = KNOTS[1:] - SPACING / 2

_OUTWARD = np.array([0.7, 1.5, 2.5, 4, 7, 15, 50, 500])
PROFILE = np.concatenate([-_OUTWARD[::-1], _OUTWARD])  # in standard deviations from a mode


def warps_from_profiles(falls: np.ndarray) -> np.ndarray:
    """The warps of one-dimensional densities whose logs fall from 0 by (d, 16) at PROFILE."""
    sides = np.stack([falls[:, : len(_OUTWARD)][:, ::-1], falls[:, len(_OUTWARD) :]])
    # The signed root of twice the fall is nearly straight, so few points fix it. Ground that
    # rises again belongs to another mode, and ends this one.
    highest = np.maximum.accumulate(sides.clip(0, 800), axis=-1)
    ended = np.logical_or.accumulate(sides < highest - 0.1, axis=-1)
    left, right = np.sqrt(2 * np.where(ended, 800, highest))
    roots = np.column_stack([-left[:, ::-1], np.zeros(len(falls)), right])
    edges = np.sinh(np.linspace(-1, 1, 601) * np.arcsinh(PROFILE[-1]))
    curve = PchipInterpolator(np.insert(PROFILE, len(_OUTWARD), 0), roots, axis=1)
    masses = (np.exp(-np.square(curve((edges[1:] + edges[:-1]) / 2)) / 2)) * np.diff(edges)
    cdfs = np.pad(np.cumsum(masses, axis=1), ((0, 0), (1, 0)))
    warps = np.array([np.interp(ndtr(KNOTS) * cdf[-1], cdf, edges) for cdf in cdfs])
    # A profile sees one line only, so its light tails are not trusted far out.
    log_slopes = np.log(np.maximum(np.diff(warps) / SPACING, 1e-3))
    return _integrate(_never_narrowing(log_slopes, 2.5), warps[:, len(KNOTS) // 2])


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    return np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])


def warps_from_points(
    rows: np.ndarray, weights: np.ndarray, size: float, guess: np.ndarray
) -> np.ndarray:
    """Correct the warps `guess` by the Normal quantile plots of rows (d, n), smoothly.

    The weights (n,) sum to one, and `size` is their effective number.
    """
    edge = 3.0 if size > 600 else 2.5 if size > 150 else 2.0
    levels = np.arange(-edge, edge + 0.25, 0.5)
    middles, columns = levels[1:] - 0.25, KNOTS.searchsorted(levels)
    quantiles = np.array([weighted_quantiles(row, weights, ndtr(levels)) for row in rows])
    corrections = np.log(np.maximum(np.diff(quantiles), 5e-4) / np.diff(guess[:, columns]))

    counts = size * np.diff(ndtr(levels))  # a log spacing's variance is one over its count
    differences = [np.diff(np.eye(len(middles)), order, axis=0) for order in (1, 2, 3)]
    roughness = sum(cost * d.T @ d for cost, d in zip((5, 20, 100), differences, strict=True))
    smooth = np.linalg.solve(np.diag(counts) + roughness, (corrections * counts).T).T
    log_slopes = np.log(np.diff(guess) / SPACING)
    log_slopes += [np.interp(MIDDLES, middles, row) for row in smooth]

    # A tail that is widening where the points end goes on widening.
    for side in (log_slopes, log_slopes[:, ::-1]):
        last = MIDDLES.searchsorted(middles[-1])
        growth = ((side[:, last] - side[:, last - 8]) / 8).clip(0, 2 * SPACING)
        onward = side[:, last, None] + growth[:, None] * np.arange(len(MIDDLES) - last)
        side[:, last:] = np.maximum(side[:, last:], onward)

    warps = _integrate(log_slopes, np.zeros(len(rows)))
    central = np.abs(levels) <= 1
    return warps + (quantiles - warps[:, columns])[:, central].mean(axis=1, keepdims=True)


def _never_narrowing(log_slopes: np.ndarray, beyond: float) -> np.ndarray:
    for side in (log_slopes, log_slopes[:, ::-1]):
        tail = side[:, MIDDLES.searchsorted(beyond) :]
        tail[:] = np.maximum.accumulate(tail, axis=1)
    return log_slopes


def _integrate(log_slopes: np.ndarray, medians: np.ndarray) -> np.ndarray:
    warps = np.pad(np.cumsum(np.exp(log_slopes.clip(-9, 12)) * SPACING, axis=1), ((0, 0), (1, 0)))
    return warps + (medians - warps[:, len(KNOTS) // 2])[:, None]
