"""Who survived the Titanic: y, which is yes or no, on every other column.

yᵢ ~ Bernoulli(1 / (1 + exp(−α − xᵢᵀβ))),  α ~ Normal(0, (2 scale)²),  β ~ Normal(0, scale²)

There is no closed form. A fitted Normal proposes the coefficients, and the model's own density
accepts them, so nothing is approximated.
"""

from collections.abc import Sequence

import pandas as pd
import pymc as pm
from conjugacy.models._columns import design_matrix

from conjugacy.cli import run_script

DATA = "data/titanic.csv"
COLUMNS = {"y": "survived"}


def build(
    data: pd.DataFrame, scale: float = 2.5, predictors: str | Sequence[str] | None = None
) -> pm.Model:
    design = design_matrix(data, predictors, but=["y"])
    with pm.Model(coords={"predictor": design.columns}) as model:
        x = pm.Data("X", design.to_numpy(), dims=("row", "predictor"))
        y = pm.Data("y", data["y"].to_numpy(float), dims="row")
        intercept = pm.Normal("intercept", 0, 2 * scale)
        slope = pm.Normal("slope", 0, scale, dims="predictor")
        pm.Bernoulli("y_obs", logit_p=intercept + x @ slope, observed=y, dims="row")
    return model


if __name__ == "__main__":
    run_script(__file__)
