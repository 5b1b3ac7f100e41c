"""The residuals and leverages of some rows under the Gaussian block, at a batch of points."""

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Points
from conjugacy.blocks.gaussian.rows import ResidualRows
from conjugacy.blocks.gaussian.sparse import GaussianBlock
from conjugacy.numerics.elimination import solve_norms_at_points


class LeverageBlock(GaussianBlock):
    """The sparse block, which can also say how much each row pulls on its own fit."""

    def leverages(
        self, rows: ResidualRows, points: Points, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each row's standardised residual; both (rows, count).

        The variance is aᵀQ⁻¹a for the row a and the block's precision Q, which is the leverage.
        """
        pilot, size = self.pilot, self._pattern.size
        own = self.rows.multipliers(points, count)
        factors = self._pattern.factorise(self._values, own, keep=True)
        mean = pilot.basis @ factors.colour(np.zeros((size, count))) + pilot.mean[:, None]
        multipliers = rows.multipliers(points, count)[rows.multiplier]
        pieces = multipliers * (rows.entries @ np.vstack([mean, np.ones(count)]))
        residuals = np.zeros((rows.count, count))
        np.add.at(residuals, rows.row, pieces)

        order = np.argsort(rows.row, kind="stable")
        design = sparse.csr_array(rows.entries[order][:, :-1] @ pilot.basis)
        piece = np.repeat(order, np.diff(design.indptr))
        starts = np.searchsorted(rows.row[piece], np.arange(rows.count + 1))
        values = multipliers[piece].T * design.data
        lower = factors.entries.swapaxes(1, 2).reshape(-1, factors.entries.shape[1])[:count]
        norms = solve_norms_at_points(starts, design.indices, values, self._pattern.fill, lower)
        return residuals, norms.T
