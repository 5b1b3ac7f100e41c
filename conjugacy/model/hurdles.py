"""Hurdle likelihoods: 0 with probability 1 - psi, and otherwise a positive value from a base.

The log density is a Bernoulli's in psi, plus the base's on the positive rows alone. So psi is
conjugate to a Beta, and the parameters of a continuous base to whatever they were before. A count
is divided by its chance of being positive, which no prior is conjugate to.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from conjugacy.algebra.expressions import Expression, Known, derived
from conjugacy.algebra.steps import IF_POSITIVE, IF_PROBABILITY, Step
from conjugacy.families import Law
from conjugacy.families.laws.hurdle import Hurdle
from conjugacy.model import densities
from conjugacy.model.factors import Piece, Space
from conjugacy.model.ranges import COUNT, NON_NEGATIVE, PROBABILITY, Range
from conjugacy.model.records import Density

_LOG_CHANCE_OF_ANY = Step("log_chance_of_any", lambda rate: np.log(-np.expm1(-rate)))


def _range_check(allowed: Range) -> Step:
    """0 inside the range, and NaN outside."""
    return Step(f"if {allowed.rule}", lambda x: np.where(allowed.values.contains(x), 0, np.nan))


@dataclass(frozen=True, eq=False)
class HurdleDensity(Density):
    """The arguments are the value, psi, and then the parameters of `base`."""

    base: Density = field(kw_only=True)


def _hurdle(base: Density, zero_rate: Callable[..., Expression] | None = None) -> HurdleDensity:
    """For a count, `zero_rate` gives -log P(0) from the base's parameters."""
    own = {name: described for name, described in base.arguments.items() if name != "x"}

    def define(x: Expression, psi: Expression, *parameters: Expression) -> Piece | None:
        if not isinstance(x, Known):
            return None
        positive = derived(lambda x: 1.0 * (x != 0), x)
        piece = base.define(derived(lambda x: np.where(x == 0, 1, x), x), *parameters)
        crossing = densities.bernoulli.define(positive, psi)
        assert piece and piece.linear and crossing and crossing.linear
        linear = piece.linear
        if zero_rate is not None:
            linear -= zero_rate(*parameters).apply(_LOG_CHANCE_OF_ANY)
        linear = crossing.linear + positive * linear
        for parameter, (allowed, _) in zip(parameters, own.values(), strict=True):
            chains = {step for m in parameter.monomials for atom in m for step in atom.chain}
            if allowed and chains & {IF_POSITIVE, IF_PROBABILITY}:  # PyMC checks the zeros' too
                linear += parameter.apply(_range_check(allowed))
        quadratic = (q := piece.quadratic) and replace(q, weight=positive * q.weight)
        return replace(piece, linear=linear, quadratic=quadratic)

    def law(psi: np.ndarray, *parameters: np.ndarray) -> Law:
        return Hurdle(psi, base.law(*parameters))

    support, values = (Space.DISCRETE, COUNT) if zero_rate else (Space.OTHER, NON_NEGATIVE)
    arguments = {"x": (values, 0), "psi": (PROBABILITY, 0), **own}
    return HurdleDensity(f"Hurdle{base.name}", support, arguments, define, law, base=base)


gamma = _hurdle(densities.gamma)
log_normal = _hurdle(densities.log_normal)
poisson = _hurdle(densities.poisson, lambda mu: mu)
negative_binomial = _hurdle(densities.negative_binomial, lambda n, p: -n * densities.log(p))
