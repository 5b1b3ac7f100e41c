"""Solve a Gaussian block with far more columns than rows of data, in the space of those rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from conjugacy.blocks.gaussian.priors import Coefficients, Independent
from conjugacy.blocks.gaussian.rows import BlockColumns
from conjugacy.blocks.gaussian.split import FLAT, Equations, Split
from conjugacy.blocks.gaussian.system import DenseSystem, Solved
from conjugacy.numerics.varying import VaryingMatrix

MIN_COLUMNS = 100
BATCH_VALUES = 1 << 20
UNIT_WEIGHTS = Coefficients(np.ones((1, 1)), np.ones((1, 1)))


@dataclass(frozen=True)
class WideSolution:
    """Answers what a `BlockSolution` does, with no matrix of columns by columns.

    `residual` is A mean + b.
    """

    solved: Solved
    columns: BlockColumns
    mean: np.ndarray
    residual: np.ndarray

    @classmethod
    def of(
        cls, augmented: sparse.csr_array, prior_of: np.ndarray, columns: BlockColumns
    ) -> Self | None:
        """None unless the rows [A b] are of such a block. `prior_of` is as in `Equations`."""
        if np.diff(augmented.indptr).max(initial=0) < MIN_COLUMNS:
            return None
        entries, nothing = augmented.tocoo(), np.empty(0, np.int64)
        row, column = np.array(entries.coords, np.int64)
        matrix = VaryingMatrix(entries.shape, row, column, np.zeros_like(row), entries.data)
        equations = Equations.over_free_coordinates(
            matrix, np.zeros(len(prior_of), np.int64), np.ones(1, bool), prior_of, columns
        )
        split = Split.of(equations, nothing, nothing)
        split = split.only(split.prior != FLAT)
        wide = len(split.inner) > 2 * (len(split.rows) + len(split.border))
        if not (wide and split.is_spectral) or split.seconds > equations.sparse_seconds:
            return None
        system = DenseSystem(split)
        system.set_pilot(UNIT_WEIGHTS)
        solved = system.at(UNIT_WEIGHTS)
        mean = columns.basis @ solved.values(np.zeros((1, equations.size, 1)))[0, :, 0]
        return cls(solved, columns, mean, augmented @ np.append(mean, 1))

    @property
    def log_integral(self) -> float:
        """log ∫ exp(-½ |A (x - mean)|²) dx."""
        return float(self.solved.log_volume[0])

    @cached_property
    def _roots(self) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
        """G, S and V such that the covariance is G Gᵀ + S (I - V Vᵀ) Sᵀ.

        G has a column for each direction that the rows see, and for each column of the border.
        The second term is the prior's, in the directions that no row sees.
        """
        system, basis = self.solved.system, self.columns.basis
        [part], border = system.parts, system.split.border[:-1]
        assert isinstance(part, Independent) and part.directions is not None
        noise = np.zeros((basis.shape[1], part.seen + len(border)))
        noise[part.columns, : part.seen] = part.directions
        noise[border, part.seen + np.arange(len(border))] = 1
        spreads = part.root(UNIT_WEIGHTS, np.ones((1, len(part.columns), 1))).ravel()
        prior = sparse.csr_array(basis[:, part.columns] @ sparse.diags_array(spreads))
        return basis @ self.solved.values(noise[None], constant=0.0)[0], prior, part.directions

    def _unseen(self, scaled: sparse.csr_array) -> np.ndarray:
        directions = self._roots[2]
        return scaled.toarray() - (scaled @ directions) @ directions.T

    def variances(self, rows: sparse.sparray) -> np.ndarray:
        """The variance of a·x for each row a."""
        seen, prior, directions = self._roots
        scaled = sparse.csr_array(rows @ prior)
        whole = scaled.power(2).sum(1)
        unseen = whole - np.square(scaled @ directions).sum(1)
        cancelled = np.flatnonzero(unseen < 1e-3 * whole)
        step = max(1, BATCH_VALUES // len(directions))
        for chosen in (cancelled[i : i + step] for i in range(0, len(cancelled), step)):
            unseen[chosen] = np.square(self._unseen(scaled[chosen])).sum(1)
        return unseen + np.square(rows @ seen).sum(1)

    def covariance(self, rows: sparse.sparray) -> np.ndarray:
        """The covariance of the a·x for all the rows a."""
        seen, prior, _ = self._roots
        root = np.hstack([rows @ seen, self._unseen(sparse.csr_array(rows @ prior))])
        return root @ root.T

    def deviations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of x - mean, (size, count)."""
        noise = rng.standard_normal((count, self.columns.basis.shape[1])).T
        return self.columns.basis @ self.solved.values(noise[None], constant=0.0)[0]
