"""Conjugate priors exp(λ₁ · η - λ₂ a(η)) dη that are named laws after a change of variable."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import (
    Array,
    Shape,
    diagonal,
    invert,
    join,
    log_determinant,
    outer,
    pack,
    pack_precision,
    unpack,
)
from conjugacy.families.builtin import held
from conjugacy.families.builtin.categorical import Categories
from conjugacy.families.builtin.counts import (
    Poisson,
    Successes,
    Waiting,
)
from conjugacy.families.builtin.gaussian import LocationScale, MvNormal, Normal
from conjugacy.families.builtin.positive import Exponential, Gamma
from conjugacy.families.builtin.simplex import Beta, Dirichlet
from conjugacy.families.builtin.wishart import InverseWishart, Wishart
from conjugacy.families.family import Family
from conjugacy.families.law import Law
from conjugacy.families.laws.compound import MvStudentT
from conjugacy.families.laws.derived import Exponentiated
from conjugacy.families.laws.marginals import GeneralizedGamma, StudentT
from conjugacy.families.laws.mixing import COMPOUNDS
from conjugacy.families.special import LOG_2PI, log_gamma_draws, log_multigamma, trigamma
from conjugacy.numerics.matrices import cholesky


class Equivalent(ABC):
    """The closed forms of a batch of priors. Results about η have shape batch + (k,).

    `proper` says which exist. Only it and `log_normalizer` may be read when some do not.
    """

    proper: Array
    condition: str  # for being proper, in words

    def __init__(self, family: Any, lambda1: Array, lambda2: Array) -> None:
        self.family, self.lambda1, self.lambda2 = family, lambda1, lambda2
        self.n = np.asarray(family.fixed.get("n", 1.0))
        self._derive()

    @abstractmethod
    def _derive(self) -> None: ...

    @abstractmethod
    def log_normalizer(self) -> Array:
        """log ∫ exp(λ₁ · η - λ₂ a(η)) dη."""

    @abstractmethod
    def ordinary(self) -> dict[str, Law]:
        """The marginal law of each ordinary parameter."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of η."""

    @abstractmethod
    def mean_log_partition(self) -> Array:
        """E a(η)."""

    @abstractmethod
    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        """Draws of η, of shape `shape + (k,)`."""

    def cdf(self, eta: Array) -> Array:
        """The CDF of each entry of η, or None if they have no named laws."""
        return None

    def ppf(self, q: Array) -> Array:
        """The quantiles of each entry of η, or None if they have no named laws."""
        return None

    def predictive(self) -> Law | None:
        """The law of one new x, if it is one of this package's."""
        ((name, law),) = self.ordinary().items()
        fixed = {key: value for key, value in self.family.fixed.items() if key != "dimension"}
        compound = COMPOUNDS.get((self.family.kind.__name__, name))
        return compound and compound(**fixed, **{name: law})


class LogOdds(Equivalent):
    """p is Dirichlet(n λ₂ - Σλ₁, λ₁), and η holds its log-odds against the first category."""

    condition = "lambda1 > 0, with a sum below lambda2 times the number of trials"

    def _derive(self) -> None:
        self.first = (self.n * self.lambda2 - self.lambda1.sum(axis=-1))[..., None]
        self.a = join(self.first, self.lambda1)
        self.proper = (self.a > 0).all(axis=-1)

    def log_normalizer(self) -> Array:
        return special.gammaln(self.a).sum(axis=-1) - special.gammaln(self.a.sum(axis=-1))

    def ordinary(self) -> dict[str, Law]:
        if issubclass(self.family.kind, Successes):
            return {"p": Beta(self.a[..., 1], self.a[..., 0])}
        return {"p": Dirichlet(self.a)}

    def moments(self) -> tuple[Array, Array]:
        mean = special.digamma(self.lambda1) - special.digamma(self.first)
        return mean, trigamma(self.lambda1) + trigamma(self.first)

    def mean_log_partition(self) -> Array:
        return -self.n * Dirichlet(self.a).mean_parameters[..., 0]

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        logs = log_gamma_draws(self.a, shape + self.a.shape[-1:], rng)
        return logs[..., 1:] - logs[..., :1]

    def cdf(self, eta: Array) -> Array:
        below = special.betainc(self.lambda1, self.first, special.expit(eta))
        above = special.betaincc(self.first, self.lambda1, special.expit(-eta))
        return np.where(eta < 0, below, above)

    def ppf(self, q: Array) -> Array:
        success = special.betaincinv(self.lambda1, self.first, q)
        return np.log(success) - np.log(special.betainccinv(self.first, self.lambda1, q))


