"""Sentences that say why a variable has no closed form, in terms of the model that was written."""

from collections.abc import Collection, Iterator, Sequence

from conjugacy.algebra.expressions import Atom, Expression, MatrixProduct, Opaque, Sum, Total
from conjugacy.model.factors import Argument, Factor

_NOUNS = {"mu": "mean", "p": "probability", "sigma": "scale", "lam": "rate", "cov": "covariance"}
_MU_IS_NO_MEAN = ("LogNormal", "HurdleLogNormal", "VonMises")
# Steps that a density adds itself, or that a conjugate link may have.
_PLAIN_STEPS = ("positive", "probability", "logdet", "inv", "root", "complement", "power")
MAX_NAMED = 3  # uses of one variable


def _parameters(name: str, factor: Factor) -> list[Argument]:
    """The parameters that depend on the variable. A piece's first argument is its value."""
    arguments = [argument for piece in factor.pieces or () for argument in piece.arguments[1:]]
    return [argument for argument in arguments if name in argument.expression.unknowns]


def _place(factor: Factor, parameter: Argument | None) -> str:
    """Such as "the Poisson mean of 'y'"."""
    if parameter is None:
        noun = "density"
    elif parameter.name in _NOUNS and not (
        parameter.name == "mu" and factor.distribution in _MU_IS_NO_MEAN
    ):
        noun = _NOUNS[parameter.name]
    else:
        noun = f"parameter {parameter.name}"
    return f"the {factor.distribution} {noun} of {factor.name!r}"


def _first_place(name: str, factor: Factor) -> str:
    return _place(factor, next(iter(_parameters(name, factor)), None))


def _holding(name: str, expression: Expression) -> Iterator[Expression]:
    """Each part of an expression that depends on the variable, once, from the outside in."""
    waiting, seen = [expression], set()
    while waiting:
        part = waiting.pop()
        if name in part.unknowns and id(part) not in seen:
            seen.add(id(part))
            yield part
            waiting += [part.source] if isinstance(part, Atom) else part.parts


def _function(part: Expression) -> str:
    """The outermost function that this part applies, if no conjugate link has it."""
    if isinstance(part, Opaque):
        return part.label
    if not isinstance(part, Atom):
        return ""
    names = [step.name for step in reversed(part.chain)]
    power = f"a power of {part.source.label}" if "power" in names and not part.variable else ""
    return next((name for name in names if name not in _PLAIN_STEPS), power)


def _sum(part: Expression) -> str:
    return "a sum of terms" if isinstance(part, Sum | Total | MatrixProduct) else ""


def _own_prior(factor: Factor) -> str:
    return f"its {factor.distribution} prior has no conjugate form here"


def not_conjugate_in(name: str, factor: Factor) -> str:
    """Why a factor that has a conjugate form for some variables has none for this one."""
    if factor.name == name:
        return _own_prior(factor)
    for describe in (_function, _sum):
        for parameter in _parameters(name, factor):
            if through := next(
                filter(None, map(describe, _holding(name, parameter.expression))), ""
            ):
                return f"it enters {_place(factor, parameter)} through {through}"
    return f"it enters {_first_place(name, factor)}, where it has no conjugate prior"


def not_linear_in(atom: Atom, factor: Factor) -> str:
    """Why a variable that enters a Gaussian's mean, or a bound, as `atom` is not conjugate."""
    (name,) = atom.unknowns
    if factor.name == name:
        return _own_prior(factor)
    return f"it enters {_first_place(name, factor)} as {atom.label}, which is not linear"


def no_conjugate_form(name: str, factor: Factor) -> str:
    """Why a variable remains that is used by a factor with no conjugate form at all."""
    if factor.observed or factor.name == name or factor.distribution == "Potential":
        return factor.obstacle
    return f"it is a parent of {factor.name!r}, and {factor.obstacle}"


def tied_to(rivals: Collection[str]) -> str:
    """Why a variable remains that multiplies or scales others, which are integrated out."""
    listed = ", ".join(map(repr, sorted(rivals)))
    return f"it is conjugate only given {listed}, and together they have no closed form"


def mismatched_prior(name: str, factors: Sequence[Factor]) -> str:
    """Why a variable remains whose prior and uses, these `factors`, make no one family."""
    prior = next((f"its {f.distribution} prior" for f in factors if f.name == name), "its prior")
    places = [_first_place(name, factor) for factor in factors if factor.name != name]
    if not places:
        return f"{prior} has no conjugate form here"
    others = ["its other uses"] * (len(places) > MAX_NAMED)
    listed = " and ".join(places[:MAX_NAMED] + others)
    return f"{prior} is not conjugate to {listed}" + " together" * (len(places) > 1)
