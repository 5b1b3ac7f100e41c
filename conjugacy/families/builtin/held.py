"""Two-parameter families with one parameter held fixed, as in `Gamma.given(beta=2)`.

Each is a one-parameter exponential family. Its members are ordinary instances of the parent class,
except that η, t and the standard errors are those of the one free parameter.
"""

from typing import Any, ClassVar

import numpy as np
from scipy import special

from conjugacy.families.arrays import Array, stack
from conjugacy.families.builtin.gaussian import LogNormal, Normal
from conjugacy.families.builtin.positive import Gamma, InverseGamma
from conjugacy.families.builtin.simplex import Beta
from conjugacy.families.moments import Covariance, Moments
from conjugacy.families.named import Named, require_interior
from conjugacy.families.special import digamma_gap, near_inverse_digamma, solve_positive, trigamma


class Held(Named):
    """Keeps the entry `free` of the parent's η and t. The other entry's term moves into h."""

    parent: ClassVar[Any]
    free: ClassVar[int]
    n_statistics = 1
    moments: ClassVar[Any] = Moments()

    def __init_subclass__(cls) -> None:
        last = cls.__bases__[-1]
        if not issubclass(last, Held):
            cls.parent, cls.__name__ = last, last.__name__
            cls.parent.variants = {**cls.parent.variants, cls.fixed_names[0]: cls}

    @classmethod
    def _held_natural(cls, family: Any) -> Array:
        """The entry of the parent's η that the fixed parameter sets."""
        whole = cls.parent(**dict.fromkeys(cls.domains, 1.0) | family.fixed)
        return whole.natural[..., 1 - cls.free]

    @classmethod
    def _statistic(cls, x: Array, family: Any) -> Array:  # type: ignore[override]
        return cls.parent._statistic(x, family)[..., cls.free, None]

    @classmethod
    def _observe(cls, x: Array, family: Any) -> tuple[Array, Array]:
        return cls._statistic(x, family), cls._log_base(x, family)

    @classmethod
    def _log_base(cls, x: Array, family: Any) -> Array:  # type: ignore[override]
        held = cls._held_natural(family)
        term = np.where(held == 0, 0.0, held * cls.parent._statistic(x, family)[..., 1 - cls.free])
        return cls.parent._log_base(x, family) + term

    @classmethod
    def _ordinary(cls, eta: Array, family: Any) -> tuple[Array, ...]:  # type: ignore[override]
        entries = eta[..., 0], cls._held_natural(family)
        whole = cls.parent._ordinary(stack(*entries[:: -1 if cls.free else 1]), family)
        return tuple((dict(zip(cls.domains, whole, strict=True)) | family.fixed).values())

    @property
    def whole(self) -> Any:
        """The same distributions as members of the parent family."""
        whole = self.parent.__new__(self.parent)
        whole._assign(*self.parameters.values())
        return whole

    def _natural(self) -> Array:
        return self.whole.natural[..., self.free, None]

    @property
    def mean_parameters(self) -> Array:
        return self.whole.mean_parameters[..., self.free, None]

    def _covariance(self) -> Array:
        return self.whole._covariance()[..., self.free, self.free, None, None]

    def _expected_log_base(self) -> Array:
        whole = self.whole
        term = (whole.natural * whole.mean_parameters)[..., 1 - self.free]
        return whole._expected_log_base() + term

    def _log_density(self, x: Array) -> Array:
        return self.whole._log_density(x)

    def _entropy(self) -> Array:
        return self.whole._entropy()

    def _estimator_variances(self) -> dict[str, Array]:
        (name,) = set(self.domains) - set(self.fixed_names)
        return {name: 1 / self._covariance()[..., 0, 0]}  # η is ± the parameter, plus a constant


class KnownShape(Held):
    """A Gamma or InverseGamma of known `alpha`: η = -β."""

    fixed_names = ("alpha",)
    free = 1

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        require_interior(centre[..., 0], family, "all the values are 0")
        return family.alpha, family.alpha / centre[..., 0]


