"""Three simulated clusters in the plane, with their covariances given.

π ~ Dirichlet(α),  μₖ ~ Normal(0, s²I),  zᵢ ~ Categorical(π),  xᵢ ~ Normal(μ[zᵢ], Σ[zᵢ]),
with Σ = [[1, 0.6], [0.6, 1]], [[1.5, −0.5], [−0.5, 0.6]] and [[0.3, 0], [0, 1.2]]
⟹  π | z ~ Dirichlet(α + n),
    μₖ | z, x ~ Normal(Λₖ⁻¹ Σₖ⁻¹ Σᵢ₌ₖ xᵢ, Λₖ⁻¹),  where Λₖ = I/s² + nₖ Σₖ⁻¹

With `labels` "observed" (column z) that is the whole posterior. With "latent" or "summed" out,
those are its conditionals, and any sampler's draws are checked against them.
"""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from conjugacy.models._plots import plot_clusters

from conjugacy.cli import run_script

DATA = "data/clusters.csv"
COLUMNS = {"x1": "x1", "x2": "x2"}

COVARIANCES = np.array([[[1.0, 0.6], [0.6, 1.0]], [[1.5, -0.5], [-0.5, 0.6]], [[0.3, 0], [0, 1.2]]])
WEIGHTS, MEANS = np.array([0.5, 0.3, 0.2]), np.array([[-2.0, -1.0], [2.0, 2.5], [2.5, -2.0]])


def simulate(rows: int = 120, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    z = rng.choice(3, rows, p=WEIGHTS)
    x = MEANS[z] + np.matvec(np.linalg.cholesky(COVARIANCES)[z], rng.normal(size=(rows, 2)))
    return pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "z": z}).round(3)


def build(
    data: pd.DataFrame, labels: str = "summed", alpha: float = 2.0, s: float = 5.0
) -> pm.Model:
    if labels not in ("observed", "latent", "summed"):
        raise ValueError(f"labels must be observed, latent or summed, not {labels!r}")
    with pm.Model(coords={"component": range(3), "axis": ["x1", "x2"]}) as model:
        x = pm.Data("X", data[["x1", "x2"]].to_numpy(float), dims=("row", "axis"))
        pi = pm.Dirichlet("pi", np.full(3, alpha), dims="component")
        mu = pm.Normal("mu", 0, s, dims=("component", "axis"))
        if labels == "summed":
            components = [pm.MvNormal.dist(mu[k], COVARIANCES[k]) for k in range(3)]
            pm.Mixture("x", pi, components, observed=x)
            return model
        if labels == "observed":
            z = pm.Data("z", data["z"], dims="row")
            pm.Categorical("z_obs", pi, observed=z, dims="row")
        else:
            z = pm.Categorical("z", pi, dims="row")
        pm.MvNormal("x", mu[z], chol=pt.as_tensor(np.linalg.cholesky(COVARIANCES))[z], observed=x)
    return model


def report(data: pd.DataFrame, model: pm.Model, draws: xr.DataTree) -> dict[str, Any]:
    posterior = draws["posterior"].dataset.mean(("chain", "draw"))
    weights, means = posterior["pi"].values, posterior["mu"].values
    return {"clusters": plot_clusters(data[["x1", "x2"]], weights, means, COVARIANCES)}


if __name__ == "__main__":
    run_script(__file__)
