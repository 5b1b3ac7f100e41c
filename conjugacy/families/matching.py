"""Moment matching for any family, by damped Newton steps on the convex a(η) - η · target."""

from collections.abc import Callable
from enum import IntEnum, auto

import numpy as np

from conjugacy.families.arrays import Array, diagonal, outer, quiet

type Cumulants = Callable[[Array], tuple[Array, Array, Array]]  # η to a, ∇a and ∇²a

REDUNDANT = 1e-13  # an eigenvalue of the statistics' correlation matrix below this is rounding
SETTLED = 1e-12  # the squared Newton decrement: the squared moment error in standard deviations


class Outcome(IntEnum):
    """How the search for one target ended."""

    MATCHED = auto()
    RECEDED = auto()  # η ran off to infinity
    BLOCKED = auto()  # every step left the natural domain
    STALLED = auto()


@quiet
def solve_information(information: Array, vector: Array) -> Array:
    """information⁺ · vector, whatever the statistics' scales; redundant directions are left out."""
    scale = np.sqrt(diagonal(information))
    scale = np.where(scale > 0, scale, np.inf)
    values, vectors = np.linalg.eigh(np.nan_to_num(information / outer(scale, scale)))
    along = np.where(values > REDUNDANT, np.vecmat(vector / scale, vectors) / values, 0.0)
    return np.matvec(vectors, along) / scale


@quiet
def match_moments(cumulants: Cumulants, targets: Array, start: Array) -> tuple[Array, Array]:
    """For targets (n, k): η (n, k) and an `Outcome` for each.

    Near an interior solution the decrement is squared by each step. When η recedes towards the
    edge of the feasible moments it falls only by a constant factor, which tells the two apart.
    """
    eta = np.tile(start, (len(targets), 1))
    partition, mean, information = (np.repeat(x, len(eta), 0) for x in cumulants(start[None]))
    first_spread = np.sqrt(diagonal(information[:1]))
    outcomes = np.full(len(eta), Outcome.STALLED)
    previous, stride = np.full(len(eta), np.inf), np.ones(len(eta))
    active = np.arange(len(eta))
    for _ in range(400):
        residual = targets[active] - mean[active]
        step = solve_information(information[active], residual)
        decrement = np.vecdot(step, residual)
        settled = decrement < SETTLED
        met = np.abs(residual) <= 1e-5 * np.sqrt(diagonal(information[active])) + 1e-13 * np.abs(
            targets[active]
        )
        # On a continuum's edge the spread shrinks until rounding passes for a match.
        spread = np.sqrt(diagonal(information[active]))
        collapsed = spread < np.minimum(1e-8 * np.abs(targets[active]) + 1e-30, 1e-6 * first_spread)
        matched = (met & ~collapsed).all(axis=1) & (decrement < 0.01 * previous[active])
        outcomes[active[settled]] = np.where(matched, Outcome.MATCHED, Outcome.RECEDED)[settled]
        eta[active[settled & matched]] += step[settled & matched]
        previous[active] = decrement
        active, step, decrement = active[~settled], step[~settled], decrement[~settled]

        # A step is first tried at a length that cannot throw the mass far from where it is.
        length = np.minimum(np.minimum(4 * stride[active], 1), 1e3 / np.sqrt(decrement))
        trying, outside = np.arange(len(active)), np.zeros(len(active), dtype=bool)
        for _ in range(40):
            if not len(trying):
                break
            rows, move = active[trying], length[trying, None] * step[trying]
            value, gradient, hessian = cumulants(eta[rows] + move)
            change = value - partition[rows] - np.vecdot(move, targets[rows])
            rounding = 1e-10 + 1e-15 * np.abs(eta[rows] * targets[rows]).sum(axis=1)
            better = change < rounding - 0.1 * length[trying] * decrement[trying]
            taken = rows[better]
            eta[taken] += move[better]
            partition[taken], mean[taken] = value[better], gradient[better]
            information[taken], stride[taken] = hessian[better], length[trying[better]]
            outside[trying] |= np.isinf(value)
            trying = trying[~better]
            length[trying] /= 2
        stuck = length * np.sqrt(decrement) < 1e-9
        stuck[trying] = True
        outcomes[active[stuck]] = np.where(outside, Outcome.BLOCKED, Outcome.STALLED)[stuck]
        active = active[~stuck]
        if not len(active):
            break
    return eta, outcomes
