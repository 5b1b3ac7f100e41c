"""The linear algebra of a dense block: inner columns by a ridge solver, and then the border.

With the inner columns written as standard normals u, and with z for the border's columns followed
by a 1, the density is exp(-½ |B u + Z z|² - ½ |u|² - ½ |Y z|²). Integrating u out shrinks the rows
Z, and a QR decomposition of those and of Y leaves a small triangular problem in z.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from conjugacy.blocks.gaussian.least_squares import BlockSolution
from conjugacy.blocks.gaussian.priors import (
    LOG_ROOT_2PI,
    Coefficients,
    Correlated,
    Independent,
    NonCentred,
    Part,
)
from conjugacy.blocks.gaussian.split import FLAT, Split
from conjugacy.numerics import ridge
from conjugacy.numerics.resources import require_memory
from conjugacy.numerics.ridge import EPSILON, diagonal, solve_lower
from conjugacy.numerics.varying import VaryingMatrix


@dataclass(frozen=True)
class Vector:
    """One vector of the Gaussian process `name`, by its `columns` and its residual's `rows`.

    An observed vector has no columns, and a non-centred one has no rows.
    """

    name: str
    columns: np.ndarray
    rows: np.ndarray


class DenseSystem:
    """All that does not vary with the remainder.

    The border's free coordinates are `change` @ z, so that z can be centred on a pilot point.
    """

    def __init__(self, split: Split, vectors: Sequence[Vector] = ()) -> None:
        equations, rows, border = split.equations, split.rows, split.border
        matrix, self.split = equations.matrix, split
        own_rows = np.concatenate([split.prior, *(vector.rows for vector in vectors)])
        rows = np.setdiff1d(rows, own_rows)
        others = np.setdiff1d(np.arange(matrix.shape[0]), np.concatenate([rows, own_rows]))
        width = len(split.inner) + len(split.reserved) + len(border)
        remedy = "Use fewer columns, or pm.sample."
        require_memory(64.0 * len(rows) * width, "The Gaussian block", remedy)

        inner = matrix.take(rows, split.inner)
        design = sparse.coo_array((inner.value, (inner.row, inner.column)), inner.shape).toarray()
        design /= np.abs(split.slope)
        self._weight = equations.weight[np.concatenate([rows, others])]
        self._inner_rows, self._gram, edge = len(rows), None, matrix.take(rows, border)
        self.parts: list[Part] = []
        self.spectrum: np.ndarray | None = None
        if split.is_spectral:
            edge = self._decompose(design, edge)
            self._weight = np.append(
                np.full(edge.shape[0], self._weight[0]), equations.weight[others]
            )
        else:
            self._group(design)
        means = [self._prior_mean(part) for part in self.parts]
        for vector in (vector for vector in vectors if len(vector.columns)):
            kind = Correlated if len(vector.rows) else NonCentred
            self.parts.append(kind(vector.name, vector.columns, matrix.take(rows, vector.columns)))
            mean = matrix.take(vector.rows, border)
            means.append(replace(mean, shape=(len(vector.columns), len(border))))
        if len(self.parts) == 1 and len(split.inner) and len(set(self._weight[: len(rows)])) == 1:
            first = self.parts[0]
            assert isinstance(first, Independent)
            if self.spectrum is None and first.seen <= 1.5 * len(rows):
                self._gram = first.matrix.T @ first.matrix
        self._observed = [vector.name for vector in vectors if not len(vector.columns)]
        residuals = [matrix.take(v.rows, border) for v in vectors if not len(v.columns)]
        self._plain = [edge.above(matrix.take(others, border)), *means, *residuals]
        self._centre(sparse.eye_array(len(border), format="csr"), equations.columns.log_volume)

    def _add(
        self, chosen: np.ndarray, *matrices: np.ndarray, slope: np.ndarray | None = None
    ) -> None:
        split = self.split
        slope = split.slope[chosen] if slope is None else slope
        codes = split.weight[chosen], split.scaling[chosen]
        self.parts.append(Independent(split.inner[chosen], slope, *codes, *matrices))

    def _decompose(self, design: np.ndarray, edge: VaryingMatrix) -> VaryingMatrix:
        """Rotate rows and columns, once for all points, so that B is diagonal. Returns Z."""
        split, (count, size) = self.split, design.shape
        features, column, code = edge.features()
        slope = split.slope
        if split.prior[0] == FLAT:  # any scale will do, and equal lengths keep the most digits
            slope = np.where(design.any(0), np.linalg.norm(design, axis=0), 1)
            design = design / slope
        if count > size:
            both = np.linalg.qr(np.hstack([design, features]), mode="r")
            design, features = both[:size, :size], both[:, size:]
        left, self.spectrum, directions = ridge.singular_values(design)
        features[: len(left)] = left.T @ features[: len(left)]
        lengths = np.linalg.norm(design, axis=0)
        # How far rounding may have moved a singular value, even one that should be zero.
        self._doubt = 4 * EPSILON * np.median(lengths)
        self._inner_rows = len(left)
        self._add(np.arange(size), self.spectrum[None], directions, slope=slope)
        return VaryingMatrix.of_features(features, column, code, edge.shape[1])

    def _group(self, design: np.ndarray) -> None:
        """A group with more columns than there are rows acts through only that many directions."""
        group = self.split.group
        wide = np.bincount(group) > len(design)
        for number in np.flatnonzero(wide):
            chosen = np.flatnonzero(group == number)
            left, values, directions = ridge.singular_values(design[:, chosen])
            self._add(chosen, left * values, directions)
        if len(chosen := np.flatnonzero(~wide[group])):
            self._add(chosen, design[:, chosen])

    def _prior_mean(self, part: Part) -> VaryingMatrix:
        """The matrix that gives the part's mean under its prior, from z."""
        split = self.split
        chosen = np.searchsorted(split.inner, part.columns)
        rows = split.prior[chosen]
        mean = split.equations.matrix.take(rows[rows != FLAT], split.border)
        mean = replace(mean, shape=(len(rows), len(split.border)))
        return mean.scaled_rows(-1 / split.slope[chosen])

    def set_pilot(self, given: Coefficients) -> None:
        """Make the border's columns far from collinear at one point, and centre them there."""
        size, log_volume = len(self.split.border) - 1, self.split.equations.columns.log_volume
        if not size or not (np.isfinite(given.roots).all() and np.isfinite(given.scalings).all()):
            return
        self._centre(sparse.eye_array(size + 1, format="csr"), log_volume)
        basis = self._border_basis(given)
        mean = np.nan_to_num(self.at(given).border(np.zeros((1, size, 1)))[0, :-1])
        change = sparse.block_array([[basis, sparse.csr_array(mean)], [None, np.ones((1, 1))]])
        self._centre(change.tocsr(), log_volume + np.log(basis.diagonal()).sum())

    def _border_basis(self, given: Coefficients) -> sparse.sparray:
        """An upper triangular change of the border's columns. Raises if the integral diverges.

        It can diverge only along a direction that keeps each inner column at its prior's mean.
        Those are tested on the model's own rows, which no rotation has rounded.
        """
        split, equations = self.split, self.split.equations
        columns, border = equations.columns, split.border[:-1]
        spread = sparse.eye_array(columns.size + 1, format="csr")[[*equations.element, -1]]
        rows = equations.matrix.scaled_rows(given.roots[equations.weight, 0]).sparse(given.scalings)
        units = spread[:-1, :-1].T.tocsc()
        directions = units[:, border]
        for part, mean in zip(self.parts, self._means, strict=True):
            directions += units[:, part.columns] @ mean.sparse(given.scalings)[:, :-1]
        directions = sparse.hstack([units[:, split.inner[split.prior == FLAT]], directions], "csc")
        basis = BlockSolution.of(rows @ spread, directions, columns).basis
        return basis[equations.element[border]][:, -len(border) :]

    def _centre(self, change: sparse.csr_array, log_volume: float) -> None:
        """Take new coordinates for the border. `log_volume` is the log determinant of `change`."""
        self.change, self._log_volume = change, log_volume
        self._edge, *rest = (matrix.times(change) for matrix in self._plain)
        self._means, self._residuals = rest[: len(self.parts)], rest[len(self.parts) :]

    def footprint(self, scalings: np.ndarray | None = None) -> int:
        """Roughly how many numbers the arrays of one point hold, at most or given the scalings."""
        rows = sum(m.shape[0] for m in [self._edge, *self._means, *self._residuals] if len(m.row))
        seen = sum(part.seen for part in self.parts)
        if scalings is not None and len(self.parts) == 1 and len(self.split.inner):
            active = np.count_nonzero(scalings[self.split.scaling], axis=0).max()
            seen = active if 2 * active <= seen and active <= self._inner_rows else seen
        inner = seen if self.spectrum is not None else seen * self._inner_rows
        return inner + rows * len(self.split.border) + 1

    @property
    def operations(self) -> float:
        """Roughly how many multiplications the factorisations at one point take."""
        seen = sum(part.seen for part in self.parts)
        side = 0 if self.spectrum is not None else min(seen, self._inner_rows)
        product = side * seen * self._inner_rows * (self._gram is None)
        return side**3 / 3 + product / 3 + 8 * self.footprint() * len(self.split.border)

    def _ridge(self, given: Coefficients, left: np.ndarray) -> ridge.Ridge:
        designs = [part.design(given) for part in self.parts]
        if self.spectrum is not None:
            scale = np.abs(left[:, :1] * designs[0][1][:, :1])
            values = left * designs[0][1] * self.spectrum[:, None]
            return ridge.DiagonalRidge(values, self._doubt * scale, self.split.prior[0] == FLAT)
        if len(designs) == 1:
            design = ridge.Design(left, *designs[0], self._gram)
        else:
            shape = (len(left), self._inner_rows)
            blocks = [np.broadcast_to(m, (*shape, m.shape[-1])) for m, _ in designs]
            factors = [np.empty((len(left), 0, 1)), *(factor for _, factor in designs)]
            matrix = np.concatenate([np.empty((*shape, 0)), *blocks], axis=2)
            design = ridge.Design(left, matrix, np.concatenate(factors, axis=1))
        active = max(np.count_nonzero(design.right, axis=1).max(), 1)
        if design.matrix.ndim == 2 and active <= min(design.matrix.shape[1] / 2, self._inner_rows):
            return ridge.ActiveRidge(design, active)
        narrow = self._gram is not None or design.right.shape[1] <= self._inner_rows
        return ridge.ColumnRidge(design) if narrow else ridge.RowRidge(design)

    def at(self, given: Coefficients) -> "Solved":
        """Factorise at some points."""
        roots = given.roots[self._weight].T[..., None]
        edge = self._edge.at(given.scalings)
        edge *= roots
        inner, others = np.split(edge, [self._inner_rows], axis=1)
        solver = self._ridge(given, roots[:, : self._inner_rows]) if self.parts else None
        means = [mean.at(given.scalings) if len(mean.row) else None for mean in self._means]
        if solver is not None and any(mean is not None for mean in means):
            shifts = [
                np.zeros((len(edge), part.seen, edge.shape[2]))
                if mean is None
                else part.project(part.unroot(given, mean))
                for part, mean in zip(self.parts, means, strict=True)
            ]
            inner += solver.times(np.concatenate(shifts, axis=1))
        log_scale = self._log_volume + sum(part.log_volume(given) for part in self.parts)
        rows = [others]
        for name, residual in zip(self._observed, self._residuals, strict=True):
            factor = given.factors[name]
            rows.append(solve_lower(factor, residual.at(given.scalings)))
            log_scale = log_scale - (np.log(diagonal(factor)) + LOG_ROOT_2PI).sum(1)
        return Solved(self, given, solver, means, inner, rows, log_scale)


