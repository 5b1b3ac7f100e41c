"""Under the prior of a series or a map, the truth's rank among the draws is uniform."""

import numpy as np
import pymc as pm
import pytest
from scipy import signal, stats

import conjugacy as cj
from conjugacy.model import maps, series
from tests.blocks.structured_models import MAP, N, scale

LAPLACIAN = np.diag(MAP.sum(0)) - MAP


def hidden_autoregression(rng, step):
    rho, shocks = rng.beta(6, 2), np.r_[rng.normal(), rng.normal(0, step, N - 1)]
    path = pm.AR("path", pm.Beta("rho", 6, 2), scale(), init_dist=pm.Normal.dist(), shape=N)
    return signal.lfilter([1], [1, -rho], shocks), path, {"rho": rho}


def trend(rng, step):
    path = scale() / 60 * pm.Normal("raw", shape=N).cumsum().cumsum()
    return step / 60 * rng.normal(size=N).cumsum().cumsum(), path, {}


def bym(rng, step):
    field = rng.multivariate_normal(np.zeros(N), np.linalg.inv(LAPLACIAN + (0.01 * N) ** -2))
    path = scale() * pm.ICAR("field", W=MAP, zero_sum_stdev=0.01) + pm.Normal("v", 0, 0.2, shape=N)
    return step * field + rng.normal(0, 0.2, N), path, {}


def car(rng, step):
    alpha = rng.beta(4, 2)
    field = rng.multivariate_normal(np.zeros(N), np.linalg.inv(LAPLACIAN + (1 - alpha) * MAP))
    path = pm.CAR("field", np.zeros(N), MAP, pm.Beta("alpha", 4, 2), scale() ** -2)
    return step * field, path, {"alpha": alpha}


def least_p_value(simulate, counts, repeats):
    """Over each quantity's rank and its distance from the middle, corrected for their number."""
    rng, levels = np.random.default_rng(0), []
    for _ in range(repeats):
        with pm.Model() as model:
            true_path, path, truth = simulate(rng, step := rng.lognormal(-0.5, 0.4))
            pm.Deterministic("some", path[::10])
            if counts:
                pm.Poisson("y", pm.math.exp(2 + path), observed=rng.poisson(np.exp(2 + true_path)))
            else:
                pm.Normal("y", path, 0.3, observed=rng.normal(true_path, 0.3))
        truth |= {"step": step, "some": true_path[::10]}
        options = {"quiet": True, "random_seed": rng.integers(2**32)}
        posterior = cj.sample(100, chains=2, model=model, **options)["posterior"]
        assert posterior.attrs["method"] == ("latent Gaussian" if counts else "collapsed")
        draws = np.hstack([posterior[name].values.reshape(200, -1) for name in truth])
        below = (draws < np.hstack(list(truth.values()))).sum(0)
        levels.append((below + rng.random(len(below))) / 201)
    levels = np.hstack([levels, np.abs(2 * np.array(levels) - 1)])
    return stats.ks_1samp(levels, stats.uniform.cdf, axis=0).pvalue.min() * levels.shape[1]


@pytest.mark.parametrize("repeats", [20, pytest.param(150, marks=pytest.mark.long)])
@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("simulate", [hidden_autoregression, trend, bym, car])
def test_ranks_are_uniform(simulate, counts, repeats):
    assert least_p_value(simulate, counts, repeats) > 1e-3


def test_a_wrong_coefficient_is_caught(monkeypatch):
    right = series.autoregression
    monkeypatch.setattr(series, "autoregression", lambda x, rho, *rest: right(x, -rho, *rest))
    assert least_p_value(hidden_autoregression, False, 20) < 1e-3


@pytest.mark.parametrize("counts", [False, True])
def test_edges_that_count_twice_are_caught(counts, monkeypatch):
    right = maps._squares
    monkeypatch.setattr(maps, "_squares", lambda x, weight, *rest: right(x, 2 * weight, *rest))
    assert least_p_value(bym, counts, 20) < 1e-3
