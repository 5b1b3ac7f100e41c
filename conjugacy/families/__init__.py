"""Exponential families: distributions, maximum likelihood and conjugate priors."""

from conjugacy.families.categorical import Categorical, Multinomial
from conjugacy.families.circular import VonMises
from conjugacy.families.counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from conjugacy.families.custom import CustomFamily, exponential_family
from conjugacy.families.family import Family, Member, as_family
from conjugacy.families.gaussian import LogNormal, MvNormal, Normal
from conjugacy.families.law import Law
from conjugacy.families.marginals import GeneralizedGamma, Pareto, StudentT
from conjugacy.families.named import REGISTRY
from conjugacy.families.positive import Exponential, Gamma, InverseGamma
from conjugacy.families.prior import ConjugateLaw
from conjugacy.families.simplex import Beta, Dirichlet
from conjugacy.families.statistics import Statistics
from conjugacy.families.support import Box, Integers, Interval, Table
from conjugacy.families.wishart import InverseWishart, Wishart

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
    "Statistics",
    "StudentT",
    "Table",
    "VonMises",
    "Wishart",
    "as_family",
    "exponential_family",
]
