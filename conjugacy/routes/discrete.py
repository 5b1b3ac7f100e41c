"""The discrete variables that remain in a model, and what it costs to visit their settings."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.choices import with_choices
from conjugacy.graph.discrete import Bounds, Lattice, discrete_bounds
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.model import unwrap
from conjugacy.graph.variables import is_improper
from conjugacy.model.plan import Plan, make_plan, survey
from conjugacy.routes.runs import dimension_of

# Seconds at each point, when the settings come with the points.
POINT_COST = 1e-6
MASK_COST = 1e-8  # for each value in a likelihood that depends on the setting
FACTOR_COST = 3e-9  # for the square of the Gaussian block's size


@dataclass(frozen=True)
class Discrete:
    """Variables with finitely many settings, in a model with the factors `whole`.

    `structure` and `plan` let each point of the remainder have a setting of its own.
    """

    data: Binding
    whole: Factorization
    lattice: Lattice

    @cached_property
    def structure(self) -> Factorization:
        return with_choices(self.whole, self.data.graph, self.lattice.bounds)

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.structure.variables, self.structure.factors)

    @property
    def continuous(self) -> list[str]:
        """The other variables of the remainder."""
        return [name for name in self.plan.remainder if name not in self.lattice.bounds]

    @cached_property
    def obstacle(self) -> str:
        """Why the settings cannot come with the points, or an empty string."""
        graph, names, plan = self.data.graph, self.lattice.bounds.keys(), self.plan
        if not names <= set(plan.remainder):
            return "some discrete variables have no data below them"
        for name in self.continuous:
            if graph.unknowns(graph.forward(name)) & names:
                return f"the bounds of {name!r} depend on discrete variables"
        usages = survey(self.structure.variables, self.structure.factors.values())
        for name in (*plan.integrated, *self.continuous):
            flat = is_improper(unwrap(graph.free[name]).owner.op)
            if flat and usages[name].partners & names:
                return f"the prior of {name!r} is improper, and some settings may leave it no data"
        return ""

    @cached_property
    def point_seconds(self) -> float:
        """The estimated time for one point and its setting."""
        data, names = self.data, self.lattice.bounds.keys()
        masks = 0
        for factor in self.structure.factors.values():
            if factor.pieces is None and factor.observed:
                masks += 5 * data.stored(factor.name).size
            varying = [a for a in factor.atoms if a.unknowns & names or a.variable is None]
            masks += sum(data.probe(atom).size for atom in varying)
        block = min(dimension_of(data, self.plan.gaussian), 100)
        return POINT_COST + MASK_COST * masks + FACTOR_COST * block**2


def with_missing_values_last(
    whole: Factorization, data: Binding, names: list[str]
) -> Factorization:
    """Mark the variables that are `drawable` once the discrete ones that others use are known.

    A missing count is one. Its rate is proved positive only when no switch hides its branches.
    """
    used = {name for factor in whole.factors.values() for name in factor.unknowns - {factor.name}}
    if used >= whole.variables.keys() or used.isdisjoint(names):
        return whole
    known = factorize(data.graph, used.intersection(names)).variables
    return replace(whole, variables=whole.variables | {n: known[n] for n in known.keys() - used})


def find_lattice(data: Binding, names: Collection[str]) -> tuple[Lattice, str]:
    """The bounds of all these variables, or none and the reason why they have none."""
    found: dict[str, Bounds] = {}
    for name in names:
        if (bounds := discrete_bounds(data, name, found)) is None:
            return Lattice({}), f"{name!r} is discrete, with no fixed and finite support"
        if np.any(bounds[1] < bounds[0]):
            raise InvalidInputError(f"The upper bound of {name!r} is below its lower bound.")
        found[name] = bounds
    return Lattice(found), ""
