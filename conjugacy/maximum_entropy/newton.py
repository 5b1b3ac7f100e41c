"""Newton's method on a table, which also finds out whether the targets can be met.

It differs from the families' batched moment matching in what a large table calls for: Hessians
are sampled, reused or never formed, and the states' scores prove infeasibility or a boundary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from conjugacy.families.arrays import Array, quiet
from conjugacy.maximum_entropy.dual import DualPoint, Trace, line_search, standardized_error
from conjugacy.maximum_entropy.table import FeatureTable

FLAT = 1e-13  # an eigenvalue of the statistics' correlation matrix below this is rounding
BOUNDARY = 1e-10  # standard deviations; a target nearer than this to the edge is on it
MAX_FACTORED = 1500  # statistics; beyond this, Newton's equations go to conjugate gradients
SAMPLED_ROWS = 100  # for each statistic


class Verdict(Enum):
    """Why a run of Newton's method stopped."""

    MET = auto()
    RECEDING = auto()  # the targets are approached only as some states lose all their mass
    INFEASIBLE = auto()
    UNFINISHED = auto()


@dataclass(frozen=True)
class NewtonRun:
    """Where a run of Newton's method stopped, and why."""

    verdict: Verdict
    point: DualPoint
    trace: Trace
    spreads: Array  # the statistics' standard deviations
    changes: Array  # in each state's score, by the last step
    weak: Array  # as in `Curvature`


@dataclass(frozen=True)
class Curvature:
    """An estimate of the dual's Hessian, whose `step` turns a gradient into Newton's step."""

    spreads: Array
    step: Callable[[Array], Array]
    weak: Array = None  # directions (k, m) in which the statistics hardly vary, if known


@quiet
def newton(
    table: FeatureTable, tolerance: float, max_iterations: int, *, thrifty: bool = False
) -> NewtonRun:
    """Minimise the dual from λ = 0. `thrifty` economises on Hessians while steps go well."""
    trace, point = Trace("newton"), table.dual(np.zeros(len(table.targets)))
    hessians = _Hessians(table, thrifty)
    previous, decrement = point, np.inf
    while True:
        trace.record(point)
        step, changes = point.natural - previous.natural, point.scores - previous.scores
        if not np.isfinite(point.gradient).all():
            verdict = Verdict.UNFINISHED
            break
        spreads = hessians.at(point).spreads
        error = standardized_error(point.gradient, spreads, table.rounding)
        is_close = error <= max(tolerance, BOUNDARY) or decrement < 1e-26
        lean = _lean(table, previous, changes) if is_close else np.nan
        if _separates(table, point.natural, point.scores) or _separates(table, step, changes):
            verdict = Verdict.INFEASIBLE
        elif error <= tolerance and abs(lean) < 0.01:
            verdict = Verdict.MET
        elif error <= BOUNDARY and lean < -0.1:
            verdict = Verdict.RECEDING
        elif trace.iterations >= max_iterations:
            verdict = Verdict.UNFINISHED
        elif (decrement < 1e-26 and abs(lean) < 0.01) or not (
            found := _advance(table, point, hessians.step(point.gradient))
        ):
            verdict = _stalled(table, point, spreads, tolerance)
        else:
            previous, (point, length) = point, found
            decrement = hessians.learn(previous, point, length)
            continue
        break
    return NewtonRun(
        verdict, point, trace, hessians.curvature.spreads, changes, hessians.curvature.weak
    )


class _Hessians:
    """The exact Hessian at each point; or, when thrifty, the cheapest one that is doing well.

    That is one from a sample of the states while λ is far off, then the last one with a BFGS update
    for each step since, and the exact one as soon as those converge slowly.
    """

    def __init__(self, table: FeatureTable, thrifty: bool) -> None:
        n, k = table.features.shape
        self.table, self.thrifty, self.is_stale = table, thrifty, True
        self.may_sample = thrifty and n > 4 * SAMPLED_ROWS * k
        self.curvature, self.decrement = Curvature(np.zeros(k), np.negative), np.inf
        self.secants: list[tuple[Array, Array]] = []

    def at(self, point: DualPoint) -> Curvature:
        if self.is_stale:
            self.secants = []
            if self.may_sample:
                rows = SAMPLED_ROWS * len(point.natural) // (1 if self.decrement < 0.1 else 5)
                self.curvature = _factored(
                    self.table.sampled_covariance(point, rows), self.table, rows
                )
                self.may_sample = not self.curvature.weak.size
            if not self.may_sample:
                self.curvature = _curvature(self.table, point)
        return self.curvature

    def step(self, gradient: Array) -> Array:
        return _corrected_step(self.curvature, self.secants, gradient)

    def learn(self, before: DualPoint, after: DualPoint, length: float) -> float:
        """Take in a step, of which `length` was the share taken, and return its decrement."""
        moved = after.natural - before.natural
        previous, self.decrement = self.decrement, -float(moved @ before.gradient) / length
        is_slow = length < 1 or self.decrement > previous / 10
        if length < 0.1 or (is_slow and previous < 0.01):
            self.may_sample = False
        self.is_stale = not self.thrifty or is_slow or self.decrement > 0.01
        self.secants.append((moved, after.gradient - before.gradient))
        return self.decrement


