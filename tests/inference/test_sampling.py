"""`cj.sample` as a drop-in for `pm.sample`."""

import logging

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.graph.op import Op
from scipy import integrate, special, stats

import conjugacy as cj
from conjugacy.routes import runs, trees
from tests import zoo


def multilevel():
    with pm.Model(coords={"group": list("abcd"), "row": range(zoo.N)}) as model:
        effect = pm.Normal("effect", 1, pm.HalfNormal("tau", 2), dims="group")
        mean = pm.Deterministic("mean", effect[pm.Data("g", zoo.g, dims="row")], dims="row")
        pm.Normal("y", mean, 1, observed=zoo.real, dims="row")
    return model


@pytest.fixture
def pymc_calls(monkeypatch):
    calls = []

    def record(**arguments):
        calls.append(arguments)
        return xr.DataTree.from_dict({"posterior": xr.Dataset()})

    monkeypatch.setattr(pm, "sample", record)
    return calls


def test_the_tree_is_laid_out_as_pymcs_and_works_downstream():
    model = multilevel()
    ours = cj.sample(200, chains=2, model=model, random_seed=0)
    theirs = pm.sample(200, tune=100, chains=2, cores=1, model=model, quiet=True)
    assert set(ours.children) == set(theirs.children)
    for group in ("observed_data", "constant_data"):
        xr.testing.assert_equal(ours[group].dataset, theirs[group].dataset)
    xr.testing.assert_equal(ours["posterior"].dataset * 0, theirs["posterior"].dataset * 0)
    assert "energy" not in ours["sample_stats"] and not ours["sample_stats"]["diverging"].any()
    assert "effect[c]" in az.summary(ours).index
    pm.compute_log_likelihood(ours, model=model, progressbar=False)
    assert np.isfinite(az.loo(ours).elpd)
    predicted = pm.sample_posterior_predictive(ours, model=model, progressbar=False)
    assert predicted["posterior_predictive"]["y"].shape == (2, 200, zoo.N)
    for plot in (az.plot_trace, az.plot_dist, az.plot_forest):
        plot(ours, var_names=["effect"], backend="matplotlib")
    plt.close("all")


@pytest.mark.parametrize("build", [multilevel, zoo.EXACT["poisson_exposure"]])
def test_a_seed_gives_the_same_draws_on_any_number_of_cores(build, monkeypatch):
    monkeypatch.setattr(trees, "CHUNK_VALUES", 1000)
    one, three, other = (
        cj.sample(300, chains=2, cores=cores, random_seed=seed, model=build())["posterior"].dataset
        for cores, seed in ((1, 4), (3, 4), (1, 5))
    )
    xr.testing.assert_equal(one, three)
    assert not one.equals(other)


def test_options_are_honoured():
    options = {"include_transformed": True, "log_likelihood": True}
    idata = cj.sample(
        20,
        tune=5,
        target_accept=0.9,
        chains=3,
        model=multilevel(),
        var_names=["tau", "effect"],
        initvals={"tau": 0.5},
        idata_kwargs=options,
    )
    posterior = idata["posterior"]
    assert set(posterior) == {"tau", "effect", "tau_log__"}
    np.testing.assert_allclose(np.log(posterior["tau"]), posterior["tau_log__"])
    assert idata["log_likelihood"]["y"].shape == (3, 20, zoo.N)
    with pytest.raises(TypeError, match="chians"):
        cj.sample(model=multilevel(), chians=2)
    with pytest.raises(cj.InvalidInputError, match="nothing"):
        cj.sample(model=multilevel(), var_names=["nothing"])


@pytest.mark.parametrize(
    "option", [{"nuts_sampler": "pymc"}, {"step": object()}, {"integrate": []}]
)
def test_asking_for_pymc_goes_straight_there(option, pymc_calls):
    cj.sample(7, model=multilevel(), **option)
    assert [call["draws"] for call in pymc_calls] == [7]


def test_one_log_line_says_what_happened(caplog, pymc_calls):
    with pm.Model() as counts:
        pm.Normal("y", pm.Poisson("n", 3), observed=2.5)
    with caplog.at_level(logging.INFO, "conjugacy"):
        for model in (zoo.EXACT["beta_bernoulli"](), multilevel(), counts):
            cj.sample(model=model, random_seed=0)
    first, second, third = (r.getMessage() for r in caplog.records if r.name == "conjugacy")
    assert "closed form" in first and "sampled tau" in second and "pm.sample" in third
    assert len(pymc_calls) == 1


def test_chains_that_disagree_are_a_problem():
    draws = np.random.default_rng(0).normal(size=(2, 500, 1))
    assert not runs.convergence_problem(draws)
    assert "R-hat" in runs.convergence_problem(draws + np.array([0, 2])[:, None, None])


