"""Local scales: the moves against known moments, and the proof that elements are apart.

The posteriors are small, so their moments come from importance sampling of the prior, in NumPy.
"""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import conjugacy as cj
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.latent.local import draws, moves, trend, wide
from conjugacy.latent.local.rows import OwnedRows
from conjugacy.latent.local.scan import Scan
from conjugacy.latent.local.target import LocalTarget
from conjugacy.latent.target import Target
from conjugacy.numerics.diagnostics import rhat_and_ess
from conjugacy.numerics.lanes import LANES
from conjugacy.routes.interface import Declined, Request
from conjugacy.routes.latent.local import LocalScalesRoute
from conjugacy.routes.problem import Problem

P, PRIOR_DRAWS, ERRORS = 8, 400_000, 4.5
_rng = np.random.default_rng(0)
X = _rng.normal(size=(6, P)) + 0.5 * _rng.normal(size=(6, 1))
Y = 1.5 * X[:, 0] + _rng.normal(size=6)
GROUP = np.repeat(np.arange(P), 2)
BY_GROUP = _rng.normal(0.5, np.exp(np.linspace(-1, 1, P))[GROUP])
ANSWERS = _rng.random((2, P)) < [[0.9], [0.2]]


def half_cauchy(rng, *shape):
    return np.abs(rng.standard_cauchy((PRIOR_DRAWS, *shape)))


def horseshoe(spelling, rows):
    """A model, and a function that gives draws of its prior with their log likelihoods."""
    with pm.Model() as model:
        tau = pm.HalfNormal("tau", 0.5)
        if spelling == "auxiliary":
            rate = 1 / pm.InverseGamma("nu", 0.5, 1, shape=P)
            local = pt.sqrt(pm.InverseGamma("variance", 0.5, rate))
        else:
            local = pm.HalfCauchy("local", 1, shape=P)
        scale = tau * local
        if spelling == "regularised":
            scale = scale / pt.sqrt(1 + scale**2 / 4)
        if spelling in ("centred", "auxiliary"):
            beta = pm.Normal("beta", 0, scale)
        else:
            beta = scale * pm.Normal("raw", shape=P)
        if rows == "normal":
            pm.Normal("y", X @ beta, 1.5, observed=Y)
        else:
            pm.Bernoulli("y", logit_p=X @ beta, observed=Y > 0)
        pm.Deterministic("watch", pt.concatenate([pt.log(tau)[None], pt.log(local), pt.tanh(beta)]))

    def prior(rng):
        tau, local = np.abs(rng.normal(0, 0.5, (PRIOR_DRAWS, 1))), half_cauchy(rng, P)
        scale = tau * local
        if spelling == "regularised":
            scale = scale / np.sqrt(1 + scale**2 / 4)
        eta = (beta := scale * rng.normal(size=scale.shape)) @ X.T
        terms = -np.square((Y - eta) / 1.5) / 2
        if rows != "normal":
            terms = special.log_expit(np.sign(Y) * eta)
        return np.hstack([np.log(tau), np.log(local), np.tanh(beta)]), terms.sum(1)

    return model, prior


def noise_by_group(rows):
    with pm.Model() as model:
        spread, mean = pm.HalfNormal("spread", 0.7), pm.Normal("mean", 0.2, 1)
        sigma = pm.LogNormal("sigma", pm.Normal("level", 0.1, 0.4), spread, shape=P)
        if rows == "normal":
            pm.Normal("y", mean, sigma[GROUP], observed=BY_GROUP)
        else:
            pm.StudentT("y", 8, mean, sigma=sigma[GROUP], observed=BY_GROUP)
        pm.Deterministic("watch", pt.concatenate([pt.stack([spread, mean]), pt.log(sigma)]))

    def prior(rng):
        spread, mean, level = rng.normal([0, 0.2, 0.1], [0.7, 1, 0.4], (PRIOR_DRAWS, 3)).T[
            ..., None
        ]
        logs = level + spread * rng.normal(size=(PRIOR_DRAWS, P))
        squares = np.square((BY_GROUP - mean) / np.exp(logs[:, GROUP]))
        terms = -squares / 2 if rows == "normal" else -4.5 * np.log1p(squares / 8)
        return np.hstack([abs(spread), mean, logs]), terms.sum(1) - 2 * logs.sum(1)

    return model, prior


