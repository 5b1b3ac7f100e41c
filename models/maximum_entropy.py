"""Maximum entropy for the articles of 915 doctoral students, and for Old Faithful.

The law of highest entropy with E t(x) = ψ is p(x) ∝ exp(η · t(x)). Where ψ is the data's mean
statistic it is also the maximum-likelihood fit, and the conjugate prior says how well η is known.
Feature pursuit chooses t(x) itself: cosines, added one by one, find the geyser's two modes.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

import conjugacy as cj
from conjugacy.cli import run_script
from conjugacy.maximum_entropy import pursue_features

DATA = "data/biochemists.csv"
COLUMNS = {"y": "articles"}

COUNTS = range(500)
STATISTICS: dict[str, Any] = {"x": lambda x: x, "log(1 + x)": np.log1p}
COSINES = {f"cos {j}": lambda x, j=j: np.cos(j * np.pi * (x - 1) / 5) for j in range(1, 13)}

family = cj.exponential_family(lambda x: [t(x) for t in STATISTICS.values()], support=COUNTS)


def build(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"statistic": list(STATISTICS)}) as model:
        # The prior is worth two earlier counts, 0 and 4.
        eta = cj.ConjugatePrior("eta", family, [4.0, np.log(5)], 2.0, dims="statistic")
        cj.ExponentialFamily("y_obs", family, eta, observed=pm.Data("y", data["y"].astype(float)))
    return model


def fit_counts(y: np.ndarray) -> Figure:
    """Each further constraint lowers the entropy, which is the code length of a count."""
    figure, values = Figure(figsize=(6, 4), layout="constrained"), np.arange(y.max() + 1)
    axes = figure.add_subplot(xlabel="count", ylabel="probability", yscale="log")
    axes.plot(*np.unique(y, return_counts=True) / np.array([[1], [len(y)]]), "ko", label="data")
    print("\nMaximum entropy, given the mean of:")
    for size in range(1, len(STATISTICS) + 1):
        given = dict(list(STATISTICS.items())[:size])
        law, name = cj.maxent(given, data=y, support=COUNTS), " and ".join(given)
        print(f"  {name:18}{law.entropy('bits'):.4f} bits, eta = {law.natural.round(4)}")
        axes.plot(values, law.pmf(values), label=f"given the mean of {name}")
    print(f"Iterations of each solver, on the counts from 0 to {y.max()}:")
    for method in ("newton", "descent", "gis"):
        law = cj.maxent(STATISTICS, data=y, support=values, method=method)
        print(f"  {method:18}{law.trace.iterations:<7,}eta = {law.natural.round(4)}")
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False)
    return figure


def pursue_geyser() -> Figure:
    minutes = pd.read_csv(Path(__file__).parent / "data" / "faithful.csv")["eruptions"]
    found, grid = pursue_features(COSINES, minutes, support=(1, 6)), np.linspace(1, 6, 400)
    print("Feature pursuit on Old Faithful's eruptions, while the BIC falls:")
    for step in found.steps:
        print(f"  {'add' if step.added else 'drop':5}{step.name:13}log-likelihood {step.gain:+.1f}")
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="minutes of eruption", ylabel="density")
    axes.hist(minutes, bins=25, range=(1, 6), density=True, color="0.85", label="data")
    for count in (1, 3):
        axes.plot(grid, found.models[count].pdf(grid), lw=1, label=f"after step {count}")
    axes.plot(grid, found.model.pdf(grid), "k", label=f"the last: {len(found.selected)} cosines")
    figure.legend(loc="outside upper center", ncols=4, frameon=False, columnspacing=1)
    return figure


def report(data: pd.DataFrame, model: pm.Model, draws: xr.DataTree) -> dict[str, Figure]:
    return {"counts": fit_counts(data["y"].to_numpy(int)), "pursuit": pursue_geyser()}


if __name__ == "__main__":
    run_script(__file__)
