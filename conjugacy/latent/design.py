"""The predictors of all rows, as matrices over one list of features.

A *feature* is a coordinate of the block times a multiplier, which is a monomial of the remainder.
In `spread * raw[group]`, each group has the feature spread × raw. One last coordinate is always 1,
and carries the offsets.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.forms import Form, Term
from conjugacy.algebra.statistics import stack_ids
from conjugacy.algebra.sums import SummingLayout
from conjugacy.blocks.atoms import AtomTable, Monomials, split_off
from conjugacy.blocks.gaussian.rows import BlockColumns, ResidualRows
from conjugacy.graph.latent.elementwise import Predictor
from conjugacy.numerics.grouping import group_codes

DENSE_SHARE = 0.15  # of the rows; a feature that more of them have is stored as a whole column


@dataclass(frozen=True)
class Design:
    """One predictor of each row: `dense` (rows, k) on the features `ids` (k,), plus `sparse`."""

    dense: np.ndarray
    ids: np.ndarray
    sparse: sparse.csr_array

    def __matmul__(self, features: np.ndarray) -> np.ndarray:
        return self.dense @ features[self.ids] + self.sparse @ features

    def take(self, rows: np.ndarray) -> "Design":
        return Design(self.dense[rows], self.ids, self.sparse[rows])

    def substituted(self, change: sparse.csr_array) -> "Design":
        """In new features, of which `change` (old, new) gives the old ones."""
        used = change[self.ids]
        ids = np.unique(used.indices)
        rest = sparse.csr_array(self.sparse @ change)
        rest.eliminate_zeros()
        return Design(self.dense @ used[:, ids].toarray(), ids, rest)

    def sorted_by_density(self) -> "Design":
        """With the features that many rows have in `dense`, and the others in `sparse`."""
        rows, least = len(self.dense), DENSE_SHARE * len(self.dense)
        dense, ids, rest = self.dense, self.ids, self.sparse
        sample = dense[:: max(1, rows // 512)]
        if (rare := (sample != 0).sum(0) < DENSE_SHARE / 2 * len(sample)).any():
            row, column = np.nonzero(dense[:, rare])
            entries = (dense[:, rare][row, column], (row, ids[rare][column]))
            rest = rest + sparse.csr_array(entries, rest.shape)
            dense, ids = dense[:, ~rare], ids[~rare]
        if (common := np.bincount(rest.indices, minlength=rest.shape[1]) > least).any():
            dense = np.hstack([dense, rest[:, common].toarray()])
            ids = np.r_[ids, np.flatnonzero(common)]
            rest = rest.copy()
            rest.data[common[rest.indices]] = 0
            rest.eliminate_zeros()
        return Design(np.ascontiguousarray(dense, float), ids, rest)


@dataclass(frozen=True)
class Features:
    """Feature f is coordinate `column[f]` times multiplier `multiplier[f]`.

    The block's variables are `basis` times its `size` coordinates, and `log_volume` is that of the
    basis. Feature `unit` is the number 1.
    """

    column: np.ndarray
    multiplier: np.ndarray
    unit: int
    basis: sparse.csc_array
    log_volume: float
    monomials: Monomials
    gaussian: ResidualRows

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def footprint(self) -> int:
        """Roughly how many values `multipliers` computes for each point."""
        return self.monomials.footprint + 3 * len(self.gaussian.pairs)

    def multipliers(self, points: Points, count: int) -> np.ndarray:
        """(multipliers, count)."""
        return np.vstack([self.monomials(points, count), self.gaussian.multipliers(points, count)])

    def rebased(
        self, change: sparse.sparray, log_volume: float
    ) -> tuple["Features", sparse.csr_array]:
        """In coordinates of which `change` gives the old ones, and the old features in the new."""
        augmented = sparse.block_diag([change, np.ones((1, 1))], format="csr")
        entries = augmented[self.column].tocoo()
        column, multiplier = entries.col.astype(np.int64), self.multiplier[entries.row]
        feature, member = group_codes([column, multiplier], entries.nnz)
        old = sparse.csr_array(
            (entries.data, (entries.row, feature)), (len(self.column), len(member))
        )
        new = replace(
            self,
            column=column[member],
            multiplier=multiplier[member],
            unit=int(old[[self.unit]].indices[0]),
            basis=sparse.csc_array(self.basis @ change),
            log_volume=self.log_volume + log_volume,
        )
        return new, old

    def reordered(self, order: np.ndarray) -> "Features":
        """With coordinate order[i] in place i."""
        place = np.argsort(np.r_[order, self.size])
        return replace(self, column=place[self.column], basis=self.basis[:, order])


def expand_predictors(
    table: AtomTable, predictors: Sequence[Predictor], summed: Collection[str]
) -> list[Form]:
    """Each predictor's rows, in the table's ids. The table gains their atoms and long sums."""
    atoms = list({a: None for p in predictors for m in p.expression.monomials for a in m})
    layout = SummingLayout(atoms, table.data, summed)
    forms = [layout(p.expression).take(p.index) for p in predictors]
    ids = table.ids_of([*atoms, *layout.sums])

    def renumbered(term: Term) -> Term:
        return Term(term.coefficient, tuple(ids[own] for own in term.ids))

    return [Form(form.shape, tuple(map(renumbered, form.terms))) for form in forms]


def lay_out(
    table: AtomTable, columns: BlockColumns, gaussian: ResidualRows, predictors: Sequence[Form]
) -> tuple[Features, Design, list[Design]]:
    """The features, the design of the Gaussian terms' residuals, and that of each predictor."""
    places = columns.places(table)
    terms = [p.terms for p in predictors]
    pieces = [_monomials_of(term) for own in terms for term in own]
    column, rest = split_off(stack_ids([np.zeros((1, 1), np.int64), *pieces]), places)
    monomials, residuals = Monomials(table, rest), gaussian.entries.tocoo()
    column = np.r_[np.where(column < 0, columns.size, column), residuals.col]
    multiplier = np.r_[monomials.codes, len(monomials) + gaussian.multiplier[residuals.row]]
    feature, member = group_codes([column, multiplier], len(column))
    identity = sparse.eye_array(columns.size, format="csc")
    features = Features(
        column[member], multiplier[member], int(feature[0]), identity, 0.0, monomials, gaussian
    )
    _, *split, of_residuals = np.split(feature, np.cumsum([1, *map(len, pieces)]))
    ids = iter(split)
    designs = [
        _design([(term, next(ids)) for term in own], p.size, len(member))
        for own, p in zip(terms, predictors, strict=True)
    ]
    index, shape = (gaussian.row[residuals.row], of_residuals), (gaussian.count, len(member))
    residual = sparse.csr_array((residuals.data, index), shape)
    designs.append(Design(np.empty((gaussian.count, 0)), np.empty(0, np.int64), residual))
    if columns.basis.shape != identity.shape or (columns.basis != identity).nnz:
        features, change = features.rebased(columns.basis, columns.log_volume)
        designs = [design.substituted(change) for design in designs]
    *designs, residual_design = [design.sorted_by_density() for design in designs]
    return features, residual_design, designs


def _monomials_of(term: Term) -> np.ndarray:
    """The ids (slots, factors) of a term's slots, for one row if all the rows share them."""
    if not term.ids:
        return np.zeros((term.width, 1), np.int64)
    shared = [ids[:1] if (ids == ids[0]).all() else ids for ids in term.ids]
    return np.stack(np.broadcast_arrays(*shared), axis=-1).reshape(-1, len(term.ids))


def _design(terms: Sequence[tuple[Term, np.ndarray]], rows: int, features: int) -> Design:
    dense, ids, rest = (
        [np.empty((rows, 0))],
        [np.empty(0, np.int64)],
        sparse.csr_array((rows, features)),
    )
    for term, feature in terms:
        values = np.broadcast_to(term.coefficient, (rows, term.width))
        if len(feature) == term.width:
            dense.append(values)
            ids.append(feature)
        else:
            starts = term.width * np.arange(rows + 1)
            own = sparse.csr_array(
                (np.array(values, float).ravel(), feature.copy(), starts), rest.shape
            )
            own.sum_duplicates()
            rest = rest + own
    return Design(np.hstack(dense), np.concatenate(ids), rest)