def item_slopes():
    with pm.Model() as model:
        ability, slope = pm.Normal("ability", shape=(2, 1)), pm.LogNormal("slope", 0, 0.8, shape=P)
        pm.Bernoulli("y", logit_p=slope * ability + 0.3, observed=ANSWERS)
        pm.Deterministic("watch", pt.concatenate([ability[:, 0], pt.log(slope)]))

    def prior(rng):
        ability, logs = rng.normal(size=(PRIOR_DRAWS, 2)), rng.normal(0, 0.8, (PRIOR_DRAWS, P))
        eta = np.exp(logs)[:, None] * ability[..., None] + 0.3
        return np.hstack([ability, logs]), special.log_expit((2 * ANSWERS - 1) * eta).sum((1, 2))

    return model, prior


CASES = {
    "plain": lambda: horseshoe("plain", "normal"),
    "centred": lambda: horseshoe("centred", "normal"),
    "auxiliary": lambda: horseshoe("auxiliary", "normal"),
    "logistic": lambda: horseshoe("regularised", "logistic"),
    "noise": lambda: noise_by_group("normal"),
    "robust noise": lambda: noise_by_group("t"),
    "slopes": item_slopes,
}


def proposed(model):
    return LocalScalesRoute.propose(Problem.of(Binding(ModelGraph(model))))


def sampled(model, seed=0, length=1000):
    return proposed(model).sample(Request(length, 4, 1, np.random.default_rng(seed), budget=1.0))


def with_squares(values, centre):
    return np.concatenate([values, np.square(values - centre)], -1)


@cache
def reference(case):
    """The centre of the watched values, and their first two moments with standard errors."""
    values, log_weights = CASES[case]()[1](np.random.default_rng(1))
    weights = special.softmax(log_weights)
    moments = with_squares(values, centre := weights @ values)
    mean = weights @ moments
    return centre, mean, np.sqrt(np.square(weights) @ np.square(moments - mean))


def largest_error(case, seed=0):
    """In standard errors."""
    centre, mean, error = reference(case)
    moments = with_squares(sampled(CASES[case]()[0], seed)["posterior"]["watch"].values, centre)
    ours = moments.std((0, 1)) / np.sqrt(rhat_and_ess(moments)[1])
    return (np.abs(moments.mean((0, 1)) - mean) / np.hypot(ours, error)).max()


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.long) for s in range(1, 6))]
)
@pytest.mark.parametrize("case", CASES)
def test_draws_have_the_posterior_moments(case, seed):
    assert largest_error(case, seed) < ERRORS


def altered(owner, name, change):
    original = getattr(owner, name)
    return owner, name, lambda *arguments: change(original(*arguments))


def _lopsided_shift(self, walkers, adapt):
    points = walkers.points.copy()
    points[:, self.coordinates] += np.abs(walkers.rng.normal(0, 0.3, (walkers.count, 1)))
    return walkers.offer(points, walkers.log_density(points), np.zeros(1)).mean()


