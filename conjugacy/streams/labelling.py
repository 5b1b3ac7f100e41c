"""Build a model on a file's rows, with a column as numbers only where the model uses it so.

`build` gets numbers wherever every cell is one. That would merge the groups 3.1 and 3.10, and
rename 01 to 1. So it is called again with other numbers in such a column, and what changes in the
model shows whether they are labels.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.tables.cells import distinct_cells, label_text
from conjugacy.tables.frames import FileFrame
from conjugacy.tables.numerals import TRUTHS

type Build = Callable[[pd.DataFrame], Any]

GLANCE_ROWS = 10_000  # enough to see that a column has more values than the model has groups
FIRST_STAND_IN = 7919  # any number that no script's own coords count from


@dataclass(frozen=True)
class _Spellings:
    """A column's distinct texts, the number that each spells, and which of them each row has."""

    texts: list[str]
    numbers: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, frame: FileFrame, name: str) -> "_Spellings":
        cells, codes = distinct_cells(frame.readings[name].text)
        keys = [cell.lower() if cell.lower() in TRUTHS else cell for cell in cells]
        _, kept, merged = np.unique(keys, return_index=True, return_inverse=True)
        numbers = np.empty(len(kept), frame.dtypes[name])
        numbers[merged[codes]] = pd.DataFrame(frame)[name]
        return cls([cells[place] for place in kept], numbers, merged[codes])

    @property
    def collide(self) -> bool:
        return len(np.unique(self.numbers)) < len(self.numbers)


def build_with_labels(build: Build, frame: FileFrame) -> tuple[Any, FileFrame]:
    """Return the model that `build` makes, with its labels spelled as in the file.

    The frame is returned too, as `build` left it.
    """
    model, given = _build(build, frame)
    shapes = _shapes(model)
    most = 1 + max([1, *map(prod, shapes.values()), *map(len, _coords(model).values())])
    glance = pd.DataFrame(frame)[:GLANCE_ROWS]
    columns = {
        name: _Spellings.of(frame, name)
        for name, reading in frame.readings.items()
        if reading.text is not None and glance[name].nunique() <= most
    }
    for name in [name for name, column in columns.items() if column.collide]:
        column = columns[name]
        if (probe := _probe(build, frame, name, column)) and _shapes(probe) != shapes:
            worded = frame.with_columns({name: np.array(column.texts, object)[column.codes]})
            try:
                (model, given), frame = _build(build, worded), worded
            except InvalidInputError:  # it computes with the column too, so these are numbers
                continue
            shapes = _shapes(model)
    for name, column in columns.items():
        if not column.collide:
            _restore_spellings(model, build, frame, name, column)
    return model, given


def _build(build: Build, frame: FileFrame) -> tuple[Any, FileFrame]:
    """Call `build` on a copy. If it takes text for numbers, name the cell that is none."""
    given = frame.with_columns({})
    try:
        model = build(given)
    except InvalidInputError as error:
        if not isinstance(error.__cause__, InvalidInputError):
            readings = (frame.readings.get(name) for name in reversed(given.used))
            for cause in [r.no_number for r in readings if r and r.no_number][:3]:
                error.add_note(f"If it is meant as numbers: {cause}")
        raise
    labels = [set(map(label_text, each)) for each in _coords(model).values()]
    for name, reading in given.readings.items():
        if reading.deceptive and name in given.used:
            cells = set(pd.DataFrame(frame)[name])
            if not any(each & cells for each in labels):
                raise InvalidInputError(reading.no_number)
    return model, given


def _coords(model: Any) -> dict[str, tuple]:
    return {dim: labels for dim, labels in model.coords.items() if labels is not None}


def _shapes(model: Any) -> dict[str, tuple[int, ...]]:
    data = Binding(ModelGraph(model))
    return {name: data.declared_shape(rv) for name, rv in data.graph.free.items()}


def _probe(build: Build, frame: FileFrame, name: str, column: _Spellings) -> Any:
    """Build with a fresh number for each spelling in a column. Return None if that fails."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return build(frame.with_columns({name: FIRST_STAND_IN + column.codes}))
        except InvalidInputError:
            return None


def _restore_spellings(
    model: Any, build: Build, frame: FileFrame, name: str, column: _Spellings
) -> None:
    """Rename the coords that were taken from a column, if its numbers are written otherwise."""
    spellings = dict(zip(map(label_text, column.numbers), column.texts, strict=True))
    if all(plain == text for plain, text in spellings.items()):
        return
    dims = [
        dim
        for dim, labels in _coords(model).items()
        if labels and all(label_text(label) in spellings for label in labels)
    ]
    probe = _probe(build, frame, name, column) if dims else None
    fresh = {str(FIRST_STAND_IN + code) for code in range(len(spellings))}
    for dim in dims if probe else ():
        if set(map(label_text, _coords(probe).get(dim, [""]))) <= fresh:
            labels = [spellings[label_text(label)] for label in model.coords[dim]]
            model.set_dim(dim, len(labels), labels)
