"""Each sampler of mixtures against a sum over every labelling of a few rows."""

from dataclasses import dataclass
from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import conjugacy as cj
from conjugacy.labels import independence, population, sampling
from conjugacy.labels.priors.independent import Independent

ORDERED = pm.distributions.transforms.ordered
Y = np.array([-1.3, -0.6, 0.4, 1.9, 2.6])
COUNTS = np.array([0, 0, 1, 4, 7, 9])
MEANS = np.linspace(-12, 12, 601)


@dataclass
class Grid:
    """One component's parameters: log prior masses (g,), row scores (rows, g), and a quantity."""

    log_prior: np.ndarray
    scores: np.ndarray
    quantity: np.ndarray


def grid(log_prior, scores, quantity):
    return Grid(log_prior - logsumexp(log_prior), scores, quantity)


def normal_grid(centre, spread, sigma, law=stats.norm):
    return grid(
        stats.norm.logpdf(MEANS, centre, spread), law.logpdf(Y[:, None], MEANS, sigma), MEANS
    )


def enumerate_labels(grids, concentration, ordered=False):
    """P(label) (rows, K), P(same label) (rows, rows), E[own quantity] (rows,), log evidence."""
    rows, a = len(grids[0].scores), np.asarray(concentration, float)
    labels = np.array(list(product(range(len(grids)), repeat=rows)))
    masses, expected = [], []
    for z in labels:
        counts = np.bincount(z, minlength=len(a))
        mass = (gammaln(a + counts) - gammaln(a)).sum() + gammaln(a.sum()) - gammaln(a.sum() + rows)
        logs = [g.log_prior + g.scores[z == k].sum(0) for k, g in enumerate(grids)]
        mass += sum(map(logsumexp, logs))
        laws = [softmax(each) for each in logs]
        if ordered:
            joint = np.outer(*laws) * np.heaviside(
                grids[1].quantity - grids[0].quantity[:, None], 0.5
            )
            mass += np.log(joint.sum())
            laws = [joint.sum(1) / joint.sum(), joint.sum(0) / joint.sum()]
        masses.append(mass)
        expected.append(np.array([p @ g.quantity for p, g in zip(laws, grids, strict=True)])[z])
    p = softmax(masses)
    return (
        np.tensordot(p, labels[..., None] == np.arange(len(a)), 1),
        np.tensordot(p, labels[..., None] == labels[:, None], 1),
        p @ np.array(expected),
        logsumexp(masses),
    )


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


def largest_error(case, draws=2000):
    """In Monte Carlo standard errors, over the labels, their pairs and each row's own parameter."""
    model, (shares, together, own, _) = case()
    posterior = cj.sample(draws, chains=2, model=model, random_seed=5, quiet=True)["posterior"]
    assert posterior.attrs["method"] == "mixture" and "not_converged" not in posterior.attrs
    z, pairs = posterior["z"].values, np.triu_indices(len(own), 1)
    compared = [((z[..., None] == z[..., None, :])[..., *pairs], together[pairs])]
    if not posterior.attrs["relabelled"]:
        compared.append((z == 1, shares[:, 1]))
    errors = []
    for found, exact in [*compared, (posterior["own"].values, own)]:
        spread = np.sqrt(exact * (1 - exact)) if found.dtype == bool else found.std((0, 1))
        size = np.minimum(az.ess(found * 1.0, chain_axis=0, draw_axis=1, method="mean"), 2 * draws)
        errors.append(np.abs(found.mean((0, 1)) - exact) / (spread / np.sqrt(size) + 0.5 / draws))
    return np.concatenate(errors).max(), posterior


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
        pytest.param(wishart_precisions, marks=pytest.mark.long),
    ],
)
def test_the_walkers_match_enumeration(case):
    error, posterior = largest_error(case)
    assert "log_evidence" not in posterior.attrs
    assert error < 4.5


@pytest.fixture
def independence_only(monkeypatch):
    """So few rows would otherwise go to the walkers."""
    monkeypatch.setattr(independence, "_is_regular", lambda *_: True)
    monkeypatch.setattr(independence, "_is_promising", lambda *_: True)
    monkeypatch.setattr(independence, "_has_the_rows", lambda *_: True)
    monkeypatch.setattr(sampling, "sample_population", None)


@pytest.mark.parametrize("case", [unequal_priors, given_scales, student_components, ordered_equal])
def test_independence_moves_match_enumeration(case, independence_only):
    error, posterior = largest_error(case)
    assert error < 4.5
    if case is ordered_equal:
        assert "log_evidence" not in posterior.attrs
    else:
        off = posterior.attrs["log_evidence"] - case()[1][3]
        assert abs(off) < 4.5 * posterior.attrs["log_evidence_error"]


def test_enumeration_catches_miscounted_labels(monkeypatch):
    def given(self, statistics):
        counts = {"<counts>": statistics.counts.T[None] + 1}
        return self.emissions.given_statistics(statistics) | counts

    monkeypatch.setattr(Independent, "given_statistics", given)
    monkeypatch.setattr(population, "MAX_FITTED_DIMENSION", 0)
    assert largest_error(exchangeable)[0] > 6


def test_enumeration_catches_a_numbering_drawn_without_its_prior(monkeypatch, independence_only):
    def unfold(self, vectors, rng):
        order = rng.random((2, len(vectors))).argsort(0)
        return self.target.symmetry.permute(self.target.values(vectors), order)

    monkeypatch.setattr(independence.Folded, "unfold", unfold)
    assert largest_error(unequal_priors)[0] > 6
