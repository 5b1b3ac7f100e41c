"""Carry a log density on past the point where floating point ends it.

A sigmoid rounds to 1 past 37, exp(x) underflows past -745, and a centred scale of 1e-8 cancels
every digit of a Cholesky factor. The posterior's mass goes on beyond all three. On a log or logit
scale a density's terms become straight lines there, since they are powers of the plain value. So
each term is followed along a ladder of distances, and continued from where it is seen to be
straight. The same ladders show a density that never falls, whose mass is infinite.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

RUNGS = np.r_[0:24:2, 24:36:4, 48, 64, 100, 150, 225, 340, 500, 760, 1500, 1e4, 1e20, 1e30]
_FAR = -3  # the rung at which continued terms are compared; those after it are for powers' tails
STRAIGHT = 2e-3  # the largest change of slope between rungs, and the largest rounding error
ROUGHLY = 0.1  # the same, where it is enough to tell a steep rise from a fall
MAX_FOLLOWED = 64
LEVEL = 1e-5  # a slope under this is zero
NEGLIGIBLE = np.log(1e-9)  # of the mass beyond an edge
SERIOUS = np.log(1e-3)


class Summed(Protocol):
    """A log density whose terms can be evaluated one by one."""

    def terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each term's value and known rounding error at points (n, d). Both are (terms, n)."""

    def combine(self, values: np.ndarray) -> np.ndarray:
        """The log density (...,) from its terms' values (terms, ...)."""

    def overflows(self, inside: np.ndarray, outside: np.ndarray) -> bool:
        """Whether it is floating point, and not the model, that ends between two points (d,)."""


@dataclass(frozen=True)
class Ray:
    """Each term of a density along one ray. All arrays have a first axis of terms.

    `reach` counts the rungs that can be computed. A term that rounding ends is `straight` if it
    can be continued, from its rung `edge` with its `slope`, which is known to within `bend`. It is
    `noisy` if what follows its reach is rounding error that it does not report. `values`
    (terms, rungs) are so continued.
    """

    values: np.ndarray
    reach: np.ndarray
    rounded: np.ndarray
    noisy: np.ndarray
    straight: np.ndarray
    edge: np.ndarray
    slope: np.ndarray
    bend: np.ndarray

    @classmethod
    def follow(
        cls, density: Summed, origin: np.ndarray, direction: np.ndarray, allowed: float = STRAIGHT
    ) -> Self:
        points = origin + RUNGS[:, None] * direction
        # Over so small a step, a second difference is nothing but rounding error.
        step = 1e-9 * np.maximum(RUNGS, 1)[:, None] * direction
        found = density.terms(np.concatenate([points, points + step, points - step]))
        (values, ahead, behind), (errors, _, _) = (np.split(part, 3, axis=1) for part in found)
        noise = np.abs(ahead + behind - 2 * values)
        tolerance = np.maximum(allowed, 10 * errors[:, :1]) + 1e-9 * np.abs(values)
        good = np.isfinite(values) & ~(errors > tolerance) & ~(noise > tolerance)
        reach = np.logical_and.accumulate(good, axis=1).sum(1)
        terms, ended = np.arange(len(values)), (reach > 0) & (reach < len(RUNGS))
        first_bad = reach.clip(max=len(RUNGS) - 1)
        imprecise = ended & np.isfinite(values[terms, first_bad])
        overflowed = [
            k for k in set(reach[ended & ~imprecise]) if density.overflows(*points[k - 1 : k + 1])
        ]
        rounded = imprecise | (ended & np.isin(reach, overflowed))
        noisy = imprecise & (noise > 10 * errors)[terms, first_bad]

        inside = np.arange(len(RUNGS)) < reach[:, None]
        slopes = np.diff(values, prepend=np.nan) / np.diff(RUNGS, prepend=np.nan)
        bends = np.abs(np.diff(slopes, prepend=np.nan)) + errors
        lines = values[:, :, None] + slopes[:, :, None] * (gaps := RUNGS - RUNGS[:, None])
        strays = np.abs(lines - values[:, None]) > 0.05 + errors[:, None] + bends[:, :, None] * gaps
        leaves = (strays & (gaps > 0) & inside[:, None]).any(2)
        bends = np.where(inside & ~leaves & np.isfinite(bends), bends, np.inf)
        edge = bends.argmin(1)
        bend, slope = bends[terms, edge], slopes[terms, edge]
        straight = rounded & (bend < allowed)
        slope = np.where(np.abs(slope) < 1e-12 + 3 * bend, 0, slope)
        line = values[terms, edge, None] + slope[:, None] * gaps[edge]
        values = np.where(inside, values, -np.inf)
        values = np.where(straight[:, None] & (gaps[edge] > 0), line, values)
        return cls(values, reach, rounded, noisy, straight, edge, slope, bend)

    def never_falls(self, density: Summed) -> bool:
        """Whether the density along the ray has infinite mass."""
        total = density.combine(self.values)
        if not np.abs(total[0]) < 1e9:  # so low a density has no digits left for a slope
            return False
        if self.straight.any():
            doubt = self.bend[self.straight].max()
            least = -LEVEL if doubt < STRAIGHT else 10 * doubt
            return bool(total[_FAR] - total[_FAR - 1] > least * (RUNGS[_FAR] - RUNGS[_FAR - 1]))
        # 1/|x| is the fastest decay whose mass is still infinite.
        return bool(total[-1] - total[-2] > np.log(RUNGS[-2] / RUNGS[-1]) - 1e-3)


