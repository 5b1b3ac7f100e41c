"""Scores: transforms of the draws that are standard normal where the draws are right."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from conjugacy.checking.draws import Draws
from conjugacy.routes.runs import listed

LIMIT = 8.0  # of a score; a CDF rounds to 1 just beyond it


@dataclass
class Scores:
    """Scores of one variable `against` one law, as (rows, points) with the chains end to end.

    The other fields say which rows are independent, so that their correlations can be tested.
    Rows of different `link`s of one chain rule always are. Those of one group are if it is
    `independent`. Row i is independent of every row of `partners` but row i. If the law is known
    only from a sample, `reference` is the number of independent draws that the sample is worth.
    """

    variable: str
    against: str
    labels: Sequence[str]
    values: np.ndarray
    link: str | None = None
    independent: bool = False
    partners: np.ndarray | None = None
    reference: float = np.inf
    summed: bool = False  # whether the rows are sums over a variable's elements

    def pooled(self) -> "Scores":
        """Score the mean and the sum of squares of independent rows, to show a shared fault."""
        count, squares = len(self.values), np.square(self.values).sum(0)
        spread = normal_scores(special.chdtr(count, squares))
        values = np.stack([self.values.sum(0) / np.sqrt(count), spread]).clip(-LIMIT, LIMIT)
        labels = [f"{self.variable} (pooled {what})" for what in ("level", "size")]
        return Scores(self.variable, self.against, labels, values, summed=True)


@dataclass
class Identities(Scores):
    """Rows that have a mean of zero for right draws, with a law that is otherwise unknown.

    They are scaled to a variance of about 1 at most. `kind` names the fault that they show.
    """

    kind: str = "mean"


@dataclass(frozen=True)
class Gap:
    """One end of one element's draws, and how many draws belong beyond it.

    `side` is -1 or 1, and `values` has the draws. Only `present` of them lie where `expected`
    should. If `expected` is a noisy estimate, it counts for `efficiency` times its size.
    """

    variable: str
    against: str
    label: str
    side: int
    values: np.ndarray
    expected: float
    present: int = 0
    efficiency: float = 1.0
    reference: float = np.inf


@dataclass
class Exact:
    """A variable's exact marginal, flattened. `cdf(element, grid)` is for plots."""

    mean: np.ndarray
    sd: np.ndarray
    cdf: Callable[[int, np.ndarray], np.ndarray]
    kind: str = "exact"


@dataclass
class Findings:
    """What the comparisons leave for the tests and the report.

    `unchecked` and `impossible` give a reason for each variable in them. `nearby` has the
    variables whose evidence sees only the neighbourhood of the draws. Of those, some have had their
    tails `probed`, and some have been `searched` for other modes.
    """

    scores: list[Scores] = field(default_factory=list)
    exact: dict[str, Exact] = field(default_factory=dict)
    unchecked: dict[str, str] = field(default_factory=dict)
    impossible: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # each stands in the way of a pass
    gaps: list[Gap] = field(default_factory=list)
    recomputed: list[str] = field(default_factory=list)  # Deterministics
    nearby: list[str] = field(default_factory=list)
    probed: set[str] = field(default_factory=set)
    searched: set[str] = field(default_factory=set)
    searched_jointly: bool = False  # whether one search moved all of them at once
    explored: bool = False  # whether a mixture's own search leaves nothing to look for

    def ready(self, names: Collection[str], given: Collection[str], draws: Draws) -> bool:
        """Whether all these have draws. If not, those of `names` that do are left unchecked."""
        if lacking := [name for name in [*names, *given] if name not in draws.values]:
            for name in [name for name in names if name in draws.values]:
                self.unchecked.setdefault(name, f"the comparison needs draws of {listed(lacking)}")
        return bool(names) and not lacking


def normal_scores(uniform: np.ndarray) -> np.ndarray:
    return special.ndtri(uniform.clip(0, 1)).clip(-LIMIT, LIMIT)


def between(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Score draws at which the CDF jumps from `low` to `high`."""
    return normal_scores(low + (high - low) * rng.random(np.shape(low)))


def choice_scores(weights: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Score indices (...) that were `chosen` with probabilities proportional to (k, ...)."""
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
    """Score each row of values (k, n) by its ranks in the same row of a reference sample (k, m).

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
    """Score each value by its rank among fresh draws from its law, which may differ by point."""
    repeats = int(np.clip(2e7 // max(values.size, 1), 7, 63))
    below, level = np.zeros((2, *values.shape), np.int16)
    for _ in range(repeats):
        other = simulate()
        below += other < values
        level += other <= values
    return between(below / (repeats + 1), (level + 1) / (repeats + 1), rng)
