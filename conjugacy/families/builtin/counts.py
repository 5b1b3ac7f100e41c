"""Families of counts. A fit on the boundary, such as all heads, is returned as the limit."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.families.arrays import Array, Shape, as_floats, choose, dot_with_zeros, quiet, stack
from conjugacy.families.builtin.positive import log_density_of_log
from conjugacy.families.named import Named, register
from conjugacy.families.special import invert_cdf
from conjugacy.families.support import (
    COUNTS,
    NONNEGATIVE,
    POSITIVE,
    UNIT,
    Integers,
    Interval,
    Support,
)

N_TERMS = 2048  # summed one by one; beyond so many values a law is smooth enough to integrate


def log_choose(n: Array, x: Array) -> Array:
    """The logarithm of the binomial coefficient, for real arguments."""
    return choose((x == 0) | (x == n), 0.0, -np.log1p(n) - special.betaln(x + 1, n - x + 1))


class Count(Named):
    """A family of whole numbers with t = x."""

    support: ClassVar[Support] = COUNTS

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return x[..., None]

    @property
    def mean_parameters(self) -> Array:
        return stack(self.mean())

    def _covariance(self) -> Array:
        return self.var()[..., None, None]

    def _cumulative(self, x: Array) -> Array:
        """The CDF at whole numbers of the support below its top."""
        raise NotImplementedError

    def _bounds(self) -> tuple[Array, Array]:
        support: Any = self._support(self)
        return support.lower, support.upper

    @quiet
    def cdf(self, x: ArrayLike) -> Array:
        x, (lower, upper) = np.floor(as_floats(x, "x")), self._bounds()
        return choose(x < lower, 0.0, np.where(x >= upper, 1.0, self._cumulative(x)))

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        q, (lower, upper) = as_floats(q, "q"), self._bounds()
        cantelli = np.ceil(self.mean() + self.std() * np.sqrt(np.clip(q / (1 - q), 0, 1e18)))
        quantile = invert_cdf(self.cdf, q, lower, np.minimum(cantelli, upper), whole=True)
        return choose((q == 1) & (self.var() > 0), upper, quantile)

    @quiet
    def expect(self, function: Callable[[Array], Array]) -> Array:
        """E function(x), for a function that is smooth in a real x."""
        total = mass = 0.0
        for x, weight in self._summation_rule():
            weight = weight * np.exp(self._log_density(x))
            used = np.abs(weight) > 0
            total = total + np.where(used, weight * function(x), 0.0).sum(axis=0)
            mass = mass + np.where(used, weight, 0.0).sum(axis=0)
        return total / mass

    def _summation_rule(self) -> Iterator[tuple[Array, Array]]:
        """Blocks of values and weights: the first values one by one, the rest as an integral."""
        first = self.ppf(1e-17)
        span = self.ppf(1 - 2e-16) - first + 1
        wide, column = span > N_TERMS, (-1, *[1] * len(self.batch_shape))
        steps = np.arange(min(np.max(span, initial=1), N_TERMS)).reshape(column)
        for block in np.array_split(steps, steps.size * np.size(span) // 2**16 + 1):
            yield first + block, block < span
        if np.any(wide):
            # The Euler-Maclaurin correction to the integral from halfway between two values.
            ends = np.reshape([N_TERMS - 1, N_TERMS], column)
            yield first + ends, np.reshape([-1, 1], column) * wide / 24
            nodes, weights = (np.reshape(part, column) for part in special.roots_legendre(16))
            edges = np.geomspace(N_TERMS - 0.5, np.maximum(span, N_TERMS), 33)
            for low, high in pairwise(edges):
                half = (high - low) / 2
                yield first + low + half * (nodes + 1), half * weights * wide

    def _entropy(self) -> Array:
        return 0.0 - self.expect(self._log_density)

    def _mean_log_kernel(self) -> Array:
        return self._log_kernel(self.mean())  # it is linear in x

    def _log_kernel(self, x: Array) -> Array:
        """η x - a(η), in a form that holds on the boundary too."""
        raise NotImplementedError

    def _log_density(self, x: Array) -> Array:
        return self._log_base(x, self) + self._log_kernel(x)

    def _kl(self, other: "Count") -> Array:
        return self._log_kernel(self.mean()) - other._log_kernel(self.mean())


@register
class Poisson(Count):
    """A count of independent events, with t = x, η = log μ and h = 1/x!.

    Parameters
    ----------
    mu : array
        The mean, which is not negative.

    Examples
    --------
    >>> cj.families.Poisson.fit([1, 2, 6])
    Poisson(mu=3)
    """

    domains = MappingProxyType({"mu": NONNEGATIVE})
    mu: Array

    def __init__(self, mu: ArrayLike) -> None:
        self._bind(mu)

    @staticmethod
    def _log_base(x: Array, family: Any) -> Array:
        return -special.gammaln(x + 1)

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return (np.exp(eta[..., 0]),)

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        return (centre[..., 0],)

    def _natural(self) -> Array:
        return stack(np.log(self.mu))

    def log_normalizer(self) -> Array:
        return self.mean()

    def _log_kernel(self, x: Array) -> Array:
        return special.xlogy(x, self.mu) - self.mu

    def _log_density(self, x: Array) -> Array:
        centred = log_density_of_log(x, self.mu) - np.log(x)
        return np.where((x > 100) & (self.mu > 1), centred, super()._log_density(x))

    def _estimator_variances(self) -> dict[str, Array]:
        return {"mu": self.mu}

    def mean(self) -> Array:
        return self.mu.copy()

    def var(self) -> Array:
        return self.mu.copy()

    def _cumulative(self, x: Array) -> Array:
        return special.gammaincc(x + 1, self.mu)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.poisson(self.mu, shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.poisson(self.mu)


class Successes(Count):
    """What Bernoulli and Binomial share: successes in `n` trials, with η = logit p."""

    n: Array
    p: Array

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return *family.fixed.values(), special.expit(eta[..., 0])

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        return *family.fixed.values(), centre[..., 0] / family.fixed.get("n", 1)

    def _natural(self) -> Array:
        return stack(special.logit(self.p))

    def _failure(self) -> Array:
        return special.expit(-self.natural[..., 0])

    @quiet
    def log_normalizer(self) -> Array:
        return self.n * np.logaddexp(0, self.natural[..., 0])

    def _log_kernel(self, x: Array) -> Array:
        logit = self.natural[..., 0]
        logs = stack(special.log_expit(logit), special.log_expit(-logit))
        return dot_with_zeros(stack(x, self.n - x), logs)

    def _estimator_variances(self) -> dict[str, Array]:
        return {"p": self.p * self._failure() / self.n}

    def mean(self) -> Array:
        return self.n * self.p

    def var(self) -> Array:
        return self.mean() * self._failure()

    def _cumulative(self, x: Array) -> Array:
        return special.betaincc(x + 1, self.n - x, self.p)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.binomial(np.asarray(self.n, dtype=np.int64), self.p, shape)


@register
class Bernoulli(Successes):
    """A value that is 1 or 0, with t = x and η = logit p.

    Parameters
    ----------
    p : array
        The probability of 1.

    Examples
    --------
    >>> cj.families.Bernoulli.fit([1, 0, 1, 1])
    Bernoulli(p=0.75)
    """

    domains = MappingProxyType({"p": UNIT})
    support = Integers(0, 1)
    n = 1.0

    def __init__(self, p: ArrayLike) -> None:
        self._bind(p)

    def _entropy(self) -> Array:
        return special.entr(self.p) + special.entr(self._failure())

    def _scipy(self, stats: Any) -> Any:
        return stats.bernoulli(self.p)


@register
class Binomial(Successes):
    """The successes in `n` trials, with t = x, η = logit p and h = C(n, x).

    Parameters
    ----------
    n : array
        The number of trials, which the family holds fixed.
    p : array
        The probability of success in each.

    Examples
    --------
    >>> cj.families.Binomial.fit([3, 5], n=10)
    Binomial(n=10, p=0.4)
    """

    domains = MappingProxyType({"n": COUNTS, "p": UNIT})
    fixed_names = ("n",)

    def __init__(self, n: ArrayLike, p: ArrayLike) -> None:
        self._bind(n, p)

    @classmethod
    def _support(cls, family: Any) -> Support:
        return Integers(0, family.n)

    @staticmethod
    def _log_base(x: Array, family: Any) -> Array:
        return log_choose(family.n, x)

    def _scipy(self, stats: Any) -> Any:
        return stats.binom(np.asarray(self.n, dtype=np.int64), self.p)


class Waiting(Count):
    """What Geometric and NegativeBinomial share: `start` plus the failures before `n` successes."""

    start = 0
    n: Array
    p: Array

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return *family.fixed.values(), -np.expm1(eta[..., 0])

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        n = family.fixed.get("n", 1)
        return *family.fixed.values(), n / (n - family.kind.start + centre[..., 0])

    def _natural(self) -> Array:
        return stack(np.log1p(-self.p))

    def _is_valid(self) -> Array:
        return self.p > 0

    def _failure(self) -> Array:
        return np.exp(self.natural[..., 0])

    @quiet
    def log_normalizer(self) -> Array:
        shift = self.natural[..., 0] if self.start else 0.0
        return shift - self.n * np.log(self.p)

    def _log_kernel(self, x: Array) -> Array:
        return dot_with_zeros(stack(x - self.start), self.natural) + self.n * np.log(self.p)

    def _estimator_variances(self) -> dict[str, Array]:
        return {"p": self.p**2 * self._failure() / self.n}

    def mean(self) -> Array:
        return self.start + self.n * self._failure() / self.p

    def var(self) -> Array:
        return self.n * self._failure() / self.p**2

    def _cumulative(self, x: Array) -> Array:
        return special.betainc(self.n, x - self.start + 1, self.p)


SUCCESS = Interval(np.finfo(float).tiny, 1)


@register
class Geometric(Waiting):
    """The trial, counted from 1, of the first success, with t = x and η = log(1 - p).

    Parameters
    ----------
    p : array
        The probability of success in each trial.

    Examples
    --------
    >>> cj.families.Geometric(0.25).mean()
    4.0
    """

    domains = MappingProxyType({"p": SUCCESS})
    support = Integers(1)
    start = 1
    n = 1.0

    def __init__(self, p: ArrayLike) -> None:
        self._bind(p)

    def _entropy(self) -> Array:
        return 0.0 - self._mean_log_kernel()

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.geometric(self.p, shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.geom(self.p)


@register
class NegativeBinomial(Waiting):
    """The failures before `n` successes, with t = x, η = log(1 - p) and h = C(x + n - 1, x).

    Parameters
    ----------
    n : array
        The number of successes, which the family holds fixed. It need not be whole.
    p : array
        The probability of success in each trial.

    Examples
    --------
    >>> cj.families.NegativeBinomial(3, 0.25).mean()
    9.0
    """

    domains = MappingProxyType({"n": POSITIVE, "p": SUCCESS})
    fixed_names = ("n",)

    def __init__(self, n: ArrayLike, p: ArrayLike) -> None:
        self._bind(n, p)

    @staticmethod
    def _log_base(x: Array, family: Any) -> Array:
        return -np.log(x + family.n) - special.betaln(x + 1, family.n)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.negative_binomial(self.n, self.p, shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.nbinom(self.n, self.p)
