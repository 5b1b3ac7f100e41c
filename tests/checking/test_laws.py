"""Each kind of law, against draws from SciPy or NumPy."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy import families
from conjugacy.checking.laws import law_scores, rounding_cell
from tests.checking.helpers import tree

SHAPE = (2, 2000)
SCALE = np.array([[2.0, 0.9, 0.1], [0.9, 1.0, -0.3], [0.1, -0.3, 0.5]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_cells_tile_the_line(dtype):
    x = (1 + np.arange(-100, 100) * np.finfo(dtype).eps / 2).astype(dtype)
    low, high = rounding_cell(np.concatenate([x, np.array([0, -3], dtype)]))
    assert (low[:-2] <= x).all() and (x < high[:-2]).all()
    np.testing.assert_array_equal(np.unique(low[:-2])[1:], np.unique(high[:-2])[:-1])
    assert low[-2] < 0 < high[-2] and low[-1] < -3 < high[-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_that_round_to_one(dtype):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 0.001, 0.001), observed=[1] * 5)
    rng = np.random.default_rng(0)
    right, wrong = (rng.beta(5.001, b, SHAPE).astype(dtype) for b in (0.001, 0.02))
    assert (right == 1).mean() > 0.95
    assert cj.check(tree(p=right), model).passed
    assert cj.check(tree(p=wrong), model).verdict == "failed"


def test_draws_that_underflow():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001), observed=[0, 0])
        pm.Multinomial("z", 3, pm.Dirichlet("p", np.full(4, 0.001)), observed=[0, 2, 0, 1])
    rng = np.random.default_rng(1)
    rate, p = rng.gamma(0.001, 1 / 2.001, SHAPE), rng.dirichlet([0.001, 2.001, 0.001, 1.001], SHAPE)
    assert (rate == 0).any() and (p == 0).any()
    assert cj.check(tree(rate=rate, p=p), model).passed


@pytest.mark.parametrize(
    ("law", "near"),
    [
        (families.Dirichlet([0.4, 3, 7, 2]), families.Dirichlet([0.4, 3, 7, 2.5])),
        (families.Wishart(5.5, SCALE), families.Wishart(5.5, SCALE + 0.1)),
        (families.InverseWishart(4, SCALE), families.InverseWishart(4.5, SCALE)),
        (families.VonMises(3.0, 2.0), families.VonMises(-3.1, 2.0)),
        (families.Pareto(0.7, 2.0), families.Pareto(0.9, 2.0)),
        (
            families.MvNormal([0, 1, 2], SCALE),
            families.MvNormal([0, 1, 2], np.diag(np.diag(SCALE))),
        ),
    ],
    ids=lambda law: type(law).__name__,
)
def test_scores_are_standard_normal_under_their_law_alone(law, near):
    rng, count = np.random.default_rng(2), 8000

    def scores_of(source):
        x = source.to_scipy().rvs(count, random_state=rng)
        x = np.angle(np.exp(1j * x)) if isinstance(law, families.VonMises) else x
        scores, independent = law_scores(law, x, rng)
        scores = scores.reshape(count, -1)
        return scores, independent, stats.kstest(scores, "norm").pvalue.min()

    scores, independent, p_value = scores_of(law)
    assert p_value > 1e-4 and scores_of(near)[2] < 1e-6
    if independent:
        assert np.abs(np.triu(scores.T @ scores, 1)).max() < 4.5 * np.sqrt(count)
