"""Choose how a model is sampled. `sample` follows the choice and `explain` prints it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import Bounds, discrete_bounds, settings_within
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.labels.mixtures import find_mixtures
from conjugacy.model.factors import Factor, Space
from conjugacy.model.plan import Plan, make_plan
from conjugacy.routes.runs import dimension_of, listed

if TYPE_CHECKING:
    from conjugacy.routes.mixture import MixtureRoute

MAX_SETTINGS = 5_000  # of the discrete variables together
MAX_ENUMERATED_ROWS = 1e9  # settings times rows
MAX_ROWS_A_POINT = 1e5  # the same, where the rows are read again at every point of the remainder
MAX_DIMENSION = 40  # of a remainder that the built-in sampler attempts
MAX_PLAIN_DIMENSION = 12  # the same, if each point reads every row or little is integrated out
MAX_OPAQUE_DIMENSION = 3  # the same, if a likelihood is neither summarised nor integrated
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
    enumerated: Mapping[str, Bounds] = field(default_factory=dict)
    notes: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # explain's rows, by name
    mixture: "MixtureRoute | None" = None

    def settings(self) -> list[dict[str, np.ndarray]]:
        """Every combination of the enumerated variables' values."""
        return settings_within(self.enumerated)


def _enumerable(data: Binding, names: list[str]) -> dict[str, Bounds] | str:
    """The variables' bounds, or why they cannot be enumerated."""
    found: dict[str, Bounds] = {}
    log_count = 0.0
    for name in names:
        if (bounds := discrete_bounds(data, name, found)) is None:
            return f"{name!r} is discrete, with no fixed and finite support"
        if (bounds[1] < bounds[0]).any():
            raise InvalidInputError(f"The upper bound of {name!r} is below its lower bound.")
        found[name], log_count = bounds, log_count + np.log10(bounds[1] - bounds[0] + 1).sum()
        if log_count > np.log10(MAX_SETTINGS):
            count = f"{10**log_count:,.0f}" if log_count < 9 else f"10^{log_count:.0f}"
            return f"enumerating {listed(found)} would take {count} settings, over {MAX_SETTINGS:,}"
    return found


def _too_many_rows(data: Binding, enumerated: Mapping[str, Bounds], limit: float) -> str | None:
    """Each setting reads the rows again."""
    count = prod(int(np.prod(high - low + 1)) for low, high in enumerated.values())
    rows = sum(data.observation(name).size for name in data.graph.observed)
    if count * rows <= limit:
        return None
    return f"enumerating {listed(enumerated)} would read {count * rows:,} rows, over {limit:,.0f}"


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
    from conjugacy.routes.mixture import plan_mixture  # loads Numba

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
    discrete = [n for n in plan.remainder if structure.variables[n].support == Space.DISCRETE]
    enumerated = _enumerable(data, discrete)
    if discrete and not isinstance(enumerated, str):
        enumerated = _too_many_rows(data, enumerated, MAX_ENUMERATED_ROWS) or enumerated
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
    if reason := blocked or _beyond_the_sampler(data, structure, plan, enumerated):
        reducible = plan.integrated and not enumerated
        return decided(Method.REDUCED if reducible else Method.PYMC, reason)
    return decided(Method.COLLAPSED)


def _beyond_the_sampler(
    data: Binding, structure: Factorization, plan: Plan, enumerated: Mapping[str, Bounds]
) -> str | None:
    """Why NUTS would be quicker. Without gradients, each dimension must be cheap or pay well."""
    dimension, factors = dimension_of(data, plan.remainder), structure.factors
    by_row = [name for name in data.graph.observed if not _is_summarised(factors[name])]
    unhelped = [n for n in by_row if factors[n].unknowns.isdisjoint(plan.integrated)]
    if (unhelped or not (plan.integrated or data.graph.observed)) and not enumerated:
        rows = sum(prod(data.observation(name).shape) for name in unhelped)
        if dimension <= MAX_OPAQUE_DIMENSION and rows <= MAX_OPAQUE_ROWS:
            return None
        return f"nothing in {listed(unhelped) if plan.integrated else 'it'} can be integrated out"
    if by_row and enumerated and (why := _too_many_rows(data, enumerated, MAX_ROWS_A_POINT)):
        return f"at each point, {why}"
    pays = not by_row and dimension_of(data, plan.integrated) >= dimension
    limit = MAX_DIMENSION if pays else MAX_PLAIN_DIMENSION
    return f"{dimension:,} dimensions remain, over {limit}" if dimension > limit else None
