"""The sparse regression finds the slopes that made its data."""

from pathlib import Path

import numpy as np
import pandas as pd
from conjugacy.models import sparse_regression

import conjugacy as cj


def test_the_slopes_that_matter_stand_out():
    data = pd.read_csv(Path(sparse_regression.__file__).parent / sparse_regression.DATA)
    pd.testing.assert_frame_equal(data, sparse_regression.simulate())
    model = sparse_regression.build(data)
    draws = cj.sample(model=model, random_seed=0, quiet=True)
    assert draws["posterior"].attrs["method"] == "local scales"
    slopes = draws["posterior"].dataset["slope"]
    truth = [sparse_regression.SLOPES.get(name, 0) for name in slopes["predictor"].values]
    assert (np.abs(slopes.values.mean((0, 1)) - truth) < 4 * slopes.values.std((0, 1))).all()
    [axes] = sparse_regression.report(data, model, draws)["slopes"].axes
    assert {label.get_text() for label in axes.get_yticklabels()[-3:]} == {"x04", "x11", "x17"}
