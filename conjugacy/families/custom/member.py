"""The distributions of a user's own family."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, Shape, abridged, as_floats, diagonal, invert, quiet
from conjugacy.families.custom.measure import Rule
from conjugacy.families.family import Member
from conjugacy.families.law import restrict
from conjugacy.families.quadrature import MAX_ERROR
from conjugacy.families.support import Integers, Table

if TYPE_CHECKING:
    from conjugacy.families.custom.family import CustomFamily


class CustomMember(Member):
    """A batch of members of a `CustomFamily`, which `from_natural`, `from_mean` and `fit` make."""

    family: "CustomFamily"

    def __init__(self, family: "CustomFamily", eta: Array) -> None:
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

    def _by_rule(self, read: Callable[[Rule], Array]) -> Array:
        """Join what `read` finds in each block's rule: batch + its own last axes."""
        rules = self.family.rules(self._eta.reshape(-1, self.family.n_statistics))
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
        """E function(x), for a smooth function from points (n, *event) to (n, ...)."""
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
        moments = np.empty(self.shape)
        for index in np.ndindex(self.batch_shape):
            rule = self.family.measure.rule(self._eta[index][None], order)
            moment = _weighted(rule.masses, rule.points)[0]
            if order == 2:
                moment = _weighted(rule.masses, (rule.points - moment) ** 2)[0]
            if np.isinf(rule.log_total[0]):
                one_sided = order == 2 or rule.points.min() > -1e50
                moment = np.inf if one_sided and not self.event_shape else np.nan
            moments[index] = (
                np.nan if np.isfinite(moment).all() and rule.error[0] > MAX_ERROR else moment
            )
        return moments[()]

    def mean(self) -> Array:
        return self._moment(1)

    def var(self) -> Array:
        return self._moment(2)

    def _rule(self, index: Shape) -> Rule:
        return next(self.family.rules(self._eta[index][None]))

    def element(self, index: Shape) -> Any:
        """An object with the `cdf` and `ppf` of the variable's element at `index`."""
        batch, event = index[: len(self.batch_shape)], index[len(self.batch_shape) :]
        return self.family.measure.marginal(self._rule(batch), event[0] if event else 0)

    def cdf(self, x: ArrayLike) -> Array:
        return by_element(lambda index: self.element(index).cdf, as_floats(x, "x"), self.shape)

    def ppf(self, q: ArrayLike) -> Array:
        return by_element(lambda index: self.element(index).ppf, as_floats(q, "q"), self.shape)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        size = shape[: len(shape) - len(self.batch_shape)]
        draws = np.empty((int(np.prod(size)), *self.shape))
        for index in np.ndindex(self.batch_shape):
            draws[:, *index] = self.family.measure.draw(
                self._rule(index), self._eta[index][None], len(draws), rng
            )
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
