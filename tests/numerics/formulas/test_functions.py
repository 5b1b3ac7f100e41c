"""The compiled special functions agree with SciPy's over their whole range."""

import numpy as np
import pytest
from scipy import special

from conjugacy.numerics.formulas import algebra as f
from conjugacy.numerics.formulas.nodes import node
from tests.numerics.formulas.running import X, Y, by_numpy, compiled

SIZES = np.r_[np.geomspace(1e-150, 1e150, 300), np.geomspace(1e-4, 590, 500), 0.5, 1, 2, 8]
REALS = np.r_[-SIZES, 0, SIZES]
UNDERFLOW = 1e-250  # exp is flushed to zero a little early, since subnormal numbers are slow

# The arguments, SciPy's function, and the relative and absolute error allowed.
CASES = {
    "exp": (REALS, np.exp, 1e-12, UNDERFLOW),
    "expm1": (REALS, np.expm1, 1e-12, 0),
    "log": (REALS, np.log, 1e-14, 0),
    "log1p": (REALS, np.log1p, 1e-13, 0),
    "sigmoid": (REALS, special.expit, 1e-12, UNDERFLOW),
    "softplus": (REALS, lambda x: -special.log_expit(-x), 1e-12, UNDERFLOW),
    "erfc": (REALS, special.erfc, 1e-11, UNDERFLOW),
    "erfcx": (REALS[(REALS > -24) | (REALS < -27)], special.erfcx, 1e-11, 0),
    "log_erfc": (REALS, lambda x: np.log(2) + special.log_ndtr(-(2**0.5) * x), 1e-12, 1e-12),
    "gammaln": (SIZES, special.gammaln, 1e-14, 1e-13),
    # These two only steer proposals.
    "digamma": (SIZES, special.digamma, 1e-10, 1e-10),
    "trigamma": (SIZES, lambda x: special.polygamma(1, x), 1e-9, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_scipy(name):
    x, function, rtol, atol = CASES[name]
    with np.errstate(all="ignore"):
        expected = function(x)
    np.testing.assert_allclose(compiled(node(name, X), x), expected, rtol, atol)
    np.testing.assert_allclose(by_numpy(node(name, X), x), expected, rtol, atol)


@pytest.mark.parametrize("name", list(CASES)[:-2])
def test_infinities_and_nan_never_become_a_wrong_number(name):
    x = np.array([-np.inf, np.inf, np.nan])
    found, expected = compiled(node(name, X), x), by_numpy(node(name, X), x)
    either = np.isfinite(found) | np.isfinite(expected)
    np.testing.assert_allclose(found[either], expected[either], 1e-12)


@pytest.mark.parametrize("exponent", [2, 3, 7, -1, -2, 0.5, -0.5, 2.5, 0.3, -1.7])
def test_powers(exponent):
    x = REALS[np.abs(np.log10(np.abs(REALS) + 1e-300)) < 30]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(f.power(X, exponent), x), x**exponent, 1e-12)


def test_log_sum_exp():
    values = [-np.inf, -1e6, -700, -1, 0, 3, 800, 1e9]
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    found = compiled(f.log_sum_exp(X, Y), x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, np.logaddexp(x, y), 1e-13, UNDERFLOW)


def test_a_function_with_no_instructions_is_called_back():
    x = np.linspace(-3, 3, 100)
    found = compiled(node("call", X, f.exp(Y), detail=np.arctan2), x, x[::-1])
    np.testing.assert_allclose(found, np.arctan2(x, np.exp(x[::-1])), 1e-12)
