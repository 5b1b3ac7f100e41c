"""Choose the columns of a script that takes any number of them."""

import warnings
from collections.abc import Collection, Sequence

import pandas as pd
from pandas.api.types import is_numeric_dtype


def numeric_columns(
    data: pd.DataFrame, chosen: str | Sequence[str] | None, setting: str, but: Collection[str] = ()
) -> list[str]:
    """Return the `chosen` headers, or else those of every column of numbers but some.

    A column with a stray word among its numbers is kept, so that reading it names that cell.
    """
    if chosen is not None:
        return (
            [name.strip() for name in chosen.split(",")] if isinstance(chosen, str) else [*chosen]
        )
    names: list[str] = []
    words: list[str] = []
    for name, column in data.items():
        if name not in but:
            cells = pd.Series(column).dropna().astype(str).head(1000)
            figures = cells.str.fullmatch(r"(?i)\W*\d[\d\W]*(e[-+]?\d+)?|yes|no|true|false")
            dates = cells.str.match(r"\d+[-/.]\d+[-/.]\d+|\d+:\d+")
            numeric = is_numeric_dtype(column) or (figures & ~dates).mean() >= 0.5
            (names if numeric else words).append(str(name))
    if not names:
        raise ValueError(f"there is no column of numbers to take as {setting}")
    if words:
        warnings.warn(
            f"Only columns of numbers are {setting}, so {', '.join(map(repr, words))} is left "
            f"out. Code it as columns of 0 and 1 to use it, or choose with --set {setting}=A,B.",
            stacklevel=2,
        )
    return names
