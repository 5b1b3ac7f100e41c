"""A model with its data, read once for all the routes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np

from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.blocks.marginal import Marginal
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import Bounds, discrete_bounds, settings_within
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.processes import Process, find_processes, with_processes
from conjugacy.model.factors import Space
from conjugacy.model.plan import Plan, make_plan
from conjugacy.routes.matrix_costs import matrix_seconds
from conjugacy.routes.runs import dimension_of, listed

MAX_SETTINGS = 5_000  # of the discrete variables together
MAX_ENUMERATED_ROWS = 1e9  # settings times rows


@dataclass(frozen=True)
class Problem:
    """A model whose graph could be read as factors.

    `statistics` stands in for the rows of the likelihoods that it names, and `integrate` is the
    user's choice of variables to integrate out. `whole` has the model's factors. `structure` and
    `plan` count the `enumerated` discrete variables as data. If discrete variables remain that
    cannot be enumerated, `obstacle` says why.
    """

    data: Binding
    statistics: Mapping[str, FactorStatistics]
    integrate: Collection[str] | None
    whole: Factorization
    structure: Factorization
    plan: Plan
    enumerated: Mapping[str, Bounds] = field(default_factory=dict)
    obstacle: str = ""

    @classmethod
    def of(
        cls,
        data: Binding,
        statistics: Mapping[str, FactorStatistics] | None = None,
        integrate: Collection[str] | None = None,
    ) -> "Problem":
        """Read a model. NotConjugateError says why, if its graph has no fixed factors."""
        whole = structure = factorize(data.graph)
        plan = make_plan(whole.variables, whole.factors, () if integrate else None)
        discrete = [n for n in plan.remainder if whole.variables[n].support == Space.DISCRETE]
        enumerated, obstacle = _enumerate(data, discrete)
        if enumerated:
            structure = factorize(data.graph, enumerated)
        if enumerated or integrate is not None:
            plan = make_plan(structure.variables, structure.factors, integrate)
        problem = cls(
            data, statistics or {}, integrate, whole, structure, plan, enumerated, obstacle
        )
        if plan.scales and not problem._scales_factor_out():
            unscaled = make_plan(structure.variables, structure.factors, plan.integrated)
            return replace(problem, plan=unscaled)
        return problem

    def _scales_factor_out(self) -> bool:
        """The plan cannot see the indices, which may tie one Gaussian element to two scales."""
        try:
            return bool(self.marginal)
        except NotConjugateError:
            return False

    @cached_property
    def marginal(self) -> Marginal:
        """The density of the plan's remainder. Building it reads the rows."""
        settings = settings_within(self.enumerated)
        structure, plan = with_processes(self.structure, self.plan, self.data, self.processes)
        return Marginal(structure, plan, self.data, self.statistics, settings)

    @cached_property
    def processes(self) -> dict[str, Process]:
        """The Gaussian processes that the marginal density holds in a dense block."""
        return find_processes(self.structure, self.plan, self.data, self.statistics)

    @property
    def matrix_seconds(self) -> float:
        """The estimated time that dense matrices take at one point of the remainder."""
        return matrix_seconds(self.structure, self.plan, self.data, self.processes)

    def dimension(self, names: Collection[str]) -> int:
        """The number of unconstrained coordinates that these variables have."""
        return dimension_of(self.data, names)

    def rows(self, likelihoods: Collection[str]) -> int:
        """The number of values that these likelihoods observe."""
        return sum(self.data.stored(name).size for name in likelihoods)


def count_settings(enumerated: Mapping[str, Bounds]) -> int:
    """The number of combinations of the variables' values."""
    return prod(int(np.prod(high - low + 1)) for low, high in enumerated.values())


def _enumerate(data: Binding, names: list[str]) -> tuple[dict[str, Bounds], str]:
    """The bounds of all these variables, or none and the reason why they cannot be enumerated."""
    found: dict[str, Bounds] = {}
    log_count = 0.0
    for name in names:
        if (bounds := discrete_bounds(data, name, found)) is None:
            return {}, f"{name!r} is discrete, with no fixed and finite support"
        if (bounds[1] < bounds[0]).any():
            raise InvalidInputError(f"The upper bound of {name!r} is below its lower bound.")
        found[name], log_count = bounds, log_count + np.log10(bounds[1] - bounds[0] + 1).sum()
        if log_count > np.log10(MAX_SETTINGS):
            count = f"{10**log_count:,.0f}" if log_count < 9 else f"10^{log_count:.0f}"
            size = f"{count} settings, over {MAX_SETTINGS:,}"
            return {}, f"enumerating {listed(found)} would take {size}"
    rows = found and count_settings(found) * sum(data.stored(n).size for n in data.graph.observed)
    if rows and rows > MAX_ENUMERATED_ROWS:
        size = f"{rows:,} rows, over {MAX_ENUMERATED_ROWS:,.0f}"
        return {}, f"enumerating {listed(found)} would read {size}"
    return found, ""
