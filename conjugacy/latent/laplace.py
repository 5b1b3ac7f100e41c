"""Fit the first surrogate: Newton's method in the block, in turn with climbs in the remainder."""

from dataclasses import dataclass

import numpy as np

from conjugacy.errors import ImproperError
from conjugacy.latent.target import Given, Target, heights
from conjugacy.numerics.lanes import LANES
from conjugacy.sampler.climbing import climb
from conjugacy.sampler.modes import Mode

MAX_ITERATIONS = 80
SETTLED = 0.5  # nats gained in an iteration
SETTLED_IF_FLAT = 1e-7  # under a flat prior, small gains may go on for ever
ILL_CONDITIONED = 1e9  # a diagonal over its pivot
NEARLY_SETTLED = 1e-3
PROBED_AXES = 32  # under flat priors, along which a plateau is looked for
WIDEST = 3.0  # standard deviation on a log or logit scale

# Multiples of Newton's step: in the block alone, with the remainder, and far along flat priors.
_ALONE = np.r_[4, 2, 1, 0.6, 0.3, 0.1, 10.0 ** -np.r_[1.5:5:0.5, 6:12:2], 0]
_TOGETHER = np.r_[2, 1.4, 1, 0.7, 0.5, 0.3, 0.2, 0.1, 0.04, 0.01, 1e-3, 1e-4]
_FAR = np.array([-300.0, 30.0, 300.0])
_WHOLE_STEP = _ALONE.tolist().index(1)


@dataclass(frozen=True)
class Summit:
    """A point of the remainder (d,), the root (d, d) of its covariance, and the block's (size,)."""

    vector: np.ndarray
    factor: np.ndarray
    coordinates: np.ndarray
    height: float

    @property
    def mode(self) -> Mode:
        return Mode(self.vector, self.factor @ self.factor.T, self.height)


def in_lanes(array: np.ndarray) -> np.ndarray:
    """(n,) to (n, LANES)."""
    return np.repeat(array[:, None], LANES, axis=1)


def climb_remainder(
    target: Target, vector: np.ndarray, factor: np.ndarray, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Climb the surrogate's marginal, and return the point and the root of its covariance."""
    if len(vector):
        found = climb(target.log_surrogate, vector[None], factor[None], iterations)
        if len(found.values) and np.isfinite(found.factors).all():
            spreads = np.linalg.norm(found.factors[0], axis=1)
            shrink = np.where(target.remainder.transformed, np.minimum(WIDEST / spreads, 1), 1)
            return found.points[0], shrink[:, None] * found.factors[0]
    return vector, factor


def find_summit(target: Target, vector: np.ndarray, coordinates: np.ndarray) -> Summit | None:
    """Climb from a point, leaving the target's sites at the summit. None if there is no way up."""
    factors_of, flat = target.structure.rest.factors, np.zeros(target.columns.size)
    for name in target.columns.shapes:
        improper = factors_of[name].distribution == "Flat" and name not in target.structure.rows
        flat[target.columns.span(name)] = improper
    factor, height = 0.3 * np.eye(len(vector)), -np.inf
    given = target.given(vector[None])[np.zeros(LANES, int)]
    for iteration in range(MAX_ITERATIONS):
        target.set_sites([target.moments(in_lanes(coordinates), given)])
        ahead, factor = (
            climb_remainder(target, vector, factor, 1 + (iteration == 1))
            if iteration
            else (vector, factor)
        )
        shares = np.r_[np.zeros(len(_ALONE)), _TOGETHER, np.zeros(len(_FAR))]
        vectors = vector + shares[:, None] * (ahead - vector)
        factors = target.factorise(trials := target.given(vectors))
        if not factors.cancellation[0] < ILL_CONDITIONED and not (iteration or target.conditioned):
            target.condition(given)
            return find_summit(target, vector, np.zeros(target.size))
        means = factors.colour(np.zeros((target.size, LANES)))
        alone, together = (means[:, at] - coordinates for at in (0, len(_ALONE) + 2))
        along_flat = alone * (abs(target.features.basis).T @ flat > 0) if flat.any() else 0 * alone
        steps = [np.outer(alone, _ALONE), np.outer(together, _TOGETHER), np.outer(along_flat, _FAR)]
        places = coordinates[:, None] + np.nan_to_num(np.hstack(steps))
        found = heights(trials, factors, target.log_rows(places, trials))
        best = int(found[: -len(_FAR)].argmax())
        if (height := found[best]) == -np.inf:
            return None
        gain = height - found[len(_ALONE) - 1]
        behind, near, far = found[-len(_FAR) :]
        if gain < 1 and far > max(height, near) - 1e-3 and behind < height - 1:
            raise _separation(target, along_flat)
        if flat.any() and gain < NEARLY_SETTLED and found[_WHOLE_STEP] >= height - gain:
            # Whole steps bring all else to rest, which leaves the step along a separation alone.
            best, height = _WHOLE_STEP, found[_WHOLE_STEP]
        vector, coordinates, given = vectors[best], places[:, best], trials[np.full(LANES, best)]
        if iteration and gain < (SETTLED_IF_FLAT if flat.any() else SETTLED) + 1e-13 * abs(height):
            break
    if flat.any():
        _require_no_plateau(target, given, coordinates, flat)
    return Summit(vector, factor, coordinates, float(height))


def _require_no_plateau(
    target: Target, given: Given, coordinates: np.ndarray, flat: np.ndarray
) -> None:
    """Raise if the density levels off along a flat prior, even far below the summit.

    It does so where the rows have another explanation, as under zero inflation or guessing.
    """
    axes = np.flatnonzero(abs(target.features.basis).T @ flat)[:PROBED_AXES]
    for start in range(0, len(axes), LANES // 4):
        own = np.tile(np.resize(axes[start : start + LANES // 4], LANES // 4), 4)
        steps = np.zeros((target.size, LANES))
        steps[own, np.arange(LANES)] = np.repeat([1e30, -1e30, 1e60, -1e60], LANES // 4)
        near, far = target.log_rows(coordinates[:, None] + steps, given).reshape(2, -1)
        if (level := np.abs(far - near) < 1e-3).any():
            raise _separation(target, steps[:, level.argmax()])


def _separation(target: Target, direction: np.ndarray) -> ImproperError:
    moved = np.abs(target.features.basis @ direction)
    involved = np.flatnonzero(moved > 0.05 * moved.max())[:6]
    names = ", ".join(repr(target.columns.label(element)) for element in involved)
    return ImproperError(
        f"The posterior is improper: the likelihood does not vanish as {names} run off, and the "
        "prior is flat there. The predictors may separate the outcomes, or a group have no events. "
        "Give the coefficients a proper prior, such as Normal(0, 2.5)."
    )
