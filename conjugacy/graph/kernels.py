"""Evaluate a covariance matrix's graph cheaply, at many points.

A kernel is mostly elementwise arithmetic on distances. So the graph is turned into a list of
operations on the entries of the lower triangle alone. What depends on no unknown is computed once,
and entries with the same inputs, as on a regular grid, are computed together. Any other operation
is evaluated whole by the interpreter, and its entries are picked out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pytensor.scalar as scalars
import pytensor.tensor as pt
from pytensor.graph.basic import Variable, equal_computations
from pytensor.tensor import basic, math
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from conjugacy.algebra.expressions import Points
from conjugacy.graph.binding import Binding
from conjugacy.graph.interpreter import scalar_function
from conjugacy.graph.model import is_scalar_op, unwrap
from conjugacy.numerics import matrices
from conjugacy.numerics.grouping import distinct_rows
from conjugacy.numerics.resources import require_memory
from conjugacy.numerics.ridge import EPSILON, diagonal

MAX_UNROLLED = 8  # input dimensions; with more, a matrix product is quicker than their sum

# Each axis of a variable is read at the entry's row, at its column, or at a fixed position.
ROW, COLUMN = "row", "column"
type Index = tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class _Fixed:
    values: np.ndarray  # (entries,), or (1,) if all are the same

    @classmethod
    def of(cls, values: np.ndarray) -> "_Fixed":
        values = np.atleast_1d(values)
        return cls(values[:1].copy() if (values == values[:1]).all() else values)


@dataclass(frozen=True, eq=False)
class _Picked:
    variable: Variable
    index: Index


@dataclass(frozen=True, eq=False)
class _Operation:
    function: Callable[..., np.ndarray]
    inputs: Sequence["_Node"]


type _Node = _Fixed | _Picked | _Operation


def _scaled_inputs(variable: Variable) -> Variable | None:
    """The Z of PyMC's expression for the squared distances between the rows of Z."""
    if not is_scalar_op(variable, scalars.Clip) or not is_scalar_op(
        variable.owner.inputs[0], scalars.Add
    ):
        return None
    cross = variable.owner.inputs[0].owner.inputs[0]
    square = cross.owner.inputs[-1].owner if is_scalar_op(cross, scalars.Mul) else None
    if square is None or not isinstance(square.op, math.Dot):
        return None
    z = square.inputs[0]
    norms = pt.sum(pt.square(z), 1)
    expected = -2.0 * pt.dot(z, z.T) + (pt.reshape(norms, (-1, 1)) + pt.reshape(norms, (1, -1)))
    return z if equal_computations([variable], [pt.clip(expected, 0.0, np.inf)]) else None


def _is_zero(node: _Node) -> bool:
    return isinstance(node, _Fixed) and not node.values.any()


def _broadcast(index: Index, variable: Variable) -> Index:
    """The index into an input that is broadcast against an output's."""
    own = zip(index[len(index) - variable.type.ndim :], variable.type.broadcastable, strict=True)
    return tuple(0 if single else position for position, single in own)


