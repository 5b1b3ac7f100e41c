"""Calling a user's functions of x or η, however they lay out their results."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, quiet, stack

LAYOUTS = ("rows", "columns", "transposed", "one at a time")


class Vectorized:
    """A function from points (n, *event) to numbers (n, k).

    The function may take the whole batch and return (n,), (n, k), (k, n) or a list of k arrays;
    or it may be written for one point, as `x[0] * x[1]` and `math.log(x)` are. The layout is the
    first that gives each of some examples the same result in batches of two lengths. Points are
    floats, unless they are whole and the function needs integers, as `table[x]` does.
    """

    def __init__(self, function: Any, examples: Array, name: str) -> None:
        self.function = (
            partial(_joined, tuple(function)) if isinstance(function, Sequence) else function
        )
        if not callable(self.function):
            raise InvalidInputError(f"{name} must be a function, not {function!r}.")
        examples = examples[np.arange(13) * len(examples) // 13]
        cause: Exception | None = None
        casts = (False, True) if np.all(examples == np.round(examples)) else (False,)
        for wants_integers, layout in product(casts, LAYOUTS):
            self.wants_integers: bool = wants_integers
            self.layout: str = layout
            try:
                many, fewer = self(examples), self(examples[:1:-1])
            except (TypeError, ValueError, IndexError) as error:
                cause = error
                continue
            if np.allclose(many[:1:-1], fewer, rtol=1e-9, atol=0, equal_nan=True):
                self.width = many.shape[1]
                return
            if examples.ndim == 1:  # of a vector, it may be meant for one point's own entries
                raise InvalidInputError(f"{name} must treat each point by itself, as x**2 does.")
        raise InvalidInputError(f"{name} cannot be evaluated on the support: {cause!r}") from cause

    @quiet
    def __call__(self, points: Array) -> Array:
        if self.wants_integers:
            points = points.astype(np.int64)
        if self.layout == "one at a time":
            return np.array([np.ravel(self._one(point)) for point in points], dtype=float)
        result = self.function(points.T if self.layout == "transposed" else points)
        if isinstance(result, list | tuple):
            values = stack(*result)
        else:
            values = np.asarray(result) if self.layout == "rows" else np.asarray(result).T
        if values.ndim == 0 and points.ndim == 1:  # a constant
            values = np.full(len(points), values)
        if values.shape[:1] != points.shape[:1]:
            raise ValueError(f"it gave shape {values.shape} for {len(points)} points")
        return values.astype(float, copy=False).reshape(len(points), int(np.prod(values.shape[1:])))

    def _one(self, point: Array) -> Any:
        try:
            return self.function(point)
        except (ValueError, ArithmeticError):  # `math` raises where NumPy gives NaN
            if not hasattr(self, "width"):
                raise
            return np.full(self.width, np.nan)


def _joined(functions: Sequence[Callable[[Array], Array]], x: Array) -> list[Array]:
    return [function(x) for function in functions]
