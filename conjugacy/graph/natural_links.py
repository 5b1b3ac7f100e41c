"""Read an exponential family's node, or its conjugate prior's, as a piece of the log density."""

from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle

from conjugacy.algebra.expressions import Atom, Expression, call, move
from conjugacy.algebra.steps import Step
from conjugacy.graph.interpreter import SUBTENSOR, moved_inputs
from conjugacy.graph.links import Links
from conjugacy.graph.model import unwrap
from conjugacy.graph.ops.families import ConjugatePriorRV
from conjugacy.model import natural
from conjugacy.model.factors import Piece


def _keeps_vectors(node: Apply) -> bool:
    """Whether a node rearranges the leading axes only."""
    op, rank = node.op, node.inputs[0].type.ndim
    if isinstance(op, DimShuffle):
        return tuple(op.new_order[-1:]) == (rank - 1,)
    if isinstance(op, Join):
        return op.axis not in (-1, rank - 1)
    if not isinstance(op, SUBTENSOR) or any(v.type.dtype == "bool" for v in node.inputs[1:]):
        return False
    return all(entry == slice(None) for entry in op.idx_list[rank - 1 :])


def _of_vectors(links: Links, variable: Variable, step: Step) -> Expression:
    """A function of whole vectors, taken before any gather of them."""
    variable = unwrap(variable)
    node, link = variable.owner, links(variable)
    if variable in links.graph.free_names and isinstance(link, Atom):
        return link.then(step)
    if link.unknowns and node and _keeps_vectors(node) and (arrange := links.arrangement(node)):
        moved = (node.inputs[position] for position in moved_inputs(node) or ())
        return move(arrange, [_of_vectors(links, each, step) for each in moved])
    return call(step.function, "a vector eta that is not one variable's own", link)


def read_natural(links: Links, node: Apply, value: Expression) -> Piece | None:
    op: Any = node.op
    parameters = op.dist_params(node)
    if isinstance(op, ConjugatePriorRV):
        return natural.conjugate_prior(op.prior, value, *map(links, parameters))
    [eta], step = parameters, natural.log_partition(op.family)
    partition = _of_vectors(links, eta, step) if op.ndims_params[0] else links(eta).apply(step)
    return natural.likelihood(op.family, value, links(eta), partition)
