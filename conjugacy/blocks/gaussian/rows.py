"""The Gaussian block as a sparse least-squares problem: log density = -½ |A(φ) x + b(φ)|²."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
from scipy import sparse

from conjugacy.algebra import steps
from conjugacy.algebra.compression import group_codes
from conjugacy.algebra.expressions import Atom, Points, Unknown
from conjugacy.algebra.statistics import stack_ids
from conjugacy.blocks.atoms import AtomTable, Monomials, Quadratics, split_off
from conjugacy.blocks.interface import Terms
from conjugacy.model.factors import Variable


class BlockColumns:
    """The block's variables, flattened end to end.

    Their values are `basis` times free coordinates. That is the identity, but for a zero-sum axis,
    where successive differences keep the constraint and the sparsity.
    """

    def __init__(
        self, variables: Sequence[Variable], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.shapes = {variable.name: shapes[variable.name] for variable in variables}
        self.starts = np.cumsum([0, *map(prod, self.shapes.values())])
        self.size = int(self.starts[-1])
        self.log_volume = 0.0  # of the basis, so that densities are per unit of the subspace
        self.basis = sparse.eye_array(self.size, format="csc")
        if any(variable.zero_sum_axes for variable in variables):
            self.basis = sparse.block_diag(list(map(self._basis, variables)), format="csc")

    @classmethod
    def of(cls, names: Sequence[str], terms: Terms) -> "BlockColumns":
        variables = [terms.structure.variables[name] for name in names]
        return cls(variables, {name: terms.data.shape(name) for name in names})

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
        atoms = [Atom(Unknown(name)) for name in self.shapes]
        for atom in atoms:
            table.span(atom)
        return table.places(dict(zip(atoms, self.starts.tolist(), strict=False)))

    def span(self, name: str) -> slice:
        position = list(self.shapes).index(name)
        return slice(*self.starts[position : position + 2])

    def label(self, column: int) -> str:
        position = int(np.searchsorted(self.starts, column, side="right")) - 1
        name, shape = list(self.shapes.items())[position]
        index = np.unravel_index(column - self.starts[position], shape)
        return f"{name}[{', '.join(map(str, index))}]" if shape else name

    def pack(self, values: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        """Each variable's values to (size, count)."""
        return np.concatenate([values[name].reshape(-1, count) for name in self.shapes])

    def unpack(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """(size, points) to each variable's values."""
        blocks = np.split(vectors, self.starts[1:-1])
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

    def pattern(self) -> sparse.csr_array:
        """Positive wherever A can be other than zero."""
        entries = self.entries.tocoo()
        index = (self.row[entries.row], entries.col)
        return sparse.csr_array((np.ones(entries.nnz), index), (self.count, entries.shape[1]))[
            :, :-1
        ]
