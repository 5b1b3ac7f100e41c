"""The values of a model's variables at a batch of points, which are every array's last axis."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from conjugacy.model.factors import Space

type Values = Mapping[str, np.ndarray]

# Keys among the values, beside the names of free variables.
OFF = "<off>"  # (K, points); marks components that are switched off in a starting point
SIZES = "<sizes>"  # (K, points); how many rows have each label
COUNTS = "<counts>"  # how often each of the labels' own probabilities was used

# Exact draws can underflow. They are held at these limits, where no Metropolis move touches them.
LIMITS = {
    Space.POSITIVE: (1e-280, 1e280),
    Space.SIMPLEX: (1e-280, np.inf),
    Space.UNIT: (1e-280, 1 - 2e-16),
}


def select(values: Values, index: np.ndarray | slice) -> dict[str, np.ndarray]:
    """Some of the points. An array with one point stands for all."""
    return {name: v if v.shape[-1] == 1 else v[..., index] for name, v in values.items()}


def choose(accepted: np.ndarray, new: Values, old: Values) -> dict[str, np.ndarray]:
    """`new` at the accepted points, and `old` at the others."""
    if accepted.all():
        return {name: new.get(name, v) for name, v in old.items()}
    return {name: np.where(accepted, new[name], v) if name in new else v for name, v in old.items()}


def repeat(values: Values, count: int, times: int) -> dict[str, np.ndarray]:
    """Each of `count` points `times` over, side by side."""
    return {n: v.repeat(times, -1) if v.shape[-1] == count else v for n, v in values.items()}


def join(batches: Sequence[Values]) -> dict[str, np.ndarray]:
    """The points of several batches, end to end."""
    if len(batches) == 1:
        return dict(batches[0])
    return {name: np.concatenate([batch[name] for batch in batches], -1) for name in batches[0]}


def in_chunks(values: Values, count: int, size: int) -> Iterator[tuple[Values, int]]:
    """Batches of at most `size` of the `count` points, each with its own number of points."""
    for start in range(0, count, size):
        yield select(values, slice(start, start + size)), min(size, count - start)


def log_beta_draws(shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw v ~ Beta(*shapes), and return log v and log(1 - v), stacked like `shapes`.

    It uses Gamma(a) = Gamma(a + 1) U^(1/a), so that neither v nor 1 - v underflows.
    """
    logs = np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
    return logs - np.logaddexp(*logs)
