"""Few of many predictors matter: y on every other numeric column, under a regularised horseshoe.

σ ~ HalfNormal(s),  τ ~ HalfCauchy(τ₀),  λⱼ ~ HalfCauchy(1),  c² ~ InverseGamma(2, 2·slab²),
wⱼ ~ Normal(0, c²τ²λⱼ² / (c² + τ²λⱼ²)),  y ~ Normal(a + Xw, σ²),
where τ₀ = σ/√n · k/(p − k) expects k of the p slopes to matter (Piironen and Vehtari, 2017)

The priors suit predictors and a response whose spreads are about 1. All the λⱼ are updated at
once, each with its own slope integrated out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from conjugacy.models._columns import numeric_columns
from matplotlib.figure import Figure

from conjugacy.cli import run_script

DATA = "data/sparse.csv"
COLUMNS = {"y": "y"}

SLOPES = {"x04": 1.2, "x11": -0.8, "x17": 0.5, "x26": -0.35}  # of the example; the others are 0
MAX_SHOWN = 40  # slopes in the plot


def simulate(rows: int = 120, predictors: int = 30, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    names = [f"x{j + 1:02}" for j in range(predictors)]
    x = pd.DataFrame(rng.normal(size=(rows, predictors)), columns=names).round(2)
    return x.assign(y=(x[list(SLOPES)] @ list(SLOPES.values()) + rng.normal(size=rows)).round(2))


def build(
    data: pd.DataFrame,
    expected: float = 3.0,
    slab: float = 2.0,
    s: float = 2.0,
    predictors: str | Sequence[str] | None = None,
) -> pm.Model:
    predictors = numeric_columns(data, predictors, "predictors", but=["y"])
    odds = expected / max(len(predictors) - expected, 1)
    with pm.Model(coords={"predictor": predictors}) as model:
        x = pm.Data("X", data[predictors].to_numpy(float), dims=("row", "predictor"))
        y = pm.Data("y", data["y"].to_numpy(float), dims="row")
        sigma = pm.HalfNormal("sigma", s)
        tau = pm.HalfCauchy("tau", odds * sigma / np.sqrt(len(data)))
        scale = tau * pm.HalfCauchy("local", 1, dims="predictor")
        c2 = pm.InverseGamma("c2", 2, 2 * slab**2)
        raw = pm.Normal("raw", dims="predictor")
        slope = raw * scale * pm.math.sqrt(c2 / (c2 + scale**2))
        slope = pm.Deterministic("slope", slope, dims="predictor")
        pm.Normal("y_obs", pm.Normal("intercept", 0, 10) + x @ slope, sigma, observed=y, dims="row")
    return model


def plot_slopes(slopes: xr.DataArray) -> Figure:
    """The largest slopes, by their medians and their central 50% and 95% intervals."""
    quantiles = slopes.quantile([0.025, 0.25, 0.5, 0.75, 0.975], ("chain", "draw")).values
    shown = np.argsort(np.abs(quantiles[2]))[-MAX_SHOWN:]
    low, lower, median, upper, high = quantiles[:, shown]
    places, colours = np.arange(len(shown)), np.where(low * high > 0, "C0", "0.55").tolist()
    figure = Figure(figsize=(6, 1.2 + 0.17 * len(shown)), layout="constrained")
    axes = figure.add_subplot(xlabel="slope", ylim=(-1, len(shown)))
    axes.axvline(0, color="0.8", lw=1, zorder=0)
    axes.hlines(places, low, high, colours, lw=1)
    axes.hlines(places, lower, upper, colours, lw=3.5)
    axes.scatter(median, places, s=16, c="white", edgecolors=colours, zorder=3)
    axes.set_yticks(places, slopes["predictor"].values[shown], fontsize=8, parse_math=False)
    which = f"The {len(shown)} largest slopes" if len(shown) < quantiles.shape[1] else "Slopes"
    axes.set_title(f"{which}, with 50% and 95% intervals\nBlue ones exclude 0", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def report(data: pd.DataFrame, model: pm.Model, draws: xr.DataTree) -> dict[str, Any]:
    return {"slopes": plot_slopes(draws["posterior"].dataset["slope"])}


if __name__ == "__main__":
    run_script(__file__)
