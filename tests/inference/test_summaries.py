"""What a user does with an exact posterior: select, summarise, plot, and compare arms."""

import io

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats

import conjugacy as cj
from tests.oracle import SLOW_AND_SURE

ARMS = ["old", "new", "$x_{$"]
ALPHA, BETA = np.array([102, 122, 113]), np.array([905, 885, 894])


def experiment():
    with pm.Model(coords={"arm": ARMS}) as model:
        p = pm.Beta("p", 2, 5, dims="arm")
        pm.Binomial("y", 1000, p, observed=ALPHA - 2, dims="arm")
        pm.Deterministic("lift", p[1] / p[0] - 1)
        pm.Deterministic("percent", 100 * p, dims="arm")
        pm.Deterministic("wins", p[1] > p[0])
    return model


def table_of_shares():
    with pm.Model(coords={"shop": ["a", "b"], "size": ["s", "m", "l"]}) as model:
        share = pm.Dirichlet("share", np.ones(3), dims=("shop", "size"))
        pm.Multinomial("y", 6, share, observed=[[1, 2, 3], [6, 0, 0]], dims=("shop", "size"))
    return model


def test_elements_are_selected_by_label():
    post = cj.posterior(experiment())
    assert repr(post["p"].sel(arm="new")) == "Beta(alpha=122, beta=885)"
    assert_array_equal(post["p"].sel(arm=["new", "old"]).sel({"arm": "old"}).alpha, 102)
    assert_allclose(post["percent"].sel(arm=slice("new", None)).mean(), 100 * ALPHA[1:] / 1007)
    assert post.predictive().sel(arm="new").mean() == pytest.approx(122_000 / 1007)
    with pytest.raises(cj.InvalidInputError, match="'arm'"):
        post["p"].sel(group="new")
    with pytest.raises(KeyError):
        post["p"].sel(arm="absent")


def test_selection_keeps_an_event_whole_or_gives_its_marginals():
    share = cj.posterior(table_of_shares())["share"]
    assert repr(share.sel(shop="b")) == "Dirichlet(a=[7, 1, 1])"
    assert_allclose(share.sel(size="l").cdf(0.3), stats.beta([4, 1], [5, 8]).cdf(0.3))
    assert repr(share.sel(shop="a").sel(size="m")) == "Beta(alpha=3, beta=6)"


def test_the_summary_has_deterministics_exactly_or_by_draws():
    table = cj.posterior(experiment()).summary()
    assert list(table.index[3:]) == ["lift", *(f"percent[{arm}]" for arm in ARMS), "wins"]
    assert list(table.index[table["mcse"] > 0]) == ["lift", "wins"]
    lift = 122 / 1007 * 1006 / 101 - 1
    assert abs(table["mean"]["lift"] - lift) < 4 * table["mcse"]["lift"]
    assert table["97%"]["percent[new]"] == pytest.approx(100 * stats.beta(122, 885).ppf(0.97))


def test_a_deterministic_with_an_entry_for_each_of_many_rows_is_summarised_only_if_named():
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.Normal("slope") * np.arange(1, 1002))
        pm.Normal("y", mean, 1, observed=np.ones(1001))
    post = cj.posterior(model)
    assert list(post.summary().index) == ["slope"] and "mcse" not in post.summary()
    assert len(post.summary(var_names="mean")) == 1001


def test_highest_density_intervals_of_laws_and_of_draws():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Deterministic("same", pm.math.maximum(rate, 0))
    table, law = cj.posterior(model).summary(0.9, kind="hdi"), stats.gamma(2)
    width = optimize.minimize_scalar(lambda u: law.ppf(u + 0.9) - law.ppf(u), bounds=(0, 0.1))
    ends = table[["hdi90_lb", "hdi90_ub"]]
    assert_allclose(ends.loc["rate"], law.ppf([width.x, width.x + 0.9]), 1e-3)
    lower, upper = ends.loc["same"]
    error = np.sqrt(0.9 * 0.1 / 40_000)
    assert abs(law.cdf(upper) - law.cdf(lower) - 0.9) < 4 * error
    assert abs(upper - lower - width.fun) < 4 * error / law.pdf(upper)


