"""Fill a model's containers from a chunk's columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import unwrap
from conjugacy.graph.rows.groups import Groups, group_columns
from conjugacy.graph.rows.proof import (
    leaf_shape,
    leaves_under,
    named_leaves,
    observed_leaf,
    parameters,
    row_columns,
)
from conjugacy.graph.variables import is_distribution
from conjugacy.streams.groups import GroupReader
from conjugacy.streams.identity import hash_texts
from conjugacy.tables import Chunk
from conjugacy.tables.cells import label_text, require_filled
from conjugacy.tables.chunks import missing_column, shown
from conjugacy.tables.numerals import CellError

type Renames = Mapping[str, str | Sequence[str]]


class Columns:
    """The columns that a model asks of a source.

    Parameters
    ----------
    data
        A snapshot of the model.
    renames
        A container's header, or a matrix's several, where they are not found by name.
    labels
        Whether whole numbers in a group column are labels, where they could be positions.
    """

    def __init__(
        self, data: Binding, renames: Renames | None = None, labels: bool | None = None
    ) -> None:
        self.data, self.graph = data, data.graph
        self.leaves = named_leaves(self.graph)
        self.of_likelihood = {name: row_columns(self.graph, name) for name in self.graph.observed}
        self.axes = {k: axis for found in self.of_likelihood.values() for k, axis in found.items()}
        names = {leaf: name for name, leaf in self.leaves.items()}
        self.observing = {n: names.get(observed_leaf(self.graph, n)) for n in self.graph.observed}
        self.renames, self.groups = dict(renames or {}), GroupReader(labels)
        self._require_known(self.renames)
        self.renames = {self.observing.get(k) or k: value for k, value in self.renames.items()}

    @cached_property
    def grouped(self) -> dict[str, Groups]:
        """The columns that pick groups."""
        found = group_columns(self.data)
        # The graph takes an array over one group for a number, so it does not show its dim.
        single = [dim for dim, labels in self.graph.coords.items() if len(labels) == 1]
        single = [
            dim for dim in single if any(dim in self.graph.dims.get(n, ()) for n in self.graph.free)
        ]
        for name, groups in found.items():
            if groups == Groups(1) and len(single) == 1:
                found[name] = Groups(1, single[0], tuple(self.graph.coords[single[0]]))
        return found

    @cached_property
    def label_hashes(self) -> dict[str, np.ndarray]:
        """A hash of each label of each group column, which is the same in any model's order."""
        labelled = {name: groups.labels for name, groups in self.grouped.items() if groups.labels}
        return {name: hash_texts(map(label_text, labels)) for name, labels in labelled.items()}

    def shape(self, name: str) -> tuple[int, ...]:
        """Return the shape that a leaf has in the model."""
        return leaf_shape(self.data, self.leaves[name])

    def _spellings(self, name: str) -> Iterator[str | Sequence[str]]:
        """List the headers that may fill a leaf, best first. Several together make a matrix."""
        if name in self.renames:
            yield self.renames[name]
            return
        # A matrix X takes its own columns before one of them that happens to be named x.
        dims, axis = self.graph.dims.get(name, ()), self.axes.get(name)
        if len(dims) == 2 and axis is not None and dims[1 - axis] in self.graph.coords:
            yield [str(label) for label in self.graph.coords[dims[1 - axis]]]
        yield name
        yield from (alias for alias, leaf in self.observing.items() if leaf == name != alias)

    @cached_property
    def wanted(self) -> list[str]:
        spellings = (s for name in self.leaves for s in self._spellings(name))
        return list(dict.fromkeys(header for s in spellings for header in _listed(s)))

    def _require_known(self, keys: Iterable[str], known: Iterable[str] = ()) -> None:
        if unknown := [key for key in keys if key not in {*self.leaves, *self.observing, *known}]:
            names = shown(dict.fromkeys([*self.leaves, *self.observing]))
            raise InvalidInputError(
                f"{unknown[0]!r} is neither a pm.Data container nor an observed variable with an "
                f"array of its own. The model has: {names}."
            )

    def match(self, chunk: Chunk) -> dict[str, str | Sequence[str]]:
        """Find the headers of each leaf that a chunk fills. No likelihood is filled in part."""
        found = {}
        lengths = {self.shape(n)[axis] for n, axis in self.axes.items() if axis is not None}
        for name in self.leaves:
            # A table's column is no value for a constant or for an array over groups.
            if chunk.tabular and name not in self.axes and not lengths & set(self.shape(name)[:1]):
                continue
            for spelling in self._spellings(name):
                if absent := [h for h in _listed(spelling) if h not in chunk.columns]:
                    if name in self.renames:
                        raise missing_column(absent[0], chunk.headers, chunk.origin)
                else:
                    found[name] = spelling
                    break
        if not chunk.tabular:
            self._require_known(chunk.columns, self.wanted)
            if spare := chunk.columns.keys() - {h for s in found.values() for h in _listed(s)}:
                raise InvalidInputError(
                    f"{shown(sorted(spare))} fills nothing: its container is given under another "
                    "key, or in part, or the observed values are an expression."
                )
        for likelihood, columns in self.of_likelihood.items():
            absent = [name for name in columns if name not in found]
            if absent and (len(absent) < len(columns) or (chunk.tabular and not found)):
                raise InvalidInputError(
                    f"{missing_column(absent[0], chunk.headers, chunk.origin)} The rows of "
                    f"{likelihood!r} need all of {shown(columns)}."
                )
        return found

    def read(self, chunk: Chunk, whole: bool = False) -> dict[str, np.ndarray]:
        """Read an array for each leaf that the chunk fills. `whole` lets it change any shape."""
        headers = self.match(chunk)
        resized = whole and any(name not in self.axes for name in headers)
        arrays = {name: self._array(chunk, name, h, resized) for name, h in headers.items()}
        for likelihood, columns in self.of_likelihood.items():
            lengths = {
                name: arrays[name].shape[axis]
                for name, axis in columns.items()
                if name in arrays and axis is not None
            }
            if len(set(lengths.values())) > 1:
                raise InvalidInputError(
                    f"{chunk.origin}: the columns of {likelihood!r} differ in length: {lengths}."
                )
        return arrays

    def settle(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Hold the chunks back until they show whether numbers are labels or positions."""
        return self.groups.settle(chunks, self.group_headers) if self.grouped else iter(chunks)

    def group_headers(self, chunk: Chunk) -> dict[str, tuple[str, Groups]]:
        """Find the header and the groups of each group column in a chunk."""
        headers = self.match(chunk).items()
        return {
            n: (h, self.grouped[n]) for n, h in headers if n in self.grouped and isinstance(h, str)
        }

    def _array(
        self, chunk: Chunk, name: str, headers: str | Sequence[str], resized: bool
    ) -> np.ndarray:
        leaf, axis, expected = self.leaves[name], self.axes.get(name), self.shape(name)
        if not isinstance(headers, str):
            parts = [self._numbers(chunk, name, header) for header in headers]
            if len({part.shape for part in parts}) > 1:
                raise InvalidInputError(f"{chunk.origin}: {shown(headers)} differ in length.")
            array = np.moveaxis(np.stack(parts), 0, 1 if axis == 0 and parts[0].ndim else 0)
        elif name in self.grouped:
            array = self.groups.read(chunk, name, headers, self.grouped[name], resized)
        else:
            array = self._numbers(chunk, name, headers)
            if chunk.tabular and axis and array.ndim > axis:
                array = np.moveaxis(array, 0, axis)
        if axis is not None:
            expected = (*expected[:axis], -1, *expected[axis + 1 :])
            if array.shape == (0,) or (
                chunk.tabular and array.ndim == 1 and set(expected) == {1, -1}
            ):
                array = array.reshape([len(array) if n < 0 else n for n in expected])
        fits = all(n in (-1, m) for n, m in zip(expected, array.shape, strict=False))
        if array.ndim != leaf.type.ndim or not (fits or resized or name not in self.axes):
            raise InvalidInputError(
                f"{chunk.origin}: {name!r} has {leaf.type.ndim} dimensions and shape "
                f"{str(expected).replace('-1', 'rows')} in the model, but the new data have shape "
                f"{array.shape}."
            )
        return array

    def _numbers(self, chunk: Chunk, name: str, header: str) -> np.ndarray:
        array = chunk.numbers(header)
        if array.dtype.kind != "f" or not array.size:
            return array
        with chunk.locating(header):
            # A likelihood checks its own values, and a second pass over them is dear.
            if (chunk.tabular or name not in self.observing.values()) and np.isnan(array.min()):
                require_filled(array)
            if self._holds_integers(name):
                if len(odd := np.argwhere(np.atleast_1d(~(array % 1 == 0)))):
                    raise CellError(
                        odd[0, 0],
                        f"{np.atleast_1d(array)[tuple(odd[0])]:.12g} is no whole number, but the "
                        f"model was built with integers in {name!r}. If it may hold fractions, "
                        "build the model with floats there",
                    )
                return array.astype(np.int64)
        return array

    def _holds_integers(self, name: str) -> bool:
        """Tell whether the graph would round a leaf. A likelihood reads its own values whole."""
        leaf = self.leaves[name]
        if leaf.type.dtype.startswith("float"):
            return False
        return name not in self.observing.values() or leaf in self._in_parameters

    @cached_property
    def _in_parameters(self) -> set[Any]:
        rvs = [rv for rv in map(unwrap, self.graph.observed.values()) if is_distribution(rv)]
        return set(leaves_under(self.graph, [v for rv in rvs for v, _ in parameters(rv)]))


def _listed(spelling: str | Sequence[str]) -> Sequence[str]:
    return [spelling] if isinstance(spelling, str) else spelling
