"""The latent target, with the terms of each local element kept apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.blocks.atoms import Monomials
from conjugacy.graph.binding import Binding
from conjugacy.graph.latent.owners import NOBODY, SEVERAL, Owners, common_owner
from conjugacy.graph.latent.structure import LatentStructure
from conjugacy.graph.remainder import Remainder
from conjugacy.latent.local.wide import RowSpace
from conjugacy.latent.target import Given, Target
from conjugacy.numerics.lane_cholesky import Factors

START_SPREAD = 0.7  # of the local coordinates, while they are held


@dataclass(frozen=True)
class Local:
    """Local variables whose elements move together, such as the two factors of a half-Cauchy.

    `coordinates` (variables, elements) are their places in the remainder. `owner` has the element
    that each of the target's multipliers depends on, or NOBODY. `weights` has each multiplier's
    coefficient in the part of the log density that the block does not enter.
    """

    names: tuple[str, ...]
    coordinates: np.ndarray
    owner: np.ndarray
    weights: np.ndarray

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.coordinates.shape[1]

    @cached_property
    def terms(self) -> sparse.csr_array:
        """Sums the multipliers into each element's part of the density, (elements, multipliers)."""
        summed = np.flatnonzero((self.owner != NOBODY) & (self.weights != 0))
        entries = (self.weights[summed], (self.owner[summed], summed))
        return sparse.csr_array(entries, (self.size, len(self.owner)))

    def joined(self, other: "Local") -> "Local | None":
        """Both as one, if they share terms, and only between elements of the same position."""
        owner = common_owner([self.owner, other.owner])
        shared = ((self.owner != NOBODY) & (other.owner != NOBODY)).any()
        if self.size != other.size or not shared or (owner == SEVERAL).any():
            return None
        coordinates = np.vstack([self.coordinates, other.coordinates])
        return Local(self.names + other.names, coordinates, owner, self.weights)


class _Globals(Remainder):
    """The global variables, with the local ones held about where the model starts them."""

    def __init__(self, whole: Remainder, names: Sequence[str]) -> None:
        super().__init__(whole.data, names, [])
        self.whole, self.kept = whole, whole.mask(names)
        # Were the elements equal, the spread of their prior would climb to zero.
        noise = np.random.default_rng(0).normal(0, START_SPREAD, whole.dimension)
        self._held = whole.centre + noise

    def filled(self, vectors: np.ndarray) -> np.ndarray:
        """(n, dimension) to vectors of the whole remainder."""
        found = np.tile(self._held, (len(vectors), 1))
        found[:, self.kept] = vectors
        return found

    def points(self, vectors: np.ndarray, data: Binding | None = None) -> Points:
        return self.whole.points(self.filled(vectors), data)

    def log_terms(self, points: Points) -> list[np.ndarray]:
        return self.whole.log_terms(points)


