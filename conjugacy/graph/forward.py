"""Whether a variable with no data below it can be drawn last, from its prior given its parents.

It cannot if a parameter can leave its range: PyMC's density is zero there, which takes those values
of the parents out of the posterior.
"""

import numpy as np
from pymc.distributions import continuous, mixture, multivariate, timeseries
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable as Tensor
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable

from conjugacy.algebra.steps import Domain
from conjugacy.graph.covariances import is_conditional_covariance, split_covariance
from conjugacy.graph.links import Links
from conjugacy.graph.model import unwrap
from conjugacy.graph.ops.families import ConjugatePriorRV, ExponentialFamilyRV, InverseWishartRV
from conjugacy.graph.registry import DENSITIES
from conjugacy.graph.variables import components, is_improper, is_library_class, literal_value

REAL, SCALE = Domain.REAL, Domain.SIGNED  # the signs of data are checked when drawing

# The widest domain of each parameter, where a density's own ranges do not give it. A parameter
# that has None must be known.
_WIDEST: dict[type, tuple[Domain | None, ...]] = {
    basic.BetaBinomialRV: (None, SCALE, SCALE),
    basic.CauchyRV: (REAL, SCALE),
    basic.GumbelRV: (REAL, SCALE),
    basic.HalfNormalRV: (REAL, SCALE),
    basic.LogisticRV: (REAL, SCALE),
    basic.StudentTRV: (SCALE, REAL, SCALE),
    continuous.AsymmetricLaplaceRV: (SCALE, SCALE, REAL),
    continuous.ExGaussianRV: (REAL, SCALE, SCALE),
    continuous.HalfCauchyRV: (SCALE,),
    continuous.HalfStudentTRV: (SCALE, SCALE),
    continuous.KumaraswamyRV: (SCALE, SCALE),
    continuous.MoyalRV: (REAL, SCALE),
    continuous.SkewNormalRV: (REAL, SCALE, REAL),
    continuous.SkewStudentTRV: (SCALE, SCALE, REAL, SCALE),
    continuous.TruncatedNormalRV: (REAL, SCALE, None, None),
    multivariate.DirichletMultinomialRV: (None, SCALE),
    DiracDeltaRV: (REAL,),
    ExponentialFamilyRV: (REAL,),
}
_NOT_DRAWN = (continuous.PolyaGammaRV, multivariate.CARRV, multivariate.ICARRV)


def is_drawable(links: Links, rv: Tensor) -> bool:
    """Whether `Binding.draw_forward` can draw from a node, and that leaves its parents alone."""
    op, graph = rv.owner.op, links.graph
    if not is_library_class(op) or is_improper(op) or isinstance(op, _NOT_DRAWN):
        return False
    if isinstance(op, CensoredRV):
        base, lower, upper = rv.owner.inputs
        one_sided = literal_value(graph, lower) == -np.inf or literal_value(graph, upper) == np.inf
        ordered = one_sided or not links.unknowns(lower) | links.unknowns(upper)
        return ordered and is_drawable(links, base)
    if isinstance(op, mixture._BaseMixtureRV):
        weights, parts = rv.owner.inputs[1], components(graph, rv)
        if isinstance(op, mixture._HurdleRV) and isinstance(
            last := parts[-1].owner.op, TruncatedRV
        ):
            parts[-1] = last.base_rv_op.make_node(*parts[-1].owner.inputs[:-2]).default_output()
        return links(weights).domain <= SCALE and all(is_drawable(links, part) for part in parts)
    if type(op) in (timeseries.RandomWalkRV, timeseries.AutoRegressiveRV):
        noise = links(rv.owner.inputs[1]).domain if hasattr(op, "ar_order") else SCALE
        return noise <= SCALE and all(is_drawable(links, part) for part in components(graph, rv))
    if isinstance(op, ConjugatePriorRV) and not op.prior.has_normalizer:
        return False
    simple = isinstance(op, (RandomVariable, continuous.WeibullBetaRV, *_WIDEST))
    return simple and _parameters_stay_in_range(links, rv)


def _stays_positive_definite(links: Links, cov: Tensor) -> bool:
    """True of a positive multiple of a known matrix, or of one built from LKJ or Wishart alone."""
    split = split_covariance(links, cov)
    ops = [unwrap(links.graph.free[name]).owner.op for name in split.matrix.unknowns]
    matrices = (multivariate._LKJCholeskyCovRV, multivariate.WishartRV, InverseWishartRV)
    return split.scale.domain <= SCALE and all(isinstance(op, matrices) for op in ops)


def _parameters_stay_in_range(links: Links, rv: Tensor) -> bool:
    kind, parameters = type(rv.owner.op), rv.owner.op.dist_params(rv.owner)
    if not any(map(links.unknowns, parameters)):
        return True
    if kind is basic.MvNormalRV:
        cov = parameters[1]
        return is_conditional_covariance(cov) or _stays_positive_definite(links, cov)
    if kind is basic.UniformRV:
        lower, upper = map(links, parameters)
        return getattr(lower, "literal", None) == 0 and upper.domain <= SCALE
    widest = _WIDEST.get(kind)
    if widest is None and kind in DENSITIES:
        _, *ranges = (allowed for allowed, _ in DENSITIES[kind].arguments.values())
        domains = (allowed.domain if allowed else REAL for allowed in ranges)
        widest = tuple(SCALE if domain == Domain.POSITIVE else domain for domain in domains)
    return widest is not None and all(
        not links.unknowns(parameter) or (domain is not None and links(parameter).domain <= domain)
        for parameter, domain in zip(parameters, widest, strict=False)
    )
