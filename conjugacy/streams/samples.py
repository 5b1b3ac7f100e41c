"""Choose the rows that a model is built on, when its files are too large to hold."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from conjugacy.streams.statistics import Statistics
from conjugacy.tables import Chunk, normalise
from conjugacy.tables.cells import as_column, distinct_cells, label_text


def saved_groups(statistics: Statistics) -> dict[str, list[str]]:
    """Return the labels of each group column, or its positions where it has none."""
    return {
        column: recipe["labels"].get(group["dim"]) or list(map(str, range(group["count"])))
        for recipe in (summary.recipe for summary in statistics.summaries.values())
        for column, group in recipe["groups"].items()
    }


def saved_numbers(statistics: Statistics) -> list[str]:
    """List the headers of the other columns, with a matrix's in their order."""
    headers = []
    for recipe in (summary.recipe for summary in statistics.summaries.values()):
        for column in [column for column in recipe["columns"] if column not in recipe["groups"]]:
            parts = [h for dim in recipe["dims"][column] for h in recipe["labels"].get(dim, ())]
            headers += parts or [column]
    return list(dict.fromkeys(headers))


def in_saved_order(chunk: Chunk, statistics: Statistics) -> Chunk:
    """Put the columns in the saved order, which a script that reads them all will follow."""
    places = {normalise(header): i for i, header in enumerate(saved_numbers(statistics))}
    headers = sorted(chunk.columns, key=lambda header: places.get(normalise(header), -1))
    return replace(chunk, columns={header: chunk.columns[header] for header in headers})


def _take(chunk: Chunk, rows: np.ndarray) -> Chunk:
    return replace(chunk, columns={name: cells.take(rows) for name, cells in chunk.columns.items()})


def rows_with_labels(like: Chunk, labels: Mapping[str, Sequence[str]]) -> Chunk:
    """Make copies of a chunk's first row that show every label under each header."""
    count = max(map(len, labels.values()))
    copies = _take(like, np.zeros(count, int))
    columns = {like.header_of(h): pa.array(np.resize(own, count)) for h, own in labels.items()}
    return replace(copies, columns={**copies.columns, **columns})


def rows_of_new_groups(
    sample: Sequence[Chunk], chunks: Iterable[Chunk], headers: Collection[str]
) -> list[Chunk]:
    """Collect the first row of each group under the headers that the sample does not show."""
    seen: set[tuple[str, str]] = set()

    def first_rows(chunk: Chunk) -> np.ndarray:
        rows = []
        for header in headers:
            chunk.labels(header)  # an empty cell is named where it lies in its file
            cells, codes = distinct_cells(as_column(chunk.columns[chunk.header_of(header)]))
            for cell, row in zip(cells, pd.Series(codes).drop_duplicates().index, strict=True):
                if (key := (header, label_text(cell))) not in seen:
                    seen.add(key)
                    rows.append(row)
        return np.unique(np.array(rows, int))

    for chunk in sample:
        first_rows(chunk)
    return list(filter(len, (_take(chunk, first_rows(chunk)) for chunk in filter(len, chunks))))
