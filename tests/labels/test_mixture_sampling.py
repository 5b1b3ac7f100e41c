"""What a user sees of a sampled mixture: labellings, memberships, densities and bad input."""

import logging
import tracemalloc

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import softmax

import conjugacy as cj
from conjugacy.labels import moves, population


def clusters(rows, centres=(0.0, 5.0), seed=0):
    rng = np.random.default_rng(seed)
    return np.resize([*centres, centres[0]], rows) + rng.normal(size=rows)


def normal_mixture(y, count=2, concentration=2.0, centre=1.0, spread=10.0, conjugate=True):
    with pm.Model(coords={"kind": list("abcdef"[:count])}) as model:
        w = pm.Dirichlet("w", np.full(count, concentration), dims="kind")
        mu = pm.Normal("mu", centre, spread, dims="kind")
        if conjugate:
            sigma = pm.Deterministic("sigma", pm.InverseGamma("variance", 3, 2, dims="kind") ** 0.5)
        else:
            sigma = pm.HalfNormal("sigma", 3, dims="kind")
        pm.NormalMixture("y", w, mu, sigma, observed=y)
    return model


def sample(model, draws=500, **options):
    return cj.sample(draws, chains=2, model=model, random_seed=3, quiet=True, **options)


def close(draws, expected, errors=4.5):
    draws = np.asarray(draws, float)
    size = az.ess(draws, chain_axis=0, draw_axis=1, method="mean")
    return (np.abs(draws.mean((0, 1)) - expected) < errors * draws.std((0, 1)) / size**0.5).all()


@pytest.fixture(scope="module")
def labelled():
    y = clusters(300, (4.0, -1.0, 9.0))
    with pm.Model(coords={"row": np.arange(300) + 10, "kind": list("abc")}) as model:
        w = pm.Dirichlet("w", np.full(3, 2.0), dims="kind")
        mu = pm.Normal("mu", 1, 10, dims="kind")
        z = pm.Categorical("z", w, dims="row")
        pm.Normal("y", pm.Deterministic("fitted", mu[z]), 1, observed=y, dims="row")
        pm.NormalMixture("next", w, mu, 1)
    return y, model, sample(model)


def test_labels_and_parameters_come_in_one_labelling(labelled):
    y, _, idata = labelled
    posterior = idata["posterior"]
    mu, z = posterior["mu"].values, posterior["z"].values
    assert posterior.attrs["relabelled"] == 1 and posterior["z"].dims[-1] == "row"
    assert (np.diff(mu) > 0).all() and z.dtype.kind == "i"
    np.testing.assert_array_equal(posterior["fitted"], np.take_along_axis(mu, z, -1))
    assert np.abs(posterior["fitted"].mean(("chain", "draw")) - y).max() < 4


def test_a_mixture_with_no_data_is_drawn_forward(labelled):
    posterior = labelled[2]["posterior"]
    assert close(posterior["next"] - (posterior["w"] * posterior["mu"]).sum("kind"), 0)
    assert close(posterior["next"] < 1.5, float(posterior["w"][..., 0].mean()))


def test_memberships_of_old_and_new_rows(labelled):
    y, model, idata = labelled
    w, mu = (idata["posterior"][name].values.reshape(-1, 1, 3) for name in ("w", "mu"))

    def expected(rows):
        return softmax(np.log(w) + stats.norm.logpdf(rows[:, None], mu), axis=-1).mean(0)

    old, new = cj.memberships(idata, model), np.array([1.5, 6.5, 1000.0])
    assert old.dims == ("row", "kind") and old["row"][0] == 10 and old["kind"][2] == "c"
    np.testing.assert_allclose(old, expected(y), atol=1e-9)
    np.testing.assert_allclose(cj.memberships(idata, model, {"y": new}), expected(new), atol=1e-9)
    drawn = (idata["posterior"]["z"].values[..., None] == np.arange(3)).mean((0, 1))
    assert np.abs(drawn - old.values).max() < 4.5 * 0.5 / np.sqrt(1000)


def test_the_predictive_density_integrates_to_one(labelled):
    _, model, idata = labelled
    line = np.linspace(-12, 20, 801)
    density = np.exp(cj.predictive_logpdf(idata, model, line))
    assert np.trapezoid(density, line) == pytest.approx(1, abs=1e-6)


