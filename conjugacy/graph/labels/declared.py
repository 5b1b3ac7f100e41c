"""Recognise a mixture whose labels are a variable of the model."""

from collections.abc import Sequence
from math import prod

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.discrete import DiscreteUniformRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.random import basic

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.forms import positions
from conjugacy.errors import InvalidInputError
from conjugacy.graph import interpreter
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import discrete_bounds
from conjugacy.graph.labels.chains import chain_of, is_chain
from conjugacy.graph.labels.rows import owners, substituted
from conjugacy.graph.labels.structure import (
    MAX_COMPONENTS,
    FiniteMixture,
    Part,
    PartlyKnown,
    arguments_of,
    batch_shape,
)
from conjugacy.graph.links import Links
from conjugacy.graph.model import unwrap
from conjugacy.graph.variables import is_distribution

_LABELS = (basic.CategoricalRV, basic.BernoulliRV, DiscreteUniformRV)
_FAR = 2**40  # beyond any label's value


def is_label(rv: Variable) -> bool:
    """Whether a variable's distribution is one that labels have."""
    return type(unwrap(rv).owner.op) in _LABELS or is_chain(unwrap(rv))


def _weights_of(rv: Variable, count: int) -> Variable:
    op = rv.owner.op
    if type(op) is DiscreteUniformRV:
        return pt.as_tensor(np.full(count, 1 / count))
    [p] = op.dist_params(rv.owner)
    return p if type(op) is basic.CategoricalRV else pt.stack([1 - p, p], axis=-1)


def _prior(data: Binding, label: str) -> tuple[range, Variable, Variable | None] | None:
    """The labels' values, their weights, and their transitions if they are a Markov chain."""
    rv = unwrap(data.graph.free[label])
    if is_chain(rv):
        if (chain := chain_of(rv)) is None:
            return None
        start, transitions = chain
        weights = _weights_of(start, 0)
        *_, rows, count, _ = data.evaluate(transitions, data.probe).shape
        square = rows == count == data.evaluate(weights, data.probe).shape[-2]
        return (range(count), weights, transitions) if square else None
    bounds = discrete_bounds(data, label)
    if bounds is None or any(np.ptp(end) for end in bounds):
        return None
    values = range(bounds[0].flat[0], bounds[1].flat[0] + 1)
    return (values, _weights_of(rv, len(values)), None) if len(values) <= MAX_COMPONENTS else None


def _joined(data: Binding, label: str, arguments: Sequence[Variable]) -> Variable:
    """The array in which the labels are joined to known ones, or else the labels themselves.

    PyMC builds such an array when some of an observed variable's values are missing.
    """
    graph, own = data.graph, data.graph.free[label]
    moved, found = {own}, own

    def needs(variable: Variable) -> list[Variable]:
        return [v for v in variable.owner.inputs if label in graph.dependencies(v)]

    seen = {own}
    for argument in arguments:
        for each in (
            interpreter.postorder(argument, needs, seen)
            if label in graph.dependencies(argument)
            else ()
        ):
            seen.add(each)
            node = each.owner
            carried = [node.inputs[i] for i in interpreter.moved_inputs(node) or ()]
            carried = node.inputs[:1] if unwrap(each) is not each else carried
            if graph.unknowns(each) == {label} and set(needs(each)) <= moved.intersection(carried):
                moved.add(each)
                found = each if isinstance(node.op, (Join, *interpreter.INC_SUBTENSOR)) else found
    return own if found is not own and own in ancestors(arguments, blockers=[found]) else found


