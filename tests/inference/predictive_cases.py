"""Models that `cj.posterior` solves, each a function of its rows, with the likelihood named y."""

import numpy as np
import pymc as pm

N = 9
_rng = np.random.default_rng(3)
GROUP = np.array([0, 1, 2, 0, 1, 2, 0, 0, 1])
X = _rng.normal(1, 1, N)
EXPOSURE = _rng.uniform(0.5, 3, N)
REALS = 2 + X + _rng.normal(size=N)
POSITIVES = _rng.gamma(2, 1, N)
COUNTS = np.array([0, 3, 1, 7, 2, 2, 0, 4, 1])
VECTORS = _rng.normal(size=(N, 2)) @ [[1, 0.5], [0, 2]] + [1, -2]
TALLIES = _rng.multinomial(6, [0.2, 0.5, 0.3], N)
COV = np.array([[2.0, 0.6], [0.6, 1.0]])
CASES = {}


def case(y, **covariates):
    def register(define):
        def build(rows=slice(None)):
            with pm.Model() as model:
                given = {name: pm.Data(name, values[rows]) for name, values in covariates.items()}
                define(pm.Data("seen", y[rows]), **given)
            return model

        build.y, build.covariates = y, covariates
        CASES[define.__name__] = build
        return build

    return register


def rate(**options):
    return pm.Gamma("rate", 6.5, 2, **options)


@case(COUNTS % 2, g=GROUP)
def bernoulli(y, g):
    pm.Bernoulli("y", 1 - pm.Beta("p", 2, 3.5, shape=3)[g], observed=y)


@case(COUNTS, n=COUNTS + GROUP + 1)
def binomial(y, n):
    pm.Binomial("y", n, pm.Beta("p", 2, 3.5), observed=y)


@case(COUNTS + 1, g=GROUP)
def geometric(y, g):
    pm.Geometric("y", pm.Beta("p", 7, 3.5, shape=3)[g], observed=y)


@case(COUNTS, n=EXPOSURE)
def negative_binomial(y, n):
    pm.NegativeBinomial("y", n=n, p=pm.Beta("p", 7, 3.5), observed=y)


@case(COUNTS, g=GROUP, t=EXPOSURE)
def poisson(y, g, t):
    pm.Poisson("y", t * rate(shape=3)[g], observed=y)


@case(COUNTS, g=GROUP)
def stacked_rates(y, g):
    rates = pm.math.stack([rate(), 1 / pm.InverseGamma("wait", 3, 2), 1.5])
    pm.Poisson("y", rates[g], observed=y)


@case(POSITIVES, t=EXPOSURE)
def exponential(y, t):
    pm.Exponential("y", scale=t * pm.InverseGamma("wait", 5, 2), observed=y)


@case(np.minimum(POSITIVES, EXPOSURE), end=EXPOSURE)
def censored_exponential(y, end):
    pm.Censored("y", pm.Exponential.dist(rate()), None, end, observed=y)


@case(np.minimum(POSITIVES, EXPOSURE), end=EXPOSURE)
def censored_weibull(y, end):
    pm.Censored("y", pm.Weibull.dist(1.7, rate() ** (-1 / 1.7)), None, end, observed=y)


@case(POSITIVES, a=EXPOSURE)
def gamma(y, a):
    pm.Gamma("y", a, 2 * rate(), observed=y)


@case(POSITIVES, a=EXPOSURE + 5)
def inverse_gamma(y, a):
    pm.InverseGamma("y", a, 2 * rate(), observed=y)


@case(POSITIVES, t=EXPOSURE)
def weibull(y, t):
    pm.Weibull("y", 2.5, t * rate() ** -0.4, observed=y)


@case(POSITIVES, t=EXPOSURE)
def half_normal(y, t):
    pm.HalfNormal("y", tau=t * rate(), observed=y)


@case(POSITIVES + 0.2, m=EXPOSURE, g=GROUP)
def wald(y, m, g):
    pm.Wald("y", mu=m, lam=m * rate(shape=3)[g], alpha=0.1, observed=y)


@case(POSITIVES * (COUNTS != 1) * (COUNTS != 0), g=GROUP, t=EXPOSURE)
def hurdle_gamma(y, g, t):
    pm.HurdleGamma("y", pm.Beta("p", 2, 3.5, shape=3)[g], 1.5, rate(shape=3)[g] / t, observed=y)


@case(POSITIVES * (COUNTS != 0), x=X)
def hurdle_log_normal(y, x):
    pm.HurdleLogNormal("y", 1 - pm.Beta("p", 2, 3.5), pm.Normal("b", 0.2, 1) * x, 0.4, observed=y)


@case(POSITIVES * (COUNTS != 1) * (COUNTS != 0), g=GROUP)
def hurdle_log_student(y, g):
    p, tau = pm.Beta("p", 2, 3.5, shape=3), rate(shape=3)
    pm.HurdleLogNormal("y", p[g], pm.Normal("mu", 0.2, tau=tau / 2)[g], tau=tau[g], observed=y)


