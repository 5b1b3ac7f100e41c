"""Michelson's speed of light (km/s less 299,000), with the noise given.

μ ~ Normal(m, s²),  yᵢ ~ Normal(μ, σ²)
⟹  μ | y ~ Normal((m/s² + Σy/σ²) / τ, 1/τ),  where τ = 1/s² + n/σ²
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/morley.csv"
COLUMNS = {"y": "speed"}
SETTINGS = {"sigma": 80.0}  # of his measurements; other data have their own


def build(data: pd.DataFrame, sigma: float, m: float = 0.0, s: float = 1000.0) -> pm.Model:
    with pm.Model() as model:
        y = pm.Data("y", data["y"].astype(float))
        mu = pm.Normal("mu", m, s)
        pm.Normal("y_obs", mu, sigma, observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
