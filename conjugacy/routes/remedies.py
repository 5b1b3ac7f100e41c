"""What would make a variable conjugate, found by asking its likelihoods without its prior."""

from conjugacy.algebra import steps
from conjugacy.graph.factorize import Factorization
from conjugacy.model.conjugates import conjugate_for
from conjugacy.model.factors import Space
from conjugacy.model.plan import survey

_FIXED = (Space.SIMPLEX, Space.MATRIX, Space.POSITIVE)
_LINKS = {
    Space.REAL: "use it only linearly, in the means of Normal variables",
    Space.POSITIVE: "use one power of it, times data, as a rate, precision or scale",
    Space.UNIT: "use it or 1 minus it, unscaled, as a probability",
    Space.SIMPLEX: "use it whole as the probabilities of a Categorical or Multinomial",
}


def remedy_for(name: str, structure: Factorization) -> str | None:
    variable = structure.variables[name]
    if variable.restriction:
        return "without the transform it may be conjugate"
    others = [f for f in structure.factors.values() if f.name != name and name in f.unknowns]
    usage = survey(structure.variables, others)[name]
    if usage.obstacle is None and usage.in_residual and not usage.statistics:
        if usage.partners:
            return f"it multiplies {', '.join(sorted(usage.partners))}"
        return "a Normal prior would put it in the Gaussian block"
    if usage.obstacle is None and not usage.in_residual and usage.statistics:
        for support in [variable.support] if variable.support in _FIXED else Space:
            if family := conjugate_for(support, usage.statistics.keys(), usage.floored):
                given = ", given the mean" if usage.scaled else ""
                if family.name != "GeneralizedGamma":
                    return f"a prior of the {family.name} family would be conjugate{given}"
                exponent = steps.exponent_of(family.statistics[1])
                return f"a Gamma prior on {name}**{exponent:g} would be conjugate{given}"
    if variable.support in _LINKS and all(factor.pieces is not None for factor in others):
        return f"for conjugacy, {_LINKS[variable.support]}"
    return None
