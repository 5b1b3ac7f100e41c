"""The mean and precision of the iris measurements: every numeric column.

Λ ~ Wishart(ν, V),  μ ~ Normal(0, (κΛ)⁻¹),  xᵢ ~ Normal(μ, Λ⁻¹)
⟹  Λ | x ~ Wishart(ν + n, (V⁻¹ + Σ(x − x̄)(x − x̄)ᵀ + κn x̄x̄ᵀ / (κ + n))⁻¹),
    μ | Λ, x ~ Normal(n x̄ / (κ + n), ((κ + n)Λ)⁻¹)
"""

import numpy as np
import pandas as pd
import pymc as pm
from pandas.api.types import is_numeric_dtype

from conjugacy.cli import run_script

DATA = "data/iris.csv"


def build(data: pd.DataFrame, kappa: float = 0.01) -> pm.Model:
    names = [name for name in data if is_numeric_dtype(data[name])]
    if not (d := len(names)):
        raise ValueError("there is no numeric column")
    with pm.Model(coords={"feature": names, "other": names}) as model:
        x = pm.Data("X", data[names].to_numpy(float), dims=("row", "feature"))
        precision = pm.Wishart("precision", nu=d + 2, V=np.eye(d), dims=("feature", "other"))
        mu = pm.MvNormal("mu", np.zeros(d), tau=kappa * precision, dims="feature")
        pm.MvNormal("x_obs", mu, tau=precision, observed=x, dims=("row", "feature"))
    return model


if __name__ == "__main__":
    run_script(__file__)
