"""Where a family's natural parameters lie: a point inside, and each entry's bound."""

from itertools import product

import numpy as np

from conjugacy.families.arrays import Array, diagonal, join, pack_precision, quiet
from conjugacy.families.builtin.gaussian import MvNormal
from conjugacy.families.builtin.wishart import MatrixFamily
from conjugacy.families.custom.family import CustomFamily
from conjugacy.families.family import Family


def cone_side(family: Family) -> int:
    """d, if η ends in the packed coefficients of a positive definite d × d matrix; else 0."""
    is_cone = issubclass(getattr(family, "kind", object), MvNormal | MatrixFamily)
    return family.event_shape[-1] if is_cone else 0


def some_natural(family: Family) -> Array:
    """An η inside the natural domain."""
    if isinstance(family, CustomFamily):
        return family.start
    k, side = family.n_statistics, cone_side(family)
    tail = pack_precision(np.eye(side)) if side else np.array([[0.0], [-1.0], [-4.0]])[:, None]
    head = np.outer([0.0, -1.0, -4.0 - side], np.ones(k - tail.shape[-1]))
    candidates = join(head, tail).reshape(-1, k)
    return candidates[family.in_domain(candidates).argmax()]


@quiet
def natural_bounds(family: Family, anchor: Array) -> tuple[Array, Array]:
    """Each entry's bound, and the side of it that the domain is on; 0 where there is none."""
    k = family.n_statistics
    bounds, signs = np.zeros(k), np.zeros(k)
    spread = np.nan_to_num(np.sqrt(diagonal(family.fisher_information(anchor))))
    sizes = np.abs(anchor) + 1 / np.where(spread > 0, spread, 1)
    reach = (-30, -0.5, 0, 0.5, 30)
    moves = list(product(reach, repeat=k)) if k <= 3 else np.kron(np.eye(k), np.c_[list(reach)])
    if isinstance(family, CustomFamily):
        signs = family.required_signs.copy()
    for j in np.flatnonzero(signs == 0).tolist():

        def inside(values: Array, others: Array = anchor, j: int = j) -> Array:
            return family.in_domain(np.where(np.arange(k) == j, values[:, None], others))

        ends = anchor[j] + np.array([-30, 30]) * sizes[j]
        if (open_ends := inside(ends)).sum() != 1:
            continue
        good, bad = anchor[j], ends[~open_ends][0]
        for _ in range(14):
            steps = np.linspace(good, bad, 17)
            first_bad = max(int(inside(steps).argmin()), 1)
            good, bad = steps[first_bad - 1], steps[first_bad]
        # The bound must be the same wherever the other entries are.
        beyond = np.full(len(moves), bad + 1e-3 * (bad - anchor[j]))
        if not inside(beyond, anchor + np.array(moves) * sizes).any():
            bounds[j], signs[j] = bad, np.sign(anchor[j] - bad)
    return bounds, signs
