"""Evaluate PyTensor graphs at a batch of points with NumPy, compiling nothing.

Every value carries the points as its last axis, of length 1 where it is the same at all of them.
Indexing, reshaping and broadcasting then need no change. Integers and floats are kept at 64 bits.
An operation with no rule here runs its own `perform`, a point at a time.
Where an operation raises at some points only, those points get NaN and the others their values.
"""

import threading
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.scalar as scalars
from numpy.lib.array_utils import normalize_axis_tuple
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.utils import MethodNotDefined
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, special, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.linalg import Cholesky, MatrixInverse, SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.utils import import_func_from_string
from scipy import special as scipy_special

from conjugacy.numerics import matrices

type Values = dict[Any, np.ndarray]

SUBTENSOR = (subtensor.Subtensor, subtensor.AdvancedSubtensor)
INC_SUBTENSOR = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
IDENTITY = (TypeCastingOp, SpecifyShape, basic.ScalarFromTensor, basic.TensorFromScalar)
_SPARSE_PRODUCTS = ("Dot", "StructuredDot")
_PERFORMING = threading.RLock()  # a Scan keeps its state in the operation
WIDE = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}


def widen(value: Any) -> np.ndarray:
    """A value with an axis of one point. What is no array of numbers is boxed."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        array = np.asarray(np.ma.filled(value, np.nan) if np.ma.is_masked(value) else value)
        return array.astype(WIDE.get(array.dtype.kind, array.dtype), copy=False)[..., None]
    box = np.empty(1, object)
    box[0] = value
    return box


def postorder[T](root: T, inputs: Callable[[T], Iterable[T]], done: Container[T]) -> Iterator[T]:
    """Yield each ancestor before what uses it. The caller must add each one to `done`."""
    stack = [root]
    while stack:
        if stack[-1] in done:
            stack.pop()
        elif waiting := [item for item in inputs(stack[-1]) if item not in done]:
            stack += reversed(waiting)
        else:
            yield stack.pop()


def inputs_of(variable: Variable) -> Sequence[Variable]:
    return variable.owner.inputs if variable.owner else ()


def run(outputs: Sequence[Variable], values: Values, rng: Any = None) -> list[np.ndarray]:
    """Evaluate from `values`, which gains every intermediate result."""
    for output in outputs:
        for variable in postorder(output, inputs_of, values):
            if variable.owner is None:
                constant = isinstance(variable, Constant)
                values[variable] = widen(variable.data if constant else variable.get_value())
            else:
                node = variable.owner
                results = apply(node, [values[v] for v in node.inputs], rng)
                values.update(zip(node.outputs, results, strict=True))
    return [values[output] for output in outputs]


_SCALAR_RULES: dict[type, Callable[..., np.ndarray]] = {
    scalars.Second: lambda x, y: np.broadcast_to(y, np.broadcast_shapes(x.shape, y.shape)),
    scalars.Identity: lambda x: x,
    scalars.Cast: lambda x: x,
    scalars.Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    scalars.Softplus: lambda x: np.logaddexp(0, x),
    scalars.Log1mexp: lambda x: np.where(x < -0.693, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


@cache
def scalar_function(op: Any) -> Callable[..., np.ndarray] | None:
    """The NumPy or SciPy function of an elementwise operation."""
    if type(op) in _SCALAR_RULES:
        return _SCALAR_RULES[type(op)]
    name, arity, outputs = getattr(op, "nfunc_spec", None) or ("", 0, 0)
    function = outputs == 1 and import_func_from_string(name)
    if not function:
        return None
    return lambda *arrays: reduce(function, arrays) if len(arrays) > arity else function(*arrays)


def _kind(variable: Variable) -> Any:
    return WIDE[np.dtype(variable.type.dtype).kind]


def _elementwise(node: Apply, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
    op = getattr(node.op, "scalar_op", node.op)
    if (function := scalar_function(op)) is None:
        return None
    kind = _kind(node.outputs[0])
    if kind is not np.bool_ and not isinstance(op, scalars.Switch | scalars.Second | scalars.Cast):
        inputs = [x.astype(np.result_type(x, kind), copy=False) for x in inputs]
    result, own = np.asarray(function(*inputs)), np.dtype(node.outputs[0].type.dtype)
    wraps = own.kind == "u" or (own.kind == "i" and own.itemsize < 4)
    if wraps and isinstance(op, scalars.Cast | scalars.Invert):  # here the width is the meaning
        result = result.astype(own)
    return result.astype(kind, copy=False)


def _spread(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    [points] = np.broadcast_shapes(*{array.shape[-1:] for array in arrays})
    return [np.broadcast_to(array, (*array.shape[:-1], points)) for array in arrays]


def moved_inputs(node: Apply) -> range | None:
    """For an operation that only rearranges elements, which of its inputs supply them."""
    op = node.op
    if isinstance(op, basic.Join | basic.MakeVector):
        return range(len(node.inputs))
    if isinstance(op, INC_SUBTENSOR):
        return range(2) if op.set_instead_of_inc else None
    if isinstance(op, Elemwise):
        choices = {scalars.Switch: range(1, 3), scalars.Second: range(1, 2)}
        return choices.get(type(op.scalar_op))
    plain = (DimShuffle, Reshape, basic.Alloc, basic.ExtractDiag, extra_ops.Repeat)
    return range(1) if isinstance(op, plain + SUBTENSOR) else None


def index_of(op: Any, indices: Sequence[np.ndarray]) -> tuple[Any, ...]:
    plain = [index[..., 0][()] for index in indices]
    return subtensor.unflatten_index_variables(plain, op.idx_list)


def rearrange(node: Apply, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Run an operation that has `moved_inputs`, on elements of any type."""
    op, x = node.op, inputs[0]
    if isinstance(op, Elemwise):
        return scalar_function(op.scalar_op)(*inputs)  # type: ignore[misc]
    if isinstance(op, DimShuffle):
        kept = [axis for axis in op.new_order if axis != "x"]
        lengths = [1 if axis == "x" else x.shape[axis] for axis in op.new_order]
        return x.transpose(*kept, *op.drop, x.ndim - 1).reshape(*lengths, x.shape[-1])
    if isinstance(op, SUBTENSOR):
        return x[index_of(op, inputs[1:])]
    if isinstance(op, INC_SUBTENSOR):
        x, y = _spread(inputs[:2])
        out, index = x.astype(np.result_type(x, y)), index_of(op, inputs[2:])
        if op.set_instead_of_inc:
            out[index] = y
        elif getattr(op, "ignore_duplicates", True):
            out[index] += y
        else:
            np.add.at(out, index, y)
        return out
    if isinstance(op, basic.Join):
        return np.concatenate(_spread(inputs), op.axis % (x.ndim - 1))
    if isinstance(op, basic.MakeVector):
        return np.stack(_spread(inputs))
    if isinstance(op, Reshape):
        return x.reshape(*inputs[1][:, 0], x.shape[-1])
    if isinstance(op, basic.Alloc):
        return np.broadcast_to(x, (*(length.item() for length in inputs[1:]), x.shape[-1]))
    if isinstance(op, extra_ops.Repeat):
        return np.repeat(x, inputs[1][..., 0], op.axis)
    return np.diagonal(x, op.offset, op.axis1, op.axis2).swapaxes(-1, -2)


