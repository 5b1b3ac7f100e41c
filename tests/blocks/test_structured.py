"""Time series, maps and sparse links in the Gaussian block."""

import numpy as np
import pymc as pm
import pytest
from scipy import linalg, sparse

import conjugacy as cj
from conjugacy.blocks.gaussian import rows
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import factorize
from conjugacy.graph.latent.structure import find_latent
from conjugacy.graph.model import ModelGraph
from conjugacy.latent.target import Target
from conjugacy.model.roughness import rough_variables
from conjugacy.numerics.lanes import LANES
from tests.blocks import dense_models, structured_models
from tests.blocks.structured_models import (
    COV,
    MAP,
    MODELS,
    N,
    Y,
    grid,
    observe,
    scale,
    start,
    steps,
)
from tests.oracle import closed_form_gaps, identity_gaps, model_log_density

pytestmark = pytest.mark.filterwarnings("ignore:Method .* is not implemented for sparse")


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


@pytest.mark.parametrize("name", [name for name in MODELS if "noise" in MODELS[name].remainder])
def test_the_density_under_heavy_tailed_rows(name, monkeypatch):
    def heavy(mean, y=Y):
        pm.StudentT("y", 4, mu=mean, sigma=scale("noise"), observed=y)

    monkeypatch.setattr(structured_models, "observe", heavy)
    model, rng = MODELS[name](), np.random.default_rng(0)
    data = Binding(ModelGraph(model))
    target = Target(find_latent(data, factorize(data.graph), ()), data, {})
    assert sorted(target.remainder.names) == MODELS[name].remainder
    vectors = target.remainder.centre + rng.uniform(-0.3, 0.3, (LANES, target.remainder.dimension))
    coordinates, given = rng.normal(0, 0.1, (target.size, LANES)), target.given(vectors)
    ours = given.log_density + target.log_rows(coordinates, given) - target.features.log_volume
    ours -= target.remainder.log_jacobian(target.remainder.points(vectors))
    values = target.variables(vectors, target.features.basis @ coordinates)
    theirs = model_log_density(model)({name: value[..., 0] for name, value in values.items()})
    assert ours[0] == pytest.approx(theirs, rel=1e-8)


def test_the_identity_catches_a_wrong_volume(monkeypatch):
    along_walks = rows.along_walks
    monkeypatch.setattr(rows, "along_walks", lambda *steps: (along_walks(*steps)[0], 0.0))
    assert abs(identity_gaps(MODELS["level_with_drift_and_gaps"](), count=1)) > 0.1


def factor_entries(mean, size):
    with pm.Model() as model:
        observe(scale() * mean(), np.zeros(size))
    return len(dense_models.marginal_of(model).branches[0].gaussian._pattern.fill.rows)


@pytest.mark.parametrize(
    "path",
    [
        lambda raw: raw.cumsum(),
        lambda raw: raw.cumsum().cumsum(),
        lambda raw: raw.cumsum() - raw.cumsum().mean(),
        lambda raw: (raw.cumsum() + steps("more", 20_000)).cumsum(),
    ],
)
def test_running_sums_keep_the_factor_sparse(path):
    assert factor_entries(lambda: path(steps(shape=20_000)), 20_000) < 15 * 20_000


def test_the_sum_of_a_map_keeps_the_factor_sparse():
    order = np.random.default_rng(0).permutation(900)
    adjacency = grid(30, 30)[order][:, order]
    with_sum = factor_entries(lambda: pm.ICAR("field", W=adjacency), 900)
    without = factor_entries(lambda: pm.CAR("field", np.zeros(900), adjacency, 0.9, 1), 900)
    assert with_sum < 2.5 * without  # a dense factor has 30 times as many


@pytest.mark.parametrize("length", [2_000, 30_000])
def test_a_nearly_straight_trend_is_right_or_owns_up(length):
    y = np.random.default_rng(0).normal(size=length)
    with pm.Model() as model:
        pm.Normal("y", scale() * pm.Normal("raw", shape=length).cumsum().cumsum(), 1, observed=y)
    values, errors = dense_models.marginal_of(model).terms(np.array([[-40.0]]))
    gap = abs(values[0, 0] + 0.5 * (y @ y + length * np.log(2 * np.pi)))
    assert gap <= errors[0, 0] and (length > 2_000 or errors[0, 0] < 0.01)


@pytest.mark.parametrize("name", ["icar", "weighted_car", "observed_car"])
def test_maps_have_no_evidence(name):
    attrs = cj.sample(50, model=MODELS[name](), random_seed=0, quiet=True)["posterior"].attrs
    assert "log_evidence" not in attrs and "integrate to 1" in attrs["evidence_reason"]


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("parts", [[grid(6, 6), grid(2, 3)], [grid(5, 8), [[0]], [[0]]]])
def test_islands_that_make_a_scale_improper_are_named(parts, counts):
    with pm.Model() as model:
        mean = pm.HalfNormal("spread") * pm.ICAR("field", W=linalg.block_diag(*parts))
        if counts:
            pm.Poisson("y", pm.math.exp(mean), observed=1 + np.arange(N) % 5)
        else:
            observe(mean)
    for seed in range(5):
        with pytest.raises(cj.ImproperError, match=f"'spread'.*'field' falls into {len(parts)} "):
            cj.sample(model=model, random_seed=seed, quiet=True)


