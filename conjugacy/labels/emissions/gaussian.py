"""Normal, LogNormal and MvNormal components.

Given the labels, a component's rows enter as their mean and as a few residuals that have their
scatter. The components share one leading axis, so a sweep's overhead does not grow with them.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from conjugacy import mixtures as passes
from conjugacy.algebra.expressions import Expression, Known, Points, move
from conjugacy.algebra.forms import times
from conjugacy.algebra.steps import Domain
from conjugacy.graph.covariances import SplitCovariance, split_covariance
from conjugacy.graph.labels.structure import FiniteMixture, Part
from conjugacy.labels.emissions.base import FusedEmissions
from conjugacy.labels.terms import Reduced, Terms, factor_of, statistic
from conjugacy.labels.values import SIZES, Values
from conjugacy.mixtures.components import factors_of_cholesky, factors_of_precisions
from conjugacy.model import densities
from conjugacy.model.factors import Piece, Precision
from conjugacy.numerics import matrices

ZERO = Known(lambda _: np.zeros(1), 0.0)
_MEANS, _RESIDUALS = "<means>", "<residuals>"  # (K, columns), and (copies, K, columns)


def _row_shape(mixture: FiniteMixture, part: Part) -> tuple[int, ...] | None:
    """The shape of one row, with 1 for the rows' axes, if all rows have the same Gaussians."""
    data, families = mixture.data, set(part.families)
    if len(families) > 1 or not families <= {"Normal", "LogNormal", "MvNormal"}:
        return None
    axes, values, vector = part.row_axes(mixture.rows), part.values(data), families == {"MvNormal"}
    if axes is None or values.shape[: values.ndim - vector] != part.owner.shape:
        return None
    shape = (*[1] * axes, *values.shape[axes:])
    if vector and (len(mixture.parts) > 1 or prod(shape[:-1]) > 1):
        return None
    for k in range(mixture.count):
        mean, spread = (data.evaluate(v, data.probe).shape[:-1] for v in part.parameters(k))
        if np.broadcast_shapes(shape, mean, spread[: len(spread) - vector]) != shape:
            return None
    return shape


def _stack(parts: Sequence[Expression], batch: tuple[int, ...], core: int = 0) -> Expression:
    """One expression with a leading axis of the parts, each broadcast to `batch` and its core."""

    def arrange(_: object, *arrays: np.ndarray) -> np.ndarray:
        ending = np.broadcast_shapes(*(array.shape[array.ndim - core - 1 :] for array in arrays))
        return np.stack([np.broadcast_to(array, (*batch, *ending)) for array in arrays])

    return move(arrange, parts)


@dataclass(frozen=True)
class _Batch:
    """The `members` among one observed variable's components, along a leading axis.

    `spread` is the standard deviation or, where there is a `covariance`, the scalar that
    multiplies it. `shape` is that of a row, whose values are `columns` of the table.
    """

    members: list[int]
    columns: slice
    shape: tuple[int, ...]
    mean: Expression
    spread: Expression
    covariance: SplitCovariance | None = None

    def piece(self, value: Expression, mean: Expression) -> Piece:
        if (cov := self.covariance) is None:
            piece = densities.normal(value, mean, self.spread)
        else:
            options = {"matrix": cov.matrix, "inverted": cov.inverted, "choose": cov.choose}
            piece = densities.mv_normal(value, mean, self.spread, **options)
        assert piece is not None
        return piece

    def own(self, array: Expression) -> Expression:
        """This batch's part of (..., K, columns), in the shape of its means."""

        def arrange(_: object, x: np.ndarray) -> np.ndarray:
            part = x[..., self.members, self.columns, :]
            return part.reshape(*part.shape[:-2], *self.shape, -1)

        return move(arrange, [array])


