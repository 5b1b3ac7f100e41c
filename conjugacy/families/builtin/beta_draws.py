"""Many Beta draws at once, by Cheng's (1978) rejection from a log-logistic envelope.

It needs only uniforms, logs and exponentials, which NumPy computes with vector instructions, and
takes about half the time of `Generator.beta`. That supplies whatever is rejected or out of range.
"""

import numpy as np

from conjugacy.families.arrays import Array, Shape

BLOCK = 32768  # elements whose temporaries stay in the cache
LARGEST = 1e7  # of α + β; the test for acceptance has a rounding error in proportion


def _attempt(a: Array, b: Array, out: Array, rng: np.random.Generator) -> Array:
    """Fill `out` with proposals, and return which are accepted."""
    first, second = rng.random((2, len(a)))
    total = a + b
    steepness = np.sqrt((2 * a * b - total) / (total - 2))
    step = np.log(first / (1 - first)) / steepness
    odds = a * np.exp(step)
    inverse = 1 / (b + odds)
    np.multiply(odds, inverse, out=out)
    margin = total * np.log(total * inverse) + (a + steepness) * step
    accepted = margin > np.log(4 * first * first * second)
    return accepted & (a > 1) & (b > 1) & (total < LARGEST)


def beta_draws(alpha: Array, beta: Array, shape: Shape, rng: np.random.Generator) -> Array:
    """Draw an array of the given shape from Beta(alpha, beta), whose parameters broadcast to it."""
    out = np.empty(shape)
    if out.size < BLOCK:
        return rng.beta(alpha, beta, shape)
    a, b, flat = (
        np.broadcast_to(alpha, shape).ravel(),
        np.broadcast_to(beta, shape).ravel(),
        out.ravel(),
    )
    spans = [slice(start, start + BLOCK) for start in range(0, out.size, BLOCK)]
    with np.errstate(all="ignore"):
        accepted = np.concatenate([_attempt(a[span], b[span], flat[span], rng) for span in spans])
    again = np.flatnonzero(~accepted)
    flat[again] = rng.beta(a[again], b[again])
    return out
