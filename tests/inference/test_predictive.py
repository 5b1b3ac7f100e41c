import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj
from tests.inference.predictive_cases import CASES, COUNTS, GROUP, REALS, N, X

DRAWS = 20_000


@pytest.mark.parametrize("name", CASES)
def test_the_density_of_new_rows_is_a_ratio_of_evidences(name):
    build = CASES[name]
    post = cj.posterior(build(slice(6)))
    law = post.predictive("y", {key: values[6:] for key, values in build.covariates.items()})
    assert law.shape == build.y[6:].shape
    after = [cj.posterior(build([*range(6), row])).log_evidence for row in range(6, N)]
    np.testing.assert_allclose(law.logpdf(build.y[6:]), np.array(after) - post.log_evidence)
    one = post.predictive(data={key: values[6:7] for key, values in build.covariates.items()})
    np.testing.assert_allclose(one.mean(), law.mean()[:1])
    np.testing.assert_allclose(law[1].logpdf(build.y[7]), after[1] - post.log_evidence)


@pytest.mark.parametrize("name", CASES)
def test_moments_and_quantiles_are_those_of_pymc_s_draws(name):
    model = CASES[name]()
    post = cj.posterior(model)
    law, rng = post.predictive(), np.random.default_rng(5)
    joint = post.sample(DRAWS // 10, chains=1, random_seed=2)
    theirs = pm.sample_posterior_predictive(
        joint, model, random_seed=3, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )["posterior_predictive"]["y"].values[0]
    for draws in (theirs, law.sample(DRAWS, rng)):
        root = np.sqrt(len(draws))
        if np.isfinite(law.std()).all():
            squares = (draws - law.mean()) ** 2
            assert np.all(abs(draws.mean(0) - law.mean()) <= 5 * law.std() / root)
            assert np.all(abs(squares.mean(0) - law.var()) <= 6 * squares.std(0) / root + 1e-12)
        for q in (0.1, 0.7) if name not in ("two_way_table", "genotypes") else ():
            quantile = law.ppf(q)
            mass = law.cdf(quantile)
            assert np.all(mass >= q - 1e-9) and np.all(law.cdf(quantile - 1e-6) < q)
            error = np.sqrt(mass * (1 - mass)) / root
            assert np.all(abs((draws <= quantile).mean(0) - mass) <= 5 * error + 1e-12)


@pytest.mark.parametrize(
    "name",
    ["binomial", "geometric", "poisson", "exponential", "gamma", "weibull", "normal_wishart"],
)
def test_scipy_agrees(name):
    law = cj.posterior(CASES[name]()).predictive()[2]
    frozen, y = law.to_scipy(), CASES[name].y[2]
    assert (getattr(frozen, "logpmf", None) or frozen.logpdf)(y) == pytest.approx(law.logpdf(y))
    if not law.event_shape:
        ours = [law.mean(), law.var(), law.cdf(y), law.ppf(0.83)]
        np.testing.assert_allclose(ours, [*frozen.stats(), frozen.cdf(y), frozen.ppf(0.83)])


def test_a_censored_mean_to_many_digits():
    post = cj.posterior(CASES["censored_exponential"]())
    law, rate = post.predictive(), post["rate"]
    mean = rate.beta / (rate.alpha - 1) * (1 - (1 + law.upper / rate.beta) ** (1 - rate.alpha))
    np.testing.assert_allclose(law.mean(), mean, rtol=1e-11)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"t": np.ones(N)}, "need all of"),
        ({"t": np.ones(1)}, "need all of"),
        ({"t": np.ones(2), "g": [0, 1, 2]}, "differ in length"),
        ({"t": np.ones(2), "g": [0, 3]}, "3"),
        ({"t": [1, np.nan], "g": [0, 1]}, "(?i)nan|missing|empty"),
        ({"t": [1, -1], "g": [0, 1]}, "-1"),
        ({"time": [1]}, "'time'"),
    ],
)
def test_bad_covariates(data, message):
    with pytest.raises(cj.InvalidInputError, match=message):
        cj.posterior(CASES["poisson"]()).predictive(data=data)


def test_rows_without_covariates_and_tables_of_groups():
    with pm.Model():
        table, g = pm.Data("table", X), pm.Data("g", GROUP)
        b = pm.Normal("b", 1, 2)
        pm.Normal("y", b * table[g], 1, observed=REALS)
        pm.Normal("z", b, 1, observed=pm.Data("seen", REALS))
        post = cj.posterior()
    assert post.predictive("y", {"g": [8, 1]}).mean() == pytest.approx(post["b"].mean() * X[[8, 1]])
    assert post.predictive("z").shape == post.predictive("z", {"g": [1]}).shape == (N,)
    assert post.predictive("z", {"seen": [0.0, 0.0]}).shape == (2,)
    with pytest.raises(cj.InvalidInputError, match="one of the observed"):
        post.predictive()


def test_a_frame_of_labelled_groups():
    with pm.Model(coords={"site": ["a", "b", "c"]}):
        rate = pm.Gamma("rate", 2, 3, dims="site")
        pm.Poisson("y", rate[pm.Data("g", GROUP)], observed=COUNTS)
        post = cj.posterior()
    law = post.predictive(data=pd.DataFrame({"g": ["c", "a"], "other": [1, 2]}))
    np.testing.assert_allclose(law.mean(), post["rate"].mean()[[2, 0]])


