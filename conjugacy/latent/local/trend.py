"""What the walkers learn of how the local variables follow the global ones."""

from collections.abc import Sequence

import numpy as np

SCALE = 0.85  # of the Student-t proposals, in standard deviations
WALKING_SHARE = 0.2  # of the proposals, which step from the present value
MAX_STRETCH = 1.2  # of a log spread with a global coordinate; a centred hierarchy's is 1


class Trend:
    """A regression of the remainder's coordinates on the global ones, which are `kept`.

    Each of the `groups` (variables, elements) has the coordinates of local variables that move
    together. The elements of a variable spread about their mean by a factor whose logarithm is
    linear in the global coordinates, with the slopes `stretches` (globals, variables). With that
    factor taken out, each element is linear in them, with `slopes` (globals, dimension).
    """

    def __init__(self, centre: np.ndarray, kept: np.ndarray, groups: Sequence[np.ndarray]) -> None:
        self.centre, self.kept, self.groups = centre, kept, groups
        self.variables = [variable for group in groups for variable in group]
        self.slopes = np.zeros((kept.sum(), len(centre)))
        self.slopes[:, kept] = np.eye(kept.sum())
        self.stretches = np.zeros((kept.sum(), len(self.variables)))
        self.residuals = np.zeros((1, len(centre)))
        self._roots = [np.tile(np.eye(len(group)), (group.shape[1], 1, 1)) for group in groups]

    def _offsets(self, points: np.ndarray) -> np.ndarray:
        return points[:, self.kept] - self.centre[self.kept]

    def _stretched(self, points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        points = points.copy()
        for own, factor in zip(self.variables, np.exp(offsets @ self.stretches).T, strict=True):
            mean = (values := points[:, own]).mean(1, keepdims=True)
            points[:, own] = mean + factor[:, None] * (values - mean)
        return points

    def carry(self, points: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move the global coordinates by `steps` (n, globals), and the local ones along with them.

        Returns the new points and the log Jacobian. The opposite steps undo it.
        """
        offsets = self._offsets(points)
        sheared = self._stretched(points, -offsets) + steps @ self.slopes
        freedoms = [len(own) - 1 for own in self.variables]
        return self._stretched(sheared, offsets + steps), steps @ self.stretches @ freedoms

    def offers(
        self, points: np.ndarray, position: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Propose each element of one group, from nothing but its own value and the global ones.

        Most proposals are independent, from a Student-t with 2 degrees of freedom about the trend,
        whose tails leave no element stranded. Returns their values
        (n, variables, elements), and log q(old | new) - log q(new | old) as (n, elements).
        """
        group, root, offsets = self.groups[position], self._roots[position], self._offsets(points)
        first = sum(map(len, self.groups[:position]))
        stretches = self.stretches[:, first : first + len(group), None]
        scale = SCALE * np.exp(np.tensordot(offsets, stretches, 1))
        centre = self._stretched(self.centre + offsets @ self.slopes, offsets)[:, group]
        present = points[:, group]
        distance = (present - centre) / scale
        for k in range(len(group)):
            distance[:, k] -= (root[:, k, :k].T * distance[:, :k]).sum(1)
            distance[:, k] /= root[:, k, k]
        chances = rng.random(present.shape)
        products = 2 * chances * (1 - chances)  # which is 1 / (2 + t²) at the quantile t
        bias = -1.5 * np.log((2 + np.square(distance)) * products)
        steps = scale * np.einsum("ekm,nme->nke", root, (2 * chances - 1) / np.sqrt(products))
        walking = rng.random((len(points), 1, group.shape[1])) < WALKING_SHARE
        proposed = np.where(walking, present + steps / 2, centre + steps)
        return proposed, np.where(walking, 0, bias).sum(1)

    def learn(self, points: np.ndarray) -> None:
        """Fit the trend to points (n, dimension)."""
        self.centre = points.mean(0)
        offsets = self._offsets(points)
        solver = np.linalg.pinv(offsets)
        spreads = np.column_stack([points[:, own].std(1) for own in self.variables])
        self.stretches = (solver @ np.log(spreads + 1e-300)).clip(-MAX_STRETCH, MAX_STRETCH)
        points = self._stretched(points, -offsets)
        self.centre = points.mean(0)
        for own in self.variables:
            slopes = solver @ points[:, own]
            typical = np.median(slopes, axis=1, keepdims=True)
            # Hundreds of slopes that are only noise would together pin the global coordinates.
            noise = np.outer(np.square(solver).sum(1), points[:, own].var(0))
            clear = np.square(slopes - typical) > 3 * np.log(len(own)) * noise
            self.slopes[:, own] = np.where(clear, slopes, typical)
        self.residuals = points - self.centre - offsets @ self.slopes
        for root, group in zip(self._roots, self.groups, strict=True):
            own = self.residuals[:, group].T
            # A little of the last fit keeps the proposals from collapsing where few have moved.
            root[...] = np.linalg.cholesky(own @ own.mT / len(points) + root @ root.mT / 25)
