"""Passes over a table of states by statistics, dense or sparse."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from conjugacy.families.arrays import Array, quiet
from conjugacy.maximum_entropy.dual import DualPoint
from conjugacy.numerics.resources import available_cores, one_blas_thread, thread_map

BLOCK = 2**16  # entries that stay in the cache while they are scaled and multiplied
PIECES = 4  # fixed, so that sums do not depend on the number of cores
THREADED = 2**21  # entries


def dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _over_threads[T, R](function: Callable[[T], R], pieces: list[T]) -> list[R]:
    # Passes wait on memory, so a core's second thread adds little, and BLAS may still hold it.
    return thread_map(function, pieces, max(available_cores() // 2, 1))


@dataclass(frozen=True)
class FeatureTable:
    """The statistics (n, k) and log base weights (n,) of n states, with targets ψ (k,).

    `features` may have had ψ taken off already, leaving `shift` to be taken off in each pass.
    """

    features: Any
    log_base: Array
    targets: Array
    shift: Array

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.features)

    @cached_property
    def rounding(self) -> Array:
        """How far each moment may miss through rounding alone."""
        return 2e-15 * np.abs(self.targets) + 1e-13 * np.abs(self.shift)

    def centred(self) -> Self:
        """The same table about its targets, which keeps the digits of statistics far from zero."""
        if self.is_sparse or not self.shift.any():
            return self
        return type(self)(self.features - self.shift, self.log_base, self.targets, 0 * self.shift)

    def states(self, kept: Array) -> Self:
        return type(self)(self.features[kept], self.log_base[kept], self.targets, self.shift)

    def columns(self, kept: Array) -> Self:
        features = self.features[:, kept]
        return type(self)(features, self.log_base, self.targets[kept], self.shift[kept])

    def ranges(self) -> tuple[Array, Array]:
        """The least and greatest t(x) - ψ of each statistic."""
        least, greatest = self.features.min(axis=0), self.features.max(axis=0)
        return dense(least) - self.shift, dense(greatest) - self.shift

    @property
    def is_large(self) -> bool:
        """Whether passes are compiled and threaded."""
        return not self.is_sparse and self.features.size >= THREADED

    def _by_pieces[R](self, read: Callable[[Any, slice], R]) -> list[R]:
        """What `read(features, rows)` finds in each piece of the table."""
        n = len(self.log_base)
        count = min(PIECES, n) if self.is_large else 1
        pieces = [slice(i * n // count, (i + 1) * n // count) for i in range(count)]
        if count == 1:
            return [read(self.features, pieces[0])]
        return _over_threads(quiet(lambda rows: read(self.features[rows], rows)), pieces)

    def _sum_of_blocks(self, read: Callable[[Array], Array], point: DualPoint) -> Array:
        """The sum of `read` over blocks of √p(x) (t(x) - E t), for a dense table."""
        roots, mean = np.sqrt(self.probabilities(point)), point.gradient + self.shift
        length = max(BLOCK // max(len(mean), 1), 256)

        def piece(features: Array, rows: slice) -> Array:
            total = 0.0
            for first in range(0, len(features), length):
                scaled = features[first : first + length] - mean
                scaled *= roots[rows][first : first + length, None]
                total += read(scaled)
            return total

        with one_blas_thread():
            return sum(self._by_pieces(piece))

    @quiet
    def dual(self, natural: Array) -> DualPoint:
        """The dual and its gradient."""
        scores = np.empty(len(self.log_base))

        def read(features: Any, rows: slice) -> tuple[float, float, Array]:
            if self.is_large and features.flags.c_contiguous:
                from conjugacy.maximum_entropy.fused import tilted_sums  # Numba is slow to import

                sums = np.zeros(len(natural))
                arguments = (self.log_base[rows], np.array(natural), scores[rows], sums)
                top, total = tilted_sums(features, *arguments)
                return top, total, sums
            scores[rows] = features @ natural
            exponents = scores[rows] + self.log_base[rows]
            top = exponents.max()
            masses = np.exp(exponents - top)
            return top, masses.sum(), masses @ features

        tops, totals, sums = map(np.array, zip(*self._by_pieces(read), strict=True))
        shares = np.exp(tops - tops.max())
        total, offset = shares @ totals, natural @ self.shift
        value = tops.max() + np.log(total) - offset
        scores -= offset
        return DualPoint(natural, value, shares @ sums / total - self.shift, scores)

    def probabilities(self, point: DualPoint) -> Array:
        masses = np.exp(point.scores + self.log_base - point.value)
        return masses / masses.sum()

    def covariance(self, point: DualPoint) -> Array:
        """Cov t(x), the dual's Hessian: (k, k)."""
        mean = point.gradient + self.shift
        if self.is_sparse:
            weighted = self.features.multiply(self.probabilities(point)[:, None])
            second = dense(self.features.T @ weighted)
            return _without_constants(second - np.outer(mean, mean), 1e-13 * mean**2)
        covariance = self._sum_of_blocks(lambda scaled: scaled.T @ scaled, point)
        return _without_constants(covariance, np.square(1e-13 * mean))

    def sampled_covariance(self, point: DualPoint, size: int) -> Array:
        """An estimate of `covariance` from a systematic sample of the states."""
        levels = (np.arange(size) + 0.5) / size
        rows = np.cumsum(self.probabilities(point)).searchsorted(levels)

        def scatter(part: Array) -> Array:
            centred = self.features[part]
            centred -= point.gradient + self.shift
            return centred.T @ centred

        return (
            sum(_over_threads(scatter, np.array_split(rows, -(-size * len(self.shift) // BLOCK))))
            / size
        )

    def variances(self, point: DualPoint) -> Array:
        """The diagonal of `covariance`."""
        if not self.is_sparse:
            return self._sum_of_blocks(lambda scaled: np.square(scaled).sum(axis=0), point)
        mean = point.gradient + self.shift
        variances = self.probabilities(point) @ self.features.power(2) - mean**2
        return np.where(variances > 1e-13 * mean**2, variances, 0.0)


def _without_constants(covariance: Array, noise: Array) -> Array:
    varies = np.diag(covariance) > noise
    return covariance * np.outer(varies, varies)
