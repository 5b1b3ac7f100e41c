from decimal import Context, Decimal, localcontext

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjugacy as cj
from conjugacy.blocks.gaussian.dense import DenseBlock
from conjugacy.blocks.gaussian.split import Equations
from tests.blocks.dense_models import dense_block, identity_gaps, marginal_of, process, regression
from tests.oracle import ROUNDING

SPECTRAL = ["known", "centred", "non-centred", "pooled", "zero sum"]


@pytest.fixture
def always_dense(monkeypatch):
    """At the sizes that a test can afford, the sparse block would often be quicker."""
    monkeypatch.setattr(Equations, "sparse_seconds", np.inf)


@pytest.mark.parametrize("rows", [12, 130])
@pytest.mark.parametrize("kind", [*SPECTRAL, "two scales", "spectrum", "noise by group"])
def test_regressions_satisfy_bayes_identity(kind, rows, always_dense):
    model = regression(kind, rows, 120)
    marginal = marginal_of(model)
    assert isinstance(block := dense_block(marginal), DenseBlock)
    assert (block.system.spectrum is not None) == (kind in SPECTRAL)
    np.testing.assert_allclose(identity_gaps(model, marginal), 0, atol=ROUNDING)


def test_flat_priors_need_one_decomposition(always_dense):
    marginal = marginal_of(model := regression("flat", 90, 44))
    assert dense_block(marginal).system.spectrum is not None
    np.testing.assert_allclose(identity_gaps(model, marginal), 0, atol=ROUNDING)


@pytest.mark.parametrize(
    "kind",
    [
        *("grid", "marginal", "marginal mean", "marginal outputs", "latent", "latent mean"),
        *("latent outputs", "centred", "centred mean", "centred outputs", "by hand", "sum"),
        *("repeats", "averages"),
    ],
)
def test_processes_satisfy_bayes_identity(kind):
    marginal = marginal_of(model := process(kind))
    assert dense_block(marginal)._kernels
    np.testing.assert_allclose(identity_gaps(model, marginal), 0, atol=1e-7)


def exact_regression(x, y, spreads, noise):
    """A ridge regression's log evidence and a function that standardises draws, in 150 digits."""
    exactly = np.frompyfunc(lambda value: Decimal(float(value)), 1, 1)
    with localcontext(Context(prec=150)):
        rows = exactly(np.c_[x, y]) / exactly(noise)[:, None]
        root = rows.T @ rows + np.diag([*exactly(spreads) ** -2, 0])
        for j in range(len(spreads)):  # Cholesky's method, which leaves the squares in the corner
            root[j, :j], root[j, j:] = 0, root[j, j:] / root[j, j].sqrt()
            root[j + 1 :, j + 1 :] -= np.outer(root[j, j + 1 :], root[j, j + 1 :])
    volume = np.log(root.diagonal()[:-1].astype(float) * spreads).sum()
    evidence = -float(root[-1, -1]) / 2 - volume - np.log(np.sqrt(2 * np.pi) * noise).sum()

    def whiten(draws):
        with localcontext(Context(prec=150)):
            return (exactly(draws) @ root[:-1, :-1].T - root[:-1, -1]).astype(float)

    return evidence, whiten


@pytest.mark.parametrize("rows", [9, 60])
@pytest.mark.parametrize("two_noises", [False, True])
@pytest.mark.parametrize(
    ("shift", "tau", "sigma"),
    [("all", 1, 1), ("one", 1, 1), ("none", 1e-40, 1), ("none", 1e40, 1), ("none", 1, 1e-9)],
)
def test_digits_are_kept(rows, two_noises, shift, tau, sigma, always_dense):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, 40)), rng.normal(size=rows)
    x += 1e9 * (shift == "all")
    x[:, 7] = 1e9 + 1e8 * x[:, 7] if shift == "one" else x[:, 7]
    y = x[:, 0] + sigma * y if sigma < 1 else y
    powers = 1 + two_noises * (np.arange(rows) % 2) / 8
    with pm.Model() as model:
        scales = pm.HalfFlat("tau"), pm.HalfFlat("sigma")
        mean = pm.Normal("a", 0, 3) + x @ pm.Normal("beta", 0, scales[0], shape=40)
        pm.Normal("y", mean, scales[1] ** powers if two_noises else scales[1], observed=y)
    marginal, vector = marginal_of(model), np.log([[tau, sigma]])
    assert isinstance(dense_block(marginal), DenseBlock)
    spreads, design = np.r_[3, np.full(40, tau)], np.c_[np.ones(rows), x]
    evidence, whiten = exact_regression(design, y, spreads, sigma**powers)
    assert marginal(vector)[0] - vector.sum() == pytest.approx(evidence, abs=1e-4)
    assert marginal.rounding_error(vector) < 1e-4
    if tau < 1e40 or rows > 40:  # or the coefficients themselves cannot hold the fit's digits
        draws = marginal.draw(vector.repeat(10, 0), np.zeros(10, int), rng)
        squares = np.square(whiten(np.vstack([draws["a"], draws["beta"]]).T))
        assert 1e-4 < stats.chi2.cdf(squares.sum(), squares.size) < 1 - 1e-4


