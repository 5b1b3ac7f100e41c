"""Topic models, admixtures and partly known labels, against a sum over every labelling."""

from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import conjugacy as cj
from conjugacy.graph.labels.mixtures import find_mixtures
from conjugacy.inference.inputs import bind
from conjugacy.labels import likelihood_of, population, tokens
from conjugacy.labels.priors import grouped
from tests.labels.enumeration import (
    Y,
    dirichlet_labels,
    enumerate_labels,
    evidence_error,
    normal_grid,
)

TABLE = np.array([[3, 1, 0], [0, 1, 3]])
DOCUMENT, WORD = np.divmod(np.repeat(np.arange(6), TABLE.ravel()), 3)
ETA = np.array([0.4, 0.8, 0.5])
GENOTYPES = np.array([[0, 2, 1], [2, 1, 0]])


def topics():
    return pm.Dirichlet("theta", [0.6, 0.6], shape=(2, 2)), pm.Dirichlet("phi", ETA, shape=(2, 3))


# fmt: off
SPELLINGS = {
    "product": lambda t, p: pm.Multinomial("y", 4, t @ p, observed=TABLE),
    "sum": lambda t, p: pm.Multinomial("y", 4, (t[:, :, None] * p).sum(1), observed=TABLE),
    "transposed": lambda t, p: pm.Multinomial("y", 4, pm.math.dot(p.T, t.T).T, observed=TABLE),
    "words": lambda t, p: pm.Categorical("y", (t @ p)[DOCUMENT], observed=WORD),
    "word rows": lambda t, p: pm.Categorical("y", (t @ p)[:, None], observed=WORD.reshape(2, 4)),
    "Mixture": lambda t, p: pm.Mixture("y", t[DOCUMENT], pm.Categorical.dist(p), observed=WORD),
    "admixture": lambda t, p: pm.Binomial("y", 2, t @ p, observed=GENOTYPES),
    "one document": lambda t, p: pm.Multinomial("y", 4, t[0] @ p, observed=TABLE[0]),
    "labels": lambda t, p: pm.Categorical("y", p[pm.Categorical("z", t[DOCUMENT])], observed=WORD),
}
# fmt: on


@pytest.mark.parametrize("name", [name for name in SPELLINGS if name != "labels"])
def test_the_likelihood_is_pymcs(name):
    with pm.Model() as model:
        y = SPELLINGS[name](*topics())
    data = bind(model).data
    values = {each: data.probe.values[each] for each in ("theta", "phi")}
    point = {model[each]: value[..., 0] for each, value in values.items()}
    expected = pm.logp(y, model.rvs_to_values[y]).sum().eval(point, mode="FAST_COMPILE")
    [mixture] = find_mixtures(data)
    assert likelihood_of(mixture).total(values, 1).item() == pytest.approx(expected)


def exact_topics():
    """The posterior mean of theta @ phi, and the log evidence of the words in their order."""
    masses, rates = [], []
    for z in map(np.array, product(range(2), repeat=len(WORD))):
        by_document, by_topic = np.zeros((2, 2)) + 0.6, np.zeros((2, 3)) + ETA
        np.add.at(by_document, (DOCUMENT, z), 1), np.add.at(by_topic, (z, WORD), 1)
        mass = sum(dirichlet_labels([0.6, 0.6])(z[d == DOCUMENT]) for d in range(2))
        masses.append(mass + sum(dirichlet_labels(ETA)(WORD[z == k]) for k in range(2)))
        rates.append(by_document / 5.2 @ (by_topic / by_topic.sum(1, keepdims=True)))
    return np.tensordot(softmax(masses), rates, 1), logsumexp(masses)


def errors(draws, exact):
    size = az.ess(draws, chain_axis=0, draw_axis=1, method="mean")
    return np.abs(draws.mean((0, 1)) - exact) * np.sqrt(size) / (draws.std((0, 1)) + 1e-3)


def topic_errors(name):
    with pm.Model() as model:
        SPELLINGS[name](*topics())
    posterior = cj.sample(2000, chains=2, model=model, random_seed=1, quiet=True)["posterior"]
    assert posterior.attrs["relabelled"] and "not_converged" not in posterior.attrs
    rates, evidence = exact_topics()
    evidence += (2 * gammaln(5) - gammaln(TABLE + 1).sum()) * (name == "product")
    found = posterior["theta"].values @ posterior["phi"].values
    return errors(found, rates).max(), evidence_error(posterior, evidence)


@pytest.fixture(autouse=True)
def gibbs_alone(monkeypatch):
    """The moves with the labels summed out would hide much of a fault in label Gibbs."""
    monkeypatch.setattr(population, "MAX_FITTED_DIMENSION", 0)


