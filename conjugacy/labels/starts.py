"""Starting points: restarts of EM on the rows, carried over to the model's own parameters.

Some restarts leave one component empty. How much worse they fit tells whether the posterior has
mass where a component is unused, which no proposal fitted to a mode would ever visit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from conjugacy import mixtures as passes
from conjugacy.errors import ImproperError, InvalidInputError
from conjugacy.labels.conditionals import Conditionals
from conjugacy.labels.emissions.gaussian import GaussianLikelihood
from conjugacy.labels.emissions.likelihood import LABELS, OFF, Likelihood, Summarised, select
from conjugacy.labels.target import Target, choose
from conjugacy.mixtures.passes import Scatter

SUBSAMPLE = 2_048
EXTREMES = 32  # rows that a subsample always keeps
ITERATIONS = 24

COLLAPSE = (
    "The posterior is improper: a component can shrink onto identical rows, or a constant column, "
    "and its density then has no bound. Give the scales a prior that vanishes near 0, such as "
    "InverseGamma, or model the rounding."
)


@dataclass(frozen=True)
class Starts:
    """Parameters at some points, their log likelihoods, and which have a component switched off."""

    values: dict[str, np.ndarray]
    log_likelihood: np.ndarray
    short: np.ndarray

    @property
    def gap(self) -> float:
        """The log likelihood that is lost with one component fewer."""
        best = [self.log_likelihood[self.short == s].max(initial=-1e300) for s in (False, True)]
        return best[0] - best[1]


def _subsample(table: np.ndarray, size: int, rng: np.random.Generator) -> passes.Rows:
    if len(table) <= size + EXTREMES:
        return passes.Rows(table)
    far = np.argpartition(-np.abs(table).max(1), EXTREMES)[:EXTREMES]
    near = np.setdiff1d(rng.choice(len(table), size, replace=False), far)
    weights = np.r_[np.ones(EXTREMES), np.full(len(near), (len(table) - EXTREMES) / len(near))]
    return passes.Rows(table[np.r_[far, near]], weights)


def _seeds(rows: passes.Rows, off: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """k-means++ for all restarts at once, (restarts, K, columns)."""
    table = rows.strips.swapaxes(1, 2).reshape(-1, rows.columns)[: rows.count]
    norms, seeds = np.square(table).sum(1), []
    distances = np.ones((len(off), len(table)))
    for k in range(off.shape[1]):
        cumulative = ((distances + 1e-12) * rows.weights).cumsum(1)
        seed = table[(cumulative < rng.random((len(off), 1)) * cumulative[:, -1:]).sum(1)]
        new = (norms - 2 * seed @ table.T + np.square(seed).sum(1)[:, None]).clip(0)
        distances = np.minimum(distances, new) if k else new
        seeds.append(seed)
    return np.stack(seeds, axis=1)


def _cluster(
    rows: passes.Rows, off: np.ndarray, scatter: Scatter, floor: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gaussian EM: log weights, means and spreads. Every other restart ties the spreads."""
    full = scatter == "full"
    unit = np.eye(rows.columns) if full else np.ones(rows.columns)
    pooling = np.resize([1e9, rows.columns + 1.0], len(off)).reshape(-1, *[1] * (unit.ndim + 1))
    fit = np.where(off, -np.inf, 0), _seeds(rows, off, rng), 0.01 * unit
    for _ in range(ITERATIONS):
        found = passes.expected_statistics(rows, _components(*fit, full), scatter, floor)
        counts = found.counts.reshape(*off.shape, *[1] * unit.ndim)
        pooled = found.scatter.sum(1, keepdims=True) / rows.total_weight
        spreads = (found.scatter + pooling * pooled) / (counts + pooling) + floor * unit
        fit = np.where(off, -np.inf, np.log(found.counts + 0.01)), found.means, spreads
    return fit


def _components(
    log_weights: np.ndarray, means: np.ndarray, spreads: np.ndarray, full: bool
) -> passes.Components:
    if full:
        return passes.Components.full(log_weights, means, covariances=spreads)
    return passes.Components.diagonal(log_weights, means, np.sqrt(spreads))