class LogFailure(Equivalent):
    """1 - p is Beta(λ₁ - start λ₂, n λ₂ + 1), and η is its logarithm."""

    condition = "lambda1 above lambda2 times the least count, and n lambda2 > -1"

    def _derive(self) -> None:
        self.a = self.lambda1 - self.family.kind.start * self.lambda2[..., None]
        self.b = (self.n * self.lambda2 + 1)[..., None]
        self.proper = ((self.a > 0) & (self.b > 0))[..., 0]

    def log_normalizer(self) -> Array:
        return special.betaln(self.a, self.b)[..., 0]

    def ordinary(self) -> dict[str, Law]:
        return {"p": Beta(self.b[..., 0], self.a[..., 0])}

    def moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return special.digamma(self.a) - special.digamma(total), trigamma(self.a) - trigamma(total)

    def mean_log_partition(self) -> Array:
        log_p, log_failure = np.unstack(Beta(self.b, self.a).mean_parameters[..., 0, :], axis=-1)
        return self.family.kind.start * log_failure - self.n * log_p

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        logs = [log_gamma_draws(weight, (*shape, 1), rng) for weight in (self.a, self.b)]
        return special.log_expit(logs[0] - logs[1])

    def cdf(self, eta: Array) -> Array:
        return Beta(self.a, self.b).cdf(np.exp(eta))

    def ppf(self, q: Array) -> Array:
        return np.log(Beta(self.a, self.b).ppf(q))


class LogRate(Equivalent):
    """A Poisson's mean is Gamma(λ₁, λ₂), and η is its logarithm."""

    condition = "lambda1 > 0 and lambda2 > 0"

    def _derive(self) -> None:
        self.a, self.b = self.lambda1, self.lambda2[..., None]
        self.proper = ((self.a > 0) & (self.b > 0))[..., 0]

    def log_normalizer(self) -> Array:
        return (special.gammaln(self.a) - self.a * np.log(self.b))[..., 0]

    def ordinary(self) -> dict[str, Law]:
        return {"mu": Gamma(self.a, self.b)[..., 0]}

    def moments(self) -> tuple[Array, Array]:
        return special.digamma(self.a) - np.log(self.b), trigamma(self.a)

    def mean_log_partition(self) -> Array:
        return (self.a / self.b)[..., 0]

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return log_gamma_draws(self.a, (*shape, 1), rng) - np.log(self.b)

    def cdf(self, eta: Array) -> Array:
        return Gamma(self.a, self.b).cdf(np.exp(eta))

    def ppf(self, q: Array) -> Array:
        return np.log(Gamma(self.a, self.b).ppf(q))


class NegativeRate(Equivalent):
    """Where a(η) = c - s log(-η), -η is Gamma(s λ₂ + 1, λ₁)."""

    condition = "lambda1 > 0, and lambda2 times the shape above -1"

    def _derive(self) -> None:
        self.power = self.family.mean_map([-1.0])[..., 0]
        self.constant = self.family.log_partition([-1.0])
        self.a, self.b = (self.power * self.lambda2 + 1)[..., None], self.lambda1
        self.proper = ((self.a > 0) & (self.b > 0))[..., 0]

    def log_normalizer(self) -> Array:
        of_gamma = special.gammaln(self.a) - self.a * np.log(self.b)
        return of_gamma[..., 0] - self.lambda2 * self.constant

    def ordinary(self) -> dict[str, Law]:
        if "mu" in self.family.fixed:
            return {"sigma": GeneralizedGamma(self.a, self.b / 2, -2)[..., 0]}
        return {"lam" if self.family.kind is Exponential else "beta": Gamma(self.a, self.b)[..., 0]}

    def moments(self) -> tuple[Array, Array]:
        return -self.a / self.b, self.a / self.b**2

    def mean_log_partition(self) -> Array:
        return self.constant - self.power * (special.digamma(self.a) - np.log(self.b))[..., 0]

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return -rng.standard_gamma(self.a, (*shape, 1)) / self.b

    def cdf(self, eta: Array) -> Array:
        return special.gammaincc(self.a, self.b * np.maximum(-eta, 0))

    def ppf(self, q: Array) -> Array:
        return -special.gammainccinv(self.a, q) / self.b

    def predictive(self) -> Law | None:
        if not issubclass(self.family.kind, Normal):
            return super().predictive()
        shape, rate = self.a[..., 0], self.b[..., 0]
        return StudentT(2 * shape, self.family.mu, np.sqrt(rate / (2 * shape)))


class ScaledMean(Equivalent):
    """Given σ, μ is Normal(λ₁/λ₂, σ/√λ₂), and η = μ/σ²."""

    condition = "lambda2 > 0"

    def _derive(self) -> None:
        self.sigma = self.family.sigma
        self.precision = (self.lambda2 * self.sigma**2)[..., None]
        self.proper = self.lambda2 > 0

    def _law(self) -> Normal:
        return Normal(self.lambda1 / self.precision, self.precision**-0.5)

    def log_normalizer(self) -> Array:
        twice = self.lambda1**2 / self.precision + LOG_2PI - np.log(self.precision)
        return twice[..., 0] / 2 - self.lambda2 * np.log(self.sigma)

    def ordinary(self) -> dict[str, Law]:
        return {"mu": Normal(self.lambda1[..., 0] / self.lambda2, self.sigma / self.lambda2**0.5)}

    def moments(self) -> tuple[Array, Array]:
        return self._law().mean(), self._law().var()

    def mean_log_partition(self) -> Array:
        return self.sigma**2 * self._law().mean_parameters[..., 0, 1] / 2 + np.log(self.sigma)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self._law()._draw((*shape, 1), rng)

    def cdf(self, eta: Array) -> Array:
        return self._law().cdf(eta)

    def ppf(self, q: Array) -> Array:
        return self._law().ppf(q)

    def predictive(self) -> Law:
        mean = self.lambda1[..., 0] / self.lambda2
        return self.family.kind.parent(mean, self.sigma * np.sqrt(1 + 1 / self.lambda2))


