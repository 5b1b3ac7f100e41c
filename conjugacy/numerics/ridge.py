"""Ridge regressions at a batch of points: the density exp(-½ |B u + r|² - ½ |u|²) of u.

B has m rows and k columns. Its precision I + BᵀB is TᵀT for a square matrix T, which each solver
here applies in its own way. Arrays have the points as their first axis, and vectors come side by
side: r is (points, m, vectors), and u is (points, k, vectors).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import blas, lapack

from conjugacy.numerics import matrices

EPSILON = np.finfo(float).eps
SWEPT = 12  # up to this side, a triangular solve goes a row at a time through all the points
CANCELLATION = 1e9  # in a Cholesky factor, past which it is found again without forming squares
GRADED = 1e5  # the largest singular value over the median, past which small ones need care


def solve_lower(lower: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Solve L x = right, or Lᵀ x = right, for L (points, n, n) and right (points, n, vectors)."""
    side, out = lower.shape[-1], np.empty(right.shape)
    if side > SWEPT and out.size:
        for point, (factor, vectors) in enumerate(zip(lower, right, strict=True)):
            out[point] = blas.dtrsm(1.0, factor.T, vectors.T, side=1, trans_a=transposed).T
        return out
    matrix = lower.mT if transposed else lower
    for row in range(side)[:: -1 if transposed else 1]:
        known = slice(row + 1, None) if transposed else slice(row)
        rest = np.einsum("pj,pjv->pv", matrix[:, row, known], out[:, known])
        out[:, row] = (right[:, row] - rest) / matrix[:, row, row, None]
    return out


def diagonal(batch: np.ndarray) -> np.ndarray:
    """A writable view of the diagonals of (points, n, n)."""
    return np.einsum("pii->pi", batch)


