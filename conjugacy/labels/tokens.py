"""Collapsed label Gibbs for topic and admixture models.

Where the weights and the outcomes' probabilities all have Dirichlet or Beta priors, they can be
integrated out. A token's label is then drawn in proportion to

    (its group's count of k + a) × (k's count of its outcome + b) / (k's count of such tokens + Σb).

Such a sweep mixes faster than one that draws the probabilities too, and costs less.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from conjugacy.algebra import steps
from conjugacy.algebra.expressions import Points
from conjugacy.algebra.forms import positions
from conjugacy.labels.conditionals import Conditionals
from conjugacy.labels.emissions.linear import SparseEmissions
from conjugacy.labels.moves import LabelGibbs, MixtureWalkers
from conjugacy.labels.priors.grouped import Grouped
from conjugacy.labels.target import Target
from conjugacy.labels.terms import Terms
from conjugacy.labels.values import COUNTS, Values
from conjugacy.mixtures.rows import aligned_empty, from_lanes, in_lanes
from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.lanes import LANES, exp, filled, load, store, where_less
from conjugacy.numerics.resources import thread_map

SWEEPS = 7  # between draws of the probabilities
SPAN = 1024  # tokens whose random numbers are held at once
MOST_COPIES = 16  # of a cell, on average; beyond that, dealing whole cells is quicker
MOST_TOKENS = 4_000_000  # whose labels are held for each walker
# The statistics of a variable that hold its probabilities, by its prior.
_SIDES: dict[str, list[tuple[steps.Step, ...]]] = {
    "Dirichlet": [(steps.LOG,)],
    "Beta": [(steps.LOG,), (steps.COMPLEMENT, steps.LOG)],
}


@kernel(_nrt=False)
def _sweep(
    tokens: Any, labels: Any, uniforms: Any, tables: Any, priors: Any, work: Any, fresh: bool
) -> None:
    """Redraw the labels of tokens (group, item, family), and keep the three `tables` of counts.

    `priors` are the pseudo-counts. If the labels are `fresh`, they are drawn for the first time,
    and the first two `priors` are the log probabilities from which they are drawn.
    """
    (by_group, by_item, by_family), (a, b, total) = tables, priors
    count = by_group.shape[1]
    for t in range(tokens.shape[0]):
        g, i, f = tokens[t, 0], tokens[t, 1], tokens[t, 2]
        old, mass = filled(-1.0) if fresh else load(labels, (t,)), filled(0.0)
        for k in range(count):
            gap = old - filled(k)
            own = where_less(gap * gap, 0.5, 1.0, 0.0)
            store(work, (1, k), own)
            if fresh:
                mass += exp(load(a, (g, k)) + load(b, (i, k)))
            else:
                group = load(by_group, (g, k)) - own + load(a, (g, k))
                item = load(by_item, (i, k)) - own + load(b, (i, k))
                mass += group * item / (load(by_family, (f, k)) - own + load(total, (f, k)))
            store(work, (0, k), mass)
        level, label, before = load(uniforms, (t,)) * mass, filled(0.0), filled(0.0)
        for k in range(count):
            passed = (
                where_less(level, load(work, (0, k)), 1.0, 0.0) if k < count - 1 else filled(1.0)
            )
            change = passed - before - load(work, (1, k))
            store(by_group, (g, k), load(by_group, (g, k)) + change)
            store(by_item, (i, k), load(by_item, (i, k)) + change)
            store(by_family, (f, k), load(by_family, (f, k)) + change)
            label, before = label + 1.0 - passed, passed
        store(labels, (t,), label)


@dataclass(frozen=True)
class _Probabilities:
    """A table (rows, K) whose entries are the logs of distinct elements of one variable.

    `places` are their flat positions, with a Beta variable read as pairs (p, 1 - p), so that
    `places // width` numbers the vectors of probabilities.
    """

    name: str
    places: np.ndarray
    width: int

    @classmethod
    def of(cls, target: Target, terms: Terms) -> Self | None:
        matrix, names = terms.matrix, {atom.variable for atom in terms.atoms}
        single = (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all()
        if not single or len(names) != 1 or (name := names.pop()) not in target.names:
            return None
        prior, shape = target.structure.factors[name], target.data.shape(name)
        sides, ids = _SIDES.get(prior.distribution, []), terms.monomials.ids[matrix.indices]
        plain = target.users(name) == [name] and not target.structure.variables[name].restriction
        if not (plain and prior.pieces and all(atom.chain in sides for atom in terms.atoms)):
            return None
        own = [positions(shape).ravel() * len(sides) + sides.index(a.chain) for a in terms.atoms]
        places = np.concatenate([[-1], *own])[ids.max(1)]
        if (np.count_nonzero(ids, axis=1) != 1).any() or len(np.unique(places)) < len(places):
            return None
        return cls(
            name, places.reshape(-1, target.mixture.count), 2 if len(sides) == 2 else shape[-1]
        )

    def pseudo_counts(self, target: Target, values: Values) -> np.ndarray:
        """The prior's, at every place, as (places, points)."""
        [piece], points = (
            target.structure.factors[self.name].pieces or (),
            Points(target.data, values),
        )
        shape = values[self.name].shape
        sides = [np.broadcast_to(points(each.expression), shape) for each in piece.arguments[1:]]
        return np.stack(sides, axis=-2, dtype=float).reshape(-1, shape[-1])


