"""Fit a proposal to the paths of walkers that may lie in separate modes."""

import numpy as np

from conjugacy.sampler.bumps import Bumps
from conjugacy.sampler.component import Component

MAX_BUMPS = 16


def fit_bumps(paths: np.ndarray) -> Bumps | None:
    """A proposal with a bump for each group of walkers whose paths (walkers, steps, d) overlap.

    Points that are NaN are left out. The result is None if too few remain.
    """
    dimension, clouds = paths.shape[-1], [path[np.isfinite(path[:, 0])] for path in paths]
    clouds = [cloud for cloud in clouds if len(cloud) > 3 and np.ptp(cloud, axis=0).all()]
    if sum(map(len, clouds)) < 64 + 8 * dimension:
        return None
    means, variances = (np.array([f(cloud, axis=0) for cloud in clouds]) for f in (np.mean, np.var))
    waiting, sizes = np.ones(len(clouds), bool), []
    components: list[Component] = []
    while waiting.any() and len(components) < MAX_BUMPS:
        first = waiting.argmax()
        distances = np.square(means - means[first]) / (variances + variances[first])
        members = waiting & (distances.max(1) < 6)
        points = np.concatenate([clouds[i] for i in np.flatnonzero(members)])
        start = Component.gaussian(points.mean(0), np.diag(points.std(0)))
        components.append(start.refit(points, np.full(len(points), 1 / len(points))))
        sizes.append(len(points))
        waiting &= ~members
    bumps = Bumps(tuple(components), np.sqrt(sizes) / np.sqrt(sizes).sum())
    points = np.concatenate(clouds)
    weights = np.full(len(points), 1 / len(points))
    for _ in range(3):
        # Each half must keep enough points for a covariance of its own.
        divided = bumps.split(points, weights, 40 + 10 * dimension + dimension**2 / 2)
        if not len(bumps.components) < len(divided.components) <= MAX_BUMPS // 2:
            break
        bumps = divided.refit(points, weights)
    return bumps
