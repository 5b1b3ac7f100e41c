"""Models that take each path through the dense block, and a test of a block against PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.routes.problem import Problem
from tests.oracle import model_log_density

cov = pm.gp.cov


def marginal_of(model):
    marginal = Problem.of(Binding(ModelGraph(model))).marginal
    marginal.set_pilot(marginal.remainder.start() + 0.05)
    return marginal


def dense_block(marginal):
    return marginal.branches[0].parts[0]


def identity_gaps(model, marginal, count=2):
    """log p(everything) - log p(remainder, data) - log p(block | remainder), at some draws.

    The last term is the normal density of the standardised draw, with that map's Jacobian. So the
    gap is zero only if the integral and the standardisation are right.
    """
    rng, logp, gaps = np.random.default_rng(0), model_log_density(model), []
    block, remainder = dense_block(marginal), marginal.remainder
    for _ in range(count):
        vector = remainder.start()[None] + rng.uniform(-0.7, 0.7, remainder.dimension)
        points = remainder.points(vector)
        values = marginal.draw(vector, np.zeros(1, int), np.random.default_rng(1))
        ours = marginal(vector)[0] - np.sum(remainder.log_jacobian(points))
        if block.columns.size:
            scores = block.standardise(points, 1, values)
            noise = np.random.default_rng(1).standard_normal(scores.shape)
            np.testing.assert_allclose(scores, noise, atol=1e-7)
            basis = np.linalg.qr(block.columns.basis[: block.columns.starts[-1]].toarray())[0]
            steps = block.columns.unpack(basis)
            moved = {name: values[name] + step for name, step in steps.items()}
            jacobian = block.standardise(points, basis.shape[1], moved) - scores
            ours += stats.norm.logpdf(scores).sum() + np.linalg.slogdet(jacobian)[1]
        gaps.append(logp({rv.name: values[rv.name][..., 0] for rv in model.free_RVs}) - ours)
    return np.array(gaps)


def regression(kind, rows, columns):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(0.3, 1, (rows, columns)), rng.normal(1, 2, rows)
    group, half = np.arange(rows) % 3, columns // 2
    with pm.Model() as model:
        sigma = pm.Gamma("sigma", 3, 2)
        tau = pm.Gamma("tau", 2, 5) if kind not in ("known", "flat") else 0.4
        mean = pm.Flat("a") if kind in ("flat", "centred") else pm.Normal("a", 2, 3)
        if kind == "flat":
            beta = pm.Flat("beta", shape=columns)
        elif kind == "non-centred":
            beta = 0.1 + tau * pm.Normal("beta", 0.2, rng.uniform(1, 2, columns))
        elif kind == "pooled":
            beta = pm.Normal(
                "beta", pm.Normal("mu", 1, 2) + pm.Laplace("shift", 0, 1), tau, shape=columns
            )
        elif kind == "two scales":
            beta = pm.Normal("beta", 0.1, pt.where(np.arange(columns) < half, tau, sigma))
        elif kind == "spectrum":
            beta = pm.Normal("beta", shape=columns) * pt.exp(-tau * np.arange(columns) / columns)
        else:
            beta = pm.Normal("beta", 0, tau, shape=columns)
        if kind == "zero sum":
            mean += pm.ZeroSumNormal("effect", tau, shape=3)[group]
        if kind == "noise by group":
            sigma = sigma * pt.exp(tau * group)
        pm.Normal("y", mean + x @ beta, sigma, observed=y)
    return model


def process(kind, size=14):
    rng = np.random.default_rng(size)
    x = np.linspace(0, 5, size)[:, None] if kind == "grid" else rng.uniform(0, 5, (size, 2))
    y, d = np.sin(x[:, 0]) + rng.normal(0, 0.4, size), x.shape[1]
    with pm.Model() as model:
        length, height = pm.Gamma("length", 3, 2, shape=d), pm.Gamma("height", 3, 2)
        sigma, kernel = pm.Gamma("sigma", 2, 4), height**2 * cov.Matern52(d, length)
        mean = pm.gp.mean.Zero()
        if "mean" in kind:
            mean = pm.gp.mean.Linear(pm.Normal("beta", 1, 2, shape=d), pm.Flat("a"))
        if kind.startswith("marginal") or kind == "grid":
            y = np.stack([y, -y[::-1]]) if "outputs" in kind else y
            pm.gp.Marginal(mean_func=mean, cov_func=kernel).marginal_likelihood("y", x, y, sigma)
            return model
        options = {"reparameterize": "centred" not in kind, "n_outputs": 1 + ("outputs" in kind)}
        if kind == "by hand":
            f = pm.MvNormal("f", height, chol=pt.linalg.cholesky(kernel(x) + 1e-3 * np.eye(size)))
        else:
            f = pm.gp.Latent(mean_func=mean, cov_func=kernel).prior("f", x, **options)
        if "outputs" in kind:
            y = np.stack([y, -y[::-1]])
        if kind == "sum":
            f += sigma * pm.gp.Latent(cov_func=cov.Matern32(d, height)).prior("g", x)
        if kind == "repeats":
            at, by = rng.integers(size - 2, size=200), rng.integers(20, size=200)
            f, y = f[at] + pm.Normal("effect", 0, height, shape=20)[by], rng.normal(size=200)
        if kind == "averages":
            f, y = rng.uniform(size=(5, size)) @ f, y[:5]
        pm.Normal("y", f, sigma, observed=y)
    return model
