"""Sparse Cholesky factorisations of one pattern, at eight points at a time.

The points are the innermost axis, so every step is one vector instruction whatever the sparsity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.elimination import Fill

LANES = 8
_LOWER, _UPPER, _TRANSPOSE = range(3)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def _row(call: Any, position: int) -> Any:
    """A pointer to the row of a C-ordered (n, LANES) argument that the next argument numbers."""
    context, builder, signature, arguments = call
    array = context.make_array(signature.args[position])(context, builder, arguments[position])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [arguments[position + 1]])


@intrinsic
def _fused(
    typing: Any, out: Any, i: Any, c: Any, j: Any, scale: Any, a: Any, k: Any, b: Any, m: Any
) -> Any:
    """out[i] = c[j] + scale × a[k] × b[m].

    LLVM would not vectorise this by itself, since the arrays may overlap.
    """

    def generate(*call: Any) -> Any:
        context, builder, _, arguments = call
        factor = ir.Constant(_VECTOR, ir.Undefined)
        for lane in range(LANES):
            factor = builder.insert_element(factor, arguments[4], ir.IntType(32)(lane))
        flags = ("contract",)
        product = builder.fmul(factor, builder.load(_row(call, 7), align=8), flags=flags)
        product = builder.fmul(product, builder.load(_row(call, 5), align=8), flags=flags)
        total = builder.fadd(builder.load(_row(call, 2), align=8), product, flags=flags)
        builder.store(total, _row(call, 0), align=8)
        return context.get_dummy_value()

    index = numba.int64
    return numba.void(out, index, c, index, numba.float64, a, index, b, index), generate


@intrinsic
def _inverse_root(typing: Any, out: Any, i: Any, a: Any, k: Any) -> Any:
    """out[i] = 1 / √a[k]."""

    def generate(*call: Any) -> Any:
        context, builder, _, _ = call
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        sqrt = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
        root = builder.call(sqrt, [builder.load(_row(call, 2), align=8)])
        builder.store(builder.fdiv(_VECTOR([1.0] * LANES), root), _row(call, 0), align=8)
        return context.get_dummy_value()

    return numba.void(out, numba.int64, a, numba.int64), generate


@intrinsic
def _choose(typing: Any, out: Any, i: Any, a: Any, k: Any, mask: Any, m: Any) -> Any:
    """out[i] = a[k], in the lanes where mask[m] is not zero."""

    def generate(*call: Any) -> Any:
        context, builder, _, _ = call
        old, new, chosen = (builder.load(_row(call, p), align=8) for p in (0, 2, 4))
        chosen = builder.fcmp_ordered("!=", chosen, _VECTOR([0.0] * LANES))
        builder.store(builder.select(chosen, new, old), _row(call, 0), align=8)
        return context.get_dummy_value()

    return numba.void(out, numba.int64, a, numba.int64, mask, numba.int64), generate


def aligned(rows: int, allocate: Callable[[int], np.ndarray] = np.zeros) -> np.ndarray:
    """An array (rows, LANES) whose rows do not straddle cache lines."""
    buffer = allocate((rows + 1) * LANES)
    start = -buffer.ctypes.data % 64 // 8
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
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Factorise [[Q, h], [hᵀ, c]] for each block of points.

    Entry terms[t, 0] of a factor starts as Σ values[t] m[terms[t, 1]] m[terms[t, 2]], for
    `multipliers` m (blocks, multipliers, LANES). Column j is updated by the spans of entries in
    updates[update_starts[j] : update_starts[j + 1]]. `factors` has room for every block's factor,
    or for one at a time. `out` (blocks, 3, LANES) receives log det Q, c - hᵀQ⁻¹h, and the sum of
    the diagonals over the pivots.
    """
    size = len(starts) - 2
    zero, one, scale, volume, lost = size + 1, size + 2, size + 3, size + 4, size + 5  # spare rows
    work[one] = 1.0
    for block in range(len(multipliers)):
        m, result, factor = multipliers[block], out[block], factors[block % len(factors)]
        work[volume], work[lost] = 1.0, 0.0
        for entry in range(len(factor)):
            _fused(factor, entry, work, zero, 0.0, work, one, work, one)
        for t in range(np.uint64(len(values))):
            entry = terms[t, 0]
            _fused(factor, entry, factor, entry, values[t], m, terms[t, 1], m, terms[t, 2])
        for column in range(size + 1):
            first, stop = starts[column], starts[column + 1]
            for entry in range(first, stop):
                _fused(work, rows[np.uint64(entry)], factor, entry, 0.0, work, one, work, one)
            for update in range(update_starts[column], update_starts[column + 1]):
                head = updates[update, 0]
                for entry in range(head, updates[update, 1]):
                    row = rows[np.uint64(entry)]  # unsigned, to skip the test for a negative index
                    _fused(work, row, work, row, -1.0, factor, entry, factor, head)
            if column == size:
                break
            _inverse_root(work, scale, work, column)
            _fused(work, volume, work, zero, 1.0, work, volume, work, scale)
            _fused(factor, first, work, zero, 1.0, factor, first, work, scale)
            _fused(work, lost, work, lost, 1.0, factor, first, work, scale)
            for entry in range(first + 1, stop):
                _fused(factor, entry, work, zero, 1.0, work, rows[np.uint64(entry)], work, scale)
            _fused(factor, first, work, scale, 0.0, work, one, work, one)  # kept as its reciprocal
            extreme = column == size - 1
            for lane in range(LANES):
                extreme |= (work[volume, lane] > 1e100) | (work[volume, lane] < 1e-100)
            if extreme:  # one logarithm serves a long product of pivots
                for lane in range(LANES):
                    result[0, lane] -= 2 * np.log(work[volume, lane])
                    work[volume, lane] = 1.0
        result[1], result[2] = work[size], work[lost]


