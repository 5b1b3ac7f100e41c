import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from conjugacy.algebra.expressions import Points
from conjugacy.graph.binding import Binding
from conjugacy.graph.kernels import Kernel
from conjugacy.graph.model import ModelGraph
from tests.oracle import SLOW_AND_SURE

cov = pm.gp.cov
RNG = np.random.default_rng(0)
X, MANY = RNG.uniform(0, 3, (7, 2)), RNG.uniform(0, 1, (7, 10))
LABELS = np.arange(7)[:, None] % 2

# Each takes a scalar and a pair of positive unknowns.
KERNELS = {
    "one length": lambda a, b: a**2 * cov.Matern32(2, b[0])(X),
    "a length each": lambda a, b: (cov.ExpQuad(2, ls_inv=b) + cov.WhiteNoise(a) + 2.0)(X),
    "many dimensions": lambda a, b: (cov.ExpQuad(10, a) * cov.Matern52(10, pt.tile(b, 5)))(MANY),
    "periodic": lambda a, b: (cov.Periodic(2, b, a) * cov.RatQuad(2, a, 1.5, active_dims=[1]))(X),
    "linear": lambda a, b: (cov.Polynomial(2, b, 2, a) + cov.Linear(2, a) + cov.Constant(a))(X),
    "integers": lambda a, b: (cov.ExpQuad(1, a) ** b[1] + cov.Cosine(1, 3))(np.arange(7)[:, None]),
    "unknown inputs": lambda a, b: cov.ExpQuad(2, a)(pt.tanh(X * b)),
    "scaled": lambda a, b: cov.ScaledCov(2, cov.ExpQuad(2, a), lambda x, c: x @ c, b)(X),
    "gibbs": lambda a, b: cov.Gibbs(1, lambda x, c: c + x**2, a)(X[:, :1]),
    "coregion": lambda a, b: cov.Coregion(1, W=b[:, None], kappa=a * pt.ones(2))(LABELS),
    "noise by row": lambda a, b: pt.diag(pt.exp(X @ b)) + pt.switch(LABELS == LABELS.T, a, 0),
    "data": lambda a, b: a * cov.ExpQuad(2, b)(pm.Data("x", X)),
    "autoregressive": lambda a, b: (1 / (1 + a)) ** abs(np.subtract.outer(*[np.arange(7)] * 2)),
}


def evaluated(build, size=7):
    with pm.Model() as model:
        a, b = pm.HalfNormal("a"), pm.HalfNormal("b", shape=2)
        matrix = pm.Deterministic("matrix", build(a, b))
    data, rng = Binding(ModelGraph(model)), np.random.default_rng(1)
    values = {"a": rng.uniform(0.5, 2, 4), "b": rng.uniform(0.5, 2, (2, 4))}
    kernel = Kernel(matrix, data, size)
    exact = pytensor.function([a, b], matrix, mode=SLOW_AND_SURE, on_unused_input="ignore")
    expected = [exact(values["a"][i], values["b"][:, i]) for i in (1, 2)]
    return kernel, kernel(Points(data, values), slice(1, 3)), np.array(expected)


@pytest.mark.parametrize("name", KERNELS)
def test_entries_are_those_of_pytensor(name):
    _, ours, expected = evaluated(KERNELS[name])
    np.testing.assert_allclose(ours, expected, rtol=1e-10, atol=1e-12)


def test_a_grid_has_one_entry_for_each_distance():
    days = np.arange(60.0)[:, None]
    kernel, ours, expected = evaluated(lambda a, b: a * cov.Matern52(1, b[0])(days), 60)
    assert [part.size for part in kernel._parts] == [1, 59]
    np.testing.assert_allclose(ours, expected, atol=1e-10)


def test_inputs_far_from_zero_keep_their_digits():
    days = np.arange(7.0)[:, None]
    _, near, _ = evaluated(lambda a, b: cov.ExpQuad(1, a)(days))
    _, far, _ = evaluated(lambda a, b: cov.ExpQuad(1, a)(days + 1.7e9))
    np.testing.assert_array_equal(near, far)
