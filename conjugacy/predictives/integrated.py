"""A row's density given the other rows and the remainder, with the blocks integrated out.

With φ the variables outside the blocks, p(yᵢ | y₋ᵢ) is the harmonic mean of p(yᵢ | y₋ᵢ, φ) over the
posterior of φ. Those densities vary far less than the row's likelihood does when the row has an
effect of its own, so their importance weights are stable.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Layout, Points
from conjugacy.algebra.forms import Form
from conjugacy.algebra.statistics import Squares
from conjugacy.blocks.atoms import AtomTable, Joint, Monomials, Quadratics, split_off
from conjugacy.blocks.collapsed import Collapsed, reduced_factors
from conjugacy.blocks.conjugate import ConjugateBlock
from conjugacy.blocks.gaussian.leverages import LeverageBlock
from conjugacy.blocks.gaussian.rows import BlockColumns, ResidualRows
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.model.factors import Factor
from conjugacy.model.plan import Plan
from conjugacy.numerics.grouping import group_codes
from conjugacy.predictives.loo import unit_shape

CHUNK_VALUES = 2_000_000
LEAST_SHARE = 1e-9  # of 1 - leverage; a smaller one has too few digits

# From points and their count to an array (rows, count).
type RowFunction = Callable[[Points, int], np.ndarray]


class _Rows:
    """Some rows of one likelihood, as terms in the ids of a table."""

    def __init__(self, factor: Factor, data: Binding, table: AtomTable, rows: np.ndarray) -> None:
        self.layout, self.shape = Layout(factor.atoms, data), unit_shape(factor, data)
        self.table, self.rows, self.count = table, rows, len(rows)
        self._new_ids = table.new_ids(factor, self.layout.sizes)

    def terms(self, form: Form) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (rows, terms), and their monomials (rows, terms, degree)."""
        coefficient, ids = form.broadcast_to(self.shape).take(self.rows).dense()
        return coefficient, self._new_ids[ids]

    def sums(
        self, coefficient: np.ndarray, ids: np.ndarray, target: np.ndarray, size: int
    ) -> RowFunction:
        """The sums of flat terms, each of which goes to one of `size` targets."""
        monomials = Monomials(self.table, ids)
        matrix = sparse.csr_array((coefficient, (target, monomials.codes)), (size, len(monomials)))
        return lambda points, count: matrix @ monomials(points, count)

    def total(self, coefficient: np.ndarray, ids: np.ndarray) -> RowFunction:
        """Each row's sum of its terms."""
        row, slot = np.nonzero(coefficient)
        return self.sums(coefficient[row, slot], ids[row, slot], row, self.count)


def _normaliser_ratios(
    block: ConjugateBlock, rows: _Rows, coefficient: np.ndarray, ids: np.ndarray
) -> RowFunction:
    """How much the block's log normaliser falls when each row's message is taken away."""
    row, slot = np.nonzero(coefficient)
    place, rest = split_off(ids[row, slot], rows.table.places(block.offsets))
    elements, widths = prod(block.batch), np.array([prod(event) for event in block.events])
    starts = np.cumsum([0, *widths])
    statistic = np.searchsorted(elements * starts, place, side="right") - 1
    element, within = np.divmod(place - elements * starts[statistic], widths[statistic])
    pair, member = group_codes([row, element], len(row))
    target = pair * starts[-1] + starts[statistic] + within
    messages = rows.sums(coefficient[row, slot], rest, target, len(member) * starts[-1])

    def log_normalisers(coefficients: list[np.ndarray]) -> np.ndarray:
        law, proper = block.family.law(coefficients)
        return np.where(proper, np.inf if law is None else law.log_normalizer(), np.inf)  # type: ignore[attr-defined]

    def ratios(points: Points, count: int) -> np.ndarray:
        shaped = zip(block.coefficients(points, count), block.events, strict=True)
        whole = [c.reshape(count, elements, *event)[:, element[member]] for c, event in shaped]
        sent = np.split(messages(points, count).T.reshape(count, len(member), -1), starts[1:-1], -1)
        less = [c - own.reshape(c.shape) for c, own in zip(whole, sent, strict=True)]
        found = np.zeros((rows.count, count))
        np.add.at(found, row[member], (log_normalisers(whole) - log_normalisers(less)).T)
        return found

    return ratios


