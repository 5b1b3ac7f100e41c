"""Every family's closed form agrees with NUTS. Independent models share a run, and its compile."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import conjugacy as cj
from tests import zoo

# Pareto with Uniform has a wall that NUTS needs care with; tests/checking covers it.
RUNS = {
    "probabilities": [
        "beta_bernoulli",
        "uniform_binomial_by_group",
        "geometric_and_negative_binomial",
        "dirichlet_transitions",
        "dirichlet_multinomial_reversed",
    ],
    "rates and scales": [
        "poisson_exposure",
        "switch_on_data",
        "exponential_scale_censored",
        "gamma_and_inverse_gamma_rates",
        "weibull_rate",
        "pareto_shape",
        "laplace_scale",
        "half_normal_and_log_normal_precision",
    ],
    "Gaussians": ["gaussian_network", "half_flat_sigma", "normal_gamma_by_group", "g_prior"],
    "matrices": ["wishart_regression"],
}


@pytest.mark.parametrize("run", RUNS)
def test_means_and_spreads_agree_within_monte_carlo_error(run):
    with pm.Model(coords={"group": list("abcd")}) as model:
        for name in RUNS[run]:
            with pm.Model(name):
                zoo.EXACT[name].body()
    post = cj.posterior(model)
    idata = pm.sample(2000, chains=2, cores=1, model=model, random_seed=0, quiet=True)
    mean_errors, sd_errors = az.mcse(idata), az.mcse(idata, method="sd")
    for name, law in post.items():
        draws = idata["posterior"][name].values
        assert (mean_errors[name].values < 0.1 * law.std()).all(), name
        assert (np.abs(draws.mean((0, 1)) - law.mean()) < 5 * mean_errors[name].values).all(), name
        assert (np.abs(draws.std((0, 1)) - law.std()) < 5 * sd_errors[name].values).all(), name
