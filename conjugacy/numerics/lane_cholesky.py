"""Sparse Cholesky factorisations of one pattern, at eight points at a time.

The points are the innermost axis, so every step is one vector instruction whatever the sparsity.
"""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from scipy import sparse

from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.elimination import Fill
from conjugacy.numerics.heap import aligned_empty
from conjugacy.numerics.lanes import emit_intrinsic

LANES = 8
_LOWER, _UPPER, _TRANSPOSE = range(3)
_NEXT = np.uint64(1)  # positions are unsigned, to skip the test for a negative index
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Row(types.Type):
    """A row of an array (n, LANES), held in a register."""


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_row = _Row("CholeskyRow")


def _define_operator(instruction: str, function: Any) -> None:
    type_callable(function)(lambda _: lambda a, b: _row if a == b == _row else None)
    lower_builtin(function, _row, _row)(
        lambda _, builder, __, values: getattr(builder, instruction)(*values, flags=("contract",))
    )


_define_operator("fadd", operator.add)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [values[1]])


@intrinsic
def _get(typing: Any, array: Any, i: Any) -> Any:
    """array[i], of a C-ordered array (n, LANES)."""
    return _row(array, types.int64), lambda *call: call[1].load(_address(*call), align=8)


@intrinsic
def _put(typing: Any, array: Any, i: Any, value: Any) -> Any:
    """array[i] = value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.none(array, types.int64, _row), generate


@intrinsic
def _filled(typing: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _row(types.float64), generate


@intrinsic
def _sqrt(typing: Any, value: Any) -> Any:
    return _row(_row), lambda *call: emit_intrinsic(call[1], "sqrt", call[3][0])


@intrinsic
def _where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where `mask` is not zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("!=", values[0], _VECTOR(None)), *values[1:])

    return _row(_row, _row, _row), generate


@kernel()
def aligned(rows: int) -> np.ndarray:
    """An empty array (rows, LANES) whose rows do not straddle cache lines."""
    buffer = np.empty((rows + 1) * LANES)
    start = -np.int64(buffer.ctypes.data) % 64 // 8
    return buffer[start : start + rows * LANES].reshape(rows, LANES)


@kernel(error_model="numpy")
def _factorise(
    multipliers: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    update_starts: np.ndarray,
    updates: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Factorise [[Q, h], [hᵀ, c]] for each block of points.

    Entry terms[t, 0] of a factor starts as Σ values[t] m[terms[t, 1]] m[terms[t, 2]], for
    `multipliers` m (blocks, multipliers, LANES). Column j is updated by the spans of entries in
    updates[update_starts[j] : update_starts[j + 1]]. `factors` has room for every block's factor,
    or for one at a time. `out` (blocks, 3, LANES) receives log det Q, c - hᵀQ⁻¹h, and the sum of
    the diagonals over the pivots.
    """
    size, zero, one = len(starts) - 2, _filled(0.0), _filled(1.0)
    work, held = aligned(size + 1), aligned(1)
    for block in range(len(multipliers)):
        m, result, factor = multipliers[block], out[block], factors[block % len(factors)]
        for entry in range(len(factor)):
            _put(factor, entry, zero)
        for t in range(np.uint64(len(values))):
            product = _filled(values[t]) * _get(m, terms[t, 1]) * _get(m, terms[t, 2])
            _put(factor, terms[t, 0], _get(factor, terms[t, 0]) + product)
        volume, lost = one, zero
        for column in range(np.uint64(size + 1)):
            first, stop = starts[column], starts[column + _NEXT]
            for entry in range(first, stop):
                _put(work, rows[entry], _get(factor, entry))
            for update in range(update_starts[column], update_starts[column + _NEXT]):
                head = _get(factor, updates[update, 0])
                for entry in range(updates[update, 0], updates[update, 1]):
                    _put(work, rows[entry], _get(work, rows[entry]) - _get(factor, entry) * head)
            if column == size:
                break
            scale = one / _sqrt(_get(work, column))
            volume, lost = volume * scale, lost + _get(factor, first) * scale * scale
            for entry in range(first + _NEXT, stop):
                _put(factor, entry, _get(work, rows[entry]) * scale)
            _put(factor, first, scale)  # the diagonal is kept as its reciprocal
            _put(held, 0, volume)
            extreme = column == size - 1
            for lane in range(LANES):
                extreme |= (held[0, lane] > 1e100) | (held[0, lane] < 1e-100)
            if extreme:  # one logarithm serves a long product of pivots
                for lane in range(LANES):
                    result[0, lane] -= 2 * np.log(held[0, lane])
                volume = one
        _put(result, 1, _get(work, size))
        _put(result, 2, lost)


@kernel(error_model="numpy")
def _substitute(
    factors: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    vectors: np.ndarray,
    last: float,
    operation: int,
    out: np.ndarray,
) -> np.ndarray:
    """Apply L⁻¹, L⁻ᵀ or Lᵀ to `vectors` (size × blocks, LANES), each extended by `last`."""
    size, blocks = len(starts) - 2, len(factors)
    for block in range(blocks):
        _put(out, size * blocks + block, _filled(last))
    if operation != _UPPER:
        for i in range(size * blocks):
            _put(out, i, _get(vectors, i))
    entries, length = factors.reshape(-1, LANES), factors.shape[1]
    # The blocks are independent, so taking them in turn hides each one's chain of dependent steps.
    for step in range(size):
        column = size - 1 - step if operation == _UPPER else step
        first, stop = starts[np.uint64(column)], starts[np.uint64(column + 1)]
        for block in range(blocks):
            own, base = column * blocks + block, block * length
            scale = _get(entries, base + np.int64(first))
            if operation == _LOWER:
                value = _get(out, own) * scale
                for entry in range(first + _NEXT, stop):
                    at = np.int64(rows[entry]) * blocks + block
                    _put(out, at, _get(out, at) - _get(entries, base + np.int64(entry)) * value)
            else:
                total = _filled(0.0)
                for entry in range(first + _NEXT, stop):
                    below = _get(out, np.int64(rows[entry]) * blocks + block)
                    total = total + _get(entries, base + np.int64(entry)) * below
                if operation == _UPPER:
                    value = (_get(vectors, own) - total) * scale
                else:
                    value = _get(vectors, own) / scale + total
            _put(out, own, value)
    return out[: size * blocks]


