"""Coordinates for the Gaussian block in which long sums of its elements are sparse.

Each function takes the increments of some sums as a matrix over the present coordinates. It returns
a square matrix C, which gives those from new coordinates, and log |det C|.
"""

import numpy as np
from scipy import sparse

from conjugacy.algebra.sums import SHORT
from conjugacy.numerics.elimination import Fill, fill_reducing_order
from conjugacy.numerics.resources import require_memory

CANCELLED = 1e-14  # a sum this small beside its terms is the rounding error of an exact zero


def _without_rounding(matrix: sparse.sparray, magnitude: sparse.sparray) -> sparse.csr_array:
    return sparse.csr_array(matrix.multiply(abs(matrix) > CANCELLED * magnitude))


def exact_product(left: sparse.sparray, right: sparse.sparray) -> sparse.csr_array:
    """left @ right, with no entry where the terms cancel."""
    return _without_rounding(left @ right, abs(left) @ abs(right))


def running_sums(increments: sparse.csr_array, length: int) -> sparse.csr_array:
    """Add up rows that are laid out as (length, series). Each pass doubles the rows in a sum."""
    count = increments.shape[0]
    sums, lag = increments, count // length
    while lag < count:
        what = f"A cumulative sum of {length:,} unknowns, which occur in other sums too,"
        require_memory(400.0 * sums.nnz, what, "Give each sum its own variable.")
        earlier = sparse.eye_array(count, k=-lag, format="csr") @ sums
        sums, lag = _without_rounding(sums + earlier, abs(sums) + abs(earlier)), 2 * lag
    return sums


def _change(
    size: int, column: np.ndarray, slope: np.ndarray, child: np.ndarray, parent: np.ndarray
) -> tuple[sparse.csr_array, float]:
    """slope × the old `column` is the new one, less the new ones that are its children."""
    divisors = np.ones(size)
    divisors[column] = slope
    links = sparse.csr_array((np.ones(len(child)), (parent, child)), (size, size))
    change = sparse.diags_array(1 / divisors) @ (sparse.eye_array(size) - links)
    return sparse.csr_array(change), -np.log(np.abs(slope)).sum()


def along_walks(increments: sparse.csr_array, length: int) -> tuple[sparse.csr_array, float]:
    """Where a step adds one coordinate, the sum so far replaces it. Rows are (length, series)."""
    entries, count = increments.tocoo(), increments.shape[0] // length
    single = np.flatnonzero(np.diff(increments.indptr)[entries.row] == 1)
    time, series = np.divmod(entries.row, count)
    single = single[np.lexsort((time[single], series[single]))]
    steps = single[np.sort(np.unique(entries.col[single], return_index=True)[1])]
    column, goes_on = entries.col[steps], np.diff(series[steps]) == 0
    chain = column[:-1][goes_on], column[1:][goes_on]
    return _change(increments.shape[1], column, entries.data[steps], *chain)


def along_trees(totals: sparse.csr_array, rows: sparse.csr_array) -> tuple[sparse.csr_array, float]:
    """Join the terms of each total in a tree, and take the sums of its subtrees as coordinates.

    The total is then the root's coordinate alone. The tree is the one in which the other `rows`
    of the block are eliminated, so the factor fills in little more than it would without the total.
    """
    entries = totals.tocoo()
    first = np.unique(entries.col, return_index=True)[1]
    total, column, slope = entries.row[first], entries.col[first], entries.data[first]
    rows = rows[:, column]
    rows = rows[np.diff(rows.indptr) <= SHORT]
    near = (rows.T @ rows + sparse.eye_array(len(column))).tocoo()
    same = total[near.row] == total[near.col]
    pattern = sparse.csc_array((near.data[same], (near.row[same], near.col[same])), near.shape)
    order = fill_reducing_order(pattern)
    fill, total, ordered = Fill.of(pattern[order][:, order]), total[order], column[order]
    is_root = np.diff(fill.starts) == 1
    child, roots = np.flatnonzero(~is_root), np.flatnonzero(is_root)
    parent = fill.rows[fill.starts[child] + 1]
    roots = roots[np.lexsort((ordered[roots], total[roots]))]  # islands are joined in a chain
    goes_on = np.diff(total[roots]) == 0
    child, parent = np.append(child, roots[:-1][goes_on]), np.append(parent, roots[1:][goes_on])
    return _change(totals.shape[1], column, slope, ordered[child], ordered[parent])
