"""Gaussian processes in the latent block, whose surrogate is then dense.

A process's coordinates are standard normals v under its prior, and the rows see L v, where L is
the Cholesky factor of its covariance. With T for that map, the rows' sites give the precision
TᵀQT + I, which is factorised on LAPACK.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Points
from conjugacy.blocks.gaussian.rows import BlockColumns
from conjugacy.graph.kernels import Kernel
from conjugacy.graph.processes import Process
from conjugacy.graph.remainder import Remainder
from conjugacy.latent.surrogate import Surrogate
from conjugacy.numerics import matrices
from conjugacy.numerics.heap import reuse_freed_arrays
from conjugacy.numerics.lanes import LANES
from conjugacy.numerics.resources import require_memory
from conjugacy.numerics.ridge import diagonal, solve_lower

BATCH_VALUES = 1 << 17  # in one array of a batch of matrices

type Roots = dict[str, np.ndarray]
"""Each process's Cholesky factors, (points, n, n)."""


def _spans(count: int, side: int) -> Iterator[slice]:
    step = -(-BATCH_VALUES // side**2)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


@dataclass(frozen=True)
class DenseFactors:
    """As the sparse `Factors`, with the coordinates taken in `order`.

    `roots` is the very dictionary that the points' `Given` holds, so `adopt` updates that too.
    """

    order: np.ndarray
    roots: Roots
    lower: np.ndarray
    shift: np.ndarray  # L⁻¹h, (points, size, 1)
    log_det: np.ndarray
    squares: np.ndarray
    cancellation: np.ndarray

    def _stacked(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[self.order].T[..., None]

    def _in_place(self, stacked: np.ndarray) -> np.ndarray:
        out = np.empty((len(self.order), len(stacked)))
        out[self.order] = stacked[..., 0].T
        return out

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """Turn standard normals into draws from the surrogate."""
        right = noise.T[..., None] - self.shift
        return self._in_place(solve_lower(self.lower, right, transposed=True))

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """The inverse of `colour`."""
        return (self.lower.mT @ self._stacked(vectors) + self.shift)[..., 0].T.copy()

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        """Turn a gradient in the coordinates into one in the standard normals."""
        return solve_lower(self.lower, self._stacked(gradients))[..., 0].T.copy()

    def adopt(self, other: "DenseFactors", taken: np.ndarray) -> None:
        """Take over the other's factors at the points where `taken` is true."""
        names = ("lower", "shift", "log_det", "squares", "cancellation")
        pairs = [(getattr(self, name), getattr(other, name)) for name in names]
        for ours, theirs in pairs + [(self.roots[n], other.roots[n]) for n in self.roots]:
            for point in np.flatnonzero(taken):
                ours[point] = theirs[point]


class LatentProcesses:
    """The processes among a target's columns. Coordinates are (size, points)."""

    def __init__(
        self,
        processes: Mapping[str, Process],
        columns: BlockColumns,
        surrogate: Surrogate,
        remainder: Remainder,
    ) -> None:
        self._processes, self._remainder, features = processes, remainder, surrogate.features
        self._size = size = features.size
        remedy = "pm.gp.HSGP needs no such matrices."
        require_memory(80.0 * LANES * size**2, f"A latent process of {size:,} values", remedy)
        reuse_freed_arrays()
        self._kernels = {
            n: Kernel(p.covariance, remainder.data, p.size) for n, p in processes.items()
        }
        basis = features.basis.tocsr()
        self._vectors = [
            (name, basis[columns.span(name).start + index].indices)
            for name, process in processes.items()
            for index in process.index
        ]
        self._own = np.concatenate([at for _, at in self._vectors])
        # The processes come first, each in one piece, and the constant last.
        self._order = np.r_[self._own, np.setdiff1d(np.arange(size), self._own)]
        place = np.argsort(np.r_[self._order, size])
        row, column, self._left, self._right = surrogate.terms
        row, column, term = place[row], place[column], np.arange(len(row))
        below = row != column
        flat = np.r_[row * (size + 1) + column, (column * (size + 1) + row)[below]]
        self._entries, entry = np.unique(flat, return_inverse=True)
        self._gather = sparse.csr_array((np.ones(len(flat)), (entry, np.r_[term, term[below]])))
        # Where no row holds two values of the processes, their part of Q is diagonal.
        self._diagonal = not (below & (np.maximum(row, column) < len(self._own))).any()

    @property
    def work(self) -> float:
        """Roughly the arithmetic operations of one point, in the units of the target's."""
        kernels = sum(30 * kernel.work + kernel.size**3 / 3 for kernel in self._kernels.values())
        return (kernels + self._size**3) / 2

    def roots(self, vectors: np.ndarray) -> Roots:
        """The Cholesky factors at the remainder's vectors (points, dimension)."""
        distinct, which = np.unique(vectors, axis=0, return_inverse=True)
        if len(distinct) < len(vectors):
            return {name: root[which] for name, root in self.roots(distinct).items()}
        points, roots = self._remainder.points(vectors), {}
        for name, kernel in self._kernels.items():
            roots[name] = np.empty((len(vectors), kernel.size, kernel.size))
            for span in _spans(len(vectors), kernel.size):
                roots[name][span] = kernel.root(points, span)
        return roots

    def seen(self, coordinates: np.ndarray, roots: Roots, transposed: bool = False) -> np.ndarray:
        """T times the coordinates, or Tᵀ times a gradient."""
        out = coordinates.copy()
        for name, at in self._vectors:
            root = roots[name].mT if transposed else roots[name]
            out[at] = (root @ np.ascontiguousarray(coordinates[at].T)[..., None])[..., 0].T
        return out

    def log_prior(self, coordinates: np.ndarray) -> np.ndarray:
        """The log density of the processes' coordinates."""
        return -0.5 * (np.square(coordinates[self._own]) + np.log(2 * np.pi)).sum(0)

    def gradient(self, coordinates: np.ndarray, roots: Roots, of_rows: np.ndarray) -> np.ndarray:
        """The gradient with the prior's, from the rows' gradient in what they see."""
        gradient = self.seen(of_rows, roots, transposed=True)
        gradient[self._own] -= coordinates[self._own]
        return gradient

    def _transform(self, form: np.ndarray, roots: Sequence[np.ndarray]) -> None:
        """Overwrite Q (points, size + 1, size + 1) with TᵀQT, where those roots make up T."""
        ends = np.cumsum([0, *(root.shape[1] for root in roots)])
        own, weights = ends[-1], diagonal(form)[:, : ends[-1]].copy()
        pieces = [(root, slice(*ends[i : i + 2])) for i, root in enumerate(roots)]
        for root, at in pieces:
            first = own if self._diagonal else 0
            form[:, first:, at] = form[:, first:, at] @ root
        for root, at in pieces:  # only the lower triangle is read
            if self._diagonal:
                rows = np.sqrt(weights[:, at, None].clip(0)) * root
                form[:, at, at] = rows.mT @ rows
            else:
                form[:, at, : at.stop] = root.mT @ form[:, at, : at.stop]

    def factorise(self, values: np.ndarray, multipliers: np.ndarray, roots: Roots) -> DenseFactors:
        """The surrogate at some points, given the values of its terms."""
        size, count = self._size, multipliers.shape[1]
        entries = self._gather @ (
            values[:, None] * multipliers[self._left] * multipliers[self._right]
        )
        lower, last = np.empty((count, size, size)), np.empty((count, size + 1))
        sizes = np.empty((count, size))
        for span in _spans(count, size):
            form = np.zeros((span.stop - span.start, size + 1, size + 1))
            form.reshape(len(form), -1)[:, self._entries] = entries[:, span].T
            self._transform(form, [roots[name][span] for name, _ in self._vectors])
            diagonal(form)[:, : len(self._own)] += 1
            lower[span], last[span] = matrices.cholesky(form[:, :-1, :-1]), form[:, -1]
            sizes[span] = diagonal(form)[:, :-1]
        shift, pivots = solve_lower(lower, last[:, :-1, None]), diagonal(lower) ** 2
        squares = last[:, -1] - np.square(shift).sum((1, 2))
        log_det, cancellation = np.log(pivots).sum(1), (sizes / pivots).sum(1)
        return DenseFactors(self._order, roots, lower, shift, log_det, squares, cancellation)

    def restore(self, vectors: np.ndarray, values: dict[Any, np.ndarray]) -> dict[Any, np.ndarray]:
        """The model's own variables, from `values` in which each process is its coordinates.

        A non-centred one stays so, and its product L @ v is added under that graph variable.
        """
        count, values = len(vectors), dict(values)
        seen = {name: np.empty((*p.index.shape, count)) for name, p in self._processes.items()}
        for start in range(0, count, LANES):
            span = slice(start, start + LANES)
            for name, root in self.roots(vectors[span]).items():
                v = values[name].reshape(-1, count)[self._processes[name].index, span]
                seen[name][..., span] = (root @ v.T).T
        for name, process in self._processes.items():
            if process.mean is None:
                values[process.product] = seen[name].swapaxes(0, 1)
            else:
                data = self._remainder.data
                mean = data.evaluate(process.mean, Points(data, values))
                values[name] = mean + seen[name].reshape(values[name].shape)
        return values
