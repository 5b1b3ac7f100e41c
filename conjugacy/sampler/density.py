"""The one thing that the sampler knows of its target."""

from collections.abc import Callable

import numpy as np

NUDGES = np.array([-3e-13, -1e-13, 1e-13, 3e-13])  # relative; a few hundred floats

type LogDensity = Callable[[np.ndarray], np.ndarray]
"""Unconstrained points (n, d) to their unnormalised log densities (n,)."""


def evaluate(log_density: LogDensity, points: np.ndarray) -> np.ndarray:
    """The log density at points (..., d), in one call. Whatever is not finite counts as -inf."""
    if points.size == 0:
        return np.empty(points.shape[:-1])
    with np.errstate(all="ignore"):  # far points overflow, and are meant to be rejected
        values = np.asarray(log_density(points.reshape(-1, points.shape[-1])), dtype=float)
    return np.where(np.isfinite(values), values, -np.inf).reshape(points.shape[:-1])


def is_noise(log_density: LogDensity, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whether each value is only what is left of huge terms that cancel, which a nudge changes."""
    nudged = evaluate(log_density, points * (1 + NUDGES[:, None, None]))
    return (np.abs(nudged - values) > 1).any(0)