class KnownRate(Held):
    """A Gamma or InverseGamma of known `beta`: t = log x."""

    fixed_names = ("beta",)
    free = 0

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        target = family.kind.sign * centre[..., 0] + np.log(family.beta)
        alpha = solve_positive(
            lambda a: (target - special.digamma(a)) / (a * trigamma(a)),
            near_inverse_digamma(target),
            "the shape",
        )
        return alpha, family.beta


class KnownSide(Held):
    """A Beta with one of its two parameters known."""

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        (known,), target = family.fixed.values(), -centre[..., 0]
        require_interior(target, family, "all the values are at an end")

        def step(a: Array) -> Array:
            gap = np.log1p(known / a) + digamma_gap(a) - digamma_gap(a + known)
            slope = np.where(a > 1e6 * known, gap, a * (trigamma(a) - trigamma(a + known)))
            return np.log(gap / target) * gap / slope

        free = solve_positive(step, known / target, "the concentration")
        return (known, free) if family.kind.free else (free, known)


class MeanOnly(Covariance):
    """The statistic u alone. The variance is kept too, since h depends on it."""

    def combine(self, centre: Array, spread: Array) -> Array:
        return centre

    def split(self, mean: Array) -> tuple[Array, Array]:
        return mean, np.zeros(mean.shape)


class KnownScale(Held):
    """A Normal or LogNormal of known `sigma`: η = μ/σ²."""

    fixed_names = ("sigma",)
    free = 0
    moments: ClassVar[Any] = MeanOnly()
    sigma: Array

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        return centre[..., 0], family.sigma

    def _estimator_variances(self) -> dict[str, Array]:
        return {"mu": self.sigma**2}

    @property
    def log_likelihood(self) -> Array:
        rows = self._fitted_rows()  # Σ log h is a raw sum of squares here, so it is not used
        misfit = rows.spread[..., 0] / self.sigma**2
        return rows.count * ((1 - misfit) / 2 - self._entropy())


class KnownLocation(Held):
    """A Normal or LogNormal of known `mu`: t is the squared distance from it, and η = -1/2σ²."""

    fixed_names = ("mu",)
    free = 1
    sigma: Array

    @classmethod
    def _statistic(cls, x: Array, family: Any) -> Array:  # type: ignore[override]
        return (cls.parent._coordinates(x, family) - np.asarray(family.mu)[..., None]) ** 2

    @classmethod
    def _log_base(cls, x: Array, family: Any) -> Array:  # type: ignore[override]
        return cls.parent._log_base(x, family)

    @classmethod
    def _ordinary(cls, eta: Array, family: Any) -> tuple[Array, ...]:  # type: ignore[override]
        return family.mu, np.sqrt(-0.5 / eta[..., 0])

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        require_interior(centre[..., 0], family, "the variance is zero")
        return family.mu, np.sqrt(centre[..., 0])

    @property
    def mean_parameters(self) -> Array:
        return stack(self.sigma**2)

    def log_normalizer(self) -> Array:
        return np.log(self.sigma)

    def _covariance(self) -> Array:
        return (2 * self.sigma**4)[..., None, None]

    def _expected_log_base(self) -> Array:
        return self.whole._expected_log_base()

    def _estimator_variances(self) -> dict[str, Array]:
        return {"sigma": self.sigma**2 / 2}


class GammaOfKnownShape(KnownShape, Gamma): ...


class GammaOfKnownRate(KnownRate, Gamma): ...


class InverseGammaOfKnownShape(KnownShape, InverseGamma): ...


class InverseGammaOfKnownRate(KnownRate, InverseGamma): ...


class NormalOfKnownScale(KnownScale, Normal): ...


class NormalOfKnownLocation(KnownLocation, Normal): ...


class LogNormalOfKnownScale(KnownScale, LogNormal): ...


class LogNormalOfKnownLocation(KnownLocation, LogNormal): ...


class BetaOfKnownAlpha(KnownSide, Beta):
    fixed_names = ("alpha",)
    free = 1


class BetaOfKnownBeta(KnownSide, Beta):
    fixed_names = ("beta",)
    free = 0
