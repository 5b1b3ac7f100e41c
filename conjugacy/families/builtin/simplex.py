"""Families of proportions."""

from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, Shape, as_floats, stack
from conjugacy.families.builtin.beta_draws import beta_draws
from conjugacy.families.moments import SimplexGap
from conjugacy.families.named import Named, register, require_interior
from conjugacy.families.special import (
    digamma_gap,
    log_gamma_draws,
    near_inverse_digamma,
    solve_positive,
    trigamma,
    trigamma_gap,
)
from conjugacy.families.support import POSITIVE, SIMPLEX, UNIT, Interval, Vectors


def _curvature(a: Array) -> tuple[Array, Array]:
    """q and c such that the inverse Fisher information is diag(q) + q qᵀ / c."""
    total = a.sum(axis=-1, keepdims=True)
    excess, total_excess = trigamma_gap(a), trigamma_gap(total)
    # 1/ψ'(a) is a less a bounded term. The a's cancel in c, so only those terms are summed.
    bounded = (a * excess / (1 + excess)).sum(axis=-1, keepdims=True)
    return a / (1 + excess), bounded - total * total_excess / (1 + total_excess)


def _match_concentrations(centre: Array, spread: Array, family: Any) -> Array:
    """Solve ψ(a) - ψ(Σa) = log centre - spread by Newton's method."""
    gap = -np.log1p((centre * np.expm1(-spread)).sum(axis=-1))
    require_interior(gap, family, "all the values are equal")

    def step(a: Array) -> Array:
        total = a.sum(axis=-1, keepdims=True)
        # Written with r - 1 and r - 1 - log r for r = share / centre: what the rounding of r
        # costs the first is orthogonal to the total, which is the ill-determined direction.
        excess = a / total / centre - 1
        curved = excess - np.log(a / total / centre)
        excess -= (centre * excess).sum(axis=-1, keepdims=True)
        residual = digamma_gap(a) - digamma_gap(total) - spread + curved
        q, c = _curvature(a)
        along = (q * residual - (q - total * centre) * excess).sum(axis=-1, keepdims=True)
        return q * (residual - excess + along / c) / a

    total = (centre.shape[-1] - 1) / (2 * gap[..., None])
    start = near_inverse_digamma(special.digamma(total + 0.5) + np.log(centre) - spread)
    return solve_positive(step, start, f"the concentrations of {family}")


class Concentrations(Named):
    """What Beta and Dirichlet share, in terms of the vector of concentrations `a`."""

    moments = SimplexGap()
    a: Array

    def _natural(self) -> Array:
        return self.a - 1

    @property
    def mean_parameters(self) -> Array:
        return special.digamma(self.a) - special.digamma(self.a.sum(axis=-1, keepdims=True))

    def _covariance(self) -> Array:
        shared = trigamma(self.a.sum(axis=-1))[..., None, None]
        return trigamma(self.a)[..., None] * np.eye(self.a.shape[-1]) - shared

    def _concentration_variances(self) -> Array:
        q, c = _curvature(self.a)
        return q + q**2 / c


@register
class Beta(Concentrations):
    """A proportion, with t = (log x, log(1 - x)) and η = (α - 1, β - 1).

    Parameters
    ----------
    alpha, beta : arrays
        Positive concentrations. The mean is alpha / (alpha + beta).

    Examples
    --------
    >>> cj.families.Beta(9, 3).mean()
    0.75
    """

    domains = MappingProxyType({"alpha": POSITIVE, "beta": POSITIVE})
    support = UNIT
    interior = Interval(0, 1, closed=False)
    n_statistics = 2
    alpha: Array
    beta: Array

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._bind(alpha, beta)

    @property
    def a(self) -> Array:  # type: ignore[override]
        """(alpha, beta) as one vector."""
        return stack(self.alpha, self.beta)

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return stack(np.log(x), np.log1p(-x))

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return np.moveaxis(np.stack([x, 1 - x]), 0, -1)  # each coordinate contiguous

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return eta[..., 0] + 1, eta[..., 1] + 1

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        return np.unstack(_match_concentrations(centre, spread, family), axis=-1)

    def log_normalizer(self) -> Array:
        return special.betaln(self.alpha, self.beta)

    def _estimator_variances(self) -> dict[str, Array]:
        variances = np.unstack(self._concentration_variances(), axis=-1)
        return dict(zip(self.domains, variances, strict=True))

    def _log_density(self, x: Array) -> Array:
        kernel = special.xlogy(self.alpha - 1, x) + special.xlog1py(self.beta - 1, -x)
        return kernel - self.log_normalizer()

    def mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    def var(self) -> Array:
        total = self.alpha + self.beta
        return self.mean() * (self.beta / total) / (total + 1)

    def cdf(self, x: ArrayLike) -> Array:
        return special.betainc(self.alpha, self.beta, np.clip(as_floats(x, "x"), 0, 1))

    def ppf(self, q: ArrayLike) -> Array:
        return special.betaincinv(self.alpha, self.beta, q)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return beta_draws(self.alpha, self.beta, shape, rng)

    def _scipy(self, stats: Any) -> Any:
        return stats.beta(self.alpha, self.beta)


@register
class Dirichlet(Concentrations):
    """Proportions that sum to 1, with t = log x and η = a - 1.

    Parameters
    ----------
    a : array of shape (..., d)
        Positive concentrations, to which the means are proportional.

    Examples
    --------
    >>> cj.families.Dirichlet([1, 3]).mean()
    array([0.25, 0.75])
    """

    domains = MappingProxyType({"a": Vectors(POSITIVE)})
    fixed_names = ("dimension",)
    support = SIMPLEX
    interior = Vectors(POSITIVE, total=1)

    def __init__(self, a: ArrayLike) -> None:
        self._bind(a)

    def _event_shape(self) -> Shape:
        return self.a.shape[-1:]

    @classmethod
    def _n_statistics(cls, family: Any) -> int:
        return family.dimension

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return np.log(x)

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        by_column = np.asfortranarray(x)
        return by_column / by_column.sum(axis=-1, keepdims=True)

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return (eta + 1,)

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        if family.dimension < 2:
            raise InvalidInputError("A Dirichlet of one category has nothing to estimate.")
        return (_match_concentrations(centre, spread, family),)

    def log_normalizer(self) -> Array:
        return special.gammaln(self.a).sum(axis=-1) - special.gammaln(self.a.sum(axis=-1))

    def _estimator_variances(self) -> dict[str, Array]:
        return {"a": self._concentration_variances()}

    def _log_density(self, x: Array) -> Array:
        return special.xlogy(self.a - 1, x).sum(axis=-1) - self.log_normalizer()

    def marginal(self) -> Beta:
        # Total minus own would cancel when one category dominates.
        before, after = np.zeros((2, *self.a.shape))
        before[..., 1:] = np.cumsum(self.a[..., :-1], axis=-1)
        after[..., :-1] = np.cumsum(self.a[..., :0:-1], axis=-1)[..., ::-1]
        return Beta(self.a, np.maximum(before + after, np.finfo(float).tiny))

    def mean(self) -> Array:
        return self.a / self.a.sum(axis=-1, keepdims=True)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        shape += self.event_shape
        if self.a.min(initial=1.0) < 0.1:  # the gamma draws could underflow
            return special.softmax(log_gamma_draws(self.a, shape, rng), axis=-1)
        draws = rng.standard_gamma(self.a, shape)
        draws /= np.einsum("...i->...", draws)[..., None]
        return draws

    def _scipy(self, stats: Any) -> Any:
        return stats.dirichlet(self.a)
