"""Tell, from the factors alone, which variables may give a posterior many modes.

Scales of Gaussian terms and hyperparameters of conjugate families give one mode, or two that are
wide and near. A variable under a sine, a square, a product or a heavy tail can give any number.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from conjugacy.algebra.expressions import Atom, Expression, Opaque
from conjugacy.algebra.steps import Domain
from conjugacy.model.factors import Factor, Space, Variable

_GENTLE_STEPS = {"log", "exp", "power", "complement", "gammaln", "sigmoid", "softplus", "abs"}
_GENTLE_STEPS |= {"positive", "probability", "inv", "logdet", "root", "sign"}
_COVARIANCES = ("LKJ", "Wishart", "InverseWishart")
_LIGHT_TAILED = ("Normal", "Flat", "Uniform", "TruncatedNormal")
_STRUCTURED = ("RandomWalk", "AutoRegressive", "CAR", "ICAR")  # Gaussian, if they have pieces


def rough_variables(variables: Mapping[str, Variable], factors: Mapping[str, Factor]) -> set[str]:
    """The variables that a search for modes must look along, widely and finely."""
    rough, means = set[str](), defaultdict[tuple[str | None, frozenset[Atom]], set[Atom]](set)
    covariances = {
        name for name in variables if factors[name].distribution.startswith(_COVARIANCES)
    }
    for name, variable in variables.items():
        prior = factors[name].distribution
        signed = variable.domain > Domain.POSITIVE and variable.support != Space.MATRIX
        light = prior in _LIGHT_TAILED or (prior in _STRUCTURED and factors[name].pieces)
        if (signed and not light) or prior.endswith(("Mixture", "CustomDist")):
            rough.add(name)
    for factor in factors.values():
        if factor.pieces is None and factor.name not in variables:
            rough |= factor.unknowns
        for atom in _nested(factor.atoms):
            if not _is_gentle(atom):
                rough |= atom.unknowns
        for quadratic in factor.quadratics:
            for monomial in quadratic.residual.monomials:
                # Positive factors of different arrays of effects are their separate scales.
                arrays = [a for a in monomial if a.variable and variables[a.variable].ndim]
                effects = frozenset(a for a in arrays if a.domain > Domain.POSITIVE)
                for atom in monomial:
                    scaled = effects if atom.domain <= Domain.POSITIVE else frozenset()
                    if atom.variable != factor.name:
                        means[atom.variable, scaled].add(atom)
                    rough |= set() if atom.variable else atom.unknowns
                # A product of two signed unknowns is the same if both signs change.
                signed_names = [a.unknowns for a in monomial if a.domain > Domain.POSITIVE]
                rough = rough.union(*signed_names) if len(signed_names) > 1 else rough
    rough |= {name for (name, _), atoms in means.items() if name and len(atoms) > 1}
    return rough - covariances


def _nested(atoms: tuple[Atom, ...]) -> Iterator[Atom]:
    for atom in atoms:
        yield atom
        if atom.variable is None and not isinstance(atom.source, Opaque):
            source: Expression = atom.source
            yield from _nested(tuple(a for monomial in source.monomials for a in monomial))


def _is_gentle(atom: Atom) -> bool:
    """Whether it is a monotone function of its source, or a term of a conjugate density."""
    if isinstance(atom.source, Opaque):
        return atom.source.gentle
    if any(s.name not in _GENTLE_STEPS for s in atom.chain):
        return False
    folds = bool(atom.chain) and atom.chain[0].name in ("power", "abs", "sign")
    return not (folds and atom.source.domain > Domain.SIGNED)
