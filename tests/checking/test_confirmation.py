"""`check` must not share a fault of our algebra or of our interpreter, and reads Deterministics."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.scalar as scalars
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy.algebra.statistics import Linear
from conjugacy.graph import interpreter
from conjugacy.model.factors import Factor
from tests.checking.helpers import tree

SHAPE = (2, 1000)


def test_a_fault_in_the_statistics_is_not_shared(monkeypatch):
    reduce = Factor.reduce

    def twice(self, *arguments):
        found = reduce(self, *arguments)
        doubled = Linear(2 * found.linear.coefficient, found.linear.ids)
        return replace(found, linear=doubled) if self.observed else found

    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
    monkeypatch.setattr(Factor, "reduce", twice)
    ours = cj.check(cj.sample(model=model, random_seed=0, quiet=True), model)
    assert ours.verdict == "failed" and "derived for y is not PyMC's" in ours.notes[0]
    right = stats.gamma(14, scale=1 / 4).rvs(SHAPE, random_state=0)
    assert cj.check(tree(rate=right), model).passed


def test_a_fault_in_the_interpreter_is_not_shared(monkeypatch):
    with pm.Model() as model:
        pm.Potential("tilt", pm.math.log(pm.math.cosh(pm.Normal("x"))))
    function = interpreter.scalar_function
    monkeypatch.setattr(
        interpreter,
        "scalar_function",
        lambda op: np.exp if isinstance(op, scalars.Cosh) else function(op),
    )
    assert cj.check(cj.sample(model=model, random_seed=0, quiet=True), model).verdict == "failed"
    rng = np.random.default_rng(0)
    assert cj.check(tree(x=rng.normal(rng.choice([-1, 1], SHAPE))), model).passed


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_deterministics_are_recomputed(dtype):
    with pm.Model() as model:
        p = pm.Beta("p", 2, 5, shape=2)
        pm.Binomial("y", 10, p, observed=[3, 6])
        pm.Deterministic("lift", p[1] / p[0] - 1)
    p = stats.beta([5, 8], [12, 9]).rvs((*SHAPE, 2), random_state=1)
    lift = (p[..., 1] / p[..., 0] - 1).astype(dtype)
    report = cj.check(tree(p=p.astype(dtype), lift=lift), model)
    assert report.passed and "lift" in report.evidence
    lift[1, 40] += 0.1
    report = cj.check(tree(p=p.astype(dtype), lift=lift), model)
    assert report.verdict == "failed" and "chain 1, draw 40" in report.reasons[0]


@pytest.mark.parametrize("contained", [False, True])
@pytest.mark.parametrize("likelihood", ["Poisson", "StudentT", "MvNormal", "Multinomial"])
def test_rows_of_another_number_are_confirmed(likelihood, contained):
    shape = (3,) if likelihood.startswith("M") else ()
    rng = np.random.default_rng(2)
    own, other = (
        rng.multinomial(9, [0.2, 0.3, 0.5], n)[..., slice(None) if shape else 0] for n in (5, 12)
    )
    with pm.Model() as model:
        parameters = {
            "Poisson": lambda: {"mu": pm.Gamma("x", 2, 1)},
            "StudentT": lambda: {"nu": 4, "mu": pm.Normal("x", 1, 2)},
            "MvNormal": lambda: {"mu": pm.Normal("x", 1, 2, shape=3), "cov": np.eye(3)},
            "Multinomial": lambda: {"n": 9, "p": pm.Dirichlet("x", [1.0, 2, 3])},
        }[likelihood]()
        getattr(pm, likelihood)("y", **parameters, observed=pm.Data("k", own) if contained else own)
    data = {"k" if contained else "y": other}
    report = cj.check(
        cj.sample(model=model, data=data, random_seed=0, quiet=True), model, data=data
    )
    assert not report.notes and not report.unchecked and not report.unseen, report
    # The draws must be held against the posterior of the other rows.
    errors = (report.summary["mean"] - report.summary["exact_mean"]) / report.summary["exact_sd"]
    assert (errors.abs() < 4 / np.sqrt(report.ess)).all()
