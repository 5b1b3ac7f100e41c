"""Time `fit` beside SciPy's fit of the same parameters: python benchmarks/families.py [ROWS]."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from conjugacy import families as f

N_GROUPS = 10_000
COVARIANCE = 0.5 * (np.eye(5) + 1)


def search(kind: Any, **bounds: tuple[float, float]) -> Callable[[Any], Any]:
    """SciPy's only fit of a discrete law: a search over the likelihood within given bounds."""
    return lambda x: stats.fit(kind, x, bounds)


# The law that makes the data, SciPy's fit, and whether that fit iterates over the rows.
CASES: list[tuple[Any, Callable[[Any], Any], bool]] = [
    (f.Normal(1, 2), stats.norm.fit, False),
    (f.LogNormal(1, 0.5), partial(stats.lognorm.fit, floc=0), False),
    (f.Exponential(2), partial(stats.expon.fit, floc=0), False),
    (f.Gamma(3, 2), partial(stats.gamma.fit, floc=0), False),
    (f.Beta(2, 5), partial(stats.beta.fit, floc=0, fscale=1), False),
    (f.VonMises(1, 3), partial(stats.vonmises.fit, fscale=1), False),
    (f.MvNormal(np.arange(5), COVARIANCE), stats.multivariate_normal.fit, False),
    (f.InverseGamma(4, 2), partial(stats.invgamma.fit, floc=0), True),
    (f.Bernoulli(0.3), search(stats.bernoulli), True),
    (f.Binomial(10, 0.3), search(stats.binom, n=(10, 10)), True),
    (f.Poisson(4), search(stats.poisson, mu=(0, 100)), True),
    (f.Geometric(0.2), search(stats.geom), True),
    (f.NegativeBinomial(3, 0.4), search(stats.nbinom, n=(3, 3)), True),
]


def best_milliseconds(call: Callable[[], Any], budget: float = 0.5) -> float:
    """The quickest of as many calls as fit in `budget` seconds, and at least one."""
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def main(n_rows: int) -> None:
    rng = np.random.default_rng(0)
    groups = rng.permutation(n_rows) % N_GROUPS
    print(f"{n_rows:,} rows; times in ms")
    print(f"{'family':18}{'ours':>8}{'SciPy':>10}{'ratio':>8}{'target':>8}{'10,000 groups':>15}")
    for law, peer, iterates in CASES:
        x = law.sample(n_rows, rng)
        ours = best_milliseconds(partial(law.family.fit, x))
        theirs = best_milliseconds(partial(peer, x))
        grouped = best_milliseconds(partial(law.family.fit, x, groups=groups), 0.2)
        print(
            f"{type(law).__name__:18}{ours:8.1f}{theirs:10.1f}{theirs / ours:8.1f}"
            f"{10 if iterates else 1:8}{grouped:15.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
