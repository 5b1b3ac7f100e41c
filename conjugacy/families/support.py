"""Sets of values: the supports of variables and the ranges of parameters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, abridged, as_floats, diagonal, outer, quiet
from conjugacy.numerics.matrices import cholesky
from conjugacy.numerics.resources import require_memory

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
    """The finite numbers between two bounds.

    Parameters
    ----------
    lower, upper : float
        Either may be infinite.
    closed : bool
        Whether the bounds themselves belong to it.

    Examples
    --------
    >>> cj.families.Interval(0, 1, closed=False).contains(np.array([0, 0.5]))
    array([False,  True])
    """

    lower: float = -np.inf
    upper: float = np.inf
    closed: bool = True

    def contains(self, x: Array) -> Array:
        if self.closed:
            return (x >= self.lower) & (x <= self.upper) & np.isfinite(x)
        return (x > self.lower) & (x < self.upper)

    @property
    def sides(self) -> tuple["Interval"]:
        """The interval as a box of one side."""
        return (self,)

    def contains_all(self, x: Array) -> bool:
        return x.size == 0 or bool(self.contains(x.min()) and self.contains(x.max()))

    def __str__(self) -> str:
        opening = "[" if self.closed and np.isfinite(self.lower) else "("
        closing = "]" if self.closed and np.isfinite(self.upper) else ")"
        return f"a number in {opening}{self.lower:g}, {self.upper:g}{closing}"


@dataclass(frozen=True)
class Integers(Support):
    """The whole numbers between two bounds.

    Parameters
    ----------
    lower, upper : float
        Both are included. Either may be infinite.

    Examples
    --------
    >>> cj.families.Integers(1, np.inf).contains(np.array([0, 1, 1.5]))
    array([False,  True, False])
    """

    lower: float = 0
    upper: float = np.inf
    discrete = True

    def contains(self, x: Array) -> Array:
        return (x >= self.lower) & (x <= self.upper) & np.isfinite(x) & (x == np.floor(x))

    def contains_all(self, x: Array) -> bool:
        if np.ndim(self.lower) or np.ndim(self.upper):
            return super().contains_all(x)
        within = Interval(self.lower, self.upper).contains_all(x)
        return within and (x.dtype.kind != "f" or bool(np.all(x == np.floor(x))))

    def __str__(self) -> str:
        return f"a whole number from {abridged(self.lower)} to {abridged(self.upper)}"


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
        summing = "" if self.total is None else f" that sums to {abridged(self.total)}"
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


@dataclass(frozen=True, init=False)
class Box(Support):
    """Vectors with each entry in an interval of its own.

    Parameters
    ----------
    *sides : Interval or (lower, upper)
        The interval of each entry.

    Examples
    --------
    >>> cj.families.Box((0, 1), (0, np.inf)).contains(np.array([[0.5, 7], [2, 7]]))
    array([ True, False])
    """

    sides: tuple[Interval, ...]
    ndim = 1

    def __init__(self, *sides: Interval | tuple[float, float]) -> None:
        intervals = tuple(side if isinstance(side, Interval) else Interval(*side) for side in sides)
        object.__setattr__(self, "sides", intervals)

    def contains(self, x: Array) -> Array:
        return np.all([side.contains(x[..., i]) for i, side in enumerate(self.sides)], axis=0)

    def __str__(self) -> str:
        return "a vector of " + " and ".join(map(str, self.sides))


class Table(Support):
    """A finite set of states.

    Parameters
    ----------
    states : array of shape (n,) or (n, d)
        Different numbers, or different vectors.

    Examples
    --------
    >>> cj.families.Table([0.5, 2]).contains(np.array([1.0, 2.0]))
    array([False,  True])
    """

    discrete = True

    def __init__(self, states: ArrayLike) -> None:
        self.states = np.array(as_floats(states, "The support"))
        self.ndim = self.states.ndim - 1
        if self.ndim not in (0, 1) or not self.states.size or not np.isfinite(self.states).all():
            raise InvalidInputError(
                "A table of states must be a finite, non-empty array of shape (n,) or (n, d). "
                "Write an interval as a tuple: (0, np.inf)."
            )
        self._sorted = np.unique(self._keys(self.states))
        if len(self._sorted) < len(self.states):
            raise InvalidInputError("The support lists a state twice.")

    def _keys(self, x: Array) -> Array:
        if self.ndim == 0:
            return x
        rows = np.ascontiguousarray(x + 0.0)  # adding 0 turns -0.0 into 0.0
        return rows.view(f"V{rows.itemsize * rows.shape[-1]}")[..., 0]

    def contains(self, x: Array) -> Array:
        keys = self._keys(x)
        return self._sorted.take(np.searchsorted(self._sorted, keys), mode="clip") == keys

    def __str__(self) -> str:
        return f"one of {abridged(self.states)}"


def as_support(given: Any) -> Support:
    """A tuple of two numbers is an interval, and up to three such tuples are a box.

    A range, list, set or array is a table of states.
    """

    def is_interval(item: Any) -> bool:
        return isinstance(item, tuple) and len(item) == 2 and all(map(np.isscalar, item))

    if isinstance(given, Support):
        return given
    if is_interval(given):
        return Interval(*given)
    few = isinstance(given, list | tuple) and 0 < len(given) <= 3
    if few and all(is_interval(side) and side[0] < side[1] for side in given):
        return Box(*given)
    if isinstance(given, range):
        require_memory(32.0 * len(given), "The table of states", "Use Integers(lower, np.inf).")
        return Table(np.arange(given.start, given.stop, given.step))
    return Table(sorted(given) if isinstance(given, set | frozenset) else given)


def as_table(support: Support) -> Table | None:
    """The table of a finite support's states, or None if there are infinitely many."""
    if isinstance(support, Integers) and np.isfinite(support.upper - support.lower):
        support = as_support(range(int(support.lower), int(support.upper) + 1))
    return support if isinstance(support, Table) else None


def clipped(support: Support, low: Array, high: Array) -> Support | None:
    """The part of an unbounded support between two points; None if it has no such part."""
    if isinstance(support, Integers) and np.isinf(support.upper - support.lower):
        small = high - low < 2**20
        return Integers(max(low, support.lower), min(high, support.upper)) if small else None
    if not isinstance(support, Interval | Box):
        return None
    sides = support.sides
    parts = [
        Interval(max(a, side.lower), min(b, side.upper))
        for a, b, side in zip(np.atleast_1d(low), np.atleast_1d(high), sides, strict=True)
    ]
    if all(np.isfinite(side.upper - side.lower) for side in sides) or not np.all(low < high):
        return None
    return Box(*parts) if isinstance(support, Box) else parts[0]


REAL = Interval()
POSITIVE = Interval(0, closed=False)
NONNEGATIVE = Interval(0)
UNIT = Interval(0, 1)
SIMPLEX = Vectors(NONNEGATIVE, total=1)
COUNTS = Integers()
