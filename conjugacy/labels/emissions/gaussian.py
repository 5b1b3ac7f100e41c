"""Normal, LogNormal and MvNormal components."""

from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from conjugacy import mixtures as passes
from conjugacy.algebra.expressions import Expression, Known, Points
from conjugacy.algebra.steps import Domain
from conjugacy.graph.covariances import split_covariance
from conjugacy.graph.labels.mixtures import FiniteMixture, Part
from conjugacy.labels.emissions.likelihood import Reduced, Summarised, Values
from conjugacy.mixtures.components import factors_of_cholesky
from conjugacy.model import densities
from conjugacy.model.factors import Piece
from conjugacy.numerics import matrices

ZERO = Known(lambda _: np.zeros(1), 0.0)


def _row_shape(mixture: FiniteMixture, part: Part) -> tuple[int, ...] | None:
    """Of one row, if every row has the same Gaussian components; its row axes are left as 1."""
    data, families = mixture.data, set(part.families)
    axes, values = part.row_axes(mixture.rows), data.observation(part.name)
    if len(families) > 1 or not families <= {"Normal", "LogNormal", "MvNormal"} or axes is None:
        return None
    vector = families == {"MvNormal"}
    if values.shape[: values.ndim - vector] != part.owner.shape:
        return None
    shape = (*[1] * axes, *values.shape[axes:])
    if vector and (len(mixture.parts) > 1 or prod(shape[:-1]) > 1):
        return None
    for k in range(mixture.count):
        mean, spread = (data.evaluate(v, data.probe).shape[:-1] for v in part.parameters(k))
        if np.broadcast_shapes(shape, mean, spread[: len(spread) - vector]) != shape:
            return None
    return shape


