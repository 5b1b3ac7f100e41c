"""The number of clusters, and which rows share one, against enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conjugacy.models import galaxies
from matplotlib import pyplot
from scipy import stats
from scipy.special import logsumexp, softmax

import conjugacy as cj
from tests.labels.enumeration import Y, dirichlet_labels
from tests.labels.priors.test_markov import known_chain

EFFECTIVE = 1000  # of 4,000 draws; a sampler that mixed worse would have said so


def finite(count):
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.full(count, 0.7))
        pm.NormalMixture("y", w, pm.Normal("mu", 0.5, 2, shape=count), 0.6, observed=Y)
    labels = np.array(list(product(range(count), repeat=len(Y))))
    covariances = 4 * (labels[:, None] == labels[..., None]) + 0.36 * np.eye(len(Y))
    logs = [stats.multivariate_normal.logpdf(Y - 0.5, cov=each) for each in covariances]
    logs = np.add(logs, [*map(dirichlet_labels([0.7] * count), labels)])
    return model, cj.sample(2000, chains=2, model=model, random_seed=0, quiet=True), labels, logs


def assert_probabilities(found, exact):
    assert (abs(found - exact) <= 4.5 * np.sqrt(exact * abs(1 - exact) / EFFECTIVE) + 1e-3).all()


@pytest.fixture(scope="module")
def four():
    return finite(4)


@pytest.mark.parametrize("least", [1, 2])
def test_the_number_of_clusters(four, least):
    model, idata, labels, logs = four
    occupied = ((labels[..., None] == np.arange(4)).sum(1) >= least).sum(1)
    found = cj.number_of_clusters(idata, model, least_size=least)
    assert_probabilities(found.values, np.bincount(occupied, softmax(logs), 5))


def test_which_rows_share_a_cluster(four):
    model, idata, labels, logs = four
    exact = np.tensordot(softmax(logs), labels[:, None] == labels[..., None], 1)
    assert_probabilities(cj.same_cluster(idata, model).values, exact)
    assert_probabilities(
        cj.same_cluster(idata, model, rows=[3, 0]).values, exact[[3, 0]][:, [3, 0]]
    )
    figure = cj.plot_clusters(idata, model)
    assert sum(bar.get_height() for bar in figure.axes[0].patches) == pytest.approx(1)
    np.testing.assert_allclose(figure.axes[1].images[0].get_array().sum(), exact.sum(), rtol=0.05)
    pyplot.close(figure)


def test_the_states_of_a_chain_are_not_taken_for_independent():
    model, paths, logs = known_chain(np.array([[0.9, 0.1], [0.1, 0.9]]), Y, np.array([0.3, 0.9]))
    idata = cj.sample(10, model=model, random_seed=0, quiet=True)
    exact = np.tensordot(softmax(logs), paths[:, None] == paths[..., None], 1)
    assert_probabilities(cj.same_cluster(idata, model).values, exact)


def test_bayes_factors_compare_numbers_of_components(four):
    two = finite(2)
    error = np.hypot(*(each[1]["posterior"].attrs["log_evidence_error"] for each in (four, two)))
    exact = logsumexp(four[3]) - logsumexp(two[3])
    assert cj.bayes_factor(four[1], two[1], log=True) == pytest.approx(exact, abs=4.5 * error)


@pytest.mark.long
def test_the_galaxies_form_a_handful_of_clusters():
    data = pd.read_csv(f"{galaxies.__file__.removesuffix('galaxies.py')}{galaxies.DATA}")
    model = galaxies.build(data.rename(columns={"velocity": "y"}))
    idata = cj.sample(model=model, random_seed=0, quiet=True)
    number = galaxies.report(data, model, idata)["number"]["probability"]
    assert number.index.min() >= 3 and 4 <= number.idxmax() <= 8
    assert cj.check(idata, model).passed