@case(COUNTS, g=GROUP, t=EXPOSURE)
def hurdle_poisson(y, g, t):
    pm.HurdlePoisson("y", pm.Beta("p", 2, 3.5, shape=3)[g], t, observed=y)


@case(COUNTS, n=EXPOSURE)
def hurdle_negative_binomial(y, n):
    pm.HurdleNegativeBinomial("y", pm.Beta("p", 2, 3.5), n=n, p=0.4, observed=y)


@case(POSITIVES + EXPOSURE, m=EXPOSURE)
def pareto(y, m):
    pm.Pareto("y", rate(), m, observed=y)


@case(REALS, x=X)
def laplace(y, x):
    pm.Laplace("y", x, 2 / rate(), observed=y)


@case(POSITIVES, g=GROUP, t=EXPOSURE)
def uniform(y, g, t):
    pm.Uniform("y", 0, t * pm.Pareto("top", 5, 0.7, shape=3)[g], observed=y)


@case(np.arctan(X) * 2, kappa=EXPOSURE)
def von_mises(y, kappa):
    pm.VonMises("y", pm.VonMises("mu", 2.5, 1.2), kappa, observed=y)


@case(GROUP[::-1], g=GROUP)
def transitions(y, g):
    pm.Categorical("y", pm.Dirichlet("p", [1, 2, 0.5], shape=(3, 3))[g], observed=y)


@case(TALLIES, n=TALLIES.sum(1))
def multinomial(y, n):
    pm.Multinomial("y", n, pm.Dirichlet("p", [1, 2, 0.5]), observed=y)


@case(TALLIES, n=TALLIES.sum(1))
def two_way_table(y, n):
    a, b = pm.Beta("a", 2, 3.5), pm.Beta("b", 4, 1.5)
    pm.Multinomial("y", n, pm.math.stack([a * b, a * (1 - b), 1 - a]), observed=y)


@case(TALLIES, n=TALLIES.sum(1))
def genotypes(y, n):
    p = pm.Beta("p", 2, 3.5)
    pm.Multinomial("y", n, pm.math.stack([p**2, 2 * p * (1 - p), (1 - p) ** 2]), observed=y)


@case(GROUP, g=GROUP[::-1] % 2)
def broken_sticks(y, g):
    a, b = pm.Beta("a", 2, 3.5, shape=2)[g], pm.Beta("b", 4, 1.5)
    pm.Categorical("y", pm.math.stack([a, (1 - a) * b, (1 - a) * (1 - b)], axis=1), observed=y)


@case(REALS, x=X, g=GROUP, s=EXPOSURE)
def multilevel(y, x, g, s):
    level = pm.Normal("level", 1, 3) + pm.ZeroSumNormal("offset", 0.7, shape=3)[g]
    pm.Normal("y", level + pm.Normal("slope", 0.5, 2) * x, s, observed=y)


@case(REALS, x=X, g=GROUP)
def known_mean(y, x, g):
    pm.Normal("y", x, tau=rate(shape=3)[g], observed=y)


@case(REALS, design=np.column_stack([np.ones(N), X]), w=EXPOSURE)
def normal_inverse_gamma(y, design, w):
    sigma = pm.math.sqrt(pm.InverseGamma("variance", 4, 3))
    pm.Normal("y", design @ pm.Normal("b", [1, 0], 2 * sigma), sigma * w, observed=y)


@case(POSITIVES, x=X)
def log_normal(y, x):
    pm.LogNormal("y", pm.Normal("b", 0.2, 1) * x, 0.6, observed=y)


@case(POSITIVES, g=GROUP)
def log_student(y, g):
    tau = rate(shape=3)
    pm.LogNormal("y", pm.Normal("mu", 0.2, tau=tau / 2)[g], tau=tau[g], observed=y)


@case(VECTORS, x=X)
def known_covariance(y, x):
    mu = pm.MvNormal("mu", [1, 0], [[1, -0.4], [-0.4, 3]])
    pm.MvNormal("y", mu + x[:, None] * pm.Normal("shift", 0.3, 1), COV, observed=y)


@case(VECTORS, x=X)
def scaled_covariance(y, x):
    variance = pm.InverseGamma("variance", 4, 3)
    mu = pm.MvNormal("mu", [1, 0], variance * np.eye(2))
    pm.MvNormal("y", mu * x[:, None], variance * COV, observed=y)


@case(VECTORS, x=X)
def normal_wishart(y, x):
    precision = pm.Wishart("precision", 7, V=COV)
    mu = pm.MvNormal("mu", [1, 0], tau=0.5 * precision)
    pm.MvNormal("y", mu * x[:, None], tau=precision, observed=y)


@case(VECTORS, x=X)
def wishart(y, x):
    mean = x[:, None] * np.array([1, -1])
    pm.MvNormal("y", mean, tau=pm.Wishart("precision", 7, V=COV), observed=y)
