"""Linear maps with a known structure: running sums, and products with a sparse matrix.

Written out, the running sum of n unknowns has n² terms. A `SummingLayout` instead numbers the sums
themselves, as it does atoms, so that each is one term. The Gaussian block then takes them as its
coordinates, in which the unknowns are sparse differences.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Atom, Data, Expression, Layout, Points, Total
from conjugacy.algebra.forms import Form, Shape, Term, positions
from conjugacy.algebra.steps import Domain
from conjugacy.numerics.grouping import group_codes
from conjugacy.numerics.resources import require_memory

SHORT = 32  # a sum of no more unknowns is written out, which costs little
MAX_DEPTH = 2  # of nested running sums: third differences of a long series keep too few digits


class RunningSum(Expression):
    """The cumulative sum of a tensor along an axis."""

    label = "a cumulative sum"

    def __init__(self, part: Expression, axis: int) -> None:
        self._adopt([part])
        self.axis, self.domain = axis, Domain.REAL

    def evaluate(self, points: Points) -> np.ndarray:
        return points(self.parts[0]).cumsum(self.axis)

    def form(self, layout: Layout) -> Form:
        part = layout(self.parts[0])
        index = np.moveaxis(positions(part.shape), self.axis, -1)
        if not part.size:
            return part
        length = index.shape[-1]
        terms = _summed(layout, _Entries.of(part, index.reshape(-1, length), length))
        return Form(index.shape, terms).take(np.moveaxis(positions(index.shape), -1, self.axis))


class SparseProduct(Expression):
    """A sparse matrix times a tensor's flat elements.

    `build(data, shape)` gives the matrix and the result's shape, from the tensor's shape.
    """

    label = "a sum"

    def __init__(
        self, build: Callable[[Any, Shape], tuple[sparse.sparray, Shape]], part: Expression
    ) -> None:
        self._adopt([part])
        self.build, self.domain = build, Domain.REAL

    def _matrix(self, data: Data, shape: Shape) -> tuple[sparse.csr_array, Shape]:
        known: dict[Any, Any] = data.constants
        if self not in known:
            matrix, result = self.build(data, shape)
            known[self] = sparse.csr_array(matrix), result
        return known[self]

    def evaluate(self, points: Points) -> np.ndarray:
        values = points(self.parts[0])
        (matrix, shape), count = self._matrix(points.data, values.shape[:-1]), values.shape[-1]
        return (matrix @ values.reshape(-1, count)).reshape(*shape, count)

    def form(self, layout: Layout) -> Form:
        part = layout(self.parts[0])
        matrix, shape = self._matrix(layout.data, part.shape)
        if not matrix.nnz:
            return Form(shape, (Term(np.zeros((1, 1))),))
        counts = np.diff(matrix.indptr)
        what = f"A sparse product with up to {counts.max():,} terms in each of {len(counts):,} rows"
        require_memory(64.0 * len(counts) * counts.max(), what, "Add its fullest rows separately.")
        used = np.arange(counts.max()) < counts[:, None]
        index, coefficient = np.full(used.shape, matrix.indices[0], np.int64), np.zeros(used.shape)
        index[used], coefficient[used] = matrix.indices, matrix.data
        return Form(shape, (part.take(index) * Form.constant(coefficient)).total([1]).terms)


@dataclass(frozen=True)
class PartialSums(Expression):
    """Running sums (length, series) of known multiples of the elements of the atom `summed`.

    `increments` (length × series, elements) gives what each step adds. A plain total has length 1.
    Two of these are equal if they are the same function, whichever factor or data they came from.
    """

    summed: Atom
    length: int
    increments: sparse.csr_array = field(compare=False)
    digest: bytes = field(init=False)

    def __post_init__(self) -> None:
        matrix, digest = self.increments, blake2b()
        for array in (matrix.shape, matrix.indptr, matrix.indices, matrix.data):
            digest.update(np.asarray(array, float).tobytes())
        label = f"a sum of {self.summed.label}"
        vars(self).update(digest=digest.digest(), unknowns=self.summed.unknowns, label=label)

    @property
    def size(self) -> int:
        """The number of sums."""
        return self.increments.shape[0]

    @property
    def depth(self) -> int:
        """How many running sums are nested here, as two are in a smooth trend."""
        inner = self.summed.source
        return (self.length > 1) + (inner.depth if isinstance(inner, PartialSums) else 0)

    def of(self, values: np.ndarray) -> np.ndarray:
        """The sums (length, series, points), from the values (..., points) that they add up."""
        count = values.shape[-1]
        steps = self.increments @ values.reshape(-1, count)
        return steps.reshape(self.length, -1, count).cumsum(0)

    def evaluate(self, points: Points) -> np.ndarray:
        return self.of(points(self.summed))


@dataclass(frozen=True)
class _Entries:
    """The monomials of a tensor (lanes, length), which is to be summed along its second axis.

    Entry e adds value[e] times the monomial ids[e] to the element (lane[e], time[e]).
    """

    lanes: int
    length: int
    lane: np.ndarray
    time: np.ndarray
    value: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(cls, form: Form, index: np.ndarray, length: int) -> "_Entries":
        """From the elements `index` (lanes, n). A `length` of 1, not n, puts them at one time."""
        coefficient, ids = form.take(index).dense()
        row, slot = np.nonzero(coefficient)
        lane, time = np.divmod(row, index.shape[1])
        ids = np.column_stack([ids[row, slot], np.zeros(len(row), np.int64)])
        return cls(len(index), length, lane, time % length, coefficient[row, slot], ids)

    def only(self, mask: np.ndarray) -> "_Entries":
        arrays = (self.lane, self.time, self.value, self.ids)
        return _Entries(self.lanes, self.length, *(array[mask] for array in arrays))

    def series(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Number the distinct pairs of a lane and a monomial, and give an entry of each."""
        return group_codes([self.lane, *np.sort(ids, axis=1).T], len(ids))

    def term(self, member: np.ndarray, coefficient: np.ndarray, ids: Sequence[np.ndarray]) -> Term:
        """Lay series side by side in their lanes. The arrays are (series, length or 1)."""
        lane = self.lane[member]
        order = np.argsort(lane, kind="stable")
        slot = np.empty(len(lane), np.int64)
        slot[order] = np.arange(len(lane)) - np.searchsorted(lane[order], lane[order])

        def laid(array: np.ndarray, shared: bool) -> np.ndarray:
            length = 1 if shared and self.lanes == array.shape[1] == 1 else self.length
            out = np.zeros((self.lanes, length, slot.max() + 1), array.dtype)
            out[lane, :, slot] = array
            return out.reshape(-1, out.shape[2])

        return Term(laid(coefficient, False), tuple(laid(each, True) for each in ids if each.any()))

    def written_out(self) -> Term:
        """The running sums, with a term for each distinct monomial in a lane."""
        codes, member = self.series(self.ids)
        width = np.bincount(self.lane[member]).max()
        require_memory(
            200.0 * self.lanes * self.length * width,
            f"A cumulative sum of {width:,} unknowns",
            "pm.GaussianRandomWalk is sparse, and has no such limit.",
        )
        steps = sparse.coo_array((self.value, (codes, self.time)), (len(member), self.length))
        return self.term(member, steps.toarray().cumsum(1), list(self.ids[member].T[..., None]))


