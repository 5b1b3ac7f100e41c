"""Recognise counts whose probabilities are a product such as `theta @ phi`.

That is a topic or admixture model with its labels summed out. Each counted token is a row, whose
label is drawn from a row of `theta` and whose outcome from a row of `phi`. Tokens with the same
group and outcome are kept as one row with a number of copies.
"""

from dataclasses import dataclass, field

import numpy as np
import pytensor.scalar as scalars
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import math
from pytensor.tensor.random import basic
from scipy.special import gammaln

from conjugacy.algebra.expressions import Expression, Points
from conjugacy.algebra.forms import positions
from conjugacy.algebra.steps import Domain
from conjugacy.graph import interpreter
from conjugacy.graph.binding import Binding
from conjugacy.graph.labels.structure import MAX_COMPONENTS, FiniteMixture, Part, batch_shape
from conjugacy.graph.links import Links
from conjugacy.graph.model import ModelGraph, is_scalar_op, unwrap
from conjugacy.model import densities
from conjugacy.model.factors import Piece

_OF_CATEGORIES = (basic.MultinomialRV, basic.CategoricalRV)
_OF_TRIALS = (basic.BinomialRV, basic.BernoulliRV)


@dataclass(eq=False)
class Tokens(Part):
    """Each of the `components` is the probability of every row's outcome, or of its opposite.

    `index` says where each row lies among the observed values. `successes` is 1 or 0 for each
    row where the outcomes are trials, and None where they are categories.
    """

    index: tuple[np.ndarray, ...] = field(kw_only=True)
    successes: np.ndarray | None = field(kw_only=True)

    @property
    def families(self) -> list[str]:
        return ["Categorical" if self.successes is None else "Bernoulli"] * len(self.components)

    def values(self, data: Binding) -> np.ndarray:
        return np.ones(self.owner.shape) if self.successes is None else self.successes

    def piece(self, component: int, value: Expression | None = None) -> Piece | None:
        p = self.links(self.components[component])
        return (
            Piece(densities.log(p))
            if self.successes is None
            else densities.bernoulli(self.value, p)
        )

    def log_density(self, component: int, data: Binding, points: Points) -> np.ndarray:
        piece = self.piece(component)
        assert piece is not None
        return piece.evaluate(points)


def _peel(graph: ModelGraph, p: Variable) -> list[Variable]:
    """The probabilities, and each array of which the one before is a rearrangement."""
    steps = [unwrap(p)]
    while (node := steps[-1].owner) and interpreter.moved_inputs(node) == range(1):
        if any(map(graph.unknowns, node.inputs[1:])):
            break
        steps.append(unwrap(node.inputs[0]))
    return steps


def _operands(product: Variable) -> list[Variable]:
    """The two arrays whose products are summed over one axis; none if it is no such sum."""
    node = product.owner
    if node and isinstance(getattr(node.op, "core_op", node.op), math.Dot):
        return list(node.inputs)
    if (
        node
        and isinstance(node.op, math.Sum)
        and len(node.op.axis or range(node.inputs[0].ndim)) == 1
    ):
        terms = unwrap(node.inputs[0])
        if is_scalar_op(terms, scalars.Mul) and len(terms.owner.inputs) == 2:
            return list(terms.owner.inputs)
    return []


def is_product(graph: ModelGraph, name: str) -> bool:
    """Whether an observed variable counts outcomes whose probabilities are such a sum."""
    node = unwrap(graph.observed[name]).owner
    if type(node.op) not in _OF_CATEGORIES + _OF_TRIALS or graph.transforms[name] is not None:
        return False
    *totals, p = node.op.dist_params(node)
    return not any(map(graph.unknowns, totals)) and bool(_operands(_peel(graph, p)[-1]))


