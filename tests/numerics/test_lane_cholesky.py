"""The eight-lane factorisation against LAPACK's, on a pattern that fills in."""

import numpy as np
import pytest
from scipy import stats

from conjugacy.numerics.lane_cholesky import Pattern
from conjugacy.numerics.normals import standard_normal

SIZE, POINTS = 15, 11  # the points do not fill their last block


def problem(seed, scale=1.0):
    """The factors of Σₖ mₖ² Aₖᵀ Aₖ at each point, and the matrices themselves."""
    rng = np.random.default_rng(seed)
    designs = rng.normal(size=(2, 40, SIZE + 1)) * (rng.random((2, 40, SIZE + 1)) < 0.12)
    grams = designs.mT @ designs + np.eye(SIZE + 1)
    which, row, column = np.nonzero(np.tril(grams))
    multipliers = scale * rng.uniform(0.3, 2, (2, POINTS))
    pattern = Pattern(row, column, which, which, SIZE)
    factors = pattern.factorise(grams[which, row, column], multipliers, keep=True)
    return factors, np.einsum("kp,kij->pij", multipliers**2, grams)


@pytest.mark.parametrize("scale", [1e-40, 1, 1e40])
def test_every_operation_agrees_with_dense_algebra(scale):
    factors, whole = problem(0, scale)
    precision, shift = whole[:, :-1, :-1], whole[:, :-1, -1:]
    lower, solved = np.linalg.cholesky(precision), np.linalg.solve(precision, shift)
    vectors = scale * np.random.default_rng(1).normal(size=(SIZE, POINTS))
    columns = vectors.T[..., None]
    np.testing.assert_allclose(factors.log_det, np.linalg.slogdet(precision).logabsdet)
    np.testing.assert_allclose(factors.squares, whole[:, -1, -1] - (shift.mT @ solved).ravel())
    coloured = (np.linalg.solve(lower.mT, columns) - solved)[..., 0].T
    np.testing.assert_allclose(factors.colour(vectors), coloured)
    np.testing.assert_allclose(factors.whiten(coloured), vectors)
    np.testing.assert_allclose(
        factors.pull_back(vectors), np.linalg.solve(lower, columns)[..., 0].T
    )
    np.testing.assert_allclose(
        factors.solve(vectors), np.linalg.solve(precision, columns)[..., 0].T
    )


def test_factors_are_adopted_point_by_point():
    ours, theirs, before = problem(0)[0], problem(0, 3.0)[0], problem(0)[0]
    taken, ones = np.arange(POINTS) % 3 == 0, np.ones((SIZE, POINTS))
    ours.adopt(theirs, taken)
    np.testing.assert_array_equal(
        ours.solve(ones), np.where(taken, theirs.solve(ones), before.solve(ones))
    )
    np.testing.assert_array_equal(ours.log_det, np.where(taken, theirs.log_det, before.log_det))


def test_normals_are_standard_and_their_pairs_independent():
    draws = standard_normal((4000, 32), np.random.default_rng(0))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-4
    first, second = draws[::2].ravel(), draws[1::2].ravel()
    assert stats.kstest(first**2 + second**2, stats.chi2(2).cdf).pvalue > 1e-4
    assert stats.kstest(first / second, "cauchy").pvalue > 1e-4
