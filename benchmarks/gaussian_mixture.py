"""`cj.GaussianMixture` beside scikit-learn's: an EM iteration, and a whole default fit.

Run it with `python benchmarks/gaussian_mixture.py`, or name one table: `iteration`, `fit`, `batch`.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

import conjugacy as cj
from conjugacy.mixtures import Components, Rows, log_likelihood

# Rows, components and dimensions.
ITERATION_SIZES = [(1_000_000, 4, 2), (250_000, 8, 8), (65_000, 16, 32)]
FIT_SIZES = [(300, 3, 1), (300, 3, 2), (300, 4, 16), (3_000, 4, 2), (30_000, 4, 4)]
BATCH_SIZES = [(20_000, 3, 1), (20_000, 4, 2), (5_000, 3, 4)]
BATCH_SETS = 2_000


def clusters(rows: int, components: int, dimensions: int) -> np.ndarray:
    """Clusters that overlap in any dimension, so that responsibilities are not all 0 or 1."""
    rng = np.random.default_rng(0)
    means = rng.normal(scale=3 / np.sqrt(dimensions), size=(components, dimensions))
    return means[rng.integers(components, size=rows)] + rng.normal(size=(rows, dimensions))


def best_time(function: Callable[[], Any], seconds: float = 1.0) -> float:
    """The shortest of at least two calls, repeated for about `seconds`."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def iteration_table() -> None:
    print("One EM iteration, in ns a row: the difference between a long fit and a short one")
    print(f"{'size':>20} {'ours':>9} {'sklearn':>9} {'ratio':>7} {'likelihood gap':>15}")
    for size in ITERATION_SIZES:
        rows, components, dimensions = size
        x = clusters(*size)
        start = {
            "n_components": components,
            "tol": 0,
            "weights_init": np.full(components, 1 / components),
            "means_init": x[:components],
            "precisions_init": np.tile(np.eye(dimensions), (components, 1, 1)),
        }
        costs, scores = [], []
        for estimator, extra in ((cj.GaussianMixture, 20), (mixture.GaussianMixture, 4)):
            short, long = (estimator(max_iter=count, **start) for count in (2, 2 + extra))
            seconds = best_time(partial(long.fit, x)) - best_time(partial(short.fit, x))
            costs.append(seconds / extra / rows * 1e9)
            scores.append(short.score(x))
        ours, theirs = costs
        gap = abs(scores[0] - scores[1])
        print(f"{size!s:>20} {ours:9.1f} {theirs:9.1f} {theirs / ours:7.1f} {gap:15.1e}")


def fit_table() -> None:
    print("A whole default fit, in ms, and the mean log likelihood reached")
    print(f"{'size':>20} {'ours':>9} {'sklearn':>9} {'ratio':>7} {'ours':>9} {'sklearn':>9}")
    for size in FIT_SIZES + ITERATION_SIZES:
        x = clusters(*size)
        fits = [
            kind(size[1], random_state=0) for kind in (cj.GaussianMixture, mixture.GaussianMixture)
        ]
        ours, theirs = (best_time(partial(each.fit, x), 0.5) * 1e3 for each in fits)
        scores = " ".join(f"{each.score(x):9.4f}" for each in fits)
        print(f"{size!s:>20} {ours:9.2f} {theirs:9.2f} {theirs / ours:7.1f} {scores}")


def scipy_log_likelihood(x: np.ndarray, means: np.ndarray) -> float:
    scores = [multivariate_normal.logpdf(x, mean) - np.log(len(means)) for mean in means]
    return logsumexp(scores, axis=0).sum()


def batch_table() -> None:
    print(f"The log likelihood of {BATCH_SETS:,} parameter sets, in µs a set")
    print(f"{'size':>20} {'ours':>9} {'SciPy':>9} {'ratio':>7}")
    for size in BATCH_SIZES:
        x, (_, count, dimensions) = clusters(*size), size
        means = np.random.default_rng(1).normal(size=(BATCH_SETS, count, dimensions))
        batch = Components.full(-np.log(count), means, covariances=np.eye(dimensions))
        ours = best_time(partial(log_likelihood, Rows(x), batch)) / BATCH_SETS * 1e6
        theirs = best_time(partial(scipy_log_likelihood, x, means[0]), 0.2) * 1e6
        print(f"{size!s:>20} {ours:9.1f} {theirs:9.1f} {theirs / ours:7.1f}")


if __name__ == "__main__":
    tables = {"iteration": iteration_table, "fit": fit_table, "batch": batch_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=tables)
    chosen = parser.parse_args().table
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in [chosen] if chosen else tables:
        tables[name]()