def test_zero_inflation_has_a_mass_function_and_a_sure_membership():
    rng = np.random.default_rng(0)
    counts = rng.poisson(3, 400) * (rng.random(400) < 0.7)
    with pm.Model() as model:
        psi, rate = pm.Beta("psi", 3, 2), pm.Gamma("rate", 2, 1)
        pm.ZeroInflatedPoisson("y", psi, rate, observed=pm.Data("counts", counts))
    idata = sample(model)
    psi, rate = np.meshgrid(np.linspace(0.4, 0.95, 200), np.linspace(2, 4, 200))
    zeros, positive = (counts == 0).sum(), counts[counts > 0]
    log_mass = zeros * np.log(1 - psi + psi * np.exp(-rate)) + len(positive) * (np.log(psi) - rate)
    log_mass += (positive.sum() + 1) * np.log(rate) - rate + stats.beta.logpdf(psi, 3, 2)
    for name, values in (("psi", psi), ("rate", rate)):
        assert close(idata["posterior"][name], (softmax(log_mass) * values).sum())
    new = {"counts": np.arange(60)}
    assert np.exp(cj.predictive_logpdf(idata, model, new)).sum() == pytest.approx(1)
    assert (cj.memberships(idata, model, new)[1:, 0] == 0).all()


def test_regressions_take_new_covariates():
    x = np.random.default_rng(1).normal(size=200)
    y = np.resize([2.0, -1.0], 200) * x + 0.3 * clusters(200, (0.0,))
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("p", 2, 2), shape=200)
        slope = pm.Normal("slope", 0.5, 3, shape=2)
        pm.Normal("y", slope[z] * pm.Data("x", x), 0.3, observed=y)
    idata = sample(model)
    np.testing.assert_allclose(
        idata["posterior"]["slope"].mean(("chain", "draw")), [-1, 2], atol=0.15
    )
    found = cj.memberships(idata, model, {"x": [2.0, -2.0, 2.0], "y": [4.0, 2.0, -2.0]})
    np.testing.assert_allclose(found[:, 1], [1, 0, 0], atol=1e-6)
    with pytest.raises(cj.InvalidInputError, match="do not match"):
        cj.memberships(idata, model, {"y": [4.0, 2.0, -2.0]})


def test_memberships_name_what_is_missing(labelled):
    _, model, idata = labelled
    with pytest.raises(cj.InvalidInputError, match="lack 'w'"):
        cj.memberships(idata["posterior"].to_dataset()[["mu"]], model)
    with pytest.raises(cj.InvalidInputError, match="finite"):
        cj.memberships(idata, model, [np.nan])
    with pm.Model() as plain, pytest.raises(cj.NotConjugateError, match="no finite mixture"):
        pm.Normal("y", pm.Normal("mu"), observed=[1.0])
        cj.memberships(idata, plain)


def test_unequal_priors_share_the_mass_among_numberings():
    y, centres = clusters(3000, (0.0, 30.0)), np.array([14.0, 16.0])
    posterior = sample(normal_mixture(y, centre=centres, spread=8.0))["posterior"]
    found = np.array([y[y < 15].mean(), y[y > 15].mean()])
    odds = [stats.norm.logpdf(each, centres, 8).sum() for each in (found, found[::-1])]
    assert posterior.attrs["relabelled"] == 0
    assert close(posterior["mu"][..., 0] < 15, softmax(odds)[0])


def test_many_separate_components_are_all_found():
    centres = 7.0 * np.arange(6)
    mu = sample(normal_mixture(clusters(1400, centres), 6, spread=30.0))["posterior"]["mu"]
    assert np.abs(mu - centres).max() < 0.5


def test_a_seed_fixes_the_draws_whatever_the_cores():
    model = normal_mixture(clusters(20))
    first, second = (sample(model, 100, cores=cores)["posterior"]["mu"] for cores in (1, 2))
    np.testing.assert_array_equal(first, second)


