"""Test whether the draws give each mode of a density its share.

An affine map T carries one mode onto another. Moving x to Tx with probability
min(1, p(Tx) |T| / p(x)), and back likewise, is a Metropolis step. So for right draws as much flows
one way as the other, however poorly T fits. Draws that miss a mode show a flow into it, and none
back.
"""

from collections.abc import Sequence

import numpy as np

from conjugacy.checking.scores import Identities
from conjugacy.sampler import LogDensity, Mode, NoDecayError, find_modes
from conjugacy.sampler.density import evaluate, is_noise
from conjugacy.sampler.modes import distinct

AGAINST = "balance between modes"
MAX_RIVALS = 6
NEGLIGIBLE = 12.0  # nats of mass below the draws' own mode
STARTS = 4  # draws from which to climb
SAME_HEIGHT = 0.1


def search_points(dimension: int) -> int:
    """Roughly how many points a search for modes evaluates."""
    return 150 * dimension**2 + 600 * dimension


def real_modes(log_density: LogDensity, modes: Sequence[Mode]) -> list[Mode]:
    """The modes, less those that are rounding noise."""
    if not modes:
        return []
    points = np.array([mode.location for mode in modes])
    noise = is_noise(log_density, points, evaluate(log_density, points))
    return [mode for mode, spurious in zip(modes, noise, strict=True) if not spurious]


def with_own_modes(
    log_density: LogDensity, vectors: np.ndarray, found: Sequence[Mode]
) -> list[Mode]:
    """Add the modes that the draws sit in to those that a search `found`.

    There are none if the density has a spike or a flat direction, which is no mode to compare.
    """
    try:
        own = find_modes(log_density, vectors[:: -(-len(vectors) // STARTS)])
    except NoDecayError:
        return []
    return distinct(real_modes(log_density, [*found, *own]))


def _cells(modes: Sequence[Mode], points: np.ndarray) -> np.ndarray:
    """The mode under whose Gaussian each point is likeliest."""
    misfits = [
        np.square(np.linalg.solve(mode.factor, (points - mode.location).T)).sum(0) / 2
        + np.linalg.slogdet(mode.factor).logabsdet
        for mode in modes
    ]
    return np.argmin(misfits, axis=0)


def mode_balances(
    log_density: LogDensity,
    vectors: np.ndarray,
    block: np.ndarray,
    modes: Sequence[Mode],
    owners: Sequence[str],
    relabelled: bool = False,
) -> list[Identities]:
    """The net flow, at each draw, from the draws' usual mode to each other one.

    The modes are those of the coordinates `block` of `vectors`, which belong to the variables
    `owners`. If the model may be `relabelled`, a mode of the same height counts as the same mode.
    """
    if len(modes) < 2:
        return []
    cells = _cells(modes, vectors[:, block])
    home = int(np.bincount(cells).argmax())

    def flow(source: int, target: int) -> np.ndarray:
        index, chances = np.flatnonzero(cells == source), np.zeros(len(vectors))
        carry = modes[target].factor @ np.linalg.inv(modes[source].factor)
        moved = vectors[index]
        moved[:, block] = (moved[:, block] - modes[source].location) @ carry.T
        moved[:, block] += modes[target].location
        gains = evaluate(log_density, moved) - evaluate(log_density, vectors[index])
        gains += np.linalg.slogdet(carry).logabsdet
        arrives = (_cells(modes, moved[:, block]) == target) & np.isfinite(gains)
        chances[index] = np.where(arrives, np.exp(np.minimum(gains, 0)), 0)
        return chances

    own, groups = modes[home], []
    rivals = [
        i
        for i, mode in sorted(enumerate(modes), key=lambda item: -item[1].log_mass)
        if i != home
        and (mode.log_mass > own.log_mass - NEGLIGIBLE or i in cells)
        and not (relabelled and abs(mode.log_density - own.log_density) < SAME_HEIGHT)
    ]
    for rival in rivals[:MAX_RIVALS]:
        distance = np.abs(modes[rival].location - own.location) / np.sqrt(np.diag(own.covariance))
        name, odds = owners[distance.argmax()], modes[rival].log_mass - own.log_mass
        label = f"a mode of {name} with about exp({odds:.1f}) times the mass of the draws' own"
        net = flow(home, rival) - flow(rival, home)
        groups.append(Identities(name, AGAINST, [label], net[None], kind="distribution"))
    return groups
