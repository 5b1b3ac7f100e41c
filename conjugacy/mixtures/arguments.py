"""Checks of the estimator's array arguments, and the prior that they describe."""

from typing import Any

import numpy as np

from conjugacy.errors import BoundaryError, ImproperError, InvalidInputError
from conjugacy.mixtures.covariances import CovarianceLayout
from conjugacy.mixtures.fitting import Source, pooled_statistics
from conjugacy.mixtures.rows import Floats
from conjugacy.mixtures.updates import Hyperparameters
from conjugacy.numerics.matrices import cholesky

_SUM_TOLERANCE = 1e-6  # float32 weights sum to 1 no better than this
_SYMMETRY_TOLERANCE = 1e-5  # of a correlation


def finite_array(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    """A float64 copy of an argument that must have this shape."""
    array = np.array(value, dtype=np.float64)
    if array.shape != shape:
        raise InvalidInputError(f"{name} should have shape {shape}, but has shape {array.shape}.")
    if not np.isfinite(array).all():
        raise InvalidInputError(f"{name} holds NaN or an infinite value.")
    return array


def probabilities(name: str, value: Any, count: int) -> Floats:
    """`count` numbers of at least 0 that sum to 1."""
    array = finite_array(name, value, (count,))
    if array.min() < 0 or abs(array.sum() - 1) > _SUM_TOLERANCE:
        raise InvalidInputError(f"{name} should be at least 0 and sum to 1, but is {array}.")
    return array / array.sum()


def positive_blocks(
    name: str, value: Any, shape: tuple[int, ...], layout: CovarianceLayout
) -> Floats:
    """Covariances or precisions, given in `shape`, as the layout's blocks."""
    blocks = finite_array(name, value, shape).reshape(-1, *layout.shape[1:])
    if np.isfinite(cholesky(blocks)).all():
        scales = np.sqrt(blocks.diagonal(axis1=-2, axis2=-1))[..., None]
        if (abs(blocks - blocks.mT) <= _SYMMETRY_TOLERANCE * scales * scales.mT).all():
            return (blocks + blocks.mT) / 2
    demand = "positive" if layout.size == 1 else "symmetric and positive definite"
    raise InvalidInputError(f"{name} should be {demand}.")


def prior_of(estimator: Any, rows: Source, layout: CovarianceLayout) -> Hyperparameters:
    """The estimator's `*_prior` arguments, with defaults taken from the rows."""
    concentration = estimator.weight_concentration_prior
    if concentration is None:
        concentration = 1.0 if estimator.method == "map" else 1 / layout.count
    if estimator.method == "map" and concentration < 1 and layout.count > 1:
        raise BoundaryError(
            "With weight_concentration_prior below 1 the posterior density is infinite where a "
            "weight is 0, so it has no mode. Use 1 or more, or method='variational'."
        )
    degrees = estimator.degrees_of_freedom_prior or layout.columns
    if degrees <= layout.size - 1:
        raise ImproperError(
            f"degrees_of_freedom_prior should exceed {layout.size - 1}, but is {degrees}."
        )

    pooled = pooled_statistics(rows, layout.scatter)
    mean = pooled.means[0]
    if estimator.mean_prior is not None:
        mean = finite_array("mean_prior", estimator.mean_prior, (layout.columns,))
    if estimator.covariance_prior is not None:
        shape = layout.one_component_shape
        scale = positive_blocks("covariance_prior", estimator.covariance_prior, shape, layout)
    else:
        scale = layout.pool(layout.split(pooled.scatter)) / layout.pool_counts(pooled.counts)
        scale += estimator.reg_covar * layout.identity
        if estimator.covariances is None and np.isnan(cholesky(scale)).any():
            raise ImproperError(
                "The default covariance_prior is the rows' covariance, which is singular. "
                "Give covariance_prior, or raise reg_covar."
            )
    return Hyperparameters(
        np.full(layout.count, float(concentration)),
        mean,
        np.array(float(estimator.mean_precision_prior or 1.0)),
        np.full((1, 1, 1, 1), float(degrees)),
        scale,
    )
