"""The yearly rate of great discoveries, 1860 to 1959.

λ ~ Gamma(α, β),  yᵢ ~ Poisson(λ)  ⟹  λ | y ~ Gamma(α + Σy, β + n)
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/discoveries.csv"
COLUMNS = {"y": "discoveries"}


def build(data: pd.DataFrame, alpha: float = 1.0, beta: float = 0.1) -> pm.Model:
    with pm.Model() as model:
        y = pm.Data("y", data["y"].astype(float))
        rate = pm.Gamma("rate", alpha, beta)
        pm.Poisson("y_obs", rate, observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