def _summed(layout: Layout, entries: _Entries) -> tuple[Term, ...]:
    terms: list[Term] = []
    if isinstance(layout, SummingLayout):
        terms, entries = layout.number_sums(entries)
    if len(entries.value):
        terms.append(entries.written_out())
    return tuple(terms) or (Term(np.zeros((1, 1))),)


class SummingLayout(Layout):
    """A layout in which long sums over the real variables in `names` have numbers of their own.

    `sums` lists them as they are met. Their numbers follow those of the atoms.
    """

    def __init__(self, atoms: Sequence[Atom], data: Data, names: Collection[str]) -> None:
        super().__init__(atoms, data)
        starts = np.cumsum([1, *self.sizes]).tolist()
        self._next = starts[-1]
        self._spans = {
            atom: range(start, start + size)
            for atom, start, size in zip(atoms, starts, self.sizes, strict=False)
            if atom.variable in names and not atom.chain and atom.domain == Domain.REAL
            if size > SHORT
        }

    def __call__(self, expression: Expression) -> Form:
        if isinstance(expression, Total) and expression not in self.forms and self._spans:
            self._number_total(expression)
        return super().__call__(expression)

    def _number_total(self, total: Total) -> None:
        part = self(total.parts[0])
        if part.size > max(map(len, self._spans.values())):  # such as a regression's rows
            return
        index = np.moveaxis(positions(part.shape), total.axes, range(-len(total.axes), 0))
        shape = index.shape[: index.ndim - len(total.axes)]
        if part.size > SHORT * prod(shape):
            entries = _Entries.of(part, index.reshape(prod(shape), -1), 1)
            self.forms[total] = Form(shape, _summed(self, entries))

    def number_sums(self, entries: _Entries) -> tuple[list[Term], _Entries]:
        """The terms of the long sums among some entries, and the entries that are left."""
        terms = []
        for atom, span in sorted(self._spans.items(), key=lambda item: -len(item[1])):
            inside = (entries.ids >= span.start) & (entries.ids < span.stop)
            linear = inside.sum(1) == 1
            if linear.any() and (term := self._term(atom, entries.only(linear), inside[linear])):
                terms.append(term)
                entries = entries.only(~linear)
        return terms, entries

    def _term(self, atom: Atom, entries: _Entries, inside: np.ndarray) -> Term | None:
        """A series is one lane's sum, of those entries that have the same other factors."""
        others = np.where(inside, 0, entries.ids)
        codes, member = entries.series(others)
        if len(entries.series(entries.ids)[1]) <= SHORT * len(member):
            return None
        if entries.length == 1 and (entries.value != entries.value[member][codes]).any():
            return None  # no sparse coordinates suit a sum with unequal weights
        span, size = self._spans[atom], entries.length * len(member)
        places = entries.time * len(member) + codes, entries.ids[inside] - span.start
        increments = sparse.csr_array((entries.value, places), (size, len(span)))
        if (source := PartialSums(atom, entries.length, increments)).depth > MAX_DEPTH:
            return None
        sums = Atom(source)
        if sums not in self._spans:
            self._spans[sums] = range(self._next, self._next + size)
            self._next, self.sums = self._next + size, (*self.sums, sums)
        ids = self._spans[sums].start + positions((entries.length, len(member))).T
        # Bad data must stay in the coefficients, which is where they are looked for.
        coefficient = np.where(np.isfinite(np.bincount(codes, entries.value)), 1, np.nan)
        return entries.term(member, coefficient[:, None], [ids, *others[member].T[..., None]])
