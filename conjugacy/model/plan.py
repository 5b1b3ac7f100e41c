"""Decide, from the factors alone, what is integrated out and what remains."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from conjugacy.algebra.expressions import Atom, Monomial
from conjugacy.algebra.steps import Step
from conjugacy.errors import NotConjugateError
from conjugacy.model import reasons
from conjugacy.model.conjugates import Conjugate, conjugate_for
from conjugacy.model.factors import Factor, Quadratic, Space, Variable
from conjugacy.model.natural import natural_conjugate

type Chain = tuple[Step, ...]


@dataclass
class Usage:
    """Every way in which the log density uses one variable."""

    statistics: dict[Chain, str] = field(default_factory=dict)  # and a factor that has each
    in_residual: str | None = None
    floored: bool = False
    partners: set[str] = field(default_factory=set)  # variables that it multiplies
    scaled: set[str] = field(default_factory=set)  # variables in residuals that it weights
    obstacle: str | None = None


@dataclass(frozen=True)
class PlannedBlock:
    """Variables that are integrated out together.

    They are jointly Gaussian if `family` is None. Otherwise there is one variable, whose elements
    are independent members of that family. `after_gaussian` marks a scale that is conjugate only
    once the Gaussian block has been integrated out.
    """

    names: tuple[str, ...]
    family: Conjugate | None = None
    after_gaussian: bool = False

    @property
    def description(self) -> str:
        return self.family.name if self.family else "jointly Normal"


@dataclass(frozen=True)
class Plan:
    """The `blocks` are integrated out in order, which leaves a density of the `remainder`.

    `forward` variables have no data below them, and are drawn last, in order. `conditionals` names
    the family of each variable given all the others, and `obstacles` says why a variable remains.
    """

    blocks: tuple[PlannedBlock, ...] = ()
    remainder: tuple[str, ...] = ()
    forward: tuple[str, ...] = ()
    conditionals: dict[str, str] = field(default_factory=dict)
    obstacles: dict[str, str] = field(default_factory=dict)

    @property
    def gaussian(self) -> tuple[str, ...]:
        return tuple(name for block in self.blocks if not block.family for name in block.names)

    @property
    def conjugate(self) -> dict[str, Conjugate]:
        return {b.names[0]: b.family for b in self.blocks if b.family and not b.after_gaussian}

    @property
    def scales(self) -> dict[str, Conjugate]:
        return {b.names[0]: b.family for b in self.blocks if b.family and b.after_gaussian}

    @property
    def integrated(self) -> tuple[str, ...]:
        return (*self.gaussian, *self.conjugate)

    @property
    def closed_form(self) -> bool:
        return not self.remainder


def _unknowns(monomials: Iterable[Monomial]) -> set[str]:
    return {name for monomial in monomials for atom in monomial for name in atom.unknowns}


def _weights(quadratic: Quadratic) -> list[Monomial]:
    matrix = () if quadratic.precision is None else (quadratic.precision.matrices,)
    return [monomial + matrix for monomial in quadratic.weight.monomials]


def _uses(
    monomial: Monomial, factor: Factor, usages: Mapping[str, Usage]
) -> Iterator[tuple[Usage, Atom]]:
    """The variables of which a monomial holds exactly one statistic. The others are blocked."""
    names = _unknowns([monomial])
    for name in names:
        usage, atoms = usages[name], [atom for atom in monomial if name in atom.unknowns]
        usage.partners |= names - {name}
        if len(atoms) == 1 and atoms[0].variable == name:
            yield usage, atoms[0]
        elif not usage.obstacle:
            usage.obstacle = reasons.not_conjugate_in(name, factor)


def survey(variables: Iterable[str], factors: Iterable[Factor]) -> dict[str, Usage]:
    usages = {name: Usage() for name in variables}
    for factor in factors:
        if factor.pieces is None:
            for name in factor.unknowns:
                usage = usages[name]
                usage.obstacle = usage.obstacle or reasons.no_conjugate_form(name, factor)
        for piece in factor.pieces or ():
            monomials = list(piece.linear.monomials) if piece.linear else []
            if piece.quadratic:
                monomials += _weights(piece.quadratic)
                for name in _unknowns(_weights(piece.quadratic)):
                    usages[name].scaled |= piece.quadratic.residual.unknowns
                for monomial in piece.quadratic.residual.monomials:
                    for usage, atom in _uses(monomial, factor, usages):
                        usage.in_residual = factor.name
                        if atom.chain and not usage.obstacle:
                            usage.obstacle = reasons.not_linear_in(atom, factor)
            for monomial in monomials:
                for usage, atom in _uses(monomial, factor, usages):
                    usage.statistics.setdefault(atom.chain, factor.name)
            for monomial in piece.floor[0].monomials if piece.floor else ():
                for usage, atom in _uses(monomial, factor, usages):
                    usage.floored = True
                    if atom.chain and not usage.obstacle:
                        usage.obstacle = reasons.not_linear_in(atom, factor)
    return usages


def _conditional(
    variable: Variable, usage: Usage, factors: Mapping[str, Factor]
) -> Conjugate | str | None:
    """The variable's family given all others: None for Gaussian, or why it has none."""
    if variable.restriction:
        return f"its {variable.restriction} transform restricts its support"
    if variable.support == Space.DISCRETE:
        return "it is discrete"
    if usage.obstacle:
        return usage.obstacle
    if variable.support == Space.REAL and not usage.statistics and not usage.floored:
        return None
    if usage.in_residual is None:
        found = conjugate_for(variable.support, usage.statistics.keys(), usage.floored)
        if found is None and not usage.floored:
            found = natural_conjugate(variable.support, usage.statistics.keys())
        if found is not None:
            return found
    users = dict.fromkeys([variable.name, *usage.statistics.values(), usage.in_residual])
    return reasons.mismatched_prior(
        variable.name, [factors[n] for n in users if n and n in factors]
    )


