"""The priors that skip PyMC's rewrites have the density that those give, far into the tails."""

import numpy as np
import pymc as pm
import pytest

from conjugacy.algebra.expressions import Points
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.graph.root_priors import root_log_density
from tests.oracle import ROUNDING, SLOW_AND_SURE

PRIORS = {
    "Normal": {"mu": 1.5, "sigma": 2.5},
    "HalfNormal": {"sigma": [2.5, 0.1]},
    "LogNormal": {"mu": 1.5, "sigma": 90.1},
    "Laplace": {"mu": 1.5, "b": 2.5},
    "Cauchy": {"alpha": 1.5, "beta": 2.5},
    "HalfCauchy": {"beta": 2.5},
    "StudentT": {"nu": 3.1, "mu": 1.5, "sigma": 2.5},
    "HalfStudentT": {"nu": 3.1, "sigma": 2.5},
    "Exponential": {"lam": 2.5},
    "Gamma": {"alpha": 0.001, "beta": 0.001},
    "InverseGamma": {"alpha": 0.001, "beta": 0.001},
    "Uniform": {"lower": -1.5, "upper": 2.5},
}


def density(model, values):
    graph = ModelGraph(model)
    data, key = Binding(graph), graph.value_variables["x"].name
    return data.evaluate(root_log_density(graph, "x", True), Points(data, {key: values}))


@pytest.mark.parametrize("name", PRIORS)
def test_the_density_is_pymcs(name):
    with pm.Model() as model:
        getattr(pm, name)("x", shape=2, **{k: np.array(v) for k, v in PRIORS[name].items()})
    [theirs], [value] = model.logp(jacobian=False, sum=False), model.value_vars
    values = np.array([[-300, -30, -0.4, 1.1], [300, 30, 2.2, 0]])
    expected = [theirs.eval({value: at}, mode=SLOW_AND_SURE) for at in values.T]
    np.testing.assert_allclose(density(model, values).T, expected, rtol=1e-12, atol=ROUNDING)


def test_a_vague_gamma_goes_on_where_its_value_underflows():
    with pm.Model() as model:
        pm.Gamma("x", 0.001, 0.001)
    assert np.diff(density(model, np.array([-2000.0, -1000]))) == pytest.approx(-999)


def test_a_prior_with_a_parent_or_a_sigmoid_is_left_to_the_rewrites():
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        pm.Normal("child", 0, scale), pm.Beta("share", 2, 2)
        bounds = pm.distributions.transforms.Interval(bounds_fn=lambda *_: (0.0, scale))
        pm.Uniform("cut", 0, 9, default_transform=bounds)
    graph = ModelGraph(model)
    assert [name for name in graph.free if root_log_density(graph, name, True) is not None] == [
        "scale"
    ]
