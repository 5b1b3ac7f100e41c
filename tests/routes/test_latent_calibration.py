"""Under the prior, the truth's rank among the route's draws is uniform, unless a bug is planted."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from conjugacy.graph.remainder import Remainder
from conjugacy.latent import draws
from tests.latent.helpers import sample_latent

GROUPS = 4
GROUP, X = np.arange(3 * GROUPS) % GROUPS, np.linspace(-1, 2, 3 * GROUPS)


def simulated(rng):
    """Rare events in groups of three, where a Normal is far from the posterior."""
    a, b, spread = rng.normal(-1, 1.5), rng.normal(0.5, 1), rng.gamma(3, 1 / 2)
    u = rng.normal(0, spread, GROUPS)
    y = rng.binomial(1, special.expit(a + b * X + u[GROUP]))
    return y, {"a": a, "b": b, "spread": spread, "u": u}


def quantities(values):
    sizes = np.square(values["u"]).mean(-1) / np.square(values["spread"])
    return np.array([values["a"], values["b"], values["spread"], values["u"][..., 0], sizes])


def least_p_value(runs, independent):
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.Gamma("spread", 3, 2), shape=GROUPS)
        eta = pm.Normal("a", -1, 1.5) + pm.Normal("b", 0.5, 1) * X + u[GROUP]
        pm.Bernoulli("y", logit_p=eta, observed=pm.Data("answers", 0 * GROUP))
    ranks, with_evidence = [], 0
    for seed in range(runs):
        y, truth = simulated(np.random.default_rng([1, seed]))
        pm.set_data({"answers": y}, model=model)
        posterior = sample_latent(model, seed, 500, 1, convergence_checks=False).posterior
        drawn = quantities({name: posterior[name].values[0] for name in truth})
        ranks.append((drawn < quantities(truth)[:, None]).mean(1))
        with_evidence += "log_evidence" in posterior.attrs
    # Only independence steps estimate it, and the walkers take over the few runs that they fail.
    assert with_evidence > 0.7 * runs if independent else not with_evidence
    tests = [stats.kstest(each, "uniform").pvalue for each in np.transpose(ranks)]
    return len(tests) * min(tests)


@pytest.fixture(params=[True, False], ids=["independence steps", "walkers"])
def independent(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(draws, "MAX_INDEPENDENT", 0)
    return request.param


@pytest.mark.parametrize("runs", [30, pytest.param(150, marks=pytest.mark.long)])
def test_ranks_are_uniform(runs, independent):
    assert least_p_value(runs, independent) > 1e-3


@pytest.mark.long
def test_a_forgotten_jacobian_is_caught(independent, monkeypatch):
    monkeypatch.setattr(Remainder, "_log_jacobians", lambda self, points: [])
    assert least_p_value(150, independent) < 1e-3
