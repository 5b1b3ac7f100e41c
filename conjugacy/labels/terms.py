"""Arrays whose elements are sparse sums of monomials in the unknowns.

All of a mixture's components are then evaluated by one matrix product, however they were written.
"""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Atom, Expression, Layout, Points, Unknown
from conjugacy.algebra.forms import Form
from conjugacy.algebra.statistics import FactorStatistics, Floors, Linear, distinct, stack_ids
from conjugacy.algebra.steps import Domain
from conjugacy.blocks.atoms import AtomTable, Monomials
from conjugacy.graph.binding import Binding
from conjugacy.model.factors import Factor, Piece
from conjugacy.numerics.grouping import distinct_rows

type Reduced = tuple[Factor, FactorStatistics | None]
"""A factor, with its statistics if they are not to be found by summing over its pieces."""


def statistic(data: Binding, key: str, shape: tuple[int, ...], domain: Domain) -> Atom:
    """A statistic of the labels, as an unknown like any other, whose values have this key."""
    data.probe.values[key] = np.ones((*shape, 1))  # type: ignore[index]
    return Atom(Unknown(key, domain))


def factor_of(name: str, *pieces: Piece) -> Factor:
    """A term of the mixture's log likelihood given the labels."""
    expressions = [expression for piece in pieces for expression in piece.expressions()]
    unknowns = frozenset().union(*(expression.unknowns for expression in expressions))
    return Factor(name, "Mixture", True, unknowns, pieces)


def _expand(form: Form) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A form's distinct monomials, and each element's coefficients and which they multiply."""
    written = []
    for term in form.terms:
        factors = np.broadcast_arrays(*term.ids, np.zeros((1, term.width), np.int64))
        written.append(np.stack(factors[: len(term.ids) or 1], axis=-1))
    ids, codes = distinct(stack_ids([each.reshape(-1, each.shape[-1]) for each in written]))
    places = np.split(codes, np.cumsum([each[..., 0].size for each in written])[:-1])
    coefficients, columns = [], []
    for term, place in zip(form.terms, places, strict=True):
        coefficients.append(np.broadcast_to(term.coefficient, (form.size, term.width)))
        columns.append(np.broadcast_to(place.reshape(-1, term.width), (form.size, term.width)))
    return ids, np.hstack(coefficients, dtype=float), np.hstack(columns)


class Terms:
    """The elements of some expressions, flattened end to end, as `matrix @ monomials`.

    Each expression is first broadcast to its shape in `shapes`. Calling the result with `Points`
    gives the elements' values, (elements, points).
    """

    def __init__(
        self, data: Binding, expressions: Sequence[Expression], shapes: Sequence[tuple[int, ...]]
    ) -> None:
        self.data, self._expressions = data, list(expressions)
        self.atoms = tuple(dict.fromkeys(a for e in expressions for m in e.monomials for a in m))
        table = AtomTable(data)
        with np.errstate(all="ignore"):
            layout, pairs = Layout(self.atoms, data), zip(expressions, shapes, strict=True)
            expanded = [_expand(layout(each).broadcast_to(shape)) for each, shape in pairs]
            for atom in self.atoms:
                table.span(atom)
        self.monomials = Monomials(table, stack_ids([ids for ids, _, _ in expanded]))
        blocks, start = [], 0
        for ids, coefficients, columns in expanded:
            codes = self.monomials.codes[start : (start := start + len(ids))]
            ends = np.arange(len(columns) + 1) * columns.shape[1]
            entries = coefficients.ravel(), codes[columns.ravel()], ends
            blocks.append(sparse.csr_array(entries, (len(columns), len(self.monomials))))
        self.matrix = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")
        self.matrix.eliminate_zeros()  # so that 0 log 0 is 0

    def __call__(self, points: Points, count: int | None = None) -> np.ndarray:
        return self.matrix @ self.monomials(points, count)

    @property
    def of_variables(self) -> bool:
        """Whether every atom is a statistic of one free variable, as conjugacy requires."""
        return all(atom.variable for atom in self.atoms)

    def with_matrix(self, matrix: sparse.csr_array) -> Self:
        """Other sums of the same monomials."""
        other = copy(self)
        other.matrix = sparse.csr_array(matrix)
        return other

    def merged(self, width: int) -> tuple[Self, np.ndarray]:
        """Read the elements as rows of `width`, and keep the distinct rows.

        It also returns each row's place among those. Rows are told apart by random projections.
        """
        direction = np.random.default_rng(0).uniform(1, 2, (self.matrix.shape[1], 2))
        keys = np.nan_to_num(self.matrix @ direction).reshape(-1, 2 * width)
        places, member = distinct_rows(keys)
        kept = (member[:, None] * width + np.arange(width)).ravel()
        return self.with_matrix(self.matrix[kept]), places

    def weighted(self, name: str, key: str, shape: tuple[int, ...]) -> Reduced:
        """The factor Σ element × statistic, for a statistic of `shape` whose values have `key`."""
        totals = statistic(self.data, key, shape, Domain.POSITIVE)
        # The pieces are the proof of conjugacy. The statistics say which total each term takes.
        factor = factor_of(name, *(Piece(each * totals) for each in self._expressions))
        table = AtomTable(self.data)
        with np.errstate(all="ignore"):
            sizes = tuple(len(table.span(atom)) for atom in factor.atoms)
        new_ids = np.concatenate([[0], *(table.span(atom) for atom in self.atoms)]).astype(np.int64)
        entries = self.matrix.tocoo()
        ids = new_ids[self.monomials.ids[entries.col]]
        cells, used = table.span(totals).start + entries.row, ids.any(1)
        linear = Linear(entries.data[used], np.column_stack([ids, cells])[used])
        return factor, FactorStatistics(sizes, 1, linear, (), Floors.total([]))
