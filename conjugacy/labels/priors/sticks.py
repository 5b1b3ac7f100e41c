"""Stick-breaking weights, as in a truncated Dirichlet or Pitman-Yor process.

Let nₖ rows have label k, and tₖ have a later one. Then stick k is Beta(a + nₖ, b + tₖ), and with
the sticks integrated out the labels have probability Πₖ B(a + nₖ, b + tₖ) / B(a, b). That moves
the concentration, and the order of the components, before the sticks are drawn again.

Weights that are divided by their sum, 1 - r, bring a factor (1 - r)⁻ⁿ. It is a negative binomial
series in r, so a drawn number of phantom rows after the last component makes it conjugate too.
"""

from collections.abc import Sequence
from math import lgamma
from typing import Any

import numpy as np
from scipy.special import betaln

from conjugacy.algebra.expressions import Expression, Points, call
from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.graph.labels.symmetry import Symmetry
from conjugacy.labels.priors.concentration import Step, WeightUpdate
from conjugacy.labels.values import COUNTS, LIMITS, OFF, Values, choose, log_beta_draws
from conjugacy.model.factors import Space
from conjugacy.numerics.compiling import kernel

SWAPS = 12  # that are tried in a sweep
MOST_DROPPED = 1e-5  # of the weight, within which PyMC takes weights to sum to 1
_DEALT = "<dealt>"  # the counts of the components, and then that of the phantom rows


def _log_weights(ending: str, count: int, taken: np.ndarray, left: np.ndarray) -> np.ndarray:
    """The log weights (K, points), from log v and log(1 - v)."""
    before = np.cumsum(np.r_[np.zeros_like(left[:1]), left[: count - 1]], axis=0)
    if ending in ("weights", "rest"):
        return before + np.r_[taken[: count - 1], np.zeros_like(left[:1])]
    logs = before + taken
    return logs - np.log(-np.expm1(left.sum(0))) if ending == "normalised" else logs


