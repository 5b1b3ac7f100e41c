"""The laws of PyMC's distributions at known parameters, which are in its operations' order."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import scipy  # which loads its slow `stats` on first use

from conjugacy import families
from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array
from conjugacy.families.law import Law
from conjugacy.families.laws.compound import BetaPrime, MvStudentT
from conjugacy.families.laws.compound_counts import BetaBinomial, DirichletMultinomial
from conjugacy.families.laws.derived import FromScipy

_OURS: dict[str, Callable[..., Law]] = {
    kind.__name__: kind
    for kind in (
        *(families.Bernoulli, families.Binomial, families.Geometric, families.NegativeBinomial),
        *(families.Poisson, families.Categorical, families.Multinomial, families.Beta),
        *(families.Dirichlet, families.Gamma, families.InverseGamma, families.Exponential),
        *(families.Normal, families.LogNormal, families.VonMises, families.Pareto),
        *(families.StudentT, families.InverseWishart),
        *(MvStudentT, BetaBinomial, DirichletMultinomial),
    )
}

_SCIPY: dict[str, Callable[..., Any]] = {
    "Cauchy": lambda alpha, beta: scipy.stats.cauchy(alpha, beta),
    "DiscreteUniform": lambda lower, upper: scipy.stats.randint(lower, upper + 1),
    "ExGaussian": lambda mu, sigma, nu: scipy.stats.exponnorm(nu / sigma, mu, sigma),
    "Gumbel": lambda mu, beta: scipy.stats.gumbel_r(mu, beta),
    "HalfCauchy": lambda beta: scipy.stats.halfcauchy(scale=beta),
    "HalfNormal": lambda sigma: scipy.stats.halfnorm(scale=sigma),
    "HyperGeometric": lambda good, bad, n: scipy.stats.hypergeom(good + bad, good, n),
    "Laplace": lambda mu, b: scipy.stats.laplace(mu, b),
    "Logistic": lambda mu, s: scipy.stats.logistic(mu, s),
    "Moyal": lambda mu, sigma: scipy.stats.moyal(mu, sigma),
    "Rice": lambda b, sigma: scipy.stats.rice(b, scale=sigma),
    "SkewNormal": lambda mu, sigma, alpha: scipy.stats.skewnorm(alpha, mu, sigma),
    "Triangular": lambda lower, c, upper: scipy.stats.triang(
        (c - lower) / (upper - lower), lower, upper - lower
    ),
    "TruncatedNormal": lambda mu, sigma, lower, upper: scipy.stats.truncnorm(
        (lower - mu) / sigma, (upper - mu) / sigma, mu, sigma
    ),
    "Uniform": lambda lower, upper: scipy.stats.uniform(lower, upper - lower),
    "Wald": lambda mu, lam, alpha: scipy.stats.invgauss(mu / lam, alpha, lam),
    "Weibull": lambda alpha, beta: scipy.stats.weibull_min(alpha, scale=beta),
}


def _frozen(name: str, **parameters: Array) -> Any:
    return _SCIPY[name](**parameters)  # looked up by name, since a lambda cannot be pickled


def textbook_law(name: str, *parameters: Array) -> Law | None:
    """Make the law of the PyMC distribution with this name, or None if it is not listed here."""
    if name in _OURS:
        return _OURS[name](*parameters)
    if name == "HalfStudentT":
        nu, sigma = parameters
        return BetaPrime(0.5, nu / 2, sigma * np.sqrt(nu), 2.0)
    if name not in _SCIPY:
        return None
    named = dict(zip(signature(_SCIPY[name]).parameters, parameters, strict=True))
    with np.errstate(all="ignore"):
        law = FromScipy(name, partial(_frozen, name), **named)
        if np.isnan(law.frozen.support()).any():
            raise InvalidInputError(f"The parameters of {law} are invalid.")
    return law
