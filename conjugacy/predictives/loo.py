"""Each row's predictive density given all other rows, from one fit.

A row is a message to the conjugate blocks. Once the Gaussian block is integrated out, a row with
residual r and leverage H sends -½ rᵀ(I - H)⁻¹r to its weight, and has the factor |I - H|^½.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from operator import add

import numpy as np

from conjugacy.algebra.expressions import Known, Layout, Points
from conjugacy.algebra.statistics import FactorStatistics, Floors, Linear
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.errors import ImproperError
from conjugacy.graph.binding import Binding
from conjugacy.model.factors import Factor, Piece
from conjugacy.numerics import matrices
from conjugacy.predictives.link_laws import LinkLaws, Terms
from conjugacy.predictives.ratios import CANCELLED, Messages, touched

type Shape = tuple[int, ...]

ROWS_AT_ONCE = 1 << 16


def unit_shape(factor: Factor, data: Binding) -> Shape:
    """The shape of PyMC's pointwise log-likelihood, in which a random walk is one element."""
    assert factor.pieces is not None
    with np.errstate(all="ignore"):
        shape = factor.pieces[0].validate(Layout(factor.atoms, data), factor.name)
    return shape if len(factor.pieces) == 1 else shape[:-1]


class _Squares:
    """The quadratic part of each row of one batch."""

    def __init__(self, links: LinkLaws, piece: Piece, data: Binding, shape: Shape) -> None:
        assert piece.quadratic is not None
        quadratic = piece.quadratic
        self.d = d = quadratic.residual.shape(data)[-1] if quadratic.vector else 1
        self.matrix, means, units = quadratic.precision is not None, [], []
        full = (*shape, d) if quadratic.vector else shape
        for terms in links.terms_in_blocks(quadratic.residual, data, full, d):
            mean, design = links.affine(terms)
            means.append(mean.reshape(-1, d))
            # With an unknown matrix, every component has the same leverage.
            units.append(links.covariances(*(design[::d], 1) if self.matrix else (design, d)))
        weight = links.terms(quadratic.weight, data).broadcast_to(shape)
        slope, ids = weight.single()
        self.weight, self.ids = slope + weight.constant, ids[:, None]
        self.residual = np.concatenate(means)
        if quadratic.precision is not None:
            index = np.broadcast_to(quadratic.precision.index(data), shape).reshape(-1, 1)
            start = links.table.span(quadratic.precision.matrices).start
            self.ids = start + index * d**2 + np.arange(d**2)
        self.leverage = np.concatenate(units) * self.weight[:, None, None]

    def messages(self, sign: int, rows: np.ndarray) -> tuple[Messages, np.ndarray]:
        """Each row's message if counted again (+1) or left out (-1), and which are too rounded."""
        r, size = self.residual[rows], self.leverage.shape[-1]
        kept = np.eye(size) + sign * self.leverage[rows]
        if size == 1:
            lost = ~(kept[:, 0, 0] > CANCELLED)
            kept[lost] = 1
            scaled, volume = r / kept[:, 0], self.d * np.log(kept[:, 0, 0])
        else:
            lost = ~(np.linalg.eigvalsh(kept)[:, 0] > CANCELLED)
            kept[lost] = np.eye(size)
            scaled, volume = np.matvec(matrices.inverse(kept), r), np.linalg.slogdet(kept)[1]
        products = r[:, :, None] * scaled[:, None, :] if self.matrix else np.vecdot(r, scaled)
        values = -0.5 * self.weight[rows, None] * products.reshape(self.ids[rows].shape)
        terms = Terms(
            rows.shape,
            np.column_stack([values, -0.5 * sign * volume]),
            np.column_stack([self.ids[rows], np.zeros(len(rows), int)]),
        )
        return Messages.of(terms), lost


