"""Sum the rows' sites into the precision matrix of the Gaussian surrogate.

The sum is a quadratic form in the features. Its pattern is found once, so that new sites cost one
pass over the rows, and a new point of the remainder costs none.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from conjugacy.latent.design import Design, Features
from conjugacy.numerics.elimination import fill_reducing_order
from conjugacy.numerics.grouping import group_codes
from conjugacy.numerics.lane_cholesky import Pattern
from conjugacy.numerics.resources import require_memory


class _Products:
    """The products of features in Σ η̃ᵀ W̃ η̃ over one kind of rows, where η̃ ends in a 1."""

    def __init__(self, designs: Sequence[Design], unit: int) -> None:
        rows, features = designs[0].sparse.shape
        self.dense = [(k, d.dense, d.ids) for k, d in enumerate(designs) if len(d.ids)]
        self.dense.append((len(designs), np.ones((rows, 1)), np.array([unit])))
        self.sparse = []
        for k, design in enumerate(designs):
            if design.sparse.nnz:
                used = np.flatnonzero(np.bincount(design.sparse.indices))
                columns = np.searchsorted(used, design.sparse.indices)
                own = sparse.csr_array(
                    (design.sparse.data, columns, design.sparse.indptr), (rows, len(used))
                )
                self.sparse.append((k, own.T, used))
        pairs = [(a[2], b[2]) for a, b in combinations_with_replacement(self.dense, 2)]
        pairs += [(a[2], b[2]) for a in self.sparse for b in self.dense]
        left = [np.repeat(first, len(second)) for first, second in pairs]
        right = [np.tile(second, len(first)) for first, second in pairs]

        # Each row's sparse entries are paired with those that follow them.
        blocks = [design.sparse for design in designs]
        entries = blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")
        row = np.repeat(np.arange(rows), np.diff(entries.indptr))
        partners = entries.indptr[1:][row] - np.arange(entries.nnz)
        require_memory(80.0 * partners.sum(), "The rows' curvature", "Use pm.sample.")
        first = np.repeat(np.arange(entries.nnz), partners)
        second = first + np.arange(len(first)) - np.repeat(np.cumsum(partners) - partners, partners)
        owner, feature = np.divmod(entries.indices.astype(np.int64), features)
        self._weight = entries.data[first] * entries.data[second] * np.where(first == second, 1, 2)
        self._site = (owner[first] * (len(designs) + 1) + owner[second]) * rows + row[first]
        self.left = np.concatenate([*left, feature[first]])
        self.right = np.concatenate([*right, feature[second]])

    def values(self, sites: np.ndarray) -> Iterator[np.ndarray]:
        """The coefficient of each product, in the order of `left` and `right`."""
        for (k, first, _), (m, second, _) in combinations_with_replacement(self.dense, 2):
            yield (1 if k == m else 2) * (first.T @ (sites[k, m, :, None] * second)).ravel()
        for k, transposed, _ in self.sparse:
            for m, dense, _ in self.dense:
                yield 2 * (transposed @ (sites[k, m, :, None] * dense)).ravel()
        yield self._weight * sites.ravel()[self._site]


class Surrogate:
    """`features` are those given, with the coordinates in an order that keeps the factor sparse."""

    def __init__(
        self, features: Features, residuals: Design, kinds: Sequence[Sequence[Design]]
    ) -> None:
        self._kinds = [_Products(designs, features.unit) for designs in [[residuals], *kinds]]
        left, right = (
            np.concatenate([getattr(k, side) for k in self._kinds]) for side in ("left", "right")
        )
        left, right = np.maximum(left, right), np.minimum(left, right)
        self._term, member = group_codes([left, right], len(left))
        left, right, size = left[member], right[member], features.size
        ends = features.column[left], features.column[right]
        links = sparse.csc_array((np.ones(len(left)), ends), (size + 1, size + 1))[:size, :size]
        self.features = features = features.reordered(
            fill_reducing_order(sparse.csc_array(links + links.T))
        )
        ends = features.column[left], features.column[right]
        self.share = np.where(ends[0] == ends[1], 1, 0.5)  # the rest is in the upper triangle
        self.pairs = left, right  # the two features of each term
        multipliers = features.multiplier[left], features.multiplier[right]
        self.terms = np.maximum(*ends), np.minimum(*ends), *multipliers
        self.pattern = Pattern(*self.terms, size)
        unit_sites = np.zeros((2, 2, len(residuals.dense)))
        unit_sites[0, 0] = 1
        self._gaussian = np.concatenate(list(self._kinds[0].values(unit_sites)))

    def values(self, sites: Sequence[np.ndarray]) -> np.ndarray:
        """The values of the pattern's terms, under each kind of rows' sites."""
        parts = [
            v for kind, own in zip(self._kinds[1:], sites, strict=True) for v in kind.values(own)
        ]
        return self.share * np.bincount(self._term, np.concatenate([self._gaussian, *parts]))
