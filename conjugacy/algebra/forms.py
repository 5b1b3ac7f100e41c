"""A tensor whose every element is a sparse sum of monomials, with the data filled in.

Element n is Σ_terms Σ_k coefficient[n, k] Π_ids table[id[n, k]], where the table lists the
elements of every atom and holds 1 at position 0. An array with one row stands for all rows, so
that `X @ beta` stores X and nothing else.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from conjugacy.numerics.resources import require_memory

type Shape = tuple[int, ...]


def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A product in which 0 × ∞ is 0, as in 0 log 0."""
    for one, other in ((left, right), (right, left)):
        if one.size == 1 and one.ndim <= other.ndim and one.item() == 1:
            return other
    try:
        with np.errstate(invalid="raise"):
            return np.multiply(left, right, dtype=float)
    except FloatingPointError:
        with np.errstate(invalid="ignore"):
            return np.where((left == 0) | (right == 0), 0.0, left * right)


def positions(shape: Shape) -> np.ndarray:
    """Each element's flat index."""
    return np.arange(prod(shape)).reshape(shape)


def _require_room(rows: int, width: int) -> None:
    require_memory(
        32 * rows * width,
        f"A link with {width:,} terms in each of {rows:,} rows",
        "Index by group instead of multiplying by a dense matrix, or summarize in chunks.",
    )


@dataclass(frozen=True)
class Term:
    """`coefficient` and each of `ids` have shape (rows or 1, k)."""

    coefficient: np.ndarray
    ids: tuple[np.ndarray, ...] = ()

    @property
    def width(self) -> int:
        return self.coefficient.shape[1]

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Term":
        return Term(function(self.coefficient), tuple(map(function, self.ids)))

    def __mul__(self, other: "Term") -> "Term":
        left, right = self, other
        if self.width != 1 or other.width != 1:
            rows = max(len(a) for t in (self, other) for a in (t.coefficient, *t.ids))
            _require_room(rows, self.width * other.width)
            left = self.map(lambda a: a if other.width == 1 else np.repeat(a, other.width, 1))
            right = other.map(lambda a: a if self.width == 1 else np.tile(a, self.width))
        return Term(times(left.coefficient, right.coefficient), left.ids + right.ids)


@dataclass(frozen=True)
class Form:
    shape: Shape
    terms: tuple[Term, ...]

    @classmethod
    def constant(cls, array: np.ndarray) -> "Form":
        return _Constant(array)

    @classmethod
    def atom(cls, shape: Shape, offset: int) -> "Form":
        return cls(shape, (Term(np.ones((1, 1)), (offset + np.arange(prod(shape))[:, None],)),))

    @property
    def size(self) -> int:
        return prod(self.shape)

    def take(self, index: np.ndarray) -> "Form":
        """Gather elements by flat index."""
        flat = index.reshape(-1)
        if flat.size == self.size and (flat[1:] > flat[:-1]).all():  # only the shape changes
            return Form(index.shape, self.terms)

        def gather(array: np.ndarray) -> np.ndarray:
            return array if len(array) == 1 else array.take(flat, axis=0)

        for term in self.terms:
            if term.width > 1:
                _require_room(flat.size, term.width)
        return Form(index.shape, tuple(term.map(gather) for term in self.terms))

    def broadcast_to(self, shape: Shape) -> "Form":
        if self.size in (1, prod(shape)):
            return Form(shape, self.terms)
        return self.take(np.broadcast_to(positions(self.shape), shape))

    def __mul__(self, other: "Form") -> "Form":
        shape = np.broadcast_shapes(self.shape, other.shape)
        left, right = self.broadcast_to(shape), other.broadcast_to(shape)
        return Form(shape, tuple(a * b for a in left.terms for b in right.terms))

    def total(self, axes: Sequence[int]) -> "Form":
        """Sum over axes, whose elements become further monomials of each remaining element."""
        ends = range(-len(axes), 0)
        index = np.moveaxis(positions(self.shape), axes, ends)
        shape = index.shape[: index.ndim - len(axes)]
        index = index.reshape(prod(shape), prod(index.shape[len(shape) :]))

        def fold(array: np.ndarray) -> np.ndarray:
            if len(array) == 1:
                return np.tile(array, index.shape[1])
            return array[index].reshape(len(index), index.shape[1] * array.shape[1])

        def total_of(term: Term) -> Term:
            if all(len(ids) == 1 for ids in term.ids):
                full = np.broadcast_to(term.coefficient, (self.size, term.width))
                return Term(full[index].sum(1), term.ids)
            _require_room(self.size, term.width)
            return Term(fold(term.coefficient), tuple(_shared(fold(ids)) for ids in term.ids))

        return Form(shape, tuple(map(total_of, self.terms)))

    def __matmul__(self, other: "Form") -> "Form":
        if len(self.shape) == len(other.shape) == 2 and other.shape[1] == 1:
            [first, *rest] = self.terms
            if not rest and not first.ids and first.width == 1:
                matrix = np.broadcast_to(first.coefficient, (self.size, 1)).reshape(self.shape)
                return _Constant(matrix) @ other
        left = Form((*self.shape, 1), self.terms)
        right = Form((*other.shape[:-2], 1, *other.shape[-2:]), other.terms)
        _require_room(prod(np.broadcast_shapes(left.shape, right.shape)), 1)
        return (left * right).total([-2])

    def dense(self) -> tuple[np.ndarray, np.ndarray]:
        """All terms side by side: coefficients (size, K) and ids (size, K, r), padded with 0."""
        width = sum(term.width for term in self.terms)
        degree = max(len(term.ids) for term in self.terms)
        coefficient = np.empty((self.size, width))
        ids = np.zeros((self.size, width, degree), np.int64)
        start = 0
        for term in self.terms:
            columns = slice(start, start := start + term.width)
            coefficient[:, columns] = term.coefficient
            for factor, term_ids in enumerate(term.ids):
                ids[:, columns, factor] = term_ids
        return coefficient, ids