def test_labels_that_are_left_out_are_never_held():
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", [2.0, 2.0]), shape=100_000)
        pm.Normal("y", pm.Normal("mu", 1, 10, shape=2)[z], 1, observed=clusters(100_000))
    tracemalloc.start()
    idata = sample(model, var_names=["w", "mu"])
    cj.memberships(idata, model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100_000 * 1000 / 8


def test_known_components_give_exact_labels_and_evidence():
    y = np.array([0.5, 2.2, 3.0])
    with pm.Model() as model:
        z = pm.Categorical("z", [0.3, 0.7], shape=3)
        pm.Normal("y", pt.as_tensor([0.0, 3.0])[z], 1.5, observed=y)
    posterior, joint = (
        sample(model)["posterior"],
        [0.3, 0.7] * stats.norm.pdf(y[:, None], [0, 3], 1.5),
    )
    assert posterior.attrs["log_evidence"] == pytest.approx(np.log(joint.sum(1)).sum())
    assert close(posterior["z"], joint[:, 1] / joint.sum(1))


@pytest.mark.parametrize(
    ("y", "options"),
    [
        pytest.param(clusters(60), {"count": 4, "concentration": 0.001}, id="empty components"),
        pytest.param([1.0, 3.0], {"count": 5}, id="more components than rows"),
        pytest.param(np.ones(30), {}, id="a constant column"),
        pytest.param(np.repeat([0.0, 5.0], 20), {}, id="duplicate rows"),
        pytest.param(clusters(200).astype(np.float32), {"conjugate": False}, id="float32"),
    ],
)
def test_awkward_data_are_sampled(y, options):
    model = normal_mixture(y, **options)
    idata = sample(model, 1000)  # in a few hundred independent draws, R-hat often passes 1.01
    assert "not_converged" not in idata["posterior"].attrs
    assert all(np.isfinite(array).all() for array in idata["posterior"].data_vars.values())
    np.testing.assert_allclose(cj.memberships(idata, model).sum("kind"), 1)


def test_a_far_point_has_a_component_to_itself():
    posterior = sample(normal_mixture(np.r_[clusters(90), 1000], 3, spread=1e3))["posterior"]
    assert close(posterior["mu"][..., 2], 1000) and close(posterior["w"][..., 2], 3 / 97)


@pytest.mark.parametrize("rows", [12, 300])
def test_data_near_a_billion_only_shift_the_means(rows):
    y = clusters(rows)
    near, far = (sample(normal_mixture(y + s, centre=1 + s))["posterior"] for s in (0, 1e9))
    assert close(np.sort(far["mu"] - 1e9) - np.sort(near["mu"])[:, ::-1], 0)
    assert close(np.sort(far["sigma"]) - np.sort(near["sigma"])[:, ::-1], 0)


@pytest.mark.parametrize("y", [np.ones(30), np.repeat([0.0, 5.0], 20)])
def test_a_scale_that_can_vanish_on_identical_rows_is_refused(y):
    with pytest.raises(cj.ImproperError, match="identical rows"):
        sample(normal_mixture(y, conjugate=False))


def test_a_flat_prior_on_the_components_is_refused():
    with pm.Model() as model:
        pm.NormalMixture("y", [0.5, 0.5], pm.Flat("mu", shape=2), 1, observed=clusters(30))
    with pytest.raises(cj.ImproperError, match="'mu'"):
        sample(model)


def test_a_row_that_no_component_can_produce_is_named():
    with pm.Model() as model:
        rates = pm.Gamma("rate", 2, 1, shape=2)
        pm.Mixture("y", [0.5, 0.5], pm.Poisson.dist(rates), observed=[1, -2, 3])
    with pytest.raises(cj.InvalidInputError, match="'y'"):
        sample(model)


def test_walkers_that_disagree_say_so(monkeypatch, caplog):
    """Without swaps, components with different priors never trade places."""
    monkeypatch.setattr(moves.Swap, "__call__", lambda *_: 0.0)
    monkeypatch.setattr(population, "MAX_FITTED_DIMENSION", 0)
    monkeypatch.setattr(population, "BUDGET", 0.5)
    monkeypatch.setattr(population, "LEAST_STEPS", 100)
    model = normal_mixture(clusters(30, (0.0, 30.0)), centre=np.array([14.0, 16.0]))
    with caplog.at_level(logging.WARNING):
        idata = sample(model)
    assert "has not converged" in caplog.text
    assert "disagree" in idata["posterior"].attrs["not_converged"]
    assert az.rhat(idata)["mu"].max() > 1.05