def product(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """matrix @ vectors, as one call of BLAS where all the points share the matrix."""
    if matrix.ndim == 3:
        return matrix @ vectors
    return np.tensordot(matrix, vectors, (1, 1)).swapaxes(0, 1)


def triangular_root(rows: np.ndarray) -> np.ndarray:
    """The lower L with a diagonal ≥ 0 and L Lᵀ = rowsᵀ rows, for rows (points, m, n)."""
    missing = rows.shape[2] - rows.shape[1]
    rows = np.pad(rows, ((0, 0), (0, missing), (0, 0))) if missing > 0 else rows
    upper = np.linalg.qr(rows, mode="r")
    return upper.mT * np.where(diagonal(upper) < 0, -1.0, 1.0)[:, None]


def singular_values(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thin U, s and V with matrix = U diag(s) Vᵀ, even if rows or columns differ in scale."""
    if matrix.shape[0] < matrix.shape[1]:
        right, values, left = singular_values(matrix.T)
        return left, values, right
    left, values, across = np.linalg.svd(matrix, full_matrices=False)
    if values[0] <= GRADED * np.median(values):
        return left, values, across.T
    # Jacobi's method with full pivoting keeps the small values' digits beside a huge one.
    values, left, right, work, _, _ = lapack.dgejsv(matrix, joba=2, jobr=0, jobp=1)
    return left, values * (work[0] / work[1]), right


@dataclass(frozen=True)
class Design:
    """B = diag(left) @ matrix @ diag(right), with left (points, m, 1) and right (points, k, 1).

    The matrix is (m, k) or (points, m, k). `gram` is matrixᵀ matrix, and may be given if `left`
    is the same in every row.
    """

    left: np.ndarray
    matrix: np.ndarray
    right: np.ndarray
    gram: np.ndarray | None = None

    def times(self, u: np.ndarray) -> np.ndarray:
        """B u."""
        return self.left * product(self.matrix, self.right * u)

    def transposed_times(self, r: np.ndarray) -> np.ndarray:
        """Bᵀ r."""
        return self.right * product(self.matrix.mT, self.left * r)

    @cached_property
    def dense(self) -> np.ndarray:
        """B itself."""
        out = self.matrix * self.right.mT
        out *= self.left
        return out

    def column_products(self) -> np.ndarray:
        """BᵀB."""
        if self.gram is None:
            return self.dense.mT @ self.dense
        scale = self.right * self.left[:, :1]
        out = self.gram * scale
        out *= scale.mT
        return out


class Ridge(Protocol):
    """`log_det` is log |T| at each point, and `error` estimates its rounding error."""

    log_det: np.ndarray
    error: np.ndarray

    def times(self, u: np.ndarray) -> np.ndarray:
        """B u."""

    def residuals(self, r: np.ndarray) -> np.ndarray:
        """Rows whose products are rᵀ(I + BBᵀ)⁻¹r: what is left of r once u is integrated out."""

    def mean(self, r: np.ndarray) -> np.ndarray:
        """The u of greatest density."""

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """T⁻¹ noise: deviations from the mean, if the noise is standard normal."""

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        """T deviations."""


class DiagonalRidge:
    """B is diagonal, with `values` (points, k, 1) that are known to within `doubt`.

    With `flat`, the term |u|² is absent.
    """

    def __init__(self, values: np.ndarray, doubt: np.ndarray, flat: bool) -> None:
        self._values, self._prior = values, 0.0 if flat else 1.0
        # Dividing by the largest value first keeps its square from overflowing.
        top = np.maximum(np.abs(values[:, :1]), self._prior)
        self.roots = top * np.sqrt(np.square(values / top) + np.square(self._prior / top))
        self.log_det = np.log(self.roots).sum((1, 2))
        self.error = (doubt / self.roots).sum((1, 2))

    def times(self, u: np.ndarray) -> np.ndarray:
        return self._values * u

    def residuals(self, r: np.ndarray) -> np.ndarray:
        return r * (self._prior / self.roots)

    def mean(self, r: np.ndarray) -> np.ndarray:
        return -(self._values / self.roots) * (r / self.roots)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return noise / self.roots

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        return deviations * self.roots


class _Factorised:
    """Holds the lower Cholesky factor of I + BBᵀ or of I + BᵀB, which have one determinant."""

    def __init__(self, design: Design, in_rows: bool) -> None:
        self.design, self.times, self._in_rows = design, design.times, in_rows
        squares = design.dense @ design.dense.mT if in_rows else design.column_products()
        diagonal(squares)[:] += 1
        self.lower, sizes = matrices.cholesky(squares), diagonal(squares)
        lost = (sizes / diagonal(self.lower) ** 2).sum(1)
        self._delicate = ~(lost < CANCELLATION) & np.isfinite(sizes).all(1)
        for point in np.flatnonzero(self._delicate).tolist():
            self.lower[point] = triangular_root(self._stacked(point)[0][None])[0]
            lost[point] = (np.sqrt(sizes[point]) / self.lower[point].diagonal()).sum()
        self.log_det, self.error = np.log(diagonal(self.lower)).sum(1), EPSILON * lost

    def _stacked(self, point: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of Bᵀ or B and of I, whose products are those factorised, and their order."""
        rows = self.design.dense[point].T if self._in_rows else self.design.dense[point]
        rows = np.vstack([rows, np.eye(rows.shape[1])])
        # Householder's method keeps the digits of small rows if the large ones come first.
        order = np.argsort(-abs(rows).max(1))
        return rows[order], order


class ColumnRidge(_Factorised):
    """For few columns: I + BᵀB = L Lᵀ, and T = Lᵀ."""

    def __init__(self, design: Design) -> None:
        super().__init__(design, in_rows=False)

    def _solve(self, right: np.ndarray) -> np.ndarray:
        return solve_lower(self.lower, solve_lower(self.lower, right), transposed=True)

    def residuals(self, r: np.ndarray) -> np.ndarray:
        u = self.mean(r)
        return np.concatenate([self.times(u) + r, u], axis=1)

    def mean(self, r: np.ndarray) -> np.ndarray:
        u = -self._solve(self.design.transposed_times(r))
        for _ in range(2 * self._delicate.any()):  # iterative refinement
            u -= self._solve(self.design.transposed_times(self.times(u) + r) + u)
        return u

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return solve_lower(self.lower, noise, transposed=True)

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        return self.lower.mT @ deviations


class ActiveRidge:
    """For a fixed matrix of which most columns are multiplied by zero, as by inclusion indicators.

    No point has more than `count` other columns. Those that are left out keep their prior.
    """

    def __init__(self, design: Design, count: int) -> None:
        self.times, self._size = design.times, design.right.shape[1]
        self._active = np.argsort(design.right == 0, axis=1, kind="stable")[:, :count]
        index, right = self._active[..., 0], self._take(design.right)
        gram = None if design.gram is None else design.gram[index[..., None], index[:, None]]
        self._inner = ColumnRidge(Design(design.left, design.matrix.T[index].mT, right, gram))
        self.log_det, self.error = self._inner.log_det, self._inner.error
        self.residuals = self._inner.residuals

    def _take(self, u: np.ndarray) -> np.ndarray:
        return np.take_along_axis(u, self._active, axis=1)

    def _put(self, active: np.ndarray, u: np.ndarray) -> np.ndarray:
        np.put_along_axis(u, self._active, active, axis=1)
        return u

    def mean(self, r: np.ndarray) -> np.ndarray:
        return self._put(self._inner.mean(r), np.zeros((len(r), self._size, r.shape[2])))

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return self._put(self._inner.colour(self._take(noise)), noise.copy())

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        return self._put(self._inner.whiten(self._take(deviations)), deviations.copy())


class RowRidge(_Factorised):
    """For few rows: I + BBᵀ = L Lᵀ, and T = I + Bᵀ(I + Lᵀ)⁻¹B.

    Multiplying out shows that TᵀT = I + BᵀB. With W = L⁻¹B, none of whose rows is longer than 1,
    T⁻¹ = I - Wᵀ(I - (I + L)⁻¹)W.
    """

    def __init__(self, design: Design) -> None:
        super().__init__(design, in_rows=True)

    @cached_property
    def _shifted(self) -> np.ndarray:
        return self.lower + np.eye(self.lower.shape[1])

    @cached_property
    def _exact(self) -> dict[int, np.ndarray]:
        """Wᵀ at the points where dividing by L would lose its digits."""
        found = {}
        for point in np.flatnonzero(self._delicate).tolist():
            rows, order = self._stacked(point)
            directions, upper = np.linalg.qr(rows)
            own = np.argsort(order)[: -len(upper)]
            found[point] = directions[own] * np.sign(upper.diagonal())
        return found

    def _forth(self, u: np.ndarray) -> np.ndarray:
        """W u."""
        out = solve_lower(self.lower, self.times(u))
        for point, transposed in self._exact.items():
            out[point] = transposed.T @ u[point]
        return out

    def _back(self, r: np.ndarray) -> np.ndarray:
        """Wᵀ r."""
        out = self.design.transposed_times(solve_lower(self.lower, r, transposed=True))
        for point, transposed in self._exact.items():
            out[point] = transposed @ r[point]
        return out

    def residuals(self, r: np.ndarray) -> np.ndarray:
        return solve_lower(self.lower, r)

    def mean(self, r: np.ndarray) -> np.ndarray:
        return -self._back(self.residuals(r))

    def colour(self, noise: np.ndarray) -> np.ndarray:
        seen = self._forth(noise)
        return noise - self._back(seen - solve_lower(self._shifted, seen))

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        fit = self.times(deviations)
        return deviations + self._back(fit - solve_lower(self._shifted, fit, transposed=True))
