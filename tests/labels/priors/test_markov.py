"""Hidden Markov chains against a sum over every path of a few steps."""

import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc_extras import DiscreteMarkovChain
from scipy import stats
from scipy.special import logsumexp, softmax

import conjugacy as cj
from conjugacy.labels import population
from conjugacy.labels.priors import markov
from tests.labels.enumeration import (
    COUNTS,
    Y,
    dirichlet_labels,
    enumerate_labels,
    evidence_error,
    grid,
    largest_error,
    normal_grid,
)


@pytest.fixture(autouse=True)
def gibbs_alone(monkeypatch):
    """The moves with the labels summed out would hide much of a fault in label Gibbs."""
    monkeypatch.setattr(population, "MAX_FITTED_DIMENSION", 0)


def paths(concentration, start, chains=1):
    """The log probability of the states, with the transition matrix integrated out."""

    def log_prior(z):
        z = z.reshape(chains, -1)
        rows = [dirichlet_labels(a)(z[:, 1:][z[:, :-1] == k]) for k, a in enumerate(concentration)]
        return np.log(start)[z[:, 0]].sum() + sum(rows)

    return log_prior


def chain(concentration, start, shape):
    moves = pm.Dirichlet("moves", concentration)
    return DiscreteMarkovChain("z", P=moves, init_dist=pm.Categorical.dist(start), shape=shape)


def exchangeable(law=stats.norm):
    sticky, start = 0.7 + 2 * np.eye(3), np.full(3, 1 / 3)
    with pm.Model() as model:
        own = pm.Deterministic("own", pm.Normal("mu", 0.5, 2, shape=3)[chain(sticky, start, 5)])
        (pm.Normal if law is stats.norm else pm.Cauchy)("y", own, 0.7, observed=Y)
    return model, enumerate_labels([normal_grid(0.5, 2, 0.7, law)] * 3, paths(sticky, start))


def two_chains_of_counts():
    a, start, rates = np.array([[3.0, 1], [2, 1.5]]), [0.2, 0.8], np.linspace(0.002, 40, 10_000)
    with pm.Model() as model:
        own = pm.Deterministic("own", pm.Gamma("rate", 2, [1.0, 0.5])[chain(a, start, (2, 3))])
        pm.Poisson("y", own, observed=COUNTS.reshape(2, 3))
    scores = stats.poisson.logpmf(COUNTS[:, None], rates)
    grids = [grid(stats.gamma.logpdf(rates, 2, scale=s), scores, rates) for s in (1, 2)]
    return model, enumerate_labels(grids, paths(a, start, chains=2))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(exchangeable, marks=pytest.mark.long),
        two_chains_of_counts,
        pytest.param(partial(exchangeable, stats.cauchy), marks=pytest.mark.long),
    ],
)
def test_draws_and_evidence_match_enumeration(case):
    error, posterior, evidence = largest_error(case)
    assert error < 4.5 and evidence_error(posterior, evidence) < 4.5
    assert posterior.attrs["relabelled"] == (case is not two_chains_of_counts)


def test_enumeration_catches_transitions_counted_backwards(monkeypatch):
    given = markov.Markov._given

    def transposed(self, shares, counts):
        blocks = counts.reshape(-1, 2, 2, counts.shape[-1])
        return given(self, shares, 3 * blocks.swapaxes(1, 2).reshape(counts.shape))

    monkeypatch.setattr(markov.Markov, "_given", transposed)
    assert largest_error(two_chains_of_counts, 4000)[0] > 6


def known_chain(moves, y, means):
    with pm.Model() as model:
        start = pm.Categorical.dist([0.6, 0.4])
        z = DiscreteMarkovChain("z", P=moves, init_dist=start, shape=len(y))
        pm.Normal("y", pt.as_tensor(means)[z], 1, observed=pm.Data("rows", y))
    every = np.array(list(product(range(2), repeat=len(y))))
    with np.errstate(divide="ignore"):
        logs = np.log([0.6, 0.4])[every[:, 0]] + np.log(moves)[every[:, :-1], every[:, 1:]].sum(1)
    return model, every, logs + stats.norm.logpdf(y, means[every]).sum(1)


@pytest.mark.parametrize(
    ("moves", "y", "means"),
    [
        ([[0.8, 0.2], [0.35, 0.65]], Y, [-1.0, 2.0]),
        ([[0.9, 0.1], [0.0, 1.0]], [60.0, 0.0, 0.0, 29.9, 60.0], [0.0, 60.0]),
    ],
    ids=["plain", "a state that is 1,800 nats behind and then wins"],
)
def test_memberships_are_the_smoothed_states(moves, y, means):
    model, every, logs = known_chain(np.array(moves), np.array(y), np.array(means))
    idata = cj.sample(100, model=model, random_seed=0, quiet=True)
    assert idata["posterior"].attrs["log_evidence"] == pytest.approx(logsumexp(logs))
    np.testing.assert_allclose(cj.memberships(idata, model)[:, 1], softmax(logs) @ every, atol=1e-9)
    assert cj.predictive_logpdf(idata, model).sum() == pytest.approx(logsumexp(logs))
    _, every, logs = known_chain(np.array(moves), np.array(y[:3]), np.array(means))
    shorter = cj.memberships(idata, model, {"rows": y[:3]})
    np.testing.assert_allclose(shorter[:, 1], softmax(logs) @ every, atol=1e-9)


def test_a_long_chain_is_recovered_and_passes_the_check():
    rng, moves, z = np.random.default_rng(0), np.array([[0.9, 0.1], [0.3, 0.7]]), [0]
    for _ in range(599):
        z.append(rng.choice(2, p=moves[z[-1]]))
    with pm.Model() as model:
        states = chain(np.ones((2, 2)), [0.5, 0.5], len(z))
        y = rng.normal(3.0 * np.array(z))
        pm.Normal("y", pm.Normal("mu", 1, 5, shape=2)[states], pm.HalfNormal("s", 2), observed=y)
    idata = cj.sample(500, model=model, random_seed=0, quiet=True)
    found = idata["posterior"]["moves"]
    assert (abs(found.mean(("chain", "draw")) - moves) < 4 * found.std(("chain", "draw"))).all()
    assert cj.check(idata, model).passed


def test_chains_of_higher_order_take_another_route():
    with pm.Model() as model:
        moves, start = pm.Dirichlet("moves", np.ones((2, 2, 2))), pm.Categorical.dist([0.5, 0.5])
        z = DiscreteMarkovChain("z", P=moves, init_dist=start, n_lags=2, shape=len(Y))
        pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=Y)
    assert cj.explain(model).method != "mixture"


@pytest.mark.long
def test_pymc_extras_is_never_imported():
    code = "import sys, conjugacy.routes.mixtures.sampling; assert 'pymc_extras' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
