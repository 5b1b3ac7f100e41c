"""Move the parameters of a prior on weights with the weights themselves integrated out.

Given weights of which some are tiny, a concentration can hardly move, and weights that have
underflowed would bias it. Given only the counts of the labels, it has neither trouble.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.labels.values import LIMITS, Values
from conjugacy.model.factors import Space

type Step = Callable[[Values], dict[str, np.ndarray]]


class WeightUpdate:
    """The update of a variable `name` and of its prior's parameters, given the labels' counts."""

    name: str

    def log_marginal(self, values: Values, count: int) -> np.ndarray:
        """The log density of the labels with the variable integrated out, (count,)."""
        raise NotImplementedError

    def __call__(
        self, values: Values, steps: Sequence[Step], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Take the `steps`, which move the parameters by `log_marginal`, and redraw the weights."""
        raise NotImplementedError


@dataclass
class DirichletUpdate(WeightUpdate):
    """`block` integrates the variable out of all the factors that read it."""

    name: str
    block: Collapsed

    def log_marginal(self, values: Values, count: int) -> np.ndarray:
        density, error = self.block.log_density(Points(self.block.data, values), count)
        return np.where(error < 0.1, density, -np.inf)

    def __call__(
        self, values: Values, steps: Sequence[Step], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        for step in steps:
            values = step(values)
        drawn = self.block.draw(values, values[self.name].shape[-1], rng)[self.name]
        return {**values, self.name: drawn.clip(*LIMITS[Space.SIMPLEX])}
