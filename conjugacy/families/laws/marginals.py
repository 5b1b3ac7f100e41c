"""Laws that arise as posteriors and marginals, and are not fitted as exponential families."""

from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, Shape, as_floats, choose, quiet
from conjugacy.families.law import Law, restrict
from conjugacy.families.special import log_gamma_draws
from conjugacy.families.support import NONNEGATIVE, POSITIVE, REAL, UNIT


class Pareto(Law):
    """A power law, with density proportional to x^(-α-1) for x ≥ m.

    Parameters
    ----------
    alpha : array
        The index of the tail. Only moments of a lower order exist.
    m : array
        The least value.

    Examples
    --------
    >>> cj.families.Pareto(2, 1).cdf(2)
    0.75
    """

    domains = MappingProxyType({"alpha": POSITIVE, "m": POSITIVE})
    alpha: Array
    m: Array

    def __init__(self, alpha: ArrayLike, m: ArrayLike) -> None:
        self._bind(alpha, m)

    def log_normalizer(self) -> Array:
        """log ∫ x^(-α-1) dx from m."""
        return -np.log(self.alpha) - self.alpha * np.log(self.m)

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        inside = np.log(self.alpha / x) - self.alpha * np.log(x / self.m)
        return restrict(inside, x - self.m, NONNEGATIVE)

    @quiet
    def mean(self) -> Array:
        return choose(self.alpha > 1, self.alpha * self.m / (self.alpha - 1), np.inf)

    @quiet
    def var(self) -> Array:
        return choose(self.alpha > 2, self.mean() ** 2 / (self.alpha * (self.alpha - 2)), np.inf)

    def cdf(self, x: ArrayLike) -> Array:
        return -np.expm1(-self.alpha * np.log(np.maximum(as_floats(x, "x") / self.m, 1)))

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        q = as_floats(q, "q")
        return choose(UNIT.contains(q), self.m * np.exp(-np.log1p(-q) / self.alpha), np.nan)

    def _scipy(self, stats: Any) -> Any:
        return stats.pareto(self.alpha, scale=self.m)


class StudentT(Law):
    """Student's t distribution, moved and scaled.

    Parameters
    ----------
    nu : array
        The degrees of freedom.
    mu, sigma : arrays
        The location and the scale.

    Examples
    --------
    >>> cj.families.StudentT(4, mu=1).var()
    2.0
    """

    domains = MappingProxyType({"nu": POSITIVE, "mu": REAL, "sigma": POSITIVE})
    nu: Array
    mu: Array
    sigma: Array

    def __init__(self, nu: ArrayLike, mu: ArrayLike = 0.0, sigma: ArrayLike = 1.0) -> None:
        self._bind(nu, mu, sigma)

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        score = (self._as_value(x) - self.mu) / self.sigma
        peak = np.log(special.poch(self.nu / 2, 0.5) / np.sqrt(np.pi * self.nu) / self.sigma)
        return peak - (self.nu + 1) / 2 * np.log1p(score**2 / self.nu)

    def mean(self) -> Array:
        return choose(self.nu > 1, self.mu, np.nan)

    @quiet
    def var(self) -> Array:
        without = np.where(self.nu > 1, np.inf, np.nan)
        return choose(self.nu > 2, self.sigma**2 * self.nu / (self.nu - 2), without)

    def cdf(self, x: ArrayLike) -> Array:
        return special.stdtr(self.nu, (as_floats(x, "x") - self.mu) / self.sigma)

    def ppf(self, q: ArrayLike) -> Array:
        q = as_floats(q, "q")
        return self.mu + self.sigma * choose(q == 0, -np.inf, special.stdtrit(self.nu, q))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.mu + self.sigma * rng.standard_t(self.nu, shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.t(self.nu, self.mu, self.sigma)


class GeneralizedGamma(Law):
    """A positive x of which a power is Gamma, as a scale is when its precision is Gamma.

    Parameters
    ----------
    alpha, beta : arrays
        The shape and the rate of x**power.
    power : array
        It may be negative, but not 0.

    Examples
    --------
    >>> cj.families.GeneralizedGamma(1, 1, power=2).mean()
    0.8862
    """

    domains = MappingProxyType({"alpha": POSITIVE, "beta": POSITIVE, "power": REAL})
    alpha: Array
    beta: Array
    power: Array

    def __init__(self, alpha: ArrayLike, beta: ArrayLike, power: ArrayLike) -> None:
        self._bind(alpha, beta, power)
        if np.any(self.power == 0):
            raise InvalidInputError("GeneralizedGamma's power must not be 0.")

    def log_normalizer(self) -> Array:
        """log ∫ x^(α · power - 1) exp(-β x^power) dx."""
        of_gamma = special.gammaln(self.alpha) - self.alpha * np.log(self.beta)
        return of_gamma - np.log(np.abs(self.power))

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        decay = self.beta * np.abs(x) ** self.power
        kernel = special.xlogy(self.alpha * self.power - 1, x) - decay
        kernel = np.where(np.isinf(decay), -np.inf, kernel)
        return restrict(kernel - self.log_normalizer(), x, NONNEGATIVE)

    @quiet
    def mean(self) -> Array:
        step = 1 / self.power
        mean = special.poch(self.alpha, step) * self.beta**-step
        return choose(self.alpha + step > 0, mean, np.inf)

    @quiet
    def var(self) -> Array:
        # log(E x² / (E x)²) is a second difference of log Γ, which cancels for a large alpha.
        alpha, step = self.alpha, 1 / self.power
        direct = np.log(special.poch(alpha + step, step) / special.poch(alpha, step))
        series = sum(special.zeta(2 * j, alpha + step) * step ** (2 * j) / j for j in (1, 2, 3))
        excess = np.expm1(np.where(alpha > 300 * np.abs(step), series, direct))
        return choose(alpha + 2 * step > 0, self.mean() ** 2 * excess, np.inf)

    @quiet
    def cdf(self, x: ArrayLike) -> Array:
        scaled = self.beta * np.abs(np.maximum(as_floats(x, "x"), 0)) ** self.power
        rising, falling = special.gammainc, special.gammaincc
        return choose(self.power > 0, rising(self.alpha, scaled), falling(self.alpha, scaled))

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        rising, falling = special.gammaincinv, special.gammainccinv
        scaled = choose(self.power > 0, rising(self.alpha, q), falling(self.alpha, q))
        return (scaled / self.beta) ** (1 / self.power)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.exp((log_gamma_draws(self.alpha, shape, rng) - np.log(self.beta)) / self.power)

    def _scipy(self, stats: Any) -> Any:
        return stats.gengamma(self.alpha, self.power, scale=self.beta ** (-1 / self.power))
