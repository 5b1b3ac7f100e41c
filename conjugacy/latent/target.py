"""The posterior density of the remainder and the latent block, for a bundle of walkers at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.blocks.collapsed import Collapsed, summable
from conjugacy.blocks.conjugate import ConjugateBlock
from conjugacy.blocks.gaussian.least_squares import BlockSolution
from conjugacy.blocks.gaussian.rows import BlockColumns, ResidualRows
from conjugacy.blocks.interface import Terms
from conjugacy.graph.binding import Binding
from conjugacy.graph.latent.processes import with_latent_processes
from conjugacy.graph.latent.structure import LatentStructure
from conjugacy.graph.remainder import Remainder
from conjugacy.latent import kernels
from conjugacy.latent.design import Design, Features, expand_predictors, lay_out
from conjugacy.latent.processes import LatentProcesses, Roots
from conjugacy.latent.rows import Rows, unknowns_of
from conjugacy.latent.surrogate import Surrogate
from conjugacy.model.plan import PlannedBlock
from conjugacy.numerics.formulas import algebra
from conjugacy.numerics.formulas.nodes import Source, unknown
from conjugacy.numerics.heap import aligned_empty
from conjugacy.numerics.lane_cholesky import Factors
from conjugacy.numerics.lanes import LANES

_RESIDUAL = unknown(None, Source.LATENT)
_GAUSSIAN = algebra.multiply(-0.5, _RESIDUAL, _RESIDUAL)


@dataclass(frozen=True)
class _Held:
    """Takes the Gaussian terms out of the collapsed model, and leaves the block to be sampled."""

    terms: Terms
    work = 0

    @classmethod
    def take(cls, planned: PlannedBlock, terms: Terms) -> Self:
        held, terms.quadratics = cls(replace(terms)), []
        return held

    def set_pilot(self, points: Points) -> None:
        """There is no arithmetic to centre."""

    def log_integral(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(count), np.zeros(count)

    def draw(self, points: Points, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {}


@dataclass(frozen=True)
class Given:
    """What the remainder contributes at each of several points.

    `log_density` (count,) has every term that the block does not enter, and `multipliers` are
    (multipliers, count). With Gaussian processes, the remainder's vectors follow the multipliers,
    and `roots` keeps the covariances' Cholesky factors once they have been needed.
    """

    log_density: np.ndarray
    multipliers: np.ndarray
    roots: Roots = field(default_factory=dict)

    def __getitem__(self, points: slice | np.ndarray) -> "Given":
        return Given(self.log_density[points].copy(), self.multipliers[:, points].copy(order="C"))


class Target:
    """Coordinates of the block are arrays (size, LANES). `values` are the surrogate's terms."""

    def __init__(
        self, structure: LatentStructure, data: Binding, statistics: Mapping[str, FactorStatistics]
    ) -> None:
        structure, processes = with_latent_processes(structure, data, statistics)
        self.structure, self.data = structure, data
        self.collapsed = Collapsed(
            structure.rest, structure.plan, data, statistics, (ConjugateBlock, _Held)
        )
        self.remainder = Remainder(data, structure.plan.remainder, self.collapsed.leftover)
        held = next(part for part in self.collapsed.parts if isinstance(part, _Held))
        parts = [part for density in structure.rows.values() for part in density.parts]
        unknowns = [unknowns_of(part.formula) for part in parts]
        predictors = [each.detail for own in unknowns for each in own]
        table, plan = self.collapsed.table, structure.plan
        forms = expand_predictors(table, predictors, summable(structure.rest, plan))
        self.columns = BlockColumns.of(plan.gaussian, held.terms)
        gaussian = ResidualRows.of(table, self.columns, held.terms.quadratics, whiten=True)
        features, residuals, designs = lay_out(table, self.columns, gaussian, forms)
        remaining = iter(designs)
        kinds = [
            Rows(part.formula, own, [next(remaining) for _ in own], part.rows, part.standard)
            for part, own in zip(parts, unknowns, strict=True)
        ]
        self._adopt(features, residuals, [kind.merged(len(features.column)) for kind in kinds])
        self.constant = sum(density.constant for density in structure.rows.values())
        self.values, self.conditioned = np.empty(0), False
        self.processes = None
        if processes:  # their coordinates must not be mixed with others by `condition`
            self.processes = LatentProcesses(
                processes, self.columns, self.surrogate, self.remainder
            )
            self.conditioned = True
        self.walls: np.ndarray | None = None  # (2, d); past them the density is rounding noise

    def _adopt(self, features: Features, residuals: Design, kinds: list[Rows]) -> None:
        self.kinds, self.gaussian = (
            kinds,
            Rows(_GAUSSIAN, [_RESIDUAL], [residuals], len(residuals.dense)),
        )
        self.surrogate = Surrogate(features, residuals, [kind.designs for kind in kinds])
        self.features, self.size = self.surrogate.features, features.size

    def condition(self, given: Given) -> None:
        """Change to coordinates in which nearly collinear columns keep their digits.

        Raises ImproperError if the columns are collinear, and no prior tells them apart.
        """
        features, self.conditioned = self.features, True
        entries = (
            given.multipliers[features.multiplier, 0],
            (np.arange(len(features.column)), features.column),
        )
        spread = sparse.csr_array(entries, (len(features.column), self.size + 1))
        designs = [d for kind in (self.gaussian, *self.kinds) for d in kind.designs[: kind.latent]]
        rows = [d.sparse @ spread + sparse.csr_array(d.dense) @ spread[d.ids] for d in designs]
        identity = sparse.eye_array(self.size, format="csc")
        solution = BlockSolution.of(sparse.vstack(rows, format="csr"), identity, _Coordinates(self))  # type: ignore[arg-type]
        features, change = features.rebased(solution.basis, solution.log_volume)
        kinds = [
            replace(k, designs=[d.substituted(change).sorted_by_density() for d in k.designs])
            for k in self.kinds
        ]
        self._adopt(
            features, self.gaussian.designs[0].substituted(change).sorted_by_density(), kinds
        )

    @property
    def work(self) -> float:
        """Roughly the arithmetic operations of one point's density and gradient."""
        solves = 6 * len(self.surrogate.pattern.fill.rows) + 40 * self.size
        dense = self.processes.work if self.processes else 0.0
        return sum(kind.work for kind in self.kinds) + solves + dense

    def multipliers(self, points: Points, count: int) -> np.ndarray:
        """What the walkers keep of the remainder's values, (multipliers, count)."""
        return self.features.multipliers(points, count)

    def given(self, vectors: np.ndarray) -> Given:
        """Evaluate the remainder at unconstrained vectors (count, dimension)."""
        count, points = len(vectors), self.remainder.points(vectors)
        density, error = self.collapsed.log_density(points, count)
        density = density - error + self.remainder.log_density(points)
        if self.walls is not None:
            density[((vectors < self.walls[0]) | (vectors > self.walls[1])).any(1)] = -np.inf
        multipliers = self.multipliers(points, count)
        multipliers = np.vstack([multipliers, vectors.T]) if self.processes else multipliers
        return Given(density + self.constant + self.features.log_volume, multipliers)

    def _roots(self, given: Given) -> Roots:
        if self.processes and not given.roots:
            vectors = given.multipliers[-self.remainder.dimension :].T
            given.roots.update(self.processes.roots(vectors))
        return given.roots

    def factorise(self, given: Given, keep: bool = True) -> Factors:
        if self.processes:
            dense = self.processes.factorise(self.values, given.multipliers, self._roots(given))
            return cast(Factors, dense)
        return self.surrogate.pattern.factorise(self.values, given.multipliers, keep)

    def log_surrogate(self, vectors: np.ndarray) -> np.ndarray:
        """The surrogate's marginal density of the remainder, (count,), up to a constant."""
        factors = self.factorise(given := self.given(vectors), keep=False)
        density = given.log_density - 0.5 * (factors.log_det + factors.squares)
        return np.where(factors.cancellation < 1e14, density, -np.inf)

    def _expand(self, coordinates: np.ndarray, given: Given) -> np.ndarray:
        if self.processes:
            coordinates = self.processes.seen(coordinates, self._roots(given))
        features, out = self.features, aligned_empty(len(self.features.column), LANES)
        return kernels.expand(
            coordinates, given.multipliers, features.column, features.multiplier, out
        )

    def log_rows(self, coordinates: np.ndarray, given: Given, gaussian: bool = True) -> np.ndarray:
        """The log density (LANES,) of the terms that the block enters."""
        values, total = self._expand(coordinates, given), np.zeros(LANES)
        for kind in [self.gaussian] * gaussian + self.kinds:
            kind.add_to(values, total, None)
        return total + (self.processes.log_prior(coordinates) if self.processes and gaussian else 0)

    def gradient(
        self, coordinates: np.ndarray, given: Given, total: np.ndarray | None = None
    ) -> np.ndarray:
        """The gradient of `log_rows`, whose value is added to `total` if there is one."""
        features, values = self.features, self._expand(coordinates, given)
        slopes, out = aligned_empty(*values.shape), aligned_empty(self.size, LANES)
        slopes.fill(0)
        for kind in (self.gaussian, *self.kinds):
            kind.add_to(values, total, slopes)
        gradient = kernels.contract(
            slopes, given.multipliers, features.column, features.multiplier, out
        )
        if self.processes is None:
            return gradient
        if total is not None:
            total += self.processes.log_prior(coordinates)
        return self.processes.gradient(coordinates, self._roots(given), gradient)

    def moments(self, coordinates: np.ndarray, given: Given) -> list[np.ndarray]:
        """For each kind of rows, the means over these lanes from which its sites are made."""
        values = self._expand(coordinates, given)
        return [kind.moments(values) for kind in self.kinds]

    def set_sites(self, batches: Sequence[Sequence[np.ndarray]]) -> None:
        """Make the surrogate from the `moments` of one or more bundles."""
        pooled = [
            own[0] if len(own) == 1 else np.mean(own, axis=0) for own in zip(*batches, strict=True)
        ]
        self.values = self.surrogate.values(
            [k.sites(m) for k, m in zip(self.kinds, pooled, strict=True)]
        )

    def variables(self, vectors: np.ndarray, elements: np.ndarray) -> dict[str, np.ndarray]:
        """The values of the remainder's and the block's variables, with points last."""
        values = {**self.remainder.points(vectors).values, **self.columns.unpack(elements)}
        return self.processes.restore(vectors, values) if self.processes else values


def heights(given: Given, factors: Factors, log_rows: np.ndarray) -> np.ndarray:
    """The log density in (θ, u), whose integral is the evidence. It is never NaN."""
    total = given.log_density + log_rows - 0.5 * factors.log_det
    return np.where(np.isfinite(total), total, -np.inf)


class _Coordinates:
    """The block's coordinates, named as the elements that they move most."""

    log_volume = 0.0

    def __init__(self, target: Target) -> None:
        self.size, self._target = target.size, target

    def label(self, coordinate: int) -> str:
        moved = self._target.features.basis[:, [coordinate]]
        return self._target.columns.label(int(abs(moved).argmax()))
