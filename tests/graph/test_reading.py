"""Graphs that are easy to misread, each with its right value."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import stats

import conjugacy as cj
from conjugacy.algebra.expressions import Points
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import factorize
from conjugacy.graph.model import ModelGraph

T = np.arange(40.0)


def sample(model, **options):
    return cj.sample(model=model, random_seed=1, progressbar=False, **options)["posterior"]


def build(body):
    with pm.Model() as model:
        body()
    return model


def evaluate(model, name, **values):
    data = Binding(ModelGraph(model))
    points = Points(data, {key: np.array(value) for key, value in values.items()})
    return data.evaluate(data.graph.deterministics[name], points)


def test_shapes_that_depend_on_values():
    with pm.Model() as model:
        b, z = pm.Normal("b", 0.3, shape=4), pm.Poisson("z", 1, shape=3)
        pm.Normal("y", b, observed=[-3, -1, 0, 3])
        pm.Deterministic("count", b[b > 0].size)
        pm.Deterministic("total", b[b > 0].sum())
        pm.Deterministic("distinct", pt.unique(z).size)
    draws = sample(model, draws=50)
    b, z = draws["b"].values, np.sort(draws["z"].values)
    np.testing.assert_array_equal(draws["count"], (b > 0).sum(-1))
    np.testing.assert_allclose(draws["total"], b.clip(0).sum(-1))
    np.testing.assert_array_equal(draws["distinct"], 1 + (np.diff(z) > 0).sum(-1))
    with pytest.raises(cj.NotConjugateError):
        cj.posterior(model)["count"]
    with model:
        pm.Deterministic("kept", model["b"][model["b"] > 0])
    with pytest.raises(cj.InvalidInputError, match="shape of 'kept' changes"):
        sample(model, draws=50)


def test_indicators_cast_to_float_add_up():
    with pm.Model() as model:
        a, b = pm.Uniform("a", 9, 10), pm.Uniform("b", 29, 30)
        steps = (a < T).astype(float) + (~(b >= T)).astype(float)
        pm.Normal("y", pm.Normal("k", 0, 10) * steps, 0.01, observed=3.0 * (T > 9) + 3 * (T > 29))
    assert sample(model)["k"].mean() == pytest.approx(3, abs=0.005)


def test_a_sum_of_booleans_that_pytensor_rewrites_is_left_to_pymc():
    with pm.Model():
        x = pm.Data("x", T)
        pm.Poisson("y", pm.Gamma("rate", 2, 1) * ((x > 10) + (x > 30) + 1), observed=T)
        with pytest.raises(cj.NotConjugateError, match="adds two booleans"):
            cj.posterior()


def test_probes_lie_in_the_support():
    with pm.Model() as model:
        year = pm.DiscreteUniform("year", 1980, 2019)
        pm.Normal("y", year, observed=2000)
        pm.Deterministic("since", pt.as_tensor(T)[year - 1980])
    draws = sample(model)
    np.testing.assert_array_equal(draws["since"], draws["year"] - 1980)


@wrap_py([pt.dscalar], [pt.lscalar])
def picky_floor(x):
    if x < 3:
        raise RuntimeError("too small")
    return np.asarray(x, np.int64)


def test_an_exception_spoils_only_its_own_points():
    with pm.Model() as model:
        x = pm.Normal("x", 6, 1)
        pm.Deterministic("own", 2.0 * (picky_floor(x) > 4) + 1)
        pm.Deterministic("index", pt.arange(40)[x.astype(int)] > 5)
    np.testing.assert_array_equal(evaluate(model, "own", x=[1, 3.5, 7]), [np.nan, 1, 3])
    np.testing.assert_array_equal(evaluate(model, "own", x=[1.0]), [np.nan])
    np.testing.assert_array_equal(evaluate(model, "index", x=[1, 99.0, 7]), [0, np.nan, 1])


@wrap_py([pt.dvector], [pt.dvector])
def positives(x):
    return x[x > 0]


def test_a_user_s_operation_may_change_its_length():
    with pm.Model() as model:
        kept = positives(pm.Normal("x", shape=2))
        pm.Deterministic("summary", 10 * kept.size + kept.sum())
    found = evaluate(model, "summary", x=[[1.0, -1, -1], [2, 3, -1]])
    np.testing.assert_array_equal(found, [23, 13, 0])
    np.testing.assert_array_equal(evaluate(model, "summary", x=[[-1.0, -2], [2, 3]]), [12, 13])


EDGES = {
    "Gamma": (lambda r: pm.Gamma("y", 1, r, observed=[0.0, 1, 2]), (5, 4)),
    "Weibull": (lambda r: pm.Weibull("y", 1, 1 / r, observed=[0.0, 1, 2]), (5, 4)),
}


@pytest.mark.parametrize("name", EDGES)
def test_data_on_an_edge_that_has_a_density(name):
    likelihood, expected = EDGES[name]
    law = cj.posterior(build(lambda: likelihood(pm.Gamma("r", 2, 1))))["r"]
    assert (law.alpha, law.beta) == pytest.approx(expected)


@pytest.mark.parametrize("alpha", [0.5, 2])
def test_data_on_an_edge_that_has_none(alpha):
    with pytest.raises(cj.InvalidInputError, match="index 0 is 0"):
        cj.posterior(build(lambda: pm.Gamma("y", alpha, pm.Gamma("r", 2, 1), observed=[0.0, 1])))


@pytest.mark.parametrize(
    "body",
    [
        lambda: pm.Normal("y", pm.Normal("b") * T, 1, observed=T[:, None]),
        lambda: pm.Normal("y", pm.Normal("b") * T, 1, observed=[1.0]),
        lambda: pm.Cauchy("y", pm.Normal("b") * T, 1, observed=T[:, None]),
        lambda: pm.Normal("y", pm.Normal("b") * pm.Data("x", [2.0]), 1, observed=T),
        lambda: pm.Normal("y", pm.Normal("b") * pm.Data("x", [2.0]) + T, 1, observed=T),
    ],
)
def test_broadcasts_that_pymc_rejects(body):
    with pytest.raises(cj.InvalidInputError, match="shape"):
        sample(build(body))


LINKS = np.eye(4, k=1) + np.eye(4, k=-1)


@pytest.mark.parametrize(
    "body",
    [
        lambda: pm.CAR("u", np.zeros(4), LINKS, 0.5, 2.0),
        lambda: pm.CAR("y", pm.Normal("m") * np.ones(4), LINKS, 0.5, 2.0, observed=T[:4]),
        lambda: pm.ICAR("u", LINKS),
        lambda: pm.CustomDist("y", pm.Normal("m"), logp=lambda y, m: -((y - m) ** 2), observed=T),
    ],
)
def test_no_evidence_without_a_known_constant(body):
    assert "integrate to 1" in factorize(ModelGraph(build(body))).unnormalised


def test_a_cholesky_factor_keeps_its_positive_diagonal():
    factor = np.linalg.cholesky([[1, 0.8], [0.8, 1]])
    y = np.random.default_rng(0).normal(size=(10, 2)) @ factor.T
    model = build(lambda: pm.MvNormal("y", [0, 0], chol=pm.Normal("s", 1, 2) * factor, observed=y))
    assert (sample(model)["s"] > 0).all()


# A leaf given a rate r, and its chance of being 0.
LEAVES = {
    "censored": (lambda r: pm.Censored("new", pm.Normal.dist(r), 0), stats.norm.sf),
    "gamma": (lambda r: pm.HurdleGamma("new", 0.7, 2, r, shape=2), lambda r: 0.3),
    "count": (lambda r: pm.HurdlePoisson("new", 0.7, r, shape=2), lambda r: 0.3),
    "inflated": (lambda r: pm.ZeroInflatedPoisson("new", 0.7, r), lambda r: 0.3 + 0.7 * np.exp(-r)),
    "dirac": (
        lambda r: pm.Mixture("new", [0.4, 0.6], [pm.DiracDelta.dist(0.0), pm.Normal.dist(r)]),
        lambda r: 0.4,
    ),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize("name", LEAVES)
def test_a_leaf_keeps_its_point_mass_and_leaves_its_parent_alone(name):
    leaf, chance = LEAVES[name]
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("y", rate, observed=[1, 4])
        leaf(rate)
    draws, law = sample(model, chains=4), stats.gamma(7, scale=1 / 3)
    assert draws.attrs["method"] == "closed form"
    assert abs(draws["rate"].mean() - law.mean()) < 5 * law.std() / np.sqrt(4000)
    assert abs((draws["new"] == 0).mean() - law.expect(chance)) < 5 * 0.5 / np.sqrt(4000)
    assert factorize(ModelGraph(model)).variables["new"].point_mass == (
        model["new"].dtype != "int64"
    )


@pytest.mark.parametrize("mu", [1e-9, 0.5, 300.0])
def test_the_positive_counts_of_a_hurdle(mu):
    new = sample(build(lambda: pm.HurdlePoisson("new", 1.0, mu)), chains=4)["new"]
    mean = mu / -np.expm1(-mu)
    assert abs(new.mean() - mean) <= 5 * np.sqrt(mu / 4000) and new.min() >= 1


@pytest.mark.parametrize(
    "scaled",
    [
        lambda x: x - x.mean(),
        lambda x: (x - x.mean()) / x.std(),
        lambda x: x / x.std(ddof=1),
        lambda x: (x - x.min()) / (x.max() - x.min()),
        lambda x: x / x.shape[0],
    ],
)
def test_new_rows_use_the_summaries_of_the_fitted_rows(scaled):
    with pm.Model():
        x, b = pm.Data("x", T), pm.Normal("b", 0, 1e6, shape=2)
        pm.Normal("y", b[0] + b[1] * scaled(x), 1, observed=3 * T)
        post = cj.posterior()
    for new in ([50.0], [50.0, -7]):
        np.testing.assert_allclose(post.predictive("y", {"x": new}).mean(), 3 * np.array(new))


@pytest.mark.parametrize(
    "mean", [lambda x, b: b * (x + x.cumsum()), lambda x, b: b * x - (b * x).mean()]
)
def test_new_rows_that_would_read_each_other_are_refused(mean):
    with pm.Model():
        pm.Normal("y", mean(pm.Data("x", T), pm.Normal("b")), 1, observed=T)
        with pytest.raises(cj.NotConjugateError, match="across the rows of 'x'"):
            cj.posterior().predictive("y", {"x": [50.0, 1]})
