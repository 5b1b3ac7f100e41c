"""Coordinates for an LKJ Cholesky factor in which its posterior has no funnel.

PyMC's are the entries of L, row by row, with logs on the diagonal: as a standard deviation shrinks,
so does the room for the rest of its row. Ours are each row's log length, which is the log standard
deviation, and arcsinh(Lᵢⱼ / Lᵢᵢ). Arrays have shape (..., n (n + 1) / 2, points).
"""

from collections.abc import Iterator

import numpy as np


def _rows(packed: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Views of each row's off-diagonal entries and of its diagonal."""
    start, length = 1, 1
    while start < packed.shape[-2]:
        stop = start + length
        yield packed[..., start:stop, :], packed[..., stop : stop + 1, :]
        start, length = stop + 1, length + 1


def _log_length(ratios: np.ndarray) -> np.ndarray:
    return 0.5 * np.log1p(np.square(ratios).sum(-2, keepdims=True))


def to_pymc(ours: np.ndarray) -> np.ndarray:
    out = ours.copy()
    for entries, diagonal in _rows(out):
        ratios = np.sinh(entries)
        diagonal -= _log_length(ratios)
        entries[...] = ratios * np.exp(diagonal)
    return out


def from_pymc(theirs: np.ndarray) -> np.ndarray:
    out = theirs.copy()
    for entries, diagonal in _rows(out):
        ratios = entries * np.exp(-diagonal)
        diagonal += _log_length(ratios)
        entries[...] = np.arcsinh(ratios)
    return out


def log_jacobian(theirs: np.ndarray) -> np.ndarray:
    """Of `to_pymc`, as terms to be summed."""
    terms = [np.logaddexp(2 * d, 2 * np.log(np.abs(entries))) / 2 for entries, d in _rows(theirs)]
    return np.concatenate([np.zeros_like(theirs[..., :1, :]), *terms], axis=-2)
