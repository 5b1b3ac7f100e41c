"""Moment matching for any family, by damped Newton steps on the convex a(η) - η · target.

The curvature is held as a root R with RᵀR = ∇²a. Squaring it would lose the directions that tell
x⁷ from x⁸.
"""

from collections.abc import Callable
from enum import IntEnum, auto

import numpy as np

from conjugacy.families.arrays import Array, quiet

type Cumulants = Callable[[Array], tuple[Array, Array, Array]]  # η to a, ∇a and the root

REDUNDANT = 1e-12  # a singular value of the standardised statistics below this is rounding
SETTLED = 1e-12  # the squared Newton decrement: the squared moment error in standard deviations
MAX_NOISE = 2e-5  # the most, in standard deviations, that rounding may blur a matched target


class Matched(IntEnum):
    """How the search for one target ended."""

    MATCHED = auto()
    RECEDED = auto()  # η ran off to infinity
    BLOCKED = auto()  # every step left the natural domain
    STALLED = auto()


@quiet
def whitener_of(root: Array) -> tuple[Array, Array]:
    """W with WᵀW = (RᵀR)⁺, whatever the statistics' scales, and the rank of R."""
    scale = np.linalg.norm(root, axis=-2, keepdims=True)
    scale = np.where(scale > 0, scale, np.inf)
    _, values, directions = np.linalg.svd(np.nan_to_num(root / scale))
    kept = values > REDUNDANT
    return np.where(kept, 1 / values, 0.0)[..., None] * directions / scale, kept.sum(axis=-1)


@quiet
def match_moments(cumulants: Cumulants, targets: Array, start: Array) -> tuple[Array, Array]:
    """Find the η (n, k) whose mean statistics are the targets (n, k), and how each search ended.

    Near an interior solution the decrement is squared by each step. When η recedes towards the edge
    of the feasible moments it falls only by a constant factor, or the spread shrinks until rounding
    hides the residual; both are told apart from a match.
    """
    n = len(targets)
    eta = np.tile(start, (n, 1))
    partition, mean, root = (np.repeat(x, n, axis=0) for x in cumulants(start[None]))
    full_rank, first_spread = whitener_of(root[:1])[1], np.linalg.norm(root[:1], axis=-2)
    outcomes, active = np.full(n, Matched.STALLED), np.arange(n)
    earlier, stride = np.full((n, 2), np.inf), np.ones(n)
    for _ in range(400):
        goal = targets[active]
        residual = goal - mean[active]
        whitener, rank = whitener_of(root[active])
        whitened = np.matvec(whitener, residual)
        step, decrement = np.vecmat(whitened, whitener), np.vecdot(whitened, whitened)
        noise = 2e-16 * np.matvec(np.abs(whitener), np.abs(mean[active])).max(axis=1)
        spread = np.linalg.norm(root[active], axis=-2)
        shrunk = spread < np.minimum(1e-9 * np.abs(mean[active]) + 1e-60, 1e-6 * first_spread)
        blurred = (noise > MAX_NOISE) | shrunk.any(axis=1)
        settled = (decrement < np.maximum(SETTLED, 100 * noise**2)) | blurred
        met = np.abs(residual) <= 2 * spread * np.sqrt(decrement)[:, None] + 1e-12 * np.abs(goal)
        quick = decrement < 0.01 * earlier[active, 0]
        matched = settled & quick & (rank >= full_rank) & met.all(axis=1) & ~blurred
        outcomes[active[settled]] = np.where(matched, Matched.MATCHED, Matched.RECEDED)[settled]
        eta[active[matched]] += step[matched]
        earlier[active] = np.column_stack([earlier[active, 1], decrement])
        active, step, decrement = active[~settled], step[~settled], decrement[~settled]

        # A step is first tried at a length that cannot throw the mass far from where it is.
        length = np.minimum(np.minimum(4 * stride[active], 1), 1e3 / np.sqrt(decrement))
        trying, outside = np.arange(len(active)), np.zeros(len(active), dtype=bool)
        for _ in range(40):
            if not len(trying):
                break
            rows, move = active[trying], length[trying, None] * step[trying]
            value, gradient, curvature = cumulants(eta[rows] + move)
            change = value - partition[rows] - np.vecdot(move, targets[rows])
            rounding = 1e-10 + 1e-15 * np.abs(eta[rows] * targets[rows]).sum(axis=1)
            better = change < rounding - 0.1 * length[trying] * decrement[trying]
            taken = rows[better]
            eta[taken] += move[better]
            partition[taken], mean[taken] = value[better], gradient[better]
            root[taken], stride[taken] = curvature[better], length[trying[better]]
            outside[trying] |= np.isinf(value)
            trying = trying[~better]
            length[trying] /= 2
        stuck = length * np.sqrt(decrement) < np.where(length < 1e-3, 1e-7, 0)
        stuck[trying] = True
        outcomes[active[stuck]] = np.where(outside, Matched.BLOCKED, Matched.STALLED)[stuck]
        active = active[~stuck]
        if not len(active):
            break
    return eta, outcomes
