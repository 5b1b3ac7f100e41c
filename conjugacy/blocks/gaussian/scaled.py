"""A Gaussian block whose only unknown weights scale whole parts of it: Normal-Gamma and the like.

Each column belongs to one owner: an element of a scale, a precision matrix, or none. With the
weights set to 1 the block has the same mean, and its covariance needs only rescaling.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from conjugacy import families
from conjugacy.algebra import steps
from conjugacy.algebra.expressions import Atom, Points
from conjugacy.algebra.statistics import Linear, stack_ids
from conjugacy.blocks.atoms import AtomTable, Monomials, Quadratics
from conjugacy.blocks.conjugate import weight_ids
from conjugacy.blocks.gaussian.least_squares import BlockSolution, ordered_basis
from conjugacy.blocks.gaussian.rows import BlockColumns, ResidualRows
from conjugacy.blocks.gaussian.split import row_priors
from conjugacy.blocks.gaussian.wide import WideSolution
from conjugacy.blocks.interface import Terms
from conjugacy.errors import NotConjugateError
from conjugacy.families import Law
from conjugacy.model.plan import PlannedBlock
from conjugacy.numerics import matrices

ROUNDING = 4 * np.finfo(float).eps
NORMAL_DEGREES = 1e30  # a Student-t with these is the Normal, to rounding error


def row_owners(table: AtomTable, part: Quadratics) -> np.ndarray:
    """For each component of each row, the id of its weight or of its own diagonal element."""
    d = part.components
    ids = weight_ids(table, part).max(1, initial=0)
    return ids.reshape(-1, d * d)[:, :: d + 1].ravel()


@dataclass(frozen=True)
class Spread:
    """A variance at unit weight, divided by the posterior's Gamma(shape, rate) precision."""

    shape: np.ndarray  # inf where the weight is known
    rate: np.ndarray

    def law(self, mean: np.ndarray, variance: np.ndarray) -> Law:
        known = np.isinf(self.shape)
        if known.all():
            return families.Normal(mean, np.sqrt(variance))
        scale = np.sqrt(variance * np.where(known, 1, self.rate / self.shape))
        return families.StudentT(np.where(known, NORMAL_DEGREES, 2 * self.shape), mean, scale)