class _Entries:
    """Computes the entries at some `rows` and `columns`: all on the diagonal, or all below it."""

    def __init__(
        self, matrix: Variable, data: Binding, rows: np.ndarray, columns: np.ndarray
    ) -> None:
        self._data, self._places = data, {ROW: rows, COLUMN: columns}
        self._on_diagonal = np.array_equal(rows, columns)
        self._found: dict[tuple[Variable, Index], _Node] = {}
        with np.errstate(all="ignore"):
            self._root = self._read(matrix, (0,) * (matrix.type.ndim - 2) + (ROW, COLUMN))
        del self._found
        self._order: dict[_Node, _Node] = {}  # each node, and the last one that reads it
        self._schedule(self._root, self._root)
        self._fixed = {node: node.values for node in self._order if isinstance(node, _Fixed)}
        self.size, self.codes = len(rows), np.arange(len(rows))
        picked = [node for node in self._order if isinstance(node, _Picked)]
        if not any(position in self._places for node in picked for position in node.index):
            self._merge_equal_entries()
        self.work = self.size * len(self._order)

    def _merge_equal_entries(self) -> None:
        varied = [node for node, values in self._fixed.items() if len(values) > 1]
        table = np.column_stack([self._fixed[node] for node in varied] or [np.zeros(self.size)])
        self.codes, member = distinct_rows(table)
        self._fixed |= {node: self._fixed[node][member] for node in varied}
        self.size = len(member)

    def _schedule(self, node: _Node, reader: _Node) -> None:
        if node not in self._order and isinstance(node, _Operation):
            for each in node.inputs:
                self._schedule(each, node)
            self._order |= dict.fromkeys(node.inputs, node)
        self._order[node] = reader

    def _pick(self, values: np.ndarray, index: Index) -> np.ndarray:
        return values[tuple(self._places.get(position, position) for position in index)]  # type: ignore[arg-type]

    def _apply(self, function: Callable[..., np.ndarray], *inputs: _Node) -> _Node:
        fixed = [node.values for node in inputs if isinstance(node, _Fixed)]
        if len(fixed) == len(inputs):
            return _Fixed.of(function(*fixed))
        return _Operation(function, inputs)

    def _read(self, variable: Variable, index: Index) -> _Node:
        key = variable, _broadcast(index, variable)
        if key not in self._found:
            self._found[key] = self._rule(*key) or self._whole(*key)
        return self._found[key]

    def _whole(self, variable: Variable, index: Index) -> _Node:
        if self._data.graph.unknowns(variable):
            return _Picked(variable, index)
        return _Fixed.of(self._pick(self._data.value(variable), index))

    def _rule(self, variable: Variable, index: Index) -> _Node | None:
        graph, node = self._data.graph, variable.owner
        named = variable in graph.inputs or variable in graph.observed_names
        if named or node is None or not {ROW, COLUMN} & set(index):
            return None
        op = node.op
        if unwrap(variable) is not variable or isinstance(op, basic.Alloc):
            return self._read(node.inputs[0], index)
        if isinstance(op, DimShuffle):
            by_axis = dict(zip(op.new_order, index, strict=True))
            return self._read(
                node.inputs[0], tuple(by_axis.get(a, 0) for a in range(op.input_ndim))
            )
        if isinstance(op, basic.AllocDiag) and op.offset == 0 and set(index) == {ROW, COLUMN}:
            vector = node.inputs[0]
            if vector.type.ndim == 1:
                return self._read(vector, (ROW,)) if self._on_diagonal else _Fixed(np.zeros(1))
        if isinstance(op, math.Sum) and len(op.axis or ()) == 1:
            return self._sum(node.inputs[0], index, op.axis[0])
        if len(index) == 2 and (z := _scaled_inputs(variable)) is not None:
            return self._squared_distance(z, index)
        floats = all(v.type.dtype == "float64" for v in node.outputs)
        if isinstance(op, Elemwise) and floats and (function := scalar_function(op.scalar_op)):
            inputs = [self._read(v, index) for v in node.inputs]
            if isinstance(op.scalar_op, scalars.Add):  # noise and jitter are 0 off the diagonal
                return self._total([each for each in inputs if not _is_zero(each)] or inputs)
            if all(v.type.dtype.startswith("float") for v in node.inputs):
                return self._apply(function, *inputs)
            return self._apply(lambda *xs: function(*(1.0 * x for x in xs)), *inputs)
        return None

    def _shape(self, variable: Variable) -> tuple[int, ...]:
        known = variable.type.shape
        return (
            self._data.evaluate(variable, self._data.probe).shape[:-1] if None in known else known
        )

    def _total(self, terms: Sequence[_Node]) -> _Node | None:
        add = partial(self._apply, partial(np.add, dtype=float))
        return reduce(add, terms) if terms else None

    def _sum(self, summed: Variable, index: Index, axis: int) -> _Node | None:
        if (length := self._shape(summed)[axis]) > MAX_UNROLLED:
            return None
        indices = [(*index[:axis], position, *index[axis:]) for position in range(length)]
        return self._total([self._read(summed, each) for each in indices])

    def _squared_distance(self, z: Variable, index: Index) -> _Node | None:
        """From differences of the inputs, which keep the digits that PyMC's squares lose."""
        factors = z.owner.inputs if is_scalar_op(z, scalars.Mul) else []
        if len(factors) != 2 or not factors[1].type.broadcastable[0]:
            return None
        (inputs, scale), dimensions = factors, range(self._shape(z)[1])
        shared = scale.type.broadcastable[1] and not self._data.graph.unknowns(inputs)
        if len(dimensions) > MAX_UNROLLED and not shared:
            return None

        def gap(dimension: int) -> _Node:
            ends = [self._read(inputs, (position, dimension)) for position in index]
            return self._apply(lambda a, b: np.square(np.subtract(a, b, dtype=float)), *ends)

        def scaled(squares: _Node, dimension: int) -> _Node:
            return self._apply(lambda d, s: d * s**2, squares, self._read(scale, (0, dimension)))

        if shared:
            x = self._data.value(inputs).astype(float).T
            squares = (
                (self._pick(each, index[:1]) - self._pick(each, index[1:])) ** 2 for each in x
            )
            return scaled(_Fixed.of(sum(squares, np.zeros(1))), 0)
        return self._total([scaled(gap(dimension), dimension) for dimension in dimensions])

    def __call__(self, evaluate: Callable[[Variable], np.ndarray]) -> np.ndarray:
        """The distinct entries, in an array that broadcasts to (points, size)."""
        values: dict[_Node, np.ndarray] = dict(self._fixed.items())
        for node in self._order:
            if isinstance(node, _Picked):
                picked = self._pick(evaluate(node.variable), node.index)
                values[node] = picked.reshape(-1, picked.shape[-1]).T
            elif isinstance(node, _Operation):
                values[node] = node.function(*(values[each] for each in node.inputs))
                for each in set(node.inputs):
                    if self._order[each] is node:
                        del values[each]
        return values[self._root]


