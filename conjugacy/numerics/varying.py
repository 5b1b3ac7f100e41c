"""Sparse matrices whose entries are sums of known numbers times a few that vary by point."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array, sparray

from conjugacy.numerics.grouping import group_codes


@dataclass(frozen=True)
class VaryingMatrix:
    """Term t adds value[t] × multipliers[code[t]] to the entry at (row[t], column[t])."""

    shape: tuple[int, int]
    row: np.ndarray
    column: np.ndarray
    code: np.ndarray
    value: np.ndarray

    def where(self, kept: np.ndarray) -> "VaryingMatrix":
        """Only the terms that a mask keeps."""
        arrays = (self.row, self.column, self.code, self.value)
        return VaryingMatrix(self.shape, *(array[kept] for array in arrays))

    def take(self, rows: np.ndarray, columns: np.ndarray) -> "VaryingMatrix":
        """The matrix of some distinct rows and columns, in their given order."""
        new_row, new_column = (np.full(length, -1) for length in self.shape)
        new_row[rows], new_column[columns] = np.arange(len(rows)), np.arange(len(columns))
        row, column = new_row[self.row], new_column[self.column]
        moved = VaryingMatrix((len(rows), len(columns)), row, column, self.code, self.value)
        return moved.where((row >= 0) & (column >= 0))

    def scaled_rows(self, factors: np.ndarray) -> "VaryingMatrix":
        """diag(factors) @ self."""
        return replace(self, value=self.value * factors[self.row])

    def times(self, right: sparray) -> "VaryingMatrix":
        """self @ right."""
        piece, member = group_codes([self.row, self.code], len(self.row))
        pieces = csr_array((self.value, (piece, self.column)), (len(member), self.shape[1]))
        found = (pieces @ right).tocoo()
        row, code = self.row[member][found.row], self.code[member][found.row]
        shape = (self.shape[0], right.shape[1])
        return VaryingMatrix(shape, row, found.col.astype(np.int64), code, found.data)

    def features(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A dense column for each pair of a column and a code, and each pair's column and code."""
        feature, member = group_codes([self.column, self.code], len(self.row))
        shape = (self.shape[0], len(member))
        dense = coo_array((self.value, (self.row, feature)), shape).toarray()
        return dense, self.column[member], self.code[member]

    @classmethod
    def of_features(
        cls, dense: np.ndarray, column: np.ndarray, code: np.ndarray, width: int
    ) -> "VaryingMatrix":
        """The inverse of `features`, for a matrix with `width` columns."""
        row, feature = np.nonzero(dense)
        return cls((len(dense), width), row, column[feature], code[feature], dense[row, feature])

    def above(self, other: "VaryingMatrix") -> "VaryingMatrix":
        """This matrix's rows, and then the other's."""
        return VaryingMatrix(
            (self.shape[0] + other.shape[0], self.shape[1]),
            np.concatenate([self.row, other.row + self.shape[0]]),
            np.concatenate([self.column, other.column]),
            np.concatenate([self.code, other.code]),
            np.concatenate([self.value, other.value]),
        )

    def sparse(self, multipliers: np.ndarray) -> csr_array:
        """The matrix at the first of the points, given multipliers (codes, points)."""
        values = self.value * multipliers[self.code, 0]
        return csr_array((values, (self.row, self.column)), self.shape)

    @cached_property
    def _by_code(self) -> csr_array:
        shape = (self.shape[0] * self.shape[1], int(self.code.max(initial=0)) + 1)
        index = (self.column * self.shape[0] + self.row, self.code)
        return csr_array((self.value, index), shape)

    def at(self, multipliers: np.ndarray) -> np.ndarray:
        """The matrices (points, rows, columns), given multipliers (codes, points)."""
        flat = self._by_code @ multipliers[: self._by_code.shape[1]]
        # Each column is contiguous, as LAPACK and NumPy's inner loops like it.
        return np.ascontiguousarray(flat.T).reshape(flat.shape[1], *self.shape[::-1]).mT
