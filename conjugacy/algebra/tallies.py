"""Many values of one distribution as a few, each standing for several, in one pass over memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

BLOCK = 1 << 16  # values that stay in the processor's cache from one operation to the next
STRIP = 1 << 13  # the longest product that BLAS computes without waking threads of its own
_UNIT = np.ones(STRIP)


@dataclass(frozen=True)
class Tally:
    """`values[i]` stands for `counts[i]` rows, whose squared distances from it total `scatter`."""

    values: np.ndarray
    counts: np.ndarray
    scatter: float = 0.0


def _over_blocks(function: Callable[[np.ndarray], tuple], values: np.ndarray) -> np.ndarray:
    """(results, blocks). Each block is a whole number of strips, or less than one."""
    size = len(values)
    edges = sorted({*range(0, size, BLOCK), size - size % STRIP, size})
    return np.array([function(values[start:stop]) for start, stop in pairwise(edges)]).T


def _ones(block: np.ndarray) -> tuple[int, bool]:
    """How many are 1, and whether the others are 0."""
    if block.dtype.kind == "f":
        ones = np.count_nonzero(block == 1)
        return int(ones), ones + np.count_nonzero(block == 0) == len(block)
    total = int(np.add.reduce(block, dtype=np.result_type(block, np.int32)))
    return total, block.view(f"u{block.itemsize}").max() <= 1  # a negative is large when unsigned


def count_distinct(values: np.ndarray) -> Tally | None:
    """Of flags or small counts; None for other values."""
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
    """Count, origin, the sum about the origin, and the scatter.

    The origin is the block's first value, or 0, which saves a pass, if that costs under 3 digits.
    """
    origin = 0.0 if about_zero else float(block[0])
    strips = np.subtract(block, origin, dtype=float) if origin else np.asarray(block, float)
    strips = strips.reshape(-1, min(len(block), STRIP))
    total, squares = (
        np.vecdot(strips, _UNIT[: strips.shape[1]]).sum(),
        np.vecdot(strips, strips).sum(),
    )
    scatter = squares - total * (total / len(block))
    if about_zero and not scatter > 1e-3 * squares:
        return _moments(block, about_zero=False)
    return len(block), origin, total, scatter


def mean_and_scatter(values: np.ndarray) -> Tally | None:
    """All that a sum of squared residuals needs: Σ(μ - x)² = n(μ - x̄)² + Σ(x - x̄)²."""
    first = values[:256].astype(float)
    moments = partial(_moments, about_zero=abs(first.mean()) < 20 * first.std())
    counts, origins, totals, scatters = _over_blocks(moments, values)
    means = origins - origins[0] + totals / counts
    mean = counts @ means / len(values)
    scatter = scatters.sum() + counts @ (means - mean) ** 2
    if not np.isfinite(scatter):
        return None
    return Tally(np.array([origins[0] + mean]), np.array([len(values)]), max(scatter, 0.0))
