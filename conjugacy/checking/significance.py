"""Test that scores are standard normal, allowing for autocorrelation and for the number of tests.

Each test compares the mean of a function of the scores with its known expectation. The chance of
any false alarm is split evenly between the kinds of test, and within a kind by Bonferroni's rule.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from conjugacy.checking.averages import Average, average
from conjugacy.checking.scores import Gap, Identities, Scores

FALSE_ALARMS = 0.005  # half of the 1% promised, as standard errors are themselves estimates
KINDS = ("mean", "spread", "distribution", "tails", "correlation")
LEVELS = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)  # at which the whole distribution is compared
POWER = 0.9  # with which a bias counts as detectable
MAX_CORRELATED = 1500  # rows whose every pair is screened
CLOSER_LOOKS = 32  # pairs, of those screened
PRESENT = (0, 3, 15)  # numbers of draws in a tail at which its mass is compared
EDGE = 0.05  # the share of the draws whose clustering sets a tail's autocorrelation time
NOTABLE_MASS = 0.005
CHUNK_VALUES = 250_000
COLUMNS = ["variable", "against", "test", "element", "error", "mcse", "z", "comparisons"]


class ScoreTest(NamedTuple):
    error: np.ndarray
    mcse: np.ndarray
    p_value: np.ndarray
    degrees: np.ndarray


def _judge(
    found: Average,
    expected: float,
    variance: float,
    least_time: np.ndarray | float,
    count: int,
    reference: float = np.inf,
) -> ScoreTest:
    # The larger variance tames skewed series, whose means have a heavier tail than a normal's.
    own = np.maximum(found.variance, variance)
    share = np.maximum(found.time, least_time) / count
    error, mcse = found.mean - expected, np.sqrt(own * share + variance / reference)
    p_value = 2 * special.stdtr(found.degrees, -np.abs(error) / mcse)
    return ScoreTest(error, mcse, p_value, found.degrees)


def _features(values: np.ndarray) -> Iterator[tuple[str, np.ndarray, float, float]]:
    """Each test but the mean's: its kind, its series, and that series' mean and variance."""
    yield "spread", np.abs(values) * np.sqrt(np.pi / 2), 1.0, np.pi / 2 - 1
    for level in LEVELS:
        below = (values < special.ndtri(level)).astype(float)
        yield "distribution", below, level, level * (1 - level)


def _chunks(scores: Scores) -> int:
    return min(len(scores.values), -(-scores.values.size // CHUNK_VALUES))


def _elementwise(scores: Scores, chains: int, least_time: float) -> dict[str, ScoreTest]:
    """Test that each row is standard normal. A kind's arrays are (tests of that kind, rows)."""
    pieces: dict[str, list[np.ndarray]] = {kind: [] for kind in KINDS[:3]}
    sizes = scores.values.shape[1], scores.reference
    for values in np.array_split(scores.values, _chunks(scores)):
        values = np.ascontiguousarray(values)
        centre = average(values, chains)
        found: dict[str, list[ScoreTest]] = {kind: [] for kind in pieces}
        found["mean"].append(_judge(centre, 0, 1, least_time, *sizes))
        # A slow chain may never cross a level, and that series would then look precise.
        floor = np.maximum(centre.time / 2, least_time)
        for kind, series, expected, variance in _features(values):
            own = average(series, chains)
            own = own._replace(degrees=np.minimum(own.degrees, 2 * centre.degrees))
            found[kind].append(_judge(own, expected, variance, floor, *sizes))
        for kind, outcomes in found.items():
            pieces[kind].append(np.stack(outcomes, axis=1))
    results = {kind: ScoreTest(*np.concatenate(parts, -1)) for kind, parts in pieces.items()}
    # The union bound over draws holds whatever their autocorrelation.
    extreme = np.take_along_axis(scores.values, np.abs(scores.values).argmax(1)[:, None], 1).T
    chance = 2 * scores.values.shape[1] * special.ndtr(-np.abs(extreme))
    if np.isinf(scores.reference):
        results["tails"] = ScoreTest(extreme, np.ones_like(extreme), chance, np.full(1, np.inf))
    return results


