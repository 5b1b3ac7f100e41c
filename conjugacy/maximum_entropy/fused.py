"""The dual of a large dense table in one pass over memory, where NumPy would make two."""

import numba
import numpy as np

from conjugacy.families.arrays import Array
from conjugacy.numerics.compiling import kernel


@kernel(
    numba.types.UniTuple(numba.float64, 2)(
        numba.types.Array(numba.float64, 2, "C", readonly=True),
        numba.types.Array(numba.float64, 1, "A", readonly=True),
        numba.float64[::1],
        numba.float64[::1],
        numba.float64[::1],
    ),
    fastmath={"reassoc", "contract"},  # NaN and inf keep their meaning
)
def tilted_sums(
    features: Array, log_base: Array, natural: Array, scores: Array, sums: Array
) -> tuple[float, float]:
    """Fill `scores` (n,) and add Σ mass · features to `sums` (k,). Return (top, Σ mass).

    A state's mass is exp(score + log_base - top), where `top` is the largest exponent.
    """
    n, k = features.shape
    top, total, quarter = -np.inf, 0.0, (n + 3) // 4
    # Four rows from far apart keep four streams from memory busy, and share each load of λ.
    for i in range(quarter):
        rows = (
            i,
            min(i + quarter, n - 1),
            min(i + 2 * quarter, n - 1),
            min(i + 3 * quarter, n - 1),
        )
        t0, t1, t2, t3 = features[rows[0]], features[rows[1]], features[rows[2]], features[rows[3]]
        a = b = c = d = 0.0
        for j in range(k):
            a += t0[j] * natural[j]
            b += t1[j] * natural[j]
            c += t2[j] * natural[j]
            d += t3[j] * natural[j]
        scores[rows[0]], scores[rows[1]], scores[rows[2]], scores[rows[3]] = a, b, c, d
        a += log_base[rows[0]]
        b += log_base[rows[1]] if i + quarter < n else -np.inf
        c += log_base[rows[2]] if i + 2 * quarter < n else -np.inf
        d += log_base[rows[3]] if i + 3 * quarter < n else -np.inf
        highest = max(a, b, c, d)
        if highest > top:
            shrinking, top = np.exp(top - highest), highest
            total *= shrinking
            for j in range(k):
                sums[j] *= shrinking
        a, b, c, d = np.exp(a - top), np.exp(b - top), np.exp(c - top), np.exp(d - top)
        total += a + b + c + d
        for j in range(k):
            sums[j] += a * t0[j] + b * t1[j] + c * t2[j] + d * t3[j]
    return top, total