def _batches(part: Part, columns: slice, shape: tuple[int, ...]) -> list[_Batch]:
    """All components in one batch, but for those whose matrices are separate unknowns."""
    links, count = part.links, len(part.components)
    means, spreads = zip(*map(part.parameters, range(count)), strict=True)
    if part.families[0] != "MvNormal":
        mean, sigma = (_stack([*map(links, each)], shape) for each in (means, spreads))
        return [_Batch([*range(count)], columns, shape, mean, sigma)]
    covariances, sharing = [split_covariance(links, v) for v in spreads], defaultdict(list)
    for k, cov in enumerate(covariances):
        sharing[cov.matrix if cov.matrix.unknowns else None, cov.inverted].append(k)

    def batch(members: list[int]) -> _Batch:
        own = [covariances[k] for k in members]
        if own[0].matrix.unknowns:
            joint = replace(
                own[0], choose=lambda m: _stack([c.choose(m) for c in own], shape[:-1], 2)
            )
        else:
            known = _stack([c.choose(c.matrix) for c in own], shape[:-1], 2)
            joint = SplitCovariance(known, own[0].inverted)
        mean = _stack([links(means[k]) for k in members], shape)
        scale = _stack([c.batch_scale for c in own], shape[:-1])
        return _Batch(members, columns, shape, mean, scale, joint)

    return [batch(members) for members in sharing.values()]


