"""Refuse a posterior whose mass is infinite, however far from its modes that shows."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from conjugacy.blocks.marginal import Marginal
from conjugacy.errors import ImproperError
from conjugacy.graph.remainder import Remainder
from conjugacy.sampler.density import LogDensity
from conjugacy.sampler.edges import endless_direction

MAX_COMBINED = 4  # coordinates whose every combination of signs is followed
MAX_DIRECTIONS = 400
TESTED_POINTS = 512
RAN_OFF = 10.0  # from the initial point, on a log or logit scale
ALL_DIGITS = 1e14  # data this many times their noise have no digits left to hold it


def improper_along(names: Sequence[str], remedy: str = "") -> ImproperError:
    """The error for a density that does not fall as these variables run off."""
    listed = " and ".join(map(repr, names))
    which = "that variable a proper prior" if len(names) == 1 else "those variables proper priors"
    remedy = remedy or f"Give {which}."
    return ImproperError(
        f"The posterior is improper: its density does not decay along {listed}. {remedy}"
    )


def _vanishing(name: str) -> ImproperError:
    return ImproperError(
        f"The posterior is improper: its density grows without bound as {name!r} runs to the end "
        "of its range, because the model can fit the data exactly (is the response constant within "
        "groups?). Use a prior that keeps the noise from 0, such as InverseGamma, or give the rows "
        "their measurement error."
    )


def require_inexact_fit(marginal: Marginal, mode: np.ndarray) -> None:
    """Raise ImproperError if the noise at a mode is no more than the data's own rounding error."""
    remainder, branch = marginal.remainder, marginal.branches[0]
    travelled = np.abs(mode - remainder.centre) * remainder.transformed
    if branch.gaussian is None or travelled.max() < RAN_OFF:
        return
    rows = branch.gaussian.rows
    multipliers = rows.multipliers(remainder.points(mode[None], branch.data), 1)[:, 0]
    if abs(rows.at(multipliers)[:, [-1]]).max() > ALL_DIGITS:
        raise _vanishing(remainder.name_of(int(travelled.argmax())))


def move_pilot(marginal: Marginal, mode: np.ndarray) -> None:
    """The first pilot showed that no columns are collinear, so a failure here is a scale's."""
    try:
        marginal.set_pilot(mode)
    except ImproperError:
        travelled = np.abs(mode - marginal.remainder.centre) * marginal.remainder.transformed
        if travelled.max() < RAN_OFF:
            raise
        name, islands = (
            marginal.remainder.name_of(int(travelled.argmax())),
            marginal.structure.islands,
        )
        raise (improper_along([name], islands) if islands else _vanishing(name)) from None


def explain_runaway(marginal: Marginal, coordinate: int) -> ImproperError | None:
    """The error for a search that ran off along a coordinate, unless the prior is merely vague."""
    remainder = marginal.remainder
    if islands := marginal.structure.islands:
        return improper_along([remainder.name_of(coordinate)], islands)
    if remainder.transformed[coordinate]:
        steps = (
            RAN_OFF * np.array([[-1.5], [-1], [1], [1.5]]) * np.eye(remainder.dimension)[coordinate]
        )
        far, near, other_near, other_far = marginal(remainder.centre + steps)
        if far > near + 2 or (other_far > other_near + 2 and not marginal.structure.unnormalised):
            return _vanishing(remainder.name_of(coordinate))
    return (
        improper_along([remainder.name_of(coordinate)]) if marginal.structure.unnormalised else None
    )


def require_held_islands(
    log_density: LogDensity, remainder: Remainder, mode: np.ndarray, islands: str
) -> None:
    """Raise ImproperError if a map has `islands`, and the density stays high as a scale vanishes.

    Rounding ends the density too soon there for a longer ray to tell.
    """
    for axis in np.flatnonzero(remainder.transformed).tolist() if islands else ():
        points = np.tile(mode, (5, 1))
        points[1:, axis] = remainder.centre[axis] + RAN_OFF * np.array([-0.7, 0.7, -1, 1])
        peak, near, far = np.split(log_density(points), [1, 3])
        if ((far > near - 0.05) & (far > peak - 2 * RAN_OFF)).any():
            raise improper_along([remainder.name_of(axis)], islands)