@dataclass(eq=False)
class CollapsedGibbs(LabelGibbs):
    """Draw the labels, sweep them with the probabilities integrated out, and redraw the rest.

    Items whose probabilities belong to the same vector under each component make a *family*.
    """

    weights: _Probabilities
    outcomes: _Probabilities
    families: np.ndarray  # (items,)
    vectors: np.ndarray  # (families, K)
    pace = 2

    @classmethod
    def of(cls, conditionals: Conditionals) -> Self | None:
        """None unless the model is of this kind, and its tokens are few enough to list."""
        target = conditionals.target
        likelihood, tokens = target.likelihood, target.mixture.repeats.sum()
        if not isinstance(likelihood, Grouped) or not isinstance(
            likelihood.emissions, SparseEmissions
        ):
            return None
        if tokens > min(MOST_TOKENS, MOST_COPIES * len(likelihood.cells)):
            return None
        weights = _Probabilities.of(target, likelihood.log_weights)
        outcomes = _Probabilities.of(target, likelihood.emissions.terms)
        if weights is None or outcomes is None or weights.name == outcomes.name:
            return None
        vectors, families = np.unique(
            outcomes.places // outcomes.width, axis=0, return_inverse=True
        )
        shared = len(np.unique(vectors)) < vectors.size
        if shared or np.ptp(weights.places // weights.width, axis=1).any():
            return None
        return cls(conditionals, weights, outcomes, families.ravel(), vectors)

    def __call__(self, walkers: MixtureWalkers, adapt: bool) -> float:  # type: ignore[override]
        target, values, count = walkers.target, walkers.values, walkers.count
        likelihood: Any = target.likelihood
        item, group, copies = likelihood.cells.T
        tokens = np.column_stack([group, item, self.families[item]]).repeat(copies, axis=0)
        a, b = (each.pseudo_counts(target, values) for each in (self.weights, self.outcomes))
        totals = b.reshape(-1, self.outcomes.width, count).sum(1)[self.vectors]
        priors = [*map(in_lanes, (a[self.weights.places], b[self.outcomes.places], totals))]
        logs = (
            likelihood.weights_at(values, count),
            likelihood.emissions.log_densities(values, count),
        )
        first = [*(in_lanes(each - each.max(1, keepdims=True)) for each in logs), priors[2]]
        tables = [in_lanes(np.zeros((*each.shape[1:-1], count))) for each in priors]

        def run(task: tuple[int, np.random.Generator]) -> None:
            (block, rng), labels = task, aligned_empty(len(tokens), LANES)
            uniforms, work = aligned_empty(SPAN, LANES), aligned_empty(2, totals.shape[1], LANES)
            for sweep in range(1 + SWEEPS):
                own = [
                    tuple(x[block] for x in each) for each in (tables, priors if sweep else first)
                ]
                for start in range(0, len(tokens), SPAN):
                    span = slice(start, start + SPAN)
                    rng.random(out=uniforms[: len(tokens[span])])
                    _sweep(tokens[span], labels[span], uniforms, *own, work, sweep == 0)

        seeds = walkers.rng.integers(2**63, size=len(tables[0]))
        thread_map(
            run, enumerate(map(np.random.default_rng, seeds)), None if len(tokens) > SPAN else 1
        )
        counts, shares = (from_lanes(each, count) for each in tables[:2])
        statistics = likelihood.emissions.given(shares) | {COUNTS: counts}
        # The probabilities are out of date, so nothing else may move until they are redrawn.
        stale = {self.weights.name, self.outcomes.name}
        values = self.conditionals.redraw(values, statistics, stale, walkers.rng)
        if len(target.names) > len(stale):
            values = self.conditionals.update(values, statistics, walkers.rng, adapt)
        walkers.place(values)
        return 1.0
