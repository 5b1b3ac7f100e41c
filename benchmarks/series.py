"""How the time and the memory of `sample` grow with the length of a series or the size of a map."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
from numpy.random import Generator
from scipy import signal

import conjugacy as cj
from benchmarks.measure import header, least_ess, row, warm

type Path = Callable[[Generator, int], tuple[np.ndarray, object]]


def level(rng: Generator, steps: int) -> tuple[np.ndarray, object]:
    path = pm.HalfNormal("step", 1) * pm.Normal("raw", shape=steps).cumsum()
    return rng.normal(0, 0.02, steps).cumsum(), path


def trend(rng: Generator, steps: int) -> tuple[np.ndarray, object]:
    path = pm.HalfNormal("step", 1) * pm.Normal("raw", shape=steps).cumsum().cumsum()
    return rng.normal(0, 0.01, steps).cumsum().cumsum(), path


def autoregression(rng: Generator, steps: int) -> tuple[np.ndarray, object]:
    rho, step = pm.Uniform("rho", -1, 1), pm.HalfNormal("step", 1)
    path = pm.AR("state", rho, step, init_dist=pm.Normal.dist(0, 2), shape=steps)
    return signal.lfilter([1], [1, -0.9], rng.normal(0, 0.5, steps)), path


def square_map(rng: Generator, areas: int) -> tuple[np.ndarray, object]:
    side = round(areas**0.5)
    line, same = (
        np.eye(side, k=1, dtype=int) + np.eye(side, k=-1, dtype=int),
        np.eye(side, dtype=int),
    )
    field = pm.ICAR("field", W=np.kron(line, same) + np.kron(same, line))
    waves = np.sin(np.arange(side) / 3 + rng.uniform(0, 6, (2, 1)))
    return np.add.outer(*waves).ravel(), pm.HalfNormal("step", 1) * field


def build(path: Path, size: int, counts: bool) -> pm.Model:
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        truth, effect = path(rng, size)
        mean = pm.Normal("intercept", 0, 5) + effect
        if counts:
            pm.Poisson("y", pm.math.exp(mean), observed=rng.poisson(np.exp(2 + truth)))
        else:
            pm.Normal("y", mean, pm.HalfNormal("noise", 1), observed=rng.normal(truth, 0.7))
    return model


def main() -> None:
    logging.disable(logging.INFO)
    header("Model", "Rows", "Size", "Seconds", "MB", "ESS", "Method")
    cases: list[tuple[Path, bool, tuple[int, ...]]] = [
        (path, False, (300, 3_000, 30_000)) for path in (level, trend, autoregression)
    ]
    cases += [(level, True, (300, 3_000)), (square_map, False, (256, 2_500))]
    for path, counts, sizes in cases:
        for size in sizes:
            options = {"chains": 2, "random_seed": 0, "progressbar": False}
            call = partial(cj.sample, model=build(path, size, counts), **options)
            draws, rows = call(), "Poisson" if counts else "Normal"
            ess, method = least_ess(draws, ["step"]), draws["posterior"].attrs["method"]
            del draws
            seconds, peak = warm(call)
            row(path.__name__, rows, f"{size:,}", seconds, round(peak), round(ess), method)


if __name__ == "__main__":
    main()
