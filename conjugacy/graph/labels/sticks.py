"""Recognise stick-breaking weights, whether PyMC's own or built by hand from Beta variables."""

import numpy as np
import pytensor.scalar as scalars
import pytensor.tensor as pt
from pymc.distributions.multivariate import StickBreakingWeightsRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import math
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.random import basic

from conjugacy.algebra.expressions import Points
from conjugacy.graph import interpreter
from conjugacy.graph.labels.structure import FiniteMixture, Sticks
from conjugacy.graph.model import ModelGraph, is_scalar_op, unwrap

_ARITHMETIC = (scalars.Add, scalars.Sub, scalars.Mul, scalars.TrueDiv, scalars.Neg)
_ARITHMETIC += (scalars.Exp, scalars.Log, scalars.Log1p, scalars.Reciprocal)  # type: ignore[assignment]


def _is_analytic(graph: ModelGraph, weights: Variable, sticks: Variable) -> bool:
    """Whether the weights are an analytic function of the sticks, with no cases or kinks."""

    def smooth(variable: Variable) -> bool:
        node = variable.owner
        if (moved := interpreter.moved_inputs(node)) is not None:
            steering = [v for position, v in enumerate(node.inputs) if position not in moved]
            return is_scalar_op(variable, scalars.Second) or not any(map(graph.unknowns, steering))
        op = getattr(node.op, "core_op", node.op)
        whole = isinstance(op, CumOp | math.Sum | math.Prod | math.Dot)
        return whole or unwrap(variable) is not variable or is_scalar_op(variable, _ARITHMETIC)

    between = (v for v in ancestors([weights], blockers=[sticks]) if v is not sticks)
    return all(smooth(variable) for variable in between if graph.unknowns(variable))


def find_sticks(mixture: FiniteMixture) -> Sticks | None:
    """The sticks, if they alone make the weights, and nothing but the weights reads them.

    Two analytic functions that agree at arbitrary points are the same function. So the model's
    weights are held against each usual formula at a few such points.
    """
    data, graph, count = mixture.data, mixture.data.graph, mixture.count
    if len(mixture.weighing) != 1 or mixture.transitions is not None:
        return None
    [name] = mixture.weighing
    rv, shape = unwrap(graph.free[name]), data.shape(name)
    whole = type(rv.owner.op) is StickBreakingWeightsRV
    if not (whole or type(rv.owner.op) is basic.BetaRV) or shape not in ((count,), (count - 1,)):
        return None
    readers = [
        n for n in [*graph.free, *graph.observed] if n not in (*mixture.names, *mixture.forward)
    ]
    read = [*map(graph.parents, readers), *map(graph.dependencies, graph.potentials.values())]
    if any(name in each for each in [*read, mixture.emitting]) or shape == (1,):
        return None
    analytic = _is_analytic(graph, mixture.weights, graph.free[name])
    if not analytic or mixture.links.variables[name].restriction:
        return None
    sticks = np.random.default_rng(0).uniform(0.3, 1.7, (*shape, 3)) / count
    found = data.evaluate(mixture.weights, Points(data, {name: sticks}))
    left = np.cumprod(np.r_[np.ones((1, 3)), 1 - sticks], axis=0)
    broken = sticks * left[:-1]
    a, b = rv.owner.op.dist_params(rv.owner)
    candidates = [
        (Sticks(name, a, b, "rest"), np.r_[broken[: count - 1], left[count - 1 : count]]),
        (Sticks(name, a, b, "normalised"), broken / broken.sum(0)),
        (Sticks(name, a, b, "dropped"), broken),
    ]
    if whole:
        candidates = [(Sticks(name, pt.constant(1.0), a, "weights"), sticks)]
    for candidate, weights in candidates:
        if found.size == weights.size and np.allclose(
            found.reshape(weights.shape), weights, 1e-10, 0
        ):
            return candidate
    return None
