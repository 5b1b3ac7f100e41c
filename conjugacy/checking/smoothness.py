"""Find the variables along which a density jumps, or has a slope that is not its gradient.

Over a short step, the log density rises by the step times the mean of the gradients at its two
ends. Where it does not, the step is halved again and again. The mismatch vanishes at a bend or a
kink, where the gradient identities still hold. It stays at a jump or a wall, where they do not.
"""

from collections.abc import Callable, Mapping

import numpy as np

STEP = 0.4  # in conditional standard deviations
PROBES = 200
FOLLOWED = 8  # steps that are halved, of those that fit worst
HALVINGS = 7
FEW_HALVINGS = 3
STEEP = 0.06  # a mismatch after those, just over what the kink of a Laplace density leaves
MAX_JUMP = 0.02  # in the log density
TINY = 1 / 16  # the share of a step over which the gradient is compared with the slope
SLOPES = 32  # such short steps
SUSPECT = 2.6  # standard errors in one identity, past which its coordinate is probed
OUTERMOST = 16

type WithGradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Smoothness:
    """Probes a density about draws (points, dimension), with their log densities and gradients.

    `lengths` is roughly each coordinate's standard deviation given the others, at each draw.
    """

    def __init__(
        self,
        density: WithGradient,
        vectors: np.ndarray,
        heights: np.ndarray,
        gradients: np.ndarray,
        lengths: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.density, self.lengths, self.rng = density, lengths, rng
        self.finite = np.isfinite(gradients).all(0)  # the other coordinates are never moved
        self.vectors, self.gradients = vectors, np.where(self.finite, gradients, 0)
        self.states = np.column_stack([heights, vectors, self.gradients])

    def _state(self, vectors: np.ndarray) -> np.ndarray:
        """A row for each point: its log density, its coordinates and its gradient."""
        heights, gradients = self.density(vectors)
        return np.column_stack([heights, vectors, np.where(self.finite, gradients, 0)])

    @staticmethod
    def _mismatch(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        (here, slope), (there, other) = (np.split(state[:, 1:], 2, 1) for state in (start, end))
        with np.errstate(invalid="ignore"):
            error = end[:, 0] - start[:, 0] - np.vecdot(there - here, slope + other) / 2
        return np.where(np.isfinite(error), np.abs(error), np.inf)

    def _jumps(self, index: np.ndarray, directions: np.ndarray, steep: float = np.inf) -> bool:
        """Whether steps from some of the draws meet a jump, a wall or a wrong gradient.

        A mismatch over `steep` after a few halvings counts as a wall too.
        """
        start, vectors = self.states[index], self.vectors[index]
        steps = STEP * directions * self.lengths[index]
        steps /= np.maximum(np.abs(np.vecdot(steps, self.gradients[index])) / 2, 1)[:, None]
        nearby = self._state(vectors[:SLOPES] + TINY * steps[:SLOPES])
        if np.median(self._mismatch(start[:SLOPES], nearby)) > TINY * MAX_JUMP:
            return True
        end = self._state(vectors + steps)
        for halving in range(HALVINGS):
            errors = self._mismatch(start, end)
            if halving == FEW_HALVINGS and errors.max() > steep:
                return True
            worst = np.argsort(-errors)[: min(FOLLOWED, np.count_nonzero(errors > MAX_JUMP))]
            if not len(worst):
                return False
            start, end = start[worst], end[worst]
            middle = self._state((start + end)[:, 1 : 1 + vectors.shape[1]] / 2)
            start, end = np.concatenate([start, middle]), np.concatenate([middle, end])
        return bool((self._mismatch(start, end) > MAX_JUMP).any())

    def _jumps_at_random(self, spans: list[np.ndarray]) -> bool:
        index = self.rng.permutation(len(self.vectors))[:PROBES]
        directions = np.zeros((len(index), self.vectors.shape[1]))
        for span in spans:
            noise = self.rng.standard_normal((len(index), len(span)))
            directions[:, span] = noise / np.sqrt(len(span) * len(spans))
        return self._jumps(index, directions)

    def _jumps_where_suspect(self, span: np.ndarray) -> bool:
        """Look harder along a coordinate that seems to break an identity, as a wall would make it.

        A mean gradient points at the wall. One in a tail is met by steps from the outermost draws.
        """
        values, slopes = self.vectors[:, span], self.gradients[:, span]
        terms = np.stack([slopes * self.lengths[:, span], 1 + (values - values.mean(0)) * slopes])
        z = terms.mean(1) / (terms.std(1) + 1e-12) * np.sqrt(len(slopes))
        worst = np.abs(z).max(0).argmax()
        if np.abs(z).max() ** 2 < SUSPECT**2 + 2 * np.log(len(span)):
            return False
        some, order = self.rng.permutation(len(values))[: 2 * PROBES], values[:, worst].argsort()
        low, high = order[:OUTERMOST], order[-OUTERMOST:]
        directions = np.zeros((len(some) + len(low) + len(high), self.vectors.shape[1]))
        signs = [np.sign(z[0, worst]), -1, 1]
        directions[:, span[worst]] = np.repeat(signs, [len(some), len(low), len(high)])
        # Too few draws may have touched a steep wall for their gradients to balance.
        return self._jumps(np.concatenate([some, low, high]), directions, STEEP)

    def smooth_variables(self, spans: Mapping[str, np.ndarray]) -> list[str]:
        """Those of the variables, each with its coordinates, for which the identities hold."""
        names = [name for name, span in spans.items() if self.finite[span].all()]
        if names and self._jumps_at_random([spans[name] for name in names]):
            names = [name for name in names if not self._jumps_at_random([spans[name]])]
        return [name for name in names if not self._jumps_where_suspect(spans[name])]
