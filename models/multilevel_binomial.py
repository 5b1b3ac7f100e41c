"""New cases of pleuropneumonia in 15 herds of cattle, over four periods.

yᵢ ~ Binomial(nᵢ, 1 / (1 + exp(−α[periodᵢ] − u[groupᵢ]))),
α ~ Normal(0, (2.5 scale)²),  u ~ Normal(0, τ²),  τ ~ HalfNormal(scale)

Given τ, the rest is nearly Normal. It is sampled in that Normal's coordinates, which follow τ.
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/cbpp.csv"
COLUMNS = {"y": "incidence", "n": "size", "group": "herd", "period": "period"}


def build(data: pd.DataFrame, scale: float = 1.0) -> pm.Model:
    group_codes, groups = pd.factorize(data["group"], sort=True)
    period_codes, periods = pd.factorize(data.get("period", pd.Series(1, data.index)), sort=True)
    with pm.Model(coords={"groups": groups, "periods": periods}) as model:
        y, n = pm.Data("y", data["y"].astype(float)), pm.Data("n", data["n"].astype(float))
        group, period = pm.Data("group", group_codes), pm.Data("period", period_codes)
        level = pm.Normal("level", 0, 2.5 * scale, dims="periods")
        group_sd = pm.HalfNormal("group_sd", scale)
        effect = pm.Normal("effect", 0, group_sd, dims="groups")
        pm.Binomial("y_obs", n, logit_p=level[period] + effect[group], observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
