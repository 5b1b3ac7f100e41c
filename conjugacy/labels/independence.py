"""Independence Metropolis with the labels summed out, for a posterior with a few clear modes."""

from dataclasses import replace
from itertools import permutations
from math import factorial, lgamma

import numpy as np
from scipy.special import logsumexp

from conjugacy.labels.labelling import Pivot
from conjugacy.labels.modes import MARGIN, MAX_CLIMBS, Census
from conjugacy.labels.result import MISSING_MODES, MixtureDraws
from conjugacy.labels.starts import KINDS, Search, Starts
from conjugacy.labels.target import Target
from conjugacy.labels.values import Values, repeat, select
from conjugacy.sampler import Mode, NoDecayError, find_modes, fit_proposal, run_chains
from conjugacy.sampler.density import evaluate
from conjugacy.sampler.laplace import run_from_laplace
from conjugacy.sampler.modes import search_modes

MAX_PROPOSED_DIMENSION = 64
MAX_MODES = 12
MAX_NUMBERINGS = 120
ROWS_PER_PARAMETER = 8  # in the smallest component
SEARCH_BUDGET = 1e-3  # nominal seconds for one pass of the first starts over the rows
LEAST_STARTS = 24
ROUNDS = 5  # of starts, each more numerous than the last if that is cheap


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
        """The parameters at these points, each in a numbering drawn from its conditional."""
        target, chosen = self.target, []
        if target.symmetry.exchangeable:
            return target.values(vectors)
        for orders, priors in map(self._numberings, self._chunks(vectors)):
            chosen.append(orders[:, (priors + rng.gumbel(size=priors.shape)).argmax(1)])
        return target.symmetry.permute(target.values(vectors), np.concatenate(chosen, axis=1))


def _has_the_rows(target: Target) -> bool:
    """Whether the sizes leave any hope that `_is_regular` holds."""
    dimension, rows = target.dimension, target.mixture.repeats.sum()
    if target.mixture.sticks:
        return False
    return (
        dimension <= MAX_PROPOSED_DIMENSION
        and max(ROWS_PER_PARAMETER, dimension) * dimension <= rows
    )


def _is_promising(target: Target, starts: Starts) -> bool:
    """`_is_regular`, as far as it can be told before a mode is found."""
    least_price = target.dimension / 2 * np.log(target.mixture.repeats.sum()) / target.mixture.count
    return not starts.short.all() and starts.gap > MARGIN + least_price


def _is_regular(target: Target, starts: Starts, mode: Mode) -> bool:
    """Whether the posterior has no mass worth a visit where a component is all but empty.

    There the likelihood is lower by the gap, but the component's parameters cost no prior mass.
    """
    mixture, values = target.mixture, target.values(mode.location[None])
    price = target.likelihood.total(values, 1).item() - mode.log_mass
    smallest = (mixture.repeats @ target.likelihood.memberships(values, 1)).min()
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
    """Whether one numbering of the components can stand for all."""
    symmetry, variables = target.symmetry, target.structure.variables
    few = factorial(target.mixture.count) <= MAX_NUMBERINGS
    free = not any(variables[name].restriction for name in target.moving)
    return target.relabels or bool(target.moving and symmetry.same_likelihood and few and free)


def _fold(target: Target, mode: Mode, rng: np.random.Generator) -> Folded:
    """Fold the target onto the numbering that this mode has."""
    around = mode.location + rng.standard_normal((200, target.dimension)) @ mode.factor.T
    pivot = Pivot.fit(target.symmetry, target.values(around), target.weighing)
    return Folded(target, pivot.numbered_as(target.values(mode.location[None])))


def _climb_from_best(target: Target, values: Values) -> list[Mode]:
    """The starts in the best mode are roughly its draws, so their mean and spread save steps."""
    heights = evaluate(target, vectors := target.vectors(values))
    best = vectors[heights.argmax()]
    if (near := heights > heights.max() - MARGIN - target.dimension).sum() < 4:
        return find_modes(target, best[None])
    if target.relabels:
        pivot = Pivot.fit(target.symmetry, values := select(values, near), target.weighing)
        vectors = target.vectors(pivot.standardise(values))
    else:
        vectors = vectors[near]
    if not target(vectors.mean(0)[None]).item() > heights.max():
        return find_modes(target, best[None])
    return find_modes(target, vectors.mean(0)[None], vectors.std(0)[None])


