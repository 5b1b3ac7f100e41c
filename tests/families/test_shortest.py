"""Highest-density intervals, against their defining equations and against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import conjugacy as cj
from conjugacy import families as f
from conjugacy.families.laws import compound, compound_counts, derived, gathered
from conjugacy.families.laws.textbook import textbook_law
from conjugacy.families.priors.scalar import ScalarConjugateLaw

DIE = cj.exponential_family(lambda x: x, range(1, 7))
UNIMODAL = [
    f.Gamma([1.3, 3, 1e6], 2),
    f.Gamma(np.linspace(2, 50, 120).reshape(3, 40), 1),
    f.Beta([2, 9e5], [7, 3e5]),
    f.InverseGamma([0.7, 9], 2),
    f.LogNormal(1, [0.1, 1.5]),
    f.StudentT(1.0, -3, 2),
    f.VonMises(0.5, 3),
    f.GeneralizedGamma(3, 2, -2),
    compound.BetaPrime(3, 2.5),
    derived.Scaled(f.Gamma(3, 1), [-2.0, 2.0]),
    textbook_law("Gumbel", 1.0, 2.0),
    cj.exponential_family([np.log, lambda x: x], (0, np.inf)).from_natural([[2, -1], [5, -3]]),
    ScalarConjugateLaw(f.ConjugateLaw(DIE, 9, 2)),
]


@pytest.mark.parametrize("prob", [0.3, 0.94])
@pytest.mark.parametrize("law", UNIMODAL, ids=lambda law: type(law).__name__)
def test_the_ends_have_equal_density_and_enclose_the_mass(law, prob):
    lower, upper = law.hdi(prob)
    assert np.shape(lower) == law.shape
    assert_allclose(law.cdf(upper) - law.cdf(lower), prob, atol=1e-9)
    assert_allclose(law.logpdf(lower), law.logpdf(upper), atol=1e-8)


def test_a_normal_far_from_zero_keeps_its_digits():
    assert_allclose(np.subtract(f.Normal(1e9, 1).hdi(0.9), 1e9), stats.norm.interval(0.9), 1e-6)


def test_monotone_and_u_shaped_laws_start_at_an_end():
    law = f.Beta([1, 4, 0.5, 0.7], [4, 1, 0.7, 0.5])
    lower, upper = law.hdi(0.8)
    assert_array_equal(lower[::2], 0)
    assert_array_equal(upper[1::2], 1)
    assert_allclose(law.cdf(upper) - law.cdf(lower), 0.8)
    assert f.Pareto(0.5, 2).hdi(0.75) == pytest.approx((2, 32))
    assert f.Exponential(1).hdi(1) == (0, np.inf)


def test_the_heavier_of_two_modes_is_chosen():
    family = cj.exponential_family(lambda x: [x, x**2, x**4], (-np.inf, np.inf))
    law = family.from_natural([0.2, 8, -1])
    lower, upper = law.hdi(0.25)
    assert 1.5 < lower < 2 < upper
    assert law.logpdf(lower) == pytest.approx(law.logpdf(upper))


def test_an_atom_that_holds_the_mass_is_the_interval():
    law = derived.Censored(compound.BetaPrime(1, 2), 0.1)
    assert law.hdi(0.5) == (0.1, 0.1)


def by_enumeration(values, masses, prob):
    running = np.append(0, np.cumsum(masses))
    stops = np.searchsorted(running, running[:-1] + prob - 1e-13)
    _, _, lower, upper = min(
        (
            values[stop - 1] - values[i],
            round(running[i] - running[stop], 11),
            values[i],
            values[stop - 1],
        )
        for i, stop in enumerate(stops)
        if stop < len(running)
    )
    return lower, upper


@pytest.mark.parametrize("prob", [0.1, 0.5, 0.94])
@pytest.mark.parametrize(
    "law",
    [
        f.Poisson([0, 0.3, 7.7, 140.2]),
        f.Poisson(np.linspace(500.1, 9000.3, 30)),
        f.Binomial(30, [0.03, 0.47, 1]),
        f.Bernoulli([0.02, 0.6]),
        f.Geometric([0.01]),
        f.NegativeBinomial(2.5, [0.003, 0.6]),
        f.Categorical(np.random.default_rng(0).dirichlet(np.full(300, 0.2), 3)),
        compound_counts.BetaBinomial(40, [0.4, 3], [0.6, 5]),
        DIE.from_natural([[-0.5], [0.4]]),
        cj.exponential_family(lambda x: [x, x % 2], f.Integers()).from_natural([[-0.05, 2]]),
    ],
    ids=lambda law: type(law).__name__,
)
def test_discrete_intervals_are_the_shortest_and_then_the_heaviest(law, prob):
    values = np.arange(12_000.0)
    expected = [by_enumeration(values, masses, prob) for masses in law.pmf(values[:, None]).T]
    assert_array_equal(np.transpose(law.hdi(prob)), expected)


def test_states_need_not_be_whole():
    states, masses = np.array([-1.5, 0.1, 0.2, 4.0]), np.array([0.4, 0.15, 0.2, 0.25])
    law = cj.exponential_family(lambda x: np.log(np.interp(x, states, masses)), states)
    for prob in (0.3, 0.5, 0.8):
        assert law.from_natural(1).hdi(prob) == by_enumeration(states, masses, prob)


def test_elements_of_vectors_and_of_composite_batches():
    assert_allclose(f.Dirichlet([2, 3, 4]).hdi(), f.Beta([2, 3, 4], [7, 6, 5]).hdi())
    lower, upper = f.Wishart(7, np.diag([1.0, 2])).hdi()
    assert_allclose([np.diag(lower), np.diag(upper)], f.Gamma(3.5, [0.5, 0.25]).hdi(), 1e-7)
    parts = [f.Poisson([3.0]), f.Gamma([3.0, 5.0], 1)]
    ends = np.concatenate([part.hdi() for part in parts], axis=1)
    assert_allclose(gathered.Patchwork(parts, np.array([2, 0])).hdi(), ends[:, [2, 0]])
    for kind in (gathered.Gathered, gathered.Elements):
        assert_allclose(kind(parts[1], np.array([1, 1, 0])).hdi(), ends[:, [2, 2, 1]])


@pytest.mark.parametrize("prob", [0, 1.1, np.nan])
def test_an_impossible_mass_is_refused(prob):
    with pytest.raises(cj.InvalidInputError, match="mass"):
        f.Normal(0, 1).hdi(prob)
