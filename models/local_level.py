"""The Nile's yearly flow, as a level that wanders and is seen through noise.

μ₁ ~ Normal(m, s²),  μₜ ~ Normal(μₜ₋₁, step² Δt),  yₜ ~ Normal(μₜ, noise²),
with Gamma priors of shape 3 on the two scales, whose means are `typical_step` and `typical_noise`

Given the scales the whole path is Gaussian, so only they are sampled. Times may be uneven or
repeated, and the path goes on for `ahead` further steps.
"""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

from conjugacy import InvalidInputError
from conjugacy.cli import run_script

DATA = "data/nile.csv"
COLUMNS = {"y": "flow", "time": "year"}


def build(
    data: pd.DataFrame,
    m: float = 1000.0,
    s: float = 300.0,
    typical_step: float = 40.0,
    typical_noise: float = 120.0,
    ahead: int = 10,
) -> pm.Model:
    times, position = np.unique(data["time"].astype(float), return_inverse=True)
    if len(times) < 2 or not np.isfinite(times).all() or ahead < 0:
        raise InvalidInputError("A path needs two or more times, none missing, and ahead >= 0.")
    times = np.append(times, times[-1] + np.median(np.diff(times)) * np.arange(1, ahead + 1))
    with pm.Model(coords={"time": times, "later": times[1:]}) as model:
        step = pm.Gamma("step", 3, 3 / typical_step)
        noise = pm.Gamma("noise", 3, 3 / typical_noise)
        first = pm.Normal("first", m, s)
        moves = step * np.sqrt(np.diff(times)) * pm.Normal("shock", dims="later")
        level = first + pm.math.concatenate([[0.0], moves]).cumsum()
        level = pm.Deterministic("level", level, dims="time")
        pm.Normal("y", level[position], noise, observed=data["y"].astype(float))
    return model


def report(data: pd.DataFrame, model: pm.Model, draws: xr.DataTree) -> dict[str, Any]:
    level = draws["posterior"].dataset["level"]
    times, paths = level["time"].values, level.values.reshape(-1, level.shape[-1])
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="time", ylabel="y")
    for mass, alpha in ((0.95, 0.15), (0.5, 0.3)):
        low, high = np.quantile(paths, [(1 - mass) / 2, (1 + mass) / 2], axis=0)
        axes.fill_between(times, low, high, color="C0", alpha=alpha, lw=0, label=f"{mass:.0%}")
    axes.plot(times, paths.mean(0), color="C0", label="mean")
    axes.plot(data["time"], data["y"], ".", color="0.25", ms=4, label="data")
    if times[-1] > (last := data["time"].max()):
        axes.axvline(last, color="0.5", ls=":", lw=1, label="forecast begins")
    axes.set_title("The posterior of the level", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=5)
    return {"path": figure}


if __name__ == "__main__":
    run_script(__file__)
