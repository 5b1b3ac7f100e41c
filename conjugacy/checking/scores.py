"""Scores: transforms of the draws that are standard normal where the draws are right."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from conjugacy.routes.runs import listed

if TYPE_CHECKING:
    from conjugacy.checking.draws import Draws

LIMIT = 8.0  # of a score; a CDF rounds to 1 just beyond it


@dataclass
class Scores:
    """`values` is (rows, points), where the points are the chains end to end.

    Rows of different `link`s of one chain rule are independent; those of one group only where it
    says so. Each row has one of `partners`, and is independent of every partner but its own. A law
    known from `reference` independent draws is that uncertain.
    """

    variable: str
    against: str
    labels: Sequence[str]
    values: np.ndarray
    link: str | None = None
    independent: bool = False
    partners: np.ndarray | None = None
    reference: float = np.inf

    def pooled(self) -> "Scores":
        """Of independent rows: their mean and their sum of squares, which show a shared fault."""
        count, squares = len(self.values), np.square(self.values).sum(0)
        spread = normal_scores(special.chdtr(count, squares))
        values = np.stack([self.values.sum(0) / np.sqrt(count), spread]).clip(-LIMIT, LIMIT)
        labels = [f"{self.variable} (pooled {what})" for what in ("level", "size")]
        return Scores(self.variable, self.against, labels, values)


@dataclass
class Exact:
    """A variable's exact marginal, flattened. `cdf(element, grid)` is for plots."""

    mean: np.ndarray
    sd: np.ndarray
    cdf: Callable[[int, np.ndarray], np.ndarray]
    kind: str = "exact"


@dataclass
class Findings:
    """What the comparisons leave for the tests and the report."""

    scores: list[Scores] = field(default_factory=list)
    exact: dict[str, Exact] = field(default_factory=dict)
    unchecked: dict[str, str] = field(default_factory=dict)
    impossible: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def ready(self, names: Collection[str], given: Collection[str], draws: "Draws") -> bool:
        """Whether all these have draws. If not, those of `names` that do are left unchecked."""
        if lacking := [name for name in [*names, *given] if name not in draws.values]:
            for name in [name for name in names if name in draws.values]:
                self.unchecked.setdefault(name, f"the comparison needs draws of {listed(lacking)}")
        return bool(names) and not lacking


def rows(values: np.ndarray) -> np.ndarray:
    """(..., points) as (elements, points)."""
    return values.reshape(np.prod(values.shape[:-1], dtype=int), values.shape[-1])


def normal_scores(uniform: np.ndarray) -> np.ndarray:
    return special.ndtri(uniform.clip(0, 1)).clip(-LIMIT, LIMIT)


def between(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scores of draws at which the CDF jumps from `low` to `high`."""
    return normal_scores(low + (high - low) * rng.random(np.shape(low)))


def choice_scores(weights: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of the index `chosen` (...), where its probabilities are proportional to weights (k, ...)."""
    cumulative = weights.cumsum(0)
    high, own = (np.take_along_axis(a, chosen[None], 0)[0] for a in (cumulative, weights))
    scores = between((high - own) / cumulative[-1], high / cumulative[-1], rng)
    return np.where(own > 0, scores, np.where(high > 0, LIMIT, -LIMIT))


def rank_scores(
    values: np.ndarray,
    reference: np.ndarray,
    rng: np.random.Generator,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Of each row of values (k, n) in the same row of a reference sample (k, m).

    The draw takes a place of its own among the reference, so ranks are uniform for any m.
    """
    count = reference.shape[1]
    low, high = np.empty((2, *values.shape))
    cumulative = np.arange(count + 1.0)
    for row, (own, others) in enumerate(zip(values, reference, strict=True)):
        if weights is not None:
            cumulative[1:] = count * weights[np.argsort(others)].cumsum()
        ordered, order = np.sort(others), np.argsort(own)  # sorted look-ups are much quicker
        low[row, order] = cumulative[np.searchsorted(ordered, own[order], "left")]
        high[row, order] = cumulative[np.searchsorted(ordered, own[order], "right")]
    return between(low / (count + 1), (high + 1) / (count + 1), rng)


def simulated_scores(
    values: np.ndarray, simulate: Callable[[], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Of each value's rank among fresh draws from its own law, which may differ at each point."""
    repeats = int(np.clip(2e7 // max(values.size, 1), 7, 63))
    below, level = np.zeros((2, *values.shape), np.int16)
    for _ in range(repeats):
        other = simulate()
        below += other < values
        level += other <= values
    return between(below / (repeats + 1), (level + 1) / (repeats + 1), rng)
