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
from conjugacy.numerics.elimination import Fill


class GaussianBlock:
    """Works in the coordinates that solve the block at a pilot point, about that solution."""

    def __init__(
        self, table: AtomTable, columns: BlockColumns, parts: Sequence[Quadratics]
    ) -> None:
        self.columns = columns
        self.rows = ResidualRows.of(table, columns, parts, whiten=True)
        self._basis = ordered_basis(self.rows, columns)

    @classmethod
    def take(cls, planned: PlannedBlock, terms: Terms) -> Self | None:
        if planned.family:
            return None
        parts, terms.quadratics = terms.quadratics, []
        return cls(terms.table, BlockColumns.of(planned.names, terms), parts)

    def solve(self, points: Points) -> BlockSolution:
        """At the only point."""
        multipliers = self.rows.multipliers(points, 1)[:, 0]
        return BlockSolution.of(self.rows.at(multipliers), self._basis, self.columns)

    def set_pilot(self, points: Points) -> None:
        rows, pilot = self.rows, self.solve(points)
        self.pilot, size = pilot, pilot.basis.shape[1]
        change = sparse.block_array([[pilot.basis, pilot.mean[:, None]], [None, np.ones((1, 1))]])
        entries = (rows.entries @ change.tocsr()).tocoo()
        # A feature is a column with a multiplier. Their products make up the precision matrix.
        multiplier = rows.multiplier[entries.row]
        feature, member = group_codes([entries.col.astype(np.int64), multiplier], entries.nnz)
        column, multiplier = entries.col[member].astype(np.int64), multiplier[member]
        index = (rows.row[entries.row], feature)
        products = gram(sparse.csr_array((entries.data, index), (rows.count, len(member)))).tocoo()
        kept = column[products.row] >= column[products.col]
        left, right, self._values = products.row[kept], products.col[kept], products.data[kept]
        pattern = sparse.csr_array(
            (np.ones(len(left)), (column[left], column[right])), (size + 1,) * 2
        )
        self._fill = fill = Fill.of(pattern)
        own_column = np.repeat(np.arange(size + 1), np.diff(fill.starts))
        keys = own_column * (size + 1) + fill.rows
        position = np.searchsorted(keys, column[right] * (size + 1) + column[left])
        self._terms = np.column_stack([position, multiplier[left], multiplier[right]])
        below = np.flatnonzero(fill.rows != own_column)
        below = below[np.argsort(fill.rows[below], kind="stable")]
        self._updates = np.column_stack([below, fill.starts[own_column[below] + 1]])
        self._update_starts = np.searchsorted(fill.rows[below], np.arange(size + 2))
        offsets = (left == right) & (column[left] == size)
        self._offset_squares = np.bincount(
            multiplier[left[offsets]], self._values[offsets], len(rows.pairs)
        )

    @property
    def work(self) -> int:
        rows, fill = self.rows, self._fill
        operations = fill.operations + len(self._values) + 30 * len(fill.starts)
        multipliers = 3 * len(rows.pairs) + rows.weights.footprint + rows.scalings.footprint
        return multipliers + int(operations / 24)

    def _factorise(
        self, points: Points, count: int, vectors: np.ndarray | None = None, whiten: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The multipliers, the kernel's results, and `vectors` (size, count) transformed."""
        from conjugacy.numerics import lane_cholesky as lanes

        multipliers, fill = self.rows.multipliers(points, count), self._fill
        blocks, size = -(-count // lanes.LANES), len(fill.starts) - 1

        def in_blocks(array: np.ndarray, rows: int) -> np.ndarray:
            padded = np.ones((rows, blocks * lanes.LANES))
            padded[: len(array), :count] = array
            return padded.reshape(rows, blocks, lanes.LANES).swapaxes(0, 1).copy()

        noise = np.empty((0, size, lanes.LANES)) if vectors is None else in_blocks(vectors, size)
        out = np.zeros((blocks, 3, lanes.LANES))
        lanes.factorise(
            in_blocks(multipliers, len(multipliers)),
            *(self._terms, self._values, fill.starts, fill.rows),
            *(self._update_starts, self._updates),
            *(lanes.aligned(len(fill.rows)), lanes.aligned(size + 3), noise, whiten, out),
        )
        results = out.swapaxes(0, 1).reshape(3, -1)[:, :count]
        return multipliers, results, noise.swapaxes(0, 1).reshape(size, -1)[:-1, :count]

    def log_integral(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The log of the integral over the block, and an estimate of its rounding error."""
        multipliers, (log_det, squares, cancellation), _ = self._factorise(points, count)
        offset = self._offset_squares @ multipliers**2
        error = EPSILON * (cancellation + 4 * offset)
        constant = self.pilot.log_volume + self.pilot.basis.shape[1] / 2 * np.log(2 * np.pi)
        return constant - 0.5 * (log_det + np.maximum(squares, 0)), error

    def draw(self, points: Points, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        noise = rng.standard_normal((self.pilot.basis.shape[1], count))
        vectors = self.pilot.basis @ self._factorise(points, count, noise)[2]
        vectors += self.pilot.mean[:, None]
        return self.columns.unpack(vectors)

    def standardise(
        self, points: Points, count: int, values: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The inverse of `draw`: right draws give independent standard normals, (free, count)."""
        vectors = np.concatenate([values[name].reshape(-1, count) for name in self.columns.shapes])
        across = self.columns.basis.T
        change = splu(sparse.csc_array(across @ self.pilot.basis))
        free = change.solve(across @ (vectors - self.pilot.mean[:, None]))
        return self._factorise(points, count, free, whiten=True)[2]