def test_ctrl_c_returns_the_draws_so_far(monkeypatch):
    from conjugacy.blocks.marginal import Marginal

    whole = cj.sample(400, chains=2, cores=1, random_seed=1, model=multilevel())
    draw, calls = Marginal.draw, []

    def interrupted(self, *arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return draw(self, *arguments)

    monkeypatch.setattr(trees, "CHUNK_VALUES", 2000)
    monkeypatch.setattr(Marginal, "draw", interrupted)
    part = cj.sample(400, chains=2, cores=1, random_seed=1, model=multilevel())
    kept = part["posterior"].sizes["draw"]
    assert 0 < kept < 400 and part["sample_stats"].sizes["draw"] == kept
    np.testing.assert_array_equal(part["posterior"]["tau"], whole["posterior"]["tau"][:, :kept])


def multilevel_joint(tau):
    covariance = tau**2 * (zoo.g[:, None] == zoo.g) + np.eye(zoo.N)
    likelihood = stats.multivariate_normal(np.ones(zoo.N), covariance).logpdf(zoo.real)
    return likelihood + stats.halfnorm(scale=2).logpdf(tau)


def test_the_evidence_is_within_its_stated_error():
    attrs = cj.sample(model=multilevel(), random_seed=2)["posterior"].attrs
    mass = integrate.quad(lambda tau: np.exp(multilevel_joint(tau) + 40), 0, 20)[0]
    assert 0 < attrs["log_evidence_error"] < 0.02
    assert abs(attrs["log_evidence"] - (np.log(mass) - 40)) < 5 * attrs["log_evidence_error"]
    flat = cj.sample(50, model=zoo.COLLAPSED["crossed_scaled_after_gathering"]())
    assert "log_evidence" not in flat["posterior"].attrs


def assert_frequencies(draws, values, probabilities, ess):
    found = (draws.values.ravel()[:, None] == values).mean(0)
    error = np.sqrt(probabilities * (1 - probabilities) / ess)
    assert (np.abs(found - probabilities) < 5 * error + 2 / ess).all()


def test_a_change_point_is_enumerated_exactly():
    time = np.arange(zoo.N)
    with pm.Model() as model:
        before = time < pm.DiscreteUniform("k", 2, 20)
        rate = pm.math.switch(before, pm.Gamma("early", 2, 1), pm.Exponential("late", 0.5))
        pm.Poisson("y", rate, observed=zoo.counts)

    def part(y, a, b):
        return a * np.log(b) + special.gammaln(a + y.sum()) - (a + y.sum()) * np.log(b + len(y))

    ks = np.arange(2, 21)
    joint = np.array([part(zoo.counts[:k], 2, 1) + part(zoo.counts[k:], 1, 0.5) for k in ks])
    posterior = cj.sample(5000, chains=2, model=model, random_seed=0)["posterior"]
    assert_frequencies(posterior["k"], ks, special.softmax(joint), 10_000)
    evidence = special.logsumexp(joint) - np.log(19) - special.gammaln(zoo.counts + 1).sum()
    assert posterior.attrs["log_evidence"] == pytest.approx(evidence)
    k, total = posterior["k"].values, np.cumsum(zoo.counts)
    levels = stats.gamma(2 + total[k - 1], scale=1 / (1 + k)).cdf(posterior["early"].values)
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 1e-4


def test_enumeration_beside_a_sampled_scale():
    y = np.array([0.3, 1.2, 2.9, 2.1, 3.5])
    with pm.Model() as model:
        used = pm.Bernoulli("used", 0.3)
        mean = used * pm.Normal("b", 0, 2) * np.arange(5)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)

    def mass(used):
        def joint(sigma):
            covariance = 4 * used * np.outer(range(5), range(5)) + sigma**2 * np.eye(5)
            return stats.multivariate_normal(cov=covariance).pdf(y) * stats.halfnorm(0, 2).pdf(
                sigma
            )

        return integrate.quad(joint, 0.01, 20)[0] * (0.3 if used else 0.7)

    masses = np.array([mass(0), mass(1)])
    posterior = cj.sample(4000, chains=2, model=model, random_seed=0)["posterior"]
    assert_frequencies(posterior["used"], np.arange(2), masses / masses.sum(), 4000)


def test_settings_that_make_the_data_impossible_have_no_mass():
    y, sizes = np.array([8, 9, 7]), np.arange(5, 31)
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 5, 30), 0.45, observed=y)
    masses = stats.binom(sizes[:, None], 0.45).pmf(y).prod(1)
    draws = cj.sample(3000, chains=2, model=model, random_seed=0)["posterior"]["n"]
    assert draws.min() >= 9
    assert_frequencies(draws, sizes, masses / masses.sum(), 6000)


def test_a_bound_may_depend_on_an_earlier_discrete_variable():
    with pm.Model() as model:
        second = pm.DiscreteUniform("second", pm.DiscreteUniform("first", 0, 3), 4)
        pm.Normal("y", second, 1.5, observed=2.2)
    values = np.arange(5)
    masses = np.cumsum([1 / 5, 1 / 4, 1 / 3, 1 / 2, 0]) * stats.norm(values, 1.5).pdf(2.2)
    posterior = cj.sample(3000, chains=2, model=model, random_seed=0)["posterior"]
    assert (posterior["second"] >= posterior["first"]).all()
    assert_frequencies(posterior["second"], values, masses / masses.sum(), 6000)


