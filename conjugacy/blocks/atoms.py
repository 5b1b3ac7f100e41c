"""One numbering for the atoms of all factors, and the values of monomials at points."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from conjugacy.algebra.expressions import Atom, Data, Points
from conjugacy.algebra.statistics import FactorStatistics, Floors, Linear, Squares, distinct
from conjugacy.errors import InvalidInputError
from conjugacy.model.factors import Factor


class AtomTable:
    """Id 0 is the number 1. Each atom's elements follow, in the order of first use."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.spans: dict[Atom, range] = {}
        self.size = 1

    def span(self, atom: Atom, size: int | None = None) -> range:
        if atom not in self.spans:
            size = prod(atom.shape(self.data)) if size is None else size
            self.spans[atom] = range(self.size, self.size + size)
            self.size += size
        return self.spans[atom]

    def new_ids(
        self, factor: Factor, sizes: Iterable[int], sums: Iterable[Atom] = ()
    ) -> np.ndarray:
        """For each of a factor's own ids, and then those of its long `sums`, the id here."""
        spans = [self.span(atom) for atom in factor.atoms]
        if list(sizes) != [len(span) for span in spans]:
            raise InvalidInputError(
                f"The unknowns of {factor.name!r} have other shapes in these data than in the "
                "model. Has the number of groups changed, or has each row an unknown of its own?"
            )
        return self.ids_of([*factor.atoms, *sums])

    def ids_of(self, atoms: Iterable[Atom]) -> np.ndarray:
        """The id of the number 1, and then of each element of these atoms."""
        spans = map(self.span, atoms)
        return np.concatenate([[0], *(np.arange(span.start, span.stop) for span in spans)])

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each id's atom, as a position in `spans` or -1 for the number 1, and its element."""
        starts = np.array([0, *(span.start for span in self.spans.values())])
        position = np.searchsorted(starts, ids, side="right") - 1
        return position - 1, ids - starts[position]

    def places(self, offsets: Mapping[Atom, int]) -> np.ndarray:
        """For each id, its atom's offset plus its element; -1 for other atoms."""
        found = np.full(self.size, -1)
        for atom, offset in offsets.items():
            span = self.spans[atom]
            found[span.start : span.stop] = offset + np.arange(len(span))
        return found

    def statistics_of(self, name: str) -> list[Atom]:
        return [atom for atom in self.spans if atom.variable == name]


def split_off(ids: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Monomials (..., r) as the place of their one placed factor, or -1, and what is left."""
    found = places[ids]
    return found.max(-1, initial=-1), np.where(found < 0, ids, 0)


class Monomials:
    """Evaluates the distinct ones among monomials (m, r); `codes` says which each one is."""

    def __init__(self, table: AtomTable, ids: np.ndarray) -> None:
        self.ids, self.codes = distinct(ids)
        position, element = table.locate(self.ids)
        atoms, used = list(table.spans), np.unique(position[position >= 0])
        self._atoms = [atoms[i] for i in used]
        sizes = [len(table.spans[atom]) for atom in self._atoms]
        starts = np.cumsum([1, *sizes])
        rows = np.where(position < 0, 0, starts[np.searchsorted(used, position)] + element)
        self._columns = [column for column in rows.T if column.any()] or [np.zeros(len(rows), int)]
        self._starts = starts
        self.footprint = int(starts[-1]) + len(rows)

    def __len__(self) -> int:
        return len(self.ids)

    def __call__(self, points: Points, count: int | None = None) -> np.ndarray:
        """(distinct monomials, count); by default as many points as the atoms have."""
        count = count or max((points(atom).shape[-1] for atom in self._atoms), default=1)
        values = np.ones((self._starts[-1], count))
        for atom, start, stop in zip(self._atoms, self._starts, self._starts[1:], strict=False):
            array = points(atom)
            values[start:stop] = array.reshape(stop - start, array.shape[-1])
        out = values[self._columns[0]]
        for column in self._columns[1:]:
            out *= values[column]
        return out


@dataclass(frozen=True)
class Quadratics:
    """Sums of squares in a table's ids, with their matrices if they have any."""

    factor: str
    squares: Squares
    matrices: Atom | None

    @property
    def components(self) -> int:
        return int(self.squares.component.max(initial=0)) + 1


@dataclass(frozen=True)
class Joint:
    """The sum of several factors' log densities."""

    table: AtomTable
    linear: Linear
    quadratics: list[Quadratics]
    floors: Floors

    @classmethod
    def of(cls, data: Data, parts: Iterable[tuple[Factor, FactorStatistics]]) -> "Joint":
        table, linear, quadratics, floors = AtomTable(data), [], [], []
        for factor, statistics in parts:
            new_ids = table.new_ids(factor, statistics.sizes, statistics.sums)
            linear.append(statistics.linear.relabel(new_ids))
            floors.append(statistics.floors.relabel(new_ids))
            for quadratic, squares in zip(factor.quadratics, statistics.squares, strict=True):
                matrices = quadratic.precision.matrices if quadratic.precision else None
                quadratics.append(Quadratics(factor.name, squares.relabel(new_ids), matrices))
        return cls(table, Linear.total(linear), quadratics, Floors.total(floors))
