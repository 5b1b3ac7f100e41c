"""The base of every distribution that the package hands to its users."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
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

    The variable has shape `batch_shape + event_shape`. Moments, `cdf`, `ppf` and `interval` are
    elementwise in that shape; `logpdf` has one value for each event.

    A subclass lists its parameters' ranges in `domains`, passes them to `_bind` in its
    constructor, and defines `mean`, `var`, `logpdf` and `_draw`. It defines either `cdf` and
    `ppf`, or the `marginal` that they then come from.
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

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={abridged(value)}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({listed})"

    @abstractmethod
    def mean(self) -> Array:
        """Each element's mean: inf or NaN where there is none."""

    @abstractmethod
    def var(self) -> Array:
        """Each element's variance: inf or NaN where there is none."""

    def std(self) -> Array:
        """Each element's standard deviation."""
        return np.sqrt(self.var())

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Array:
        """The log density or log mass of each event: -inf outside the support, NaN for NaN."""

    def pdf(self, x: ArrayLike) -> Array:
        """The density or mass of each event."""
        return np.exp(self.logpdf(x))

    def logpmf(self, x: ArrayLike) -> Array:
        """Another name for `logpdf`."""
        return self.logpdf(x)

    def pmf(self, x: ArrayLike) -> Array:
        """Another name for `pdf`."""
        return self.pdf(x)

    def marginal(self) -> "Law":
        """The elements' own laws, as one batch of scalar laws in the variable's shape."""
        raise NotImplementedError(
            f"The elements of {type(self).__name__} have no named law. Take quantiles of draws."
        )

    def cdf(self, x: ArrayLike) -> Array:
        """P(element ≤ x), for each element."""
        return self.marginal().cdf(x)

    def ppf(self, q: ArrayLike) -> Array:
        """Each element's quantile: the least x with cdf(x) ≥ q."""
        return self.marginal().ppf(q)

    def median(self) -> Array:
        """Each element's median."""
        return self.ppf(0.5)

    def interval(self, prob: float = 0.94) -> tuple[Array, Array]:
        """The lower and upper ends of each element's equal-tailed interval of mass `prob`."""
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
        """Independent draws, of shape `size + batch_shape + event_shape`."""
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
        """The same law as a frozen distribution of `scipy.stats`."""
        from scipy import stats

        if self.event_shape and self.batch_shape:
            raise InvalidInputError(
                f"SciPy's multivariate laws are not batched. Index this {type(self).__name__} "
                f"of batch shape {self.batch_shape} first."
            )
        return self._scipy(stats)

    def _scipy(self, stats: Any) -> Any:
        raise NotImplementedError(f"SciPy has no counterpart of {type(self).__name__}.")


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