def _solve_triangular(op: Any, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a = np.tril(a) if op.lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a) if op.unit_diagonal else a
    return np.matvec(matrices.inverse(a), b) if op.b_ndim == 1 else matrices.inverse(a) @ b


def _matrix_function(op: Any) -> Callable[..., np.ndarray] | None:
    """The NumPy function of a matrix operation, which takes its batch axes first."""
    if isinstance(op, Dot):
        return np.matmul
    if isinstance(op, MatrixInverse):
        return matrices.inverse
    if isinstance(op, Cholesky):
        return matrices.cholesky if op.lower else lambda m: matrices.cholesky(m.mT).mT
    if isinstance(op, SolveTriangular):
        return lambda a, b: _solve_triangular(op, a, b)
    return None


def sparse_side(node: Apply) -> int | None:
    """For a product of a sparse matrix and a dense tensor, which of the two inputs is sparse."""
    op = type(node.op)  # known by name, because importing pytensor.sparse is slow
    if not op.__module__.startswith("pytensor.sparse") or op.__name__ not in _SPARSE_PRODUCTS:
        return None
    sides = [side for side, v in enumerate(node.inputs) if hasattr(v.type, "format")]
    return sides[0] if len(sides) == 1 else None


def _sparse_product(matrix: Any, x: np.ndarray, side: int) -> np.ndarray:
    axis = 0 if side == 0 else -2
    matrix, x = matrix.T if side else matrix, np.moveaxis(x, axis, 0)
    return np.moveaxis((matrix @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:]), 0, axis)


