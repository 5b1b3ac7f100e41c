"""One numbering for components that have no names of their own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from conjugacy.graph.labels.symmetry import Symmetry
from conjugacy.labels.values import Values
from conjugacy.model.factors import Space

ROUNDS = 8
FITTED_POINTS = 1_000


def _describe(symmetry: Symmetry, name: str, value: np.ndarray) -> np.ndarray:
    """A parameter in the form in which components are compared."""
    if name in symmetry.squares:  # only the diagonal keeps its meaning as others are renumbered
        return np.diagonal(value, 0, -3, -2).swapaxes(-1, -2)
    if symmetry.supports[name] == Space.POSITIVE:
        with np.errstate(all="ignore"):
            return np.log(value)
    if symmetry.supports[name] == Space.SIMPLEX and symmetry.axes.get(name) != value.ndim - 2:
        # The mean category leads, as the first probability is often near 0 in several topics.
        return np.concatenate([np.arange(value.shape[-2])[None] @ value, value], axis=-2)
    return value


def _by_component(symmetry: Symmetry, values: Values) -> list[np.ndarray]:
    """The parameters that move, each as (K, ..., points)."""
    present = [name for name in symmetry.names if name in values]
    return list(symmetry.by_component({n: _describe(symmetry, n, values[n]) for n in present}))


def _features(symmetry: Symmetry, values: Values) -> np.ndarray:
    """Each component's parameters side by side, as (K, features, points)."""
    arrays = _by_component(symmetry, values)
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
    leading: int = 0  # the feature in which the components ascend

    @classmethod
    def _by_medians(cls, symmetry: Symmetry, features: np.ndarray, first: int) -> Self:
        """Match the points to the pivot and move it to their medians, starting from one point."""
        # The features' sorted values show their noise, whatever the numbering.
        low, high = np.quantile(np.sort(features[..., ::4], axis=0), [0.16, 0.84], axis=-1)
        floor = 1e-9 * np.maximum(np.abs(low), np.abs(high)).max(0) + 1e-100
        spreads = np.broadcast_to(np.median(high - low, axis=0) + floor, features.shape[:2])
        pivot, order = cls(symmetry, features[..., first], spreads), None
        for _ in range(ROUNDS):
            if np.array_equal(order, order := pivot._order(features)):  # type: ignore[arg-type]
                break
            aligned = np.sort(np.take_along_axis(features, order[:, None], 0))
            low, centres, high = (aligned[..., int(q * order.shape[1])] for q in (0.16, 0.5, 0.84))
            pivot = cls(symmetry, centres, (high - low) / 2 + floor)
        return pivot

    @classmethod
    def fit(
        cls, symmetry: Symmetry, values: Values, weights: frozenset[str], attempts: int = 1
    ) -> Self:
        """Fit to points in any numbering, and keep the tightest of several attempts.

        Components ascend in their first parameter. `weights` names the variables behind the
        weights, which set the order only if there is nothing else.
        """
        features = _features(symmetry, values)
        features = features[..., :: 1 + features.shape[-1] // FITTED_POINTS]
        firsts = np.linspace(0, features.shape[-1] - 1, attempts).astype(int)
        fits = [cls._by_medians(symmetry, features, first) for first in firsts]
        pivot = min(fits, key=lambda each: np.log(each.spreads).sum())
        sizes = [a[0, ..., 0].size for a in _by_component(symmetry, values)]
        present = [name for name in symmetry.axes if name in values]
        skipped = next((i for i, name in enumerate(present) if name not in weights), len(present))
        first = sum(sizes[:skipped]) % sum(sizes)
        ranking = np.argsort(pivot.centres[:, first], kind="stable")
        return cls(symmetry, pivot.centres[ranking], pivot.spreads[ranking], first)

    def _costs(self, features: np.ndarray) -> np.ndarray:
        """How badly each of a point's components fits each place, as (places, K, points)."""
        count = len(features)
        costs = np.empty((count, count, features.shape[-1]))
        with np.errstate(all="ignore"):
            for cost, centre, spread in zip(costs, self.centres, self.spreads, strict=True):
                # Student's t, since an empty component's parameters roam over their whole prior.
                scores = (features - centre[:, None]) / (3 * spread[:, None])
                np.log1p(scores * scores).sum(1, out=cost)
        return np.nan_to_num(costs, nan=1e9, posinf=1e9, copy=False)

    def _order(self, features: np.ndarray) -> np.ndarray:
        costs, count = self._costs(features), len(features)
        order = costs.argmin(1)
        clashing = (np.sort(order, axis=0) != np.arange(count)[:, None]).any(0)
        for point in np.flatnonzero(clashing):
            order[:, point] = linear_sum_assignment(costs[..., point])[1]
        return order

    def separates(self, values: Values) -> bool:
        """Whether the points lie so near that any pivot fitted to others would match them alike."""
        features = _features(self.symmetry, self.standardise(values))
        costs = self._costs(features[..., :: 1 + features.shape[-1] // FITTED_POINTS])
        own = np.diagonal(costs).T
        swapped = costs + costs.swapaxes(0, 1) - own - own[:, None]
        near = np.quantile(own.max(0), 0.99) < 1 + features.shape[1] / 2
        return bool(near and swapped[np.triu_indices(len(own), 1)].min() > 3)

    @property
    def _tied(self) -> np.ndarray:
        """Which neighbours are so close in the leading feature that chance may order them."""
        spreads = self.spreads[:, self.leading]
        return np.diff(self.centres[:, self.leading]) < 0.2 * (spreads[1:] + spreads[:-1])

    @property
    def has_ties(self) -> bool:
        """Whether another sample might put the components in another order."""
        return bool(self._tied.any())

    def with_ties_as(self, other: "Pivot") -> Self:
        """The same components, with those that are tied in the order that `other` gives them."""
        places = np.argsort(other._order(self.centres[..., None])[:, 0])
        order = np.lexsort([places, np.cumsum(np.r_[0, ~self._tied])])
        return replace(self, centres=self.centres[order], spreads=self.spreads[order])

    def numbered_as(self, point: Values) -> Self:
        """The same components, in the order that makes this one point standard."""
        order = np.argsort(self._order(_features(self.symmetry, point))[:, 0])
        return replace(self, centres=self.centres[order], spreads=self.spreads[order])

    def is_standard(self, values: Values) -> np.ndarray:
        """Which points are in standard order, (points,)."""
        order = self._order(_features(self.symmetry, values))
        return (order == np.arange(len(order))[:, None]).all(0)

    def standardise(self, values: Values) -> dict[str, np.ndarray]:
        """Renumber the components of every point into standard order."""
        return self.symmetry.permute(values, self._order(_features(self.symmetry, values)))
