"""Many discrete unknowns: enumerated together, or sampled by Gibbs steps."""

from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import conjugacy as cj
from conjugacy.blocks.indicators import Selection
from conjugacy.blocks.marginal import Marginal
from conjugacy.blocks.settings import BatchedMarginal
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import Settings
from conjugacy.graph.model import ModelGraph
from conjugacy.routes import gibbs
from conjugacy.routes.problem import Problem
from conjugacy.sampler import lattice

DAY = np.arange(12)
COUNTS = np.array([3, 1, 4, 9, 7, 8, 2, 5, 3, 1, 0, 4])


def design(columns, rows=25):
    rng = np.random.default_rng(0)
    x = rng.normal(0.3, 1, (rows, columns)) + 1.5 * rng.normal(size=(rows, 1))
    return x, 1 + x[:, 0] - 0.5 * x[:, 2] + rng.normal(size=rows)


def selection(kind, columns=6, rows=25):
    x, y = design(columns, rows)
    with pm.Model() as model:
        rate = (
            pm.math.sigmoid(pm.Normal("odds", -1, 1)) if kind == "odds" else pm.Beta("rate", 1, 2)
        )
        used = pm.Bernoulli("used", rate, shape=columns // 2 if kind == "groups" else columns)
        sigma = pm.Gamma("sigma", 3, 2)
        if kind == "spike":
            beta = pm.Normal("beta", 0, pt.switch(used, 0.8, 0.1))
        else:
            on = used[np.arange(columns) % (columns // 2)] if kind == "groups" else used
            spread = sigma if kind == "odds" else 0.8
            beta = on * pm.Normal("beta", 0.7 * (kind == "shifted"), spread, shape=columns)
        if kind == "few":
            pm.Potential("few", pt.switch(used.sum() > 2, -np.inf, 0))
        noise = sigma * pt.stack([1, sigma])[np.arange(rows) % 2] if kind == "spike" else sigma
        pm.Normal("y", pm.Flat("a") + x @ beta, noise, observed=y)
    return model


def changes(kind):
    with pm.Model() as model:
        if kind == "chain":
            first = pm.DiscreteUniform("first", 0, 11)
            second, rate = (
                pm.DiscreteUniform("second", first, 11),
                pm.Gamma("rate", 2, 0.5, shape=3),
            )
            mean = pt.switch(first >= DAY, rate[0], pt.switch(second >= DAY, rate[1], rate[2]))
            counts = np.ma.masked_array(COUNTS, DAY == 4)
            pm.Poisson("y", (1 + DAY / 20) * mean, observed=counts)
            return model
        at = pm.DiscreteUniform("at", 0, 11, shape=3 if kind == "vector" else 2)
        pm.Potential("order", pt.switch((at[1:] >= at[:-1]).all(), 0, -np.inf))
        segment = (DAY[:, None] > at).sum(1)
        if kind == "vector":
            pm.Poisson("y", pm.Gamma("rate", 2, 0.5, shape=4)[segment], observed=COUNTS)
        elif kind == "noise":
            pm.Normal("y", 4, tau=pm.Gamma("tau", 2, 3, shape=3)[segment], observed=COUNTS)
        else:
            level = pm.Normal("level", 3, 3, shape=3)[segment]
            pm.Normal("y", level, pm.Gamma("sigma", 3, 2), observed=COUNTS)
    return model


def problem_of(model):
    return Problem.of(Binding(ModelGraph(model)))


def batched(problem, rows=None):
    discrete = problem.discrete
    settings = problem.settings if rows is None else Settings(discrete.lattice, rows)
    marginal = BatchedMarginal(discrete.structure, discrete.plan, problem.data, settings)
    marginal.set_pilot(marginal.remainder.centre + 0.1)
    return marginal


pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


@pytest.mark.parametrize(
    ("build", "kind"),
    [(selection, k) for k in ("plain", "spike", "odds", "few")]
    + [(changes, k) for k in ("chain", "noise", "levels")],
)
def test_settings_as_points_match_a_model_for_each(build, kind):
    problem = problem_of(build(kind))
    together = batched(problem, problem.settings.rows[::3])
    apart = Marginal(problem.structure, problem.plan, problem.data, None, together.settings)
    assert set(together.plan.integrated) == set(apart.plan.integrated)
    vectors = apart.remainder.centre + np.array([[0.3], [-0.5]])
    apart.set_pilot(vectors[0])
    np.testing.assert_allclose(
        together._evaluate(vectors)[0], apart._evaluate(vectors)[0], atol=1e-9
    )


def test_two_change_points_have_the_exact_evidence():
    def segment(y):
        return stats.nbinom.logpmf(y.sum(), 2, 0.5 / (0.5 + len(y))) + (
            special.gammaln(y.sum() + 1)
            - special.gammaln(y + 1).sum()
            - special.xlogy(y.sum(), len(y))
        )

    cuts = [at for at in product(range(12), repeat=3) if sorted(at) == list(at)]
    joint = [sum(map(segment, np.split(COUNTS, np.add(at, 1)))) for at in cuts]
    marginal = problem_of(changes("vector")).marginal
    assert isinstance(marginal, BatchedMarginal) and len(marginal.settings) == len(cuts)
    marginal.set_pilot(np.empty(0))
    assert marginal(np.empty((1, 0)))[0] == pytest.approx(special.logsumexp(joint) - 3 * np.log(12))


def test_impossible_settings_do_not_count():
    with pm.Model() as model:
        at = pm.DiscreteUniform("at0", 0, 60)
        for number in range(1, 6):
            at = pm.DiscreteUniform(f"at{number}", at, at + 1)
        pm.Normal("y", at, 1, observed=30.0)
    assert len(problem_of(model).settings) == 61 * 2**5


def test_a_prior_with_no_possible_setting_is_refused():
    with pm.Model() as model:
        pm.Potential("never", pt.switch(pm.Bernoulli("on", 0.5) > 1, 0, -np.inf))
    with pytest.raises(cj.InvalidInputError, match="allows no value of on"):
        cj.sample(model=model)


def test_data_that_some_settings_forbid_are_still_enumerated():
    with pm.Model() as model:
        start = pm.DiscreteUniform("start", 0, 11)
        mean = pt.switch(start <= DAY, pm.Gamma("rate", 2, 1), 0)
        pm.Poisson("y", mean, observed=COUNTS * (DAY > 2))
    posterior = cj.sample(model=model, random_seed=0, quiet=True)["posterior"]
    assert posterior.attrs["method"] == "collapsed" and posterior["start"].max() == 3


@pytest.mark.parametrize(
    ("kind", "columns"),
    [("plain", 6), ("spike", 6), ("odds", 6), ("groups", 6), ("few", 6), ("plain", 60)],
)
def test_the_likeness_of_the_indicators_density_is_exact(kind, columns):
    problem, rng = problem_of(selection(kind, columns)), np.random.default_rng(0)
    rows = 1 * (rng.random((20, len(problem.discrete.lattice.low))) < 0.1)
    marginal = batched(problem, rows)
    vectors = marginal.remainder.centre + rng.normal(0, 0.3, (20, marginal.remainder.dimension))
    moved, gains = Selection.of(marginal, vectors[0], rows[0]).wander(vectors, rows, 100, rng)
    assert (moved != rows).any(1).mean() > 0.5
    before, after = marginal.joint(vectors, rows)[0], marginal.joint(vectors, moved)[0]
    np.testing.assert_allclose(
        gains[before > -np.inf], (after - before)[before > -np.inf], atol=1e-7
    )


def largest_z(model, draws, monkeypatch, seed=0):
    """Gibbs draws against enumeration and quadrature: each coordinate's moments, and σ's mean."""
    problem = problem_of(model)
    marginal = batched(problem)
    grid = np.linspace(-2, 2.5, 120)[:, None][:, : marginal.remainder.dimension]
    weights = special.softmax(marginal._evaluate(grid)[0])
    monkeypatch.setattr(Problem, "enumeration_seconds", lambda *_: 1e3)
    posterior = cj.sample(draws, chains=2, model=model, random_seed=seed, quiet=True)["posterior"]
    assert posterior.attrs["method"] == "collapsed Gibbs"
    rows = [posterior[name].values.reshape(2, draws, -1) for name in problem.enumerated]

    def features(rows):
        ties = (np.diff(rows) == 0).sum(-1, keepdims=True)
        return np.concatenate([rows, rows.sum(-1, keepdims=True) ** 2, ties], -1)

    found, exact = features(np.concatenate(rows, 2)), weights.sum(1) @ features(marginal.rows)
    if grid.size:
        found = np.dstack([found, np.log(posterior["sigma"].values)])
        exact = np.append(exact, weights.sum(0) @ grid)
    series = np.moveaxis(1.0 * found, 2, 0)
    errors = [
        az.mcse(each, chain_axis=0, draw_axis=1) if each.std() else 1 / draws for each in series
    ]
    return np.abs((series.mean((1, 2)) - exact) / errors).max()


@pytest.mark.parametrize(
    ("build", "kind"),
    [(selection, k) for k in ("plain", "spike", "shifted", "groups")]
    + [(changes, k) for k in ("vector", "levels")],
)
def test_gibbs_matches_enumeration(build, kind, monkeypatch):
    assert largest_z(build(kind), 2000, monkeypatch) < 4.5


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("build", "kind"),
    [(selection, k) for k in ("plain", "spike", "shifted", "groups", "few")]
    + [(changes, k) for k in ("vector", "levels", "chain")],
)
def test_gibbs_matches_enumeration_closely(build, kind, seed, monkeypatch):
    assert largest_z(build(kind), 20_000, monkeypatch, seed) < 4.5


def test_trusting_an_inexact_likeness_is_caught(monkeypatch):
    honest = Selection.wander

    def trusting(self, vectors, settings, *arguments):
        moved, _ = honest(self, vectors, settings, *arguments)
        return moved, np.subtract(*(self.marginal.joint(vectors, s)[0] for s in (moved, settings)))

    monkeypatch.setattr(Selection, "wander", trusting)
    assert largest_z(selection("shifted"), 2000, monkeypatch) > 4.5


def test_ignoring_ties_in_a_relocation_is_caught(monkeypatch):
    honest = lattice.LatticeWalkers.choose
    monkeypatch.setattr(lattice.LatticeWalkers, "choose", lambda self, c, _=0: honest(self, c))
    assert largest_z(changes("vector"), 4000, monkeypatch) > 4.5


def test_walkers_that_cannot_mix_say_so(monkeypatch):
    monkeypatch.setattr(gibbs, "MAX_WARMUP", 50)
    monkeypatch.setattr(Problem, "enumeration_seconds", lambda *_: 1e3)
    with pm.Model() as model:  # all agree at 0 or at 1, and no single flip leads between
        on = pm.Bernoulli("on", 0.5, shape=8)
        pm.Normal("y", (on.sum() - 4) ** 2, 0.3, observed=16.0)
    posterior = cj.sample(100, model=model, random_seed=0, quiet=True)["posterior"]
    assert "disagree on on" in posterior.attrs["not_converged"]


def test_a_narrow_peak_in_a_wide_range_is_found(monkeypatch):
    monkeypatch.setattr(Problem, "enumeration_seconds", lambda *_: 1e3)
    with pm.Model() as model:
        hit = pt.eq(pm.DiscreteUniform("at", 1, 90_000), 31_416)
        pm.Poisson("y", pt.switch(hit, pm.Gamma("rate", 5, 1), 0.1), observed=COUNTS)
    posterior = cj.sample(200, model=model, random_seed=0, quiet=True)["posterior"]
    assert posterior.attrs["method"] == "collapsed Gibbs" and (posterior["at"] == 31_416).all()


@pytest.mark.parametrize("kind", ["indicators", "slopes"])
def test_covariates_far_from_zero_keep_their_digits(kind):
    x, y = design(5, 12)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=5)
        if kind == "indicators":
            mean = (x + 1e9) @ (pm.Bernoulli("used", 0.3, shape=5) * beta)
        else:
            late = pm.DiscreteUniform("at", 0, 11) < DAY
            mean = pt.switch(late, beta[0] * (DAY + 1e9) + 1e9 * beta[2], beta[1] * (DAY + 1e9))
        pm.Normal("y", pm.Flat("a") + mean, 1, observed=y)
    problem, nowhere = problem_of(model), np.empty((1, 0))
    apart = Marginal(problem.structure, problem.plan, problem.data, None, problem.settings)
    apart.set_pilot(nowhere[0])
    found, exact = (m._evaluate(nowhere)[0] for m in (batched(problem), apart))
    np.testing.assert_allclose(found, exact, atol=1e-4)
