import numpy as np
import pytest
from arviz_stats.base import array_stats

from conjugacy.sampler import fit_proposal, moves, population, run_population

DIMENSION = 10


def bent_funnel(points):
    """Of which `standardized` gives independent standard normals."""
    with np.errstate(all="ignore"):
        return -0.5 * np.square(standardized(points)).sum(-1) - 0.2 * 4 * points[..., 0]


def standardized(points):
    out = points.copy()
    out[..., 1:5] *= np.exp(-0.2 * points[..., :1])
    out[..., 6:] -= 0.2 * np.square(points[..., 5:6])
    return out


def largest_z(seed):
    rng = np.random.default_rng(seed)
    proposal = fit_proposal(bent_funnel, np.full((1, DIMENSION), 0.3), rng)
    chains = run_population(bent_funnel, proposal, draws=4000, chains=3, rng=rng)
    assert chains.reliable
    assert chains.points.shape == (3, 4000, DIMENSION)
    np.testing.assert_allclose(chains.log_density, bent_funnel(chains.points))
    scores = standardized(chains.points)
    moments = np.concatenate([scores, (scores**2 - 1) / np.sqrt(2)], axis=-1)
    ess = array_stats.ess(moments, chain_axis=0, draw_axis=1, method="mean")
    assert ess.min() > 1500
    return np.abs(moments.mean((0, 1)) * np.sqrt(ess)).max()


@pytest.mark.parametrize("seed", [0, 1])
def test_moments_of_a_bent_funnel(seed):
    assert largest_z(seed) < 4.5


def test_a_missing_hastings_ratio_is_caught(monkeypatch):
    offers = moves.LocalStep.offers

    def biased(self, walkers, single):
        points, bias = offers(self, walkers, single)
        return points, 0.7 * bias

    monkeypatch.setattr(moves.LocalStep, "offers", biased)
    assert largest_z(0) > 4.5


def test_walkers_in_separate_modes_are_not_called_mixed():
    paths = np.random.default_rng(0).normal(size=(40, 50, 1))
    assert population.autocorrelation_time(paths) < 1.5
    paths[:, :25] += 8
    assert population.autocorrelation_time(paths) > 20


def test_one_slow_series_is_found_among_many():
    paths = np.random.default_rng(0).normal(size=(40, 50, 500))
    paths[..., 0] = 1.0
    assert population.autocorrelation_time(paths) < 1.5
    paths[:, :25, 321] += 2
    assert population.autocorrelation_time(paths) > 10
