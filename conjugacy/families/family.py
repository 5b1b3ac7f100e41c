"""The contract of an exponential family h(x) exp(η · t(x) - a(η)), and of its members."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, choose, dot_with_zeros, place_of, quiet
from conjugacy.families.law import Law, as_events
from conjugacy.families.rows import Statistic
from conjugacy.families.sources import Names
from conjugacy.families.statistics import SufficientStatistics, gather


class Family(Statistic):
    """An exponential family. Natural parameters η and statistics t are flat: (..., k).

    Attributes: `name`, `n_statistics` (k), `event_shape` (of one x) and `support`.
    """

    @abstractmethod
    def log_partition(self, eta: ArrayLike) -> Array:
        """a(η): (...). It is inf outside the natural domain, and no value of η raises."""

    def in_domain(self, eta: ArrayLike) -> Array:
        """Whether each η is in the natural domain, where a(η) is finite: (...)."""
        return np.isfinite(self.log_partition(eta))

    @abstractmethod
    def mean_map(self, eta: ArrayLike) -> Array:
        """∇a(η) = E t(x): (..., k). It is NaN outside the natural domain."""

    @abstractmethod
    def fisher_information(self, eta: ArrayLike) -> Array:
        """∇²a(η) = Cov t(x): (..., k, k). It is NaN outside the natural domain."""

    @abstractmethod
    def from_natural(self, eta: ArrayLike) -> "Member":
        """The members with natural parameters η."""

    @abstractmethod
    def from_mean(self, mean: ArrayLike) -> "Member":
        """The members with E t(x) = `mean`."""

    def summarize(self, data: Any, weights: Any = None, groups: Any = None) -> SufficientStatistics:
        """The sufficient statistics of `data`, whose arguments are those of `fit`."""
        return gather(lambda _: self, data, weights, groups)

    def fit(
        self, data: Any, weights: Any = None, groups: Any = None, *, columns: Names = None
    ) -> "Member":
        """The member of maximum likelihood, found by matching the mean of t(x).

        `data` is an array (rows, *columns, *event_shape), an iterator of such chunks, or stored
        statistics. `weights` (rows,) count as repetitions. `groups` (rows,) are labels. The
        result has one distribution for each group, in sorted order, and each column.

        `data` may also be any source that `cj.summarize` takes. Then `weights` and `groups` may
        name columns, and `columns` names the one or the several to fit: by default, all the others.
        """
        if columns is None:
            statistics = self.summarize(data, weights, groups)
        else:
            statistics = gather(lambda _: self, data, weights, groups, columns)
        empty = statistics.count <= 0
        if empty.any() or not empty.size:
            place = place_of(empty) if empty.size else ""
            raise InvalidInputError(f"There are no rows of positive weight to fit{place}.")
        member = self.estimate(statistics)
        member.statistics = statistics
        return member

    def estimate(self, statistics: SufficientStatistics) -> "Member":
        """The members whose mean statistic is that of the rows."""
        return self.from_mean(statistics.mean)

    def as_flat(self, vector: ArrayLike, name: str = "eta") -> Array:
        """`vector` with shape (..., k). When k is 1, the last axis may be left out."""
        if self.n_statistics == 1 and np.shape(vector)[-1:] != (1,):
            return as_events(vector, (), name)[..., None]
        return as_events(vector, (self.n_statistics,), name)


class Member(Law):
    """A batch of distributions from one exponential family."""

    statistics: SufficientStatistics | None = None  # of the rows, if this came from `fit`
    family: Family

    @property
    @abstractmethod
    def natural(self) -> Array:
        """η: batch + (k,)."""

    @property
    @abstractmethod
    def mean_parameters(self) -> Array:
        """E t(x): batch + (k,)."""

    @abstractmethod
    def log_normalizer(self) -> Array:
        """a(η): batch."""

    @abstractmethod
    def _covariance(self) -> Array: ...

    @quiet
    def fisher_information(self) -> Array:
        """The information of one row about η, which is Cov t(x): batch + (k, k)."""
        return self._covariance()

    def _expected_log_base(self) -> Array:
        return 0.0

    def _entropy(self) -> Array:
        linear = dot_with_zeros(self.natural, self.mean_parameters)
        return self.log_normalizer() - linear - self._expected_log_base()

    def _kl(self, other: Any) -> Array:
        linear = dot_with_zeros(self.natural - other.natural, self.mean_parameters)
        return linear - self.log_normalizer() + other.log_normalizer()

    @quiet
    def entropy(self, unit: str = "nats") -> Array:
        """-E log p(x), in "nats" or "bits": batch."""
        return self._entropy() / nats_in(unit)

    def code_length(self, x: ArrayLike, unit: str = "nats") -> Array:
        """-log p(x), the length of each x in the ideal code, in "nats" or "bits"."""
        return -self.logpdf(x) / nats_in(unit)

    @quiet
    def kl(self, other: "Member", unit: str = "nats") -> Array:
        """KL(self ‖ other) = E_self log(self / other), for two members of one family."""
        if not isinstance(other, Member) or self.family != other.family:
            theirs = other.family if isinstance(other, Member) else type(other).__name__
            raise InvalidInputError(f"KL needs one family, not {self.family} and {theirs}.")
        return np.maximum(self._kl(other), 0.0) / nats_in(unit)

    def _estimator_variances(self) -> dict[str, Array]:
        """The diagonal of the inverse Fisher information of one row, for each parameter."""
        raise NotImplementedError

    def _fitted_rows(self) -> SufficientStatistics:
        if self.statistics is None:
            raise AttributeError(f"This {self.family} did not come from `fit`.")
        return self.statistics

    @property
    @quiet
    def standard_errors(self) -> dict[str, Array]:
        """Large-sample standard errors of the fitted parameters, by name; NaN on the boundary."""
        count, errors = self._fitted_rows().count, {}
        for name, variance in self._estimator_variances().items():
            rows = count.reshape(count.shape + (1,) * (np.ndim(variance) - count.ndim))
            errors[name] = choose(variance > 0, np.sqrt(variance / rows), np.nan)
        return errors

    @property
    @quiet
    def log_likelihood(self) -> Array:
        """The weighted log-likelihood of the rows that were fitted: batch."""
        rows = self._fitted_rows()
        return (rows.log_base + rows.count * self._mean_log_kernel())[()]

    def _mean_log_kernel(self) -> Array:
        """E[η · t(x) - a(η)], which moment matching makes the rows' own mean too."""
        return -self._entropy() - self._expected_log_base()


def nats_in(unit: str) -> float:
    """The number of nats in one `unit`."""
    if unit not in ("nats", "bits"):
        raise InvalidInputError(f'The unit must be "nats" or "bits", not {unit!r}.')
    return 1.0 if unit == "nats" else float(np.log(2))


def as_family(family: Family | type[Member] | Member, like: ArrayLike | None = None) -> Family:
    """The family that is meant by a built-in class, a member or a family.

    A class takes its dimension from `like`, which is any array shaped as η is.
    """
    if isinstance(family, Member):
        return family.family
    if isinstance(family, Family):
        return family
    if not hasattr(family, "given"):
        raise InvalidInputError(f"{family!r} is not an exponential family.")
    kind: Any = family
    return kind.given() if like is None else kind._for_vector(like, {})
