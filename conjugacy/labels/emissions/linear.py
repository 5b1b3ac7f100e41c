"""Components of any family whose log density is linear in statistics of the row.

Each monomial of a component's log density has a coefficient in every row. Those coefficients are
the statistic t(x), exposures and numbers of trials included, and the monomials' values are η.
"""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from conjugacy import mixtures as passes
from conjugacy.algebra.expressions import Layout, Points
from conjugacy.algebra.statistics import FactorStatistics, Floors, Linear, distinct, stack_ids
from conjugacy.blocks.atoms import AtomTable, Monomials
from conjugacy.errors import InvalidInputError
from conjugacy.graph.labels.mixtures import FiniteMixture, Part
from conjugacy.labels.emissions.likelihood import Reduced, Summarised
from conjugacy.model.factors import Piece

MAX_MONOMIALS = 2_000  # of one component
MAX_ENTRIES = 2e8  # rows times monomials


@dataclass(frozen=True)
class _Terms:
    """Σₘ scale[m] · table[:, column[m]] · monomial[m], where column -1 is all ones."""

    component: int
    piece: Piece
    ids: np.ndarray
    monomials: Monomials
    column: np.ndarray
    scale: np.ndarray


def _coefficients(
    mixture: FiniteMixture, part: Part, piece: Piece
) -> tuple[np.ndarray, Monomials, np.ndarray] | None:
    """A piece's monomials, as ids and to evaluate, and their coefficients (monomials, rows)."""
    if piece.linear is None or piece.quadratic is not None or piece.floor is not None:
        return None
    data, factor = mixture.data, Summarised.factor(part.name, piece)
    layout, table = Layout(factor.atoms, data), AtomTable(data)
    if sum(layout.sizes) > 10 * MAX_MONOMIALS:
        return None
    try:
        piece.validate(layout, part.name)
    except InvalidInputError:  # a row may lie outside one component's support
        return None
    coefficient, ids = layout(piece.linear).broadcast_to(part.owner.shape).dense()
    width = coefficient.shape[1]
    if (ids == ids[:1]).all():
        ids, codes = distinct(stack_ids([ids[0]]))
    else:
        ids, codes = distinct(stack_ids([ids.reshape(coefficient.size, -1)]))
    # A monomial for each row is a regression, and summarises nothing.
    too_many = len(ids) > min(MAX_MONOMIALS, 8 * part.owner.size // mixture.rows + 64)
    if too_many or len(ids) * mixture.rows > MAX_ENTRIES:
        return None
    cells = codes.reshape(-1, width) * mixture.rows + part.owner.reshape(-1, 1)
    sums = np.bincount(cells.ravel(), coefficient.ravel(), len(ids) * mixture.rows)
    if not (np.isfinite(sums) | ((sums == -np.inf) & ~ids.any(1).repeat(mixture.rows))).all():
        return None
    monomials = Monomials(table, table.new_ids(factor, layout.sizes)[ids])
    return ids, monomials, sums.reshape(len(ids), mixture.rows)


class LinearLikelihood(Summarised):
    """`excluded` lists (component, column) where the column marks rows that it cannot produce."""

    @classmethod
    def of(cls, mixture: FiniteMixture) -> Self | None:
        if not cls.applies(mixture):
            return None
        data, terms, excluded = mixture.data, [], []
        columns: dict[bytes, int] = {}

        def column_of(values: np.ndarray) -> int:
            return columns.setdefault(values.astype(float).tobytes(), len(columns))

        for part, k in ((part, k) for part in mixture.parts for k in range(mixture.count)):
            if (place := part.point_mass(k)) is not None:
                missed = data.observation(part.name) != data.value(place)
                missed = np.broadcast_to(missed, part.owner.shape).reshape(mixture.rows, -1)
                excluded.append((k, column_of(missed.any(1))))
                continue
            with np.errstate(all="ignore"):
                piece = part.piece(k)
                found = None if piece is None else _coefficients(mixture, part, piece)
            if piece is None or found is None:
                return None
            ids, monomials, sums = found
            if (impossible := np.isinf(sums)).any():  # as under a rate of 0
                excluded.append((k, column_of(impossible.any(0))))
                sums[impossible] = 0
            constant = (sums == sums[:, :1]).all(1)
            column = [-1 if same else column_of(t) for same, t in zip(constant, sums, strict=True)]
            scale = np.where(constant, sums[:, 0], 1.0)
            terms.append(_Terms(k, piece, ids, monomials, np.array(column), scale))
        table = [np.frombuffer(each) for each in columns] or [np.zeros(mixture.rows)]
        return cls(mixture, np.column_stack(table), terms, excluded)

    def __init__(
        self,
        mixture: FiniteMixture,
        table: np.ndarray,
        terms: list[_Terms],
        excluded: list[tuple[int, int]],
    ) -> None:
        super().__init__(mixture, table)
        self._terms, self._excluded = terms, excluded
        keys = table @ np.sqrt(np.arange(2, 2 + table.shape[1]) * np.pi)
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        if 2 * len(first) < len(table) and (table[first][places] == table).all():
            self.distinct_rows = passes.Rows(table[first], np.bincount(places))

    def components(self, points: Points, log_weights: np.ndarray) -> passes.Components:
        count, size = log_weights.shape
        natural = np.zeros((size, self.rows.columns + 1, count))
        for terms in self._terms:
            values = terms.monomials(points, count)[terms.monomials.codes]
            used = terms.scale != 0
            scaled = values[used] * terms.scale[used, None]
            np.add.at(natural[terms.component], terms.column[used], scaled)
        for component, column in self._excluded:
            natural[component, column] = -np.inf
        natural = natural.transpose(2, 0, 1)
        return passes.Components.linear(log_weights, natural[..., :-1], -natural[..., -1])

    def factors(self) -> list[Reduced]:
        found, shape = super().factors(), (self.mixture.count, self.rows.columns + 1)
        totals = self.statistic("<totals>", shape)
        for position, terms in enumerate(self._terms):
            assert terms.piece.linear is not None
            # The piece is the proof of conjugacy; the statistics below say which totals apply.
            proof = Piece(terms.piece.linear * totals, arguments=terms.piece.arguments)
            factor = self.factor(f"<terms {position}>", proof)
            table = AtomTable(self.data)
            sizes = tuple(len(table.span(atom)) for atom in factor.atoms)
            own = self.factor("", terms.piece)
            ids = table.new_ids(own, [prod(atom.shape(self.data)) for atom in own.atoms])[terms.ids]
            cells = terms.component * shape[1] + terms.column % shape[1] + table.span(totals).start
            used = ids.any(1) & (terms.scale != 0)
            if used.any():
                linear = Linear(terms.scale[used], np.column_stack([ids, cells])[used])
                found.append((factor, FactorStatistics(sizes, 1, linear, (), Floors.total([]))))
        return found

    def given(self, statistics: passes.ComponentStatistics) -> dict[str, np.ndarray]:
        counts = statistics.counts[..., None]
        totals = np.concatenate([counts * statistics.means, counts], axis=-1)
        return super().given(statistics) | {"<totals>": totals.transpose(1, 2, 0)}