def _tokens(data: Binding, name: str) -> tuple[tuple[np.ndarray, ...], np.ndarray, float] | None:
    """The outcomes that occur, as an index whose last array is the outcome, and their counts.

    The third result is the log number of orders in which they could have come. The result is None
    for data that the distribution cannot produce, which the other routes then name.
    """
    node = unwrap(data.graph.observed[name]).owner
    parameters = node.op.dist_params(node)
    shape = batch_shape(data, name, list(zip(parameters, node.op.ndims_params, strict=True)))
    seen, kind = data.observation(name), type(node.op)
    totals = np.broadcast_to(data.value(parameters[0]) if len(parameters) == 2 else 1, shape)
    if not shape and kind is not basic.MultinomialRV:
        return None
    if (seen < 0).any() or (seen != np.floor(seen)).any() or not seen.size:
        return None
    if kind is basic.CategoricalRV:
        outcomes = np.broadcast_to(seen, shape).ravel().astype(np.int64)
        if outcomes.max() >= data.evaluate(parameters[-1], data.probe).shape[-2]:
            return None
        return (*np.indices(shape).reshape(len(shape), -1), outcomes), np.ones_like(outcomes), 0.0
    if kind is basic.MultinomialRV:
        if seen.shape[-1] != data.evaluate(parameters[-1], data.probe).shape[-2]:
            return None
        counts = np.broadcast_to(seen, (*shape, seen.shape[-1]))
    else:
        counts = np.stack(np.broadcast_arrays(totals - seen, seen), axis=-1)
    if (counts < 0).any() or (counts.sum(-1) != totals).any() or not counts.any():
        return None
    copies = counts[index := np.nonzero(counts)].astype(np.int64)
    return index, copies, gammaln(totals + 1.0).sum() - gammaln(copies + 1.0).sum()


def _terms(data: Binding, steps: list[Variable], index: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    """For each operand, the flat positions (rows, K) of what is summed for some probabilities."""
    product = steps[-1]
    shape = data.evaluate(product, data.probe).shape[:-1]
    cells = positions(shape)[..., None]
    for node in (step.owner for step in steps[-2::-1]):
        steering = [data.evaluate(v, data.probe) for v in node.inputs[1:]]
        cells = interpreter.rearrange(node, [cells, *steering])
    own = [at % size for at, size in zip(index[::-1], cells.shape[-2::-1], strict=False)][::-1]
    chosen = np.unravel_index(np.broadcast_to(cells[*own, 0], index[0].shape), shape or (1,))
    left, right = (positions(data.evaluate(v, data.probe).shape[:-1]) for v in _operands(product))
    if isinstance(product.owner.op, math.Sum):
        [axis] = product.owner.op.axis or [0]
        left, right = np.moveaxis(left, axis, -1), np.moveaxis(right, axis, -1)
    else:
        left, right = left[..., None, :], right.mT[..., None, :, :]
    full = (*(shape or (1,)), max(left.shape[-1], right.shape[-1]))
    return [np.broadcast_to(each, full)[chosen] for each in (left, right)]


def from_product(data: Binding, links: Links, name: str) -> FiniteMixture | None:
    """The mixture of tokens, if one operand holds unknown weights and the other probabilities."""
    node = unwrap(data.graph.observed[name]).owner
    steps = _peel(data.graph, p := node.op.dist_params(node)[-1])
    operands, trials = _operands(steps[-1]), type(node.op) in _OF_TRIALS
    values = [data.evaluate(operand, data.probe).ravel() for operand in operands]
    for operand, value in zip(operands, values, strict=True):
        bounded = links(operand).domain <= Domain.UNIT or not links.unknowns(operand)
        if not bounded or not ((value >= 0) & (value <= 1)).all():
            return None
    # PyMC gives no density to categories whose probabilities do not sum to 1.
    if not trials and not np.allclose(data.evaluate(p, data.probe).sum(-2), 1):
        return None
    if (tokens := _tokens(data, name)) is None:
        return None
    index, copies, constant = tokens
    terms = _terms(data, steps, index[:-1] if trials else index)
    weighs = [np.allclose(v[at].sum(1), 1) for v, at in zip(values, terms, strict=True)]
    side, count = int(not weighs[0]), terms[0].shape[1]
    if not weighs[side] or not links.unknowns(operands[side]) or count > MAX_COMPONENTS:
        return None
    weights, outcomes = operands[side].ravel()[pt.constant(terms[side])], operands[1 - side].ravel()
    components = [outcomes[pt.constant(column)] for column in terms[1 - side].T]
    at = index if type(node.op) is basic.MultinomialRV else index[:-1]
    rest = {"index": at, "successes": index[-1] if trials else None}
    part = Tokens(name, components, np.arange(len(copies)), links, **rest)  # type: ignore[arg-type]
    return FiniteMixture(
        data, weights, count, copies.shape, [part], copies=copies, constant=constant
    )
