"""The two compiled passes over a mixture's rows. Call them through `passes`, which checks shapes.

Rows come in strips, (strips, columns, LANES), and the arithmetic is on a whole strip at once.
`parameters` is `(form, offsets, locations, factors)`, with shapes (sets, components),
(sets, components, columns) and (sets, components, entries). Component k scores a row x as

    LINEAR    offset + location · x
    DIAGONAL  offset - Σ (factor (x - location))²
    FULL      offset - |U' (x - location)|², for upper triangular U stored row by row

The workspaces are (BLOCK, components, LANES) for scores or shares, and for deviations
((columns + 2) * BLOCK, LANES): a block of each column, then of the last two times the shares.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.lanes import exp, filled, lane_sum, load, log, store, where_less

LINEAR, DIAGONAL, FULL = range(3)  # forms of a score, and also of the moments that a pass keeps
NO_MOMENTS = -1
EXPECTED, LIKELIEST, DRAWN, GIVEN, SCORED = range(5)  # rules for sharing out a row
LOG_ZERO = -1e250  # stands for a natural parameter of -inf, so that 0 times it is 0
_IMPOSSIBLE = -1e200  # a linear score below this has met LOG_ZERO
BLOCK = 8  # strips whose shares and deviations stay in the cache between scoring and summing

# Nothing here allocates, and counting references to the arrays would cost more than the arithmetic.
_inlined = register_jitable(forceinline=True, _nrt=False)
_kernel = kernel(_nrt=False)


@_inlined
def _score(strips: Any, s: int, parameters: Any, p: int, k: int, deviations: Any) -> Any:
    form, offsets, locations, factors = parameters
    columns = strips.shape[1]
    score = filled(offsets[p, k])
    if form == LINEAR:
        for i in range(columns):
            score += locations[p, k, i] * load(strips, (s, i))
        score = where_less(score, _IMPOSSIBLE, -np.inf, score)
    elif form == DIAGONAL:
        for i in range(columns):
            white = factors[p, k, i] * (load(strips, (s, i)) - locations[p, k, i])
            score -= white * white
    else:
        # Two columns at a time halve the loads and keep more multiplications in flight.
        odd = columns % 2
        if odd:
            left = load(strips, (s, 0)) - locations[p, k, 0]
            store(deviations, (0,), left)
            white = factors[p, k, 0] * left
            score -= white * white
        for pair in range(columns // 2):
            i = odd + 2 * pair
            left = load(strips, (s, i)) - locations[p, k, i]
            right = load(strips, (s, i + 1)) - locations[p, k, i + 1]
            store(deviations, (i,), left)
            store(deviations, (i + 1,), right)
            at = np.uint64(i * columns + i)  # unsigned indices are not tested for wrapping
            white = factors[p, k, at] * left
            other = factors[p, k, at + np.uint64(1)] * left
            other += factors[p, k, at + np.uint64(columns + 1)] * right
            for j in range(i):
                at = np.uint64(j * columns + i)
                earlier = load(deviations, (j,))
                white += factors[p, k, at] * earlier
                other += factors[p, k, at + np.uint64(1)] * earlier
            score -= white * white
            score -= other * other
    return score


@_inlined
def _weighted(weight: Any, log_density: Any) -> Any:
    return where_less(0.0, weight, weight * log_density, 0.0)  # 0 times -inf counts as 0


@_kernel
def sum_out_labels(
    strips: Any,
    weights: Any,
    unit_strips: int,
    span: tuple[int, int, int, int],
    parameters: Any,
    scores: Any,
    deviations: Any,
    totals: Any,
) -> None:
    """Add Σ weight · log Σₖ exp(scoreₖ) to `totals[set]`, over a span of sets and strips.

    The best score needs no exp. In the first `unit_strips` strips every weight is 1, so there
    the sums are multiplied together and a block needs only one log.
    """
    first_set, last_set, first, last = span
    components = parameters[1].shape[1]
    for p in range(first_set, last_set):
        total = filled(0.0)
        for start in range(first, last, BLOCK):
            product = filled(1.0)
            for s in range(start, min(start + BLOCK, last)):
                best = filled(-np.inf)
                for k in range(components):
                    score = _score(strips, s, parameters, p, k, deviations)
                    store(scores, (0, k), where_less(score, best, score, best))
                    best = where_less(score, best, best, score)
                mass = filled(1.0)
                for k in range(1, components):
                    mass += exp(load(scores, (0, k)) - best)
                if s < unit_strips:
                    total += best
                    product *= mass
                else:
                    total += _weighted(load(weights, (s,)), best + log(mass))
            total += log(product)
        totals[p] += lane_sum(total)


@_inlined
def _inner_product(deviations: Any, size: int, i: int, j: int) -> float:
    total = filled(0.0)
    for b in range(size):
        total += load(deviations, (i * BLOCK + b,)) * load(deviations, (j * BLOCK + b,))
    return lane_sum(total)


@_inlined
def _add_cross_products(deviations: Any, size: int, columns: int, i: int, squares: Any) -> None:
    """Add rows i - 1 and i of the squares, below the diagonal, two by two to halve the loads."""
    upper, lower = columns + (i - 1) % 2, columns + i % 2  # these columns times the shares
    squares[i * columns + i - 1] += _inner_product(deviations, size, lower, i - 1)
    odd = columns % 2
    if odd:
        squares[(i - 1) * columns] += _inner_product(deviations, size, upper, 0)
        squares[i * columns] += _inner_product(deviations, size, lower, 0)
    for pair in range((i - 1) // 2):
        j = odd + 2 * pair
        upper_left = upper_right = lower_left = lower_right = filled(0.0)
        for b in range(size):
            above, below = (
                load(deviations, (upper * BLOCK + b,)),
                load(deviations, (lower * BLOCK + b,)),
            )
            left, right = (
                load(deviations, (j * BLOCK + b,)),
                load(deviations, ((j + 1) * BLOCK + b,)),
            )
            upper_left += above * left
            upper_right += above * right
            lower_left += below * left
            lower_right += below * right
        at = (i - 1) * columns + j
        squares[np.uint64(at)] += lane_sum(upper_left)
        squares[np.uint64(at + 1)] += lane_sum(upper_right)
        squares[np.uint64(at + columns)] += lane_sum(lower_left)
        squares[np.uint64(at + columns + 1)] += lane_sum(lower_right)


@_inlined
def _add_moments(
    strips: Any, start: int, size: int, shares: Any, k: int, moments: Any, p: int, deviations: Any
) -> None:
    """Add a block's count, Σ share (x - centre) and squares of the same, for one component."""
    form, centres, counts, sums, squares = moments
    columns = strips.shape[1]
    count = filled(0.0)
    for b in range(size):
        count += load(shares, (b, k))
    counts[p, k] += lane_sum(count)
    for i in range(columns):
        centre = filled(centres[p, k, i])
        linear = square = filled(0.0)
        for b in range(size):
            deviation = load(strips, (start + b, i)) - centre
            shared = load(shares, (b, k)) * deviation
            linear += shared
            square += shared * deviation
            if form == FULL:
                store(deviations, (i * BLOCK + b,), deviation)
                store(deviations, ((columns + i % 2) * BLOCK + b,), shared)
        sums[p, k, i] += lane_sum(linear)
        if form == DIAGONAL:
            squares[p, k, i] += lane_sum(square)
        elif form == FULL:
            squares[p, k, i * columns + i] += lane_sum(square)
            if i and (columns - i) % 2:
                _add_cross_products(deviations, size, columns, i, squares[p, k])


