"""Which named law an observation has once its one unknown parameter is integrated out.

The generic conjugate priors and the posteriors of PyMC models take their predictives from here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from conjugacy.errors import NotConjugateError
from conjugacy.families.arrays import Array
from conjugacy.families.builtin.categorical import Categorical
from conjugacy.families.builtin.circular import VonMises
from conjugacy.families.builtin.counts import Bernoulli, NegativeBinomial
from conjugacy.families.builtin.positive import Exponential, Gamma, InverseGamma
from conjugacy.families.builtin.simplex import Beta, Dirichlet
from conjugacy.families.law import Law
from conjugacy.families.laws.compound import BetaPrime, DoubleLomax, UniformPareto, VonMisesSum
from conjugacy.families.laws.compound_counts import (
    BetaBinomial,
    BetaNegativeBinomial,
    DirichletMultinomial,
)
from conjugacy.families.laws.derived import Exponentiated, Shifted
from conjugacy.families.laws.marginals import GeneralizedGamma, Pareto


def gamma_parameters(law: Law) -> tuple[Array, Array, Array] | None:
    """Shape, rate and power, if that power of the variable is Gamma."""
    if isinstance(law, GeneralizedGamma):
        return law.alpha, law.beta, law.power
    if isinstance(law, Exponential):
        return np.ones(law.shape), law.lam, np.ones(law.shape)
    if isinstance(law, Gamma | InverseGamma):
        return law.alpha, law.beta, np.full(law.shape, float(law.sign))
    return None


def as_rate(law: Law, exponent: float | Array = 1.0) -> tuple[Array, Array]:
    """The shape and rate of link**exponent, which must be Gamma."""
    found = gamma_parameters(law)
    if found is None or not np.allclose(found[2], exponent, rtol=1e-12, atol=0):
        raise NotConjugateError(f"a parameter that is {type(law).__name__} is not conjugate to it")
    return found[0], found[1]


def _law_of[T](kind: type[T], law: Law) -> T:
    if not isinstance(law, kind):
        raise NotConjugateError(f"a parameter that is {type(law).__name__} is not conjugate to it")
    return law


def _shares(p: Law) -> tuple[Array, Array]:
    beta = _law_of(Beta, p)
    return beta.alpha, beta.beta


def _gamma_power(alpha: Any, power: Any, link: Law, exponent: Any, factor: float = 1.0) -> Law:
    """x such that x**power is Gamma(alpha), with the rate link**exponent / factor."""
    shape, rate = as_rate(link, exponent)
    return BetaPrime(alpha, shape, (factor * rate) ** (1 / power), power)


def _poisson(mu: Law) -> Law:
    shape, rate = as_rate(mu)
    return NegativeBinomial(shape, rate / (rate + 1))


def _inverse_gamma(alpha: Array, beta: Law) -> Law:
    shape, rate = as_rate(beta)
    return BetaPrime(shape, alpha, 1 / rate)


def _laplace(mu: Array, b: Law) -> Law:
    shape, rate = as_rate(b, -1.0)
    return DoubleLomax(shape, mu, rate)


def _uniform(lower: Array, upper: Law) -> Law:
    if lower.any():
        raise NotConjugateError("its lower bound is not 0")
    return UniformPareto(**_law_of(Pareto, upper).parameters)


def _von_mises(mu: Law, kappa: Array) -> Law:
    location = _law_of(VonMises, mu)
    return VonMisesSum(location.mu, kappa, location.kappa)


# By the distribution and its one unknown parameter, which is passed as a law.
COMPOUNDS: dict[tuple[str, str], Callable[..., Law]] = {
    ("Bernoulli", "p"): lambda p: Bernoulli(_law_of(Beta, p).mean()),
    ("Binomial", "p"): lambda n, p: BetaBinomial(n, *_shares(p)),
    ("Geometric", "p"): lambda p: Shifted(BetaNegativeBinomial(1, *_shares(p)), 1),
    ("NegativeBinomial", "p"): lambda n, p: BetaNegativeBinomial(n, *_shares(p)),
    ("Categorical", "p"): lambda p: Categorical(_law_of(Dirichlet, p).mean()),
    ("Multinomial", "p"): lambda n, p: DirichletMultinomial(n, _law_of(Dirichlet, p).a),
    ("Poisson", "mu"): _poisson,
    ("Exponential", "lam"): lambda lam: _gamma_power(1.0, 1.0, lam, 1.0),
    ("Gamma", "beta"): lambda alpha, beta: _gamma_power(alpha, 1.0, beta, 1.0),
    ("InverseGamma", "beta"): _inverse_gamma,
    ("Weibull", "beta"): lambda alpha, beta: _gamma_power(1.0, alpha, beta, -alpha),
    ("HalfNormal", "sigma"): lambda sigma: _gamma_power(0.5, 2.0, sigma, -2.0, 2.0),
    ("Pareto", "alpha"): lambda alpha, m: Exponentiated(_gamma_power(1.0, 1.0, alpha, 1.0), m),
    ("Laplace", "b"): _laplace,
    ("Uniform", "upper"): _uniform,
    ("VonMises", "mu"): _von_mises,
}
