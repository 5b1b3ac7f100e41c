"""The year in which British coal-mining disasters became rarer.

s ~ DiscreteUniform,  λ₁, λ₂ ~ Gamma(α, β),  yₜ ~ Poisson(λ₁ if t ≤ s else λ₂)

Given s both rates are Gamma, so every year is enumerated and the draws are independent.
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/coal_disasters.csv"
COLUMNS = {"y": "disasters", "year": "year"}


def build(data: pd.DataFrame, alpha: float = 1.0, beta: float = 0.5) -> pm.Model:
    with pm.Model() as model:
        y = pm.Data("y", data["y"].astype(float))
        year = pm.Data("year", data["year"].astype(float))
        change = pm.DiscreteUniform("change", data["year"].min(), data["year"].max())
        early = pm.Gamma("early", alpha, beta)
        late = pm.Gamma("late", alpha, beta)
        pm.Poisson("y_obs", pm.math.switch(year <= change, early, late), observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
