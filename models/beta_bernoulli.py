"""The chance of surviving the Titanic.

p ~ Beta(α, β),  yᵢ ~ Bernoulli(p)  ⟹  p | y ~ Beta(α + Σy, β + n − Σy)
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/titanic.csv"
COLUMNS = {"y": "survived"}


def build(data: pd.DataFrame, alpha: float = 1.0, beta: float = 1.0) -> pm.Model:
    with pm.Model() as model:
        y = pm.Data("y", data["y"].astype(float))
        p = pm.Beta("p", alpha, beta)
        pm.Bernoulli("y_obs", p, observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