def test_an_operation_with_no_python_implementation_falls_back(pymc_calls):
    class CompiledOnly(Op):
        itypes = otypes = (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            raise NotImplementedError("only compiled")

    with pm.Model() as model:
        pm.Normal("y", CompiledOnly()(pm.Normal("mu")), 1, observed=0.5)
    cj.sample(model=model)
    assert len(pymc_calls) == 1


def test_tuples_as_labels():
    with pm.Model(coords={"cell": [("a", 1), ("a", 2), ("b", 1)]}) as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 3, dims="cell"), observed=[1, 2, 3], dims="cell")
    assert cj.sample(5, model=model)["posterior"]["cell"].values[2] == ("b", 1)
    assert cj.posterior(model).summary().index[0] == "rate[('a', 1)]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initvals": {"taw": 1}}, "taw"),
        ({"initvals": {"tau": -1}}, "'tau' is outside"),
        ({"draws": 1e3}, "integers"),
        ({"var_names": ["tau"], "idata_kwargs": {"log_likelihood": True}}, "effect"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(cj.InvalidInputError, match=message):
        cj.sample(model=multilevel(), **options)


def test_an_angle_near_the_seam_is_sampled_on_the_circle():
    with pm.Model() as model:
        pm.Normal("y", pm.math.cos(pm.VonMises("angle", 1.0, 0.5) - 3), 0.5, observed=1.0)

    def joint(angle):
        return stats.vonmises(0.5, 1).pdf(angle) * stats.norm(np.cos(angle - 3), 0.5).pdf(1)

    posterior = cj.sample(4000, chains=2, model=model, random_seed=0)["posterior"]
    mass, negative = (integrate.quad(joint, -np.pi, top)[0] for top in (np.pi, 0))
    error = posterior.attrs["log_evidence_error"]
    assert abs(posterior.attrs["log_evidence"] - np.log(mass)) < 5 * error
    assert_frequencies(posterior["angle"] < 0, np.array([True]), negative / mass, 4000)


def test_marginalize_keeps_the_marginal_and_its_gradient():
    reduced = cj.marginalize(multilevel())
    assert [rv.name for rv in reduced.free_RVs] == ["tau"]
    logp, gradient = reduced.compile_logp(jacobian=False), reduced.compile_dlogp(jacobian=False)
    for tau in (0.2, 1.7):
        assert logp({"tau_log__": np.log(tau)}) == pytest.approx(multilevel_joint(tau))
        slope = (
            multilevel_joint(tau * np.exp(1e-5)) - multilevel_joint(tau * np.exp(-1e-5))
        ) / 2e-5
        assert gradient({"tau_log__": np.log(tau)}) == pytest.approx(slope, rel=1e-5)
    with pytest.raises(cj.NotConjugateError, match="Nothing"):
        cj.marginalize(zoo.LOOKALIKES["sum_of_two_rates"]())


def test_a_large_remainder_goes_to_nuts_on_the_reduced_model():
    model = multilevel()
    with model:
        pm.Bernoulli(
            "z", logit_p=pt.sin(pm.Normal("b", 0.5, 1, shape=(2, zoo.N))), observed=[zoo.flips] * 2
        )
        pm.Bernoulli("w", pm.Beta("p", 2, 3), observed=zoo.flips)
    idata = cj.sample(600, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    assert idata["posterior"].attrs["method"] == "reduced model"
    assert "diverging" in idata["sample_stats"]
    expected = cj.sample(5000, model=multilevel(), random_seed=0)["posterior"]
    for name in ("tau", "effect", "mean"):
        draws = idata["posterior"][name]
        error = np.hypot(az.mcse(draws), az.mcse(expected[name]))
        assert (
            abs(draws.mean(("chain", "draw")) - expected[name].mean(("chain", "draw"))) < 5 * error
        ).all()


def test_explain_names_the_block_the_scales_and_the_remedy():
    explanation = cj.explain(zoo.COLLAPSED["crossed_scaled_after_gathering"]())
    assert "Gaussian block: u, v, mu" in repr(explanation)
    assert "to be sampled: spread, sigma" in repr(explanation)
    assert "InverseWishart" in cj.explain(zoo.LOOKALIKES["wishart_as_covariance"]())["cov"].why
    assert "through a sum" in cj.explain(zoo.LOOKALIKES["sum_of_two_rates"]())["a"].why
    assert cj.explain(zoo.EXACT["beta_bernoulli"]())["p"].why.startswith("Beta(alpha=")
    assert cj.explain(zoo.COLLAPSED["regression"](), integrate=["b"]).plan.remainder == (
        "a",
        "sigma",
    )
    with pytest.raises(cj.NotConjugateError, match="'sigma' cannot be integrated"):
        cj.explain(zoo.COLLAPSED["regression"](), integrate=["sigma"])


def test_names_stay_text_in_html():
    with pm.Model(coords={"kind": ["<b>bold</b>"]}) as model:
        pm.Beta("<img src=x>", 1, 2, dims="kind")
    for shown in (cj.explain(model), cj.posterior(model)):
        assert "<img" not in shown._repr_html_() and "<b>" not in shown._repr_html_()
        assert "&lt;img" in shown._repr_html_()
