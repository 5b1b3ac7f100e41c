"""Batched linear algebra in which one bad matrix gives NaN and spoils no other."""

from collections.abc import Callable

import numpy as np

SWEPT = 32  # up to this side, a batch with a bad matrix is factored a column at a time


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Factor a batch of symmetric matrices, of which only the lower triangles are read.

    Parameters
    ----------
    matrices : array of shape (..., d, d)

    Returns
    -------
    array of shape (..., d, d)
        The lower Cholesky factors. A factor is all NaN if its matrix is not finite and positive
        definite.

    Examples
    --------
    >>> cholesky(np.array([[[4.0]], [[-1.0]]])).ravel()
    array([ 2., nan])
    """
    try:
        factors = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # LAPACK refuses a whole batch for one matrix
        side = matrices.shape[-1]
        if side > SWEPT or matrices.size == side**2:
            return _by_halves(cholesky, matrices)
        factors = np.zeros(matrices.shape)
        with np.errstate(all="ignore"):
            for j in range(side):
                column = matrices[..., j:, j] - np.matvec(factors[..., j:, :j], factors[..., j, :j])
                factors[..., j:, j] = column / np.sqrt(column[..., :1])
    finite = np.isfinite(factors.diagonal(0, -2, -1))  # a bad entry spoils its row's last one
    if not finite.all():
        factors[~finite.all(axis=-1)] = np.nan
    return factors


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Invert a batch of matrices (..., d, d). A singular matrix gives all NaN."""
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        return _by_halves(inverse, matrices)


def _by_halves(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    if len(flat) == 1:
        return np.full(matrices.shape, np.nan)
    return np.concatenate(list(map(function, np.array_split(flat, 2)))).reshape(matrices.shape)


def log_determinant(matrices: np.ndarray) -> np.ndarray:
    """Compute log det of (..., d, d), as (..., 1, 1). It is NaN unless positive definite."""
    diagonal = np.diagonal(cholesky(matrices), axis1=-2, axis2=-1)
    return 2 * np.log(diagonal).sum(-1)[..., None, None]


def on_points(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Adapt a function that broadcasts over leading axes to arrays whose last axis is points."""

    def adapted(*arrays: np.ndarray) -> np.ndarray:
        rank = max(array.ndim for array in arrays)
        padded = (array[(None,) * (rank - array.ndim)] for array in arrays)
        return np.moveaxis(function(*(np.moveaxis(array, -1, 0) for array in padded)), 0, -1)

    return adapted
