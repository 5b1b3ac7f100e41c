"""Marginals as a table: whole for a DataFrame, and their first elements for printing."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from conjugacy.errors import InvalidInputError
from conjugacy.families import Law
from conjugacy.families.laws.derived import take
from conjugacy.routes.trees import Labels

SHOWN_ELEMENTS = 10  # of each variable
SHOWN_VARIABLES = 30
SHOWN_MASS = 0.94


@dataclass(frozen=True)
class Drawn:
    """Independent draws (count, *shape), which stand in for a marginal that has no named law."""

    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    def mean(self) -> np.ndarray:
        return self.values.mean(0)

    def std(self) -> np.ndarray:
        return self.values.std(0, ddof=1)

    def ppf(self, q: float) -> np.ndarray:
        return np.quantile(self.values.astype(float), q, axis=0, method="inverted_cdf")

    def interval(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        return self.ppf((1 - prob) / 2), self.ppf((1 + prob) / 2)

    def hdi(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        from arviz_stats.base import array_stats

        ends = array_stats.hdi(self.values.astype(float), prob, axis=0)
        return ends[..., 0], ends[..., 1]


type Marginal = Law | Drawn


def has_quantiles(law: Marginal) -> bool:
    """False for a law such as the Wishart, some of whose elements have no named law."""
    head, _ = _head(law, min(prod(law.shape), SHOWN_ELEMENTS))
    return not np.isnan(_columns(head, 0.5)["25%"]).any()


def _columns(law: Marginal, prob: float, kind: str = "eti") -> dict[str, np.ndarray]:
    try:
        lower, upper = law.interval(prob) if kind == "eti" else law.hdi(prob)
    except NotImplementedError:  # the elements have no named law
        lower = upper = np.full(law.shape, np.nan)
    names = [f"{50 * (1 - prob):.4g}%", f"{50 * (1 + prob):.4g}%"]
    if kind == "hdi":
        names = [f"hdi{100 * prob:.4g}_lb", f"hdi{100 * prob:.4g}_ub"]
    columns = {"mean": law.mean(), "sd": law.std(), names[0]: lower, names[1]: upper}
    return {name: np.ravel(values) for name, values in columns.items()}


def summary_frame(
    marginals: Mapping[str, Marginal], labels: Labels, prob: float, kind: str
) -> pd.DataFrame:
    """A row for each element. If any row is from draws, `mcse` has the error of each mean."""
    if kind not in ("eti", "hdi"):
        raise InvalidInputError(f"kind must be 'eti' or 'hdi', not {kind!r}.")
    if not 0 <= prob <= 1:
        raise InvalidInputError(f"An interval's mass must be between 0 and 1, not {prob}.")
    tables = []
    for name, law in marginals.items():
        table = pd.DataFrame(_columns(law, prob, kind), labels.elements(name, law.shape))
        if any(isinstance(each, Drawn) for each in marginals.values()):
            table["mcse"] = table["sd"] / len(law.values) ** 0.5 if isinstance(law, Drawn) else 0.0
        tables.append(table)
    return pd.concat(tables) if tables else pd.DataFrame()


def formatted_numbers(mean: float, sd: float, *ends: float) -> list[str]:
    """Format with enough digits to show the spread, however far from 0 the mean is."""
    far = abs(mean) / sd if 0 < sd < np.inf and np.isfinite(mean) else 1
    digits = 4 + int(np.clip(np.log10(max(far, 1)), 0, 11))
    return [
        f"{mean:.{digits}g}",
        f"{sd:.4g}",
        *("" if np.isnan(e) else f"{e:.{digits}g}" for e in ends),
    ]


def _head(law: Marginal, count: int) -> tuple[Marginal, list[str]]:
    """The marginal of at least the first `count` elements, and what to call each of those."""
    if isinstance(law, Drawn):
        values = law.values.reshape(len(law.values), -1)[:, :count]
        return Drawn(values), [f"no named law; from {len(values):,} draws"] * count
    event = max(prod(law.event_shape), 1)
    head = take(law, np.arange(-(-count // event))) if law.batch_shape else law
    texts = (
        "" if position % event else repr(head[position // event] if law.batch_shape else law)
        for position in range(count)
    )
    return head, [text if len(text) <= 70 else f"{text[:66]}...)" for text in texts]


def printed_table(
    marginals: Mapping[str, Marginal], labels: Labels, total: int
) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, for some of `total` variables. Only what is shown is computed."""
    header, rows = ["variable", "law"], []
    for name, law in marginals.items():
        size = prod(law.shape)
        head, texts = _head(law, min(size, SHOWN_ELEMENTS))
        columns = _columns(head, SHOWN_MASS)
        header[2:] = columns
        names = labels.elements(name, law.shape, range(len(texts)))
        for position, cells in enumerate(zip(names, texts, strict=True)):
            rows.append([*cells, *formatted_numbers(*(c[position] for c in columns.values()))])
        if size > len(texts):
            rows.append([f"... {size - len(texts):,} more", *[""] * 5])
    if total > len(marginals):
        rows.append([f"... {total - len(marginals):,} more variables", *[""] * 5])
    return header, rows