class GaussianLikelihood(Summarised):
    """The rows of a component enter as their mean, and as a few residuals with their scatter."""

    @classmethod
    def of(cls, mixture: FiniteMixture) -> Self | None:
        if not cls.applies(mixture):
            return None
        shapes = [_row_shape(mixture, part) for part in mixture.parts]
        found = [shape for shape in shapes if shape is not None]
        return cls(mixture, found) if len(found) == len(shapes) else None

    def __init__(self, mixture: FiniteMixture, shapes: list[tuple[int, ...]]) -> None:
        columns, jacobians = [], np.zeros(mixture.rows)
        for part in mixture.parts:
            part.validate(mixture.data)
            values = mixture.data.observation(part.name).reshape(mixture.rows, -1).astype(float)
            if part.families[0] == "LogNormal":
                values = np.log(values)
                jacobians -= values.sum(1)
            columns.append(values)
        super().__init__(mixture, np.column_stack(columns))
        self._shapes, self._jacobians, self.constant = shapes, jacobians, jacobians.sum()
        first, links = mixture.parts[0], mixture.links
        self._vector = first.families[0] == "MvNormal"
        self.scatter = "full" if self._vector else "diagonal"
        spreads = [first.parameters(k)[1] for k in range(mixture.count)]
        self._covariances = [split_covariance(links, v) for v in spreads if self._vector]
        self._matrices = [each.choose(each.matrix) for each in self._covariances]

    def _stacked(self, points: Points, position: int) -> np.ndarray:
        """A parameter as (points, K, columns)."""
        blocks = []
        for part, shape in zip(self.mixture.parts, self._shapes, strict=True):
            each = [
                self.data.evaluate(part.parameters(k)[position], points)
                for k in range(self.mixture.count)
            ]
            block = np.empty((len(each), *shape, max(array.shape[-1] for array in each)))
            for k, array in enumerate(each):
                block[k] = array
            blocks.append(block.reshape(len(each), prod(shape), -1))
        count = max(block.shape[-1] for block in blocks)
        blocks = [np.broadcast_to(block, (*block.shape[:-1], count)) for block in blocks]
        return np.concatenate(blocks, axis=1).transpose(2, 0, 1)

    def _factors(self, points: Points) -> np.ndarray:
        """Triangular roots of the precisions, (points, K, columns, columns)."""
        size, roots = self.rows.columns, []
        for covariance, matrix in zip(self._covariances, self._matrices, strict=True):
            values = points(matrix).reshape(size, size, -1).transpose(2, 0, 1)
            if covariance.inverted:
                root = matrices.cholesky(values[:, ::-1, ::-1])[:, ::-1, ::-1]
            else:
                root = factors_of_cholesky(matrices.cholesky(values))
            roots.append(root / np.sqrt(points(covariance.scale)).reshape(-1, 1, 1))
        return np.stack(np.broadcast_arrays(*roots), axis=1)

    def components(self, points: Points, log_weights: np.ndarray) -> passes.Components:
        means = self._stacked(points, 0)
        if self._vector:
            return passes.Components.full(log_weights, means, factors=self._factors(points))
        return passes.Components.diagonal(log_weights, means, self._stacked(points, 1))

    def row_densities(self, values: Values, count: int) -> np.ndarray:
        return super().row_densities(values, count) + self._jacobians

    def _piece(self, part: Part, k: int, value: Expression, mean: Expression) -> Piece:
        if self._vector:
            cov = self._covariances[k]
            options = {"matrix": cov.matrix, "inverted": cov.inverted, "choose": cov.choose}
            piece = densities.mv_normal(value, mean, cov.batch_scale, **options)
        else:
            piece = densities.normal(value, mean, part.links(part.parameters(k)[1]))
        assert piece is not None
        return piece

    def factors(self) -> list[Reduced]:
        found = super().factors()
        copies = self.rows.columns if self._vector else 1
        for part, shape in zip(self.mixture.parts, self._shapes, strict=True):
            for k in range(self.mixture.count):
                key, count = f"{part.name} {k}>", self.count_of(k)
                mean = self.statistic("<mean " + key, shape, Domain.REAL)
                residuals = self.statistic("<residuals " + key, (copies, *shape), Domain.REAL)
                central = self._piece(part, k, mean, part.links(part.parameters(k)[0]))
                assert central.linear is not None and central.quadratic is not None
                quadratic = replace(central.quadratic, weight=count * central.quadratic.weight)
                central = replace(central, linear=count * central.linear, quadratic=quadratic)
                spread = replace(self._piece(part, k, residuals, ZERO), linear=None)
                found.append((self.factor("<centre " + key, central), None))
                found.append((self.factor("<spread " + key, spread), None))
        return found

    def given(self, statistics: passes.ComponentStatistics) -> dict[str, np.ndarray]:
        found, scatter = super().given(statistics), statistics.scatter
        if self._vector:
            spreads = np.sqrt(np.diagonal(scatter, axis1=-2, axis2=-1).clip(1e-280))[..., None, :]
            variances, turn = np.linalg.eigh(scatter / spreads / spreads.mT)
            residuals = np.sqrt(variances.clip(0))[..., None] * turn.mT * spreads
        else:
            residuals = np.sqrt(scatter)[..., None, :]
        # An empty component keeps its own mean, which may be vast.
        means = np.where(statistics.counts[..., None] > 0, statistics.means, self.table[0])
        start, count = 0, len(means)
        for part, shape in zip(self.mixture.parts, self._shapes, strict=True):
            columns = slice(start, start := start + prod(shape))
            for k in range(self.mixture.count):
                key, own = f"{part.name} {k}>", residuals[:, k, :, columns].transpose(1, 2, 0)
                found["<mean " + key] = means[:, k, columns].T.reshape(*shape, count)
                found["<residuals " + key] = own.reshape(-1, *shape, count)
        return found

    @cached_property
    def _resolution(self) -> np.ndarray:
        """The least gap between different values of each column."""
        gaps = np.diff(np.sort(self.table, axis=0), axis=0)
        least = gaps.min(0, where=gaps > 0, initial=np.inf)
        return np.where(least < np.inf, least, 1.0)

    def collapsed(self, values: Values, count: int) -> np.ndarray:
        mixture = self.mixture
        spreads = [part.parameters(k)[1] for part in mixture.parts for k in range(mixture.count)]
        if not any(map(mixture.links.unknowns, spreads)):
            return np.zeros(count, bool)
        components = self.at(values, count)
        stride = self.rows.columns + 1 if self._vector else 1
        least = np.maximum(1e-6 * self._resolution, 1e-15 * np.abs(components.locations))
        narrow = (components.factors[..., ::stride] * least > 1).any(-1)
        if not narrow.any() or not components.valid.all():
            return narrow.any(1)
        return (narrow & (passes.expected_statistics(self.rows, components).counts > 1.5)).any(1)