@kernel(error_model="numpy")
def _substitute(
    factors: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    vectors: np.ndarray,
    last: float,
    operation: int,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Apply L⁻¹, L⁻ᵀ or Lᵀ to `vectors` (size × blocks, LANES), each extended by `last`."""
    size, blocks = len(starts) - 2, len(factors)
    zero, one, total = size + 1, size + 2, size + 3
    work[one] = 1.0
    for block in range(blocks):
        factor = factors[block]
        for column in range(size):
            _fused(work, column, vectors, column * blocks + block, 0.0, work, one, work, one)
        work[size] = last
        for step in range(size):
            column = size - 1 - step if operation == _UPPER else step
            first, stop = starts[column], starts[column + 1]
            if operation == _LOWER:
                _fused(work, total, work, zero, 1.0, work, column, factor, first)
                for entry in range(first + 1, stop):
                    row = rows[np.uint64(entry)]
                    _fused(work, row, work, row, -1.0, factor, entry, work, total)
            elif operation == _UPPER:
                _subtract_products(work, column, factor, rows, first + 1, stop)
                _fused(work, column, work, zero, 1.0, work, column, factor, first)
            else:
                for lane in range(LANES):
                    work[column, lane] /= -factor[first, lane]
                _subtract_products(work, column, factor, rows, first + 1, stop)
                _fused(work, total, work, zero, -1.0, work, column, work, one)
            source = column if operation == _UPPER else total
            _fused(out, column * blocks + block, work, source, 0.0, work, one, work, one)


@kernel(inline="always")
def _subtract_products(
    work: np.ndarray, column: int, factor: np.ndarray, rows: np.ndarray, first: int, stop: int
) -> None:
    for entry in range(first, stop):
        _fused(work, column, work, column, -1.0, factor, entry, work, rows[np.uint64(entry)])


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
        self._updates = np.column_stack([below, fill.starts[own_column[below] + 1]])
        self._update_starts = np.searchsorted(fill.rows[below], np.arange(size + 2))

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
        entries = aligned((blocks if keep else 1) * len(fill.rows), np.empty)
        entries, out = entries.reshape(-1, len(fill.rows), LANES), np.zeros((blocks, 3, LANES))
        _factorise(
            *(by_block, self._terms, values, fill.starts, fill.rows),
            *(self._update_starts, self._updates, entries, aligned(self.size + 6), out),
        )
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
        fill, padded = self.pattern.fill, _padded(vectors)
        out, work = aligned(padded.size // LANES, np.empty), aligned(self.pattern.size + 4)
        flat = padded.reshape(-1, LANES)
        _substitute(self.entries, fill.starts, fill.rows, flat, last, operation, work, out)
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
        for entry in range(ours.shape[1]):
            _choose(ours[block], entry, theirs[block], entry, taken, block)
