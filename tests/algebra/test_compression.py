import numpy as np
import pytest

from conjugacy.algebra.compression import compress


@pytest.mark.parametrize("width", [1, 3, 90])
@pytest.mark.parametrize(("rows", "groups"), [(1, 1), (7, 3), (3000, 1), (9000, 2), (3000, 700)])
@pytest.mark.parametrize("weighted", [False, True])
def test_sums_of_products_are_kept_in_each_group(width, rows, groups, weighted):
    rng = np.random.default_rng(0)
    varying = np.asfortranarray(rng.normal(3, 2, (rows, width)))
    varying[:, 1:2] = 4  # a constant column
    shared = np.array([[2.0, -1.0]])
    weights = rng.exponential(size=rows) * (np.arange(rows) % 5 != 1) if weighted else None
    codes = np.unique(rng.integers(groups, size=rows), return_inverse=True)[1]
    values, found = compress([shared, varying], weights, codes if groups > 1 else None, rows)
    full = np.hstack([np.broadcast_to(shared, (rows, 2)), varying])
    full *= np.sqrt(weights)[:, None] if weighted else 1
    assert np.bincount(found).max() <= width + 4
    for group in range(min(codes.max() + 1, 20)):
        small, large = values[found == group], full[codes == group]
        np.testing.assert_allclose(small.T @ small, large.T @ large, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("slope", [1, 1e1, 1e2, 1e3, 1e5, 1e8])
@pytest.mark.parametrize("offset", [0, 2**30])
def test_the_residuals_of_a_tight_fit_keep_their_digits(slope, offset):
    """Every number is a multiple of 2⁻¹⁰, so the residuals are known exactly."""
    rng = np.random.default_rng(1)
    x, noise = (np.round(1024 * rng.normal(size=(300_000, k))) / 1024 for k in (3, 1))
    y = offset + slope * x.sum(1, keepdims=True) + noise
    values, _ = compress([np.ones((1, 1)), x, y], None, None, len(x))
    residual = values @ [-offset, -slope, -slope, -slope, 1]
    rounding = 50 * np.finfo(float).eps * (slope + offset)
    assert residual @ residual == pytest.approx((noise**2).sum(), rel=1e-10 + rounding)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_units(scale):
    x = np.random.default_rng(2).normal(size=(5000, 3))
    values, _ = compress([x * scale], None, None, len(x))
    np.testing.assert_allclose((values / scale).T @ (values / scale), x.T @ x, atol=1e-8)
