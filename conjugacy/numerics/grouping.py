"""Numbering the distinct rows of a table, so that equal rows can be merged or worked out once."""

from collections.abc import Callable, Iterable

import numpy as np


def group_codes(columns: Iterable[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of non-negative integer columns, in lexical order.

    Parameters
    ----------
    columns : iterable of arrays of shape (rows,)
        The key of each row. There may be no columns, and then all the rows are equal.
    rows : int
        The number of rows.

    Returns
    -------
    codes : array of shape (rows,)
        Each row's number, counted from 0.
    member : array of shape (distinct rows,)
        For each number, the position of one row that has it.

    Examples
    --------
    >>> group_codes([np.array([7, 2, 7]), np.array([0, 1, 0])], 3)[0]
    array([1, 0, 1])
    """
    key, span = np.zeros(rows, np.int64), 1
    for column in columns:
        top = int(column.max(initial=0)) + 1
        if span * top >= 2**62:
            distinct, key = np.unique(key, return_inverse=True)
            span = len(distinct)
        key, span = (column if span == 1 else key * top + column), span * top
    if span > 4 * rows + 1024:
        return _by_sorting(key)
    member = np.full(span, -1)
    member[key] = np.arange(rows)
    present = member >= 0
    return (np.cumsum(present) - 1)[key], member[present]


def _by_sorting(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, codes = np.unique(key, return_inverse=True)
    member = np.empty(len(distinct), np.intp)
    member[codes] = np.arange(len(key))  # `return_index` would need a slower, stable sort
    return codes, member


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of a table of real numbers, exactly.

    Parameters
    ----------
    table : array of shape (rows, ...)
        Rows of one number are numbered in increasing order, and longer ones in no stated order.

    Returns
    -------
    codes, member : arrays
        As from `group_codes`, so that `table[member][codes]` is `table`.

    Examples
    --------
    >>> codes, member = distinct_rows(np.array([[0.5, 1], [2, 3], [0.5, 1]]))
    >>> len(member), bool(codes[0] == codes[2])
    (2, True)
    """
    flat = table.reshape(len(table), np.prod(table.shape[1:], dtype=int))
    if flat.shape[1] == 1:
        return _by_sorting(flat[:, 0])
    bits = np.add(flat, 0.0, dtype=float).view(np.uint64)  # adding 0 turns -0.0 into 0.0
    # One hash for each row sorts far faster than the rows do. Rows that share one are compared.
    multipliers = np.random.PCG64(0).random_raw(flat.shape[1]) | 1
    codes, member = _by_sorting(np.einsum("ij,j->i", bits ^ (bits >> 32), multipliers))
    if len(member) == len(bits) or np.array_equal(bits.take(member[codes], axis=0), bits):
        return codes, member
    return group_codes((_by_sorting(column)[0] for column in bits.T), len(bits))


def once_each(function: Callable[[np.ndarray], np.ndarray], vectors: np.ndarray) -> np.ndarray:
    """Apply a costly function once to each distinct vector.

    Parameters
    ----------
    function : callable
        It maps vectors (n, k) to results (n, ...).
    vectors : array of shape (*batch, k)

    Returns
    -------
    array of shape (*batch, ...)

    Examples
    --------
    >>> once_each(lambda rows: rows.sum(axis=1), np.array([[1.0, 2], [0, 1], [1, 2]]))
    array([3., 1., 3.])
    """
    flat = vectors.reshape(-1, vectors.shape[-1])
    if len(flat) > 1:
        codes, member = distinct_rows(flat)
        values = np.asarray(function(flat[member]))[codes]
    else:
        values = np.asarray(function(flat))
    return values.reshape(vectors.shape[:-1] + values.shape[1:])