def _open_census(target: Target, starts: Starts, rng: np.random.Generator) -> Census | None:
    """Climb from the best start, and decide what the numberings mean. None if it is irregular."""
    values, count = select(starts.values, ~starts.short), target.mixture.count
    modes = _climb_from_best(target, values)
    if not modes or not _is_regular(target, starts, modes[0]):
        return None

    def renumbered(mode: Mode) -> np.ndarray:
        orders = np.array(list(permutations(range(count)))).T[:, 1:]
        copies = repeat(target.values(mode.location[None]), 1, orders.shape[1])
        return target.vectors(target.symmetry.permute(copies, orders))

    if _folds(target):
        census = Census(folded := _fold(target, modes[0], rng))
        if target.symmetry.exchangeable:
            modes = [replace(modes[0], log_density=folded(modes[0].location[None]).item())]
        else:
            modes = find_modes(folded, modes[0].location[None])
    elif target.moving and target.symmetry.ordered is None:
        if factorial(count) > 6 * MAX_NUMBERINGS:
            return None
        census = Census(target, renumbered)
    else:
        census = Census(target)
    for mode in modes:
        census.add(mode)
    return census if census.modes else None


def _affordable(target: Target, budget: float, most: int) -> int:
    """How many starts one pass can serve within a budget of nominal seconds."""
    return 8 * int(np.clip(budget / target.likelihood.cost, LEAST_STARTS, most) / 8)


def _take_census(search: Search, rng: np.random.Generator) -> Census | None:
    """Restart until the modes are settled. None if they are too many, or some are irregular."""
    target = search.target
    starts = search.starts(_affordable(target, SEARCH_BUDGET, 96), rng)
    if not _is_promising(target, starts) or not (census := _open_census(target, starts, rng)):
        return None
    for round_ in range(1, ROUNDS + 1):
        values = select(starts.values, ~starts.short)
        if isinstance(census.density, Folded):
            values = census.density.pivot.standardise(values)
        census.count(target.vectors(values), len(KINDS))
        if census.climbs >= MAX_CLIMBS or len(census.weighty) > MAX_MODES:
            return None
        if census.settled or round_ == ROUNDS:
            break
        starts = search.starts(_affordable(target, 8 * SEARCH_BUDGET, 96 * 2**round_), rng)
    others = [census.modes[i] for i in census.weighty if i > 0]
    return census if all(_is_regular(target, starts, mode) for mode in others) else None


def sample_independently(
    search: Search, shape: tuple[int, int], rng: np.random.Generator
) -> MixtureDraws | None:
    """None unless every component is well filled, and the proposal's weights are even."""
    target = search.target
    if not _has_the_rows(target):
        return None
    try:
        with np.errstate(all="ignore"):
            if (census := _take_census(search, rng)) is None:
                return None
            density, problem = census.density, "" if census.agreed else MISSING_MODES
            if _has_free_form(target):
                for mode in search_modes(density, census.modes[0].location[None], rng):
                    census.add(mode)
        modes = sorted(census.modes, key=lambda mode: -mode.log_density)
        options = {"chains": shape[0], "draws": shape[1], "rng": rng, "progress": search.progress}
        # Even a light mode needs a part of the proposal, as its weight is known only roughly.
        alone = all(mode.log_mass < modes[0].log_mass - 2 * MARGIN for mode in modes[1:])
        chains = run_from_laplace(density, modes[0], **options) if alone else None  # type: ignore[arg-type]
        if chains is None:
            proposal = fit_proposal(density, modes[0].location[None], rng, modes=modes)
            if not proposal.reliable:
                return None
            chains = run_chains(density, proposal, **options)  # type: ignore[arg-type]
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
    shape = chains.log_density.shape
    return MixtureDraws(values, shape, method, stats, chains.points, evidence, problem)
