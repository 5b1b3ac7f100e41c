"""Generalised linear and multilevel models, in the spellings that people use."""

from functools import partial

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
from scipy import special

ROWS, GROUPS = 400, 12
_rng = np.random.default_rng(13)
X = _rng.normal(size=(ROWS, 4))
GROUP, OTHER = _rng.integers(GROUPS, size=ROWS), _rng.integers(5, size=ROWS)
ETA = 0.3 + X @ [0.6, -0.4, 0.2, 0.0] + _rng.normal(0, 0.5, GROUPS)[GROUP]
BINARY = _rng.binomial(1, special.expit(ETA))
TRIALS = _rng.integers(0, 9, ROWS)
SUCCESSES = _rng.binomial(TRIALS, special.expit(ETA))
EXPOSURE = _rng.uniform(0.5, 2, ROWS)
SOMETIMES = EXPOSURE * (_rng.random(ROWS) > 0.1)
COUNTS = _rng.poisson(SOMETIMES * np.exp(ETA) * _rng.gamma(3, 1 / 3, ROWS))
POSITIVE = _rng.gamma(3, np.exp(ETA) / 3)
SHARES = _rng.beta(8 * special.expit(ETA), 8 * special.expit(-ETA)).clip(1e-4, 1 - 1e-4)
REAL = ETA + 0.7 * _rng.standard_t(4, ROWS)
LEVELS = np.digitize(ETA + _rng.logistic(size=ROWS), [-1, 0.3, 1.5])
TALLIES = _rng.multinomial(TRIALS + 1, special.softmax(np.outer(ETA, [0, 1, -1]), 1))
ORDERED = pm.distributions.transforms.ordered


def linear(name="b", prior=None):
    prior = prior or partial(pm.Normal, mu=0.1, sigma=1.5)
    return pm.Normal(f"{name}0", -0.2, 2) + X @ prior(name, shape=4)


def positive(name="s"):
    return pm.Gamma(name, 3, 1)


def cuts(**options):
    return pm.Normal("cuts", [-1.5, 0.2, 1.8], 1.5, **options)


LINKS = {
    "invlogit": pm.math.invlogit,
    "one over": lambda x: 1 / (1 + pt.exp(-x)),
    "odds": lambda x: pt.exp(x) / (1 + pt.exp(x)),
    "complement": lambda x: 1 - 1 / (1 + pt.exp(x)),
    "tanh": lambda x: 0.5 * (1 + pt.tanh(x / 2)),
    "deterministic": lambda x: pm.Deterministic("p", pt.sigmoid(pm.Deterministic("eta", x))),
    "invprobit": pm.math.invprobit,
    "probit by erf": lambda x: 0.5 + 0.5 * pt.erf(x / np.sqrt(2)),
    "probit by erfc": lambda x: 0.5 * pt.erfc(-x / pt.sqrt(2.0)),
    "probit by logcdf": lambda x: pt.exp(pm.logcdf(pm.Normal.dist(), x)),
    "cloglog": lambda x: 1 - pt.exp(-pt.exp(x)),
    "cloglog by expm1": lambda x: -pt.expm1(-pt.exp(x)),
}


def _bernoulli(link):
    pm.Bernoulli("y", link(linear()), observed=BINARY)


def _binomial(link):
    pm.Binomial("y", TRIALS, link(linear()), observed=SUCCESSES)


def _logit(eta):
    pm.Bernoulli("y", logit_p=eta, observed=BINARY)


def _prior(prior):
    _logit(linear(prior=prior))


def _effects(name, index, size, centred):
    spread = pm.HalfNormal(f"{name}_sd", 1)
    if centred:
        return pm.Normal(name, 0, spread, shape=size)[index]
    return (spread * pm.Normal(name, shape=size))[index]


def _nested(centred):
    if centred:
        top = pm.Normal("top", 0, pm.HalfNormal("top_sd", 1), shape=4)
        effect = pm.Normal("u", top[np.arange(GROUPS) % 4], pm.HalfNormal("u_sd", 1))[GROUP]
    else:
        effect = _effects("top", GROUP % 4, 4, False) + _effects("u", GROUP, GROUPS, False)
    _logit(linear() + effect)


