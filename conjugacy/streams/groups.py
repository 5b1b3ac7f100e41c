"""Read group columns, which hold positions or the labels of the model's coords."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conjugacy.errors import InvalidInputError
from conjugacy.graph.rows.groups import Groups
from conjugacy.tables import Chunk, cells
from conjugacy.tables.chunks import shown
from conjugacy.tables.numerals import CellError

HELD_ROWS = 2_000_000  # read ahead, at most, to tell labels from positions


def _as_positions(column: Any, count: float, labelled: bool) -> np.ndarray:
    """Return -1 where a number is no position. Among labels, yes and no are not numbers."""
    values = cells.as_numbers(column)
    if labelled and cells.is_text(column) and cells.has_truths(column):
        raise CellError(0, "yes and no are not positions")
    if values.dtype.kind in "iu" and values.size and values.min() >= 0 and values.max() < count:
        return values
    cells.require_filled(values)
    valid = (values >= 0) & (values < count) & (values == np.floor(values))
    return np.where(valid, values, np.int64(-1)).astype(np.int64)


def has_number_labels(groups: Groups) -> bool:
    """Tell whether a number could be a label as well as a position, and mean another group."""
    numbers = map(cells.spelled_number, groups.labels or ())
    return any(number not in (None, place) for place, number in enumerate(numbers))


class UnknownGroupError(InvalidInputError):
    """A cell is none of the model's groups."""


class GroupReader:
    """Reads each column one way throughout a source, so that no chunk means something else."""

    def __init__(self, labels: bool | None) -> None:
        self.forced = labels
        self.by_label: dict[str, bool] = {}

    def read(
        self, chunk: Chunk, name: str, header: str, groups: Groups, resized: bool = False
    ) -> np.ndarray:
        """Return positions. If the data may have `resized` the groups, there is no last one."""
        labels, count = groups.labels or (), np.inf if resized else groups.count
        by_label = self.by_label.get(name, self.forced) if labels else False
        raw = chunk.columns[header]
        if by_label is not False and isinstance(raw, pa.DictionaryArray) and not raw.null_count:
            with chunk.locating(header):
                places = cells.as_codes(cells.as_column(raw.dictionary), labels)
            if (codes := places[raw.indices.to_numpy()]).min(initial=0) >= 0:
                return codes
        with chunk.reading(header) as column:
            if by_label is None and isinstance(column, np.ndarray):
                by_label = False  # no label is a number, or each is its own position
            if by_label is not False:
                codes = cells.as_codes(column, labels)
            if by_label is False or (by_label is None and (codes < 0).any()):
                try:
                    codes = _as_positions(column, count, bool(labels))
                except CellError as fault:
                    if by_label is False:
                        hint = ". For labels, give dims and coords to the variable that it indexes"
                        fault.cause += hint * (not labels and "not a number" in fault.cause)
                        raise
                    by_label = True
            if codes.size and codes.min() < 0:
                at = np.unravel_index(np.argmin(np.atleast_1d(codes)), np.atleast_1d(codes).shape)
                cell = np.atleast_1d(np.asarray(column))[at[0]]
                known = f"its groups are numbered 0 to {groups.count - 1}"
                if by_label:
                    known = f"the coords of {groups.dim!r} are {shown(groups.labels or ())}"
                error = CellError(at[0], f"{shown([cell])} is an unknown group: {known}")
                raise UnknownGroupError(chunk.describe(header, error))
            return codes

    def settle(
        self, chunks: Iterable[Chunk], uses: Callable[[Chunk], Mapping[str, tuple[str, Groups]]]
    ) -> Iterator[Chunk]:
        """Yield the chunks once each group column that `uses` finds has only one reading."""
        held: list[Chunk] = []
        unsure: dict[str, Groups] = {}
        plain: set[str] = set()
        for chunk in chunks:
            for name, (header, groups) in uses(chunk).items():
                if self.forced is not None or name in self.by_label or name in plain:
                    continue
                if not has_number_labels(groups):
                    plain.add(name)
                elif self._decide(chunk, name, header, groups):
                    unsure[name] = groups
            unsure = {name: groups for name, groups in unsure.items() if name not in self.by_label}
            if not unsure:
                yield from (*held, chunk)
                held = []
            elif sum(map(len, held)) + len(chunk) > HELD_ROWS:
                break
            else:
                held.append(deepcopy(chunk))  # its source may fill the same arrays again
        for name, groups in unsure.items():
            raise InvalidInputError(
                f"The numbers in {name!r} could be labels of {groups.dim!r} "
                f"({shown(groups.labels or (), 5)}) or positions counted from 0, and these differ. "
                "Say which: cj.summarize(model, data, labels=True), or labels=False."
            )

    def _decide(self, chunk: Chunk, name: str, header: str, groups: Groups) -> bool:
        """Note the one way to read a column. Return whether there are two, which differ."""
        with chunk.reading(header) as column:
            labelled = cells.as_codes(column, groups.labels or ())
            try:
                positions = _as_positions(column, groups.count, labelled=True)
            except CellError:
                positions = np.array(-1)
        dtype = getattr(chunk.columns[header], "dtype", None)
        named = isinstance(dtype, pd.CategoricalDtype) or str(dtype) == "bool"
        named |= chunk.path is None and cells.is_text(column)
        if not labelled.size:
            return False
        if (positions < 0).any() or (named and (labelled >= 0).all()):
            self.by_label[name] = True
        elif (labelled < 0).any():
            self.by_label[name] = False
        return name not in self.by_label
