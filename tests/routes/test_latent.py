"""The latent route's draws and evidence against quadrature, and how it treats its caller."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

import conjugacy as cj
from conjugacy.errors import InvalidInputError
from conjugacy.latent import draws, walkers
from conjugacy.routes.latent import run
from tests.latent import generalised as zoo
from tests.latent.helpers import sample_latent
from tests.routes.hard_rows import CASES

LEVELS = (0.02, 0.25, 0.5, 0.75, 0.98)
BY_EACH_SAMPLER = ["Bernoulli, logit_p", "nested, centred"]


@pytest.fixture
def walkers_only(monkeypatch):
    monkeypatch.setattr(draws, "MAX_INDEPENDENT", 0)


def sample(model, **options):
    options = {"random_seed": 0, "chains": 4, "cores": 1, "quiet": True} | options
    result = cj.sample(model=model, **options)
    assert result.posterior.attrs["method"] == "latent Gaussian"
    return result


def assert_matches_quadrature(case, seeds):
    log_evidence, cdfs = case.quadrature()
    for seed in seeds:
        posterior = sample_latent(case.model(), seed).posterior
        assert "not_converged" not in posterior.attrs
        values = case.read({name: array.values for name, array in posterior.items()})
        for own, grid, cdf in zip(values, case.grid, cdfs, strict=True):
            for level in LEVELS:
                below = 1.0 * (np.interp(own, grid, cdf) < level)
                effective = min(below.size, az.ess(below, method="mean"))
                assert effective > 400
                assert abs(below.mean() - level) < 4.5 * np.sqrt(level * (1 - level) / effective)
        if "log_evidence" in posterior.attrs:
            error = posterior.attrs["log_evidence_error"] + 2e-4  # the grid's own
            assert abs(posterior.attrs["log_evidence"] - log_evidence) < 4.5 * error < 0.2


@pytest.mark.parametrize("name", CASES)
def test_is_right_where_laplace_is_not(name):
    assert_matches_quadrature(CASES[name], [0])


@pytest.mark.usefixtures("walkers_only")
@pytest.mark.parametrize("name", [name for name in CASES if "groups" not in name])
def test_so_are_the_walkers(name):
    assert_matches_quadrature(CASES[name], [0])


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_over_many_seeds(name):
    assert_matches_quadrature(CASES[name], range(1, 21))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", zoo.BUILDERS)
def test_every_kind_of_model_is_sampled_and_passes_the_check(name):
    model = zoo.build(name)
    report = cj.check(sample(model), model)
    assert report.verdict != "failed", report.reasons


def test_evidence_is_reported_only_under_proper_priors():
    assert "log_evidence" in sample_latent(CASES["plain"].model()).posterior.attrs
    assert "log_evidence" not in sample(zoo.build("Flat priors")).posterior.attrs


def test_the_check_passes_the_draws():
    model = zoo.build("Bernoulli, logit_p")
    assert cj.check(sample(model), model).verdict == "passed"


@pytest.mark.parametrize("name", BY_EACH_SAMPLER)
def test_draws_do_not_depend_on_the_cores(name, monkeypatch):
    monkeypatch.setattr(run, "THREADED_WORK", 0)
    one, three = (sample(zoo.build(name), cores=cores).posterior.dataset for cores in (1, 3))
    xr.testing.assert_equal(one, three)


@pytest.mark.parametrize("shape", [(1, 500), (3, 7), (5, 333), (1, 1), (70, 3)])
@pytest.mark.parametrize("name", BY_EACH_SAMPLER)
def test_any_number_of_chains_and_draws(name, shape):
    found = sample(zoo.build(name), chains=shape[0], draws=shape[1]).posterior["b"].values
    assert found.shape == (*shape, 4) and np.isfinite(found).all()
    assert len(np.unique(found[..., 0])) > 0.5 * found[..., 0].size


@pytest.mark.usefixtures("walkers_only")
def test_an_interrupt_returns_the_draws_so_far(monkeypatch):
    record = walkers.LatentWalkers.record

    def interrupted(self):
        if len(self.kept) == 30:
            raise KeyboardInterrupt
        return record(self)

    monkeypatch.setattr(walkers.LatentWalkers, "record", interrupted)
    found = sample(zoo.build("nested, centred"), draws=5000).posterior["b"]
    assert 0 < found.sizes["draw"] < 5000 and np.isfinite(found).all()


def test_data_stand_in_for_the_models_own():
    model = zoo.build("Poisson, in Data")
    data = {"x": zoo.X[:300], "t": zoo.EXPOSURE[:300], "counts": zoo.COUNTS[:300]}
    given = sample(model, data=data).posterior["b"]
    pm.set_data(data, model=model)
    np.testing.assert_allclose(given, sample(model).posterior["b"])


def test_an_empty_likelihood_changes_nothing():
    with zoo.build("Bernoulli, logit_p") as model:
        pm.Poisson("none", pt.exp(zoo.X[:0] @ model["b"]), observed=zoo.COUNTS[:0])
    expected = sample(zoo.build("Bernoulli, logit_p")).posterior["b"]
    np.testing.assert_allclose(sample(model).posterior["b"], expected)


def spoilt(values, by):
    return np.where(np.arange(zoo.ROWS) == 5, by, values)


BAD_DATA = {
    "an answer of 2": lambda eta: pm.Bernoulli("y", logit_p=eta, observed=spoilt(zoo.BINARY, 2)),
    "too many successes": lambda eta: pm.Binomial(
        "y", zoo.TRIALS, logit_p=eta, observed=spoilt(zoo.SUCCESSES, 20)
    ),
    "an event with no exposure": lambda eta: pm.Poisson(
        "y", spoilt(zoo.EXPOSURE, 0) * pt.exp(eta), observed=spoilt(zoo.COUNTS, 1)
    ),
    "a negative exposure": lambda eta: pm.Poisson(
        "y", spoilt(zoo.EXPOSURE, -1) * pt.exp(eta), observed=zoo.COUNTS
    ),
    "a missing covariate": lambda eta: pm.Bernoulli(
        "y", logit_p=eta + pm.Normal("c") * spoilt(zoo.REAL, np.nan), observed=zoo.BINARY
    ),
    "a missing cell of a matrix": lambda eta: pm.Bernoulli(
        "y", logit_p=spoilt(zoo.X.T, np.nan).T @ pm.Normal("c", shape=4), observed=zoo.BINARY
    ),
    "a missing offset": lambda eta: pm.Poisson(
        "y", pt.exp(eta + spoilt(zoo.REAL, np.nan)), observed=zoo.COUNTS
    ),
    "a share of 1": lambda eta: pm.Beta(
        "y", mu=pt.sigmoid(eta), nu=zoo.positive(), observed=spoilt(zoo.SHARES, 1)
    ),
    "a level too many": lambda eta: pm.OrderedLogistic(
        "y", eta, [-1, 0, 1], observed=spoilt(zoo.LEVELS, 4)
    ),
    "a value past the censoring": lambda eta: pm.Censored(
        "y", pm.Normal.dist(eta, 1), 0, None, observed=spoilt(zoo.POSITIVE, -1)
    ),
}


@pytest.mark.parametrize("name", BAD_DATA)
def test_bad_data_are_named(name):
    with pm.Model() as model:
        BAD_DATA[name](zoo.linear() + pm.Normal("u", shape=40)[np.arange(zoo.ROWS) % 40])
    with pytest.raises(InvalidInputError, match=r"'y'.* index 5"):
        sample(model)
