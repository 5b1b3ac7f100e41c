"""The one loop behind EM, MAP and variational Bayes, and the k-means that starts it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from conjugacy.mixtures.components import Components
from conjugacy.mixtures.passes import (
    ComponentStatistics,
    Scatter,
    expected_statistics,
    likeliest_statistics,
    log_densities,
)
from conjugacy.mixtures.rows import Floats, Rows
from conjugacy.mixtures.updates import Estimate, MaximumLikelihood, Variational

# scikit-learn's defaults for KMeans, so that one seed gives one start in both libraries.
_KMEANS_TOLERANCE = 1e-4
_KMEANS_ITERATIONS = 300


class Source(Protocol):
    """Rows in memory, or in parts that are read in turn."""

    columns: int
    total_weight: float

    def summed[T](self, function: Callable[[Rows], T]) -> T:
        """Apply a function to each part of the rows, and add the results."""


@dataclass(frozen=True)
class Ascent:
    """Where a run, or a batch of runs, ended, and its objective before each update."""

    estimate: Estimate
    objectives: list[Any]
    converged: bool

    @property
    def objective(self) -> float:
        return self.objectives[-1] if self.objectives else -np.inf


def ascend(
    rows: Source,
    method: MaximumLikelihood,
    estimate: Estimate,
    tolerance: float,
    iterations: int,
    previous: float = -np.inf,
    report: Callable[[int, float], None] = lambda iteration, change: None,
) -> Ascent:
    """Alternate a pass over the rows with `method`'s update, until the objective settles.

    As in scikit-learn, the objective is per unit of weight, but a variational bound is a total.
    """
    scatter: Scatter = method.layout.scatter if method.given is None else "none"
    variational = isinstance(method, Variational)

    def statistics_at(components: Components) -> ComponentStatistics:
        floor = method.regularization
        return rows.summed(lambda part: expected_statistics(part, components, scatter, floor))

    if variational and estimate.posterior is None:
        estimate = method.update(statistics_at(estimate.components(method.layout)))
    objectives: list[Any] = []
    for iteration in range(1, iterations + 1):
        components, penalty = method.scores(estimate)
        statistics = statistics_at(components)
        estimate = method.update(statistics)
        total = statistics.log_likelihood[()] + penalty
        objectives.append(total if variational else total / rows.total_weight)
        change, previous = objectives[-1] - previous, objectives[-1]
        report(iteration, change)
        if np.all(abs(change) < tolerance):
            return Ascent(estimate, objectives, converged=True)
    return Ascent(estimate, objectives, converged=False)


def pooled_statistics(rows: Source, scatter: Scatter) -> ComponentStatistics:
    """The statistics of all rows together, as one component."""

    def pooled(part: Rows) -> ComponentStatistics:
        everything = Components.diagonal(0.0, part.strips[:1, :, 0], 1.0)
        return likeliest_statistics(part, everything, scatter)

    return rows.summed(pooled)


def kmeans_plus_plus(
    values: NDArray, weights: Floats, uniforms: Floats, trials: ArrayLike | None = None
) -> NDArray[np.intp]:
    """Choose K well-spread rows for each of several restarts, and return them as (restarts, K).

    This is greedy k-means++. Each centre is the best of a few candidates, which are drawn in
    proportion to their weight times their squared distance from the centres so far. `uniforms`,
    (restarts, K, candidates), supplies the randomness. `trials`, (restarts,), limits how many of
    the candidates each restart considers.
    """
    # The expanded form of a squared distance would cancel far from the origin.
    table = np.subtract(values, values[0], dtype=np.float64)
    norms, (restarts, count, candidates) = np.einsum("ij,ij->i", table, table), uniforms.shape
    ignored = np.arange(candidates) >= np.reshape(candidates if trials is None else trials, (-1, 1))
    chosen, each = np.empty((restarts, count), np.intp), np.arange(restarts)
    nearest = np.ones((restarts, len(table)))
    for k in range(count):
        cumulative = np.cumsum(nearest * weights, axis=1)
        levels = uniforms[:, k, : candidates if k else 1] * cumulative[:, -1:]
        offered = np.array(list(map(np.searchsorted, cumulative, levels))).clip(max=len(table) - 1)
        distances = (-2 * table[offered.ravel()] @ table.T).reshape(*offered.shape, -1)
        distances += norms
        distances += norms[offered][..., None]
        np.clip(distances, 0, nearest[:, None] if k else None, out=distances)
        best = np.where(ignored[:, : offered.shape[1]], np.inf, distances @ weights).argmin(1)
        chosen[:, k], nearest = offered[each, best], distances[each, best]
    return chosen


def seeding_candidates(count: int) -> int:
    """How many candidates k-means++ tries for each of `count` centres, as in scikit-learn."""
    return 2 + int(np.log(count))


def kmeans(values: NDArray, rows: Rows, centres: Floats, scatter: Scatter) -> ComponentStatistics:
    """Lloyd's iteration from `centres`, (K, columns), and the statistics of its clusters."""
    variance = pooled_statistics(rows, "diagonal").scatter.mean() / rows.total_weight
    # Distances are in units of the data's spread, so that they neither overflow nor round away.
    clusters = Components.diagonal(0.0, centres, np.sqrt(variance) or 1.0)
    for _ in range(_KMEANS_ITERATIONS):
        previous = centres
        statistics = likeliest_statistics(rows, clusters)
        centres = statistics.means
        if not statistics.counts.all():
            # EM never revives an empty component, so it takes over the worst-served row.
            centres[statistics.counts.argmin()] = values[log_densities(rows, clusters).argmin()]
        clusters.locations[0] = centres
        if np.square(centres - previous).sum() <= _KMEANS_TOLERANCE * variance:
            break
    return likeliest_statistics(rows, clusters, scatter)
