"""Which axis of each input an operation carries, position by position, to an axis of its output."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, special
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape

from conjugacy.graph.interpreter import IDENTITY, SUBTENSOR
from conjugacy.graph.variables import is_distribution, size_of

type Axes = list[int | None]


def is_repeated(variable: Variable, axis: int) -> bool:
    return bool(variable.type.broadcastable[axis])


def passes_through(node: Apply) -> bool:
    """Whether the output is the first input."""
    return isinstance(getattr(node.op, "core_op", node.op), (*IDENTITY, CheckAndRaise))


def carried_axes(node: Apply, axis: int) -> Axes | None:
    """For each input, the axis whose slice i is all that slice i of the output reads of it.

    None for an input that every slice reads whole, and for the result if nothing is proved.
    """
    op, inputs, rank = node.op, node.inputs, getattr(node.outputs[-1].type, "ndim", 0)
    others: Axes = [None] * (len(inputs) - 1)
    if passes_through(node):
        return [axis, *others]
    if is_distribution(node.outputs[-1]):  # a mixture's component
        size = size_of(node)
        return [
            axis if v is not size and getattr(v.type, "ndim", -1) == rank else None for v in inputs
        ]
    if isinstance(op, Elemwise) or (isinstance(op, Blockwise) and axis < op.batch_ndim(node)):
        return [axis] * len(inputs)
    if isinstance(getattr(op, "core_op", op), Dot):
        return [axis, None] if axis == rank - 2 else [None, axis]
    if isinstance(op, DimShuffle):
        return [None if op.new_order[axis] == "x" else op.new_order[axis]]
    if isinstance(op, CAReduce | special.LogSumExp):
        gone = _acted_on(op, inputs[0])
        return [[kept for kept in range(inputs[0].type.ndim) if kept not in gone][axis]]
    if isinstance(op, special.Softmax | special.LogSoftmax | extra_ops.CumOp | basic.Join):
        return None if axis in _acted_on(op, inputs[0]) else [axis] * len(inputs)
    if isinstance(op, basic.Alloc):
        own = axis - (rank - inputs[0].type.ndim)
        return [own if own >= 0 else None, *others]
    if isinstance(op, Reshape):  # only between shapes (n, 1, ...)
        thin = all(all(v.type.broadcastable[1:]) for v in (inputs[0], node.outputs[0]))
        return [0, None] if thin and axis == 0 and inputs[0].type.ndim else None
    if isinstance(op, SUBTENSOR):
        return _through_index(node, axis)
    if isinstance(op, Einsum) and "." not in op.subscripts and "->" in op.subscripts:
        operands, result = op.subscripts.replace(" ", "").split("->")
        letter, names = result[axis], operands.split(",")
        if all(name.count(letter) <= 1 for name in names):
            return [name.index(letter) if letter in name else None for name in names]
    return None


def _acted_on(op: Any, variable: Variable) -> tuple[int, ...]:
    rank = variable.type.ndim
    return tuple(range(rank)) if op.axis is None else normalize_axis_tuple(op.axis, rank)


def index_arrays(node: Apply) -> dict[int, int]:
    """For each axis that is indexed by numbers and not sliced, the position of that input."""
    return {
        axis: 1 + entry for axis, entry in enumerate(node.op.idx_list) if isinstance(entry, int)
    }


def _through_index(node: Apply, axis: int) -> Axes | None:
    """NumPy's rule: the indices' joint shape replaces them if they are adjacent, else leads."""
    source, entries, indexed = node.inputs[0], node.op.idx_list, index_arrays(node)
    if any(node.inputs[position].type.dtype == "bool" for position in indexed.values()):
        return None
    rank = max((node.inputs[position].type.ndim for position in indexed.values()), default=0)
    sliced = [own for own in range(source.type.ndim) if own not in indexed]
    adjacent = bool(indexed) and max(indexed) - min(indexed) == len(indexed) - 1
    start = min(indexed) if adjacent else 0
    found: Axes = [None] * len(node.inputs)
    if start <= axis < start + rank:
        for position in indexed.values():
            own = axis - start - (rank - node.inputs[position].type.ndim)
            found[position] = own if own >= 0 else None
        return found
    found[0] = own = sliced[axis if axis < start else axis - rank]
    return found if own >= len(entries) or entries[own] == slice(None) else None
