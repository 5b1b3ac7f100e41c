"""The effect of coaching in eight schools, each measured with a known error.

μ ~ Normal(0, scale²),  τ ~ HalfCauchy(scale),  θⱼ ~ Normal(μ, τ²),  yⱼ ~ Normal(θⱼ, seⱼ²)

Given τ the rest is jointly Normal, so τ alone is sampled. Writing θ = μ + τz is for NUTS's sake.
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/eight_schools.csv"
COLUMNS = {"y": "effect", "se": "se"}


def build(data: pd.DataFrame, scale: float = 5.0) -> pm.Model:
    with pm.Model(coords={"school": data.get("school", data.index)}) as model:
        y = pm.Data("y", data["y"].astype(float), dims="school")
        se = pm.Data("se", data["se"].astype(float), dims="school")
        mu = pm.Normal("mu", 0, scale)
        tau = pm.HalfCauchy("tau", scale)
        z = pm.Normal("z", dims="school")
        theta = pm.Deterministic("theta", mu + tau * z, dims="school")
        pm.Normal("y_obs", theta, se, observed=y, dims="school")
    return model


if __name__ == "__main__":
    run_script(__file__)
