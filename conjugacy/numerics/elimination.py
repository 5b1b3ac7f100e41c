"""The structure of a sparse Cholesky factor: the order of elimination, and where it fills in."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spilu

from conjugacy.errors import TooLargeError
from conjugacy.numerics.resources import require_memory
from conjugacy.numerics.small_loops import Kernel

MAX_OPERATIONS = 5e10  # of one factorisation: a dense block of about 5,000
HOPELESS = 10  # times that, under a quick order
THIN = 16  # entries in a column of a series' factor, or in a row of its design


@Kernel
def _parents(starts: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    size = len(starts) - 1
    parent, ancestor = np.full(size, size), np.full(size, size)
    for row in range(size):
        for position in range(starts[row], starts[row + 1]):
            node = earlier[position]
            while node < row:
                following = ancestor[node]
                ancestor[node] = row
                if following == size:
                    parent[node] = row
                node = following
    return parent


@Kernel
def _walk_rows(
    starts: np.ndarray, earlier: np.ndarray, parent: np.ndarray, free: np.ndarray, rows: np.ndarray
) -> None:
    """Count each column's entries in `free`, writing their rows there if `rows` has room."""
    seen = np.full(len(parent), -1)
    for row in range(len(parent)):
        for position in range(starts[row] - 1, starts[row + 1]):
            node = row if position < starts[row] else earlier[position]
            while seen[node] != row:
                seen[node] = row
                if len(rows):
                    rows[free[node]] = row
                free[node] += 1
                node = min(parent[node], row)


@Kernel
def _solve_norms(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    factor_starts: np.ndarray,
    factor_rows: np.ndarray,
    factor: np.ndarray,
    pivots: np.ndarray,
    parent: np.ndarray,
) -> np.ndarray:
    size = len(parent)
    norms, work = np.zeros(len(starts) - 1), np.zeros(size)
    seen, path, order = np.full(size + 1, -1), np.empty(size, np.int64), np.empty(size, np.int64)
    for row in range(len(norms)):
        top, seen[size] = size, row
        for position in range(starts[row], starts[row + 1]):
            node, length = columns[position], 0
            work[node] += values[position]
            while seen[node] != row:
                seen[node], path[length] = row, node
                node, length = parent[node], length + 1
            for step in range(length):
                order[top - length + step] = path[step]
            top -= length
        for node in order[top:]:
            value = work[node]
            for position in range(factor_starts[node], factor_starts[node + 1]):
                work[factor_rows[position]] -= factor[position] * value
            work[node] = 0.0
            norms[row] += value * value / pivots[node]
    return norms


@Kernel
def _selected_inverse(
    starts: np.ndarray, rows: np.ndarray, factor: np.ndarray, pivots: np.ndarray
) -> np.ndarray:
    """The entries of (L D Lᵀ)⁻¹ in the pattern of L, by Takahashi's recursion."""
    inverse = np.zeros(len(rows))
    for column in range(len(pivots) - 1, -1, -1):
        first, stop = starts[column], starts[column + 1]
        inverse[first] = 1 / pivots[column]
        for entry in range(first + 1, stop):
            for other in range(first + 1, stop):
                low, high = rows[min(entry, other)], rows[max(entry, other)]
                at = starts[low] + np.searchsorted(rows[starts[low] : starts[low + 1]], high)
                inverse[entry] -= inverse[at] * factor[other]
            inverse[first] -= inverse[entry] * factor[entry]
    return inverse


def _norms_from_inverse(
    rows: sparse.csr_array, lower: sparse.csc_array, pivots: np.ndarray
) -> np.ndarray:
    """The norms of the short rows that need only the inverse's entries in L's pattern, or NaN."""
    fill, size = Fill.of(lower), len(pivots)
    column = np.repeat(np.arange(size), np.diff(fill.starts))
    factor = np.asarray(sparse.csc_array(lower)[fill.rows, column])
    inverse = _selected_inverse(fill.starts, fill.rows, factor, pivots, work=fill.operations)
    counts, keys = np.diff(rows.indptr), column * size + fill.rows
    norms, sizes = np.zeros((2, len(counts)))
    for pair in combinations_with_replacement(range(min(counts.max(), THIN)), 2):
        own = np.flatnonzero(counts > pair[1])
        entries = rows.indptr[own] + np.array(pair)[:, None]
        low, high = np.sort(rows.indices[entries].astype(np.int64), axis=0)
        at = np.searchsorted(keys, low * size + high)
        term = np.where(keys[at] == low * size + high, inverse[at], np.nan) * len(set(pair))
        term *= rows.data[entries].prod(0)
        norms[own], sizes[own] = norms[own] + term, sizes[own] + np.abs(term)
    return np.where((counts <= THIN) & (norms > 1e-6 * sizes), norms, np.nan)


def _indices(matrix: sparse.sparray) -> tuple[np.ndarray, np.ndarray]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)


