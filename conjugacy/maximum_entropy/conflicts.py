"""Naming the constraints that cannot hold together."""

from collections.abc import Callable, Sequence

import numpy as np

from conjugacy.errors import InfeasibleError
from conjugacy.families.arrays import Array

MAX_NARROWED = 32  # each constraint costs a solve to clear, and longer lists are not read
MAX_LISTED = 12


class ConflictError(InfeasibleError):
    """Infeasible targets. `constraints` holds the positions of those in conflict."""

    def __init__(self, message: str, constraints: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.constraints = tuple(map(int, constraints))


def describe(constraints: Sequence[int], names: Sequence[str], targets: Array) -> str:
    """Write some of the constraints as words for a message, such as "E[x] = 1 and E[y] = 2"."""
    listed = [f"E[{names[i]}] = {targets[i]:.12g}" for i in constraints[:MAX_LISTED]]
    if len(constraints) > MAX_LISTED:
        listed.append(f"{len(constraints) - MAX_LISTED:,} more")
    return " and ".join(filter(None, [", ".join(listed[:-1]), listed[-1]]))


def conflict(
    constraints: Sequence[int], names: Sequence[str], targets: Array, detail: str = ""
) -> ConflictError:
    """Make the error that says that these constraints cannot hold together."""
    together = " together" if len(constraints) > 1 else ""
    wanted = describe(constraints, names, targets)
    return ConflictError(
        f"No distribution on the support has {wanted}{together}{detail}.", constraints
    )


def narrow(suspects: Array, is_infeasible: Callable[[Array], bool]) -> list[int]:
    """From infeasible constraints, likeliest first, a conflict in which each one is needed."""
    count = 2
    while count < len(suspects) and not is_infeasible(suspects[:count]):
        count *= 2
    kept = suspects[:count]
    for suspect in kept[::-1] if len(kept) <= MAX_NARROWED else ():
        others = kept[kept != suspect]
        if len(others) and is_infeasible(others):
            kept = others
    return np.sort(kept).tolist()
