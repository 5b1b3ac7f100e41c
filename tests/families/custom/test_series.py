"""Sums over infinitely many integers, against closed forms and sums of every term."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import conjugacy as cj
from conjugacy import families as f


def log_base(x):
    return -special.gammaln(x + 1)


@pytest.mark.parametrize("mean", [1e-3, 4, 130, 300, 5e3, 2e6, 1e9])
def test_a_poisson_of_any_mean_takes_few_terms(mean):
    family = cj.exponential_family(lambda x: x, f.Integers(), log_base)
    law = family.from_natural(np.log(mean))
    assert law.log_normalizer() == pytest.approx(mean, rel=1e-13, abs=1e-10)
    assert_allclose([law.mean(), law.var()], mean, rtol=1e-9 + 1e-14 * mean)
    assert len(family.measure.rule(law.natural[None]).points) < 3000
    if mean < 1e7:
        assert_array_equal(law.ppf([0.01, 0.6, 0.99]), stats.poisson.ppf([0.01, 0.6, 0.99], mean))


@pytest.mark.parametrize("power", [1.1, 1.5, 2, 4])
def test_a_power_law_sums_to_zeta(power):
    law = cj.exponential_family(np.log, f.Integers(1)).from_natural(-power)
    assert law.log_normalizer() == pytest.approx(np.log(special.zeta(power)), abs=1e-10)
    x = np.array([1, 7, 200, 5000, 1e8])
    assert_allclose(1 - law.cdf(x), special.zeta(power, x + 1) / special.zeta(power), atol=1e-8)


@pytest.mark.parametrize(
    ("statistic", "support", "eta"),
    [
        (lambda x: [x, x % 2], f.Integers(), [-1e-3, 0]),
        (lambda x: [x, x % 7 == 0], f.Integers(3), [-1e-3, 1.5]),
        (lambda x: [x, np.isin(x, [777, 40_000])], f.Integers(), [-1e-4, 9]),
        (lambda x: [x, x * x], f.Integers(-np.inf, np.inf), [-0.02, -1e-6]),
        (lambda x: [np.abs(x), x > 500], f.Integers(-np.inf, np.inf), [-2e-3, 1]),
        (lambda x: [x, np.cos(x / 50)], f.Integers(-np.inf, 40), [1e-3, 2]),
    ],
)
def test_rough_and_two_sided_sums_agree_with_every_term(statistic, support, eta):
    x = np.arange(max(support.lower, -4e5), min(support.upper, 4e5) + 1)
    values = np.stack(statistic(x), axis=1)
    masses = special.softmax(values @ eta)
    law = cj.exponential_family(statistic, support).from_natural(eta)
    assert law.log_normalizer() == pytest.approx(special.logsumexp(values @ eta), abs=1e-9)
    assert_allclose(law.mean_parameters, masses @ values, rtol=1e-8)
    assert_allclose(law.cdf(x[::97]), np.cumsum(masses)[::97], atol=1e-8)


def conway_maxwell():
    return cj.exponential_family([lambda x: x, log_base], f.Integers())


def test_a_statistic_that_slowly_outgrows_another_bounds_the_domain():
    family, etas = conway_maxwell(), [[-1, -1e-4], [-1, 0], [1, 0.5]]
    assert_array_equal(family.in_domain(etas), [False, True, True])
    assert_array_equal(np.isfinite(family.log_partition(etas)), [False, True, True])


def test_a_prior_with_mass_at_the_edge_agrees_with_a_plain_grid():
    rows = np.random.default_rng(0).negative_binomial(1.5, 0.25, 40)
    law = f.ConjugateLaw(conway_maxwell(), [4, -4], 1).update(rows)
    nodes, weights = special.roots_legendre(90)
    slope, power = np.meshgrid(0.3 + 0.85 * nodes, 0.45 + 0.45 * nodes, indexing="ij")
    x = np.arange(400.0)
    partition = special.logsumexp(slope[..., None] * x + power[..., None] * log_base(x), axis=-1)
    kernel = law.lambda1[0] * slope + law.lambda1[1] * power - law.lambda2 * partition
    kernel += np.log(np.outer(0.85 * weights, 0.45 * weights))
    masses = special.softmax(kernel)
    assert law.error < 1e-4
    assert law.log_normalizer() == pytest.approx(special.logsumexp(kernel), abs=law.error)
    assert_allclose(law.mean(), [np.sum(masses * slope), np.sum(masses * power)], atol=law.error)
