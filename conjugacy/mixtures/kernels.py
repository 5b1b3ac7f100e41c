"""The two compiled passes over a mixture's rows. Call them through `passes`, which checks shapes.

Rows come in strips, (strips, columns, LANES), and the arithmetic is on a whole strip at once.
`parameters` is `(form, offsets, locations, factors)`, with shapes (sets, components),
(sets, components, columns) and (sets, components, entries). Component k scores a row x as

    LINEAR    offset + location · x
    DIAGONAL  offset - Σ (factor (x - location))²
    FULL      offset - |U' (x - location)|², for upper triangular U stored row by row
"""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

from conjugacy.mixtures.lanes import exp, filled, lane_sum, load, log, store, where_less

LINEAR, DIAGONAL, FULL = range(3)  # forms of a score, and also of the moments that a pass keeps
NO_MOMENTS = -1
EXPECTED, LIKELIEST, DRAWN, GIVEN = range(4)  # rules for sharing a row among the components
LOG_ZERO = -1e250  # stands for a natural parameter of -inf, so that 0 times it is 0
_IMPOSSIBLE = -1e200  # a linear score below this has met LOG_ZERO
BLOCK = 8  # strips whose shares and deviations stay in the cache between scoring and summing

# Nothing here allocates, and counting references to the arrays would cost more than the arithmetic.
_inlined = register_jitable(forceinline=True, _nrt=False)
_kernel = njit(cache=True, nogil=True, _nrt=False)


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
            store(deviations, (0, 0), left)
            white = factors[p, k, 0] * left
            score -= white * white
        for pair in range(columns // 2):
            i = odd + 2 * pair
            left = load(strips, (s, i)) - locations[p, k, i]
            right = load(strips, (s, i + 1)) - locations[p, k, i + 1]
            store(deviations, (0, i), left)
            store(deviations, (0, i + 1), right)
            at = np.uint64(i * columns + i)  # unsigned indices are not tested for wrapping
            white = factors[p, k, at] * left
            other = factors[p, k, at + np.uint64(1)] * left
            other += factors[p, k, at + np.uint64(columns + 1)] * right
            for j in range(i):
                at = np.uint64(j * columns + i)
                earlier = load(deviations, (0, j))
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
        linear = filled(0.0)
        square = filled(0.0)
        for b in range(size):
            deviation = load(strips, (start + b, i)) - centre
            if form == FULL:
                store(deviations, (b, i), deviation)
            shared = load(shares, (b, k)) * deviation
            linear += shared
            square += shared * deviation
        sums[p, k, i] += lane_sum(linear)
        if form == DIAGONAL:
            squares[p, k, i] += lane_sum(square)
        elif form == FULL:
            squares[p, k, i * columns + i] += lane_sum(square)
            # Below the diagonal, four entries at a time share the loads of column i.
            for quartet in range(i // 4):
                j = 4 * quartet
                one = two = three = four = filled(0.0)
                for b in range(size):
                    shared = load(shares, (b, k)) * load(deviations, (b, i))
                    one += shared * load(deviations, (b, j))
                    two += shared * load(deviations, (b, j + 1))
                    three += shared * load(deviations, (b, j + 2))
                    four += shared * load(deviations, (b, j + 3))
                at = np.uint64(i * columns + j)
                squares[p, k, at] += lane_sum(one)
                squares[p, k, at + np.uint64(1)] += lane_sum(two)
                squares[p, k, at + np.uint64(2)] += lane_sum(three)
                squares[p, k, at + np.uint64(3)] += lane_sum(four)
            for j in range(i - i % 4, i):
                one = filled(0.0)
                for b in range(size):
                    shared = load(shares, (b, k)) * load(deviations, (b, i))
                    one += shared * load(deviations, (b, j))
                squares[p, k, i * columns + j] += lane_sum(one)


@_kernel
def share_rows(
    strips: Any,
    weights: Any,
    rule: int,
    span: tuple[int, int, int, int],
    parameters: Any,
    shares: Any,
    deviations: Any,
    totals: Any,
    moments: Any,
    densities: Any,
    labels: Any,
    table: Any,
) -> None:
    """Score rows, share each among the components by `rule`, and sum moments, in one pass.

    `densities` and `labels`, (sets, strips, LANES), are written unless they are empty; under
    DRAWN, `labels` arrives holding uniform numbers. `table`, (strips, components, LANES), gives
    the shares under GIVEN. Under EXPECTED they are added to it, unless it is empty.
    """
    first_set, last_set, first, last = span
    components = shares.shape[1]
    for p in range(first_set, last_set):
        total = filled(0.0)
        for start in range(first, last, BLOCK):
            size = min(BLOCK, last - start)
            for b in range(size):
                s = start + b
                weight = load(weights, (s,))
                if rule == GIVEN:
                    for k in range(components):
                        store(shares, (b, k), weight * load(table, (s, k)))
                    continue

                best = filled(-np.inf)
                label = filled(0.0)
                for k in range(components):
                    score = _score(strips, s, parameters, p, k, deviations)
                    store(shares, (b, k), score)
                    label = where_less(best, score, k, label)
                    best = where_less(score, best, best, score)

                density = best
                mass = filled(0.0)
                if rule != LIKELIEST:
                    for k in range(components):
                        odds = exp(load(shares, (b, k)) - best)
                        store(shares, (b, k), odds)
                        mass += odds
                    mass = where_less(mass, 1.0, 1.0, mass)  # a row that nothing can produce
                    density += log(mass)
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

            if moments[0] != NO_MOMENTS:
                for k in range(components):
                    _add_moments(strips, start, size, shares, k, moments, p, deviations)
        totals[p] += lane_sum(total)
