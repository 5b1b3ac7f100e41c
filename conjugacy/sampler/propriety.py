"""Signs that a density's mass is not finite."""

import numpy as np

from conjugacy.errors import ImproperError
from conjugacy.sampler.density import LogDensity, evaluate

NEGLIGIBLE = 40.0  # nats below the summit; deeper than this, rounding may be all that is seen
# exp(x) or exp(2x) overflows between the last two, which cuts short a tail on a log scale.
LOG_SCALE_PROBES = np.array([100.0, 150.0, 300.0, 760.0])
FAR_PROBES = np.array([1e20, 1e30])


class NoDecayError(ImproperError):
    """The density does not fall off along a direction, which is mostly that of `coordinate`."""

    def __init__(self, coordinate: int) -> None:
        super().__init__(coordinate)
        self.coordinate = coordinate

    def __str__(self) -> str:
        return f"The density does not decay along coordinate {self.coordinate}: it is improper."


def require_decay(log_density: LogDensity, summit: np.ndarray, height: float) -> None:
    """Raise NoDecayError if the tail of a coordinate through the summit (d,) has infinite mass."""
    if np.abs(summit).max() > FAR_PROBES[-1]:
        raise NoDecayError(int(np.abs(summit).argmax()))
    positions = np.multiply.outer([-1, 1], np.concatenate([LOG_SCALE_PROBES, FAR_PROBES]))
    replaced = np.eye(len(summit), dtype=bool)[:, None, None]
    values = evaluate(log_density, np.where(replaced, positions[..., None], summit)) - height
    near, middle, far, overflowed, distant, farthest = np.moveaxis(values, -1, 0)
    with np.errstate(invalid="ignore"):
        rise = middle - near
        straight = np.isinf(far) | (np.abs(far - middle - 3 * rise) < 1e-3 * (1 + np.abs(rise)))
        ran_off = np.multiply.outer(summit, [-1, 1]) > LOG_SCALE_PROBES[1]
        matters = ran_off | (np.abs(middle) < NEGLIGIBLE)
        cut_short = np.isfinite(rise) & (rise > -1e-6) & straight & np.isinf(overflowed) & matters
        # 1/|x| is the fastest decay whose mass is still infinite.
        octaves = np.log(FAR_PROBES)
        endless = (farthest - distant > octaves[0] - octaves[1] - 1e-3) & (
            np.abs(distant + octaves[0] / 2) < NEGLIGIBLE + octaves[0] / 2
        )
    improper = (cut_short | endless).any(axis=1)
    if improper.any():
        raise NoDecayError(int(improper.argmax()))


def require_identified(factor: np.ndarray) -> None:
    """Raise NoDecayError if a covariance's square root (d, d) shows a ridge without an end."""
    spreads = np.linalg.norm(factor, axis=1)
    singular_values = np.linalg.svd(factor / spreads[:, None], compute_uv=False)
    if singular_values[-1] < 1e-8 * singular_values[0]:
        raise NoDecayError(int(spreads.argmax()))
