"""Look for mass beyond the most extreme draw, under a density that can only be evaluated.

Carry the draws that are lowest in one coordinate past the lowest of all, by an invertible map T.
The sum of min(1, p(Tx) |T| / p(x)) over them estimates how many draws belong out there, and errs
on the low side. For right draws it is about 1 at most, whatever T is. A map that follows the
density loses little: into the neck of a funnel, it shrinks the effects along with their scale.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from conjugacy.checking.scores import Gap
from conjugacy.sampler import LogDensity
from conjugacy.sampler.density import evaluate

AGAINST = "density beyond the draws"
CARRIED = 0.08  # the share of the draws that is carried past each end
MAX_CARRIED = 160
MIN_CARRIED = 8
FOLLOWING = 0.3  # the correlation past which another coordinate moves along


@dataclass(frozen=True)
class Effects:
    """Coordinates whose spread another one may set, as a group's scale sets that of its members.

    `offsets` (points, coordinates) are their distances from a centre that stays where it is, and
    span `freedom` dimensions.
    """

    coordinates: np.ndarray
    offsets: np.ndarray
    freedom: int

    def rate(self, values: np.ndarray, index: np.ndarray | slice = slice(None)) -> float:
        """How fast the log of their spread grows with `values` (points,), at some of the draws."""
        spread = np.log(np.mean(self.offsets[index] ** 2, 1) + 1e-300) / 2
        centred = values[index] - values[index].mean()
        return float(centred @ spread / (centred @ centred + 1e-300))


def _maps(
    vectors: np.ndarray,
    coordinate: int,
    order: np.ndarray,
    count: int,
    movable: np.ndarray,
    effects: Sequence[Sequence[Effects]],
) -> Iterator[tuple[np.ndarray, float]]:
    """The first `count` draws of `order` under each map, with the log of its Jacobian."""
    values, index, near = vectors[:, coordinate], order[:count], order[: 3 * count]
    step = values[order[0]] - values[order[count]]
    some = vectors[:: max(len(vectors) // 500, 1)]
    some = some - some.mean(0)
    lean = some[:, coordinate] @ some / (some[:, coordinate] @ some[:, coordinate])
    follows = movable & (np.abs(lean) * some[:, coordinate].std() > FOLLOWING * some.std(0))
    yield vectors[index] + step * np.where(follows, lean, 0), 0.0
    for choice in effects:
        moved, volume = vectors[index], 0.0
        moved[:, coordinate] += step
        for own in choice:
            growth = own.rate(values, near) * step
            moved[:, own.coordinates] += np.expm1(growth) * own.offsets[index]
            volume += growth * own.freedom
        yield moved, volume


def unvisited_tails(
    log_density: LogDensity,
    vectors: np.ndarray,
    coordinate: int,
    variable: str,
    label: str,
    movable: np.ndarray,
    effects: Sequence[Sequence[Effects]] = (),
) -> Iterator[Gap]:
    """The mass found beyond each end of one coordinate of the draws (points, dimension).

    Only the `movable` coordinates may follow it. `effects` lists other ways to move with it, each
    as the sets of coordinates that shrink or grow.
    """
    values = vectors[:, coordinate]
    count = int(min(CARRIED * len(values), MAX_CARRIED))
    if count < MIN_CARRIED or not np.ptp(values):
        return
    for side in (-1, 1):
        order = np.argsort(-side * values)
        heights = evaluate(log_density, vectors[order[:count]])
        for moved, volume in _maps(vectors, coordinate, order, count, movable, effects):
            gains = evaluate(log_density, moved) + volume - heights
            beyond = side * (moved[:, coordinate] - values[order[0]]) > 0
            chances = np.where(beyond & np.isfinite(gains), np.exp(np.minimum(gains, 0)), 0)
            # Chernoff's bound for a sum of terms of this size: large ones make it noisier.
            size = chances @ chances / (chances.sum() + 1e-300) + 1e-9
            what = variable, AGAINST, label, side, values
            yield Gap(*what, chances.sum(), efficiency=np.log1p(size) / size)
