"""`maxent` against SciPy's L-BFGS on the same dual: 100,000 states by 100 features.

Both run to a largest moment error of 1e-8. Times are the best of several runs, taken in turn.
"""

from collections.abc import Callable
from time import perf_counter

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

import conjugacy as cj

STATES, FEATURES, GOAL, REPEATS = 100_000, 100, 1e-8, 5


def problem(correlation: float) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian features, each correlated with the one before, and the moments of a planted λ."""
    rng = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(np.arange(FEATURES), np.arange(FEATURES)))
    root = np.linalg.cholesky(correlation**lags)
    features = rng.normal(size=(STATES, FEATURES)) @ root.T
    return features, softmax(features @ rng.normal(0, 0.1, FEATURES)) @ features


def ours(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return cj.maxent(features, targets, tolerance=GOAL).natural


def lbfgs(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    def dual(natural: np.ndarray) -> tuple[float, np.ndarray]:
        scores = features @ natural
        masses = np.exp(scores - scores.max())
        value = scores.max() + np.log(masses.sum()) - natural @ targets
        return value, masses @ features / masses.sum() - targets

    options = {"gtol": GOAL, "ftol": 0, "maxiter": 10_000}
    return minimize(dual, np.zeros(FEATURES), jac=True, method="L-BFGS-B", options=options).x


def timed(solver: Callable, features: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    start = perf_counter()
    natural = solver(features, targets)
    seconds = perf_counter() - start
    return seconds, np.abs(softmax(features @ natural) @ features - targets).max()


def main() -> None:
    print(f"{'features':12}{'maxent s':>10}{'error':>9}{'L-BFGS s':>10}{'error':>9}{'ratio':>7}")
    for label, correlation in (("independent", 0.0), ("correlated", 0.9)):
        case = problem(correlation)
        runs = [(timed(ours, *case), timed(lbfgs, *case)) for _ in range(REPEATS)]
        (mine, my_error), (theirs, their_error) = (min(side) for side in zip(*runs, strict=True))
        print(
            f"{label:12}{mine:10.3f}{my_error:9.0e}{theirs:10.3f}{their_error:9.0e}"
            f"{theirs / mine:7.1f}"
        )


if __name__ == "__main__":
    main()
