import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import conjugacy as cj
from conjugacy import GaussianMixture

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
every_type = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
every_method = pytest.mark.parametrize("method", ["em", "map", "variational"])
PARAMETERS = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


def clusters(rows=400, columns=2):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, rows, p=[0.2, 0.3, 0.5])
    noise = rng.normal(size=(3, columns, columns))[labels] @ rng.normal(size=(rows, columns, 1))
    return 3 * rng.normal(size=(3, columns))[labels] + noise[..., 0]


def unit_matrices(kind):
    eye = np.eye(2)
    return {"full": [eye] * 3, "tied": eye, "diag": np.ones((3, 2)), "spherical": np.ones(3)}[kind]


def start(x, kind):
    return {
        "covariance_type": kind,
        "weights_init": [0.5, 0.3, 0.2],
        "means_init": x[:3],
        "precisions_init": unit_matrices(kind),
    }


def assert_same_fit(ours, theirs, names=PARAMETERS, tolerance=1e-8):
    for name in names:
        assert_allclose(
            getattr(ours, name), getattr(theirs, name), tolerance, tolerance, err_msg=name
        )


@parametrize_with_checks(
    [
        GaussianMixture(),
        GaussianMixture(method="map", covariance_type="diag"),
        GaussianMixture(method="variational", covariance_type="tied"),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_takes_scikit_learns_arguments_and_defaults():
    assert mixture.GaussianMixture().get_params().items() <= GaussianMixture().get_params().items()


# Started from single rows, scikit-learn's tied covariance is the raw sum of squares of all rows.
@pytest.mark.parametrize(
    ("kind", "init"),
    [
        (kind, init)
        for kind in ["full", "tied", "diag", "spherical"]
        for init in ["kmeans", "random", "k-means++", "random_from_data"]
        if kind != "tied" or init in ("kmeans", "random")
    ],
)
@pytest.mark.parametrize("columns", [1, 3])
def test_one_seed_gives_scikit_learns_fit(kind, init, columns):
    x = clusters(columns=columns)
    options = {"covariance_type": kind, "init_params": init, "random_state": 1, "reg_covar": 0.01}
    ours, theirs = (c(3, **options).fit(x) for c in (GaussianMixture, mixture.GaussianMixture))
    assert_same_fit(ours, theirs, [*PARAMETERS, "lower_bound_", "n_iter_", "converged_"])
    assert vars(theirs).keys() <= vars(ours).keys()
    for name in ("predict", "predict_proba", "score_samples", "score", "bic", "aic", "fit_predict"):
        assert_allclose(getattr(ours, name)(x), getattr(theirs, name)(x), atol=1e-8)


@every_type
@pytest.mark.parametrize("left_out", [None, "weights_init", "means_init", "precisions_init"])
def test_one_start_gives_scikit_learns_path(kind, left_out):
    x = clusters()
    options = {name: value for name, value in start(x, kind).items() if name != left_out}
    options["random_state"] = 0
    ours, theirs = (c(3, **options).fit(x) for c in (GaussianMixture, mixture.GaussianMixture))
    assert_same_fit(ours, theirs, [*PARAMETERS, "lower_bounds_"])


@every_type
@every_method
def test_a_weight_of_three_is_three_copies(kind, method):
    x = clusters()
    weights = np.arange(len(x)) % 4
    copies = x.repeat(weights, axis=0)
    weighted = GaussianMixture(3, method=method, **start(x, kind)).fit(x, sample_weight=weights)
    repeated = clone(weighted).fit(copies)
    assert_same_fit(weighted, repeated, [*PARAMETERS, "lower_bounds_"])
    assert_allclose(weighted.bic(x, weights), repeated.bic(copies))


@every_type
@every_method
@pytest.mark.parametrize("given", [False, True])
def test_warm_starts_continue_the_run(kind, method, given):
    x = clusters()
    options = {"method": method, "covariance_type": kind, "tol": 0, "random_state": 0}
    options["covariances"] = unit_matrices(kind) if given else None
    halves = GaussianMixture(3, max_iter=2, warm_start=True, **options).fit(x).fit(x)
    whole = GaussianMixture(3, max_iter=4, **options).fit(x)
    assert_same_fit(halves, whole, [*PARAMETERS, "lower_bound_"])
    with pytest.raises(cj.InvalidInputError, match="warm_start"):
        halves.set_params(n_components=2, covariances=None).fit(x)


def test_restarts_keep_the_best_run():
    x, rng = clusters(), np.random.RandomState(0)
    single = GaussianMixture(5, init_params="random_from_data", random_state=rng)
    bounds = [single.fit(x).lower_bound_ for _ in range(6)]
    assert max(bounds) > max(bounds[0], bounds[-1])
    assert single.set_params(n_init=6, random_state=0).fit(x).lower_bound_ == max(bounds)


def test_given_covariances_are_held_and_not_counted():
    x, covariances = clusters(), np.array([np.eye(2), [[2, 1], [1, 3]], [[1, -0.5], [-0.5, 1]]])
    fit = GaussianMixture(3, covariances=covariances, tol=1e-14, max_iter=2000, random_state=0).fit(
        x
    )
    assert_array_equal(fit.covariances_, covariances)
    laws = map(stats.multivariate_normal, fit.means_, covariances)
    joint = fit.weights_ * np.column_stack([law.pdf(x) for law in laws])
    shares = joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(fit.means_, shares.T @ x / shares.sum(axis=0)[:, None], atol=1e-5)
    assert_allclose(fit.bic(x), -2 * np.log(joint.sum(axis=1)).sum() + 8 * np.log(len(x)))


@every_type
def test_samples_have_the_fitted_moments(kind):
    fit = GaussianMixture(3, covariance_type=kind, random_state=0).fit(clusters())
    x, labels = fit.sample(30_000)
    for k, weight in enumerate(fit.weights_):
        assert abs((labels == k).mean() - weight) < 4 * np.sqrt(weight * (1 - weight) / len(x))
        factor = fit.precisions_cholesky_ if kind == "tied" else fit.precisions_cholesky_[k]
        white = (x[labels == k] - fit.means_[k]) @ (
            factor if factor.ndim == 2 else factor * np.eye(2)
        )
        assert_allclose(white.mean(axis=0), 0, atol=4 / np.sqrt(len(white)))
        assert_allclose(np.cov(white.T), np.eye(2), atol=4 * np.sqrt(2 / len(white)))


@every_method
def test_the_density_integrates_to_one(method):
    fit = GaussianMixture(3, method=method, random_state=0).fit(clusters(30, 1))
    grid = np.linspace(-40, 40, 200_001)
    assert_allclose(np.trapezoid(np.exp(fit.score_samples(grid[:, None])), grid), 1)


def test_stopping_short_warns_and_verbose_reports(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = GaussianMixture(3, max_iter=2, tol=0, verbose=2, verbose_interval=2).fit(clusters())
    assert not fit.converged_
    assert "Iteration 2" in capsys.readouterr().out


HARD_ROWS = {
    "duplicates": np.repeat([[0.1, 0.7], [2.3, -1.9]], 50, axis=0),
    "one distinct row": np.full((40, 2), 0.3),
    "constant column": np.column_stack([clusters()[:, 0], np.full(400, 0.1)]),
    "far point": np.vstack([clusters(), [[5e3, -5e3]]]),
    "as many rows as components": clusters(3),
    "more columns than rows": clusters(6, 10),
    "float32": (clusters() + 1e4).astype(np.float32),
    "huge": clusters() * 1e100,
    "tiny": clusters() * 1e-100,
}


@every_type
@every_method
@pytest.mark.parametrize("case", HARD_ROWS)
def test_hard_rows_give_a_proper_mixture(kind, method, case):
    x = HARD_ROWS[case]
    fit = GaussianMixture(3, covariance_type=kind, method=method, random_state=0).fit(x)
    assert all(np.isfinite(getattr(fit, name)).all() for name in [*PARAMETERS, "lower_bounds_"])
    assert np.isfinite(fit.score_samples(x)).all()
    assert_allclose(fit.predict_proba(x).sum(axis=1), 1)
    assert_allclose(fit.weights_.sum(), 1)


@every_type
@every_method
def test_rows_near_a_billion_fit_as_they_do_near_zero(kind, method):
    far = clusters() + 1e9
    near = GaussianMixture(3, covariance_type=kind, method=method, random_state=0).fit(far - 1e9)
    moved = clone(near).fit(far)
    moved.means_ -= 1e9
    assert_same_fit(moved, near, tolerance=1e-5)  # the means are spaced by 1e-7


@every_type
def test_two_float32_points_have_the_regularising_variance(kind):
    x = np.array([[0], [9999]], dtype=np.float32)
    fit = GaussianMixture(2, covariance_type=kind, reg_covar=0.1).fit(x)
    assert_allclose(fit.covariances_, 0.1, rtol=1e-14)


def test_tight_clusters_far_apart_keep_their_variances():
    noise = np.random.default_rng(1).normal(size=(2, 200, 1))
    parts = [1e-9 * noise[0], 1e9 + noise[1]]
    fit = GaussianMixture(2, reg_covar=0, random_state=0).fit(np.vstack(parts))
    assert_allclose(np.sort(fit.covariances_.ravel()), np.var(parts, axis=(1, 2)), rtol=1e-10)


def test_a_point_a_thousand_deviations_out_has_its_exact_density():
    fit = GaussianMixture(2, covariance_type="spherical", random_state=0).fit(clusters(columns=1))
    scales = np.sqrt(fit.covariances_)
    far = 1000 * scales.max()
    scores = np.log(fit.weights_) + stats.norm.logpdf(far, fit.means_[:, 0], scales)
    assert_allclose(fit.score_samples([[far]]), np.logaddexp(*scores), rtol=1e-13)
    assert_allclose(fit.predict_proba([[far]])[0], np.eye(2)[scores.argmax()])


def test_an_empty_component_has_no_weight_and_changes_nothing():
    x = clusters()
    options = start(x, "full") | {"means_init": [x[0], x[1], [1e4, 1e4]]}
    fit = GaussianMixture(3, **options).fit(x)
    pair = GaussianMixture(
        2, weights_init=[5 / 8, 3 / 8], means_init=x[:2], precisions_init=[np.eye(2)] * 2
    ).fit(x)
    assert fit.weights_[2] == 0
    assert_allclose(fit.means_, [*pair.means_, [1e4, 1e4]])


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("init", ["kmeans", "random"])
@pytest.mark.parametrize("case", ["duplicates", "constant column", "one distinct row"])
def test_a_singular_covariance_is_named(kind, init, case):
    fit = GaussianMixture(2, covariance_type=kind, init_params=init, reg_covar=0, random_state=0)
    with pytest.raises(cj.BoundaryError, match="reg_covar"):
        fit.set_params(tol=0, max_iter=2000).fit(HARD_ROWS[case])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_components": 401}, "n_samples >= n_components"),
        ({"weights_init": [0.5, 0.6]}, "sum to 1"),
        ({"means_init": [[0, 0]]}, "means_init should have shape"),
        ({"means_init": [[0, 0], [np.nan, 0]]}, "NaN"),
        ({"precisions_init": [np.eye(2), [[1, 2], [2, 1]]]}, "positive definite"),
        ({"covariances": [np.eye(2), [[1, 0.5], [0, 1]]]}, "symmetric"),
        ({"covariances": [1, 0], "covariance_type": "spherical"}, "positive"),
        ({"covariances": [np.eye(2)] * 2, "precisions_init": [np.eye(2)] * 2}, "no use"),
        ({"mean_prior": [0, 0]}, "needs method"),
        ({"method": "map", "weight_concentration_prior": 0.001}, "no mode"),
        ({"method": "variational", "degrees_of_freedom_prior": 1}, "exceed 1"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(cj.InvalidInputError, match=cause):
        GaussianMixture(**{"n_components": 2, **options}).fit(clusters())
