import itertools
import pickle

import numpy as np
import pytest
from numpy.polynomial.legendre import legvander
from scipy import sparse, stats
from scipy.optimize import linprog
from scipy.special import softmax

import conjugacy as cj
from conjugacy.maximum_entropy import Interactions

FACES = np.arange(1.0, 7)
LOADED = [0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749]
METHODS = ["newton", "descent", "gis"]


def planted(n, k, seed=0, strength=0.5):
    rng = np.random.default_rng(seed)
    features, natural = rng.normal(size=(n, k)), rng.normal(0, strength, k)
    return features, natural, softmax(features @ natural)


def margins(rows, columns):
    """Indicators of each cell's row and column: redundant, since each set sums to one."""
    return sparse.hstack(
        [
            sparse.kron(sparse.eye(rows), np.ones((columns, 1))),
            sparse.kron(np.ones((rows, 1)), sparse.eye(columns)),
        ]
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_loaded_die(method):
    die = cj.maxent(FACES[:, None], [4.5], method=method)
    np.testing.assert_allclose(die.probabilities, LOADED, atol=5e-6)
    assert die.natural == pytest.approx([0.371049], abs=1e-6)
    assert die.entropy == pytest.approx(stats.entropy(die.probabilities))
    assert die.entropy("bits") == pytest.approx(stats.entropy(die.probabilities, base=2))
    assert die.trace.method == method
    assert die.trace.error[0] == pytest.approx(1)
    assert die.trace.error[-1] < 1e-8
    assert np.diff(die.trace.dual).max() < 1e-12
    assert die.trace.dual[-1] == pytest.approx(die.entropy)


def test_the_methods_agree_and_newton_needs_fewest_iterations():
    features, natural, masses = planted(60, 4)
    fits = [cj.maxent(features, masses @ features, method) for method in METHODS]
    for fit in fits:
        np.testing.assert_allclose(fit.natural, natural, atol=1e-7)
    assert len(fits[0].trace) < len(fits[1].trace) < len(fits[2].trace)


@pytest.mark.parametrize(
    "features, options",
    [
        (lambda x: x, {"support": range(1, 7)}),
        ({"pips": lambda x: x}, {"support": cj.families.Integers(1, 6)}),
        (FACES, {"support": range(1, 7)}),
        (cj.exponential_family(lambda x: x, range(1, 7)), {}),
    ],
)
def test_the_result_is_a_distribution_like_any_other(features, options):
    die = cj.maxent(features, 4.5, **options)
    np.testing.assert_allclose(die.pmf([1, 6, 7]), [LOADED[0], LOADED[5], 0], atol=5e-6)
    assert die.mean() == pytest.approx(4.5)
    assert die.fisher_information()[0, 0] == pytest.approx(die.var())
    assert die.cdf(2) == pytest.approx(sum(LOADED[:2]), abs=1e-5)
    assert abs(die.sample(10_000, 0).mean() - 4.5) < 4 * die.std() / 100
    fair = die.family.from_natural([0.0])
    assert die.kl(fair) == pytest.approx(np.log(6) - die.entropy)
    assert die.family.from_mean([[3.5], [4.5]]).natural[:, 0] == pytest.approx(
        [0, 0.371049], abs=1e-6
    )


def test_maximum_entropy_is_maximum_likelihood():
    rng = np.random.default_rng(1)
    rolls, weights = rng.choice(FACES, 200, p=FACES / 21), rng.random(200)
    family = cj.exponential_family(lambda x: [x, x % 2], range(1, 7))
    likeliest = family.fit(rolls, weights)
    flattest = cj.maxent(family, data=rolls, weights=weights)
    np.testing.assert_allclose(flattest.natural, likeliest.natural, atol=1e-8)
    assert flattest.log_likelihood == pytest.approx(weights @ likeliest.logpdf(rolls))
    errors = flattest.standard_errors["natural"]
    np.testing.assert_allclose(errors, likeliest.standard_errors["natural"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("base", [stats.binom(9, 0.2), stats.binom(9, 0.2).pmf(range(12))])
def test_a_tilted_binomial_is_a_binomial(method, base):
    fit = cj.maxent(np.arange(12), 6.3, method, base=base)
    np.testing.assert_allclose(fit.probabilities, stats.binom(9, 0.7).pmf(range(12)), atol=1e-8)
    assert fit.kl_from_base == pytest.approx(9 * stats.entropy([0.7, 0.3], [0.2, 0.8]))
    assert not fit.on_boundary


@pytest.mark.parametrize("method", METHODS)
def test_redundant_and_badly_scaled_features(method):
    features, _, masses = planted(40, 3)
    a, b, c = features.T
    awkward = np.column_stack([1e12 * a, 1e-12 * b, c + 1e6, a - 2 * b, np.full(40, 0.1), 0 * a, a])
    fit = cj.maxent(awkward, masses @ awkward, method)
    np.testing.assert_allclose(fit.probabilities, masses, rtol=1e-6)


@pytest.mark.parametrize("shape", [(3, 4), (90, 70), (1600, 4)])
def test_sparse_margins_give_independence_with_an_empty_row(shape):
    rng = np.random.default_rng(2)
    rows = np.append(0, rng.dirichlet(np.full(shape[0] - 1, 3)))
    columns = rng.dirichlet(np.full(shape[1], 2))
    fit = cj.maxent(margins(*shape), np.append(rows, columns))
    np.testing.assert_allclose(fit.probabilities, np.outer(rows, columns).ravel(), rtol=1e-6)
    assert fit.on_boundary


@pytest.mark.parametrize("kind", ["plain", "correlated", "rare", "redundant", "offset", "edge"])
def test_large_tables(kind):
    features, natural, _ = planted(60_003, 40, strength=0.1)
    if kind == "correlated":
        features = features.cumsum(axis=1) / 3
    if kind in ("rare", "edge"):
        features[:, 0] = np.arange(len(features)) % 20_000 == 7
    if kind == "redundant":
        features[:, 0] = features[:, 1] - features[:, 2]
    masses = softmax(features @ natural - 1e3 * (kind == "edge") * features[:, 0])
    targets = masses @ features
    fit = cj.maxent(features + 1e4 * (kind == "offset"), targets + 1e4 * (kind == "offset"))
    np.testing.assert_allclose(fit.probabilities, masses, rtol=1e-5)
    assert fit.on_boundary == (kind == "edge")


def test_a_small_mean_on_a_long_range():
    fit = cj.maxent(lambda x: [x, x**2], [3.0, 12.0], support=range(100_000))
    assert (fit.mean(), fit.var()) == pytest.approx((3, 3))
    assert not fit.on_boundary


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "targets, expected",
    [
        ([6, 36], [0, 0, 0, 0, 0, 1]),
        ([3, 9], [0, 0, 1, 0, 0, 0]),
        ([3.25, 10.75], [0, 0, 0.75, 0.25, 0, 0]),
        ([2, 8], [0.8, 0, 0, 0, 0, 0.2]),
    ],
)
def test_targets_on_the_boundary_give_the_limit(method, targets, expected):
    fit = cj.maxent(np.column_stack([FACES, FACES**2]), targets, method)
    np.testing.assert_allclose(fit.probabilities, expected, rtol=1e-7)
    assert fit.on_boundary
    assert fit.entropy == pytest.approx(stats.entropy(expected), abs=1e-8)
    np.testing.assert_allclose(
        fit.family.from_natural(fit.natural).probabilities, expected, rtol=1e-7
    )


def test_a_tiny_probability_is_not_mistaken_for_none():
    fit = cj.maxent(FACES == 6, 1e-14)
    assert fit.probabilities[-1] == pytest.approx(1e-14, rel=0.01, abs=0)


def test_a_boundary_that_no_margin_shows():
    """A 2 by 2 by 2 table with two opposite corners empty has no finite all-pairs estimate."""
    counts = np.array([0, 3, 5, 2, 4, 6, 1, 0])
    states = list(itertools.product([0, 1], repeat=3))
    fit = cj.maxent(Interactions.pairwise(3), data=states, weights=counts)
    np.testing.assert_allclose(fit.probabilities, counts / counts.sum(), rtol=1e-7)


@pytest.mark.parametrize("seed", [*range(60), 412])
def test_verdicts_agree_with_linear_programming(seed):
    rng = np.random.default_rng(seed)
    n, k = rng.integers(4, 14), rng.integers(2, 7)
    features = rng.integers(-2, 3, (n, k)).astype(float)
    targets = features[rng.integers(n, size=4)].mean(axis=0) + (seed % 3 == 0) * rng.normal(
        0, 0.5, k
    )

    def most_mass(state, columns):
        equations = np.vstack([features[:, columns].T, np.ones(n)])
        return linprog(-np.eye(n)[state], A_eq=equations, b_eq=np.append(targets[columns], 1)).fun

    if most_mass(0, list(range(k))) is None:
        with pytest.raises(cj.InfeasibleError) as caught:
            cj.maxent(features, targets)
        named = list(caught.value.constraints)
        assert most_mass(0, named) is None
        assert all(most_mass(0, [i for i in named if i != spared]) is not None for spared in named)
    else:
        fit = cj.maxent(features, targets)
        reachable = [most_mass(state, list(range(k))) < -1e-9 for state in range(n)]
        assert list(fit.probabilities > 0) == reachable
        np.testing.assert_allclose(fit.probabilities @ features, targets, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_a_conflict_names_only_its_constraints(method):
    features = {"mean": FACES, "odd": FACES % 2, "square": FACES**2}
    with pytest.raises(cj.InfeasibleError, match=r"E\[mean\] = 4 and E\[square\] = 15 t") as caught:
        cj.maxent(features, {"square": 15, "mean": 4, "odd": 0.5}, method)
    assert pickle.loads(pickle.dumps(caught.value)).constraints == (0, 2)
    with pytest.raises(cj.InfeasibleError, match="ranges from 1 to 6"):
        cj.maxent(FACES, 6.001, method)


@pytest.mark.parametrize("gap", [1.0, 1e-3, 1e-7])
def test_contradicted_redundancy_is_infeasible(gap):
    with pytest.raises(cj.InfeasibleError) as caught:
        cj.maxent(np.column_stack([FACES, FACES % 2, 2 * FACES]), [4, 0.4, 8 + gap])
    assert caught.value.constraints == (0, 2)


@pytest.mark.parametrize("method", METHODS)
def test_an_unfinished_run_raises_and_keeps_its_trace(method):
    with pytest.raises(cj.ConvergenceError, match="after 2 iterations") as caught:
        cj.maxent(FACES, 5.5, method, max_iterations=2)
    assert len(caught.value.trace) == 3


@pytest.mark.parametrize(
    "arguments, options, message",
    [
        ((FACES,), {}, "either"),
        ((FACES, 4), {"data": [1]}, "either"),
        ((FACES, [4, 5]), {}, "1 features"),
        ((FACES, np.nan), {}, "Each target"),
        (([1, np.nan, 3], 2), {}, "finite"),
        (([1, np.inf, 3], 2), {}, "finite"),
        ((FACES, 4, "bfgs"), {}, "method"),
        ((FACES, 4, "monte_carlo"), {}, "Interactions"),
        ((FACES, 4), {"base": -FACES}, "base"),
        ((FACES, 4), {"base": 0 * FACES}, "zero everywhere"),
        ((FACES, 4), {"base": [1, 2]}, "each of 6"),
        ((FACES, 4), {"support": range(5)}, "5 states"),
        ((FACES, 4), {"tolerance": 0}, "tolerance"),
        ((FACES,), {"data": [0, 6]}, "observation"),
        ((FACES,), {"data": []}, "no rows"),
        ((FACES,), {"data": [0, 1], "base": FACES - 1}, "no weight"),
        ((np.sin, 0), {}, "support"),
        ((np.sin, 0, "gis"), {"support": (0, 1)}, "finite support"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(cj.InvalidInputError, match=message):
        cj.maxent(*arguments, **options)


@pytest.mark.parametrize("gap", [1e-4, 1e-6, 1e-8, 1e-9])
def test_targets_just_inside_and_just_outside_an_edge(gap):
    features = np.column_stack([FACES, FACES**2])
    fit = cj.maxent(features, [3.25, 10.75 + gap])
    assert not fit.on_boundary
    assert fit.probabilities @ ((FACES - 3) * (FACES - 4)) == pytest.approx(gap, rel=0.01, abs=0)
    with pytest.raises(cj.InfeasibleError):
        cj.maxent(features, [3.25, 10.75 - gap])


@pytest.mark.parametrize("degree", [8, 12, 14])
def test_high_powers_give_what_orthogonal_polynomials_do(degree):
    x = np.linspace(0, 10, 500)
    weights = np.exp(-np.square(x - 3) / 3) + 2 * np.exp(-np.square(x - 7) / 2)
    fits = [
        cj.maxent(features[:, 1:], data=range(500), weights=weights).probabilities
        for features in (x[:, None] ** np.arange(degree + 1), legvander(x / 5 - 1, degree))
    ]
    np.testing.assert_allclose(*fits, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_whose_squares_do_not_exist(unit):
    np.testing.assert_allclose(cj.maxent(FACES * unit, 4.5 * unit).probabilities, LOADED, atol=5e-6)
