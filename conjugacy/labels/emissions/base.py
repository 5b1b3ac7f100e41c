"""What every kind of emission provides, and the kind that has no sufficient statistics.

Rows that have the same density under every component may be merged into one *item*. `shares`,
(items, K, points), says how many of an item's rows have each label.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from conjugacy import mixtures as passes
from conjugacy.algebra.expressions import Points
from conjugacy.algebra.forms import times
from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.labels.terms import Reduced
from conjugacy.labels.values import SIZES, Values, in_chunks
from conjugacy.mixtures.passes import Scatter
from conjugacy.model.factors import Factor

CHUNK_VALUES = 250_000
ROWS = "<rows>"  # the factor that stands for emissions without statistics
_SHARES = "<shares>"


class Emissions:
    """Any components, through PyMC's log density of every row under each."""

    summarised = False  # whether, given the labels, the rows enter through a few statistics
    work = 40.0  # nanoseconds, roughly, for one unit of `size`
    constant = 0.0  # the part of the log likelihood that `log_densities` leaves out

    def __init__(self, mixture: FiniteMixture) -> None:
        self.mixture, self.data = mixture, mixture.data
        self.size = mixture.count * sum(part.values(self.data).size for part in mixture.parts)

    @cached_property
    def items(self) -> np.ndarray:
        """Each row's item, (rows,)."""
        return np.arange(self.mixture.rows)

    @cached_property
    def row_constants(self) -> np.ndarray:
        """Each row's part of `constant`."""
        return np.zeros(self.mixture.rows)

    @cached_property
    def table(self) -> np.ndarray:
        """Numbers (rows, columns) in which the rows of one component tend to lie together."""
        rows, columns = self.mixture.rows, []
        for part, gather in zip(self.mixture.parts, self._gathers, strict=True):
            values = part.values(self.data).astype(float)
            if values.ndim <= part.owner.ndim:
                values = np.broadcast_to(values, part.owner.shape)
            if part.row_axes(rows) is not None and values.size % rows == 0:
                columns.append(values.reshape(rows, -1))
            else:
                sums = gather @ values.reshape(part.owner.size, -1)
                columns.append(sums / np.maximum(gather.sum(1), 1)[:, None])
        return np.column_stack(columns)

    @cached_property
    def _gathers(self) -> list[sparse.csr_array]:
        return [summing(part.owner.ravel(), self.mixture.rows) for part in self.mixture.parts]

    def log_densities(self, values: Values, count: int) -> np.ndarray:
        """log p(item | k), as (items, K, count). It is -inf throughout at an invalid point."""
        mixture, points = self.mixture, Points(self.data, values)
        found = np.zeros((mixture.rows, mixture.count, count))
        with np.errstate(all="ignore"):
            for part, gather in zip(mixture.parts, self._gathers, strict=True):
                for k in range(mixture.count):
                    each = part.log_density(k, self.data, points)
                    each = np.broadcast_to(each, (*part.owner.shape, count))
                    found[:, k] += gather @ each.reshape(part.owner.size, count)
        return without_invalid(found)

    def factors(self) -> list[Reduced]:
        """The log likelihood given the labels, in which their statistics are unknowns.

        The ordinary planner then finds each parameter's exact conditional.
        """
        obstacle = "the components have no sufficient statistics"
        return [(Factor(ROWS, "Mixture", True, self.mixture.emitting, None, obstacle), None)]

    def given(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        """The statistics of the labels that `factors` and `by_component` read."""
        return {SIZES: shares.sum(0), _SHARES: shares}

    def by_component(self, values: Values, count: int) -> np.ndarray:
        """The log likelihood of each component's own rows, (K, count), up to a constant."""
        # The labels of a starting point are a guess, which may put a row where it is impossible.
        chunks = in_chunks(values, count, max(1, CHUNK_VALUES // self.size))
        found = []
        for some, size in chunks:
            densities = self.log_densities(some, size)
            own = times(densities.clip(-1e12), some[_SHARES]).sum(0)
            found.append(np.where((densities > -np.inf).any((0, 1)), own, -np.inf))
        return np.concatenate(found, axis=-1)

    def is_valid(self, values: Values, count: int) -> np.ndarray:
        """Which points, freshly drawn given some labels, still define components, (count,)."""
        return np.ones(count, bool)

    def collapsed(self, values: Values, count: int) -> np.ndarray:
        """Which points have a component that has shrunk onto identical rows, (count,)."""
        return np.zeros(count, bool)


class FusedEmissions(Emissions):
    """Components that are the same for every row, in a form that the compiled passes read."""

    summarised = True
    work = 0.5
    scatter: Scatter = "none"

    def __init__(self, mixture: FiniteMixture, table: np.ndarray) -> None:
        super().__init__(mixture)
        self.table, self.size = table, mixture.count * table.size
        self.rows = self.distinct_rows = passes.Rows(table)

    def components(self, points: Points, log_weights: np.ndarray) -> passes.Components:
        """The components at each point, with `log_weights` of shape (points, K)."""
        raise NotImplementedError

    def given_statistics(self, statistics: passes.ComponentStatistics) -> dict[str, np.ndarray]:
        """As `given`, from what a pass over the rows found."""
        raise NotImplementedError

    def unweighted(self, values: Values, count: int) -> passes.Components:
        """The components, each with a weight of 1."""
        with np.errstate(all="ignore"):
            return self.components(Points(self.data, values), np.zeros((count, self.mixture.count)))

    def log_densities(self, values: Values, count: int) -> np.ndarray:
        return passes.scores(self.rows, self.unweighted(values, count))

    def is_valid(self, values: Values, count: int) -> np.ndarray:
        return self.unweighted(values, count).valid

    def given(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        by_point = shares.transpose(2, 0, 1)
        return self.given_statistics(passes.assigned_statistics(self.rows, by_point, self.scatter))


def summing(owner: np.ndarray, size: int) -> sparse.csr_array:
    """The matrix (size, elements) that adds elements up by their owner."""
    entries = np.ones(len(owner)), (owner, np.arange(len(owner)))
    return sparse.csr_array(entries, (size, len(owner)))


def without_invalid(log_densities: np.ndarray) -> np.ndarray:
    """Set all of a point's values to -inf, in place, if any of them is NaN or +inf."""
    log_densities[..., ~(log_densities.max((0, 1)) < np.inf)] = -np.inf
    return log_densities
