"""Replace a model's rows by others that are all held at once, which suits any model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.rows.proof import PLAIN_ARRAY, RowProof
from conjugacy.numerics.resources import require_memory
from conjugacy.streams.archives import is_saved
from conjugacy.streams.columns import Columns
from conjugacy.streams.sources import FileLedger, Sources
from conjugacy.streams.traces import excerpt_of
from conjugacy.tables import Chunk, is_in_memory, is_path

__all__ = ["is_in_memory", "is_table_file", "with_rows"]

COPIED_VALUES = 1 << 20  # a larger array is borrowed, as PyMC borrows a plain covariate


def is_table_file(source: Any) -> bool:
    """Tell whether a source names files of rows, and not saved statistics."""
    return is_path(source) and not is_saved(source)


def with_rows(columns: Columns, chunks: Iterable[Chunk]) -> tuple[Binding, Sources]:
    """Put the chunks, end to end, in a snapshot's containers. Return it, and the files read."""
    parts: list[dict[str, np.ndarray]] = []
    size, files = 0, FileLedger()
    for chunk in columns.settle(chunks):
        parts.append(columns.read(chunk, whole=True))
        files.note(excerpt_of(columns, chunk, parts[-1]))
        size += sum(8 * array.size for array in parts[-1].values())
        remedy = "This model needs them all at once: cj.summarize says why."
        require_memory(3 * size * (len(parts) > 1), "The rows read so far", remedy)
        if parts[-1].keys() != parts[0].keys():
            raise InvalidInputError(f"{chunk.origin} has other columns than the first file.")
    arrays = {name: a if a.size > COPIED_VALUES else a.copy() for name, a in parts[0].items()}
    for name in arrays if len(parts) > 1 else ():
        arrays[name] = np.concatenate([part[name] for part in parts], columns.axes.get(name) or 0)
    _require_aligned(columns, arrays)
    return columns.data.derive(arrays), files.finish()


def _require_aligned(columns: Columns, arrays: Mapping[str, np.ndarray]) -> None:
    """Refuse another number of rows beside an array that keeps the model's."""
    for likelihood, own in columns.of_likelihood.items():
        given = {name: axis for name, axis in own.items() if name in arrays and axis is not None}
        if any(
            arrays[name].shape[axis] != columns.shape(name)[axis] for name, axis in given.items()
        ):
            proof = RowProof(
                columns.graph,
                {name: columns.axes.get(name, 0) for name in arrays if arrays[name].ndim},
            )
            if proof.misaligned(likelihood) == PLAIN_ARRAY:
                raise InvalidInputError(f"{likelihood!r} cannot take these rows: {PLAIN_ARRAY}.")
