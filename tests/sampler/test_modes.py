import numpy as np
import pytest

from conjugacy.errors import ImproperError
from conjugacy.sampler import find_modes, fit_proposal
from tests.sampler import targets
from tests.sampler.targets import TARGETS


def test_a_gaussian_is_recovered_once_from_many_starts():
    starts = np.random.default_rng(0).normal(0, 5, (6, 4))
    (mode,) = find_modes(TARGETS["correlated"].log_density, starts)
    spreads = np.array([0.1, 2, 0.01, 1])
    np.testing.assert_allclose(mode.location, [1, -2, 3, 0.5], atol=1e-6)
    correlations = mode.covariance / np.outer(spreads, spreads)
    np.testing.assert_allclose(correlations, 0.9 + 0.1 * np.eye(4), atol=1e-4)
    assert mode.log_mass == pytest.approx(TARGETS["correlated"].log_mass, abs=1e-3)


def test_modes_come_highest_first():
    modes = find_modes(targets.sign_unknown, np.array([[-1.0], [1.0], [5.0]]))
    assert [round(mode.location[0]) for mode in modes] == [3, -3]


def test_a_start_in_a_valley_leaves_it():
    (mode,) = find_modes(lambda x: -np.square(x[:, 0] ** 2 - 4), np.zeros((1, 1)))
    assert abs(mode.location[0]) == pytest.approx(2, abs=0.02)


def test_a_plateau_gets_its_real_width():
    (mode,) = find_modes(lambda x: -np.power(x[:, 0] / 5, 20), np.zeros((1, 1)))
    assert 1.5 < np.sqrt(mode.covariance[0, 0]) < 6


def test_nan_everywhere_gives_no_mode_and_no_trust():
    def nothing(points):
        return np.full(len(points), np.nan)

    assert find_modes(nothing, np.zeros((2, 3))) == []
    assert not fit_proposal(nothing, np.zeros((1, 3)), np.random.default_rng(0)).reliable


IMPROPER = {
    "flat": lambda u: 0 * u,
    "rising": lambda u: 0.5 * u,
    "one_flat_side": lambda u: -np.exp(u),
    "harmonic": lambda u: -np.log1p(u**2) / 2,
    "flat_until_overflow": lambda u: np.log(np.exp(2 * u) / (1 + np.exp(2 * u))),
    "rising_until_overflow": lambda u: -3 * np.log(np.exp(u)),
    "bump_beside_a_plain": lambda u: targets.shared_mean(
        3 * targets.EFFECTS, targets.ERRORS**2 + np.exp(2 * u)[:, None], 25
    ),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_coordinate_is_named(name):
    def log_density(x):
        return IMPROPER[name](x[:, 1]) - np.square(x[:, [0, 2]] - 1).sum(axis=1)

    with pytest.raises(ImproperError, match="coordinate 1") as caught:
        fit_proposal(log_density, np.zeros((1, 3)), np.random.default_rng(0))
    assert caught.value.coordinate == 1


def test_an_endless_ridge_is_improper():
    with pytest.raises(ImproperError) as caught:
        fit_proposal(
            lambda x: -np.square(x[:, 1] + 2 * x[:, 2] - 3) - np.square(x[:, 0]),
            np.zeros((1, 3)),
            np.random.default_rng(0),
        )
    assert caught.value.coordinate in (1, 2)


@pytest.mark.parametrize("seed", range(5))
def test_a_neck_of_unbounded_density_is_not_improper(seed):
    target = targets.correlated_effects([2, 1, 0.6, 0.3], 50)
    starts = np.random.default_rng(seed).normal(0, 2, (4, 10))
    assert np.abs(find_modes(target.log_density, starts)[0].location).max() < 30
