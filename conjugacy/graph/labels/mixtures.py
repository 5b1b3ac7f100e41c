"""Recognise finite mixtures, however they are written.

`find_mixtures(data)` lists a model's mixtures, and `symmetry.find_symmetry` says whether
the components of one are exchangeable. `labels.likelihood_of` evaluates one, and draws
its labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.discrete import DiscreteUniformRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import MixtureRV
from pymc.logprob.abstract import _logprob
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type_other import NoneConst

from conjugacy.algebra.expressions import Expression, Known, Points
from conjugacy.algebra.forms import positions
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import discrete_bounds
from conjugacy.graph.factorize import Factorization, distribution_name, factorize, read_distribution
from conjugacy.graph.labels.rows import owners, substituted
from conjugacy.graph.links import Links
from conjugacy.graph.model import RAGGED, RANDOM, ModelGraph, unwrap
from conjugacy.graph.registry import DENSITIES
from conjugacy.graph.variables import (
    is_distribution,
    is_library_class,
)
from conjugacy.model.factors import Factor, Piece
from conjugacy.model.plan import make_plan

MAX_COMPONENTS = 200
_LABELS = (basic.CategoricalRV, basic.BernoulliRV, DiscreteUniformRV)


def arguments_of(rv: Variable) -> list[tuple[Variable, int]] | None:
    """A distribution's parameters with their numbers of core axes, if its elements are separate."""
    op = rv.owner.op
    if not is_library_class(op) or getattr(op, "ndims_params", None) is None:
        return None
    parameters = list(op.dist_params(rv.owner))
    if any(is_distribution(v) and v.name is None for v in parameters):
        return None
    return list(zip(parameters, op.ndims_params, strict=True))


def _log_density(graph: ModelGraph, rv: Variable, name: str) -> Variable:
    """PyMC's, but not held to the distribution's declared size, which new rows need not have."""
    if arguments_of(rv) is None:
        # PyMC may derive this one on a copy of the graph, where only inputs keep their identity.
        values = {free: graph.placeholder(each) for each, free in graph.free.items()}
        values |= {graph.observed[each]: data for each, data in graph.observations.items()}
        [rv] = replace_rvs_by_values([rv], rvs_to_values=values)
        return pm.logp(rv, graph.observations[name])
    value, op = graph.observed[name], rv.owner.op
    size = op.size_param(rv.owner)
    return _logprob(op, (value,), *(NoneConst if v is size else v for v in rv.owner.inputs))


@dataclass(eq=False)
class Part:
    """One observed variable of a mixture, with its distribution under each component.

    `owner` has the shape of the pointwise log likelihood, and gives each element's row.
    """

    name: str
    components: list[Variable]
    owner: np.ndarray
    links: Links
    _log_densities: dict[int, Variable] = field(default_factory=dict)

    @property
    def families(self) -> list[str]:
        return [distribution_name(rv.owner.op) for rv in self.components]

    def values(self, data: Binding) -> np.ndarray:
        """The observations."""
        return data.observation(self.name)

    @cached_property
    def value(self) -> Known:
        return Known(self.values)

    def row_axes(self, rows: int) -> int | None:
        """How many leading axes list the rows, in order; None if they are scattered."""
        shape = self.owner.shape
        for axes in range(len(shape) + 1):
            if prod(shape[:axes]) == rows:
                ordered = positions((*shape[:axes], *[1] * (len(shape) - axes)))
                return axes if (self.owner == ordered).all() else None
        return None

    def parameters(self, component: int) -> list[Variable]:
        return [v for v, _ in arguments_of(self.components[component]) or ()]

    def piece(self, component: int, value: Expression | None = None) -> Piece | None:
        """A component's log density in the algebra of links, where it has one."""
        pieces = read_distribution(self.links, self.components[component], value or self.value)
        return pieces[0] if len(pieces) == 1 else None

    def validate(self, data: Binding) -> None:
        """Raise if the data or a fixed parameter is out of range for some component."""
        for component in range(len(self.components)):
            if (piece := self.piece(component)) is not None:
                Factor(self.name, "Mixture", True, frozenset(), (piece,)).validate(data)

    def point_mass(self, component: int) -> Variable | None:
        """Where a component has all its mass, if that is one known place."""
        if type(self.components[component].owner.op) is not DiracDeltaRV:
            return None
        [place] = self.parameters(component)
        return None if self.links.unknowns(place) else place

    def log_density(self, component: int, data: Binding, points: Points) -> np.ndarray:
        """Of each element under a component, with the points last."""
        rv = self.components[component]
        if type(rv.owner.op) is basic.MvNormalRV:  # PyMC's is wrong for indexed precisions
            piece = self.piece(component)
            assert piece is not None
            return piece.evaluate(points)
        if component not in self._log_densities:
            self._log_densities[component] = _log_density(data.graph, rv, self.name)
        return data.evaluate(self._log_densities[component], points)