def solve_norms(rows: sparse.sparray, lower: sparse.csc_array, pivots: np.ndarray) -> np.ndarray:
    """aᵀ(L D Lᵀ)⁻¹a for each row a, visiting only the part of L that the row reaches.

    In a long series every row reaches most of L, so there the inverse's own entries are used.
    """
    rows = sparse.csr_array(rows)
    norms = np.full(rows.shape[0], np.nan)
    if min(rows.shape) > 2_000 and np.diff(lower.indptr).max() <= THIN:
        norms = _norms_from_inverse(rows, lower, pivots)
        rows = rows[np.isnan(norms)]
    parent = _parents(*_indices(lower.tocsr()), work=lower.nnz)
    arguments = (*_indices(rows), rows.data, *_indices(lower), lower.data, pivots, parent)
    norms[np.isnan(norms)] = _solve_norms(*arguments, work=rows.shape[0] * lower.nnz)
    return norms


def _count_columns(
    pattern: sparse.sparray,
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    """The pattern's lower rows, its elimination tree, and the entries in each factor column."""
    lower, size = _indices(sparse.tril(pattern, -1, format="csr")), pattern.shape[0]
    parent, counts = _parents(*lower, work=pattern.nnz), np.zeros(size, np.int64)
    _walk_rows(*lower, parent, counts, np.empty(0, np.int64), work=size**2 / 2)
    return lower, parent, counts


def _operations(counts: np.ndarray) -> float:
    return float(np.square(counts, dtype=float).sum())


def _require_affordable(counts: np.ndarray) -> None:
    remedy = "Crossed factors with many levels each fill in; pm.sample has no such limit."
    what = f"The Gaussian block of {len(counts):,} unknowns"
    if (operations := _operations(counts)) > MAX_OPERATIONS:
        raise TooLargeError(
            f"{what} would need {operations:.1e} operations and {8e-9 * counts.sum():,.1f} GB to "
            f"factorise, and the limit is {MAX_OPERATIONS:.0e} operations. {remedy}"
        )
    require_memory(200.0 * counts.sum(), what, remedy)


def _refuse_if_hopeless(pattern: sparse.csc_array) -> None:
    """Minimum degree is itself slow where the factor is huge, so two quick orders judge first."""
    by_degree = np.argsort(np.diff(pattern.indptr), kind="stable")
    tried = []
    for order in (by_degree, reverse_cuthill_mckee(pattern, symmetric_mode=True)):
        tried.append(_count_columns(pattern[order][:, order])[2])
        if _operations(tried[-1]) < HOPELESS * MAX_OPERATIONS:
            return
    _require_affordable(min(tried, key=_operations))


@dataclass(frozen=True)
class Fill:
    """The pattern of the lower factor by columns, each with its diagonal first."""

    starts: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, pattern: sparse.sparray) -> "Fill":
        lower, parent, counts = _count_columns(pattern)
        _require_affordable(counts)
        starts, rows = np.cumsum([0, *counts]), np.empty(counts.sum(), np.int64)
        _walk_rows(*lower, parent, starts[:-1].copy(), rows, work=len(rows))
        return cls(starts, rows)

    @property
    def operations(self) -> float:
        return _operations(np.diff(self.starts)) / 2


def solve_norms_at_points(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, fill: Fill, lower: np.ndarray
) -> np.ndarray:
    """|L⁻¹a|² for sparse rows a at several points, (points, rows). L's last row is left out.

    `values` (points, entries) fills the rows. `lower` (points, entries) fills the factor's pattern,
    with the reciprocal of each diagonal entry in its place.
    """
    heads, lengths = fill.starts[:-1], np.diff(fill.starts)
    parent = np.where(lengths > 1, fill.rows[heads + (lengths > 1)], len(heads))
    scales = lower[:, heads]
    scales[:, -1] = 0
    units, pivots = lower * np.repeat(scales, lengths, axis=1), scales**-2.0
    rows, solve = (starts.astype(np.int64), columns.astype(np.int64)), _solve_norms.compiled
    points = zip(*map(np.ascontiguousarray, (values, units, pivots)), strict=True)
    return np.array([solve(*rows, a, fill.starts, fill.rows, u, d, parent) for a, u, d in points])


def fill_reducing_order(pattern: sparse.csc_array) -> np.ndarray:
    """Minimum degree, with the dense border set aside: it would make the search quadratic."""
    size, degree = pattern.shape[0], np.diff(pattern.indptr)
    if size**3 / 3 > HOPELESS * MAX_OPERATIONS:
        _refuse_if_hopeless(pattern)
    dense = degree > max(16, min(10 * np.sqrt(size), size / 2))
    rest, border = np.flatnonzero(~dense), np.flatnonzero(dense)
    if len(rest) > 1:
        inner = pattern[rest][:, rest].astype(bool) + size * sparse.eye_array(len(rest))
        options = {"SymmetricMode": True}
        # SciPy offers the ordering only with a factorisation, so ask for one that keeps nothing.
        found = spilu(inner.tocsc(), 1.0, 1.0, "basic", "MMD_AT_PLUS_A", 0.0, options=options)
        rest = rest[np.argsort(found.perm_c)]
    return np.concatenate([rest, border[np.argsort(degree[border], kind="stable")]])
