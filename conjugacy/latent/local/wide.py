"""Factorise a surrogate that has many more coordinates than rows, in the space of the rows.

Its precision is D + MRᵀRM, for diagonal matrices D and M that vary with the remainder, and a fixed
R with few rows. In the coordinates √D x that is a ridge regression on B = RM/√D.
"""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from conjugacy.latent.design import Features
from conjugacy.numerics.lane_cholesky import Factors, Pattern
from conjugacy.numerics.ridge import EPSILON, Design, RowRidge, solve_lower

LEAST_OPERATIONS = 1e6  # of a sparse factorisation, from which another is looked for
BLAS_SHARE = 0.3  # of the time of an operation in the sparse factorisation
STAND_IN = 1e-6  # for a flat prior, as a share of the rows' precision; it only sets coordinates


class _Ridge(RowRidge):
    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        """T⁻ᵀ gradients."""
        seen = self._forth(gradients)
        return gradients - self._back(seen - solve_lower(self._shifted, seen, transposed=True))

    def adopt(self, other: Self, taken: np.ndarray) -> None:
        """Take over the other's points where `taken` holds."""
        for name in ("lower", "_shifted", "_delicate"):
            getattr(self, name)[taken] = getattr(other, name)[taken]
        self.design.right[taken] = other.design.right[taken]
        vars(self.design).pop("dense", None)
        vars(self).pop("_exact", None)


class RowFactors:
    """Does what `Factors` does. `roots` is √D, and `linear` is the surrogate's h."""

    def __init__(
        self, design: Design, roots: np.ndarray, linear: np.ndarray, constant: np.ndarray
    ) -> None:
        self._ridge, self._roots = _Ridge(design), roots
        vars(design).pop("dense")  # it is large, and seldom needed again
        self._offset = self.pull_back(linear)
        self.log_det = 2 * (self._ridge.log_det + np.log(roots).sum(0))
        self.squares = constant - np.square(self._offset).sum(0)
        self.cancellation = self._ridge.error / EPSILON

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return _lanes_last(self._ridge.colour((noise - self._offset).T[..., None])) / self._roots

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        return _lanes_last(self._ridge.whiten((vectors * self._roots).T[..., None])) + self._offset

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        return _lanes_last(self._ridge.pull_back((gradients / self._roots).T[..., None]))

    def adopt(self, other: Self, taken: np.ndarray) -> None:
        self._ridge.adopt(other._ridge, taken)
        for name in ("_roots", "_offset", "log_det", "squares", "cancellation"):
            np.copyto(getattr(self, name), getattr(other, name), where=taken)


def _lanes_last(vectors: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(vectors[..., 0].T)


@dataclass(frozen=True)
class RowSpace:
    """`root` is R. The other matrices act on the features' multipliers.

    `coupled` picks M, and `diagonal` sums squares into D. `constant` has the columns of H for the
    features that no coordinate enters, and `by_column` sums features into their coordinates.
    """

    features: Features
    root: np.ndarray
    coupled: sparse.csr_array
    diagonal: sparse.csr_array
    constant: sparse.csr_array
    by_column: sparse.csr_array

    @classmethod
    def of(cls, quadratic: sparse.csr_array, features: Features, pattern: Pattern) -> Self | None:
        """None if the surrogate has another form, or if its sparse factorisation is quicker."""
        if pattern.operations < LEAST_OPERATIONS:
            return None
        size, column, count = features.size, features.column, len(features.column)
        moving, diagonal = column < size, quadratic.diagonal()
        shared = moving & (diagonal > 0) & ((quadratic != 0) @ (1.0 * moving) > 1)
        if not 0 < shared.sum() == len(set(column[shared])):
            return None
        lengths = np.sqrt(diagonal[shared])
        correlations = quadratic[shared][:, shared].toarray() / np.outer(lengths, lengths)
        upper, order, rank, _ = lapack.dpstrf(correlations, tol=1e-12)
        if BLAS_SHARE * rank**2 * size > pattern.operations:
            return None
        root = np.zeros((rank, size))
        root[:, column[shared][order - 1]] = np.triu(upper)[:rank] * lengths[order - 1]

        def summing(weights: np.ndarray) -> sparse.csr_array:
            used = np.flatnonzero(weights)
            return sparse.csr_array((weights[used], (column[used], used)), (size + 1, count))

        priors = diagonal * (moving & ~shared)
        flat = shared & (np.bincount(column, priors)[column] == 0)
        return cls(
            features,
            root,
            summing(1.0 * shared)[:size],
            summing(priors + STAND_IN * diagonal * flat)[:size],
            sparse.csr_array(quadratic * ~moving),
            summing(np.ones(count)),
        )

    @property
    def work(self) -> float:
        """Roughly the arithmetic operations of one point's factorisation."""
        return 8 * BLAS_SHARE * len(self.root) * self.root.size

    def factorise(self, multipliers: np.ndarray) -> Factors:
        """At each point of `multipliers` (multipliers, count)."""
        own = multipliers[self.features.multiplier]
        roots = np.sqrt(self.diagonal @ np.square(own))
        scales = np.ascontiguousarray((self.coupled @ own / roots).T[..., None])
        linear = self.by_column @ (own * (self.constant @ own))
        design = Design(np.ones((1, 1, 1)), self.root, scales)
        return cast(Factors, RowFactors(design, roots, linear[:-1], linear[-1]))
