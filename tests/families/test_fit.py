"""Maximum likelihood: against SciPy, far from the origin, by group, on edges, and misused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import conjugacy as cj
from conjugacy import families as f
from conjugacy.families import statistics


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_fits_are_scipys(rng):
    x = rng.beta(2, 5, 500)
    gamma, beta, inverse = f.Gamma.fit(x), f.Beta.fit(x), f.InverseGamma.fit(1 / x)
    assert_allclose([gamma.alpha, 0, 1 / gamma.beta], stats.gamma.fit(x, floc=0))
    assert_allclose([beta.alpha, beta.beta], stats.beta.fit(x, floc=0, fscale=1)[:2], 1e-6)
    assert_allclose([inverse.alpha, inverse.beta], [gamma.alpha, gamma.beta])
    angles = f.VonMises.fit(9 * x)
    assert_allclose([angles.kappa, angles.mu], stats.vonmises.fit(9 * x, fscale=1)[:2])
    assert_allclose(f.Gamma.fit(x, alpha=2).beta, 1 / stats.gamma.fit(x, f0=2, floc=0)[2])
    assert_allclose(f.Normal.fit(x, mu=0.1).sigma, stats.norm.fit(x, floc=0.1)[1])


def test_data_near_a_billion(rng, monkeypatch):
    monkeypatch.setattr(statistics, "BLOCK", 256)
    x = 1e9 + rng.normal(size=(3000, 2))
    offsets = x - 1e9
    for source in (lambda: x, lambda: iter(np.array_split(x, 9))):
        assert_allclose(f.Normal.fit(source()).sigma, offsets.std(axis=0), 1e-7)
        assert_allclose(f.MvNormal.fit(source()).cov, np.cov(offsets.T, bias=True), atol=1e-7)
        for kind in (f.Gamma, f.InverseGamma, f.LogNormal):
            assert_allclose(kind.fit(source()).std(), offsets.std(axis=0), 1e-5)
    assert_allclose(f.Wishart.fit(x[:, :1, None]).std()[0, 0], offsets[:, 0].std(), 1e-5)
    normal = f.Normal.fit(x)
    for fitted in (f.Gamma.fit(x), f.Normal.fit(x, sigma=normal.sigma)):
        assert_allclose(fitted.log_likelihood, normal.log_likelihood, 1e-6)
        assert_allclose(fitted.logpdf(x[0]), normal.logpdf(x[0]), 1e-5)


def test_an_outlier_in_the_first_row_costs_no_digits(rng):
    x, weights = np.append(1e9, rng.normal(size=99)), np.append(1e-30, np.ones(99))
    assert_allclose(f.Normal.fit(x, weights).sigma, x[1:].std(), 1e-9)


@pytest.mark.parametrize(
    "law",
    [
        f.Gamma(0.02, 1e-6),
        f.Beta(0.03, 500),
        f.Beta(0.2, 0.2),
        f.Beta(3e11, 1e12),
        f.Beta(2, 1e9),
        f.Dirichlet([0.05, 3, 2e4]),
        f.Dirichlet(np.geomspace(0.1, 1e3, 40)),
        f.VonMises(3, 1e12),
        f.Wishart(1e9, np.eye(3)),
    ],
    ids=repr,
)
def test_extreme_parameters_are_recovered(law, rng):
    x = law.sample(2000, rng)
    fitted = law.family.fit(x[law.family.data_support.contains(x)])
    for name, errors in fitted.standard_errors.items():
        assert np.all(np.abs(getattr(fitted, name) - getattr(law, name)) < 4.5 * errors)


def test_ten_thousand_groups(rng):
    groups = 3 * (rng.permutation(80_000) % 10_000)
    x, weights = rng.beta(2, 5, 80_000), rng.random(80_000)
    for kind in (f.Gamma, f.Beta, f.VonMises):
        fitted, own = kind.fit(x, weights, groups), groups == 3 * 4321
        assert fitted.statistics.labels[4321] == 3 * 4321
        assert_allclose(fitted[4321].natural, kind.fit(x[own], weights[own]).natural)


def test_groups_merge_by_label():
    first = f.Poisson.summarize([1, 2, 6], groups=["b", "c", "c"])
    merged = sum([first, f.Poisson.summarize([7, 3], groups=["a", "b"])])
    assert_array_equal(merged.labels, ["a", "b", "c"])
    assert_allclose(merged.total[:, 0], [7, 4, 8])
    assert_allclose(merged.log_base, -np.log([5040, 6, 1440]))


def test_fixed_parameters_are_read_from_the_data():
    assert repr(f.Multinomial.fit([[1, 3], [0, 4]])) == "Multinomial(n=4, p=[0.125, 0.875])"
    assert_allclose(f.Categorical.fit(iter([[0, 1], [3, 3]])).p, [0.25, 0.25, 0, 0.5])
    assert_allclose(f.Categorical.fit([0, 1], dimension=3).p, [0.5, 0.5, 0])
    assert_allclose(f.Binomial.fit([[1, 3], [0, 4]], n=[2, 7]).p, [0.25, 0.5])


def test_rows_of_no_weight_are_ignored():
    assert f.Normal.fit([np.nan, 1, 3], weights=[0, 1, 1]).mu == 2
    assert f.Exponential.fit([-1, 1, 3], weights=[0, 1, 1]).lam == 0.5


@pytest.mark.parametrize(
    ("kind", "x", "fixed"),
    [
        (f.Bernoulli, [1] * 7, {}),
        (f.Bernoulli, [0] * 7, {}),
        (f.Binomial, [3] * 7, {"n": 3}),
        (f.Poisson, [0] * 7, {}),
        (f.Geometric, [1] * 7, {}),
        (f.NegativeBinomial, [0] * 7, {"n": 2}),
        (f.Categorical, [2] * 7, {}),
        (f.Multinomial, [[0, 3, 0]] * 7, {}),
    ],
)
def test_a_discrete_boundary_is_the_limit(kind, x, fixed, rng):
    for options in ({}, {"weights": rng.random((50, 7))}, {"groups": np.zeros((1, 7), int)}):
        for extra in [{k: v} for k, rows in options.items() for v in rows] or [{}]:
            fitted = kind.fit(x, **extra, **fixed)
            results = (
                fitted.entropy(),
                fitted.log_likelihood,
                fitted.logpdf(x[0]),
                fitted.kl(fitted),
            )
            assert_allclose(results, 0, atol=1e-14)
            assert np.all(fitted.var() == 0)
            assert np.all(fitted.sample(3, rng) == x[0])
            assert all(np.isnan(error).all() for error in fitted.standard_errors.values())


@pytest.mark.parametrize(
    ("kind", "x"),
    [
        *((kind, [0.1] * 7) for kind in (f.Normal, f.LogNormal, f.Gamma, f.Beta, f.VonMises)),
        (f.Dirichlet, [[0.1, 0.2, 0.7]] * 7),
        (f.Wishart, [[[2, 0.1], [0.1, 1]]] * 7),
        (f.MvNormal, np.arange(7)[:, None] * [0.1, 0.3]),
        (f.Exponential, [0] * 7),
        (f.Gamma, np.arange(7)),
        (f.Beta, np.arange(1, 8) / 7),
    ],
)
def test_a_continuous_boundary_is_refused(kind, x, rng):
    for options in ({}, {"weights": rng.random(7)}, {"groups": np.zeros(7, int)}):
        with pytest.raises(cj.BoundaryError):
            kind.fit(x, **options)


@pytest.mark.parametrize("kind", [f.Normal, f.LogNormal, f.Gamma, f.InverseGamma, f.VonMises])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_located(kind, bad):
    for groups in (None, [0, 0, 1, 1]):
        with pytest.raises(cj.InvalidInputError, match=r"at index \[2\]"):
            kind.fit([1, 2, bad, 3], groups=groups)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: f.Normal.fit([]), "no rows"),
        (lambda: f.MvNormal.fit(np.empty((0, 2))), "no rows"),
        (lambda: f.Normal.fit([], groups=[]), "no rows"),
        (lambda: f.Normal.fit(iter([])), "no rows"),
        (lambda: f.Poisson.fit([1, 2], weights=[0, 0]), "no rows"),
        (lambda: f.Poisson.fit([1, 2], weights=[1, 0], groups=[0, 1]), "no rows"),
        (lambda: f.Normal.fit(3.0), "first axis of rows"),
        (lambda: f.Normal.fit(["a"]), "real numbers"),
        (lambda: f.Normal.fit([1e200, -1e200]), "overflows"),
        (lambda: f.Poisson.fit([1, 2.5]), "whole number"),
        (lambda: f.Poisson.fit([1, 2], weights=[1, -1]), "weight"),
        (lambda: f.Poisson.fit([1, 2], weights=[1]), "one entry for each"),
        (lambda: f.Poisson.fit([1, 2], groups=[1, np.nan]), "missing"),
        (lambda: f.Poisson.fit(iter([[1], [2]]), weights=iter([[1]])), "as many chunks"),
        (lambda: f.Binomial.fit([1, 2]), r"n=\.\.\."),
        (lambda: f.Binomial.fit([1, 2], n=[3, 4]), "same in every row"),
        (lambda: f.Multinomial.fit([[1, 2], [2, 2]]), "sums to 3"),
        (lambda: f.Gamma.fit(f.Normal.summarize([1, 2])), "statistics of Normal"),
        (lambda: f.Gamma.summarize([1]) + f.Normal.summarize([1]), "cannot be merged"),
        (lambda: f.Normal(0, 1).kl(f.Gamma(1, 1)), "one family"),
        (lambda: f.Gamma.from_natural([0, 1]), "natural domain"),
        (lambda: f.Beta([1, 2], [1, 2, 3]), "do not fit together"),
        (lambda: f.Wishart(0.5, np.eye(2)), "must exceed 1"),
        (lambda: f.MvNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(cj.InvalidInputError, match=message):
        call()


@pytest.mark.parametrize(
    ("kind", "mean"),
    [
        (f.Normal, [2, 3]),
        (f.Gamma, [1, 1]),
        (f.Gamma, [1, -1]),
        (f.Beta, [-0.1, -0.1]),
        (f.Bernoulli, 1.2),
        (f.Categorical, [0.7, 0.7]),
        (f.VonMises, [1, 1]),
        (f.MvNormal, [0, 0, 1, 2, 1]),
    ],
)
def test_an_impossible_mean_is_infeasible(kind, mean):
    with pytest.raises(cj.InfeasibleError):
        kind.from_mean(mean)
