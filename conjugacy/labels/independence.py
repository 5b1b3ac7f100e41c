"""Independence Metropolis with the labels summed out, for a posterior with a few clear modes."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations
from math import factorial, lgamma

import numpy as np
from scipy.special import logsumexp

from conjugacy.labels.emissions.likelihood import select
from conjugacy.labels.labelling import Pivot
from conjugacy.labels.result import MixtureDraws
from conjugacy.labels.starts import Starts
from conjugacy.labels.target import Target, repeat
from conjugacy.sampler import LogDensity, Mode, NoDecayError, find_modes, fit_proposal, run_chains
from conjugacy.sampler.density import evaluate
from conjugacy.sampler.modes import distinct, search_modes

MAX_PROPOSED_DIMENSION = 64
MAX_MODES = 8
MAX_NUMBERINGS = 120
ROWS_PER_PARAMETER = 8  # in the smallest component
PATH = np.array([0.1, 0.25, 0.5, 0.75])  # fractions of the way from a start to a mode
MARGIN = 14.0  # nats by which a region must trail, to be left out


class Folded:
    """The target on points in standard order, summed over their numberings.

    Where only the priors tell the components apart, the likelihood is evaluated once for all
    numberings, and one of them is drawn afterwards from its exact conditional.
    """

    def __init__(self, target: Target, pivot: Pivot) -> None:
        self.target, self.pivot = target, pivot

    def _numberings(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every order (K, K!), and the log prior of each point in each, (n, K!)."""
        target, count = self.target, len(vectors)
        orders = np.array(list(permutations(range(target.mixture.count)))).T
        values = repeat(target.values(vectors), count, orders.shape[1])
        moved = target.vectors(target.symmetry.permute(values, np.tile(orders, count)))
        with np.errstate(invalid="ignore"):
            priors = target.log_prior(moved) - target.log_jacobian(moved)
        return orders, np.where(np.isfinite(priors), priors, -np.inf).reshape(count, -1)

    def _chunks(self, vectors: np.ndarray) -> list[np.ndarray]:
        copies = 1 if self.target.symmetry.exchangeable else factorial(self.target.mixture.count)
        return np.array_split(vectors, min(len(vectors), 1 + vectors.size * copies // 100_000))

    def _evaluate(self, vectors: np.ndarray) -> np.ndarray:
        target = self.target
        if target.symmetry.exchangeable:
            density, values = target.evaluate(vectors)
            density += lgamma(target.mixture.count + 1)
        else:
            values = target.values(vectors)
            density = target.likelihood.total(values, len(vectors)) + target.log_jacobian(vectors)
            density += logsumexp(self._numberings(vectors)[1], axis=1)
        return np.where(self.pivot.is_standard(values), density, -np.inf)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return np.concatenate([self._evaluate(chunk) for chunk in self._chunks(vectors)])

    def unfold(self, vectors: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        target, chosen = self.target, []
        if target.symmetry.exchangeable:
            return target.values(vectors)
        for orders, priors in map(self._numberings, self._chunks(vectors)):
            chosen.append(orders[:, (priors + rng.gumbel(size=priors.shape)).argmax(1)])
        return target.symmetry.permute(target.values(vectors), np.concatenate(chosen, axis=1))


def _climb_all(density: LogDensity, starts: np.ndarray, modes: list[Mode]) -> list[Mode] | None:
    """Add the modes of the starts that matter. None if there are too many."""
    heights, dimension = evaluate(density, starts), starts.shape[1]
    for _ in range(2 * MAX_MODES):
        # A start is a draw, so it lies about half a nat below its mode for each dimension.
        heights[heights < modes[0].log_density - 2 * MARGIN - dimension] = -np.inf
        for mode in modes:
            waiting = np.flatnonzero(heights > -np.inf)
            paths = starts[waiting] + PATH[:, None, None] * (mode.location - starts[waiting])
            rises = np.diff(evaluate(density, paths), axis=0, prepend=heights[None, waiting])
            heights[waiting[(rises > 0).all(0)]] = -np.inf  # on this mode's slope
        if not np.isfinite(heights).any():
            return modes if len(modes) <= MAX_MODES else None
        best = heights.argmax()
        modes, heights[best] = distinct(modes + find_modes(density, starts[best])), -np.inf
    return None


def _is_promising(target: Target, starts: Starts) -> bool:
    """`_is_regular`, as far as it can be told before a mode is found."""
    mixture, dimension = target.mixture, target.dimension
    if dimension > MAX_PROPOSED_DIMENSION or ROWS_PER_PARAMETER * dimension > mixture.rows:
        return False
    least_price = dimension / 2 * np.log(mixture.rows) / mixture.count
    return not starts.short.all() and starts.gap > MARGIN + least_price


def _is_regular(target: Target, starts: Starts, mode: Mode) -> bool:
    """Whether the posterior has no mass worth a visit where a component is all but empty.

    There the likelihood is lower by the gap, but the component's parameters cost no prior mass.
    """
    mixture, values = target.mixture, target.values(mode.location[None])
    price = target.likelihood.total(values, 1).item() - mode.log_mass
    smallest = target.likelihood.memberships(values, 1).sum(0).min()
    enough = smallest * mixture.count >= ROWS_PER_PARAMETER * target.dimension
    return bool(enough and starts.gap > MARGIN + 1.5 * price / mixture.count)


def _has_free_form(target: Target) -> bool:
    """Whether some other factor may have modes of its own, which clustering would not suggest."""
    return any(
        factor.distribution in ("Potential", "Mixture", "CustomDist")
        or (factor.observed and factor.pieces is None)
        for factor in target.structure.factors.values()
    )


def _folds(target: Target) -> bool:
    symmetry, variables = target.symmetry, target.structure.variables
    moving = [name for name in symmetry.names if name in target.names]
    few = factorial(target.mixture.count) <= MAX_NUMBERINGS
    free = not any(variables[name].restriction for name in moving)
    return bool(moving) and (symmetry.exchangeable or (symmetry.same_likelihood and few and free))


def _fold(target: Target, mode: Mode, rng: np.random.Generator) -> Folded:
    around = mode.location + rng.standard_normal((200, target.dimension)) @ mode.factor.T
    return Folded(target, Pivot.fit(target.symmetry, target.values(around), target.weighing))


def _modes(
    target: Target, starts: Starts, rng: np.random.Generator
) -> tuple[Target | Folded, list[Mode]] | None:
    values = select(starts.values, ~starts.short)
    vectors = target.vectors(values)
    first = vectors[evaluate(target, vectors).argmax()][None]
    if target.symmetry.exchangeable and _folds(target):
        alone = target.values(first)
        first = target.vectors(
            Pivot.fit(target.symmetry, alone, target.weighing).standardise(alone)
        )
    modes = find_modes(target, first)
    if not modes or not _is_regular(target, starts, modes[0]):
        return None
    best, count = target.values(modes[0].location[None]), target.mixture.count
    if folded := _fold(target, modes[0], rng) if _folds(target) else None:
        if target.symmetry.exchangeable and folded.pivot.is_standard(best).all():
            modes = [replace(modes[0], log_density=folded(modes[0].location[None]).item())]
        else:
            modes = find_modes(folded, target.vectors(folded.pivot.standardise(best)))
        vectors = target.vectors(folded.pivot.standardise(values))
    elif target.symmetry.names and target.symmetry.ordered is None:
        if factorial(count) > 6 * MAX_NUMBERINGS:
            return None
        orders = np.array(list(permutations(range(count)))).T
        copies = {name: np.repeat(array, orders.shape[1], -1) for name, array in best.items()}
        vectors = np.concatenate([vectors, target.vectors(target.symmetry.permute(copies, orders))])
    density = folded or target
    if modes and _has_free_form(target):
        modes = distinct(modes + search_modes(density, modes[0].location[None], rng))
    found = modes and _climb_all(density, vectors, modes)
    return (density, found) if found else None


def sample_independently(
    target: Target,
    starts: Starts,
    shape: tuple[int, int],
    rng: np.random.Generator,
    progress: Callable[[int], object],
) -> MixtureDraws | None:
    """None unless every component is well filled, and the proposal's weights are even."""
    if not _is_promising(target, starts):
        return None
    try:
        with np.errstate(all="ignore"):
            found = _modes(target, starts, rng)
        if found is None:
            return None
        density, modes = found
        proposal = fit_proposal(density, modes[0].location[None], rng, modes=modes)
        if not proposal.reliable:
            return None
        chains = run_chains(
            density, proposal, chains=shape[0], draws=shape[1], rng=rng, progress=progress
        )
    except NoDecayError:
        return None
    if chains.points.size == 0:
        raise KeyboardInterrupt
    if not chains.reliable:
        return None
    vectors = chains.points.reshape(-1, target.dimension)
    values = density.unfold(vectors, rng) if isinstance(density, Folded) else target.values(vectors)
    stats = {"marginal_logp": chains.log_density, "accepted": chains.accepted}
    evidence = chains.log_evidence, chains.log_evidence_error
    method = "independence Metropolis with the labels summed out"
    return MixtureDraws(values, chains.log_density.shape, method, stats, chains.points, evidence)
