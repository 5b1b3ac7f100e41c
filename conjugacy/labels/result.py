"""What either sampler of a mixture's parameters hands back."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class MixtureDraws:
    """`values` have chains × draws points last. `problem` says why they are not to be trusted."""

    values: dict[str, np.ndarray]
    shape: tuple[int, int]
    method: str
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    moved: np.ndarray | None = None  # (chains, draws, d), if convergence is still to be judged
    log_evidence: tuple[float | None, float | None] = (None, None)  # and its standard error
    problem: str = ""
