"""Families over a finite set of categories. The first category is the reference of η."""

from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import (
    Array,
    Shape,
    as_floats,
    choose,
    dot_with_zeros,
    join,
    outer,
    quiet,
)
from conjugacy.families.builtin.counts import Binomial
from conjugacy.families.moments import Proportions
from conjugacy.families.named import Named, compact, register
from conjugacy.families.support import COUNTS, SIMPLEX, UNIT, Integers, Support, Vectors
from conjugacy.numerics.resources import require_memory


def logits_of(eta: Array) -> Array:
    """η with the reference category's 0 put back in front."""
    return join(np.zeros(1), eta)


class Categories(Named):
    """What Categorical and Multinomial share: `n` trials with probabilities `p`."""

    moments = Proportions()
    n: Array
    p: Array

    def _normalize(self) -> None:
        self.p = self.p / self.p.sum(axis=-1, keepdims=True)

    @property
    def dimension(self) -> int:
        return self.p.shape[-1]

    @classmethod
    def _n_statistics(cls, family: Any) -> int:
        return family.dimension - 1

    @staticmethod
    def _dimension(n_statistics: int) -> int:
        return n_statistics + 1

    @classmethod
    def _split(cls, mean: Array, family: Any) -> tuple[Array, Array]:
        trials = np.asarray(family.fixed.get("n", 1.0))[..., None]
        rest = trials - mean.sum(axis=-1, keepdims=True)
        return join(np.where(np.abs(rest) < 1e-14 * trials, 0.0, rest), mean), mean[..., :0]

    def _natural(self) -> Array:
        return np.where(self.p[..., 1:] > 0, np.log(self.p[..., 1:] / self.p[..., :1]), -np.inf)

    def _log_p(self) -> Array:
        """log p, which η still holds where p has underflowed."""
        exact = special.log_softmax(logits_of(self.natural), axis=-1)
        return np.where(np.isnan(exact), np.log(self.p), exact)

    @property
    def _trials(self) -> Array:
        return np.asarray(self.n)[..., None]

    @property
    def mean_parameters(self) -> Array:
        return self._trials * self.p[..., 1:]

    @quiet
    def log_normalizer(self) -> Array:
        return self.n * np.logaddexp.reduce(logits_of(self.natural), axis=-1)

    def _covariance(self) -> Array:
        p = self.p[..., 1:]
        return self._trials[..., None] * (p[..., None] * np.eye(p.shape[-1]) - outer(p, p))

    def _mean_log_kernel(self) -> Array:
        return -self.n * special.entr(self.p).sum(axis=-1)

    def _entropy(self) -> Array:
        return -self._mean_log_kernel() - self._expected_log_base()

    def _kl(self, other: "Categories") -> Array:
        return self.n * special.rel_entr(self.p, other.p).sum(axis=-1)

    def _estimator_variances(self) -> dict[str, Array]:
        return {"p": self.p * (1 - self.p) / self._trials}


