"""Sufficient statistics: a log density summed over its rows, as a function of the atoms.

Ids point into a table of the atoms' elements that holds 1 at position 0. Statistics add.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjugacy.algebra.compression import compress
from conjugacy.algebra.expressions import Atom
from conjugacy.algebra.forms import Form, Term, positions
from conjugacy.errors import InvalidInputError
from conjugacy.numerics.grouping import group_codes


def stack_ids(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate monomials (mᵢ, rᵢ), padding the shorter with the id of 1."""
    degree = max([1, *(part.shape[1] for part in parts)])
    out, start = np.zeros((sum(map(len, parts)), degree), np.int64), 0
    for part in parts:
        out[start : (start := start + len(part)), : part.shape[1]] = part
    return out


def distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct monomials among (m, r), and which of them each one is."""
    ids = np.sort(ids, axis=1)
    codes, member = group_codes(ids.T, len(ids))
    return ids[member], codes


@dataclass(frozen=True)
class Linear:
    """Σₘ coefficient[m] Πᵣ table[ids[m, r]]. The constant term is Σ log h(x)."""

    coefficient: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(cls, form: Form, repeats: float = 1) -> "Linear":
        """Sum a form's elements, each counted `repeats` times."""
        return cls.total([cls._of_term(term, form.size, repeats) for term in form.terms])

    @classmethod
    def _of_term(cls, term: Term, rows: int, repeats: float) -> "Linear":
        if rows * repeats == 0:
            return cls(np.empty(0), np.empty((0, 1), np.int64))
        if all(len(ids) == 1 for ids in term.ids):
            sums = term.coefficient.sum(0, dtype=float) * (rows / len(term.coefficient) * repeats)
            return cls(sums, np.array(term.ids, np.int64).reshape(-1, term.width).T)
        flat = term.map(lambda array: np.broadcast_to(array, (rows, term.width)).ravel())
        if len(flat.ids) == 1:
            sums = np.bincount(flat.ids[0], flat.coefficient)
            [present] = sums.nonzero()
            return cls(sums[present] * repeats, present[:, None])
        codes, member = group_codes(flat.ids, rows * term.width)
        sums = np.bincount(codes, flat.coefficient) * repeats
        return cls(sums, np.stack([ids[member] for ids in flat.ids], axis=1))

    @classmethod
    def total(cls, parts: Sequence["Linear"]) -> "Linear":
        ids, codes = distinct(stack_ids([part.ids for part in parts]))
        values = np.concatenate([[], *(part.coefficient for part in parts)])
        sums = np.bincount(codes, values, len(ids)).astype(float)
        return cls(sums[sums != 0], ids[sums != 0])

    def __add__(self, other: "Linear") -> "Linear":
        return Linear.total([self, other])

    def relabel(self, new_ids: np.ndarray) -> "Linear":
        return Linear(self.coefficient, new_ids[self.ids])


