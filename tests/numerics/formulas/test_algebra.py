"""Simplified formulas have the values, ranges and slopes of the formulas as they were written."""

import numpy as np
import pytest
from scipy import special

from conjugacy.numerics.formulas import algebra as f
from conjugacy.numerics.formulas.nodes import column, constant, node, ordered
from tests.numerics.formulas.running import X, Y, by_numpy, compiled

POINTS = 24
# Each operation's number of arguments, its builder, and the same in NumPy.
OPERATIONS = [
    (2, f.add, np.add),
    (2, f.subtract, np.subtract),
    (2, f.multiply, np.multiply),
    (2, f.divide, np.divide),
    (2, f.power, np.power),
    (2, f.log_sum_exp, np.logaddexp),
    (
        2,
        lambda a, b: f.subtract(f.sigmoid(a), f.sigmoid(b)),
        lambda a, b: special.expit(a) - special.expit(b),
    ),
    (1, f.negative, np.negative),
    (1, f.exp, np.exp),
    (1, f.log, np.log),
    (1, f.log1p, np.log1p),
    (1, f.absolute, np.abs),
    (1, f.sigmoid, special.expit),
    (1, lambda x: node("erfc", x), special.erfc),
    (1, lambda x: node("softplus", x), lambda x: np.logaddexp(0, x)),
    (1, lambda x: f.subtract(1, x), lambda x: 1 - x),
    (1, lambda x: f.add(1, x), lambda x: 1 + x),
    *((1, lambda x, e=e: f.power(x, e), lambda x, e=e: x**e) for e in (2, 3, -1, 0.5, -0.5)),
    (3, lambda a, b, c: f.select(f.less(a, 0.1), b, c), lambda a, b, c: np.where(a < 0.1, b, c)),
    (3, lambda a, b, c: f.select(f.at_most(0, a), b, c), lambda a, b, c: np.where(a >= 0, b, c)),
]


def generate(rng, depth, columns):
    """A formula, and a function of (x, y) that gives it and whether every step was well behaved."""
    if not depth or rng.random() < 0.15:
        kind = rng.integers(7 if columns else 6)
        if kind < 4:
            return (X, Y)[kind % 2], lambda *point: (point[kind % 2], True)
        known = rng.choice([-2, -1, 0, 0.5, 1, 2], POINTS if kind == 6 else 1)
        return column(known), lambda *_: (np.broadcast_to(known, POINTS), True)
    count, builder, function = OPERATIONS[rng.integers(len(OPERATIONS))]
    formulas, functions = zip(
        *(generate(rng, depth - 1, columns) for _ in range(count)), strict=True
    )

    def plain(*point):
        values, tame = zip(*(each(*point) for each in functions), strict=True)
        with np.errstate(all="ignore"):
            value = function(*values)
        # Plain arithmetic loses digits far from 1, where it is the one that is wrong.
        own = (np.abs(value) < 1e3) & ((np.abs(value) > 1e-4) | (not formulas[0].source))
        return value, own & np.all(np.broadcast_arrays(*tame), axis=0)

    return builder(*formulas), plain


def cases(count, columns=True):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        yield seed, *generate(rng, 4, columns), rng.normal(0, 1.5, (2, POINTS))


def test_simplifying_keeps_values():
    compared = 0
    for seed, formula, plain, point in cases(1500):
        expected, tame = plain(*point)
        for each in (formula, f.rebuild(formula, lambda leaf: leaf)):
            found = by_numpy(each, *point)
            np.testing.assert_allclose(found[tame], expected[tame], 1e-7, 1e-9, err_msg=str(seed))
        compared += np.sum(tame)
    assert compared > 10_000


def test_values_lie_in_their_ranges():
    for seed, formula, _, point in cases(1000):
        for each in ordered([formula]):
            values = by_numpy(each, *point)
            values = values[np.isfinite(values)]
            slack = 1e-12 * (1 + np.abs(values))
            assert ((each.low - slack <= values) & (values <= each.high + slack)).all(), seed


def test_derivatives_match_differences():
    compared = 0
    for seed, formula, plain, (x, y) in cases(1000):
        with np.errstate(all="ignore"):
            wide, narrow = (
                (plain(x + h, y)[0] - plain(x - h, y)[0]) / (2 * h) for h in (1e-4, 1e-5)
            )
            smooth = plain(x, y)[1] & np.isclose(wide, narrow, 1e-5, 1e-7)
        found = by_numpy(f.derivative(formula, X), x, y)
        smooth &= np.isfinite(found)  # a slope of 0 × ∞ costs a proposal, and nothing else
        np.testing.assert_allclose(found[smooth], narrow[smooth], 1e-4, 1e-5, err_msg=str(seed))
        compared += np.count_nonzero(narrow[smooth])
    assert compared > 3000


def test_the_compiled_loop_agrees_with_numpy():
    for seed, formula, plain, point in cases(60, columns=False):
        tame = plain(*point)[1]
        found, expected = compiled(formula, *point), by_numpy(formula, *point)
        np.testing.assert_allclose(found[tame], expected[tame], 1e-8, 1e-10, err_msg=str(seed))
        assert not np.isfinite(found[np.isnan(expected)]).any(), seed


@pytest.mark.parametrize("name", ["gammaln", "digamma", "erfcx", "log_erfc", "expm1"])
def test_slopes_of_special_functions(name):
    x, formula = np.geomspace(0.01, 30, 50), node(name, X)
    difference = (by_numpy(formula, x * (1 + 1e-6)) - by_numpy(formula, x * (1 - 1e-6))) / 2e-6 / x
    np.testing.assert_allclose(by_numpy(f.derivative(formula, X), x), difference, 1e-6, 1e-7)


def test_spellings_of_the_logistic_function_are_one_formula():
    odds = f.exp(X)
    assert f.divide(1, f.add(1, f.exp(f.negative(X)))) is f.sigmoid(X)
    assert f.divide(odds, f.add(1, odds)) is f.sigmoid(X)
    assert f.subtract(1, f.divide(1, f.add(odds, 1))) is f.sigmoid(X)


def test_a_negative_base_may_have_whole_powers_that_differ_by_row():
    x, exponents = np.array([-2.0, -2.0, 0.0, 3.0]), np.array([2.0, 3.0, 0.0, 1.0])
    np.testing.assert_allclose(by_numpy(f.power(X, column(exponents)), x), [4, -8, 1, 3])


def test_known_values_are_computed_at_once():
    assert f.log(f.add(constant(1), column(np.zeros(3)))) is f.ZERO
