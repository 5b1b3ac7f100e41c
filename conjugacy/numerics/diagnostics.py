"""Rank-normalised R-hat and bulk effective sample size, for all coordinates at once.

They are the estimators of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), and equal
ArviZ's. ArviZ loops over the coordinates in Python, which can take longer than the sampling did.
"""

import numpy as np
from scipy import fft, special

MAX_RHAT = 1.01  # as in PyMC
CHUNK_VALUES = 200_000


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both (d,), from draws (chains, length, d). R-hat is NaN for a constant coordinate."""
    chains, length, dimension = draws.shape
    half, step = length // 2, max(CHUNK_VALUES // (chains * length), 1)
    count = 2 * chains * half
    # Tied draws share the mean of their ranks, so ranks go by halves.
    scores = special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    rhat, ess = np.empty((2, dimension))
    for start in range(0, dimension, step):
        chunk = slice(start, start + step)
        own = np.moveaxis(draws[..., chunk], -1, 0)
        halves = np.concatenate([own[..., :half], own[..., -half:]], axis=1)
        folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        bulk, tails = scores[_doubled_ranks(halves)], scores[_doubled_ranks(folded)]
        with np.errstate(divide="ignore", invalid="ignore"):
            rhat[chunk], ess[chunk] = np.fmax(_rhat(bulk), _rhat(tails)), _ess(bulk)
    return rhat, ess


def _doubled_ranks(values: np.ndarray) -> np.ndarray:
    """Twice each value's rank from 0, among those with the same index on the first axis."""
    flat = values.reshape(len(values), -1)
    order = flat.argsort(axis=1) + flat.shape[1] * np.arange(len(flat))[:, None]
    ordered, fresh = flat.ravel()[order], np.ones(flat.shape, bool)
    fresh[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(fresh)
    lengths = np.diff(starts, append=flat.size)
    ranks = np.empty(flat.size, int)
    ranks[order.ravel()] = np.repeat(2 * (starts % flat.shape[1]) + lengths - 1, lengths)
    return ranks.reshape(values.shape)


def _rhat(paths: np.ndarray) -> np.ndarray:
    between, within = paths.mean(2).var(1, ddof=1), paths.var(2, ddof=1).mean(1)
    return np.sqrt(between / within + 1 - 1 / paths.shape[2])


def _ess(paths: np.ndarray) -> np.ndarray:
    """Sum the autocorrelations in pairs while those stay positive, and make the pairs decrease."""
    dimension, chains, length = paths.shape
    means, size = paths.mean(2, keepdims=True), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(paths - means, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    covariance = fft.irfft(power, size)[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(1, ddof=1))
    correlation[:, 0] = 1
    most = max((length - 3) // 2, 0)
    pairs = correlation[:, : 2 * most + 2].reshape(dimension, -1, 2).sum(2)
    summed = np.logical_and.accumulate(pairs > 0, axis=1) & (np.arange(most + 1) < most)
    time = 2 * np.where(summed, np.minimum.accumulate(pairs, axis=1), 0).sum(1) - 1
    rows, last = np.arange(dimension), summed.sum(1)
    even = correlation[rows, 2 * last]
    time += np.where((even > 0) | (pairs[rows, last] >= 0), even, 0)
    count = chains * length
    constant = np.ptp(paths, axis=(1, 2)) == 0
    return np.where(constant, count, count / np.maximum(time, 1 / np.log10(count)))