class Solved:
    """The block's distribution at some points. Vectors are (points, free coordinates, vectors)."""

    def __init__(
        self,
        system: DenseSystem,
        given: Coefficients,
        solver: ridge.Ridge | None,
        means: Sequence[np.ndarray | None],
        inner: np.ndarray,
        others: Sequence[np.ndarray],
        log_scale: np.ndarray | float,
    ) -> None:
        self.system, self.given, self.solver = system, given, solver
        self._means, self._inner = means, inner
        self._log_scale = log_scale - (solver.log_det if solver else 0.0)
        rows = np.concatenate([*others, solver.residuals(inner) if solver else inner], axis=1)
        self._count = max(rows.shape[1], 1)
        # LAPACK's cost for each call outweighs the arithmetic, so one column takes the short way.
        single = rows.shape[2] == 1
        self._root = (
            np.linalg.norm(rows, axis=1)[:, None] if single else ridge.triangular_root(rows)
        )

    @property
    def log_volume(self) -> np.ndarray:
        """The log of the integral over the block, plus half the least sum of squares."""
        return self._log_scale + (LOG_ROOT_2PI - np.log(diagonal(self._root)[:, :-1])).sum(1)

    @property
    def squares(self) -> np.ndarray:
        """The least sum of squares."""
        return self._root[:, -1, -1] ** 2

    def error(self, of_factors: np.ndarray) -> np.ndarray:
        """The rounding error in the log integral, given that in the processes' log determinants."""
        lengths, pivots = np.linalg.norm(self._root, axis=2), diagonal(self._root)
        slack = EPSILON * lengths[:, -1]
        own = EPSILON * (lengths / pivots)[:, :-1].sum(1) + slack * (2 * pivots[:, -1] + slack)
        # An error in a pivot changes its row's share of the squares in proportion.
        of_pivots = of_factors + (self.solver.error if self.solver else 0.0)
        return own + of_pivots * (1 + self.squares / self._count)

    def border(self, noise: np.ndarray, constant: float = 1.0) -> np.ndarray:
        """z, from standard normals (points, border, vectors). A `constant` of 0 omits the mean."""
        root = self._root
        right = noise - constant * root[:, -1, :-1, None]
        free = solve_lower(root[:, :-1, :-1], right, transposed=True)
        return np.concatenate([free, np.full((len(free), 1, free.shape[2]), constant)], axis=1)

    def _by_part(self, seen: np.ndarray) -> list[np.ndarray]:
        return np.split(seen, np.cumsum([part.seen for part in self.system.parts])[:-1], axis=1)

    def values(self, noise: np.ndarray, constant: float = 1.0) -> np.ndarray:
        """Map standard normals to draws, or with a `constant` of 0 to deviations from the mean."""
        system, border, out = self.system, self.system.split.border[:-1], np.empty(noise.shape)
        z = self.border(noise[:, border], constant)
        out[:, border] = (system.change.toarray() @ z)[:, :-1]
        if self.solver is None:
            return out
        own = [noise[:, part.columns] for part in system.parts]
        seen = np.concatenate(
            [p.project(u) for p, u in zip(system.parts, own, strict=True)], axis=1
        )
        seen = self.solver.colour(seen) + self.solver.mean(self._inner @ z)
        for part, u, c, mean in zip(
            system.parts, own, self._by_part(seen), self._means, strict=True
        ):
            deviations = part.root(self.given, part.merge(u, c))
            out[:, part.columns] = deviations if mean is None else deviations + mean @ z
        return out

    def noise(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values`."""
        system, border, out = self.system, self.system.split.border[:-1], np.empty(values.shape)
        plain = np.concatenate([values[:, border], np.ones((len(out), 1, out.shape[2]))], axis=1)
        change = system.change.toarray()
        z = plain.copy()
        z[:, :-1] = np.linalg.solve(change[:-1, :-1], plain[:, :-1] - change[:-1, -1:])
        out[:, border] = (self._root.mT @ z)[:, :-1]
        if self.solver is None:
            return out
        own = [
            part.unroot(self.given, values[:, part.columns] - (0 if mean is None else mean @ z))
            for part, mean in zip(system.parts, self._means, strict=True)
        ]
        seen = np.concatenate(
            [p.project(u) for p, u in zip(system.parts, own, strict=True)], axis=1
        )
        seen = self.solver.whiten(seen - self.solver.mean(self._inner @ z))
        for part, u, c in zip(system.parts, own, self._by_part(seen), strict=True):
            out[:, part.columns] = part.merge(u, c)
        return out
