"""The base of every distribution that the package hands to its users."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, Shape, abridged, as_floats, as_shape, place_of
from conjugacy.families.labelled import Labelled
from conjugacy.families.shortest import shortest_interval
from conjugacy.families.support import Support
from conjugacy.numerics.resources import require_memory

type Seed = np.random.Generator | int | None


class Law(Labelled, ABC):
    """A batch of distributions of one kind.

    The variable has shape `batch_shape + event_shape`. Moments, `cdf`, `ppf`, `interval` and `hdi`
    are elementwise in that shape, and `logpdf` has one value for each event. Arguments broadcast
    against the batch. The methods are documented here once, for every law.

    A subclass lists its parameters' ranges in `domains`, passes them to `_bind` in its constructor,
    and defines `logpdf` and `_draw`. It defines either `mean`, `var`, `cdf` and `ppf`, or the
    `marginal` that they then come from.

    Attributes
    ----------
    batch_shape : tuple of int
        The shape of the array of distributions. Indexing a law indexes these axes.
    event_shape : tuple of int
        The shape of one distribution's value, which is () for a number.

    Examples
    --------
    >>> law = cj.families.Dirichlet([[1, 2, 3], [4, 4, 4]])
    >>> law.batch_shape, law.event_shape, law[0]
    ((2,), (3,), Dirichlet(a=[1, 2, 3]))
    """

    domains: ClassVar[Mapping[str, Support]] = {}
    batch_shape: Shape = ()
    event_shape: Shape = ()

    def _bind(self, *values: ArrayLike) -> None:
        """Validate the parameters, in the order of `domains`, and keep copies as attributes."""
        arrays = []
        for (name, domain), value in zip(self.domains.items(), values, strict=True):
            label = f"{type(self).__name__}'s {name}"
            array = np.array(as_floats(value, label))
            if array.ndim < domain.ndim or 0 in array.shape[array.ndim - domain.ndim :]:
                raise InvalidInputError(f"{label} must be {domain}; its shape is {array.shape}.")
            require_within(domain, array, label)
            arrays.append(array)
        self._assign(*arrays)

    def _assign(self, *arrays: Array) -> None:
        """Keep the parameters, broadcast to one batch shape, without checking their values."""
        arrays = tuple(np.asarray(array) for array in arrays)
        splits = [a.ndim - d.ndim for a, d in zip(arrays, self.domains.values(), strict=True)]
        events = [array.shape[split:] for array, split in zip(arrays, splits, strict=True)]
        try:
            self.batch_shape = np.broadcast_shapes(
                *(array.shape[:split] for array, split in zip(arrays, splits, strict=True))
            )
            if len({length for event in events for length in event}) > 1:
                raise ValueError
        except ValueError:
            shapes = {name: a.shape for name, a in zip(self.domains, arrays, strict=True)}
            raise InvalidInputError(
                f"The shapes of {type(self).__name__}'s parameters do not fit together: {shapes}."
            ) from None
        for name, array, event in zip(self.domains, arrays, events, strict=True):
            setattr(self, name, np.broadcast_to(array, self.batch_shape + event)[()])
        self.event_shape = self._event_shape()

    def _event_shape(self) -> Shape:
        return self.event_shape

    def _as_value(self, x: ArrayLike) -> Array:
        return as_events(x, self.event_shape)

    @property
    def shape(self) -> Shape:
        """The shape of one draw."""
        return self.batch_shape + self.event_shape

    @property
    def parameters(self) -> dict[str, Array]:
        """The ordinary parameters, by name."""
        return {name: getattr(self, name) for name in self.domains}

    def __getitem__(self, index: Any) -> Self:
        """The distributions at an index of the batch."""
        positions = np.arange(np.prod(self.batch_shape, dtype=int)).reshape(self.batch_shape)[index]
        where = np.unravel_index(positions, self.batch_shape) if self.batch_shape else index
        return type(self)(**{name: value[where] for name, value in self.parameters.items()})

    def _elements(self, index: Array) -> "Law":
        """The laws of the elements at flat positions of the shape, for a law of vectors."""
        with suppress(NotImplementedError):
            return self.marginal()[np.unravel_index(index, self.shape)]
        return Elements(self, index)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={abridged(value)}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({listed})"

    def mean(self) -> Array:
        """Compute each element's mean.

        Returns
        -------
        array of the variable's shape
            It is inf or NaN where there is no mean.

        Examples
        --------
        >>> cj.families.Pareto([0.5, 3], 2).mean()
        array([inf,  3.])
        """
        return self.marginal().mean()

    def var(self) -> Array:
        """Compute each element's variance.

        Returns
        -------
        array of the variable's shape
            It is inf or NaN where there is no variance.

        Examples
        --------
        >>> cj.families.Gamma([2, 8], 2).var()
        array([0.5, 2. ])
        """
        return self.marginal().var()

    def std(self) -> Array:
        """Compute each element's standard deviation.

        Returns
        -------
        array of the variable's shape

        Examples
        --------
        >>> cj.families.Poisson([4, 9]).std()
        array([2., 3.])
        """
        return np.sqrt(self.var())

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Array:
        """Compute the log density, or for a discrete law the log mass, of each event.

        Parameters
        ----------
        x : array of shape (..., *event_shape)

        Returns
        -------
        array of shape (...), broadcast with the batch
            It is -inf outside the support, and NaN where x is.

        Examples
        --------
        >>> cj.families.Exponential(1).logpdf([-1, 2])
        array([-inf,  -2.])
        """

    def pdf(self, x: ArrayLike) -> Array:
        """Compute the density, or for a discrete law the mass, of each event.

        Parameters
        ----------
        x : array of shape (..., *event_shape)

        Returns
        -------
        array of shape (...), broadcast with the batch

        Examples
        --------
        >>> cj.families.Binomial(2, 0.5).pdf([0, 1, 2])
        array([0.25, 0.5 , 0.25])
        """
        return np.exp(self.logpdf(x))

    def logpmf(self, x: ArrayLike) -> Array:
        """Another name for `logpdf`."""
        return self.logpdf(x)

    def pmf(self, x: ArrayLike) -> Array:
        """Another name for `pdf`."""
        return self.pdf(x)

    def marginal(self) -> "Law":
        """Give each element's own law.

        Returns
        -------
        Law
            One batch of scalar laws, in the variable's shape.

        Raises
        ------
        NotImplementedError
            If the elements have no named law.

        Examples
        --------
        >>> cj.families.Dirichlet([1, 2, 3]).marginal()
        Beta(alpha=[1, 2, 3], beta=[5, 4, 3])
        """
        raise NotImplementedError(
            f"The elements of {type(self).__name__} have no named law. Take quantiles of draws."
        )

    def cdf(self, x: ArrayLike) -> Array:
        """Compute P(element ≤ x) for each element.

        Parameters
        ----------
        x : array that broadcasts with the variable's shape

        Returns
        -------
        array of the broadcast shape

        Examples
        --------
        >>> cj.families.Beta(2, 1).cdf([0.5, 1])
        array([0.25, 1.  ])
        """
        return self.marginal().cdf(x)

    def ppf(self, q: ArrayLike) -> Array:
        """Compute each element's quantile, which is the least x with cdf(x) ≥ q.

        Parameters
        ----------
        q : array that broadcasts with the variable's shape

        Returns
        -------
        array of the broadcast shape
            It is NaN where q is not between 0 and 1.

        Examples
        --------
        >>> cj.families.Poisson(10).ppf([0.05, 0.95])
        array([ 5., 15.])
        """
        return self.marginal().ppf(q)

    def median(self) -> Array:
        """Compute each element's median.

        Returns
        -------
        array of the variable's shape

        Examples
        --------
        >>> cj.families.LogNormal(0, [1, 2]).median()
        array([1., 1.])
        """
        return self.ppf(0.5)

    def interval(self, prob: float = 0.94) -> tuple[Array, Array]:
        """Compute each element's equal-tailed interval.

        Parameters
        ----------
        prob : float
            The interval's mass, from 0 to 1.

        Returns
        -------
        lower, upper : arrays of the variable's shape

        Examples
        --------
        >>> cj.families.Normal(0, 1).interval(0.95)
        (-1.96, 1.96)
        """
        if not 0 <= prob <= 1:
            raise InvalidInputError(f"An interval's mass must be between 0 and 1, not {prob}.")
        return self.ppf((1 - prob) / 2), self.ppf((1 + prob) / 2)

    def hdi(self, prob: float = 0.94) -> tuple[Array, Array]:
        """Find each element's highest-density interval: the shortest one with mass `prob`.

        The ends come from the law's own quantiles and density, and are as accurate as those.
        The result is always one interval. If the density has several modes it may span the trough
        between them. If the density is U-shaped, as that of Beta(0.5, 0.7) is, it starts at one
        end of the support, whichever gives the shorter interval.

        A discrete law's interval includes both ends and has at least the mass asked for. Of
        equally short ones, it is the one with the most mass, and then the lowest.

        Parameters
        ----------
        prob : float
            The mass, above 0 and at most 1.

        Returns
        -------
        lower, upper : arrays of the variable's shape

        Examples
        --------
        >>> cj.families.Gamma(3, 1).hdi(0.9)
        (0.4413, 5.4792)
        >>> cj.families.Poisson([1, 10]).hdi(0.9)
        (array([0., 5.]), array([ 2., 15.]))
        """
        if not 0 < prob <= 1:
            raise InvalidInputError(f"An HDI's mass must be above 0 and at most 1, not {prob}.")
        lower, upper = self._shortest(prob) if prob < 1 and all(self.shape) else self.interval(prob)
        return lower, upper

    def _shortest(self, prob: float) -> Array:
        """The ends of `hdi`: (2, *shape)."""
        if type(self).marginal is not Law.marginal:
            return self.marginal()._shortest(prob)
        return shortest_interval(self, prob, self._states())

    def _states(self) -> Array:
        """The values of a law on a table of states, whose masses may have any shape; else None."""
        return None

    def sample(self, size: int | Shape = (), rng: Seed = None) -> Array:
        """Make independent draws.

        Parameters
        ----------
        size : int or tuple of int
            The number of draws from each distribution. By default there is one, with no axis.
        rng : numpy.random.Generator, int or None
            The generator, or a seed for one.

        Returns
        -------
        array of shape size + batch_shape + event_shape

        Examples
        --------
        >>> cj.families.Normal([0, 5], 1).sample(100, rng=0).shape
        (100, 2)
        """
        shape = as_shape(size) + self.batch_shape
        n_bytes = 8 * np.prod(shape + self.event_shape, dtype=float)
        if n_bytes > 1e8:  # asking the system about memory costs more than a small draw
            require_memory(n_bytes, f"Draws of shape {shape + self.event_shape}", "Ask for fewer.")
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(self._draw(shape, np.random.default_rng(rng)))[()]

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        """Draws of shape `shape + event_shape`, where `shape` ends in the batch shape."""
        return self.ppf(rng.random(shape))

    def to_scipy(self) -> Any:
        """Convert the law to SciPy's form.

        Returns
        -------
        frozen distribution of `scipy.stats`

        Raises
        ------
        NotImplementedError
            If SciPy has no such distribution.

        Examples
        --------
        >>> cj.families.Gamma(3, 2).to_scipy().mean()
        1.5
        """
        from scipy import stats

        if self.event_shape and self.batch_shape:
            raise InvalidInputError(
                f"SciPy's multivariate laws are not batched. Index this {type(self).__name__} "
                f"of batch shape {self.batch_shape} first."
            )
        return self._scipy(stats)

    def _scipy(self, stats: Any) -> Any:
        raise NotImplementedError(f"SciPy has no counterpart of {type(self).__name__}.")


class Delegating(Law):
    """A law whose `cdf` and `ppf` both go to the method of that name of some other objects."""

    @abstractmethod
    def _apply(self, method: str, argument: Array, /) -> Array: ...

    def cdf(self, x: ArrayLike) -> Array:
        return self._apply("cdf", as_floats(x, "x"))

    def ppf(self, q: ArrayLike) -> Array:
        return self._apply("ppf", as_floats(q, "q"))


class Elements(Delegating):
    """The elements of a draw of `whole` at the flat positions `index`, with its CDFs."""

    def __init__(self, whole: Law, index: Array) -> None:
        self.whole, self.index, self.batch_shape = whole, np.asarray(index), np.shape(index)

    def __repr__(self) -> str:
        return f"Elements({self.whole}, index={abridged(self.index)})"

    def __getitem__(self, index: Any) -> Any:
        return Elements(self.whole, self.index[index])

    def _pick(self, values: Array, index: Array) -> Array:
        leading = np.shape(values)[: np.ndim(values) - len(self.whole.shape)]
        return np.reshape(values, (*leading, -1))[..., index][()]

    def mean(self) -> Array:
        return self._pick(self.whole.mean(), self.index)

    def var(self) -> Array:
        return self._pick(self.whole.var(), self.index)

    def _shortest(self, prob: float) -> Array:
        return [self._pick(end, self.index) for end in self.whole._shortest(prob)]

    def _apply(self, method: str, argument: Array) -> Array:
        x, index = np.broadcast_arrays(argument, self.index)
        out = np.empty(x.shape)
        for position in np.unique(self.index):
            values = x[index == position].reshape(-1, *[1] * len(self.whole.shape))
            out[index == position] = self._pick(getattr(self.whole, method)(values), position)
        return out[()]

    def logpdf(self, x: ArrayLike) -> Array:
        if not self.whole.event_shape:
            return self._apply("logpdf", as_floats(x, "x"))
        raise NotImplementedError(f"The elements of {self.whole} have no density of their own.")

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        size = shape[: len(shape) - len(self.batch_shape)]
        return self._pick(self.whole.sample(size, rng), self.index)


def require_within(domain: Support, values: Array, label: str) -> None:
    """Refuse values outside `domain`, naming the first."""
    if not domain.contains_all(values):
        outside = ~domain.contains(values)
        first = np.broadcast_to(values, outside.shape + values.shape[values.ndim - domain.ndim :])
        raise InvalidInputError(
            f"{label} must be {domain}, but is {abridged(first[outside][0])}{place_of(outside)}."
        )


def as_events(x: ArrayLike, event_shape: Shape, name: str = "x") -> Array:
    """`x` as floats whose last axes are `event_shape`."""
    values = as_floats(x, name)
    if values.shape[max(values.ndim - len(event_shape), 0) :] != event_shape:
        raise InvalidInputError(
            f"The shape of {name} must end in {event_shape}, but it is {values.shape}."
        )
    return values


def restrict(log_density: Array, x: Array, support: Support) -> Array:
    """`log_density` on the support, -inf off it, and NaN where x is."""
    missing = np.isnan(x).any(axis=tuple(range(-support.ndim, 0)))
    return np.where(support.contains(x), log_density, np.where(missing, np.nan, -np.inf))[()]
