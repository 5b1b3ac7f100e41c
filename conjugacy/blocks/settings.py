"""One collapsed model for all settings of the discrete variables, which come with the points."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.blocks.conjugate import ConjugateBlock
from conjugacy.blocks.gaussian.dense import DenseBlock, OrthogonalBlock
from conjugacy.blocks.gaussian.sparse import GaussianBlock
from conjugacy.blocks.marginal import CHUNK_VALUES, Marginal
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import Settings
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.remainder import Remainder
from conjugacy.model.plan import Plan
from conjugacy.numerics.resources import thread_map

SETTING_ERROR = 1e-5  # in the log density
MAX_ORTHOGONAL = 200  # columns


class _RemainderAtSetting(Remainder):
    """Its points also hold one `setting`, for callers that know of continuous variables only."""

    setting: dict[str, np.ndarray]

    def points(self, vectors: np.ndarray, data: Binding | None = None) -> Points:
        points = super().points(vectors, data)
        return Points(points.data, {**self.setting, **points.values}, points.memo)


class BatchedMarginal(Marginal):
    """As `Marginal`, for a `plan` whose remainder holds the discrete variables too.

    Every one of its `branches` is the one `collapsed` model.
    """

    def __init__(
        self, structure: Factorization, plan: Plan, data: Binding, settings: Settings
    ) -> None:
        self.structure, self.plan, self.data, self.lattice = structure, plan, data, settings.lattice
        self.collapsed, self.cores, self.edges = Collapsed(structure, plan, data), None, None
        continuous = [name for name in plan.remainder if name not in self.lattice.bounds]
        self.remainder = _RemainderAtSetting(data, continuous, self.collapsed.leftover)
        self._batch = 8
        self._sum_over(settings)

    def _sum_over(self, settings: Settings) -> None:
        self.settings, self.rows = settings, settings.rows  # type: ignore[assignment]
        self.branches = [self.collapsed] * len(settings)
        self.remainder = remainder = copy(self.remainder)
        assert isinstance(remainder, _RemainderAtSetting)
        remainder.setting = self.lattice.unpack(self.rows[-1:])

    def over(self, rows: np.ndarray) -> "BatchedMarginal":
        """The sum over other settings. It shares this one's blocks, and so their pilot."""
        other = copy(self)
        other._sum_over(Settings(self.lattice, rows))
        return other

    def points(self, vectors: np.ndarray, rows: np.ndarray) -> Points:
        """The values at vectors (n, dimension), each with its own setting (n, coordinates)."""
        values = self.remainder.points(vectors).values
        return Points(self.data, {**values, **self.lattice.unpack(rows)})

    def _loses_digits(self, vector: np.ndarray) -> bool:
        """Whether the sparse block's pilot, which suits one setting, is too poor for others."""
        block = self.collapsed.gaussian
        if not isinstance(block, GaussianBlock) or block.columns.size > MAX_ORTHOGONAL:
            return False
        rows = np.random.default_rng(0).choice(self.rows, min(len(self.rows), 32), replace=False)
        points = self.points(np.tile(vector, (len(rows), 1)), rows)
        integral, error = block.log_integral(points, len(rows))
        return not (np.isfinite(integral) & (error < SETTING_ERROR)).all()

    def set_pilot(self, vector: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            self.collapsed.set_pilot(points := self.remainder.points(vector[None]))
            self.remainder.log_density(points)
            if self._loses_digits(vector):
                kinds = (ConjugateBlock, OrthogonalBlock)
                exact = Collapsed(self.structure, self.plan, self.data, None, kinds)
                exact.set_pilot(points)
                self.collapsed.parts = exact.parts  # for the marginals that share it too
        self.cost = self.collapsed.work + sum(value.size for value in points.memo.values())
        # The Gaussian block's work is left out, as it bounds its own memory.
        held = self.cost - (
            block.work if isinstance(block := self.collapsed.gaussian, DenseBlock) else 0
        )
        self._batch = int(np.clip(CHUNK_VALUES // (2 * max(held, 1)), 8, 8192))
        self._chunk = max(1, 4 * self._batch // len(self.rows))

    def _terms_at(self, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each term, and last the first one's rounding error, (terms + 1, n)."""

        def batch(start: int) -> Sequence[np.ndarray]:
            own = rows[start : start + self._batch]
            with np.errstate(all="ignore"):
                points = self.points(vectors[start : start + self._batch], own)
                density, error = self.collapsed.log_density(points, len(own))
                return np.broadcast_arrays(density, *self.remainder.log_terms(points), error)

        return np.hstack(thread_map(batch, range(0, len(rows), self._batch), self.cores))

    def joint(self, vectors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density of each vector with its own setting, and its rounding error; (n,)."""
        *terms, error = self._terms_at(vectors, rows)
        with np.errstate(invalid="ignore"):
            density = np.sum(terms, axis=0) - error
        finite = np.isfinite(density)
        return np.where(finite, density, -np.inf), np.where(finite, error, 0)

    def terms(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = len(vectors)
        found = self._terms_at(np.tile(vectors, (len(self.rows), 1)), self.rows.repeat(count, 0))
        found = found.reshape(len(found), len(self.rows), count).swapaxes(0, 1)
        errors = np.zeros(found[:, 1:].shape)
        errors[:, 0] = found[:, -1]
        return found[:, :-1].reshape(-1, count), errors.reshape(-1, count)

    def choose_settings(self, vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.remainder.dimension:
            return super().choose_settings(vectors, rng)
        return rng.choice(len(self.rows), len(vectors), p=self.setting_probabilities(vectors)[0])

    def draw(
        self, vectors: np.ndarray, chosen: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        rows, nearest = self.rows[chosen], vectors.copy()
        if self.edges is not None:
            for setting in np.unique(chosen):
                term = setting * self.edges.bounds.shape[1] // len(self.rows)
                nearest[chosen == setting] = self.edges.nearest(vectors[chosen == setting], term)
        drawn = []
        for start in range(0, len(rows), self._batch):  # the masks have a value for each data row
            span = slice(start, start + self._batch)
            with np.errstate(all="ignore"):
                values, near = self.points(vectors[span], rows[span]).values, None
                if not np.array_equal(nearest[span], vectors[span]):
                    near = self.points(nearest[span], rows[span])
            drawn.append(self.collapsed.draw(values, len(rows[span]), rng, near))
        return {name: np.concatenate([part[name] for part in drawn], -1) for name in drawn[0]}
