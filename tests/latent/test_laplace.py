"""Separation under a flat prior is an error, and nothing that only resembles it is."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from conjugacy.errors import ImproperError
from tests.latent.generalised import BINARY, COUNTS, GROUP, LINKS, OTHER, ROWS, X, linear
from tests.latent.helpers import sample_latent

LEVEL = GROUP == 3
ROWS_WITHOUT_EVENTS = {
    **{
        link: lambda eta, link=link: pm.Bernoulli("y", LINKS[link](eta), observed=BINARY * ~LEVEL)
        for link in ("invlogit", "invprobit", "cloglog")
    },
    "Poisson": lambda eta: pm.Poisson("y", pt.exp(eta), observed=COUNTS * ~LEVEL),
    "NegativeBinomial": lambda eta: pm.NegativeBinomial(
        "y", mu=pt.exp(eta), alpha=pm.Gamma("alpha", 3, 1), observed=COUNTS * ~LEVEL
    ),
}


def flat(x):
    return pm.Flat("a") + x @ pm.Flat("b", shape=x.shape[1])


@pytest.mark.parametrize("effects", [False, True])
@pytest.mark.parametrize("dummy", [LEVEL, ~LEVEL], ids=["own column", "reference level"])
@pytest.mark.parametrize("rows", ROWS_WITHOUT_EVENTS)
def test_a_level_with_no_events(rows, dummy, effects):
    with pm.Model() as model:
        eta = flat(np.c_[X, dummy])
        if effects:
            eta += pm.Normal("u", 0, pm.HalfNormal("spread", 1), shape=5)[OTHER]
        ROWS_WITHOUT_EVENTS[rows](eta)
    with pytest.raises(ImproperError, match=r"'b\[4\]'"):
        sample_latent(model)


@pytest.mark.parametrize("seed", range(8))
def test_complete_separation(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(50 * (1 + seed) ** 2, 4))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=flat(x), observed=1 * (x @ rng.normal(size=4) > 0.3))
    with pytest.raises(ImproperError, match="separate the outcomes"):
        sample_latent(model)


def test_a_plateau_far_below_the_summit():
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", pt.sigmoid(flat(X)), pt.exp(linear("c")), observed=COUNTS)
    with pytest.raises(ImproperError, match="does not vanish"):
        sample_latent(model)


def test_collinear_columns():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=flat(np.c_[X, X[:, 0]]), observed=BINARY)
    with pytest.raises(ImproperError, match="collinear"):
        sample_latent(model)


def test_a_summit_at_zero_is_no_separation():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=flat(np.r_[X, X]), observed=np.repeat([0, 1], ROWS))
    draws = sample_latent(model).posterior["b"]
    assert (abs(draws.mean(("chain", "draw"))) < 4 * draws.std(("chain", "draw")) / 1000**0.5).all()
