"""Where a user's functions have narrow features, which the nodes of a rule could step over.

An indicator of (1000, 1010) is 0 at every node of a rule that spans the whole line. Such places are
found in two ways: by noting the numbers that the functions compare x with or subtract from it, and
by scanning their values at many points.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from conjugacy.families.arrays import Array, quiet

MAX_LANDMARKS = 256  # functions with more, such as sin x, are rough at a rule's own nodes too
_SIGNS = {np.add: -1} | dict.fromkeys(
    [
        *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
        *(np.subtract, np.minimum, np.maximum),
    ],
    1,
)


@quiet
def named_points(functions: Sequence[Callable[[Array], Any]], examples: Array) -> list[Array]:
    """For each axis of x, the numbers that the functions compare it with or subtract from it.

    `examples` (n, *event) are points whose values tell the axes apart.
    """
    columns = examples.reshape(len(examples), -1).T
    found: list[list[float]] = [[] for _ in columns]

    class Watched(np.ndarray):
        def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
            plain = [np.asarray(each) if isinstance(each, Watched) else each for each in inputs]
            others = [each for each in inputs if not isinstance(each, Watched)]
            if ufunc in _SIGNS and method == "__call__" and len(others) == 1:
                x, numbers = np.broadcast_arrays(np.asarray(self), np.asarray(others[0], float))
                for points, column in zip(found, columns, strict=True):
                    # A number that meets every example is a constant, and no function of x.
                    met = [numbers[x == value] for value in column[:2]]
                    points.extend(_SIGNS[ufunc] * np.intersect1d(*met))
            return getattr(ufunc, method)(*plain, **(options | {"out": None}))

    for function in functions:
        with suppress(Exception):  # one that takes only plain arrays is left to the scan
            function(examples.copy().view(Watched))
    return [np.unique(points) for points in found]


@quiet
def turning_points(terms: Array) -> Array:
    """The positions at which terms (n, k + 1) at ordered points stop rising or stop falling.

    A feature that hides between two nodes must rise and fall again, and so has such a point.
    """
    found = [np.empty(0, dtype=int)]
    for column in np.ascontiguousarray(terms.T).clip(-1e200, 1e200):
        steps = np.diff(column)
        moving = np.flatnonzero(np.abs(steps) > 1e-11 * np.abs(column[1:]) + 1e-100)
        turns = np.flatnonzero(np.diff(steps[moving] > 0))
        widths = moving[turns + 1] - moving[turns]
        if len(turns) <= MAX_LANDMARKS:
            found.append(moving[turns] + (widths + 1) // 2)
    return np.unique(np.concatenate(found))