def _crossed(centred):
    _logit(linear() + _effects("u", GROUP, GROUPS, centred) + _effects("v", OTHER, 5, centred))


def _correlated(centred):
    root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    if centred:
        u = pm.MvNormal("u", np.zeros(2), chol=root, shape=(GROUPS, 2))
    else:
        u = pt.dot(root, pm.Normal("u", shape=(2, GROUPS))).T
    _logit(linear() + u[GROUP, 0] + u[GROUP, 1] * X[:, 0])


def _softmax(reference):
    eta = pm.Normal("a", 0.1, 1, shape=4 - reference) + X @ pm.Normal(
        "b", 0, 1, shape=(4, 4 - reference)
    )
    eta = pt.concatenate([pt.zeros((ROWS, 1)), eta], axis=1) if reference else eta
    pm.Categorical("y", pm.math.softmax(eta, axis=1), observed=LEVELS)


def _three():
    return X @ pm.Normal("b", 0.1, 1, shape=(4, 3))


def _gamma_by_sigma():
    pm.Gamma("y", mu=pt.exp(linear()), sigma=positive(), observed=POSITIVE)


def _gamma():
    shape = positive()
    pm.Gamma("y", shape, shape / pt.exp(linear()), observed=POSITIVE)


def _beta():
    mean, size = pt.sigmoid(linear()), positive()
    pm.Beta("y", mean * size, (1 - mean) * size, observed=SHARES)


def _censored(dist, lower, upper, values):
    pm.Censored("y", dist, lower, upper, observed=np.clip(values, lower, upper))


def _several():
    eta = linear()
    _logit(eta)
    pm.Poisson("counts", pt.exp(0.5 * eta + pm.Normal("c", 0, 1)), observed=COUNTS)
    pm.Normal("real", eta, positive(), observed=REAL)


def _custom():
    def logp(value, mu, scale):
        z = (value - mu) / scale
        return -pt.log(pt.cosh(z)) - pt.log(np.pi * scale)

    pm.CustomDist("y", linear(), positive(), logp=logp, observed=REAL)


def _custom_quantile():
    def logp(value, mu):
        return -(value - mu) * (0.3 - (value < mu)) + np.log(0.21)

    pm.CustomDist("y", linear(), logp=logp, observed=REAL)


def _dims():
    model = pm.modelcontext(None)
    model.add_coords({"row": range(ROWS), "column": range(4), "group": range(GROUPS)})
    x, group = pmd.Data("x", X, dims=("row", "column")), pmd.Data("g", GROUP, dims="row")
    u = pmd.Normal("u", 0, pmd.HalfNormal("u_sd", 1), dims="group")
    eta = x.dot(pmd.Normal("b", 0.1, 1, dims="column")) + u.isel(group=group)
    pmd.StudentT("y", 4, mu=eta, sigma=0.8, observed=pmd.as_xtensor(REAL, dims=("row",)))


def _in_data():
    eta = pm.Data("x", X) @ pm.Normal("b", 0.1, 1, shape=4)
    pm.Poisson("y", pm.Data("t", EXPOSURE) * pt.exp(eta), observed=pm.Data("counts", COUNTS))


def _table():
    eta = pm.Normal("a", 0, 1, shape=(20, 1)) - pm.Normal("b", 0.2, 1, shape=20)
    pm.Bernoulli("y", logit_p=eta, observed=BINARY.reshape(20, 20))


def _leaf():
    eta = linear()
    _logit(eta)
    pm.Bernoulli("new", logit_p=eta[:3])


def _missing(values):
    return np.where(np.arange(ROWS) % 50 == 7, np.nan, values)


