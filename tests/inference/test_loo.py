import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj
from tests.inference.predictive_cases import CASES, COUNTS, REALS, N, X


def refits(build, rows=N):
    whole = cj.posterior(build(np.arange(rows))).log_evidence
    others = (np.delete(np.arange(rows), row) for row in range(rows))
    return np.array([whole - cj.posterior(build(kept)).log_evidence for kept in others])


@pytest.mark.parametrize("name", CASES)
def test_each_fold_is_a_refit(name):
    build = CASES[name]
    post = cj.posterior(build())
    result, expected = post.loo(), refits(build)
    np.testing.assert_allclose(result.elpd_i, expected, atol=1e-9)
    within = post.predictive().logpdf(build.y)
    np.testing.assert_allclose(result.p, (within - expected).sum(), atol=1e-8)


@pytest.mark.parametrize("name", ["poisson", "uniform", "normal_inverse_gamma", "normal_wishart"])
def test_an_updated_posterior_leaves_out_all_its_rows(name):
    build = CASES[name]
    more = {key: values[5:] for key, values in {"seen": build.y, **build.covariates}.items()}
    updated = cj.posterior(build(slice(5))).update(more)
    np.testing.assert_allclose(updated.loo().elpd_i, cj.posterior(build()).loo().elpd_i, atol=1e-9)


def test_a_row_that_dominates_its_sum():
    y = np.array([0.3, 1e20, 1.1, 0.6])
    with pm.Model():
        pm.Exponential("y", pm.Gamma("rate", 2, 0.5), observed=y)
        result = cj.posterior().loo()
    assert result.elpd_i[1] == pytest.approx(stats.lomax(5, scale=2.5).logpdf(1e20), rel=1e-12)


def test_a_leverage_near_one_and_an_outlier():
    x, y = np.append(X, 1e9), np.append(REALS, 3.0)
    y[2] = 1e9

    def build(rows):
        with pm.Model() as model:
            tau = pm.Gamma("tau", 2, 3)
            b = pm.Normal("b", 0.5, tau=tau / 100, shape=2)
            pm.Normal("y", b[0] + b[1] * x[rows], tau=tau, observed=y[rows])
        return model

    found = cj.posterior(build(slice(None))).loo().elpd_i
    np.testing.assert_allclose(found, refits(build, N + 1), rtol=1e-6)


@pytest.mark.parametrize("gaussian", [True, False])
def test_an_improper_fold_is_named(gaussian):
    with pm.Model():
        if gaussian:
            pm.Normal("y", pm.Flat("mu", shape=2)[[0, 0, 1]], 1, observed=[1.0, 2.0, 4.0])
        else:
            pm.Poisson("y", pm.HalfFlat("mu", shape=2)[[0, 0, 1]], observed=[1, 2, 4])
        with pytest.raises(cj.ImproperError, match="row 2 of 'y'"):
            cj.posterior().loo()


def test_several_likelihoods_and_labels():
    with pm.Model(coords={"site": list("abcdefghi")}):
        rate = pm.Gamma("rate", 2, 3)
        pm.Poisson("counts", rate, observed=COUNTS, dims="site")
        pm.Exponential("waits", rate, observed=[0.5, 0.2])
        post = cj.posterior()
    with pytest.raises(cj.InvalidInputError, match="var_name must be one of"):
        post.loo()
    expected = stats.lomax(2 + COUNTS.sum() + 1, scale=3 + N + 0.2).logpdf(0.5)
    assert post.loo("waits").elpd_i[0] == pytest.approx(expected)
    assert list(post.loo("counts").elpd_i.site) == list("abcdefghi")
    both = post.loo(["counts", "waits"]).elpd
    assert both == pytest.approx(post.loo("counts").elpd + post.loo("waits").elpd)


def test_a_path_is_one_element():
    paths = np.cumsum(REALS.reshape(3, 3), axis=1)

    def build(rows):
        with pm.Model() as model:
            drift, start = pm.Normal("drift", 1, 2), pm.Normal.dist(0, 3)
            pm.GaussianRandomWalk("y", drift, 1.5, init_dist=start, observed=paths[rows])
        return model

    np.testing.assert_allclose(cj.posterior(build(slice(3))).loo().elpd_i, refits(build, 3))


def test_arviz_compares_it_with_its_own():
    model = CASES["known_mean"]()
    post = cj.posterior(model)
    draws = post.sample(2000, random_seed=1)
    pm.compute_log_likelihood(draws, model=model, progressbar=False)
    other = cj.posterior(CASES["normal_inverse_gamma"]()).loo()
    table = az.compare({"psis": az.loo(draws, pointwise=True), "exact": post.loo(), "other": other})
    assert sorted(table.index) == ["exact", "other", "psis"]
    assert table["weight"].sum() == pytest.approx(1, abs=0.02)
    assert "Computed exactly" in repr(other)
