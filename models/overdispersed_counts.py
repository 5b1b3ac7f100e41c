"""Ticks on 403 grouse chicks, by the altitude and the brood.

yᵢ ~ NegativeBinomial(mean exp(α + β zᵢ + u[groupᵢ]), shape k),  where z is x, standardised,
α ~ Normal(0, (5 scale)²),  β ~ Normal(0, scale²),  u ~ Normal(0, τ²),
τ ~ HalfNormal(scale),  k ~ Gamma(2, 0.1)

Given τ and k, the rest is nearly Normal. It is sampled in that Normal's coordinates.
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/grouse_ticks.csv"
COLUMNS = {"y": "ticks", "x": "altitude", "group": "brood"}


def build(data: pd.DataFrame, scale: float = 1.0) -> pm.Model:
    codes, groups = pd.factorize(data["group"], sort=True)
    x = data["x"].astype(float)
    with pm.Model(coords={"groups": groups}) as model:
        y, group = pm.Data("y", data["y"].astype(float)), pm.Data("group", codes)
        z = pm.Data("z", (x - x.mean()) / (x.std(ddof=0) or 1))
        intercept, slope = pm.Normal("intercept", 0, 5 * scale), pm.Normal("slope", 0, scale)
        group_sd, shape = pm.HalfNormal("group_sd", scale), pm.Gamma("shape", 2, 0.1)
        effect = pm.Normal("effect", 0, group_sd, dims="groups")
        mean = pm.math.exp(intercept + slope * z + effect[group])
        pm.NegativeBinomial("y_obs", mu=mean, alpha=shape, observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
