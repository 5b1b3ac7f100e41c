import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import digamma, gammaln, polygamma

from conjugacy.sampler import find_modes, laplace


def run(shape, seed=0):
    """The logarithms of three Gamma variables, which are the more skewed the smaller `shape` is."""

    def log_density(points):
        return (shape * points - np.exp(points)).sum(-1)

    [mode], rng = find_modes(log_density, np.ones(3)), np.random.default_rng(seed)
    return laplace.run_from_laplace(log_density, mode, draws=20_000, chains=2, rng=rng)


def largest_z(chains, shape):
    scores = (chains.points - digamma(shape)) / np.sqrt(polygamma(1, shape))
    skew = polygamma(2, shape) / polygamma(1, shape) ** 1.5
    moments = np.concatenate([scores, scores**2 - 1, scores**3 - skew], axis=-1)
    errors = array_stats.mcse(moments, chain_axis=0, draw_axis=1)
    return np.abs(moments.mean((0, 1)) / errors).max()


@pytest.mark.parametrize(("shape", "close"), [(60, 0.5), (25, 1.0)], ids=["leaning", "long steps"])
def test_moments_and_evidence(shape, close, monkeypatch):
    monkeypatch.setattr(laplace, "CLOSE", close)
    chains = run(shape)
    assert largest_z(chains, shape) < 4.5
    assert abs(chains.log_evidence - 3 * gammaln(shape)) < 4.5 * chains.log_evidence_error


def test_unweighted_proposals_are_caught(monkeypatch):
    take = laplace._Stream.take

    def flattened(self, count):
        points, heights, log_weights = take(self, count)
        return points, heights, 0 * log_weights

    monkeypatch.setattr(laplace._Stream, "take", flattened)
    assert largest_z(run(60), 60) > 6


def test_a_poor_fit_is_declined():
    assert run(0.1) is None
