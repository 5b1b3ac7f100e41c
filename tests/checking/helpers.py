"""Draws made without the package, right and wrong."""

import numpy as np
import xarray as xr
from scipy import signal, special


def tree(**arrays):
    """From arrays (chains, draws, ...)."""
    variables = {
        name: (("chain", "draw", *(f"{name}_{i}" for i in range(np.ndim(x) - 2))), x)
        for name, x in arrays.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def arrays_of(idata):
    return {name: x.values.copy() for name, x in idata["posterior"].data_vars.items()}


def normals(rng, shape, rho=0.0):
    """Stationary standard normals, autoregressive along axis 1."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


def through(law, scores):
    return law.ppf(special.ndtr(scores))


def failed_tests(report):
    failed = report.tests[~report.tests["passed"]]
    return set(zip(failed["variable"], failed["test"], strict=True))
