"""Features that are nearly dependent, or narrow and far from the origin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import conjugacy as cj
from conjugacy.families import Integers


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [10, 20, 50, 100])
@pytest.mark.parametrize(("tilt", "tolerance"), [(0, 1e-12), (0.3, 1e-4)])
def test_rounding_in_the_targets_of_nearly_dependent_features_is_not_chased(
    seed, count, tilt, tolerance
):
    slopes, shifts, natural = np.random.default_rng(seed).normal(size=(3, count))
    features = special.expit(np.outer(np.linspace(-3, 3, 1000), slopes) + shifts)
    masses = special.softmax(features @ natural * tilt)
    targets = np.average(features, axis=0, weights=masses)
    assert_allclose(cj.maxent(features, targets).probabilities, masses, rtol=tolerance)


@pytest.mark.parametrize("low", [1000, 1e6])
@pytest.mark.parametrize("support", [(0, 3e6), (-3e6, 3e6)])
def test_an_indicator_on_a_bounded_interval(low, support):
    law = cj.maxent(lambda x: (x > low) & (x < low + 10), 0.3, support=support)
    assert_allclose(law.pdf([low + 5, low + 11]), [0.03, 0.7 / (np.ptp(support) - 10)], rtol=1e-7)


def opaque(x):
    return stats.uniform.pdf(x, 1000.5, 10) > 0


@pytest.mark.parametrize("support", [(0, np.inf), (-np.inf, np.inf), Integers()])
@pytest.mark.parametrize(
    ("low", "inside"),
    [
        (1000.5, lambda x: (x > 1000.5) & (x < 1010.5)),
        (1000.5, opaque),
        (1e6 + 0.5, lambda x: np.abs(x - 1_000_005.5) < 5),
    ],
)
def test_an_indicator_beside_a_scale(support, low, inside):
    law = cj.maxent([np.abs, inside], [0.8 * low, 0.3], support=support)
    rate, lift = -law.natural[0], np.exp(law.natural[1])
    if isinstance(support, Integers):
        x = np.arange(10) + low + 0.5
        whole, part = 1 / -np.expm1(-rate), np.exp(-rate * x).sum()
    else:
        whole = (1 if support[0] == 0 else 2) / rate
        part = np.exp(-rate * low) * -np.expm1(-10 * rate) / rate
    assert lift * part / (whole + (lift - 1) * part) == pytest.approx(0.3, rel=1e-7)
    assert law.mean_parameters[0] == pytest.approx(0.8 * low)


@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_an_indicator_where_the_base_has_almost_no_mass(scale):
    base = stats.expon(scale=scale)
    law = cj.maxent(lambda x: (x > 1000) & (x < 1010), 0.3, support=(0, np.inf), base=base)
    log_mass = -1000 / scale + np.log(-np.expm1(-10 / scale))
    expected = special.logit(0.3) - log_mass + np.log1p(-np.exp(log_mass))
    assert law.natural[0] == pytest.approx(expected, abs=1e-7)


def test_a_small_rectangle_in_a_large_box():
    def inside(x):
        return ((x > [1000, 50]) & (x < [1010, 51])).all(axis=-1)

    law = cj.maxent(inside, 0.3, support=[(0, 2000), (0, 100)])
    assert law.pdf([1005, 50.5]) == pytest.approx(0.03, rel=1e-7)


def test_an_impossible_share_is_still_infeasible():
    with pytest.raises(cj.InfeasibleError):
        cj.maxent(lambda x: (x > 1000) & (x < 1010), 1.2, support=(0, 1e4))