def test_a_leaf_with_no_named_law_leaves_the_rest_exact():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("y", rate, observed=[1, 2])
        pm.Normal("later", pm.StudentT("next", nu=9, mu=rate), 1)
    post = cj.posterior(model)
    assert repr(dict(post)) == "{'rate': Gamma(alpha=5, beta=3)}" and "next" not in post
    with pytest.raises(cj.NotConjugateError, match=r"'next' has no law.*sample draws it"):
        post["next"]
    row = post.summary().loc["later"]
    assert abs(row["mean"] - 5 / 3) < 4 * row["mcse"]
    assert "no named law" in repr(post) and "next" in post.sample(5)["posterior"]
    assert cj.explain(model)["rate"].why == "Gamma(alpha=5, beta=3)"


def test_the_plot_shows_each_arms_density_under_its_label():
    figure = cj.posterior(experiment()).plot()
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["p", "lift (from draws)", "percent", "wins (from draws)"]
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ARMS
    x, height = figure.axes[0].lines[1].get_data()
    assert_allclose(height, stats.beta(122, 885).pdf(x), 1e-3)
    figure.savefig(io.BytesIO())


def test_counts_matrices_and_long_vectors_are_plotted():
    with pm.Model(coords={"site": list("abcdefgh")}) as model:
        pm.Poisson("count", pm.Gamma("rate", np.arange(1, 9), 1, dims="site")[0])
        pm.Wishart("matrix", 4, np.eye(2))
    rates, count, matrix = cj.posterior(model).plot(prob=0.5).axes
    assert [label.get_text() for label in rates.get_yticklabels()] == list("abcdefgh")
    ends = np.array(rates.collections[0].get_segments())[..., 0]
    assert_allclose(ends.T, stats.gamma(np.arange(1, 9)).interval(0.5))
    assert_allclose(count.patches[0].get_data().values[:3], [1 / 2, 1 / 4, 1 / 8])
    assert matrix.get_title() == "matrix (from draws)"


def reference(laws, sign):
    """Each arm's probability of being best and its loss, by adaptive quadrature."""

    def beats_others(arm, x):
        return np.prod([law.cdf(x) if sign > 0 else law.sf(x) for law in np.delete(laws, arm)])

    def moment(arm, power):
        law = laws[arm]
        ends = law.interval(1 - 1e-12)
        return integrate.quad(lambda x: x**power * law.pdf(x) * beats_others(arm, x), *ends)[0]

    best = sum(moment(arm, 1) for arm in range(len(laws)))
    return [[moment(arm, 0), sign * (best - law.mean())] for arm, law in enumerate(laws)]


@pytest.mark.parametrize("sign", [1, -1])
def test_independent_arms_are_compared_exactly(sign):
    post = cj.posterior(experiment())
    expected = np.array(reference([stats.beta(*ab) for ab in zip(ALPHA, BETA, strict=True)], sign))
    exact = cj.compare_arms(post, "p", lower_is_better=sign < 0)
    assert exact.attrs["draws"] == 0 and list(exact.index) == [f"p[{arm}]" for arm in ARMS]
    assert_allclose(exact[["p_best", "expected_loss"]], expected, 1e-4)
    for result in (post, post.sample(5000, random_seed=1)):
        drawn = cj.compare_arms(result, "percent", lower_is_better=sign < 0)
        root = np.sqrt(drawn.attrs["draws"])
        assert_allclose(drawn["p_best"], expected[:, 0], atol=4 * 0.5 / root)
        assert_allclose(drawn["expected_loss"], 100 * expected[:, 1], atol=4 * 1.5 / root)


def test_a_clear_loser_keeps_its_small_probability():
    with pm.Model() as model:
        pm.Poisson("ya", pm.Gamma("a", 2, 1), observed=[100])
        pm.Poisson("yb", pm.Gamma("b", 2, 1), observed=[190])
    table = cj.compare_arms(cj.posterior(model), ["a", "b"])
    assert table["p_best"]["a"] == pytest.approx(special.betainc(192, 102, 0.5), rel=1e-3)


