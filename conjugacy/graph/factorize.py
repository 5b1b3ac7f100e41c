"""Read a model as free variables and factors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import WeibullBetaRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Variable as Tensor
from pytensor.tensor.random import basic

from conjugacy.algebra.expressions import Expression, Known
from conjugacy.errors import NotConjugateError
from conjugacy.graph.broadcasts import require_pymc_broadcasts
from conjugacy.graph.covariances import split_covariance
from conjugacy.graph.forward import is_drawable
from conjugacy.graph.imputation import imputed_vectors, joined_value
from conjugacy.graph.links import Links
from conjugacy.graph.model import DATA, RAGGED, RANDOM, ModelGraph, unwrap
from conjugacy.graph.natural_links import read_natural
from conjugacy.graph.ops.families import ConjugatePriorRV, ExponentialFamilyRV
from conjugacy.graph.registry import DENSITIES, HOLDS_SCALE, STRUCTURED, record_of
from conjugacy.graph.structured import describe_islands, read_structured
from conjugacy.graph.variables import is_distribution, is_improper, is_library_class, mass_is_known
from conjugacy.model import densities
from conjugacy.model.factors import Factor, Piece, Variable

_NATURAL = (ExponentialFamilyRV, ConjugatePriorRV)


@dataclass(frozen=True)
class Factorization:
    """The log density is the sum of the factors. A prior has its variable's name."""

    variables: dict[str, Variable]
    factors: dict[str, Factor]

    @property
    def unnormalised(self) -> str | None:
        """Why some density is not known to integrate to 1, in which case there is no evidence."""
        return next((f.unnormalised for f in self.factors.values() if f.unnormalised), None)

    @property
    def islands(self) -> str:
        """What to tell a user whose posterior is improper, if a map with islands may be why."""
        return " ".join(factor.islands for factor in self.factors.values() if factor.islands)


def factorize(graph: ModelGraph, given: Iterable[str] = ()) -> Factorization:
    """Read a model as its free variables and the terms of its log density.

    The free variables in `given` count as data, and their priors as likelihoods. NotConjugateError
    says why a model cannot be read at all.
    """
    if RAGGED in graph.marks:
        raise NotConjugateError("A shape in the model depends on the value of a free variable.")
    if RANDOM in graph.marks:
        raise NotConjugateError(
            "The model uses random data or a random node that is none of its variables: a "
            "pm.Minibatch, or a .dist() inside an expression."
        )
    if graph.adds_booleans:
        raise NotConjugateError(
            "The model adds two booleans and then a number, which PyTensor may read as a count or "
            "as a logical OR. Cast them first, with .astype(int)."
        )
    links = Links(graph, frozenset(given))
    try:
        factors = {name: read_factor(links, name) for name in [*graph.free, *graph.observed]}
    except RecursionError:
        raise NotConjugateError("The model's expressions are nested too deeply.") from None
    for name, potential in graph.potentials.items():
        factors[name] = Factor(
            name,
            "Potential",
            False,
            links.unknowns(potential),
            obstacle=f"it is used by the Potential {name!r}, which may be any function",
            unnormalised=f"the Potential {name!r} has no known normalising constant",
        )
    variables = {
        name: replace(
            v, drawable=not v.restriction and is_drawable(links, unwrap(graph.free[name]))
        )
        for name, v in links.variables.items()
    }
    return Factorization(variables, factors)


def distribution_name(op: Any) -> str:
    if type(op) in DENSITIES:
        return DENSITIES[type(op)].name
    if isinstance(op, ExponentialFamilyRV):
        return f"ExponentialFamily {op.fingerprint}"
    name = type(op).__name__.strip("_").removesuffix("RV")
    return name if is_library_class(op) else "CustomDist"


