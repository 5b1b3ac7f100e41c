"""Which of PyMC's operations have which density. Classes are compared, never names."""

from pymc.distributions import continuous, multivariate, timeseries
from pytensor.tensor.random import basic

from conjugacy.graph.ops.families import InverseWishartRV
from conjugacy.model import densities
from conjugacy.model.densities import Density
from conjugacy.model.factors import Space

DENSITIES: dict[type, Density] = {
    basic.BernoulliRV: densities.bernoulli,
    basic.BetaRV: densities.beta,
    basic.BinomialRV: densities.binomial,
    basic.CategoricalRV: densities.categorical,
    basic.DirichletRV: densities.dirichlet,
    basic.ExponentialRV: densities.exponential,
    basic.GammaRV: densities.gamma,
    basic.GeometricRV: densities.geometric,
    basic.HalfNormalRV: densities.half_normal,
    basic.InvGammaRV: densities.inverse_gamma,
    basic.LaplaceRV: densities.laplace,
    basic.LogNormalRV: densities.log_normal,
    basic.MultinomialRV: densities.multinomial,
    basic.MvNormalRV: densities.mv_normal,
    basic.NegBinomialRV: densities.negative_binomial,
    basic.NormalRV: densities.normal,
    basic.ParetoRV: densities.pareto,
    basic.PoissonRV: densities.poisson,
    basic.UniformRV: densities.uniform,
    basic.VonMisesRV: densities.von_mises,
    continuous.FlatRV: densities.flat,
    continuous.HalfFlatRV: densities.half_flat,
    continuous.WeibullBetaRV: densities.weibull,
    multivariate.WishartRV: densities.wishart,
    multivariate.ZeroSumNormalRV: densities.zero_sum_normal,
    InverseWishartRV: densities.inverse_wishart,
}

# Distributions that are made of others, and their supports.
VIEWS: dict[type, Space] = {timeseries.RandomWalkRV: Space.REAL}

# PyTensor holds a scale as the last parameter of these, where the density takes a rate.
HOLDS_SCALE = (basic.GammaRV, basic.ExponentialRV)
