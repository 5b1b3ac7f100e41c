"""The Normal family, its exponential and its multivariate form."""

from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.families.arrays import (
    Array,
    Shape,
    as_floats,
    bordered,
    diagonal,
    invert,
    invert_triangle,
    join,
    outer,
    pack,
    pack_precision,
    pair_products,
    quiet,
    side_of,
    stack,
    symmetric_2x2,
    unbroadcast,
    unpack,
    unpack_precision,
)
from conjugacy.families.moments import Covariance
from conjugacy.families.named import Named, register, require_interior
from conjugacy.families.special import LOG_2PI, log_gap
from conjugacy.families.support import POSITIVE, REAL, PositiveDefinite, Vectors
from conjugacy.numerics.matrices import cholesky

SINGULAR = 1e-13  # an eigenvalue of a correlation matrix below this is rounding error


class LocationScale(Named):
    """What Normal and LogNormal share: `_coordinates` of x is Normal(mu, sigma)."""

    domains = MappingProxyType({"mu": REAL, "sigma": POSITIVE})
    moments = Covariance()
    n_statistics = 2
    mu: Array
    sigma: Array

    def __init__(self, mu: ArrayLike, sigma: ArrayLike) -> None:
        self._bind(mu, sigma)

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        variance = -0.5 / eta[..., 1]
        return eta[..., 0] * variance, np.sqrt(variance)

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        require_interior(spread[..., 0], family, "the variance is zero")
        return centre[..., 0], np.sqrt(spread[..., 0])

    def _natural(self) -> Array:
        return stack(self.mu / self.sigma**2, -0.5 / self.sigma**2)

    @property
    def mean_parameters(self) -> Array:
        return stack(self.mu, self.mu**2 + self.sigma**2)

    def log_normalizer(self) -> Array:
        return (self.mu / self.sigma) ** 2 / 2 + np.log(self.sigma)

    def _covariance(self) -> Array:
        mu, variance = self.mu, self.sigma**2
        return symmetric_2x2(variance, 2 * mu * variance, (4 * mu**2 + 2 * variance) * variance)

    def _log_density(self, x: Array) -> Array:
        score = (self._coordinates(x, self)[..., 0] - self.mu) / self.sigma
        return self._log_base(x, self) - score**2 / 2 - np.log(self.sigma)

    def _entropy(self) -> Array:
        return 0.5 + np.log(self.sigma) - self._expected_log_base()

    def _kl(self, other: "LocationScale") -> Array:
        shift = (self.mu - other.mu) / other.sigma
        return (log_gap((self.sigma / other.sigma) ** 2) + shift**2) / 2

    def _estimator_variances(self) -> dict[str, Array]:
        return {"mu": self.sigma**2, "sigma": self.sigma**2 / 2}


