"""Mass that one Normal would hide is found before any draw is made."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from conjugacy.latent.laplace import find_summit
from conjugacy.latent.rivals import has_hidden_mass
from conjugacy.routes.interface import Declined
from tests.latent.generalised import BINARY, GROUP, ROWS, X, build
from tests.latent.helpers import sample_latent, target_of
from tests.routes import hard_rows


def hides_mass(model):
    target = target_of(model)
    with np.errstate(all="ignore"):
        summit = find_summit(target, target.remainder.centre, np.zeros(target.size))
        return has_hidden_mass(target, summit)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [40, 2000])
def test_rows_on_two_lines(rows, seed):
    answer = sample_latent(hard_rows.two_lines(rows).model(), seed)
    assert isinstance(answer, Declined) and "separate modes" in answer.doubt


@pytest.mark.parametrize("nu", [0.7, 1, 2])
def test_two_lines_with_an_unknown_scale(nu):
    side = np.repeat([1, -1], ROWS)
    x = np.r_[X, X * [1, -1, -1, -1]]
    with pm.Model() as model:
        mu = x @ pm.Normal("b", 0, 2, shape=4)
        y = side * (x[:, 0] + np.tile(np.random.default_rng(1).normal(0, 0.05, ROWS), 2))
        pm.StudentT("y", nu, mu=mu, sigma=pm.HalfNormal("s", 1), observed=y)
    assert isinstance(sample_latent(model), Declined)


@pytest.mark.parametrize(("nu", "share", "leverage"), [(1, 0.7, 5), (2, 0.78, 15), (4, 0.82, 5)])
def test_outliers_with_leverage(nu, share, leverage):
    """The first climb ends on the outliers' line, whose wide noise hides the other line."""
    rng, outlying = np.random.default_rng(1), np.arange(200) >= 200 * share
    x = rng.normal(size=200) * np.where(outlying, leverage, 1)
    y = np.where(outlying, -x, x) + rng.normal(0, 0.05, 200)
    with pm.Model() as model:
        pm.StudentT("y", nu, mu=x * pm.Normal("b", 0, 2), sigma=pm.HalfNormal("s", 1), observed=y)
    b, s = np.meshgrid(np.linspace(-1.2, 1.2, 400), np.geomspace(0.02, 3, 40))
    rows = stats.t.logpdf(y, nu, b[..., None] * x, s[..., None]).sum(-1)
    chance = special.softmax(rows + np.log(s) - s**2 / 2 - b**2 / 8)[b > 0].sum()
    for seed in range(3):
        answer = sample_latent(model, seed)
        if chance > 1 - 1e-6:
            assert (answer.posterior["b"] > 0).all()
        else:
            assert isinstance(answer, Declined) and "separate modes" in answer.doubt


@pytest.mark.parametrize(("scale", "copies"), [(1e-2, 1), (1e-3, 1), (1e-3, 3), (1e-5, 3)])
def test_a_spike_and_a_slab(scale, copies):
    """By quadrature, the lighter of the two holds at least 2% of the mass in each case."""
    x, y = np.tile(hard_rows.X, copies), np.tile(hard_rows.ANSWERS, copies)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Cauchy("b", 0, scale) * x, observed=y)
    assert isinstance(sample_latent(model), Declined)


def test_a_cauchy_tail_that_no_row_cuts_off():
    with pm.Model() as model:
        eta = np.c_[X, GROUP == 3] @ pm.Cauchy("b", 0, 2.5, shape=5)
        pm.Bernoulli("y", logit_p=eta, observed=BINARY * (GROUP != 3))
    assert hides_mass(model)


def test_ordinary_heavy_tailed_priors_hide_nothing():
    with pm.Model() as model:
        effects = pm.StudentT("u", 4, mu=0, sigma=pm.HalfNormal("spread", 1), shape=200)
        pm.Bernoulli("y", logit_p=effects[np.arange(ROWS) % 200], observed=BINARY)
    assert not any(map(hides_mass, [model, build("Cauchy priors"), build("StudentT priors")]))
