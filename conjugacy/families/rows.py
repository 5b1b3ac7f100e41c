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
    """A sufficient statistic t(x) and a base measure h(x) on a support.

    This is all that is needed to reduce rows of data. `Family` adds the natural parameters.
    """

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
        """Compute the sufficient statistic t(x).

        Parameters
        ----------
        x : array of shape (..., *event_shape)

        Returns
        -------
        array of shape (..., k)

        Examples
        --------
        >>> cj.families.Normal.statistic([1, 3]).tolist()
        [[1.0, 1.0], [3.0, 9.0]]
        """

    @abstractmethod
    def log_base_inside(self, x: Array) -> Array:
        """log h(x) for x known to be in the support; a scalar if h is constant."""

    @quiet
    def log_base(self, x: ArrayLike) -> Array:
        """Compute log h(x), the logarithm of the base measure.

        Parameters
        ----------
        x : array of shape (..., *event_shape)

        Returns
        -------
        array of shape (...)
            It is -inf outside the support.

        Examples
        --------
        >>> cj.families.Poisson.log_base([2, 2.5])
        array([-0.6931,    -inf])
        """
        x = as_events(x, self.event_shape)
        return restrict(self.log_base_inside(x), x, self.support)

    def contains(self, x: ArrayLike) -> Array:
        """Test whether each x is in the support.

        Parameters
        ----------
        x : array of shape (..., *event_shape)

        Returns
        -------
        boolean array of shape (...)

        Examples
        --------
        >>> cj.families.Binomial.contains([3, 11], n=10)
        array([ True, False])
        """
        return self.support.contains(as_events(x, self.event_shape))

    def observe(self, rows: Array) -> tuple[Array, Array]:
        """Compute the coordinates u(x) whose centre and spread are stored, and log h(x)."""
        return self.statistic(rows), self.log_base_inside(rows)

    @property
    def expansion(self) -> int:
        """A rough count of the statistics that each number in a row gives, to size blocks by."""
        if self.n_labels:
            return 1
        return max(self.n_statistics // max(math.prod(self.event_shape), 1) // 2, 1)

    def screen(self, rows: Array) -> bool:
        """Test the rows cheaply. Bad rows may pass only if their statistics will not be finite."""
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
