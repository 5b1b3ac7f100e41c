"""A leaf's point mass is kept, or the model is refused, when PyMC does the sampling."""

import numpy as np
import pymc as pm
import pytest

import conjugacy as cj


def test_a_censored_leaf_keeps_its_point_mass_beside_a_remainder_for_pymc():
    with pm.Model():
        centres = pm.StudentT("centres", nu=4, shape=80)
        pm.Potential("pull", -((centres**2).sum() ** 0.75))
        pm.Censored("reading", pm.Normal.dist(centres[0], 1), lower=0, upper=None)
        result = cj.sample(1000, tune=300, chains=2, cores=1, random_seed=0, quiet=True)
    assert result.posterior.attrs["method"] == "reduced model"
    # The model is symmetric about the bound.
    assert float((result.posterior["reading"] == 0).mean()) == pytest.approx(0.5, abs=0.05)


def test_a_censored_leaf_that_cannot_be_drawn_last_is_refused():
    with pm.Model():
        centre, spread = pm.Normal("centre", 0, 3), pm.Normal("spread", 1, 1)
        pm.Normal("y", centre, 1, observed=np.array([1.5, 2.5]))
        pm.Censored("reading", pm.Normal.dist(centre, spread), lower=2, upper=None)
        with pytest.raises(cj.NotConjugateError, match="lose the point mass of 'reading'"):
            cj.sample(100, random_seed=0, quiet=True)
