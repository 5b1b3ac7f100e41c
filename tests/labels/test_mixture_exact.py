"""Each sampler of mixtures against a sum over every labelling of a few rows."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp

from conjugacy.labels import evidence as evidence_module
from conjugacy.labels import independence, population, sampling, splits
from conjugacy.labels.priors.independent import Independent
from tests.labels.enumeration import (
    COUNTS,
    MEANS,
    Y,
    dirichlet_labels,
    enumerate_labels,
    evidence_error,
    grid,
    largest_error,
    normal_grid,
)

ORDERED = pm.distributions.transforms.ordered


def exchangeable():
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.full(3, 0.7))
        mu = pm.Normal("mu", 0.5, 2, shape=3)
        z = pm.Categorical("z", w, shape=len(Y))
        pm.Normal("y", pm.Deterministic("own", mu[z]), 0.8, observed=Y)
    return model, enumerate_labels([normal_grid(0.5, 2, 0.8)] * 3, [0.7] * 3)


def sparse_weights():
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.full(3, 0.001))
        mu = pm.Normal("mu", 0.5, 2, shape=3)
        z = pm.Categorical("z", w, shape=len(Y))
        pm.Normal("y", pm.Deterministic("own", mu[z]), 0.65, observed=Y)
    return model, enumerate_labels([normal_grid(0.5, 2, 0.65)] * 3, [0.001] * 3)


def unequal_priors():
    with pm.Model() as model:
        p = pm.Beta("p", 3, 2)
        mu = pm.Normal("mu", [0.0, 1.0], [1.5, 2.0])
        z = pm.Bernoulli("z", p, shape=len(Y))
        pm.Normal("y", pm.Deterministic("own", pt.switch(z, mu[1], mu[0])), 0.5, observed=Y)
    grids = [normal_grid(0, 1.5, 0.5), normal_grid(1, 2, 0.5)]
    return model, enumerate_labels(grids, [2, 3])


def given_scales():
    with pm.Model() as model:
        w = pm.Dirichlet("w", [4.0, 4.0])
        mu = pm.Normal("mu", 0.5, 1.5, shape=2)
        z = pm.Categorical("z", w, shape=len(Y))
        pm.Normal("y", pm.Deterministic("own", mu[z]), pt.as_tensor([0.4, 0.9])[z], observed=Y)
    return model, enumerate_labels([normal_grid(0.5, 1.5, s) for s in (0.4, 0.9)], [4, 4])


def ordered_means(centres):
    with pm.Model() as model:
        w = pm.Dirichlet("w", [2.0, 2.0])
        mu = pm.Normal("mu", centres, 1.5, transform=ORDERED, initval=[-1.0, 1.0])
        z = pm.Categorical("z", w, shape=len(Y))
        pm.Normal("y", pm.Deterministic("own", mu[z]), 1.2, observed=Y)
    grids = [normal_grid(centre, 1.5, 1.2) for centre in centres]
    return model, enumerate_labels(grids, [2, 2], ordered=True)


def ordered_equal():
    return ordered_means(np.array([0.5, 0.5]))


def ordered_against_the_priors():
    return ordered_means(np.array([1.5, -1.0]))


def unknown_scales(conjugate):
    mu, sigma = (a.ravel() for a in np.meshgrid(MEANS[::2], np.geomspace(0.02, 30, 200)))
    with pm.Model() as model:
        w = pm.Dirichlet("w", [1.5, 1.5])
        means = pm.Normal("mu", 0.5, 2, shape=2)
        if conjugate:
            scales = pm.Gamma("tau", 3, 2, shape=2) ** -0.5
            log_prior = stats.gamma.logpdf(sigma**-2, 3, scale=0.5) - 2 * np.log(sigma)
        else:
            scales = pm.LogNormal("sigma", -0.2, 0.5, shape=2)
            log_prior = stats.norm.logpdf(np.log(sigma), -0.2, 0.5)
        z = pm.Categorical("z", w, shape=len(Y))
        pm.Normal("y", means[z], pm.Deterministic("own", scales[z]), observed=Y)
    log_prior += stats.norm.logpdf(mu, 0.5, 2)
    both = grid(log_prior, stats.norm.logpdf(Y[:, None], mu, sigma), sigma)
    return model, enumerate_labels([both] * 2, [1.5, 1.5])


def gamma_precisions():
    return unknown_scales(True)


def lognormal_scales():
    return unknown_scales(False)


def vague_priors():
    """Label Gibbs alone would never fill an empty component. The means are integrated exactly."""
    y, log_tau = np.array([-1.3, -1.0, -1.2, 4.9, 5.3, 5.0]), np.linspace(-2000, 10, 40_201)
    with pm.Model() as model:
        w, tau = pm.Dirichlet("w", np.ones(3)), pm.Gamma("tau", 0.01, 0.01, shape=3)
        z, mu = pm.Categorical("z", w, shape=len(y)), pm.Normal("mu", 0, 100, shape=3)
        pm.Normal("y", mu[z], tau=tau[z], observed=y)
    masses = 0.01 * log_tau - 0.01 * np.exp(log_tau)
    masses -= logsumexp(masses)

    @cache
    def log_marginal(rows):
        own, tau = y[list(rows)], np.exp(log_tau)
        precision = 1e-4 + len(own) * tau
        squares = tau * (own**2).sum() - (tau * own.sum()) ** 2 / precision
        terms = len(own) * (log_tau - np.log(2 * np.pi)) + np.log(1e-4 / precision) - squares
        return logsumexp(masses + terms / 2)

    def log_joint(z):
        clusters = [log_marginal(tuple(np.flatnonzero(z == k))) for k in range(3)]
        return dirichlet_labels(np.ones(3))(z) + sum(clusters)

    with model:
        pm.Deterministic("own", z * 0.0)
    blank = grid(np.zeros(1), np.zeros((len(y), 1)), np.zeros(1))
    return model, enumerate_labels([blank] * 3, log_joint)


def unknown_concentration():
    with pm.Model() as model:
        w = pm.Dirichlet("w", pm.LogNormal("a", -2, 1.5) * np.ones(3))
        z = pm.Categorical("z", w, shape=len(Y))
        pm.Normal(
            "y", pm.Deterministic("own", pm.Normal("mu", 0.5, 2, shape=3)[z]), 0.7, observed=Y
        )
    nodes = np.exp(stats.norm.ppf((np.arange(60) + 0.5) / 60, -2, 1.5))

    def log_prior(z):
        return logsumexp([dirichlet_labels([a] * 3)(z) for a in nodes]) - np.log(len(nodes))

    return model, enumerate_labels([normal_grid(0.5, 2, 0.7)] * 3, log_prior)


def poisson_exposures():
    exposure, rates = np.array([1, 0.5, 2, 1, 3, 1.5]), np.linspace(0.002, 40, 10_000)
    with pm.Model() as model:
        w = pm.Dirichlet("w", [1.0, 2.0])
        rate = pm.Gamma("rate", 2, [1.0, 0.5])
        z = pm.Categorical("z", w, shape=len(COUNTS))
        pm.Poisson("y", pm.Deterministic("own", rate[z]) * exposure, observed=COUNTS)
    scores = stats.poisson.logpmf(COUNTS[:, None], exposure[:, None] * rates)
    grids = [grid(stats.gamma.logpdf(rates, 2, scale=s), scores, rates) for s in (1, 2)]
    return model, enumerate_labels(grids, [1, 2])


def student_components():
    with pm.Model() as model:
        w = pm.Dirichlet("w", [2.0, 2.0])
        mu = pm.Normal("mu", 0.5, 2, shape=2)
        z = pm.Categorical("z", w, shape=len(Y))
        pm.StudentT("y", nu=3, mu=pm.Deterministic("own", mu[z]), sigma=0.5, observed=Y)

    class Student:
        logpdf = staticmethod(lambda y, mu, sigma: stats.t.logpdf(y, 3, mu, sigma))

    return model, enumerate_labels([normal_grid(0.5, 2, 0.5, Student)] * 2, [2, 2])


def wishart_precisions():
    """The grid is 400,000 draws of the prior, whose error is far below the sampler's."""
    rng, x = np.random.default_rng(0), np.column_stack([Y, [0.5, -0.4, 0.9, 1.0, 2.2]])[1:]
    scale = np.array([[0.2, -0.06], [-0.06, 0.3]])
    with pm.Model() as model:
        w = pm.Dirichlet("w", [2.0, 2.0])
        mu = pm.Normal("mu", 0.5, 1, shape=(2, 2))
        tau = pm.Wishart("tau", nu=5, V=scale, shape=(2, 2, 2))
        z = pm.Categorical("z", w, shape=len(x))
        pm.MvNormal("y", mu[z], pt.linalg.inv(tau)[z], observed=x)
        pm.Deterministic("own", tau[z][:, 0, 1])
    precisions = stats.wishart.rvs(5, scale, 400_000, random_state=rng)
    residuals = x[:, None] - rng.normal(0.5, 1, (400_000, 2))
    scores = np.linalg.slogdet(precisions).logabsdet / 2 - np.log(2 * np.pi)
    scores = scores - np.einsum("ngi,gij,ngj->ng", residuals, precisions, residuals) / 2
    both = grid(np.zeros(400_000), scores, precisions[:, 0, 1])
    return model, enumerate_labels([both] * 2, [2, 2])