def _leaves(variables: Mapping[str, Variable], factors: Mapping[str, Factor]) -> list[str]:
    """Variables that can be drawn forward, and that no other factor uses."""
    used = {name for f in factors.values() for name in f.unknowns if name != f.name}
    return [name for name, variable in variables.items() if variable.drawable and name not in used]


def make_plan(
    variables: Mapping[str, Variable],
    factors: Mapping[str, Factor],
    integrate: Collection[str] | None = None,
) -> Plan:
    """`integrate` names exactly the variables to integrate out; by default, all that can be."""

    def without(names: Collection[str]) -> tuple[dict[str, Variable], dict[str, Factor]]:
        return (
            {name: variable for name, variable in variables.items() if name not in names},
            {name: factor for name, factor in factors.items() if name not in names},
        )

    # A Gaussian path has no law once it is drawn last, so at first it may stay in the block.
    early = [n for n in _leaves(variables, factors) if len(factors[n].pieces or ()) < 2]
    forward = {name for name in early if factors[name].unknowns != {name}}
    while True:
        plan = choose_blocks(
            *without(forward), integrate, tuple(n for n in variables if n in forward)
        )
        more = _leaves(*without(forward))
        if plan.closed_form or not more or integrate is not None:
            return plan
        # The others stay as long as they can: what is drawn from them then has a law.
        forward.update([name for name in more if name in plan.remainder] or more)


def choose_blocks(
    variables: Mapping[str, Variable],
    factors: Mapping[str, Factor],
    integrate: Collection[str] | None,
    forward: tuple[str, ...],
) -> Plan:
    """Plan these variables, from which the `forward` ones have been left out."""
    usages = survey(variables, factors.values())
    families = {name: _conditional(v, usages[name], factors) for name, v in variables.items()}
    obstacles = {name: why for name, why in families.items() if isinstance(why, str)}
    gaussian: set[str] = set()
    conjugate: dict[str, Conjugate] = {}
    scales: dict[str, Conjugate] = {}
    # Gaussians first; then arrays before scalars and children before parents, as they are larger.
    candidates = [name for name in reversed(list(variables)) if name not in obstacles]
    for name in sorted(candidates, key=lambda n: (families[n] is not None, -variables[n].ndim)):
        usage, family = usages[name], families[name]
        if integrate is not None and name not in integrate:
            obstacles[name] = "it is not named in integrate="
        elif rivals := usage.partners & (gaussian | conjugate.keys()):
            obstacles[name] = reasons.tied_to(rivals)
        elif not isinstance(family, Conjugate):
            gaussian.add(name)
        elif rivals := usage.scaled & gaussian:
            obstacles[name] = reasons.tied_to(rivals)
            scales[name] = family
        else:
            conjugate[name] = family
    for name in integrate or ():
        if name in obstacles:
            raise NotConjugateError(f"{name!r} cannot be integrated out: {obstacles[name]}.")
    if obstacles.keys() == scales.keys() and _scales_factor_out(scales, gaussian, factors, usages):
        obstacles = {}
    else:
        scales = {}
    blocks = [PlannedBlock(tuple(n for n in variables if n in gaussian))] if gaussian else []
    blocks += [PlannedBlock((name,), family, True) for name, family in scales.items()]
    blocks += [PlannedBlock((name,), conjugate[name]) for name in variables if name in conjugate]
    return Plan(
        tuple(blocks),
        tuple(name for name in variables if name in obstacles),
        forward,
        {n: f.name if f else "Normal" for n, f in families.items() if not isinstance(f, str)},
        obstacles,
    )


def _scales_factor_out(
    scales: Collection[str],
    gaussian: set[str],
    factors: Mapping[str, Factor],
    usages: Mapping[str, Usage],
) -> bool:
    """Whether every term of each Gaussian variable is weighted by the same scales."""
    if any(usages[name].partners for name in scales):
        return False
    weighted_by: dict[str, set[frozenset[Atom]]] = defaultdict(set)
    for factor in factors.values():
        for quadratic in factor.quadratics:
            atoms = frozenset(atom for monomial in _weights(quadratic) for atom in monomial)
            for name in quadratic.residual.unknowns & gaussian:
                weighted_by[name].add(atoms)
    # A term with several scales stacked may touch a variable that has only one of them.
    return all(
        all(a & b or a == b for a in options for b in options) for options in weighted_by.values()
    )
