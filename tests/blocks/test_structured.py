"""Time series, maps and sparse links in the Gaussian block."""

import numpy as np
import pymc as pm
import pytest

import conjugacy as cj
from tests.blocks import dense_models
from tests.blocks.structured_models import MAP, MODELS, N, observe, scale, steps
from tests.oracle import closed_form_gaps, identity_gaps


@pytest.mark.filterwarnings("ignore:Method .* is not implemented for sparse")
@pytest.mark.parametrize("name", MODELS)
def test_bayes_identity(name):
    build = MODELS[name]
    assert sorted(cj.explain(build()).plan.remainder) == build.remainder
    np.testing.assert_allclose(identity_gaps(build(), count=2), 0, atol=1e-6)
    if not build.remainder and (post := cj.posterior(model := build())).plan.scales:
        gaps = closed_form_gaps(model, post)
        constant = gaps[0] if post.log_evidence is None else post.log_evidence
        np.testing.assert_allclose(gaps, constant, atol=1e-7)


def wide_regression():
    return np.random.default_rng(1).normal(size=(N, 300)) @ steps("beta", 300) / 9


def process():
    return pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, scale("length"))).prior(
        "f", np.linspace(0, 9, N)[:, None], reparameterize=False
    )


@pytest.mark.parametrize(
    "mean",
    [
        lambda: wide_regression() + scale() * steps().cumsum(),
        lambda: wide_regression() + pm.ICAR("field", W=MAP),
        lambda: process().cumsum() + steps().cumsum(),
    ],
)
def test_sums_in_a_dense_block(mean):
    with pm.Model() as model:
        observe(mean())
    marginal = dense_models.marginal_of(model)
    assert type(dense_models.dense_block(marginal)).__name__ == "DenseBlock"
    np.testing.assert_allclose(dense_models.identity_gaps(model, marginal), 0, atol=1e-6)
