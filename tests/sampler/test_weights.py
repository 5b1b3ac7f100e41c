import numpy as np
import pytest
from scipy import stats

from conjugacy.sampler.weights import judge_own, pareto_shape


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.9])
def test_pareto_shape(shape):
    weights = stats.genpareto(shape).rvs(100_000, random_state=np.random.default_rng(0))
    error = (1 + shape) / np.sqrt(3 * np.sqrt(len(weights)))
    assert pareto_shape(weights) == pytest.approx(shape, abs=4 * error)


def test_equal_weights_need_one_step():
    quality = judge_own(np.full(1000, -1e7))
    assert (quality.steps, quality.reliable) == (1, True)
    assert quality.ess_fraction == pytest.approx(1)


def test_points_outside_the_support_lower_the_fraction():
    quality = judge_own(np.where(np.arange(1000) % 4, -np.inf, 3.0))
    assert quality.ess_fraction == pytest.approx(0.25)
    assert quality.steps > 2
