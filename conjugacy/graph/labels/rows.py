"""Prove that each element of a likelihood depends on one label, and fix that label."""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np
import pytensor.scalar as scalars
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import special
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import Dot

from conjugacy.graph import interpreter
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph, is_scalar_op, unwrap


def _uses(graph: ModelGraph, variable: Variable, label: str) -> bool:
    """Whether a variable depends on the labels, if only as the template of a broadcast."""
    if is_scalar_op(variable, scalars.Second):
        return any(_uses(graph, each, label) for each in variable.owner.inputs)
    return label in graph.dependencies(variable)


def substituted(
    graph: ModelGraph, rv: Variable, label: str, stand_in: dict[Variable, Variable]
) -> Variable:
    """A copy of a distribution's node in which the array of labels gives way to its stand-in."""
    done = dict(stand_in)

    def needs(variable: Variable) -> Sequence[Variable]:
        return [v for v in variable.owner.inputs if _uses(graph, v, label)]

    for each in interpreter.postorder(rv, needs, done):
        node = each.owner.clone_with_new_inputs([done.get(v, v) for v in each.owner.inputs])
        done.update(zip(each.owner.outputs, node.outputs, strict=True))
    return done[rv]


def owners(
    data: Binding,
    label: str,
    source: Variable,
    arguments: Sequence[tuple[Variable, int]],
    shape: tuple[int, ...],
) -> np.ndarray | None:
    """For each element of `shape`, the flat position of the one label that its arguments read.

    `source` is the array of labels, through which alone the arguments depend on `label`. Each
    comes with its number of core axes. The result is None if some element reads several, or none.
    Each element carries the greatest position that reaches it, counted from both ends.
    """
    graph, rows = data.graph, data.evaluate(source, data.probe).shape[:-1]
    count = prod(rows)
    ends = np.stack([np.arange(count), np.arange(count)[::-1]], axis=-1)
    found = {source: ends.reshape(*rows, 2)}

    def needs(variable: Variable) -> list[Variable]:
        return [v for v in variable.owner.inputs if label in graph.dependencies(v)]

    total = np.full(2, -1)
    for argument, core in arguments:
        if label not in graph.dependencies(argument):
            continue
        for each in interpreter.postorder(argument, needs, found):
            own = data.evaluate(each, data.probe).shape[:-1]
            found[each] = np.broadcast_to(_spread(data, each.owner, found, len(own)), (*own, 2))
        total = np.maximum(total, _over_last(found[argument], core))
    total = np.broadcast_to(total, (*shape, 2))
    return total[..., 0] if (total.sum(-1) == count - 1).all() else None


def _over_last(marks: np.ndarray, axes: int) -> np.ndarray:
    return marks.max(tuple(range(-axes - 1, -1)), initial=-1)


def _spread(data: Binding, node: Apply, found: dict[Variable, np.ndarray], rank: int) -> np.ndarray:
    op, output = node.op, node.outputs[0]
    values = [data.evaluate(v, data.probe) for v in node.inputs]
    marks = [
        found[v] if v in found else np.broadcast_to(-1, (*value.shape[:-1], 2))
        for v, value in zip(node.inputs, values, strict=True)
    ]
    marked = [position for position, v in enumerate(node.inputs) if v in found]
    if unwrap(output) is not output:
        return marks[0]
    if isinstance(op, Elemwise):
        return marks[1] if is_scalar_op(output, scalars.Second) else reduce(np.maximum, marks)
    moved = interpreter.moved_inputs(node)
    steered = any(data.graph.unknowns(v) for v in node.inputs[moved.stop :]) if moved else True
    if moved and not steered:
        return interpreter.rearrange(node, [*marks[: moved.stop], *values[moved.stop :]])
    masked = any(getattr(v.type, "dtype", "") == "bool" for v in node.inputs[1:])
    if isinstance(op, interpreter.SUBTENSOR) and 0 not in marked and not masked:
        axes = [axis for axis, entry in enumerate(op.idx_list) if isinstance(entry, int)]
        index = reduce(np.maximum, [marks[1 + op.idx_list[axis]] for axis in axes])
        # NumPy puts the axes of the indices first, unless the indices are side by side.
        before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        return index.reshape(*index.shape[:-1], *[1] * (rank - before - index.ndim + 1), 2)
    if isinstance(op, CAReduce | special.Softmax) and op.axis is not None:
        axes = [axis % (marks[0].ndim - 1) for axis in np.atleast_1d(op.axis)]
        greatest = marks[0].max(tuple(axes), keepdims=True, initial=-1)
        return greatest if isinstance(op, special.Softmax) else greatest.squeeze(tuple(axes))
    if isinstance(getattr(op, "core_op", op), Dot):
        left, right = marks[0].max(-2, keepdims=True), marks[1].max(-3, keepdims=True)
        return np.maximum(left, right)
    if isinstance(op, Blockwise):
        cores = zip(marks, map(len, op.inputs_sig), strict=True)
        batch = reduce(np.maximum, [_over_last(*pair) for pair in cores])
        return batch.reshape(*batch.shape[:-1], *[1] * (rank - batch.ndim + 1), 2)
    return reduce(np.maximum, [_over_last(each, each.ndim - 1) for each in marks])