@dataclass(eq=False)
class FiniteMixture:
    """Independent rows, each from one of `count` components.

    data:    evaluates `weights` and the parts' components; it extends the model's binding.
    weights: (..., count), broadcasting against `shape`, which is that of the rows.
    label:   the free variable that holds each row's component plus `first`, if there is one.
    """

    data: Binding
    weights: Variable
    count: int
    shape: tuple[int, ...]
    parts: list[Part]
    label: str | None = None
    first: int = 0
    stand_ins: Sequence[Variable] = ()  # for the labels, one fixed at each component
    forward: Sequence[str] = ()  # the model's variables that have no data below them

    @cached_property
    def repeats(self) -> np.ndarray:
        """How many times each row counts, (rows,)."""
        return np.ones(self.rows, np.int64)

    @cached_property
    def weighing(self) -> frozenset[str]:
        """The variables on which the prior of the labels depends."""
        return self.data.graph.unknowns(self.weights)

    @cached_property
    def emitting(self) -> frozenset[str]:
        """The variables on which the components depend."""
        graph = self.data.graph
        nodes = [rv for part in self.parts for rv in part.components]
        return frozenset().union(*map(graph.dependencies, nodes)).intersection(graph.free)

    @property
    def rows(self) -> int:
        return prod(self.shape)

    def by_row(self, declared: np.ndarray) -> np.ndarray:
        """Each row's component, (rows, points), from values of the `label` variable."""
        return (declared.reshape(-1, declared.shape[-1]) - self.first).clip(0, self.count - 1)

    @property
    def names(self) -> list[str]:
        """Of the model's factors that the mixture stands for."""
        return [*([self.label] if self.label else []), *(part.name for part in self.parts)]

    @property
    def links(self) -> Links:
        return self.parts[0].links


def is_mixture(rv: Variable) -> bool:
    return type(unwrap(rv).owner.op) is MixtureRV


def forward_variables(graph: ModelGraph, structure: Factorization | None = None) -> tuple[str, ...]:
    """The free variables that the planner draws last, as no data lie below them."""
    structure = structure or factorize(graph)
    return make_plan(structure.variables, structure.factors).forward


def find_mixtures(data: Binding, structure: Factorization | None = None) -> list[FiniteMixture]:
    """Every `pm.Mixture` or zero-inflated likelihood, and every array of labels, that is proved.

    Labels are proved when observed variables alone read them, each element reading one label.
    `structure` has the model's factors, if they are at hand.
    """
    graph = data.graph
    marginal = [n for n, rv in graph.observed.items() if is_mixture(rv)]
    labels = [n for n, rv in graph.free.items() if type(unwrap(rv).owner.op) in _LABELS]
    if not (marginal or labels) or graph.marks & {RAGGED, RANDOM}:
        return []
    links, forward = Links(graph), forward_variables(graph, structure)
    found = [_from_mixture(data, links, name) for name in marginal]
    found += [_from_labels(data, links, name, forward) for name in labels if name not in forward]
    return [replace(m, forward=forward) for m in found if m and 1 < m.count <= MAX_COMPONENTS]


