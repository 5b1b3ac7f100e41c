"""Bambi models give the names and the predictions of their own `fit`."""

import subprocess
import sys

import arviz as az
import bambi as bmb
import numpy as np
import pytest
import xarray as xr

import conjugacy as cj
from conjugacy.routes.nuts import BY_PYMC
from tests.inference.formulas import FORMULAS, ROWS, build

QUICK_FIT = {"draws": 5, "tune": 5, "chains": 1, "backend": "FAST_COMPILE", "quiet": True}


def layout(tree):
    posterior = tree["posterior"].to_dataset().isel(chain=0, draw=0, drop=True)
    labels = {dim: list(index) for dim, index in posterior.indexes.items()}
    return {name: array.dims for name, array in posterior.items()}, labels


def distances(first, second):
    """Between means, in Monte Carlo standard errors."""
    error = np.hypot(az.mcse(first), az.mcse(second))
    gaps = abs(first.mean(("chain", "draw")) - second.mean(("chain", "draw"))) / error
    return {name: float(gap.max()) for name, gap in gaps.items()}


@pytest.mark.parametrize("options", [{}, {"omit_offsets": False, "include_response_params": True}])
def test_the_draws_are_laid_out_as_those_of_fit(options):
    model = build("gaussian")
    ours = cj.sample(20, model=model, quiet=True, **options)
    assert ours["posterior"].attrs["method"] == cj.explain(model).method == "collapsed"
    assert "plot" in str(model)  # which Bambi suggests once a model has been fitted
    theirs = model.fit(**QUICK_FIT, **options)
    assert layout(ours) == layout(theirs) and set(ours.children) == set(theirs.children)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_rounding_guards_in_bambis_links_do_not_hide_a_linear_predictor(link):
    model = bmb.Model("flip ~ x + (x|g)", ROWS, family="bernoulli", link=link)
    assert cj.explain(model).method == "latent Gaussian"


def test_predictions_are_those_of_least_squares():
    flat = {"Intercept": bmb.Prior("Flat"), "x": bmb.Prior("Flat")}
    model = bmb.Model("real ~ x", ROWS, priors=flat)
    tree = cj.sample(model=model, random_seed=1, quiet=True)
    model.predict(tree, data=ROWS[:3].assign(x=[0, 20, 30]))
    mu = tree["posterior"].to_dataset()[["mu"]]
    gap = mu.mean(("chain", "draw")) - np.polyval(np.polyfit(ROWS.x, ROWS.real, 1), [0, 20, 30])
    assert (abs(gap) < 4 * az.mcse(mu))["mu"].all()


def test_the_log_likelihood_is_bambis_own():
    model = build("gaussian")
    tree = cj.sample(20, model=model, idata_kwargs={"log_likelihood": True}, quiet=True)
    theirs = model.compute_log_likelihood(tree, inplace=False)
    later = cj.compute_log_likelihood(theirs, model, extend_inferencedata=False)
    for ours in (tree["log_likelihood"], later):
        xr.testing.assert_allclose(ours["real"], theirs["log_likelihood"]["real"])


def test_check_and_loo_read_draws_in_bambis_form():
    model = build("gaussian")
    tree = cj.sample(model=model, random_seed=1, quiet=True)
    model.compute_log_likelihood(tree)
    assert cj.loo(tree, model).elpd == pytest.approx(az.loo(tree).elpd, abs=0.2)
    model.predict(tree, data=ROWS[:3])
    assert cj.check(tree, model).verdict == "passed"
    tree["posterior"]["Intercept"] = tree["posterior"]["Intercept"] + 1
    assert cj.check(tree, model).verdict == "failed"


def test_chosen_variables_still_have_the_formulas_intercept():
    model = build("gaussian")
    some = cj.sample(20, model=model, var_names=["Intercept", "mu"], random_seed=1)["posterior"]
    whole = cj.sample(20, model=model, random_seed=1)["posterior"]
    assert list(some.data_vars) == ["Intercept", "mu"]
    xr.testing.assert_equal(some["Intercept"], whole["Intercept"])


def test_pymcs_own_draws_are_converted_too():
    tree = cj.sample(model=build("t"), integrate=[], **QUICK_FIT)
    attrs = tree["posterior"].attrs
    assert (attrs["method"], attrs["modeling_interface"]) == ("pm.sample", "bambi")


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_inner_model_is_told_from_the_formula():
    model = build("gaussian")
    tree = cj.sample(5, model=model)
    with pytest.warns(UserWarning, match="Pass the bambi.Model itself"):
        cj.sample(5, model=model.backend.model)
    with pytest.raises(cj.InvalidInputError, match=r"Pass the bambi\.Model itself"):
        cj.compute_log_likelihood(tree, model.backend.model)
    plain = bmb.Model("real ~ x", ROWS, center_predictors=False)
    plain.build()
    assert "mu" in cj.sample(5, model=plain.backend.model)["posterior"]


def test_what_bambi_cannot_convert_is_refused():
    model = build("gaussian")
    for call in (
        lambda: cj.sample(model=model, data={"real": [1.0]}),
        lambda: cj.sample(model=model, return_inferencedata=False),
        lambda: cj.posterior(model),
        lambda: cj.marginalize(model),
    ):
        with pytest.raises(cj.InvalidInputError, match="Bambi"):
            call()


def test_bambi_is_not_imported_for_other_models():
    script = (
        "import sys, pymc as pm, conjugacy as cj\n"
        "with pm.Model(): pm.Normal('x'); cj.sample(5); cj.explain()\n"
        "sys.exit('bambi' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.long
@pytest.mark.parametrize("family", FORMULAS)
def test_each_family_agrees_with_fit(family):
    model, options = build(family), {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
    ours = cj.sample(model=model, **options)
    assert ours["posterior"].attrs["method"] not in BY_PYMC
    theirs = model.fit(inference_method="nutpie", target_accept=0.95, **options)
    assert layout(ours) == layout(theirs)
    for tree in (ours, theirs):
        model.predict(tree, data=ROWS[:4].assign(x=[15, 19, 21, 25]))
    gaps = distances(*(tree["posterior"].to_dataset() for tree in (ours, theirs)))
    assert max(gaps.values()) < 4.5, gaps