def test_many_rows_share_one_law_of_many_labels():
    labels = np.arange(50_000) % 700
    with pm.Model():
        pm.Categorical("y", pm.Dirichlet("p", np.ones(1000)), observed=labels)
        post = cj.posterior()
    law = post.predictive()
    np.testing.assert_allclose(law.pmf(labels), post["p"].mean()[labels])
    assert law.sample(2, rng=1).shape == (2, 50_000)
    assert law.ppf(0.61)[7] == law[7].ppf(0.61) == np.searchsorted(post["p"].mean().cumsum(), 0.61)


def test_no_exposure_gives_no_events():
    law = cj.posterior(CASES["poisson"]()).predictive(data={"t": [0.0, 1.0], "g": [0, 0]})
    assert law.pmf(0)[0] == 1 > law.pmf(0)[1]


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_values_and_the_filled_variable():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", 2, 3) * np.array([1, 2, 3]), observed=[4, np.nan, 1])
        post = cj.posterior()
    expected = stats.nbinom(7, 7 / 9)
    np.testing.assert_allclose(post["y_unobserved"].pmf(3), [expected.pmf(3)])
    np.testing.assert_allclose(post["y"].mean(), [4, expected.mean(), 1])
    np.testing.assert_allclose(post["y"].std(), [0, expected.std(), 0])
    assert post.loo("y").n_data_points == 2


PRIORS = [
    (pm.Cauchy, 1, 2), (pm.HalfCauchy, 2), (pm.Gumbel, 1, 2), (pm.Laplace, 1, 2),
    (pm.Logistic, 1, 2), (pm.Moyal, 1, 2), (pm.Uniform, 1, 4), (pm.Triangular, 0, 4, 1),
    (pm.Weibull, 1.5, 2), (pm.LogNormal, 0.3, 2), (pm.Poisson, 2.5), (pm.Binomial, 7, 0.3),
    (pm.DiscreteUniform, 1, 5), (pm.HyperGeometric, 20, 7, 5), (pm.BetaBinomial, 2, 3, 7),
    (pm.Geometric, 0.3), (pm.NegativeBinomial, 2, 3), (pm.HalfNormal, 2), (pm.Wald, 1.5, 3),
    (lambda *a, **k: pm.StudentT(*a, nu=3, mu=1, sigma=2, **k),),
    (lambda *a, **k: pm.HalfStudentT(*a, nu=3, sigma=2, **k),),
    (lambda *a, **k: pm.SkewNormal(*a, alpha=3, mu=1, sigma=2, **k),),
    (lambda *a, **k: pm.Rice(*a, nu=3, sigma=2, **k),),
    (lambda *a, **k: pm.TruncatedNormal(*a, mu=1, sigma=2, lower=0.5, **k),),
]  # fmt: skip


@pytest.mark.parametrize("prior", PRIORS)
def test_no_data_gives_the_prior(prior):
    with pm.Model():
        x = prior[0]("x", *prior[1:], shape=2)
        law = cj.posterior()["x"]
    value = np.array([2, 3], x.dtype)
    np.testing.assert_allclose(law.logpdf(value), pm.logp(x, value).eval(mode="FAST_COMPILE"), 1e-6)


def test_an_unrelated_prior_leaves_a_network_its_laws():
    with pm.Model():
        pm.Normal("child", pm.Normal("parent", 1, 3), 4)
        pm.HalfCauchy("other", 1)
        assert cj.posterior()["child"].std() == pytest.approx(5)


def test_a_variable_with_no_law_is_refused():
    with pm.Model():
        pm.Normal("x", 0, pm.HalfCauchy("s", 1))
        with pytest.raises(cj.NotConjugateError, match="'x' has no law"):
            cj.posterior()["x"]


def test_deterministics():
    with pm.Model():
        tau, p = pm.Gamma("tau", 5, 2), pm.Beta("p", 2, 5, shape=3)
        b = pm.Normal("b", 1, tau=tau, shape=2)
        line = pm.Deterministic("line", b[0] + b[1] * X)
        pm.Normal("y", line, tau=tau, observed=REALS)
        pm.Binomial("k", 9, p[GROUP], observed=COUNTS)
        pm.Deterministic("sigma", 3 / pm.math.sqrt(tau))
        pm.Deterministic("misses", 2 - 100 * (1 - p[[2, 0]]))
        pm.Deterministic("growth", pm.math.exp(b[0] - b[1]))
        pm.Deterministic("gap", p[0] - p[1])
        post = cj.posterior()
    draws = post.sample(DRAWS, chains=1, random_seed=4)["posterior"]
    for name in ("line", "sigma", "misses", "growth"):
        below = (draws[name].values[0] <= post[name].ppf(0.2)).mean(0)
        assert np.all(abs(below - 0.2) < 5 * 0.4 / np.sqrt(DRAWS))
    with pytest.raises(cj.NotConjugateError, match="sum of unknowns"):
        post["gap"]
    assert "gap" not in post


def test_printing_shows_the_first_labelled_elements():
    with pm.Model(coords={"town": [f"<{i}>" for i in range(100_000)]}):
        pm.Poisson("y", pm.Gamma("rate", 2, 3, dims="town"), observed=np.arange(100_000))
        pm.Categorical("k", pm.Dirichlet("p", [1, 2, 3]), observed=[0, 2])
        post = cj.posterior()
    text = repr(post)
    assert "rate[<3>]" in text and "Gamma(alpha=5, beta=4)" in text and "99,990 more" in text
    assert "Dirichlet(a=[2, 2, 4])" in text
    assert "rate[&lt;3&gt;]" in post._repr_html_()
