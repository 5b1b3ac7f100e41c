"""What EM, MAP and variational Bayes each make of a pass's statistics.

The Bayesian methods share one conjugate prior. For each covariance block Σ and component k,

    weights ~ Dirichlet(α),   Σ ~ InverseWishart(ν, Ψ),   μₖ | Σₖ ~ Normal(m, Σₖ / κ)
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln, xlogy

from conjugacy.errors import BoundaryError
from conjugacy.mixtures.components import Components, factors_of_cholesky
from conjugacy.mixtures.covariances import CovarianceLayout
from conjugacy.mixtures.passes import ComponentStatistics
from conjugacy.mixtures.rows import Floats
from conjugacy.numerics.matrices import cholesky

_EPSILON = np.finfo(np.float64).eps
_LOG_2PI = math.log(2 * math.pi)


@dataclass(frozen=True)
class Hyperparameters:
    """A prior or a posterior of the conjugate form. A posterior has a value for each component."""

    concentration: Floats  # α, (K,)
    mean: Floats  # m, (K, d) or (d,)
    mean_precision: Floats  # κ, (K,) or ()
    degrees_of_freedom: Floats  # ν, broadcasting against the layout's shape
    scale: Floats  # Ψ, likewise


@dataclass(frozen=True)
class Estimate:
    """A mixture's parameters. Covariances and their factors have the layout's shape."""

    weights: Floats
    means: Floats
    covariances: Floats
    factors: Floats  # upper triangular U, with UU' the precision
    posterior: Hyperparameters | None = None

    def components(self, layout: CovarianceLayout) -> Components:
        with np.errstate(divide="ignore"):
            return layout.components(np.log(self.weights), self.means, self.factors)


def precision_factors(covariances: Floats) -> Floats:
    """Factor each block's precision, refusing a covariance that is singular to rounding error."""
    if covariances.shape[-1] == 1 and (covariances > 0).all():
        return 1 / np.sqrt(covariances)
    lower = cholesky(covariances)
    noise = covariances.shape[-1] * _EPSILON * _diagonal(covariances)
    regular = (_diagonal(lower) ** 2 > noise).all(axis=(-2, -1))
    if not regular.all():
        raise BoundaryError(
            f"The covariance of component {regular.argmin()} is singular: it holds too few "
            "distinct rows, or a column is constant or a combination of others. Raise reg_covar, "
            "rescale the data, or use fewer components."
        )
    return factors_of_cholesky(lower)


@dataclass(frozen=True)
class MaximumLikelihood:
    """EM. Each method gives an objective, `log likelihood of scores + penalty`, and an update.

    `regularization` is added to the diagonal of each component's sample covariance. `given`
    covariances are held fixed.
    """

    layout: CovarianceLayout
    regularization: float
    given: Floats | None

    def scores(self, estimate: Estimate) -> tuple[Components, float]:
        """The components that share out the rows, and the rest of the objective."""
        return estimate.components(self.layout), 0.0

    def update(self, statistics: ComponentStatistics) -> Estimate:
        covariances = self.given
        if covariances is None:
            counts = self.layout.pool_counts(statistics.counts)
            scatter = self.layout.pool(self.layout.split(statistics.scatter))
            covariances = scatter / np.where(counts > 0, counts, 1.0)
            covariances += self.regularization * self.layout.identity
        weights = statistics.counts / statistics.counts.sum()
        return Estimate(weights, statistics.means, covariances, precision_factors(covariances))


@dataclass(frozen=True)
class Restarts(MaximumLikelihood):
    """EM for a batch of restarts, whose results are only starting points.

    Each covariance is pulled toward the pooled one as if by `pooling` more rows, (restarts,). A
    huge value ties the covariances, and a small one keeps a component from collapsing. The
    components that are marked in `off`, (restarts, K), get no rows.
    """

    pooling: Floats
    off: NDArray[np.bool_]

    def update(self, statistics: ComponentStatistics) -> Estimate:
        scatter = statistics.scatter.reshape(len(self.off), *self.layout.shape)
        counts = statistics.counts[..., None, None, None]
        pooling = self.pooling.reshape(-1, 1, 1, 1, 1)
        pooled = scatter.sum(1, keepdims=True) / counts.sum(1, keepdims=True)
        covariances = (scatter + pooling * pooled) / (counts + pooling)
        covariances += self.regularization * self.layout.identity
        weights = np.where(self.off, 0, statistics.counts + 0.01)
        weights /= weights.sum(1, keepdims=True)
        return Estimate(weights, statistics.means, covariances, precision_factors(covariances))


