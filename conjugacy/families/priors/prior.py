"""The conjugate prior p(η | λ) ∝ h₀(η) exp(λ₁ · η - λ₂ a(η)) of any exponential family."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import ImproperError, InvalidInputError
from conjugacy.families.arrays import Array, Shape, abridged, as_floats, place_of, quiet
from conjugacy.families.custom.member import by_element
from conjugacy.families.custom.terms import Vectorized
from conjugacy.families.family import as_family
from conjugacy.families.law import Delegating, Law, require_within
from conjugacy.families.priors.equivalents import equivalent_of
from conjugacy.families.priors.integral import PriorIntegral, flat_mode, log_kernel
from conjugacy.families.priors.predictive import Predictive
from conjugacy.families.support import REAL
from conjugacy.numerics.grouping import once_each


def vectorized_base(log_base: Any, k: int) -> Vectorized:
    """A user's log h₀, as a function from (n, k) to (n, 1)."""
    examples = -np.exp(np.sin(np.arange(13.0 * k))).reshape(13, -1)
    function = Vectorized(log_base, examples, "log_base")
    if function.width != 1:
        raise InvalidInputError("log_base must give one number for each eta.")
    return function


class ConjugateLaw(Delegating):
    """A batch of conjugate priors, or posteriors, on a family's natural parameters η.

    The density is proportional to h₀(η) exp(λ₁ · η - λ₂ a(η)), and its event shape is (k,). It is
    with respect to η, so for a Bernoulli it is Beta(λ₁, λ₂ - λ₁) on p.

    Results are in closed form where there is a named equivalent. Otherwise they come from
    quadrature, for each λ in turn and for k up to 3, and `error` states its accuracy.

    Parameters
    ----------
    family : Family or built-in class
    lambda1 : array of shape (..., k)
        It acts as the sum of the statistics of some earlier rows.
    lambda2 : array of shape (...)
        It acts as the number of those rows.
    log_base : function, optional
        The logarithm of h₀, as a function of η. By default h₀ is 1.

    Raises
    ------
    ImproperError
        If a prior has infinite mass.

    Examples
    --------
    >>> cj.families.ConjugateLaw(cj.families.Bernoulli, 2, 5).ordinary
    {'p': Beta(alpha=2, beta=3)}
    """

    @quiet
    def __init__(
        self,
        family: Any,
        lambda1: ArrayLike,
        lambda2: ArrayLike,
        log_base: Callable[[Array], Array] | None = None,
    ) -> None:
        self.family, self.log_base = as_family(family, lambda1), log_base
        first = np.array(self.family.as_flat(lambda1, "lambda1"))
        second = np.array(as_floats(lambda2, "lambda2"))
        require_within(REAL, first, "Each entry of lambda1")
        require_within(REAL, second, "lambda2")
        fixed = getattr(self.family, "fixed", {}).values()
        try:
            shapes = first.shape[:-1], second.shape, *map(np.shape, fixed)
            self.batch_shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise InvalidInputError(
                f"lambda1 {first.shape} and lambda2 {second.shape} do not broadcast to one batch."
            ) from None
        self.event_shape = first.shape[-1:]
        self.lambda1 = np.broadcast_to(first, self.shape)
        self.lambda2 = np.broadcast_to(second, self.batch_shape)[()]
        form = equivalent_of(self.family) if log_base is None else None
        self._named = form(self.family, self.lambda1, self.lambda2) if form else None
        self._integrals: dict[tuple[Any, ...], PriorIntegral] = {}
        self._require_proper()

    def _require_proper(self) -> None:
        improper, reason = np.zeros(self.batch_shape, dtype=bool), ""
        if self._named is not None:
            improper, reason = ~self._named.proper, f"it needs {self._named.condition}."
        else:
            for index in self._distinct().values():
                lambda1, lambda2 = self.lambda1[index], float(self.lambda2[index])
                try:
                    by_theorem = self.log_base is None and lambda2 > 0
                    if (
                        not by_theorem
                        or flat_mode(self._family_at(index), lambda1, lambda2) is None
                    ):
                        self.integral(index)
                except ImproperError as error:
                    improper[index], reason = True, f"{error}."
                    break
        if np.any(improper):
            raise ImproperError(
                f"The conjugate prior of {self.family} with lambda1="
                f"{abridged(self.lambda1[improper][0])} and lambda2={self.lambda2[improper][0]:g}"
                f"{place_of(improper)} is improper: {reason}"
            )

    @classmethod
    def is_proper(
        cls, family: Any, lambda1: ArrayLike, lambda2: ArrayLike, log_base: Any = None
    ) -> bool:
        """Test whether every prior of a batch has finite mass.

        Parameters
        ----------
        family, lambda1, lambda2, log_base
            As for the class.

        Returns
        -------
        bool

        Examples
        --------
        >>> cj.families.ConjugateLaw.is_proper(cj.families.Bernoulli, 6, 5)
        False
        """
        try:
            cls(family, lambda1, lambda2, log_base)
        except ImproperError:
            return False
        return True

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={abridged(value)}" for name, value in self.parameters.items())
        return f"ConjugateLaw({self.family}, {listed})"

    def __getitem__(self, index: Any) -> Self:
        lambda1 = self.lambda1[(*np.index_exp[index], slice(None))]
        part = type(self)(self._family_at(index), lambda1, self.lambda2[index], self.log_base)
        part._integrals = self._integrals
        return part

    @property
    def parameters(self) -> dict[str, Array]:
        return {"lambda1": self.lambda1, "lambda2": self.lambda2}

    @property
    def ordinary(self) -> dict[str, Law] | None:
        """The marginal law of each ordinary parameter, or None without a named equivalent."""
        return None if self._named is None else self._named.ordinary()

    def _family_at(self, index: Any) -> Any:
        fixed = getattr(self.family, "fixed", {})
        if not any(np.ndim(value) for value in fixed.values()):
            return self.family
        family: Any = self.family
        own = {
            name: np.broadcast_to(v, self.batch_shape)[index]
            for name, v in fixed.items()
            if np.ndim(v)
        }
        return family.kind.given(**fixed | own)

    @cached_property
    def _vectorized_base(self) -> Vectorized:
        return vectorized_base(self.log_base, self.event_shape[0])

    def _log_h0(self, eta: Array) -> Array:
        return self._vectorized_base(eta.reshape(-1, eta.shape[-1])).reshape(eta.shape[:-1])

    def _key(self, index: Shape) -> tuple[Any, ...]:
        return self._family_at(index), self.lambda1[index].tobytes(), float(self.lambda2[index])

    def _distinct(self) -> dict[tuple[Any, ...], Shape]:
        """The first place in the batch of each different prior."""
        found: dict[tuple[Any, ...], Shape] = {}
        for index in np.ndindex(self.batch_shape):
            found.setdefault(self._key(index), index)
        return found

    def integral(self, index: Shape = ()) -> PriorIntegral:
        """The numerical form of one prior of the batch."""
        if (key := self._key(index)) not in self._integrals:
            self._integrals[key] = PriorIntegral(
                self._family_at(index),
                self.lambda1[index],
                self.lambda2[index],
                self.log_base and self._log_h0,
            )
        return self._integrals[key]

    def _each(self, read: Callable[[PriorIntegral], Array]) -> Array:
        found = {key: read(self.integral(index)) for key, index in self._distinct().items()}
        values = np.array([found[self._key(index)] for index in np.ndindex(self.batch_shape)])
        return values.reshape(self.batch_shape + values.shape[1:])[()]

    # Bayes' rule.

    def update(self, data: Any, weights: Any = None, groups: Any = None) -> Self:
        """Apply Bayes' rule, which adds Σ t(x) to λ₁ and the number of rows to λ₂.

        Parameters
        ----------
        data, weights, groups
            As for `Family.fit`.

        Returns
        -------
        ConjugateLaw
            The posterior.

        Examples
        --------
        >>> cj.families.ConjugateLaw(cj.families.Poisson, 2, 1).update([3, 4])
        ConjugateLaw(Poisson, lambda1=[9], lambda2=3)
        """
        rows = self.family.summarize(data, weights, groups)
        lambda1, lambda2 = self.lambda1 + rows.total, self.lambda2 + rows.count
        return type(self)(self.family, lambda1, lambda2, self.log_base)

    def log_evidence(self, data: Any, weights: Any = None, groups: Any = None) -> Array:
        """Compute the log marginal likelihood of rows, log ∫ p(data | η) p(η) dη.

        Parameters
        ----------
        data, weights, groups
            As for `Family.fit`.

        Returns
        -------
        array of the posterior's batch shape

        Examples
        --------
        >>> cj.families.ConjugateLaw(cj.families.Bernoulli, 1, 2).log_evidence([1, 0])
        -1.7918
        """
        rows = self.family.summarize(data, weights, groups)
        return self.update(rows).log_normalizer() - self.log_normalizer() + rows.log_base

    def predictive(self) -> Law:
        """Give the law of one new x, with η integrated out.

        Returns
        -------
        Law
            A named law where there is one, and otherwise a numerical one.

        Examples
        --------
        >>> cj.families.ConjugateLaw(cj.families.Poisson, 2, 1).predictive()
        NegativeBinomial(n=2, p=0.5)
        """
        return (self._named and self._named.predictive()) or Predictive(self)

    @quiet
    def log_normalizer_after(self, statistic: Array) -> Array:
        """The log-normaliser after one row, for finite statistics (..., *batch, k)."""
        if self._named is not None:
            lambda1 = self.lambda1 + statistic
            lambda2 = np.broadcast_to(self.lambda2 + 1, lambda1.shape[:-1])
            return type(self._named)(self.family, lambda1, lambda2).log_normalizer()
        flat = statistic.reshape(-1, *self.event_shape)

        def after(index: Shape, rows: Array) -> Array:
            return once_each(self.integral(index).log_normalizers_after, flat[rows])

        rows = np.arange(len(flat)).reshape(statistic.shape[:-1])
        return by_element(lambda index: partial(after, index), rows, self.batch_shape)

    # The law of η.

    def log_kernel(self, eta: ArrayLike) -> Array:
        """Compute the unnormalised log density, which needs no quadrature and so has no limit on k.

        Parameters
        ----------
        eta : array of shape (..., k)

        Returns
        -------
        array of shape (...), broadcast with the batch
            It is -inf outside the natural domain.

        Examples
        --------
        >>> cj.families.ConjugateLaw(cj.families.Poisson, 2, 3).log_kernel(0)
        -3.0
        """
        log_h0 = self.log_base and self._log_h0
        return log_kernel(self.family, self.lambda1, self.lambda2, self.family.as_flat(eta), log_h0)

    def log_normalizer(self) -> Array:
        """Compute the logarithm of the kernel's integral over η.

        Returns
        -------
        array of the batch shape

        Examples
        --------
        >>> cj.families.ConjugateLaw(cj.families.Poisson, 3, 1).log_normalizer()
        array(0.6931)
        """
        if self._named is not None:
            return self._named.log_normalizer()
        return self._each(lambda integral: integral.rule().log_total[0])

    def log_normalizer_gradient(self) -> tuple[Array, Array]:
        """The derivatives of `log_normalizer` in λ₁ and λ₂, which are E η and -E a(η)."""
        if self._named is not None:
            return self.mean(), -self._named.mean_log_partition()
        return self.mean(), -self._each(lambda each: each.expect(each.family.log_partition))

    @property
    def error(self) -> Array:
        """The estimated error of `log_normalizer`, and so of any probability: 0 in closed form."""
        if self._named is not None:
            return np.zeros(self.batch_shape)[()]
        return self._each(lambda integral: integral.rule().error[0])

    def logpdf(self, x: ArrayLike) -> Array:
        missing = np.isnan(self.family.as_flat(x)).any(axis=-1)
        return self.log_kernel(x) - self.log_normalizer() + np.where(missing, np.nan, 0.0)

    def expect(self, function: Callable[[Array], Array]) -> Array:
        """Compute E function(η) by quadrature.

        Parameters
        ----------
        function : callable
            A smooth function from (n, k) to (n, ...).

        Returns
        -------
        array of shape batch + (...)
            It is infinite or NaN where the integral seems to diverge.

        Examples
        --------
        >>> cj.families.ConjugateLaw(cj.families.Poisson, 3, 2).expect(np.exp)
        array([1.5])
        """
        return self._each(lambda integral: integral.expect(function))

    def mean(self) -> Array:
        return self.expect(lambda eta: eta) if self._named is None else self._named.moments()[0]

    def var(self) -> Array:
        def variance(integral: PriorIntegral) -> Array:
            mean = np.nan_to_num(integral.expect(lambda eta: eta), posinf=0, neginf=0)
            return integral.expect(lambda eta: (eta - mean) ** 2)

        return self._each(variance) if self._named is None else self._named.moments()[1]

    @quiet
    def _apply(self, method: str, argument: Array) -> Array:
        if self._named is not None:
            closed = getattr(self._named, method)(argument)
            if closed is not None:
                return closed

        def function_of(index: Shape) -> Callable[[Array], Array]:
            return partial(getattr(self.integral(index[:-1]), method), index[-1])

        return by_element(function_of, argument, self.shape)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if self._named is not None:
            return self._named.draw(shape, rng)
        n = int(np.prod(shape[: len(shape) - len(self.batch_shape)]))
        keys = [self._key(index) for index in np.ndindex(self.batch_shape)]
        counts, pools = Counter(keys), {}
        for key, index in self._distinct().items():
            pool = self.integral(index).draw(n * counts[key], rng)
            pools[key] = iter(pool.reshape(counts[key], n, *self.event_shape))
        draws = np.array([next(pools[key]) for key in keys]).reshape(
            len(keys), n, *self.event_shape
        )
        return draws.swapaxes(0, 1).reshape(shape + self.event_shape)
