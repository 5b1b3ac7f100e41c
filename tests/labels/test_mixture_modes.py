"""Mixtures with too few components for their clusters, whose posteriors have several modes.

Each generated problem comes with the exact probability that two of its rows share a component,
by enumeration or by quadrature. That does not depend on how the components are numbered.
"""

from dataclasses import dataclass
from itertools import combinations, product

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import gammaln, softmax

import conjugacy as cj
from conjugacy.labels import independence, modes


@dataclass
class Problem:
    """`scores(posterior)` is log wₖ + log p(row | k) for some rows, as (..., rows, K)."""

    model: pm.Model
    scores: object
    together: np.ndarray


def places(rng, count, gap):
    """Centres of clusters, which are often mirrored so that modes have similar masses."""
    steps = gap * rng.uniform(1, 1.4, count - 1)
    centres = np.r_[0, np.cumsum((steps + steps[::-1]) / 2 if rng.random() < 0.8 else steps)]
    return centres - centres.mean()


def by_enumeration(copies, values, count, concentration, log_marginal):
    """Sum over the ways of dealing the copies of each distinct value among the components."""
    ways = [w for w in product(range(copies + 1), repeat=count) if sum(w) == copies]
    dealt = np.array(ways, float)[np.indices([len(ways)] * len(values)).reshape(len(values), -1).T]
    sizes, sums, squares = (np.einsum("dvk,v->dk", dealt, values**p) for p in range(3))
    masses = (gammaln(concentration + sizes) + log_marginal(sizes, sums, squares)).sum(1)
    masses = softmax(masses - gammaln(dealt + 1).sum((1, 2)))
    return np.einsum("d,dik,djk->ij", masses, dealt, dealt, optimize=True) / copies**2


def unknown_scales(rng):
    count = int(rng.choice([2, 2, 3]))
    values, copies = places(rng, 4, 6.0), rng.integers(8, 22) if count == 2 else 5
    centre, a, b, kappa = rng.normal(0, 2), 3.0, rng.uniform(3, 12), 0.05

    def log_marginal(n, total, squares):
        rate = b + (squares + kappa * centre**2 - (total + kappa * centre) ** 2 / (n + kappa)) / 2
        return gammaln(a + n / 2) - (a + n / 2) * np.log(rate) - np.log(n + kappa) / 2

    with pm.Model() as model:
        w, tau = pm.Dirichlet("w", np.full(count, 1.5)), pm.Gamma("tau", a, b, shape=count)
        mu = pm.Normal("mu", centre, tau=kappa * tau, shape=count)
        pm.NormalMixture("y", w, mu, tau=tau, observed=np.repeat(values, copies))

    def scores(p):
        return np.log(p["w"]) + stats.norm.logpdf(values[:, None], p["mu"], p["tau"] ** -0.5)

    return Problem(model, scores, by_enumeration(copies, values, count, 1.5, log_marginal))


def counts(rng):
    """Counts whose square roots are evenly spaced are about equally far apart under a Poisson."""
    values = np.round((rng.uniform(4, 9) + rng.uniform(1.2, 2.5) * np.arange(3)) ** 2)
    copies, a, b = rng.integers(3, 40), 2.0, rng.uniform(0.01, 0.04)
    with pm.Model() as model:
        w, rate = pm.Dirichlet("w", [2.0, 2.0]), pm.Gamma("rate", a, b, shape=2)
        pm.Mixture("y", w, pm.Poisson.dist(rate), observed=np.repeat(values, copies))

    def log_marginal(n, total, _):
        return gammaln(a + total) - (a + total) * np.log(b + n)

    def scores(p):
        return np.log(p["w"]) + stats.poisson.logpmf(values[:, None], p["rate"])

    return Problem(model, scores, by_enumeration(copies, values, 2, 2.0, log_marginal))


def by_quadrature(rng, law, clusters, slopes=False, named=False):
    """Two equal components with unknown locations, or slopes through the origin."""
    centres, copies = places(rng, clusters, 5.0), rng.choice([2, 10, 60])
    noise = rng.normal(0, 0.7, 4)
    x = np.tile(rng.uniform(0.8, 1.2, 4) * [1, -1, 1, -1] if slopes else np.ones(4), 2 * clusters)
    y = np.repeat(centres, 8) * x + np.tile(np.r_[noise, -noise], clusters)
    prior = rng.normal(0, 3, 2 if named else 1), 6.0
    with pm.Model() as model:
        mu = pm.Normal("mu", *prior, shape=2)
        mean = mu * np.tile(x, copies)[:, None] if slopes else mu
        parts = pm.Normal.dist(mean) if law is stats.norm else pm.Cauchy.dist(mean, 1)
        pm.Mixture("y", [0.5, 0.5], parts, observed=np.tile(y, copies))

    def scores(p):
        return law.logpdf(y[::8, None], p["mu"] * x[::8, None])

    line = np.arange(centres[0] - 2, centres[-1] + 2, 0.25 / np.sqrt(copies * clusters))
    masses = sum(np.ix_(*stats.norm.logpdf(line, np.resize(prior[0], (2, 1)), prior[1])))
    for row in law.pdf(y[:, None], line * x[:, None]):
        masses += copies * np.log(row + row[:, None])
    kept = np.argwhere(masses > masses.max() - 25)
    shares = softmax(scores({"mu": line[kept][:, None]}), axis=-1)
    together = np.einsum("d,dik,djk->ij", softmax(masses[*kept.T]), shares, shares)
    return Problem(model, scores, together)


