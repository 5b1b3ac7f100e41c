import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

from conjugacy import mixtures
from conjugacy.errors import InvalidInputError, TooLargeError
from conjugacy.mixtures import Components, Rows
from conjugacy.numerics import resources


def gaussian_case(form, rows=700, count=3, columns=2, seed=0):
    """Rows, components, and SciPy's scores of shape (rows, count)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(1, 2, (rows, columns))
    log_weights = np.log(rng.dirichlet(np.arange(2, count + 2)))
    means = rng.normal(size=(count, columns))
    roots = rng.normal(size=(count, columns, columns))
    covariances = roots @ roots.mT + np.eye(columns)
    if form == "diagonal":
        covariances *= np.eye(columns)
        scales = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
        components = Components.diagonal(log_weights, means, scales)
    else:
        convert = {
            "covariances": np.array,
            "precisions": np.linalg.inv,
            "cholesky": np.linalg.cholesky,
        }
        components = Components.full(log_weights, means, **{form: convert[form](covariances)})
    laws = map(stats.multivariate_normal, means, covariances)
    return x, components, log_weights + np.column_stack([law.logpdf(x) for law in laws])


def assert_statistics(found, x, shares):
    counts = shares.sum(axis=0)
    means = shares.T @ x / counts[:, None]
    gaps = x[:, None] - means
    scatter = np.einsum("nk,nki,nkj->kij", shares, gaps, gaps)
    if found.scatter.ndim == 2:
        scatter = scatter.diagonal(axis1=1, axis2=2)
    assert_allclose(found.counts, counts, rtol=1e-11)
    assert_allclose(found.means, means, atol=1e-11)
    assert_allclose(found.scatter, scatter, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("form", ["diagonal", "covariances", "precisions", "cholesky"])
@pytest.mark.parametrize(
    "shape",
    [(1, 2, 1), (32, 1, 2), (33, 3, 3), (700, 4, 4), (513, 2, 5), (300, 5, 11), (300, 2, 34)],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_every_pass_agrees_with_scipy(form, shape, weighted):
    x, components, scores = gaussian_case(form, *shape)
    weights = np.arange(1, len(x) + 1) % 4 * 0.7 if weighted else np.ones(len(x))
    rows = Rows(x, weights if weighted else None)
    densities, shares = logsumexp(scores, axis=1), softmax(scores, axis=1)
    assert_allclose(mixtures.log_likelihood(rows, components), weights @ densities, rtol=1e-13)
    assert_allclose(mixtures.log_densities(rows, components), densities, rtol=1e-12)
    assert_allclose(mixtures.responsibilities(rows, components), shares, rtol=1e-10)
    assert_array_equal(mixtures.likeliest_labels(rows, components), scores.argmax(axis=1))
    for scatter in ("diagonal", "full"):
        found = mixtures.expected_statistics(rows, components, scatter)
        assert_allclose(found.log_likelihood, weights @ densities, rtol=1e-13)
        assert_statistics(found, x, shares * weights[:, None])
        assigned = mixtures.assigned_statistics(rows, shares, scatter)
        assert_statistics(assigned, x, shares * weights[:, None])


def test_exp_and_log_are_right_to_rounding_error():
    gaps = np.concatenate([np.linspace(0, 2, 5000), np.linspace(2, 590, 5000)])
    rows, components = Rows(gaps), Components.linear(0.0, [[0.0], [-1.0]], 0.0)
    shares = mixtures.responsibilities(rows, components)[:, 1]
    assert (abs(shares * (1 + np.exp(gaps)) - 1) < 2e-15 + 2e-16 * gaps).all()
    assert_allclose(mixtures.log_densities(rows, components), np.logaddexp(0, -gaps), 0, 1e-15)


def test_a_batch_equals_its_sets_on_any_number_of_cores(monkeypatch):
    rng = np.random.default_rng(1)
    rows = Rows(rng.normal(size=(300_001, 2)))
    means, scales = rng.normal(size=(2, 3, 4, 2)), rng.uniform(1, 2, size=(3, 1, 1))
    log_weights = np.log([0.1, 0.2, 0.3, 0.4])
    batch = Components.diagonal(log_weights, means, scales)
    monkeypatch.setattr(resources, "available_cores", lambda: 3)
    totals = mixtures.log_likelihood(rows, batch)
    found = mixtures.expected_statistics(rows, batch, "full")
    averaged = mixtures.responsibilities(rows, batch)
    monkeypatch.setattr(resources, "available_cores", lambda: 1)
    for i, j in np.ndindex(2, 3):
        one = Components.diagonal(log_weights, means[i, j], scales[j])
        assert totals[i, j] == mixtures.log_likelihood(rows, one)
        assert_array_equal(
            found.scatter[i, j], mixtures.expected_statistics(rows, one, "full").scatter
        )
        averaged -= mixtures.responsibilities(rows, one) / 6
    assert_allclose(averaged, 0, atol=1e-14)
    assert_allclose(found.log_likelihood, totals, rtol=1e-13)
    assert_allclose(found.counts.sum(axis=-1), rows.count, rtol=1e-13)


def test_drawn_labels_follow_the_responsibilities():
    x, _, _ = gaussian_case("diagonal", rows=40, columns=1)
    draws, weights, means = 4000, np.array([0.2, 0.0, 0.5, 0.3]), np.array([0.0, 1.0, 1.5, 3.0])
    batch = Components.diagonal(
        [np.log(0.2), -np.inf, np.log(0.5), np.log(0.3)],
        np.tile(means[:, None], (draws, 1, 1)),
        2.0,
    )
    labels, found = mixtures.draw_labels(Rows(x), batch, np.random.default_rng(2), "full")
    chances = weights * stats.norm.pdf(x, means, 2.0)
    chances /= chances.sum(axis=1, keepdims=True)
    errors = np.eye(4)[labels].mean(axis=0) - chances
    assert (abs(errors) <= 4.5 * np.sqrt(chances * (1 - chances) / draws)).all()
    assert_array_equal(found.counts, np.eye(4)[labels].sum(axis=1))


def test_drawn_and_likeliest_statistics_are_those_of_the_labels():
    x, components, scores = gaussian_case("covariances")
    labels, found = mixtures.draw_labels(Rows(x), components, np.random.default_rng(3), "full")
    assert_statistics(found, x, np.eye(3)[labels])
    assert_allclose(found.log_likelihood, logsumexp(scores, axis=1).sum())
    found = mixtures.likeliest_statistics(Rows(x), components, "full")
    assert_statistics(found, x, np.eye(3)[scores.argmax(axis=1)])


def test_merged_poisson_rows_with_a_point_mass_at_zero():
    y = np.random.default_rng(4).poisson(2.0, 20_000)
    weights, rates = np.array([0.2, 0.5, 0.3]), np.array([0.0, 1.5, 4.0])
    with np.errstate(divide="ignore"):
        components = Components.linear(np.log(weights), np.log(rates)[:, None], rates)
    scores = np.log(weights) + stats.poisson.logpmf(y[:, None], rates)
    shares = softmax(scores, axis=1)
    rows, places = Rows.merged(y)
    assert rows.count == len(set(y))
    total = mixtures.log_likelihood(rows, components) - gammaln(y + 1).sum()
    assert_allclose(total, logsumexp(scores, axis=1).sum(), rtol=1e-12)
    assert_allclose(mixtures.responsibilities(rows, components)[places], shares, rtol=1e-12)
    assert_statistics(mixtures.expected_statistics(rows, components, "full"), y[:, None], shares)

    counts, found = mixtures.draw_counts(rows, components, np.random.default_rng(5))
    assert_array_equal(counts.sum(axis=1), rows.weights)
    assert_allclose(found.means[:, 0] * found.counts, np.unique(y) @ counts)
    errors = found.counts - shares.sum(axis=0)
    assert (abs(errors) < 4 * np.sqrt((shares * (1 - shares)).sum(axis=0))).all()
    with pytest.raises(InvalidInputError, match="draw_counts"):
        mixtures.draw_labels(rows, components, np.random.default_rng(5))


def test_latent_classes_may_have_certain_answers():
    answers = np.array([[1, 0, 1], [0, 0, 1], [1, 1, 0]])
    chances = np.array([[1.0, 0.3, 0.6], [0.2, 0.0, 0.9]])
    with np.errstate(divide="ignore"):
        natural = np.log(np.hstack([chances, 1 - chances]))
    components = Components.linear(np.log([0.3, 0.7]), natural, 0.0)
    expected = np.log(stats.bernoulli.pmf(answers[:, None], chances).prod(axis=2) @ [0.3, 0.7])
    rows = Rows(np.hstack([answers, 1 - answers]))
    assert_allclose(mixtures.log_densities(rows, components), expected)

    impossible = np.array([[1, 0, 1, 0, 1, 0], [0, 1, 0, 1, 0, 1]])
    assert mixtures.log_likelihood(Rows(impossible), components) == -np.inf
    assert_allclose(mixtures.log_likelihood(Rows(impossible, [1, 0]), components), expected[0])
    assert mixtures.log_likelihood(Rows(impossible, [1, 1e-99]), components) == -np.inf
    for rows in (Rows(impossible), Rows(impossible, [1, 1e-99])):
        with pytest.raises(InvalidInputError, match="probability 0"):
            mixtures.expected_statistics(rows, components)


def test_invalid_sets_are_rejected_without_spoiling_the_batch():
    rows = Rows(np.linspace(-1, 1, 70))
    scales = np.array([1.0, 0.0, -1.0, np.nan, np.inf, 1e-200])[:, None, None]
    batch = Components.diagonal(np.log([0.4, 0.6]), np.zeros((2, 1)), scales)
    expected = [stats.norm.logpdf(np.linspace(-1, 1, 70)).sum()] + [-np.inf] * 5
    assert_allclose(mixtures.log_likelihood(rows, batch), expected)
    matrices = np.array([1.0, 0.0, -1.0, np.nan, np.inf])[:, None, None, None]
    for form in ("covariances", "precisions", "cholesky", "factors"):
        batch = Components.full(np.log([0.4, 0.6]), np.zeros((2, 1)), **{form: matrices})
        assert_allclose(mixtures.log_likelihood(rows, batch), expected[:5])
    with pytest.raises(InvalidInputError, match="define no mixture"):
        mixtures.expected_statistics(rows, batch)


def test_scatter_is_exact_far_from_the_components():
    noise = np.random.default_rng(6).integers(-64, 64, size=(500, 2)) / 64
    far = Components.full(0.0, np.zeros((1, 2)), covariances=np.eye(2))
    found = mixtures.expected_statistics(Rows(1e9 + noise), far, "full")
    assert_allclose(found.scatter[0], np.cov(noise.T) * 499, rtol=1e-10)


def test_no_rows_and_no_sets():
    components = Components.diagonal(0.0, [[1.0], [2.0]], 1.0)
    assert mixtures.log_likelihood(Rows([]), components) == 0
    assert_array_equal(mixtures.expected_statistics(Rows([]), components).means, [[1.0], [2.0]])
    nothing = Components.diagonal(0.0, np.zeros((0, 2, 1)), 1.0)
    assert mixtures.log_likelihood(Rows([1.0]), nothing).shape == (0,)


@pytest.mark.parametrize(
    ("values", "weights", "cause"),
    [
        ([0.0, np.nan], None, "Row 1"),
        ([-np.inf, 0.0], None, "Row 0"),
        ([0.0, 1e200], None, "rescale"),
        (np.zeros((2, 2, 2)), None, "shape"),
        (["a"], None, "real numbers"),
        ([0.0, 1.0], [1.0], "each of 2 rows"),
        ([0.0, 1.0], [1.0, -1.0], "negative"),
        ([[0.0, 1.0]], None, "2 columns"),
    ],
)
def test_bad_rows_are_named(values, weights, cause):
    with pytest.raises(InvalidInputError, match=cause):
        mixtures.log_likelihood(Rows(values, weights), Components.diagonal(0.0, [[0.0]], 1.0))


def test_labels_that_cannot_fit_in_memory_are_refused():
    batch = Components.diagonal(0.0, np.zeros((10**6, 1, 1)), 1.0)
    with pytest.raises(TooLargeError, match="fewer sets"):
        mixtures.draw_labels(Rows(np.zeros(10**6)), batch, np.random.default_rng(0))


def test_the_passes_import_neither_scikit_learn_nor_pymc():
    code = "import sys, conjugacy.mixtures; assert not {'sklearn', 'pymc'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
