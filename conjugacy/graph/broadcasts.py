"""Refuse the broadcasts that NumPy allows and PyMC does not, as they are nearly always slips."""

import numpy as np
from pymc.distributions.censored import CensoredRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import RANDOM, unwrap


def require_pymc_broadcasts(data: Binding, name: str) -> None:
    """Raise if PyMC could not evaluate a likelihood, because an axis of length 1 would stretch."""
    rv, shape = unwrap(data.graph.observed[name]), data.stored(name).shape
    rv = rv.owner.inputs[0] if isinstance(rv.owner.op, CensoredRV) else rv
    if 1 in shape and getattr(rv.owner.op, "ndims_params", None):
        op = rv.owner.op
        batch = shape[: len(shape) - op.ndim_supp]
        for parameter, core in zip(op.dist_params(rv.owner), op.ndims_params, strict=True):
            if RANDOM in data.graph.dependencies(parameter):
                continue
            own = data.evaluate(parameter, data.probe).shape[: -1 - core]
            if any(a == 1 < b for a, b in zip(batch[::-1], own[::-1], strict=False)):
                raise InvalidInputError(
                    f"The data of {name!r} have shape {shape}, and a parameter has shape {own}, so "
                    "each value would count several times. If one side is a column, flatten it."
                )
    if not data.replaced and any(1 in array.shape[:-1] for array in data.roots.values()):
        _require_declared_broadcasts(data, name)


def _require_declared_broadcasts(data: Binding, name: str) -> None:
    """PyTensor stretches an axis only if its length is known to be 1 when the model is built."""
    graph = data.graph
    rv = unwrap(graph.observed[name])
    variables = ancestors(rv.owner.inputs, [*graph.free_names, *graph.observed_names])
    groups = [v.owner.inputs for v in variables if v.owner and isinstance(v.owner.op, Elemwise)]
    if getattr(rv.owner.op, "ndims_params", None) and not any(rv.owner.op.ndims_params):
        groups.append([graph.observations[name], *rv.owner.op.dist_params(rv.owner)])
    for group in groups:
        group = [v for v in group if RANDOM not in graph.dependencies(v)]
        shapes = [data.evaluate(v, data.probe).shape[:-1] for v in group]
        for variable, shape in zip(group, shapes, strict=True):
            whole = np.broadcast_shapes(*shapes)[::-1]
            axes = zip(shape[::-1], whole, variable.type.broadcastable[::-1], strict=False)
            if any(own == 1 < length and not declared for own, length, declared in axes):
                raise InvalidInputError(
                    f"The shapes in {name!r} do not match: {', '.join(map(str, shapes))}. PyMC "
                    "does not stretch a pm.Data axis of length 1. Give it a scalar, or every row."
                )
