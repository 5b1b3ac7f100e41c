"""Simulation-based calibration: under the prior, the truth's rank among the draws is uniform."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy.blocks.conjugate import ConjugateBlock
from conjugacy.numerics.lane_cholesky import Factors

GROUP, OTHER, X = np.arange(12) % 4, np.arange(12) // 4, np.linspace(-1, 2, 12)


def gaussian(rng):
    mu, tau, sigma = rng.normal(1, 2), abs(rng.normal(0, 1.5)), rng.gamma(3, 1 / 4)
    effect, slope = rng.normal(mu, tau, 4), rng.normal(0.5, 1, 3)
    y = rng.normal(effect[GROUP] + slope[OTHER] * X, sigma)
    with pm.Model() as model:
        a = pm.Normal("effect", pm.Normal("mu", 1, 2), pm.HalfNormal("tau", 1.5), shape=4)
        mean = a[GROUP] + pm.Normal("slope", 0.5, 1, shape=3)[OTHER] * X
        pm.Normal("y", mean, pm.Gamma("sigma", 3, 4), observed=y)
    return model, {"mu": mu, "tau": tau, "sigma": sigma, "effect": effect, "slope": slope}


def normal_gamma(rng):
    tau = rng.gamma(3, 1 / 2, 4)
    mu = rng.normal(1, (0.5 * tau) ** -0.5)
    with pm.Model() as model:
        precision = pm.Gamma("tau", 3, 2, shape=4)
        mean = pm.Normal("mu", 1, tau=0.5 * precision)[GROUP]
        pm.Normal(
            "y", mean, tau=precision[GROUP], observed=rng.normal(mu, tau**-0.5, (3, 4)).ravel()
        )
    return model, {"mu": mu, "tau": tau}


def normal_wishart(rng):
    scale = np.array([[1.0, 0.4], [0.4, 0.5]])
    precision = stats.wishart(4, scale).rvs(random_state=rng)
    mu = rng.multivariate_normal([1, 0], np.linalg.inv(precision) / 0.5)
    y = rng.multivariate_normal(mu, np.linalg.inv(precision), 4)
    with pm.Model() as model:
        tau = pm.Wishart("precision", 4, scale)
        pm.MvNormal("y", pm.MvNormal("mu", [1, 0], tau=0.5 * tau), tau=tau, observed=y)
    return model, {"mu": mu, "precision": precision}


def beta_groups(rng):
    mean, kappa = rng.beta(2, 4), rng.lognormal(2, 0.7)
    p = rng.beta(mean * kappa, (1 - mean) * kappa, 4)
    with pm.Model() as model:
        rates = pm.Beta("p", mu=pm.Beta("mean", 2, 4), nu=pm.LogNormal("kappa", 2, 0.7), shape=4)
        pm.Binomial("y", 6, rates[GROUP], observed=rng.binomial(6, p[GROUP]))
    return model, {"mean": mean, "kappa": kappa, "p": p}


def gamma_groups(rng):
    shape, rate = rng.lognormal(1, 0.5), rng.gamma(3, 1 / 2)
    theta = rng.gamma(shape, 1 / rate, 4)
    with pm.Model() as model:
        rates = pm.Gamma("theta", pm.LogNormal("shape", 1, 0.5), pm.Gamma("rate", 3, 2), shape=4)
        pm.Poisson("y", rates[GROUP] * (X + 2), observed=rng.poisson(theta[GROUP] * (X + 2)))
    return model, {"shape": shape, "rate": rate, "theta": theta}


def dirichlet_groups(rng):
    strength, base = rng.lognormal(1.5, 0.5), np.array([0.5, 0.3, 0.2])
    p = rng.dirichlet(strength * base, 4)
    with pm.Model() as model:
        shares = pm.Dirichlet("p", pm.LogNormal("strength", 1.5, 0.5) * base, shape=(4, 3))
        pm.Multinomial("y", 9, shares, observed=rng.multinomial(9, p))
    return model, {"strength": strength, "p": p}


def change_point(rng):
    k, rates = rng.integers(1, 11), rng.gamma(2, 2, 2)
    y = rng.poisson(rates[(np.arange(12) >= k).astype(int)])
    with pm.Model() as model:
        late = (np.arange(12) >= pm.DiscreteUniform("k", 1, 10)).astype("int64")
        pm.Poisson("y", pm.Gamma("rates", 2, 0.5, shape=2)[late], observed=y)
    return model, {"k": k, "rates": rates}


KINDS = [
    gaussian,
    normal_gamma,
    normal_wishart,
    beta_groups,
    gamma_groups,
    dirichlet_groups,
    change_point,
]


def least_p_value(simulate, repeats):
    """Over each element's rank and its distance from the middle, corrected for their number."""
    rng, levels = np.random.default_rng(0), []
    for _ in range(repeats):
        model, truth = simulate(rng)
        options = {"quiet": True, "random_seed": rng.integers(2**32)}
        posterior = cj.sample(100, chains=2, model=model, **options)["posterior"]
        assert posterior.attrs["method"] in ("collapsed", "closed form")
        draws = np.hstack([posterior[name].values.reshape(200, -1) for name in truth])
        true = np.hstack([np.ravel(value) for value in truth.values()])
        tie = rng.random(len(true)) * ((draws == true).sum(0) + 1)
        levels.append(((draws < true).sum(0) + tie) / 201)
    levels = np.hstack([levels, np.abs(2 * np.array(levels) - 1)])
    return stats.ks_1samp(levels, stats.uniform.cdf, axis=0).pvalue.min() * levels.shape[1]


@pytest.mark.parametrize("repeats", [50, pytest.param(1000, marks=pytest.mark.long)])
@pytest.mark.parametrize("simulate", KINDS)
def test_ranks_are_uniform(simulate, repeats):
    assert least_p_value(simulate, repeats) > 1e-3


def test_narrow_gaussian_draws_are_caught(monkeypatch):
    colour = Factors.colour
    monkeypatch.setattr(Factors, "colour", lambda self, noise: colour(self, 0.4 * noise))
    assert least_p_value(gaussian, 50) < 1e-3


def test_a_wrong_update_is_caught(monkeypatch):
    coefficients = ConjugateBlock.coefficients

    def stale(self, points, count):
        log_x, x = coefficients(self, points, count)
        return [log_x, 0.75 * x]

    monkeypatch.setattr(ConjugateBlock, "coefficients", stale)
    assert least_p_value(gamma_groups, 50) < 1e-3
