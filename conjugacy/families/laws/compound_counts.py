"""Laws of counts whose probabilities have been integrated out."""

from abc import abstractmethod
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.families.arrays import Array, Shape, as_floats, choose, quiet
from conjugacy.families.builtin.simplex import Beta, Dirichlet
from conjugacy.families.law import Law, restrict
from conjugacy.families.special import log_gamma_draws
from conjugacy.families.support import COUNTS, POSITIVE, UNIT, Vectors

MAX_TERMS = 30_000_000  # of one element's CDF
LARGEST_RATE = 9e18  # that NumPy's Poisson takes


@quiet
def log_multisets(alpha: Array, count: Array) -> Array:
    """log(Γ(alpha + count) / (Γ(alpha) count!))."""
    return np.where(count == 0, 0.0, -np.log(count) - special.betaln(alpha, count))


class BetaCount(Law):
    """A count whose chance of success is Beta(alpha, beta). Its CDF is a running sum."""

    n: Array
    alpha: Array
    beta: Array

    def __init__(self, n: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._bind(n, alpha, beta)

    @abstractmethod
    def _top(self) -> Array:
        """The greatest value."""

    def _walk(self, last: Array, level: Array) -> tuple[Array, Array]:
        """The first x that is `last` or has cdf(x) ≥ `level`, and cdf(x)."""
        arrays = np.broadcast_arrays(last, level, *self.parameters.values())
        last, level, *parameters = (array.reshape(-1, 1) for array in arrays)
        stop, mass = np.zeros((2, len(last)))
        active, start = np.arange(len(last)), 0
        while len(active):
            if start > MAX_TERMS:
                raise NotImplementedError(
                    f"That CDF of {type(self).__name__} is a sum of more than {MAX_TERMS:,} terms. "
                    "Take quantiles of draws."
                )
            x = np.arange(start, start := start + max(1, min(start + 16, 2**20 // len(active))))
            law = type(self)(*(parameter[active] for parameter in parameters))
            sums = mass[active, None] + law.pdf(x).cumsum(1)
            done = (x >= last[active]) | (sums >= level[active])
            at = np.where(done.any(1), done.argmax(1), -1)
            stop[active], mass[active] = x[at], sums[np.arange(len(at)), at]
            active = active[at < 0]
        return stop.reshape(arrays[0].shape), mass.reshape(arrays[0].shape)

    def cdf(self, x: ArrayLike) -> Array:
        x = np.floor(as_floats(x, "x"))
        inside = (x >= 0) & (x < self._top())
        mass = np.minimum(self._walk(np.where(inside, x, 0), 1 - 1e-15)[1], 1)
        return choose(inside, mass, np.heaviside(x, 1))

    def ppf(self, q: ArrayLike) -> Array:
        q = as_floats(q, "q")
        stop = self._walk(self._top(), np.where(q < 1, q * (1 - 1e-13), 0))[0]
        return choose(UNIT.contains(q), np.where(q == 1, self._top(), stop), np.nan)


class BetaBinomial(BetaCount):
    """Successes in n trials."""

    domains = MappingProxyType({"n": COUNTS, "alpha": POSITIVE, "beta": POSITIVE})

    def _top(self) -> Array:
        return self.n

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        ways = log_multisets(self.alpha, x) + log_multisets(self.beta, self.n - x)
        inside = ways - log_multisets(self.alpha + self.beta, self.n)
        return restrict(np.where(x > self.n, -np.inf, inside), x, COUNTS)

    def mean(self) -> Array:
        return self.n * self.alpha / (self.alpha + self.beta)

    def var(self) -> Array:
        total = self.alpha + self.beta
        return self.mean() * self.beta / total * (total + self.n) / (total + 1)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.binomial(
            np.asarray(self.n, np.int64), Beta(self.alpha, self.beta)._draw(shape, rng)
        )

    def _scipy(self, stats: Any) -> Any:
        return stats.betabinom(np.asarray(self.n, np.int64), self.alpha, self.beta)


class BetaNegativeBinomial(BetaCount):
    """Failures before the nth success."""

    domains = MappingProxyType({"n": POSITIVE, "alpha": POSITIVE, "beta": POSITIVE})

    def _top(self) -> Array:
        return np.inf

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        after = special.betaln(self.alpha + self.n, self.beta + x)
        inside = log_multisets(self.n, x) + after - special.betaln(self.alpha, self.beta)
        return restrict(inside, x, COUNTS)

    @quiet
    def mean(self) -> Array:
        return choose(self.alpha > 1, self.n * self.beta / (self.alpha - 1), np.inf)

    @quiet
    def var(self) -> Array:
        spare = self.alpha - 1
        excess = (spare + self.n) * (spare + self.beta) / (spare * (spare - 1))
        return choose(self.alpha > 2, self.mean() * excess, np.inf)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        waits, failure, success = (
            log_gamma_draws(each, shape, rng) for each in (self.n, self.beta, self.alpha)
        )
        return rng.poisson(np.minimum(np.exp(waits + failure - success), LARGEST_RATE))

    def _scipy(self, stats: Any) -> Any:
        if np.any(self.n % 1):
            return super()._scipy(stats)
        return stats.betanbinom(np.asarray(self.n, np.int64), self.alpha, self.beta)


class DirichletMultinomial(Law):
    """Counts of n trials whose probabilities are Dirichlet(a)."""

    domains = MappingProxyType({"n": COUNTS, "a": Vectors(POSITIVE)})
    n: Array
    a: Array

    def __init__(self, n: ArrayLike, a: ArrayLike) -> None:
        self._bind(n, a)

    def _event_shape(self) -> Shape:
        return self.a.shape[-1:]

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        inside = log_multisets(self.a, x).sum(-1) - log_multisets(self.a.sum(-1), self.n)
        return restrict(np.where(x.sum(-1) == self.n, inside, -np.inf), x, Vectors(COUNTS))

    def marginal(self) -> BetaBinomial:
        shares = Dirichlet(self.a).marginal()
        return BetaBinomial(np.expand_dims(self.n, -1), shares.alpha, shares.beta)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.multinomial(np.asarray(self.n, np.int64), Dirichlet(self.a)._draw(shape, rng))

    def _scipy(self, stats: Any) -> Any:
        return stats.dirichlet_multinomial(self.a, int(self.n))
