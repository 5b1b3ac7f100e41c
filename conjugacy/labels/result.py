"""What either sampler of a mixture's parameters hands back."""

from dataclasses import dataclass, field

import numpy as np

MISSING_MODES = (
    "the best modes were each reached from very few starts, so others may have been missed. Try "
    "fewer components, firmer priors, or initvals near the clusters that you expect"
)


@dataclass(frozen=True)
class MixtureDraws:
    """Draws of the parameters, whose `values` have the chains × draws points as their last axis.

    `problem` says why the draws are not to be trusted, if they are not.
    """

    values: dict[str, np.ndarray]
    shape: tuple[int, int]
    method: str
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    moved: np.ndarray | None = None  # (chains, draws, d), if convergence is still to be judged
    log_evidence: tuple[float | None, float | None] = (None, None)  # and its standard error
    problem: str = ""