KINDS = [
    unknown_scales,
    counts,
    lambda rng: by_quadrature(rng, stats.norm, rng.choice([3, 5])),
    lambda rng: by_quadrature(rng, stats.norm, rng.choice([3, 5]), named=True),
    lambda rng: by_quadrature(rng, stats.cauchy, rng.choice([3, 4, 5])),
    lambda rng: by_quadrature(rng, stats.norm, rng.choice([3, 5]), slopes=True),
]


def verdict(seed):
    """Whether the draws for one generated problem are "right", "flagged" or "wrong"."""
    problem = KINDS[seed % len(KINDS)](np.random.default_rng(seed))
    posterior = cj.sample(chains=2, model=problem.model, random_seed=seed, quiet=True)["posterior"]
    assert posterior.attrs["method"] == "mixture"
    if "not_converged" in posterior.attrs:
        return "flagged"
    draws = {name: array.values[:, :, None] for name, array in posterior.items()}
    shares = softmax(problem.scores(draws), axis=-1)
    for i, j in combinations(range(len(problem.together)), 2):
        found, exact = (shares[:, :, i] * shares[:, :, j]).sum(-1), problem.together[i, j]
        size = np.clip(np.nan_to_num(az.ess(found, method="mean"), nan=2000), 200, 2000)
        # A number between 0 and 1 has at most this variance. Rare modes give a few draws or none.
        if abs(found.mean() - exact) > 4.5 * np.sqrt(exact * abs(1 - exact) / size) + 4 / size:
            return "wrong"
    return "right"


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_generated_problems(seed):
    assert verdict(seed) == "right"


@pytest.mark.long
def test_many_generated_problems():
    verdicts = [verdict(seed) for seed in range(60)]
    assert "wrong" not in verdicts and verdicts.count("right") >= 57


def mirrored(rows=30):
    half = np.random.default_rng(0).normal(size=rows)
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", 0, 10, shape=2)
        y = np.add.outer([-8, 0, 8], np.r_[half, -half]).ravel()
        pm.NormalMixture("y", w, mu, pm.HalfNormal("sigma", 5, shape=2), observed=y)
    return model


def sample(model, seed, **options):
    return cj.sample(model=model, chains=2, random_seed=seed, quiet=True, **options)["posterior"]


@pytest.mark.parametrize(("rows", "seed"), [(5, 0), (30, 1), (30, 2), (3000, 3)])
def test_mirrored_modes_have_equal_shares(rows, seed):
    posterior = sample(mirrored(rows), seed)
    right = 1.0 * (posterior["mu"].values.sum(-1) > 0)
    assert "not_converged" not in posterior.attrs
    assert abs(right.mean() - 0.5) < 4.5 * 0.5 / np.sqrt(max(az.ess(right, method="mean"), 400))


def test_a_leaf_that_restricts_its_parent_is_not_drawn_last():
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", 0, 5, shape=2)
        y = np.random.default_rng(0).normal(np.repeat([-3, 3], 50))
        pm.NormalMixture("y", w, mu, 1, observed=y)
        pm.Exponential("new", scale=mu[0])
    assert (sample(model, 0)["mu"][..., 0] > 0).all()


def test_a_mode_that_one_search_misses_is_reported(monkeypatch):
    count = modes.Census.count
    monkeypatch.setattr(modes.Census, "count", lambda self, found, _: count(self, found, 10**6))
    monkeypatch.setattr(independence, "ROUNDS", 2)
    assert "may have been missed" in sample(mirrored(), 0).attrs["not_converged"]


def hidden_mode(initval=None):
    """The prior has a spike that holds nearly all the mass, and that no clustering suggests."""
    y = np.resize([-3.0, 3.0], 200) + np.random.default_rng(0).normal(size=200)
    with pm.Model() as model:
        x = pm.math.log(pm.LogNormal("x", 0, 10, initval=initval))
        near, far = pm.Normal.dist(0, 0.3), pm.Normal.dist(21.3, 1e-4)
        pm.Potential("modes", pm.math.logaddexp(pm.logp(near, x), pm.logp(far, x) + 12))
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 1, 5, shape=2), 1, observed=y)
    return model


@pytest.mark.parametrize(
    ("own", "initvals"),
    [(None, {"x_log__": 21.3}), (None, [{"x": 1.0}, {"x": np.exp(21.3)}]), (np.exp(21.3), None)],
)
def test_every_form_of_initvals_is_read(own, initvals):
    assert (sample(hidden_mode(own), 0, initvals=initvals)["x"] > 1e4).mean() > 0.99


@pytest.mark.parametrize(
    ("centres", "scales", "count"),
    [
        pytest.param([0, 1.2, 2.4], [1, 1, 1], 3, marks=pytest.mark.long),
        ([0, 0], [1, 4], 2),
        pytest.param([-4, 4], [1, 1], 4, marks=pytest.mark.long),
    ],
    ids=["overlapping", "nested", "spare components"],
)
def test_relabelled_means_do_not_depend_on_the_seed(centres, scales, count):
    noise = np.random.default_rng(1).normal(size=150)
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(count)), pm.Normal("mu", 1, 4, shape=count)
        y = np.resize(centres, 150) + np.resize(scales, 150) * noise
        pm.NormalMixture("y", w, mu, tau=pm.Gamma("tau", 2, 2, shape=count), observed=y)
    runs = [sample(model, seed)["mu"].values for seed in range(3)]
    for first, second in combinations(runs, 2):
        error = np.hypot(*(az.mcse(run, chain_axis=0, draw_axis=1) for run in (first, second)))
        assert (abs((first - second).mean((0, 1))) < 4.5 * error).all()
