"""The compiled density of each kind of model is PyMC's own, constants included."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError
from scipy import special, stats

import conjugacy as cj
from conjugacy.numerics.lanes import LANES
from conjugacy.routes.interface import Declined
from tests.latent.generalised import BINARY, BUILDERS, LINKS, X, build, linear
from tests.latent.helpers import compiled_density, proposed, target_of
from tests.oracle import ROUNDING, forward_log_density, model_log_density

# PyMC's Python linker is slow, so the other models are compared with it in the long run.
QUICK = ("zero exposures", "offset", "censored W", "logit, free", "reference", "dims", "Uniform")
pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


@pytest.mark.parametrize("name", BUILDERS)
def test_is_taken(name):
    assert cj.explain(build(name)).method == "latent Gaussian"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if any(word in name for word in QUICK) else pytest.mark.long)
        for name in BUILDERS
    ],
)
def test_has_the_density_of_pymc(name):
    model, rng = build(name), np.random.default_rng(0)
    target, theirs = target_of(model), model_log_density(model)
    vectors = target.remainder.centre + 0.4 * rng.normal(size=(LANES, target.remainder.dimension))
    ours, values = compiled_density(target, vectors, 0.25 * rng.normal(size=(target.size, LANES)))
    # The likeliest points, and any that are impossible, as when cut points are out of order.
    for lane in [*np.argsort(-ours)[:3], *np.flatnonzero(ours == -np.inf)[:3]]:
        point = target.collapsed.draw({n: v[..., [lane]] for n, v in values.items()}, 1, rng)
        try:
            expected = theirs({n: value[..., 0] for n, value in point.items()})
        except ParameterValueError:
            expected = -np.inf
        expected -= forward_log_density(model, target.structure.plan, point)
        np.testing.assert_allclose(ours[lane], expected, 10 * ROUNDING)
    assert np.isfinite(ours.max())


def _log_cloglog(x):
    return np.where(x < -30, x, np.log(-np.expm1(-np.exp(x))))


def _bernoulli(link, y, eta):
    pm.Bernoulli("y", LINKS[link](eta), observed=y)


def _ordered(kind, y, eta):
    kind("y", eta, [-1.0, 0.5], observed=y)


def _between(log_cdf, low, high):
    """log(F(high) - F(low)) for a symmetric law, from whichever tail is nearer."""
    low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
    return log_cdf(high) + np.log(-np.expm1(log_cdf(low) - log_cdf(high)))


def _level(log_cdf, y, eta):
    cuts = np.array([-np.inf, -1.0, 0.5, np.inf])
    return _between(log_cdf, cuts[y] - eta, cuts[y + 1] - eta)


def _censored(y, eta):
    pm.Censored("y", pm.Normal.dist(eta, 1), 0, 2, observed=y)


# The values observed, the rows in PyMC, and their log density by SciPy.
TAILS = {
    **{
        link: (
            [0, 1],
            partial(_bernoulli, link),
            lambda y, eta, log_cdf=special.log_ndtr if "probit" in link else special.log_expit: (
                log_cdf((2 * y - 1) * eta)
            ),
        )
        for link in LINKS
        if "cloglog" not in link and "logcdf" not in link  # whose complement underflows at 35 sd
    },
    **{
        link: (
            [0, 1],
            partial(_bernoulli, link),
            lambda y, eta: np.where(y, _log_cloglog(eta), -np.exp(eta)),
        )
        for link in LINKS
        if "cloglog" in link
    },
    "ordered logit": (
        [0, 1, 2],
        partial(_ordered, pm.OrderedLogistic),
        partial(_level, special.log_expit),
    ),
    "ordered probit": (
        [0, 1, 2],
        partial(_ordered, pm.OrderedProbit),
        partial(_level, special.log_ndtr),
    ),
    "Poisson": (
        [0, 3],
        lambda y, eta: pm.Poisson("y", pt.exp(eta), observed=y),
        lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1),
    ),
    "NegativeBinomial": (
        [0, 3],
        lambda y, eta: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=1.0, observed=y),
        lambda y, eta: y * special.log_expit(eta) + special.log_expit(-eta),
    ),
    "softmax": (
        [0, 1],
        lambda y, eta: pm.Categorical("y", logit_p=pt.stack([-eta, eta], axis=-1), observed=y),
        lambda y, eta: special.log_expit((4 * y - 2) * eta),
    ),
    "censored Normal": (
        [0, 2],
        _censored,
        lambda y, eta: special.log_ndtr(np.where(y, eta - 2, -eta)),
    ),
    "truncated Normal": (
        [1],
        lambda y, eta: pm.TruncatedNormal("y", eta, 1, lower=0, upper=2, observed=y),
        lambda y, eta: stats.norm.logpdf(y, eta) - _between(special.log_ndtr, -eta, 2 - eta),
    ),
    "truncated Poisson": (
        [1, 2],
        lambda y, eta: pm.Truncated("y", pm.Poisson.dist(pt.exp(eta)), lower=1, observed=y),
        lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1) - _log_cloglog(eta),
    ),
}


@pytest.mark.parametrize("name", TAILS)
def test_the_far_tails_keep_their_digits(name):
    """PyMC's own graphs round a chance to 0 or 1 out here, so SciPy is the oracle."""
    outcomes, rows, expected = TAILS[name]
    slopes = np.r_[-np.geomspace(0.5, 300, LANES // 2), np.geomspace(0.5, 300, LANES // 2)]
    x = np.linspace(0.9, 1, 6)
    # Each outcome alone, lest the others drown its error; and then all of them together.
    for y in [*(np.full(6, each) for each in outcomes), np.resize(outcomes, 6)]:
        with pm.Model() as model:
            rows(y, pm.Flat("slope") * x)
        found, values = compiled_density(target_of(model), np.empty((LANES, 0)), slopes[None])
        with np.errstate(all="ignore"):
            right = expected(y[:, None], np.outer(x, values["slope"])).sum(0)
        np.testing.assert_allclose(found, right, 10 * ROUNDING, ROUNDING)


@pytest.mark.parametrize(
    ("predictor", "reason"),
    [
        (lambda: pt.sin(linear()), "many modes"),
        (lambda: linear() * linear("c"), "many modes"),
        (lambda: pt.exp(linear()).cumsum() / len(X), "tied together"),
    ],
)
def test_says_why_it_declines(predictor, reason):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=predictor(), observed=BINARY)
    assert isinstance(answer := proposed(model), Declined)
    assert reason in answer.reason