@pytest.mark.parametrize(
    "case",
    [
        exchangeable,
        sparse_weights,
        unequal_priors,
        given_scales,
        ordered_equal,
        ordered_against_the_priors,
        gamma_precisions,
        lognormal_scales,
        poisson_exposures,
        student_components,
        pytest.param(vague_priors, marks=pytest.mark.long),
        unknown_concentration,
        pytest.param(wishart_precisions, marks=pytest.mark.long),
    ],
)
def test_the_walkers_match_enumeration(case):
    error, posterior, evidence = largest_error(case)
    assert error < 4.5
    if case is ordered_against_the_priors:  # how much of the prior the order keeps is not known
        assert "log_evidence" not in posterior.attrs
    else:
        assert evidence_error(posterior, evidence + np.log(2) * (case is ordered_equal)) < 4.5


@pytest.fixture
def independence_only(monkeypatch):
    """So few rows would otherwise go to the walkers."""
    monkeypatch.setattr(independence, "_is_regular", lambda *_: True)
    monkeypatch.setattr(independence, "_is_promising", lambda *_: True)
    monkeypatch.setattr(independence, "_has_the_rows", lambda *_: True)
    monkeypatch.setattr(sampling, "sample_population", None)


@pytest.mark.parametrize("case", [unequal_priors, given_scales, student_components, ordered_equal])
def test_independence_moves_match_enumeration(case, independence_only):
    error, posterior, evidence = largest_error(case)
    assert error < 4.5
    assert evidence_error(posterior, evidence + np.log(2) * (case is ordered_equal)) < 4.5


