"""The half of an exponential family that reads rows of data, and knows nothing of η."""

import math
from abc import ABC, abstractmethod
from typing import NoReturn

from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, Shape, quiet
from conjugacy.families.law import as_events, require_within, restrict
from conjugacy.families.moments import Moments
from conjugacy.families.support import Support


class Statistic(ABC):
    """A sufficient statistic t(x) and a base measure h(x) on a support."""

    name: str
    n_statistics: int
    event_shape: Shape
    support: Support
    moments = Moments()
    n_labels = 0  # the number of categories, if x is a label whose indicators are the statistic

    def __repr__(self) -> str:
        return self.name

    @abstractmethod
    def statistic(self, x: ArrayLike) -> Array:
        """t(x): (..., k) for x of shape (..., *event_shape)."""

    @abstractmethod
    def log_base_inside(self, x: Array) -> Array:
        """log h(x) for x known to be in the support; a scalar if h is constant."""

    @quiet
    def log_base(self, x: ArrayLike) -> Array:
        """log h(x), and -inf outside the support: (...)."""
        x = as_events(x, self.event_shape)
        return restrict(self.log_base_inside(x), x, self.support)

    def contains(self, x: ArrayLike) -> Array:
        """Whether each x is in the support: (...)."""
        return self.support.contains(as_events(x, self.event_shape))

    def observe(self, rows: Array) -> tuple[Array, Array]:
        """The u(x) that `moments` stores the centre and spread of, and log h(x)."""
        return self.statistic(rows), self.log_base_inside(rows)

    @property
    def expansion(self) -> int:
        """About how many statistics each number in a row gives."""
        if self.n_labels:
            return 1
        return max(self.n_statistics // max(math.prod(self.event_shape), 1) // 2, 1)

    def screen(self, rows: Array) -> bool:
        """Whether the rows are in `data_support`, or else sure to give non-finite statistics."""
        return self.data_support.contains_all(rows)

    @property
    def data_support(self) -> Support:
        """The part of the support on which t(x) is finite."""
        return self.support

    def columns_of(self, rows: Array) -> Shape:
        """The batch shape of the columns of (rows, *columns, *event_shape)."""
        as_events(rows, self.event_shape, "the data")
        if rows.ndim == len(self.event_shape):
            raise InvalidInputError(
                f"The data need a first axis of rows, each of shape {self.event_shape}, "
                f"but have shape {rows.shape}."
            )
        return rows.shape[1 : rows.ndim - len(self.event_shape)]

    def refuse_rows(self, rows: Array) -> NoReturn:
        """Raise the error for rows of which some are outside `data_support`."""
        require_within(self.data_support, rows, f"Each observation of {self}")
        raise AssertionError("The rows were expected to leave the support.")
