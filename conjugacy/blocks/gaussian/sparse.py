"""Integrate the Gaussian block out, and draw it, at a batch of points of the remainder."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from conjugacy.algebra.compression import group_codes
from conjugacy.algebra.expressions import Points
from conjugacy.blocks.atoms import AtomTable, Quadratics
from conjugacy.blocks.gaussian.least_squares import BlockSolution, gram, ordered_basis
from conjugacy.blocks.gaussian.rows import BlockColumns, ResidualRows
from conjugacy.blocks.interface import EPSILON, Terms
from conjugacy.model.plan import PlannedBlock

KEPT_ENTRIES = 1 << 14  # of the factors held at once, for each lane: about what a cache holds
LONG_SERIES = 500  # steps; the second differences of n have a condition number near n⁴


def _is_stiff(columns: BlockColumns, terms: Terms) -> bool:
    """Whether the block has a long series whose prior may be on its second differences."""
    lags = (
        part.squares.coefficient.shape[1] > 2 and columns.shapes[part.factor][-1] > LONG_SERIES
        for part in terms.quadratics
        if part.factor in columns.shapes
        and terms.structure.factors[part.factor].distribution == "AutoRegressive"
    )
    return any(lags) or any(sums.depth > 1 and sums.length > LONG_SERIES for sums in columns.sums)


class GaussianBlock:
    """Works in the coordinates that solve the block at a pilot point, about that solution.

    A `stiff` block may be nearly singular though none of its pivots is small, so its rounding
    error is measured by further solves.
    """

    def __init__(
        self,
        table: AtomTable,
        columns: BlockColumns,
        parts: Sequence[Quadratics],
        stiff: bool = False,
    ) -> None:
        self.columns = columns
        self.rows = ResidualRows.of(table, columns, parts, whiten=True)
        self._basis = ordered_basis(self.rows, columns)
        self._stiff = stiff

    @classmethod
    def take(cls, planned: PlannedBlock, terms: Terms) -> Self | None:
        if planned.family:
            return None
        columns = BlockColumns.of(planned.names, terms)
        block = cls(terms.table, columns, terms.quadratics, _is_stiff(columns, terms))
        terms.quadratics = []
        return block

    def solve(self, points: Points) -> BlockSolution:
        """At the only point."""
        multipliers = self.rows.multipliers(points, 1)[:, 0]
        return BlockSolution.of(self.rows.at(multipliers), self._basis, self.columns)

    def set_pilot(self, points: Points) -> None:
        rows, pilot = self.rows, self.solve(points)
        self.pilot, size = pilot, pilot.basis.shape[1]
        change = sparse.block_array([[pilot.basis, pilot.mean[:, None]], [None, np.ones((1, 1))]])
        self._entries = rows.entries @ change.tocsr()
        entries = self._entries.tocoo()
        # A feature is a column with a multiplier. Their products make up the precision matrix.
        multiplier = rows.multiplier[entries.row]
        feature, member = group_codes([entries.col.astype(np.int64), multiplier], entries.nnz)
        column, multiplier = entries.col[member].astype(np.int64), multiplier[member]
        index = (rows.row[entries.row], feature)
        products = gram(sparse.csr_array((entries.data, index), (rows.count, len(member)))).tocoo()
        kept = column[products.row] >= column[products.col]
        left, right, self._values = products.row[kept], products.col[kept], products.data[kept]
        from conjugacy.numerics.lane_cholesky import Pattern  # loads Numba

        self._pattern = Pattern(
            column[left], column[right], multiplier[left], multiplier[right], size
        )
        own = left == right
        places = column[left[own]], multiplier[left[own]]
        squares = sparse.csr_array((self._values[own], places), (size + 1, len(rows.pairs)))
        self._diagonal, self._offset_squares = squares[:-1], squares[[-1]].toarray()[0]

    @property
    def leading(self) -> np.ndarray:
        """For each coordinate of `standardise`, the column that it moves most."""
        basis = self.pilot.basis[: self.columns.starts[-1]]
        return abs(basis).argmax(axis=0) if basis.shape[1] else np.empty(0, int)

    @property
    def work(self) -> int:
        rows = self.rows
        multipliers = 3 * len(rows.pairs) + rows.weights.footprint + rows.scalings.footprint
        kept = 3 * self._stiff * len(self._pattern.fill.rows)
        return multipliers + kept + int(self._pattern.operations / 24)

    def _transform(
        self, multipliers: np.ndarray, vectors: np.ndarray, operation: str
    ) -> np.ndarray:
        """Apply a method of the factors to vectors (size, count), holding few factors at once."""
        step = 8 * max(1, KEPT_ENTRIES // len(self._pattern.fill.rows))
        out = np.empty_like(vectors)
        for start in range(0, vectors.shape[1], step):
            span = np.s_[:, start : start + step]
            factors = self._pattern.factorise(self._values, multipliers[span], keep=True)
            out[span] = getattr(factors, operation)(vectors[span])
        return out

    def log_integral(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The log of the integral over the block, and an estimate of its rounding error."""
        multipliers = self.rows.multipliers(points, count)
        factors = self._pattern.factorise(self._values, multipliers, keep=self._stiff)
        error = EPSILON * (factors.cancellation + 4 * self._offset_squares @ multipliers**2)
        squares = np.maximum(factors.squares, 0)
        if self._stiff:
            # Summed from the rows, the squares err only by the square of the mean's own error.
            mean = factors.colour(np.zeros((factors.pattern.size, count)))
            squares = np.square(self.rows.residuals(multipliers, mean, self._entries)).sum(0)
            roots = np.sqrt(self._diagonal @ multipliers**2)
            lost = EPSILON * np.square(factors.pull_back(roots)).mean(0)  # in the smoothest mode
            error += lost * (1 + EPSILON * np.square(roots * mean).sum(0))
        constant = self.pilot.log_volume + self.pilot.basis.shape[1] / 2 * np.log(2 * np.pi)
        return constant - 0.5 * (factors.log_det + squares), error

    def draw(self, points: Points, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        noise = rng.standard_normal((self.pilot.basis.shape[1], count))
        free = self._transform(self.rows.multipliers(points, count), noise, "colour")
        vectors = self.pilot.basis @ free
        vectors += self.pilot.mean[:, None]
        return self.columns.unpack(vectors)

    def draw_beyond(
        self, points: Points, nearest: Points, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draw at the nearest points, then shrink each residual by as much as its scale shrinks.

        The rest of the block has reached its limit there, so nothing else needs to change.
        """
        rows, multipliers = self.rows, self.rows.multipliers(nearest, count)
        vectors = self.columns.pack(self.draw(nearest, count, rng), count)
        weights = [rows.weights(at, count)[rows.pairs[:, 0]] for at in (nearest, points)]
        shrink = np.ones((rows.count, count))
        shrink[rows.row] = np.sqrt(np.fmin(weights[0] / weights[1], 1))[rows.multiplier]
        by_piece = multipliers[rows.multiplier]
        wanted = shrink * rows.residuals(multipliers, vectors)
        for _ in range(3):  # each pass gains the digits that the factor has
            gaps = np.where(shrink < 1, wanted - rows.residuals(multipliers, vectors), 0)
            pull = self.pilot.basis.T @ (rows.entries.T @ (by_piece * gaps[rows.row]))[:-1]
            vectors += self.pilot.basis @ self._transform(multipliers, pull, "solve")
        return self.columns.unpack(vectors)

    def standardise(
        self, points: Points, count: int, values: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The inverse of `draw`: right draws give independent standard normals, (free, count)."""
        across = self.columns.basis.T
        change = splu(sparse.csc_array(across @ self.pilot.basis))
        free = change.solve(across @ (self.columns.pack(values, count) - self.pilot.mean[:, None]))
        return self._transform(self.rows.multipliers(points, count), free, "whiten")