class Pattern:
    """Symmetric matrices [[Q, h], [hᵀ, c]] with one pattern, whose entries vary with the point.

    Term t adds values[t] × m[left[t]] × m[right[t]] to the entry (row[t], column[t]) of the lower
    triangle, where m are a point's multipliers. Q has `size` rows.
    """

    def __init__(
        self, row: np.ndarray, column: np.ndarray, left: np.ndarray, right: np.ndarray, size: int
    ) -> None:
        self.size = size
        shape = (size + 1, size + 1)
        self.fill = fill = Fill.of(sparse.csr_array((np.ones(len(row)), (row, column)), shape))
        own_column = np.repeat(np.arange(size + 1), np.diff(fill.starts))
        position = np.searchsorted(own_column * shape[0] + fill.rows, column * shape[0] + row)
        self._terms = np.column_stack([position, left, right])
        below = np.flatnonzero(fill.rows != own_column)
        below = below[np.argsort(fill.rows[below], kind="stable")]
        updates = np.column_stack([below, fill.starts[own_column[below] + 1]])
        update_starts = np.searchsorted(fill.rows[below], np.arange(size + 2))
        self.layout = fill.starts.astype(np.uint64), fill.rows.astype(np.uint64)
        self._updates = update_starts.astype(np.uint64), updates.astype(np.uint64)

    @property
    def operations(self) -> float:
        """The multiplications in one point's factorisation."""
        return self.fill.operations + len(self._terms) + 10 * self.size

    def factorise(self, values: np.ndarray, multipliers: np.ndarray, keep: bool) -> "Factors":
        """Factorise at each point of `multipliers` (m, count). Solving needs `keep`."""
        fill, count = self.fill, multipliers.shape[1]
        blocks = -(-count // LANES)
        by_block = (
            _padded(multipliers).reshape(len(multipliers), blocks, LANES).swapaxes(0, 1).copy()
        )
        entries = aligned_empty((blocks if keep else 1) * len(fill.rows), LANES)
        entries, out = entries.reshape(-1, len(fill.rows), LANES), np.zeros((blocks, 3, LANES))
        _factorise(by_block, self._terms, values, *self.layout, *self._updates, entries, out)
        return Factors(self, entries, *out.swapaxes(0, 1).reshape(3, -1)[:, :count])


def _padded(array: np.ndarray) -> np.ndarray:
    """(n, count), with the last point repeated to fill the last block."""
    if extra := -array.shape[1] % LANES:
        array = np.concatenate([array, np.repeat(array[:, -1:], extra, axis=1)], axis=1)
    return np.ascontiguousarray(array, float)


@dataclass
class Factors:
    """Q = L Lᵀ at each of several points. Vectors are (size, count).

    `log_det` is that of Q, and `squares` is c - hᵀQ⁻¹h. `cancellation` is the sum of Q's diagonal
    over the pivots, which measures the digits that were lost. Each is (count,).
    """

    pattern: Pattern
    entries: np.ndarray
    log_det: np.ndarray
    squares: np.ndarray
    cancellation: np.ndarray

    def _apply(self, vectors: np.ndarray, operation: int, last: float) -> np.ndarray:
        padded = _padded(vectors)
        room = aligned_empty((self.pattern.size + 1) * len(self.entries), LANES)
        out = _substitute(
            self.entries, *self.pattern.layout, padded.reshape(-1, LANES), last, operation, room
        )
        return out.reshape(padded.shape)[:, : vectors.shape[1]]

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """L⁻ᵀu - Q⁻¹h, which turns standard normals u into draws from N(-Q⁻¹h, Q⁻¹)."""
        return self._apply(noise, _UPPER, 1.0)

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """The inverse of `colour`."""
        return self._apply(vectors, _TRANSPOSE, 1.0)

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        """L⁻¹g, which turns a gradient in x into one in u."""
        return self._apply(gradients, _LOWER, 0.0)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Q⁻¹g."""
        return self._apply(self.pull_back(vectors), _UPPER, 0.0)

    def adopt(self, other: "Factors", taken: np.ndarray) -> None:
        """Take over the other's factors at the points where `taken` (count,) is true."""
        _blend(self.entries, other.entries, _padded(taken[None]).reshape(-1, LANES))
        for name in ("log_det", "squares", "cancellation"):
            np.copyto(getattr(self, name), getattr(other, name), where=taken)


@kernel()
def _blend(ours: np.ndarray, theirs: np.ndarray, taken: np.ndarray) -> None:
    for block in range(len(ours)):
        own, other, mask = ours[block], theirs[block], _get(taken, block)
        for entry in range(ours.shape[1]):
            _put(own, entry, _where(mask, _get(other, entry), _get(own, entry)))
