"""Variables whose elements are independent and of a named family, given the remainder."""

from functools import cached_property
from math import prod
from typing import Self

import numpy as np
from scipy import sparse

from conjugacy.algebra.compression import group_codes
from conjugacy.algebra.expressions import Atom, Opaque, Points
from conjugacy.algebra.statistics import Floors, Linear, stack_ids
from conjugacy.blocks.atoms import AtomTable, Monomials, Quadratics, split_off
from conjugacy.blocks.interface import EPSILON, Terms
from conjugacy.errors import ImproperError
from conjugacy.families import Law
from conjugacy.model.conjugates import Conjugate
from conjugacy.model.plan import PlannedBlock


def residual_matrix(table: AtomTable, part: Quadratics) -> tuple[sparse.csr_array, Monomials]:
    """R such that R @ monomials is every component of every row's residual."""
    squares, components = part.squares, part.components
    rows, slots = np.nonzero(squares.coefficient)
    monomials = Monomials(table, stack_ids([squares.ids[rows, slots]]))
    index = (rows * components + squares.component[slots], monomials.codes)
    shape = (len(squares.coefficient) * components, len(monomials))
    return sparse.csr_array((squares.coefficient[rows, slots], index), shape), monomials


def weight_ids(table: AtomTable, part: Quadratics) -> np.ndarray:
    """The monomial that multiplies each product rᵢrⱼ of each row, (rows × d × d, r)."""
    squares, pairs = part.squares, part.components**2
    ids = np.repeat(squares.weight, pairs, axis=0)
    if part.matrices is None:
        return ids
    elements = table.span(part.matrices).start + squares.matrix[:, None] * pairs + np.arange(pairs)
    return np.column_stack([ids, elements.ravel()])


def as_linear(table: AtomTable, part: Quadratics) -> Linear:
    """Sums of squares with no integrated variable inside are messages to their weights.

    The products of residuals become one more atom.
    """
    matrix, monomials = residual_matrix(table, part)
    rows, components = len(part.squares.coefficient), part.components

    def products(points: Points) -> np.ndarray:
        values = monomials(points)
        residual = (matrix @ values).reshape(rows, components, 1, values.shape[1])
        return residual * residual.swapaxes(1, 2)

    size = rows * components**2
    span = table.span(Atom(Opaque(products, frozenset(), "squares")), size)
    ids = np.column_stack([weight_ids(table, part), np.arange(span.start, span.stop)])
    return Linear(np.full(size, -0.5), ids)