class ScaledGaussian:
    """`message` is the log of the integral over the block, in the statistics of the scales."""

    work = 0

    def __init__(
        self, table: AtomTable, columns: BlockColumns, parts: Sequence[Quadratics]
    ) -> None:
        self.table, self.columns = table, columns
        owners = np.concatenate([np.empty(0, int), *(row_owners(table, part) for part in parts)])
        rows = ResidualRows.of(table, columns, parts, whiten=False)
        augmented = rows.at(np.ones(len(rows.pairs)))
        wide = WideSolution.of(augmented, row_priors(parts, columns), columns)
        self.solution = wide or BlockSolution.of(augmented, ordered_basis(rows, columns), columns)
        design = augmented[:, :-1].tocoo()
        self.owner = np.zeros(columns.size, np.int64)
        self.owner[design.col] = owners[design.row]
        self._require(self.owner[design.col] == owners[design.row], design.col)
        links = columns.basis.tocoo()
        free_owner = np.zeros(links.shape[1], np.int64)
        own = links.row < columns.starts[-1]
        free_owner[links.col[own]] = self.owner[links.row[own]]
        unused = ~own & (np.bincount(design.col, minlength=columns.size) == 0)[links.row]
        self.owner[links.row[unused]] = free_owner[links.col[unused]]  # sums that no row reads
        self._require(free_owner[links.col] == self.owner[links.row], links.row)

        messages = [Linear(np.array([self.solution.log_integral]), np.zeros((1, 1), np.int64))]
        residuals, start = self._residuals(augmented, owners), 0
        for part in parts:
            d, count = part.components, len(part.squares.coefficient)
            span = slice(start, start := start + d * count)
            if part.matrices is not None:
                self._require_same_design(augmented[span, :-1], d)
            residual = residuals[span].reshape(count, d, 1)
            products = (residual * residual.mT).ravel()
            messages.append(Linear(-0.5 * products, stack_ids([weight_ids(table, part)])))
        self.message = Linear.total(messages + self._log_weights(free_owner))

    @classmethod
    def take(cls, planned: PlannedBlock, terms: Terms) -> Self | None:
        if planned.family or not terms.plan.closed_form:
            return None
        block = cls(terms.table, BlockColumns.of(planned.names, terms), terms.quadratics)
        terms.linear, terms.quadratics = Linear.total([terms.linear, block.message]), []
        return block

    def set_pilot(self, points: Points) -> None:
        """The block is solved once and for all, so it needs no pilot."""

    def log_integral(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Zero, because the integral has been left among the terms for the scales' own blocks."""
        return np.zeros(count), np.zeros(count)

    def _residuals(self, augmented: sparse.csr_array, owners: np.ndarray) -> np.ndarray:
        """With a perfect fit's rounding error set to 0, lest it pass for a small variance."""
        residual = self.solution.residual
        terms = abs(augmented) @ np.append(np.abs(self.solution.mean), 1)
        ours, rounding = (np.bincount(owners, np.square(r)) for r in (residual, ROUNDING * terms))
        return np.where((ours > rounding)[owners], residual, 0)

    def _require(self, holds: np.ndarray, columns: np.ndarray) -> None:
        if not holds.all():
            label = self.columns.label(columns[np.argmin(holds)])
            raise NotConjugateError(
                f"{label!r} has terms that are weighted by different unknown scales, so the "
                "scales are conjugate only given it. One scale for its prior and for all its rows "
                "would restore a closed form; cj.sample needs no such change."
            )

    def _require_same_design(self, design: sparse.csr_array, d: int) -> None:
        """A matrix factors out only if each component is the same regression on its columns."""
        first, tolerance = design[::d].tocoo(), 1e-13 * np.sqrt(design.power(2).sum(0))
        self._require(first.col + d <= self.columns.size, first.col)
        for component in range(1, d):
            shifted = sparse.csr_array(
                (first.data, (first.row, first.col + component)), first.shape
            )
            gap = abs(design[component::d] - shifted).tocoo()
            self._require(gap.data <= tolerance[gap.col], gap.col)

    def _by_atom(self, owners: np.ndarray) -> list[tuple[Atom, np.ndarray, np.ndarray]]:
        """Each weight atom, which of the owners are in it, and their elements."""
        position, element = self.table.locate(owners)
        atoms = list(self.table.spans)
        masks = {i: position == i for i in np.unique(position[position >= 0])}
        return [(atoms[i], mask, element[mask]) for i, mask in masks.items()]

    def _matrix_size(self, atom: Atom) -> int | None:
        is_matrix = Atom(atom.source, (steps.LOG_DETERMINANT,)) in self.table.spans
        return atom.shape(self.table.data)[-1] if is_matrix else None

    def _log_weights(self, free_owner: np.ndarray) -> list[Linear]:
        """Integrating one coordinate out divides by the root of its weight."""
        messages = []
        for atom, _, element in self._by_atom(free_owner):
            if d := self._matrix_size(atom):
                step, element = steps.LOG_DETERMINANT, element // d**2
                power = (-1.0 if atom.chain else 1.0) / d
            else:
                step, power = steps.LOG, steps.exponent_of(atom.chain) or 0.0
            ids = self.table.span(Atom(atom.source, (step,))).start + element
            messages.append(Linear(np.full(len(ids), -0.5 * power), ids[:, None]))
        return messages

    def spread(self, owners: np.ndarray, laws: Mapping[str, Law]) -> Spread:
        """The posterior of the precision of anything that these ids own."""
        shape, rate = np.full(owners.shape, np.inf), np.ones(owners.shape)
        for atom, mask, element in self._by_atom(owners):
            law = laws[atom.source.label].parameters
            if d := self._matrix_size(atom):
                scale = law["Psi"] if atom.chain else matrices.inverse(law["V"])
                shape[mask] = (np.ravel(law["nu"])[element // d**2] - d + 1) / 2
                rate[mask] = scale.ravel()[element] / 2
            else:
                shape[mask], rate[mask] = (np.ravel(law[k])[element] for k in ("alpha", "beta"))
        return Spread(shape, rate)

    def selector(self, name: str) -> sparse.csr_array:
        return sparse.eye_array(self.columns.size, format="csr")[self.columns.span(name)]

    def marginal(self, name: str, laws: Mapping[str, Law]) -> Law:
        span, shape = self.columns.span(name), self.columns.shapes[name]
        variance = self.solution.variances(self.selector(name)).reshape(shape)
        spread = self.spread(self.owner[span].reshape(shape), laws)
        return spread.law(self.solution.mean[span].reshape(shape), variance)

    def covariance(self, names: Sequence[str], laws: Mapping[str, Law]) -> np.ndarray:
        """Of the variables' elements, flattened end to end."""
        rows = sparse.vstack([self.selector(name) for name in names], format="csr")
        owners, columns = self.owner[rows.indices], rows.indices
        spread = self.spread(owners, laws)
        with np.errstate(divide="ignore"):
            inflation = np.where(spread.shape > 1, spread.rate / (spread.shape - 1), np.inf)
        unit = self.solution.covariance(rows)
        out = np.where(unit == 0, 0, unit * np.where(np.isinf(spread.shape), 1, inflation))
        for atom, mask, element in self._by_atom(owners):
            if d := self._matrix_size(atom):
                law = laws[atom.source.label].parameters
                scale = (law["Psi"] if atom.chain else matrices.inverse(law["V"])).reshape(-1, d, d)
                which, component = element // d**2, element % d
                firsts = sparse.eye_array(self.columns.size, format="csr")[
                    columns[mask] - component
                ]
                expected = scale[which[:, None], component[:, None], component]
                expected = expected / np.maximum(2 * spread.shape[mask, None] - 2, 0)
                out[np.ix_(mask, mask)] = self.solution.covariance(firsts) * expected
        return out

    def draw(self, points: Points, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Given draws of the scales."""
        vectors = self.solution.deviations(count, rng)
        for atom, mask, element in self._by_atom(self.owner):
            if d := self._matrix_size(atom):
                roots = np.moveaxis(points(atom.then(steps.ROOT)).reshape(-1, d, d, count), -1, 1)
                unit = vectors[mask].reshape(-1, d, count).mT
                scaled = np.matvec(matrices.inverse(roots)[element[::d] // d**2], unit)
                vectors[mask] = scaled.mT.reshape(-1, count)
            else:
                weights = Monomials(self.table, self.owner[mask, None])
                vectors[mask] /= np.sqrt(weights(points, count))[weights.codes]
        return self.columns.unpack(vectors + self.solution.mean[:, None])
