"""What a sampler hands back, and whether its chains have converged."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType, log_warnings

from conjugacy.graph.binding import Binding
from conjugacy.numerics.diagnostics import MAX_RHAT, rhat_and_ess
from conjugacy.routes.trees import Drawer

MIN_DRAWS = 100  # a chain, both to judge convergence and as effective draws


@dataclass(frozen=True)
class Run:
    """`moved` (chains, draws, d) is all that a Markov chain moved; the rest is exact given it."""

    description: str
    drawer: Drawer
    shape: tuple[int, int]
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    moved: np.ndarray | None = None
    problem: str = ""  # why the sampler itself does not trust the draws


def listed(names: Collection[str], limit: int = 8) -> str:
    shown = ", ".join(list(names)[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def dimension_of(data: Binding, names: Collection[str]) -> int:
    """The number of unconstrained coordinates."""
    keys = [data.graph.value_variables[name].name for name in names]
    return sum(data.probe.values[key].size for key in keys)


def warn_not_converged(problem: str) -> None:
    """Through PyMC's logger."""
    message = f"The run has not converged: {problem}."
    log_warnings([SamplerWarning(WarningType.CONVERGENCE, message, "warn")])


def convergence_problem(moved: np.ndarray) -> str:
    """What is wrong with draws (chains, draws, d) by PyMC's thresholds, or an empty string."""
    chains, draws, _ = moved.shape
    if draws < MIN_DRAWS:
        return ""
    problems, (rhats, sizes) = [], rhat_and_ess(moved)
    if chains > 1 and (rhat := rhats.max()) > MAX_RHAT:
        problems.append(f"R-hat is {rhat:.3f}, over {MAX_RHAT}: the chains disagree")
    if (ess := sizes.min()) < MIN_DRAWS * chains:
        problems.append(f"the effective sample size is {ess:.0f}, under {MIN_DRAWS} a chain")
    return f"{'; '.join(problems)}. Draw more" if problems else ""
