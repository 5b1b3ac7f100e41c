"""Choose the latent Gaussian block of a model whose rows are not Gaussian.

The block's variables are real, and reach the rows through affine predictors. With the rows set
aside, the ordinary planner decides which of them are jointly Gaussian, and what remains.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import pytensor.scalar as scalars
from pytensor.graph.basic import Variable as Tensor
from pytensor.graph.traversal import ancestors
from pytensor.tensor import math
from pytensor.tensor.random import basic

from conjugacy.algebra.steps import Domain
from conjugacy.errors import NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.latent.elementwise import is_affine
from conjugacy.graph.latent.rows import LOCATION_SCALE, RowDensity, read_rows
from conjugacy.graph.links import Links, operation_name
from conjugacy.graph.model import is_scalar_op, unwrap
from conjugacy.graph.variables import is_distribution, is_library_class, literal_value
from conjugacy.model.factors import Factor, Piece, Space
from conjugacy.model.plan import Plan, choose_blocks, survey

FEW = 4  # elements, which the remainder can take on at little cost

# Operations under which an unknown can give the posterior many modes. Those of the second kind do
# so only where it can take either sign.
_OSCILLATING: tuple[type, ...] = (
    scalars.Sin,
    scalars.Cos,
    scalars.Tan,
    scalars.Mod,
    scalars.LogicalComparison,
)
_OSCILLATING += (scalars.Floor, scalars.Ceil, scalars.RoundHalfToEven, scalars.IntDiv)
_FOLDING = (scalars.Sqr, scalars.Abs, scalars.Pow, scalars.Cosh, scalars.Maximum, scalars.Minimum)


@dataclass(frozen=True)
class LatentStructure:
    """`rows` are the factors that are not Gaussian in the block, which is `plan.gaussian`.

    `rest` has the other factors, and a flat prior for each variable whose own is among the rows.
    """

    rest: Factorization
    plan: Plan
    rows: dict[str, RowDensity]


def find_latent(
    data: Binding, structure: Factorization, forward: tuple[str, ...]
) -> LatentStructure | None:
    """None if the model has no such rows. NotConjugateError says why it has, but does not suit."""
    links = Links(data.graph)
    factors = {name: factor for name, factor in structure.factors.items() if name not in forward}
    variables = {name: v for name, v in structure.variables.items() if name not in forward}
    latent = frozenset(_candidates(data, Factorization(variables, factors)))
    while True:
        rows = [name for name, factor in factors.items() if _is_row_factor(data, factor, latent)]
        if not rows:
            return None
        parameters = parameters_of(links, rows)
        scales = _scales(links, data, parameters, latent)
        rest = _without_rows(Factorization(variables, factors), rows, latent - scales)
        plan = choose_blocks(rest.variables, rest.factors, None, forward)
        if plan.scales:  # they are conjugate only if the block is integrated out
            plan = choose_blocks(rest.variables, rest.factors, plan.integrated, forward)
        if latent <= set(plan.gaussian) - scales:
            break
        latent &= set(plan.gaussian) - scales
    latent = frozenset(plan.gaussian)
    require_few_modes(links, structure, parameters)
    # The stand-ins have done their work, which was to keep their unknowns from being integrated.
    kept = {name: f for name, f in rest.factors.items() if f.distribution != "rows"}
    rest = Factorization({**structure.variables, **rest.variables}, kept)
    for name in rows:
        factors[name].validate(data)
    densities = {name: read_rows(links, data, name, latent) for name in rows}
    return LatentStructure(rest, plan, densities)


def _op(data: Binding, name: str) -> object:
    return unwrap(data.graph.random_variable(name)).owner.op


def _candidates(data: Binding, structure: Factorization) -> Iterator[str]:
    """Real variables that weight no Gaussian prior, and Uniform ones if there are many."""
    priors = [structure.factors[name] for name in structure.variables]
    weights = {name for prior in priors for q in prior.quadratics for name in q.weight.unknowns}
    uniform = [
        name
        for name, variable in structure.variables.items()
        if type(_op(data, name)) is basic.UniformRV and variable.domain > Domain.POSITIVE
    ]
    many = sum(prod(data.shape(name)) for name in uniform) > FEW
    for name, variable in structure.variables.items():
        real = variable.support == Space.REAL or type(_op(data, name)) in LOCATION_SCALE
        if (
            (real or (many and name in uniform))
            and not variable.restriction
            and name not in weights
        ):
            yield name


def _is_row_factor(data: Binding, factor: Factor, latent: frozenset[str]) -> bool:
    if factor.unknowns.isdisjoint(latent) or not (factor.observed or factor.name in latent):
        return False
    rv = unwrap(data.graph.random_variable(factor.name))
    if not is_distribution(rv) or (factor.observed and data.graph.transforms[factor.name]):
        return False
    if factor.name in latent and not is_library_class(rv.owner.op):
        return False
    usages = survey(factor.unknowns, [factor])
    used = [usages[name] for name in factor.unknowns & latent]
    gaussian = not any(usage.obstacle or usage.statistics or usage.floored for usage in used)
    # A Gaussian prior stays as it is, and its parents go to the remainder if they must.
    return (not gaussian and not (factor.name in latent and factor.quadratics)) or (
        type(rv.owner.op) is basic.UniformRV and not factor.observed
    )


def parameters_of(links: Links, rows: list[str]) -> list[Tensor]:
    """Every step from a free variable to a parameter of the rows."""
    graph = links.graph
    roots = [v for name in rows for v in unwrap(graph.random_variable(name)).owner.inputs]
    found = ancestors(roots, blockers=[*graph.inputs, *graph.observed_names])
    return [v for v in found if v.owner and v not in graph.inputs and links.unknowns(v)]


def _products(links: Links, parameters: list[Tensor]) -> Iterator[list[Tensor]]:
    """The factors with unknowns, of each product that has several."""
    for variable in parameters:
        op = getattr(variable.owner.op, "core_op", variable.owner.op)
        if is_scalar_op(variable, (scalars.Mul, scalars.TrueDiv)) or isinstance(op, math.Dot):
            sides = [v for v in variable.owner.inputs if links.unknowns(v)]
            if len(sides) > 1:
                yield sides


def _scales(
    links: Links, data: Binding, parameters: list[Tensor], latent: frozenset[str]
) -> set[str]:
    """Candidates that multiply a larger one, as the log of a spread multiplies its effects."""
    found: set[str] = set()
    for sides in _products(links, parameters):
        sizes = {v: sum(prod(data.shape(n)) for n in links.unknowns(v) & latent) for v in sides}
        largest = max(sides, key=sizes.__getitem__)
        if sizes[largest] > FEW and is_affine(links(largest), latent):
            found.update(n for v in sides if v is not largest for n in links.unknowns(v) & latent)
    return found


def _without_rows(
    structure: Factorization, rows: list[str], latent: frozenset[str]
) -> Factorization:
    variables, factors = dict(structure.variables), dict(structure.factors)
    for name in rows:
        factor = factors.pop(name)
        why = f"it enters the {factor.distribution} density of {name!r}"
        factors[f"rows of {name}"] = Factor(name, "rows", True, factor.unknowns - latent, None, why)
        if name in variables:
            variables[name] = replace(variables[name], support=Space.REAL)
            factors[name] = Factor(name, "Flat", False, frozenset([name]), (Piece(),))
    return Factorization(variables, factors)


def _is_rounding_test(links: Links, sides: list[Tensor]) -> bool:
    """Whether a float is compared with 0 or 1. Any step that could make it so is judged itself."""
    return sides[0].type.dtype.startswith("float") and literal_value(links.graph, sides[1]) in (
        0,
        1,
    )


def require_few_modes(links: Links, structure: Factorization, parameters: list[Tensor]) -> None:
    """One Gaussian cannot stand in for rows that a wide search would be needed for."""
    covariances = {n for n in structure.variables if "LKJ" in structure.factors[n].distribution}

    def is_signed(variable: Tensor) -> bool:
        names = links.unknowns(variable) - covariances
        signed = any(links.variables[name].domain > Domain.POSITIVE for name in names)
        return signed and links(variable).domain > Domain.SIGNED

    for variable in parameters:
        inputs = variable.owner.inputs
        # PyMC's own stable forms of a probit test and square their argument.
        stable = is_scalar_op(variable, (scalars.LT, scalars.GT, scalars.Sqr)) and any(
            is_scalar_op(other, scalars.Erfcx) for other in parameters
        )
        folds = is_scalar_op(variable, _FOLDING) and is_signed(inputs[0])
        # Bambi's links test whether a probability has been rounded to 0 or 1.
        stable |= is_scalar_op(variable, scalars.EQ) and _is_rounding_test(links, inputs)
        if not stable and (folds or is_scalar_op(variable, _OSCILLATING)):
            names = ", ".join(map(repr, sorted(links.unknowns(variable))))
            raise NotConjugateError(
                f"{operation_name(variable.owner)} of {names} may give many modes"
            )
    for sides in _products(links, parameters):
        signed = [v for v in sides if is_signed(v) and is_affine(links(v), links.unknowns(v))]
        if len(signed) > 1:
            names = ", ".join(map(repr, sorted({n for v in signed for n in links.unknowns(v)})))
            raise NotConjugateError(f"the product of {names} may give many modes")
