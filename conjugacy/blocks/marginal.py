"""The marginal posterior of the remainder, as a function of unconstrained vectors."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.errors import ImproperError, InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.remainder import Remainder
from conjugacy.model.plan import Plan
from conjugacy.numerics.resources import thread_map

CHUNK_VALUES = 1_500_000  # a few milliseconds of work, and little memory


class Marginal:
    """Sums over `settings` of the enumerated variables, each with its own collapsed model.

    The result includes the transforms' Jacobians, so its integral is the evidence.
    """

    def __init__(
        self,
        structure: Factorization,
        plan: Plan,
        data: Binding,
        statistics: Mapping[str, FactorStatistics] | None = None,
        settings: Sequence[Mapping[str, np.ndarray]] = ({},),
        cores: int | None = None,
    ) -> None:
        self.structure, self.plan, self.data = structure, plan, data
        self.cores = cores
        self.settings: list[Mapping[str, np.ndarray]] = []
        self.branches: list[Collapsed] = []
        for position, setting in enumerate(settings, 1):
            try:
                branch = Collapsed(
                    structure, plan, data.derive(given=setting) if setting else data, statistics
                )
            except InvalidInputError as error:  # the data may be impossible under this setting only
                if isinstance(error, ImproperError) or (
                    position == len(settings) and not self.branches
                ):
                    raise
                continue
            if setting and not self.branches:  # most factors are the same at every setting
                statistics = {
                    name: found
                    for name, found in branch.statistics.items()
                    if setting.keys().isdisjoint({name, *data.graph.parents(name)})
                }
            if setting:  # or memory would grow as settings times rows
                branch.data.forget()
            self.branches.append(branch)
            self.settings.append(setting)
        self.remainder = Remainder(data, plan.remainder, self.branches[0].leftover)
        self._chunk = 8

    def set_pilot(self, vector: np.ndarray) -> None:
        """Centre the arithmetic on a point. Needed once, before any evaluation."""
        with np.errstate(all="ignore"):
            for branch in self.branches:
                points = self.remainder.points(vector[None], branch.data)
                branch.set_pilot(points)
            self.remainder.log_density(points)
        self.cost = branch.work + sum(value.size for value in points.memo.values())
        self._chunk = 8 * int(np.clip(CHUNK_VALUES // (8 * max(self.cost, 1)), 1, 1024))

    def _by_setting(self, vectors: np.ndarray) -> np.ndarray:
        """Log density and rounding error, (2, settings, n)."""
        out = np.empty((2, len(self.branches), len(vectors)))
        with np.errstate(all="ignore"):
            for position, branch in enumerate(self.branches):
                points = self.remainder.points(vectors, branch.data)
                density, error = branch.log_density(points, len(vectors))
                out[:, position] = density + self.remainder.log_density(points), error
        return np.where(np.isfinite(out).all(0), out, np.array([-np.inf, 0])[:, None, None])

    @cached_property
    def _without_remainder(self) -> np.ndarray:
        return self._by_setting(np.empty((1, 0)))

    def _evaluate(self, vectors: np.ndarray) -> np.ndarray:
        if not self.remainder.dimension:
            return np.repeat(self._without_remainder, len(vectors), axis=-1)
        pieces = -(-len(vectors) // self._chunk)
        chunks = np.array_split(vectors, pieces + pieces % 2 if pieces > 1 else 1)
        return np.concatenate(thread_map(self._by_setting, chunks, self.cores), axis=-1)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """(n, dimension) to (n,). Where rounding is coarse, the lowest value that it allows."""
        density, error = self._evaluate(vectors)
        return density[0] - error[0] if len(density) == 1 else logsumexp(density - error, axis=0)

    def rounding_error(self, vectors: np.ndarray) -> float:
        return float(self._evaluate(vectors)[1].max())

    def setting_probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """(n, settings)."""
        if not self.remainder.dimension:
            vectors = vectors[:1]
        return softmax(self._evaluate(vectors)[0], axis=0).T

    def choose_settings(self, vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if len(self.branches) == 1:
            return np.zeros(len(vectors), int)
        cumulative = self.setting_probabilities(vectors).cumsum(1)
        return (cumulative < rng.random((len(vectors), 1)) * cumulative[:, -1:]).sum(1)

    def draw(
        self, vectors: np.ndarray, chosen: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Every free variable, with points last, at each vector and its chosen setting."""
        drawn: dict[str, Any] = {}
        for position in np.unique(chosen):
            branch, mask = self.branches[position], chosen == position
            count = int(mask.sum())
            with np.errstate(all="ignore"):
                values = self.remainder.points(vectors[mask], branch.data).values
            values = branch.draw({**values, **branch.data.given}, count, rng)
            if count == len(vectors):
                return values
            for name, value in values.items():
                if name not in drawn:
                    drawn[name] = np.empty((*value.shape[:-1], len(vectors)), value.dtype)
                drawn[name][..., mask] = value
        return drawn
