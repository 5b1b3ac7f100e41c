"""Choose the block of a model with a scale for each element, and the candidates for those."""

from dataclasses import replace
from math import prod

from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.latent.structure import (
    FEW,
    LatentStructure,
    find_latent,
    parameters_of,
    require_few_modes,
)
from conjugacy.graph.links import Links
from conjugacy.graph.model import unwrap
from conjugacy.model.plan import Plan, PlannedBlock

_ELEMENTWISE_TRANSFORMS = ("log", "logodds", "interval", "log_exp_m1")


def local_candidates(data: Binding, names: tuple[str, ...]) -> list[str]:
    """Those of the variables that have many elements, each with a prior of its own."""
    graph = data.graph
    return [
        name
        for name in names
        if prod(data.shape(name)) > FEW
        and getattr(unwrap(graph.random_variable(name)).owner.op, "ndim_supp", None) == 0
        and (
            graph.transforms[name] is None
            or getattr(graph.transforms[name], "name", "") in _ELEMENTWISE_TRANSFORMS
        )
    ]


def find_block(data: Binding, whole: Factorization, plan: Plan) -> LatentStructure:
    """The latent structure, whose rows may all be Gaussian, with the block alone set apart.

    A conjugate variable is sampled like the others, since integrating it out would tie together
    the elements below it. NotConjugateError says why a model does not suit.
    """
    structure = find_latent(data, whole, plan.forward) or LatentStructure(whole, plan, {})
    links, own = Links(data.graph), structure.plan
    gaussian = [
        name
        for name, factor in structure.rest.factors.items()
        if factor.quadratics and name not in plan.forward
    ]
    require_few_modes(links, whole, parameters_of(links, gaussian))
    remainder = tuple(n for n in whole.variables if n not in {*own.gaussian, *own.forward})
    own = replace(own, blocks=(PlannedBlock(own.gaussian),), remainder=remainder)
    return replace(structure, plan=own)
