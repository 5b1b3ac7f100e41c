"""The columns that pick a group, and the labels that the model's coords give those groups."""

from dataclasses import dataclass
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import CategoricalRV

from conjugacy.graph.binding import Binding, array_under
from conjugacy.graph.interpreter import SUBTENSOR
from conjugacy.graph.model import RANDOM, ModelGraph, unwrap
from conjugacy.graph.rows.axes import carried_axes, index_arrays, is_repeated
from conjugacy.graph.rows.proof import named_leaves, parameters
from conjugacy.graph.variables import is_distribution


@dataclass(frozen=True)
class Groups:
    """A column holds positions below `count`, or else `labels`: the coords of `dim`."""

    count: int
    dim: str | None = None
    labels: tuple[Any, ...] | None = None


def _dim_of(graph: ModelGraph, variable: Variable, axis: int) -> str | None:
    """The name of an axis, from the nearest variable that has dims and shares the axis."""
    names = {v: n for group in (graph.deterministics, graph.containers) for n, v in group.items()}
    names |= graph.free_names
    pending, seen = [(variable, axis)], set()
    while pending:
        variable, axis = task = pending.pop(0)
        if task in seen or is_repeated(variable, axis):
            continue
        seen.add(task)
        dims = graph.dims.get(names.get(variable), ())
        if axis < len(dims) and dims[axis] in graph.coords:
            return dims[axis]
        if variable.owner and not is_distribution(variable):
            axes = carried_axes(variable.owner, axis) or ()
            pending += [
                (v, a) for v, a in zip(variable.owner.inputs, axes, strict=False) if a is not None
            ]
    return None


def group_uses(graph: ModelGraph) -> list[tuple[Variable, Variable, int]]:
    """Each index, with the array and the axis that it picks from."""
    uses: list[tuple[Variable, Variable, int]] = []
    for name, rv in graph.observed.items():
        if isinstance(unwrap(rv).owner.op, CategoricalRV):
            [(p, _)] = parameters(unwrap(rv))
            uses.append((graph.observations[name], p, p.type.ndim - 1))
    outputs = [*graph.observed.values(), *graph.free.values(), *graph.deterministics.values()]
    for variable in ancestors(outputs):
        if (node := variable.owner) and isinstance(node.op, SUBTENSOR):
            uses += [
                (node.inputs[i], node.inputs[0], axis) for axis, i in index_arrays(node).items()
            ]
    return uses


def column_of(graph: ModelGraph, index: Variable) -> Variable:
    """The array that an index is, or that it observes if it is an observed variable."""
    index = array_under(index)
    name = graph.observed_names.get(index)
    return index if name is None else array_under(graph.observations[name])


def group_columns(data: Binding) -> dict[str, Groups]:
    """The named leaves that index an array as they are, or are a Categorical's values."""
    graph = data.graph
    names = {leaf: name for name, leaf in named_leaves(graph).items()}
    found: dict[str, Groups] = {}
    for index, indexed, axis in group_uses(graph):
        index = column_of(graph, index)
        if (
            index not in names
            or index.type.dtype == "bool"
            or RANDOM in graph.dependencies(indexed)
        ):
            continue
        count, dim = data.evaluate(indexed, data.probe).shape[axis], _dim_of(graph, indexed, axis)
        labels = tuple(graph.coords[dim]) if dim and len(graph.coords[dim]) == count else None
        earlier = found.get(names[index])
        if earlier is None or (labels and not earlier.labels):
            found[names[index]] = Groups(count, dim, labels)
    return found
