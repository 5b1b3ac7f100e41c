"""Recognise the PyMC model inside a Bambi model, whose intercept is not the formula's."""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

BAMBI_ROWS = "__obs__"  # the dimension that Bambi gives to every model


def centred_by_bambi(model: pm.Model) -> bool:
    """Whether the model has Bambi's rows, and a design matrix whose columns sum to zero."""
    if not (rows := len(model.coords.get(BAMBI_ROWS) or ())):
        return False
    constants = (v.data for v in ancestors(model.observed_RVs) if isinstance(v, Constant))
    matrices = (x for x in constants if np.ndim(x) == 2 and len(x) == rows and x.any())
    return any(np.all(np.abs(x.sum(0)) <= 1e-5 * np.abs(x).sum(0)) for x in matrices)
