"""One numbering for components that have no names of their own."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from conjugacy.graph.labels.symmetry import Symmetry
from conjugacy.labels.emissions.likelihood import Values

ROUNDS = 4
FITTED_POINTS = 2_000


def _features(symmetry: Symmetry, values: Values) -> np.ndarray:
    """(K, features, points)."""
    arrays = symmetry.by_component(values)
    return np.concatenate([a.reshape(len(a), -1, a.shape[-1]) for a in arrays], axis=1)


@dataclass(frozen=True)
class Pivot:
    """Where each component's parameters lie, (K, features).

    A point is in standard order if no other numbering brings it nearer. Exactly one of a point's
    K! numberings is, so a symmetric density is K! copies of its part in standard order.
    """

    symmetry: Symmetry
    centres: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, symmetry: Symmetry, values: Values, weights: frozenset[str]) -> Self:
        """To points in any numbering, by k-medians. Components ascend in their first parameter.

        `weights` names the variables behind the weights, which set the order only if nothing else.
        """
        features = _features(symmetry, values)
        features = features[..., :: 1 + features.shape[-1] // FITTED_POINTS]
        pooled = np.quantile(features, [0.1, 0.9], axis=(0, 2))
        floor = 1e-9 * np.abs(pooled).max(0) + 1e-100
        spreads = np.broadcast_to((pooled[1] - pooled[0]) / 4 + floor, features.shape[:2])
        pivot = cls(symmetry, features[..., 0], spreads)
        for _ in range(ROUNDS):
            order = pivot._order(features)
            aligned = np.take_along_axis(features, order[:, None], 0)
            low, centres, high = np.quantile(aligned, [0.16, 0.5, 0.84], axis=-1)
            pivot = cls(symmetry, centres, (high - low) / 2 + floor)
        sizes = [a[0, ..., 0].size for a in symmetry.by_component(values)]
        present = [name for name in symmetry.axes if name in values]
        skipped = next((i for i, name in enumerate(present) if name not in weights), len(present))
        first = sum(sizes[:skipped]) % sum(sizes)
        ranking = np.argsort(pivot.centres[:, first], kind="stable")
        return cls(symmetry, pivot.centres[ranking], pivot.spreads[ranking])

    def _order(self, features: np.ndarray) -> np.ndarray:
        count = len(features)
        costs = np.empty((count, count, features.shape[-1]))
        with np.errstate(all="ignore"):
            for cost, centre, spread in zip(costs, self.centres, self.spreads, strict=True):
                # Student's t, since an empty component's parameters roam over their whole prior.
                scores = (features - centre[:, None]) / (3 * spread[:, None])
                np.log1p(scores * scores).sum(1, out=cost)
        costs = np.nan_to_num(costs, nan=1e9, posinf=1e9)
        order = costs.argmin(1)
        clashing = (np.sort(order, axis=0) != np.arange(count)[:, None]).any(0)
        for point in np.flatnonzero(clashing):
            order[:, point] = linear_sum_assignment(costs[..., point])[1]
        return order

    def is_standard(self, values: Values) -> np.ndarray:
        order = self._order(_features(self.symmetry, values))
        return (order == np.arange(len(order))[:, None]).all(0)

    def standardise(self, values: Values) -> dict[str, np.ndarray]:
        return self.symmetry.permute(values, self._order(_features(self.symmetry, values)))
