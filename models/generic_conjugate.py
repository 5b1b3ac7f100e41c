"""One conjugate prior for a built-in family and for our own, on the great discoveries.

p(x | η) = h(x) exp(η · t(x) − a(η)),  p(η | λ) ∝ exp(λ₁ · η − λ₂ a(η))
⟹  η | x has the same law, with λ₁ + Σt(x) and λ₂ + n

The Poisson has t(x) = x and h(x) = 1/x!. Making log x! a second statistic frees the variance from
the mean: that is the Conway–Maxwell–Poisson, whose a(η) has no closed form. Its second natural
parameter is −1 for a Poisson. The two models share the counts and nothing else.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import gammaln

import conjugacy as cj
from conjugacy.cli import run_script
from conjugacy.families import Poisson

DATA = "data/discoveries.csv"
COLUMNS = {"y": "discoveries"}

dispersed = cj.exponential_family(lambda x: (x, gammaln(x + 1)), support=range(500))


def build(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"statistic": ["x", "log x!"]}) as model:
        y = pm.Data("y", data["y"].astype(float))
        # Each prior is worth two earlier counts, 1 and 4.
        log_rate = cj.ConjugatePrior("log_rate", Poisson, lambda1=5.0, lambda2=2.0)
        cj.ExponentialFamily("poisson", Poisson, log_rate, observed=y)

        eta = cj.ConjugatePrior("eta", dispersed, [5.0, np.log(24)], 2.0, dims="statistic")
        cj.ExponentialFamily("dispersed", dispersed, eta, observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
