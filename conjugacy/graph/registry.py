"""Which of PyMC's operations have which density. Classes are compared, never names."""

from typing import Any

from pymc.distributions import continuous, mixture, multivariate, timeseries
from pymc.distributions.censored import CensoredRV
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random import basic

from conjugacy.graph.ops.families import InverseWishartRV
from conjugacy.model import densities, hurdles
from conjugacy.model.records import Density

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
    continuous.WaldRV: densities.wald,
    continuous.WeibullBetaRV: densities.weibull,
    multivariate.WishartRV: densities.wishart,
    multivariate.ZeroSumNormalRV: densities.zero_sum_normal,
    InverseWishartRV: densities.inverse_wishart,
}

# By the operation of the positive part.
HURDLES: dict[type, Density] = {
    basic.GammaRV: hurdles.gamma,
    basic.LogNormalRV: hurdles.log_normal,
    basic.NegBinomialRV: hurdles.negative_binomial,
    basic.PoissonRV: hurdles.poisson,
}

# Real arrays whose elements depend on each other, and which are read as several pieces.
STRUCTURED = (
    timeseries.RandomWalkRV,
    timeseries.AutoRegressiveRV,
    multivariate.CARRV,
    multivariate.ICARRV,
)

# PyTensor holds a scale as the last parameter of these, where the density takes a rate.
HOLDS_SCALE = (densities.gamma, densities.exponential, hurdles.gamma)


def record_of(rv: Variable) -> tuple[Density, list[Variable]] | None:
    """A node's record and its parameters, if it has one. A Censored has those of its base."""
    node, op = rv.owner, rv.owner.op
    if type(op) in DENSITIES:
        return DENSITIES[type(op)], list(op.dist_params(node))
    if isinstance(op, CensoredRV):
        return record_of(node.inputs[0])
    if type(op) is not mixture._HurdleRV:
        return None
    _, weights, _, positive = node.inputs
    base: Any = getattr(positive.owner.op, "base_rv_op", positive.owner.op)  # a count is truncated
    if type(base) not in HURDLES or (psi := _second_weight(weights)) is None:
        return None
    return HURDLES[type(base)], [psi, *positive.owner.inputs[2 : 2 + len(base.ndims_params)]]


def _second_weight(weights: Variable) -> Variable | None:
    """psi, from stack([1 - psi, psi], axis=-1)."""
    while weights.owner and isinstance(weights.owner.op, DimShuffle):
        weights = weights.owner.inputs[0]
    if not weights.owner or not isinstance(weights.owner.op, Join | MakeVector):
        return None
    last = weights.owner.inputs[-1]
    return last.owner.inputs[0] if isinstance(weights.owner.op, Join) else last