def _identities(group: Identities, chains: int, least_time: float) -> dict[str, ScoreTest]:
    """Test that each row has a mean of zero. The arrays are (1, rows).

    A skewed row's mean rests on rare, large terms. If the draws hold too few of them, the mean is
    off and the variance is too small. So the variance is raised to what it would be with the
    missing terms, which is never less than the error itself.
    """
    outcomes = []
    for values in np.array_split(group.values, _chunks(group)):
        found = average(values := np.ascontiguousarray(values), chains)
        centred = values - found.mean[:, None]
        skew = np.vecdot(centred * centred, centred) / values.shape[1] / (found.variance + 1e-12)
        missing = 2 * found.time * np.maximum(-found.mean * skew, 0)
        variance = np.maximum(found.variance + missing, np.abs(found.mean))
        own = found._replace(variance=variance)
        outcomes.append(np.stack(_judge(own, 0, 1e-6, least_time, values.shape[1])))
    return {group.kind: ScoreTest(*np.concatenate(outcomes, -1)[:, None])}


def _gaps(scores: Scores) -> Iterator[Gap]:
    """For each end of the scores, the row whose tail is emptiest, at each number in PRESENT."""
    count = scores.values.shape[1]
    places = [k for k in PRESENT if k < EDGE * count]
    for side in (-1, 1):
        ends = np.partition(-side * scores.values, places, axis=1)
        for present in places:
            row = int(ends[:, present].argmax())
            what = scores.variable, scores.against, scores.labels[row], side, scores.values[row]
            expected = count * special.ndtr(ends[row, present])
            yield Gap(*what, expected, present, reference=scores.reference)


def _gap_test(gap: Gap, chains: int, least_time: float) -> tuple[ScoreTest, float]:
    """Test a count of draws in a tail as a Poisson count of visits, each of several draws.

    A visit is taken to last a whole autocorrelation time, which is cautious. The second result is
    the p-value for visits half as long, which is about what a chain that mixes well has.
    """
    count = len(gap.values)
    ranks = (-gap.side * gap.values).argsort().argsort() / count
    found = average(np.stack([ranks, ranks < EDGE]), chains)
    time = max(found.time.max(), least_time)
    times = np.array([time, max(time / 2, 1)]) + 4 * count / gap.reference
    chances = special.gammaincc(1 + gap.present / times, gap.efficiency * gap.expected / times)
    missing, error = np.array(gap.expected - gap.present), np.sqrt(max(gap.expected, 1) * times[0])
    return ScoreTest(missing / count, error / count, chances[0], found.degrees[0]), chances[1]


