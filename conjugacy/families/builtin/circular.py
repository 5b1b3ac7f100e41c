"""The von Mises family of angles."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.families.arrays import Array, Shape, as_floats, choose, outer, quiet, stack
from conjugacy.families.moments import Resultant
from conjugacy.families.named import Named, register, require_interior
from conjugacy.families.special import LOG_2PI, invert_cdf, solve_positive
from conjugacy.families.support import NONNEGATIVE, REAL

SERIES_FROM = 500.0
# 1 - I₁(κ)/I₀(κ) in powers of 1/κ, the highest first
SHORTFALL_SERIES = np.array([1073 / 1024, 13 / 32, 25 / 128, 1 / 8, 1 / 8, 1 / 2, 0])


def _resultant(kappa: Array) -> Array:
    """A(κ) = I₁(κ) / I₀(κ), the length of E (cos x, sin x)."""
    return special.i1e(kappa) / special.i0e(kappa)


@quiet
def _shortfall(kappa: Array) -> Array:
    """1 - A(κ)."""
    series = np.polyval(SHORTFALL_SERIES, 1 / kappa)
    return choose(kappa > SERIES_FROM, series, 1 - _resultant(kappa))


@quiet
def _variances(kappa: Array) -> tuple[Array, Array]:
    """The variances of cos(x - μ), which is A'(κ), and of sin(x - μ)."""
    across = choose(kappa > 1e-8, _resultant(kappa) / kappa, 0.5)
    series = np.polyval(np.polyder(SHORTFALL_SERIES), 1 / kappa) / kappa**2
    return choose(kappa > SERIES_FROM, series, 1 - across - _resultant(kappa) ** 2), across


@register
class VonMises(Named):
    """An angle, with t = (cos x, sin x) and η = κ (cos μ, sin μ).

    The density takes any angle. Draws, moments, quantiles and intervals are those of the angle
    written in [-π, π], as in PyMC, so `mean()` differs from the circular mean `mu` when mass wraps
    around.

    Parameters
    ----------
    mu : array
        The mean direction, in radians.
    kappa : array
        The concentration. At 0, all directions are equally likely.

    Examples
    --------
    >>> cj.families.VonMises.fit([0.5, 1, 1.5]).mu
    1.0
    """

    domains = MappingProxyType({"mu": REAL, "kappa": NONNEGATIVE})
    support = REAL
    moments = Resultant()
    n_statistics = 2
    mu: Array
    kappa: Array

    def __init__(self, mu: ArrayLike, kappa: ArrayLike) -> None:
        self._bind(mu, kappa)

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return np.moveaxis(np.stack([np.cos(x), np.sin(x)]), 0, -1)

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return np.arctan2(eta[..., 1], eta[..., 0]), np.hypot(eta[..., 0], eta[..., 1])

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        require_interior(spread[..., 0], family, "all the angles are equal")
        mu, length = VonMises._ordinary(centre, family)
        odds = length * (1 + length) / spread[..., 0]  # A / (1 - A), nearly proportional to κ

        def step(kappa: Array) -> Array:
            resultant, shortfall = _resultant(kappa), _shortfall(kappa)
            slope = kappa * _variances(kappa)[0] / (resultant * shortfall)
            return np.where(kappa > 0, np.log(odds * shortfall / resultant) / slope, 0.0)

        return mu, solve_positive(step, odds * (2 - length**2) / (1 + length), "kappa")

    def _direction(self) -> Array:
        return stack(np.cos(self.mu), np.sin(self.mu))

    def _natural(self) -> Array:
        return self.kappa[..., None] * self._direction()

    @property
    def mean_parameters(self) -> Array:
        return _resultant(self.kappa)[..., None] * self._direction()

    def _log_scaled_normalizer(self) -> Array:
        return LOG_2PI + np.log(special.i0e(self.kappa))

    def log_normalizer(self) -> Array:
        return self._log_scaled_normalizer() + self.kappa

    def _covariance(self) -> Array:
        along, across = (variance[..., None, None] for variance in _variances(self.kappa))
        projection = outer(self._direction(), self._direction())
        return along * projection + across * (np.eye(2) - projection)

    def _log_density_at(self, offset: Array) -> Array:
        return -2 * self.kappa * np.sin(offset / 2) ** 2 - self._log_scaled_normalizer()

    def _log_density(self, x: Array) -> Array:
        return self._log_density_at(x - self.mu)

    def _entropy(self) -> Array:
        return self._log_scaled_normalizer() + self.kappa * _shortfall(self.kappa)

    def _kl(self, other: "VonMises") -> Array:
        turn = 2 * np.sin((self.mu - other.mu) / 2) ** 2 * _resultant(self.kappa)
        cross = other._log_scaled_normalizer() + other.kappa * (_shortfall(self.kappa) + turn)
        return cross - self._entropy()

    def _estimator_variances(self) -> dict[str, Array]:
        along, across = _variances(self.kappa)
        return {"mu": 1 / (self.kappa**2 * across), "kappa": 1 / along}

    @quiet
    def _integrate(self, function: Callable[[Array], Array], end: Array = np.pi) -> Array:
        """∫ function(x) p(x) dx from -π to `end`, over the turns of the circle that have mass."""
        reach = 2 * np.arcsin(np.sqrt(np.minimum(22 / self.kappa, 1)))  # p falls by e⁴⁴
        nearest = np.arctan2(np.sin(self.mu), np.cos(self.mu))
        total = 0.0
        for peak in (nearest, nearest - np.copysign(2 * np.pi, nearest)):
            low, high = (np.clip(edge - peak, -reach, reach) for edge in (-np.pi, end))
            for node, weight in zip(*special.roots_legendre(48), strict=True):
                offset = low + (high - low) * (node + 1) / 2
                mass = weight * (high - low) / 2 * np.exp(self._log_density_at(offset))
                total = total + mass * function(peak + offset)
        return total

    def mean(self) -> Array:
        return self._integrate(lambda x: x)

    def var(self) -> Array:
        mean = self.mean()
        return self._integrate(lambda x: (x - mean) ** 2)

    def cdf(self, x: ArrayLike) -> Array:
        end = np.clip(as_floats(x, "x"), -np.pi, np.pi)
        return np.minimum(self._integrate(lambda _: 1.0, end), 1.0)

    def ppf(self, q: ArrayLike) -> Array:
        return invert_cdf(self.cdf, as_floats(q, "q"), np.full(self.batch_shape, -np.pi), np.pi)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        # NumPy wraps only once for a large kappa, so it is given a direction within [-π, π].
        return rng.vonmises(np.arctan2(np.sin(self.mu), np.cos(self.mu)), self.kappa, shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.vonmises(self.kappa, loc=self.mu)
