"""Convergence diagnostics, beside the exact moments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from conjugacy.checking.draws import MIN_LENGTH, Draws, group_of, rows
from conjugacy.checking.scores import Exact
from conjugacy.numerics.diagnostics import rhat_and_ess

COLUMNS = ["variable", "exact_mean", "mean", "exact_sd", "sd", "ess", "r_hat"]


def summarise(draws: Draws, exact: Mapping[str, Exact]) -> pd.DataFrame:
    """A table with a row for each element. What is not known is NaN."""
    tables = []
    for name, values in draws.values.items():
        flat = rows(values)
        table = pd.DataFrame(np.nan, draws.labels[name], COLUMNS).assign(variable=name)
        table["mean"], table["sd"] = flat.mean(1), flat.std(1)
        if name in exact:
            table["exact_mean"], table["exact_sd"] = exact[name].mean, exact[name].sd
        moving = np.flatnonzero(np.ptp(flat, axis=1) > 0)
        ess, r_hat = np.full((2, len(flat)), np.nan)
        if len(moving) and draws.length >= MIN_LENGTH:
            series = flat[moving].T.reshape(draws.chains, draws.length, -1)
            r_hat[moving], ess[moving] = rhat_and_ess(series)
        tables.append(table.assign(ess=ess, r_hat=r_hat if draws.chains > 1 else np.nan))
    return pd.concat(tables) if tables else pd.DataFrame(columns=COLUMNS)


def count_divergences(idata: Any) -> int | None:
    """The number of divergent draws, or None if the sampler records none."""
    stats = group_of(idata, "sample_stats")
    return int(stats["diverging"].sum()) if stats is not None and "diverging" in stats else None
