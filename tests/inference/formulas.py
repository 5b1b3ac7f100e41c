"""Bambi models of many families, with covariates far from zero so that centring matters."""

import bambi as bmb
import numpy as np
import pandas as pd
from scipy.special import expit

_rng = np.random.default_rng(3)
_N = 150
_x, _g = _rng.normal(20, 2, _N), _rng.integers(6, size=_N)
_eta = 0.3 * (_x - 20) + _rng.normal(0, 0.5, 6)[_g]
_time, _stop = _rng.weibull(1.5, _N) * np.exp(_eta), _rng.uniform(0.5, 4, _N)
ROWS = pd.DataFrame(
    {
        "x": _x,
        "g": np.array(list("abcdef"))[_g],
        "kind": _rng.choice(["u", "v", "w"], _N),
        "real": _rng.normal(87 + 5 * _eta, 2),
        "flip": _rng.binomial(1, expit(_eta)),
        "trials": np.full(_N, 12),
        "hits": _rng.binomial(12, expit(_eta + _rng.normal(0, 0.5, _N))),
        "count": _rng.negative_binomial(4, 4 / (4 + np.exp(1 + _eta))),
        "zeros": _rng.poisson(np.exp(1 + _eta)) * _rng.binomial(1, 0.7, _N),
        "days": _rng.uniform(1, 2, _N),
        "size": _rng.gamma(4, np.exp(_eta) / 4),
        "spend": _rng.gamma(4, np.exp(_eta) / 4) * _rng.binomial(1, 0.6, _N),
        "share": _rng.beta(9 * expit(_eta), 9 * expit(-_eta)),
        "grade": pd.cut(_eta + _rng.logistic(size=_N), [-np.inf, -1, 1, np.inf], labels=[*"lmh"]),
        "time": np.minimum(_time, _stop),
        "status": np.where(_time > _stop, "right", "none"),
    }
)
FORMULAS = {
    "gaussian": ("real ~ x + kind + (1|g)", {}),
    "t": ("real ~ x", {}),
    "laplace": ("real ~ x", {}),
    "bernoulli": ("flip ~ x + (1|g)", {}),
    "binomial": ("p(hits, trials) ~ x + kind", {"link": "probit"}),
    "beta_binomial": ("p(hits, trials) ~ x", {}),
    "poisson": ("count ~ x + offset(np.log(days)) + (1|g)", {}),
    "negativebinomial": ("count ~ x + kind", {}),
    "zero_inflated_poisson": ("zeros ~ x", {}),
    "gamma": ("size ~ x", {"link": "log"}),
    "hurdle_lognormal": ("spend ~ x", {}),
    "wald": ("size ~ x", {"link": "log"}),
    "beta": ("share ~ x", {}),
    "categorical": ("kind ~ x", {}),
    "cumulative": ("grade ~ scale(x)", {}),
    "weibull": ("censored(time, status) ~ x", {"link": "log"}),
}


def build(family):
    formula, options = FORMULAS[family]
    return bmb.Model(formula, ROWS, family=family, **options)
