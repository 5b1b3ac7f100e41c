"""The log density of the rows that are not Gaussian, summed for each local element."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from conjugacy.graph.latent.owners import NOBODY, SEVERAL, common_owner
from conjugacy.latent import kernels
from conjugacy.latent.design import Design, Features
from conjugacy.latent.local.target import Local
from conjugacy.latent.rows import Rows
from conjugacy.numerics.formulas import algebra
from conjugacy.numerics.formulas.nodes import Source, unknown
from conjugacy.numerics.lanes import LANES


@dataclass(frozen=True)
class OwnedRows:
    """Each row's formula is multiplied by a further feature, which its element has to itself.

    The gradient in those features is then the sums that are wanted, so the usual pass finds them.
    """

    kinds: list[Rows]
    size: int

    @classmethod
    def of(cls, kinds: Sequence[Rows], features: Features, local: Local) -> Self | None:
        """None if some row depends on several elements."""
        of_features, count = local.owner[features.multiplier], len(features.column)
        weighted = []
        for kind in kinds:
            owner = common_owner(_owners(design, of_features) for design in kind.designs)
            if (owner == SEVERAL).any():
                return None
            if not (rows := np.flatnonzero(owner != NOBODY)).size:
                continue
            shape, weight = (kind.count, count + local.size), unknown(None, Source.LATENT)
            own = sparse.csr_array((np.ones(len(rows)), (rows, count + owner[rows])), shape)
            designs = [Design(np.empty((kind.count, 0)), np.empty(0, np.int64), own)]
            for design in kind.designs:
                entries = (design.sparse.data, design.sparse.indices, design.sparse.indptr)
                designs.append(replace(design, sparse=sparse.csr_array(entries, shape)))
            formula = algebra.multiply(weight, kind.formula)
            weighted.append(Rows(formula, [weight, *kind.predictors], designs, kind.count))
        return cls(weighted, local.size)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """From the features' values (features, LANES) to the sums (elements, LANES)."""
        values = np.vstack([features, np.ones((self.size, LANES))])
        slopes = kernels.zeros(len(values))
        for kind in self.kinds:
            kind.add_to(values, None, slopes)
        return slopes[-self.size :]


def _owners(design: Design, of_features: np.ndarray) -> np.ndarray:
    """The element that each row's predictor depends on."""
    entries, (rows, columns) = design.sparse.tocoo(), np.nonzero(design.dense)
    rows, owners = np.r_[rows, entries.row], of_features[np.r_[design.ids[columns], entries.col]]
    rows, owners = rows[owners != NOBODY], owners[owners != NOBODY]
    found = np.full(len(design.dense), NOBODY)
    found[rows] = owners
    found[rows[found[rows] != owners]] = SEVERAL
    return found
