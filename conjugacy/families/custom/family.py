"""A user's own exponential family, normalised by summation or quadrature."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import (
    BoundaryError,
    ConvergenceError,
    ImproperError,
    InfeasibleError,
    InvalidInputError,
    NoMaximizerError,
)
from conjugacy.families.arrays import Array, abridged, as_floats, place_of, quiet
from conjugacy.families.custom.continuum import Axis, BoxIntegral
from conjugacy.families.custom.cumulants import MeasuredFamily
from conjugacy.families.custom.landmarks import named_points
from conjugacy.families.custom.measure import Measure, TableSum, exponents
from conjugacy.families.custom.member import CustomMember
from conjugacy.families.custom.series import SeriesSum
from conjugacy.families.custom.terms import Vectorized
from conjugacy.families.law import as_events, require_within
from conjugacy.families.matching import Matched, match_moments
from conjugacy.families.quadrature import MAX_ERROR
from conjugacy.families.statistics import SufficientStatistics
from conjugacy.families.support import (
    REAL,
    Box,
    Integers,
    Interval,
    Support,
    as_support,
    as_table,
    clipped,
)


def exponential_family(
    statistic: Any,
    support: Any,
    log_base: Callable[[Array], Array] | None = None,
    log_partition: Callable[[Array], Array] | None = None,
    name: str = "custom family",
    initial: ArrayLike | None = None,
) -> "CustomFamily":
    """Define the family p(x | η) = h(x) exp(η · t(x) - a(η)) by its statistic and its support.

    Parameters
    ----------
    statistic : function or list of functions
        The statistic t. A function of x may give one number or several.
    support : range, list, array, Integers, tuple or list of tuples
        A table of states; `Integers(lower, upper)`; a tuple (lower, upper) for an interval; or up
        to three such tuples for a box. Bounds may be infinite.
    log_base : function, optional
        The logarithm of h. By default h is 1.
    log_partition : function, optional
        A formula for a(η), which is checked at a few points. By default a(η) is summed or
        integrated.
    name : str
        What messages call the family.
    initial : array of shape (k,), optional
        Any η at which the density is integrable. It is needed only if none is found.

    Returns
    -------
    CustomFamily

    Examples
    --------
    >>> die = cj.exponential_family(lambda x: x, support=range(1, 7))
    >>> die.fit([6, 5, 6, 1]).probabilities
    array([0.0544, 0.0788, 0.1142, 0.1654, 0.2398, 0.3475])
    """
    return CustomFamily(statistic, as_support(support), log_base, log_partition, name, initial)


def _examples(support: Support) -> Array:
    """Some points of the support; of a finite one, all."""
    if table := as_table(support):
        return table.states
    if isinstance(support, Integers):
        return np.clip(0, support.lower, support.upper - 12) + np.arange(13.0)
    if not isinstance(support, Interval | Box):
        raise InvalidInputError(f"A family cannot be normalised where x is {support}.")
    sides = enumerate(support.sides)
    inner = [Axis(side).to_x(np.sin(np.arange(1.0, 14) + i / 3)) for i, side in sides]
    return np.column_stack(inner) if support.ndim else inner[0]


class CustomFamily(MeasuredFamily):
    """A user's own family. `exponential_family` makes one, and describes the parameters.

    It has the methods of any `Family`. It can be pickled if the user's functions can. `landmarks`
    (for each axis, the x of narrow features) and `scan` (whether to look for more) let a family
    that is derived from another reuse what that one found.

    Examples
    --------
    >>> half_normal = cj.exponential_family(lambda x: x**2, support=(0, np.inf))
    >>> half_normal.from_mean(4).natural
    array([-0.125])
    """

    def __init__(
        self,
        statistic: Any,
        support: Support,
        log_base: Any,
        log_partition: Any,
        name: str,
        initial: ArrayLike | None,
        *,
        landmarks: Sequence[Array] = (),
        scan: bool = True,
    ) -> None:
        examples = _examples(support)
        self.name, self.support, self.event_shape = name, support, examples.shape[1:]
        self.on_integers = support.discrete and bool(np.all(examples == np.round(examples)))
        self._statistic = Vectorized(statistic, examples, "The statistic")
        self._log_base = None if log_base is None else Vectorized(log_base, examples, "log_base")
        if self._log_base is not None and self._log_base.width != 1:
            raise InvalidInputError("log_base must give one number for each x.")
        self.n_statistics = self._statistic.width
        self.measure = self._measure(examples, landmarks, scan)
        self._initial = None if initial is None else self.as_flat(initial, "initial").ravel()
        self._log_partition = None if log_partition is None else self._verified(log_partition)

    def _measure(self, examples: Array, landmarks: Sequence[Array], scan: bool) -> Measure:
        support = self.support
        is_series = isinstance(support, Integers) and np.isinf(support.upper - support.lower)
        if support.discrete and not is_series:
            return TableSum(self._terms, examples)
        functions = [each for each in (self._statistic, self._log_base) if each is not None]
        named = landmarks or named_points(functions, examples)
        if isinstance(support, Interval | Box):
            return BoxIntegral(self._terms, support.sides, bool(support.ndim), named, scan)
        assert isinstance(support, Integers)
        return SeriesSum(self._terms, support, named[0], scan)

    def _terms(self, points: Array) -> Array:
        log_base = np.zeros(len(points)) if self._log_base is None else self._log_base(points)
        return np.column_stack([self._statistic(points), log_base])

    def _apply(self, function: Vectorized, x: Array) -> Array:
        batch = x.shape[: x.ndim - len(self.event_shape)]
        points = x.reshape(-1, *self.event_shape)
        if not function.wants_integers and len(points):
            return function(points).reshape(*batch, function.width)
        values, inside = np.full((len(points), function.width), np.nan), self.contains(points)
        if inside.any():  # any other point would be truncated, or index past a table's end
            values[inside] = function(points[inside])
        return values.reshape(*batch, function.width)

    def statistic(self, x: ArrayLike) -> Array:
        return self._apply(self._statistic, as_events(x, self.event_shape))

    def log_base_inside(self, x: Array) -> Array:
        return 0.0 if self._log_base is None else self._apply(self._log_base, x)[..., 0]

    def _verified(self, log_partition: Any) -> Vectorized:
        """The user's a(η), once it has agreed with the numerical one at a few points."""
        shifts = np.sin(np.arange(4 * self.n_statistics) + 1.0).reshape(4, -1) / 5
        spread = np.sqrt(np.diagonal(self.fisher_information(self.start)))
        etas = np.vstack([self.start, self.start + shifts / np.where(spread > 0, spread, 1)])
        numerical = self.cumulants(etas, 0)[0]
        etas, numerical = etas[np.isfinite(numerical)], numerical[np.isfinite(numerical)]
        given = Vectorized(log_partition, etas, "log_partition")
        wrong = ~np.isclose(given(etas)[:, 0], numerical, rtol=1e-4, atol=1e-4)
        if wrong.any():
            raise InvalidInputError(
                f"log_partition gives {given(etas)[wrong][0, 0]:.6g} at eta = "
                f"{abridged(etas[wrong][0])}, but the statistic, log_base and support give "
                f"{numerical[wrong][0]:.6g}."
            )
        return given

    @cached_property
    def start(self) -> Array:
        """Some η inside the natural domain."""
        far, k = self.measure.far_terms()[:, :-1], self.n_statistics
        rises, falls = (far > 1).any(axis=0), (far < -1).any(axis=0)
        taming = falls.astype(float) - rises  # against each statistic that grows only one way
        directions = np.vstack(
            [np.zeros(k), taming, taming - (rises & falls), -np.eye(k), np.eye(k)]
        )
        candidates = np.vstack([directions, 4 * directions])
        for eta in candidates if self._initial is None else [self._initial]:
            if np.isfinite(self.cumulants(eta, 0)[0]):
                return self._spread_to_landmarks(eta)
        raise ImproperError(
            f"No eta was found at which the {self} has finite mass. If there is one, pass it "
            "as `initial`."
        )

    @quiet
    def _spread_to_landmarks(self, eta: Array) -> Array:
        """Move η until the narrow features have mass, without which Newton's method is blind."""
        if not any(map(len, self.measure.landmarks)):
            return eta
        points = np.array([*product(*(x if len(x) else [0.0] for x in self.measure.landmarks))])
        depth = np.nanmax(
            np.abs(self.statistic(points.reshape(-1, *self.event_shape)) @ eta), initial=0
        )
        if depth > 30 and np.isfinite(self.cumulants(eta / depth, 0)[0]):
            eta = eta / depth
        # Where it is h that keeps the mass away, a bounded statistic's own coefficient makes up.
        terms, (total, mean, _) = self.measure.near_terms(), self.cumulants(eta, 1)
        shortfall, offsets = total - exponents(eta[None], terms)[0], terms[:, :-1] - mean
        peaks = offsets[np.abs(offsets).argmax(axis=0), range(len(eta))]
        lifts = np.where(offsets / peaks > 0.5, shortfall[:, None] * peaks / offsets, np.inf).min(
            axis=0
        )
        is_local = (np.abs((self.measure.far_terms()[:, :-1] - mean) / peaks) < 1e-3).all(axis=0)
        return eta + np.where(is_local & (lifts > 0) & (lifts < np.inf), lifts / peaks, 0)

    @quiet
    def log_partition(self, eta: ArrayLike) -> Array:
        if self._log_partition is None:
            return self.cumulants(eta, 0)[0]
        flat = self.as_flat(eta)
        etas = flat.reshape(-1, self.n_statistics)
        value = self._log_partition(etas)[:, 0]
        # A formula such as gammaln is often finite outside the domain, where the tails are not.
        tails = exponents(etas, self.measure.far_terms()).max(axis=1, initial=-np.inf)
        return np.where(tails < value, value, np.inf).reshape(flat.shape[:-1])[()]

    def from_natural(self, eta: ArrayLike) -> CustomMember:
        eta = self.as_flat(as_floats(eta, "eta"))
        require_within(REAL, eta, "Each entry of eta")
        outside = np.isinf(self.log_partition(eta))
        if np.any(outside):
            first = eta[outside][0]
            where = f"eta = {abridged(first)}{place_of(outside)}"
            rule = self.measure.rule(first[None])
            if np.isfinite(rule.log_total[0]) and rule.error[0] >= MAX_ERROR:
                raise ConvergenceError(
                    f"The {self} could not be normalised at {where}: the relative error is "
                    f"{rule.error[0]:.1g}. Centre and scale x."
                )
            raise ImproperError(f"The {self} has infinite mass at {where}.")
        return CustomMember(self, eta)

    def from_mean(self, mean: ArrayLike) -> CustomMember:
        return self._match(self.as_flat(mean, "mean"), from_rows=False)

    def estimate(self, statistics: SufficientStatistics) -> CustomMember:
        return self._match(statistics.mean, from_rows=True)

    def _match(self, mean: Array, from_rows: bool) -> CustomMember:
        require_within(REAL, mean, "Each mean")
        targets = mean.reshape(-1, self.n_statistics)
        etas, outcomes = match_moments(self.cumulants, targets, self.start)
        for i in np.flatnonzero(np.isin(outcomes, (Matched.BLOCKED, Matched.STALLED))):
            rescued = self._match_within_windows(etas[i], targets[i])
            if rescued is None:
                break
            etas[i], outcomes[i] = rescued, Matched.MATCHED
        failed = outcomes != Matched.MATCHED
        if failed.any():
            i = failed.argmax()
            what = f"the mean statistic {abridged(targets[i])}"
            what += place_of(failed.reshape(mean.shape[:-1]))
            self._refuse(outcomes[i], etas[i], targets[i], what, from_rows)
        return CustomMember(self, etas.reshape(mean.shape))

    def _match_within_windows(self, eta: Array, target: Array) -> Array:
        """The match, if one is found from that on a bounded part of the support; else None.

        Where a(η) stays finite up to the edge of its domain, Newton's path from a poor start can
        run into that edge. On a bounded support there is no edge.
        """
        low, high = CustomMember(self, eta).interval(0.98)
        margins, centred = iter(8.0 ** np.arange(7)), False
        while (margin := next(margins, None)) is not None:
            reach = margin * (high - low + self.support.discrete)
            window = clipped(self.support, low - reach, high + reach)
            if window is None:
                break
            bounded = CustomFamily(
                self._statistic,
                window,
                self._log_base,
                None,
                self.name,
                None,
                landmarks=self.measure.landmarks,
            )
            (near,), (outcome,) = match_moments(bounded.cumulants, target[None], 0 * eta)
            if outcome != Matched.MATCHED:
                continue
            if np.isfinite(self.cumulants(near, 0)[0]):
                (found,), (outcome,) = match_moments(self.cumulants, target[None], near)
                if outcome == Matched.MATCHED:
                    return found
            if not centred:  # now that it is known where the mass lies
                low, high = CustomMember(bounded, near).interval(0.98)
                margins, centred = iter(np.array([0.5, 2, 8])), True
        return None

    @quiet
    def _refuse(
        self, outcome: Matched, eta: Array, target: Array, what: str, from_rows: bool
    ) -> NoReturn:
        # A direction in which every point falls short of the target proves it out of reach.
        rule = self.measure.rule(eta[None])
        statistics = rule.terms[np.isfinite(rule.terms[:, -1]), :-1]
        residual = target - self.mean_map(eta)
        for direction in () if from_rows else (eta - self.start, residual):
            if ((statistics - target) @ direction).max() < -1e-9 * np.abs(direction * target).sum():
                raise InfeasibleError(f"No distribution on the support of the {self} has {what}.")
        variances = np.diagonal(self.fisher_information([self.start, eta]), axis1=1, axis2=2)
        collapsed = variances[1] < 1e-8 * np.minimum(variances[0], target**2 + variances[0] / 1e6)
        if outcome == Matched.RECEDED or collapsed.any():
            raise BoundaryError(
                f"No member of the {self} has {what}, which is on the edge of the possible means "
                "or within rounding of it. Equal values and empty cells lead there, and so does "
                "an x far from 0 that should be centred."
            )
        if outcome == Matched.BLOCKED:
            raise NoMaximizerError(
                f"No member of the {self} was found with {what}: the likelihood keeps rising "
                "up to the edge of the natural domain."
            )
        raise ConvergenceError(f"Newton's method did not reach {what} in the {self}.")
