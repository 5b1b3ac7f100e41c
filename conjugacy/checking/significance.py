"""Test that scores are standard normal, allowing for autocorrelation and for the number of tests.

Each test compares the mean of a function of the scores with its known expectation. The chance of
any false alarm is split evenly between the kinds of test, and within a kind by Bonferroni's rule.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, special

from conjugacy.checking.scores import Scores

FALSE_ALARMS = 0.005  # half of the 1% promised, as standard errors are themselves estimates
KINDS = ("mean", "spread", "distribution", "tails", "correlation")
LEVELS = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)  # at which the whole distribution is compared
POWER = 0.9  # with which a bias counts as detectable
BATCHES = 512  # over all chains; autocovariances are those of batch means
MAX_CORRELATED = 1500  # rows whose every pair is screened
CLOSER_LOOKS = 32  # pairs, of those screened
CHUNK_VALUES = 250_000
COLUMNS = ["variable", "against", "test", "element", "error", "mcse", "z", "comparisons"]


class Average(NamedTuple):
    """Of each row of a series. `time` is the integrated autocorrelation time."""

    mean: np.ndarray
    variance: np.ndarray
    time: np.ndarray
    degrees: np.ndarray  # of freedom, in the estimate of `time`


def average(series: np.ndarray, chains: int) -> Average:
    """Geyer's initial monotone sequence for (rows, points), about the mean of all chains.

    ArviZ takes one series at a time, which is too slow for some ten series an element.
    """
    length = series.shape[1] // chains
    width = max(1, length // max(BATCHES // chains, 16))
    count = length // width
    mean = series.mean(1)
    variance = np.maximum(np.vecdot(series, series) / series.shape[1] - mean**2, 0)
    kept = series.reshape(len(series), chains, length)[..., : count * width]
    batches = kept.reshape(len(series), chains, count, width) @ np.full(width, 1 / width)
    spectrum = fft.rfft(batches - batches.mean((1, 2), keepdims=True), 2 * count)
    power = (spectrum.real**2 + spectrum.imag**2).sum(1)
    covariance = fft.irfft(power)[:, : count + count % 2] / (chains * count)
    pairs = np.minimum.accumulate(covariance[:, ::2] + covariance[:, 1::2], axis=1).clip(0)
    degrees = np.maximum(chains * count / np.maximum(4 * (pairs > 0).sum(1) - 1, 1) - 1, 1)
    # Centring takes one degree of freedom from the sum.
    total = width * (2 * pairs.sum(1) - covariance[:, 0]) * (1 + 1 / degrees)
    time = np.divide(total, variance, out=np.ones(len(series)), where=variance > 1e-12)
    return Average(mean, variance, time.clip(1, series.shape[1]), degrees)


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


def _elementwise(scores: Scores, chains: int, least_time: float) -> dict[str, ScoreTest]:
    """By kind, with arrays (tests of that kind, rows)."""
    pieces: dict[str, list[np.ndarray]] = {kind: [] for kind in KINDS[:3]}
    sizes = scores.values.shape[1], scores.reference
    parts = min(len(scores.values), -(-scores.values.size // CHUNK_VALUES))
    for values in np.array_split(scores.values, parts):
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
    partnered = [g for g in groups if g.partners is not None]
    for chosen in filter(None, [linked, partnered]):
        most = max(MAX_CORRELATED // len(chosen), 1)
        left = np.concatenate([g.values[:most] for g in chosen])
        labels = [label for g in chosen for label in g.labels[:most]]
        owner = np.repeat(np.arange(len(chosen)), [min(len(g.values), most) for g in chosen])
        if chosen is partnered:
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
    """`table` has the worst element for each variable, law and kind of test."""

    table: pd.DataFrame
    detectable: dict[str, float]  # the smallest shift seen with probability POWER, in sds


def run_tests(groups: Sequence[Scores], chains: int, least_times: Mapping[str, float]) -> Tests:
    """`least_times` has a floor on the autocorrelation time for variables that mix badly."""
    groups = [group for group in groups if group.values.size]
    pooled = [g.pooled() for g in groups if g.independent and len(g.values) > 3]
    records, means = [], []

    def record(group: Scores, kind: str, label: str, outcome: ScoreTest, count: int) -> None:
        error, mcse, p_value = map(float, outcome[:3])
        row = (group.variable, group.against, kind, label, error, mcse, error / mcse, count)
        records.append((*row, p_value))

    for position, group in enumerate([*groups, *pooled]):
        results = _elementwise(group, chains, least_times.get(group.variable, 1.0))
        for kind, outcome in results.items():
            # Where p-values underflow, the larger error is the worse.
            order = np.lexsort([-np.abs(outcome.error).ravel(), outcome.p_value.ravel()])
            at = np.unravel_index(order[0], outcome.error.shape)
            worst = ScoreTest(*(field[at] for field in np.broadcast_arrays(*outcome)))
            record(group, kind, group.labels[at[1]], worst, outcome.error.size)
        if position < len(groups):
            means.append((group.variable, results["mean"]))
    for group, pair, outcome, count in _correlations(groups, chains, least_times):
        record(group, "correlation", pair, outcome, count)

    table = pd.DataFrame(records, columns=[*COLUMNS, "p_value"])
    totals = table.groupby("test")["comparisons"].sum() * len(KINDS)
    table["p_value"] = np.minimum(table["p_value"] * table["test"].map(totals), 1.0)
    table["passed"] = table["p_value"] >= FALSE_ALARMS
    detectable: dict[str, float] = {}
    for variable, outcome in means:
        critical = -special.stdtrit(outcome.degrees, FALSE_ALARMS / totals["mean"] / 2)
        bias = float(((critical + special.ndtri(POWER)) * outcome.mcse).max())
        detectable[variable] = min(bias, detectable.get(variable, np.inf))
    return Tests(table, detectable)
