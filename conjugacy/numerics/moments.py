"""Means and covariances that keep their digits far from zero, usually in one pass."""

import numpy as np

STRIP = 1 << 13  # the longest product that BLAS computes without waking threads of its own
_ONES = np.ones(STRIP)


def _long_dot(first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
    """The inner product of the last axes, a strip at a time. Without `second`, the sum."""
    rest = first.shape[-1] % STRIP
    whole = first.shape[-1] - rest
    total = np.vecdot(first[..., whole:], _ONES[:rest] if second is None else second[..., whole:])
    if not whole:
        return total
    shape = (*first.shape[:-1], whole // STRIP, STRIP)
    strips = _ONES if second is None else second[..., :whole].reshape(shape)
    return total + np.vecdot(first[..., :whole].reshape(shape), strips).sum(axis=-1)


def centred_moments(
    values: np.ndarray,
    shares: np.ndarray | None = None,
    origin: np.ndarray | None = None,
    slack: float = 30.0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the mean and the covariance of rows, from their residuals about an origin.

    If the origin proves to be far from the mean, a second pass is made about the mean.

    Parameters
    ----------
    values : array of shape (rows, ..., m)
        The rows, as floats.
    shares : array of shape (rows,), optional
        Weights that sum to 1. By default they are equal.
    origin : array of shape (..., m), optional
        A guess at the mean; by default the first row. Zeros save a pass over the values.
    slack : float
        How many variances the origin's squared error may be. Rounding grows by this factor.

    Returns
    -------
    origin, shift : arrays of shape (..., m)
        The mean is their sum. Apart, they hold more digits than one number does.
    covariance : array of shape (..., m, m)
        The weighted mean of the squared residuals, with no correction for bias.

    Examples
    --------
    >>> origin, shift, covariance = centred_moments(1e9 + np.array([[0.0], [1], [2], [3]]))
    >>> float(origin[0] + shift[0]), float(covariance[0, 0])
    (1000000001.5, 1.25)
    """
    if origin is None:
        origin = values[0] if len(values) else np.zeros(values.shape[1:])
    for is_last in (False, True):
        residual = values - origin if np.count_nonzero(origin) else values
        columns = residual.transpose(*range(1, values.ndim), 0)
        weighted, total = (columns, len(values)) if shares is None else (columns * shares, 1)
        is_row_major = weighted.strides[-1] > weighted.itemsize
        shift = (np.einsum("...i->...", weighted) if is_row_major else _long_dot(weighted)) / total
        is_scalar = values.shape[-1] == 1
        products = _long_dot(weighted, columns)[..., None] if is_scalar else weighted @ columns.mT
        covariance = products / total - shift[..., None] * shift[..., None, :]
        if is_last or (shift * shift <= slack * covariance.diagonal(0, -2, -1)).all():
            break
        origin = origin + shift
    return origin, shift, covariance
