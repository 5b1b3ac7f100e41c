"""Particular laws where the textbook formulas overflow, underflow or cancel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import conjugacy as cj
from conjugacy import families as f


def test_tiny_concentrations_give_right_draws():
    n = 20_000
    for draws in (
        f.Beta(0.001, 0.003).sample(n, rng=0),
        f.Dirichlet([0.001, 0.001, 0.002]).sample(n, rng=0)[:, 0],
    ):
        for x in (1e-200, 1e-20, 0.5):
            p = special.betainc(0.001, 0.003, x)
            assert abs((draws <= x).mean() - p) < 4.5 * np.sqrt(p * (1 - p) / n)
        assert not np.isnan(draws).any()


@pytest.mark.parametrize(
    ("law", "kernel", "limits"),
    [
        (f.Beta(2, 3.5), lambda x: x * (1 - x) ** 2.5, (0, 1)),
        (f.Gamma(2, 3), lambda x: x * np.exp(-3 * x), (0, np.inf)),
        (f.InverseGamma(2, 3), lambda x: x**-3 * np.exp(-3 / x), (0, np.inf)),
        (f.Wishart(5, [[2]]), lambda x: x**1.5 * np.exp(-x / 4), (0, np.inf)),
        (f.InverseWishart(5, [[2]]), lambda x: x**-3.5 * np.exp(-1 / x), (0, np.inf)),
        (f.VonMises(1, 3), lambda x: np.exp(3 * np.cos(x - 1)), (-np.pi, np.pi)),
        (f.Pareto(2, 3), lambda x: x**-3, (3, np.inf)),
        (f.GeneralizedGamma(2, 3, -2), lambda x: x**-5 * np.exp(-3 / x**2), (0, np.inf)),
    ],
)
def test_log_normalizer_integrates_the_usual_kernel(law, kernel, limits):
    assert_allclose(law.log_normalizer(), np.log(integrate.quad(kernel, *limits)[0]), atol=1e-7)


def test_moments_that_do_not_exist():
    assert f.InverseGamma(1, 2).mean() == f.Pareto(2, 1).var() == f.StudentT(2).var() == np.inf
    assert f.GeneralizedGamma(0.9, 1, -2).var() == np.inf
    assert np.isnan(f.StudentT(1).mean())
    assert not np.isfinite(f.InverseWishart(2.5, np.eye(2)).mean()).any()


def test_scale_of_a_billion_rows_has_the_right_spread():
    assert_allclose(f.GeneralizedGamma(5e8, 5e8, -2).var(), 1 / 2e9, rtol=1e-7)


def test_logits_beyond_rounding():
    assert_allclose(f.Bernoulli.log_partition([[50.0], [-800.0]]), [50, 0])
    assert_allclose(f.Bernoulli.from_natural(50).logpdf(0), -50)
    assert_allclose(f.Categorical.from_natural([800, 0]).logpdf([0, 1]), [-800, 0])
    assert_allclose(f.Multinomial.from_natural([800, 0], n=2).logpdf([2, 0, 0]), -1600)


@pytest.mark.parametrize(
    "law", [f.Poisson(1e9), f.Binomial(1e8, 0.3), f.NegativeBinomial(1e7, 0.2)]
)
def test_entropy_of_wide_counts_is_the_normals(law):
    assert_allclose(law.entropy(), f.Normal(0, law.std()).entropy(), atol=1e-6)


def test_entropy_of_skewed_and_mixed_counts():
    law = f.NegativeBinomial([0.3, 4, 2], [1e-4, 0.5, 1e-4])
    masses = stats.nbinom(law.n, law.p).pmf(np.arange(400_000)[:, None])
    assert_allclose(law.entropy(), special.entr(masses).sum(axis=0), 1e-9)
    assert_allclose(f.NegativeBinomial(1, 1e-10).entropy(), f.Geometric(1e-10).entropy(), 1e-7)
    assert f.Categorical([0.5, 0, 0.5]).entropy("bits") == 1


def test_repr_is_short():
    assert repr(f.Beta(9, 5)) == "Beta(alpha=9, beta=5)"
    assert len(repr(f.Dirichlet(np.ones((1000, 1000))))) < 150


def test_parameters_are_a_snapshot():
    alpha = np.array([1.0, 2.0])
    law = f.Gamma(alpha, 1)
    alpha[0] = 5
    assert law.alpha[0] == 1


def test_draws_beyond_memory_are_refused():
    with pytest.raises(cj.TooLargeError):
        f.Normal(0, 1).sample(10**13)
