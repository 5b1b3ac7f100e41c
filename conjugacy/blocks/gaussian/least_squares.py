"""Solve the Gaussian block at one point, in coordinates where that loses no digits.

Forming AᵀA squares the condition number, which a covariate near 1e9 cannot afford. So a column
whose pivot is small is replaced by its residual on the columns before it, and the product is formed
again from the rows, until every pivot is large.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.sparse.linalg import SuperLU, splu, spsolve_triangular

from conjugacy.blocks.gaussian.rows import BlockColumns, ResidualRows
from conjugacy.errors import ImproperError, UnreliableError
from conjugacy.numerics.elimination import Fill, fill_reducing_order, solve_norms
from conjugacy.numerics.resources import require_memory

SMALL_PIVOT = 1e-6  # of a column of unit length
SHIFT = 1e-12  # lets a nearly singular matrix be factorised, to find its bad directions
LOST = 2e-14  # a residual this small, beside the columns that it came from, is rounding error
DENSE = 0.2  # the share of nonzero entries from which BLAS is quicker
PASSES = 6


def gram(matrix: sparse.sparray) -> sparse.csc_array:
    """MᵀM."""
    if matrix.nnz > DENSE * matrix.shape[0] * matrix.shape[1]:
        dense = matrix.toarray()
        return sparse.csc_array(dense.T @ dense)
    matrix = sparse.csr_array(matrix)
    products = np.square(np.diff(matrix.indptr), dtype=float).sum()
    remedy = "Use fewer columns, or pm.sample."
    require_memory(16 * min(products, matrix.shape[1] ** 2), "The Gaussian block", remedy)
    return sparse.csc_array(matrix.T @ matrix)


def _factorise(matrix: sparse.csc_array) -> SuperLU | None:
    try:
        factors = splu(matrix, "NATURAL", 0.0, options={"SymmetricMode": True, "Equil": False})
    except RuntimeError:  # a pivot of exactly zero
        return None
    in_order = np.arange(matrix.shape[0])
    kept = np.array_equal(factors.perm_r, in_order) and np.array_equal(factors.perm_c, in_order)
    return factors if kept else None


def _lengths(matrix: sparse.sparray) -> np.ndarray:
    return np.sqrt(matrix.power(2).sum(0))


def _residual_directions(lower: sparse.csc_array, bad: np.ndarray) -> sparse.csc_array:
    """The identity, with each bad column j replaced by L⁻ᵀeⱼ."""
    size, upper = lower.shape[0], sparse.csr_array(lower.T)
    directions = []
    for chosen in np.array_split(bad, -(-len(bad) * size // 10_000_000)):
        units = np.zeros((size, len(chosen)))
        units[chosen, np.arange(len(chosen))] = 1
        solved = spsolve_triangular(upper, units, lower=False, unit_diagonal=True)
        directions.append(sparse.csc_array(solved - units))
    spread = sparse.csc_array((np.ones(len(bad)), (np.arange(len(bad)), bad)), (len(bad), size))
    return sparse.eye_array(size, format="csc") + sparse.hstack(directions) @ spread


def ordered_basis(rows: ResidualRows, columns: BlockColumns) -> sparse.csc_array:
    """The columns' basis, in an order that keeps the factor sparse. Refuses if none does."""
    if rows.count < (size := columns.basis.shape[1]) and size > 1000:  # too many to name
        raise ImproperError(
            f"The posterior is improper: the data and the priors give {rows.count:,} equations for "
            f"{size:,} Gaussian unknowns. Use proper priors."
        )
    pattern = gram(rows.pattern() @ abs(columns.basis))
    order = fill_reducing_order(pattern)
    if len(order) > 1000:
        Fill.of(pattern[order][:, order])
    return columns.basis[:, order]


