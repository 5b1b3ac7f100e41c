"""Models of sizes and shapes that nothing was tuned for. Each takes a generator."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator


def small_coin(rng: Generator) -> pm.Model:
    """Beta-Bernoulli, 50 rows."""
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 3, 2), observed=rng.binomial(1, 0.4, 50))
    return model


def scalars_in_a_loop(rng: Generator) -> pm.Model:
    """500 scalar Gamma rates, each with its own Poisson likelihood."""
    with pm.Model() as model:
        for k in range(500):
            pm.Poisson(f"y{k}", pm.Gamma(f"rate{k}", 2, 1), observed=rng.poisson(2, 20))
    return model


def stacked_scalars(rng: Generator) -> pm.Model:
    """500 scalar Normal effects made in a loop, two unknown scales, 10,000 rows."""
    group = rng.integers(500, size=10_000)
    with pm.Model() as model:
        spread = pm.HalfNormal("spread", 2)
        effects = pt.stack([pm.Normal(f"a{k}", 0, spread) for k in range(500)])
        y = rng.normal(rng.normal(size=500)[group])
        pm.Normal("y", effects[group], pm.HalfNormal("sigma", 2), observed=y)
    return model


def many_groups(rng: Generator) -> pm.Model:
    """Varying intercepts, 100,000 groups, 400,000 rows."""
    group, x = rng.integers(100_000, size=400_000), rng.normal(size=400_000)
    y = rng.normal(rng.normal(1, 0.8, 100_000)[group] + 0.3 * x)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=100_000)
        pm.Normal("y", a[group] + pm.Normal("b") * x, pm.HalfNormal("sigma", 2), observed=y)
    return model


def wide_regression(rng: Generator) -> pm.Model:
    """200 columns with a shared prior scale, 20,000 rows."""
    x = rng.normal(size=(20_000, 200))
    y = rng.normal(x @ rng.normal(0, 0.3, 200))
    with pm.Model() as model:
        b = pm.Normal("b", 0, pm.HalfCauchy("tau", 1), shape=200)
        pm.Normal("y", x @ b, pm.Exponential("sigma", 1), observed=y)
    return model


def random_walk(rng: Generator) -> pm.Model:
    """A local level over 5,000 steps."""
    y = rng.normal(rng.normal(0, 0.2, 5_000).cumsum())
    with pm.Model() as model:
        step, start = pm.HalfNormal("step", 1), pm.Normal.dist(0, 5)
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=start, steps=4_999)
        pm.Normal("y", level, pm.HalfNormal("sigma", 2), observed=y)
    return model


def correlated_effects(rng: Generator) -> pm.Model:
    """Three LKJ-correlated effects in each of 60 groups, 3,000 rows."""
    group, x = rng.integers(60, size=3_000), rng.normal(size=(3_000, 3))
    y = rng.normal((x * rng.normal(0, [1, 0.5, 0.2], (60, 3))[group]).sum(1))
    with pm.Model() as model:
        chol, *_ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
        b = pm.Normal("mean", 0, 3, shape=3) + pm.Normal("z", shape=(60, 3)) @ chol.T
        pm.Normal("y", (x * b[group]).sum(1), pm.HalfNormal("sigma", 2), observed=y)
    return model


def change_point(rng: Generator) -> pm.Model:
    """Two Poisson rates and a change point among 1,000 days."""
    day = np.arange(1_000)
    with pm.Model() as model:
        early = day < pm.DiscreteUniform("change", 1, 999)
        rate = pt.switch(early, pm.Exponential("early", 0.3), pm.Exponential("late", 0.3))
        pm.Poisson("y", rate, observed=rng.poisson(np.where(day < 640, 3, 3.6)))
    return model


def twenty_components(rng: Generator) -> pm.Model:
    """An ordered mixture of 20 Normals with one scale, 10,000 rows."""
    centres = 5.0 * np.arange(20)
    y = rng.normal(centres[rng.integers(20, size=10_000)])
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", 50, 40, shape=20, transform=ordered, initval=centres)
        w = pm.Dirichlet("w", np.full(20, 4.0))
        pm.NormalMixture("y", w, mu, pm.HalfNormal("sigma", 2), observed=y)
    return model


def logistic(rng: Generator) -> pm.Model:
    """Logistic regression, 2,000 rows by 8 columns."""
    x = rng.normal(size=(2_000, 8))
    with pm.Model() as model:
        y = rng.logistic(x @ rng.normal(size=8)) > 0
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 2, shape=8), observed=y)
    return model


def multilevel_counts(rng: Generator) -> pm.Model:
    """NegativeBinomial counts with exposure, 3,000 rows in 80 groups."""
    group, x, days = rng.integers(80, size=3_000), rng.normal(size=3_000), rng.uniform(1, 7, 3_000)
    y = rng.poisson(rng.gamma(4, days * np.exp(rng.normal(0, 0.5, 80)[group] + 0.3 * x) / 4))
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 3), pm.HalfNormal("tau", 1), shape=80)
        rate = pt.exp(a[group] + pm.Normal("b") * x)
        pm.NegativeBinomial("y", mu=days * rate, alpha=pm.Gamma("alpha", 2, 0.3), observed=y)
    return model


WORKLOADS = [
    small_coin,
    scalars_in_a_loop,
    stacked_scalars,
    many_groups,
    wide_regression,
    random_walk,
    correlated_effects,
    change_point,
    twenty_components,
    logistic,
    multilevel_counts,
]
