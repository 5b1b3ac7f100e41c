"""A mixture's parameters, for one set or a batch, in the form that the passes read."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.mixtures.kernels import DIAGONAL, FULL, LINEAR, LOG_ZERO
from conjugacy.mixtures.rows import Floats
from conjugacy.numerics.matrices import cholesky as lower_cholesky


class Components:
    """K components, each of which gives a row the score log wₖ + log p(x | k).

    Build them with `diagonal`, `full` or `linear`. Arguments broadcast against each other, so a
    shared covariance needs no copies, and any leading axes make a batch of parameter sets.
    `log_weights`, (..., K), need not be normalised, and -inf switches a component off.

    Attributes: `batch`, the leading shape; `count`, K; `columns`; and `valid`, of shape `batch`,
    which is False for a set that defines no density (NaN, an infinite mean, a scale of 0).
    """

    def __init__(self, form: int, offsets: Floats, locations: Floats, factors: Floats) -> None:
        """Take (..., K), (..., K, columns) and (..., K, entries), as `kernels` describes them."""
        shape = np.broadcast_shapes(offsets.shape, locations.shape[:-1], factors.shape[:-1])
        if not shape or shape[-1] == 0:
            raise InvalidInputError(
                "A mixture's parameters need an axis of one or more components."
            )
        self.form = form
        self.batch, self.count, self.columns = shape[:-1], shape[-1], locations.shape[-1]
        self.sets = math.prod(self.batch)
        self.offsets = self._flattened(offsets[..., None])[..., 0]
        self.locations = self._flattened(locations)
        self.factors = self._flattened(factors)
        self.valid = (
            (self.offsets < np.inf).all(axis=1)
            & np.isfinite(self.locations).all(axis=(1, 2))
            & np.isfinite(self.factors).all(axis=(1, 2))
        ).reshape(self.batch)

    @property
    def variances(self) -> Floats:
        """Each column's variance given the columns before it, (sets, K, columns); 0 if linear."""
        if self.form == LINEAR:
            return np.zeros_like(self.locations)
        with np.errstate(all="ignore"):
            diagonal = self.factors[..., :: self.columns + 1 if self.form == FULL else 1]
            return np.minimum(0.5 / np.square(diagonal), 1e290)

    def _flattened(self, array: Floats) -> Floats:
        copy = np.empty((self.sets, self.count, array.shape[-1]))
        copy.reshape(*self.batch, *copy.shape[1:])[...] = array
        return copy

    @classmethod
    def diagonal(cls, log_weights: ArrayLike, means: ArrayLike, scales: ArrayLike) -> Self:
        """Normal components with independent columns.

        `means` and the standard deviations `scales` are (..., K, columns), with the last axis
        present even for one column.
        """
        means, scales = np.broadcast_arrays(_floats(means, 1), _floats(scales, 0))
        with np.errstate(all="ignore"):
            factors = 1 / scales
            return cls._gaussian(DIAGONAL, log_weights, means, factors, factors)

    @classmethod
    def full(
        cls,
        log_weights: ArrayLike,
        means: ArrayLike,
        *,
        covariances: ArrayLike | None = None,
        precisions: ArrayLike | None = None,
        cholesky: ArrayLike | None = None,
        factors: ArrayLike | None = None,
    ) -> Self:
        """Multivariate Normal components, with `means` of shape (..., K, columns).

        Give one of these, as (..., K, columns, columns): `covariances`; `precisions`; `cholesky`,
        lower triangular L with covariance LL'; or `factors`, upper triangular U with precision
        UU'. The last costs nothing to convert.
        """
        means = _floats(means, 1)
        given = [each for each in (covariances, precisions, cholesky, factors) if each is not None]
        if len(given) != 1:
            raise InvalidInputError("Give one of covariances, precisions, cholesky and factors.")
        matrices, columns = _floats(given[0], 2), means.shape[-1]
        if matrices.shape[-2:] != (columns, columns):
            raise InvalidInputError(
                f"Means of {columns} columns need {columns} by {columns} matrices, but got "
                f"shape {matrices.shape}."
            )
        with np.errstate(all="ignore"):
            if covariances is not None:
                matrices = factors_of_cholesky(lower_cholesky(matrices))
            elif precisions is not None:
                matrices = factors_of_precisions(matrices)
            elif cholesky is not None:
                matrices = factors_of_cholesky(np.tril(matrices))
            entries = matrices.reshape(*matrices.shape[:-2], columns * columns)
            return cls._gaussian(FULL, log_weights, means, entries, entries[..., :: columns + 1])

    @classmethod
    def _gaussian(
        cls, form: int, log_weights: ArrayLike, means: Floats, factors: Floats, diagonal: Floats
    ) -> Self:
        log_heights = np.log(diagonal / math.sqrt(2 * math.pi)).sum(axis=-1)
        return cls(form, _floats(log_weights, 0) + log_heights, means, factors * math.sqrt(0.5))

    @classmethod
    def linear(cls, log_weights: ArrayLike, natural: ArrayLike, log_normalizers: ArrayLike) -> Self:
        """Components of any exponential family, scoring log wₖ + ηₖ · t(x) - aₖ.

        The rows hold t(x). `natural` is (..., K, columns) and `log_normalizers` is (..., K). The
        base measure is the same under every component, so adding Σ log h(x) is left to the caller.

        η may be -inf where its statistic is never negative, and then rules out rows in which
        that statistic is positive. So a Poisson rate of 0 is a point mass at zero, and Bernoulli
        probabilities may be 0 or 1 with t = (x, 1 - x) and η = (log p, log(1 - p)).
        """
        with np.errstate(invalid="ignore"):
            offsets = _floats(log_weights, 0) - _floats(log_normalizers, 0)
        return cls(LINEAR, offsets, np.maximum(_floats(natural, 1), LOG_ZERO), np.empty(0))


def _floats(values: ArrayLike, axes: int) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim < axes:
        raise InvalidInputError(f"Expected at least {axes} axes, but got shape {array.shape}.")
    return array


def factors_of_cholesky(lower: Floats) -> Floats:
    """U = inv(L'), so that UU' is the precision. NaN where L has a diagonal entry of 0 or less."""
    usable = (np.diagonal(lower, axis1=-2, axis2=-1) > 0).all(axis=-1)[..., None, None]
    # An upper triangular matrix is inverted without pivoting, whatever the scales of its columns.
    inverse = np.linalg.inv(np.where(usable, lower.mT, np.eye(lower.shape[-1])))
    return np.where(usable, inverse, np.nan)


def factors_of_precisions(precisions: Floats) -> Floats:
    """Upper triangular U with UU' equal to each precision."""
    return lower_cholesky(precisions[..., ::-1, ::-1])[..., ::-1, ::-1]
