"""What would make a variable conjugate, found by asking its likelihoods without its prior."""

from conjugacy.algebra import steps
from conjugacy.graph.factorize import Factorization
from conjugacy.model.conjugates import conjugate_for
from conjugacy.model.factors import Space
from conjugacy.model.plan import survey
from conjugacy.routes.runs import listed

_FIXED = (Space.SIMPLEX, Space.MATRIX, Space.POSITIVE)
_LINKS = {
    Space.REAL: "a linear term in the means of Normal variables",
    Space.POSITIVE: "a rate, precision or scale, multiplied by data alone",
    Space.UNIT: "a probability as it stands, or subtracted from 1",
    Space.SIMPLEX: "all the probabilities of a Categorical or Multinomial",
}


def remedy_for(name: str, structure: Factorization) -> str | None:
    """Advice for a variable that has to be sampled, or None if there is none to give."""
    variable = structure.variables[name]
    if variable.restriction:
        return "without the transform it may be conjugate"
    others = [f for f in structure.factors.values() if f.name != name and name in f.unknowns]
    usage = survey(structure.variables, others)[name]
    if usage.obstacle is None and usage.in_residual and not usage.statistics:
        if usage.partners:
            partners = listed([repr(partner) for partner in sorted(usage.partners)], 4)
            return f"it multiplies {partners}, and only one side of a product is integrated out"
        return "with a Normal prior it could be integrated out"
    if usage.obstacle is None and not usage.in_residual and usage.statistics:
        for support in [variable.support] if variable.support in _FIXED else Space:
            if family := conjugate_for(support, usage.statistics.keys(), usage.floored):
                given = " if the mean were known" if usage.scaled else ""
                if family.name != "GeneralizedGamma":
                    return f"a prior of the {family.name} family would be conjugate{given}"
                exponent = steps.exponent_of(family.statistics[1])
                return f"a Gamma prior on {name}**{exponent:g} would be conjugate{given}"
    if variable.support in _LINKS and all(factor.pieces is not None for factor in others):
        return f"to be integrated out, it would have to be {_LINKS[variable.support]}"
    return None