def only_mixture(data: Binding, name: str | None = None) -> FiniteMixture:
    """The model's mixture, or the one with this observed or label variable."""
    mixtures = find_mixtures(data)
    if not mixtures:
        raise NotConjugateError(
            "The model has no finite mixture: no observed pm.Mixture or zero-inflated variable, "
            "and no array of labels that each choose the distribution of their own rows."
        )
    chosen = [mixture for mixture in mixtures if name is None or name in mixture.names]
    if len(chosen) != 1:
        names = [mixture.parts[0].name for mixture in mixtures]
        raise InvalidInputError(f"Choose a mixture with var_name, which may be one of {names}.")
    return chosen[0]


def with_new_rows(mixture: FiniteMixture, rows: Mapping[str, Any]) -> FiniteMixture:
    """The same components with other data, however many labels the model declares."""
    old, data = mixture.data, mixture.data.derive(rows)
    names = [part.name for part in mixture.parts]
    kept = [n for n in names if np.may_share_memory(old.observation(n), data.observation(n))]
    if 0 < len(kept) < len(names):
        raise InvalidInputError(f"A row is made of {names}, so the new data also need {kept}.")
    axes = [part.row_axes(mixture.rows) for part in mixture.parts]
    if mixture.label is None or None in axes:
        return only_mixture(data, names[0])
    leading = data.observation(names[0]).shape[: max(axes[0] or 0, 1)]
    shape = (*leading, *[1] * (len(mixture.shape) - len(leading)))
    brief = old.roots[mixture.stand_ins[0]].size == 1
    data = _fixing(data, mixture.stand_ins, mixture.first, (1,) * len(shape) if brief else shape)
    parts = []
    for part in mixture.parts:
        batch = _batch_shape(data, part.name, arguments_of(part.components[0]) or ())
        if batch[: len(leading)] != leading:
            raise InvalidInputError(
                f"{part.name!r} has shape {batch}, where the rows are {leading}."
            )
        owner = positions((*leading, *[1] * (len(batch) - len(leading))))
        parts.append(Part(part.name, part.components, np.broadcast_to(owner, batch), part.links))
    weighed = data.evaluate(mixture.weights, data.probe).shape[:-2]
    if any(length not in (1, own) for length, own in zip(weighed[::-1], shape[::-1], strict=False)):
        raise InvalidInputError(f"The weights are for {weighed} rows, but the data have {shape}.")
    return replace(mixture, data=data, shape=shape, parts=parts)


def _batch_shape(
    data: Binding, name: str, arguments: Sequence[tuple[Variable, int]]
) -> tuple[int, ...]:
    """Of an observed variable's pointwise log likelihood."""
    core = unwrap(data.graph.observed[name]).owner.op.ndim_supp
    shapes = [(data.observation(name).shape, core)]
    shapes += [(data.evaluate(v, data.probe).shape[:-1], axes) for v, axes in arguments]
    try:
        return np.broadcast_shapes(*(shape[: len(shape) - axes] for shape, axes in shapes))
    except ValueError:
        sizes = ", ".join(str(shape) for shape, _ in shapes)
        raise InvalidInputError(
            f"The shapes of the data and the parameters of {name!r} do not match: {sizes}."
        ) from None


def _unbatched(data: Binding, rv: Variable, count: int) -> list[Variable] | None:
    """A distribution whose last batch axis lists the components, as one for each."""
    op, arguments = rv.owner.op, arguments_of(rv)
    if arguments is None or not (isinstance(op, RandomVariable) or type(op) in DENSITIES):
        return None

    def picked(parameter: Variable, core: int, component: int) -> Variable:
        axis = parameter.type.ndim - core - 1
        if axis < 0:
            return parameter
        shared = data.evaluate(parameter, data.probe).shape[axis] == 1
        return parameter[(*[slice(None)] * axis, 0 if shared else component)]

    def build(parameters: list[Variable]) -> Variable:
        if isinstance(op, RandomVariable):
            return op.make_node(rv.owner.inputs[0], None, *parameters).outputs[1]
        return op.rv_op(*parameters)

    return [build([picked(*pair, k) for pair in arguments]) for k in range(count)]


