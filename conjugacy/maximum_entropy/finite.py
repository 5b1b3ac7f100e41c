"""Maximum entropy on finitely many states."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import entr

from conjugacy.errors import BoundaryError
from conjugacy.families.arrays import Array, as_floats, choose
from conjugacy.families.custom.family import CustomFamily
from conjugacy.families.custom.measure import TableSum
from conjugacy.families.custom.member import CustomMember
from conjugacy.families.law import as_events, require_within, restrict
from conjugacy.families.sources import is_table
from conjugacy.families.statistics import SufficientStatistics
from conjugacy.families.support import NONNEGATIVE, Table
from conjugacy.maximum_entropy.dual import DualPoint, Settings, follow, steepest_descent
from conjugacy.maximum_entropy.faces import solve_on_face
from conjugacy.maximum_entropy.result import MaxEnt
from conjugacy.maximum_entropy.scaling import iterative_scaling
from conjugacy.maximum_entropy.table import FeatureTable, dense
from conjugacy.numerics.resources import one_blas_thread, require_memory

SMALL_SPARSE = 2**18  # entries; a smaller table is quicker dense, and can be centred


class States(Table):
    """A table of states in which a state's position can be looked up."""

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self._keys(self.states))

    def positions(self, x: Array) -> Array:
        """Where each x is in the table; anywhere if it is not there."""
        return self._order.take(np.searchsorted(self._sorted, self._keys(x)), mode="clip")


class SparseSum(TableSum):
    """A sum over a table of statistics that stays sparse. Its terms are log h alone."""

    def __init__(self, features: Any, log_base: Array, states: Array) -> None:
        self.features, self.terms = features, log_base[:, None]
        self.states, self.size = states, len(states)

    def _exponents(self, eta: Array) -> Array:
        return (self.features @ eta.T + self.terms).T


