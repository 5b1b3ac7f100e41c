"""Bayes' identity: the model's own log density is our marginal times our conditionals."""

import numpy as np
import pytest

import conjugacy as cj
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.routes.problem import Problem
from tests import zoo
from tests.oracle import ROUNDING, closed_form_gaps, identity_gaps


@pytest.mark.parametrize("name", zoo.EXACT)
def test_closed_forms(name):
    model = zoo.EXACT[name]()
    post = cj.posterior(model)
    np.testing.assert_allclose(identity_gaps(model), 0, atol=ROUNDING)
    if post.plan.scales:
        gaps = closed_form_gaps(model, post)
        constant = gaps[0] if post.log_evidence is None else post.log_evidence
        np.testing.assert_allclose(gaps, constant, atol=ROUNDING)


@pytest.mark.parametrize("name", zoo.COLLAPSED)
def test_collapsed_models(name):
    build = zoo.COLLAPSED[name]
    assert sorted(cj.explain(build()).plan.remainder) == sorted(build.remainder)
    np.testing.assert_allclose(identity_gaps(build()), 0, atol=ROUNDING)


@pytest.mark.parametrize("name", zoo.LOOKALIKES)
def test_lookalikes_are_refused_and_keep_their_density(name):
    with pytest.raises(cj.NotConjugateError):
        cj.posterior(zoo.LOOKALIKES[name]())
    gaps = identity_gaps(zoo.LOOKALIKES[name]())
    # The oracle leaves out every Jacobian, even an observed variable's, which is a constant.
    constant = -zoo.x.sum() if name == "transformed_observations" else 0
    np.testing.assert_allclose(gaps, constant, atol=ROUNDING)


def test_cancellation_at_a_huge_concentration_never_looks_likely():
    data = Binding(ModelGraph(zoo.COLLAPSED["beta_groups"]()))
    marginal = Problem.of(data).marginal
    marginal.set_pilot(np.zeros(2))
    far = np.column_stack([np.full(200, 1.9), np.linspace(20, 600, 200)])
    assert marginal(far).max() < marginal(np.zeros((1, 2)))[0] - 20


def test_the_identity_catches_a_planted_error(monkeypatch):
    monkeypatch.setattr("conjugacy.model.densities.LOG_ROOT_2PI", 0.9)
    assert abs(identity_gaps(zoo.COLLAPSED["regression"]())).min() > 0.1
