"""The distributions of a user's own family."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, Shape, abridged, diagonal, invert, quiet
from conjugacy.families.custom.cumulants import MeasuredFamily
from conjugacy.families.custom.measure import Rule
from conjugacy.families.family import Member
from conjugacy.families.law import Delegating, restrict
from conjugacy.families.quadrature import MAX_ERROR
from conjugacy.families.support import Integers, Table

MAX_TABLES = 4  # kept at a time, since each may take megabytes


class Tabulated(Delegating):
    """A law whose elements each have a CDF that is tabulated when it is first needed."""

    family: Any

    @abstractmethod
    def tabulate(self, batch: Shape, event: Shape) -> Any:
        """An object with the `cdf` and `ppf` of one element of one member of the batch."""

    @cached_property
    def _tables(self) -> dict[Shape, Any]:
        return {}

    def _apply(self, method: str, argument: Array) -> Array:
        def function_of(index: Shape) -> Callable[[Array], Array]:
            if index not in self._tables:
                if len(self._tables) >= MAX_TABLES:
                    self._tables.popitem()
                split = len(self.batch_shape)
                self._tables[index] = self.tabulate(index[:split], index[split:])
            return getattr(self._tables[index], method)

        return by_element(function_of, argument, self.shape)

    def _states(self) -> Array:
        return getattr(self.family.support, "states", None)

    def _shortest(self, prob: float) -> Array:
        if not self.batch_shape:
            return super()._shortest(prob)
        ends = [self[index]._shortest(prob) for index in np.ndindex(self.batch_shape)]
        return np.stack(ends, axis=1).reshape(2, *self.shape)


class CustomMember(Tabulated, Member):
    """A batch of members of a `CustomFamily`, which `from_natural`, `from_mean` and `fit` make."""

    family: MeasuredFamily

    def __init__(self, family: MeasuredFamily, eta: Array) -> None:
        self.family, self._eta = family, np.array(eta)
        self._eta.flags.writeable = False
        self.batch_shape, self.event_shape = eta.shape[:-1], family.event_shape

    def __repr__(self) -> str:
        return f"{self.family}(natural={abridged(self._eta)})"

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.family, self._eta[(*np.index_exp[index], slice(None))])

    @property
    def parameters(self) -> dict[str, Array]:
        return {"natural": self._eta}

    @property
    def natural(self) -> Array:
        return self._eta

    @cached_property
    def mean_parameters(self) -> Array:
        return self.family.mean_map(self._eta)

    @cached_property
    def _log_normalizer(self) -> Array:
        return self.family.log_partition(self._eta)

    def log_normalizer(self) -> Array:
        return self._log_normalizer

    def _covariance(self) -> Array:
        return self.family.fisher_information(self._eta)

    def _estimator_variances(self) -> dict[str, Array]:
        return {"natural": diagonal(invert(self._covariance()))}

    def _by_rule(self, read: Callable[[Rule], Array], order: int = 0) -> Array:
        """Join what `read` finds in each block's rule: batch + its own last axes."""
        rules = self.family.rules(self._eta.reshape(-1, self.family.n_statistics), order)
        values = np.concatenate([read(rule) for rule in rules])
        return values.reshape(self.batch_shape + values.shape[1:])[()]

    @property
    def error(self) -> Array:
        """The estimated error of the numerical a(η): batch. It is 0 on a finite support."""
        return self._by_rule(lambda rule: rule.error)

    @property
    def probabilities(self) -> Array:
        """The mass of each state of a finite support, in its order: batch + (n,)."""
        if not isinstance(self.family.support, Table):
            raise InvalidInputError("Only a table of states has probabilities. Use `pdf`.")
        return self._by_rule(lambda rule: rule.masses)

    def expect(self, function: Callable[[Array], Array]) -> Array:
        """Compute E function(x) by the family's own sum or quadrature.

        Parameters
        ----------
        function : callable
            A smooth function from points (n, *event_shape) to values (n, ...).

        Returns
        -------
        array of shape batch + (...)

        Examples
        --------
        >>> uniform = cj.exponential_family(lambda x: x, (0, 1)).from_natural(0)
        >>> uniform.expect(lambda x: x**3)
        0.25
        """
        return self._by_rule(lambda rule: _weighted(rule.masses, function(rule.points)))

    def _expected_log_base(self) -> Array:
        return self._by_rule(lambda rule: _weighted(rule.masses, rule.terms[:, -1]))

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x, family = self._as_value(x), self.family
        statistic = family.statistic(x)
        linear = np.where(self._eta == 0, 0.0, self._eta * statistic).sum(axis=-1)
        log_base = family.log_base_inside(x)
        inside = np.where(log_base == -np.inf, -np.inf, log_base + linear - self.log_normalizer())
        return restrict(inside, x, family.support)

    @quiet
    def _moment(self, order: int) -> Array:
        """The mean or the variance, from rules that follow the tails as far as it needs."""

        def read(rule: Rule) -> Array:
            moment = _weighted(rule.masses, rule.points)
            masses = rule.masses.reshape(rule.masses.shape + (1,) * len(self.event_shape))
            if order == 2:
                squares = masses * (rule.points - moment[:, None]) ** 2
                moment = np.where(masses > 1e-290, squares, 0).sum(axis=1)
            one_sided = order == 2 or rule.points.min() > -1e50
            moment[rule.error > MAX_ERROR] = np.nan
            moment[np.isinf(rule.log_total)] = (
                np.inf if one_sided and not self.event_shape else np.nan
            )
            return moment

        return self._by_rule(read, order) if self._eta.size else np.empty(self.shape)

    def mean(self) -> Array:
        return self._moment(1)

    def var(self) -> Array:
        return self._moment(2)

    def _rule(self, index: Shape) -> Rule:
        return next(self.family.rules(self._eta[index][None]))

    def tabulate(self, batch: Shape, event: Shape) -> Any:
        return self.family.measure.marginal(self._rule(batch), event[0] if event else 0)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        size = shape[: len(shape) - len(self.batch_shape)]
        draws = np.empty((int(np.prod(size)), *self.shape))
        for index in np.ndindex(self.batch_shape):
            draws[:, *index] = self.family.measure.draw(self._rule(index), len(draws), rng)
        if self.family.on_integers and Integers(-(2**53), 2**53).contains_all(draws):
            draws = draws.astype(np.int64)
        return draws.reshape(shape + self.event_shape)


def _weighted(masses: Array, values: Array) -> Array:
    """masses (batch, n) times values (n, ...), where a point of no mass adds nothing."""
    used = masses.max(axis=0) > 1e-290
    return np.tensordot(masses[:, used], np.asarray(values, dtype=float)[used], axes=1)


def by_element(
    function_of: Callable[[Shape], Callable[[Array], Array]], argument: Array, shape: Shape
) -> Array:
    """Apply each element's own function to the entries of `argument` that broadcast to it."""
    whole = np.broadcast_shapes(argument.shape, shape)
    argument, result = np.broadcast_to(argument, whole), np.empty(whole)
    for index in np.ndindex(shape):
        entries = (..., *(i if n > 1 else slice(None) for i, n in zip(index, shape, strict=True)))
        result[entries] = function_of(index)(argument[entries])
    return result[()]
