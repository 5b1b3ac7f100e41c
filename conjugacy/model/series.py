"""The log densities of time series, each as a law for its start and one for its steps.

Time is the last axis of every piece, so a batch of series keeps its own leading axes.
"""

from collections.abc import Callable

import numpy as np

from conjugacy.algebra.expressions import Expression, add, move
from conjugacy.model.densities import normal, pick
from conjugacy.model.factors import Piece


def time_last(parameter: Expression, core: int = 0) -> Expression:
    """Move time, which PyMC puts first in a walk's parameters, to just before the `core` axes."""
    return move(lambda _, array: np.moveaxis(array, 0, -2 - core), [parameter])


def random_walk(
    x: Expression,
    start: Callable[[Expression], Piece | None],
    step: Callable[[Expression], Piece | None],
    core: int,
) -> list[Piece | None]:
    """x[0] has the density `start`, and each x[t] - x[t - 1] has `step`.

    A walk of vectors has one `core` axis after time, and a walk of numbers has none.
    """
    spans = slice(1), slice(1, None), slice(-1)
    first, later, earlier = (pick(x, span, *[slice(None)] * core) for span in spans)
    return [start(first), step(later - earlier)]


def autoregression(
    x: Expression, rho: Expression, sigma: Expression, order: int, constant: bool
) -> Piece | None:
    """x[t] is Normal about ρ₁ x[t - 1] + … + ρₚ x[t - p], from t = p on, where p is the `order`.

    With a `constant`, that is the first element of `rho`.
    """
    terms = [pick(rho, 0, None)] if constant else []
    for lag in range(1, order + 1):
        terms.append(pick(rho, lag - 1 + constant, None) * pick(x, slice(order - lag, -lag)))
    return normal(pick(x, slice(order, None)), add(terms), pick(sigma, None))
