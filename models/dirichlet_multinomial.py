"""The shares of four eye colours among 592 students.

p ~ Dirichlet(α),  n ~ Multinomial(Σn, p)  ⟹  p | n ~ Dirichlet(α + n)

`y` is a category. A row stands for `count` cases, or for one if there is no such column.
"""

import numpy as np
import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/hair_eye_color.csv"
COLUMNS = {"y": "eye"}


def build(data: pd.DataFrame, alpha: float = 1.0) -> pm.Model:
    codes, categories = pd.factorize(data["y"], sort=True)
    with pm.Model(coords={"category": categories}) as model:
        p = pm.Dirichlet("p", np.full(len(categories), alpha), dims="category")
        if "count" in data:
            count = data["count"].to_numpy(float)
            table = count[:, None] * np.eye(len(categories))[codes]
            pm.Multinomial("counts", count, p, observed=pm.Data("table", table))
        else:
            pm.Categorical("y_obs", p, observed=pm.Data("y", codes))
    return model


if __name__ == "__main__":
    run_script(__file__)
