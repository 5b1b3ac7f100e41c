"""Verdicts on draws of closed-form models, and on draws that are not in order."""

import json
from itertools import pairwise

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import conjugacy as cj
from tests.checking.helpers import arrays_of, failed_tests, normals, through, tree

FLIPS = np.array([1, 0, 0, 1, 0, 0, 0, 1, 0, 0])
COIN = stats.beta(5, 12)
RATES = stats.gamma([5, 2, 11], scale=1 / 1.5)


def coin():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 2, 5), observed=pm.Data("flips", FLIPS))
    return model


def coin_and_rates(name="rate", towns=("a", "b", "c")):
    with pm.Model(coords={"town": towns}) as model:
        pm.Bernoulli("y", pm.Beta("p", 2, 5), observed=FLIPS)
        pm.Poisson("n", pm.Gamma(name, 2, 0.5, dims="town"), observed=[3, 0, 9])
    return model


def coin_draws(shape=(2, 1000), rho=0.0, seed=0):
    return through(COIN, normals(np.random.default_rng(seed), shape, rho))


def rate_draws():
    return RATES.rvs((2, 1000, 3), random_state=1)


def test_right_draws_pass_and_the_report_is_whole():
    idata = tree(p=coin_draws(), rate=rate_draws())
    with coin_and_rates():
        report = cj.check(idata)
    assert report.verdict == "passed" and report.passed and report
    assert not report.reasons and not report.unchecked and report.divergences is None
    assert set(report.tests["test"]) == {"mean", "spread", "distribution", "tails", "correlation"}
    np.testing.assert_allclose(report.summary["exact_mean"], [COIN.mean(), *RATES.mean()])
    assert list(report.summary.index) == ["p", "rate[a]", "rate[b]", "rate[c]"]
    assert 0.1 < report.detectable_bias < 0.2


def test_diagnostics_are_those_of_arviz():
    import arviz as az

    idata = tree(p=coin_draws(rho=0.6))
    idata["sample_stats"] = xr.Dataset({"diverging": idata["posterior"]["p"] > 0.6})
    report = cj.check(idata, coin())
    assert report.ess == pytest.approx(az.ess(idata)["p"].item())
    assert report.r_hat == pytest.approx(az.rhat(idata)["p"].item())
    assert report.divergences == (idata["posterior"]["p"] > 0.6).sum() > 0


@pytest.mark.parametrize(
    ("fault", "test"),
    [
        (lambda p: p + 0.2 * COIN.std(), "mean"),
        (lambda p: COIN.mean() + 0.85 * (p - COIN.mean()), "spread"),
        (lambda p: np.full_like(p, 0.3), "spread"),
        (lambda p: np.where(p == p.max(), 0.999, p), "tails"),
    ],
)
def test_wrong_draws_fail(fault, test):
    report = cj.check(tree(p=fault(coin_draws())), coin())
    assert report.verdict == "failed" and not report
    assert ("p", test) in failed_tests(report) and "'p'" in report.reasons[0]


def test_right_marginals_with_a_wrong_dependence_fail():
    rate = rate_draws()
    rate[..., 1] = through(stats.gamma(2, scale=1 / 1.5), stats.norm.ppf(COIN.cdf(coin_draws())))
    report = cj.check(tree(p=coin_draws(), rate=rate), coin_and_rates())
    assert failed_tests(report) == {("rate", "correlation")}


def test_data_replace_the_models_rows():
    idata = tree(p=stats.beta(6, 5).rvs((2, 1000), random_state=2))
    assert cj.check(idata, coin(), data={"flips": [1, 1, 1, 1]}).passed
    assert cj.check(idata, coin()).verdict == "failed"


def test_one_chain_has_no_r_hat():
    report = cj.check(tree(p=coin_draws((1, 2000))), coin())
    assert report.passed and report.r_hat is None


@pytest.mark.parametrize(
    ("shape", "rho"), [((1, 1), 0), ((200, 2), 0), ((2, 20), 0), ((2, 1000), 0.995)]
)
def test_too_few_effective_draws_are_never_a_pass(shape, rho):
    report = cj.check(tree(p=coin_draws(shape, rho)), coin())
    assert report.verdict == "incomplete" and report.reasons
    json.dumps(report.to_dict(), allow_nan=False)
    assert "incomplete" in repr(report) and report.plot().axes


def test_a_slow_chain_far_from_the_posterior_fails():
    assert cj.check(tree(p=0.9 + 0.05 * coin_draws(rho=0.99)), coin()).verdict == "failed"


def test_a_missing_variable_leaves_the_check_incomplete():
    report = cj.check(tree(p=coin_draws()), coin_and_rates())
    assert report.verdict == "incomplete" and list(report.unchecked) == ["rate"]
    assert cj.check(tree(p=coin_draws() / 2), coin_and_rates()).verdict == "failed"
    assert cj.check(tree(other=coin_draws()), coin()).verdict == "incomplete"


def test_a_model_without_unknowns_is_no_pass():
    with pm.Model():
        pm.Normal("y", observed=[0.0])
        assert cj.check(tree(p=coin_draws())).verdict == "incomplete"


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.01, 1.01])
def test_one_impossible_draw_fails_and_is_named(value):
    p = coin_draws()
    p[1, 17] = value
    report = cj.check(tree(p=p, rate=rate_draws()), coin_and_rates())
    assert report.verdict == "failed" and "chain 1, draw 17" in report.reasons[0]
    assert report.tests["passed"].all() and set(report.tests["variable"]) == {"rate"}


