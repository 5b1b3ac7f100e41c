"""What the planner integrates out, and which variables it expects to give many modes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import conjugacy as cj
from conjugacy.graph.factorize import factorize
from conjugacy.graph.model import ModelGraph
from conjugacy.model.plan import make_plan
from conjugacy.model.roughness import rough_variables

X = np.linspace(1, 2, 6)


def planned(model, integrate=None):
    structure = factorize(ModelGraph(model))
    return make_plan(structure.variables, structure.factors, integrate)


def test_blocks_come_in_the_order_of_integration():
    with pm.Model() as model:
        pm.Bernoulli("z", pm.Beta("p", 2, 3), observed=[0, 1])
        tau = pm.Gamma("tau", 2, 1)
        pm.Normal("y", pm.Normal("mu", 0, tau=2 * tau), tau=tau, observed=X)
    blocks = [(b.names, b.description, b.after_gaussian) for b in planned(model).blocks]
    assert blocks == [
        (("mu",), "jointly Normal", False),
        (("tau",), "Gamma", True),
        (("p",), "Beta", False),
    ]


def test_of_two_variables_in_a_product_the_larger_is_integrated_out():
    with pm.Model() as model:
        pm.Poisson(
            "y", pm.Gamma("all", 2, 1) * pm.Gamma("each", 2, 1, shape=6), observed=np.ones(6)
        )
    assert planned(model).remainder == ("all",)
    assert planned(model, ["all"]).remainder == ("each",)
    with pytest.raises(cj.NotConjugateError, match="only given"):
        planned(model, ["all", "each"])


@pytest.mark.parametrize(
    ("mean", "rough"),
    [
        (lambda: pm.HalfNormal("t") * pm.Normal("raw", shape=6), False),
        (lambda: pt.exp(pm.Normal("t")) * pm.Normal("raw", shape=6), False),
        (lambda: pm.LogNormal("t") * X, False),
        (lambda: pt.sin(pm.LogNormal("t") * X), True),
        (lambda: pm.Normal("t") ** 2, True),
        (lambda: pm.Normal("t") * pm.Normal("raw", shape=6), True),
        (lambda: pt.exp(-((X - pm.Uniform("t", 0, 3)) ** 2)), True),
        (lambda: pm.Cauchy("t", 0, 1), True),
        (lambda: 1.0 * (pm.Uniform("t", 0, 3) < X), True),
    ],
)
def test_roughness(mean, rough):
    with pm.Model() as model:
        pm.Normal("y", mean(), pm.HalfNormal("sigma"), observed=X)
    structure = factorize(ModelGraph(model))
    found = rough_variables(structure.variables, structure.factors)
    assert ("t" in found) == rough and "sigma" not in found
