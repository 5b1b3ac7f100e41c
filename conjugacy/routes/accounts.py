"""A plan in the user's words: a headline, and how each variable is solved."""

from collections.abc import Mapping

from conjugacy.graph.discrete import Bounds
from conjugacy.model.plan import Plan
from conjugacy.routes.problem import Problem
from conjugacy.routes.remedies import remedy_for
from conjugacy.routes.runs import listed

DRAWN_LAST = "drawn last", "no data depend on it, so it is drawn from its prior, given its parents"


def headline(problem: Problem, plan: Plan) -> str:
    """Name the blocks, the enumerated variables and the remainder, with their sizes."""

    def sized(title: str, names: list[str] | tuple[str, ...]) -> list[str]:
        size = problem.dimension(names)
        return [f"{title}: {listed(names)} ({size:,} dimension{'s' * (size != 1)})."] * bool(names)

    parts = sized("Gaussian block", plan.gaussian)
    parts += sized("Conjugate", [*plan.scales, *plan.conjugate])
    parts += [f"Enumerated: {listed(problem.enumerated)}."] * bool(problem.enumerated)
    return " ".join(parts + sized("Remaining, to be sampled", plan.remainder))


def plan_notes(
    problem: Problem, plan: Plan, sampled: str = "sampled", integrated: str = "integrated out"
) -> dict[str, tuple[str, str]]:
    """For each free variable, how it is solved and why."""
    conditions = [*plan.remainder, *problem.enumerated]
    given = f" given {listed(conditions, 4)}" if conditions else ""
    notes = {name: (sampled, _why_sampled(problem, plan, name)) for name in plan.remainder}
    for block in plan.blocks:
        notes |= dict.fromkeys(block.names, (integrated, f"{block.description}{given}"))
    return notes | _enumeration_notes(problem.enumerated) | dict.fromkeys(plan.forward, DRAWN_LAST)


def _enumeration_notes(enumerated: Mapping[str, Bounds]) -> dict[str, tuple[str, str]]:
    return {
        name: ("enumerated", f"each of its values, from {low.min()} to {high.max()}, is weighed")
        for name, (low, high) in enumerated.items()
    }


def _why_sampled(problem: Problem, plan: Plan, name: str) -> str:
    why = plan.obstacles[name]
    if family := plan.conditionals.get(name):
        return f"{why} (given all the other variables, it is {family})"
    remedy = remedy_for(name, problem.structure)
    return f"{why}; {remedy}" if remedy else why
