"""Generated models, conjugate or nearly so, never get a wrong closed form or marginal."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

import conjugacy as cj
from tests import zoo
from tests.oracle import closed_form_gaps, identity_gaps

PRIORS = {
    "unit": [
        lambda name, **kw: pm.Beta(name, 2.5, 1.5, **kw),
        lambda name, **kw: pm.Uniform(name, 0, 1, **kw),
        lambda name, **kw: pm.Beta(name, mu=0.3, sigma=0.2, **kw),
        lambda name, **kw: pm.Uniform(name, 0.1, 0.9, **kw),
    ],
    "positive": [
        lambda name, **kw: pm.Gamma(name, 3, 2, **kw),
        lambda name, **kw: pm.InverseGamma(name, 4, 3, **kw),
        lambda name, **kw: pm.Exponential(name, 0.7, **kw),
        lambda name, **kw: pm.HalfNormal(name, 1.5, **kw),
        lambda name, **kw: pm.Weibull(name, 2, 1.5, **kw),
        lambda name, **kw: pm.LogNormal(name, 0.2, 0.5, **kw),
    ],
    "real": [
        lambda name, **kw: pm.Normal(name, 0.4, 1.5, **kw),
        lambda name, **kw: pm.Normal(name, -1, tau=2, **kw),
        lambda name, **kw: pm.Laplace(name, 0.3, 1, **kw),
    ],
}
GATHERS = [
    lambda v: v[zoo.g],
    lambda v: v[1],
    lambda v: v[::-1][zoo.g],
    lambda v: pt.tile(v, zoo.N // zoo.G),
    lambda v: v.reshape((2, 2)).T[zoo.g // 2, zoo.g % 2],
    lambda v: pt.switch(zoo.flips, v[0], v[-1]),
    lambda v: pt.concatenate([v, v[:2]])[zoo.g + 2],
]
# Each keeps its kind's range. Some keep conjugacy, and some only seem to.
UNARY = {
    "unit": [lambda p: 1 - p, lambda p: 0.5 * p, lambda p: p**2, lambda p: p / (1 + p)],
    "positive": [
        lambda s: s * zoo.exposure,
        lambda s: 1 / s,
        pt.sqrt,
        lambda s: s / 3,
        lambda s: s**2,
        lambda s: zoo.exposure / s,
        pt.abs,
        lambda s: s + 0.5,
        lambda s: pt.exp(pt.log(s)),
    ],
    "real": [
        lambda m: m * zoo.x,
        lambda m: 1 - m,
        lambda m: -m / 2 + zoo.x,
        lambda m: m - (m + 0 * zoo.x).mean(),
        lambda m: m**2,
        pt.abs,
        pt.tanh,
    ],
}
BINARY = {
    "unit": [pt.mul, lambda a, b: pt.switch(zoo.x > 1, a, b)],
    "positive": [pt.mul, pt.true_div, pt.add, lambda a, b: pt.switch(zoo.x > 1, a, b)],
    "real": [pt.add, pt.sub, pt.mul, lambda a, b: pt.switch(zoo.x > 1, a, b)],
}
LIKELIHOODS = [
    (pm.Bernoulli, {"p": "unit"}, zoo.flips),
    (pm.Geometric, {"p": "unit"}, zoo.counts + 1),
    (pm.NegativeBinomial, {"n": "positive", "p": "unit"}, zoo.counts),
    (pm.Poisson, {"mu": "positive"}, zoo.counts),
    (pm.Exponential, {"lam": "positive"}, zoo.positive),
    (pm.Gamma, {"alpha": "positive", "beta": "positive"}, zoo.positive),
    (pm.InverseGamma, {"alpha": "positive", "beta": "positive"}, zoo.positive),
    (pm.HalfNormal, {"sigma": "positive"}, zoo.positive),
    (pm.Laplace, {"mu": "real", "b": "positive"}, zoo.real),
    (pm.Normal, {"mu": "real", "sigma": "positive"}, zoo.real),
    (pm.Normal, {"mu": "real", "tau": "positive"}, zoo.real),
    (pm.LogNormal, {"mu": "real", "sigma": "positive"}, zoo.positive),
]


@st.composite
def models(draw):
    pool = {kind: [] for kind in PRIORS}

    def pick(options):
        return options[draw(st.integers(0, len(options) - 1))]

    def variable(kind):
        if not pool[kind] or draw(st.booleans()):
            shape = pick([(), (zoo.G,)])
            if kind == "real" and draw(st.integers(0, 2)) == 2:
                parent, scale = variable("real").mean(), variable("positive")
                spread = pick([pt.sqrt, lambda s: s**-0.5])(scale if scale.ndim == 0 else scale[0])
                made = pm.Normal(f"{kind}{len(pool[kind])}", parent, spread, shape=shape)
            else:
                made = pick(PRIORS[kind])(f"{kind}{len(pool[kind])}", shape=shape)
            pool[kind].append(made)
            return made
        return pick(pool[kind])

    def link(kind, depth):
        step = draw(st.integers(0, 3)) if depth else 0
        if step == 3:
            return pick(BINARY[kind])(link(kind, depth - 1), link(kind, depth - 1))
        if step:
            return pick(UNARY[kind])(link(kind, depth - 1))
        chosen = variable(kind)
        return pick(GATHERS)(chosen) if chosen.ndim else chosen

    with pm.Model() as model:
        for number in range(draw(st.integers(1, 2))):
            family, kinds, observed = pick(LIKELIHOODS)
            unknown = draw(st.sets(st.sampled_from(sorted(kinds)), min_size=1))
            links = {key: link(kind, 2) if key in unknown else 0.7 for key, kind in kinds.items()}
            family(f"y{number}", **links, observed=observed)
    return model


def hold_against_the_model(model):
    np.testing.assert_allclose(identity_gaps(model, count=2), 0, atol=1e-6)
    try:
        post = cj.posterior(model)
    except cj.NotConjugateError:
        event("refused")
        return
    event("closed form")
    if post.plan.scales:
        np.testing.assert_allclose(closed_form_gaps(model, post), post.log_evidence, rtol=1e-8)


SEEDED = {"derandomize": True, "deadline": None, "suppress_health_check": list(HealthCheck)}


@settings(max_examples=60, **SEEDED)
@given(models())
def test_a_quick_set(model):
    hold_against_the_model(model)


@pytest.mark.long
@settings(max_examples=1000, **SEEDED)
@given(models())
def test_a_thousand(model):
    hold_against_the_model(model)
