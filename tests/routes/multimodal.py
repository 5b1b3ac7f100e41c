"""Generated posteriors with several modes, each with its true distribution by quadrature.

A problem is a model, and the grid and masses of its variable `x`. NumPy alone computes those.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats


def midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def regression_evidence(designs, y, prior_sd, noise_scale):
    """log p(y) under each design (grid, rows, columns), with a HalfNormal prior on the noise."""
    values, vectors = np.linalg.eigh(designs.mT @ designs)
    projected = np.vecmat(y @ designs, vectors) ** 2
    terms = []
    for sigma in y.std() * np.exp(midpoints(-4, 1, 150)):
        precision = values / sigma**2 + prior_sd**-2
        squares = y @ y / sigma**2 - (projected / precision).sum(-1) / sigma**4
        prior = stats.halfnorm(0, noise_scale).logpdf(sigma) + np.log(sigma)
        terms.append(prior - len(y) * np.log(sigma) - (np.log(precision).sum(-1) + squares) / 2)
    return special.logsumexp(terms, axis=0)


def cycle(rng):
    time = np.sort(rng.uniform(0, rng.uniform(60, 400), rng.integers(40, 120)))
    y = rng.normal(size=len(time))
    for period, height in zip(rng.uniform(3, 38, 2), rng.uniform(0.4, 1.3, 2), strict=True):
        y += height * np.sin(2 * np.pi * time / period + rng.uniform(0, 6))
    with pm.Model() as model:
        angle, a = 2 * np.pi * time / pm.Uniform("x", 2.5, 40), pm.Normal("a", 0, 2, shape=2)
        pm.Normal(
            "y", a[0] * pt.sin(angle) + a[1] * pt.cos(angle), pm.HalfNormal("s", 2), observed=y
        )
    grid = 1 / midpoints(1 / 2.5, 1 / 40, 12_000)
    angles = 2 * np.pi * time / grid[:, None]
    designs = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    return model, grid, regression_evidence(designs, y, 2, 2) + 2 * np.log(grid)


def peak(rng):
    place, width = np.linspace(0, 100, 120), rng.uniform(0.6, 3)
    y = rng.normal(0, 0.5, len(place))
    for centre, height in zip(rng.uniform(5, 95, 3), rng.uniform(1.5, 3, 3), strict=True):
        y += height * np.exp(-(((place - centre) / width) ** 2) / 2)
    prior = stats.norm(rng.uniform(30, 70), rng.uniform(20, 80))
    with pm.Model() as model:
        shape = pt.exp(-(((place - pm.Normal("x", prior.mean(), prior.std())) / width) ** 2) / 2)
        pm.Normal("y", pm.Normal("a", 0, 5) * shape, pm.HalfNormal("s", 2), observed=y)
    grid = midpoints(-350, 450, 20_000)
    designs = np.exp(-(((place - grid[:, None]) / width) ** 2) / 2)[..., None]
    return model, grid, regression_evidence(designs, y, 5, 2) + prior.logpdf(grid)


def heavy_tail(rng):
    scale, nu = 10 ** rng.uniform(-1, 1), rng.choice([1, 2, 4])
    centres = scale * rng.uniform(-300, 300, rng.integers(2, 5))
    y = np.repeat(centres, rng.integers(2, 5, len(centres)))
    y = y + scale * rng.normal(0, 0.7, len(y))
    prior = stats.norm(0, scale * 10 ** rng.uniform(2, 3.5))
    with pm.Model() as model:
        pm.StudentT("y", nu=nu, mu=pm.Normal("x", 0, prior.std()), sigma=scale, observed=y)
    grid = scale * midpoints(-1000, 1000, 50_000)
    return model, grid, prior.logpdf(grid) + stats.t(nu, grid[:, None], scale).logpdf(y).sum(1)


def product(rng):
    (m, n), y, noise = rng.normal(0, 0.3, 2), rng.uniform(3, 40), rng.uniform(0.1, 1)
    power = rng.choice([1, 2, 3])
    with pm.Model() as model:
        x, b = pm.Normal("x", m, 2), pm.Normal("b", n, 2)
        pm.Normal("y", x**power * b, noise, observed=y)
    grid = midpoints(-20, 20, 40_000)
    evidence = stats.norm(n * grid**power, np.hypot(2 * grid**power, noise)).logpdf(y)
    return model, grid, stats.norm(m, 2).logpdf(grid) + evidence


def contaminated(rng):
    """One narrow component that may sit on any cluster, over a fixed wide one."""
    centres = rng.uniform(-40, 40, rng.integers(2, 5))
    y = np.repeat(centres, rng.integers(5, 8, len(centres)))
    y = y + rng.normal(0, 0.3, len(y))
    with pm.Model() as model:
        means = pt.stack([pm.Normal("x", 0, 50), 0])
        pm.NormalMixture("y", [0.4, 0.6], means, [0.3, 30], observed=y)
    grid = midpoints(-250, 250, 50_000)
    rows = 0.4 * stats.norm(grid[:, None], 0.3).pdf(y) + 0.6 * stats.norm(0, 30).pdf(y)
    return model, grid, stats.norm(0, 50).logpdf(grid) + np.log(rows).sum(1)


KINDS = (cycle, peak, heavy_tail, product, contaminated)


def problem(seed):
    """The model, and the true CDF of its `x`."""
    model, grid, log_masses = KINDS[seed % len(KINDS)](np.random.default_rng(seed))
    masses = special.softmax(log_masses)
    return model, lambda x: np.interp(x, grid, np.cumsum(masses) - masses / 2)