def _advance(table: FeatureTable, point: DualPoint, step: Array) -> tuple[DualPoint, float] | None:
    # A step this long would throw all the mass onto a few states.
    shortening = min(1.0, 30 / np.sqrt(abs(step @ point.gradient)))
    found = line_search(table.dual, point, shortening * step)
    return found and (found[0], found[1] * shortening)


def _corrected_step(
    curvature: Curvature, secants: list[tuple[Array, Array]], gradient: Array
) -> Array:
    """Newton's step by an old Hessian, with a BFGS update for each step taken since."""
    if not secants:
        return curvature.step(gradient)
    moved, turned = secants[-1]
    along = moved @ gradient / (moved @ turned)
    step = _corrected_step(curvature, secants[:-1], gradient - along * turned)
    return step - moved * (along + turned @ step / (moved @ turned))


def _lean(table: FeatureTable, point: DualPoint, changes: Array) -> float:
    """E u³ / E u² for a step's changes u in log probability.

    It vanishes as Newton's method converges. On the way to a boundary it stays near -1, because
    each step then takes about one nat from the states that are dying, and little from the rest.
    """
    masses = table.probabilities(point)
    changes = changes - masses @ changes
    weights = masses * changes**2
    return float(weights @ changes / weights.sum()) if weights.any() else 0.0


def _separates(table: FeatureTable, direction: Array, scores: Array) -> bool:
    """Whether every state falls short of the targets in this direction, as then every mean does."""
    top = scores.max()
    return bool(top < 0 and top < 1e-14 * scores.min() - np.abs(direction) @ table.rounding - 1e-9)


def _stalled(table: FeatureTable, point: DualPoint, spreads: Array, tolerance: float) -> Verdict:
    """No step helps. Rounding in one of some redundant targets is shared among them all."""
    shared = np.where(spreads > 0, table.rounding / spreads, 0).max(initial=0)
    error = standardized_error(point.gradient, spreads, table.rounding)
    return Verdict.MET if error <= tolerance + min(shared, 1e-5) else Verdict.UNFINISHED


def _curvature(table: FeatureTable, point: DualPoint) -> Curvature:
    if len(point.natural) <= MAX_FACTORED:
        return _factored(table.covariance(point), table)
    spreads = np.sqrt(table.variances(point))
    masses, mean = table.probabilities(point), point.gradient + table.shift

    def step(gradient: Array) -> Array:
        scales = _scales(spreads, gradient, table)

        def times_correlation(vector: Array) -> Array:
            scores = table.features @ (vector / scales) - mean @ (vector / scales)
            return (masses * scores) @ table.features / scales + 10 * FLAT * vector

        operator = LinearOperator((len(mean),) * 2, times_correlation, dtype=float)
        return cg(operator, -gradient / scales, rtol=1e-3, maxiter=500)[0] / scales

    return Curvature(spreads, step)


def _scales(spreads: Array, gradient: Array, table: FeatureTable) -> Array:
    """Standard deviations; for a statistic that does not vary, its error, or inf if it has none."""
    errors = np.where(np.abs(gradient) > table.rounding, np.abs(gradient), np.inf)
    return np.where(spreads > 0, spreads, errors)


def _factored(covariance: Array, table: FeatureTable, n_sampled: float = np.inf) -> Curvature:
    spreads = np.sqrt(np.diag(covariance))
    divisors = np.where(spreads > 0, spreads, np.inf)
    values, vectors = np.linalg.eigh(covariance / divisors / divisors[:, None])
    # Within Marchenko and Pastur's band, a sample's correlations are more chance than signal.
    if (np.abs(np.sqrt(np.abs(values)) - 1) < 1.4 * np.sqrt(len(values) / n_sampled)).all():
        values = np.ones(len(values))

    def step(gradient: Array) -> Array:
        scales = _scales(spreads, gradient, table)
        along = (gradient / scales) @ vectors
        # Redundant directions are left alone, unless the targets contradict the redundancy.
        noise = 1e-11 + (table.rounding / scales) @ np.abs(vectors)
        along[(values < FLAT) & (np.abs(along) < noise)] = 0.0
        return -(vectors @ (along / np.maximum(values, FLAT))) / scales

    return Curvature(spreads, step, vectors[:, values < 1e3 * FLAT] / divisors[:, None])