@dataclass(frozen=True)
class _Bayesian(MaximumLikelihood):
    prior: Hyperparameters

    def _posterior(self, statistics: ComponentStatistics) -> Hyperparameters:
        prior, layout, counts = self.prior, self.layout, statistics.counts
        mean_precision = prior.mean_precision + counts
        gaps = statistics.means - prior.mean
        pull = prior.mean_precision / mean_precision
        scale = prior.scale
        if self.given is None:
            spread = self.regularization * layout.identity + _stacked(pull) * layout.outer(gaps)
            scale = scale + layout.pool(
                layout.split(statistics.scatter) + _stacked(counts) * spread
            )
        return Hyperparameters(
            prior.concentration + counts,
            statistics.means - pull[:, None] * gaps,
            mean_precision,
            prior.degrees_of_freedom + layout.pool_counts(counts),
            scale,
        )

    def _log_prior_of_means(self, estimate: Estimate, log_determinants: Floats) -> float:
        """Σₖ log Normal(μₖ | m, Σₖ / κ), given the log determinant of each block's precision."""
        layout, prior = self.layout, self.prior
        gaps = (estimate.means - prior.mean).reshape(-1, layout.blocks, 1, layout.size)
        return 0.5 * float(
            layout.by_component(log_determinants).sum()
            + estimate.means.size * (np.log(prior.mean_precision) - _LOG_2PI)
            - prior.mean_precision * np.square(gaps @ estimate.factors).sum()
        )


class MaximumPosterior(_Bayesian):
    """The mode of the posterior density of the weights, means and covariances."""

    def scores(self, estimate: Estimate) -> tuple[Components, float]:
        prior = self.prior
        log_determinants = _log_determinants(estimate.factors)
        log_prior = xlogy(prior.concentration - 1, estimate.weights).sum()
        log_prior -= _log_beta(prior.concentration)
        log_prior += self._log_prior_of_means(estimate, log_determinants)
        if self.given is None:
            # The Wishart density of the precision, times the Jacobian of inverting it.
            log_prior += _log_wishart(prior, estimate.factors, log_determinants)
            log_prior += (self.layout.size + 1) * log_determinants.sum()
        return estimate.components(self.layout), float(log_prior)

    def update(self, statistics: ComponentStatistics) -> Estimate:
        posterior, layout = self._posterior(statistics), self.layout
        covariances = self.given
        if covariances is None:
            means_sharing = layout.pool_counts(np.ones(layout.count))
            power = posterior.degrees_of_freedom + layout.size + 1 + means_sharing
            covariances = posterior.scale / power
        excess = self.prior.concentration - 1 + statistics.counts
        factors = precision_factors(covariances)
        return Estimate(excess / excess.sum(), posterior.mean, covariances, factors)


class Variational(_Bayesian):
    """Mean-field Bayes, q(labels) q(parameters). The objective is a bound on the log evidence.

    The estimate holds the means under q of the weights, the means and the precisions.
    """

    def scores(self, estimate: Estimate) -> tuple[Components, float]:
        q, prior, layout = estimate.posterior, self.prior, self.layout
        assert q is not None
        log_weights = digamma(q.concentration) - digamma(q.concentration.sum())
        bound = (prior.concentration - q.concentration) @ log_weights
        bound += _log_beta(q.concentration) - _log_beta(prior.concentration)

        at_mean = expected = _log_determinants(estimate.factors)
        if self.given is None:
            halves = _half_degrees(q, layout.size)
            expected = at_mean + (digamma(halves) - np.log(halves[..., :1])).sum(axis=-1)
            bound += _log_wishart(prior, estimate.factors, expected)
            bound -= _log_wishart(q, estimate.factors, expected)

        # The precision's expected log determinant cancels between the prior and q of a mean.
        bound += self._log_prior_of_means(estimate, np.zeros(1))
        spread = 1 + _LOG_2PI - np.log(q.mean_precision) - prior.mean_precision / q.mean_precision
        bound += 0.5 * layout.columns * spread.sum()

        doubt = layout.by_component(expected - at_mean) - layout.columns / q.mean_precision
        return layout.components(log_weights + 0.5 * doubt, q.mean, estimate.factors), float(bound)

    def update(self, statistics: ComponentStatistics) -> Estimate:
        q = self._posterior(statistics)
        covariances = q.scale / q.degrees_of_freedom if self.given is None else self.given
        weights = q.concentration / q.concentration.sum()
        return Estimate(weights, q.mean, covariances, precision_factors(covariances), q)


def _diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=-2, axis2=-1)


def _stacked(by_component: Floats) -> Floats:
    return by_component[:, None, None, None]


def _log_determinants(factors: Floats) -> Floats:
    return 2 * np.log(_diagonal(factors)).sum(axis=-1)


def _log_beta(concentration: Floats) -> float:
    return gammaln(concentration).sum() - gammaln(concentration.sum())


def _half_degrees(law: Hyperparameters, size: int) -> Floats:
    """(ν - i) / 2 for i below `size`, along the last axis."""
    return (law.degrees_of_freedom[..., 0] - np.arange(size)) / 2


def _log_wishart(law: Hyperparameters, factors: Floats, log_determinants: Floats) -> float:
    """Σ log Wishart(Λ | ν, inv Ψ) over blocks. It is linear in Λ = UU' and in log det Λ."""
    size = factors.shape[-1]
    degrees = law.degrees_of_freedom[..., 0, 0]
    twice = (
        (degrees - size - 1) * log_determinants
        - (law.scale @ factors * factors).sum(axis=(-2, -1))
        + degrees * np.linalg.slogdet(law.scale / 2).logabsdet
        - 2 * gammaln(_half_degrees(law, size)).sum(axis=-1)
        - size * (size - 1) / 2 * math.log(math.pi)
    )
    return 0.5 * float(twice.sum())