@pytest.mark.parametrize(
    ("adjacency", "alpha", "message"),
    [
        (linalg.block_diag(grid(41, 1), [[0]]), 0.5, "Area 41 has no neighbour"),
        (MAP + np.tri(N, k=-40), 0.5, "must be symmetric"),
        (MAP, 1.0, "between -1 and 1"),
    ],
)
def test_a_car_without_a_density_is_refused(adjacency, alpha, message):
    with pm.Model() as model:
        observe(pm.CAR("field", np.zeros(N), adjacency, alpha, 1))
    with pytest.raises(cj.InvalidInputError, match=message):
        cj.sample(model=model, quiet=True)


@pytest.mark.parametrize(
    ("name", "rough"),
    [
        ("bym2", []),
        ("weighted_car", []),
        ("local_linear_trend", []),
        ("trend_and_season", []),
        ("observed_batch_of_ar", []),
        ("hidden_stationary_ar", ["rho"]),
        ("hidden_batch_of_ar", ["rho"]),
    ],
)
def test_only_hidden_coefficients_are_searched_widely(name, rough):
    structure = factorize(ModelGraph(MODELS[name]()))
    found = rough_variables(structure.variables, structure.factors)
    assert sorted(found & set(MODELS[name].remainder)) == rough


def test_forecasts_are_drawn_last():
    with pm.Model() as model:
        rho, step, last = steps("rho", 3), scale(), pm.DiracDelta.dist(Y[-2:])
        pm.AR("y", rho, step, constant=True, init_dist=start(), observed=Y)
        pm.AR("ar", rho, step, constant=True, init_dist=last, steps=4)
        pm.GaussianRandomWalk("walk", rho[0], step, init_dist=start(), steps=4)
        first = pm.MvNormal.dist(rho, COV)
        pm.MvGaussianRandomWalk("vectors", rho, cov=step**2 * np.eye(3), init_dist=first, steps=4)
    assert cj.explain(model).plan.forward == ("ar", "walk", "vectors")
    tree = cj.sample(2000, chains=1, model=model, random_seed=0, quiet=True)["posterior"]
    rho, step, ar, walk, vectors = (
        tree[n].values[0] for n in ("rho", "step", *cj.explain(model).plan.forward)
    )
    assert (ar[:, :2] == Y[-2:]).all()
    shocks = [
        ar[:, 2:] - rho[:, :1] - rho[:, 1:2] * ar[:, 1:-1] - rho[:, 2:] * ar[:, :-2],
        np.diff(walk) - rho[:, :1],
        (np.diff(vectors, axis=1) - rho[:, None]).reshape(2000, -1),
    ]
    for shock in shocks:
        scores = (shock / step[:, None]).ravel()
        assert abs(scores.mean()) < 4 / len(scores) ** 0.5
        assert abs(scores.std() - 1) < 4 / (2 * len(scores)) ** 0.5


def test_a_path_with_no_data_keeps_its_law_in_a_closed_form():
    with pm.Model() as model:
        drift = pm.Normal("drift", 0, 1)
        pm.Normal("y", drift, 1, observed=[3.0])
        walk = pm.GaussianRandomWalk("walk", drift, 2, init_dist=start(), steps=N)
        pm.Deterministic("area", walk.cumsum())
    post = cj.posterior(model)
    means = 0.5 + 1.5 * np.arange(N + 1)
    np.testing.assert_allclose(post["walk"].var(), 4 + 4 * (t := np.arange(N + 1)) + t**2 / 2)
    np.testing.assert_allclose(post["area"].mean(), means.cumsum())


def test_the_law_of_a_long_level_needs_no_square_matrix():
    y = np.random.default_rng(0).normal(size=100_000)
    with pm.Model() as model:
        level = pm.Deterministic("level", pm.Normal("raw", shape=len(y)).cumsum())
        pm.Normal("y", level, 1, observed=y)
    bands = np.array([-np.ones(len(y)), np.r_[np.full(len(y) - 1, 3.0), 2]])
    law = cj.posterior(model)["level"]
    np.testing.assert_allclose(law.mean(), linalg.solveh_banded(bands, y), atol=1e-10)
    np.testing.assert_allclose(law.var()[100:-100], 5**-0.5)


def test_the_variances_of_a_long_trend_are_those_of_a_plain_solve():
    with pm.Model() as model:
        mean = steps("first", ()) + 0.1 * steps(shape=2500).cumsum().cumsum()
        pm.Normal("y", mean, 1, observed=np.zeros(2500))
    post = cj.posterior(model)
    solution, size = post.collapsed.scaled.solution, post.collapsed.scaled.columns.size
    design = sparse.eye_array(size, format="lil")
    design[100, 700] = 2  # a pair that the factor does not join
    design = design.tocsr()
    expected = np.diag(solution.covariance(design[::50]))
    np.testing.assert_allclose(solution.variances(design)[::50], expected, rtol=1e-7)
