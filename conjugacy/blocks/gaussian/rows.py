"""The Gaussian block as a sparse least-squares problem: log density = -½ |A(φ) x + b(φ)|²."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import numpy as np
from scipy import sparse

from conjugacy.algebra import steps
from conjugacy.algebra.expressions import Atom, Points, Unknown
from conjugacy.algebra.statistics import stack_ids
from conjugacy.algebra.sums import PartialSums
from conjugacy.blocks.atoms import AtomTable, Monomials, Quadratics, split_off
from conjugacy.blocks.gaussian.coordinates import (
    along_trees,
    along_walks,
    exact_product,
    running_sums,
)
from conjugacy.blocks.interface import Terms
from conjugacy.model.factors import Variable
from conjugacy.numerics.grouping import group_codes


class BlockColumns:
    """The block's variables, flattened end to end, and after them the long `sums` of those.

    Their values are `basis` times free coordinates, and coordinate j stands in for the column
    `element[j]`. The basis is the identity, with two exceptions. Along a zero-sum axis, successive
    differences keep the constraint and the sparsity. The terms of a long sum are differences too,
    so that the sum is a single coordinate.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        shapes: Mapping[str, tuple[int, ...]],
        sums: Sequence[PartialSums] = (),
    ) -> None:
        self.shapes = {variable.name: shapes[variable.name] for variable in variables}
        self.starts = np.cumsum([0, *map(prod, self.shapes.values())])
        self.sums, self.size = sums, int(self.starts[-1])
        self._spans = {Atom(Unknown(name)): self.span(name) for name in self.shapes}
        self.log_volume = 0.0  # of the basis, so that densities are per unit of the subspace
        self.basis = sparse.eye_array(self.size, format="csc")
        self.element = np.arange(self.size)
        if any(variable.zero_sum_axes for variable in variables):
            self.basis = sparse.block_diag(list(map(self._basis, variables)), format="csc")
            moved = (self.basis != 0).tocsc().sorted_indices()
            self.element = moved.indices[moved.indptr[:-1]]
        for each in sums:
            self._spans[Atom(each)] = slice(self.size, self.size + each.size)
            self.size += each.size

    @classmethod
    def of(cls, names: Sequence[str], terms: Terms) -> "BlockColumns":
        """The columns of these variables, and of those sums of them that the table has."""
        variables = [terms.structure.variables[name] for name in names]
        sources = (atom.source for atom in terms.table.spans if atom.unknowns <= set(names))
        sums = [source for source in sources if isinstance(source, PartialSums)]
        columns = cls(variables, {name: terms.data.shape(name) for name in names}, sums)
        if sums:
            rows = ResidualRows.of(terms.table, columns, terms.quadratics, whiten=False)
            columns._take_sums_as_coordinates(rows.pattern())
        return columns

    def _take_sums_as_coordinates(self, pattern: sparse.csr_array) -> None:
        basis = self.basis.tocsr()
        for sums in self.sums:
            steps = exact_product(sums.increments, basis[self._spans[sums.summed]])
            if sums.length > 1:
                change, log_volume = along_walks(steps, sums.length)
            else:
                change, log_volume = along_trees(steps, pattern[:, : basis.shape[0]] @ abs(basis))
            own = running_sums(exact_product(steps, change), sums.length)
            basis = sparse.vstack([exact_product(basis, change), own], format="csr")
            self.log_volume += log_volume
        self.basis = basis.tocsc()

    def _basis(self, variable: Variable) -> sparse.sparray:
        shape = self.shapes[variable.name]
        split = len(shape) - variable.zero_sum_axes
        factors = [sparse.eye_array(prod(shape[:split]))]
        factors += [
            sparse.eye_array(n, n - 1) - sparse.eye_array(n, n - 1, k=-1) for n in shape[split:]
        ]
        basis = reduce(sparse.kron, factors)
        self.log_volume += sum(
            basis.shape[1] / (n - 1) * np.log(n) / 2 for n in shape[split:] if n > 1
        )
        return basis

    def places(self, table: AtomTable) -> np.ndarray:
        """The column of each id, or -1."""
        for atom in self._spans:
            table.span(atom)
        return table.places({atom: span.start for atom, span in self._spans.items()})

    def span(self, name: str) -> slice:
        position = list(self.shapes).index(name)
        return slice(*self.starts[position : position + 2])

    def label(self, column: int) -> str:
        if column >= self.starts[-1]:
            return next(atom.label for atom, span in self._spans.items() if column < span.stop)
        position = int(np.searchsorted(self.starts, column, side="right")) - 1
        name, shape = list(self.shapes.items())[position]
        index = np.unravel_index(column - self.starts[position], shape)
        return f"{name}[{', '.join(map(str, index))}]" if shape else name

    def pack(self, values: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        """Each variable's values to (size, count)."""
        vectors = np.concatenate([values[name].reshape(-1, count) for name in self.shapes])
        for sums in self.sums:
            own = sums.of(vectors[self._spans[sums.summed]])
            vectors = np.concatenate([vectors, own.reshape(-1, count)])
        return vectors

    def unpack(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """(size, points) to each variable's values."""
        blocks = np.split(vectors[: self.starts[-1]], self.starts[1:-1])
        return {
            name: block.reshape(*shape, vectors.shape[1])
            for (name, shape), block in zip(self.shapes.items(), blocks, strict=True)
        }


@dataclass(frozen=True)
class ResidualRows:
    """Row i of [A b] is Σ multiplier[piece] × entries[piece], over the pieces with row[piece] = i.

    A multiplier is √weight × a monomial of the remainder.
    """

    entries: sparse.csr_array  # (pieces, columns + 1)
    row: np.ndarray
    multiplier: np.ndarray
    count: int
    weights: Monomials
    scalings: Monomials
    pairs: np.ndarray  # (multipliers, 2): which weight, and which scaling

    @classmethod
    def of(
        cls, table: AtomTable, columns: BlockColumns, parts: Sequence[Quadratics], whiten: bool
    ) -> "ResidualRows":
        """With `whiten`, vectors are multiplied by their matrices' roots. Without, left alone."""
        roots = [
            table.span(part.matrices.then(steps.ROOT)).start if part.matrices and whiten else None
            for part in parts
        ]
        places, count = columns.places(table), 0
        empty = np.empty(0, int)
        flat, weights, scalings = [(empty, empty, np.empty(0))], [], []
        for part, root in zip(parts, roots, strict=True):
            squares, d = part.squares, part.components
            source, slot = np.nonzero(squares.coefficient)
            component = target = squares.component[slot]
            if root is not None:
                source, slot, component = (np.repeat(a, d) for a in (source, slot, component))
                target = np.tile(np.arange(d), len(target))
            column, rest = split_off(squares.ids[source, slot], places)
            if root is not None:
                element = root + (squares.matrix[source] * d + target) * d + component
                rest = np.column_stack([rest, element])
            column[column < 0] = columns.size
            flat.append((count + source * d + target, column, squares.coefficient[source, slot]))
            weights.append(squares.weight[source])
            scalings.append(rest)
            count += len(squares.coefficient) * d
        row, column, value = map(np.concatenate, zip(*flat, strict=True))
        weight, scaling = (
            Monomials(table, stack_ids(weights)),
            Monomials(table, stack_ids(scalings)),
        )
        multiplier, example = group_codes([weight.codes, scaling.codes], len(row))
        piece, member = group_codes([row, multiplier], len(row))
        entries = sparse.csr_array((value, (piece, column)), (len(member), columns.size + 1))
        pairs = np.column_stack([weight.codes[example], scaling.codes[example]])
        return cls(entries, row[member], multiplier[member], count, weight, scaling, pairs)

    def multipliers(self, points: Points, count: int) -> np.ndarray:
        """(multipliers, count)."""
        roots = np.sqrt(self.weights(points, count))
        return roots[self.pairs[:, 0]] * self.scalings(points, count)[self.pairs[:, 1]]

    def at(self, multipliers: np.ndarray) -> sparse.csr_array:
        """[A b] for one point's multipliers."""
        index = (self.row, np.arange(len(self.row)))
        return (
            sparse.csr_array((multipliers[self.multiplier], index), (self.count, len(self.row)))
            @ self.entries
        )

    def residuals(
        self, multipliers: np.ndarray, vectors: np.ndarray, entries: sparse.sparray | None = None
    ) -> np.ndarray:
        """A x + b (rows, points), for x (columns, points). `entries` may have other columns."""
        entries = self.entries if entries is None else entries
        pieces = entries @ np.vstack([vectors, np.ones(vectors.shape[1])])
        pieces *= multipliers[self.multiplier]
        return self._row_sums @ pieces

    @cached_property
    def _row_sums(self) -> sparse.csr_array:
        index = self.row, np.arange(len(self.row))
        return sparse.csr_array((np.ones(len(self.row)), index), (self.count, len(self.row)))

    def pattern(self) -> sparse.csr_array:
        """Positive wherever A can be other than zero."""
        entries = self.entries.tocoo()
        index = (self.row[entries.row], entries.col)
        return sparse.csr_array((np.ones(entries.nnz), index), (self.count, entries.shape[1]))[
            :, :-1
        ]
