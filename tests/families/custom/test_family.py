"""A user's family must reproduce the built-in one that it restates."""

import itertools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import conjugacy as cj
from conjugacy import families as f

LINE, HALF_LINE = (-np.inf, np.inf), (0, np.inf)
normal = cj.exponential_family(lambda x: (x, x**2), LINE, lambda x: -np.log(2 * np.pi) / 2)
gamma = cj.exponential_family(lambda x: [np.log(x), x], HALF_LINE)
beta = cj.exponential_family([np.log, lambda x: np.log1p(-x)], (0, 1))
poisson = cj.exponential_family(lambda x: x, f.Integers(0), lambda x: -special.gammaln(x + 1))
die = cj.exponential_family(statistic=lambda x: x, support=range(1, 7))

RESTATED = [
    (normal, f.Normal(1.5, 0.7)),
    (normal, f.Normal(1000, 2)),
    (normal, f.Normal(3e-6, 1e-6)),
    (normal, f.Normal(-4e5, 1e6)),
    (gamma, f.Gamma(2.5, 3)),
    (gamma, f.Gamma(0.05, 1e-4)),
    (gamma, f.Gamma(4000, 0.1)),
    (beta, f.Beta(7, 2)),
    (beta, f.Beta(0.3, 0.4)),
    (poisson, f.Poisson(3.5)),
    (poisson, f.Poisson(20_000)),
    (cj.exponential_family(lambda x: x, f.Integers(1)), f.Geometric(0.01)),
    (cj.exponential_family(lambda x: (np.log(x), 1 / x), HALF_LINE), f.InverseGamma(2.5, 2)),
]


@pytest.mark.parametrize(("family", "known"), RESTATED, ids=repr)
def test_restated_family_agrees(family, known):
    member, q = family.from_natural(known.natural), np.array([0.01, 0.3, 0.9])
    x = known.ppf(q)
    assert_allclose(member.logpdf(x), known.logpdf(x), atol=1e-7)
    assert_allclose(member.mean_parameters, known.mean_parameters, rtol=1e-6)
    assert_allclose(member.fisher_information(), known.fisher_information(), rtol=1e-5)
    assert_allclose([member.mean(), member.var()], [known.mean(), known.var()], rtol=1e-6)
    assert_allclose(member.entropy(), known.entropy(), atol=1e-5)
    assert_allclose(member.cdf(x), known.cdf(x), atol=1e-7)
    assert_allclose(member.ppf(q), x, rtol=1e-5)
    assert_allclose(family.from_mean(known.mean_parameters).natural, known.natural, rtol=1e-4)
    below = (member.sample(20_000, rng=0)[:, None] <= x).mean(axis=0)
    assert np.all(np.abs(below - known.cdf(x)) < 4.5 * np.sqrt(q * (1 - q) / 20_000))


def test_die_of_mean_four_and_a_half():
    expected = [0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749]
    assert_allclose(die.from_mean(4.5).probabilities, expected, atol=5e-6)


def test_outside_the_domain_is_infinite_and_never_raises():
    etas = [[0, 0], [1, 1e-9], [np.nan, -1], [np.inf, -1], [1e300, 1e300], [0, -0.5]]
    assert_allclose(normal.log_partition(etas), [np.inf] * 5 + [0], atol=1e-12)
    assert np.isinf(gamma.log_partition([[-1, -1], [-1.5, -1], [1, 0]])).all()
    cubic = cj.exponential_family(lambda x: (x**2, x**3), LINE)
    assert cubic.log_partition([-1, 1e-12]) == np.inf
    with pytest.raises(cj.ImproperError, match="infinite mass"):
        normal.from_natural([0, 1])


