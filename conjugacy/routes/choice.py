"""The one decision on how a model is sampled, which `sample`, `explain` and `check` all read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.routes.collapsed import ClosedFormRoute, CollapsedRoute
from conjugacy.routes.gibbs import GibbsRoute
from conjugacy.routes.interface import Declined, Route
from conjugacy.routes.latent.local import LocalScalesRoute
from conjugacy.routes.latent.route import LatentRoute
from conjugacy.routes.mixtures.route import MixtureRoute
from conjugacy.routes.nuts import ReducedRoute, WholeModelRoute
from conjugacy.routes.problem import Problem

# A route that proposes a cost of zero cannot be beaten, so those after it are not asked.
ROUTES: tuple[type[Route], ...] = (
    ClosedFormRoute,
    MixtureRoute,
    LatentRoute,
    LocalScalesRoute,
    CollapsedRoute,
    GibbsRoute,
    ReducedRoute,
)


@dataclass(frozen=True)
class Decision:
    """The routes to try, cheapest first. The last is PyMC's own sampler on the whole model.

    `problem` is None if the model's graph could not be read. `reason` says why none of the
    built-in samplers comes first, if none does.
    """

    problem: Problem | None
    routes: tuple[Route, ...]
    reason: str = ""


def decide(
    data: Binding,
    statistics: Mapping[str, FactorStatistics] | None = None,
    integrate: Collection[str] | None = None,
) -> Decision:
    """Ask each route for its cost."""
    free = data.graph.free
    if unknown := [name for name in integrate or () if name not in free]:
        raise InvalidInputError(f"integrate has {unknown}; the free variables are {list(free)}.")
    try:
        problem = Problem.of(data, statistics, integrate)
    except (NotConjugateError, NotImplementedError) as error:
        if integrate:
            raise
        return Decision(None, (WholeModelRoute(data),), str(error).rstrip("."))
    whole = WholeModelRoute.propose(problem)
    if integrate is not None and not integrate:
        return Decision(problem, (whole,), "integrate is empty")
    offers, reasons = [], []
    for kind in ROUTES:
        offer = kind.propose(problem)
        if isinstance(offer, Declined):
            reasons.append(offer.reason)
        elif offer.cost > whole.cost and not integrate:
            reasons.append(f"NUTS should be quicker than the {kind.method} method here")
        else:
            offers.append(offer)
            if offer.cost == 0:
                break
    offers.sort(key=lambda offer: offer.cost)
    reason = next(filter(None, reasons), "NUTS should be quicker than the built-in sampler here")
    return Decision(problem, (*offers, whole), reason)
