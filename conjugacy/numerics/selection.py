"""Metropolis steps on inclusion indicators, with the coefficients integrated out.

The log likelihood of coefficients β is bᵀβ - ½ βᵀAβ. Indicator g gives each of its columns one of
two Normal priors with mean 0, and an infinite precision leaves the column out. The covariance V
and the mean of the k columns that are in are kept up to date, so that a step costs k² at most.
"""

import numpy as np

from conjugacy.numerics.compiling import kernel

type Arrays = tuple[np.ndarray, ...]

SWAP_SHARE = 0.3  # of the steps, which exchange a column that is in for one that is out

# These allocate nothing, and counting the references to their arrays would take most of the time.
_step = kernel(error_model="numpy", fastmath={"reassoc", "contract"}, _nrt=False)


@_step
def _reweigh(variance: float, mean: float, old: float, new: float) -> tuple[float, float, float]:
    """As `_weigh`, for a column that is in and has this posterior variance and mean."""
    pivot = variance + 1 / (new - old)
    return -0.5 * (np.log((1 - old / new) * old * pivot) + mean**2 / pivot), pivot, mean


@_step
def _weigh(
    column: int, precision: float, problem: Arrays, state: Arrays
) -> tuple[float, float, float]:
    """The gain in log density if a column takes a new precision, a pivot, and a residual.

    For a column that is out, `state` is left holding its regression on those that are in.
    """
    grams, weights, border, target, precisions = problem
    covariance, mean, members, place, size, products, slopes = state
    at = place[column]
    if at >= 0:
        return _reweigh(covariance[at, at], mean[at], precisions[column], precision)
    count = size[0]
    members[count] = column
    for i in range(count + 1):
        total = 0.0
        for w in range(len(weights)):
            total += weights[w] * grams[w, column, members[i]]
        for q in range(border.shape[1]):
            total -= border[column, q] * border[members[i], q]
        products[i] = total
    explained = fitted = 0.0
    for i in range(count):
        total = 0.0
        for j in range(count):
            total += covariance[i, j] * products[j]
        slopes[i] = total
        explained += total * products[i]
        fitted += mean[i] * products[i]
    pivot, residual = products[count] - explained + precision, target[column] - fitted
    return 0.5 * (np.log(precision / pivot) + residual**2 / pivot), pivot, residual


@_step
def _commit(
    column: int, precision: float, pivot: float, residual: float, problem: Arrays, state: Arrays
) -> None:
    """Make the change that `_weigh` has just weighed."""
    covariance, mean, members, place, size, _, slopes = state
    count, at, sign = size[0], place[column], 1.0
    problem[4][column] = precision
    if at >= 0:
        sign = -1.0
        for i in range(count):
            slopes[i] = covariance[at, i]
    else:
        for i in range(count + 1):
            covariance[count, i] = covariance[i, count] = 0.0
        place[column], mean[count], slopes[count] = count, 0.0, -1.0
        count += 1
    for i in range(count):
        mean[i] -= slopes[i] * residual / pivot
        factor = sign * slopes[i] / pivot
        for j in range(count):
            covariance[i, j] += factor * slopes[j]
    if precision == np.inf:  # the last column takes its place
        count -= 1
        for i in range(count + 1):
            covariance[at, i] = covariance[count, i]
        for i in range(count + 1):
            covariance[i, at] = covariance[i, count]
        members[at], mean[at] = members[count], mean[count]
        place[members[at]], place[column] = at, -1
    size[0] = count


@_step
def _weigh_after(
    column: int, pivot: float, residual: float, other: int, option: np.ndarray, state: Arrays
) -> float:
    """The gain in switching the `other` column off, were the change just weighed to be made."""
    covariance, mean, _, place, _, _, slopes = state
    at, sign = place[other], 1.0 if place[column] < 0 else -1.0
    slope = slopes[at] if place[column] < 0 else covariance[place[column], at]
    variance, centre = (
        covariance[at, at] + sign * slope**2 / pivot,
        mean[at] - slope * residual / pivot,
    )
    return _reweigh(variance, centre, option[1, other], option[0, other])[0]


@_step
def _change(columns: np.ndarray, precisions: np.ndarray, problem: Arrays, state: Arrays) -> float:
    """Give columns new precisions, and return the gain in log density."""
    total = 0.0
    for column in columns:
        if precisions[column] != problem[4][column]:
            gain, pivot, residual = _weigh(column, precisions[column], problem, state)
            _commit(column, precisions[column], pivot, residual, problem, state)
            total += gain
    return total


