import numpy as np
import pytest

from conjugacy.checking.significance import run_tests
from conjugacy.checking.slices import slice_scores

COUNT = 2000


def passes(log_density, vectors):
    owners = dict(enumerate("xy"))
    groups = slice_scores(log_density, vectors, owners, np.random.default_rng(0))
    return run_tests(groups, 1, {}).table["passed"].all()


def ridge(points):
    x, y = (points[:, 0] - 3e3) / 100, (points[:, 1] + 2) * 100
    return -(x**2) / 2 - (y - 0.999 * x) ** 2 / 2 / (1 - 0.999**2)


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        (lambda x, y: (x, y), True),
        (lambda x, y: (x + 0.25, y), False),
        (lambda x, y: (x, y + 0.25), False),
        (lambda x, y: (0.8 * x, y), False),
        (lambda x, y: (0.01 * x, y), False),
        (lambda x, y: (1e-4 * x, 1e-4 * y), False),
        (lambda x, y: (x, 0.3 * x + np.sqrt(0.91) * y), False),
    ],
)
def test_a_ridge_hides_nothing(fault, verdict):
    along, across = fault(*np.random.default_rng(1).standard_normal((2, COUNT)))
    second = 0.999 * along + np.sqrt(1 - 0.999**2) * across
    assert passes(ridge, np.column_stack([3e3 + 100 * along, second / 100 - 2])) == verdict


def test_walls_and_heavy_tails_need_no_care():
    def log_density(points):
        return np.where(points[:, 0] < points[:, 1], -np.log1p(points**2).sum(1), -np.inf)

    draws = np.sort(np.random.default_rng(2).standard_cauchy((10 * COUNT, 2)), axis=1)
    assert passes(log_density, draws) and not passes(log_density, 1.2 * draws)
