"""Small generalised models on which Laplace's method fails, each with its posterior on a grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

_rng = np.random.default_rng(4)
X = np.sort(_rng.normal(size=60))
ANSWERS = _rng.binomial(1, special.expit(0.4 + X))


@dataclass(frozen=True)
class Case:
    """`log_joint` takes the values of two variables on the `grid`, which holds all the mass.

    `read` gives those two values from a posterior's arrays.
    """

    write: Callable
    log_joint: Callable
    grid: tuple[np.ndarray, np.ndarray]
    read: Callable = lambda draws: (draws["a"], draws["b"])

    def model(self):
        with pm.Model() as model:
            self.write()
        return model

    def quadrature(self):
        """The log evidence, and the cumulative distribution of each variable on its grid."""
        first, second = self.grid
        with np.errstate(all="ignore"):
            logs = np.array([self.log_joint(np.full_like(second, a), second) for a in first])
        logs = logs + np.log(np.outer(*map(np.gradient, self.grid)))
        weights = special.softmax(logs)
        assert max(weights[[0, -1]].sum(), weights[:, [0, -1]].sum()) < 1e-4
        margins = weights.sum(1), weights.sum(0)
        return special.logsumexp(logs), [each.cumsum() - each / 2 for each in margins]


def span(low, high, count=300):
    return np.linspace(low, high, count)


def logistic(x, y, sd, grid, log_cdf=special.log_expit, link=pt.sigmoid):
    """An intercept and a slope with Normal priors, or with flat ones if `sd` is None."""

    def write():
        a, b = (pm.Normal(name, 0.3, sd) if sd else pm.Flat(name) for name in "ab")
        pm.Bernoulli("y", link(a + b * x), observed=y)

    def log_joint(a, b):
        prior = stats.norm.logpdf([a, b], 0.3, sd).sum(0) if sd else 0
        return prior + log_cdf((2 * y - 1) * (a[:, None] + b[:, None] * x)).sum(1)

    return Case(write, log_joint, grid)


def collinear():
    """The data fix only b₀ + b₁."""

    def write():
        b = pm.Normal("b", 0, 1e5, shape=2)
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0.3, 2) + np.c_[X, X] @ b, observed=ANSWERS)

    def log_joint(a, b):
        rows = special.log_expit((2 * ANSWERS - 1) * (a[:, None] + b[:, None] * X)).sum(1)
        return rows + stats.norm.logpdf(a, 0.3, 2) + stats.norm.logpdf(b, 0, 2**0.5 * 1e5)

    return Case(write, log_joint, (span(-3, 3), span(-2, 5)), lambda d: (d["a"], d["b"].sum(-1)))


def far_covariate():
    """Times in seconds since 1970. The grid is of the predictor at their centre."""
    centre, unit = 1.7e9, 50.0

    def write():
        eta = pm.Flat("a") + pm.Normal("b", 0, 1) * (centre + unit * X)
        pm.Bernoulli("y", logit_p=eta, observed=ANSWERS)

    def log_joint(a, b):
        rows = special.log_expit((2 * ANSWERS - 1) * (a[:, None] + unit * b[:, None] * X))
        return rows.sum(1) + stats.norm.logpdf(b)

    grid = span(-3, 3), span(-2 / unit, 5 / unit)
    return Case(write, log_joint, grid, lambda d: (d["a"] + centre * d["b"], d["b"]))


def huge_counts():
    y = _rng.poisson(np.exp(20 + 0.2 * X))
    x = np.c_[np.ones(60), X]
    mode = np.linalg.lstsq(x * y[:, None] ** 0.5, np.log(y) * y**0.5)[0]

    def write():
        pm.Poisson("y", pt.exp(pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * X), observed=y)

    def log_joint(a, b):
        rows = stats.poisson.logpmf(y, np.exp(a[:, None] + b[:, None] * X)).sum(1)
        return rows + stats.norm.logpdf([a, b], 0, 10).sum(0)

    return Case(write, log_joint, tuple(span(m - 5e-5, m + 5e-5, 150) for m in mode))


def groups(successes, trials, centred, grid):
    """An intercept, and the log of the effects' spread. Quadrature integrates each effect out."""
    z = span(-7, 7, 141)
    distinct, counts = np.unique(successes, return_counts=True)

    def write():
        a, spread = pm.Normal("a", -1, 3), pm.HalfNormal("b", 2)
        size = len(successes)
        eta = (
            pm.Normal("u", a, spread, shape=size)
            if centred
            else a + spread * pm.Normal("u", shape=size)
        )
        pm.Binomial("y", trials, logit_p=eta, observed=successes)

    def log_joint(a, b):
        p = special.expit(a[:, None] + np.exp(b)[:, None] * z)
        chances = stats.binom.pmf(distinct[:, None, None], trials, p) @ stats.norm.pdf(z) / 10
        prior = stats.norm.logpdf(a, -1, 3) + stats.halfnorm.logpdf(np.exp(b), scale=2) + b
        return counts @ np.log(chances) + prior

    return Case(write, log_joint, grid, lambda d: (d["a"], np.log(d["b"])))


