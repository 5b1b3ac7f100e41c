"""Reduce many values of one distribution to a few that stand for them, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from conjugacy.numerics.moments import centred_moments

BLOCK = 1 << 17  # values that stay in the processor's cache from one operation to the next


@dataclass(frozen=True)
class Tally:
    """`values[i]` stands for `counts[i]` rows, whose squared distances from it total `scatter`."""

    values: np.ndarray
    counts: np.ndarray
    scatter: float = 0.0


def _over_blocks(function: Callable[[np.ndarray], tuple], values: np.ndarray) -> np.ndarray:
    """Apply a function to each block, and return an array of shape (results, blocks)."""
    return np.array([function(values[i : i + BLOCK]) for i in range(0, len(values), BLOCK)]).T


def _ones(block: np.ndarray) -> tuple[int, bool]:
    """Count the ones, and tell whether the others are 0."""
    if block.dtype.kind == "f":
        ones = np.count_nonzero(block == 1)
        return int(ones), ones + np.count_nonzero(block == 0) == len(block)
    total = int(np.add.reduce(block, dtype=np.result_type(block, np.int32)))
    return total, block.view(f"u{block.itemsize}").max() <= 1  # a negative is large when unsigned


def count_distinct(values: np.ndarray) -> Tally | None:
    """Tally flags or small counts. Return None for other values."""
    counts = None
    if _ones(values[:BLOCK])[1]:
        ones, binary = _over_blocks(_ones, values)
        counts = np.array([len(values) - ones.sum(), ones.sum()]) if binary.all() else None
    if counts is None:
        if values.dtype.kind != "i" or values.min() < 0 or values.max() >= len(values):
            return None
        counts = np.bincount(values)
    return Tally(np.flatnonzero(counts), counts[counts > 0])


def _moments(block: np.ndarray, about_zero: bool) -> tuple[float, float, float, float]:
    """Return the count, an origin, the sum about the origin, and the scatter.

    The origin is the block's first value, or 0, which saves a pass, if that costs under 3 digits.
    """
    guess, count = np.zeros(1) if about_zero else None, len(block)
    origin, shift, variance = centred_moments(np.asarray(block[:, None], float), None, guess, 1e3)
    return count, origin.item(), count * shift.item(), count * variance.item()


def mean_and_scatter(values: np.ndarray) -> Tally | None:
    """Tally what a sum of squared residuals needs: Σ(μ - x)² = n(μ - x̄)² + Σ(x - x̄)²."""
    first = values[:256].astype(float)
    moments = partial(_moments, about_zero=abs(first.mean()) < 20 * first.std())
    counts, origins, totals, scatters = _over_blocks(moments, values)
    means = origins - origins[0] + totals / counts
    mean = counts @ means / len(values)
    scatter = scatters.sum() + counts @ (means - mean) ** 2
    if not np.isfinite(scatter):
        return None
    return Tally(np.array([origins[0] + mean]), np.array([len(values)]), max(scatter, 0.0))
