"""Special functions, in forms that keep their digits where the textbook ones cancel."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from scipy import special

from conjugacy.errors import ConvergenceError
from conjugacy.families.arrays import Array, Shape, choose, quiet

LOG_2PI = float(np.log(2 * np.pi))
ASYMPTOTIC = 30.0  # from here on, the series below are exact to rounding


def horner(coefficients: Sequence[float], x: Array) -> Array:
    """`np.polyval`, without the overhead that would dominate a scalar Newton step."""
    return reduce(lambda value, coefficient: value * x + coefficient, coefficients)


def trigamma(x: Array) -> Array:
    """ψ'(x)."""
    return special.zeta(2, x)


@quiet
def stirling_error(x: Array) -> Array:
    """log Γ(x) - ((x - ½) log x - x + ½ log 2π)."""
    series = horner([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], 1 / x**2) / x
    direct = special.gammaln(x) - (x - 0.5) * np.log(x) + x - LOG_2PI / 2
    return choose(x > ASYMPTOTIC, series, direct)


@quiet
def digamma_gap(x: Array) -> Array:
    """log x - ψ(x), which falls from ∞ to 0 like 1 / 2x."""
    series = 0.5 / x + horner([1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], 1 / x**2)
    return choose(x > ASYMPTOTIC, series, np.log(x) - special.digamma(x))


@quiet
def trigamma_gap(x: Array) -> Array:
    """x ψ'(x) - 1, which is -x times the derivative of `digamma_gap`."""
    series = 0.5 / x + horner([5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6, 0], 1 / x**2)
    return choose(x > ASYMPTOTIC, series, x * trigamma(x) - 1)


@quiet
def near_inverse_digamma(y: Array) -> Array:
    """A start for solving ψ(x) = y, from ψ's forms for large and for small x."""
    return np.where(y > -2.22, np.exp(y) + 0.5, -1 / (y + np.euler_gamma))


def log_gap(ratio: Array) -> Array:
    """r - 1 - log r. Near 1 its error is a rounding of r - 1, not of 1."""
    gap = ratio - 1
    gap -= np.log(ratio)
    return gap


def half_steps(value: Array, side: int) -> Array:
    """value - i/2 for i below `side`: the arguments within a multivariate gamma function."""
    return np.asarray(value)[..., None] - np.arange(side) / 2


def log_multigamma(value: Array, side: int) -> Array:
    """log Γ_d(value), without SciPy's exception outside the domain."""
    terms = special.gammaln(half_steps(value, side)).sum(axis=-1)
    return terms + side * (side - 1) / 4 * np.log(np.pi)


def log_gamma_draws(alpha: Array, shape: Shape, rng: np.random.Generator) -> Array:
    """Logarithms of Gamma(alpha, 1) draws, which stay finite where the draws would underflow."""
    return np.log(rng.standard_gamma(alpha + 1, shape)) - rng.standard_exponential(shape) / alpha


@quiet
def solve_positive(step: Callable[[Array], Array], start: Array, what: str) -> Array:
    """Newton's iteration on log x, where `step(x)` is its increment. NaN entries stay NaN."""
    value = start
    for _ in range(200):
        increment = np.maximum(np.minimum(step(value), 2), -2)
        value = value * np.exp(increment)
        if not (np.abs(increment) > 1e-8).any():  # the next step would be below rounding
            return value
    raise ConvergenceError(f"Newton's method did not settle on {what}.")


@quiet
def invert_cdf(
    cdf: Callable[[Array], Array], q: Array, lower: Array, upper: Array, whole: bool = False
) -> Array:
    """The least x in [lower, upper] with cdf(x) ≥ q, by bisection; an integer if `whole`."""
    q, low, high = np.broadcast_arrays(q, lower - float(whole), upper)
    for _ in range(64):
        middle = np.ceil((low + high) / 2) if whole else (low + high) / 2
        reached = cdf(middle) >= q
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        if whole and not np.any(high - low > 1):
            break
    return choose((q >= 0) & (q <= 1), np.where(q == 0, lower, high + 0.0), np.nan)
