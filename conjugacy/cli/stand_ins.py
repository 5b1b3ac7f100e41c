"""Build a script's model when only its saved statistics are left.

`build` needs a table, so it gets made-up rows with the saved columns and labels. The statistics
then replace those rows, and their recipe proves that the likelihood is the same. They say nothing
of the priors, so the model is built on two different tables, and its priors must not differ.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from conjugacy.cli.scripts import Script
from conjugacy.cli.solutions import reported_deterministics
from conjugacy.errors import InvalidInputError
from conjugacy.streams.labelling import build_with_labels
from conjugacy.streams.samples import saved_groups, saved_numbers
from conjugacy.streams.statistics import Statistics
from conjugacy.tables import Chunk
from conjugacy.tables.frames import FileFrame, frame_of

REMEDY = "Give --like FILE, with rows to build the model on."


def stand_in_rows(statistics: Statistics, size: int) -> FileFrame:
    """Make rows that show every label `size` times over, beside numbers from `size` upwards."""
    groups = saved_groups(statistics)
    rows = size * max([2, *map(len, groups.values())])
    columns = {
        name: size + np.arange(rows) * (place + 1)
        for place, name in enumerate(saved_numbers(statistics))
    } | {name: np.resize(labels, rows) for name, labels in groups.items()}
    cells = {name: pa.array(values) for name, values in columns.items()}
    return frame_of([Chunk(cells, list(cells), "The saved statistics")], {})


def _prior_constants(model: Any) -> list[np.ndarray]:
    """List every number that the priors, Potentials and Deterministics hold, in a fixed order."""
    roots = [*model.free_RVs, *model.potentials, *reported_deterministics(model)]
    constants = (v for v in ancestors(roots) if isinstance(v, Constant | TensorSharedVariable))
    return [v.data if isinstance(v, Constant) else v.get_value() for v in constants]


def _same_priors(first: Any, second: Any) -> bool:
    ours, theirs = _prior_constants(first), _prior_constants(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def build_without_rows(script: Script, statistics: Statistics) -> Any:
    """Return the script's model for these statistics, or raise if it needs real rows."""
    try:
        model, other = (
            build_with_labels(script.build, stand_in_rows(statistics, size))[0] for size in (1, 3)
        )
    except InvalidInputError as error:
        error.add_note(f"build was given only the columns in the saved statistics. {REMEDY}")
        raise
    if not _same_priors(model, other):
        raise InvalidInputError(
            f"{script.path.name} takes a prior from the rows, which saved statistics do not hold. "
            + REMEDY
        )
    return model
