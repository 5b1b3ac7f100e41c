"""Families on the positive numbers."""

from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.families.arrays import Array, Shape, as_floats, choose, quiet, stack, symmetric_2x2
from conjugacy.families.moments import LogGap
from conjugacy.families.named import Named, register, require_interior
from conjugacy.families.special import (
    LOG_2PI,
    digamma_gap,
    log_gap,
    solve_positive,
    stirling_error,
    trigamma,
    trigamma_gap,
)
from conjugacy.families.support import NONNEGATIVE, POSITIVE


@quiet
def log_density_of_log(alpha: Array, scaled: Array) -> Array:
    """log(yᵅ e⁻ʸ / Γ(α)) at y = `scaled`, taken about its mode so that a large α is safe."""
    peak = (np.log(alpha) - LOG_2PI) / 2 - stirling_error(alpha)
    return choose(np.isinf(scaled), -np.inf, peak - alpha * log_gap(scaled / alpha))


class ShapeRate(Named):
    """What Gamma and InverseGamma share: x to the power `sign` is Gamma(alpha, rate beta)."""

    domains = MappingProxyType({"alpha": POSITIVE, "beta": POSITIVE})
    interior = POSITIVE
    n_statistics = 2
    sign: int
    alpha: Array
    beta: Array

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._bind(alpha, beta)

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        gap = spread[..., 0]
        require_interior(gap, family, "all the values are equal")

        def step(alpha: Array) -> Array:
            own = digamma_gap(alpha)
            return np.log(own / gap) * own / trigamma_gap(alpha)

        alpha = solve_positive(step, (1 + np.sqrt(1 + 4 * gap / 3)) / (4 * gap), "a Gamma's shape")
        return alpha, alpha / centre[..., 0]

    def _natural(self) -> Array:
        return stack(self.sign * self.alpha - 1, -self.beta)

    def _expected_log(self) -> Array:
        return self.sign * (special.digamma(self.alpha) - np.log(self.beta))

    @property
    def mean_parameters(self) -> Array:
        return stack(self._expected_log(), self.alpha / self.beta)

    def log_normalizer(self) -> Array:
        return special.gammaln(self.alpha) - self.alpha * np.log(self.beta)

    def _covariance(self) -> Array:
        return symmetric_2x2(trigamma(self.alpha), self.sign / self.beta, self.alpha / self.beta**2)

    def _log_density(self, x: Array) -> Array:
        alpha, log_x, scaled = self.alpha, np.log(x), self.beta * x**self.sign
        plain = special.xlogy(self.sign * alpha - 1, x) - scaled - self.log_normalizer()
        centred = log_density_of_log(alpha, scaled) - log_x
        return np.where((alpha > 100) & (scaled > 1e-200), centred, plain)

    def _entropy(self) -> Array:
        alpha = self.alpha
        of_log = alpha * digamma_gap(alpha) + (LOG_2PI - np.log(alpha)) / 2 + stirling_error(alpha)
        return of_log + self._expected_log()

    def _kl(self, other: "ShapeRate") -> Array:
        alpha, ratio = self.alpha, other.alpha / self.alpha
        shapes = stirling_error(other.alpha) - stirling_error(alpha) - np.log(ratio) / 2
        means = other.alpha * log_gap(other.beta / self.beta / ratio)
        return shapes + means + (other.alpha - alpha) * digamma_gap(alpha)

    def _estimator_variances(self) -> dict[str, Array]:
        excess = trigamma_gap(self.alpha)
        return {"alpha": self.alpha / excess, "beta": self.beta**2 * trigamma(self.alpha) / excess}


@register
class Gamma(ShapeRate):
    """The Gamma distribution, with t = (log x, x) and η = (α - 1, -β).

    Parameters
    ----------
    alpha : array
        The shape.
    beta : array
        The rate, so that the mean is alpha / beta.

    Examples
    --------
    >>> cj.families.Gamma(6, 2).mean()
    3.0
    """

    support = NONNEGATIVE
    moments = LogGap()
    sign = 1

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return stack(np.log(x), x)

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return x[..., None]

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return eta[..., 0] + 1, -eta[..., 1]

    def mean(self) -> Array:
        return self.alpha / self.beta

    def var(self) -> Array:
        return self.alpha / self.beta**2

    def cdf(self, x: ArrayLike) -> Array:
        return special.gammainc(self.alpha, self.beta * np.maximum(as_floats(x, "x"), 0))

    def ppf(self, q: ArrayLike) -> Array:
        return special.gammaincinv(self.alpha, q) / self.beta

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.standard_gamma(self.alpha, shape) / self.beta

    def _scipy(self, stats: Any) -> Any:
        return stats.gamma(self.alpha, scale=1 / self.beta)


@register
class InverseGamma(ShapeRate):
    """A positive x whose reciprocal is Gamma, with t = (log x, 1/x) and η = (-α - 1, -β).

    Parameters
    ----------
    alpha : array
        The shape.
    beta : array
        The scale, which is the rate of 1/x.

    Examples
    --------
    >>> cj.families.InverseGamma(3, 4).mean()
    2.0
    """

    support = POSITIVE
    moments = LogGap(-1)
    sign = -1

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return stack(np.log(x), 1 / x)

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return 1 / x[..., None]

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return -eta[..., 0] - 1, -eta[..., 1]

    @quiet
    def mean(self) -> Array:
        return choose(self.alpha > 1, self.beta / (self.alpha - 1), np.inf)

    @quiet
    def var(self) -> Array:
        return choose(self.alpha > 2, self.mean() ** 2 / (self.alpha - 2), np.inf)

    @quiet
    def cdf(self, x: ArrayLike) -> Array:
        return special.gammaincc(self.alpha, self.beta / np.abs(np.maximum(as_floats(x, "x"), 0)))

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        return self.beta / special.gammainccinv(self.alpha, q)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.beta / rng.standard_gamma(self.alpha, shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.invgamma(self.alpha, scale=self.beta)


@register
class Exponential(Named):
    """A waiting time, with t = x and η = -λ.

    Parameters
    ----------
    lam : array
        The rate, so that the mean is 1 / lam.

    Examples
    --------
    >>> cj.families.Exponential.fit([1, 3])
    Exponential(lam=0.5)
    """

    domains = MappingProxyType({"lam": POSITIVE})
    support = NONNEGATIVE
    lam: Array

    def __init__(self, lam: ArrayLike) -> None:
        self._bind(lam)

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return x[..., None]

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return (-eta[..., 0],)

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        require_interior(centre[..., 0], family, "all the values are 0")
        return (1 / centre[..., 0],)

    def _natural(self) -> Array:
        return stack(-self.lam)

    @property
    def mean_parameters(self) -> Array:
        return stack(self.mean())

    def log_normalizer(self) -> Array:
        return -np.log(self.lam)

    def _covariance(self) -> Array:
        return self.var()[..., None, None]

    def _estimator_variances(self) -> dict[str, Array]:
        return {"lam": self.lam**2}

    def _log_density(self, x: Array) -> Array:
        return np.log(self.lam) - self.lam * x

    def mean(self) -> Array:
        return 1 / self.lam

    def var(self) -> Array:
        return self.lam**-2

    def cdf(self, x: ArrayLike) -> Array:
        return -np.expm1(-self.lam * np.maximum(as_floats(x, "x"), 0))

    def ppf(self, q: ArrayLike) -> Array:
        return special.gammaincinv(1, q) / self.lam

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.standard_exponential(shape) / self.lam

    def _scipy(self, stats: Any) -> Any:
        return stats.expon(scale=1 / self.lam)
