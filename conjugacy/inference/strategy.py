"""Choose how a model is sampled. `sample` follows the choice and `explain` prints it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import product
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import discrete_bounds
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.mixtures import find_mixtures
from conjugacy.inference.runs import dimension_of, listed
from conjugacy.messages.factors import Factor, Support
from conjugacy.plan import Plan, make_plan

if TYPE_CHECKING:
    from conjugacy.inference.mixture_route import MixtureRoute

MAX_SETTINGS = 5_000  # of the discrete variables together
MAX_DIMENSION = 40  # of a remainder that the built-in sampler attempts
MAX_OPAQUE_DIMENSION = 3  # the same, where nothing is integrated out or summarised
MAX_OPAQUE_ROWS = 5_000


class Method(Enum):
    CLOSED_FORM = "closed form"
    COLLAPSED = "collapsed"
    MIXTURE = "mixture"
    REDUCED = "reduced model"
    PYMC = "pm.sample"


@dataclass(frozen=True)
class Strategy:
    """`structure` and `plan` count `enumerated` variables as data. Without a plan, see `reason`."""

    method: Method
    reason: str = ""
    structure: Factorization | None = None
    plan: Plan | None = None
    enumerated: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    notes: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # explain's rows, by name
    mixture: "MixtureRoute | None" = None

    def settings(self) -> list[dict[str, np.ndarray]]:
        """Every combination of the enumerated variables' values."""
        options = [
            [np.reshape(v, low.shape) for v in product(*map(range, low.flat, np.ravel(high) + 1))]
            for low, high in self.enumerated.values()
        ]
        return [dict(zip(self.enumerated, values, strict=True)) for values in product(*options)]


def _enumerable(data: Binding, names: list[str]) -> dict[str, tuple[np.ndarray, np.ndarray]] | str:
    found, log_count = {}, 0.0
    for name in names:
        if (bounds := discrete_bounds(data, name)) is None:
            return f"{name!r} is discrete, with no fixed and finite support"
        if (bounds[1] < bounds[0]).any():
            raise InvalidInputError(f"The upper bound of {name!r} is below its lower bound.")
        found[name], log_count = bounds, log_count + np.log10(bounds[1] - bounds[0] + 1).sum()
    if log_count > np.log10(MAX_SETTINGS):
        count = f"{10**log_count:,.0f}" if log_count < 9 else f"10^{log_count:.0f}"
        return f"enumerating {listed(names)} would take {count} settings, over {MAX_SETTINGS:,}"
    return found


def _is_summarised(factor: Factor) -> bool:
    """Whether it depends on the unknowns through their own statistics alone."""
    return factor.pieces is not None and all(atom.variable for atom in factor.atoms)


def choose_strategy(data: Binding, integrate: Collection[str] | None = None) -> Strategy:
    general = _choose_by_factors(data, integrate)
    if general.structure is None or integrate is not None:
        return general
    mixtures = find_mixtures(data)
    if len(mixtures) != 1 or general.method == Method.CLOSED_FORM:
        return general
    from conjugacy.inference.mixture_route import plan_mixture  # loads Numba

    structure = factorize(data.graph) if general.enumerated else general.structure
    enumerable = bool(general.enumerated) and general.method == Method.COLLAPSED
    if (route := plan_mixture(structure, mixtures[0], enumerable)) is None:
        return general
    found = {"reason": route.reason, "notes": route.notes, "mixture": route}
    return replace(general, method=Method.MIXTURE, **found)  # type: ignore[arg-type]


def _choose_by_factors(data: Binding, integrate: Collection[str] | None) -> Strategy:
    graph = data.graph
    if unknown := [name for name in integrate or () if name not in graph.free]:
        raise InvalidInputError(
            f"integrate has {unknown}; the free variables are {list(graph.free)}."
        )
    try:
        structure = factorize(graph)
    except NotConjugateError as error:
        if integrate:
            raise
        return Strategy(Method.PYMC, str(error))
    plan = make_plan(structure.variables, structure.factors, () if integrate else None)
    discrete = [n for n in plan.remainder if structure.variables[n].support == Support.DISCRETE]
    enumerated = _enumerable(data, discrete)
    blocked = enumerated if isinstance(enumerated, str) else ""
    enumerated = {} if isinstance(enumerated, str) else enumerated
    if enumerated:
        structure = factorize(graph, enumerated)
    if enumerated or integrate is not None:
        plan = make_plan(structure.variables, structure.factors, integrate)

    def decided(method: Method, reason: str = "") -> Strategy:
        return Strategy(method, reason, structure, plan, enumerated)

    if integrate is not None and not integrate:
        return decided(Method.PYMC, "integrate is empty")
    if plan.closed_form:
        return decided(Method.COLLAPSED if enumerated else Method.CLOSED_FORM)
    dimension = dimension_of(data, plan.remainder)
    opaque = [name for name in graph.observed if not _is_summarised(structure.factors[name])]
    helped = plan.integrated or enumerated or (graph.observed and not opaque)
    rows = sum(prod(data.observation(name).shape) for name in opaque)
    if blocked:
        reason = blocked
    elif dimension > MAX_DIMENSION:
        reason = f"{dimension:,} dimensions remain, over {MAX_DIMENSION}"
    elif not helped and (dimension > MAX_OPAQUE_DIMENSION or rows > MAX_OPAQUE_ROWS):
        reason = "nothing in it can be integrated out"
    else:
        return decided(Method.COLLAPSED)
    return decided(Method.REDUCED if plan.integrated and not enumerated else Method.PYMC, reason)