def _partitions(
    likelihood: Likelihood, restarts: int, anonymous: bool, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """What the parameters need to know of each restart's labels, and its component that is off."""
    table, count = likelihood.table, likelihood.mixture.count
    centre, scale = table.mean(0), table.std(0)
    scale = np.where(scale > 0, scale, 1.0)
    table = (table - centre) / scale
    shorter = max(restarts // 2, 0 if anonymous else count)
    off = np.zeros((restarts + shorter, count), bool)
    off[restarts:, -1] = True
    gaussian = isinstance(likelihood, GaussianLikelihood)
    scatter: Scatter = "full" if getattr(likelihood, "scatter", "") == "full" else "diagonal"
    rows = _subsample(table, max(SUBSAMPLE, 16 * count * table.shape[1]), rng)
    fit = _cluster(rows, off, scatter, 1e-9 if gaussian else 0.05, rng)

    # Named components try the clusters ascending, descending, and in random orders.
    keys = fit[1][..., 0].copy()
    if not anonymous:
        keys[2::4] *= -1
        keys[3::4] = rng.random(keys[3::4].shape)
        keys[5::4] = rng.random(keys[5::4].shape)
    order = np.argsort(np.where(off, np.inf, keys), axis=1)
    for row in range(restarts, len(off)):
        order[row] = np.insert(order[row, :-1], row % count, count - 1)
    index = np.arange(len(off))[:, None], order
    components = _components(fit[0][index], fit[1][index], fit[2][index], scatter == "full")
    found = {OFF: off[index].T}
    if not isinstance(likelihood, Summarised):
        return found | {LABELS: passes.likeliest_labels(passes.Rows(table), components).T}
    statistics = passes.expected_statistics(rows, components, scatter)
    squares = np.outer(scale, scale) if scatter == "full" else scale**2
    means = statistics.means * scale + centre
    return found | likelihood.given(
        replace(statistics, means=means, scatter=statistics.scatter * squares)
    )


def find_starts(
    target: Target,
    conditionals: Conditionals,
    initvals: Mapping[str, object] | None,
    rng: np.random.Generator,
) -> Starts:
    """One start is PyMC's initial point, or the user's."""
    likelihood, symmetry = target.likelihood, target.symmetry
    anonymous = symmetry.exchangeable or symmetry.ordered is not None
    restarts = 4 * int(np.clip(target.mixture.count, 2, 12))
    given = _partitions(likelihood, restarts, anonymous, rng)
    count = given[OFF].shape[1]
    last = np.arange(count) == restarts - 1
    start = np.tile(target.coordinates.start(initvals), (count, 1))
    jittered = start + rng.uniform(-1, 1, start.shape)
    usable = ~last & np.isfinite(target.log_prior(jittered))
    initial = target.values(np.where(usable[:, None], jittered, start))
    found = conditionals.start(initial | given, count, rng)
    values = choose(last, initial, {name: found[name] for name in target.names})
    values[OFF] = found[OFF]

    totals = likelihood.total(values, count)
    if not (alive := np.isfinite(totals)).any():
        raise InvalidInputError(
            f"No values of the parameters were found under which {target.mixture.parts[0].name!r} "
            "is possible. Is some row outside the support of every component, or are the weights "
            "no probabilities?"
        )
    values, count = select(values, alive), int(alive.sum())
    for _ in range(4 if isinstance(likelihood, GaussianLikelihood) else 12):
        moved = conditionals.update(values, count, rng, adapt=True)
        values = choose(np.isfinite(likelihood.total(moved, count)), moved, values)
    totals = likelihood.total(values, count)
    if isinstance(likelihood, Summarised):
        if not (sound := ~likelihood.collapsed(values, count)).any():
            raise ImproperError(COLLAPSE)
        values, totals = select(values, sound), totals[sound]
    return Starts(values, totals, values.pop(OFF).any(0))
