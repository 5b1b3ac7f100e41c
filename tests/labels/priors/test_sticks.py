"""Stick-breaking mixtures against a sum over every labelling of a few rows."""

from functools import cache, partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy.graph.labels.mixtures import find_mixtures
from conjugacy.inference.inputs import bind
from conjugacy.labels.priors import sticks
from tests.labels.enumeration import MEANS, Y, enumerate_labels, evidence_error, grid, largest_error

COUNT = 4


def broken(v):
    return v * pt.concatenate([[1], pt.cumprod(1 - v)[:-1]])


WEIGHTS = {
    "weights": lambda b: pm.StickBreakingWeights("w", b, COUNT - 1),
    "rest": lambda b: broken(pt.concatenate([pm.Beta("v", 1, b, shape=COUNT - 1), [1]])),
    "a last stick unused": lambda b: broken(pm.Beta("v", 1, b, shape=COUNT)[-1].set(1)),
    "normalised": lambda b: (w := broken(pm.Beta("v", 1, b, shape=COUNT))) / w.sum(),
    "Pitman-Yor": lambda b: (w := broken(pm.Beta("v", 0.7, b + 0.3 * np.arange(COUNT)))) / w.sum(),
    "dropped": lambda b: broken(pm.Beta("v", 1, b / 6, shape=COUNT)),
}


def prior_of_labels(kind):
    """From a million draws of the weights, whose error is far below the sampler's."""
    rng = np.random.default_rng(0)
    b = rng.gamma(3, 0.5, 1_000_000) / (6 if kind == "dropped" else 1)
    discount = 0.3 * (kind == "Pitman-Yor")
    left = rng.beta(b + discount * np.arange(COUNT)[:, None], 1 - discount)
    left[-1] *= kind in ("normalised", "Pitman-Yor", "dropped")
    weights = (1 - left) * np.r_[np.ones((1, len(b))), left.cumprod(0)[:-1]]
    weights = weights[:, left.prod(0) < 1e-5] if kind == "dropped" else weights / weights.sum(0)
    logs = np.log(weights + 1e-300)
    moment = cache(lambda counts: np.log(np.exp(counts @ logs).mean()))
    return lambda z: moment(tuple(np.bincount(z, minlength=COUNT)))


@cache
def case(kind, centres=0.5):
    mu, sigma = (a.ravel() for a in np.meshgrid(MEANS[::3], np.geomspace(0.05, 20, 100)))
    with pm.Model() as model:
        z = pm.Categorical("z", WEIGHTS[kind](pm.Gamma("alpha", 3, 2)), shape=len(Y))
        means, tau = pm.Normal("mu", centres, 2, shape=COUNT), pm.Gamma("tau", 3, 1, shape=COUNT)
        pm.Normal("y", pm.Deterministic("own", means[z]), tau=tau[z], observed=Y)
    scales = stats.gamma.logpdf(sigma**-2, 3) - 2 * np.log(sigma)
    scores = stats.norm.logpdf(Y[:, None], mu, sigma)
    grids = [
        grid(scales + stats.norm.logpdf(mu, c, 2), scores, mu) for c in np.resize(centres, COUNT)
    ]
    return model, enumerate_labels(grids, prior_of_labels(kind))


@pytest.mark.parametrize(
    "kind",
    [
        k if k in ("weights", "normalised") else pytest.param(k, marks=pytest.mark.long)
        for k in WEIGHTS
    ],
)
def test_draws_match_enumeration(kind):
    error, posterior, evidence = largest_error(partial(case, kind))
    assert error < 4.5
    if kind == "dropped":
        assert "log_evidence" not in posterior.attrs
    else:
        assert evidence_error(posterior, evidence) < 4.5


@pytest.mark.long
def test_components_with_priors_of_their_own_are_not_swapped_freely():
    assert largest_error(partial(case, "weights", (-1.0, 2.0, 0.0, 1.0)))[0] < 4.5


def test_enumeration_catches_swaps_that_ignore_the_order(monkeypatch):
    swap = sticks._swap_components
    monkeypatch.setattr(
        sticks, "_swap_components", lambda n, a, b, *rest: swap(n, a, b + 20, *rest)
    )
    assert largest_error(partial(case, "weights"), 1000)[0] > 6


def sticks_of(weights, other_use=False):
    with pm.Model() as model:
        w = weights(pm.Gamma("alpha", 3, 2))
        pm.NormalMixture("y", w, pm.Normal("mu", 0.5, 2, shape=COUNT), 1, observed=Y)
        if other_use:
            pm.Binomial("also", 10, w[0], observed=3)
    return find_mixtures(bind(model).data)[0].sticks, model


@pytest.mark.parametrize("kind", WEIGHTS)
def test_each_spelling_is_recognised(kind):
    found, model = sticks_of(WEIGHTS[kind])
    assert found.ending == {"a last stick unused": "rest", "Pitman-Yor": "normalised"}.get(
        kind, kind
    )
    assert "stick-breaking" in cj.explain(model).headline


@pytest.mark.parametrize(
    "weights",
    [
        lambda b: WEIGHTS["normalised"](b)[::-1],
        lambda b: (v := pm.Beta("v", 1, b, shape=COUNT)) / v.sum(),
        lambda b: (w := broken(pt.minimum(pm.Beta("v", 1, b, shape=COUNT), 0.9))) / w.sum(),
    ],
    ids=["reversed", "no product", "capped"],
)
def test_other_functions_of_beta_variables_are_no_sticks(weights):
    assert sticks_of(weights)[0] is None


def test_sticks_that_something_else_reads_are_not_integrated_out():
    assert sticks_of(WEIGHTS["weights"], other_use=True)[0] is None
