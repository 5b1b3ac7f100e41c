"""What would not fit is refused, with its size, before it is attempted."""

import numpy as np
import pymc as pm
import pytest

import conjugacy as cj


def test_a_block_that_fills_in_is_refused():
    rng = np.random.default_rng(0)
    first, second = rng.integers(30_000, size=(2, 300_000))
    with pm.Model() as model:
        mean = pm.Normal("a", shape=30_000)[first] + pm.Normal("b", shape=30_000)[second]
        pm.Normal("y", mean, 1, observed=np.zeros(300_000))
    with pytest.raises(cj.TooLargeError, match=r"60,000 unknowns would need .* GB"):
        cj.posterior(model)


def test_a_long_cumulative_sum_with_no_sparse_form_is_refused():
    with pm.Model() as model:
        sizes = pm.math.exp(pm.Normal("growth") * np.linspace(0, 1, 300_000))
        path = (sizes * pm.Normal("steps", shape=300_000)).cumsum()
        pm.Normal("y", path, 1, observed=np.zeros(300_000))
    with pytest.raises(cj.TooLargeError, match=r"GB.*GaussianRandomWalk"):
        cj.marginalize(model)


@pytest.mark.parametrize(
    ("days", "settings", "size"), [(10, 10**7, "10,000,000"), (10**6, 4000, "4,000,000,000")]
)
def test_a_large_enumeration_is_declined(days, settings, size):
    with pm.Model() as model:
        early = np.arange(days) < pm.DiscreteUniform("change", 1, settings)
        rate = pm.math.switch(early, pm.Gamma("a", 2, 1), pm.Gamma("b", 3, 1))
        pm.Poisson("y", rate, observed=np.ones(days))
    explanation = cj.explain(model)
    assert explanation.method == "pm.sample" and size in explanation.headline