def test_power_laws_keep_their_tails():
    pareto = cj.exponential_family(np.log, (1, np.inf))
    assert_allclose(pareto.log_partition([-1.01, -3, -1]), [np.log(100), -np.log(2), np.inf])
    assert_allclose(pareto.from_natural(-2.5).mean(), 3)
    assert pareto.from_natural(-2.5).var() == np.inf
    zipf = cj.exponential_family(np.log, f.Integers(1))
    assert_allclose(zipf.log_partition([-2, -1.5, -1]), np.log(special.zeta([2, 1.5, 1])), 1e-6)
    assert zipf.from_natural(-2).mean() == np.inf


def test_two_narrow_modes_are_both_found():
    quartic = cj.exponential_family(lambda x: (x, x**2, x**3, x**4), LINE)
    eta = -30 * np.polynomial.polynomial.polyfromroots([-3, -3, 11, 11])[1:]
    assert_allclose(quartic.from_natural(eta).cdf(4.0), 0.5, atol=1e-7)


def test_jumps_and_kinks_are_resolved():
    steps = cj.exponential_family(lambda x: x > 0.3, (0, 1))
    assert_allclose(steps.mean_map([[0.0], [1.0]])[:, 0], [0.7, 0.7 / (0.3 / np.e + 0.7)], 1e-8)
    laplace = cj.exponential_family(lambda x: abs(x - 1.7), LINE)
    assert_allclose(laplace.log_partition(-4.0), np.log(0.5), 1e-8)


def test_box_gives_the_bivariate_normal():
    family = cj.exponential_family(
        lambda x: (x[0], x[1], x[0] ** 2, x[0] * x[1], x[1] ** 2), (LINE, LINE)
    )
    known = f.MvNormal([1, -2], [[2, 0.6], [0.6, 0.5]])
    member = family.from_natural(known.natural)
    assert_allclose(member.logpdf([0.5, -1]), known.logpdf([0.5, -1]), atol=1e-7)
    assert_allclose(member.ppf(0.1), known.ppf(0.1), atol=1e-6)
    assert stats.kstest(member.sample(5000, rng=0) @ [1, -2], stats.norm(5, 1.6**0.5).cdf)[1] > 1e-4


def test_cube_factorises():
    family = cj.exponential_family(lambda x: x, f.Box((0, 1), (0, 1), (0, 1)))
    eta = np.array([1.0, -2, 3])
    assert_allclose(family.log_partition(eta), np.log(np.expm1(eta) / eta).sum(), atol=1e-6)


@pytest.mark.parametrize(
    "statistic",
    [
        lambda x: np.stack([np.log(x), x], axis=-1),
        lambda x: np.array([np.log(x), x]),
        lambda x: [math.log(x), x],
        lambda x: (np.log(x), x if x > 0 else 0),
    ],
)
def test_spellings_of_a_statistic(statistic):
    family = cj.exponential_family(statistic, HALF_LINE)
    assert_allclose(family.statistic([1, np.e]), [[0, 1], [1, np.e]])
    assert_allclose(family.log_partition([1.5, -3]), f.Gamma(2.5, 3).log_normalizer())


def test_fit_matches_the_built_in_fit_by_group():
    rng = np.random.default_rng(0)
    x, groups = rng.gamma(3, 20, 600), rng.integers(0, 5, 600)
    ours, known = gamma.fit(x, groups=groups), f.Gamma.fit(x, groups=groups)
    assert_allclose(ours.natural, known.natural, rtol=1e-7)
    assert_allclose(ours.log_likelihood, known.log_likelihood)
    assert_allclose(ours.standard_errors["natural"][:, 0], known.standard_errors["alpha"], 1e-6)


def test_redundant_and_badly_scaled_statistics_fit():
    states = np.array(list(itertools.product([0, 1], repeat=3)))
    family = cj.exponential_family(
        lambda x: np.column_stack([x * [1e8, 1, 1e-8], 1 - x[:, 1], np.ones(len(x))]), states
    )
    rows = np.random.default_rng(0).random((200, 3)) < [0.2, 0.5, 0.7]
    assert_allclose(family.fit(rows).mean(), rows.mean(axis=0), 1e-9)


