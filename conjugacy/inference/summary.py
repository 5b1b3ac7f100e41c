"""Marginal laws as a table: whole for a DataFrame, and their first elements for printing."""

from collections.abc import Mapping
from itertools import islice
from math import prod

import numpy as np
import pandas as pd

from conjugacy.families import Law
from conjugacy.families.laws.derived import take
from conjugacy.routes.trees import Labels

SHOWN_ELEMENTS = 10  # of each variable
SHOWN_VARIABLES = 30
SHOWN_MASS = 0.94


def _columns(law: Law, prob: float) -> dict[str, np.ndarray]:
    try:
        lower, upper = law.interval(prob)
    except NotImplementedError:  # the elements have no named law
        lower = upper = np.full(law.shape, np.nan)
    ends = {f"{50 * (1 - prob):.4g}%": lower, f"{50 * (1 + prob):.4g}%": upper}
    return {k: np.ravel(v) for k, v in {"mean": law.mean(), "sd": law.std(), **ends}.items()}


def summary_frame(laws: Mapping[str, Law], labels: Labels, prob: float) -> pd.DataFrame:
    tables = [
        pd.DataFrame(_columns(law, prob), labels.elements(name, law.shape))
        for name, law in laws.items()
    ]
    return pd.concat(tables) if tables else pd.DataFrame()


def _label(labels: Labels, name: str, shape: tuple[int, ...], position: int) -> str:
    dims, inside = [*labels.dims.get(name, ()), *[""] * len(shape)], []
    for dim, length, at in zip(dims, shape, np.unravel_index(position, shape), strict=False):
        coords = labels.coords.get(dim, ())
        inside.append(str(coords[at] if len(coords) == length else at))
    return f"{name}[{', '.join(inside)}]" if shape else name


def formatted_numbers(mean: float, sd: float, *ends: float) -> list[str]:
    """With enough digits to show the spread, however far from 0 it is."""
    far = abs(mean) / sd if 0 < sd < np.inf and np.isfinite(mean) else 1
    digits = 4 + int(np.clip(np.log10(max(far, 1)), 0, 11))
    return [
        f"{mean:.{digits}g}",
        f"{sd:.4g}",
        *("" if np.isnan(e) else f"{e:.{digits}g}" for e in ends),
    ]


def printed_table(laws: Mapping[str, Law], labels: Labels) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. Only the elements that are shown are computed."""
    header, rows = ["variable", "law"], []
    for name in islice(laws, SHOWN_VARIABLES):
        law = laws[name]
        size, event = prod(law.shape), max(prod(law.event_shape), 1)
        shown = min(size, SHOWN_ELEMENTS)
        head = take(law, np.arange(-(-shown // event))) if law.batch_shape else law
        columns = _columns(head, SHOWN_MASS)
        header[2:] = columns
        for position in range(shown):
            text = repr(head[position // event] if law.batch_shape else law)
            text = text if len(text) <= 70 else f"{text[:66]}...)"
            numbers = formatted_numbers(*(column[position] for column in columns.values()))
            label = _label(labels, name, law.shape, position)
            rows.append([label, "" if position % event else text, *numbers])
        if size > shown:
            rows.append([f"... {size - shown:,} more", *[""] * 5])
    if len(laws) > SHOWN_VARIABLES:
        rows.append([f"... {len(laws) - SHOWN_VARIABLES:,} more variables", *[""] * 5])
    return header, rows
