"""Posteriors with several modes are right, or say that they may not be."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy.routes import remainder
from conjugacy.sampler.search import Territory, survey_modes
from tests.routes.multimodal import problem


def sample(model, seed=1, **options):
    return cj.sample(model=model, random_seed=seed, quiet=True, chains=2, **options)["posterior"]


def outcome(seed):
    model, cdf = problem(seed)
    posterior = sample(model, seed)
    if "not_converged" in posterior.attrs:
        return "warned"
    levels = cdf(posterior["x"].values)
    # Kolmogorov's statistic passes 2.4 about once in 50,000 right samples.
    size = min(float(az.ess(levels)), levels.size)
    return (
        "right" if stats.kstest(levels.ravel(), "uniform").statistic < 2.4 / size**0.5 else "wrong"
    )


@pytest.mark.parametrize("seed", range(10))
def test_generated_problems_are_right(seed):
    assert outcome(seed) == "right"


@pytest.mark.long
def test_two_hundred_generated_problems():
    outcomes = [outcome(seed) for seed in range(1000, 1200)]
    assert "wrong" not in outcomes and outcomes.count("right") >= 190


def test_a_narrow_search_is_caught(monkeypatch):
    monkeypatch.setattr(remainder, "rough_variables", lambda *_: set())
    assert "wrong" in map(outcome, range(20))


def test_a_sharp_peak_is_found_on_a_broad_and_lower_mode():
    def log_density(x):
        return np.logaddexp(-0.5 * x[:, 0] ** 2, 20 - 0.5 * ((x[:, 0] - 1.3) / 0.004) ** 2)

    territory = Territory(lambda n, rng: rng.normal(0, 1, (n, 1)), np.ones(1, bool), 400, 10_000)
    for seed in range(20):
        survey = survey_modes(log_density, np.zeros((1, 1)), territory, np.random.default_rng(seed))
        assert survey.modes[0].location == pytest.approx(1.3, abs=0.004)


def test_more_modes_than_can_be_covered_are_reported(caplog, monkeypatch):
    with pm.Model() as model:
        x, b = pm.Normal("x", 0.2, 2, shape=10), pm.Normal("b", 0, 0.1, shape=10)
        pm.Normal("y", x**2 + b, 0.3, observed=np.full(10, 4.0))
    assert "modes" in sample(model, draws=100, tune=100).attrs["not_converged"]
    assert "not converged" in caplog.text


def needle(**options):
    with pm.Model() as model:
        x = pt.log(pm.LogNormal("x", 0, 10, **options))
        near, far = pm.Normal.dist(0, 0.3), pm.Normal.dist(20, 1e-4)
        pm.Potential("modes", pt.logaddexp(pm.logp(near, x), pm.logp(far, x) + 10))
    return model


@pytest.mark.parametrize(
    "initvals", [{"x": np.exp(20)}, {"x_log__": 20.0}, [None, {"x": np.exp(20)}], None]
)
def test_every_form_of_initvals_is_read(initvals):
    model = needle() if initvals else needle(initval=np.exp(20))
    assert (sample(model, initvals=initvals)["x"] > 1e4).mean() > 0.99
