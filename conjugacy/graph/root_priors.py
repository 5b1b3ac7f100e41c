"""PyMC's log density of a prior that has no parents, without PyMC's rewrites.

Those rewrites keep the tails of a likelihood such as log(1 - sigmoid(x)). They take about 15 ms,
a third of a small model's time, and the priors that are listed here need only one of them.
"""

import pymc as pm
import pytensor.scalar as scalars
from pymc.distributions import continuous, transforms
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random import basic

from conjugacy.graph.model import ModelGraph, is_scalar_op

# Each density is finite at the bounds of its support, or reaches 0 through log(x) alone.
_PLAIN = (
    *(basic.NormalRV, basic.HalfNormalRV, basic.LogNormalRV, basic.LaplaceRV),
    *(basic.CauchyRV, continuous.HalfCauchyRV),
    *(basic.StudentTRV, continuous.HalfStudentTRV),
    *(basic.ExponentialRV, basic.GammaRV, basic.InvGammaRV, basic.UniformRV),
)


def root_log_density(graph: ModelGraph, name: str, unconstrained: bool) -> Variable | None:
    """The graph that `log_density_graphs` would give, or None if this is no such prior."""
    rv = graph.model.named_vars[name]
    if name not in graph.free or graph.free[name] is not rv or type(rv.owner.op) not in _PLAIN:
        return None
    own = graph.value_variables[name] if unconstrained else graph.placeholder(name)
    transform = graph.transforms[name] if unconstrained else None
    logged = transform is transforms.log
    bounded = isinstance(transform, transforms.Interval) and type(rv.owner.op) is basic.UniformRV
    if not (transform is None or logged or bounded):
        return None
    value = transform.backward(own, *rv.owner.inputs) if transform else own
    if any(v in graph.inputs or v in graph.observed_names for v in ancestors(rv.owner.inputs)):
        return None
    if graph.unknowns(value) != graph.unknowns(own):  # a bound of the user's has a parent
        return None
    density = pm.logp(rv, value)
    logs = [v for v in ancestors([density]) if is_scalar_op(v, scalars.Log)]
    exact = {v: own for v in logs if logged and v.owner.inputs[0] is value}
    return graph_replace(density, exact) if exact else density
