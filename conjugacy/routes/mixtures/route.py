"""Sample a finite mixture with its labels summed out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import xarray as xr

from conjugacy.graph.labels.mixtures import find_mixtures
from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.routes.collapsed import CollapsedRoute
from conjugacy.routes.delivery import deliver
from conjugacy.routes.interface import Account, Declined, Request
from conjugacy.routes.problem import Problem

if TYPE_CHECKING:
    from conjugacy.routes.mixtures.sampling import MixturePlan


INFLATED_COST = 0.25  # seconds


def _is_only_inflated(mixture: FiniteMixture) -> bool:
    """Whether all components but one are point masses, and no labels are declared."""
    spread = [k for k in range(mixture.count) if mixture.parts[0].point_mass(k) is None]
    return mixture.label is None and len(spread) == 1


@dataclass(frozen=True)
class MixtureRoute:
    """It is preferred wherever it applies, as no other route knows that labels can be permuted.

    A zero-inflated likelihood has nothing to permute, so there it competes by its cost.
    """

    method: ClassVar[str] = "mixture"
    problem: Problem
    plan: "MixturePlan"
    cost: float = 0.0

    @classmethod
    def propose(cls, problem: Problem) -> Self | Declined:
        if (
            problem.integrate is not None
            or len(mixtures := find_mixtures(problem.data, problem.whole)) != 1
        ):
            return Declined()
        from conjugacy.routes.mixtures.sampling import plan_mixture  # loads Numba

        enumerable = bool(problem.enumerated) and not isinstance(
            CollapsedRoute.propose(problem), Declined
        )
        plan = plan_mixture(problem.whole, mixtures[0], enumerable)
        if plan is None:
            return Declined()
        return cls(problem, plan, INFLATED_COST if _is_only_inflated(mixtures[0]) else 0.0)

    def explain(self) -> Account:
        return Account(f"Sampled as a mixture. {self.plan.reason}", self.plan.notes)

    def sample(self, request: Request) -> xr.DataTree | Declined:
        return deliver(self, self.problem, request, self.plan.sample(request, self.problem))
