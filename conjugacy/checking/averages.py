"""Means of autocorrelated series, with the autocorrelation times that set their errors."""

from typing import NamedTuple

import numpy as np
from scipy import fft

BATCHES = 512  # over all chains; autocovariances are those of batch means


class Average(NamedTuple):
    """Each field has a value for each row. `time` is the integrated autocorrelation time."""

    mean: np.ndarray
    variance: np.ndarray
    time: np.ndarray
    degrees: np.ndarray  # of freedom, in the estimate of `time`


def average(series: np.ndarray, chains: int) -> Average:
    """Average (rows, points), with times by Geyer's initial monotone sequence over all chains.

    ArviZ takes one series at a time, which is too slow for some ten series an element.
    """
    length = series.shape[1] // chains
    width = max(1, length // max(BATCHES // chains, 16))
    count = length // width
    mean = series.mean(1)
    variance = np.maximum(np.vecdot(series, series) / series.shape[1] - mean**2, 0)
    kept = series.reshape(len(series), chains, length)[..., : count * width]
    batches = kept.reshape(len(series), chains, count, width) @ np.full(width, 1 / width)
    spectrum = fft.rfft(batches - batches.mean((1, 2), keepdims=True), 2 * count)
    power = (spectrum.real**2 + spectrum.imag**2).sum(1)
    covariance = fft.irfft(power)[:, : count + count % 2] / (chains * count)
    pairs = np.minimum.accumulate(covariance[:, ::2] + covariance[:, 1::2], axis=1).clip(0)
    degrees = np.maximum(chains * count / np.maximum(4 * (pairs > 0).sum(1) - 1, 1) - 1, 1)
    # Centring takes one degree of freedom from the sum.
    total = width * (2 * pairs.sum(1) - covariance[:, 0]) * (1 + 1 / degrees)
    time = np.divide(total, variance, out=np.ones(len(series)), where=variance > 1e-12)
    return Average(mean, variance, time.clip(1, series.shape[1]), degrees)
