"""Users' names and labels, however odd, and every argument of `pm.sample`."""

import inspect

import pymc as pm
import pytest
from pymc.step_methods import STEP_METHODS

import conjugacy as cj


def counts(coords, dim):
    with pm.Model(coords=coords) as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, dims=dim), observed=[1, 90], dims=dim)
    return model


def test_a_slash_in_a_dimension_is_stored_as_an_underscore():
    model = counts({"a/b": ["x", "y"], "a_b": [1, 2, 3]}, "a/b")
    by_pymc = cj.sample(5, tune=5, chains=1, model=model, integrate=[], backend="FAST_COMPILE")
    for tree in (cj.sample(20, model=model), cj.posterior(model).sample(20), by_pymc):
        assert tree["posterior"]["rate"].dims[2:] == tree["observed_data"]["y"].dims == ("a_b_",)
        assert tree["observed_data"]["y"].sel(a_b_="y") == 90
    assert list(model.coords) == ["a/b", "a_b"]


def test_control_characters_in_labels_do_not_reach_the_terminal():
    text = repr(cj.posterior(counts({"shop": ["a\nb", "\x1b[2Jc\x9b"]}, "shop")))
    assert len(text.splitlines()) == 4 and text.replace("\n", "").isprintable()
    assert "rate[a b]" in text


def test_every_argument_of_pymcs_sample_is_taken():
    model = counts({"shop": ["a", "b"]}, "shop")
    parameters = inspect.signature(pm.sample).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    options = {step.name: {} for step in STEP_METHODS} | {"target_accept": 0.9, "max_treedepth": 9}
    tree = cj.sample(**defaults | options | {"model": model})
    assert tree["posterior"].attrs["method"] == "closed form"
    with pytest.raises(TypeError, match="tuning"):
        cj.sample(model=model, tuning=10)
