"""A model with its data, read once for all the routes."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.blocks.marginal import Marginal
from conjugacy.blocks.settings import BatchedMarginal
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import NO_SETTING, Bounds, Settings, possible_settings
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.processes import Process, find_processes, with_processes
from conjugacy.model.factors import Space
from conjugacy.model.plan import Plan, make_plan
from conjugacy.routes.discrete import POINT_COST, Discrete, find_lattice, with_missing_values_last
from conjugacy.routes.matrix_costs import matrix_seconds
from conjugacy.routes.runs import dimension_of, listed

MAX_SETTINGS = 5_000  # of the discrete variables together, if each has a model of its own
MAX_ENUMERATED_ROWS = 1e9  # settings times rows, likewise
MAX_SCALED = 300  # settings, for which a closed form of the scales is worth a model each
FEW_SETTINGS = 8  # for which it is not worth reading the model again
MAX_BATCHED_SETTINGS = 600_000  # if they share one model, and nothing continuous remains
MAX_BATCHED_SECONDS = 60.0  # for one pass over them
POINTS = 6_000  # of the remainder, in a typical run

# Seconds for each setting that has a model of its own.
BUILDING_COST = 4e-3
ROW_COST = 3e-8
CALLS_COST = 2e-2  # of all the calls that a sampler of the remainder makes


@dataclass(frozen=True)
class Problem:
    """A model whose graph could be read as factors.

    `statistics` stands in for the rows of the likelihoods that it names, and `integrate` is the
    user's choice of variables to integrate out. `whole` has the model's factors. `structure` and
    `plan` count the `enumerated` discrete variables as data, and `settings` lists their possible
    values. If discrete variables remain that cannot be enumerated, `obstacle` says why. Either
    way `discrete` describes them, if they have finitely many values.
    """

    data: Binding
    statistics: Mapping[str, FactorStatistics]
    integrate: Collection[str] | None
    whole: Factorization
    structure: Factorization
    plan: Plan
    settings: Settings = NO_SETTING
    obstacle: str = ""
    discrete: Discrete | None = None

    @classmethod
    def of(
        cls,
        data: Binding,
        statistics: Mapping[str, FactorStatistics] | None = None,
        integrate: Collection[str] | None = None,
    ) -> "Problem":
        """Read a model. NotConjugateError says why, if its graph has no fixed factors."""
        whole = factorize(data.graph)
        plan = make_plan(whole.variables, whole.factors, () if integrate else None)
        problem = cls(data, statistics or {}, integrate, whole, whole, plan)
        if names := [n for n in plan.remainder if whole.variables[n].support == Space.DISCRETE]:
            problem = problem._enumerating(names)
        if integrate is not None and not problem.enumerated:
            problem = replace(problem, plan=make_plan(whole.variables, whole.factors, integrate))
        if integrate is None and problem.plan.remainder and problem.plan.conjugate:
            problem = problem._sampling_the_scales_of_processes()
        plan, structure = problem.plan, problem.structure
        if plan.scales and not (
            len(problem.settings) <= MAX_SCALED and problem._scales_factor_out()
        ):
            unscaled = make_plan(structure.variables, structure.factors, plan.integrated)
            return replace(problem, plan=unscaled)
        return problem

    def _sampling_the_scales_of_processes(self) -> "Problem":
        """A conjugate multiple of a kernel costs less to sample than its n² statistics do."""
        plan, structure = self.plan, self.structure
        found = self._processes_among(set(plan.gaussian), (*plan.remainder, *plan.conjugate))
        read = [self.data.graph.unknowns(process.covariance) for process in found.values()]
        if not (scales := plan.conjugate.keys() & set().union(*read)):
            return self
        plan = make_plan(structure.variables, structure.factors, set(plan.integrated) - scales)
        why = dict.fromkeys(scales, "it scales a kernel, which is factorised whole")
        return replace(self, plan=replace(plan, obstacles=plan.obstacles | why))

    def _enumerating(self, names: list[str]) -> "Problem":
        """The problem with these discrete variables enumerated, or with the reason why not."""
        whole = with_missing_values_last(self.whole, self.data, names)
        plan = make_plan(whole.variables, whole.factors, () if self.integrate else None)
        names = [name for name in names if name in plan.remainder]
        lattice, obstacle = find_lattice(self.data, names)
        if obstacle:
            return replace(self, obstacle=obstacle)
        plain = replace(self, discrete=Discrete(self.data, whole, lattice))
        if (settings := possible_settings(self.data, lattice)) is None:
            size = f"10^{np.log10(lattice.high - lattice.low + 1.0).sum():.0f} settings"
            return replace(plain, obstacle=f"enumerating {listed(names)} would take {size}")
        if not len(settings):
            raise InvalidInputError(f"The prior allows no value of {listed(names)}.")
        structure = factorize(self.data.graph, names)
        plan = make_plan(structure.variables, structure.factors, self.integrate)
        problem = replace(plain, structure=structure, plan=plan, settings=settings)
        if min(problem._seconds_apart(1, 0), problem._seconds_together(1)) < np.inf:
            return problem
        rows = len(settings) * self.rows(self.data.graph.observed)
        size = f"{len(settings):,} settings, and {rows:,} rows in all"
        return replace(plain, obstacle=f"enumerating {listed(names)} would take {size}")

    @property
    def enumerated(self) -> Mapping[str, Bounds]:
        """The bounds of the discrete variables that are summed over."""
        return self.settings.lattice.bounds

    @property
    def settings_can_vary(self) -> bool:
        """Whether the settings can come with the points, with as much still integrated out."""
        discrete = self.discrete
        if discrete is None or self.statistics or self.integrate is not None or discrete.obstacle:
            return False
        same = set(discrete.plan.integrated) == set(self.plan.integrated)
        return not self.enumerated or (same and not self.processes)

    def _seconds_apart(self, points: float, point: float) -> float:
        """With a collapsed model for each setting."""
        count, rows = len(self.settings), self.rows(self.data.graph.observed)
        if count > MAX_SETTINGS or count * rows > MAX_ENUMERATED_ROWS:
            return np.inf
        calls = CALLS_COST * bool(self.plan.remainder)
        return count * (BUILDING_COST + ROW_COST * rows + calls + points * point)

    def _seconds_together(self, points: float) -> float:
        """With one collapsed model, to which the settings come as points."""
        discrete, count, plan = self.discrete, len(self.settings), self.plan
        if not FEW_SETTINGS < count <= (MAX_SETTINGS if plan.remainder else MAX_BATCHED_SETTINGS):
            return np.inf
        if discrete is None or not self.settings_can_vary or plan.scales:
            return np.inf
        if count * discrete.point_seconds > MAX_BATCHED_SECONDS:
            return np.inf
        return (count * (points if plan.remainder else 1) + 2000) * discrete.point_seconds

    def enumeration_seconds(self, points: float, point: float) -> float:
        """The time for `points` evaluations of the marginal, if one setting takes `point` each."""
        if len(self.settings) <= FEW_SETTINGS or not self.settings_can_vary:
            # The time to build the models is left out, since it buys draws that PyMC cannot match.
            return points * point * len(self.settings)
        return min(self._seconds_apart(points, point), self._seconds_together(points))

    def _scales_factor_out(self) -> bool:
        """The plan cannot see the indices, which may tie one Gaussian element to two scales."""
        try:
            return bool(self.marginal)
        except NotConjugateError:
            return False

    @cached_property
    def marginal(self) -> Marginal:
        """The density of the plan's remainder. Building it reads the rows."""
        apart = self._seconds_apart(POINTS, POINT_COST) if self.enumerated else 0.0
        if self.discrete is not None and self._seconds_together(POINTS) < apart:
            structure, plan = self.discrete.structure, self.discrete.plan
            # Data that are impossible under some setting spoil the statistics of all at once.
            with suppress(*[InvalidInputError] * (apart < np.inf)):
                return BatchedMarginal(structure, plan, self.data, self.settings)
        structure, plan = with_processes(self.structure, self.plan, self.data, self.processes)
        return Marginal(structure, plan, self.data, self.statistics, self.settings)

    @cached_property
    def processes(self) -> dict[str, Process]:
        """The Gaussian processes that the marginal density holds in a dense block."""
        return self._processes_among(set(self.plan.gaussian), self.plan.remainder)

    def _processes_among(self, gaussian: set[str], sampled: Collection[str]) -> dict[str, Process]:
        plan = self.plan
        if plan.closed_form or self.statistics:
            return {}
        factors = {n: f for n, f in self.structure.factors.items() if n not in plan.forward}
        return find_processes(factors, gaussian, sampled, self.data)

    @cached_property
    def matrix_seconds(self) -> float:
        """The estimated time that dense matrices take at one point of the remainder."""
        variables = self.structure.variables
        latent = {name for name in self.plan.remainder if variables[name].support == Space.REAL}
        gaussian = latent.union(self.plan.gaussian)
        processes = (
            self._processes_among(gaussian, self.plan.remainder) if latent else self.processes
        )
        return matrix_seconds(self.structure, self.plan, self.data, processes)

    def dimension(self, names: Collection[str]) -> int:
        """The number of unconstrained coordinates that these variables have."""
        return dimension_of(self.data, names)

    def rows(self, likelihoods: Collection[str]) -> int:
        """The number of values that these likelihoods observe."""
        return sum(self.data.stored(name).size for name in likelihoods)
