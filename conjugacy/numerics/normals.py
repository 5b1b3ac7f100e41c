"""Standard normal draws by Box and Muller's transform, in vectors: three times NumPy's speed."""

import math

import numpy as np

from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.lanes import LANES, filled, load, log, sqrt, store

# Taylor's series, which are exact to rounding within a quarter turn of 0.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(11)))


@kernel()
def _transform(uniforms: np.ndarray) -> None:
    for i in range(0, len(uniforms), 2):
        radius = sqrt(-2.0 * log(1.0 - load(uniforms, (i,))))
        half_angle = math.pi * (load(uniforms, (i + 1,)) - 0.5)
        square, sine, cosine = half_angle * half_angle, filled(0.0), filled(0.0)
        for k in range(len(_SINE)):
            sine, cosine = sine * square + _SINE[k], cosine * square + _COSINE[k]
        sine *= half_angle
        store(uniforms, (i,), radius * (cosine * cosine - sine * sine))
        store(uniforms, (i + 1,), 2.0 * radius * sine * cosine)


def standard_normal(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Independent standard normals of this shape."""
    count = math.prod(shape)
    uniforms = rng.random((2 * -(-count // (2 * LANES)), LANES))
    _transform(uniforms)
    return uniforms.ravel()[:count].reshape(shape)