def _from_mixture(data: Binding, links: Links, name: str) -> FiniteMixture | None:
    graph = data.graph
    _, weights, *listed = unwrap(graph.observed[name]).owner.inputs
    count = data.evaluate(weights, data.probe).shape[-2]
    components = _unbatched(data, listed[0], count) if len(listed) == 1 else listed
    if components is None or len(components) != count or graph.transforms[name] is not None:
        return None
    arguments = [(weights, 1), *(pair for rv in components for pair in arguments_of(rv) or ())]
    shape = _batch_shape(data, name, arguments)
    part = Part(name, components, positions(shape), links)
    return FiniteMixture(data, weights, count, shape, [part])


def _weights_of(rv: Variable, count: int) -> Variable:
    op = rv.owner.op
    if type(op) is DiscreteUniformRV:
        return pt.as_tensor(np.full(count, 1 / count))
    [p] = op.dist_params(rv.owner)
    return p if type(op) is basic.CategoricalRV else pt.stack([1 - p, p], axis=-1)


def _fixing(
    data: Binding, stand_ins: Sequence[Variable], first: int, shape: tuple[int, ...]
) -> Binding:
    base = data.derive()
    for value, variable in enumerate(stand_ins, first):
        base.roots[variable] = np.full((*shape, 1), value)
    return base.derive()


def _from_labels(
    data: Binding, links: Links, label: str, forward: Sequence[str]
) -> FiniteMixture | None:
    graph, shape = data.graph, data.shape(label)
    others = [graph.parents(name) for name in graph.free if name not in forward]
    others += map(graph.dependencies, graph.potentials.values())
    readers = [name for name in graph.observed if label in graph.parents(name)]
    if not shape or not prod(shape) or not readers or any(label in each for each in others):
        return None
    bounds = discrete_bounds(data, label)
    if bounds is None or any(np.ptp(end) for end in bounds) or graph.transforms[label]:
        return None
    values = range(bounds[0].flat[0], bounds[1].flat[0] + 1)
    if len(values) > MAX_COMPONENTS:
        return None
    stand_ins, parts = [graph.free[label].type() for _ in values], []
    for name in readers:
        rv = unwrap(graph.observed[name])
        arguments = arguments_of(rv) if is_distribution(rv) else None
        if arguments is None or graph.transforms[name] is not None:
            return None
        owner = owners(data, label, arguments, _batch_shape(data, name, arguments))
        if owner is None:
            return None
        parts.append(
            Part(name, [substituted(graph, rv, label, v) for v in stand_ins], owner, links)
        )

    one, every = (_fixing(data, stand_ins, values.start, s) for s in ((1,) * len(shape), shape))
    parameters = [v for part in parts for k in range(len(values)) for v in part.parameters(k)]
    try:
        expected = [every.evaluate(v, every.probe) for v in parameters]
    except IndexError as error:
        raise InvalidInputError(
            f"{label!r} takes {len(values)} values, more than an array that it indexes: {error}."
        ) from None
    brief = all(_agrees(one, *pair) for pair in zip(parameters, expected, strict=True))
    weights = _weights_of(unwrap(graph.free[label]), len(values))
    chosen = one if brief else every
    return FiniteMixture(chosen, weights, len(values), shape, parts, label, values.start, stand_ins)


def _agrees(one: Binding, parameter: Variable, expected: np.ndarray) -> bool:
    """Whether a single label, by broadcasting, gives what a label for every row does."""
    try:
        found = np.broadcast_to(one.evaluate(parameter, one.probe), expected.shape)
    except (IndexError, ValueError):
        return False
    return np.allclose(found, expected, rtol=1e-12, atol=0, equal_nan=True)
