"""Michelson's speed of light (km/s less 299,000), with the noise unknown.

σ² ~ InverseGamma(α, β),  μ ~ Normal(m, σ²/κ),  yᵢ ~ Normal(μ, σ²)
⟹  σ² | y ~ InverseGamma(α + n/2, β + Σ(y − ȳ)²/2 + κn(ȳ − m)² / 2(κ + n)),
    μ | σ², y ~ Normal((κm + nȳ) / (κ + n), σ² / (κ + n))
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/morley.csv"
COLUMNS = {"y": "speed"}


def build(
    data: pd.DataFrame, m: float = 0.0, kappa: float = 0.001, alpha: float = 1.0, beta: float = 1.0
) -> pm.Model:
    with pm.Model() as model:
        y = pm.Data("y", data["y"].astype(float))
        variance = pm.InverseGamma("variance", alpha, beta)
        mu = pm.Normal("mu", m, pm.math.sqrt(variance / kappa))
        pm.Normal("y_obs", mu, pm.math.sqrt(variance), observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
