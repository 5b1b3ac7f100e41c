"""Gaussian vectors with some elements missing, which PyMC splits into two variables of one node.

As in PyMC, the observed part carries the whole log density, and the missing part none.
"""

import numpy as np
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.basic import Variable as Tensor
from pytensor.tensor.random.basic import MvNormalRV

from conjugacy.algebra.expressions import Expression, move
from conjugacy.graph.binding import Binding
from conjugacy.graph.links import Links


def imputed_vectors(rv: Tensor) -> Tensor | None:
    """The whole distribution, if this is either part of one."""
    if type(rv.owner.op) is PartialObservedRV and type(rv.owner.inputs[0].owner.op) is MvNormalRV:
        return rv.owner.inputs[0]
    return None


def joined_value(links: Links, rv: Tensor, observed: Expression) -> Expression:
    """The observed and the missing elements, each in its place."""

    def join(data: Binding, seen: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        missing = data.value(rv.owner.inputs[1])
        points = max(seen.shape[-1], unseen.shape[-1])
        whole = np.empty((*missing.shape, points), np.result_type(seen, unseen))
        whole[~missing], whole[missing] = seen, unseen
        return whole

    return move(join, [observed, links(rv.owner.outputs[1])])