@_step
def _attempt(
    columns: np.ndarray,
    leaving: np.ndarray,
    new: int,
    bar: float,
    option: np.ndarray,
    problem: Arrays,
    state: Arrays,
) -> float:
    """Set `columns` to option `new` and `leaving` to option 0, if the gain in density tops `bar`.

    Returns the gain. A change of single columns is judged before anything is done.
    """
    if len(columns) == 1 and len(leaving) <= 1:
        column = columns[0]
        gain, pivot, residual = _weigh(column, option[new, column], problem, state)
        for other in leaving:
            gain += _weigh_after(column, pivot, residual, other, option, state)
        if gain > bar:
            _commit(column, option[new, column], pivot, residual, problem, state)
            _change(leaving, option[0], problem, state)
        return gain
    total = _change(columns, option[new], problem, state)
    total += _change(leaving, option[0], problem, state)
    if not total > bar:
        _change(leaving, option[1], problem, state)
        _change(columns, option[1 - new], problem, state)
    return total


@_step
def _walk(
    own: np.ndarray,
    on: np.ndarray,
    uniforms: np.ndarray,
    prior: Arrays,
    problem: Arrays,
    state: Arrays,
) -> float:
    """One walker's steps. The first `count` entries of `on` list its indicators that are 1."""
    odds, by_count, starts, option, every = prior
    count, total = 0, 0.0
    for g in range(len(own)):
        _change(every[starts[g] : starts[g + 1]], option[own[g]], problem, state)
        on[count] = g
        count += own[g]
    for step in range(len(uniforms)):
        g, swap = int(uniforms[step, 0] * len(own)), uniforms[step, 1] < SWAP_SHARE
        new, at, leaving = 1 - own[g], count, every[:0]
        gain = (2 * new - 1) * odds[g] + by_count[count + 2 * new - 1] - by_count[count]
        if swap:
            if not (new and count):
                continue
            at = int(uniforms[step, 1] / SWAP_SHARE * count)
            gain, leaving = odds[g] - odds[on[at]], every[starts[on[at]] : starts[on[at] + 1]]
        bar = np.log(uniforms[step, 2]) - gain
        fit = _attempt(every[starts[g] : starts[g + 1]], leaving, new, bar, option, problem, state)
        if not fit > bar:
            continue
        own[g] = new
        total += gain + fit
        if swap:
            own[on[at]], on[at] = 0, g
        elif new:
            on[count] = g
            count += 1
        else:
            count -= 1
            for i in range(count):
                on[i] = on[count] if on[i] == g else on[i]
    return total


@kernel(error_model="numpy")
def wander(
    chosen: np.ndarray,
    odds: np.ndarray,
    by_count: np.ndarray,
    starts: np.ndarray,
    options: np.ndarray,
    grams: np.ndarray,
    weights: np.ndarray,
    borders: np.ndarray,
    targets: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    """Move each walker's `chosen` (walkers, indicators) in place, and return its gain in density.

    The prior is exp(odds · chosen + by_count[Σ chosen]). Indicator g has the columns from starts[g]
    to starts[g + 1]. `options` (walkers, 2, columns) has
    the precisions. A is Σ weights[w] × grams[w] less border borderᵀ, and b is the target.
    `uniforms` (walkers, steps, 3) drive the steps. Each step is reversible, and all are alike.
    """
    gains, width = np.zeros(len(chosen)), options.shape[2]
    every, on = np.arange(width), np.empty(chosen.shape[1], np.int64)
    covariance, members = np.empty((width + 1, width + 1)), np.empty(width + 1, np.int64)
    mean, products, slopes = np.empty(width + 1), np.empty(width + 1), np.empty(width + 1)
    for walker in range(len(chosen)):
        problem = (grams, weights[walker], borders[walker], targets[walker], np.full(width, np.inf))
        size, place = np.zeros(1, np.int64), np.full(width, -1)
        state = (covariance, mean, members, place, size, products, slopes)
        prior = (odds[walker], by_count, starts, options[walker], every)
        gains[walker] = _walk(chosen[walker], on, uniforms[walker], prior, problem, state)
    return gains
