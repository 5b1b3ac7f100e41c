"""Labels that are hidden Markov chains, summed out by the forward pass.

Every row has a matrix of probabilities, from the label before it to its own. At the start of a
chain all the matrix's rows are the initial distribution, so several chains run end to end as one.
Both passes stay in logs, so a state that is very unlikely for a while is never lost.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.labels.emissions import Emissions, emissions_of
from conjugacy.labels.priors.base import Likelihood, added_up, require_possible
from conjugacy.labels.terms import Terms
from conjugacy.labels.values import COUNTS, Values
from conjugacy.mixtures.rows import aligned_empty, from_lanes, in_lanes
from conjugacy.model import densities
from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.lanes import LANES, exp, filled, lane_sum, load, log, store, where_less
from conjugacy.numerics.resources import require_memory, thread_map

HEADROOM = 1e200  # a sum of odds that is this far below the best state is taken again in logs
LOG_HEADROOM = float(np.log(HEADROOM))


@kernel(_nrt=False)
def _forward(
    steps: Any, odds: Any, scores: Any, chances: Any, moves: Any, predicted: Any, joint: Any
) -> None:
    """Compute log p(labelₜ, rows up to t) in `joint`, and the same before row t in `predicted`.

    A step is (item, matrix). The other arrays end in an axis of LANES points. If the outputs
    have only two rows, the steps use them in turn. `chances` is exp(`moves`), and `odds` is room
    for one step.
    """
    count, length = scores.shape[1], joint.shape[0]
    now = length - 1
    for k in range(count):
        store(joint, (now, k), filled(-np.inf if k else 0.0))
    for t in range(steps.shape[0]):
        item, first = steps[t, 0], steps[t, 1] * count
        before, now = now, now + 1 if now + 1 < length else 0
        top = filled(-np.inf)
        for j in range(count):
            top = where_less(load(joint, (before, j)), top, top, load(joint, (before, j)))
        for j in range(count):
            store(odds, (j,), exp(load(joint, (before, j)) - top) * HEADROOM)
        for k in range(count):
            best, mass = top - LOG_HEADROOM, filled(0.0)
            for j in range(count):
                mass += load(odds, (j,)) * load(chances, (first + j, k))
            if lane_sum(where_less(mass, 1.0, 1.0, 0.0)):  # terms may have underflowed
                best, mass = filled(-np.inf), filled(0.0)
                for j in range(count):
                    term = load(joint, (before, j)) + load(moves, (first + j, k))
                    best = where_less(term, best, best, term)
                for j in range(count):
                    mass += exp(load(joint, (before, j)) + load(moves, (first + j, k)) - best)
            total = best + log(where_less(mass, 1.0, 1.0, mass))
            store(predicted, (now, k), total)
            store(joint, (now, k), total + load(scores, (item, k)))


@kernel(_nrt=False)
def _backward(
    steps: Any, moves: Any, predicted: Any, shares: Any, uniforms: Any, counts: Any
) -> None:
    """Turn the forward pass's `joint`, passed as `shares`, into P(labelₜ | all rows).

    If there are `uniforms`, each label is drawn given the next, so the shares are 0 or 1, and the
    transitions that were made are added to `counts`.
    """
    count, last = shares.shape[1], steps.shape[0] - 1
    for t in range(last, -1, -1):
        first = steps[min(t + 1, last), 1] * count
        best = mass = filled(0.0)
        if t == last:
            best = filled(-np.inf)
            for j in range(count):
                best = where_less(load(shares, (t, j)), best, best, load(shares, (t, j)))
        for j in range(count):
            own = load(shares, (t, j))
            share = exp(own - best) if t == last else filled(0.0)
            for k in range(count if t < last else 0):
                gap = own + load(moves, (first + j, k)) - load(predicted, (t + 1, k))
                share += load(shares, (t + 1, k)) * exp(where_less(0.0, gap, 0.0, gap))
            store(shares, (t, j), share)
            mass += share
        if not uniforms.shape[0]:
            for j in range(count):
                store(shares, (t, j), load(shares, (t, j)) / mass)
            continue
        level, below, passed = load(uniforms, (t,)) * mass, filled(0.0), filled(0.0)
        for j in range(count):
            below += load(shares, (t, j))
            chosen = where_less(level, below, 1.0, 0.0) - passed
            store(shares, (t, j), chosen)
            passed += chosen
            for k in range(count if t < last else 0):
                made = chosen * load(shares, (t + 1, k))
                store(counts, (first + j, k), load(counts, (first + j, k)) + made)
    for k in range(count):
        start = steps[0, 1] * count
        store(counts, (start, k), load(counts, (start, k)) + load(shares, (0, k)))


class Markov(Likelihood):
    """`matrices`, (rows,), says which block of K vectors of weights leads to each row."""

    def __init__(
        self, mixture: FiniteMixture, emissions: Emissions, log_weights: Terms, matrices: np.ndarray
    ) -> None:
        self.matrices, self.work = matrices, 2 + mixture.count / 3
        super().__init__(mixture, emissions, log_weights)

    @classmethod
    def of(cls, mixture: FiniteMixture) -> Self | None:
        """None unless the labels are Markov chains."""
        if mixture.transitions is None:
            return None
        data, count, (*batch, length) = mixture.data, mixture.count, mixture.shape
        with np.errstate(divide="ignore"):
            start = densities.pick(densities.log(mixture.links(mixture.weights)), None, slice(None))
            moves = densities.log(mixture.links(mixture.transitions))
            shapes = [(*each.shape(data)[:-2], count, count) for each in (start, moves)]
        terms, places = Terms(data, [start, moves], shapes).merged(count * count)
        starts, later = np.split(places, [prod(shapes[0][:-2])])
        matrices = np.empty((*batch, length), np.intp)
        matrices[..., :1], matrices[..., 1:] = (
            starts.reshape(shapes[0][:-2]),
            later.reshape(shapes[1][:-2]),
        )
        return cls(mixture, emissions_of(mixture, fuse=False), terms, matrices.ravel())

    def chunks(
        self, values: Values, count: int, least: int = LANES
    ) -> Iterator[tuple[Values, int]]:
        return super().chunks(values, count, least)

    def include(self, rows: np.ndarray) -> None:
        """The rows must be a leading part of all of them."""
        super().include(rows)
        self._steps = np.column_stack([self.emissions.items[rows], self.matrices[rows]])

    def order_of_entry(self, rng: np.random.Generator) -> np.ndarray:
        return np.arange(self.mixture.rows)

    def _filtered(self, values: Values, count: int, length: int) -> tuple[np.ndarray, ...]:
        """The log weights and the forward pass's two outputs of this length, in blocks of lanes."""
        shape = (-(-count // LANES), length, self.mixture.count, LANES)
        held = 8 * (3 * prod(shape) + 3 * LANES * self.size)
        require_memory(held, "The forward pass", "Shorten the chain, or use fewer states.")
        scores = in_lanes(self.emissions.log_densities(values, count))
        arrays = (
            in_lanes(self.weights_at(values, count)),
            aligned_empty(*shape),
            aligned_empty(*shape),
        )
        odds = aligned_empty(self.mixture.count, LANES)
        for block in zip(scores, np.exp(arrays[0]), *arrays, strict=True):
            _forward(self._steps, odds, *block)
        return arrays

    def _smoothed(
        self, values: Values, count: int, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's shares, and the counts of transitions. With an `rng`, the labels are drawn."""
        rows = len(self._steps)
        moves, predicted, shares = self._filtered(values, count, max(rows, 2))
        require_possible(shares[:, rows - 1].max(1))
        counts = np.zeros(moves.shape)
        for *block, counted in zip(moves, predicted, shares, counts, strict=True):
            uniforms = np.empty((0, LANES)) if rng is None else rng.random((rows, LANES))
            _backward(self._steps, *block, uniforms, counted)
        return from_lanes(shares[:, :rows], count), from_lanes(counts, count)

    def total(self, values: Values, count: int) -> np.ndarray:
        def of_chunk(chunk: tuple[Values, int]) -> np.ndarray:
            joint = self._filtered(*chunk, 2)[2][:, (len(self._steps) - 1) % 2]
            return np.logaddexp.reduce(from_lanes(joint, chunk[1]))

        return np.concatenate(thread_map(of_chunk, self.chunks(values, count))) + self.constant

    def row_densities(self, values: Values, count: int) -> np.ndarray:
        joint = self._filtered(values, count, max(len(self._steps), 2))[2][:, : len(self._steps)]
        so_far = np.logaddexp.reduce(from_lanes(joint, count), axis=1).T
        with np.errstate(invalid="ignore"):
            steps = np.diff(so_far, prepend=0)
        return np.where(so_far > -np.inf, steps, -np.inf) + self.emissions.row_constants

    def sources(self, labels: np.ndarray) -> np.ndarray:
        return self.matrices[:, None] * self.mixture.count + np.roll(labels, 1, axis=0)

    def probabilities(self, values: Values, count: int) -> np.ndarray:
        return self._smoothed(values, count, None)[0]

    def conditionals(self, values: Values, labels: np.ndarray) -> np.ndarray:
        (rows, count), size = labels.shape, self.mixture.count
        moves, _, joint = (
            from_lanes(each, count) for each in self._filtered(values, count, max(rows, 2))
        )
        vectors = self.matrices[1:, None, None] * size + np.arange(size)[:, None]
        joint[: rows - 1] += moves[vectors, labels[1:, None], np.arange(count)]
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(softmax(joint[:rows], axis=1))

    def labels(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._smoothed(values, count, rng)[0].argmax(1)

    def _given(self, shares: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
        by_item = added_up(shares, self._steps[:, 0], self.item_count)
        return self.emissions.given(by_item) | {COUNTS: counts}

    def statistics(self, values: Values, count: int, rng: np.random.Generator) -> Values:
        return self._given(*self._smoothed(values, count, rng))

    def given(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        size = self.matrices.max() + 1
        before = np.roll(shares, 1, axis=0).swapaxes(0, 1)
        counts = np.stack(
            [added_up(each[:, None] * shares, self.matrices, size) for each in before], 1
        )
        return self._given(shares, counts.reshape(-1, *shares.shape[1:]))
