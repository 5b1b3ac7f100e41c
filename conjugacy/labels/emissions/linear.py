"""Components of any family whose log density is linear in statistics of the row.

Each monomial of a component's log density has a coefficient in every row. Those coefficients are
the statistic t(x), exposures and numbers of trials included, and the monomials' values are η.
"""

from typing import Self

import numpy as np
from scipy import sparse

from conjugacy import mixtures as passes
from conjugacy.algebra.expressions import Expression, Known, Layout, Points
from conjugacy.algebra.forms import times
from conjugacy.errors import InvalidInputError
from conjugacy.graph.labels.structure import FiniteMixture, Part
from conjugacy.labels.emissions.base import Emissions, FusedEmissions, summing, without_invalid
from conjugacy.labels.terms import Reduced, Terms, factor_of
from conjugacy.labels.values import SIZES, Values
from conjugacy.numerics.grouping import distinct_rows

MAX_MONOMIALS = 2_000  # of one component, in a dense table
MAX_ENTRIES = 2e8  # of that table
_TOTALS = "<totals>"


def _log_density(mixture: FiniteMixture, part: Part, component: int) -> Expression | None:
    """A component's log density at each element, if it is a sum of monomials."""
    if (place := part.point_mass(component)) is not None:
        return Known(lambda data: np.where(part.values(data) == data.value(place), 0, -np.inf))
    piece = part.piece(component)
    if piece is None or piece.quadratic is not None or piece.floor is not None:
        return None
    try:
        piece.validate(Layout(factor_of(part.name, piece).atoms, mixture.data), part.name)
    except InvalidInputError:  # a row may lie outside one component's support
        return None
    return piece.linear


def linear_emissions(mixture: FiniteMixture, fuse: bool) -> Emissions | None:
    """The emissions as a dense or a sparse table of statistics, or None if they have neither."""
    count, rows, expressions = mixture.count, mixture.rows, []
    for part, component in ((part, k) for k in range(count) for part in mixture.parts):
        with np.errstate(all="ignore"):
            if (expression := _log_density(mixture, part, component)) is None:
                return None
        expressions.append(expression)
    terms = Terms(mixture.data, expressions, [part.owner.shape for part in mixture.parts] * count)
    owners = np.concatenate([part.owner.ravel() for part in mixture.parts])
    cells = (owners * count + np.arange(count)[:, None]).ravel()
    terms = terms.with_matrix(summing(cells, rows * count) @ terms.matrix)
    # Only the constant may be infinite, where a component cannot produce a row.
    constant = ~terms.monomials.ids.any(1)[terms.matrix.indices]
    if not (np.isfinite(terms.matrix.data) | (constant & (terms.matrix.data == -np.inf))).all():
        return None
    limit = min(MAX_MONOMIALS, 8 * len(owners) // rows + 64, MAX_ENTRIES // rows)
    dense = DenseEmissions.of(mixture, terms, limit) if fuse or not terms.of_variables else None
    # An opaque monomial for each row is a regression, and summarises nothing.
    return dense or (SparseEmissions(mixture, terms) if terms.of_variables else None)


class _Linear(Emissions):
    """Given the labels, the log likelihood is Σ terms × totals, both of shape (length, K)."""

    summarised = True
    terms: Terms

    def _at(self, points: Points, count: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.terms(points, count).reshape(-1, self.mixture.count, count)

    def factors(self) -> list[Reduced]:
        shape = (self.terms.matrix.shape[0] // self.mixture.count, self.mixture.count)
        return [self.terms.weighted("<emissions>", _TOTALS, shape)]

    def by_component(self, values: Values, count: int) -> np.ndarray:
        return times(self._at(Points(self.data, values), count), values[_TOTALS]).sum(0)


class SparseEmissions(_Linear):
    """Each row reads a few of many monomials, as a word reads its own probability in a topic."""

    work = 2.0

    def __init__(self, mixture: FiniteMixture, terms: Terms) -> None:
        super().__init__(mixture)
        self.terms, self.items = terms.merged(mixture.count)
        self.size = max(self.terms.matrix.nnz, self.terms.matrix.shape[0])

    def log_densities(self, values: Values, count: int) -> np.ndarray:
        return without_invalid(self._at(Points(self.data, values), count))

    def given(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        return {SIZES: shares.sum(0), _TOTALS: shares}


class DenseEmissions(_Linear, FusedEmissions):
    """The table has a column for each distinct statistic. The terms are η, and then -a."""

    @classmethod
    def of(cls, mixture: FiniteMixture, terms: Terms, limit: float) -> Self | None:
        """From terms of shape (rows, K). None if a component has over `limit` monomials."""
        count, entries = mixture.count, []
        columns: dict[bytes, int] = {}

        def column_of(values: np.ndarray) -> int:
            return columns.setdefault(values.astype(float).tobytes(), len(columns))

        for k in range(count):
            own = terms.matrix[k::count]
            used = np.flatnonzero(np.bincount(own.indices, minlength=1))
            if len(used) > limit:
                return None
            for monomial, values in zip(used, own[:, used].T.toarray(), strict=True):
                if (impossible := np.isinf(values)).any():
                    entries.append((-np.inf, column_of(impossible), k, monomial))
                    values[impossible] = 0
                if (values == values[0]).all():
                    entries.append((values[0], -1, k, monomial))
                else:
                    entries.append((1.0, column_of(values), k, monomial))
        table = np.column_stack([*map(np.frombuffer, columns)] or [np.zeros(mixture.rows)])
        scales, *index = np.array(entries, float).reshape(-1, 4).T
        column, component, monomial = np.array(index, np.intp)
        length = table.shape[1] + 1
        places = (column % length * count + component, monomial)
        matrix = sparse.csr_array((scales, places), (length * count, terms.matrix.shape[1]))
        matrix.eliminate_zeros()
        return cls(mixture, table, terms.with_matrix(matrix))

    def __init__(self, mixture: FiniteMixture, table: np.ndarray, terms: Terms) -> None:
        super().__init__(mixture, table)
        self.terms = terms
        places, member = distinct_rows(table)
        if 2 * len(member) < len(table):
            self.distinct_rows = passes.Rows(table[member], np.bincount(places))

    def components(self, points: Points, log_weights: np.ndarray) -> passes.Components:
        natural = self._at(points, len(log_weights)).T
        return passes.Components.linear(log_weights, natural[..., :-1], -natural[..., -1])

    def given_statistics(self, statistics: passes.ComponentStatistics) -> dict[str, np.ndarray]:
        counts = statistics.counts[..., None]
        totals = np.concatenate([counts * statistics.means, counts], axis=-1)
        return {SIZES: statistics.counts.T, _TOTALS: totals.T}