@pytest.mark.parametrize(("name", "collapsed"), [("product", False), ("labels", True)])
def test_topics_match_enumeration(name, collapsed, monkeypatch):
    monkeypatch.setattr(grouped, "HEAVY", 2)
    monkeypatch.setattr(tokens, "MOST_TOKENS", 100 * collapsed)
    assert max(topic_errors(name)) < 4.5


def test_enumeration_catches_labels_drawn_without_their_weights(monkeypatch):
    deal = grouped._deal_rows
    monkeypatch.setattr(tokens, "MOST_TOKENS", 0)
    monkeypatch.setattr(grouped, "_deal_rows", lambda c, s, w, *rest: deal(c, s, 0 * w, *rest))
    assert topic_errors("product")[0] > 6


def test_enumeration_catches_a_collapsed_sweep_with_the_wrong_normaliser(monkeypatch):
    sweep = tokens._sweep

    def biased(listed, labels, uniforms, tables, priors, *rest):
        sweep(listed, labels, uniforms, tables, (*priors[:2], priors[2] + 3), *rest)

    monkeypatch.setattr(tokens, "_sweep", biased)
    assert topic_errors("product")[0] > 6


def test_an_admixture_matches_importance_sampling():
    rng = np.random.default_rng(0)
    p = rng.dirichlet([0.6, 0.6], (300_000, 2)) @ rng.beta(2, 1, (300_000, 2, 3))
    logs = stats.binom.logpmf(GENOTYPES, 2, p).sum((1, 2))
    with pm.Model() as model:
        rates = pm.Dirichlet("theta", [0.6, 0.6], shape=(2, 2)) @ pm.Beta("phi", 2, 1, shape=(2, 3))
        pm.Binomial("y", 2, pm.Deterministic("rates", rates), observed=GENOTYPES)
    idata = cj.sample(chains=2, model=model, random_seed=1, quiet=True)
    assert idata["posterior"].attrs["method"] == "mixture"
    assert errors(idata["posterior"]["rates"].values, np.tensordot(softmax(logs), p, 1)).max() < 4.5
    assert evidence_error(idata["posterior"], logsumexp(logs) - np.log(len(logs))) < 4.5
    assert cj.memberships(idata, model).shape == (8, 2)


@pytest.mark.parametrize(
    "build",
    [
        lambda t, p: pm.Multinomial("y", 5, t @ p, observed=TABLE),
        lambda t, p: pm.Multinomial("y", 4, t @ pm.Beta("f", 2, 1, shape=(2, 3)), observed=TABLE),
        lambda t, p: pm.Binomial("y", 2, pm.Beta("s", 1, 3, shape=(2, 2)) @ p, observed=GENOTYPES),
    ],
    ids=["counts that do not sum to n", "no probabilities", "no weights"],
)
def test_other_products_are_no_topic_model(build):
    with pm.Model() as model:
        build(*topics())
    assert find_mixtures(bind(model).data) == []


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("imputed", [True, pytest.param(False, marks=pytest.mark.long)])
def test_partly_known_labels_match_enumeration(imputed):
    known = np.array([-1, 2, -1, -1, 0] if imputed else [2, 0, -1, -1, -1])
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.full(3, 0.8))
        if imputed:
            z = pm.Categorical("z", w, observed=np.ma.masked_less(known, 0))
        else:
            pm.Categorical("seen", w, observed=known[:2])
            z = pm.Deterministic("z", pt.concatenate([known[:2], pm.Categorical("u", w, shape=3)]))
        pm.Normal("y", pm.Normal("mu", 0.5, 2, shape=3)[z], 0.8, observed=Y)

    def log_prior(z):
        return dirichlet_labels([0.8] * 3)(z) if ((z == known) | (known < 0)).all() else -np.inf

    shares, _, _, evidence = enumerate_labels([normal_grid(0.5, 2, 0.8)] * 3, log_prior)
    idata = cj.sample(2000, chains=2, model=model, random_seed=1, quiet=True)
    posterior = idata["posterior"]
    assert posterior.attrs["method"] == "mixture" and not posterior.attrs["relabelled"]
    z = posterior["z"].values
    assert (z[..., known >= 0] == known[known >= 0]).all()
    assert errors(1.0 * (z[..., known < 0, None] == np.arange(3)), shares[known < 0]).max() < 4.5
    assert evidence_error(posterior, evidence) < 4.5
    np.testing.assert_allclose(
        cj.memberships(idata, model)[known >= 0], shares[known >= 0], atol=1e-12
    )
    assert cj.memberships(idata, model, {"y": [0.0, 1.0]}).shape == (2, 3)