def read_factor(links: Links, name: str) -> Factor:
    """The prior or the likelihood of one variable."""
    graph = links.graph
    rv, observed = unwrap(graph.random_variable(name)), name in graph.observed
    op, transform = rv.owner.op, graph.transforms[name]
    record = None if isinstance(op, CensoredRV) else record_of(rv)
    distribution = record[0].name if record else distribution_name(op)
    own = links.unknowns(graph.random_variable(name))
    unknowns = (graph.parents(name) - links.given - {DATA}) | own
    value = Known(lambda data: data.observation(name)) if observed else links(graph.free[name])
    role = "likelihood" if observed else "prior"
    pieces: list[Piece | None] = [None]
    obstacle = f"the {distribution} {role} of {name!r} has no conjugate form"
    unnormalised = None
    restriction = name in links.variables and links.variables[name].restriction
    if isinstance(op, MinibatchRandomVariable):
        obstacle = unnormalised = f"total_size rescales the log density of {name!r}"
    elif observed and transform is not None:
        obstacle = unnormalised = f"the observed {name!r} has a transform"
    elif isinstance(op, ConjugatePriorRV) and not op.prior.has_normalizer:
        obstacle = unnormalised = (
            f"the prior of {name!r} has no named form, and {op.prior.family.n_statistics} "
            "dimensions are too many to normalise numerically"
        )
    elif restriction and graph.unknowns(graph.forward(name)) != own:
        obstacle = f"the bounds that the transform of {name!r} sets depend on other variables"
    elif not is_distribution(rv):
        obstacle = f"{name!r} is an expression that was observed, and not a distribution"
    elif any(RANDOM in graph.dependencies(v) for v in _plain_parameters(rv)):
        obstacle = f"a parameter of {name!r} is a .dist() that is not a variable of the model"
    elif (whole := imputed_vectors(rv)) is not None:
        distribution, pieces = "partly missing MvNormal", [Piece()]
        if observed:
            value = joined_value(links, rv, value)
            pieces, unknowns = read_distribution(links, whole, value), unknowns | value.unknowns
    else:
        pieces = read_distribution(links, rv, value)
    if is_improper(op):
        unnormalised = f"the {distribution} prior of {name!r} is improper"
    elif restriction:
        unnormalised = f"the {restriction} transform of {name!r} may cut its prior's mass"
    elif not unnormalised and not mass_is_known(graph, rv):
        unnormalised = f"the {distribution} {role} of {name!r} is not known to integrate to 1"
    complete = tuple(piece for piece in pieces if piece is not None)
    options: dict[str, Any] = {
        "unnormalised": unnormalised,
        "islands": describe_islands(links, rv, name),
        "check": require_pymc_broadcasts if observed else None,
    }
    if len(complete) == len(pieces):
        return Factor(name, distribution, observed, unknowns, complete, **options)
    return Factor(name, distribution, observed, unknowns, None, obstacle, **options)


def _plain_parameters(rv: Tensor) -> list[Tensor]:
    op = rv.owner.op
    if isinstance(op, CensoredRV) or type(op) in STRUCTURED:
        inner = [v for v in rv.owner.inputs if is_distribution(v) and v.name is None]
        return [parameter for v in inner for parameter in _plain_parameters(v)]
    if record := record_of(rv):
        return record[1]
    return list(op.dist_params(rv.owner)) if type(op) in _NATURAL else []


def read_distribution(
    links: Links, rv: Tensor, value: Expression, **options: Any
) -> list[Piece | None]:
    """The log density of `value` under a node, in pieces. One with no conjugate form is None."""
    node, op = rv.owner, rv.owner.op
    if isinstance(op, CensoredRV):
        base, lower, upper = node.inputs
        survival = type(base.owner.op) in (basic.ExponentialRV, WeibullBetaRV)
        if survival and isinstance(links(upper), Known):
            low = densities.literal(links(lower))
            if low is not None and low <= 0:
                return read_distribution(links, base, value, upper=links(upper))
    if type(op) in STRUCTURED:
        return read_structured(links, rv, value, partial(read_distribution, links))
    if type(op) in _NATURAL:
        return [read_natural(links, node, value)]
    if isinstance(op, CensoredRV) or (record := record_of(rv)) is None:
        return [None]
    density, inputs = record
    if density is densities.mv_normal:
        cov = split_covariance(links, inputs[1])
        options = {"matrix": cov.matrix, "inverted": cov.inverted, "choose": cov.choose}
        return [density(value, links(inputs[0]), cov.batch_scale, **options)]
    parameters = [links(v) for v in inputs]
    if density in HOLDS_SCALE:
        parameters[-1] **= -1.0
    elif density is densities.half_normal and densities.literal(parameters.pop(0)) != 0:
        return [None]
    elif density is densities.zero_sum_normal:
        parameters, options = parameters[:1], {"axes": op.ndim_supp}
    return [density(value, *parameters, **options)]
