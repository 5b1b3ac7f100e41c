"""Packages that need PyMC 6.3 work beside this one. `make test-oldest` installs them."""

import numpy as np
import pymc as pm
import pytest

import conjugacy as cj


def test_a_model_made_of_pymc_extras_priors_is_solved():
    prior = pytest.importorskip("pymc_extras.prior")
    with pm.Model(coords={"shop": ["a", "b"]}):
        rate = prior.Prior("Gamma", alpha=2, beta=1, dims="shop").create_variable("rate")
        pm.Poisson("y", rate, observed=[3, 8])
        assert repr(cj.posterior()["rate"].sel(shop="b")) == "Gamma(alpha=10, beta=2)"


def test_a_saturation_curve_from_pymc_marketing_is_sampled():
    transformers = pytest.importorskip("pymc_marketing.mmm.transformers")
    spend = np.linspace(0.1, 3, 40)
    sales = np.random.default_rng(0).normal(2 * np.tanh(0.75 * spend), 0.1)
    with pm.Model(coords={"week": range(40)}):
        weeks = pm.dims.Data("spend", spend, dims="week")
        curve = transformers.logistic_saturation(weeks, pm.dims.Gamma("lam", 3, 1))
        pm.Normal("sales", pm.Normal("top", 0, 5) * curve.values, 0.1, observed=sales)
        posterior = cj.sample(random_seed=1)["posterior"]
    assert posterior.attrs["method"] == "collapsed"
    assert abs(posterior["lam"].mean() - 1.5) < 4 * posterior["lam"].std() < 1
