"""Full, tied, diagonal and spherical covariances as one thing: blocks on a diagonal, some shared.

Covariances are held as (components, blocks, size, size), with an axis of length 1 where they are
shared along it. For K components and d columns, that is

    full (K, 1, d, d)    tied (1, 1, d, d)    diag (K, d, 1, 1)    spherical (K, 1, 1, 1)

Every update is then the same formula, with statistics summed over the shared axes.
"""

import numpy as np

from conjugacy.mixtures.components import Components
from conjugacy.mixtures.passes import Scatter
from conjugacy.mixtures.rows import Floats

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")


class CovarianceLayout:
    """The shapes of one covariance type. `public_shape` is scikit-learn's."""

    def __init__(self, kind: str, count: int, columns: int) -> None:
        self.count, self.columns = count, columns
        self.shape, self.public_shape = {
            "full": ((count, 1, columns, columns), (count, columns, columns)),
            "tied": ((1, 1, columns, columns), (columns, columns)),
            "diag": ((count, columns, 1, 1), (count, columns)),
            "spherical": ((count, 1, 1, 1), (count,)),
        }[kind]
        self.one_component_shape = self.public_shape[kind != "tied" :]
        self.size = self.shape[-1]
        self.blocks = columns // self.size  # of each component, before sharing
        self.scatter: Scatter = "diagonal" if self.size == 1 else "full"
        self.free_parameters = self.shape[0] * self.shape[1] * self.size * (self.size + 1) // 2
        self.identity = np.eye(self.size)
        self._shared_axes = tuple(axis for axis in (0, 1) if self.shape[axis] == 1)

    def split(self, scatter: Floats) -> Floats:
        """Each component's scatter as (K, blocks, size, size)."""
        return scatter.reshape(-1, self.blocks, self.size, self.size)

    def outer(self, vectors: Floats) -> Floats:
        """The diagonal blocks of vv', (K, blocks, size, size), for `vectors` of shape (K, d)."""
        parts = vectors.reshape(-1, self.blocks, self.size, 1)
        return parts * parts.mT

    def pool(self, matrices: Floats) -> Floats:
        """Sum (K, blocks, size, size) over the components and blocks that share a covariance."""
        return matrices.sum(axis=self._shared_axes, keepdims=True)

    def pool_counts(self, counts: Floats) -> Floats:
        """How many vectors inform each covariance, from each component's count, (K,)."""
        return self.pool(counts.repeat(self.blocks).reshape(-1, self.blocks, 1, 1))

    def by_component(self, values: Floats) -> Floats:
        """Sum a value for each covariance over each component's blocks, giving (K,)."""
        return np.broadcast_to(values, (self.count, self.blocks)).sum(axis=1)

    def components(self, log_weights: Floats, means: Floats, factors: Floats) -> Components:
        """What the passes read, from upper triangular factors of the blocks' precisions."""
        if self.size == 1:
            return Components.diagonal(log_weights, means, 1 / factors[..., 0, 0])
        return Components.full(log_weights, means, factors=factors[..., 0, :, :])
