"""The routes on which PyMC samples: the whole model, or the model less its conjugate part."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import xarray as xr

from conjugacy.errors import NotConjugateError, TooLargeError
from conjugacy.graph.binding import Binding
from conjugacy.log import log
from conjugacy.model.factors import Space
from conjugacy.routes.accounts import headline, plan_notes
from conjugacy.routes.delivery import deliver
from conjugacy.routes.interface import Account, Declined, Request
from conjugacy.routes.problem import Problem
from conjugacy.routes.reduction import Reduction, reducible_plan
from conjugacy.routes.runs import Run, listed

# Seconds, for nutpie with its caches warm.
START_COST = 1.5
GRADIENT_COST = 5e-6
VALUE_COST = 2e-8  # in a gradient, for each row and each coordinate
MATRIX_GRADIENT = 5  # the time of a gradient through dense matrices, over that of our density
GRADIENTS = 60_000  # for 2,000 effective draws of an easy posterior

MAX_COUPLED = 12  # dimensions in which the reduced model's gradient is worth its differences


def nuts_cost(problem: Problem) -> float:
    """The estimated seconds that `pm.sample` needs for 2,000 effective draws."""
    variables, plan = problem.whole.variables, problem.plan
    size = problem.rows(problem.data.graph.observed) + problem.dimension(variables)
    # Hierarchies have funnels, and discrete variables are moved one at a time in Python.
    hierarchical = any(len(problem.whole.factors[name].unknowns) > 1 for name in variables)
    difficulty = 4 if hierarchical or (plan.integrated and plan.remainder) else 1
    difficulty *= 4 if any(v.support == Space.DISCRETE for v in variables.values()) else 1
    gradient = GRADIENT_COST + VALUE_COST * size + MATRIX_GRADIENT * problem.matrix_seconds
    return START_COST + difficulty * GRADIENTS * gradient


def _leaves_with_point_masses(problem: Problem) -> list[str]:
    """The unknowns on which nothing depends, and whose point masses PyMC's samplers never visit."""
    whole = problem.whole
    parents = {u for name, factor in whole.factors.items() for u in factor.unknowns if u != name}
    return [
        n for n, variable in whole.variables.items() if variable.point_mass and n not in parents
    ]


def sample_whole(model: Any, arguments: dict[str, Any], reason: str) -> Any:
    """Call `pm.sample`, and log why."""
    if not arguments.get("quiet"):
        log.info("conjugacy: sampling with pm.sample, because %s.", reason.rstrip("."))
    result = pm.sample(model=model, **arguments)
    if isinstance(result, xr.DataTree) and "posterior" in result.children:
        result["posterior"].attrs["method"] = WholeModelRoute.method
    return result


@dataclass(frozen=True)
class WholeModelRoute:
    """`pm.sample` takes any model, so this route comes last. It answers or refuses."""

    method: ClassVar[str] = "pm.sample"
    data: Binding
    problem: Problem | None = None
    cost: float = np.inf

    @classmethod
    def propose(cls, problem: Problem) -> Self:
        if problem.statistics or problem.data.replaced:  # which PyMC cannot read
            return cls(problem.data, problem)
        return cls(
            problem.data, problem, np.inf if problem.plan.closed_form else nuts_cost(problem)
        )

    def explain(self) -> Account:
        problem, method = self.problem, self.method
        notes = plan_notes(problem, problem.plan, method, method) if problem else {}
        return Account("", {name: (method, why) for name, (_, why) in notes.items()})

    def sample(self, request: Request) -> xr.DataTree:
        if self.data.replaced or (self.problem and self.problem.statistics):
            raise NotConjugateError(
                f"This model goes to pm.sample ({request.reason}), which takes no data=. "
                "Use pm.set_data."
            )
        if self.problem is not None and (leaves := _leaves_with_point_masses(self.problem)):
            raise NotConjugateError(
                f"This model goes to pm.sample ({request.reason}), which would lose the point mass "
                f"of {leaves[0]!r} and shift its parents. Give its parameters priors that keep "
                "them in range, or add it after sampling and use pm.sample_posterior_predictive."
            )
        if self.problem is not None and not self.problem.enumerated:
            with suppress(NotImplementedError):  # PyMC can compile what the interpreter lacks
                for factor in self.problem.structure.factors.values():
                    factor.validate(self.data)
        return sample_whole(self.data.graph.model, dict(request.pymc_arguments), request.reason)


@dataclass(frozen=True)
class ReducedRoute:
    """PyMC samples the remainder under its marginal density, and the blocks are drawn exactly."""

    method: ClassVar[str] = "reduced model"
    problem: Problem
    reduction: Reduction
    cost: float

    @classmethod
    def propose(cls, problem: Problem) -> Self | Declined:
        # A point mass survives only if its variable is drawn last, whatever that saves.
        needed = any(problem.structure.variables[n].point_mass for n in problem.plan.forward)
        if problem.enumerated or not (problem.plan.integrated or needed):
            return Declined()
        plan = reducible_plan(problem.structure, problem.integrate)
        reduction = Reduction(problem.structure, plan, problem.data, problem.statistics)
        removed, coupled = map(problem.dimension, (plan.integrated, reduction.coupled))
        worthwhile = not coupled or (coupled <= MAX_COUPLED and removed >= 4 * coupled)
        wanted = plan.integrated and (worthwhile or problem.integrate or problem.statistics)
        if not (wanted or needed):
            return Declined()
        # Its gradient calls back into Python, so it saves less than it removes.
        return cls(problem, reduction, 0.9 * nuts_cost(problem))

    def explain(self) -> Account:
        problem, plan = self.problem, self.reduction.plan
        return Account(headline(problem, plan), plan_notes(problem, plan, WholeModelRoute.method))

    def sample(self, request: Request) -> xr.DataTree | Declined:
        reduction, plan = self.reduction, self.reduction.plan
        try:
            model = reduction.build()
        except TooLargeError as error:
            if self.problem.integrate is not None:
                raise
            return Declined(str(error))
        kept = {variable.name for variable in [*model.free_RVs, *model.value_vars]}
        starts = [{n: v for n, v in start.items() if n in kept} for start in request.initvals]
        arguments = {**request.pymc_arguments, "chains": request.chains, "idata_kwargs": None}
        arguments["initvals"] = starts if len(starts) > 1 else next(iter(starts), None) or None
        tree = pm.sample(model=model, **arguments | {"var_names": list(plan.remainder)})
        shape = (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"])
        arrays = {name: tree["posterior"][name].values for name in plan.remainder}
        flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}

        def drawer(index: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
            values = {name: np.moveaxis(array[index], 0, -1) for name, array in flat.items()}
            return reduction.collapsed.draw(values, len(index), rng)

        description = (
            f"sampled {listed(plan.remainder)} with pm.sample on the reduced model, because "
            f"{request.reason}; drew {listed([*plan.integrated, *plan.forward])} exactly"
        )
        stats = {name: array.values for name, array in tree["sample_stats"].items()}
        attrs = {"tuning_steps": tree["posterior"].attrs.get("tuning_steps", 0)}
        return deliver(self, self.problem, request, Run(description, drawer, shape, stats, attrs))


BY_PYMC = (WholeModelRoute.method, ReducedRoute.method)
