import numpy as np
import pytest
from numpy.testing import assert_allclose

from conjugacy.numerics.moments import centred_moments


@pytest.mark.parametrize("shape", [(7, 1), (20_000, 1), (9000, 2, 1), (500, 3)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("from_zero", [False, True])
def test_moments_keep_their_digits_far_from_zero(shape, weighted, from_zero):
    rng = np.random.default_rng(0)
    values = 1e9 + rng.normal(size=shape)
    shares = rng.dirichlet(np.ones(shape[0])) if weighted else None
    origin = np.zeros(shape[1:]) if from_zero else None
    origin, shift, covariance = centred_moments(values, shares, origin)
    mean = np.average(values - 1e9, axis=0, weights=shares)
    residuals = values - 1e9 - mean
    squares = residuals[..., None] * residuals[..., None, :]
    assert_allclose(origin - 1e9 + shift, mean, atol=1e-12)
    assert_allclose(covariance, np.average(squares, axis=0, weights=shares), atol=1e-12)
