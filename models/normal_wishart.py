"""The mean and precision of the iris measurements: every numeric column.

Λ ~ Wishart(ν, V),  μ ~ Normal(0, (κΛ)⁻¹),  xᵢ ~ Normal(μ, Λ⁻¹),  with ν = d + 2 and V = I
⟹  Λ | x ~ Wishart(ν + n, (V⁻¹ + Σ(x − x̄)(x − x̄)ᵀ + κn x̄x̄ᵀ / (κ + n))⁻¹),
    μ | Λ, x ~ Normal(n x̄ / (κ + n), ((κ + n)Λ)⁻¹)
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pymc as pm
from conjugacy.models._columns import numeric_columns

from conjugacy.cli import run_script

DATA = "data/iris.csv"
SETTINGS = {"features": "sepal_length,sepal_width,petal_length,petal_width"}


def build(
    data: pd.DataFrame, kappa: float = 0.01, features: str | Sequence[str] | None = None
) -> pm.Model:
    d = len(names := numeric_columns(data, features, "features"))
    with pm.Model(coords={"feature": names, "other": names}) as model:
        x = pm.Data("X", data[names].to_numpy(float), dims=("row", "feature"))
        precision = pm.Wishart("precision", nu=d + 2, V=np.eye(d), dims=("feature", "other"))
        mu = pm.MvNormal("mu", np.zeros(d), tau=kappa * precision, dims="feature")
        pm.MvNormal("x_obs", mu, tau=precision, observed=x, dims=("row", "feature"))
    return model


if __name__ == "__main__":
    run_script(__file__)