@dataclass(frozen=True)
class Squares:
    """-½ Σₘ wₘ rₘᵀ Mₘ rₘ, over rows that stand for all the data's rows.

    Slot k of row m adds coefficient[m, k] Πᵣ table[ids[m, k, r]] to component[k] of rₘ.
    wₘ is the monomial weight[m]. Mₘ is number matrix[m] of a batch of matrices, or 1.
    """

    coefficient: np.ndarray
    ids: np.ndarray
    component: np.ndarray
    weight: np.ndarray
    matrix: np.ndarray

    @classmethod
    def of(cls, residual: Form, weight: Form, matrix: np.ndarray | None = None) -> "Squares":
        """`residual` has `weight`'s shape, and then an axis of components if there is a matrix."""
        rows, vectors = weight.size, [residual]
        if matrix is not None:
            index = np.moveaxis(positions(residual.shape), -1, 0)
            vectors = [residual.take(np.asarray(column)) for column in index]
        terms = [term for vector in vectors for term in vector.terms]
        widths = [sum(term.width for term in vector.terms) for vector in vectors]
        [scale] = weight.terms
        matrix = np.zeros((1, 1), np.int64) if matrix is None else matrix.reshape(-1, 1)
        keys = [matrix, *scale.ids, *(ids for term in terms for ids in term.ids)]
        columns = [column for ids in keys if len(ids) > 1 for column in ids.T]
        codes, member = group_codes(columns, rows) if columns else (None, np.zeros(1, int))
        uniform = len(scale.coefficient) == 1
        weights = None if uniform else scale.coefficient[:, 0]
        values, groups = compress([term.coefficient for term in terms], weights, codes, rows)
        values *= np.sqrt(scale.coefficient.item()) if uniform else 1.0

        def ids_of(terms: Sequence[Term]) -> np.ndarray:
            bare = tuple(Term(np.ones((1, term.width)), term.ids) for term in terms)
            return Form((rows,), bare).take(member[groups]).dense()[1]

        return cls(
            values,
            ids_of(terms),
            np.repeat(np.arange(len(vectors)), widths),
            ids_of([scale])[:, 0],
            np.broadcast_to(matrix[:, 0], rows)[member[groups]],
        )

    def _padded(self, widths: np.ndarray, degree: int, weight_degree: int) -> "Squares":
        """Give each component `widths` slots. A chunk of one row may have had fewer."""
        own = np.bincount(self.component, minlength=len(widths))
        shift = np.cumsum(widths - own) - (widths - own)
        slots, count = np.arange(len(self.component)) + shift[self.component], len(self.matrix)
        values = np.zeros((count, widths.sum()))
        ids = np.zeros((*values.shape, degree), np.int64)
        weight = np.zeros((count, weight_degree), np.int64)
        values[:, slots], ids[:, slots, : self.ids.shape[2]] = self.coefficient, self.ids
        weight[:, : self.weight.shape[1]] = self.weight
        return Squares(values, ids, np.repeat(np.arange(len(widths)), widths), weight, self.matrix)

    def __add__(self, other: "Squares") -> "Squares":
        widths = np.maximum(np.bincount(self.component), np.bincount(other.component))
        degrees = np.max([(part.ids.shape[2], part.weight.shape[1]) for part in (self, other)], 0)
        self, other = (part._padded(widths, *degrees) for part in (self, other))
        values, ids, weight, matrix = (
            np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("coefficient", "ids", "weight", "matrix")
        )
        slots = ids.reshape(len(ids), ids.shape[1] * ids.shape[2])
        codes, member = group_codes([matrix, *weight.T, *slots.T], len(values))
        values, groups = compress([values], None, codes, len(values))
        kept = member[groups]
        return Squares(values, ids[kept], self.component, weight[kept], matrix[kept])

    def relabel(self, new_ids: np.ndarray) -> "Squares":
        return replace(self, ids=new_ids[self.ids], weight=new_ids[self.weight])


@dataclass(frozen=True)
class Floors:
    """The density is zero unless table[ids] ≥ floor."""

    floor: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(cls, floor: np.ndarray, ids: np.ndarray) -> "Floors":
        codes, member = group_codes([ids], len(ids))
        highest = np.full(len(member), -np.inf)
        np.maximum.at(highest, codes, floor)
        return cls(highest, ids[member])

    @classmethod
    def total(cls, parts: Sequence["Floors"]) -> "Floors":
        ids = np.concatenate([np.empty(0, np.int64), *(part.ids for part in parts)])
        return cls.of(np.concatenate([[], *(part.floor for part in parts)]), ids)

    def relabel(self, new_ids: np.ndarray) -> "Floors":
        return Floors(self.floor, new_ids[self.ids])


@dataclass(frozen=True)
class FactorStatistics:
    """The log density of one factor's rows. The `sizes` of its atoms fix the ids' meaning.

    Ids past the atoms' are those of `sums`, if the rows were read with a `SummingLayout`.
    """

    sizes: tuple[int, ...]
    rows: int
    linear: Linear
    squares: tuple[Squares, ...]
    floors: Floors
    sums: tuple[Atom, ...] = ()

    def __add__(self, other: "FactorStatistics") -> "FactorStatistics":
        if (self.sizes, self.sums) != (other.sizes, other.sums):
            raise InvalidInputError("These statistics are of unknowns with different shapes.")
        return FactorStatistics(
            self.sizes,
            self.rows + other.rows,
            self.linear + other.linear,
            tuple(a + b for a, b in zip(self.squares, other.squares, strict=True)),
            Floors.total([self.floors, other.floors]),
            self.sums,
        )

    def rearranged(
        self, sizes: tuple[int, ...], new_ids: np.ndarray, new_matrices: Sequence[np.ndarray]
    ) -> "FactorStatistics | None":
        """Move each id, and each square's matrices, to new places among atoms of other sizes.

        An id that has no new place is given as -1. The result is None if such an id is in use.
        """
        if len(new_matrices) != len(self.squares):
            return None
        linear, floors = self.linear.relabel(new_ids), self.floors.relabel(new_ids)
        squares = tuple(
            replace(part.relabel(new_ids), matrix=places[part.matrix])
            for part, places in zip(self.squares, new_matrices, strict=True)
        )
        used = [linear.ids, floors.ids, *(ids for s in squares for ids in (s.ids, s.weight))]
        if any((ids < 0).any() for ids in used):
            return None
        return FactorStatistics(sizes, self.rows, Linear.total([linear]), squares, floors)