@register
class Normal(LocationScale):
    """The Normal distribution, with t = (x, x²), η = (μ/σ², -1/2σ²) and h = 1/√2π.

    Parameters
    ----------
    mu : array
        The mean.
    sigma : array
        The standard deviation.

    Examples
    --------
    >>> cj.families.Normal.fit([1, 5])
    Normal(mu=3, sigma=2)
    """

    support = REAL

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return stack(x, x**2)

    @staticmethod
    def _log_base(x: Array, family: Any) -> Array:
        return -LOG_2PI / 2

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return x[..., None]

    def _expected_log_base(self) -> Array:
        return -LOG_2PI / 2

    def mean(self) -> Array:
        return self.mu.copy()

    def var(self) -> Array:
        return self.sigma**2

    def cdf(self, x: ArrayLike) -> Array:
        return special.ndtr((as_floats(x, "x") - self.mu) / self.sigma)

    def ppf(self, q: ArrayLike) -> Array:
        return self.mu + self.sigma * special.ndtri(q)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.mu + self.sigma * rng.standard_normal(shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.norm(self.mu, self.sigma)


@register
class LogNormal(LocationScale):
    """A positive x whose logarithm is Normal, with t = (log x, log² x) and h = 1/(x √2π).

    Parameters
    ----------
    mu, sigma : arrays
        The mean and the standard deviation of log x.

    Examples
    --------
    >>> cj.families.LogNormal(0, 1).mean()
    1.6487
    """

    support = POSITIVE

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return Normal._statistic(np.log(x), family)

    @staticmethod
    def _log_base(x: Array, family: Any) -> Array:
        return -LOG_2PI / 2 - np.log(x)

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return np.log(x)[..., None]

    @classmethod
    def _observe(cls, x: Array, family: Any) -> tuple[Array, Array]:
        log_x = np.log(x)
        return log_x[..., None], -LOG_2PI / 2 - log_x

    def _expected_log_base(self) -> Array:
        return -LOG_2PI / 2 - self.mu

    @quiet
    def mean(self) -> Array:
        return np.exp(self.mu + self.sigma**2 / 2)

    @quiet
    def var(self) -> Array:
        return np.expm1(self.sigma**2) * self.mean() ** 2

    @quiet
    def cdf(self, x: ArrayLike) -> Array:
        return special.ndtr((np.log(np.maximum(as_floats(x, "x"), 0)) - self.mu) / self.sigma)

    def ppf(self, q: ArrayLike) -> Array:
        return np.exp(self.mu + self.sigma * special.ndtri(q))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.lognormal(self.mu, self.sigma, shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.lognorm(self.sigma, scale=np.exp(self.mu))


@register
class MvNormal(Named):
    """The multivariate Normal distribution.

    The statistic t is x and then the lower triangle of x xᵀ. η is Σ⁻¹μ and then the coefficients of
    that triangle in -xᵀΣ⁻¹x / 2. The base is h = (2π)^(-d/2).

    Parameters
    ----------
    mu : array of shape (..., d)
        The mean.
    cov : array of shape (..., d, d)
        The covariance Σ, which is positive definite.

    Examples
    --------
    >>> cj.families.MvNormal([0, 1], [[4, 1], [1, 9]]).std()
    array([2., 3.])
    """

    domains = MappingProxyType({"mu": Vectors(REAL), "cov": PositiveDefinite()})
    fixed_names = ("dimension",)
    support = Vectors(REAL)
    moments = Covariance()
    mu: Array
    cov: Array

    def __init__(self, mu: ArrayLike, cov: ArrayLike) -> None:
        self._bind(mu, cov)

    def _event_shape(self) -> Shape:
        return self.mu.shape[-1:]

    @cached_property
    def _factor(self) -> Array:
        return cholesky(unbroadcast(self.cov, 2))

    @cached_property
    def _whitener(self) -> Array:
        return invert_triangle(self._factor)

    def _log_volume(self) -> Array:
        return np.broadcast_to(np.log(diagonal(self._factor)).sum(axis=-1), self.batch_shape)

    def _distance(self, x: Array) -> Array:
        """xᵀ Σ⁻¹ x."""
        whitened = _transform(self._whitener, x)
        return np.vecdot(whitened, whitened)

    @classmethod
    def _n_statistics(cls, family: Any) -> int:
        return family.dimension * (family.dimension + 3) // 2

    @staticmethod
    def _dimension(n_statistics: int) -> int:
        return side_of(n_statistics + 1) - 1

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return join(x, pack(outer(x, x)))

    @staticmethod
    def _log_base(x: Array, family: Any) -> Array:
        return -family.dimension * LOG_2PI / 2

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return np.asfortranarray(x) if x.ndim == 2 else x  # long inner loops

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        cov = invert(unpack_precision(eta[..., family.dimension :]))
        return np.matvec(cov, eta[..., : family.dimension]), cov

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        cov = unpack(spread)
        require_interior(diagonal(cov).min(axis=-1), family, "a column's variance is zero")
        scale = np.sqrt(diagonal(cov))
        least = np.linalg.eigvalsh(cov / outer(scale, scale))[..., 0]
        require_interior(
            np.where(np.abs(least) < SINGULAR, 0.0, least),
            family,
            "the covariance is singular, as with collinear columns or too few rows",
        )
        return centre, cov

    def _natural(self) -> Array:
        precision = self._whitener.mT @ self._whitener
        return join(np.matvec(precision, self.mu), pack_precision(precision))

    @property
    def mean_parameters(self) -> Array:
        return self.moments.combine(self.mu, pack(self.cov))

    def log_normalizer(self) -> Array:
        return self._distance(self.mu) / 2 + self._log_volume()

    def _covariance(self) -> Array:
        mu, cov, square = self.mu, self.cov, outer(self.mu, self.mu)
        i, j = np.tril_indices(self.dimension)
        cross = cov[..., i] * mu[..., None, j] + cov[..., j] * mu[..., None, i]
        return bordered(cov, cross, pair_products(cov, cov + square) + pair_products(square, cov))

    def _expected_log_base(self) -> Array:
        return -self.dimension * LOG_2PI / 2

    def _log_density(self, x: Array) -> Array:
        return self._expected_log_base() - self._distance(x - self.mu) / 2 - self._log_volume()

    def _entropy(self) -> Array:
        return self.dimension / 2 + self._log_volume() - self._expected_log_base()

    def _kl(self, other: "MvNormal") -> Array:
        trace = ((other._whitener @ self._factor) ** 2).sum(axis=(-2, -1))
        quadratic = trace + other._distance(self.mu - other.mu) - self.dimension
        return quadratic / 2 + other._log_volume() - self._log_volume()

    def _estimator_variances(self) -> dict[str, Array]:
        return {"mu": self.var(), "cov": self.cov**2 + outer(self.var(), self.var())}

    def mean(self) -> Array:
        return self.mu.copy()

    def var(self) -> Array:
        return diagonal(self.cov).copy()

    def marginal(self) -> Normal:
        return Normal(self.mu, self.std())

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.mu + _transform(self._factor, rng.standard_normal(shape + self.event_shape))

    def _scipy(self, stats: Any) -> Any:
        return stats.multivariate_normal(self.mu, self.cov)


def _transform(matrix: Array, vectors: Array) -> Array:
    """matrix · vector over a batch; one product of matrices when the matrix is shared."""
    if matrix.size == matrix.shape[-1] ** 2:
        return vectors @ matrix.reshape(matrix.shape[-2:]).T
    return np.matvec(matrix, vectors)
