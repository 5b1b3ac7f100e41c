"""Integrate the blocks out, sample the few dimensions that remain, and draw the blocks exactly."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from conjugacy.errors import TooLargeError, UnreliableError
from conjugacy.model.factors import Factor
from conjugacy.routes.accounts import headline, plan_notes
from conjugacy.routes.delivery import deliver
from conjugacy.routes.interface import Account, Declined, Request
from conjugacy.routes.problem import Problem
from conjugacy.routes.progress import progress_bar
from conjugacy.routes.remainder import find_start, sample_marginal
from conjugacy.routes.runs import Run, listed

MAX_SAMPLED_DIMENSION = 40  # the sampler has no gradients, and a curvature costs d² evaluations

# Seconds at each point of the remainder.
ROW_COST = 2.5e-8  # for a row that does not reduce to statistics
INTEGRATED_COST = 3e-8  # for an element of a block
SAMPLED_COST = 3e-7  # for a coordinate of the remainder


def _is_summarised(factor: Factor) -> bool:
    """Whether it depends on the unknowns through their own statistics alone."""
    return factor.pieces is not None and all(atom.variable for atom in factor.atoms)


@dataclass(frozen=True)
class CollapsedRoute:
    """The remainder is sampled by Metropolis steps, and discrete variables are enumerated."""

    method: ClassVar[str] = "collapsed"
    problem: Problem
    cost: float

    @classmethod
    def propose(cls, problem: Problem) -> Self | Declined:
        plan, factors = problem.plan, problem.structure.factors
        if problem.obstacle:
            return Declined(problem.obstacle)
        if atoms := [n for n in plan.remainder if problem.structure.variables[n].point_mass]:
            return Declined(f"{atoms[0]!r} has a point mass, which a density does not show")
        if plan.closed_form:
            return cls(problem, problem.enumeration_seconds(1, 0.0))
        if (dimension := problem.dimension(plan.remainder)) > MAX_SAMPLED_DIMENSION:
            return Declined(f"{dimension:,} dimensions remain, over {MAX_SAMPLED_DIMENSION}")
        unreduced = [n for n in problem.data.graph.observed if not _is_summarised(factors[n])]
        point = ROW_COST * problem.rows(unreduced) + SAMPLED_COST * dimension
        point += INTEGRATED_COST * problem.dimension(plan.integrated) + problem.matrix_seconds
        points = 4000 * (1 + (dimension / 3) ** 1.5)
        return cls(problem, problem.enumeration_seconds(points, point))

    def explain(self) -> Account:
        problem, plan = self.problem, self.problem.plan
        return Account(headline(problem, plan), plan_notes(problem, plan))

    def sample(self, request: Request) -> xr.DataTree | Declined:
        try:
            run = self._run(request)
        except UnreliableError as error:
            return Declined(str(error), error.doubt)
        except TooLargeError as error:
            if self.problem.integrate is not None:
                raise
            return Declined(str(error))
        return deliver(self, self.problem, request, run)

    def _run(self, request: Request) -> Run:
        marginal, plan = self.problem.marginal, self.problem.plan
        marginal.cores, shape = request.cores, (request.chains, request.draws)
        attrs: dict[str, Any] = {}
        doubt = ""
        if plan.remainder:
            with progress_bar("Sampling", shape[0] * shape[1], request.progressbar) as advance:
                sampled = sample_marginal(marginal, shape, request.rng, request.initvals, advance)
            chains, doubt = sampled.chains, sampled.doubt
            moved, shape = chains.points, chains.log_density.shape
            stats = {"marginal_logp": chains.log_density, "accepted": chains.accepted}
            evidence = chains.log_evidence, chains.log_evidence_error
            vectors = moved.reshape(shape[0] * shape[1], -1)
        else:
            vectors, moved, stats = np.empty((shape[0] * shape[1], 0)), None, {}
            find_start(marginal, request.rng)
            evidence = marginal(vectors[:1]).item(), 0.0
        if evidence[0] is not None and not doubt and marginal.structure.unnormalised is None:
            attrs = {"log_evidence": evidence[0], "log_evidence_error": evidence[1]}
        chosen = marginal.choose_settings(vectors, request.rng)

        def drawer(index: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
            return marginal.draw(vectors[index], chosen[index], rng)

        return Run(self._description(), drawer, shape, stats, attrs, moved, doubt)

    def _description(self) -> str:
        plan, enumerated = self.problem.plan, self.problem.enumerated
        exact = [*plan.scales, *plan.integrated, *plan.forward]
        steps = [f"sampled {listed(plan.remainder)} by Metropolis steps"] * bool(plan.remainder)
        steps += [f"enumerated {listed(enumerated)}"] * bool(enumerated)
        if not steps:
            return f"closed form; independent draws of {listed(exact)}"
        return "; ".join(steps + [f"drew {listed(exact)} exactly"] * bool(exact))


class ClosedFormRoute(CollapsedRoute):
    """Nothing remains and nothing is enumerated, so every draw is exact and independent."""

    method = "closed form"

    @classmethod
    def propose(cls, problem: Problem) -> Self | Declined:
        return (
            cls(problem, 0.0) if problem.plan.closed_form and not problem.enumerated else Declined()
        )

    def explain(self) -> Account:
        account = super().explain()
        return Account(f"Closed form. {account.headline}", account.notes)
