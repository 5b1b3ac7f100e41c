import numpy as np
import pytest
from numpy.testing import assert_allclose

from conjugacy.numerics import matrices


@pytest.mark.parametrize("side", [1, 3, 40])
@pytest.mark.parametrize("spoiler", [-1.0, 0.0, np.nan, np.inf])
def test_one_bad_matrix_spoils_no_other_factor(side, spoiler):
    roots = np.random.default_rng(0).normal(size=(2, 3, side, side + 2))
    batch = roots @ roots.mT
    expected = np.linalg.cholesky(batch)
    batch[1, 0, -1, -1], expected[1, 0] = spoiler, np.nan
    assert_allclose(matrices.cholesky(batch), expected, rtol=1e-10)
    assert np.isnan(matrices.cholesky(batch[1, 0])).all()