class _Constant(Form):
    """Keeps its array as it lies, since flattening one that is stored by columns copies it."""

    array: np.ndarray

    def __init__(self, array: np.ndarray) -> None:
        vars(self).update(shape=array.shape, array=array)

    @cached_property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        return (Term(self.array.reshape(-1, 1)),)

    def __matmul__(self, other: Form) -> Form:
        if len(self.shape) == len(other.shape) == 2 and other.shape[1] == 1:
            terms = tuple(_combine(self.array, term) for term in other.terms)
            return Form((self.shape[0], 1), terms)
        return super().__matmul__(other)


def _shared(ids: np.ndarray) -> np.ndarray:
    return ids[:1] if len(ids) and (ids == ids[0]).all() else ids


def _combine(matrix: np.ndarray, term: Term) -> Term:
    """A known matrix times a vector's term, without an id for each of the matrix's elements."""
    rows, columns = matrix.shape
    full = term.map(lambda array: np.broadcast_to(array, (columns, term.width)))
    if all(len(ids) == 1 for ids in term.ids):
        return Term(matrix @ full.coefficient, term.ids)
    if term.coefficient.size > 1:
        _require_room(rows, columns * term.width)
    coefficient = times(matrix[:, :, None], term.coefficient).reshape(rows, columns * term.width)
    return Term(coefficient, tuple(ids.reshape(1, -1) for ids in full.ids))


def add(forms: Sequence[Form]) -> Form:
    shape = np.broadcast_shapes(*{form.shape for form in forms})
    return Form(shape, tuple(term for form in forms for term in form.broadcast_to(shape).terms))


def concatenate(forms: Sequence[Form]) -> Form:
    """The elements of all the forms, end to end."""
    if len(forms) == 1:
        return forms[0]
    parts = [form.dense() for form in forms]
    size = sum(form.size for form in forms)
    width, degree = np.max([ids.shape[1:] for _, ids in parts], axis=0)
    coefficient, ids = np.zeros((size, width)), np.zeros((degree, size, width), np.int64)
    start = 0
    for part_coefficient, part_ids in parts:
        count, part_width, part_degree = part_ids.shape
        rows = slice(start, start := start + count)
        coefficient[rows, :part_width] = part_coefficient
        ids[:part_degree, rows, :part_width] = np.moveaxis(part_ids, -1, 0)
    return Form((size,), (Term(coefficient, tuple(ids)),))
