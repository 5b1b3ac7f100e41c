"""The failure rates of ten pumps, from a Gamma population.

α ~ Exponential(1),  β ~ Gamma(0.1, 1),  θⱼ ~ Gamma(α, β),  yⱼ ~ Poisson(θⱼ tⱼ)
⟹  θⱼ | α, β, y ~ Gamma(α + yⱼ, β + tⱼ)

The rates are integrated out, so α and β alone are sampled.
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/pumps.csv"
COLUMNS = {"y": "failures", "time": "time"}


def build(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"pump": data.get("pump", data.index)}) as model:
        y = pm.Data("y", data["y"].astype(float), dims="pump")
        time = pm.Data("time", data["time"].astype(float), dims="pump")
        alpha = pm.Exponential("alpha", 1)
        beta = pm.Gamma("beta", 0.1, 1)
        theta = pm.Gamma("theta", alpha, beta, dims="pump")
        pm.Poisson("y_obs", theta * time, observed=y, dims="pump")
    return model


if __name__ == "__main__":
    run_script(__file__)