class Kernel:
    """A symmetric matrix with `size` rows that depends on the unknowns."""

    def __init__(self, matrix: Variable, data: Binding, size: int) -> None:
        remedy = "pm.gp.HSGP needs no such matrix."
        require_memory(200.0 * size**2, f"A covariance matrix of {size:,} rows", remedy)
        self._data, self.size = data, size
        every, below = np.arange(size), np.tril_indices(size, -1)
        self._parts = _Entries(matrix, data, every, every), _Entries(matrix, data, *below)
        self._source = np.diag(self._parts[0].codes)
        self._source[below] = self._source.T[below] = self._parts[0].size + self._parts[1].codes
        self.work = size**2 + sum(part.work for part in self._parts)

    def __call__(self, points: Points, span: slice) -> np.ndarray:
        """The matrices at a span of the points, (points, size, size)."""

        def within(values: np.ndarray) -> np.ndarray:
            return values[..., span] if values.shape[-1] > 1 else values

        few = Points(self._data, {name: within(value) for name, value in points.values.items()})

        def evaluate(variable: Variable) -> np.ndarray:
            # Scalars and vectors are computed once for all the points, but matrices might not fit.
            if variable.type.broadcastable.count(False) < 2:
                return within(self._data.evaluate(variable, points))
            return self._data.evaluate(variable, few)

        on, below = self._parts
        entries = np.empty((span.stop - span.start, on.size + below.size))
        entries[:, : on.size], entries[:, on.size :] = on(evaluate), below(evaluate)
        return entries.take(self._source, axis=1, mode="clip")

    def root(self, points: Points, span: slice) -> np.ndarray:
        """The lower Cholesky factors, for a process that is not observed.

        A smooth kernel with little jitter may fail by rounding alone. The posterior's mass goes on
        there, so its diagonal is raised by about that rounding error.
        """
        covariance = self(points, span)
        factor = matrices.cholesky(covariance)
        if (failed := np.isnan(factor[:, 0, 0])).any():
            diagonal(covariance)[:] *= 1 + 16 * EPSILON * self.size
            factor[failed] = matrices.cholesky(covariance[failed])
        return factor
