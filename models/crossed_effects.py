"""Six samples of penicillin, each assayed on the same 24 plates.

yᵢ ~ Normal(μ + u[plateᵢ] + v[sampleᵢ], σ²),  u ~ Normal(0, σᵤ²),  v ~ Normal(0, σᵥ²),
μ ~ Normal(0, (50 scale)²),  σ, σᵤ, σᵥ ~ HalfNormal(scale)

Given the three scales, μ, u and v are jointly Normal, so the scales alone are sampled.
"""

import pandas as pd
import pymc as pm

from conjugacy.cli import run_script

DATA = "data/penicillin.csv"
COLUMNS = {"y": "diameter", "plate": "plate", "sample": "sample"}


def build(data: pd.DataFrame, scale: float = 2.0) -> pm.Model:
    plate_codes, plates = pd.factorize(data["plate"], sort=True)
    sample_codes, samples = pd.factorize(data["sample"], sort=True)
    with pm.Model(coords={"plates": plates, "samples": samples}) as model:
        y = pm.Data("y", data["y"].astype(float))
        plate, sample = pm.Data("plate", plate_codes), pm.Data("sample", sample_codes)
        mu = pm.Normal("mu", 0, 50 * scale)
        sigma = pm.HalfNormal("sigma", scale)
        plate_sd = pm.HalfNormal("plate_sd", scale)
        sample_sd = pm.HalfNormal("sample_sd", scale)
        u = pm.Normal("u", 0, plate_sd, dims="plates")
        v = pm.Normal("v", 0, sample_sd, dims="samples")
        pm.Normal("y_obs", mu + u[plate] + v[sample], sigma, observed=y)
    return model


if __name__ == "__main__":
    run_script(__file__)
