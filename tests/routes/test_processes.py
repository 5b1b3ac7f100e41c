"""Gaussian processes, from the model to the draws and their predictions."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

import conjugacy as cj
from conjugacy.blocks.gaussian.priors import Correlated
from conjugacy.graph.binding import Binding
from conjugacy.graph.kernels import Kernel
from conjugacy.graph.latent.structure import find_latent
from conjugacy.graph.model import ModelGraph
from conjugacy.latent.laplace import find_summit
from conjugacy.latent.target import Target
from conjugacy.numerics.lanes import LANES
from conjugacy.routes.problem import Problem
from tests.oracle import SLOW_AND_SURE, model_log_density

RNG = np.random.default_rng(0)
X, NEW = np.sort(RNG.uniform(0, 6, 25))[:, None], np.array([[2.5], [6.5]])
Y = np.sin(X[:, 0]) + RNG.normal(0, 0.4, 25)
NOISE, JITTER = 0.4, 1e-6


def gaussian_rows(kind):
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 3, 2))
        if kind == "marginal":
            process = pm.gp.Marginal(cov_func=kernel)
            process.marginal_likelihood("y", X, Y, sigma=NOISE)
        else:
            process = pm.gp.Latent(cov_func=kernel)
            pm.Normal(
                "y", process.prior("f", X, reparameterize=kind != "centred"), NOISE, observed=Y
            )
    return model, process


def given_length(length):
    """The log likelihood, and the mean and variance of the process at the new inputs."""
    across, within = (np.exp(-0.5 * ((a - X.T) / length) ** 2) for a in (NEW, X))
    within += (NOISE**2 + JITTER) * np.eye(len(X))
    weights = np.linalg.solve(within, across.T).T
    variance = 1 + JITTER - (weights * across).sum(1)
    return stats.multivariate_normal(cov=within).logpdf(Y), weights @ Y, variance


def by_quadrature():
    """The evidence, and the means of the length, the new values and their squares."""
    grid = np.linspace(0.02, 9, 450)
    fit, mean, variance = map(np.array, zip(*map(given_length, grid), strict=True))
    joint = fit + stats.gamma.logpdf(grid, 3, scale=0.5)
    moments = special.softmax(joint) @ np.column_stack([grid, mean, mean**2 + variance])
    return special.logsumexp(joint) + np.log(grid[1] - grid[0]), moments


def largest_z(length, new):
    series = np.moveaxis(np.dstack([length, new, new**2]), 2, 0)
    errors = [az.mcse(each, chain_axis=0, draw_axis=1) for each in series]
    return np.abs((series.mean((1, 2)) - by_quadrature()[1]) / errors).max()


def with_conditional(kind):
    model, process = gaussian_rows(kind)
    with model:
        process.conditional("new", NEW)
    return cj.sample(model=model, chains=2, random_seed=0, quiet=True)["posterior"]


@pytest.mark.parametrize("kind", ["marginal", "centred", "non-centred"])
def test_draws_and_conditionals_match_quadrature(kind):
    posterior = with_conditional(kind)
    assert posterior.attrs["method"] == "collapsed"
    assert largest_z(posterior["length"], posterior["new"]) < 4.5
    gap = posterior.attrs["log_evidence"] - by_quadrature()[0]
    assert abs(gap) < 4.5 * posterior.attrs["log_evidence_error"]


def test_a_process_drawn_too_widely_is_caught(monkeypatch):
    honest = Correlated.root
    monkeypatch.setattr(Correlated, "root", lambda *arguments: 1.1 * honest(*arguments))
    posterior = with_conditional("centred")
    assert largest_z(posterior["length"], posterior["new"]) > 4.5


@pytest.mark.parametrize("kind", ["marginal", "non-centred"])
def test_pymc_predicts_from_our_draws(kind):
    model, process = gaussian_rows(kind)
    idata = cj.sample(150, model=model, chains=2, random_seed=0, quiet=True)
    with model:
        if kind == "marginal":
            length = idata["posterior"]["length"].values[0, 0]
            with pytensor.config.change_flags(mode="FAST_COMPILE"):
                mean, _ = process.predict(NEW, point={"length": length}, diag=True)
            np.testing.assert_allclose(mean, given_length(length)[1])
        process.conditional("new", NEW)
        options = {
            "compile_kwargs": {"mode": SLOW_AND_SURE},
            "progressbar": False,
            "random_seed": 0,
        }
        new = pm.sample_posterior_predictive(idata, var_names=["new"], **options)
    assert largest_z(idata["posterior"]["length"], new["posterior_predictive"]["new"]) < 4.5


def test_a_covariance_that_is_not_positive_definite_has_no_mass():
    with pm.Model() as model:  # it is so only for correlations over -1/11
        rho = pm.Uniform("rho", -0.5, 0.5)
        f = pm.MvNormal("f", 0, rho + (1 - rho) * np.eye(12))
        pm.Normal("y", f, 3, observed=Y[:12])
    assert -1 / 11 < cj.sample(model=model, random_seed=0, quiet=True)["posterior"]["rho"].min() < 0


def test_missing_values_are_drawn_and_infinite_ones_refused():
    def build(y):
        with pm.Model() as model:
            process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 3, 2)))
            process.marginal_likelihood("y", np.vstack([X, NEW]), np.r_[Y, y, y], sigma=NOISE)
        return model

    with pytest.warns(pm.exceptions.ImputationWarning):
        model = build(np.nan)
    assert Problem.of(Binding(ModelGraph(model))).processes
    drawn = cj.sample(model=model, chains=2, random_seed=0, quiet=True)["posterior"]["y_unobserved"]
    errors = az.mcse(drawn.to_dataset())["y_unobserved"].values
    assert (np.abs(drawn.values.mean((0, 1)) - by_quadrature()[1][1:3]) < 4.5 * errors).all()
    with pytest.raises(cj.InvalidInputError, match="'y'"):
        cj.sample(model=build(np.inf))


def test_the_estimated_cost_grows_with_the_matrix():
    def seconds(size):
        with pm.Model() as model:
            process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 3, 2)))
            process.marginal_likelihood("y", np.arange(size)[:, None], np.zeros(size), sigma=1.0)
        return Problem.of(Binding(ModelGraph(model))).matrix_seconds

    assert 100 < seconds(400) / seconds(40) < 1000


def count_rows(kind):
    counts = np.random.default_rng(1).poisson(np.exp(1 + Y))
    with pm.Model() as model:
        kernel = pm.Gamma("height", 3, 3) ** 2 * pm.gp.cov.Matern32(1, pm.Gamma("length", 3, 2))
        mean = pm.gp.mean.Linear(pm.Normal("slope", 0.1, 0.2, shape=1), pm.Normal("level", 1, 2))
        options = {"reparameterize": kind != "centred", "n_outputs": 1 + (kind == "outputs")}
        f = pm.gp.Latent(cov_func=kernel, mean_func=mean).prior("f", X, **options)
        if kind == "sum":
            f += 0.3 * pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, model["height"])).prior("g", X)
        if kind == "outputs":
            counts = np.stack([counts, counts[::-1]])
        pm.Poisson("y", pm.math.exp(f), observed=counts)
    return model


@pytest.mark.parametrize("kind", ["non-centred", "centred", "sum", "outputs"])
def test_the_latent_target_is_pymcs_density(kind):
    model, rng = count_rows(kind), np.random.default_rng(0)
    problem = Problem.of(Binding(ModelGraph(model)))
    target = Target(find_latent(problem.data, problem.whole, ()), problem.data, {})
    assert target.processes is not None
    with np.errstate(all="ignore"):
        summit = find_summit(target, target.remainder.centre, np.zeros(target.size))
    vectors = summit.vector + rng.normal(0, 0.3, (LANES, len(summit.vector)))
    given, u = target.given(vectors), rng.normal(size=(target.size, LANES))
    factors = target.factorise(given)
    coordinates = factors.colour(u)
    np.testing.assert_allclose(factors.whiten(coordinates), u, atol=1e-9)

    height = target.log_rows(coordinates, given)
    values = target.variables(vectors, target.features.basis @ coordinates)
    theirs = model_log_density(model)({v.name: values[v.name][..., 3] for v in model.free_RVs})
    theirs += vectors[3].sum()
    if kind == "centred":
        theirs += np.log(given.roots["f"][3].diagonal()).sum()
    assert height[3] + given.log_density[3] == pytest.approx(theirs, abs=1e-7)

    step = 1e-5 * rng.normal(size=u.shape)
    rise = np.subtract(*(target.log_rows(factors.colour(u + s), given) for s in (step, -step)))
    slope = factors.pull_back(target.gradient(coordinates, given))
    np.testing.assert_allclose(2 * (slope * step).sum(0), rise, atol=1e-9)
    # Under the surrogate the slope would be -u, and the rows are nearly Gaussian.
    assert np.median(np.abs(slope + u)) < 0.3


def dense_against_sparse(monkeypatch, draws=1000, seed=0):
    def moments():
        idata = cj.sample(
            draws, model=count_rows("non-centred"), chains=2, random_seed=seed, quiet=True
        )
        assert idata["posterior"].attrs["method"] == "latent Gaussian"
        table = az.summary(idata, var_names=["height", "length", "level", "f"], round_to="none")
        return table[["mean", "sd"]].to_numpy(float), table[["mcse_mean", "mcse_sd"]].to_numpy(
            float
        )

    dense, dense_error = moments()
    monkeypatch.setattr("conjugacy.graph.latent.processes.MIN_SIZE", 100)
    sparse, sparse_error = moments()
    return np.abs((dense - sparse) / np.hypot(dense_error, sparse_error)).max()


def test_the_dense_surrogate_agrees_with_the_sparse_one(monkeypatch):
    assert dense_against_sparse(monkeypatch) < 4.5


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_the_dense_surrogate_agrees_closely(seed, monkeypatch):
    assert dense_against_sparse(monkeypatch, 15_000, seed) < 4.5


def test_a_wrong_latent_covariance_is_caught(monkeypatch):
    honest = Kernel.root
    monkeypatch.setattr(Kernel, "root", lambda *arguments: 1.3 * honest(*arguments))
    # The route's own comparison with PyMC's density would refuse it first.
    monkeypatch.setattr("conjugacy.routes.latent.run._agrees_with_pymc", lambda *_: True)
    assert dense_against_sparse(monkeypatch) > 4.5
