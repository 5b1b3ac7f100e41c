"""Parts of a dense block, each a linear function of standard normals u under its prior.

A part's columns are x = mean + root(u). The rows see only k combinations c of the u, through a
matrix of shape (rows, k). Arrays have the points first, and vectors side by side last.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from conjugacy.numerics.ridge import product, solve_lower
from conjugacy.numerics.varying import VaryingMatrix

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class Coefficients:
    """All that varies with the remainder, at some points.

    `roots` (weights, points) are the square roots of the rows' weights, `scalings` are the
    monomials inside the residuals (scalings, points), and `factors` has the lower Cholesky factor
    of each Gaussian process (points, n, n).
    """

    roots: np.ndarray
    scalings: np.ndarray
    factors: Mapping[str, np.ndarray] = field(default_factory=dict)


class Part(Protocol):
    """`columns` are the part's among the block's, and `seen` is the k of the module's docstring."""

    columns: np.ndarray
    seen: int

    def design(self, given: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        """The rows' matrix, and a factor (points, k, 1) for each of its columns."""

    def log_volume(self, given: Coefficients) -> np.ndarray | float:
        """The log of the integral of the prior's terms that the block holds."""

    def root(self, given: Coefficients, u: np.ndarray) -> np.ndarray:
        """Map standard normals to deviations from the prior's mean."""

    def unroot(self, given: Coefficients, deviations: np.ndarray) -> np.ndarray:
        """The inverse of `root`."""

    def project(self, u: np.ndarray) -> np.ndarray:
        """The combinations c that the rows see."""

    def merge(self, u: np.ndarray, c: np.ndarray) -> np.ndarray:
        """The u that has these combinations, and is otherwise as given."""


class Independent:
    """Column j has the prior precision slope[j]² × weight number `weight[j]`, or a flat prior.

    The rows multiply it by scaling number `scaling[j]`. With `directions` (columns, k), which are
    orthonormal, all the columns share these two numbers and c = directionsᵀ u. Otherwise c = u.
    """

    def __init__(
        self,
        columns: np.ndarray,
        slope: np.ndarray,
        weight: np.ndarray,
        scaling: np.ndarray,
        matrix: np.ndarray,
        directions: np.ndarray | None = None,
    ) -> None:
        self.columns, self.matrix, self.directions = columns, matrix, directions
        self.seen, self.flat = matrix.shape[1], bool(weight[0] < 0)
        distinct = slice(None) if directions is None else slice(1)
        self._weight, self._scaling = weight[distinct], scaling[distinct]
        self._slope = np.abs(slope)[:, None]
        self._log_volume = len(columns) * LOG_ROOT_2PI - np.log(self._slope).sum()

    def _prior_roots(self, given: Coefficients) -> np.ndarray:
        roots = given.roots[self._weight].T[..., None]
        return np.ones_like(roots) if self.flat else roots

    def design(self, given: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        factors = given.scalings[self._scaling].T[..., None] / self._prior_roots(given)
        return self.matrix, np.broadcast_to(factors, (len(factors), self.seen, 1))

    def log_volume(self, given: Coefficients) -> np.ndarray | float:
        return self._log_volume - len(self.columns) * np.log(self._prior_roots(given)).mean((1, 2))

    def root(self, given: Coefficients, u: np.ndarray) -> np.ndarray:
        return u / (self._slope * self._prior_roots(given))

    def unroot(self, given: Coefficients, deviations: np.ndarray) -> np.ndarray:
        return deviations * (self._slope * self._prior_roots(given))

    def project(self, u: np.ndarray) -> np.ndarray:
        return u if self.directions is None else product(self.directions.T, u)

    def merge(self, u: np.ndarray, c: np.ndarray) -> np.ndarray:
        if self.directions is None:
            return c
        if self.seen == len(self.columns):
            return product(self.directions, c)
        for _ in range(2):  # the first pass leaves rounding errors, where c may be far smaller
            u = u + product(self.directions, c - self.project(u))
        return u


class Correlated:
    """One vector L u of the Gaussian process `name`. The rows multiply it by `matrix`."""

    def __init__(self, name: str, columns: np.ndarray, matrix: VaryingMatrix) -> None:
        self.name, self.columns, self.seen, self._matrix = name, columns, len(columns), matrix
        self._selects = np.bincount(matrix.row).max(initial=0) <= 1
        if self._selects:
            self._chosen = np.zeros(matrix.shape[0], np.int64)
            self._chosen[matrix.row] = matrix.column
            self._matrix = replace(matrix, shape=(matrix.shape[0], 1), column=0 * matrix.column)

    def design(self, given: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        factor, matrix = given.factors[self.name], self._matrix.at(given.scalings)
        rows = factor[:, self._chosen] * matrix if self._selects else matrix @ factor
        return rows, np.ones((len(rows), self.seen, 1))

    def log_volume(self, given: Coefficients) -> float:
        return 0.0

    def root(self, given: Coefficients, u: np.ndarray) -> np.ndarray:
        return given.factors[self.name] @ u

    def unroot(self, given: Coefficients, deviations: np.ndarray) -> np.ndarray:
        return solve_lower(given.factors[self.name], deviations)

    def project(self, u: np.ndarray) -> np.ndarray:
        return u

    def merge(self, u: np.ndarray, c: np.ndarray) -> np.ndarray:
        return c


class NonCentred(Correlated):
    """The model's variable is u itself, and the rows multiply L u."""

    def root(self, given: Coefficients, u: np.ndarray) -> np.ndarray:
        return u

    def unroot(self, given: Coefficients, deviations: np.ndarray) -> np.ndarray:
        return deviations
