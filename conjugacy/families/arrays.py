"""Array helpers shared by the families: conversion, stacking and symmetric matrices."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.numerics.matrices import cholesky

type Array = Any  # an ndarray, or the NumPy scalar that stands for one with no axes
type Shape = tuple[int, ...]


def quiet[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Silence NumPy's warnings in a function that means its infinities and NaNs."""

    @wraps(function)
    def silenced(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return silenced


def as_floats(value: ArrayLike, name: str) -> Array:
    """`value` as a float64 array. Masked entries become NaN, so that they are refused later."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        if isinstance(value, np.ma.MaskedArray):
            return np.ma.filled(value.astype(float), np.nan)
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{name} must be an array of real numbers: {error}") from None


def as_shape(size: int | Shape | None) -> Shape:
    """A `size` argument as a tuple."""
    shape = () if size is None else tuple(np.atleast_1d(size).tolist())
    if not all(isinstance(length, int) and length >= 0 for length in shape):
        raise InvalidInputError(f"size must hold whole numbers that are not negative, not {size}.")
    return shape


def abridged(value: ArrayLike) -> str:
    """A one-line text of an array, with at most a few entries along each axis."""
    text = np.array2string(
        np.asarray(value),
        separator=", ",
        threshold=12,
        edgeitems=2,
        formatter={"float_kind": lambda entry: f"{entry:.7g}"},
    )
    return " ".join(text.split())


def place_of(mask: Array) -> str:
    """Where a batch first meets a condition, as words to follow a noun in an error message."""
    if np.ndim(mask) == 0:
        return ""
    index = np.argwhere(mask)[0].tolist()
    return f" at index {index} ({np.count_nonzero(mask):,} of {np.size(mask):,})"


def choose(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`np.where` that gives a scalar for scalars."""
    chosen: Array = np.where(condition, if_true, if_false)
    return chosen[()]


def stack(*entries: Array) -> Array:
    """Broadcast the entries and stack them along a new last axis."""
    return np.stack(np.broadcast_arrays(*entries), axis=-1)


def symmetric_2x2(first: Array, cross: Array, second: Array) -> Array:
    """The matrices [[first, cross], [cross, second]], shape (..., 2, 2)."""
    entries = stack(first, cross, cross, second)
    return entries.reshape(*entries.shape[:-1], 2, 2)


def join(*vectors: Array) -> Array:
    """Concatenate along the last axis, broadcasting the others."""
    batch = np.broadcast_shapes(*(vector.shape[:-1] for vector in vectors))
    return np.concatenate([np.broadcast_to(v, batch + v.shape[-1:]) for v in vectors], axis=-1)


def outer(first: Array, second: Array) -> Array:
    """Outer products of the last axes."""
    return first[..., :, None] * second[..., None, :]


def diagonal(matrix: Array) -> Array:
    """The diagonals of (..., d, d)."""
    return np.diagonal(matrix, axis1=-2, axis2=-1)


@quiet
def dot_with_zeros(first: Array, second: Array) -> Array:
    """The inner product of the last axes, in which 0 · ∞ = 0."""
    return np.where((first == 0) | (second == 0), 0.0, first * second).sum(axis=-1)


@quiet
def invert_triangle(factor: Array) -> Array:
    """Inverses of lower triangular (..., d, d), by substitution, which never raises."""
    inverse = np.zeros(factor.shape)
    for i in range(factor.shape[-1]):
        inverse[..., i, :i] = -np.vecmat(factor[..., i, :i], inverse[..., :i, :i])
        inverse[..., i, i] = 1.0
        inverse[..., i, :] /= factor[..., i, i, None]
    return inverse


def invert(matrix: Array) -> Array:
    """Inverses of symmetric (..., d, d); NaN for a matrix that is not positive definite."""
    whitener = invert_triangle(cholesky(matrix))
    return whitener.mT @ whitener


def log_determinant(matrix: Array) -> Array:
    """log det of symmetric (..., d, d); NaN for a matrix that is not positive definite."""
    return 2 * np.log(diagonal(cholesky(matrix))).sum(axis=-1)


def pack(matrix: Array) -> Array:
    """The lower triangles of (..., d, d), row by row: (..., d(d+1)/2)."""
    rows, columns = np.tril_indices(matrix.shape[-1])
    return matrix[..., rows, columns]


def side_of(n_packed: int) -> int:
    """The largest d with d(d+1)/2 at most `n_packed`."""
    return int((np.sqrt(8 * n_packed + 1) - 1) // 2)


def unpack(packed: Array) -> Array:
    """The symmetric matrices whose lower triangles are `packed`."""
    side = side_of(packed.shape[-1])
    rows, columns = np.tril_indices(side)
    matrix = np.empty((*packed.shape[:-1], side, side))
    matrix[..., rows, columns] = matrix[..., columns, rows] = packed
    return matrix


def pack_precision(precision: Array) -> Array:
    """The coefficients c with c · pack(X) = -tr(precision X) / 2."""
    return pack(precision * (np.eye(precision.shape[-1]) / 2 - 1))


def unpack_precision(coefficients: Array) -> Array:
    """The inverse of `pack_precision`."""
    matrix = unpack(coefficients)
    return matrix / (np.eye(matrix.shape[-1]) / 2 - 1)


def pair_products(first: Array, second: Array) -> Array:
    """A_ik B_jl + A_il B_jk, with (i, j) and (k, l) running over the packed triangle."""
    rows, columns = np.tril_indices(first.shape[-1])
    i, j = rows[:, None], columns[:, None]
    return first[..., i, rows] * second[..., j, columns] + (
        first[..., i, columns] * second[..., j, rows]
    )


def bordered(corner: Array, edge: Array, body: Array) -> Array:
    """The symmetric block matrices [[corner, edge], [edgeᵀ, body]]."""
    return np.concatenate([join(corner, edge), join(edge.mT, body)], axis=-2)


def unbroadcast(array: Array, event_ndim: int) -> Array:
    """Shorten to length 1 the batch axes along which `array` is only a broadcast view."""
    strides = array.strides[: array.ndim - event_ndim]
    return array[tuple(slice(None) if stride else slice(1) for stride in strides)]
