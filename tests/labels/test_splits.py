"""Without a likelihood, splits and merges must leave draws of the prior as they are."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from conjugacy.algebra.expressions import Points
from conjugacy.graph.factorize import factorize
from conjugacy.graph.labels.mixtures import find_mixtures
from conjugacy.graph.labels.symmetry import find_symmetry
from conjugacy.inference.inputs import bind
from conjugacy.labels import likelihood_of
from conjugacy.labels.splits import SplitMerge
from conjugacy.labels.target import Parameters, Target
from conjugacy.labels.values import choose
from tests.labels.enumeration import COUNTS, Y
from tests.labels.priors.test_sticks import COUNT, WEIGHTS

DRAWS = 10_000


def normals(w):
    tau = pm.Gamma("tau", 3, 1.5, shape=COUNT)
    pm.NormalMixture("y", w, pm.Normal("mu", 0.5, tau=tau, shape=COUNT), tau=tau, observed=Y)


def one_scale(w):
    pm.NormalMixture("y", w, pm.Normal("mu", 0.5, 3, shape=COUNT), pm.HalfNormal("s"), observed=Y)


def binomials(w):
    pm.Mixture("y", w, pm.Binomial.dist(9, pm.Beta("p", 2, 3, shape=COUNT)), observed=COUNTS)


def smallest_p_value(weights, emissions):
    with pm.Model() as model:
        emissions(WEIGHTS[weights](1.3) if weights else pm.Dirichlet("w", np.full(COUNT, 0.4)))
    data, rng = bind(model).data, np.random.default_rng(0)
    [mixture] = find_mixtures(data)
    parameters = Parameters.of(factorize(data.graph), mixture)
    target = Target(parameters, likelihood_of(mixture), find_symmetry(mixture), {})
    fresh, values = {}, {}
    for name in target.names:
        for each in (fresh, values):
            each[name] = data.draw_forward(name, Points(data, each), DRAWS, rng)
    move, rate = SplitMerge.of(target, fresh), 0
    with np.errstate(all="ignore"):
        for _ in range(25):
            proposed, ratio = move.propose(values, len(Y), rng)
            taken = ratio > -rng.standard_exponential(DRAWS)
            values, rate = choose(taken, proposed, values), rate + taken.mean()
    assert rate > 3

    def features(each):
        heaviest = target.likelihood.weights_at(each, DRAWS)[0].argsort(0)
        arrays = [a for a in each.values() if a.ndim == 2]
        ranked = [np.take_along_axis(a, heaviest, 0) for a in arrays if len(a) == COUNT]
        return np.concatenate([*arrays, *ranked, *(np.ptp(a[-2:], axis=0)[None] for a in ranked)])

    return stats.ks_2samp(features(fresh), features(values), axis=1).pvalue.min()


@pytest.mark.parametrize(
    ("weights", "emissions"),
    [
        (None, normals),
        (None, one_scale),
        ("weights", binomials),
        ("Pitman-Yor", normals),
        ("a last stick unused", one_scale),
    ],
)
def test_the_prior_is_left_unchanged(weights, emissions):
    assert smallest_p_value(weights, emissions) > 1e-5  # of some thirty tests


def test_a_missing_jacobian_is_caught(monkeypatch):
    log_split = SplitMerge._log_split
    monkeypatch.setattr(SplitMerge, "_log_split", lambda *a: log_split(*a) - a[2].sum(0) / 2)
    assert smallest_p_value(None, normals) < 1e-10
