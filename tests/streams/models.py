"""Models whose rows are all in containers, and tables for them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import conjugacy as cj
from conjugacy.inference.inputs import bind

SITES = ["north", "east", "south"]


def table(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=rows), rng.integers(3, size=rows)
    trials = rng.integers(1, 9, rows)
    return {
        "x": x,
        "y": 1 + 0.5 * x + 0.7 * site + rng.normal(size=rows),
        "site": site,
        "hours": rng.uniform(0.5, 2, rows),
        "count": rng.poisson(3, rows),
        "flag": rng.integers(2, size=rows),
        "trials": trials,
        "wins": rng.binomial(trials, 0.3),
        "X": rng.normal(size=(rows, 2)),
        "Y": rng.normal(size=(rows, 2)),
    }


def coin(d):
    pm.Bernoulli("obs", pm.Beta("p", 2, 3), observed=d("flag"))


def binomial(d):
    pm.Binomial("obs", d("trials"), pm.Beta("p", 2, 3, dims="g")[d("site")], observed=d("wins"))


def rates(d):
    pm.Poisson("obs", pm.Gamma("rate", 2, 3, dims="g")[d("site")] * d("hours"), observed=d("count"))


def die(d):
    pm.Categorical("obs", pm.Dirichlet("p", [1.0, 2, 3], dims="g"), observed=d("site"))


def bound(d):
    pm.Uniform("obs", 0, pm.Pareto("top", 2, 0.5), observed=d("hours"))


def censored(d):
    law = pm.Exponential.dist(pm.Gamma("rate", 2, 3))
    pm.Censored("obs", law, None, 1.5, observed=d("hours", lambda v: np.minimum(v, 1.5)))


def regression(d):
    tau = pm.Gamma("tau", 2, 3)
    mean = pm.Normal("a", 1, tau=tau) + d("X") @ pm.Normal("b", 0.3, tau=tau, shape=2)
    pm.Normal("obs", mean, tau=tau, observed=d("y"))


def transformed(d):
    x, hours = d("x"), d("hours")
    design = pt.stack([pt.ones_like(x), x, x**2, pt.log(hours), pt.switch(x > 0, 1.0, 0)], axis=1)
    pm.Normal("obs", design @ pm.Normal("b", 0.3, 2, shape=5), hours**-0.5, observed=d("y"))


def summed(d):
    x = d("x")
    design = pt.concatenate([pt.ones((x.shape[0], 1)), x.reshape((-1, 1)), d("X")], axis=1)
    b = pm.Normal("b", 0.3, 2, shape=(3, 4))
    pm.Normal("obs", (b[d("site")] * design).sum(-1), 1.3, observed=d("y"), shape=x.shape)


def slopes(d):
    site = d("site")
    a, b = pm.Normal("a", 1, 2, dims="g"), pm.Normal("b", -1, 3, dims="g")
    pm.Normal("obs", a[site] + b[site] * d("x"), pt.as_tensor([1.0, 2, 3])[site], observed=d("y"))


def vectors(d):
    mean = pm.Normal("mean", 0.3, 2, shape=(3, 2))[d("site")]
    pm.MvNormal("obs", mean, np.array([[2, 0.5], [0.5, 1]]), observed=d("Y"))


def responses(d):
    pm.Normal("obs", d("X") @ pm.Normal("B", 0.3, 2, shape=(2, 2)), 1.3, observed=d("Y"))


def precision(d):
    pm.MvNormal("obs", np.array([0.1, 0.2]), tau=pm.Wishart("T", 4, np.eye(2)), observed=d("Y"))


def chained(d):
    first = pm.Normal("first", pm.Normal("a", 1, 2), 1.1, observed=d("x"))
    pm.Normal("obs", pm.Normal("b", 1, 2) * first, 0.9, observed=d("y"))


def multilevel(d):
    effects = pm.Normal("mean", 1, 2) + pm.HalfNormal("spread", 1) * pm.Normal("raw", dims="g")
    mean = effects[d("site")] + pm.Normal("b", 0, 2) * d("x")
    pm.Normal("obs", mean, pm.HalfNormal("sigma", 2), observed=d("y"))


EXACT = [coin, binomial, rates, die, bound, censored, regression, transformed, summed, slopes]
EXACT += [vectors, responses, precision, chained]


def build(define, data, sites=SITES):
    """The model, and the columns that it reads."""
    used = {}

    def container(name, prepare=lambda values: values):
        used[name] = prepare(data[name])
        return pm.Data(name, used[name])

    with pm.Model(coords={"g": sites}) as model:
        define(container)
    return model, used


def rows_of(data, index):
    return {name: values[index] for name, values in data.items()}


def assert_same(found, expected, rtol=1e-9):
    for name, law in expected.items():
        np.testing.assert_allclose(found[name].mean(), law.mean(), rtol=rtol)
        np.testing.assert_allclose(found[name].std(), law.std(), rtol=rtol)
    np.testing.assert_allclose(found.log_evidence, expected.log_evidence, rtol=rtol)


def log_density(reduced):
    """The statistics' log density, at arbitrary values of their terms and precision matrices."""
    table = np.r_[1, np.random.default_rng(0).uniform(1, 2, sum(reduced.sizes))]
    total = reduced.linear.coefficient @ table[reduced.linear.ids].prod(1)
    for squares in reduced.squares:
        slots = squares.coefficient * table[squares.ids].prod(2)
        residuals = slots @ np.eye(squares.component.max() + 1)[squares.component]
        form = (residuals**2).sum(1) * (1 + squares.matrix) + residuals[:, 0] * residuals[:, -1]
        total -= table[squares.weight].prod(1) @ form / 2
    return total


def assert_same_density(model, statistics, times=1):
    """The statistics give `times` the log likelihood of the model's own rows."""
    found, expected = bind(model, statistics), bind(model, cj.summarize(model))
    assert found.statistics.keys() == expected.statistics.keys()
    for name, own in expected.statistics.items():
        reduced = found.statistics[name]
        np.testing.assert_allclose(log_density(reduced), times * log_density(own), rtol=1e-9)
        assert dict(zip(reduced.floors.ids, reduced.floors.floor, strict=True)) == dict(
            zip(own.floors.ids, own.floors.floor, strict=True)
        )
        assert found.digests[name] == times * expected.digests[name] % 2**64
