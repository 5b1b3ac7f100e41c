"""One decision serves `sample` and `explain`, and a route that gives way passes on its reason."""

import logging
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import conjugacy as cj
from conjugacy.inference.inputs import bind
from conjugacy.routes import choice
from conjugacy.routes.collapsed import CollapsedRoute
from conjugacy.routes.interface import Account, Declined
from tests import zoo


@pytest.fixture(autouse=True)
def instant_pymc(monkeypatch):
    monkeypatch.setattr(
        pm, "sample", lambda **_: xr.DataTree.from_dict({"posterior": xr.Dataset()})
    )


def logistic(rows):
    x = np.random.default_rng(0).normal(size=(rows, 4))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=4), observed=np.arange(rows) % 2)
    return model


def unbounded_count():
    with pm.Model() as model:
        pm.Normal("y", pm.Poisson("n", 3), observed=2.5)
    return model


def small_curve():
    time = np.linspace(0, 3, 30)
    with pm.Model() as model:
        rates, heights = (
            pm.LogNormal("rates", [-1, 0, 1], 0.3),
            pm.LogNormal("heights", 0, 0.3, shape=3),
        )
        pm.Gamma(
            "y", 20, 20 / (pm.math.exp(-time[:, None] * rates) @ heights), observed=3 / (1 + time)
        )
    return model


MODELS = {
    "closed form": zoo.EXACT["beta_bernoulli"],
    "collapsed": small_curve,
    "latent Gaussian": lambda: logistic(2000),
    "pm.sample": unbounded_count,
}


@pytest.mark.parametrize("method", MODELS)
def test_explain_names_the_route_that_runs(method):
    model = MODELS[method]()
    posterior = cj.sample(100, model=model, random_seed=0, quiet=True)["posterior"]
    assert cj.explain(model).method == posterior.attrs["method"] == method


def test_routes_are_tried_cheapest_first_and_end_in_pymc():
    routes = choice.decide(bind(logistic(500)).data).routes
    assert [route.method for route in routes] == ["latent Gaussian", "collapsed", "pm.sample"]
    assert [route.cost for route in routes] == sorted(route.cost for route in routes)


def quitter(doubt):
    @dataclass
    class Quitter:
        method = "quitter"
        cost = 1e-9

        @classmethod
        def propose(cls, problem):
            return cls()

        def explain(self):
            return Account("It will give up.", {})

        def sample(self, request):
            return Declined("it gave up", doubt)

    return Quitter


def test_a_route_is_one_line_in_the_list_and_may_give_way(monkeypatch):
    monkeypatch.setattr(choice, "ROUTES", (quitter("there may be modes"), CollapsedRoute))
    model = zoo.COLLAPSED["regression"]()
    assert cj.explain(model).method == "quitter"
    attrs = cj.sample(model=model, random_seed=0)["posterior"].attrs
    assert attrs["method"] == "collapsed" and "not_converged" not in attrs


def test_a_doubt_that_nuts_would_share_reaches_the_user(monkeypatch, caplog):
    monkeypatch.setattr(choice, "ROUTES", (quitter("there may be modes"),))
    with caplog.at_level(logging.INFO, "conjugacy"):
        attrs = cj.sample(model=zoo.COLLAPSED["regression"]())["posterior"].attrs
    assert attrs["method"] == "pm.sample" and attrs["not_converged"] == "there may be modes"
    assert "because it gave up" in caplog.text and "there may be modes" in caplog.text
