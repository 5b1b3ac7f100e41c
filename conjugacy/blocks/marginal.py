"""The marginal posterior of the remainder, as a function of unconstrained vectors."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.errors import ImproperError, InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.remainder import Remainder
from conjugacy.model.plan import Plan
from conjugacy.numerics.resources import thread_map
from conjugacy.sampler.density import is_noise
from conjugacy.sampler.edges import Edges

CHUNK_VALUES = 1_500_000  # a few milliseconds of work, and little memory
NOISY = 25.0  # on a log scale; log Γ of less than this keeps its digits
SATURATED = 30.0  # on a log or logit scale; no model means to put a bound farther out


class Marginal:
    """Sums over `settings` of the enumerated variables, each with its own collapsed model.

    The result includes the transforms' Jacobians, so its integral is the evidence.
    """

    negligible = -np.inf  # a log density that is known to be too low to matter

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
        self.edges: Edges | None = None  # beyond which terms are continued, once they are known

    def set_pilot(self, vector: np.ndarray) -> None:
        """Centre the arithmetic on a point. Needed once, before any evaluation."""
        with np.errstate(all="ignore"):
            for branch in self.branches:
                points = self.remainder.points(vector[None], branch.data)
                branch.set_pilot(points)
            self.remainder.log_density(points)
        self.cost = branch.work + sum(value.size for value in points.memo.values())
        self._chunk = 8 * int(np.clip(CHUNK_VALUES // (8 * max(self.cost, 1)), 1, 1024))

    def terms(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and the rounding error of each term of each setting, (settings × terms, n).

        A setting's first term is its collapsed model, and the others are the remainder's own.
        """
        found = []
        with np.errstate(all="ignore"):
            for branch in self.branches:
                points = self.remainder.points(vectors, branch.data)
                density, error = branch.log_density(points, len(vectors))
                found.append([density, *self.remainder.log_terms(points), error])
        out = np.zeros((2, len(found), len(found[0]) - 1, len(vectors)))
        for position, (*own, error) in enumerate(found):
            out[1, position, 0] = error
            for term, value in enumerate(own):
                out[0, position, term] = value
        values, errors = out.reshape(2, -1, len(vectors))
        return values, errors

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.branches), -1, *values.shape[1:]).sum(1)

    def combine(self, values: np.ndarray) -> np.ndarray:
        """The log density from the values of its `terms`."""
        totals = self._totals(values)
        totals = np.where(np.isfinite(totals), totals, -np.inf)
        return totals[0] if len(totals) == 1 else logsumexp(totals, axis=0)

    def overflows(self, inside: np.ndarray, outside: np.ndarray) -> bool:
        """Whether it is floating point that ends between two vectors, and not the support."""
        if (np.abs(outside[self.remainder.transformed & (inside != outside)]) > SATURATED).any():
            return True
        points = self.remainder.points(inside[None], self.branches[0].data)
        self.branches[0].log_density(points, 1)
        self.remainder.log_terms(points)
        sizes = [np.abs(v[v != 0]) for v in points.memo.values() if v.dtype.kind == "f"]
        return any(((size < 1e-60) | (size > 1e60) & (size < np.inf)).any() for size in sizes)

    def _by_setting(self, vectors: np.ndarray) -> np.ndarray:
        """Log density and rounding error, (2, settings, n)."""
        with np.errstate(all="ignore"):
            terms = self.edges.terms(self, vectors) if self.edges else self.terms(vectors)
            out = np.array([self._totals(part) for part in terms])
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
        """(n, dimension) to (n,). Where rounding is coarse, the lowest value that it allows.

        PyMC's own terms do not report their rounding, so a high value far out is tested for it.
        """
        values = self._lowest(vectors)
        far = (np.abs(vectors[:, self.remainder.transformed]) > NOISY).any(1)
        if len(suspect := np.flatnonzero(far & (values > self.negligible))):
            values[suspect[is_noise(self._lowest, vectors[suspect], values[suspect])]] = -np.inf
        return values

    def _lowest(self, vectors: np.ndarray) -> np.ndarray:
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

    def _nearest(self, vectors: np.ndarray, setting: int) -> Points | None:
        """The points at which a setting's blocks can be computed, if those are not the vectors."""
        if self.edges is None:
            return None
        term = setting * self.edges.bounds.shape[1] // len(self.branches)
        if np.array_equal(nearest := self.edges.nearest(vectors, term), vectors):
            return None
        return self.remainder.points(nearest, self.branches[setting].data)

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
                nearest = self._nearest(vectors[mask], position)
            values = branch.draw({**values, **branch.data.given}, count, rng, nearest)
            if count == len(vectors):
                return values
            for name, value in values.items():
                if name not in drawn:
                    drawn[name] = np.empty((*value.shape[:-1], len(vectors)), value.dtype)
                drawn[name][..., mask] = value
        return drawn
