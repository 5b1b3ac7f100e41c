from importlib.resources import files

import numpy as np
import pytest
from scipy import sparse, stats

import conjugacy as cj
from conjugacy.maximum_entropy import Interactions, pursue_features

EDGES = {(0, 1): 0.6, (1, 2): -0.5, (2, 3): 0.7, (0, 3): 0.4, (4, 7): -0.8, (5, 9): 0.5}


def planted_rows(n_variables, n_rows):
    graph = Interactions(10, EDGES, values=(-1, 1))
    family = cj.exponential_family(graph, graph.states())
    rng = np.random.default_rng(0)
    rows = family.from_natural(list(EDGES.values())).sample(n_rows, rng)
    return np.column_stack([rows, rng.choice([-1, 1], (n_rows, n_variables - 10))])


@pytest.mark.parametrize("n_variables", [10, 24])
def test_a_planted_graph_is_recovered(n_variables):
    """BIC admits each of the false edges with a probability of about one in 800."""
    candidates = Interactions.pairwise(n_variables, values=(-1, 1))
    found = pursue_features(candidates, planted_rows(n_variables, 30_000), seed=1)
    edges = dict(
        zip([candidates.terms[i] for i in found.selected], found.model.natural, strict=True)
    )
    assert set(list(edges)[:6]) == set(EDGES)
    assert len(edges) <= 6 + stats.binom(len(candidates), 1 / 750).ppf(0.999)
    errors = np.hypot(
        found.model.standard_errors["natural"], getattr(found.model, "natural_errors", 0)
    )
    for (edge, natural), error in zip(edges.items(), errors, strict=True):
        assert abs(natural - EDGES.get(edge, 0)) < 5 * error


def test_each_step_takes_the_greatest_gain():
    rng = np.random.default_rng(2)
    features = rng.normal(size=(50, 20))
    rows = cj.maxent(features[:, :4], [0.5, -0.4, 0.3, 0.2]).sample(3000, rng)
    found = pursue_features(sparse.csr_array(features), rows, max_features=3)
    for done, (step, model) in enumerate(zip(found.steps, found.models, strict=False)):
        fits = [cj.maxent(features[:, [*found.selected[:done], j]], data=rows) for j in range(20)]
        gains = [fit.logpdf(rows).sum() - model.logpdf(rows).sum() for fit in fits]
        assert (step.index, step.gain) == (np.argmax(gains), pytest.approx(max(gains)))
    assert len(found.steps) == 3


def test_a_stand_in_is_dropped_once_the_real_statistics_are_in():
    rng = np.random.default_rng(3)
    a, b, noise = rng.normal(size=(3, 200))
    rows = cj.maxent({"a": a, "b": b}, [0.5, 0.5]).sample(20_000, rng)
    found = pursue_features({"a": a, "b": b, "both": a + b + 0.4 * noise}, rows)
    assert found.steps[0].name == found.steps[-1].name == "both"
    assert sorted(found.names) == ["a", "b"]


def test_a_growing_basis_approaches_a_density_and_held_out_rows_stop_it():
    rng = np.random.default_rng(4)
    rows = np.where(rng.random(3000) < 0.35, rng.beta(6, 20, 3000), rng.beta(14, 6, 3000))
    basis = [lambda x, j=j: np.cos(np.pi * j * x) for j in range(1, 25)]
    found = pursue_features(basis, rows[:2000], held_out=rows[2000:], support=(0, 1))
    scores = [model.logpdf(rows[2000:]).sum() for model in found.models]
    np.testing.assert_allclose(
        [step.held_out_gain for step in found.steps], np.diff(scores), atol=1e-6
    )
    assert np.diff(scores).min() > 0
    assert len(found.selected) < 15
    grid = np.linspace(0, 1, 50)
    truth = 0.35 * stats.beta(6, 20).cdf(grid) + 0.65 * stats.beta(14, 6).cdf(grid)
    assert np.abs(found.model.cdf(grid) - truth).max() < 2 / np.sqrt(2000)


def test_a_candidate_with_no_maximiser_is_skipped():
    rows = np.random.default_rng(5).gamma(4, size=2000) - 4
    candidates = {"x": lambda x: x, "x2": np.square, "x3": lambda x: x**3, "bend": np.tanh}
    found = pursue_features(candidates, rows, initial=["x", "x2"], support=(-np.inf, np.inf))
    assert found.names == ["x", "x2", "bend"]
    assert list(found.skipped) == ["x3"]


def test_an_unknown_initial_statistic():
    with pytest.raises(cj.InvalidInputError, match="not a candidate"):
        pursue_features(np.eye(3), [0, 1], initial=["z"])


def test_cosines_find_both_modes_of_old_faithful():
    table = files("conjugacy.models") / "data" / "faithful.csv"
    minutes = np.genfromtxt(str(table), delimiter=",", names=True)["eruptions"]
    basis = [lambda x, j=j: np.cos(j * np.pi * (x - 1) / 5) for j in range(1, 9)]
    model = pursue_features(basis, minutes, support=(1, 6)).model
    short, between, long = model.pdf([2.0, 3.0, 4.4])
    assert min(short, long) > 5 * between
    assert stats.kstest(minutes, model.cdf).pvalue > 0.05
