"""The Bayesian updates, against densities written with SciPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from sklearn.mixture import BayesianGaussianMixture

from conjugacy import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_type = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])

ALPHA, MEAN, KAPPA, NU = 1.7, np.array([0.5, -1.0]), 0.3, 4.5
MATRIX = np.array([[2.0, 0.4], [0.4, 1.1]])
SCALES = {"full": MATRIX, "tied": MATRIX, "diag": np.array([2.0, 1.1]), "spherical": 1.6}
PRIOR = {
    "weight_concentration_prior": ALPHA,
    "mean_prior": MEAN,
    "mean_precision_prior": KAPPA,
    "degrees_of_freedom_prior": NU,
    "reg_covar": 0,
    "random_state": 0,
}
X = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([[0, 0], [2.5, 1]], [20, 40], axis=0)


def fitted(kind, method, x=X, count=2, **options):
    options = {"covariance_prior": SCALES[kind], "tol": 1e-13, "max_iter": 3000, **PRIOR, **options}
    return GaussianMixture(count, covariance_type=kind, method=method, **options).fit(x)


def matrices(kind, covariances):
    if kind == "tied":
        return [covariances] * 2
    return covariances if kind == "full" else [each * np.eye(2) for each in covariances]


def log_covariance_density(kind, covariances, degrees, scale):
    if kind in ("diag", "spherical"):
        return stats.invgamma.logpdf(covariances, degrees / 2, scale=scale / 2).sum()
    stacked = (np.reshape(each, (-1, 2, 2)) for each in np.broadcast_arrays(covariances, scale))
    rows = zip(*stacked, np.resize(degrees, 2), strict=False)
    return sum(stats.invwishart.logpdf(value, nu, psi) for value, psi, nu in rows)


def log_prior_and_scores(kind, weights, means, covariances, given=False):
    total, scores = stats.dirichlet.logpdf(weights, [ALPHA] * 2), []
    if not given:
        total += log_covariance_density(kind, covariances, NU, SCALES[kind])
    for weight, mean, matrix in zip(weights, means, matrices(kind, covariances), strict=True):
        total += stats.multivariate_normal.logpdf(mean, MEAN, matrix / KAPPA)
        scores.append(np.log(weight) + stats.multivariate_normal.logpdf(X, mean, matrix))
    return total, np.array(scores)


@every_type
@pytest.mark.parametrize("given", [False, True])
def test_map_is_a_mode_of_the_posterior(kind, given):
    fit = fitted(kind, "map", covariances=fitted(kind, "map").covariances_ * 1.3 if given else None)

    def log_joint(tilt=0.0, shift=0.0, stretch=1.0):
        weights = fit.weights_ + np.array([tilt, -tilt])
        prior, scores = log_prior_and_scores(
            kind, weights, fit.means_ + shift, fit.covariances_ * stretch, given
        )
        return prior + logsumexp(scores, axis=0).sum()

    assert_allclose(fit.lower_bound_ * len(X), log_joint(), rtol=1e-10)
    assert np.diff(fit.lower_bounds_).min() > -1e-13
    for step in (-1e-3, 1e-3):
        assert log_joint(tilt=step) < log_joint()
        assert all(log_joint(shift=step * e.reshape(2, 2)) < log_joint() for e in np.eye(4))
        assert given or log_joint(stretch=1 + step) < log_joint()


@every_type
@pytest.mark.parametrize("given", [False, True])
def test_the_bound_is_the_evidence_when_labels_are_certain(kind, given):
    """Then q is the exact posterior, and Bayes' identity holds at any parameters."""
    x = X + np.repeat([[0, 0], [300, 500]], [20, 40], axis=0)
    labels = np.repeat([0, 1], [20, 40])
    point = fitted(kind, "map")
    covariances = point.covariances_
    options = {"mean_precision_prior": 1e-6, "covariances": covariances if given else None}
    q = fitted(kind, "variational", x, means_init=x[[0, -1]], **options)
    weights, means = np.array([0.4, 0.6]), q.means_ + 0.1

    evidence = np.log(weights)[labels].sum() + stats.dirichlet.logpdf(weights, [ALPHA] * 2)
    evidence -= stats.dirichlet.logpdf(weights, q.weight_concentration_)
    for k, matrix in enumerate(matrices(kind, covariances)):
        law = stats.multivariate_normal
        evidence += law.logpdf(x[labels == k], means[k], matrix).sum()
        evidence += law.logpdf(means[k], MEAN, matrix / 1e-6)
        evidence -= law.logpdf(means[k], q.means_[k], matrix / q.mean_precision_[k])
    if not given:
        degrees = q.degrees_of_freedom_.reshape(-1, *[1] * (covariances.ndim - 1))
        evidence += log_covariance_density(kind, covariances, NU, SCALES[kind])
        evidence -= log_covariance_density(kind, covariances, degrees, degrees * q.covariances_)
    assert_allclose(q.lower_bound_, evidence, rtol=1e-10)


@every_type
def test_the_bound_never_falls(kind):
    bounds = fitted(kind, "variational", count=3, init_params="random").lower_bounds_
    assert len(bounds) > 10
    assert np.diff(bounds).min() > -1e-10


def test_the_bound_is_below_the_enumerated_evidence():
    x, matrix = X[17:23], np.array([[1.0, 0.3], [0.3, 0.8]])
    terms = []
    for labels in map(np.array, itertools.product([0, 1], repeat=len(x))):
        together = (labels[:, None] == labels) / KAPPA + np.eye(len(x))
        chance = stats.betabinom.logpmf(labels.sum(), len(x), ALPHA, ALPHA)
        chance -= stats.binom.logpmf(labels.sum(), len(x), 0.5) + len(x) * np.log(2)
        law = stats.multivariate_normal(np.tile(MEAN, len(x)), np.kron(together, matrix))
        terms.append(chance + law.logpdf(x.ravel()))
    bound = fitted("tied", "variational", x, covariances=matrix).lower_bound_
    assert max(terms) - 1e-9 < bound < logsumexp(terms)


def test_full_covariances_agree_with_scikit_learns_variational_fit():
    ours = fitted("full", "variational", tol=0, max_iter=20)
    theirs = BayesianGaussianMixture(
        n_components=2,
        weight_concentration_prior_type="dirichlet_distribution",
        covariance_prior=MATRIX,
        tol=0,
        max_iter=20,
        **PRIOR,
    ).fit(X)
    for name in ("weights_", "means_", "covariances_", "degrees_of_freedom_", "mean_precision_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9)


def test_a_concentration_of_a_thousandth_empties_spare_components():
    x = X + np.repeat([[0, 0], [6, 6]], [20, 40], axis=0)
    fit = fitted("full", "variational", x, count=6, weight_concentration_prior=0.001)
    assert np.isfinite(fit.lower_bounds_).all()
    assert_allclose(np.sort(fit.weights_), [0, 0, 0, 0, 1 / 3, 2 / 3], atol=1e-3)
