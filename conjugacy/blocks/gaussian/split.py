"""Split the Gaussian block's columns into those that a dense solver takes, and a narrow border.

An inner column has a row of its own prior, which gives it a standard deviation and a mean that is
affine in the border. Every other row multiplies it by one and the same function of the remainder.
The border's columns may have any rows at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from conjugacy.blocks.atoms import Quadratics
from conjugacy.blocks.gaussian.rows import BlockColumns
from conjugacy.numerics.grouping import group_codes
from conjugacy.numerics.varying import VaryingMatrix

WIDE = 16  # columns in one row
FLAT = -1  # in place of a prior's row, or of its weight
CACHED = 300  # columns, past which eight dense factors no longer fit the processor's cache
POINTS = 5_000  # over which one decomposition is spread


def row_priors(parts: Sequence[Quadratics], columns: BlockColumns) -> np.ndarray:
    """For each row, the position of the block's variable whose prior has it, or -1."""
    position = {name: number for number, name in enumerate(columns.shapes)}
    counts = [len(part.squares.coefficient) * part.components for part in parts]
    return np.repeat([position.get(part.factor, -1) for part in parts], counts)


@dataclass(frozen=True)
class Equations:
    """The rows [A b], over the block's free coordinates.

    Row i is multiplied by the root of weight number `weight[i]`, and the matrix's codes number the
    scalings. `plain` marks the scalings that are 1. `prior_of[i]` is the position among the block's
    variables of the one whose prior has row i, or -1 for a likelihood's row.
    """

    matrix: VaryingMatrix
    weight: np.ndarray
    plain: np.ndarray
    prior_of: np.ndarray
    columns: BlockColumns

    @classmethod
    def over_free_coordinates(
        cls,
        matrix: VaryingMatrix,
        weight: np.ndarray,
        plain: np.ndarray,
        prior_of: np.ndarray,
        columns: BlockColumns,
    ) -> "Equations":
        """From a matrix with a column for each element."""
        if columns.basis.shape[1] < columns.size:
            matrix = matrix.times(sparse.block_diag([columns.basis, np.ones((1, 1))], "csr"))
        return cls(matrix, weight, plain, prior_of, columns)

    @property
    def size(self) -> int:
        """The number of free coordinates."""
        return self.matrix.shape[1] - 1

    @property
    def element(self) -> np.ndarray:
        """For each free coordinate, the element that it stands in for."""
        return self.columns.element

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of terms in each row."""
        unknown = self.matrix.column < self.size
        return np.bincount(self.matrix.row[unknown], minlength=len(self.weight))

    @property
    def sparse_seconds(self) -> float:
        """The least time that a sparse factor takes at one point: its widest row fills it in."""
        matrix = self.matrix
        width = len(np.unique(matrix.column[matrix.row == self.widths.argmax()]))
        return width**3 / 5e10 * max(1, width / CACHED) + width**2 / 1e9


@dataclass(frozen=True)
class Split:
    """Inner column `inner[j]` has the prior row `prior[j]`, or none if that is FLAT.

    `slope[j]` is its coefficient in that row, and `scaling[j]` is the code of its multiplier in
    all the others. `reserved` columns belong to Gaussian processes, and are in neither part.
    """

    equations: Equations
    inner: np.ndarray
    prior: np.ndarray
    slope: np.ndarray
    scaling: np.ndarray
    reserved: np.ndarray

    @classmethod
    def of(cls, equations: Equations, reserved: np.ndarray, barred_rows: np.ndarray) -> "Split":
        """Every column that can be inner. None of those in `barred_rows` is."""
        matrix, size, count = equations.matrix, equations.size, len(equations.weight)
        row, column, code = matrix.row, matrix.column, matrix.code
        candidate = np.zeros(size + 1, bool)
        candidate[column[((equations.widths >= WIDE) | (equations.prior_of < 0))[row]]] = True
        candidate[column[np.isin(row, barred_rows)]] = False
        candidate[reserved], candidate[size] = True, False
        alone = np.bincount(row[candidate[column]], minlength=count) == 1
        candidate[reserved] = False

        owner = np.searchsorted(equations.columns.starts, equations.element, side="right") - 1
        own = np.append(owner, -2)[column] == equations.prior_of[row]
        term = np.full(size + 1, FLAT)  # each column's term in its prior's row
        priors = np.flatnonzero(candidate[column] & own & alone[row] & equations.plain[code])
        term[column[priors]] = priors
        candidate[column[own & (term[column] != np.arange(len(row)))]] = False  # any other prior

        others = term[column] != np.arange(len(row))
        scaling = np.zeros(size + 1, np.int64)
        scaling[column[others]] = code[others]
        candidate[column[others & (scaling[column] != code)]] = False
        inner = np.flatnonzero(candidate)
        flat, term = term[inner] == FLAT, term[inner]
        prior, slope = np.where(flat, FLAT, row[term]), np.where(flat, 1.0, matrix.value[term])
        return cls(equations, inner, prior, slope, scaling[inner], reserved)

    def only(self, kept: np.ndarray) -> "Split":
        """With the inner columns that a mask leaves out moved to the border."""
        arrays = {
            name: getattr(self, name)[kept] for name in ("inner", "prior", "slope", "scaling")
        }
        return replace(self, **arrays)

    @cached_property
    def weight(self) -> np.ndarray:
        """The code of each inner column's prior precision."""
        return np.where(self.prior == FLAT, FLAT, self.equations.weight[self.prior])

    @cached_property
    def group(self) -> np.ndarray:
        """Inner columns with one number here have the same function of the remainder as scale."""
        return group_codes([self.scaling, self.weight + 1], len(self.inner))[0]

    @cached_property
    def border(self) -> np.ndarray:
        """The border's columns, and last the constant's."""
        return np.setdiff1d(np.arange(self.equations.size + 1), [*self.inner, *self.reserved])

    @cached_property
    def rows(self) -> np.ndarray:
        """The rows, other than priors, that hold an inner or a reserved column."""
        matrix, held = self.equations.matrix, np.ones(self.equations.size + 1, bool)
        held[self.border] = False
        counts = np.bincount(matrix.row[held[matrix.column]], minlength=matrix.shape[0])
        return np.setdiff1d(np.flatnonzero(counts), self.prior)

    @cached_property
    def is_spectral(self) -> bool:
        """Whether the inner columns' matrix is a fixed one times one varying number."""
        weights = np.unique(self.equations.weight[self.rows])
        return len(weights) == 1 and not self.group.any() and not len(self.reserved)

    @property
    def seconds(self) -> float:
        """The estimated time at one point."""
        shape, border = (len(self.rows), len(self.inner)), len(self.border)
        rows = len(self.equations.weight) - np.count_nonzero(self.prior != FLAT)
        edge = 2e-6 + rows * border * (5e-9 + 2e-10 * border)
        if self.is_spectral:
            return edge + min(shape) * prod(shape) / 2e9 / POINTS
        columns = np.minimum(np.bincount(self.group), shape[0]).sum()
        side, area = min(shape[0], columns), shape[0] * columns
        return edge + 1e-5 + side**3 / 1e11 + area * (1e-9 + (side + 4 * border) / 8e10)

    def cheapest(self) -> "Split | None":
        """The better of two choices: every column with a proper prior, or the largest group."""
        if not len(self.inner):
            return None
        largest = self.only(self.group == np.bincount(self.group).argmax())
        options = [self.only(self.prior != FLAT), *[largest] * largest.is_spectral]
        options = [option for option in options if len(option.inner) and len(option.rows)]
        return min(options, key=lambda option: option.seconds, default=None)
