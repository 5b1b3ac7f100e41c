"""The convex dual log Z(λ) - λ · ψ, whose gradient is the error in the moments, and its descent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from conjugacy.errors import ConvergenceError
from conjugacy.families.arrays import Array, quiet

FIRST_ORDER_ITERATIONS = 50_000


@dataclass(frozen=True)
class Settings:
    """What the caller chose. None leaves the choice to the solver."""

    method: str = "newton"
    tolerance: float | None = None
    max_iterations: int | None = None
    seed: np.random.Generator | int | None = None

    @property
    def exact_tolerance(self) -> float:
        return self.tolerance or 1e-9


@dataclass(frozen=True)
class DualPoint:
    """The dual at one λ."""

    natural: Array  # (k,)
    value: float  # inf outside the natural domain
    gradient: Array  # E t(x) - ψ: (k,)
    scores: Array = None  # λ · (t(x) - ψ) at each state of a table


type Dual = Callable[[Array], DualPoint]


@dataclass
class Trace:
    """A solver's course, with an entry for its start and one for each iteration.

    Attributes
    ----------
    method : str
    natural : list of arrays
        The value of λ.
    dual : list of float
        The value of log Z(λ) - λ · targets.
    error : list of float
        The largest difference between a moment and its target.
    seconds : list of float
        The time since the start.

    Examples
    --------
    >>> trace = cj.maxent(lambda x: x, 4.5, support=range(1, 7)).trace
    >>> trace.error[0], trace.error[-1] < 1e-8
    (1.0, True)
    """

    method: str
    natural: list[Array] = field(default_factory=list, repr=False)
    dual: list[float] = field(default_factory=list, repr=False)
    error: list[float] = field(default_factory=list, repr=False)  # the largest |E t(x) - ψ|
    seconds: list[float] = field(default_factory=list, repr=False)
    _started: float = field(default_factory=perf_counter, repr=False)

    def __len__(self) -> int:
        return len(self.error)

    @property
    def iterations(self) -> int:
        return len(self) - 1

    def first(self, iterations: int) -> "Trace":
        """The trace as it stood after so many iterations."""
        entries = (self.natural, self.dual, self.error, self.seconds)
        return Trace(self.method, *(values[: iterations + 1] for values in entries))  # type: ignore[arg-type]

    def record(self, point: DualPoint) -> None:
        """Add an entry for the point that the solver has reached."""
        self.natural.append(point.natural)
        self.dual.append(float(point.value))
        self.error.append(float(np.abs(point.gradient).max(initial=0)))
        self.seconds.append(perf_counter() - self._started)


class UnfinishedError(ConvergenceError):
    """A solver stopped short of the targets. `trace` shows how far it came."""

    def __init__(self, trace: Trace, advice: str) -> None:
        super().__init__(trace, advice)
        self.trace, self.advice = trace, advice

    def __str__(self) -> str:
        return (
            f'Method "{self.trace.method}" did not converge: after {self.trace.iterations:,} '
            f"iterations a moment is still off by {self.trace.error[-1]:.2g}. {self.advice}"
        )


@quiet
def standardized_error(gradient: Array, spreads: Array, rounding: Array) -> float:
    """The largest moment error beyond rounding, in standard deviations of its statistic."""
    excess = np.abs(gradient) - rounding
    return float(np.where(excess <= 0, 0.0, excess / spreads).max(initial=0))


@quiet
def line_search(dual: Dual, start: DualPoint, step: Array) -> tuple[DualPoint, float] | None:
    """The first point along a shrinking step that lowers the dual enough, and its share of it."""
    slope, length = float(start.gradient @ step), 1.0
    if not slope < 0:
        return None
    for _ in range(80):
        point = dual(start.natural + length * step)
        change = point.value - start.value
        if change <= 1e-4 * length * slope:
            return point, length
        # Near the minimum, values differ by less than their rounding, but slopes still tell.
        if change < 1e-11 * (1 + abs(start.value)) and point.gradient @ step <= -0.9 * slope:
            return point, length
        parabola = -slope * length / (2 * (change - slope * length))
        length *= float(np.clip(np.nan_to_num(parabola), 0.1, 0.5))
    return None


def steepest_descent(dual: Dual, point: DualPoint, spreads: Array) -> Iterator[DualPoint]:
    """Follow the gradient of the standardised statistics, by Barzilai and Borwein's lengths."""
    metric = 1 / np.square(np.where(spreads > 0, spreads, np.inf))
    length = 1.0
    yield point
    while found := line_search(dual, point, -length * metric * point.gradient):
        moved, turned = found[0].natural - point.natural, found[0].gradient - point.gradient
        bend = float(moved @ turned)
        length = bend / float(turned @ (metric * turned)) if bend > 0 else 2 * length
        point = found[0]
        yield point


def follow(
    iterates: Iterator[DualPoint], settings: Settings, spreads: Array, rounding: Array
) -> tuple[DualPoint, Trace]:
    """Run a first-order method until its moments are within the tolerance."""
    trace = Trace(settings.method)
    for point in iterates:
        trace.record(point)
        if standardized_error(point.gradient, spreads, rounding) <= settings.exact_tolerance:
            return point, trace
        if trace.iterations >= (settings.max_iterations or FIRST_ORDER_ITERATIONS):
            break
    raise UnfinishedError(trace, 'Raise `max_iterations` or `tolerance`, or use method="newton".')
