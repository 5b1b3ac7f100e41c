"""Sparse Cholesky factorisations of one pattern, at eight points at a time.

The points are the innermost axis, so every step is one vector instruction whatever the sparsity.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from conjugacy.numerics.compiling import kernel

LANES = 8


@intrinsic
def _fused(
    typing: Any, out: Any, i: Any, c: Any, j: Any, scale: Any, a: Any, k: Any, b: Any, m: Any
) -> Any:
    """out[i] = c[j] + scale × a[k] × b[m], on rows of C-ordered (n, LANES) arrays.

    LLVM would not vectorise this by itself, since the arrays may overlap.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def row(position: int) -> Any:
            array = context.make_array(signature.args[position])(
                context, builder, arguments[position]
            )
            return builder.gep(
                builder.bitcast(array.data, vector.as_pointer()), [arguments[position + 1]]
            )

        factor = ir.Constant(vector, ir.Undefined)
        for lane in range(LANES):
            factor = builder.insert_element(factor, arguments[4], ir.IntType(32)(lane))
        flags = ("contract",)
        product = builder.fmul(factor, builder.load(row(7), align=8), flags=flags)
        product = builder.fmul(product, builder.load(row(5), align=8), flags=flags)
        total = builder.fadd(builder.load(row(2), align=8), product, flags=flags)
        builder.store(total, row(0), align=8)
        return context.get_dummy_value()

    index = numba.int64
    return numba.void(out, index, c, index, numba.float64, a, index, b, index), generate


def aligned(rows: int) -> np.ndarray:
    """Zeros (rows, LANES) whose rows do not straddle cache lines."""
    buffer = np.zeros((rows + 1) * LANES)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + rows * LANES].reshape(rows, LANES)


@kernel(error_model="numpy")
def factorise(
    multipliers: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    update_starts: np.ndarray,
    updates: np.ndarray,
    factor: np.ndarray,
    work: np.ndarray,
    noise: np.ndarray,
    whiten: bool,
    out: np.ndarray,
) -> None:
    """Factorise [[Q, h], [hᵀ, c]] for each block of points.

    Entry terms[t, 0] of the factor starts as Σ values[t] m[terms[t, 1]] m[terms[t, 2]], for
    `multipliers` m (blocks, multipliers, LANES). Column j is updated by the spans of entries in
    updates[update_starts[j] : update_starts[j + 1]]. `out` (blocks, 3, LANES) receives log det Q,
    c - hᵀQ⁻¹h, and the sum of diagonals over pivots. `noise` (blocks or 0, size + 1, LANES) is
    turned from standard normals into draws from N(-Q⁻¹h, Q⁻¹), or back again with `whiten`.
    """
    size = len(starts) - 2
    zero, one, scale = size + 1, size + 2, size + 3  # spare rows of `work`
    for lane in range(LANES):
        work[one, lane] = 1.0
    for block in range(len(multipliers)):
        m, result = multipliers[block], out[block]
        for entry in range(len(factor)):
            _fused(factor, entry, work, zero, 0.0, work, one, work, one)
        for t in range(len(values)):
            _fused(
                factor, terms[t, 0], factor, terms[t, 0], values[t], m, terms[t, 1], m, terms[t, 2]
            )
        for column in range(size + 1):
            first, stop = starts[column], starts[column + 1]
            for entry in range(first, stop):
                _fused(work, rows[entry], factor, entry, 0.0, work, one, work, one)
            for update in range(update_starts[column], update_starts[column + 1]):
                head = updates[update, 0]
                for entry in range(head, updates[update, 1]):
                    row = rows[np.uint64(entry)]  # unsigned, to skip the test for a negative index
                    _fused(work, row, work, row, -1.0, factor, entry, factor, head)
            for lane in range(LANES):
                pivot = work[column, lane]
                if column == size:
                    result[1, lane] = pivot
                else:
                    result[0, lane] += np.log(pivot)
                    result[2, lane] += factor[first, lane] / pivot
                    work[scale, lane] = 1 / np.sqrt(pivot)
            for entry in range(first + 1, stop):
                _fused(factor, entry, work, zero, 1.0, work, rows[entry], work, scale)
            _fused(factor, first, work, scale, 0.0, work, one, work, one)  # kept as its reciprocal
        if len(noise):
            draw = noise[block]
            _fused(draw, size, work, one, 0.0, work, one, work, one)
            for step in range(size):
                column = step if whiten else size - 1 - step
                if whiten:
                    for lane in range(LANES):
                        draw[column, lane] /= factor[starts[column], lane]
                sign = 1.0 if whiten else -1.0
                for entry in range(starts[column] + 1, starts[column + 1]):
                    _fused(draw, column, draw, column, sign, factor, entry, draw, rows[entry])
                if not whiten:
                    _fused(draw, column, work, zero, 1.0, draw, column, factor, starts[column])