def _partly_known(
    data: Binding, label: str, joined: Variable, values: range, weights: Variable
) -> tuple[PartlyKnown, Variable] | None:
    """The known labels, and weights by row that leave each of those rows no other choice."""
    shape, count = data.shape(label), len(values)
    marked = Points(data, {label: _FAR + positions(shape)[..., None]})
    marks = data.evaluate(joined, marked)[..., 0]
    free = marks.ravel() >= _FAR
    order, labels = marks.ravel()[free] - _FAR, np.where(free, -1, marks.ravel() - values.start)
    once = np.array_equal(np.sort(order), np.arange(prod(shape)))
    if not once or not np.isin(labels[~free], range(count)).all():
        return None
    places = np.flatnonzero(free)[np.argsort(order)].reshape(shape)
    choices = pt.concatenate([pt.reshape(weights, (-1, count)), np.eye(count)])
    vectors = positions(data.evaluate(weights, data.probe).shape[:-2])
    index = vectors.size + labels
    index[places] = vectors
    return PartlyKnown(labels, places, weights), choices[pt.constant(index.reshape(marks.shape))]


def fixing(
    data: Binding, stand_ins: Sequence[Variable], first: int, shape: tuple[int, ...]
) -> Binding:
    """A binding in which each stand-in for the labels is an array of one component's label."""
    base = data.derive()
    for value, variable in enumerate(stand_ins, first):
        base.roots[variable] = np.full((*shape, 1), value)
    return base.derive()


def from_labels(
    data: Binding, links: Links, label: str, forward: Sequence[str]
) -> FiniteMixture | None:
    """The mixture, if observed variables alone read the labels, each element reading one."""
    graph = data.graph
    others = [graph.parents(name) for name in graph.free if name not in forward]
    others += map(graph.dependencies, graph.potentials.values())
    readers = {n: unwrap(rv) for n, rv in graph.observed.items() if label in graph.parents(n)}
    if not readers or any(label in each for each in others) or graph.transforms[label]:
        return None
    if not data.shape(label) or not prod(data.shape(label)) or not (prior := _prior(data, label)):
        return None
    arguments = {n: arguments_of(rv) or [] for n, rv in readers.items() if is_distribution(rv)}
    if any(not arguments.get(name) or graph.transforms[name] for name in readers):
        return None
    (values, weights, transitions), known = prior, None
    source = _joined(data, label, [v for each in arguments.values() for v, _ in each])
    if source is not graph.free[label]:
        found = _partly_known(data, label, source, values, weights) if transitions is None else None
        source, (known, weights) = (
            (source, found) if found else (graph.free[label], (None, weights))
        )
    shape = data.evaluate(source, data.probe).shape[:-1]
    stand_ins, parts = [source.type() for _ in values], []
    for name, rv in readers.items():
        owner = owners(
            data, label, source, arguments[name], batch_shape(data, name, arguments[name])
        )
        if owner is None:
            return None
        components = [substituted(graph, rv, label, {source: each}) for each in stand_ins]
        parts.append(Part(name, components, owner, links))
    chosen = _briefest(data, parts, stand_ins, values, label, shape)
    rest = {"transitions": transitions, "known": known, "stand_ins": stand_ins}
    return FiniteMixture(chosen, weights, len(values), shape, parts, label, values.start, **rest)  # type: ignore[arg-type]


def _briefest(
    data: Binding,
    parts: list[Part],
    stand_ins: list[Variable],
    values: range,
    label: str,
    shape: tuple[int, ...],
) -> Binding:
    """Fix each stand-in at a single label if that is enough, and else at one for every row."""
    one, every = (fixing(data, stand_ins, values.start, s) for s in ((1,) * len(shape), shape))
    for parameter in (v for part in parts for k in range(len(values)) for v in part.parameters(k)):
        try:
            expected = every.evaluate(parameter, every.probe)
        except IndexError as error:
            raise InvalidInputError(
                f"{label!r} takes {len(values)} values, more than an array that it indexes: "
                f"{error}."
            ) from None
        one = one if one is every or _agrees(one, parameter, expected) else every
    return one


def _agrees(one: Binding, parameter: Variable, expected: np.ndarray) -> bool:
    """Whether a single label, by broadcasting, gives what a label for every row does."""
    try:
        found = np.broadcast_to(one.evaluate(parameter, one.probe), expected.shape)
    except (IndexError, ValueError):
        return False
    return np.allclose(found, expected, rtol=1e-12, atol=0, equal_nan=True)