def _strongest_pairs(
    left: np.ndarray, right: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    strength = np.where(allowed, np.abs(left @ right.T), -1).ravel()
    count = min(CLOSER_LOOKS, int(allowed.sum()))
    row, column = np.divmod(np.argpartition(-strength, count - 1)[:count], len(right))
    return row, column


def _correlations(
    groups: Sequence[Scores], chains: int, least_times: Mapping[str, float]
) -> Iterator[tuple[Scores, str, ScoreTest, int]]:
    """For each set of pairs: a group, the worst pair, its outcome, and the number of pairs."""
    linked = [g for g in groups if g.link is not None]
    partnered: dict[str, list[Scores]] = {}
    for group in [g for g in groups if g.partners is not None]:
        partnered.setdefault(group.against, []).append(group)
    for chosen in filter(None, [linked, *partnered.values()]):
        most = max(MAX_CORRELATED // len(chosen), 1)
        left = np.concatenate([g.values[:most] for g in chosen])
        labels = [label for g in chosen for label in g.labels[:most]]
        owner = np.repeat(np.arange(len(chosen)), [min(len(g.values), most) for g in chosen])
        if chosen is not linked:
            right = np.concatenate([g.partners[:most] for g in chosen])  # type: ignore[index]
            allowed = ~np.eye(len(left), dtype=bool)
        else:
            link = np.unique([str(g.link) for g in chosen], return_inverse=True)[1][owner]
            independent = np.array([g.independent for g in chosen])[owner]
            right, allowed = left, np.triu((link[:, None] != link) | independent, 1)
        if not allowed.any():
            continue
        row, column = _strongest_pairs(left, right, allowed)
        # Centred, so that a fault in two means is not also reported as one in their correlation.
        first, second = (a - a.mean(1, keepdims=True) for a in (left[row], right[column]))
        floor = np.array([least_times.get(g.variable, 1.0) for g in chosen])[owner]
        floor = np.minimum(floor[row], floor[column])
        outcome = _judge(average(first * second, chains), 0, 1, floor, left.shape[1])
        worst = int(outcome.p_value.argmin())
        pair = f"{labels[row[worst]]} with {labels[column[worst]]}"
        one = ScoreTest(*(field[worst] for field in outcome))
        yield chosen[owner[column[worst]]], pair, one, int(allowed.sum())


@dataclass(frozen=True)
class Tests:
    """`table` has the worst element for each variable, law and kind of test.

    `detectable` has each variable's smallest shift that is seen with probability POWER, in standard
    deviations. `thin_tails` describes the tails that look unvisited, though too weakly to fail.
    """

    table: pd.DataFrame
    detectable: dict[str, float]
    thin_tails: list[str]


def run_tests(
    groups: Sequence[Scores],
    chains: int,
    least_times: Mapping[str, float],
    gaps: Sequence[Gap] = (),
) -> Tests:
    """Judge all the evidence together.

    `least_times` has a floor on the autocorrelation time for each variable that mixes badly.
    """
    groups = [group for group in groups if group.values.size]
    pooled = [g.pooled() for g in groups if g.independent and len(g.values) > 3]
    records, means = [], []

    def record(group: Scores | Gap, kind: str, label: str, outcome: ScoreTest, count: int) -> None:
        error, mcse, p_value = map(float, outcome[:3])
        row = (group.variable, group.against, kind, label, error, mcse, error / mcse, count)
        records.append((*row, p_value))

    for group in [*groups, *pooled]:
        least_time = least_times.get(group.variable, 1.0)
        if isinstance(group, Identities):
            results = _identities(group, chains, least_time)
        else:
            results = _elementwise(group, chains, least_time)
        for kind, outcome in results.items():
            # Where p-values underflow, the larger error is the worse.
            order = np.lexsort([-np.abs(outcome.error).ravel(), outcome.p_value.ravel()])
            at = np.unravel_index(order[0], outcome.error.shape)
            worst = ScoreTest(*(field[at] for field in np.broadcast_arrays(*outcome)))
            record(group, kind, group.labels[at[1]], worst, outcome.error.size)
        if "mean" in results and not group.summed:
            means.append((group.variable, results["mean"]))
    for group, pair, outcome, count in _correlations(groups, chains, least_times):
        record(group, "correlation", pair, outcome, count)
    ends = [(gap, 1) for gap in gaps]
    ends += [(gap, len(g.values)) for g in groups if type(g) is Scores for gap in _gaps(g)]
    thin: dict[str, str] = {}
    compared = sum(count for _, count in ends)
    for gap, count in ends:
        outcome, hopeful = _gap_test(gap, chains, least_times.get(gap.variable, 1.0))
        end, mass = "lowest" if gap.side < 0 else "highest", gap.expected / len(gap.values)
        tail = (
            f"the {end} {100 * mass:.2g}% of {gap.label}, which {gap.present or 'no'} draws enter"
        )
        record(gap, "tails", tail, outcome, count)
        if hopeful * compared < FALSE_ALARMS and mass > NOTABLE_MASS:
            thin.setdefault(gap.variable, tail)

    table = pd.DataFrame(records, columns=[*COLUMNS, "p_value"])
    totals = table.groupby("test")["comparisons"].sum() * len(KINDS)
    table["p_value"] = np.minimum(table["p_value"] * table["test"].map(totals), 1.0)
    table["passed"] = table["p_value"] >= FALSE_ALARMS
    keys = ["variable", "against", "test"]
    table["comparisons"] = table.groupby(keys)["comparisons"].transform("sum")
    ranked = table.assign(size=-table["z"].abs()).sort_values(["p_value", "size"])
    table = table.loc[ranked.drop_duplicates(keys).index.sort_values()].reset_index(drop=True)
    detectable: dict[str, float] = {}
    for variable, outcome in means:
        critical = -special.stdtrit(outcome.degrees, FALSE_ALARMS / totals["mean"] / 2)
        bias = float(((critical + special.ndtri(POWER)) * outcome.mcse).max())
        detectable[variable] = min(bias, detectable.get(variable, np.inf))
    failed = set(table["variable"][~table["passed"]])
    return Tests(table, detectable, [tail for name, tail in thin.items() if name not in failed])
