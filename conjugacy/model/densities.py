"""The record of each distribution, with its log density written in the algebra of links.

Whichever argument is unknown, the density is a sum of its statistics times coefficients, and those
coefficients are what a conjugate update adds. A definition returns None where it has no such form,
and PyMC's own log density is then used.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy  # which loads its slow `stats` on first use
from scipy.special import multigammaln

from conjugacy.algebra import steps
from conjugacy.algebra.expressions import (
    Atom,
    Data,
    Expression,
    Known,
    MatrixProduct,
    Total,
    call,
    derived,
    linear,
    move,
)
from conjugacy.algebra.steps import Domain
from conjugacy.families.laws.derived import FromScipy
from conjugacy.families.support import PositiveDefinite
from conjugacy.model import ranges
from conjugacy.model.factors import Argument, Piece, Precision, Quadratic, Space
from conjugacy.model.ranges import COUNT, FINITE, NON_NEGATIVE, POSITIVE, PROBABILITY
from conjugacy.model.records import density
from conjugacy.numerics import matrices

type E = Expression
type Check = Callable[[Data, str], None]
LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


def log(x: E) -> E:
    return x.apply(steps.LOG)


def log1m(x: E) -> E:
    return log(x.apply(steps.COMPLEMENT))


def gammaln(x: E) -> E:
    return x.apply(steps.LOG_GAMMA)


def total(x: E, axes: int = 1) -> E:
    return linear(Total(x, tuple(range(-axes, 0))))


def pick(x: E, *index: object) -> E:
    """x[..., *index]."""
    return move(lambda _, array: array[(..., *index, slice(None))], [x])


def literal(x: E) -> float | None:
    return x.literal if isinstance(x, Known) else None


def _holds(test: Callable[..., np.ndarray], rule: str, *knowns: E, what: str = "") -> Check:
    def check(data: Data, name: str) -> None:
        values = [data.probe(known)[..., 0] for known in knowns]
        ranges.require(test(*values), values[0], f"{what or 'The data'} of {name!r}", rule)

    return check


def _sums_to_one(p: E, what: str) -> Check:
    # For unknown p this tests an identity, at the probe's arbitrary point.
    rule = "a vector that sums to 1"
    return _holds(lambda p: np.isclose(p.sum(-1), 1), rule, p, what=what)


def _over_categories(log_density: E, p: E, check: Check) -> Piece:
    """PyMC gives no density where p does not sum to 1."""
    atoms = [atom for monomial in p.monomials for atom in monomial]
    algebraic = ("power", "complement")
    if all(a.variable and all(step.name in algebraic for step in a.chain) for a in atoms):
        return Piece(log_density, checks=(check, _sums_to_one(p, "p")))

    def penalty(p: np.ndarray) -> np.ndarray:
        return np.where(np.isclose(p.sum(-2), 1), 0, np.nan)

    return Piece(log_density + call(penalty, atoms[0].source.label, p), checks=(check,))


def positive_definite(matrix: E, what: str) -> Check:
    return _holds(PositiveDefinite().contains, "symmetric and positive definite", matrix, what=what)


def _log_factorial(n: E) -> E:
    return gammaln(call(lambda n: n + 1, "a sum", n))


@density("Flat", Space.REAL, x=FINITE)
def flat(x: E) -> Piece:
    return Piece()


@density("HalfFlat", Space.POSITIVE, x=POSITIVE)
def half_flat(x: E) -> Piece:
    return Piece()


@density("Bernoulli", Space.DISCRETE, x=ranges.BINARY, p=PROBABILITY)
def bernoulli(x: E, p: E) -> Piece:
    return Piece(x * log(p) + x.apply(steps.COMPLEMENT) * log1m(p))


@density("Binomial", Space.DISCRETE, x=COUNT, n=COUNT, p=PROBABILITY)
def binomial(x: E, n: E, p: E) -> Piece | None:
    if n.unknowns:
        return None
    ways = _log_factorial(n) - _log_factorial(x) - _log_factorial(n - x)
    checks = (_holds(np.less_equal, "at most n", x, n),)
    return Piece(ways + x * log(p) + (n - x) * log1m(p), checks=checks)


@density("Geometric", Space.DISCRETE, x=ranges.TRIALS, p=PROBABILITY)
def geometric(x: E, p: E) -> Piece:
    return Piece(log(p) + (x - 1) * log1m(p))


@density("NegativeBinomial", Space.DISCRETE, x=COUNT, n=POSITIVE, p=PROBABILITY)
def negative_binomial(x: E, n: E, p: E) -> Piece:
    return Piece(gammaln(x + n) - gammaln(n) - _log_factorial(x) + n * log(p) + x * log1m(p))


@density("Poisson", Space.DISCRETE, x=COUNT, mu=NON_NEGATIVE)
def poisson(x: E, mu: E) -> Piece:
    return Piece(x * log(mu) - mu - _log_factorial(x))


@density("Categorical", Space.DISCRETE, x=COUNT, p=(NON_NEGATIVE, 1))
def categorical(x: Known, p: E) -> Piece:
    def chosen(data: Data, array: np.ndarray) -> np.ndarray:
        rows = np.indices(array.shape[:-2], sparse=True)
        return array[(*rows, x.value(data).astype(np.int64, copy=False))]

    in_range = _holds(lambda x, p: x < p.shape[-1], "less than the number of categories", x, p)
    return _over_categories(move(chosen, [log(p)]), p, in_range)


@density("Multinomial", Space.DISCRETE, x=(COUNT, 1), n=COUNT, p=(NON_NEGATIVE, 1))
def multinomial(x: E, n: E, p: E) -> Piece | None:
    if n.unknowns:
        return None
    adds_up = _holds(lambda x, n: x.sum(-1) == n, "counts that sum to n", x, n)
    ways = _log_factorial(n) - total(_log_factorial(x))
    return _over_categories(ways + total(x * log(p)), p, adds_up)


@density("Beta", Space.UNIT, x=PROBABILITY, alpha=POSITIVE, beta=POSITIVE)
def beta(x: E, alpha: E, beta: E) -> Piece:
    normalizer = gammaln(alpha + beta) - gammaln(alpha) - gammaln(beta)
    return Piece(normalizer + (alpha - 1) * log(x) + (beta - 1) * log1m(x))


@density("Dirichlet", Space.SIMPLEX, x=(PROBABILITY, 1), a=(POSITIVE, 1))
def dirichlet(x: E, a: E) -> Piece:
    checks = () if x.unknowns else (_sums_to_one(x, ""),)
    return Piece(gammaln(total(a)) - total(gammaln(a)) + total((a - 1) * log(x)), checks=checks)


@density("Gamma", Space.POSITIVE, x=NON_NEGATIVE, alpha=POSITIVE, beta=POSITIVE)
def gamma(x: E, alpha: E, beta: E) -> Piece:
    return Piece(alpha * log(beta) - gammaln(alpha) + (alpha - 1) * log(x) - beta * x)


@density("InverseGamma", Space.POSITIVE, x=POSITIVE, alpha=POSITIVE, beta=POSITIVE)
def inverse_gamma(x: E, alpha: E, beta: E) -> Piece:
    return Piece(alpha * log(beta) - gammaln(alpha) - (alpha + 1) * log(x) - beta / x)


def _survival(x: E, log_hazard: E, cumulative_hazard: E, upper: Known | None) -> Piece | None:
    """A value at `upper` is right-censored: it has survived, and nothing more is known."""
    if upper is None:
        return Piece(log_hazard - cumulative_hazard)
    if not isinstance(x, Known):
        return None
    checks = (_holds(np.less_equal, "at most the censoring bound", x, upper),)
    piece = Piece(derived(np.less, x, upper) * log_hazard - cumulative_hazard, checks=checks)
    return replace(piece, arguments=(Argument("upper", upper, None),))


@density("Exponential", Space.POSITIVE, x=NON_NEGATIVE, lam=POSITIVE)
def exponential(x: E, lam: E, upper: Known | None = None) -> Piece | None:
    return _survival(x, log(lam), lam * x, upper)


@density("Weibull", Space.POSITIVE, x=NON_NEGATIVE, alpha=POSITIVE, beta=POSITIVE)
def weibull(x: E, alpha: E, beta: E, upper: Known | None = None) -> Piece | None:
    shape = literal(alpha)
    ratio = x / beta
    hazard = ratio**shape if shape else call(np.power, "a power that is not fixed", ratio, alpha)
    return _survival(x, log(alpha) + (alpha - 1) * log(x) - alpha * log(beta), hazard, upper)


@density("Pareto", Space.POSITIVE, x=POSITIVE, alpha=POSITIVE, m=POSITIVE)
def pareto(x: E, alpha: E, m: E) -> Piece | None:
    if not isinstance(m, Known):
        return None
    log_density = log(alpha) - alpha * (log(x) - log(m)) - log(x)
    if x.unknowns:
        return Piece(log_density, floor=(x, m))
    return Piece(log_density, checks=(_holds(np.greater_equal, "at least m", x, m),))


@density("Uniform", Space.OTHER, x=FINITE, lower=FINITE, upper=FINITE)
def uniform(x: E, lower: E, upper: E) -> Piece | None:
    if literal(lower) != 0:
        return None
    if not isinstance(x, Known):
        return Piece() if literal(upper) == 1 else None
    if [len(monomial) for monomial in upper.monomials] != [1] or upper.domain > Domain.SIGNED:
        return None
    if not isinstance(log_width := log(upper), Atom) and any(
        atom.variable is None for monomial in log_width.monomials for atom in monomial
    ):
        return None
    checks = (_holds(lambda x: x >= 0, "at least the lower bound, 0", x),)
    return Piece(-log_width, floor=(upper, x), checks=checks)


@density("Laplace", Space.REAL, x=FINITE, mu=FINITE, b=POSITIVE)
def laplace(x: E, mu: E, b: E) -> Piece:
    return Piece(-log(b) - np.log(2) - (x - mu).apply(steps.ABS) / b)


def _gaussian(residual: E, sigma: E, extra: E | float = 0.0) -> Piece:
    return Piece(-log(sigma) - LOG_ROOT_2PI + extra, Quadratic(residual, sigma**-2.0))


@density("Normal", Space.REAL, x=FINITE, mu=FINITE, sigma=POSITIVE)
def normal(x: E, mu: E, sigma: E) -> Piece:
    # The sign is chosen so that a design matrix is never copied to negate it.
    return _gaussian(mu - x, sigma)


@density("LogNormal", Space.POSITIVE, x=POSITIVE, mu=FINITE, sigma=POSITIVE)
def log_normal(x: E, mu: E, sigma: E) -> Piece:
    return _gaussian(mu - log(x), sigma, -log(x))


@density("HalfNormal", Space.POSITIVE, x=NON_NEGATIVE, sigma=POSITIVE)
def half_normal(x: E, sigma: E) -> Piece:
    return Piece(np.log(2) - LOG_ROOT_2PI + -log(sigma) - 0.5 * x**2.0 * sigma**-2.0)


def _wald_law(mu: np.ndarray, lam: np.ndarray, alpha: np.ndarray) -> FromScipy:
    def freeze(mu: np.ndarray, lam: np.ndarray, alpha: np.ndarray) -> object:
        return scipy.stats.invgauss(mu / lam, alpha, lam)

    return FromScipy("Wald", freeze, mu=mu, lam=lam, alpha=alpha)


@density(
    "Wald", Space.POSITIVE, _wald_law, x=POSITIVE, mu=POSITIVE, lam=POSITIVE, alpha=NON_NEGATIVE
)
def wald(x: E, mu: E, lam: E, alpha: E) -> Piece | None:
    if x.unknowns or alpha.unknowns:
        return None
    time, checks = x - alpha, (_holds(np.greater, "more than the shift alpha", x, alpha),)
    weight = (
        time / lam
    ) ** -1.0  # a power keeps a sum of unknowns in one term, as a weight must be
    normalizer = 0.5 * log(lam) - 1.5 * log(time) - LOG_ROOT_2PI
    return Piece(normalizer, Quadratic(time / mu - 1, weight), checks=checks)


@density("ZeroSumNormal", Space.REAL, x=FINITE, sigma=POSITIVE)
def zero_sum_normal(x: E, sigma: E, axes: int) -> Piece | None:
    if not x.unknowns:
        return None
    freedom = Known(lambda data: np.prod(1 - 1 / np.array(x.shape(data)[-axes:])))
    return Piece(-freedom * (log(sigma) + LOG_ROOT_2PI), Quadratic(x, sigma**-2.0))


@density("VonMises", Space.CIRCLE, x=ranges.ANGLE, mu=FINITE, kappa=POSITIVE)
def von_mises(x: E, mu: E, kappa: E) -> Piece:
    cosine = x.apply(steps.COS) * mu.apply(steps.COS) + x.apply(steps.SIN) * mu.apply(steps.SIN)
    return Piece(kappa * cosine - kappa.apply(steps.LOG_BESSEL) - 2 * LOG_ROOT_2PI)


def log_determinant(matrix: E) -> E:
    """Of data or an atom (..., d, d), with shape (..., 1, 1)."""
    if isinstance(matrix, Atom) and matrix.chain[-1:] == (steps.INVERSE,):
        return -Atom(matrix.source, (*matrix.chain[:-1], steps.LOG_DETERMINANT))
    if isinstance(matrix, Atom):
        return matrix.then(steps.LOG_DETERMINANT)
    return call(steps.LOG_DETERMINANT.function, "logdet", matrix)


@density("MvNormal", Space.REAL, x=(FINITE, 1), mu=(FINITE, 1), scale=POSITIVE)
def mv_normal(
    x: E, mu: E, scale: E, matrix: Known | Atom, inverted: bool, choose: Callable[[E], E]
) -> Piece:
    """The covariance is scale × choose(matrix), or scale × its inverse."""
    size = Known(lambda data: matrix.shape(data)[-1])
    log_volume = pick(choose(log_determinant(matrix)), 0, 0) * (-1.0 if inverted else 1.0)
    normalizer = -size * (0.5 * log(scale) + LOG_ROOT_2PI) - 0.5 * log_volume
    batch = (Argument("cov", log_volume, None),)
    if isinstance(matrix, Atom):
        precision = Precision(matrix if inverted else matrix.then(steps.INVERSE), choose)
        return Piece(normalizer, Quadratic(mu - x, scale**-1.0, True, precision), arguments=batch)
    whiten = steps.ROOT.function if inverted else steps.FUSED[steps.INVERSE, steps.ROOT]
    root = choose(call(whiten, "root", matrix))
    white = pick(linear(MatrixProduct(root, pick(mu - x, None))), 0)
    checks = (positive_definite(matrix, "tau" if inverted else "cov"),)
    return Piece(normalizer, Quadratic(white, scale**-1.0, True), None, checks, batch)


def _wishart(x: E, nu: E, rate: E, inverted: bool) -> Piece | None:
    """exp(-½ tr(rate X)) on X, or on X⁻¹ for the inverse law."""
    if nu.unknowns or rate.unknowns or not isinstance(x, Atom):
        return None
    size = Known(lambda data: rate.shape(data)[-1])
    gamma_part = Known(lambda d: multigammaln(d.probe(nu)[..., 0] / 2, int(size.value(d))))
    normalizer = 0.5 * nu * (pick(log_determinant(rate), 0, 0) - size * np.log(2)) - gamma_part
    exponent = 0.5 * ((-nu if inverted else nu) - size - 1)
    trace = total(rate * (x.then(steps.INVERSE) if inverted else x), 2)
    enough = _holds(lambda nu, d: nu > d - 1, "more than the dimension less 1", nu, size, what="nu")
    checks = (enough, positive_definite(rate, "The scale matrix"))
    return Piece(
        normalizer + exponent * pick(log_determinant(x), 0, 0) - 0.5 * trace, checks=checks
    )


@density("Wishart", Space.MATRIX, x=(FINITE, 2), nu=POSITIVE, V=(FINITE, 2))
def wishart(x: E, nu: E, scale_cholesky: E) -> Piece | None:
    rate = matrices.on_points(lambda root: matrices.inverse(root @ root.mT))
    return _wishart(x, nu, call(rate, "inv", scale_cholesky), inverted=False)


@density("InverseWishart", Space.MATRIX, x=(FINITE, 2), nu=POSITIVE, Psi=(FINITE, 2))
def inverse_wishart(x: E, nu: E, scale: E) -> Piece | None:
    return _wishart(x, nu, scale, inverted=True)
