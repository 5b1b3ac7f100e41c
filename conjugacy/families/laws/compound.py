"""Continuous laws of an observation whose parameter has been integrated out."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.families.arrays import (
    Array,
    Shape,
    as_floats,
    choose,
    diagonal,
    invert_triangle,
    quiet,
)
from conjugacy.families.law import Law, restrict
from conjugacy.families.laws.marginals import GeneralizedGamma, StudentT
from conjugacy.families.special import invert_cdf, log_gamma_draws
from conjugacy.families.support import (
    NONNEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    PositiveDefinite,
    Vectors,
)
from conjugacy.numerics.matrices import cholesky


class BetaPrime(Law):
    """x such that (x / scale)**power is a Gamma(alpha) divided by a Gamma(beta).

    With alpha = 1 it is Burr's law, and Lomax's if the power is 1 too.
    """

    domains = MappingProxyType(dict.fromkeys(("alpha", "beta", "scale", "power"), POSITIVE))
    alpha: Array
    beta: Array
    scale: Array
    power: Array

    def __init__(
        self, alpha: ArrayLike, beta: ArrayLike, scale: ArrayLike = 1.0, power: ArrayLike = 1.0
    ) -> None:
        self._bind(alpha, beta, scale, power)

    @quiet
    def _log_odds(self, x: ArrayLike) -> Array:
        return self.power * np.log(np.maximum(as_floats(x, "x"), 0) / self.scale)

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        rise = special.xlogy(self.alpha * self.power - 1, x / self.scale)
        kernel = rise + (self.alpha + self.beta) * special.log_expit(-self._log_odds(x))
        constant = np.log(self.power / self.scale) - special.betaln(self.alpha, self.beta)
        return restrict(kernel + constant, x, NONNEGATIVE)

    def _factors(self) -> tuple[Law, Law]:
        """Two independent laws whose product is x / scale."""
        return (
            GeneralizedGamma(self.alpha, 1.0, self.power),
            GeneralizedGamma(self.beta, 1.0, -self.power),
        )

    def mean(self) -> Array:
        above, below = self._factors()
        return self.scale * above.mean() * below.mean()

    def var(self) -> Array:
        above, below = self._factors()
        spread = below.var() * (above.var() + above.mean() ** 2) + above.var() * below.mean() ** 2
        return self.scale**2 * spread

    def cdf(self, x: ArrayLike) -> Array:
        odds = self._log_odds(x)
        low = special.betainc(self.alpha, self.beta, special.expit(odds))
        return choose(odds < 0, low, special.betaincc(self.beta, self.alpha, special.expit(-odds)))

    @quiet
    def logsf(self, x: ArrayLike) -> Array:
        """log P(element > x)."""
        if np.all(self.alpha == 1):
            return self.beta * special.log_expit(-self._log_odds(x))
        return np.log(BetaPrime(self.beta, self.alpha).cdf(np.exp(-self._log_odds(x))))

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        share = special.betaincinv(self.alpha, self.beta, q)
        rest = special.betainccinv(self.beta, self.alpha, q)
        return self.scale * (share / rest) ** (1 / self.power)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        odds = log_gamma_draws(self.alpha, shape, rng) - log_gamma_draws(self.beta, shape, rng)
        return self.scale * np.exp(odds / self.power)

    def _scipy(self, stats: Any) -> Any:
        if np.all(self.power == 1):
            if np.all(self.alpha == 1):
                return stats.lomax(self.beta, scale=self.scale)
            return stats.betaprime(self.alpha, self.beta, scale=self.scale)
        if np.all(self.alpha == 1):
            return stats.burr12(self.power, self.beta, scale=self.scale)
        return super()._scipy(stats)


class DoubleLomax(Law):
    """mu ± a Lomax(alpha, scale): a Laplace whose inverse scale is Gamma."""

    domains = MappingProxyType({"alpha": POSITIVE, "mu": REAL, "scale": POSITIVE})
    alpha: Array
    mu: Array
    scale: Array

    def __init__(self, alpha: ArrayLike, mu: ArrayLike, scale: ArrayLike) -> None:
        self._bind(alpha, mu, scale)

    def _decay(self, x: ArrayLike) -> Array:
        return np.log1p(np.abs(as_floats(x, "x") - self.mu) / self.scale)

    def logpdf(self, x: ArrayLike) -> Array:
        return np.log(self.alpha / self.scale / 2) - (self.alpha + 1) * self._decay(x)

    def mean(self) -> Array:
        return choose(self.alpha > 1, self.mu, np.nan)

    @quiet
    def var(self) -> Array:
        variance = 2 * self.scale**2 / ((self.alpha - 1) * (self.alpha - 2))
        return choose(self.alpha > 2, variance, np.where(self.alpha > 1, np.inf, np.nan))

    def cdf(self, x: ArrayLike) -> Array:
        tail = np.exp(-self.alpha * self._decay(x)) / 2
        return choose(as_floats(x, "x") < self.mu, tail, 1 - tail)

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        q = as_floats(q, "q")
        distance = self.scale * np.expm1(-np.log(2 * np.minimum(q, 1 - q)) / self.alpha)
        return self.mu + np.sign(q - 0.5) * distance


class UniformPareto(Law):
    """Uniform(0, θ) for θ ~ Pareto(alpha, m): level up to m, and a power law beyond."""

    domains = MappingProxyType({"alpha": POSITIVE, "m": POSITIVE})
    alpha: Array
    m: Array

    def __init__(self, alpha: ArrayLike, m: ArrayLike) -> None:
        self._bind(alpha, m)

    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        decay = (self.alpha + 1) * np.log(np.maximum(x / self.m, 1))
        return restrict(-np.log1p(1 / self.alpha) - np.log(self.m) - decay, x, NONNEGATIVE)

    @quiet
    def mean(self) -> Array:
        return choose(self.alpha > 1, self.m * self.alpha / (2 * self.alpha - 2), np.inf)

    @quiet
    def var(self) -> Array:
        square = self.m**2 * self.alpha / (3 * self.alpha - 6)
        return choose(self.alpha > 2, square - self.mean() ** 2, np.inf)

    @quiet
    def cdf(self, x: ArrayLike) -> Array:
        ratio = np.maximum(as_floats(x, "x") / self.m, 0)
        beyond = self.alpha - np.expm1(-self.alpha * np.log(ratio))
        return choose(ratio <= 1, self.alpha * ratio, beyond) / (self.alpha + 1)

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        q = as_floats(q, "q")
        level, tail = q * (1 + 1 / self.alpha), ((1 - q) * (self.alpha + 1)) ** (-1 / self.alpha)
        return choose(UNIT.contains(q), self.m * np.where(level <= 1, level, tail), np.nan)


class VonMisesSum(Law):
    """VonMises(θ, kappa) for θ ~ VonMises(mu, kappa_mu), as an angle in [-π, π]."""

    domains = MappingProxyType({"mu": REAL, "kappa": NONNEGATIVE, "kappa_mu": NONNEGATIVE})
    mu: Array
    kappa: Array
    kappa_mu: Array

    def __init__(self, mu: ArrayLike, kappa: ArrayLike, kappa_mu: ArrayLike) -> None:
        self._bind(mu, kappa, kappa_mu)

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        total = self.kappa + self.kappa_mu
        turn = 4 * self.kappa * self.kappa_mu * np.sin((self._as_value(x) - self.mu) / 2) ** 2
        length = np.sqrt(np.maximum(total**2 - turn, 0))
        scaled = special.i0e(length) / special.i0e(self.kappa) / special.i0e(self.kappa_mu)
        return np.log(scaled / (2 * np.pi)) - np.where(total > 0, turn / (length + total), 0)

    def _harmonics(self) -> Iterator[tuple[int, Array]]:
        """k and E cos k(x - mu), while they matter."""
        for k in range(1, 20 + int(9 * np.sqrt(np.minimum(self.kappa, self.kappa_mu).max()))):
            ratios = [special.ive(k, c) / special.i0e(c) for c in (self.kappa, self.kappa_mu)]
            yield k, np.nan_to_num(ratios[0], nan=1) * np.nan_to_num(ratios[1], nan=1)

    def mean(self) -> Array:
        return sum(-2 * (-1) ** k * c * np.sin(k * self.mu) / k for k, c in self._harmonics())

    def var(self) -> Array:
        series = sum(4 * (-1) ** k * c * np.cos(k * self.mu) / k**2 for k, c in self._harmonics())
        return np.pi**2 / 3 + series - self.mean() ** 2

    def _cumulative(self, x: Array, harmonics: Any) -> Array:
        waves = sum(
            c / k * (np.sin(k * (x - self.mu)) + (-1) ** k * np.sin(k * self.mu))
            for k, c in harmonics
        )
        return np.clip(0.5 + (x / 2 + waves) / np.pi, 0, 1)

    def cdf(self, x: ArrayLike) -> Array:
        return self._cumulative(np.clip(as_floats(x, "x"), -np.pi, np.pi), self._harmonics())

    def ppf(self, q: ArrayLike) -> Array:
        harmonics, end = list(self._harmonics()), np.full(self.shape, np.pi)
        return invert_cdf(lambda x: self._cumulative(x, harmonics), as_floats(q, "q"), -end, end)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.vonmises(rng.vonmises(self.mu, self.kappa_mu, shape), self.kappa)


class MvStudentT(Law):
    """mu + a Normal of covariance `scale`, divided by the root of a Gamma(nu / 2, nu / 2)."""

    domains = MappingProxyType({"nu": POSITIVE, "mu": Vectors(REAL), "scale": PositiveDefinite()})
    nu: Array
    mu: Array
    scale: Array

    def __init__(self, nu: ArrayLike, mu: ArrayLike, scale: ArrayLike) -> None:
        self._bind(nu, mu, scale)

    def _event_shape(self) -> Shape:
        return self.mu.shape[-1:]

    def logpdf(self, x: ArrayLike) -> Array:
        root, half = cholesky(self.scale), self.event_shape[0] / 2
        distance = np.square(np.matvec(invert_triangle(root), self._as_value(x) - self.mu)).sum(-1)
        peak = special.gammaln(half) - special.betaln(self.nu / 2, half)
        volume = half * np.log(np.pi * self.nu) + np.log(diagonal(root)).sum(-1)
        return peak - volume - (self.nu / 2 + half) * np.log1p(distance / self.nu)

    def marginal(self) -> StudentT:
        return StudentT(np.expand_dims(self.nu, -1), self.mu, np.sqrt(diagonal(self.scale)))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        normal = np.matvec(cholesky(self.scale), rng.standard_normal(shape + self.event_shape))
        return self.mu + normal * np.sqrt(self.nu / rng.chisquare(self.nu, shape))[..., None]

    def _scipy(self, stats: Any) -> Any:
        return stats.multivariate_t(self.mu, self.scale, self.nu)
