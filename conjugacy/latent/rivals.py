"""Look for other modes of the block, where its rows or its priors are not log-concave."""

from dataclasses import dataclass

import numpy as np

from conjugacy.latent.laplace import Summit, in_lanes
from conjugacy.latent.target import Target, heights
from conjugacy.numerics.lanes import LANES

MAX_ASCENT = 40
CONTENDING = 12.0  # nats below the summit
VALLEY = 2.5  # nats below the lower of two modes; walkers cross a shallower one
HOME = 0.2  # of the fall that the surrogate predicts, within which a point is on the summit's slope


@dataclass(frozen=True)
class Rival:
    """A point (size,) beyond a valley, and how many nats higher it is than the summit."""

    coordinates: np.ndarray
    advantage: float


def find_rival(
    target: Target, summit: Summit, starts: np.ndarray, rng: np.random.Generator
) -> Rival | None:
    """Ascend from `starts` (size, k) and from far around the summit, with the remainder held."""
    given = target.given(summit.vector[None])[np.zeros(LANES, int)]
    factors = target.factorise(given)

    def height_and_slope(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total = np.zeros(LANES)
        slope = factors.pull_back(target.gradient(factors.colour(u), given, total))
        return heights(given, factors, total), np.nan_to_num(slope, posinf=0, neginf=0)

    home = factors.whiten(in_lanes(summit.coordinates))
    # A row's own information is a distance of about √rows here, so the starts go well past that.
    reach = 30 * np.sqrt(sum(kind.count for kind in target.kinds))
    directions = rng.standard_normal((target.size, LANES))
    u = home + directions * np.geomspace(4, reach, LANES) / np.linalg.norm(directions, axis=0)
    named = np.column_stack([summit.coordinates, -summit.coordinates, starts])[:, : LANES // 2]
    u[:, : named.shape[1]] = factors.whiten(named[:, np.arange(LANES) % named.shape[1]])[
        :, : named.shape[1]
    ]
    (height, slope), stride = height_and_slope(u), np.ones(LANES)
    for _ in range(MAX_ASCENT):
        predicted = 0.5 * np.square(u - home).sum(0)
        at_home = np.abs(height[0] - height - predicted) < 0.5 + HOME * predicted
        if (at_home | (np.square(slope).sum(0) < 1e-3) | (height == -np.inf)).all():
            break
        found, next_slope = height_and_slope(trial := u + stride * slope)
        better = found > height
        # Barzilai and Borwein's stride, from the curvature that the step met.
        bend = ((slope - next_slope) * slope).sum(0) / (stride * np.square(slope).sum(0) + 1e-300)
        stride = np.where(better, 1 / np.maximum(bend, 1 / (8 * stride)), stride / 4)
        u, slope, height = (
            np.where(better, a, b) for a, b in ((trial, u), (next_slope, slope), (found, height))
        )
    contenders = np.flatnonzero(~at_home & (height > height[0] - CONTENDING))
    for lane in contenders[np.argsort(-height[contenders])][:3]:
        path = height_and_slope(u[:, :1] + np.linspace(0, 1, LANES) * (u[:, [lane]] - u[:, :1]))[0]
        if path.min() < min(path[0], path[-1]) - VALLEY or path[-1] > path[0] + CONTENDING:
            return Rival(factors.colour(u)[:, lane], float(height[lane] - height[0]))
    return None