def test_rounding_error_is_reported_where_a_null_direction_matters(always_dense):
    x = np.random.default_rng(0).normal(size=(60, 43))
    x = np.c_[x, x[:, 0] + x[:, 1]]
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, pm.HalfFlat("tau"), shape=44), 1, observed=x[:, 0])
    marginal = marginal_of(model)
    assert marginal.rounding_error(np.log([[1e6]])) < 1e-7
    assert marginal.rounding_error(np.log([[1e17]])) > 0.1


@pytest.mark.parametrize("rows", [20, 300])
@pytest.mark.parametrize("kind", ["border", "inner", "through a mean"])
def test_improper_posteriors_are_refused(rows, kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 120))
    with pm.Model() as model:
        if kind == "inner":
            mean = pm.Flat("a") + np.c_[x, 1 - x[:, 3]] @ pm.Flat("b", shape=121)
        elif kind == "border":
            mean = pm.Flat("a") + 3 * pm.Flat("b") + x @ pm.Normal("c", shape=120)
        else:
            x = np.abs(x) / np.abs(x).sum(1, keepdims=True)
            mean = pm.Flat("a") + x @ pm.Normal("c", pm.Flat("b"), shape=120)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=rows))
    with pytest.raises(cj.ImproperError, match="collinear"):
        cj.sample(model=model, progressbar=False)


@pytest.mark.parametrize("shift", [0, 1e6])
def test_a_wide_closed_form_matches_the_sparse_solution(shift, monkeypatch):
    rng = np.random.default_rng(0)
    x, y = shift + rng.normal(size=(15, 160)), rng.normal(size=15)
    with pm.Model() as model:
        sigma = pm.InverseGamma("variance", 3, 2) ** 0.5
        beta = pm.Normal("beta", pm.Normal("mu", 1, 2 * sigma), sigma / 9, shape=160)
        pm.Normal("y", pm.Deterministic("fit", pm.Flat("a") + x @ beta), sigma, observed=y)
    wide = cj.posterior(model)
    monkeypatch.setattr(Equations, "sparse_seconds", 0.0)
    plain = cj.posterior(model)
    assert type(wide.collapsed.scaled.solution) is not type(plain.collapsed.scaled.solution)
    for name in ("a", "mu", "beta", "fit", "variance"):
        np.testing.assert_allclose(
            (wide[name].mean() - plain[name].mean()) / plain[name].std(), 0, atol=1e-6
        )
        np.testing.assert_allclose(wide[name].std(), plain[name].std(), rtol=1e-6)
    np.testing.assert_allclose(wide.covariance("beta"), plain.covariance("beta"), atol=1e-8)
    np.testing.assert_allclose(wide.loo().elpd_i, plain.loo().elpd_i, atol=1e-5)
    fit = wide.sample(2000, chains=1, random_seed=0)["posterior"]["fit"].values[0]
    assert stats.kstest(plain["fit"].cdf(fit)[:, 3], "uniform").pvalue > 1e-4


def test_leave_one_out_is_the_same_in_blocks_of_rows(monkeypatch):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        sigma = pm.InverseGamma("variance", 3, 2) ** 0.5
        mean = rng.normal(size=(50, 4)) @ pm.Normal("beta", 1, sigma, shape=4)
        pm.Normal("y", mean, sigma, observed=rng.normal(size=50))
    whole = cj.posterior(model).loo()
    monkeypatch.setattr("conjugacy.predictives.loo.ROWS_AT_ONCE", 7)
    monkeypatch.setattr("conjugacy.predictives.link_laws.BLOCK_TERMS", 60)
    monkeypatch.setattr("conjugacy.blocks.gaussian.least_squares.DENSE", 10)
    np.testing.assert_allclose(cj.posterior(model).loo().elpd_i, whole.elpd_i)
