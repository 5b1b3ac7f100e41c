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
    """An exponential family, with densities h(x) exp(η · t(x) - a(η)).

    The natural parameters η and the statistics t are flat vectors, of shape (..., k). When k is 1,
    that axis may be left out of an argument. A built-in class such as `Gamma` has the same methods,
    and `given` turns it into a `Family`.

    Attributes
    ----------
    name : str
    n_statistics : int
        The length k of η and of t.
    event_shape : tuple of int
        The shape of one x.
    support : Support
        The set of values that x may take.

    Examples
    --------
    >>> family = cj.families.Binomial.given(n=10)
    >>> family.n_statistics, family.from_natural(0)
    (1, Binomial(n=10, p=0.5))
    """

    @abstractmethod
    def log_partition(self, eta: ArrayLike) -> Array:
        """Compute a(η), the logarithm of the normalising constant.

        Parameters
        ----------
        eta : array of shape (..., k)

        Returns
        -------
        array of shape (...)
            It is inf outside the natural domain. No value of η raises an error.

        Examples
        --------
        >>> cj.families.Exponential.log_partition([-2, 1])
        array([-0.6931,     inf])
        """

    def in_domain(self, eta: ArrayLike) -> Array:
        """Test whether each η is in the natural domain, where a(η) is finite.

        Parameters
        ----------
        eta : array of shape (..., k)

        Returns
        -------
        boolean array of shape (...)

        Examples
        --------
        >>> cj.families.Exponential.given().in_domain([-2, 1])
        array([ True, False])
        """
        return np.isfinite(self.log_partition(eta))

    @abstractmethod
    def mean_map(self, eta: ArrayLike) -> Array:
        """Compute the mean statistic E t(x), which is the gradient of a(η).

        Parameters
        ----------
        eta : array of shape (..., k)

        Returns
        -------
        array of shape (..., k)
            It is NaN outside the natural domain.

        Examples
        --------
        >>> cj.families.Normal.mean_map([1, -0.5])
        array([1., 2.])
        """

    @abstractmethod
    def fisher_information(self, eta: ArrayLike) -> Array:
        """Compute the covariance of t(x), which is the Hessian of a(η).

        Parameters
        ----------
        eta : array of shape (..., k)

        Returns
        -------
        array of shape (..., k, k)
            It is NaN outside the natural domain.

        Examples
        --------
        >>> cj.families.Bernoulli.given().fisher_information(0)
        array([[0.25]])
        """

    @abstractmethod
    def from_natural(self, eta: ArrayLike) -> "Member":
        """Make the distributions that have the given natural parameters.

        Parameters
        ----------
        eta : array of shape (..., k)

        Returns
        -------
        Member of batch shape (...)

        Examples
        --------
        >>> cj.families.Gamma.from_natural([2, -4])
        Gamma(alpha=3, beta=4)
        """

    @abstractmethod
    def from_mean(self, mean: ArrayLike) -> "Member":
        """Find the distributions whose mean statistic E t(x) is the given one.

        Parameters
        ----------
        mean : array of shape (..., k)

        Returns
        -------
        Member of batch shape (...)

        Raises
        ------
        InfeasibleError
            If no distribution on the support has that mean.
        BoundaryError
            If only a limit that is not in the family has it.

        Examples
        --------
        >>> cj.families.Normal.from_mean([1, 5])
        Normal(mu=1, sigma=2)
        """

    def summarize(self, data: Any, weights: Any = None, groups: Any = None) -> SufficientStatistics:
        """Reduce rows to their sufficient statistics.

        Parameters
        ----------
        data, weights, groups
            As for `fit`.

        Returns
        -------
        SufficientStatistics
            They add to those of other rows, and `fit` takes them as data.

        Examples
        --------
        >>> cj.families.Poisson.summarize([1, 2, 6]).total
        array([9.])
        """
        return gather(lambda _: self, data, weights, groups)

    def fit(
        self, data: Any, weights: Any = None, groups: Any = None, *, columns: Names = None
    ) -> "Member":
        """Find the member of maximum likelihood, by matching the mean of t(x).

        Parameters
        ----------
        data : array, iterator of arrays, SufficientStatistics or table
            An array or a chunk has shape (rows, *columns, *event_shape). A table is any source that
            `cj.summarize` takes.
        weights : array of shape (rows,) or str, optional
            They count as repetitions. With a table, this may name a column.
        groups : array of shape (rows,) or str, optional
            The label of each row's group. With a table, this may name a column.
        columns : str or sequence of str, optional
            The columns of a table to fit. By default, all but the weights and groups.

        Returns
        -------
        Member
            It has one distribution for each group, in sorted order, and each column.

        Examples
        --------
        >>> cj.families.Poisson.fit([1, 3, 8], groups=["a", "a", "b"])
        Poisson(mu=[2, 8])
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
        """Find the members whose mean statistic is that of some summarised rows."""
        return self.from_mean(statistics.mean)

    def as_flat(self, vector: ArrayLike, name: str = "eta") -> Array:
        """`vector` with shape (..., k). When k is 1, the last axis may be left out."""
        if self.n_statistics == 1 and np.shape(vector)[-1:] != (1,):
            return as_events(vector, (), name)[..., None]
        return as_events(vector, (self.n_statistics,), name)


class Member(Law):
    """A batch of distributions from one exponential family.

    It is a `Law` that also has natural parameters, an entropy and a divergence. One that came from
    `fit` has standard errors and a log-likelihood too.

    Attributes
    ----------
    family : Family
    statistics : SufficientStatistics or None
        Those of the rows, if this came from `fit`.

    Examples
    --------
    >>> member = cj.families.Poisson.fit([3, 5, 4, 4])
    >>> member.natural, member.standard_errors
    (array([1.3863]), {'mu': 1.0})
    """

    statistics: SufficientStatistics | None = None  # of the rows, if this came from `fit`
    family: Family

    @property
    @abstractmethod
    def natural(self) -> Array:
        """The natural parameters η, of shape batch + (k,)."""

    @property
    @abstractmethod
    def mean_parameters(self) -> Array:
        """The mean statistic E t(x), of shape batch + (k,)."""

    @abstractmethod
    def log_normalizer(self) -> Array:
        """Compute the log-partition function a(η) of each member.

        Returns
        -------
        array of the batch shape

        Examples
        --------
        >>> cj.families.Poisson(3).log_normalizer()
        3.0
        """

    @abstractmethod
    def _covariance(self) -> Array: ...

    @quiet
    def fisher_information(self) -> Array:
        """Compute the information of one row about η, which is the covariance of t(x).

        Returns
        -------
        array of shape batch + (k, k)

        Examples
        --------
        >>> cj.families.Bernoulli(0.2).fisher_information()
        array([[0.16]])
        """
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
        """Compute the entropy, -E log p(x).

        Parameters
        ----------
        unit : {"nats", "bits"}

        Returns
        -------
        array of the batch shape

        Examples
        --------
        >>> cj.families.Bernoulli(0.5).entropy("bits")
        1.0
        """
        return self._entropy() / nats_in(unit)

    def code_length(self, x: ArrayLike, unit: str = "nats") -> Array:
        """Compute -log p(x), which is the length of each x in the ideal code.

        Parameters
        ----------
        x : array of shape (..., *event_shape)
        unit : {"nats", "bits"}

        Returns
        -------
        array of shape (...), broadcast with the batch

        Examples
        --------
        >>> cj.families.Geometric(0.5).code_length([1, 3], "bits")
        array([1., 3.])
        """
        return -self.logpdf(x) / nats_in(unit)

    @quiet
    def kl(self, other: "Member", unit: str = "nats") -> Array:
        """Compute the divergence KL(self ‖ other), the mean of log(self / other) under self.

        Parameters
        ----------
        other : Member
            It must be of the same family.
        unit : {"nats", "bits"}

        Returns
        -------
        array of the two batch shapes, broadcast

        Examples
        --------
        >>> cj.families.Normal(0, 1).kl(cj.families.Normal(2, 1))
        2.0
        """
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
    """Give the family that is meant by a built-in class, a member or a family.

    Parameters
    ----------
    family : Family, Member or built-in class
    like : array, optional
        Any array that is shaped as η is. A class takes its dimension from it.

    Returns
    -------
    Family

    Examples
    --------
    >>> cj.families.as_family(cj.families.Dirichlet, like=[0, 0, 0])
    Dirichlet(dimension=3)
    """
    if isinstance(family, Member):
        return family.family
    if isinstance(family, Family):
        return family
    if not hasattr(family, "given"):
        raise InvalidInputError(f"{family!r} is not an exponential family.")
    kind: Any = family
    return kind.given() if like is None else kind._for_vector(like, {})
