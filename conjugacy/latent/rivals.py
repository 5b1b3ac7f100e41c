"""Look for other modes of the block, where its rows or its priors are not log-concave."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import islice

import numpy as np

from conjugacy.latent import kernels
from conjugacy.latent.laplace import Summit, find_summit, in_lanes
from conjugacy.latent.target import Given, Target, heights
from conjugacy.numerics.formulas.nodes import Formula, Source, ordered
from conjugacy.numerics.lane_cholesky import Factors
from conjugacy.numerics.lanes import LANES

MAX_ASCENT = 40
CONTENDING = 12.0  # nats below the summit
EXAMINED = 3  # of the distinct points at which ascents end
SHARPER = 2.0  # how far the log of the noise's scale is moved, to look for sharper modes
VALLEY = 2.5  # nats below the lower of two modes; walkers cross a shallower one
HOME = 0.2  # of the fall that the surrogate predicts, within which a point is on the summit's slope

SCANNED = 2 * LANES  # elements of each heavy-tailed prior
NEGLIGIBLE = 2e-3  # of the summit's mass
FAR = np.geomspace(30, 3e9, LANES // 2 - 1)  # standard deviations, to which no orbit reaches
NARROW = 10.0  # a prior's scales in one standard deviation, past which orbits step over its peak
LOOSE = 0.3  # the same, under which the data fix an element far better than its prior does


@dataclass(frozen=True)
class Rival:
    """A point (size,) beyond a valley, and how many nats higher it is than the summit.

    `vector` (d,) is the remainder there.
    """

    coordinates: np.ndarray
    advantage: float
    vector: np.ndarray


class _Ascent:
    """Climbs in the block, one in each lane, with the remainder held at `vectors` (LANES, d)."""

    def __init__(self, target: Target, vectors: np.ndarray) -> None:
        self.target, self.vectors, self.given = target, vectors, target.given(vectors)
        self.factors = target.factorise(self.given)

    def at(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The heights (LANES,), and their slopes in u."""
        total, factors = np.zeros(LANES), self.factors
        slope = factors.pull_back(self.target.gradient(factors.colour(u), self.given, total))
        return heights(self.given, factors, total), np.nan_to_num(slope, posinf=0, neginf=0)

    def steps(self, u: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The places, heights and slopes after each step, without end."""
        (height, slope), stride = self.at(u), np.ones(LANES)
        while True:
            yield u, height, slope
            found, next_slope = self.at(trial := u + stride * slope)
            better = found > height
            # Barzilai and Borwein's stride, from the curvature that the step met.
            squares = np.square(slope).sum(0)
            bend = ((slope - next_slope) * slope).sum(0) / (stride * squares + 1e-300)
            stride = np.where(better, 1 / np.maximum(bend, 1 / (8 * stride)), stride / 4)
            u, slope = np.where(better, trial, u), np.where(better, next_slope, slope)
            height = np.where(better, found, height)


def find_rival(
    target: Target, summit: Summit, starts: np.ndarray, rng: np.random.Generator
) -> Rival | None:
    """Ascend from `starts` (size, k) and from far around the summit."""
    ascent = _Ascent(target, np.tile(summit.vector, (LANES, 1)))
    factors = ascent.factors
    home = factors.whiten(in_lanes(summit.coordinates))
    # A row's own information is a distance of about √rows here, so the starts go well past that.
    reach = 30 * np.sqrt(sum(kind.count for kind in target.kinds))
    directions = rng.standard_normal((target.size, LANES))
    first = home + directions * np.geomspace(4, reach, LANES) / np.linalg.norm(directions, axis=0)
    named = np.column_stack([summit.coordinates, -summit.coordinates, starts])[:, : LANES // 2]
    count = named.shape[1]
    first[:, :count] = factors.whiten(named[:, np.arange(LANES) % count])[:, :count]
    for u, height, slope in islice(ascent.steps(first), MAX_ASCENT):
        predicted = 0.5 * np.square(u - home).sum(0)
        at_home = np.abs(height[0] - height - predicted) < 0.5 + HOME * predicted
        if (at_home | (np.square(slope).sum(0) < 1e-3) | (height == -np.inf)).all():
            break
    # A mode that is low here may be the highest under scales of its own, so height rules none out.
    away = np.flatnonzero(~at_home & np.isfinite(height))
    tried: list[float] = []
    for lane in away[np.argsort(-height[away])]:
        advantage = float(height[lane] - height[0])
        if len(tried) == EXAMINED or (advantage < -CONTENDING and not len(summit.vector)):
            break
        if any(abs(advantage - other) < 0.01 for other in tried):
            continue
        tried.append(advantage)
        path = ascent.at(u[:, :1] + np.linspace(0, 1, LANES) * (u[:, [lane]] - u[:, :1]))[0]
        if path.min() < min(path[0], path[-1]) - VALLEY or advantage > CONTENDING:
            rival = Rival(factors.colour(u)[:, lane], advantage, summit.vector)
            if len(summit.vector) and advantage < CONTENDING:
                rival = _under_its_own_scales(target, summit, rival)
            if rival.advantage > -CONTENDING:
                return rival
    return _sharper_rival(target, summit, factors.colour(first))


def _sharper_rival(target: Target, summit: Summit, starts: np.ndarray) -> Rival | None:
    """Look for a mode that fits most rows closely, and takes the others for outliers.

    The summit's own scale of noise may smooth it away, so these climbs are made under a smaller.
    """
    names = {
        name
        for kind in target.kinds
        if not kind.standard and _forgives_outliers(kind.formula)
        for each in kind.predictors
        for name in each.detail.expression.unknowns
    }
    remainder = target.remainder
    scales = remainder.mask([n for n in remainder.names if n in names]) & remainder.transformed
    if not scales.any():
        return None
    # Half the lanes go each way, since the unknown may be a precision.
    signs, half = np.repeat([-1, 1], LANES // 2), LANES // 2
    ascent = _Ascent(target, summit.vector + SHARPER * np.outer(signs, scales))
    chosen = np.tile(np.r_[0, 1, 2, np.linspace(3, LANES - 1, half - 3).astype(int)], 2)
    steps = ascent.steps(ascent.factors.whiten(starts[:, chosen]))
    u, height, _ = next(islice(steps, MAX_ASCENT // 2, None))
    for own in (0, half):  # the lanes that began at the summit
        lane = own + height[own : own + half].argmax()
        if np.square(u[:, lane] - u[:, own]).sum() > 50 + 5 * target.size:
            unweighed = Rival(ascent.factors.colour(u)[:, lane], -np.inf, ascent.vectors[lane])
            if (rival := _under_its_own_scales(target, summit, unweighed)).advantage > -CONTENDING:
                return rival
    return None


def _forgives_outliers(formula: Formula) -> bool:
    """Whether a residual's square is under a logarithm, as in a StudentT or a Cauchy."""
    logs = [x for x in ordered([formula]) if x.operation in ("log", "log1p")]
    return any(
        power == 2 and base.source & Source.LATENT and base.low < 0
        for x in ordered(logs)
        if x.operation == "product"
        for base, power in zip(x.arguments, x.detail, strict=True)
    )


def _under_its_own_scales(target: Target, summit: Summit, rival: Rival) -> Rival:
    """The rival after a climb in which the remainder moves too, if it is then higher and apart."""
    trial = copy(target)  # whose sites the climb replaces
    trial.conditioned = True  # so that it keeps these coordinates
    if (own := find_summit(trial, rival.vector, rival.coordinates)) is None:
        return rival
    ends = np.column_stack([summit.coordinates, rival.coordinates])
    to_summit, to_rival = np.linalg.norm(ends - own.coordinates[:, None], axis=0)
    advantage = own.height - summit.height
    apart = to_summit > 0.5 * to_rival or advantage > CONTENDING
    better = apart and advantage > rival.advantage
    return Rival(own.coordinates, advantage, own.vector) if better else rival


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
    values, gradients = np.empty((len(features.column), LANES)), np.empty((target.size, LANES))
    kernels.expand(in_lanes(summit.coordinates), *layout, values)
    for kind in target.kinds:
        if not kind.standard or kind.is_concave:
            continue
        z = kind.designs[0] @ values[:, 0]
        ranks = np.linspace(0, len(z) - 1, min(len(z), SCANNED)).astype(int)
        for rows in np.array_split(np.argsort(np.abs(z))[ranks], -(-len(ranks) // LANES)):
            design = kind.designs[0].take(np.resize(rows, LANES))
            slopes = np.ascontiguousarray(design.sparse.toarray().T)
            np.add.at(slopes, design.ids, design.dense.T)
            directions = factors.pull_back(kernels.contract(slopes, *layout, gradients)).T
            spreads = np.linalg.norm(directions, axis=1)
            for lane in np.flatnonzero(spreads[: len(rows)] > LOOSE):
                yield z[rows[lane]], spreads[lane], directions[lane] / spreads[lane]