@pytest.mark.parametrize(
    ("prior", "draw"),
    [
        (lambda: pm.Dirichlet("x", [1.0, 2.0]), [0.3, 0.6]),
        (lambda: pm.ZeroSumNormal("x", shape=2), [0.3, 0.6]),
        (lambda: pm.Uniform("x", 2, 3), 3.5),
        (lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered), [1, 0]),
        (lambda: pm.Wishart("x", 4, np.eye(2)), [[1.0, 2.0], [2.0, 1.0]]),
        (lambda: pm.Wishart("x", 4, np.eye(2)), [[1.0, 0.5], [0.1, 1.0]]),
        (lambda: pm.Binomial("x", 4, 0.3), 5),
        (lambda: pm.Poisson("x", 4), 2.5),
    ],
)
def test_each_kind_of_constraint_is_enforced(prior, draw):
    with pm.Model():
        prior()
        report = cj.check(tree(x=np.broadcast_to(draw, (2, 10, *np.shape(draw)))))
    assert report.verdict == "failed" and "outside its support" in report.reasons[0]


@pytest.mark.parametrize(
    ("idata", "message"),
    [
        (tree(p=np.full((2, 10, 3), 0.5)), r"'p' has shape \(3,\)"),
        (tree(p=np.empty((2, 0))), "not empty"),
        (tree(p=np.full((2, 10), "a")), "not numbers"),
        (xr.DataTree(), "posterior group"),
        (np.zeros((2, 10)), "posterior group"),
        (xr.Dataset({"p": ("sample", [0.5])}), "chain and draw"),
    ],
)
def test_draws_that_cannot_be_read(idata, message):
    with pytest.raises(cj.InvalidInputError, match=message):
        cj.check(idata, coin())


def test_dims_and_labels_are_matched_by_name():
    model = coin_and_rates()
    posterior = cj.sample(model=model, quiet=True, random_seed=3)["posterior"].to_dataset()
    shuffled = posterior.sel(town=["c", "a", "b"]).transpose("town", "draw", "chain")
    report = cj.check(shuffled, model)
    assert report.passed and report.tests.equals(cj.check(posterior, model).tests)


def test_the_draws_are_left_alone():
    idata = tree(p=coin_draws(), rate=rate_draws())
    before = arrays_of(idata)
    cj.check(idata, coin_and_rates())
    np.testing.assert_equal(arrays_of(idata), before)


def test_names_stay_text(tmp_path):
    name = r"<b>$\bad{$"
    model = coin_and_rates(name, ("<script>", "$x^$", "c"))
    report = cj.check(tree(p=coin_draws(), **{name: 2 * rate_draws()}), model)
    page = report._repr_html_()
    assert "<b>" not in page and "<script>" not in page and "&lt;b&gt;" in page
    assert name in repr(report) and "FAIL" in repr(report)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["verdict"] == "failed"
    report.plot().savefig(tmp_path / "check.png")


def test_the_plot_draws_the_exact_density():
    report = cj.check(tree(p=coin_draws(), rate=rate_draws()), coin_and_rates())
    assert [axes.get_title() for axes in report.plot(max_panels=2).axes] == ["p", "rate[a]"]
    [axes] = report.plot("p").axes
    x, density = axes.lines[0].get_data()
    np.testing.assert_allclose(density, COIN.pdf(x), atol=0.01)
    with pytest.raises(cj.InvalidInputError, match="nothing"):
        report.plot("nothing")


@pytest.mark.long
@pytest.mark.parametrize("rho", [0.0, 0.8])
def test_false_alarms_from_end_to_end(rho):
    rng, model, repeats = np.random.default_rng(4), coin_and_rates(), 1000
    draws = (normals(rng, (2, 1000, 4), rho) for _ in range(repeats))
    trees = (tree(p=through(COIN, z[..., 0]), rate=through(RATES, z[..., 1:])) for z in draws)
    alarms = sum(cj.check(idata, model).verdict == "failed" for idata in trees)
    print(f"{alarms} of {repeats}")
    assert alarms <= 0.01 * repeats


def test_a_pass_needs_the_diagnostics_that_sample_needs():
    slow = cj.check(tree(p=coin_draws((4, 1000), rho=0.9)), coin())
    assert 100 < slow.ess < 400 and slow.verdict == "incomplete"
    idata = tree(p=coin_draws())
    idata["posterior"].attrs["not_converged"] = "a mode may be missing"
    assert cj.check(idata, coin()).verdict == "incomplete"


def test_one_stuck_element_among_many_is_diagnosed():
    rng = np.random.default_rng(5)
    x = normals(rng, (2, 1000, 450))
    x[..., 301] = normals(rng, (2, 1000), 0.97)
    with pm.Model():
        pm.Normal("y", pm.Normal("x", 0, 2**0.5, shape=450), 2**0.5, observed=np.zeros(450))
        report = cj.check(tree(x=x))
    assert not report.passed and report.summary["ess"].idxmin() == "x[301]"


def test_tick_labels_do_not_collide():
    with pm.Model():
        pm.Normal("x", [1234567, 0.00012, -54321, 0.9991], [30, 1e-5, 2e4, 2e-4])
        figure = cj.check(cj.sample(random_seed=0, quiet=True)).plot()
    figure.draw_without_rendering()
    for axes in figure.axes:
        low, high = axes.get_xlim()
        shown = [t for t in axes.get_xticklabels() if low <= t.get_position()[0] <= high]
        boxes = [label.get_window_extent() for label in shown]
        assert len(boxes) > 1 and all(a.x1 + 4 < b.x0 for a, b in pairwise(boxes))