class Folds:
    """The rows of one likelihood, over all its batches."""

    def __init__(self, links: LinkLaws, factor: Factor, batches: Sequence[Binding]) -> None:
        self.links, self.factor, self.batches = links, factor, batches
        self.collapsed = links.collapsed
        self.shapes = [unit_shape(factor, data) for data in batches]
        self.starts = np.cumsum([0, *map(prod, self.shapes)])

    def densities(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log predictive density without it (-inf if improper), and with it."""
        assert self.factor.pieces is not None
        with np.errstate(all="ignore"):
            if len(self.factor.pieces) > 1:
                rows = range(self.starts[-1])
                return tuple(np.array([self._refit(r, s) for r in rows]) for s in (-1, 1))  # type: ignore[return-value]
            return self._from_one_fit(self.factor.pieces[0])

    def _from_one_fit(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        assert piece.linear is not None
        links, sized = self.links, list(zip(self.batches, self.shapes, strict=True))
        linear = [links.terms(piece.linear, data).broadcast_to(shape) for data, shape in sized]
        squares = [_Squares(links, piece, *each) for each in sized] if piece.quadratic else []
        floors = None
        if piece.floor is not None:
            floors = Messages.total([self._floors(piece, *each) for each in sized], stacked=True)
        # Subtracting a row needs no other row, so those can go a few at a time, in little memory.
        coupled = bool(self.factor.unknowns & set(self.collapsed.plan.gaussian))
        groups = [[(batch, np.arange(len(terms.ids))) for batch, terms in enumerate(linear)]]
        if coupled:
            groups = [
                [(batch, part)]
                for batch, rows in groups[0]
                for part in np.array_split(rows, 1 + len(rows) // ROWS_AT_ONCE)
            ]
        others, found = None if coupled else self._with(self._nothing()), []
        for group in groups:
            own = [Messages.of(linear[batch].take(rows)) for batch, rows in group]
            sent = [[squares[b].messages(s, rows) for b, rows in group if squares] for s in (1, -1)]
            found.append(self._changes(Messages.total(own, stacked=True), sent, floors, others))
        without, within, lost = map(np.concatenate, zip(*found, strict=True))
        for row in np.flatnonzero(lost | (coupled & ~np.isfinite(without))).tolist():
            without[row] = self._refit(row, -1)
            if without[row] == -np.inf:
                break
        return without, within

    def _changes(
        self,
        linear: Messages,
        squares: Sequence[Sequence[tuple[Messages, np.ndarray]]],
        floors: Messages | None,
        others: Collapsed | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some rows' densities without them and with them, and which have lost their digits.

        `squares` has their quadratic messages when counted again, and then when left out. `others`
        is the model with none of the rows, or None if each row is to be subtracted.
        """
        again, away = (
            Messages.total([linear, Messages.total([m for m, _ in sent], True)]) if sent else linear
            for sent in squares
        )
        lost = np.concatenate([mask for _, mask in squares[1]] or [np.zeros(linear.count, bool)])
        changes = [each.change(each.added()) for each in touched(self.links, again, floors)]
        within, without = sum(changes, again.constant), away.constant
        for each in touched(self.links, away, floors):
            if others is None:
                coefficients, cancelled = each.subtracted()
                lost[cancelled] = True
            else:
                coefficients = each.excluded(others.blocks[each.block.name], others.table)
            without = without - each.change(coefficients)
        return without, within, lost

    def _floors(self, piece: Piece, data: Binding, shape: Shape) -> Messages:
        assert piece.floor is not None
        slope, ids = self.links.terms(piece.floor[0], data).broadcast_to(shape).single()
        floor = np.broadcast_to(piece.floor[1].value(data), shape).ravel() / slope
        return Messages(len(ids), np.arange(len(ids)), ids, floor)

    def _nothing(self) -> FactorStatistics:
        whole = self.collapsed.statistics[self.factor.name]
        squares = tuple(replace(s, coefficient=0 * s.coefficient) for s in whole.squares)
        return replace(whole, linear=Linear.total([]), squares=squares, floors=Floors.total([]))

    def _with(self, statistics: FactorStatistics) -> Collapsed:
        whole = self.collapsed
        changed = {**whole.statistics, self.factor.name: statistics}
        return Collapsed(whole.structure, whole.plan, whole.data, changed)

    def _weighted(self, data: Binding, weights: np.ndarray) -> FactorStatistics:
        pieces = self.factor.pieces or ()
        known = Known(lambda _: weights if len(pieces) == 1 else weights[..., None])
        changed = tuple(
            replace(
                piece,
                linear=piece.linear and piece.linear * known,
                quadratic=(q := piece.quadratic) and replace(q, weight=q.weight * known),
            )
            for piece in pieces
        )
        return replace(self.factor, pieces=changed).reduce(data.derive())

    def _refit(self, row: int, sign: int) -> float:
        """The ratio of two evidences, one with the row counted once more or once less."""
        weights = 1.0 + sign * (np.arange(self.starts[-1]) == row)
        split = zip(self.batches, np.split(weights, self.starts[1:-1]), self.shapes, strict=True)
        try:
            other = self._with(reduce(add, (self._weighted(d, w.reshape(s)) for d, w, s in split)))
        except ImproperError:
            return -np.inf
        nowhere = Points(self.collapsed.data, {})
        changed, whole = (each.log_density(nowhere, 1)[0][0] for each in (other, self.collapsed))
        return sign * (changed - whole) if np.isfinite(changed) else -np.inf