class LocalTarget(Target):
    """Those of the `candidates` that are proved to be local are its `locals`.

    At first its remainder is the `globals` alone, so that the summit is sought in few dimensions.
    `release` frees the local variables. After the features' multipliers come the terms that local
    variables enter, so that the walkers keep those too. `quadratic` (features, features) is the
    matrix H for which the surrogate's log density is -fᵀHf/2.
    """

    def __init__(
        self,
        structure: LatentStructure,
        data: Binding,
        statistics: Mapping[str, FactorStatistics],
        candidates: Sequence[str],
    ) -> None:
        super().__init__(structure, data, statistics)
        whole, traces = self.remainder, [Owners(data, name) for name in candidates]
        self._graphs = [g for g in whole.graphs if any(owners.enters(g) for owners in traces)]
        self.locals: list[Local] = []
        for local in filter(None, map(self._prove, traces)):
            joined = self.locals and self.locals[-1].joined(local)
            self.locals = [*self.locals[:-1], joined] if joined else [*self.locals, local]
        self.local_names = names = [name for local in self.locals for name in local.names]
        self.remainder = self.globals = _Globals(whole, [n for n in whole.names if n not in names])
        self.riders = self._riders() if len(self.locals) == 1 else np.zeros(whole.dimension, bool)
        self.quadratic = sparse.csr_array((0, 0))
        self._row_space: RowSpace | None = None

    def _owners_of(self, owners: Owners) -> tuple[np.ndarray, np.ndarray]:
        """The owners of the features' multipliers, and those of the collapsed model's terms."""
        table, rows = self.collapsed.table, self.features.gaussian
        of_ids = np.full(table.size, NOBODY)
        for atom, span in table.spans.items():
            if owners.enters(atom):
                of_ids[span.start : span.stop] = owners(atom)

        def of(monomials: Monomials) -> np.ndarray:
            return common_owner([np.full(len(monomials), NOBODY), *of_ids[monomials.ids.T]])

        weights, scalings = of(rows.weights)[rows.pairs[:, 0]], of(rows.scalings)[rows.pairs[:, 1]]
        scaling = np.r_[of(self.features.monomials), common_owner([weights, scalings])]
        return scaling, of(self.collapsed.rest)

    def _riders(self) -> np.ndarray:
        """Which coordinates are global, but enter only multipliers that a local element enters."""
        names = []
        for name in self.globals.names:
            entered = np.flatnonzero(self._owners_of(Owners(self.data, name))[0] != NOBODY)
            names += [name] * bool((self.locals[0].owner[entered] != NOBODY).all())
        return self.globals.whole.mask(names)

    def _prove(self, owners: Owners) -> Local | None:
        scaling, rest = self._owners_of(owners)
        owner = np.concatenate([scaling, rest, *map(owners, self._graphs)])
        if (owner == SEVERAL).any():
            return None
        weight = np.ones(len(owner))
        weight[: len(scaling) + len(rest)] = np.r_[0 * scaling, self.collapsed.rest_coefficient]
        own = np.flatnonzero(self.remainder.mask([owners.name]))
        return Local((owners.name,), own[None], owner, weight)

    def release(self) -> None:
        """Make the remainder whole again."""
        self.remainder = self.globals.whole
        if self.walls is not None:
            walls = np.outer([-np.inf, np.inf], np.ones(self.remainder.dimension))
            walls[:, self.globals.kept] = self.walls
            self.walls = walls

    def multipliers(self, points: Points, count: int) -> np.ndarray:
        terms = [self.data.evaluate(graph, points).reshape(-1, count) for graph in self._graphs]
        own = super().multipliers(points, count)
        return np.vstack([own, self.collapsed.rest(points, count), *terms])

    def set_sites(self, batches: Sequence[Sequence[np.ndarray]]) -> None:
        if not self.kinds and self.quadratic.shape[0] == len(self.features.column):
            return  # every row is Gaussian, so there is nothing to fit
        super().set_sites(batches)
        self.quadratic = self._matrix_of(self.values)
        self._row_space = RowSpace.of(self.quadratic, self.features, self.surrogate.pattern)

    def gaussian_quadratic(self) -> sparse.csr_array:
        """What `quadratic` would be without the sites."""
        sites = [np.zeros((len(kind.predictors) + 1,) * 2 + (kind.count,)) for kind in self.kinds]
        return self._matrix_of(self.surrogate.values(sites))

    def _matrix_of(self, values: np.ndarray) -> sparse.csr_array:
        entries = (values / self.surrogate.share / 2, self.surrogate.pairs)
        half = sparse.csr_array(entries, (len(self.features.column),) * 2)
        return sparse.csr_array(half + half.T)

    def expand(self, coordinates: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """The value of each feature, (features, LANES)."""
        return self._expand(coordinates, Given(np.empty(0), multipliers))

    def factorise(self, given: Given, keep: bool = True) -> Factors:
        if self._row_space is None:
            return super().factorise(given, keep)
        return self._row_space.factorise(given.multipliers)

    @property
    def work(self) -> float:
        return super().work + self.factoring_work

    @property
    def factoring_work(self) -> float:
        """Roughly the arithmetic operations of one point's factorisation."""
        return self._row_space.work if self._row_space else 8 * self.surrogate.pattern.operations