def log_weights_of(mixture: FiniteMixture) -> Expression:
    """The log weights, worked out so that a weight of 1 minus all the others keeps its digits."""
    sticks = mixture.sticks
    assert sticks is not None

    def compute(v: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            if sticks.ending == "weights":
                return np.log(v)
            return _log_weights(sticks.ending, mixture.count, np.log(v), np.log1p(-v))

    return call(compute, "stick-breaking", mixture.links(mixture.data.graph.free[sticks.name]))


@kernel(error_model="numpy")
def _swap_components(counts: Any, a: Any, b: Any, uniforms: Any, order: Any) -> None:
    """Make Metropolis swaps of the counts (points, sticks + 1), and the same ones in `order`.

    Each swaps an occupied component with any other, which is a symmetric proposal.
    """
    size, sticks = order.shape[1], counts.shape[1] - 1
    for p in range(len(counts)):
        n, occupied = counts[p], np.count_nonzero(counts[p, :size])
        for first, second, level in uniforms[p] if occupied else uniforms[p, :0]:
            i, skipped = -1, int(first * occupied) + 1
            while skipped:
                i += 1
                skipped -= n[i] > 0
            # Near neighbours trade most easily. The offset's law is the same in both directions.
            offset = int(size ** abs(2 * second - 1))
            j = i + offset if second > 0.5 else i - offset
            if not 0 <= j < size:
                continue
            low, high = min(i, j), max(i, j)
            gain, tail = 0.0, n[high + 1 :].sum()
            new_tail = tail
            for k in range(high, low - 1, -1):
                own, new = n[k], n[low] if k == high else n[high] if k == low else n[k]
                if k < sticks:
                    gain += lgamma(b[p, k] + new_tail) - lgamma(a[p, k] + b[p, k] + new + new_tail)
                    gain -= lgamma(b[p, k] + tail) - lgamma(a[p, k] + b[p, k] + own + tail)
                    gain += lgamma(a[p, k] + new) - lgamma(a[p, k] + own) if new != own else 0.0
                tail, new_tail = tail + own, new_tail + new
            if gain > np.log(level):
                n[i], n[j], order[p, i], order[p, j] = n[j], n[i], order[p, j], order[p, i]


class StickUpdate(WeightUpdate):
    """Moves the sticks and their parameters, and reorders components that are otherwise alike."""

    def __init__(self, mixture: FiniteMixture, symmetry: Symmetry) -> None:
        assert mixture.sticks is not None
        self.sticks, self.symmetry, self.data = mixture.sticks, symmetry, mixture.data
        self.name, self.count = self.sticks.name, mixture.count
        self._shapes = mixture.links(self.sticks.a), mixture.links(self.sticks.b)
        self.length = self.data.shape(self.name)[0] - (self.sticks.ending == "weights")
        self.used = self.count - (self.sticks.ending in ("weights", "rest"))  # sticks that count

    def parameters(self, values: Values, count: int) -> list[np.ndarray]:
        """The a and b of every stick, each as (sticks, count)."""
        points = Points(self.data, values)
        return [np.broadcast_to(points(each), (self.length, count)) for each in self._shapes]

    def _counts(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """The rows at each stick, and those after it, each as (sticks, count)."""
        dealt = values[_DEALT]
        own, later = np.zeros((2, self.length, dealt.shape[1]))
        own[: self.used], later[: self.used] = dealt[:-1], np.cumsum(dealt[:0:-1], axis=0)[::-1]
        return own, later

    def log_marginal(self, values: Values, count: int) -> np.ndarray:
        (a, b), (own, later) = self.parameters(values, count), self._counts(values)
        reached, terms = own + later > 0, np.zeros(own.shape)
        at_a, at_b = a[reached], b[reached]
        terms[reached] = betaln(at_a + own[reached], at_b + later[reached]) - betaln(at_a, at_b)
        return np.where(((a > 0) & (b > 0)).all(0), terms.sum(0), -np.inf)

    def _swap(self, values: Values, rng: np.random.Generator) -> dict[str, np.ndarray]:
        dealt = values[_DEALT].T.copy()
        a, b = (each.T.astype(float, order="C") for each in self.parameters(values, len(dealt)))
        order = np.tile(np.arange(self.count), (len(dealt), 1))
        _swap_components(dealt, a, b, rng.random((len(dealt), SWAPS, 3)), order)
        masks = {OFF: np.take_along_axis(values[OFF], order.T, 0)} if OFF in values else {}
        return self.symmetry.permute(values, order.T) | masks | {_DEALT: dealt.T}

    def _draw(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        """The variable, from its conditional."""
        shapes = np.add(self.parameters(values, values[_DEALT].shape[1]), self._counts(values))
        return self.value_of(*log_beta_draws(shapes, rng))

    def from_prior(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the variable, given its parents' `values`."""
        return self.value_of(*log_beta_draws(np.array(self.parameters(values, count)), rng))

    def value_of(self, taken: np.ndarray, left: np.ndarray) -> np.ndarray:
        """The variable, from log v and log(1 - v)."""
        if self.sticks.ending != "weights":
            return np.exp(taken).clip(*LIMITS[Space.UNIT])
        return np.exp(_log_weights("weights", self.count, taken, left)).clip(*LIMITS[Space.SIMPLEX])

    def pieces(self, values: Values) -> np.ndarray:
        """The log length of each piece of the stick, and then of any that is left over."""
        if self.sticks.ending == "weights":
            return np.log(values[self.name])
        v = values[self.name][: self.used]
        return _log_weights("rest", self.used + 1, np.log(v), np.log1p(-v))

    def __call__(
        self, values: Values, steps: Sequence[Step], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        ending, dealt = self.sticks.ending, values[COUNTS][0]
        if self.used == self.count:
            kept = -np.expm1(np.log1p(-values[self.name]).sum(0))
            mean = rng.standard_gamma(dealt.sum(0)) * (1 - kept) / kept * (ending == "normalised")
            dealt = np.r_[dealt, rng.poisson(mean.clip(max=1e15))[None]]
        if self.symmetry.but_for_sticks:
            steps = [*steps, lambda state: self._swap(state, rng)]
        if ending == "dropped" and steps:
            # One step is reversible, as Metropolis's rejection below requires. Several are not.
            steps = [steps[int(rng.integers(len(steps)))]]
        state = {**values, _DEALT: dealt}
        for step in steps:
            state = step(state)
        state[self.name] = self._draw(state, rng)
        allowed = (np.prod(1 - state[self.name], axis=0) < MOST_DROPPED) | (ending != "dropped")
        return choose(allowed, state, values)
