"""The shortest interval of a given mass, for a batch of scalar laws.

Such an interval runs from the quantile at some level q to the one at q + mass. Its width falls with
q while the density is higher at its upper end than at its lower, so the best q is found by cutting
a bracket. The ends of a discrete law's interval are then chosen among its values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from conjugacy.families.arrays import Array, quiet

LEVELS = 64  # tried at first, to choose among several modes
ENUMERATED = 2**12  # lower ends of discrete laws that are all tried, in the whole batch
NEIGHBOURS = 3  # tried on each side of the best lower end, where there are more


def _column(values: Array, law: Any) -> Array:
    return np.reshape(values, (-1,) + (1,) * len(law.shape))


def _pick(candidates: Array, index: Array) -> Array:
    """From (..., candidates, *shape), the one that `index` (*shape) names for each element."""
    axis = candidates.ndim - np.ndim(index) - 1
    index = np.reshape(index, (1,) * (axis + 1) + np.shape(index))
    return np.take_along_axis(candidates, index, axis).squeeze(axis)


def _at_best_level(
    law: Any, mass: float, ends: Callable[[Array], Array], low: Array, high: Array, bits: float
) -> Array:
    """The ends (2, *shape) at the level between `low` and `high` where the width stops falling."""
    parts = 16 if np.size(low) < 100 else 2  # few calls for a small batch, and few values else
    for _ in range(int(np.ceil(bits / np.log2(parts)))):
        step = (high - low) / parts
        levels = low + step * _column(np.arange(1, parts), law)
        if law.event_shape:  # the elements have no densities, so the width's slope is measured
            shift = 1e-4 * np.minimum(levels, 1 - mass - levels)
            slope = np.diff(ends(levels + shift) - ends(levels - shift), axis=0)[0]
        else:
            slope = -np.diff(law.logpdf(ends(levels)), axis=0)[0]
        low = low + step * np.cumprod(slope < 0, axis=0).sum(axis=0)
        high = low + step
    return ends((low + step / 2)[None])[:, 0]


def _among(law: Any, mass: float, lower: Array, previous: Array) -> Array:
    """The ends (2, *shape) of the best interval that starts at one of `lower` (n, *shape)."""
    below = law.cdf(previous)
    level = (below + mass) * (1 - 1e-14)
    ends = np.stack(np.broadcast_arrays(lower, law.ppf(np.where(level > 1, mass, level))))
    widths = np.where(level > 1, np.inf, ends[1] - ends[0])
    shortest = widths <= widths.min(axis=0) * (1 + 1e-14)
    masses = np.where(shortest, law.cdf(ends[1]) - below, -1).round(14)
    return _pick(ends, masses.argmax(axis=0))


@quiet
def shortest_interval(law: Any, mass: float, states: Array = None) -> Array:
    """The lower and upper ends (2, *shape), for 0 < mass < 1. `states` lists a finite support."""
    if states is not None:
        values = _column(np.append(-np.inf, np.unique(states)), law)
        return _among(law, mass, values[1:], values[:-1])

    def ends(levels: Array) -> Array:
        return law.ppf(np.stack([levels, np.where(levels < 1 - mass, levels + mass, 1)]))

    probes = law.ppf(_column(np.array([1e-12, 1, 0.2718, 0.5772]) * (1 - mass), law))
    probes = np.concatenate([probes, law.ppf(_column([0.1 * np.pi, 0.25 * np.pi], law))])
    is_whole = (probes == np.round(probes)).all(axis=0) & (np.abs(probes) < 2**52).all(axis=0)
    count = np.max(probes[1] - probes[0], initial=0) + 2
    if is_whole.all() and count <= max(LEVELS, ENUMERATED / max(np.size(is_whole), 1)):
        values = probes[0] + _column(np.arange(count), law)
        return _among(law, mass, values, values - 1)
    # A discrete law's widths are too coarse to narrow the bracket, and need fewer digits.
    levels, bits = (4, np.log2(count) + 4) if is_whole.all() else (LEVELS, 44)
    first = ends(_column(np.linspace(0, 1 - mass, levels + 1), law))
    best, step = np.argmin(first[1] - first[0], axis=0), (1 - mass) / levels
    low = np.where(is_whole, 0, np.maximum(best - 1, 0)) * step
    high = np.where(is_whole, levels, np.minimum(best + 1, levels)) * step
    fine, coarse = _at_best_level(law, mass, ends, low, high, bits), _pick(first, best)
    rounding = 1e-12 * np.abs(coarse).max(axis=0) * (best % levels > 0)
    found = np.where(fine[1] - fine[0] < coarse[1] - coarse[0] + rounding, fine, coarse)
    if not is_whole.any():
        return found
    offsets = _column(np.arange(-NEIGHBOURS, NEIGHBOURS + 1), law)
    values = np.sort(np.concatenate([fine[0] + offsets, coarse[0] + offsets]), axis=0)
    return np.where(is_whole, _among(law, mass, values, values - 1), found)