class TableFamily(CustomFamily):
    """The family whose statistics (n, k) and log base weights (n,) are listed state by state."""

    support: States

    def __init__(
        self, features: Any, log_weights: Array, support: States, names: Sequence[str]
    ) -> None:
        if sparse.issparse(features) and np.prod(features.shape) < SMALL_SPARSE:
            features = features.toarray()
        self.features, self.log_weights, self.names = features, log_weights, list(names)
        self.name, self.support = "maximum-entropy family", support
        self.n_statistics, self.event_shape = features.shape[1], support.states.shape[1:]
        self.on_integers = bool((support.states == support.states.round()).all())
        self._log_partition = None

    @cached_property
    def measure(self) -> TableSum:  # type: ignore[override]
        """Made when first needed, since a dense one copies the table."""
        if sparse.issparse(self.features):
            return SparseSum(self.features, self.log_weights, self.support.states)
        return TableSum(self._terms, self.support.states)

    def _terms(self, points: Array) -> Array:
        return np.column_stack([self.statistic(points), self.log_base_inside(points)])

    @cached_property
    def start(self) -> Array:
        return np.zeros(self.n_statistics)

    def statistic(self, x: ArrayLike) -> Array:
        x = as_events(x, self.event_shape)
        rows = self.support.positions(x)
        values = dense(self.features[rows.ravel()]).reshape(*rows.shape, self.n_statistics)
        return np.where(self.support.contains(x)[..., None], values, np.nan)

    def log_base_inside(self, x: Array) -> Array:
        return self.log_weights[self.support.positions(x)]

    def _table(self, targets: Array) -> tuple[FeatureTable, Array]:
        """The states that the base allows, and their positions."""
        table = FeatureTable(self.features, self.log_weights, targets, targets)
        allowed = np.flatnonzero(self.log_weights > -np.inf)
        return (table if len(allowed) == len(self.log_weights) else table.states(allowed)), allowed

    def _each(
        self, eta: ArrayLike, read: Callable[[FeatureTable, DualPoint], Array], ndim: int
    ) -> Array:
        flat, k = self.as_flat(eta), self.n_statistics
        shape = flat.shape[:-1] + (k,) * ndim
        require_memory(8.0 * np.prod(shape, dtype=float), "The result", "Use fewer statistics.")
        table, values = self._table(np.zeros(k))[0], np.empty(shape)
        for index in np.ndindex(flat.shape[:-1]):
            values[index] = read(table, table.dual(flat[index]))
        return values[()]

    def log_partition(self, eta: ArrayLike) -> Array:
        value = self._each(eta, lambda _, point: point.value, 0)
        return choose(np.isnan(value), np.inf, value)

    def in_domain(self, eta: ArrayLike) -> Array:
        return np.isfinite(self.as_flat(eta)).all(axis=-1)

    def mean_map(self, eta: ArrayLike) -> Array:
        return self._each(eta, lambda _, point: point.gradient, 1)

    def fisher_information(self, eta: ArrayLike) -> Array:
        return self._each(eta, FeatureTable.covariance, 2)

    def summarize(self, data: Any, weights: Any = None, groups: Any = None) -> SufficientStatistics:
        """As for any family, but by counting states where it can, which keeps a table sparse."""
        if (
            groups is not None
            or isinstance(data, SufficientStatistics | Iterator)
            or is_table(data)
        ):
            return super().summarize(data, weights, groups)
        rows = as_floats(data, "The data")
        if self.columns_of(rows) or np.shape(weights) not in ((), rows.shape[:1]):
            return super().summarize(rows, weights)
        require_within(self.support, rows, "Each observation")
        weights = np.broadcast_to(
            as_floats(1 if weights is None else weights, "weights"), len(rows)
        )
        require_within(NONNEGATIVE, weights, "Each weight")
        counts = np.bincount(self.support.positions(rows), weights, len(self.log_weights))
        seen, count = np.flatnonzero(counts), np.asarray(counts.sum())
        mean = (counts[seen] / count) @ self.features[seen]
        log_base = np.asarray(counts[seen] @ self.log_weights[seen])
        return SufficientStatistics(self, count, mean, np.empty(0), log_base)

    def _match(self, mean: Array, from_rows: bool) -> CustomMember:
        if mean.ndim == 1:
            return self.solve(mean, Settings())
        naturals = np.empty(mean.shape)
        for index in np.ndindex(mean.shape[:-1]):
            naturals[index] = self.solve(mean[index], Settings()).interior_natural(index)
        return CustomMember(self, naturals)

    def select(self, columns: Sequence[int]) -> "TableFamily":
        names = [self.names[i] for i in columns]
        return TableFamily(self.features[:, list(columns)], self.log_weights, self.support, names)

    def tabulate(self, member: Any, natural: Array) -> tuple[Any, Array]:
        return self.features, member.probabilities

    def solve(self, targets: Array, settings: Settings) -> "TableMaxEnt":
        """Find the member with the target moments.

        Newton's method runs whatever the method, as it finds the states that can have mass.
        """
        table, allowed = self._table(targets)
        by_newton = settings.method == "newton"
        newton_settings = settings if by_newton else Settings()
        with one_blas_thread():
            face = solve_on_face(
                table, self.names, newton_settings.exact_tolerance, newton_settings.max_iterations
            )
        table, point, trace = face.table, face.run.point, face.run.trace
        if not by_newton:
            start = table.dual(self.start)
            varies = face.run.spreads > 0
            iterates = (
                iterative_scaling(table)
                if settings.method == "gis"
                else steepest_descent(table.dual, start, varies * np.sqrt(table.variances(start)))
            )
            # Newton's own error is what rounding in redundant targets leaves to any method.
            rounding = table.rounding + 2 * np.abs(point.gradient)
            point, trace = follow(iterates, settings, face.run.spreads, rounding)

        family, reached = self, allowed[face.states]
        log_probabilities = np.full(len(self.log_weights), -np.inf)
        log_probabilities[reached] = point.scores + table.log_base - point.value
        if len(reached) < len(allowed):
            log_weights = np.where(log_probabilities > -np.inf, self.log_weights, -np.inf)
            family = TableFamily(self.features, log_weights, self.support, self.names)
        member = TableMaxEnt(family, point.natural).solved(targets, trace)
        member.log_probabilities, member.on_boundary = log_probabilities, family is not self
        member.mean_parameters = targets + point.gradient
        return member


class TableMaxEnt(MaxEnt):
    """The solution on a finite table of states.

    It keeps the probabilities as solved, since λ · t(x) may cancel when worked out afresh.
    """

    family: TableFamily
    log_probabilities: Array

    @property
    def probabilities(self) -> Array:
        """The mass of each state, in the table's order: (n,)."""
        return np.exp(self.log_probabilities)

    def logpdf(self, x: ArrayLike) -> Array:
        x, support = self._as_value(x), self.family.support
        return restrict(self.log_probabilities[support.positions(x)], x, support)

    def _entropy(self) -> Array:
        return entr(self.probabilities).sum()

    def interior_natural(self, index: tuple[int, ...]) -> Array:
        if self.on_boundary:
            raise BoundaryError(
                f"The mean at index {list(index)} is on the boundary. Fit it alone for the limit."
            )
        return self.natural