BUILDERS = {
    **{f"Bernoulli, {name}": partial(_bernoulli, link) for name, link in LINKS.items()},
    **{
        f"Binomial, {name}": partial(_binomial, LINKS[name])
        for name in ("one over", "invprobit", "cloglog")
    },
    "Bernoulli, logit_p": lambda: _logit(linear()),
    "Binomial, logit_p": lambda: pm.Binomial("y", TRIALS, logit_p=linear(), observed=SUCCESSES),
    "Bernoulli, guessing": lambda: _bernoulli(lambda x: 0.1 + 0.85 * pt.sigmoid(x)),
    "BetaBinomial": lambda: pm.BetaBinomial(
        "y", n=TRIALS, alpha=pt.exp(linear()), beta=positive(), observed=SUCCESSES
    ),
    "Poisson, offset": lambda: pm.Poisson(
        "y", pt.exp(linear() + np.log(EXPOSURE)), observed=COUNTS
    ),
    "Poisson, zero exposures": lambda: pm.Poisson(
        "y", SOMETIMES * pt.exp(linear()), observed=COUNTS
    ),
    "Poisson, infinite offsets": lambda: pm.Poisson(
        "y", pt.exp(linear() + pt.log(SOMETIMES)), observed=COUNTS
    ),
    "Poisson, softplus": lambda: pm.Poisson("y", pt.softplus(linear()), observed=COUNTS),
    "Poisson, in Data": _in_data,
    "NegativeBinomial": lambda: pm.NegativeBinomial(
        "y", mu=EXPOSURE * pt.exp(linear()), alpha=positive(), observed=COUNTS
    ),
    "NegativeBinomial, zero exposures": lambda: pm.NegativeBinomial(
        "y", mu=SOMETIMES * pt.exp(linear()), alpha=1 / positive(), observed=COUNTS
    ),
    "NegativeBinomial, by p": lambda: pm.NegativeBinomial(
        "y", n=positive(), p=pt.sigmoid(linear()), observed=COUNTS
    ),
    "Geometric": lambda: pm.Geometric("y", pt.sigmoid(linear()), observed=COUNTS + 1),
    "Exponential": lambda: pm.Exponential("y", pt.exp(-linear()), observed=POSITIVE),
    "Gamma": _gamma,
    "Gamma, by sigma": _gamma_by_sigma,
    "Beta": _beta,
    "Beta, by nu": lambda: pm.Beta("y", mu=pt.sigmoid(linear()), nu=positive(), observed=SHARES),
    "Weibull": lambda: pm.Weibull("y", positive(), pt.exp(linear()), observed=POSITIVE),
    "StudentT": lambda: pm.StudentT(
        "y", nu=positive("nu"), mu=linear(), sigma=positive(), observed=REAL
    ),
    "Laplace": lambda: pm.Laplace("y", linear(), positive(), observed=REAL),
    "censored Normal": lambda: _censored(pm.Normal.dist(linear(), positive()), -0.5, 1.5, REAL),
    "censored Weibull": lambda: _censored(
        pm.Weibull.dist(positive(), pt.exp(linear())), None, 1.5 * EXPOSURE, POSITIVE
    ),
    "censored Exponential": lambda: _censored(
        pm.Exponential.dist(pt.exp(-linear())), None, np.where(BINARY, np.inf, 1.0), POSITIVE
    ),
    "censored LogNormal": lambda: _censored(
        pm.LogNormal.dist(linear(), positive()), None, 2.0, POSITIVE
    ),
    "truncated Normal": lambda: pm.TruncatedNormal(
        "y", linear(), positive(), lower=0, observed=np.abs(REAL + 1.5)
    ),
    "twice truncated Normal": lambda: pm.TruncatedNormal(
        "y", linear(), positive(), lower=0, upper=1, observed=SHARES
    ),
    "truncated Poisson": lambda: pm.Truncated(
        "y", pm.Poisson.dist(pt.exp(linear())), lower=1, observed=COUNTS + 1
    ),
    "ordered logit": lambda: pm.OrderedLogistic(
        "y", linear(), cuts(transform=ORDERED), observed=LEVELS
    ),
    "ordered logit, free cuts": lambda: pm.OrderedLogistic("y", linear(), cuts(), observed=LEVELS),
    "ordered logit, known cuts": lambda: pm.OrderedLogistic(
        "y", linear(), [-1, 0.3, 1.5], observed=LEVELS
    ),
    "ordered probit": lambda: pm.OrderedProbit(
        "y", linear(), cuts(transform=ORDERED), observed=LEVELS
    ),
    "ordered probit, free cuts": lambda: pm.OrderedProbit("y", linear(), cuts(), observed=LEVELS),
    "softmax": partial(_softmax, False),
    "softmax, with a reference": partial(_softmax, True),
    "softmax, logit_p": lambda: pm.Categorical("y", logit_p=_three(), observed=LEVELS % 3),
    "Multinomial": lambda: pm.Multinomial(
        "y", TRIALS + 1, pm.math.softmax(_three(), axis=-1), observed=TALLIES
    ),
    "zero-inflated Poisson": lambda: pm.ZeroInflatedPoisson(
        "y", pt.sigmoid(linear("c")), pt.exp(linear()), observed=COUNTS
    ),
    "zero-inflated NegativeBinomial": lambda: pm.ZeroInflatedNegativeBinomial(
        "y", pm.Beta("psi", 3, 2), mu=pt.exp(linear()), alpha=positive(), observed=COUNTS
    ),
    "zero-inflated Binomial": lambda: pm.ZeroInflatedBinomial(
        "y", pm.Beta("psi", 3, 2), TRIALS, pt.sigmoid(linear()), observed=SUCCESSES
    ),
    "hurdle Poisson": lambda: pm.HurdlePoisson(
        "y", pt.sigmoid(linear("c")), pt.exp(linear()), observed=COUNTS
    ),
    "hurdle NegativeBinomial": lambda: pm.HurdleNegativeBinomial(
        "y", pt.sigmoid(linear("c")), mu=pt.exp(linear()), alpha=positive(), observed=COUNTS
    ),
    "hurdle Gamma": lambda: pm.HurdleGamma(
        "y", pt.sigmoid(linear("c")), positive(), pt.exp(-linear()), observed=POSITIVE * BINARY
    ),
    "hurdle LogNormal": lambda: pm.HurdleLogNormal(
        "y", pt.sigmoid(linear("c")), linear(), positive(), observed=POSITIVE * BINARY
    ),
    "modelled scale": lambda: pm.Normal("y", linear(), pt.exp(linear("c")), observed=REAL),
    "several likelihoods": _several,
    "CustomDist": _custom,
    "CustomDist, a quantile": _custom_quantile,
    "CustomDist, derived": lambda: pm.CustomDist(
        "y",
        linear(),
        dist=lambda mu, size: pt.exp(pm.Logistic.dist(mu, size=size)),
        observed=POSITIVE,
    ),
    "AsymmetricLaplace": lambda: pm.AsymmetricLaplace(
        "y", mu=linear(), b=positive(), q=0.3, observed=REAL
    ),
    "dims": _dims,
    "a table of answers": _table,
    **{
        f"{build.__name__[1:]}, {'centred' if centred else 'not centred'}": partial(build, centred)
        for build in (_nested, _crossed, _correlated)
        for centred in (True, False)
    },
    "ZeroSumNormal": lambda: _logit(
        linear() + pm.ZeroSumNormal("u", pm.HalfNormal("u_sd", 1), shape=GROUPS)[GROUP]
    ),
    "random walk": lambda: _logit(
        pm.GaussianRandomWalk(
            "u", 0, pm.HalfNormal("u_sd", 1), init_dist=pm.Normal.dist(0, 2), shape=GROUPS
        )[GROUP]
    ),
    "random walk, by cumsum": lambda: _logit(
        linear() + (pm.HalfNormal("u_sd", 1) * pm.Normal("u", shape=GROUPS)).cumsum()[GROUP]
    ),
    "StudentT priors": partial(_prior, partial(pm.StudentT, nu=3, mu=0.1, sigma=2.5)),
    "Cauchy priors": partial(_prior, partial(pm.Cauchy, alpha=0.1, beta=2.5)),
    "Laplace priors": partial(_prior, partial(pm.Laplace, mu=0.1, b=0.7)),
    "Uniform priors": partial(_prior, partial(pm.Uniform, lower=-6, upper=9)),
    "many Uniform priors": lambda: _logit(pm.Uniform("u", -4, 5, shape=GROUPS)[GROUP]),
    "Flat priors": partial(_prior, pm.Flat),
    "missing answers": lambda: pm.Bernoulli("y", logit_p=linear(), observed=_missing(BINARY)),
    "missing measurements": lambda: pm.StudentT("y", 4, mu=linear(), observed=_missing(REAL)),
    "an unobserved leaf": _leaf,
}


def build(name):
    with pm.Model() as model:
        BUILDERS[name]()
    return model
