"""Under a likelihood that says nothing, the evidence is the prior's mass: 1, or withheld."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj
from tests.oracle import OLD_PYMC


def lkj(sd_dist, n=2):
    return pm.LKJCholeskyCov("x", n=n, eta=2.5, sd_dist=sd_dist, compute_corr=False)


NORMALISED = {
    "dirichlet": lambda: pm.Dirichlet("x", [2.0, 3, 4]),
    "wishart": lambda: pm.Wishart("x", 5, np.array([[1, 0.3], [0.3, 2]])),
    "inverse wishart": lambda: cj.InverseWishart("x", 5, np.array([[1, 0.3], [0.3, 2]])),
    "lkj": lambda: lkj(pm.Gamma.dist(3, 2, shape=2)),
    "lkj of three": lambda: lkj(pm.Gamma.dist(3, 2, shape=3), 3),
    "correlation": lambda: pm.LKJCorr("x", n=3, eta=2.5),
    "zero sum": lambda: pm.ZeroSumNormal("x", 1.5, shape=3),
    "truncated": lambda: pm.Truncated("x", pm.Gamma.dist(2, 1), upper=2.5),
    "triangular": lambda: pm.Triangular("x", 1, 4, 2),
    "sticks": lambda: pm.StickBreakingWeights("x", alpha=2.0, K=2),
    "no transform": lambda: pm.Gamma("x", 6, 2, default_transform=None),
}
NOT_KNOWN = {
    "lkj on signed scales": lambda: lkj(pm.Normal.dist(1, 1, shape=2)),
    "walk from a flat start": lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=1),
    "intrinsic": lambda: pm.ICAR("x", np.array([[0, 1], [1, 0]])),
    "custom": lambda: pm.CustomDist("x", logp=lambda x: -(x**2)),
    "ordered": lambda: pm.Normal("x", [0, 1], transform=pm.distributions.transforms.ordered),
}
if OLD_PYMC:  # whose LKJ densities have a wrong constant
    NOT_KNOWN |= {name: NORMALISED.pop(name) for name in ("lkj", "lkj of three", "correlation")}


def attributes(prior, weight):
    with pm.Model() as model:
        total = prior().sum()
        pm.Normal("y", pm.Normal("b") + weight * total + 0 * pm.math.sin(total), 1, observed=0.5)
    return cj.sample(model=model, random_seed=0)["posterior"].attrs


@pytest.mark.parametrize("name", NORMALISED)
def test_a_normalised_prior_has_mass_one(name):
    attrs = attributes(NORMALISED[name], 0)
    expected = stats.norm(0, np.sqrt(2)).logpdf(0.5)
    assert abs(attrs["log_evidence"] - expected) < 5 * attrs["log_evidence_error"]


@pytest.mark.parametrize("name", NOT_KNOWN)
def test_any_other_has_no_evidence(name):
    attrs = attributes(NOT_KNOWN[name], 1)
    assert attrs["method"] == "collapsed" and "log_evidence" not in attrs


def test_a_bound_that_moves_with_a_parent_keeps_that_parent():
    above = pm.distributions.transforms.Interval(bounds_fn=lambda rng, size, mu, sd: (mu, None))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", pm.Normal("mu"), 1, transform=above), 1, observed=1.0)
    assert cj.explain(model).plan.remainder == ("mu", "x")