def test_arms_that_floating_point_cannot_resolve_are_not_integrated():
    with pm.Model() as model:
        pm.Gamma("rate", [0.001, 0.002, 0.003], 1)
    table = cj.compare_arms(cj.posterior(model), "rate", lower_is_better=True)
    assert table.attrs["draws"] > 0 and table["p_best"].sum() == pytest.approx(1)


def test_passing_over_an_arm_with_no_finite_mean_has_no_finite_loss():
    with pm.Model() as model:
        pm.InverseGamma("wait", [0.8, 3], 1)
    post = cj.posterior(model)
    for lower_is_better, endless in ((False, [False, True]), (True, [True, False])):
        table = cj.compare_arms(post, "wait", lower_is_better=lower_is_better)
        assert list(np.isinf(table["expected_loss"])) == endless
        assert list(table["mean"]) == [np.inf, 0.5]


def test_correlated_arms_are_compared_jointly():
    with pm.Model() as model:
        pm.Normal("arm", pm.Normal("shared", 0, 10) + np.array([0, 1.0]), 1)
    table = cj.compare_arms(cj.posterior(model), "arm")
    error = 0.5 / np.sqrt(table.attrs["draws"])
    assert abs(table["p_best"].iloc[1] - special.ndtr(1 / np.sqrt(2))) < 4 * error


def test_each_segment_is_a_comparison_of_its_own():
    with pm.Model(coords={"arm": ["a", "b"], "segment": ["x", "y", "z"]}) as model:
        pm.Gamma("rate", [[1, 2, 3], [4, 2, 1]], 1, dims=("arm", "segment"))
    post = cj.posterior(model)
    first = special.betainc([4, 2, 1], [1, 2, 3], 0.5)
    table = cj.compare_arms(post, "rate", dim="arm")
    assert_allclose(table["p_best"], [*first, *(1 - first)], 1e-4)
    assert table.index[2] == "rate[a, z]"
    with pytest.raises(cj.InvalidInputError, match="dim must name"):
        cj.compare_arms(post, "rate")


@pytest.mark.parametrize("names", ["lift", "absent", ["p", "lift"], ["lift", "lift"], []])
def test_what_is_no_set_of_arms_is_refused(names):
    with pytest.raises(cj.InvalidInputError):
        cj.compare_arms(cj.posterior(experiment()), names)


LEAVES = {
    "TruncatedNormal": lambda r: {"mu": -r, "sigma": r, "lower": 1},
    "Kumaraswamy": lambda r: {"a": r, "b": 2.5},
    "SkewNormal": lambda r: {"mu": r, "sigma": r, "alpha": -r},
    "SkewStudentT": lambda r: {"a": r + 2, "b": 9, "mu": -r, "sigma": r},
    "ExGaussian": lambda r: {"mu": -r, "sigma": 0.5, "nu": r},
    "Moyal": lambda r: {"mu": -r, "sigma": r},
    "AsymmetricLaplace": lambda r: {"kappa": r + 1, "mu": -r, "b": 2.5},
    "BetaBinomial": lambda r: {"n": 9, "alpha": r, "beta": 2.5},
    "DirichletMultinomial": lambda r: {"n": 9, "a": r * np.array([1, 2.5])},
}


@pytest.mark.parametrize("name", LEAVES)
def test_a_leaf_of_any_plain_distribution_is_drawn_given_its_parent(name):
    distribution, count = getattr(pm, name), 4000
    with pm.Model():
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("y", rate, observed=[1, 2])
        distribution("leaf", **LEAVES[name](rate), shape=(3, 2))
        post = cj.posterior()
    assert repr(post["rate"]) == "Gamma(alpha=5, beta=3)"
    ours = post.sample(count, chains=1, random_seed=1)["posterior"]["leaf"].values[0]
    rates = np.random.default_rng(2).gamma(5, 1 / 3, (count, 1, 1))
    leaf = distribution.dist(**LEAVES[name](rates), shape=(count, 3, 2))
    theirs = pm.draw(leaf, random_seed=3, mode=SLOW_AND_SURE)
    # The difference of two elements tests that they share their parent, and nothing else.
    for statistic in (lambda x: x[:, 0, 0], lambda x: x[:, 0, 0] - x[:, 1, 0]):
        assert stats.ks_2samp(statistic(ours), statistic(theirs)).pvalue > 1e-4
