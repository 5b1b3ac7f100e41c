"""Wide regressions, Gaussian processes and many discrete unknowns: time, draws and memory.

Two chains of 1,000 draws, after a short call has filled the compile caches. The memory is the peak
that another call allocates, draws included.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import conjugacy as cj
from benchmarks.measure import header, least_ess, row, timed


def regression(rows: int, columns: int) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = x @ rng.normal(0, columns**-0.5, columns) + rng.normal(1, 1, rows)
    beta = pm.Normal("beta", 0, pm.HalfNormal("tau", 1), shape=columns)
    pm.Normal("y", pm.Normal("intercept", 0, 10) + x @ beta, pm.HalfNormal("sigma", 2), observed=y)


def process(kind: str, rows: int) -> None:
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, rows))[:, None]
    curve = np.sin(x[:, 0]) + 0.5 * np.sin(2.7 * x[:, 0] + 1)
    y = curve + rng.normal(0, 0.3, rows)
    kernel = pm.HalfNormal("height", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
    if kind == "marginal":
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, pm.HalfNormal("sigma", 1))
        return
    basis = partial(pm.gp.HSGP, [100], c=1.5)
    f = (basis if kind == "basis" else pm.gp.Latent)(cov_func=kernel).prior("f", x)
    if kind == "counts":
        pm.Poisson("y", pt.exp(f), observed=rng.poisson(np.exp(curve)))
    else:
        pm.Normal("y", f, pm.HalfNormal("sigma", 1), observed=y)


def indicators(rows: int, columns: int) -> None:
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) / np.sqrt(2)
    y = x[:, :8] @ np.linspace(1, 0.1, 8) + rng.normal(size=rows)
    used = pm.Bernoulli("used", pm.Beta("share", 1, 5), shape=columns)
    beta = used * pm.Normal("slab", 0, 1, shape=columns)
    pm.Normal("y", x @ beta, pm.HalfNormal("sigma", 2), observed=y)


def change_points(rows: int, changes: int) -> None:
    day = np.arange(rows)
    counts = np.random.default_rng(0).poisson(5 + 4 * (day * (changes + 1) // rows % 2))
    at = pm.DiscreteUniform("at", 0, rows - 1, shape=changes)
    pm.Potential("order", pt.switch((at[1:] > at[:-1]).all(), 0, -np.inf))
    rate = pm.Exponential("rate", 0.1, shape=changes + 1)
    pm.Poisson("y", rate[(day[:, None] > at).sum(1)], observed=counts)


MODELS: dict[str, Callable[[], None]] = {
    "Regression, 5,000 rows by 500 columns": partial(regression, 5000, 500),
    "Regression, 50 rows by 8,000 columns": partial(regression, 50, 8000),
    "gp.Marginal, 200 rows": partial(process, "marginal", 200),
    "gp.Latent under Normal rows, 100": partial(process, "latent", 100),
    "gp.Latent under Poisson rows, 100": partial(process, "counts", 100),
    "HSGP, 100 basis functions and 2,000 rows": partial(process, "basis", 2000),
    "12 indicators, 100 rows": partial(indicators, 100, 12),
    "200 indicators, 300 rows": partial(indicators, 300, 200),
    "2 change points, 100 rows": partial(change_points, 100, 2),
    "5 change points, 500 rows": partial(change_points, 500, 5),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="run the models whose titles have it")
    word = parser.parse_args().word
    header("Model", "Method", "Seconds", "ESS", "MB")
    for title, build in MODELS.items():
        if word in title:
            with pm.Model() as model:
                build()
            sample = partial(cj.sample, model=model, chains=2, random_seed=1, quiet=True)
            sample(10)
            seconds, tree = timed(sample)
            tracemalloc.start()
            sample()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            ess = least_ess(tree, [rv.name for rv in model.free_RVs])
            row(title, tree["posterior"].attrs["method"], seconds, round(ess), round(peak))


if __name__ == "__main__":
    main()
