"""The base of the built-in families, each of which is one class.

An instance is a batch of distributions. The class is the family: `Gamma.log_partition(eta)`.
Parameters that are not natural (a Binomial's `n`, a `dimension`) are keywords of the class methods,
and `Binomial.given(n=10)` is a `Family` object that holds them.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import BoundaryError, InfeasibleError, InvalidInputError
from conjugacy.families.arrays import Array, Shape, abridged, as_floats, place_of, quiet
from conjugacy.families.family import Family, Member
from conjugacy.families.law import as_events, require_within, restrict
from conjugacy.families.moments import Moments
from conjugacy.families.sources import Names
from conjugacy.families.statistics import SufficientStatistics, gather
from conjugacy.families.support import REAL, Integers, Interval, Support

REGISTRY: dict[str, type["Named"]] = {}


def register[T: type["Named"]](kind: T) -> T:
    """Enrol a built-in family, and so put it under the suite of laws."""
    REGISTRY[kind.__name__] = kind
    return kind


class Named(Member):
    """A member of a built-in family. docs/adding-a-family.md lists what a subclass states."""

    fixed_names: ClassVar[tuple[str, ...]] = ()
    moments: ClassVar[Moments] = Moments()
    support: ClassVar[Support]
    interior: ClassVar[Support | None] = None  # where t(x) is finite, if not the whole support
    n_statistics: ClassVar[int] = 1
    variants: ClassVar[dict[str, type["Named"]]] = {}  # with one natural parameter held, by name

    # What a subclass states. Its `fixed_names` are attributes of the `family` argument.

    @staticmethod
    @abstractmethod
    def _statistic(x: Array, family: Any) -> Array: ...

    @staticmethod
    def _log_base(x: Array, family: Any) -> Array:
        return 0.0

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return cls._statistic(x, family)

    @classmethod
    def _observe(cls, x: Array, family: Any) -> tuple[Array, Array]:
        return cls._coordinates(x, family), cls._log_base(x, family)

    @classmethod
    def _support(cls, family: Any) -> Support:
        return cls.support

    @classmethod
    def _n_statistics(cls, family: Any) -> int:
        return cls.n_statistics

    @staticmethod
    def _dimension(n_statistics: int) -> int:
        return n_statistics

    @classmethod
    def _fixed_by(cls, rows: Array) -> dict[str, Any]:
        """The fixed parameters that can be read from data."""
        return {"dimension": rows.shape[-1]} if cls.support.ndim and rows.ndim else {}

    @classmethod
    def _split(cls, mean: Array, family: Any) -> tuple[Array, Array]:
        return cls.moments.split(mean)

    @staticmethod
    @abstractmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        """The ordinary parameters at η, without raising."""

    @staticmethod
    @abstractmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        """The ordinary parameters that match stored moments."""

    @abstractmethod
    def _natural(self) -> Array: ...

    @abstractmethod
    def _log_density(self, x: Array) -> Array:
        """The log density, which may be anything outside the support."""

    def _is_valid(self) -> Array:
        """Whether each member of an unchecked batch exists."""
        checks = [domain.contains(getattr(self, name)) for name, domain in self.domains.items()]
        return np.logical_and.reduce(checks)

    # Members.

    @cached_property
    @quiet
    def natural(self) -> Array:
        """η: batch + (k,)."""
        return self._natural()

    @cached_property
    def family(self) -> "NamedFamily":  # type: ignore[override]
        """The family that these distributions belong to."""
        return self.given(**{name: compact(getattr(self, name)) for name in self.fixed_names})

    @property
    def dimension(self) -> int:
        """The length of a vector, the side of a matrix, or the number of categories."""
        return self.event_shape[-1] if self.event_shape else 1

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        return restrict(self._log_density(x), x, self._support(self))

    # The family, through the class.

    @classmethod
    def given(cls, **fixed: Any) -> "NamedFamily":
        """Make the `Family` object of this class, with some parameters held fixed.

        Parameters
        ----------
        **fixed
            The parameters that are not natural, such as a Binomial's `n` or a `dimension`. One of
            the two parameters of a Normal, LogNormal, Gamma, InverseGamma or Beta may be held too.

        Returns
        -------
        Family

        Examples
        --------
        >>> cj.families.Gamma.given(alpha=2).fit([1, 3])
        Gamma(alpha=2, beta=1)
        """
        held = [name for name in fixed if name in cls.variants]
        return NamedFamily(cls.variants[held[0]] if len(held) == 1 else cls, fixed)

    @classmethod
    def _for_data(cls, data: Any, fixed: dict[str, Any]) -> "NamedFamily":
        if isinstance(data, SufficientStatistics):
            stored, allowed = getattr(data.family, "fixed", {}), {*cls.fixed_names, *cls.variants}
            known = {name: stored[name] for name in stored if name in allowed}
        else:
            known = cls._fixed_by(as_floats(data, "x"))
        return cls.given(**known | fixed)

    @classmethod
    def _for_vector(cls, vector: ArrayLike, fixed: dict[str, Any]) -> "NamedFamily":
        if "dimension" in cls.fixed_names:
            fixed = {"dimension": cls._dimension(np.atleast_1d(vector).shape[-1])} | fixed
        return cls.given(**fixed)

    @classmethod
    def statistic(cls, x: ArrayLike, **fixed: Any) -> Array:
        """See `Family.statistic`."""
        return cls._for_data(x, fixed).statistic(x)

    @classmethod
    def log_base(cls, x: ArrayLike, **fixed: Any) -> Array:
        """See `Family.log_base`."""
        return cls._for_data(x, fixed).log_base(x)

    @classmethod
    def contains(cls, x: ArrayLike, **fixed: Any) -> Array:
        """See `Family.contains`."""
        return cls._for_data(x, fixed).contains(x)

    @classmethod
    def log_partition(cls, eta: ArrayLike, **fixed: Any) -> Array:
        """See `Family.log_partition`."""
        return cls._for_vector(eta, fixed).log_partition(eta)

    @classmethod
    def mean_map(cls, eta: ArrayLike, **fixed: Any) -> Array:
        """See `Family.mean_map`."""
        return cls._for_vector(eta, fixed).mean_map(eta)

    @classmethod
    def from_natural(cls, eta: ArrayLike, **fixed: Any) -> Self:
        """See `Family.from_natural`."""
        return cast(Self, cls._for_vector(eta, fixed).from_natural(eta))

    @classmethod
    def from_mean(cls, mean: ArrayLike, **fixed: Any) -> Self:
        """See `Family.from_mean`."""
        return cast(Self, cls._for_vector(mean, fixed).from_mean(mean))

    @classmethod
    def summarize(
        cls,
        data: Any,
        weights: Any = None,
        groups: Any = None,
        *,
        columns: Names = None,
        **fixed: Any,
    ) -> SufficientStatistics:
        """See `Family.summarize`."""
        return gather(lambda first: cls._for_data(first, fixed), data, weights, groups, columns)

    @classmethod
    def fit(
        cls,
        data: Any,
        weights: Any = None,
        groups: Any = None,
        *,
        columns: Names = None,
        **fixed: Any,
    ) -> Self:
        """See `Family.fit`."""
        statistics = cls.summarize(data, weights, groups, columns=columns, **fixed)
        return cast(Self, cast(Family, statistics.family).fit(statistics))


class NamedFamily(Family):
    """A built-in family with its fixed parameters, which are attributes."""

    dimension: int

    def __init__(self, kind: type[Named], fixed: dict[str, Any]) -> None:
        if set(fixed) != set(kind.fixed_names):
            needed = ", ".join(f"{name}=..." for name in kind.fixed_names)
            raise InvalidInputError(
                f"{kind.__name__} is an exponential family as {kind.__name__}.given({needed}), "
                f"but the fixed parameters given are {sorted(fixed) or 'none'}."
            )
        self.kind, self.moments, self.fixed = kind, kind.moments, {}
        for name in kind.fixed_names:
            label = f"{kind.__name__}'s {name}"
            value = as_floats(fixed[name], label)
            require_within(kind.domains.get(name, Integers(1)), value, label)
            self.fixed[name] = int(value) if name == "dimension" else value[()]
        vars(self).update(self.fixed)
        listed = ", ".join(f"{name}={abridged(value)}" for name, value in self.fixed.items())
        self.name = kind.__name__ + (f"({listed})" if listed else "")
        self.support = kind._support(self)
        self.n_statistics = kind._n_statistics(self)
        self.n_labels = 0 if self.support.ndim else self.fixed.get("dimension", 0)
        self.event_shape = (self.fixed.get("dimension", 1),) * self.support.ndim

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, NamedFamily)
            and self.kind is other.kind
            and all(np.array_equal(self.fixed[name], other.fixed[name]) for name in self.fixed)
        )

    def __hash__(self) -> int:
        return hash(self.name)

    @quiet
    def statistic(self, x: ArrayLike) -> Array:
        return self.kind._statistic(as_events(x, self.event_shape), self)

    def log_base_inside(self, x: Array) -> Array:
        return self.kind._log_base(x, self)

    def observe(self, rows: Array) -> tuple[Array, Array]:
        return self.kind._observe(rows, self)

    def screen(self, rows: Array) -> bool:
        support = self.data_support
        if isinstance(support, Interval) and support.upper == np.inf and rows.size:
            return support.lower == -np.inf or bool(support.contains(rows.min()))
        return super().screen(rows)

    @property
    def data_support(self) -> Support:
        return self.kind.interior or self.support

    def columns_of(self, rows: Array) -> Shape:
        columns = super().columns_of(rows)
        for name, value in self.fixed.items():
            if np.shape(value) not in ((), columns):
                raise InvalidInputError(
                    f"{self.kind.__name__}'s {name} must be the same in every row: one number, or "
                    f"one for each column {columns}, not of shape {np.shape(value)}."
                )
        return columns

    def refuse_rows(self, rows: Array) -> NoReturn:
        label = f"Each observation of {self}"
        require_within(self.support, rows, label)
        edge = ~self.data_support.contains(rows)
        raise BoundaryError(
            f"{label} must be {self.data_support}: the one{place_of(edge)} is on the edge of the "
            "support, where the likelihood has no maximum."
        )

    def _unchecked(self, eta: Array) -> tuple[Named, Array]:
        member = self.kind.__new__(self.kind)
        member._assign(*self.kind._ordinary(eta, self))
        # Kept, since a probability that rounds to 1 would lose it.
        member.natural = np.broadcast_to(eta, member.batch_shape + eta.shape[-1:])
        return member, member._is_valid() & np.isfinite(eta).all(axis=-1)

    @quiet
    def _evaluate(self, eta: ArrayLike, read: Callable[[Named], Array], outside: float) -> Array:
        member, valid = self._unchecked(self.as_flat(eta))
        value = read(member)
        valid = np.reshape(valid, np.shape(valid) + (1,) * (np.ndim(value) - np.ndim(valid)))
        return np.where(valid & ~np.isnan(value), value, outside)[()]

    def log_partition(self, eta: ArrayLike) -> Array:
        return self._evaluate(eta, lambda member: member.log_normalizer(), np.inf)

    def mean_map(self, eta: ArrayLike) -> Array:
        return self._evaluate(eta, lambda member: member.mean_parameters, np.nan)

    def fisher_information(self, eta: ArrayLike) -> Array:
        return self._evaluate(eta, lambda member: member._covariance(), np.nan)

    @quiet
    def from_natural(self, eta: ArrayLike) -> Named:
        member, valid = self._unchecked(np.array(self.as_flat(eta)))
        if not np.all(valid):
            raise InvalidInputError(
                f"eta{place_of(~valid)} is outside the natural domain of {self}: "
                f"{abridged(member.natural[~valid][0])}."
            )
        return member

    @quiet
    def _matching(self, centre: Array, spread: Array) -> Named:
        if np.isnan(spread).any():
            raise InvalidInputError("a logarithm's argument is not positive")
        return self.kind(*self.kind._match(centre, spread, self))

    @quiet
    def from_mean(self, mean: ArrayLike) -> Named:
        mean = self.as_flat(mean, "mean")
        require_within(REAL, mean, "Each mean")
        try:
            return self._matching(*self.kind._split(mean, self))
        except BoundaryError:
            raise
        except InvalidInputError as error:
            raise InfeasibleError(
                f"No member of {self} has the mean statistic {abridged(mean)}: {error}"
            ) from None

    def estimate(self, statistics: SufficientStatistics) -> Named:
        return self._matching(statistics.centre, statistics.spread)


def require_interior(distance: Array, family: Family, cause: str) -> None:
    """Refuse moments whose `distance` from the edge of what the family can match is 0 or less."""
    if np.any(distance < 0):
        raise InvalidInputError(f"it lies beyond the case where {cause}{place_of(distance < 0)}.")
    if np.any(distance == 0):
        raise BoundaryError(
            f"The likelihood of {family} has no maximum{place_of(distance == 0)}: {cause}."
        )


def compact(value: Array) -> Array:
    """One number in place of an array that repeats it."""
    values = np.ravel(value)
    return values[0] if values.size and np.all(values == values[0]) else value