class GaussianEmissions(FusedEmissions):
    """The table holds the rows' values, or their logarithms under a LogNormal."""

    @classmethod
    def of(cls, mixture: FiniteMixture) -> Self | None:
        """None unless every component is Gaussian, with the same parameters for every row."""
        shapes = [_row_shape(mixture, part) for part in mixture.parts]
        found = [shape for shape in shapes if shape is not None]
        return cls(mixture, found) if len(found) == len(shapes) else None

    def __init__(self, mixture: FiniteMixture, shapes: list[tuple[int, ...]]) -> None:
        columns, jacobians, start = [], np.zeros(mixture.rows), 0
        self._batches: list[_Batch] = []
        for part, shape in zip(mixture.parts, shapes, strict=True):
            part.validate(mixture.data)
            values = part.values(mixture.data).reshape(mixture.rows, -1).astype(float)
            if part.families[0] == "LogNormal":
                values = np.log(values)
                jacobians -= values.sum(1)
            columns.append(values)
            self._batches += _batches(part, slice(start, start := start + prod(shape)), shape)
        super().__init__(mixture, np.column_stack(columns))
        self.row_constants, self.constant = jacobians, jacobians.sum()
        self.scatter = "diagonal" if self._batches[0].covariance is None else "full"

    @cached_property
    def _parameters(self) -> Terms:
        """The means and then the spreads, each as (K, columns)."""
        size, expressions, shapes, places = self.rows.columns, [], [], []
        for batch in self._batches:
            vector = batch.covariance is not None
            expressions += [
                batch.mean,
                densities.pick(batch.spread, None) if vector else batch.spread,
            ]
            shapes += [(len(batch.members), *batch.shape)] * 2
            own = np.add.outer(np.multiply(batch.members, size), np.arange(size)[batch.columns])
            places += [own.ravel(), own.ravel() + self.mixture.count * size]
        terms = Terms(self.data, expressions, shapes)
        return terms.with_matrix(terms.matrix[np.argsort(np.concatenate(places))])

    @cached_property
    def _matrix_numbers(self) -> list[np.ndarray]:
        """For each batch, which of its matrices each member uses."""
        covariances = [batch.covariance for batch in self._batches if batch.covariance]
        return [Precision(c.matrix, c.choose).index(self.data).ravel() for c in covariances]  # type: ignore[arg-type]

    def _roots(self, points: Points, count: int) -> np.ndarray:
        """Triangular roots of the precisions before their scales, (count, K, columns, columns)."""
        size = self.rows.columns
        roots = np.empty((count, self.mixture.count, size, size))
        for batch, numbers in zip(self._batches, self._matrix_numbers, strict=True):
            assert batch.covariance is not None
            values = points(batch.covariance.matrix)
            values = values.reshape(-1, size, size, values.shape[-1]).transpose(3, 0, 1, 2)
            if batch.covariance.inverted:
                found = factors_of_precisions(values)
            else:
                found = factors_of_cholesky(matrices.cholesky(values))
            roots[:, batch.members] = found[:, numbers]
        return roots

    def components(self, points: Points, log_weights: np.ndarray) -> passes.Components:
        count, size = log_weights.shape
        parameters = self._parameters(points, count).reshape(2, size, -1, count)
        means, spreads = parameters.transpose(0, 3, 1, 2)
        if self.scatter == "diagonal":
            return passes.Components.diagonal(log_weights, means, spreads)
        roots = self._roots(points, count) / np.sqrt(spreads)[..., None]
        return passes.Components.full(log_weights, means, factors=roots)

    def factors(self) -> list[Reduced]:
        data, shape = self.data, (self.mixture.count, self.rows.columns)
        copies = shape[1] if self.scatter == "full" else 1
        sizes = statistic(data, SIZES, shape[:1], Domain.POSITIVE)
        means = statistic(data, _MEANS, shape, Domain.REAL)
        residuals = statistic(data, _RESIDUALS, (copies, *shape), Domain.REAL)
        found: list[Reduced] = []
        for number, batch in enumerate(self._batches):
            axes = len(batch.shape) - (batch.covariance is not None)
            rows = densities.pick(sizes, batch.members, *[None] * axes)
            centre = batch.piece(batch.own(means), batch.mean)
            assert centre.linear is not None and centre.quadratic is not None
            quadratic = replace(centre.quadratic, weight=rows * centre.quadratic.weight)
            centre = replace(centre, linear=rows * centre.linear, quadratic=quadratic)
            spread = replace(batch.piece(batch.own(residuals), ZERO), linear=None)
            found.append((factor_of(f"<centre {number}>", centre), None))
            found.append((factor_of(f"<spread {number}>", spread), None))
        return found

    def given_statistics(self, statistics: passes.ComponentStatistics) -> dict[str, np.ndarray]:
        scatter = statistics.scatter
        if self.scatter == "full":
            spreads = np.sqrt(np.diagonal(scatter, axis1=-2, axis2=-1).clip(1e-280))[..., None, :]
            variances, turn = np.linalg.eigh(scatter / spreads / spreads.mT)
            residuals = np.sqrt(variances.clip(0))[..., None] * turn.mT * spreads
        else:
            residuals = np.sqrt(scatter)[..., None, :]
        # An empty component keeps its own mean, which may be vast.
        means = np.where(statistics.counts[..., None] > 0, statistics.means, self.table[0])
        found = {_MEANS: means.transpose(1, 2, 0), _RESIDUALS: residuals.transpose(2, 1, 3, 0)}
        return found | {SIZES: statistics.counts.T}

    def by_component(self, values: Values, count: int) -> np.ndarray:
        components, sizes = self.unweighted(values, count), values[SIZES].T
        gaps = np.sqrt(sizes)[..., None] * (
            values[_MEANS].transpose(2, 0, 1) - components.locations
        )
        rows = np.concatenate([gaps[:, :, None], values[_RESIDUALS].transpose(3, 1, 0, 2)], axis=2)
        if self.scatter == "full":
            white = rows @ components.factors.reshape(*gaps.shape, -1)
        else:
            white = rows * components.factors[:, :, None]
        return (times(sizes, components.offsets) - np.square(white).sum((2, 3))).T

    @cached_property
    def _resolution(self) -> np.ndarray:
        """The least gap between different values of each column."""
        gaps = np.diff(np.sort(self.table, axis=0), axis=0)
        least = gaps.min(0, where=gaps > 0, initial=np.inf)
        return np.where(least < np.inf, least, 1.0)

    def collapsed(self, values: Values, count: int) -> np.ndarray:
        spreads = [batch.spread for batch in self._batches]
        spreads += [batch.covariance.matrix for batch in self._batches if batch.covariance]
        if not any(spread.unknowns for spread in spreads):
            return np.zeros(count, bool)
        components = self.unweighted(values, count)
        least = np.maximum(1e-6 * self._resolution, 1e-15 * np.abs(components.locations))
        narrow = (np.sqrt(components.variances) < least).any(-1)
        if not narrow.any() or not components.valid.all():
            return narrow.any(1)
        return (narrow & (passes.expected_statistics(self.rows, components).counts > 1.5)).any(1)