def require_proper(
    marginal: Marginal, centre: np.ndarray, rough: np.ndarray, rng: np.random.Generator
) -> None:
    """Raise ImproperError if a flat prior leaves infinite mass in a block or in the remainder.

    Rays are followed from near `centre`. `rough` marks the coordinates along which the density
    may change abruptly.
    """
    factors, remainder = marginal.structure.factors, marginal.remainder
    require_held_islands(marginal, remainder, centre, marginal.structure.islands)
    flat = {name for name, factor in factors.items() if factor.distribution.endswith("Flat")}
    if flat & set(marginal.plan.integrated):
        _require_proper_blocks(marginal, rng)
    suspects = {
        name for factor in factors.values() if factor.unnormalised for name in factor.unknowns
    }
    # A flat variable of a block can run off along with any scale that is left.
    axes = np.flatnonzero(
        remainder.mask(remainder.names if flat or marginal.structure.islands else suspects)
    )
    if not len(axes):
        return
    directions = _directions(axes, remainder.mask(suspects))
    origins = np.tile(centre + rng.uniform(-0.5, 0.5, remainder.dimension), (len(directions), 1))
    # A flat variable may lose all its rows at some values of a rough one, such as a change point.
    if (switching := rough & ~remainder.mask(flat)).any() and (own := remainder.mask(flat)).any():
        places = np.where(switching, remainder.scatter(TESTED_POINTS // 4, rng), origins[0])
        units = np.eye(remainder.dimension)[own][:MAX_COMBINED]
        origins = np.vstack([origins, np.repeat(places, len(units), axis=0)])
        directions = np.vstack([directions, np.tile(units, (len(places), 1))])
    direction = endless_direction(marginal, origins, directions, rng)
    if direction is not None:
        raise improper_along(
            list(dict.fromkeys(map(remainder.name_of, np.flatnonzero(direction).tolist()))),
            marginal.structure.islands,
        )


def _directions(axes: np.ndarray, suspect: np.ndarray) -> np.ndarray:
    """Each axis, and then the suspect ones together. On log scales, these keep ratios fixed."""
    units = np.eye(len(suspect))
    found = [sign * units[axis] for axis in axes for sign in (1, -1)]
    suspects = units[suspect]
    found += [suspects.sum(0), -suspects.sum(0)] if len(suspects) > 1 else []
    if 2 < len(suspects) <= MAX_COMBINED:
        found += [
            np.array(s) @ suspects for s in product((1, 0, -1), repeat=len(suspects)) if any(s)
        ]
    for first, second in combinations(suspects, 2):
        sizes = product(((1, 1), (1, 0.5), (0.5, 1)), (1, -1), (1, -1))
        found += [one * a * first + other * b * second for (a, b), one, other in sizes]
    return np.array(found[:MAX_DIRECTIONS])


def _require_proper_blocks(marginal: Marginal, rng: np.random.Generator) -> None:
    """A block can lose all its rows in part of the remainder, as before a first change point."""
    remainder = marginal.remainder
    vectors = remainder.scatter(TESTED_POINTS // len(marginal.branches) + 8, rng)
    with np.errstate(all="ignore"):
        values, errors = marginal.terms(vectors)
        values, errors = (
            x.reshape(len(marginal.branches), -1, len(vectors)) for x in (values, errors)
        )
        moderate = (np.abs(vectors - remainder.centre) < 10).all(1)
        failing = ~np.isfinite(values[:, 0]) & np.isfinite(values[:, 1:]).all(1) & moderate
        for setting, point in np.argwhere(failing)[:8]:
            branch = marginal.branches[setting]
            points = remainder.points(vectors[point, None], branch.data)
            for block in branch.blocks.values():
                block.set_pilot(points)
            if branch.gaussian and np.isfinite(branch.gaussian.rows.multipliers(points, 1)).all():
                branch.gaussian.solve(points)