def _axes(op: Any, x: np.ndarray) -> tuple[int, ...]:
    rank = x.ndim - 1
    return tuple(range(rank)) if op.axis is None else normalize_axis_tuple(op.axis, rank)


def _draw(node: Apply, inputs: Sequence[np.ndarray], rng: Any) -> np.ndarray:
    """Draw once for each point. `rng` is (generator, number of points)."""
    op, (generator, points), (_, size, *parameters) = node.op, rng, inputs
    batches = [p.shape[: p.ndim - 1 - k] for p, k in zip(parameters, op.ndims_params, strict=True)]
    batch = np.broadcast_shapes(*batches) if size.dtype == object else tuple(size[:, 0])
    leading = [
        np.moveaxis(p[(None,) * (len(batch) - len(own))], -1, 0).copy()  # SciPy wants them writable
        for p, own in zip(parameters, batches, strict=True)
    ]
    draws = op.rng_fn(generator, *leading, (points, *batch))
    return np.moveaxis(np.asarray(draws, _kind(node.outputs[1])), 0, -1)


def _single(node: Apply, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
    """The one output of an operation that has a rule."""
    op, x = node.op, inputs[0]
    core = op.core_op if isinstance(op, Blockwise) else op
    if isinstance(core, IDENTITY):
        return x
    if isinstance(op, Elemwise | scalars.ScalarOp):
        return _elementwise(node, inputs)
    moved = range(2) if isinstance(op, INC_SUBTENSOR) else moved_inputs(node)
    if moved is not None and all(v.shape[-1] == 1 for v in inputs[moved.stop :]):
        return rearrange(node, inputs).astype(_kind(node.outputs[0]), copy=False)
    if isinstance(op, SUBTENSOR) and op.idx_list == (0,) and inputs[1].dtype.kind == "i":
        by_point = np.moveaxis(x, -1, 0)[np.arange(x.shape[-1]), inputs[1]]
        return np.moveaxis(by_point, inputs[1].ndim - 1, -1)
    if isinstance(op, Shape | Shape_i):
        return np.array(x.shape[:-1], np.int64)[getattr(op, "i", ...), None]
    if isinstance(op, basic.AllocEmpty):
        return np.zeros((*(length.item() for length in inputs), 1), _kind(node.outputs[0]))
    if isinstance(op, CAReduce):
        function = getattr(np, op.scalar_op.nfunc_spec[0])
        return function.reduce(x.astype(_kind(node.outputs[0]), copy=False), _axes(op, x))
    if isinstance(op, CheckAndRaise):
        holds = reduce(np.logical_and, inputs[1:])
        return x if holds.all() else np.where(holds, x, np.nan)
    if isinstance(op, extra_ops.CumOp):
        return (np.cumsum if op.mode == "add" else np.cumprod)(x, _axes(op, x)[0])
    if isinstance(op, SortOp | ArgSortOp):
        order = np.sort if isinstance(op, SortOp) else np.argsort
        return order(x, _axes(op, x)[0], kind="stable")
    if isinstance(op, special.LogSumExp):
        return scipy_special.logsumexp(x, _axes(op, x))
    if isinstance(op, special.Softmax | special.LogSoftmax):
        normalize = scipy_special.softmax if isinstance(op, special.Softmax) else None
        return (normalize or scipy_special.log_softmax)(x, _axes(op, x))
    if function := _matrix_function(core):
        return np.moveaxis(function(*(np.moveaxis(v, -1, 0) for v in inputs)), 0, -1)
    if (side := sparse_side(node)) is not None and len(inputs[side]) == 1:
        return _sparse_product(inputs[side][0], inputs[1 - side], side)
    if hasattr(op, "on_points"):
        return op.on_points(*inputs)
    return None


def apply(node: Apply, inputs: Sequence[np.ndarray], rng: Any = None) -> list[np.ndarray]:
    """All outputs of one node. It raises only if the operation fails at every point."""
    if isinstance(node.op, RandomVariable):
        if rng is None:
            raise NotImplementedError(f"{node.op} is random, and no variable of the model")
        return [inputs[0], _draw(node, inputs, rng)]
    pairs = list(zip(node.inputs, inputs, strict=True))
    if failed := [mask for pair in pairs if (mask := _failed_points(*pair)) is not None]:
        return _without_points(node, inputs, reduce(np.logical_or, failed), rng)
    try:
        if len(node.outputs) == 1 and inputs and (result := _single(node, inputs)) is not None:
            return [result]
    except (IndexError, ValueError):  # such as an index that is out of bounds at one point
        if all(x.shape[-1] == 1 for x in inputs):
            raise
        return _point_by_point(lambda own: apply(node, own), inputs)
    if isinstance(node.op, OpFromGraph):
        inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
        return run(node.op.inner_outputs, inner, rng)
    return _point_by_point(lambda own: _perform(node, own), inputs)


def prepare(node: Apply) -> Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]:
    """`apply` for one node, with the choice of rule made once. A sampler repeats it many times."""
    op = node.op
    function = scalar_function(op.scalar_op) if isinstance(op, Elemwise) else None
    if function is None or isinstance(op.scalar_op, scalars.Cast) or len(node.outputs) > 1:
        return lambda inputs: apply(node, inputs)
    kinds, kind = [np.dtype(_kind(v)) for v in node.inputs], _kind(node.outputs[0])
    arithmetic = kind is np.float64 and not isinstance(
        op.scalar_op, scalars.Switch | scalars.Second
    )
    if not (kind is np.bool_ or np.float64 in kinds):
        return lambda inputs: apply(node, inputs)

    def elementwise(inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if [x.dtype for x in inputs] != kinds:  # a test or an integer has failed at some point
            return apply(node, inputs)
        result = function(*([x.astype(kind, copy=False) for x in inputs] if arithmetic else inputs))
        return (result.astype(kind, copy=False),)

    return elementwise


def _failed_points(variable: Variable, value: np.ndarray) -> np.ndarray | None:
    """Integers and booleans have no NaN, so after a failure they are held as floats that do."""
    if value.dtype.kind != "f" or getattr(variable.type, "dtype", "f").startswith("f"):
        return None
    failed = np.isnan(value).any(tuple(range(value.ndim - 1)))
    return failed if failed.any() else None


def _without_points(
    node: Apply, inputs: Sequence[np.ndarray], failed: np.ndarray, rng: Any
) -> list[np.ndarray]:
    """The outputs with NaN at the failed points, where another point's inputs stand in."""
    whole = [
        x
        if _failed_points(v, x) is None
        else np.nan_to_num(np.where(failed, x[..., [np.argmin(failed)]], x)).astype(_kind(v))
        for v, x in zip(node.inputs, inputs, strict=True)
    ]
    outputs = apply(node, whole, rng)
    return [x if x.dtype == object else np.where(failed, np.nan, x) for x in outputs]


def at_point(value: np.ndarray, point: int) -> np.ndarray:
    """One point of a value, as a batch of one."""
    return value if value.shape[-1] == 1 else value[..., point : point + 1]


def _point_by_point(
    compute: Callable[[list[np.ndarray]], list[np.ndarray]], inputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    count, results = max((x.shape[-1] for x in inputs), default=1), {}
    for point in range(count):
        try:
            results[point] = compute([at_point(x, point) for x in inputs])
        except Exception as error:  # a user's operation may raise anything outside its domain
            fatal = isinstance(error, NotImplementedError | MemoryError)
            if fatal or (point == count - 1 and not results):
                raise
    missing = [np.full(x.shape, np.nan) for x in next(iter(results.values()))]
    columns = zip(*(results.get(point, missing) for point in range(count)), strict=True)
    return [np.concatenate(column, axis=-1) for column in columns]


def _perform(node: Apply, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run the operation's own Python code at one point."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    arguments = [_narrow(v, x[..., 0]) for v, x in zip(node.inputs, inputs, strict=True)]
    with _PERFORMING:
        try:
            node.op.perform(node, arguments, storage)
        except MethodNotDefined:
            raise NotImplementedError(f"{node.op} has no Python implementation") from None
    return [widen(cell[0]) for cell in storage]


def _narrow(variable: Variable, one: np.ndarray) -> Any:
    """One point's value, as the operation's own code expects it."""
    if one.dtype == object:
        return one[()]
    one = one.astype(variable.type.dtype)
    return one[()] if isinstance(variable.type, scalars.ScalarType) else one
