"""Batched linear algebra in which one bad matrix gives NaN and spoils no other."""

from collections.abc import Callable

import numpy as np


def _or_nan(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        flat = matrices.reshape(-1, *matrices.shape[-2:])
        if len(flat) == 1:
            return np.full(matrices.shape, np.nan)
        halves = [_or_nan(function, half) for half in np.array_split(flat, 2)]
        return np.concatenate(halves).reshape(matrices.shape)


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Lower factors of (..., d, d)."""
    return _or_nan(np.linalg.cholesky, matrices)


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Inverses of (..., d, d)."""
    return _or_nan(np.linalg.inv, matrices)


def log_determinant(matrices: np.ndarray) -> np.ndarray:
    """(..., d, d) to (..., 1, 1); NaN unless positive definite."""
    diagonal = np.diagonal(cholesky(matrices), axis1=-2, axis2=-1)
    return 2 * np.log(diagonal).sum(-1)[..., None, None]


def on_points(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Adapt a function that broadcasts over leading axes to arrays whose last axis is points."""

    def adapted(*arrays: np.ndarray) -> np.ndarray:
        rank = max(array.ndim for array in arrays)
        padded = (array[(None,) * (rank - array.ndim)] for array in arrays)
        return np.moveaxis(function(*(np.moveaxis(array, -1, 0) for array in padded)), 0, -1)

    return adapted
