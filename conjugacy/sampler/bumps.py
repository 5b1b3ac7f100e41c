"""A mixture of warped Gaussians, with the heavy tails that keep importance weights bounded."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, gammaincinv, gammaln, ndtri, softmax
from scipy.stats import qmc

from conjugacy.sampler.component import Component
from conjugacy.sampler.weights import effective_size

TAIL_DEGREES = 4.0
SINGLE_WIDTH = 2.0
DEFENCE_WIDTH = 3.0


@dataclass(frozen=True)
class Tails:
    """How much of a mixture is spent on guarding against what it has not seen."""

    joint: float  # share of each component whose scores are jointly Student's t
    width: float  # of that t
    single: float  # share in which one score alone is Cauchy, as when one scale nears zero
    defence: float  # share of one wide Cauchy over all the components

    @property
    def shares(self) -> np.ndarray:
        return np.array([1 - self.joint - self.single, self.joint, self.single])


EXPLORING = Tails(joint=1 / 4, width=1.4, single=1 / 8, defence=1 / 32)
SAMPLING = Tails(joint=1 / 10, width=1.1, single=1 / 40, defence=1 / 128)


@dataclass(frozen=True)
class Bumps:
    """A normalised density on d dimensions that can be drawn from."""

    components: tuple[Component, ...]
    shares: np.ndarray
    tails: Tails = SAMPLING

    @property
    def dimension(self) -> int:
        return len(self.components[0].centre)

    @cached_property
    def _defence(self) -> Component:
        centres = np.array([component.centre for component in self.components])
        centre = self.shares @ centres
        blocks = [
            np.sqrt(share) * np.vstack([component.factor.T, component.centre - centre])
            for share, component in zip(self.shares, self.components, strict=True)
        ]
        return Component.gaussian(centre, DEFENCE_WIDTH * np.linalg.qr(np.vstack(blocks), "r").T)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws (n, d)."""
        return self._transform(rng.random((n, self.dimension + 2)))

    def spread(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Scrambled Sobol' draws (n, d), n a power of two: same law, far more even."""
        # Seeding by a number leaves the caller's generator free of SciPy's spawning.
        sobol = qmc.Sobol(self.dimension + 2, rng=int(rng.integers(2**63)))
        return self._transform(sobol.random(n))

    def _transform(self, uniforms: np.ndarray) -> np.ndarray:
        """Column 0 picks the part, the last a t's radius or axis, and the rest the scores."""
        uniforms = uniforms.clip(1e-12, 1 - 1e-12)
        tails = self.tails
        parts = np.outer(self.shares, tails.shares).ravel() * (1 - tails.defence)
        owner, kind = np.divmod(np.cumsum(parts).searchsorted(uniforms[:, 0]), 3)
        points = ndtri(uniforms[:, 1:-1])
        for rows, degrees, width in (
            (kind == 1, TAIL_DEGREES, tails.width),
            (owner == len(self.components), 1.0, 1.0),
        ):
            precisions = gammaincinv(degrees / 2, uniforms[rows, -1]) / (degrees / 2)
            points[rows] *= width / np.sqrt(precisions)[:, None]
        rows = np.flatnonzero(kind == 2)
        axes = (uniforms[rows, -1] * self.dimension).astype(int)
        points[rows, axes] = SINGLE_WIDTH * np.tan(np.pi * (uniforms[rows, axes + 1] - 0.5))
        for index, component in enumerate((*self.components, self._defence)):
            rows = owner == index
            points[rows] = component.points(points[rows])
        return points

    def logpdf(self, points: np.ndarray) -> np.ndarray:
        """The log density (n,) at points (n, d)."""
        scores, log_jacobian = self._defence.scores(points)
        defence = log_student(np.square(scores).sum(axis=1), self.dimension, 1.0) + log_jacobian
        return np.logaddexp(
            np.log1p(-self.tails.defence) + _log_sum(self._log_parts(points)),
            np.log(self.tails.defence) + defence,
        )

    def _log_parts(self, points: np.ndarray) -> np.ndarray:
        """Each component's share times its density, in logs (components, n)."""
        parts = np.empty((len(self.components), len(points)))
        for part, share, component in zip(parts, self.shares, self.components, strict=True):
            scores, log_jacobian = component.scores(points)
            part[:] = np.log(share) + _log_scores(scores.T, self.tails) + log_jacobian
        return parts

    def _memberships(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(self.components) == 1:
            return weights[None]
        return softmax(self._log_parts(points), axis=0) * weights

    def refit(self, points: np.ndarray, weights: np.ndarray) -> Self:
        """One step of EM on weighted points."""
        return self._fitted(self.components, points, self._memberships(points, weights))

    def split(self, points: np.ndarray, weights: np.ndarray, least_size: float) -> Self:
        """Halve each component that has the points for it, across the axis of a funnel or bend."""
        parents, halves = [], []
        for component, members in zip(
            self.components, self._memberships(points, weights), strict=True
        ):
            if effective_size(members) < 2 * least_size or members.sum() < 0.02:
                parents.append(component)
                halves.append(members)
                continue
            scores = component.scores(points)[0].clip(-4, 4)
            # Entry (i, j) is how much the spread of score j changes with score i.
            coupling = np.square((scores.T * members) @ (np.square(scores) - 1))
            axis = (coupling.sum(axis=1) + coupling.sum(axis=0) / 2).argmax()
            side = expit(3 * scores[:, axis])
            parents += [component, component]
            halves += [members * side, members * (1 - side)]
        return self._fitted(tuple(parents), points, np.array(halves))

    def _fitted(
        self, parents: tuple[Component, ...], points: np.ndarray, memberships: np.ndarray
    ) -> Self:
        components = tuple(
            parent.refit(points, members) if members.any() else parent
            for parent, members in zip(parents, memberships, strict=True)
        )
        return replace(self, components=components, shares=with_floor(memberships.sum(axis=1)))


def with_floor(masses: np.ndarray) -> np.ndarray:
    """Shares in proportion to masses, but none so small that its component is never tried."""
    shares = np.maximum(masses / masses.sum(), 0.02 / len(masses))
    return shares / shares.sum()


def _log_sum(terms: np.ndarray) -> np.ndarray:
    """`logsumexp` down the rows, for finite terms, at a third of the cost."""
    top = terms.max(axis=0)
    return top + np.log(np.exp(terms - top).sum(axis=0))


def _log_scores(scores: np.ndarray, tails: Tails) -> np.ndarray:
    """The log density (n,) of a component's scores (d, n)."""
    dimension = len(scores)
    squares = np.square(scores)
    joint = log_student(squares.sum(axis=0) / tails.width**2, dimension, TAIL_DEGREES)
    # The cap keeps a huge score from swamping the others, from which it is subtracted again.
    normals = -(np.minimum(squares, 1e4) + np.log(2 * np.pi)) / 2
    light = normals.sum(axis=0)
    cauchys = -np.log(np.pi * (SINGLE_WIDTH + squares / SINGLE_WIDTH))
    single = light + _log_sum(cauchys - normals) - np.log(dimension)
    kinds = np.array([light, joint - dimension * np.log(tails.width), single])
    return _log_sum(kinds + np.log(tails.shares)[:, None])


def log_student(radii: np.ndarray, dimension: int, degrees: float) -> np.ndarray:
    """The standard multivariate t's log density at squared radii."""
    power = (degrees + dimension) / 2
    constant = gammaln(power) - gammaln(degrees / 2) - dimension / 2 * np.log(degrees * np.pi)
    return constant - power * np.log1p(radii / degrees)