BUGS = {
    "no proposal ratio": ("plain", altered(trend.Trend, "offers", lambda r: (r[0], 0.7 * r[1]))),
    "wrong Jacobian": ("noise", altered(trend.Trend, "carry", lambda r: (r[0], 1.25 * r[1]))),
    "no correction": ("logistic", altered(moves, "log_rows", lambda r: 0.7 * r)),
    "rows half counted": ("robust noise", altered(OwnedRows, "__call__", lambda r: r / 2)),
    "lopsided shift": ("slopes", (moves.Shift, "__call__", _lopsided_shift)),
    "tempered ride": ("plain", altered(moves.Ride, "_tried", lambda r: (r[0], r[1] / 4))),
    "stale scan": ("logistic", altered(Scan, "__call__", lambda r: (0 * r[0], r[1]))),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_moments_show_a_planted_bug(bug, monkeypatch):
    case, patch = BUGS[bug]
    monkeypatch.setattr(*patch)
    monkeypatch.setattr(draws, "MOST_PASSES", draws.LEAST_PASSES)
    monkeypatch.setattr(moves, "COLLECTIVE", 0)
    assert largest_error(case) > ERRORS


@pytest.mark.parametrize("case", ["plain", "logistic"])
def test_shifts_and_the_space_of_the_rows_keep_the_posterior(case, monkeypatch):
    monkeypatch.setattr(wide, "LEAST_OPERATIONS", 0)
    monkeypatch.setattr(wide, "BLAS_SHARE", 0)
    monkeypatch.setattr(moves, "COLLECTIVE", 0)
    assert largest_error(case) < ERRORS


def target_of(model):
    route = proposed(model)
    return LocalTarget(route.structure, route.problem.data, {}, route.candidates)


@pytest.mark.parametrize("case", ["plain", "centred"])
def test_factors_in_the_space_of_the_rows_are_those_of_the_surrogate(case, monkeypatch):
    monkeypatch.setattr(wide, "LEAST_OPERATIONS", 0)
    target, rng = target_of(CASES[case]()[0]), np.random.default_rng(0)
    target.set_sites([[]])
    given = target.given(rng.normal(size=(LANES, 1)))
    ours, sparse = target.factorise(given), Target.factorise(target, given)
    assert isinstance(ours, wide.RowFactors)
    u, gradient = rng.normal(size=(2, P, LANES))
    np.testing.assert_allclose(ours.log_det, sparse.log_det)
    np.testing.assert_allclose(ours.squares, sparse.squares)
    np.testing.assert_allclose(ours.whiten(ours.colour(u)), u)
    np.testing.assert_allclose(ours.colour(ours.pull_back(u)), sparse.colour(sparse.pull_back(u)))
    moved = ours.colour(u) - ours.colour(0 * u)
    np.testing.assert_allclose((moved * gradient).sum(0), (u * ours.pull_back(gradient)).sum(0))


def scaled_by(function):
    with pm.Model() as model:
        local = pm.HalfNormal("local", 1, shape=P)
        pm.Normal("y", X @ (function(local) * pm.Normal("raw", shape=P)), 1, observed=Y)
    return model


@pytest.mark.parametrize(
    ("function", "is_local"),
    [
        (lambda s: pt.sqrt(s[::-1] + s[::-1] ** 2), True),
        (lambda s: s[np.arange(P) // 2], True),
        (lambda s: s / s.sum(), False),
        (lambda s: s * s[::-1], False),
        (lambda s: pt.sqrt(s + s[0]), False),
        (lambda s: pt.sqrt(pt.cumsum(s)), False),
        (lambda s: s / s.max(), False),
    ],
)
def test_only_elements_that_share_no_term_are_local(function, is_local):
    assert bool(target_of(scaled_by(function)).locals) == is_local


def test_a_potential_can_tie_the_elements_together():
    with scaled_by(lambda s: s) as model:
        pm.Potential("budget", -pt.exp(model["local"].sum() / 4))
    assert sampled(model) == Declined("the elements of local cannot be moved apart")


def test_a_run_that_does_not_mix_gives_way(monkeypatch):
    monkeypatch.setattr(trend, "SCALE", 1e-4)
    monkeypatch.setattr(moves.Shift, "__call__", lambda *_: 0.0)
    monkeypatch.setattr(draws, "LEAST_PASSES", 0)
    assert "mixed poorly" in sampled(CASES["plain"]()[0]).reason


@pytest.mark.parametrize("offset", [0, 1e4, 1e9])
def test_noise_by_group_is_right_or_refused_far_from_zero(offset):
    y = np.random.default_rng(0).normal(0, np.arange(1, P + 1), (6, P))
    with pm.Model() as model:
        sigma = pm.Gamma("sigma", 3, 1, shape=P)
        pm.Normal("y", pm.Flat("mu", shape=P), sigma, observed=y + offset)
    if isinstance(tree := sampled(model), Declined):
        assert offset > 1e6
        return
    grid = np.linspace(0.02, 40, 4000)[:, None]
    density = stats.gamma.pdf(grid, 3) * grid**-5 * np.exp(-3 * y.var(0) / grid**2)
    found = tree["posterior"]["sigma"].values
    errors = found.std((0, 1)) / np.sqrt(rhat_and_ess(found)[1])
    expected = (grid * density).sum(0) / density.sum(0)
    assert (np.abs(found.mean((0, 1)) - expected) < ERRORS * errors).all()


@pytest.mark.long
def test_a_wide_horseshoe_finds_its_signals():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(100, 500)), np.r_[3, -2, 2, np.zeros(497)]
    with pm.Model():
        scale = pm.HalfCauchy("tau", 0.1) * pm.HalfCauchy("local", 1, shape=500)
        y = x @ truth + rng.normal(size=100)
        pm.Normal("y", x @ pm.Normal("beta", 0, scale), pm.HalfNormal("sigma", 2), observed=y)
        posterior = cj.sample(random_seed=0, quiet=True)["posterior"]
    assert posterior.attrs["method"] == "local scales"
    assert "not_converged" not in posterior.attrs
    beta = posterior["beta"].values
    assert (np.abs(beta.mean((0, 1)) - truth) < 4 * beta.std((0, 1))).all()


def test_elements_that_may_have_many_modes_are_left_to_the_search():
    with pm.Model() as model:
        centres = pm.Cauchy("centres", 0, 1, shape=P)
        pm.Normal("y", pm.Normal("a") + pt.tanh(centres)[GROUP], 1, observed=BY_GROUP)
    assert isinstance(proposed(model), Declined)
