"""Choose the columns of a script that takes any number of them."""

import warnings
from collections.abc import Collection, Sequence

import pandas as pd
from pandas.api.types import is_numeric_dtype

MAX_LEVELS = 50  # of a column of words; one with more is taken for names or dates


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
            (names if _holds_numbers(column) else words).append(str(name))
    if not names:
        raise ValueError(f"there is no column of numbers to take as {setting}")
    if words:
        warnings.warn(
            f"Only columns of numbers are {setting}, so {', '.join(map(repr, words))} is left "
            f"out. Code it as columns of 0 and 1 to use it, or choose with --set {setting}=A,B.",
            stacklevel=2,
        )
    return names


def design_matrix(
    data: pd.DataFrame, chosen: str | Sequence[str] | None, but: Collection[str] = ()
) -> pd.DataFrame:
    """Return the predictors, with a column of words as indicators of each level but the first."""
    if chosen is None:
        chosen = [str(name) for name in data.columns if name not in but]
    columns = []
    for name in numeric_columns(data, chosen, "predictors"):
        column = data[name]
        if _holds_numbers(column):
            columns.append(column.astype(float))
        elif column.isna().any() or column.nunique() > MAX_LEVELS:
            raise ValueError(
                f"{name!r} has empty cells, or over {MAX_LEVELS} levels. Choose the predictors "
                "with --set predictors=A,B"
            )
        else:
            columns.append(pd.get_dummies(column, name, "=", drop_first=True, dtype=float))
    if not columns:
        raise ValueError("there is no column to take as predictors")
    return pd.concat(columns, axis=1)


def _holds_numbers(column: pd.Series) -> bool:
    cells = pd.Series(column).dropna().astype(str).head(1000)
    figures = cells.str.fullmatch(r"(?i)\W*\d[\d\W]*(e[-+]?\d+)?|yes|no|true|false")
    dates = cells.str.match(r"\d+[-/.]\d+[-/.]\d+|\d+:\d+")
    return is_numeric_dtype(column) or (figures & ~dates).mean() >= 0.5
