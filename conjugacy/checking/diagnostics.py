"""ArviZ's convergence diagnostics, beside the exact moments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from conjugacy.checking.averages import average
from conjugacy.checking.draws import MIN_LENGTH, Draws, group_of, rows
from conjugacy.checking.identities import standardised
from conjugacy.checking.scores import Exact

MAX_DIAGNOSED = 200  # elements of one variable; each costs milliseconds
COLUMNS = ["variable", "exact_mean", "mean", "exact_sd", "sd", "ess", "r_hat"]


def _slowest(values: np.ndarray, chains: int) -> np.ndarray:
    """The rows whose level or whose spread mixes worst, by a quick estimate."""
    spread = np.abs(level := np.tanh(standardised(values)[0] / 2))
    times = np.maximum(average(level, chains).time, average(spread, chains).time)
    return np.argsort(-times)[:MAX_DIAGNOSED]


def summarise(draws: Draws, exact: Mapping[str, Exact]) -> pd.DataFrame:
    """A table with a row for each element. What is not known is NaN."""
    from arviz_stats.base import array_stats

    tables = []
    for name, values in draws.values.items():
        flat = rows(values)
        table = pd.DataFrame(np.nan, draws.labels[name], COLUMNS).assign(variable=name)
        table["mean"], table["sd"] = flat.mean(1), flat.std(1)
        if name in exact:
            table["exact_mean"], table["exact_sd"] = exact[name].mean, exact[name].sd
        moving = np.flatnonzero(np.ptp(flat, axis=1) > 0)
        chosen = moving
        if len(moving) > MAX_DIAGNOSED and draws.length >= MIN_LENGTH:
            chosen = moving[_slowest(flat[moving], draws.chains)]
        ess, r_hat = np.full((2, len(flat)), np.nan)
        if len(chosen) and draws.length >= MIN_LENGTH:
            series = flat[chosen].reshape(-1, draws.chains, draws.length)
            ess[chosen] = array_stats.ess(series)
            if draws.chains > 1:
                r_hat[chosen] = array_stats.rhat(series)
        tables.append(table.assign(ess=ess, r_hat=r_hat))
    return pd.concat(tables) if tables else pd.DataFrame(columns=COLUMNS)


def count_divergences(idata: Any) -> int | None:
    """The number of divergent draws, or None if the sampler records none."""
    stats = group_of(idata, "sample_stats")
    return int(stats["diverging"].sum()) if stats is not None and "diverging" in stats else None
