"""The compiled passes over rows and coordinates, with one walker in each of `LANES` lanes."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.formulas.compiler import TILE
from conjugacy.numerics.lanes import LANES, filled, load, store, where_less


@intrinsic
def _call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a compiled formula with a tuple of 64-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(integers))
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), integers)
        return context.get_dummy_value()

    return numba.void(numba.int64, arguments), generate


@kernel()
def zeros(rows: int) -> np.ndarray:
    """An array (rows, LANES) that starts on a cache line."""
    buffer = np.zeros(rows * LANES + 8)
    start = -np.int64(buffer.ctypes.data) % 64 // 8
    return buffer[start : start + rows * LANES].reshape(rows, LANES)


@kernel()
def expand(
    coordinates: np.ndarray,
    multipliers: np.ndarray,
    column: np.ndarray,
    multiplier: np.ndarray,
    features: np.ndarray,
) -> np.ndarray:
    """Fill `features` (features, LANES) with the value of each feature."""
    for f in range(len(column)):
        value = load(multipliers, (multiplier[f],))
        if column[f] < len(coordinates):
            value *= load(coordinates, (column[f],))
        store(features, (f,), value)
    return features


@kernel()
def contract(
    slopes: np.ndarray,
    multipliers: np.ndarray,
    column: np.ndarray,
    multiplier: np.ndarray,
    gradient: np.ndarray,
) -> np.ndarray:
    """Fill `gradient` (size, LANES), in the coordinates, from the `slopes` in the features."""
    size = len(gradient)
    for i in range(size):
        store(gradient, (i,), filled(0.0))
    for f in range(len(column)):
        if column[f] < size:
            own = load(slopes, (f,)) * load(multipliers, (multiplier[f],))
            store(gradient, (column[f],), load(gradient, (column[f],)) + own)
    return gradient


@kernel()
def _multiply(
    matrix: np.ndarray,
    rows: int,
    row_step: int,
    inner: int,
    inner_step: int,
    vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[i] = Σⱼ matrix[i × row_step + j × inner_step] vectors[j], for i < rows and j < inner.

    Four rows at a time share each load, and fill the registers. BLAS is several times slower on
    so small a tile.
    """
    whole = rows - rows % 4
    step, stride = np.uint64(row_step), np.uint64(inner_step)
    for i in range(0, whole, 4):
        a = b = c = d = filled(0.0)
        at = np.uint64(i * row_step)
        for j in range(inner):
            vector = load(vectors, (j,))
            a += matrix[at] * vector
            b += matrix[at + step] * vector
            c += matrix[at + step + step] * vector
            d += matrix[at + step + step + step] * vector
            at += stride
        store(out, (i,), a)
        store(out, (i + 1,), b)
        store(out, (i + 2,), c)
        store(out, (i + 3,), d)
    for i in range(whole, rows):
        a = filled(0.0)
        for j in range(inner):
            a += matrix[np.uint64(i * row_step + j * inner_step)] * load(vectors, (j,))
        store(out, (i,), a)


@kernel()
def sweep(
    address: int,
    columns: np.ndarray,
    numbers: np.ndarray,
    rows: int,
    dense: np.ndarray,
    ids: np.ndarray,
    id_starts: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    uniform_ids: np.ndarray,
    features: np.ndarray,
    sloped: int,
    slopes: np.ndarray,
    total: np.ndarray,
    averaged: np.ndarray,
) -> None:
    """Run a compiled formula over all rows, a tile at a time.

    Predictor k has the dense columns id_starts[k] to id_starts[k + 1], stored as a matrix of their
    own in `dense`, and the rows k × rows onward of one sparse matrix. The formula's derivatives in
    the first `sloped` predictors are carried back to the features, and added to `slopes`.
    """
    count = len(id_starts) - 1
    inputs, outputs = zeros(count * TILE), zeros(sloped * TILE)
    uniform, gathered = zeros(len(uniform_ids)), zeros(len(ids))
    dense_slopes, product = zeros(len(ids)), zeros(len(ids))
    for j in range(len(uniform_ids)):
        store(uniform, (j,), load(features, (uniform_ids[j],)))
    for j in range(len(ids)):
        store(gathered, (j,), load(features, (ids[j],)))
    for start in range(0, rows, TILE):
        length = min(TILE, rows - start)
        for k in range(count):
            first, width = id_starts[k], id_starts[k + 1] - id_starts[k]
            tile = dense[first * rows + start * width :]
            _multiply(tile, length, width, width, 1, gathered[first:], inputs[k * TILE :])
            sparse = starts[k * rows + start] < starts[k * rows + start + length]
            for i in range(length if sparse else 0):
                value = load(inputs, (k * TILE + i,))
                row = np.uint64(k * rows + start + i)
                for entry in range(starts[row], starts[row + np.uint64(1)]):
                    value += values[entry] * load(features, (indices[entry],))
                store(inputs, (k * TILE + i,), value)
        # Each array is used again below, or Numba would free it while the formula reads it.
        _call(
            address,
            (
                np.int64(inputs.ctypes.data),
                np.int64(uniform.ctypes.data),
                np.int64(columns.ctypes.data),
                np.int64(numbers.ctypes.data),
                rows,
                start,
                length,
                np.int64(total.ctypes.data),
                np.int64(outputs.ctypes.data),
                np.int64(averaged.ctypes.data),
            ),
        )
        for k in range(sloped):
            first, width = id_starts[k], id_starts[k + 1] - id_starts[k]
            tile = dense[first * rows + start * width :]
            _multiply(tile, width, 1, length, width, outputs[k * TILE :], product)
            for j in range(width):
                store(
                    dense_slopes,
                    (first + j,),
                    load(dense_slopes, (first + j,)) + load(product, (j,)),
                )
            sparse = starts[k * rows + start] < starts[k * rows + start + length]
            for i in range(length if sparse else 0):
                row = np.uint64(k * rows + start + i)
                for entry in range(starts[row], starts[row + np.uint64(1)]):
                    own = values[entry] * load(outputs, (k * TILE + i,))
                    store(slopes, (indices[entry],), load(slopes, (indices[entry],)) + own)
    for j in range(id_starts[sloped]):
        store(slopes, (ids[j],), load(slopes, (ids[j],)) + load(dense_slopes, (j,)))


@kernel()
def kick_and_turn(
    position: np.ndarray, velocity: np.ndarray, gradient: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """Kick by what the standard Normal leaves of the gradient, then rotate exactly under it.

    `moves` (3, LANES) has each lane's length of kick, and the cosine and sine of its angle. Returns
    the squared speeds (1, LANES) after the kick.
    """
    kick, cosine, sine = load(moves, (0,)), load(moves, (1,)), load(moves, (2,))
    squares, speeds = filled(0.0), zeros(1)
    for i in range(len(position)):
        u = load(position, (i,))
        v = load(velocity, (i,)) + kick * (load(gradient, (i,)) + u)
        squares += v * v
        store(position, (i,), cosine * u + sine * v)
        store(velocity, (i,), cosine * v - sine * u)
    store(speeds, (0,), squares)
    return speeds


@kernel()
def adopt(ours: np.ndarray, theirs: np.ndarray, taken: np.ndarray) -> None:
    """Copy the lanes of `theirs` (n, LANES) in which `taken` (LANES,) holds."""
    mask = load(taken.astype(np.float64).reshape(1, LANES), (0,))
    for i in range(len(ours)):
        store(ours, (i,), where_less(0.0, mask, load(theirs, (i,)), load(ours, (i,))))