class ConjugateBlock:
    """One variable, with its statistics' coefficients as sparse sums of the others' monomials."""

    constant = False  # whether its law is the same at every point

    def __init__(
        self,
        name: str,
        family: Conjugate,
        shape: tuple[int, ...],
        table: AtomTable,
        messages: Linear,
        floors: Floors,
    ) -> None:
        self.name, self.family, self.shape = name, family, shape
        self.batch = shape[: len(shape) - family.core]
        atoms = {atom.chain: atom for atom in table.statistics_of(name)}
        shapes = [atoms[c].shape(table.data) if c in atoms else shape for c in family.statistics]
        self.events = [own[len(self.batch) :] for own in shapes]
        self._starts = np.cumsum([0, *map(prod, shapes)])
        pairs = zip(family.statistics, self._starts, strict=False)
        self.offsets = {atoms[chain]: int(start) for chain, start in pairs if chain in atoms}
        places = table.places(self.offsets)
        place, rest = split_off(messages.ids, places)
        self.received = own = place >= 0
        self.monomials = Monomials(table, rest[own])
        self._matrix = sparse.csr_array(
            (messages.coefficient[own], (place[own], self.monomials.codes)),
            (self._starts[-1], len(self.monomials)),
        )
        self.floor = np.full(prod(self.batch), -np.inf)
        self.floored = np.zeros(len(floors.ids), bool)
        if family.floored and () in atoms:
            element = table.places({atoms[()]: 0})[floors.ids]
            self.floored = element >= 0
            self.floor[element[self.floored]] = floors.floor[self.floored]

    @classmethod
    def take(cls, planned: PlannedBlock, terms: Terms) -> Self | None:
        if planned.family is None:
            return None
        name, linear, floors = planned.names[0], terms.linear, terms.floors
        block = cls(name, planned.family, terms.data.shape(name), terms.table, linear, floors)
        block.constant = terms.plan.closed_form
        terms.linear = Linear(linear.coefficient[~block.received], linear.ids[~block.received])
        terms.floors = Floors(floor=floors.floor[~block.floored], ids=floors.ids[~block.floored])
        return block

    def set_pilot(self, points: Points) -> None:
        if all(np.isfinite(c).all() for c in self.coefficients(points, 1)[:2]):
            self.law(points, 1)

    def log_integral(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        total = self.log_normalizer(points, count)
        # The log Γ of a huge concentration cancels between a prior and its posterior.
        return total, 8 * EPSILON * np.where(np.isfinite(total), np.abs(total), 0)

    def draw(self, points: Points, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        if self.constant:
            return {self.name: np.moveaxis(self.law(points).sample(count, rng), 0, -1)}
        return {self.name: np.moveaxis(self.law(points, count).sample((), rng), 0, -1)}

    def draw_beyond(
        self, points: Points, nearest: Points, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """A law needs none of the digits that its normaliser loses, so it serves if it exists."""
        proper = self.family.law(self.coefficients(points, count))[1].reshape(count, -1).all(1)
        values = {n: np.where(proper, points.values[n], v) for n, v in nearest.values.items()}
        return self.draw(Points(points.data, values), count, rng)

    def _coefficients(
        self, values: np.ndarray, batch: tuple[int, ...], floor: np.ndarray
    ) -> list[np.ndarray]:
        count = values.shape[1]
        ends = np.cumsum([prod(batch) * prod(event) for event in self.events])[:-1]
        arrays = [
            part.T.reshape(count, *batch, *event)
            for part, event in zip(np.split(values, ends), self.events, strict=True)
        ]
        if self.family.floored:
            arrays.append(np.broadcast_to(floor.reshape(batch), (count, *batch)))
        return arrays

    def coefficients(self, points: Points, count: int) -> list[np.ndarray]:
        """Of each statistic, with the points as first axis."""
        values = self._matrix @ self.monomials(points, count)
        return self._coefficients(values, self.batch, self.floor)

    def law(self, points: Points, count: int | None = None) -> Law:
        """The law at each of `count` points, or at the only one."""
        coefficients = self.coefficients(points, count or 1)
        law, proper = self.family.law([c if count else c[0] for c in coefficients])
        if law is None or not proper.all():
            at = np.unravel_index(np.argmin(proper), proper.shape)[bool(count) :]
            where = f"[{', '.join(map(str, at))}]" if at else ""
            raise ImproperError(
                f"The posterior of '{self.name}{where}' is improper: its prior and its data "
                f"together do not make a {self.family.name} with finite mass. Give it a proper "
                "prior, or more data."
            )
        return law

    @cached_property
    def _distinct(self) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """Groups with the same counts have the same normaliser, which is computed once."""
        size, rng = prod(self.batch), np.random.default_rng(0)
        if size == 1:
            return self._matrix, self.floor, np.ones(1)
        projection = self._matrix @ rng.uniform(1, 2, self._matrix.shape[1])
        rows = [
            np.arange(a, b).reshape(size, -1)
            for a, b in zip(self._starts, self._starts[1:], strict=False)
        ]
        keys = np.column_stack([self.floor, *(projection[index] for index in rows)])
        codes, member = group_codes((np.unique(k, return_inverse=True)[1] for k in keys.T), size)
        kept = np.concatenate([index[member].ravel() for index in rows])
        return self._matrix[kept], self.floor[member], np.bincount(codes)

    @property
    def work(self) -> int:
        """Values computed at each point of a log normaliser."""
        return self.monomials.footprint + 8 * self._distinct[0].shape[0]

    def log_normalizer(self, points: Points, count: int) -> np.ndarray:
        """The log of the integral over the variable, (count,)."""
        matrix, floor, repeats = self._distinct
        values = matrix @ self.monomials(points, count)
        law, proper = self.family.law(self._coefficients(values, (len(repeats),), floor))
        if law is None:
            return np.full(count, -np.inf)
        return np.where(proper.all(1), law.log_normalizer() @ repeats, -np.inf)  # type: ignore[attr-defined]