@_kernel
def share_rows(
    strips: Any,
    weights: Any,
    unit_strips: int,
    span: tuple[int, int, int, int],
    parameters: Any,
    shares: Any,
    deviations: Any,
    totals: Any,
    rule: int,
    moments: Any,
    densities: Any,
    labels: Any,
    table: Any,
) -> None:
    """Score rows, share each among the components by `rule`, and sum moments, in one pass.

    `densities` and `labels`, (sets, strips, LANES), are written unless they are empty; under
    DRAWN, `labels` arrives holding uniform numbers. `table`, (strips, components, LANES), gives
    the shares under GIVEN. Under EXPECTED they are added to it, unless it is empty. Under SCORED
    it receives the scores. A longer table holds the strips of each set in turn.
    """
    first_set, last_set, first, last = span
    components = shares.shape[1]
    for p in range(first_set, last_set):
        total = filled(0.0)
        own = p * strips.shape[0] if table.shape[0] > strips.shape[0] else 0
        for start in range(first, last, BLOCK):
            size = min(BLOCK, last - start)
            product = filled(1.0)
            for b in range(size):
                s = start + b
                weight = filled(1.0) if s < unit_strips else load(weights, (s,))
                if rule == GIVEN:
                    for k in range(components):
                        store(shares, (b, k), weight * load(table, (own + s, k)))
                    continue
                if rule == SCORED:
                    for k in range(components):
                        store(table, (own + s, k), _score(strips, s, parameters, p, k, deviations))
                    continue

                best = filled(-np.inf)
                label = filled(0.0)
                for k in range(components):
                    score = _score(strips, s, parameters, p, k, deviations)
                    store(shares, (b, k), score)
                    label = where_less(best, score, k, label)
                    best = where_less(score, best, best, score)

                mass = filled(0.0)
                if rule != LIKELIEST:
                    for k in range(components):
                        odds = exp(load(shares, (b, k)) - best)
                        store(shares, (b, k), odds)
                        mass += odds
                mass = where_less(mass, 1.0, 1.0, mass)  # also where nothing can produce the row
                if s < unit_strips and not densities.shape[0]:
                    total += best
                    product *= mass
                else:
                    density = best + log(mass)
                    total += _weighted(weight, density)
                    if densities.shape[0]:
                        store(densities, (p, s), density)

                if rule == EXPECTED:
                    scale = 1.0 / mass
                    for k in range(components):
                        share = load(shares, (b, k)) * scale
                        store(shares, (b, k), weight * share)
                        if table.shape[0]:
                            store(table, (s, k), load(table, (s, k)) + share)
                    continue

                if rule == DRAWN:
                    threshold = load(labels, (p, s)) * mass
                    label = below = filled(0.0)
                    for k in range(components - 1):
                        below += load(shares, (b, k))
                        label = where_less(threshold, below, label, k + 1)
                for k in range(components):
                    gap = label - filled(k)
                    store(shares, (b, k), where_less(gap * gap, 0.5, weight, 0.0))
                if labels.shape[0]:
                    store(labels, (p, s), label)

            total += log(product)
            if moments[0] != NO_MOMENTS:
                for k in range(components):
                    _add_moments(strips, start, size, shares, k, moments, p, deviations)
        totals[p] += lane_sum(total)