def _unsettled(density: Summed, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Which rays fail to show a density that plunges, and stays down until it ends."""
    points = origins[:, None] + RUNGS[:, None] * directions[:, None]
    values, errors = density.terms(points.reshape(-1, points.shape[-1]))
    total, lowest = (
        density.combine(v).reshape(len(directions), -1) for v in (values, values - errors)
    )
    known = np.logical_and.accumulate(
        np.isfinite(total) & (total - lowest < 0.1 + 1e-3 * np.abs(total)), 1
    )
    last = (known.sum(1) - 1).clip(1)
    rays = np.arange(len(directions))
    end, before = total[rays, last], total[rays, last - 1]
    plunges = (end < total[:, 0] - 40) & (
        end < before - 0.1 - np.log(RUNGS[last] / RUNGS[last - 1].clip(1))
    )
    returns = (~known & (lowest > total[:, :1] - 40)).any(1)
    return ~plunges | returns


def endless_direction(
    density: Summed, origins: np.ndarray, directions: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """The direction of one of the rays along which the mass is infinite, if there is one.

    `origins` and `directions` are (rays, d). Parallel rays nearby must not fall either, which tells
    infinite mass from a funnel's neck, whose density rises as its width vanishes.
    """
    with np.errstate(all="ignore"):
        for ray in np.flatnonzero(_unsettled(density, origins, directions))[:MAX_FOLLOWED]:
            starts = origins[ray] + np.array([[0], [0.02], [0.02]]) * rng.normal(
                size=(3, origins.shape[1])
            )
            rays = (Ray.follow(density, start, directions[ray], ROUGHLY) for start in starts)
            if all(each.never_falls(density) for each in rays):
                return directions[ray]
    return None


@dataclass(frozen=True)
class Edges:
    """Where each term is continued. Arrays are (2, terms, d), for the low and the high side.

    A term is `level` if it is constant beyond its edge. `walls` (2, d) close off rounding noise
    where there is no mass. `lost` lists the coordinates with mass that could not be followed.
    """

    bounds: np.ndarray
    level: np.ndarray
    walls: np.ndarray
    lost: tuple[int, ...]

    @classmethod
    def find(
        cls, density: Summed, summit: np.ndarray, spreads: np.ndarray, continued: bool = True
    ) -> Self | None:
        """Look along each coordinate from a mode (d,) with standard deviations `spreads` (d,).

        Unless terms may be `continued`, any mass past the end of one is lost.
        """
        dimension, signs = len(summit), np.array([-1.0, 1.0])
        directions = np.concatenate([-np.eye(dimension), np.eye(dimension)])
        with np.errstate(all="ignore"):
            chosen = np.flatnonzero(_unsettled(density, summit[None], directions)).tolist()
            rays = {k: Ray.follow(density, summit, directions[k]) for k in chosen}
        rays = {k: ray for k, ray in rays.items() if ray.rounded.any()}
        if not rays:
            return None
        terms = len(next(iter(rays.values())).values)
        walls = np.multiply.outer(signs, np.full(dimension, np.inf))
        bounds, lost = np.repeat(walls[:, None], terms, axis=1), []
        level = np.zeros(bounds.shape, bool)
        for k, ray in rays.items():
            side, axis = divmod(k, dimension)
            with np.errstate(all="ignore"):
                total = density.combine(ray.values)
            straight = ray.straight & continued
            stuck = ray.rounded & ~straight
            if _mass_beyond(total, ray.reach[ray.rounded].min() - 1, spreads[axis]) > NEGLIGIBLE:
                edges = summit[axis] + signs[side] * RUNGS[ray.edge]
                bounds[side, straight, axis] = edges[straight]
                level[side, :, axis] = ray.slope == 0
                if (
                    stuck.any()
                    and _mass_beyond(total, ray.reach[stuck].min() - 1, spreads[axis]) > SERIOUS
                ):
                    lost.append(axis)
            else:
                stuck = ray.rounded
            if (closed := stuck & ray.noisy).any():
                walls[side, axis] = summit[axis] + signs[side] * RUNGS[ray.reach[closed].min()]
        if not (lost or np.isfinite(bounds).any() or np.isfinite(walls).any()):
            return None
        return cls(bounds, level, walls, tuple(lost))

    def nearest(self, points: np.ndarray, term: int) -> np.ndarray:
        """The points (n, d), each moved to the nearest at which this term can be computed."""
        return points.clip(*self.bounds[:, term])

    def terms(self, density: Summed, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `density.terms`, with each term continued beyond its edges."""
        values, errors = density.terms(points)
        boxes = self.bounds.swapaxes(0, 1).reshape(len(values), -1)
        _, first, box_of = np.unique(boxes, axis=0, return_index=True, return_inverse=True)
        for box, example in enumerate(first):
            nearest, terms = self.nearest(points, example), np.flatnonzero(box_of == box)
            outside = np.flatnonzero((nearest != points).any(1))
            if not len(outside):
                continue
            nearest, excess = nearest[outside], (points - nearest)[outside]
            row, axis = np.nonzero(excess)
            sloping = ~self.level[(excess[row, axis] > 0) * 1, terms[:, None], axis]
            row, axis, sloping = (x[..., sloping.any(0)] for x in (row, axis, sloping))
            inward = nearest[row]
            inward[np.arange(len(row)), axis] -= np.sign(excess[row, axis])
            found, lost = (x[terms] for x in density.terms(np.concatenate([nearest, inward])))
            at_edge, stepped = found[:, : len(outside)], found[:, len(outside) :]
            rises = np.where(sloping, (at_edge[:, row] - stepped) * np.abs(excess[row, axis]), 0)
            np.add.at(at_edge.T, row, rises.T)
            values[np.ix_(terms, outside)] = at_edge
            errors[np.ix_(terms, outside)] = lost[:, : len(outside)]
        values[:, ((points < self.walls[0]) | (points > self.walls[1])).any(1)] = -np.inf
        return values, errors


def _mass_beyond(total: np.ndarray, rung: int, spread: float) -> float:
    """The log of the mass past a rung, as a share of the mode's, if the slope there goes on."""
    if rung == 0:
        return -np.inf if spread < RUNGS[1] / 10 else 0.0
    if not np.isfinite(total[rung]):
        return -np.inf
    fall = (total[rung - 1] - total[rung]) / (RUNGS[rung] - RUNGS[rung - 1])
    if fall < -0.01:  # it is rising, and may outweigh the mode however low it starts
        return 0.0
    return float(total[rung] - total[0] - np.log(max(fall, 1e-4) * spread))
