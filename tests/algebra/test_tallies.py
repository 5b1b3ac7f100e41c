import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy.algebra.tallies import count_distinct, mean_and_scatter
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import factorize
from conjugacy.graph.model import ModelGraph
from conjugacy.model import factors
from tests.streams.models import assert_same

RNG = np.random.default_rng(0)
ROWS = 150_001
FLAGS, COUNTS, REALS = (
    RNG.binomial(1, 0.3, ROWS),
    RNG.binomial(3, 0.4, ROWS),
    RNG.normal(3, 2, ROWS),
)


def normal_gamma(y):
    tau = pm.Gamma("tau", 2, 3)
    pm.Normal("y", pm.Normal("m", 1, tau=tau), tau=tau, observed=y)


MODELS = [
    (lambda y: pm.Bernoulli("y", pm.Beta("p", 2, 3), observed=y), FLAGS),
    (lambda y: pm.Bernoulli("y", pm.Beta("p", 2, 3), observed=y), np.ones((ROWS // 3, 3))),
    (lambda y: pm.Binomial("y", 3, pm.Beta("p", 2, 3), observed=y), COUNTS),
    (lambda y: pm.Poisson("y", 2 * pm.Gamma("rate", 2, 3), observed=y), COUNTS),
    (lambda y: pm.Geometric("y", pm.Beta("p", 2, 3), observed=y), COUNTS + 1),
    (lambda y: pm.Categorical("y", pm.Dirichlet("p", [1.0, 2, 3, 4, 5]), observed=y), COUNTS),
    (lambda y: pm.Normal("y", 2 * pm.Normal("m", 1, 2) + 1, 1.5, observed=y), REALS),
    (lambda y: pm.Normal("y", 2.5, tau=pm.Gamma("tau", 2, 3), observed=y), COUNTS),
    (normal_gamma, REALS),
    (normal_gamma, np.full(ROWS, 2.0)),
]


@pytest.mark.parametrize(("define", "values"), MODELS)
@pytest.mark.parametrize("hold", [lambda values: values, lambda values: pm.Data("rows", values)])
def test_a_tally_gives_the_posterior_of_the_rows(define, values, hold, monkeypatch):
    with pm.Model() as model:
        define(hold(values))
    tallied = cj.posterior(model)
    monkeypatch.setattr(factors, "TALLIED_ROWS", np.inf)
    assert_same(tallied, cj.posterior(model))


def test_an_unknown_that_meets_each_value_is_not_tallied():
    with pm.Model() as model:
        pm.NegativeBinomial(
            "y", n=pm.Gamma("n", 2, 3), p=pm.Beta("p", 2, 3), observed=COUNTS[:20_000]
        )
    reduced = cj.marginalize(model).compile_logp(jacobian=False, mode="FAST_COMPILE")
    y, exact = COUNTS[:20_000], []
    for n in (1.0, 2.0):
        post = stats.beta(2 + n * len(y), 3 + y.sum())
        joint = stats.nbinom(n, 0.5).logpmf(y).sum() + stats.beta(2, 3).logpdf(0.5)
        exact = joint + stats.gamma(2, scale=1 / 3).logpdf(n) - post.logpdf(0.5)
        assert reduced({"n_log__": np.log(n)}) == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize(
    ("case", "bad"), [(0, 2), (0, -1), (0, 0.5), (2, 4), (6, np.inf), (6, np.nan)]
)
def test_a_bad_value_is_still_found_at_its_index(case, bad):
    define, values = MODELS[case]
    with pm.Model() as model:
        define(values[:3])
    values = values.astype(np.result_type(values, bad))
    values[140_000] = bad
    with pytest.raises(cj.InvalidInputError, match="index 140000"):
        cj.posterior(model, data={"y": values})


@pytest.mark.parametrize("offsets", [(0, 0), (1e9, 1e9), (0, 1e3)])
def test_the_scatter_keeps_its_digits(offsets):
    values = REALS + np.where(np.arange(ROWS) < 300, *offsets)
    tally, about = mean_and_scatter(values), values - offsets[1]
    assert tally.scatter == pytest.approx(ROWS * about.var(), rel=1e-11)
    assert tally.values == pytest.approx(offsets[1] + about.mean(), rel=1e-14)


def test_a_count_after_many_flags_is_counted():
    tally = count_distinct(np.r_[FLAGS, 5])
    assert tally.values.tolist() == [0, 1, 5]
    assert tally.counts.tolist() == [ROWS - FLAGS.sum(), FLAGS.sum(), 1]


def test_many_values_of_a_given_variable_are_summed_one_by_one():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("m", 1, 2), 1.5, shape=ROWS)
    data = Binding(ModelGraph(model), given={"x": REALS})
    [squares] = factorize(data.graph, ["x"]).factors["x"].reduce(data).squares
    at_zero = squares.coefficient[:, ~squares.ids[0].any(1)].sum(1)
    assert at_zero @ at_zero == pytest.approx(REALS @ REALS / 1.5**2, rel=1e-12)
