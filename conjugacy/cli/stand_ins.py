"""Build a script's model when only its saved statistics are left.

`build` needs a table, so it gets made-up rows with the saved columns and labels. The statistics
then replace those rows, and their recipe proves that the likelihood is the same. They say nothing
of the priors, so the model is built on two different tables, and its priors must not differ.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from conjugacy.cli.scripts import Script
from conjugacy.cli.solutions import reported_deterministics
from conjugacy.errors import InvalidInputError
from conjugacy.streams.statistics import Statistics

REMEDY = "Give --like FILE, with rows to build the model on."


def _typed(labels: Sequence[str]) -> np.ndarray:
    """Labels are saved as text. Those that were numbers must sort as numbers again."""
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    return np.array(numbers if list(map(str, numbers)) == list(labels) else labels)


def stand_in_rows(statistics: Statistics, size: int) -> pd.DataFrame:
    """Every label, `size` times over, beside numbers from `size` upwards."""
    groups: dict[str, np.ndarray] = {}
    numeric = []
    for recipe in (summary.recipe for summary in statistics.summaries.values()):
        labels = recipe["labels"]
        for column, shape in recipe["columns"].items():
            if group := recipe["groups"].get(column):
                known = group["dim"] in labels
                groups[column] = (
                    _typed(labels[group["dim"]]) if known else np.arange(group["count"])
                )
            elif len(shape) == 2:
                numeric += [name for dim in recipe["dims"][column] for name in labels.get(dim, ())]
            else:
                numeric.append(column)
    rows = size * max([2, *map(len, groups.values())])
    numbers = {name: size + np.arange(rows) * (place + 1) for place, name in enumerate(numeric)}
    return pd.DataFrame(numbers | {name: np.resize(each, rows) for name, each in groups.items()})


def _prior_constants(model: Any) -> list[np.ndarray]:
    """Every number that the priors, Potentials and Deterministics hold, in a fixed order."""
    roots = [*model.free_RVs, *model.potentials, *reported_deterministics(model)]
    constants = (v for v in ancestors(roots) if isinstance(v, Constant | TensorSharedVariable))
    return [v.data if isinstance(v, Constant) else v.get_value() for v in constants]


def _same_priors(first: Any, second: Any) -> bool:
    ours, theirs = _prior_constants(first), _prior_constants(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def build_without_rows(script: Script, statistics: Statistics) -> Any:
    try:
        model, other = (script.build(stand_in_rows(statistics, size)) for size in (1, 3))
    except InvalidInputError as error:
        error.add_note(f"build was given only the columns in the saved statistics. {REMEDY}")
        raise
    if not _same_priors(model, other):
        raise InvalidInputError(
            f"{script.path.name} takes a prior from the rows, which saved statistics do not hold. "
            + REMEDY
        )
    return model
