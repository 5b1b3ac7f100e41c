"""Mass that lies past the end of floating point is kept, and infinite mass is refused."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import conjugacy as cj
from tests.routes.multimodal import midpoints

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def sample(model, seed=1):
    options = {"chains": 2, "idata_kwargs": {"include_transformed": True}}
    posterior = cj.sample(model=model, random_seed=seed, quiet=True, **options)["posterior"]
    assert posterior.attrs["method"] == "collapsed" and "not_converged" not in posterior.attrs
    return posterior


def schools(spread, effects=EFFECTS):
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 100), spread(), shape=8)
        pm.Normal("y", theta, ERRORS, observed=effects)
    return model


def log_likelihood(log_sd):
    weights = np.exp(-np.logaddexp(2 * np.log(ERRORS), 2 * log_sd[:, None]))
    precision = weights.sum(1) + 1e-4
    squares = weights @ EFFECTS**2 - (weights @ EFFECTS) ** 2 / precision
    return 0.5 * (np.log(weights / (2 * np.pi)).sum(1) - np.log(1e4 * precision) - squares)


def assert_follows(draws, grid, log_masses, posterior):
    # Farther out the plain values have rounded to the ends of their range.
    cuts = np.r_[-700:-30:10, -30:30]
    truth = np.interp(cuts, grid, np.cumsum(special.softmax(log_masses)))
    found = (draws.values.reshape(-1, 1) <= cuts).mean(0)
    assert np.abs(found - truth).max() < 2.4 / np.sqrt(draws.size / 2)
    evidence = special.logsumexp(log_masses) + np.log(grid[1] - grid[0])
    attrs = posterior.attrs
    assert abs(attrs["log_evidence"] - evidence) < 5 * attrs["log_evidence_error"]


@pytest.mark.parametrize("shape", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("seed", range(3))
def test_a_centred_spread_under_a_vague_prior(shape, seed):
    posterior = sample(schools(lambda: pm.Gamma("sd", shape, shape)), seed)
    grid = midpoints(-20 / shape, 15, 200_000)
    prior = shape * (grid + np.log(shape) - np.exp(grid)) - special.gammaln(shape)
    assert_follows(posterior["sd_log__"], grid, prior + log_likelihood(grid), posterior)


def test_a_wide_prior_on_the_log_of_a_spread():
    posterior = sample(schools(lambda: pt.exp(pm.Normal("log_sd", -3, 100))))
    grid = midpoints(-700, 15, 100_000)
    prior = stats.norm(-3, 100).logpdf(grid)
    assert_follows(posterior["log_sd"], grid, prior + log_likelihood(grid), posterior)


def test_effects_keep_their_spread_however_small_it_is():
    posterior = sample(schools(lambda: pm.Gamma("sd", 0.1, 0.1)))
    sd, gaps = posterior["sd"].values, (posterior["theta"] - posterior["mu"]).values
    tiny = (sd < 1e-5) & (sd > 1e-12)
    assert tiny.mean() > 0.1
    assert stats.kstest((gaps[tiny] / sd[tiny, None])[::3].ravel(), "norm").pvalue > 1e-4
    assert np.abs(gaps[sd < 1e-14]).max() < 1e-12


@pytest.mark.parametrize("shapes", [(0.01, 0.02), (0.001, 0.001)])
def test_a_u_shaped_beta(shapes):
    with pm.Model() as model:
        p = pm.Beta("p", *shapes)
        pm.Binomial("y", 6, 0.7 * p + 0.3 * (1 - p), observed=4)
    posterior, grid = sample(model), midpoints(-20_000, 20_000, 400_000)
    prior = special.log_expit(np.c_[grid, -grid]) @ shapes - special.betaln(*shapes)
    likelihood = stats.binom(6, 0.3 + 0.4 * special.expit(grid)).logpmf(4)
    assert_follows(posterior["p_logodds__"], grid, prior + likelihood, posterior)


def test_a_concentration_that_the_data_leave_unbounded():
    counts = np.array([5, 6, 4, 5, 7, 5])
    with pm.Model() as model:
        kappa = pm.InverseGamma("kappa", 0.05, 0.05)
        pm.Binomial("y", 10, pm.Beta("p", kappa, kappa, shape=6), observed=counts)
    posterior, grid = sample(model), midpoints(-10, 500, 100_000)
    prior = 0.05 * (np.log(0.05) - grid - np.exp(-grid)) - special.gammaln(0.05)
    kappa = np.exp(grid.clip(max=16))[:, None]
    likelihood = stats.betabinom(10, kappa, kappa).logpmf(counts).sum(1)
    assert_follows(posterior["kappa_log__"], grid, prior + likelihood, posterior)


def plateau_far_below_the_mode():
    return schools(lambda: pt.exp(pm.Flat("log_sd")), 20 * EFFECTS)


def one_setting_without_rows():
    with pm.Model() as model:
        early = np.arange(30) <= pm.DiscreteUniform("day", 0, 29)
        rate = pt.switch(early, pm.HalfFlat("a"), pm.HalfFlat("b"))
        pm.Poisson("y", rate, observed=np.repeat([4, 1], 15))
    return model


def a_stretch_without_rows(prior=pm.HalfFlat, likelihood=pm.Poisson):
    with pm.Model() as model:
        early = np.arange(30) <= pm.Uniform("day", 0, 33)
        mean = pt.switch(early, prior("a"), prior("b"))
        likelihood("y", mean, observed=np.repeat([4, 1], 15))
    return model


def gamma_gamma_spend():
    rng = np.random.default_rng(0)
    spend = rng.gamma(6, 1 / rng.gamma(4, 1 / 15, (40, 1)), (40, 3))
    with pm.Model() as model:
        rate = pm.Gamma("rate", pm.HalfFlat("q"), pm.HalfFlat("v"), shape=(40, 1))
        pm.Gamma("y", pm.HalfFlat("p"), rate, observed=spend)
    return model


@pytest.mark.parametrize(
    "build",
    [
        plateau_far_below_the_mode,
        one_setting_without_rows,
        a_stretch_without_rows,
        lambda: a_stretch_without_rows(pm.Flat, pm.Normal),
        gamma_gamma_spend,
    ],
)
def test_improper_posteriors_are_refused(build):
    for seed in range(3):
        with pytest.raises(cj.ImproperError):
            sample(build(), seed)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("levels", [[1.0, 2, 5, 3], [0.1, 0.7, 1 / 3, 2.9]])
def test_an_exact_fit_is_blamed_on_the_vanishing_scale(intercept, levels):
    group = np.arange(20) % 4
    with pm.Model() as model:
        mean = pm.Normal("u", 0, 5, shape=4)[group] + (pm.Normal("a") if intercept else 0)
        pm.Normal("y", mean, pm.HalfNormal("s", 1), observed=np.array(levels)[group])
    with pytest.raises(cj.ImproperError, match=r"'s'.*exactly"):
        sample(model)


def precise_data():
    x = np.linspace(0, 1, 30)
    y = 2 + x + np.random.default_rng(0).normal(0, 1e-11, 30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfFlat("s"), observed=y)
    return model


def walled_by_a_potential():
    with schools(lambda: pt.exp(pm.Flat("log_sd"))) as model:
        pm.Potential("walls", pt.switch(abs(model["log_sd"]) < 60, 0, -np.inf))
    return model


def rat_tumours():
    with pm.Model() as model:
        ab = pm.HalfFlat("ab", shape=2)
        pm.Potential("prior", -2.5 * pt.log(ab.sum()))
        pm.Binomial("y", 20, pm.Beta("p", ab[0], ab[1], shape=8), observed=[0, 1, 9, 3, 2, 7, 1, 4])
    return model


def flat_mean_on_a_large_scale():
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Flat("mu"), sigma=1e7, observed=[3e7, 1e7, 2e7])
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda: schools(lambda: pm.HalfFlat("sd")),
        walled_by_a_potential,
        rat_tumours,
        precise_data,
        flat_mean_on_a_large_scale,
    ],
)
def test_flat_priors_with_proper_posteriors_are_sampled(build):
    assert "log_evidence" not in sample(build()).attrs
