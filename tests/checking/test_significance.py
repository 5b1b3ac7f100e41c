import numpy as np
import pytest
from scipy import stats

from conjugacy.checking.scores import Scores
from conjugacy.checking.significance import average, run_tests
from tests.checking.helpers import normals

QUICK_AND_LONG = [150, pytest.param(3000, marks=pytest.mark.long)]


def judge(scores):
    """Scores (chains, draws, elements)."""
    values = np.moveaxis(scores, -1, 0).reshape(scores.shape[-1], -1)
    group = Scores("x", "law", [f"x[{i}]" for i in range(len(values))], values, "x", True)
    return run_tests([group], len(scores), {})


def fails(scores):
    return not judge(scores).table["passed"].all()


def sticky(rng, shape):
    """Independence Metropolis from a narrow Student-t, which lingers in the tails."""
    proposed = 0.5 * rng.standard_t(3, shape)
    weight = stats.norm.logpdf(proposed) - stats.t.logpdf(proposed, 3, scale=0.5)
    bid = weight + rng.standard_exponential(shape)
    for step in range(1, shape[1]):
        stays = bid[:, step] < weight[:, step - 1]
        for array in (proposed, weight):
            array[:, step][stays] = array[:, step - 1][stays]
    return proposed[:, 50:]


RIGHT = {
    "independent": lambda rng: normals(rng, (2, 1000, 1)),
    "short": lambda rng: normals(rng, (1, 100, 3)),
    "antithetic": lambda rng: normals(rng, (2, 500, 5), -0.6),
    "autocorrelated": lambda rng: normals(rng, (4, 1000, 5), 0.9),
    "barely enough": lambda rng: normals(rng, (2, 2000, 2), 0.95),
    "many": lambda rng: normals(rng, (2, 500, 40), 0.5),
    "sticky": lambda rng: sticky(rng, (2, 550, 3)),
    "slow beneath fast": lambda rng: (
        0.95 * normals(rng, (4, 1000, 3)) + np.sqrt(1 - 0.95**2) * normals(rng, (4, 1000, 3), 0.97)
    ),
}


@pytest.mark.parametrize("repeats", QUICK_AND_LONG)
@pytest.mark.parametrize("kind", RIGHT)
def test_false_alarms_are_at_most_one_percent(kind, repeats):
    rng = np.random.default_rng(0)
    repeats = repeats if repeats > 1000 else repeats // 2
    alarms = sum(fails(RIGHT[kind](rng)) for _ in range(repeats))
    print(f"{kind}: {alarms} of {repeats}")
    # The long run must show the rate itself; the quick one can only fail to refute it.
    assert alarms <= (0.01 * repeats if repeats > 1000 else stats.binom.ppf(0.999, repeats, 0.01))


@pytest.mark.parametrize("repeats", [15, pytest.param(300, marks=pytest.mark.long)])
@pytest.mark.parametrize(("rho", "length"), [(0.0, 1000), (0.6, 4000)])
@pytest.mark.parametrize(("shift", "spread"), [(0.2, 1), (-0.2, 1), (0, 1.15), (0, 0.85)])
def test_power_at_two_thousand_effective_draws(shift, spread, rho, length, repeats):
    rng, caught = np.random.default_rng(1), 0
    for _ in range(repeats):
        scores = normals(rng, (2, length, 10), rho)
        scores[..., 3] = shift + spread * scores[..., 3]
        caught += fails(scores)
    print(f"{shift} {spread} {rho}: {caught} of {repeats}")
    assert caught >= stats.binom.ppf(0.001, repeats, 0.99)


@pytest.mark.long
@pytest.mark.parametrize(("shift", "spread"), [(0.2, 1), (0, 1.15)])
def test_power_among_three_hundred_elements(shift, spread):
    rng, caught = np.random.default_rng(7), 0
    for _ in range(60):
        scores = normals(rng, (2, 1000, 300))
        scores[..., 3] = shift + spread * scores[..., 3]
        caught += fails(scores)
    print(f"{shift} {spread}: {caught} of 60")
    assert caught >= stats.binom.ppf(0.001, 60, 0.95)


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.9])
def test_autocorrelation_time(rho):
    series = normals(np.random.default_rng(2), (200 * 4, 2000), rho).reshape(200, -1)
    found = average(series, 4).time
    assert np.median(found) == pytest.approx((1 + rho) / (1 - rho), rel=0.15)


def test_a_shape_with_the_right_mean_and_spread_fails():
    scores = normals(np.random.default_rng(3), (2, 2000, 1))
    skewed = scores + 0.15 * (scores**2 - 1)
    table = judge(skewed / skewed.std()).table.set_index("test")["passed"]
    assert table["mean"] and not table["distribution"]


def test_one_correlated_pair_among_many_is_named():
    scores = normals(np.random.default_rng(4), (2, 1000, 100))
    scores[..., 70] = 0.25 * scores[..., 12] + np.sqrt(1 - 0.25**2) * scores[..., 70]
    table = judge(scores).table
    assert list(table["element"][~table["passed"]]) == ["x[12] with x[70]"]


def test_a_bias_too_small_for_one_element_shows_when_pooled():
    table = judge(normals(np.random.default_rng(5), (2, 1000, 200)) + 0.02).table
    assert "x (pooled level)" in set(table["element"][~table["passed"]])


def test_the_detectable_bias_is_detected_nine_times_in_ten():
    rng = np.random.default_rng(6)
    bias = judge(normals(rng, (2, 1000, 1), 0.5)).detectable["x"]
    caught = [
        sum(fails(normals(rng, (2, 1000, 1), 0.5) + s * bias) for _ in range(40)) for s in (1, 0.3)
    ]
    assert caught[0] >= stats.binom.ppf(0.001, 40, 0.9) and caught[1] < 20
