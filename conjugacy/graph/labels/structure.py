"""What is known of a mixture once it has been recognised, whichever way it was written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Literal

import numpy as np
import pymc as pm
from pymc.distributions.distribution import DiracDeltaRV
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable
from pytensor.tensor.random import basic
from pytensor.tensor.type_other import NoneConst

from conjugacy.algebra.expressions import Expression, Known, Points
from conjugacy.algebra.forms import positions
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import distribution_name, read_distribution
from conjugacy.graph.links import Links
from conjugacy.graph.model import ModelGraph, unwrap
from conjugacy.graph.variables import (
    is_distribution,
    is_library_class,
)
from conjugacy.model.factors import Factor, Piece

MAX_COMPONENTS = 200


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
    """PyMC's log density, but not held to the declared size, which new rows need not have."""
    if arguments_of(rv) is None:
        # PyMC may derive this one on a copy of the graph, where only inputs keep their identity.
        values = {free: graph.placeholder(each) for each, free in graph.free.items()}
        values |= {graph.observed[each]: data for each, data in graph.observations.items()}
        [rv] = replace_rvs_by_values([rv], rvs_to_values=values)
        return pm.logp(rv, graph.observations[name])
    value, op = graph.observed[name], rv.owner.op
    size = op.size_param(rv.owner)
    node = op.make_node(*(NoneConst if v is size else v for v in rv.owner.inputs))
    return pm.logp(node.default_output(), value)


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
        """The log density of each element under a component, with the points last."""
        rv = self.components[component]
        if type(rv.owner.op) is basic.MvNormalRV:  # PyMC's is wrong for indexed precisions
            piece = self.piece(component)
            assert piece is not None
            return piece.evaluate(points)
        if component not in self._log_densities:
            self._log_densities[component] = _log_density(data.graph, rv, self.name)
        return data.evaluate(self._log_densities[component], points)


@dataclass(frozen=True)
class Sticks:
    """Weights wₖ = vₖ Πⱼ₍ⱼ<ₖ₎ (1 - vⱼ), from independent sticks vₖ ~ Beta(a, b).

    `name` is the free variable. It holds the sticks unless `ending` is "weights", as for
    `pm.StickBreakingWeights`. Then, and for "rest", the last weight is whatever the other sticks
    leave. Otherwise every weight has a stick, and what they leave is "normalised" away or is
    "dropped", which PyMC allows only while it is under about 1e-5.
    """

    name: str
    a: Variable
    b: Variable
    ending: Literal["weights", "rest", "normalised", "dropped"]


@dataclass(frozen=True)
class PartlyKnown:
    """Labels of which the data give some.

    `labels`, (rows,), has the component of each row, or -1 where the free variable holds it.
    `places` has the row of each of that variable's elements, and `weights` its own weights.
    """

    labels: np.ndarray
    places: np.ndarray
    weights: Variable


@dataclass(eq=False)
class FiniteMixture:
    """Rows that each come from one of `count` components, and are independent given their labels.

    data:        evaluates `weights` and the parts' components; it extends the model's binding.
    weights:     (..., count), broadcasting against `shape`, which is that of the rows.
    label:       the free variable that holds each row's component plus `first`, if there is one.
    transitions: (..., steps or 1, count, count), if the labels are Markov chains along the last
                 axis of `shape`. The weights are then those of each chain's first label.
    copies:      how many identical rows each row stands for, if not one.
    constant:    the part of the log likelihood that belongs to no row.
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
    transitions: Variable | None = None
    sticks: Sticks | None = None
    known: PartlyKnown | None = None
    copies: np.ndarray | None = None
    constant: float = 0.0

    @cached_property
    def repeats(self) -> np.ndarray:
        """How many times each row counts, (rows,)."""
        return np.ones(self.rows, np.int64) if self.copies is None else self.copies

    @cached_property
    def weighing(self) -> frozenset[str]:
        """The variables on which the prior of the labels depends."""
        graphs = [self.weights] if self.transitions is None else [self.weights, self.transitions]
        return frozenset().union(*map(self.data.graph.unknowns, graphs))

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
        labels = (declared.reshape(-1, declared.shape[-1]) - self.first).clip(0, self.count - 1)
        if self.known is None:
            return labels
        every = np.repeat(self.known.labels[:, None], labels.shape[1], axis=1)
        every[self.known.places.ravel()] = labels
        return every

    def declared(self, labels: np.ndarray) -> np.ndarray:
        """Values of the `label` variable, from each row's component, (*shape, points)."""
        if self.known is None:
            return labels + self.first
        return labels.reshape(self.rows, -1)[self.known.places] + self.first

    @property
    def names(self) -> list[str]:
        """The names of the model's factors that the mixture stands for."""
        return [*([self.label] if self.label else []), *(part.name for part in self.parts)]

    @property
    def links(self) -> Links:
        return self.parts[0].links


def batch_shape(
    data: Binding, name: str, arguments: Sequence[tuple[Variable, int]]
) -> tuple[int, ...]:
    """The shape of an observed variable's pointwise log likelihood."""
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