def unbounded_dispersion():
    """Counts that vary less than a Poisson's, so that only the prior bounds alpha."""
    y = _rng.binomial(12, 0.3, 60)

    def write():
        alpha = pm.HalfCauchy("b", 10)
        pm.NegativeBinomial("y", mu=pt.exp(pm.Normal("a", 0, 2)), alpha=alpha, observed=y)

    def log_joint(a, b):
        alpha, mu = np.exp(b)[:, None], np.exp(a)[:, None]
        rows = stats.nbinom.logpmf(y, alpha, alpha / (alpha + mu)).sum(1)
        return rows + stats.norm.logpdf(a, 0, 2) + stats.halfcauchy.logpdf(np.exp(b), 0, 10) + b

    grid = span(0.7, 1.8, 120), span(-1, 17)
    return Case(write, log_joint, grid, lambda d: (d["a"], np.log(d["b"])))


def two_lines(rows):
    """Half the rows lie on each of two lines, so the slope has two modes of like mass."""
    x = np.tile(np.linspace(-1.5, 1.5, rows // 2), 2)
    noise = np.random.default_rng(rows).normal(0, 0.15, rows // 2)
    y = np.repeat([1.0, -1.0], rows // 2) * (x + np.tile(noise, 2))

    def write():
        mu = pm.Normal("a", 0, 2) + pm.Normal("b", 0.5, 1) * x
        pm.StudentT("y", nu=1.5, mu=mu, sigma=0.2, observed=y)

    def log_joint(a, b):
        each = stats.t.logpdf(y, 1.5, a[:, None] + b[:, None] * x, 0.2)
        return each.sum(1) + stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(b, 0.5, 1)

    return Case(write, log_joint, (span(-0.4, 0.4, 80), span(-1.4, 1.4, 600)))


_ONE_EVENT = 1 * (np.arange(60) == 40)
_DUMMY = 1.0 * (np.arange(60) % 6 == 0)
_SPARSE = _rng.binomial(2, special.expit(-2 + 2.5 * _rng.normal(size=150)))
_ALIKE = np.resize([9, 10, 11, 10], 40)

CASES = {
    "plain": logistic(X, ANSWERS, 2, (span(-3, 3), span(-2, 5))),
    "one event": logistic(X, _ONE_EVENT, 10, (span(-35, 1), span(-16, 18))),
    "one event, flat priors": logistic(X, _ONE_EVENT, None, (span(-60, 1, 500), span(-25, 35))),
    "no events": logistic(X, 0 * ANSWERS, 5, (span(-28, 0), span(-14, 14))),
    "separated": logistic(X, 1 * (X > 0.2), 10, (span(-22, 6), span(0, 60))),
    "separated, wide priors": logistic(X, 1 * (X > 0.2), 1e3, (span(-2e3, 300, 700), span(0, 6e3))),
    "separated, probit": logistic(
        X, 1 * (X > 0.2), 10, (span(-22, 6), span(0, 60)), special.log_ndtr, pm.math.invprobit
    ),
    "a level with no events": logistic(
        _DUMMY, ANSWERS * (1 - _DUMMY).astype(int), 20, (span(-2, 3), span(-110, 3))
    ),
    "collinear": collinear(),
    "a covariate near 1e9": far_covariate(),
    "huge counts": huge_counts(),
    "tiny groups": groups(_SPARSE, 2, False, (span(-6, 0, 90), span(-6, 2.4, 160))),
    "tiny groups, centred": groups(_SPARSE, 2, True, (span(-6, 0, 90), span(-6, 2.4, 160))),
    "a spread near 0": groups(_ALIKE, 30, True, (span(-1.1, -0.3, 80), span(-15, 0, 160))),
    "an unbounded dispersion": unbounded_dispersion(),
}