@register
class Categorical(Categories):
    """A label from 0 to d - 1.

    The statistic t indicates the labels 1, 2, ..., and η_i = log(p_i / p_0).

    Parameters
    ----------
    p : array of shape (..., d)
        The labels' probabilities, which sum to 1.

    Examples
    --------
    >>> cj.families.Categorical.fit([0, 2, 2, 1])
    Categorical(p=[0.25, 0.25, 0.5])
    """

    domains = MappingProxyType({"p": SIMPLEX})
    fixed_names = ("dimension",)
    support = COUNTS
    n = 1.0

    def __init__(self, p: ArrayLike) -> None:
        self._bind(p)
        self._normalize()

    @classmethod
    def _support(cls, family: Any) -> Support:
        return Integers(0, family.dimension - 1)

    @classmethod
    def _fixed_by(cls, rows: Array) -> dict[str, Any]:
        return {"dimension": np.floor(np.max(rows, initial=1, where=np.isfinite(rows))) + 1}

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        require_memory(8.0 * x.size * family.dimension, "The indicators", "Use `summarize`.")
        return np.equal.outer(x, np.arange(1, family.dimension)).astype(float)

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return (special.softmax(logits_of(eta), axis=-1),)

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        return (centre,)

    def _look_up(self, table: Array, labels: Array) -> Array:
        index = np.clip(np.nan_to_num(labels), 0, self.dimension - 1).astype(int)
        return table[(*np.indices(self.batch_shape, sparse=True), index)]

    def _log_density(self, x: Array) -> Array:
        return self._look_up(self._log_p(), x)

    def mean(self) -> Array:
        return self.p @ np.arange(self.dimension)

    def var(self) -> Array:
        return np.vecdot(self.p, (np.arange(self.dimension) - self.mean()[..., None]) ** 2)

    def _states(self) -> Array:
        return np.arange(self.dimension)

    def _cumulative(self) -> Array:
        running = np.cumsum(self.p, axis=-1)
        return running / running[..., -1:]

    def cdf(self, x: ArrayLike) -> Array:
        x = as_floats(x, "x")
        below = np.where(np.isnan(x), np.nan, 0.0)
        return choose(x >= 0, self._look_up(self._cumulative(), x), below)

    def ppf(self, q: ArrayLike) -> Array:
        q, cumulative = as_floats(q, "q"), self._cumulative()
        if not self.batch_shape:
            return choose(UNIT.contains(q), np.searchsorted(cumulative, q), np.nan)
        passed = sum(q > edge for edge in np.moveaxis(cumulative, -1, 0))
        return choose(UNIT.contains(q), passed, np.nan)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.ppf(1 - rng.random(shape)).astype(np.int64)

    def _scipy(self, stats: Any) -> Any:
        if self.batch_shape:
            raise InvalidInputError("SciPy's tables are not batched. Index this Categorical first.")
        return stats.rv_discrete(values=(np.arange(self.dimension), self.p))()


@register
class Multinomial(Categories):
    """The counts of `n` trials that fall in each of d categories.

    The statistic t is the counts without the first, and η_i = log(p_i / p_0).

    Parameters
    ----------
    n : array
        The number of trials, which the family holds fixed.
    p : array of shape (..., d)
        The categories' probabilities, which sum to 1.

    Examples
    --------
    >>> cj.families.Multinomial(10, [0.2, 0.8]).mean()
    array([2., 8.])
    """

    domains = MappingProxyType({"n": COUNTS, "p": SIMPLEX})
    fixed_names = ("n", "dimension")
    support = Vectors(COUNTS)

    def __init__(self, n: ArrayLike, p: ArrayLike) -> None:
        self._bind(n, p)
        self._normalize()

    def _event_shape(self) -> Shape:
        return self.p.shape[-1:]

    @classmethod
    def _support(cls, family: Any) -> Support:
        return Vectors(COUNTS, total=family.n)

    @classmethod
    def _fixed_by(cls, rows: Array) -> dict[str, Any]:
        if rows.ndim == 0 or rows.size == 0:
            return super()._fixed_by(rows)
        first = rows[0] if rows.ndim > 1 else rows
        return {"dimension": rows.shape[-1], "n": compact(first.sum(axis=-1))}

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return x[..., 1:]

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return x

    @staticmethod
    def _log_base(x: Array, family: Any) -> Array:
        return special.gammaln(family.n + 1) - special.gammaln(x + 1).sum(axis=-1)

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return family.n, special.softmax(logits_of(eta), axis=-1)

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        return family.n, centre / np.asarray(family.n)[..., None]

    def _expected_log_base(self) -> Array:
        log_factorials = self.marginal().expect(lambda x: special.gammaln(x + 1))
        return special.gammaln(self.n + 1) - log_factorials.sum(axis=-1)

    def _log_density(self, x: Array) -> Array:
        return self._log_base(x, self) + dot_with_zeros(x, self._log_p())

    def marginal(self) -> Binomial:
        return Binomial(self._trials, self.p)

    def mean(self) -> Array:
        return self._trials * self.p

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.multinomial(np.asarray(self.n, dtype=np.int64), self.p, shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.multinomial(int(self.n), self.p)
