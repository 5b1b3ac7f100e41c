"""The Gaussian block of a wide regression or a Gaussian process, on LAPACK.

A regression whose coefficients share one scale, and whose rows share another, is decomposed once,
and then costs linear time at each point. Any other is factorised at each point, in the space of
its rows or of its columns, whichever is smaller.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import splu

from conjugacy.algebra.expressions import Layout, Points
from conjugacy.algebra.statistics import Squares
from conjugacy.blocks.atoms import Quadratics
from conjugacy.blocks.gaussian.priors import Coefficients
from conjugacy.blocks.gaussian.rows import BlockColumns, ResidualRows
from conjugacy.blocks.gaussian.split import FLAT, WIDE, Equations, Split, row_priors
from conjugacy.blocks.gaussian.system import DenseSystem, Vector
from conjugacy.blocks.interface import EPSILON, Terms
from conjugacy.graph.kernels import Kernel
from conjugacy.graph.processes import ProcessFactor
from conjugacy.model.factors import Space
from conjugacy.model.plan import PlannedBlock
from conjugacy.numerics import matrices
from conjugacy.numerics.ridge import diagonal
from conjugacy.numerics.varying import VaryingMatrix

MIN_WIDTH = 40  # columns in a row; the sparse block is quicker with fewer
BATCH_VALUES = 1 << 17  # in one array of a batch of points, so that a few fit the processor's cache
MIN_SINGULAR_VALUE = 1e-11  # of unit columns under a flat prior; the sparse block judges the rest
OPERATIONS_A_VALUE = 50  # BLAS does this many in the time that NumPy computes one value


def _residual_rows(factor: ProcessFactor, terms: Terms) -> Quadratics:
    """A process's mean less its value, with every row kept and no weight."""
    assert factor.process.residual is not None
    layout = Layout(factor.atoms, terms.data)
    coefficient, ids = layout(factor.process.residual).dense()
    ids, count = terms.table.new_ids(factor, layout.sizes)[ids], len(coefficient)
    nothing = np.zeros(count, np.int64)
    squares = Squares(coefficient, ids, np.zeros(ids.shape[1], int), nothing[:, None], nothing)
    return Quadratics(factor.name, squares, None)


def read_equations(rows: ResidualRows, prior_of: np.ndarray, columns: BlockColumns) -> Equations:
    """The rows with their weights and their scalings numbered apart."""
    entries, weight = rows.entries.tocoo(), np.zeros(rows.count, np.int64)
    weight[rows.row], scaling = rows.pairs[rows.multiplier].T
    places = rows.row[entries.row], entries.col.astype(np.int64), scaling[entries.row]
    matrix = VaryingMatrix((rows.count, columns.size + 1), *places, entries.data)
    plain = ~rows.scalings.ids.any(1)
    return Equations.over_free_coordinates(matrix, weight, plain, prior_of, columns)


def _vectors(
    processes: Sequence[ProcessFactor], parts: Sequence[Quadratics], equations: Equations
) -> list[Vector]:
    counts = [len(part.squares.coefficient) * part.components for part in parts]
    first_row = dict(zip([part.factor for part in parts], np.cumsum([0, *counts]), strict=False))
    vectors = []
    for factor in processes:
        for index in factor.process.index:
            rows = first_row[factor.name] + index if factor.name in first_row else index[:0]
            start = 0 if factor.observed else equations.columns.span(factor.name).start
            columns = np.searchsorted(equations.element, start + index)
            vectors.append(Vector(factor.name, columns[:0] if factor.observed else columns, rows))
    return vectors


