"""Sets of values: the supports of variables and the ranges of parameters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from conjugacy.families.arrays import Array, cholesky, diagonal, outer, quiet

ROUNDING = 1e-6  # how far a sum or a transpose may miss; lets single-precision input through


class Support(ABC):
    """A set of scalars (`ndim` 0), vectors (1) or matrices (2). `str` describes a member."""

    ndim: int = 0
    discrete: bool = False

    @abstractmethod
    def contains(self, x: Array) -> Array:
        """Whether each value is a member: (...) for x of shape (..., *event). Never for NaN."""

    def contains_all(self, x: Array) -> bool:
        """Whether every value is a member."""
        return bool(np.all(self.contains(x)))


@dataclass(frozen=True)
class Interval(Support):
    """The finite numbers between two bounds, which belong to it if `closed`."""

    lower: float = -np.inf
    upper: float = np.inf
    closed: bool = True

    def contains(self, x: Array) -> Array:
        if self.closed:
            return (x >= self.lower) & (x <= self.upper) & np.isfinite(x)
        return (x > self.lower) & (x < self.upper)

    def contains_all(self, x: Array) -> bool:
        return x.size == 0 or bool(self.contains(x.min()) and self.contains(x.max()))

    def __str__(self) -> str:
        opening = "[" if self.closed and np.isfinite(self.lower) else "("
        closing = "]" if self.closed and np.isfinite(self.upper) else ")"
        return f"a number in {opening}{self.lower:g}, {self.upper:g}{closing}"


@dataclass(frozen=True)
class Integers(Support):
    """The whole numbers from `lower` to `upper`, both included. Either may be infinite."""

    lower: float = 0
    upper: float = np.inf
    discrete = True

    def contains(self, x: Array) -> Array:
        return (x >= self.lower) & (x <= self.upper) & np.isfinite(x) & (x == np.floor(x))

    def __str__(self) -> str:
        return f"a whole number from {self.lower} to {self.upper}"


@dataclass(frozen=True)
class Vectors(Support):
    """Vectors whose entries lie in a scalar set, and sum to `total` if that is given."""

    entries: Support
    total: Array = None
    ndim = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "discrete", self.entries.discrete)

    @quiet
    def _sums_to_total(self, x: Array) -> Array:
        if self.total is None:
            return True
        return np.abs(x @ np.ones(x.shape[-1]) - self.total) <= ROUNDING

    def contains(self, x: Array) -> Array:
        return self.entries.contains(x).all(axis=-1) & self._sums_to_total(x)

    def contains_all(self, x: Array) -> bool:
        return self.entries.contains_all(x) and bool(np.all(self._sums_to_total(x)))

    def __str__(self) -> str:
        summing = "" if self.total is None else f" that sums to {self.total}"
        return f"a vector{summing}, each entry {self.entries}"


@dataclass(frozen=True)
class PositiveDefinite(Support):
    """Symmetric positive definite matrices."""

    ndim = 2

    @quiet
    def contains(self, x: Array) -> Array:
        if x.shape[-1] != x.shape[-2]:
            return np.zeros(x.shape[:-2], dtype=bool)
        scale = np.sqrt(diagonal(x))
        symmetric = np.abs(x - x.mT) <= ROUNDING * outer(scale, scale)
        return symmetric.all(axis=(-2, -1)) & np.isfinite(cholesky(x)[..., 0, 0])

    def __str__(self) -> str:
        return "a symmetric positive definite matrix"


REAL = Interval()
POSITIVE = Interval(0, closed=False)
NONNEGATIVE = Interval(0)
UNIT = Interval(0, 1)
SIMPLEX = Vectors(NONNEGATIVE, total=1)
COUNTS = Integers()
