"""Read pymc-extras' `DiscreteMarkovChain`, without ever importing that package."""

import sys

from pytensor.graph.basic import Variable
from pytensor.tensor.random import basic


def is_chain(rv: Variable) -> bool:
    """Whether a node is such a chain. A model that has one has already imported its module."""
    module = sys.modules.get("pymc_extras.distributions.timeseries")
    return module is not None and type(rv.owner.op) is module.DiscreteMarkovChainRV


def chain_of(rv: Variable) -> tuple[Variable, Variable] | None:
    """The first state's distribution, and the transitions as (..., steps or 1, K, K).

    The result is None for a chain of higher order, or another kind of first state.
    """
    op, (transitions, _, start, _) = rv.owner.op, rv.owner.inputs
    if op.n_lags != 1 or type(start.owner.op) not in (basic.CategoricalRV, basic.BernoulliRV):
        return None
    # Releases without this attribute take the leading axes of a batch of matrices for states.
    if transitions.type.ndim > 2 and not hasattr(op, "time_varying_P"):
        return None
    by_step = getattr(op, "time_varying_P", False)
    return start, transitions if by_step else transitions[..., None, :, :]
