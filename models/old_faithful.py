"""Old Faithful's short and long eruptions: a mixture with unknown covariances.

π ~ Dirichlet(α),  μₖ ~ Normal(m, s²),  Λₖ ~ Wishart(ν, V),  xᵢ ~ Σₖ πₖ Normal(μₖ, Λₖ⁻¹),
with m = (3.5, 70), s = (2, 28), ν = 4 and V = diag(1, 1/196), which suit a geyser's minutes

The components are exchangeable, so the draws come back in one consistent labelling.
"""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from conjugacy.models._plots import plot_clusters

from conjugacy.cli import run_script

DATA = "data/faithful.csv"
COLUMNS = {"eruptions": "eruptions", "waiting": "waiting"}

AXES = list(COLUMNS)
CENTRE, SPREAD = np.array([3.5, 70.0]), np.array([0.5, 7.0])  # minutes; of one cluster, roughly


def build(data: pd.DataFrame, components: int = 2, alpha: float = 2.0) -> pm.Model:
    with pm.Model(coords={"component": range(components), "axis": AXES, "other": AXES}) as model:
        x = pm.Data("X", data[AXES].to_numpy(float), dims=("row", "axis"))
        pi = pm.Dirichlet("pi", np.full(components, alpha), dims="component")
        mu = pm.Normal("mu", CENTRE, 4 * SPREAD, dims=("component", "axis"))
        scale = np.diag(SPREAD**-2) / 4
        precision = pm.Wishart("precision", nu=4, V=scale, dims=("component", "axis", "other"))
        clusters = [pm.MvNormal.dist(mu[k], tau=precision[k]) for k in range(components)]
        pm.Mixture("x", pi, clusters, observed=x)
    return model


def report(data: pd.DataFrame, model: pm.Model, draws: xr.DataTree) -> dict[str, Any]:
    posterior = draws["posterior"].dataset
    weights, means = (posterior[name].values.mean((0, 1)) for name in ("pi", "mu"))
    covariances = np.linalg.inv(posterior["precision"].values).mean((0, 1))
    return {"clusters": plot_clusters(data[AXES], weights, means, covariances)}


if __name__ == "__main__":
    run_script(__file__)
