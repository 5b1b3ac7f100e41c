"""Right draws come from a Gibbs sampler written here, which shares nothing with the package."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import conjugacy as cj
from tests.checking.helpers import arrays_of, failed_tests, tree

_rng = np.random.default_rng(0)
Y = np.concatenate([_rng.normal(-1.5, 1, 40), _rng.normal(2, 1, 25)])
ORDERED = {"transform": pm.distributions.transforms.ordered, "initval": [-1.0, 1.0]}


def gibbs(rng, y=Y, count=2000, start=(-1.5, 2.0), scales=True, centres=(1.0, 1.0)):
    """The last states of independent chains, under the priors of `mixture`."""
    mu, tau, w = np.tile(start, (count, 1)), np.ones((count, 2)), np.full((count, 2), 0.5)
    for _ in range(40):
        fit = np.log(w * tau**0.5)[:, None] - tau[:, None] * (y[:, None] - mu[:, None]) ** 2 / 2
        z = (rng.random((count, len(y))) < special.expit(fit[..., 1] - fit[..., 0])).astype(int)
        member = z[..., None] == [0, 1]
        n = member.sum(1)
        w = rng.gamma(2 + n)
        w /= w.sum(1, keepdims=True)
        precision = 1 / 9 + tau * n
        mu = rng.normal((np.array(centres) / 9 + tau * (y @ member)) / precision, precision**-0.5)
        if scales:
            squares = (member * (y[:, None] - mu[:, None]) ** 2).sum(1)
            tau = rng.gamma(6 + n / 2, 1 / (5 + squares / 2))
    return {"w": w, "mu": mu, "tau": tau, "z": z}


def renumbered(draws, swap):
    moved = {k: np.where(swap[:, None], x[:, ::-1], x) for k, x in draws.items() if k != "z"}
    return moved | {"z": np.where(swap[:, None], 1 - draws["z"], draws["z"])}


def by_mean(draws):
    return renumbered(draws, draws["mu"][:, 0] > draws["mu"][:, 1])


def mixture(labels=False, y=Y, scales=True, centres=1.0, **options):
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", [2.0, 2.0]), pm.Normal("mu", centres, 3, shape=2, **options)
        tau = pm.Gamma("tau", 6, 5, shape=2) if scales else pt.ones(2)
        if labels:
            z = pm.Categorical("z", w, shape=len(y))
            pm.Normal("y", mu[z], tau=tau[z], observed=y)
        else:
            pm.NormalMixture("y", w, mu, tau=tau, observed=y)
    return model


def check(draws, model):
    return cj.check(tree(**{k: x.reshape(2, -1, *x.shape[1:]) for k, x in draws.items()}), model)


@pytest.fixture(scope="module")
def right():
    return gibbs(np.random.default_rng(1))


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("numbering", ["as drawn", "by chain", "at random", "by precision"])
def test_right_draws_pass_in_any_numbering(right, labels, numbering):
    swap = {
        "as drawn": np.zeros(2000, bool),
        "by chain": np.arange(2000) < 1000,
        "at random": np.random.default_rng(2).random(2000) < 0.5,
        "by precision": right["tau"][:, 0] > right["tau"][:, 1],
    }[numbering]
    report = check(renumbered(right, swap), mixture(labels))
    assert report.passed and report.r_hat < 1.01, report
    assert "Dirichlet given the labels and the rest" in set(report.tests["against"])


@pytest.mark.parametrize("scales", [False, True])
@pytest.mark.parametrize("options", [{}, ORDERED], ids=["sorted", "ordered"])
def test_sorted_draws_of_overlapping_components_pass(scales, options):
    y = Y[::6] / 3
    draws = by_mean(gibbs(np.random.default_rng(3), y, scales=scales))
    assert check(draws, mixture(y=y, scales=scales, **options)).passed


def test_ordered_means_with_unequal_priors_are_truncated_and_not_sorted():
    y, centres = Y[::6] / 3, (-2.0, 3.0)
    model = mixture(y=y, centres=np.array(centres), **ORDERED)
    free = gibbs(np.random.default_rng(4), y, 8000, centres=centres)
    kept = np.flatnonzero(free["mu"][:, 0] < free["mu"][:, 1])[:4000]
    assert check({k: x[kept] for k, x in free.items()}, model).passed
    assert check(by_mean(free), model).verdict == "failed"


@pytest.mark.parametrize("options", [{}, ORDERED], ids=["exchangeable", "ordered"])
@pytest.mark.parametrize("fault", ["shift", "opposite shifts", "spread", "scale"])
def test_wrong_parameters_fail(right, options, fault):
    mu, tau = right["mu"], right["tau"]
    changed = {
        "shift": {"mu": mu + [0, 0.2] * mu.std(0)},
        "opposite shifts": {"mu": mu + [-0.2, 0.2] * mu.std(0)},
        "spread": {"mu": mu + [0.15, 0] * (mu - mu.mean(0))},
        "scale": {"tau": tau + [0.2, 0] * tau.std(0)},
    }[fault]
    assert check(by_mean(right | changed), mixture(**options)).verdict == "failed"


def test_wrong_labels_fail(right):
    model, likeliest = mixture(labels=True), right["z"].mean(0).round() + np.zeros((2000, 1))
    for z in (likeliest, 1 - right["z"], right["z"][::-1]):
        assert "z" in {name for name, _ in failed_tests(check(right | {"z": z}, model))}


def test_without_its_labels_a_model_that_declares_them_is_incomplete(right):
    report = check({k: x for k, x in right.items() if k != "z"}, mixture(labels=True))
    assert report.verdict == "incomplete" and list(report.unchecked) == ["z"]


def test_draws_in_a_minor_mode_fail():
    """The priors favour the other numbering by some 30 nats, and no chain crosses over."""
    y, centres = 4 * np.sign(Y) + np.random.default_rng(5).normal(size=len(Y)), (-18.0, 19.0)
    model, rng = mixture(y=y, centres=np.array(centres)), np.random.default_rng(6)
    assert check(gibbs(rng, y, start=(-4.0, 4.0), centres=centres), model).passed
    report = check(gibbs(rng, y, start=(4.0, -4.0), centres=centres), model)
    assert report.verdict == "failed" and "minor mode" in report.reasons[0]


def test_scales_with_no_named_conditional_are_covered():
    with pm.Model() as model:
        p, mu = pm.Beta("p", 2, 3), pm.Normal("mu", 1, 3, shape=2, **ORDERED)
        pm.NormalMixture("y", [p, 1 - p], mu, pm.HalfNormal("sigma", 2, shape=2), observed=Y)
    draws = arrays_of(cj.sample(2000, chains=2, model=model, random_seed=7, quiet=True))
    report = cj.check(tree(**draws), model)
    assert report.passed and len(report.plot().axes) == 5
    report = cj.check(tree(**draws | {"sigma": draws["sigma"] * [1, 1.08]}), model)
    assert "sigma" in {name for name, _ in failed_tests(report)}


def test_weights_that_underflow_leave_the_scale_covered():
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.full(4, 0.001)), pm.Normal("mu", 1, 5, shape=4)
        pm.NormalMixture("y", w, mu, pm.HalfNormal("sigma", 2), observed=Y + 2 * np.sign(Y))
    draws = arrays_of(cj.sample(1000, chains=2, model=model, random_seed=9, quiet=True))
    assert draws["w"].min() < 1e-250 and cj.check(tree(**draws), model).passed
    assert cj.check(tree(**draws | {"sigma": 1.05 * draws["sigma"]}), model).verdict == "failed"


def test_averaged_conditionals_describe_the_renumbered_draws(right):
    summary = check(renumbered(right, right["w"][:, 0] > 0.6), mixture()).summary
    expected = by_mean(right)["mu"]
    error = 5 * expected.std(0) / np.sqrt(len(expected))
    assert (abs(summary["exact_mean"][["mu[0]", "mu[1]"]] - expected.mean(0)) < error).all()


def test_zero_inflation():
    counts, rng = np.array([0, 0, 0, 3, 0, 1, 4, 0, 2, 0]), np.random.default_rng(8)
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 3), pm.Gamma("rate", 2, 1), observed=counts)
    # Given how many of the six zeros are Poisson's own, both are conjugate.
    own = np.arange(7)
    log_weights = special.betaln(6 + own, 9 - own) - 12 * np.log(5.0 + own)
    own = rng.choice(7, 2000, p=special.softmax(log_weights + stats.binom.logpmf(own, 6, 0.5)))
    draws = {"psi": rng.beta(6 + own, 9 - own), "rate": rng.gamma(12, 1 / (5 + own))}
    assert check(draws, model).passed
    assert check(draws | {"rate": 1.07 * draws["rate"]}, model).verdict == "failed"


@pytest.mark.long
def test_nuts_passes_on_a_mixture():
    model = mixture()
    assert cj.check(pm.sample(model=model, chains=2, random_seed=0, quiet=True), model).passed


@pytest.mark.long
def test_false_alarms_on_mixtures():
    rng, model, repeats = np.random.default_rng(9), mixture(labels=True), 300
    alarms = sum(not check(by_mean(gibbs(rng, count=600)), model).passed for _ in range(repeats))
    print(f"{alarms} of {repeats}")
    assert alarms <= stats.binom.ppf(0.99, repeats, 0.01)
