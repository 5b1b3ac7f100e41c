"""A frozen proposal, and what is known of its fit."""

from dataclasses import dataclass

import numpy as np

from conjugacy.sampler.bumps import Bumps
from conjugacy.sampler.modes import Mode
from conjugacy.sampler.weights import Quality


@dataclass(frozen=True)
class Proposal:
    """A density close to the target, with heavier tails."""

    mixture: Bumps
    quality: Quality
    modes: list[Mode]
    typical: np.ndarray  # (n, d); pilot points resampled by weight, from which chains start

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws (n, d)."""
        return self.mixture.sample(n, rng)

    def logpdf(self, points: np.ndarray) -> np.ndarray:
        """The normalised log density (n,) at points (n, d)."""
        return self.mixture.logpdf(points)

    @property
    def ess_fraction(self) -> float:
        """Effective over actual sample size, were this an importance sampler."""
        return self.quality.ess_fraction

    @property
    def pareto_k(self) -> float:
        """The shape of the weights' upper tail; above 0.7, a few points may carry the mass."""
        return self.quality.pareto_k

    @property
    def reliable(self) -> bool:
        """Whether chains from this proposal are worth running."""
        return self.quality.reliable
