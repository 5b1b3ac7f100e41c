"""Sample a model whose rows are not Gaussian, in coordinates where its latent block nearly is."""

from dataclasses import dataclass
from typing import ClassVar, Self

import xarray as xr

from conjugacy.errors import NotConjugateError, TooLargeError
from conjugacy.graph.latent.structure import LatentStructure, find_latent
from conjugacy.model.factors import Space
from conjugacy.numerics.formulas.nodes import ordered
from conjugacy.routes.accounts import plan_notes
from conjugacy.routes.collapsed import MAX_SAMPLED_DIMENSION
from conjugacy.routes.delivery import deliver
from conjugacy.routes.interface import Account, Declined, Request
from conjugacy.routes.problem import Problem
from conjugacy.routes.runs import listed

MAX_PREDICTORS = 18  # of one row
FACTORISATIONS = 8000  # in a run

# Seconds.
START_COST = 0.02
ROW_COST = 2e-5  # for a row, or an element of the block, through the whole run
CALLED_ROW_COST = 4e-3  # for a row whose formula calls back into SciPy


def is_continuous(problem: Problem) -> bool:
    """Whether every variable with data below it has a density."""
    return all(
        name in problem.plan.forward or (v.support != Space.DISCRETE and not v.point_mass)
        for name, v in problem.whole.variables.items()
    )


def rows_cost(structure: LatentStructure) -> float | Declined:
    """The seconds that the rows which are not Gaussian take, unless they are too intricate."""
    cost = 0.0
    for name, density in structure.rows.items():
        for part in density.parts:
            operations = [each.operation for each in ordered([part.formula])]
            if (count := operations.count("unknown")) > MAX_PREDICTORS:
                return Declined(
                    f"each row of {name!r} has {count} predictors, over {MAX_PREDICTORS}"
                )
            cost += part.rows * (CALLED_ROW_COST if "call" in operations else ROW_COST)
    return cost


@dataclass(frozen=True)
class LatentRoute:
    """Generalised linear and multilevel models. See `conjugacy.latent` for the method."""

    method: ClassVar[str] = "latent Gaussian"
    problem: Problem
    structure: LatentStructure
    cost: float

    @classmethod
    def propose(cls, problem: Problem) -> Self | Declined:
        if (
            problem.integrate is not None
            or not is_continuous(problem)
            or not problem.plan.remainder
        ):
            return Declined()
        try:
            structure = find_latent(problem.data, problem.whole, problem.plan.forward)
        except (NotConjugateError, NotImplementedError, TooLargeError) as error:
            return Declined(str(error).rstrip("."))
        if structure is None or not problem.statistics.keys().isdisjoint(structure.rows):
            return Declined()
        if (dimension := problem.dimension(structure.plan.remainder)) > MAX_SAMPLED_DIMENSION:
            return Declined(f"{dimension:,} scales and shapes remain, over {MAX_SAMPLED_DIMENSION}")
        cost = START_COST + ROW_COST * problem.dimension(structure.plan.gaussian)
        cost += FACTORISATIONS * problem.matrix_seconds
        if isinstance(rows := rows_cost(structure), Declined):
            return rows
        return cls(problem, structure, (cost + rows) * (1 + (dimension / 6) ** 2))

    def _rows(self) -> str:
        factors = self.problem.whole.factors
        observed = [name for name in self.structure.rows if factors[name].observed]
        return listed([f"{factors[n].distribution} {n!r}" for n in observed or self.structure.rows])

    def explain(self) -> Account:
        problem, plan = self.problem, self.structure.plan
        notes = plan_notes(problem, plan)
        why = "it is a coefficient or an effect; these move together, guided by a fitted Normal"
        notes |= dict.fromkeys(plan.gaussian, ("sampled jointly", why))
        why = "it is not a linear coefficient, so it has Metropolis steps of its own"
        notes |= dict.fromkeys(plan.remainder, ("sampled", why))
        size = problem.dimension(plan.gaussian)
        headline = (
            f"Sampled about a fitted Normal, with no approximation. Not Gaussian: {self._rows()}. "
            f"Coefficients and effects: {listed(plan.gaussian)} ({size:,} in all)."
        )
        scales = f" Other parameters: {listed(plan.remainder)}." * bool(plan.remainder)
        return Account(headline + scales, notes)

    def sample(self, request: Request) -> xr.DataTree | Declined:
        from conjugacy.routes.latent.run import run_latent  # loads Numba

        try:
            run = run_latent(self.problem, self.structure, request)
        except TooLargeError as error:
            return Declined(str(error))
        return run if isinstance(run, Declined) else deliver(self, self.problem, request, run)