@pytest.mark.parametrize("case", [gamma_precisions, ordered_equal])
def test_the_evidence_by_particles_matches_enumeration(case, monkeypatch):
    monkeypatch.setattr(evidence_module, "MAX_BRIDGED", 0)
    _, posterior, evidence = largest_error(case, 500)
    assert evidence_error(posterior, evidence + np.log(2) * (case is ordered_equal)) < 4.5


def test_enumeration_catches_miscounted_labels(monkeypatch):
    def given(self, statistics):
        counts = {"<counts>": statistics.counts.T[None] + 1}
        return self.emissions.given_statistics(statistics) | counts

    monkeypatch.setattr(Independent, "given_statistics", given)
    monkeypatch.setattr(population, "MAX_FITTED_DIMENSION", 0)
    monkeypatch.setattr(splits.SplitMerge, "of", lambda *_: None)
    assert largest_error(exchangeable)[0] > 6


def test_enumeration_catches_a_numbering_drawn_without_its_prior(monkeypatch, independence_only):
    def unfold(self, vectors, rng):
        order = rng.random((2, len(vectors))).argsort(0)
        return self.target.symmetry.permute(self.target.values(vectors), order)

    monkeypatch.setattr(independence.Folded, "unfold", unfold)
    assert largest_error(unequal_priors)[0] > 6
