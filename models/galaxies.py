"""How many clusters do the velocities of 82 galaxies form? A Dirichlet process mixture.

α ~ Gamma(2, 2),  w ~ StickBreaking(α),  μₖ ~ Normal(m, (2s)²),  τₖ ~ Gamma(2, 0.2 s²),
yᵢ ~ Σₖ wₖ Normal(μₖ, 1 / τₖ),  with m = 20,000 and s = 5,000 km/s

There are more components than the data need. The posterior says how many of them hold rows.
"""

from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr

import conjugacy as cj
from conjugacy.cli import run_script

DATA = "data/galaxies.csv"
COLUMNS = {"y": "velocity"}


def build(
    data: pd.DataFrame, components: int = 15, m: float = 20_000, s: float = 5_000
) -> pm.Model:
    with pm.Model(coords={"component": range(components)}) as model:
        y = pm.Data("rows", data["y"].to_numpy(float), dims="row")
        w = pm.StickBreakingWeights("w", pm.Gamma("alpha", 2, 2), components - 1, dims="component")
        mu = pm.Normal("mu", m, 2 * s, dims="component")
        tau = pm.Gamma("tau", 2, 0.2 * s**2, dims="component")
        pm.NormalMixture("y", w, mu, tau=tau, observed=y)
    return model


def report(data: pd.DataFrame, model: pm.Model, draws: xr.DataTree) -> dict[str, Any]:
    number = cj.number_of_clusters(draws, model).to_dataframe()
    return {
        "number": number[number["probability"] > 0.001],
        "clusters": cj.plot_clusters(draws, model),
    }


if __name__ == "__main__":
    run_script(__file__)
