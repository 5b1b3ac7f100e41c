"""A model for every likelihood that version 1 of the saved format could hold.

`fixtures/version1/NAME.stats` is `cj.summarize(*build(NAME))` as the first release saved it. Those
files are never written again, so neither these models nor their rows may change.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln

import conjugacy as cj
from tests.streams import models

STEP = np.arange(1, 25)
UNIT = (STEP * 37 % 101 + 1) / 103
OTHER = (STEP * 59 % 97 + 1) / 99
ROWS = {
    "x": 4 * UNIT - 2,
    "y": 3 * OTHER + UNIT - 1,
    "site": STEP * STEP % 7 % 3,
    "hours": 0.5 + 1.5 * OTHER,
    "share": UNIT,
    "count": STEP * 5 % 7,
    "flag": STEP * STEP % 5 % 2,
    "trials": 3 + STEP % 6,
    "wins": STEP * 3 % 4,
    "X": np.c_[2 * UNIT - 1, OTHER**2],
    "Y": np.c_[OTHER - UNIT**2, 3 * UNIT * OTHER],
    "counts": np.c_[STEP % 3, STEP % 4, 9 - STEP % 3 - STEP % 4],
    "shares": np.c_[UNIT / 2, OTHER / 2, 1 - UNIT / 2 - OTHER / 2],
}
DISPERSED = cj.exponential_family(lambda x: (x, gammaln(x + 1)), support=range(60))


def chance(d):
    return pm.Beta("p", 2, 3, dims="g")[d("site")]


def rate(d):
    return pm.Gamma("rate", 2, 3, dims="g")[d("site")]


def scale(d):
    return pm.InverseGamma("scale", 3, 2, dims="g")[d("site")]


def level(d):
    return pm.Normal("level", 0.3, 2, dims="g")[d("site")]


def shares():
    return pm.Dirichlet("p", [1.0, 2, 3], dims="g")


def free(name):
    return pm.HalfNormal(name, 2)


def genotypes(d):
    p = pm.Beta("p", 2, 3)
    pm.Categorical("obs", pt.stack([p**2, 2 * p * (1 - p), (1 - p) ** 2]), observed=d("site"))


def normal_wishart(d):
    precision = pm.Wishart("T", 4, np.eye(2))
    mean = pm.MvNormal("mean", np.zeros(2), tau=0.5 * precision)
    pm.MvNormal("obs", mean, tau=precision, observed=d("Y"))


def precision_by_group(d):
    precision = pm.Wishart("T", 4, np.eye(2), shape=(3, 2, 2))[d("site")]
    pm.MvNormal("obs", np.array([0.1, 0.2]), tau=precision, observed=d("Y"))


def correlated(d):
    root, *_ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("obs", pm.Normal("mean", 0.3, 2, shape=2), chol=root, observed=d("Y"))


def natural(family, column, lambda1):
    def define(d):
        eta = cj.ConjugatePrior("eta", family, lambda1, 2.0)
        cj.ExponentialFamily("obs", family, eta, observed=d(column))

    return define


def censored_weibull(d):
    law = pm.Weibull.dist(2, rate(d) ** -0.5)
    pm.Censored("obs", law, None, 1.5, observed=d("hours", lambda v: np.minimum(v, 1.5)))


def observing(law, column, **parameters):
    """Each parameter that is a function is given the maker of containers."""

    def define(d):
        given = {k: v(d) if callable(v) else v for k, v in parameters.items()}
        law("obs", **given, observed=d(column))

    return define


LIKELIHOODS = {define.__name__: define for define in [*models.EXACT, models.multilevel]} | {
    "bernoulli": observing(pm.Bernoulli, "flag", p=chance),
    "bernoulli_complement": observing(pm.Bernoulli, "flag", p=lambda d: 1 - chance(d)),
    "bernoulli_logit": observing(pm.Bernoulli, "flag", logit_p=lambda d: pm.Normal("a", 0.3, 2)),
    "bernoulli_product": observing(
        pm.Bernoulli, "flag", p=lambda d: pm.Beta("p", 2, 3) * pm.Beta("q", 4, 1)
    ),
    "geometric": observing(pm.Geometric, "trials", p=chance),
    "negative_binomial": observing(pm.NegativeBinomial, "count", n=3.5, p=chance),
    "multinomial": observing(pm.Multinomial, "counts", n=9, p=lambda d: shares()),
    "genotypes": genotypes,
    "poisson_log": observing(pm.Poisson, "count", mu=lambda d: pt.exp(pm.Normal("a", 0.3, 2))),
    "poisson_product": observing(pm.Poisson, "count", mu=lambda d: rate(d) * free("factor")),
    "beta": observing(pm.Beta, "share", alpha=lambda d: free("a"), beta=lambda d: free("b")),
    "beta_mean": observing(
        pm.Beta, "share", mu=lambda d: pm.Beta("m", 2, 3), nu=lambda d: free("nu")
    ),
    "logit_by_group": observing(
        pm.Bernoulli,
        "flag",
        p=lambda d: pt.sigmoid(free("sd") * pm.Normal("z", dims="g") + pm.Normal("a"))[d("site")],
    ),
    "dirichlet": observing(pm.Dirichlet, "shares", a=lambda d: pm.HalfNormal("a", 2, dims="g")),
    "exponential": observing(pm.Exponential, "hours", lam=rate),
    "exponential_scale": observing(pm.Exponential, "hours", scale=scale),
    "gamma": observing(pm.Gamma, "hours", alpha=2.5, beta=rate),
    "gamma_shape": observing(pm.Gamma, "hours", alpha=lambda d: free("a"), beta=rate),
    "gamma_mean": observing(pm.Gamma, "hours", mu=lambda d: free("m"), sigma=lambda d: free("s")),
    "chi_squared": observing(pm.ChiSquared, "hours", nu=lambda d: free("nu")),
    "inverse_gamma": observing(pm.InverseGamma, "hours", alpha=2.5, beta=rate),
    "weibull": observing(pm.Weibull, "hours", alpha=2, beta=lambda d: rate(d) ** -0.5),
    "censored_weibull": censored_weibull,
    "pareto": observing(pm.Pareto, "hours", alpha=rate, m=0.4),
    "uniform": observing(
        pm.Uniform, "hours", lower=0, upper=lambda d: pm.Pareto("top", 2, 0.5, dims="g")[d("site")]
    ),
    "laplace": observing(pm.Laplace, "y", mu=0.2, b=scale),
    "half_normal": observing(pm.HalfNormal, "hours", tau=rate),
    "normal_precision": observing(pm.Normal, "y", mu=0.2, tau=rate),
    "normal_variance": observing(pm.Normal, "y", mu=0.2, sigma=lambda d: scale(d) ** 0.5),
    "normal_sigma": observing(pm.Normal, "y", mu=0.2, sigma=lambda d: pm.HalfFlat("sigma")),
    "normal_product": observing(
        pm.Normal, "y", mu=lambda d: level(d) * pm.Normal("b", 1, 2) * d("x"), sigma=1.2
    ),
    "log_normal": observing(pm.LogNormal, "hours", mu=level, sigma=0.7),
    "log_normal_precision": observing(pm.LogNormal, "hours", mu=0.1, tau=rate),
    "von_mises": observing(pm.VonMises, "x", mu=lambda d: pm.VonMises("mu", 0.3, 1), kappa=1.5),
    "von_mises_kappa": observing(pm.VonMises, "x", mu=0.3, kappa=lambda d: free("kappa")),
    "covariance": observing(
        pm.MvNormal, "Y", mu=np.zeros(2), cov=lambda d: cj.InverseWishart("S", 5, np.eye(2))
    ),
    "normal_wishart": normal_wishart,
    "precision_by_group": precision_by_group,
    "correlated": correlated,
    "natural_poisson": natural(cj.families.Poisson, "count", 5.0),
    "natural_gamma": natural(cj.families.Gamma, "hours", [-1.0, 3.0]),
    "natural_custom": natural(DISPERSED, "count", [5.0, np.log(24)]),
}


def build(name):
    """Return the model, and the columns that it reads."""
    return models.build(LIKELIHOODS[name], ROWS)