class NormalWishart(Equivalent):
    """The precision Λ is Wishart(λ₂ + d + 2, Ψ⁻¹), and μ is Normal(m, (λ₂ Λ)⁻¹).

    λ₁ is λ₂ (m, m mᵀ) + (0, Ψ). The Jacobian |Λ| / 2ᵈ of η adds two degrees of freedom.
    """

    condition = "lambda2 > 0, and a positive variance in the moments lambda1 / lambda2"

    def _derive(self) -> None:
        self.d = self.family.fixed.get("dimension", 1)
        self.count = self.lambda2[..., None]
        self.m = self.lambda1[..., : self.d] / self.count
        self.psi = unpack(self.lambda1[..., self.d :] - self.count * pack(outer(self.m, self.m)))
        self.nu = self.lambda2 + self.d + 2
        self.proper = (self.lambda2 > 0) & np.isfinite(log_determinant(self.psi))
        lost = (diagonal(self.psi) < 1e-11 * self.count * self.m**2).any(axis=-1)
        if np.any(self.proper & lost):
            raise InvalidInputError(
                f"The sums of squares in lambda1 leave too few digits for the variance of "
                f"{self.family}. Subtract a constant from x, to bring it near 0."
            )

    @cached_property
    def _precision(self) -> Wishart:
        return Wishart(self.nu, invert(self.psi))

    def log_normalizer(self) -> Array:
        of_mean = self.d * ((LOG_2PI - np.log(self.lambda2)) / 2 - np.log(2))
        log_scale = self.d * np.log(2) - log_determinant(self.psi)
        return of_mean + self.nu / 2 * log_scale + log_multigamma(self.nu / 2, self.d)

    def _student(self, inflation: Array) -> StudentT:
        freedom = self.count + 3
        return StudentT(freedom, self.m, np.sqrt(diagonal(self.psi) * inflation / freedom))

    def ordinary(self) -> dict[str, Law]:
        location = self._student(1 / self.count)
        if self.family.kind is MvNormal:
            return {"mu": location, "cov": InverseWishart(self.nu, self.psi)}
        scale = GeneralizedGamma(self.nu / 2, self.psi[..., 0, 0] / 2, -2)
        return {"mu": location[..., 0], "sigma": scale}

    def moments(self) -> tuple[Array, Array]:
        precision = self._precision
        pulled = np.matvec(precision.V, self.m)
        spread = np.vecdot(pulled, self.m)[..., None] + 1 / self.count
        variance = self.nu[..., None] * (diagonal(precision.V) * spread + pulled**2)
        mean = join(self.nu[..., None] * pulled, pack_precision(precision.mean()))
        return mean, join(variance, pack_precision(precision.std()) ** 2)

    def mean_log_partition(self) -> Array:
        quadratic = np.vecdot(np.matvec(self._precision.mean(), self.m), self.m)
        return (quadratic + self.d / self.lambda2 - self._precision.mean_parameters[..., 0]) / 2

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        precision = self._precision._draw(shape, rng)
        noise = np.matvec(cholesky(precision), rng.standard_normal((*shape, self.d)))
        linear = np.matvec(precision, self.m) + noise / np.sqrt(self.count)
        return join(linear, pack_precision(precision))

    def predictive(self) -> Law | None:
        if self.family.kind is MvNormal:
            inflation = ((1 + 1 / self.count) / (self.count + 3))[..., None]
            return MvStudentT(self.lambda2 + 3, self.m, self.psi * inflation)
        student = self._student(1 + 1 / self.count)[..., 0]
        return student if self.family.kind is Normal else Exponentiated(student)


EQUIVALENTS: dict[Any, type[Equivalent]] = {  # the first whose classes match is used
    (Successes, Categories): LogOdds,
    Waiting: LogFailure,
    Poisson: LogRate,
    (Exponential, held.KnownShape, held.KnownLocation): NegativeRate,
    held.KnownScale: ScaledMean,
    (LocationScale, MvNormal): NormalWishart,
}


def equivalent_of(family: Family) -> type[Equivalent] | None:
    """The closed form of a family's conjugate prior with h₀ = 1, if it has one."""
    kind = getattr(family, "kind", object)
    return next((form for kinds, form in EQUIVALENTS.items() if issubclass(kind, kinds)), None)
