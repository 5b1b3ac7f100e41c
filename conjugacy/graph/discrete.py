"""The values that a discrete free variable can take, where they are few and fixed."""

from collections.abc import Mapping
from itertools import product

import numpy as np
from pymc.distributions.discrete import DiscreteUniformRV
from pytensor.tensor.random import basic

from conjugacy.graph.binding import Binding
from conjugacy.graph.model import unwrap

type Bounds = tuple[np.ndarray, np.ndarray]


def settings_within(bounds: Mapping[str, Bounds]) -> list[dict[str, np.ndarray]]:
    """Every combination of the variables' values."""
    options = [
        [np.reshape(v, low.shape) for v in product(*map(range, low.flat, np.ravel(high) + 1))]
        for low, high in bounds.values()
    ]
    return [dict(zip(bounds, values, strict=True)) for values in product(*options)]


def discrete_bounds(
    data: Binding, name: str, earlier: Mapping[str, Bounds] | None = None
) -> Bounds | None:
    """Each element's least and greatest value under any setting of the `earlier` variables.

    None if those do not fix finite ones.
    """
    graph, rv = data.graph, unwrap(data.graph.free[name])
    op, shape = rv.owner.op, data.shape(name)
    ends: list[int | np.ndarray]
    if type(op) is basic.BernoulliRV:
        ends = [0, 1]
    elif type(op) is basic.CategoricalRV:
        ends = [0, data.evaluate(op.dist_params(rv.owner)[0], data.probe).shape[-2] - 1]
    elif type(op) in (DiscreteUniformRV, basic.BinomialRV, basic.BetaBinomialRV):
        limits = op.dist_params(rv.owner)[: 2 if type(op) is DiscreteUniformRV else 1]
        parents = {parent for limit in limits for parent in graph.unknowns(limit)}
        earlier = earlier or {}
        if not parents <= earlier.keys():
            return None
        cases = [data.derive(given=s) for s in settings_within({p: earlier[p] for p in parents})]
        values = [[case.value(limit) for case in cases] for limit in limits]
        ends = [np.min(values[0], 0) if len(limits) == 2 else 0, np.max(values[-1], 0)]
    else:
        return None
    low, high = (np.broadcast_to(end, shape).astype(np.int64) for end in ends)
    return low, high
