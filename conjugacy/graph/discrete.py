"""The values that a discrete free variable can take, where they are few and fixed."""

import numpy as np
from pymc.distributions.discrete import DiscreteUniformRV
from pytensor.tensor.random import basic

from conjugacy.graph.binding import Binding
from conjugacy.graph.model import unwrap


def discrete_bounds(data: Binding, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Each element's least and greatest value, or None if they are not fixed and finite."""
    graph, rv = data.graph, unwrap(data.graph.free[name])
    op, shape = rv.owner.op, data.shape(name)
    ends: list[int | np.ndarray]
    if type(op) is basic.BernoulliRV:
        ends = [0, 1]
    elif type(op) is basic.CategoricalRV:
        ends = [0, data.evaluate(op.dist_params(rv.owner)[0], data.probe).shape[-2] - 1]
    elif type(op) in (DiscreteUniformRV, basic.BinomialRV, basic.BetaBinomialRV):
        limits = op.dist_params(rv.owner)[: 2 if type(op) is DiscreteUniformRV else 1]
        if any(map(graph.unknowns, limits)):
            return None
        ends = [0] * (2 - len(limits))
        ends += map(data.value, limits)
    else:
        return None
    low, high = (np.broadcast_to(end, shape).astype(np.int64) for end in ends)
    return low, high
