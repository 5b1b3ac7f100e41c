"""PyMC validates nothing when a model is built, so every entry point must."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj


def build(body):
    with pm.Model() as model:
        body()
    return model


def rate():
    return pm.Gamma("rate", 2, 3)


def chance():
    return pm.Beta("p", 2, 3)


def regression(x, y=(1.0, 2, 4), sigma=None):
    sigma = pm.HalfNormal("sigma") if sigma is None else sigma
    pm.Normal("y", pm.Normal("b") * np.array(x), sigma, observed=np.array(y))


BAD = {
    r"'y'.*index 2 is 2": lambda: pm.Bernoulli("y", chance(), observed=[0, 1, 2, 3]),
    r"'y'.*index 1 is -1": lambda: pm.Poisson("y", rate(), observed=[3, -1]),
    r"'y'.*whole.*1\.7": lambda: pm.Poisson("y", rate(), observed=pm.Data("counts", [1.0, 1.7])),
    r"'y'.*at most n.*is 6": lambda: pm.Binomial("y", 5, chance(), observed=[1, 6]),
    r"'y'.*is 0": lambda: pm.Geometric("y", chance(), observed=[1, 0]),
    r"'y'.*is inf": lambda: pm.Exponential("y", rate(), observed=[1, np.inf]),
    r"'y'.*is -2": lambda: pm.LogNormal("y", pm.Normal("mu"), 1, observed=[1, -2]),
    r"'y'.*at least m.*0\.5": lambda: pm.Pareto("y", rate(), 1, observed=[2, 0.5]),
    r"'y'.*categories.*is 3": lambda: pm.Categorical(
        "y", pm.Dirichlet("p", np.ones(3)), observed=[0, 3]
    ),
    r"p of 'y'.*sums to 1": lambda: pm.Categorical(
        "y", pm.Dirichlet("p", np.ones(3))[:2], observed=[0, 1]
    ),
    r"'y'.*sum to n": lambda: pm.Multinomial(
        "y", 4, pm.Dirichlet("p", np.ones(2)), observed=[[1, 3], [1, 1]]
    ),
    r"'y'.*possible.*index 1 is 2": lambda: pm.Poisson("y", rate() * [1.0, 0], observed=[1, 2]),
    r"mu of 'y'.*is -1": lambda: pm.Poisson("y", rate() * [1.0, -1], observed=[1, 2]),
    r"alpha of 'p'.*is -1": lambda: pm.Bernoulli("y", pm.Beta("p", -1, 1), observed=[1]),
    r"sigma of 'y'.*is -1": lambda: regression([1, 2, 3], sigma=-1.0),
    r"sigma of 'sigma'.*is -2": lambda: regression([1, 2, 3], sigma=pm.HalfNormal("sigma", -2)),
    r"mu of 'y'.*index 1 is nan": lambda: regression([1, np.nan, 3]),
    r"'y'.*index 2 is -inf": lambda: regression([1, 2, 3], [1, 2, -np.inf]),
    r"cov of 'mu'.*positive definite": lambda: pm.MvNormal(
        "mu", [0, 0], np.array([[1, 2], [2, 1]])
    ),
    r"nu of 'W'": lambda: pm.Wishart("W", 1, np.eye(3)),
    r"'rate'.*index 4 is out of bounds": lambda: pm.Poisson(
        "y", pm.Gamma("rate", 2, 1, shape=3)[pm.Data("g", [0, 4])], observed=[1, 2]
    ),
}

X = np.arange(5.0)
IMPROPER = {
    r"'a', 'b' are collinear|'b', 'a'": lambda: pm.Normal(
        "y", pm.Flat("a") * X + pm.Flat("b") * 2 * X, 1, observed=X
    ),
    r"nothing of 'a\[2\]'": lambda: pm.Normal(
        "y", pm.Flat("a", shape=3)[np.array([0, 1])], 1, observed=[1.0, 2]
    ),
    r"'sigma' is improper": lambda: pm.Normal(
        "y", pm.Flat("a"), pm.HalfFlat("sigma"), observed=[1.0, 2]
    ),
    r"'sd' is improper": lambda: pm.Normal(
        "y", pm.Flat("a") + pm.Flat("b") * X, pm.HalfFlat("sd"), observed=0.3 + 0.7 * X
    ),
    r"'rate\[1\]' is improper": lambda: pm.Poisson(
        "y", pm.HalfFlat("rate", shape=2)[0], observed=[1, 2]
    ),
}


@pytest.mark.parametrize("entry", [cj.posterior, lambda model: cj.sample(50, model=model)])
@pytest.mark.parametrize("message", BAD)
def test_the_error_names_the_variable_and_the_value(message, entry):
    with pytest.raises(cj.InvalidInputError, match=message):
        entry(build(BAD[message]))


@pytest.mark.parametrize("entry", [cj.posterior, lambda model: cj.sample(50, model=model)])
@pytest.mark.parametrize("message", IMPROPER)
def test_improper_posteriors_are_named(message, entry):
    with pytest.raises(cj.ImproperError, match=message):
        entry(build(IMPROPER[message]))


def test_an_invalid_prior_of_any_family_is_named():
    with pytest.raises(cj.InvalidInputError, match="density of 'sigma'"):
        cj.sample(model=build(lambda: regression([1, 2, 3], sigma=pm.HalfCauchy("sigma", -2))))


def test_an_improper_remainder_is_named():
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Flat("mu"), pm.HalfFlat("tau"), shape=2)
        pm.Normal("y", effect, 1, observed=[1.0, 3])
    with pytest.raises(cj.ImproperError, match="'tau'"):
        cj.sample(model=model)


def test_no_rows_give_the_prior():
    with pm.Model() as model:
        pm.Bernoulli("y", chance(), observed=np.empty(0))
        b = pm.Normal("b", 1, 2, shape=2)
        pm.Normal("z", np.empty((0, 2)) @ b, tau=rate(), observed=np.empty(0))
        pm.Normal("w", pm.Normal("m", 3, 2), 1, observed=pm.Data("none", np.empty(0)))
    draws = cj.sample(2000, model=model, random_seed=0)["posterior"]
    for name, law in {"p": stats.beta(2, 3), "rate": stats.gamma(2, scale=1 / 3)}.items():
        assert abs(draws[name].mean() - law.mean()) < 5 * law.std() / np.sqrt(1000)
    with pm.Model() as model:
        pm.Bernoulli("y", chance(), observed=np.empty(0))
        pm.Normal("w", pm.Normal("m", 3, 2), 1, observed=pm.Data("none", np.empty(0)))
    post = cj.posterior(model)
    assert repr(post["p"]) == "Beta(alpha=2, beta=3)"
    assert (post["m"].mean(), post["m"].std(), post.log_evidence) == pytest.approx((3, 2, 0))


def test_narrow_types_do_not_overflow():
    counts, weights = np.full(300, 100, np.int8), np.full(300, 0.1, np.float32)
    with pm.Model() as model:
        side = pm.Data("side", np.full(300, 100_000))
        pm.Poisson("y", rate() * weights * (side * side), observed=counts)
    law = cj.posterior(model)["rate"]
    assert (law.alpha, law.beta) == pytest.approx((30_002, 3 + 3e12 * float(weights[0])), rel=1e-12)


def test_a_beta_with_tiny_parameters():
    model = build(lambda: pm.Bernoulli("y", pm.Beta("p", 0.001, 0.001), observed=[1] * 5))
    assert cj.posterior(model)["p"].beta == pytest.approx(0.001, rel=1e-12)
    draws = cj.sample(model=model, random_seed=0)["posterior"]["p"].values
    assert np.isfinite(draws).all() and (draws == 1).mean() > 0.9


@pytest.mark.parametrize("grouped", [False, True])
def test_a_covariate_near_1e9_is_as_good_as_a_centred_one(grouped):
    rng = np.random.default_rng(0)
    x, group = rng.integers(-8, 8, 400) / 4, rng.integers(5 if grouped else 1, size=400)
    y = 2 * x + group + rng.normal(size=400)

    def fit(offset, sigma):
        with pm.Model() as model:
            mean = pm.Flat("a", shape=5 if grouped else 1)[group] + pm.Flat("b") * (x + offset)
            pm.Normal("y", mean, sigma(), observed=y)
        return model

    near, far = (cj.posterior(fit(offset, lambda: pm.HalfFlat("sigma"))) for offset in (0, 1e9))
    for name in ("b", "sigma"):
        assert far[name].mean() == pytest.approx(near[name].mean(), abs=1e-4 * near[name].std())
        assert far[name].std() == pytest.approx(near[name].std(), rel=1e-5)
    idata = cj.sample(model=fit(1e9, lambda: pm.HalfCauchy("sigma", 1e3)), random_seed=0)
    assert idata["posterior"].attrs["method"] == "collapsed"
    for name in ("b", "sigma"):
        draws = idata["posterior"][name]
        assert abs(draws.mean() - near[name].mean()) < 5 * near[name].std() / np.sqrt(1000)
        assert abs(draws.std() / near[name].std() - 1) < 5 / np.sqrt(2000)


def test_a_tight_fit_with_huge_coefficients_keeps_its_variance():
    rng = np.random.default_rng(1)
    design, noise = rng.normal(size=(2000, 3)), rng.normal(size=2000)
    with pm.Model() as model:
        mean = design @ pm.Normal("b", 0, 1e9, shape=3)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=design @ [1e8, -2e8, 3e8] + noise)
    idata = cj.sample(model=model, random_seed=0)
    assert idata["posterior"].attrs["method"] == "collapsed"
    assert idata["posterior"]["sigma"].mean() == pytest.approx(noise.std(), abs=0.005)


def test_a_posterior_ignores_later_set_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 1, 2), 1, observed=pm.Data("values", [1.0, 2]))
        post = cj.posterior()
        pm.set_data({"values": [50.0, 60, 70]})
    assert post["mu"].mean() == pytest.approx(3.25 / 2.25)
    assert post.sample(5)["observed_data"]["y"].values.tolist() == [1, 2]
    assert cj.posterior(model)["mu"].mean() == pytest.approx(180.25 / 3.25)


def test_draws_that_cannot_be_stored_are_refused_with_the_remedy():
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.Normal("b") * np.ones(1_000_000))
        pm.Normal("y", mean, 1, observed=np.zeros(1_000_000))
    with pytest.raises(cj.TooLargeError, match=r"GB.*'mean'.*var_names"):
        cj.sample(1_000_000, model=model)
    assert list(cj.sample(10, model=model, var_names=["b"])["posterior"]) == ["b"]
