import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from conjugacy.numerics import diagnostics


@pytest.mark.parametrize("shape", [(2, 1000), (4, 101), (1, 200), (3, 9)])
def test_rhat_and_ess_equal_arvizs(shape, monkeypatch):
    monkeypatch.setattr(diagnostics, "CHUNK_VALUES", 3 * np.prod(shape))
    rng = np.random.default_rng(shape)
    memories = [-0.9, -0.3, 0, 0, 0, 0.5, 0.9, 0.999]
    paths = [lfilter([1], [1, -memory], rng.normal(size=shape)) for memory in memories]
    apart = np.arange(shape[0])[:, None]
    paths += [paths[2] + apart, paths[3] * (1 + apart), paths[5].round(), paths[4] > 0.2]
    draws = np.stack(paths, -1)
    rhat, ess = diagnostics.rhat_and_ess(draws)
    assert_allclose(ess, array_stats.ess(draws, chain_axis=0, draw_axis=1), 1e-9)
    if shape[0] > 1:
        assert_allclose(rhat, array_stats.rhat(draws, chain_axis=0, draw_axis=1), 1e-9)


def test_a_constant_has_no_rhat_and_chains_stuck_apart_have_a_huge_one():
    draws = np.stack([np.ones((2, 100)), np.repeat([[1.0], [2.0]], 100, axis=1)], -1)
    rhat, ess = diagnostics.rhat_and_ess(draws)
    assert np.isnan(rhat[0]) and ess[0] == 200 and rhat[1] > 1e6 and ess[1] < 5
