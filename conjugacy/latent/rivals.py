"""Look for other modes of the block, where its rows or its priors are not log-concave."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from conjugacy.latent import kernels
from conjugacy.latent.laplace import Summit, in_lanes
from conjugacy.latent.target import Given, Target, heights
from conjugacy.numerics.lane_cholesky import Factors
from conjugacy.numerics.lanes import LANES

MAX_ASCENT = 40
CONTENDING = 12.0  # nats below the summit
VALLEY = 2.5  # nats below the lower of two modes; walkers cross a shallower one
HOME = 0.2  # of the fall that the surrogate predicts, within which a point is on the summit's slope

SCANNED = 2 * LANES  # elements of each heavy-tailed prior
NEGLIGIBLE = 2e-3  # of the summit's mass
FAR = np.geomspace(30, 3e9, LANES // 2 - 1)  # standard deviations, to which no orbit reaches
NARROW = 10.0  # a prior's scales in one standard deviation, past which orbits step over its peak
LOOSE = 0.3  # the same, under which the data fix an element far better than its prior does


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


def has_hidden_mass(target: Target, summit: Summit) -> bool:
    """Whether a heavy-tailed prior has mass that is far wider, or far narrower, than the summit.

    Such a spike or shoulder may be too low to count as a mode, or be no mode at all. So the density
    is integrated along the line on which each of the prior's elements moves most freely.
    """
    if not any(kind.standard and not kind.is_concave for kind in target.kinds):
        return False
    given = target.given(summit.vector[None])[np.zeros(LANES, int)]
    factors = target.factorise(given)
    home = factors.whiten(in_lanes(summit.coordinates))
    stretches = FAR * np.log(FAR[1] / FAR[0])
    for z, spread, direction in _heavy_tailed(target, summit, given, factors):
        # The last place on the line is the summit, and the one before it is the prior's peak.
        distances = np.r_[FAR, -FAR, -z / spread, 0]
        widths = np.r_[stretches, stretches, (spread > NARROW) * np.pi / spread]
        logs = target.log_rows(factors.colour(home + np.outer(direction, distances)), given)
        if np.nansum(widths * np.exp(logs[:-1] - logs[-1])) > NEGLIGIBLE * np.sqrt(2 * np.pi):
            return True
    return False


def _heavy_tailed(
    target: Target, summit: Summit, given: Given, factors: Factors
) -> Iterator[tuple[float, float, np.ndarray]]:
    """For each loose element z = (x - location) / scale: its value, spread and direction in u."""
    features = target.features
    layout = given.multipliers, features.column, features.multiplier
    values = kernels.expand(in_lanes(summit.coordinates), *layout)[:, 0]
    for kind in target.kinds:
        if not kind.standard or kind.is_concave:
            continue
        z = kind.designs[0] @ values
        ranks = np.linspace(0, len(z) - 1, min(len(z), SCANNED)).astype(int)
        for rows in np.array_split(np.argsort(np.abs(z))[ranks], -(-len(ranks) // LANES)):
            design = kind.designs[0].take(np.resize(rows, LANES))
            slopes = np.ascontiguousarray(design.sparse.toarray().T)
            np.add.at(slopes, design.ids, design.dense.T)
            directions = factors.pull_back(kernels.contract(slopes, *layout, target.size)).T
            spreads = np.linalg.norm(directions, axis=1)
            for lane in np.flatnonzero(spreads[: len(rows)] > LOOSE):
                yield z[rows[lane]], spreads[lane], directions[lane] / spreads[lane]