class DenseBlock:
    """`leading` gives, for each coordinate of `standardise`, the column that it goes by."""

    def __init__(
        self,
        rows: ResidualRows,
        system: DenseSystem,
        processes: Sequence[ProcessFactor],
        terms: Terms,
    ) -> None:
        equations = system.split.equations
        self.rows, self.system, self.columns = rows, system, equations.columns
        self.leading, self._processes = equations.element, processes
        self._kernels = {
            factor.name: Kernel(factor.process.covariance, terms.data, factor.process.size)
            for factor in processes
        }

    @classmethod
    def take(cls, planned: PlannedBlock, terms: Terms) -> Self | None:
        processes = [f for f in terms.structure.factors.values() if isinstance(f, ProcessFactor)]
        width = max((part.squares.coefficient.shape[1] for part in terms.quadratics), default=0)
        if planned.family or not (processes or width >= MIN_WIDTH):
            return None
        own = [_residual_rows(f, terms) for f in processes if f.process.residual is not None]
        columns, parts = BlockColumns.of(planned.names, terms), [*terms.quadratics, *own]
        rows = ResidualRows.of(terms.table, columns, parts, whiten=True)
        equations = read_equations(rows, row_priors(parts, columns), columns)
        vectors = _vectors(processes, parts, equations)
        nothing = np.empty(0, np.int64)
        reserved = np.concatenate([nothing, *(vector.columns for vector in vectors)])
        split = Split.of(equations, reserved, np.concatenate([nothing, *(v.rows for v in vectors)]))
        if processes:  # a few other columns cost little in the border, and keep more digits there
            proper = split.prior != FLAT
            system = DenseSystem(split.only(proper & (proper.sum() > WIDE)), vectors)
        else:
            chosen, variables = split.cheapest(), terms.structure.variables
            # Indicators switch most columns off, and only this block then leaves them out.
            switched = any(variables[n].support == Space.DISCRETE for n in terms.plan.remainder)
            if chosen is None or (chosen.seconds > equations.sparse_seconds and not switched):
                return None
            system = DenseSystem(chosen)
            if chosen.prior[0] == FLAT:
                values = system.spectrum
                assert values is not None
                if len(values) < len(chosen.inner) or values.min() < MIN_SINGULAR_VALUE:
                    return None
        terms.quadratics = []
        return cls(rows, system, processes, terms)

    @property
    def work(self) -> int:
        kernels = sum(k.work + k.size**3 / 3 / OPERATIONS_A_VALUE for k in self._kernels.values())
        own = 8 * self.system.footprint() + self.system.operations / OPERATIONS_A_VALUE
        return int(kernels / 4 + own + self.rows.weights.footprint + self.rows.scalings.footprint)

    def _factor(self, name: str, points: Points, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """A process's Cholesky factors, and how many times over they magnify rounding errors."""
        if name in self.columns.shapes:
            return self._kernels[name].root(points, span), np.zeros(span.stop - span.start)
        covariance = self._kernels[name](points, span)
        factor, sizes = matrices.cholesky(covariance), diagonal(covariance)
        return factor, (sizes / diagonal(factor) ** 2).sum(1)

    def _given(
        self, points: Points, count: int
    ) -> Iterator[tuple[slice, Coefficients, np.ndarray]]:
        """Spans of the points, the coefficients there, and the rounding error of the factors."""
        roots, scalings = (
            np.sqrt(self.rows.weights(points, count)),
            self.rows.scalings(points, count),
        )
        held = self.system.footprint(scalings) + sum(
            kernel.size**2 for kernel in self._kernels.values()
        )
        step = -(-BATCH_VALUES // held)
        for start in range(0, count, step):
            span = slice(start, min(start + step, count))
            factors, lost = {}, np.zeros(span.stop - start)
            for name in self._kernels:
                factors[name], own = self._factor(name, points, span)
                lost += own
            yield span, Coefficients(roots[:, span], scalings[:, span], factors), EPSILON * lost

    def set_pilot(self, points: Points) -> None:
        self.system.set_pilot(next(self._given(points, 1))[1])

    def log_integral(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        total, error = np.empty((2, count))
        for span, given, lost in self._given(points, count):
            solved = self.system.at(given)
            total[span], error[span] = solved.log_volume - 0.5 * solved.squares, solved.error(lost)
        return total, error

    def draw(self, points: Points, count: int, rng: np.random.Generator) -> dict[Any, np.ndarray]:
        """Each product L @ v comes too, under its graph variable, to save computing L again."""
        if not self.columns.shapes:
            return {}
        free = rng.standard_normal((count, len(self.leading), 1))
        rotated = [factor for factor in self._processes if factor.process.product is not None]
        products = {f.process.product: np.empty((count, *f.process.index.T.shape)) for f in rotated}
        for span, given, _ in self._given(points, count):
            free[span] = self.system.at(given).values(free[span])
            for factor in rotated:
                elements = self.columns.span(factor.name).start + factor.process.index.T
                v = free[span, np.searchsorted(self.leading, elements), 0]
                products[factor.process.product][span] = given.factors[factor.name] @ v
        vectors = free[..., 0].T
        zero_sum = len(vectors) < self.columns.size
        drawn = self.columns.unpack(self.columns.basis @ vectors if zero_sum else vectors)
        return drawn | {product: np.moveaxis(value, 0, -1) for product, value in products.items()}

    def standardise(
        self, points: Points, count: int, values: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The inverse of `draw`: right draws give independent standard normals, (free, count)."""
        vectors = self.columns.pack(values, count)
        if len(self.leading) < self.columns.size:
            across = self.columns.basis.T
            vectors = splu((across @ across.T).tocsc()).solve(across @ vectors)
        free = vectors.T[..., None].copy()
        for span, given, _ in self._given(points, count):
            free[span] = self.system.at(given).noise(free[span])
        return free[..., 0].T


class OrthogonalBlock(DenseBlock):
    """Every column is in the border, so each point gets a QR decomposition of all the rows.

    It forms no squares. That keeps the digits where no one pilot can serve all the points.
    """

    @classmethod
    def take(cls, planned: PlannedBlock, terms: Terms) -> Self | None:
        if planned.family:
            return None
        columns, parts, nothing = (
            BlockColumns.of(planned.names, terms),
            terms.quadratics,
            np.empty(0, np.int64),
        )
        rows = ResidualRows.of(terms.table, columns, parts, whiten=True)
        split = Split.of(
            read_equations(rows, row_priors(parts, columns), columns), nothing, nothing
        )
        terms.quadratics = []
        return cls(rows, DenseSystem(split.only(split.inner < 0)), (), terms)
