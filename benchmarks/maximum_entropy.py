"""`maxent` against SciPy's L-BFGS on the same dual: 100,000 states by 100 features.

Both run to a largest moment error of 1e-8. Times are the best of several runs, taken in turn.
L-BFGS is timed as it comes, and with BLAS on one thread, which can be quicker on a small machine.
"""

from collections import defaultdict
from collections.abc import Callable
from time import perf_counter, sleep

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from threadpoolctl import threadpool_limits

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
    sleep(0.3)  # until the BLAS threads of the run before have stopped spinning
    start = perf_counter()
    natural = solver(features, targets)
    seconds = perf_counter() - start
    return seconds, np.abs(softmax(features @ natural) @ features - targets).max()


def main() -> None:
    print(f"{'features':13}{'solver':20}{'seconds':>8}{'error':>8}{'ratio':>7}")
    for label, correlation in (("independent", 0.0), ("correlated", 0.9)):
        case = problem(correlation)
        runs: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for _ in range(REPEATS):
            runs["maxent"].append(timed(ours, *case))
            runs["L-BFGS"].append(timed(lbfgs, *case))
            with threadpool_limits(1):
                runs["L-BFGS, one thread"].append(timed(lbfgs, *case))
        for solver, (seconds, error) in ((name, min(each)) for name, each in runs.items()):
            ratio = seconds / min(runs["maxent"])[0]
            print(f"{label:13}{solver:20}{seconds:8.3f}{error:8.0e}{ratio:7.1f}")


if __name__ == "__main__":
    main()
