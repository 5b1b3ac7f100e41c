"""Whether a variable with no data below it leaves its parents' posterior alone.

It does not if a parameter can leave its range: PyMC's density is then zero, which cuts the parents.
"""

from pymc.distributions import continuous
from pytensor.graph.basic import Variable as Tensor
from pytensor.tensor.random import basic

from conjugacy.algebra.steps import Domain
from conjugacy.graph.links import Links
from conjugacy.graph.ops.families import ExponentialFamilyRV
from conjugacy.graph.registry import DENSITIES

REAL, SCALE = Domain.REAL, Domain.SIGNED  # the signs of data are checked when drawing

# The widest domain of each parameter, where a density's own ranges do not give it.
_WIDEST: dict[type, tuple[Domain, ...]] = {
    basic.CauchyRV: (REAL, SCALE),
    basic.GumbelRV: (REAL, SCALE),
    basic.HalfNormalRV: (REAL, SCALE),
    basic.LogisticRV: (REAL, SCALE),
    basic.MvNormalRV: (REAL, REAL),
    basic.StudentTRV: (SCALE, REAL, SCALE),
    continuous.HalfCauchyRV: (SCALE,),
    continuous.HalfStudentTRV: (SCALE, SCALE),
    ExponentialFamilyRV: (REAL,),
}


def parameters_stay_in_range(links: Links, rv: Tensor) -> bool:
    kind, parameters = type(rv.owner.op), rv.owner.op.dist_params(rv.owner)
    if not any(map(links.unknowns, parameters)):
        return True
    if kind is basic.UniformRV:
        lower, upper = map(links, parameters)
        return getattr(lower, "literal", None) == 0 and upper.domain <= SCALE
    widest = _WIDEST.get(kind)
    if widest is None and kind in DENSITIES:
        _, *ranges = (allowed for allowed, _ in DENSITIES[kind].arguments.values())
        domains = (allowed.domain if allowed else REAL for allowed in ranges)
        widest = tuple(SCALE if domain == Domain.POSITIVE else domain for domain in domains)
    return widest is not None and all(
        not links.unknowns(parameter) or links(parameter).domain <= domain
        for parameter, domain in zip(parameters, widest, strict=False)
    )