class IntegratedRows:
    """Leaves rows out of a model's blocks, at draws `values` of all its variables (points last)."""

    def __init__(
        self, structure: Factorization, plan: Plan, data: Binding, values: Mapping[str, np.ndarray]
    ) -> None:
        self.structure, self.plan, self.data, self.values = structure, plan, data, values

    def _points(self, span: slice) -> Points:
        return Points(self.data, {name: value[..., span] for name, value in self.values.items()})

    @cached_property
    def _collapsed(self) -> Collapsed:
        return Collapsed(self.structure, self.plan, self.data)

    @cached_property
    def _gaussian(self) -> tuple[AtomTable, LeverageBlock]:
        data, names = self.data, self.plan.gaussian
        factors = [f for f in reduced_factors(self.structure, self.plan) if f.unknowns & set(names)]
        joint = Joint.of(data, [(factor, factor.reduce(data)) for factor in factors])
        variables = [self.structure.variables[name] for name in names]
        columns = BlockColumns(variables, {name: data.shape(name) for name in names})
        block = LeverageBlock(joint.table, columns, joint.quadratics)
        block.set_pilot(self._points(slice(1)))
        return joint.table, block

    def _of_gaussian(self, factor: Factor, chosen: np.ndarray) -> tuple[RowFunction, int]:
        """A row with residual r and leverage h has the variance 1 / (1 - h) given the others."""
        (table, block), [piece] = self._gaussian, factor.pieces or ()
        assert piece.quadratic is not None and piece.linear is not None
        rows = _Rows(factor, self.data, table, chosen)
        forms = piece.quadratic.forms(rows.layout, rows.shape)
        (coefficient, ids), (weight, weight_ids) = map(rows.terms, forms)
        slots, nothing = np.zeros(ids.shape[1], int), np.zeros(rows.count, int)
        squares = Squares(coefficient * np.sqrt(weight), ids, slots, weight_ids[:, 0], nothing)
        own = ResidualRows.of(table, block.columns, [Quadratics(factor.name, squares, None)], True)
        constant = rows.total(*rows.terms(rows.layout(piece.linear)))

        def densities(points: Points, count: int) -> np.ndarray:
            residual, leverage = block.leverages(own, points, count)
            share = np.where(1 - leverage > LEAST_SHARE, 1 - leverage, np.nan)
            return constant(points, count) + (np.log(share) - residual**2 / share) / 2

        return densities, coefficient.size + block.work

    def _of_conjugates(self, factor: Factor, chosen: np.ndarray) -> tuple[RowFunction, int]:
        """A row's density is its base measure times a ratio of the blocks' normalisers."""
        collapsed, [piece] = self._collapsed, factor.pieces or ()
        assert piece.linear is not None
        rows, parts = _Rows(factor, self.data, collapsed.table, chosen), []
        coefficient, ids = rows.terms(rows.layout(piece.linear))
        for name in self._conjugates_in(factor):
            block = collapsed.blocks[name]
            sent = np.where(rows.table.places(block.offsets)[ids].max(-1) >= 0, coefficient, 0)
            if sent.any():
                parts.append(_normaliser_ratios(block, rows, sent, ids))
                coefficient = coefficient - sent
        parts.append(rows.total(coefficient, ids))
        size = coefficient.size + sum(prod(block.shape) for block in collapsed.blocks.values())
        return lambda points, count: np.sum([part(points, count) for part in parts], 0), 4 * size

    def _conjugates_in(self, factor: Factor) -> list[str]:
        """Less those with a bound that a row sets, and those whose normaliser needs quadrature."""
        return [
            name
            for name, family in self.plan.conjugate.items()
            if name in factor.unknowns
            and not (family.floored or getattr(family, "shares_grids", False))
        ]

    def densities(self, name: str, rows: np.ndarray, count: int) -> np.ndarray:
        """log p(row | other rows, φ) at each draw, (rows, count). It is NaN where there is none."""
        factor, found = self.structure.factors[name], np.full((len(rows), count), np.nan)
        if factor.pieces is None or len(factor.pieces) > 1 or factor.pieces[0].floor is not None:
            return found
        quadratic = factor.pieces[0].quadratic
        with np.errstate(all="ignore"):
            if quadratic is None and self._conjugates_in(factor):
                function, size = self._of_conjugates(factor, rows)
            elif quadratic and not quadratic.vector and factor.unknowns & set(self.plan.gaussian):
                function, size = self._of_gaussian(factor, rows)
            else:
                return found
            step = max(CHUNK_VALUES // size, 8)
            for start in range(0, count, step):
                span = slice(start, min(start + step, count))
                found[:, span] = function(self._points(span), span.stop - start)
        return found
