"""Recognise finite mixtures, however they are written.

`find_mixtures(data)` lists a model's mixtures, and `symmetry.find_symmetry` says whether
the components of one are exchangeable. `labels.likelihood_of` evaluates one, and draws
its labels.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pymc.distributions.mixture import MixtureRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from conjugacy.algebra.forms import positions
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.labels.admixtures import from_product, is_product
from conjugacy.graph.labels.declared import fixing, from_labels, is_label
from conjugacy.graph.labels.sticks import find_sticks
from conjugacy.graph.labels.structure import (
    MAX_COMPONENTS,
    FiniteMixture,
    Part,
    arguments_of,
    batch_shape,
)
from conjugacy.graph.links import Links
from conjugacy.graph.model import RAGGED, RANDOM, ModelGraph, unwrap
from conjugacy.graph.registry import DENSITIES
from conjugacy.model.plan import make_plan


def is_mixture(rv: Variable) -> bool:
    return type(unwrap(rv).owner.op) is MixtureRV


def forward_variables(graph: ModelGraph, structure: Factorization | None = None) -> tuple[str, ...]:
    """The free variables that the planner draws last, as no data lie below them."""
    structure = structure or factorize(graph)
    return make_plan(structure.variables, structure.factors).forward


def find_mixtures(data: Binding, structure: Factorization | None = None) -> list[FiniteMixture]:
    """Every `pm.Mixture`, zero-inflated likelihood, array of labels or topic model that is proved.

    `structure` has the model's factors, if they are at hand.
    """
    graph = data.graph
    marginal = [n for n, rv in graph.observed.items() if is_mixture(rv)]
    labels = [n for n, rv in graph.free.items() if is_label(rv)]
    products = [name for name in graph.observed if is_product(graph, name)]
    if not (marginal or labels or products) or graph.marks & {RAGGED, RANDOM}:
        return []
    links, forward = Links(graph), forward_variables(graph, structure)
    found = [_from_mixture(data, links, name) for name in marginal]
    found += [from_labels(data, links, name, forward) for name in labels if name not in forward]
    found += [from_product(data, links, name) for name in products]
    mixtures = [replace(m, forward=forward) for m in found if m and 1 < m.count <= MAX_COMPONENTS]
    return [replace(mixture, sticks=find_sticks(mixture)) for mixture in mixtures]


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
    data = fixing(data, mixture.stand_ins, mixture.first, (1,) * len(shape) if brief else shape)
    parts = []
    for part in mixture.parts:
        batch = batch_shape(data, part.name, arguments_of(part.components[0]) or ())
        if batch[: len(leading)] != leading:
            raise InvalidInputError(
                f"{part.name!r} has shape {batch}, where the rows are {leading}."
            )
        owner = positions((*leading, *[1] * (len(batch) - len(leading))))
        parts.append(Part(part.name, part.components, np.broadcast_to(owner, batch), part.links))
    if mixture.known is not None:
        mixture = replace(mixture, weights=mixture.known.weights, known=None)
    weighed = data.evaluate(mixture.weights, data.probe).shape[:-2]
    if any(length not in (1, own) for length, own in zip(weighed[::-1], shape[::-1], strict=False)):
        raise InvalidInputError(f"The weights are for {weighed} rows, but the data have {shape}.")
    return replace(mixture, data=data, shape=shape, parts=parts)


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
    shape = batch_shape(data, name, arguments)
    part = Part(name, components, positions(shape), links)
    return FiniteMixture(data, weights, count, shape, [part])
