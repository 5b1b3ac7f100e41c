"""Exponential families: distributions, maximum likelihood and conjugate priors."""

from conjugacy.families.builtin.categorical import Categorical, Multinomial
from conjugacy.families.builtin.circular import VonMises
from conjugacy.families.builtin.counts import (
    Bernoulli,
    Binomial,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from conjugacy.families.builtin.gaussian import LogNormal, MvNormal, Normal
from conjugacy.families.builtin.positive import Exponential, Gamma, InverseGamma
from conjugacy.families.builtin.simplex import Beta, Dirichlet
from conjugacy.families.builtin.wishart import InverseWishart, Wishart
from conjugacy.families.custom.family import CustomFamily, exponential_family
from conjugacy.families.family import Family, Member, as_family
from conjugacy.families.law import Law
from conjugacy.families.laws.marginals import GeneralizedGamma, Pareto, StudentT
from conjugacy.families.named import REGISTRY
from conjugacy.families.priors.prior import ConjugateLaw
from conjugacy.families.statistics import SufficientStatistics
from conjugacy.families.support import Box, Integers, Interval, Table

Statistics = SufficientStatistics  # its name in the manual of version 0.1

__all__ = [
    "REGISTRY",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Box",
    "Categorical",
    "ConjugateLaw",
    "CustomFamily",
    "Dirichlet",
    "Exponential",
    "Family",
    "Gamma",
    "GeneralizedGamma",
    "Geometric",
    "Integers",
    "Interval",
    "InverseGamma",
    "InverseWishart",
    "Law",
    "LogNormal",
    "Member",
    "Multinomial",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Pareto",
    "Poisson",
    "StudentT",
    "SufficientStatistics",
    "Table",
    "VonMises",
    "Wishart",
    "as_family",
    "exponential_family",
]
