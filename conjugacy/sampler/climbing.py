"""Newton ascent by finite differences, from many starts at once.

Each climber differences along axes of its own, which it turns and stretches until the log density
bends by the same small amount along each. Narrow, wide and correlated targets then look alike, and
the differences stay far above rounding noise. An iteration makes two calls, whatever the number
of climbers.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from conjugacy.sampler.density import LogDensity, evaluate

BEND = 0.02  # the second difference aimed at: a step of a seventh of a standard deviation
STEP_MULTIPLES = np.array([0.03, 0.2, 0.5, 1.0, 2.0, 5.0])
FIRST_REACH = 2.0
SMALL_GAIN = 0.01
NECK_DEPTH = 5.0  # nats of mass lost in climbing, beyond one for each dimension
MAX_STALLS = 4
MAX_ITERATIONS = 80


@dataclass
class Climbers:
    """The state of s ascents in d dimensions."""

    points: np.ndarray  # (s, d)
    values: np.ndarray  # (s,)
    axes: np.ndarray  # (s, d, d); columns are the differencing steps
    reach: np.ndarray  # (s, d); how far a step may go in each coordinate
    damping: np.ndarray  # (s,)
    stalls: np.ndarray  # (s,); iterations in a row without progress
    gains: np.ndarray  # (s,); of the last iteration
    masses: np.ndarray  # (s,); roughly, the log mass around the point before the last step
    done: np.ndarray  # (s,)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: np.ndarray, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    @property
    def factors(self) -> np.ndarray:
        """Square roots (s, d, d) of the inverse curvatures."""
        return self.axes / np.sqrt(_bend(self.values))[:, None, None]


def climb(
    log_density: LogDensity,
    starts: np.ndarray,
    factors: np.ndarray | None = None,
    iterations: int = MAX_ITERATIONS,
) -> Climbers:
    """The distinct summits reached from starts (s, d), highest first.

    `factors` (s, d, d) are guesses of the roots of the summits' covariances. They keep a climber
    that starts on a narrow peak from stepping off it.

    The density in a funnel's neck can rise without bound while its mass vanishes. A climber that
    finds itself in one goes back to where the mass was greatest, and stops.
    """
    values = evaluate(log_density, starts)
    count, dimension = starts.shape
    axes = np.maximum(0.05, 1e-9 * np.abs(starts))[:, :, None] * np.eye(dimension)
    climbers = Climbers(
        points=starts.copy(),
        values=values,
        axes=axes if factors is None else np.sqrt(_bend(values))[:, None, None] * factors,
        reach=np.full(starts.shape, FIRST_REACH),
        damping=np.ones(count),
        stalls=np.zeros(count, dtype=int),
        gains=np.zeros(count),
        masses=np.full(count, -np.inf),
        done=np.zeros(count, dtype=bool),
    )[np.isfinite(values)]
    heaviest = climbers[np.arange(len(climbers.values))]
    for iteration in range(iterations):
        active = np.flatnonzero(~climbers.done)
        if not len(active):
            break
        with np.errstate(all="ignore"):
            before = climbers[active]
            after = _advance(log_density, before)
            here = replace(after, points=before.points, values=before.values)
            heavier = after.masses > heaviest.masses[active]
            heaviest[active[heavier]] = here[heavier]
            climbers[active] = after
            in_neck = active[after.masses < heaviest.masses[active] - NECK_DEPTH - dimension]
            climbers[in_neck] = heaviest[in_neck]
            climbers.done[in_neck] = True

            if len(climbers.values) == 1:
                continue
            order = np.argsort(-climbers.values, kind="stable")
            kept = order[~(_merged(climbers[order]) | _left_behind(climbers[order], iteration))]
            climbers, heaviest = climbers[kept], heaviest[kept]
    return climbers


def _bend(values: np.ndarray) -> np.ndarray:
    return np.maximum(BEND, 1e-8 * np.abs(values))


def _differences(log_density: LogDensity, climbers: Climbers) -> tuple[np.ndarray, np.ndarray]:
    """Slope (s, d) and negated Hessian (s, d, d) along the axes, in units of the bend."""
    dimension = climbers.points.shape[1]
    identity = np.eye(dimension)
    first, second = np.triu_indices(dimension, 1)
    stencil = np.concatenate([identity, -identity, identity[first] + identity[second]])
    values = evaluate(log_density, climbers.points[:, None] + stencil @ climbers.axes.mT)
    rises = (values - climbers.values[:, None]) / _bend(climbers.values)[:, None]
    rises[np.abs(rises) > 1e100] = -np.inf
    ahead, behind, diagonal = np.split(rises, [dimension, 2 * dimension], axis=1)

    slope, bends = (ahead - behind) / 2, -(ahead + behind)
    # Beside a wall only the open side can be climbed, and its slope sets the scale.
    walled = ~np.isfinite(bends)
    open_side = np.maximum(ahead, behind)
    away = np.where(ahead > behind, 1.0, -1.0) * np.maximum(open_side, 0)
    slope = np.where(walled, away, slope)
    bends = np.where(walled, np.clip(BEND * open_side**2, 1, 1e4), bends)

    cross = ahead[:, first] + ahead[:, second] - diagonal
    cross[~np.isfinite(cross)] = 0
    curvature = bends[:, :, None] * identity
    curvature[:, first, second] = curvature[:, second, first] = cross
    return slope, curvature


def _advance(log_density: LogDensity, climbers: Climbers) -> Climbers:
    """One saddle-free Newton step and line search for each climber."""
    slope, curvature = _differences(log_density, climbers)
    bends, turn = np.linalg.eigh(curvature)
    axes = climbers.axes @ turn
    slope = np.einsum("si,sij->sj", slope, turn)
    sizes = np.maximum(np.abs(bends), 1e-12)

    lengths = np.abs(slope) / sizes
    promised = _bend(climbers.values) * (np.abs(slope) * lengths).sum(axis=1) / 2
    # At the bottom of a valley there is no slope to follow, yet either way is up.
    lengths = np.where(bends < -1e-3, np.maximum(lengths, (BEND * sizes) ** -0.5), lengths)
    lengths = np.minimum(lengths, climbers.reach.max(axis=1)[:, None] / np.abs(axes).max(axis=1))
    step = np.einsum("sij,sj->si", axes, np.copysign(lengths, slope)) * climbers.damping[:, None]
    step = step.clip(-climbers.reach, climbers.reach)

    trials = climbers.points[:, None] + STEP_MULTIPLES[:, None] * step[:, None]
    trial_values = evaluate(log_density, trials)
    rows, best = np.arange(len(step)), trial_values.argmax(axis=1)
    gains = np.maximum(trial_values[rows, best] - climbers.values, 0)
    moved = gains > 1e-14 * np.abs(climbers.values)
    points = np.where(moved[:, None], trials[rows, best], climbers.points)
    values = np.where(moved, trial_values[rows, best], climbers.values)

    stretch = np.sqrt(_bend(values) / _bend(climbers.values))[:, None] / np.sqrt(sizes)
    settled = ((bends > 1 / 16) & (bends < 16)).all(axis=1)
    speeding = moved & (best == len(STEP_MULTIPLES) - 1)
    stalls = np.where((gains < SMALL_GAIN) & ~speeding, climbers.stalls + 1, 0)
    arrived = settled & (np.maximum(promised, gains) < 2 * SMALL_GAIN)
    # An axis that is still far too long has not yet seen the summit's shape.
    stuck = stalls >= np.where(sizes.max(axis=1) > 100, 2 * MAX_STALLS, MAX_STALLS)
    # Along an axis with no bend to measure, credit no more than the first reach.
    widths = 1 / np.sqrt(_bend(climbers.values)[:, None] * sizes.clip(max=1e4))
    widths = np.where(
        bends > 1 / 16, widths, widths.clip(max=FIRST_REACH / np.abs(axes).max(axis=1))
    )
    masses = climbers.values + np.linalg.slogdet(axes * widths[:, None]).logabsdet
    axes = axes * np.clip(stretch, 1 / 50, 8)[:, None]
    return Climbers(
        points=points,
        values=values,
        axes=axes,
        reach=np.maximum(climbers.reach / 2, 3 * np.abs(points - climbers.points)).clip(
            FIRST_REACH
        ),
        damping=np.where(moved, np.minimum(1, 10 * climbers.damping), climbers.damping / 100),
        stalls=stalls,
        gains=gains,
        masses=masses,
        done=arrived | stuck | (np.abs(points).max(axis=1) > 1e40),
    )


def _merged(climbers: Climbers) -> np.ndarray:
    """Which climbers are within two standard deviations of a higher one, by the measure of both."""
    offsets = climbers.points[None] - climbers.points[:, None]
    factors = climbers.factors
    spreads = np.linalg.norm(factors, axis=2)[:, None]
    whitening = np.linalg.pinv(factors / spreads.mT, rcond=1e-14)
    distances = np.linalg.norm((offsets / spreads) @ whitening.mT, axis=2)
    return np.tril(np.maximum(distances, distances.T) < 2, -1).any(axis=1)


def _left_behind(climbers: Climbers, iteration: int) -> np.ndarray:
    """Which climbers, at their present pace, would not come near a summit already reached."""
    if iteration < 12 or not climbers.done[0]:
        return np.zeros_like(climbers.done)
    gaps = climbers.values[0] - climbers.values
    return ~climbers.done & (gaps > 30 + 30 * climbers.gains)
