"""The pointwise log densities, held against PyMC's own evaluation."""

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats

import conjugacy as cj
from tests import zoo
from tests.oracle import ROUNDING

SIMPLE = {"mode": pytensor.compile.Mode(linker="py", optimizer="fast_compile")}
MODELS = zoo.EXACT | zoo.COLLAPSED


def rates():
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="site")
        pm.Poisson("y", rate[pm.Data("site_of", [0, 1, 1])], observed=pm.Data("n", [3, 0, 7]))
        pm.Normal("unused", rate.sum())
    return model


@pytest.mark.parametrize("name", list(MODELS)[::3])
def test_both_groups_equal_pymcs(name):
    model = MODELS[name]()
    wanted = {"log_likelihood": True, "log_prior": True}
    tree = cj.sample(3, chains=2, model=model, idata_kwargs=wanted, random_seed=1, quiet=True)
    options = {"model": model, "extend_inferencedata": False, "progressbar": False}
    for group, compute in zip(
        wanted, (pm.compute_log_likelihood, pm.stats.compute_log_prior), strict=True
    ):
        theirs = compute(tree, compile_kwargs=SIMPLE, **options)
        xr.testing.assert_allclose(tree[group].to_dataset(), theirs, rtol=1e-6, atol=ROUNDING)


def test_nothing_is_compiled_and_any_order_of_labels_is_read(monkeypatch):
    model = rates()
    tree = cj.sample(20, model=model, var_names=["rate"], quiet=True).sel(draw=slice(5, None))
    rate = tree["posterior"]["rate"].values
    tree["posterior"] = tree["posterior"].to_dataset().isel(site=[1, 0]).transpose("site", ...)
    monkeypatch.delattr(pytensor, "function")
    assert cj.compute_log_likelihood(tree, model) is tree
    found = tree["log_likelihood"]["y"]
    np.testing.assert_allclose(found, stats.poisson(rate[..., [0, 1, 1]]).logpmf([3, 0, 7]))
    assert found["draw"][0] == 5


def test_other_rows_have_their_own_log_likelihood_and_statistics_have_none():
    rows, options = {"site_of": [1, 0], "n": [2, 9]}, {"idata_kwargs": {"log_likelihood": True}}
    tree = cj.sample(5, model=rates(), data=rows, **options)
    expected = stats.poisson(tree["posterior"]["rate"].values[..., [1, 0]]).logpmf([2, 9])
    np.testing.assert_allclose(tree["log_likelihood"]["y"], expected)
    with pytest.raises(cj.InvalidInputError, match="only their statistics"):
        cj.sample(5, model=rates(), data=cj.summarize(rates(), rows), **options)


def test_draws_that_do_not_fit_are_refused():
    model = rates()
    tree = cj.sample(5, model=model)
    for draws, names, message in [
        (tree.isel(site=[0]), None, "another model"),
        (cj.sample(5, model=model, var_names="unused"), None, "lack"),
        (tree, "rate", "not among the observed"),
        (np.ones(3), None, "DataTree"),
    ]:
        with pytest.raises(cj.InvalidInputError, match=message):
            cj.compute_log_likelihood(draws, model, var_names=names)


def test_every_route_counts_its_divergences():
    with pm.Model() as discrete:
        pm.Poisson("y", pm.Poisson("k", 3) + 1, observed=[2])
    options = {"draws": 5, "tune": 5, "chains": 2, "cores": 1, "quiet": True}
    for tree in (
        cj.posterior(rates()).sample(5, chains=2),
        cj.sample(model=rates(), **options),
        cj.sample(model=next(iter(zoo.COLLAPSED.values()))(), **options),
        cj.sample(model=discrete, backend="FAST_COMPILE", **options),
    ):
        diverging = tree["sample_stats"]["diverging"]
        assert diverging.shape == (2, 5) and diverging.dtype == bool and not diverging.any()