@dataclass(frozen=True)
class BlockSolution:
    """x = mean + basis @ u, where u has precision L D Lᵀ.

    `log_volume` is that of the basis, and `residual` is A mean + b.
    """

    mean: np.ndarray
    basis: sparse.csc_array
    log_volume: float
    factors: SuperLU
    residual: np.ndarray

    @classmethod
    def of(
        cls, augmented: sparse.csr_array, basis: sparse.csc_array, columns: BlockColumns
    ) -> "BlockSolution":
        design, offset = augmented[:, :-1], augmented[:, [-1]].toarray()[:, 0]
        log_volume, original, pristine = columns.log_volume, _lengths(design), basis
        for _ in range(PASSES):
            current = design @ basis
            lengths = _lengths(current)
            lost = np.flatnonzero(~(lengths > LOST * (original @ abs(basis))))
            if len(lost):
                raise _unidentified(basis[:, lost[:1]], original, columns)
            scale = sparse.diags_array(1 / lengths)
            basis, current = sparse.csc_array(basis @ scale), current @ scale
            log_volume -= np.log(lengths).sum()
            precision = gram(current)
            factors = _factorise(precision)
            if factors is not None and factors.U.diagonal().min(initial=1) > SMALL_PIVOT:
                mean, residual = np.zeros(columns.size), offset
                for _ in range(3):  # iterative refinement
                    mean = mean - basis @ factors.solve(current.T @ residual)
                    residual = design @ mean + offset
                return cls(mean, basis, log_volume, factors, residual)
            factors = _factorise(precision + SHIFT * sparse.eye_array(len(lengths), format="csc"))
            if factors is None:
                break
            bad = np.flatnonzero(factors.U.diagonal() < 2 * SMALL_PIVOT)
            if not len(bad):  # as for a long trend that is all but straight
                raise UnreliableError("rounding error leaves the Gaussian block no digits")
            basis = basis @ _residual_directions(factors.L, bad)
        raise _unidentified(pristine[:, -1:], original, columns)

    @property
    def log_integral(self) -> float:
        """log ∫ exp(-½ |A (x - mean)|²) dx."""
        pivots = self.factors.U.diagonal()
        return self.log_volume + 0.5 * np.log(2 * np.pi / pivots).sum()

    def variances(self, rows: sparse.sparray) -> np.ndarray:
        """The variance of a·x for each row a."""
        size, count = self.basis.shape[1], rows.shape[0]
        if self.factors.nnz > DENSE * size**2 and rows.nnz > DENSE * size * count:
            return np.square(rows.toarray() @ self.basis @ self._dense_root).sum(1)
        return solve_norms(rows @ self.basis, self.factors.L, self.factors.U.diagonal())

    @cached_property
    def _dense_root(self) -> np.ndarray:
        """The matrix L⁻ᵀD^-½, which times its transpose is the covariance of u."""
        scale = np.diag(self.factors.U.diagonal() ** -0.5)
        return solve_triangular(self.factors.L.toarray(), scale, trans="T", lower=True)

    def covariance(self, rows: sparse.sparray) -> np.ndarray:
        projected = (rows @ self.basis).toarray()
        return projected @ self.factors.solve(projected.T)

    def deviations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of x - mean, (size, count)."""
        roots = np.sqrt(self.factors.U.diagonal())
        noise = rng.standard_normal((count, len(roots))).T * roots[:, None]
        return self.basis @ self.factors.solve(self.factors.L @ noise)


def _unidentified(
    direction: sparse.sparray, lengths: np.ndarray, columns: BlockColumns
) -> Exception:
    share = np.abs(direction.toarray()[:, 0]) * np.where(lengths > 0, lengths, 1)
    involved = np.flatnonzero(share > 1e-3 * share.max())
    names = ", ".join(repr(columns.label(column)) for column in involved[:6])
    names += f" and {len(involved) - 6} more" if len(involved) > 6 else ""
    what = f"the data say nothing of {names}" if len(involved) == 1 else f"{names} are collinear"
    return ImproperError(
        f"The posterior is improper: {what}, and no prior makes up for that to within rounding "
        "error. Use a proper prior, or drop a column."
    )
