"""Ammonia lost by a plant: y on every other numeric column.

σ² ~ InverseGamma(α, β),  w ~ Normal(0, σ²/κ),  y ~ Normal(Xw, σ²),  with a column of ones in X
⟹  w | σ², y ~ Normal(ŵ, σ²Λ⁻¹),  where Λ = κI + XᵀX and ŵ = Λ⁻¹Xᵀy,
    σ² | y ~ InverseGamma(α + n/2, β + (yᵀy − ŵᵀΛŵ)/2)
"""

from collections.abc import Sequence

import pandas as pd
import pymc as pm
from conjugacy.models._columns import numeric_columns

from conjugacy.cli import run_script

DATA = "data/stackloss.csv"
COLUMNS = {"y": "stack_loss"}


def build(
    data: pd.DataFrame,
    kappa: float = 0.001,
    alpha: float = 1.0,
    beta: float = 1.0,
    predictors: str | Sequence[str] | None = None,
) -> pm.Model:
    predictors = numeric_columns(data, predictors, "predictors", but=["y"])
    with pm.Model(coords={"predictor": predictors}) as model:
        x = pm.Data("X", data[predictors].to_numpy(float), dims=("row", "predictor"))
        y = pm.Data("y", data["y"].to_numpy(float), dims="row")
        variance = pm.InverseGamma("variance", alpha, beta)
        intercept = pm.Normal("intercept", 0, pm.math.sqrt(variance / kappa))
        slope = pm.Normal("slope", 0, pm.math.sqrt(variance / kappa), dims="predictor")
        pm.Normal("y_obs", intercept + x @ slope, pm.math.sqrt(variance), observed=y, dims="row")
    return model


if __name__ == "__main__":
    run_script(__file__)
