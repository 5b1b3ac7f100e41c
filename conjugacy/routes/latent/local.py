"""Sample a model with a scale for each element: shrinkage priors, noise by group, item slopes."""

from dataclasses import dataclass
from typing import ClassVar, Self

import xarray as xr

from conjugacy.algebra.steps import Domain
from conjugacy.errors import NotConjugateError, TooLargeError
from conjugacy.graph.latent.local import find_block, local_candidates
from conjugacy.graph.latent.structure import LatentStructure
from conjugacy.model.roughness import rough_variables
from conjugacy.routes.accounts import DRAWN_LAST
from conjugacy.routes.collapsed import MAX_SAMPLED_DIMENSION
from conjugacy.routes.delivery import deliver
from conjugacy.routes.interface import Account, Declined, Request
from conjugacy.routes.latent.route import is_continuous, rows_cost
from conjugacy.routes.problem import Problem
from conjugacy.routes.runs import listed

MIN_LOCAL = 8  # elements in all; with fewer, moves of the whole remainder serve
START_COST, ELEMENT_COST = 0.05, 1e-3  # seconds


def _needs_search(problem: Problem) -> bool:
    """Whether more than scales may have many modes, in a remainder small enough to be searched."""
    variables, remainder = problem.whole.variables, problem.plan.remainder
    rough = rough_variables(variables, problem.whole.factors).intersection(remainder)
    signed = any(variables[name].domain > Domain.POSITIVE for name in rough)
    return signed and problem.dimension(remainder) <= MAX_SAMPLED_DIMENSION


@dataclass(frozen=True)
class LocalScalesRoute:
    """The `candidates` are updated elementwise. See `conjugacy.latent.local` for the method."""

    method: ClassVar[str] = "local scales"
    problem: Problem
    structure: LatentStructure
    candidates: list[str]
    cost: float

    @classmethod
    def propose(cls, problem: Problem) -> Self | Declined:
        data, plan = problem.data, problem.plan
        if problem.integrate is not None or not is_continuous(problem) or problem.processes:
            return Declined()
        if not local_candidates(data, plan.remainder):
            return Declined()
        try:
            structure = find_block(data, problem.whole, plan)
        except (NotConjugateError, NotImplementedError, TooLargeError):
            return Declined()
        factors, own = problem.whole.factors, structure.plan
        candidates = [
            n for n in local_candidates(data, own.remainder) if not factors[n].unnormalised
        ]
        elements = problem.dimension(candidates)
        if not own.gaussian or elements < MIN_LOCAL or problem.statistics.keys() & structure.rows:
            return Declined()
        if problem.dimension(own.remainder) - elements > MAX_SAMPLED_DIMENSION:
            return Declined()
        if not structure.rows and _needs_search(problem):
            return Declined()
        if isinstance(cost := rows_cost(structure), Declined):
            return cost
        return cls(problem, structure, candidates, START_COST + 2 * cost + ELEMENT_COST * elements)

    def explain(self) -> Account:
        problem, plan, local = self.problem, self.structure.plan, self.candidates
        others = [name for name in plan.remainder if name not in local]
        reasons = {
            ("sampled jointly", "given the scales it is Normal, or nearly so"): plan.gaussian,
            (
                "sampled elementwise",
                "each element has a step of its own, with its effects integrated out",
            ): local,
            ("sampled", "it is a global parameter, with Metropolis steps of its own"): others,
            DRAWN_LAST: plan.forward,
        }
        headline = (
            f"A scale for each element: {listed(local)} ({problem.dimension(local):,} in all). "
            f"Coefficients and effects: {listed(plan.gaussian)} "
            f"({problem.dimension(plan.gaussian):,} in all)."
        )
        headline += f" Global scales and shapes: {listed(others)}." * bool(others)
        return Account(headline, {name: note for note, names in reasons.items() for name in names})

    def sample(self, request: Request) -> xr.DataTree | Declined:
        # These load Numba.
        from conjugacy.latent.local.draws import LocalSampler
        from conjugacy.latent.local.target import LocalTarget
        from conjugacy.routes.latent.run import run_target

        problem = self.problem
        try:
            target = LocalTarget(self.structure, problem.data, problem.statistics, self.candidates)
            if target.processes:
                return Declined("it has both a Gaussian process and a scale for each element")
            if not target.locals or target.globals.dimension > MAX_SAMPLED_DIMENSION:
                tied = set(self.candidates) - set(target.local_names)
                return Declined(f"the elements of {listed(sorted(tied))} cannot be moved apart")
            run = run_target(problem, target, request, LocalSampler)
        except TooLargeError as error:
            return Declined(str(error))
        return run if isinstance(run, Declined) else deliver(self, problem, request, run)
