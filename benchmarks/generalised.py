"""Generalised linear models: how time and memory grow, and what a change of spelling costs."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import conjugacy as cj
from benchmarks.measure import header, least_ess, row, timed, traced

type Link = Callable[[pt.TensorVariable], dict[str, pt.TensorVariable]]

LINKS: dict[str, Link] = {
    "`logit_p`": lambda eta: {"logit_p": eta},
    "`1 / (1 + exp(-x))`": lambda eta: {"p": 1 / (1 + pt.exp(-eta))},
    "probit": lambda eta: {"p": pm.math.invprobit(eta)},
    "cloglog": lambda eta: {"p": 1 - pt.exp(-pt.exp(eta))},
}
LOGIT = LINKS["`logit_p`"]


def regression(rows: int, link: Link = LOGIT, dummies: int = 0) -> pm.Model:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 16))
    x[:, :dummies] = rng.integers(dummies + 1, size=(rows, 1)) == np.arange(dummies)
    y = rng.logistic(x @ rng.normal(0, 0.25, 16) - 0.5) > 0
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 3) + x @ pm.Normal("b", 0, 2, shape=16)
        pm.Bernoulli("y", **link(eta), observed=y)
    return model


def multilevel(groups: int, link: Link = LOGIT) -> pm.Model:
    rng = np.random.default_rng(0)
    group, x = rng.integers(groups, size=10 * groups), rng.normal(size=10 * groups)
    y = rng.logistic(rng.normal(-0.5, 0.6, groups)[group] + 0.4 * x) > 0
    with pm.Model() as model:
        effects = pm.HalfNormal("spread", 1) * pm.Normal("raw", shape=groups)
        eta = pm.Normal("a", 0, 3) + effects[group] + pm.Normal("b", 0, 2) * x
        pm.Bernoulli("y", **link(eta), observed=y)
    return model


def measure(title: str, model: pm.Model, repeats: int = 3) -> None:
    def call() -> float:
        tree = cj.sample(chains=2, model=model, quiet=True, random_seed=1)
        return least_ess(tree, [rv.name for rv in model.free_RVs])

    runs = [timed(lambda: cj.sample(chains=2, model=model, quiet=True))[0] for _ in range(repeats)]
    peak, ess = traced(call)
    row(title, min(runs), round(ess), round(peak))


def main() -> None:
    header("Model", "s", "ESS", "MB")
    for name, link in LINKS.items():
        measure(f"16 columns, 40,000 rows, {name}", regression(40_000, link))
    measure("The same, half of the columns dummies", regression(40_000, dummies=8))
    for rows in (100_000, 1_000_000):
        measure(f"16 columns, {rows:,} rows", regression(rows), repeats=1)
    for name, link in LINKS.items():
        measure(f"1,000 groups of 10 rows, {name}", multilevel(1_000, link))
    for groups in (10_000, 100_000):
        measure(f"{groups:,} groups of 10 rows", multilevel(groups), repeats=1)


if __name__ == "__main__":
    main()