def test_given_log_partition_is_checked_and_confined():
    def restate(log_partition):
        return cj.exponential_family(lambda x: (np.log(x), x), HALF_LINE, None, log_partition)

    family = restate(lambda eta: special.gammaln(eta[0] + 1) - (eta[0] + 1) * np.log(-eta[1]))
    assert_allclose(family.log_partition([[1, -2], [-1.5, -2]]), [-np.log(4), np.inf])
    with pytest.raises(cj.InvalidInputError, match="log_partition gives"):
        restate(lambda eta: special.gammaln(eta[0] + 1))


def test_family_pickles():
    family = cj.exponential_family(np.square, LINE)
    assert pickle.loads(pickle.dumps(family)).log_partition(-1.0) == family.log_partition(-1.0)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: die.fit([6, 6, 6]), cj.BoundaryError),
        (lambda: poisson.fit([0, 0]), cj.BoundaryError),
        (lambda: normal.fit([2.0, 2.0]), cj.BoundaryError),
        (lambda: die.from_mean(6.5), cj.InfeasibleError),
        (lambda: normal.from_mean([2, 3]), cj.InfeasibleError),
        (lambda: die.fit([1, 2.5]), cj.InvalidInputError),
        (lambda: cj.exponential_family(lambda x: x, LINE).from_mean(0), cj.ImproperError),
        (
            lambda: cj.exponential_family(lambda x: (x, x**2, x**3), LINE).from_mean([0, 1, 0.5]),
            cj.NoMaximizerError,
        ),
        (lambda: cj.exponential_family(np.log, range(3)), cj.InvalidInputError),
        (lambda: cj.exponential_family(np.log, LINE), cj.InvalidInputError),
        (lambda: cj.exponential_family(lambda x: x - x.mean(), range(9)), cj.InvalidInputError),
        (lambda: cj.exponential_family(np.sin, [1, 1, 2]), cj.InvalidInputError),
        (lambda: cj.exponential_family(np.sin, (1, 0)), cj.InvalidInputError),
    ],
)
def test_refusals_are_named(call, error):
    with pytest.raises(error):
        call()


@pytest.mark.parametrize(("degree", "support"), [(4, LINE), (6, (30, 110)), (8, (30, 110))])
def test_raw_polynomials_fit_two_modes(degree, support):
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([55, 80], 300, p=[0.35, 0.65]), 6)
    family = cj.exponential_family(lambda x: x[:, None] ** np.arange(1, degree + 1), support)
    assert_allclose(family.fit(x).mean_parameters, family.statistic(x).mean(axis=0), 1e-7)


def test_fit_that_starts_towards_the_domains_edge():
    family = cj.exponential_family(lambda x: (x, special.gammaln(x + 1)), f.Integers(0))
    known = f.Poisson(4)
    mean = [4, known.expect(lambda x: special.gammaln(x + 1))]
    assert_allclose(family.from_mean(mean).natural, [np.log(4), -1], 1e-8)


def test_moments_lost_to_rounding_are_refused():
    with pytest.raises(cj.BoundaryError, match="centred"):
        normal.fit(1e9 + np.random.default_rng(0).normal(size=100))


def test_functions_of_whole_numbers_and_of_one_vector():
    scores = np.array([0.0, 1, 2, 3])
    family = cj.exponential_family(
        lambda x: scores[x], range(4), lambda x: math.log(math.comb(3, x))
    )
    member, x = family.from_mean(0.9), [0, 2, 1.5, 7]
    assert_allclose(member.logpdf(x), f.Binomial(3, 0.3).logpdf(x))
    assert member.sample(2, rng=0).dtype == np.int64
    spins = list(itertools.product([-1, 1], repeat=5))
    ring = cj.exponential_family(lambda x: x * np.roll(x, 1), spins)
    assert_allclose(
        ring.log_partition([0.7] * 5), np.log(32 * (np.cosh(0.7) ** 5 + np.sinh(0.7) ** 5))
    )
