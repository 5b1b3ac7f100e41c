"""Many walkers at once, where no one proposal fits: overlap, few rows, empty components.

Each walker has a start of its own. Those that end in poor modes are replaced, and more are started
while few have reached the best. A step is label Gibbs, and then moves with the labels summed out.
Among those are jumps from a proposal that has a bump for each mode, which weigh the modes rightly.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from conjugacy.labels.bumps import fit_bumps
from conjugacy.labels.evidence import estimate_evidence
from conjugacy.labels.labelling import Pivot
from conjugacy.labels.moves import TOTAL, Births, LabelGibbs, MixtureWalkers, Swap, flattened
from conjugacy.labels.result import MISSING_MODES, MixtureDraws
from conjugacy.labels.splits import ACTIVE_ROWS, SplitMerge
from conjugacy.labels.starts import Search
from conjugacy.labels.target import Target
from conjugacy.labels.tokens import CollapsedGibbs
from conjugacy.labels.values import select
from conjugacy.numerics.lanes import LANES
from conjugacy.numerics.resources import require_memory
from conjugacy.sampler.moves import Difference, Jump, Move, Path
from conjugacy.sampler.population import Harvest, Population, chain_positions

CALL_COST = 3e-4  # nominal seconds of one evaluation, however few its points
COORDINATE_COST = 1e-7  # nominal seconds for each coordinate of a point
BUDGET = 6.0  # nominal seconds for up to 2,000 draws, unless that allows too few steps
LEAST_STEPS = 1500
STAGE = 24  # steps of exploration, after which the walkers are compared
MAX_ROUNDS = 4  # of fresh starts
LEAST_KEPT = 24  # draws of each walker
LEAST_EFFECTIVE = 5  # effective draws of each walker, below which the run has not converged
WANTED_TIMES = (1.5, 2.3)  # kept draws for each effective one
QUICK = 0.5  # nominal seconds, within which the shorter time is sought
MAX_FITTED_DIMENSION = 64
TRIES = 4  # jumps that are evaluated together


def first_moves(search: Search, walkers: MixtureWalkers) -> list[Move]:
    """The moves that need to learn nothing."""
    target = search.target
    named = not target.symmetry.exchangeable and target.symmetry.ordered is None
    swap = Swap() if named and target.moving and not target.symmetry.but_for_sticks else None
    moves: list[Move | None] = [
        CollapsedGibbs.of(search.conditionals) or LabelGibbs(search.conditionals),
        Births.of(target, walkers.values),
        swap,
    ]
    weights = np.exp(target.likelihood.weights_at(walkers.values, walkers.count))
    if weights.min() * target.mixture.repeats.sum() < ACTIVE_ROWS:
        moves.append(SplitMerge.of(target, walkers.values))
    return [move for move in moves if move is not None]


def _stage_length(population: Population) -> int:
    return STAGE // cast(LabelGibbs, population.moves[0]).pace


def _near_best(heights: np.ndarray, margin: float) -> np.ndarray:
    heights = np.nan_to_num(heights, nan=-1e300, neginf=-1e300)
    return heights >= heights.max() - margin


def _descend(search: Search, count: int, rng: np.random.Generator) -> Path:
    """Run fresh starts until their fit stops improving, and return the last stage's path."""
    target, starts = search.target, search.starts(count, rng)
    values = starts.values
    if search.sparse:
        # Spare clusters take long to dissolve, so the starts are chosen by Schwarz's criterion.
        price = target.dimension / target.mixture.count * np.log(target.mixture.rows) / 2
        worthy = _near_best(starts.log_likelihood + price * starts.unused, 2 * price + 5)
        values = select(values, np.resize(np.flatnonzero(worthy), count))
    walkers = MixtureWalkers(target, values, rng)
    population = Population(walkers, first_moves(search, walkers), search.progress)
    population.stage((steps := _stage_length(population)) // 2)
    for stage in range(5):
        path = population.stage(steps * 2**stage, steps)
        early, late = (half.mean(1) for half in np.array_split(path[TOTAL], 2, axis=1))
        if np.median(late - early) < 0.5 + 0.1 * np.sqrt(target.dimension):
            break
    return path


@dataclass(frozen=True)
class Exploration:
    """The paths of the walkers that reached good modes, and how many reached about the best."""

    path: Path
    hits: int


def explore(search: Search, count: int, rng: np.random.Generator) -> Exploration:
    """Start `count` walkers, and as many again while few of them reach the best fit."""
    target, paths = search.target, []
    for _ in range(MAX_ROUNDS):
        paths.append(_descend(search, count, rng))
        path = {key: np.concatenate([each[key] for each in paths], -2) for key in paths[0]}
        fits = path[TOTAL].mean(1)
        hits = int(_near_best(fits, 4 + 2 * np.sqrt(target.dimension)).sum())
        if hits >= min(16, count // 3):
            break
    # A walker that lags both in its fit and in the mass around it is in a poor mode.
    margin = 25 + 3 * np.sqrt(target.dimension)
    if not (worthy := _near_best(fits, margin)).all():
        points = target.vectors(flattened(path))
        heights = path[TOTAL] + target.log_prior(points).reshape(path[TOTAL].shape)
        spreads = points.reshape(*heights.shape, -1).std(1)
        worthy |= _near_best(np.median(heights, axis=1) + np.log(spreads).sum(1), margin)
    return Exploration({key: array[..., worthy, :] for key, array in path.items()}, hits)


def _step_cost(search: Search, moves: list[Move], walkers: int) -> float:
    """The nominal seconds that one step of all the walkers takes."""
    conditionals, target = search.conditionals, search.target
    others = sum(getattr(move, "tries", 1) for move in moves[1:])
    calls, passes = conditionals.calls + 3 * len(moves[1:]), conditionals.passes + others
    each = passes * target.likelihood.cost + (1 + others) * COORDINATE_COST * target.dimension
    return CALL_COST * calls + walkers * each


def count_walkers(search: Search, most: int) -> int:
    """As many as make the walkers' own work about equal to a step's overhead, in whole lanes."""
    overhead = _step_cost(search, [], 0)
    balanced = 2 * overhead / (_step_cost(search, [], 1) - overhead)
    return LANES * round(np.clip(balanced, LANES * (1 + (balanced > 2)), most) / LANES)


def _gather(search: Search, found: Exploration, count: int, rng: np.random.Generator) -> Population:
    """`count` walkers at the ends of the explorers' paths, with moves fitted to those paths."""
    target, path = search.target, found.path
    chosen = np.resize(rng.permutation(len(path[TOTAL])), count)
    walkers = MixtureWalkers(target, {n: path[n][..., chosen, -1] for n in target.names}, rng)
    moves = first_moves(search, walkers)
    if target.dimension <= MAX_FITTED_DIMENSION and not target.symmetry.but_for_sticks:
        if target.relabels:
            walkers.pivot = Pivot.fit(target.symmetry, flattened(path), target.weighing)
        if bumps := fit_bumps(walkers.paths(path)):
            moves += [Jump(bumps, TRIES, essential=False), Difference(walkers.typical(path))]
    return Population(walkers, moves, search.progress)


def _run(search: Search, population: Population, length: int, effort: float) -> Harvest:
    """Warm up, and keep `length` draws of each walker. `effort` multiplies the budget."""

    def cost() -> float:  # it falls when a useless move is dropped
        return _step_cost(search, population.moves, population.walkers.count)

    learning = any(move.learns for move in population.moves)
    limit = max(BUDGET / cost(), LEAST_STEPS) / 3
    time = population.settle(limit, 1, 16 if learning else _stage_length(population), times=1.5)
    most = max(max(BUDGET / cost(), LEAST_STEPS) * effort / length, 1)
    # Draws are nearly independent where that is quick, and less so where it is not.
    wanted = np.clip(time * length * cost() / (QUICK * effort), *WANTED_TIMES)
    thinning = max(int(min(time / wanted + 0.7, most)), 1)
    tolerated = min(1.4 * wanted + 1, length / LEAST_EFFECTIVE)
    return population.harvest(length, thinning, most, tolerated=tolerated)


def sample_population(
    search: Search, shape: tuple[int, int], rng: np.random.Generator, evidence: bool
) -> MixtureDraws:
    """Draws of shape (chains, draws). Each chain is several walkers' paths, end to end.

    If `evidence` is asked for, it is estimated wherever the walkers agree.
    """
    target, (chains, draws) = search.target, shape
    each = -(-count_walkers(search, np.clip(chains * draws // LEAST_KEPT, 64, 256)) // chains)
    count, length = each * chains, max(-(-draws // each), LEAST_KEPT)
    require_memory(64.0 * count * length * (target.dimension + 1), "The draws", "Ask for fewer.")
    with np.errstate(all="ignore"):
        found = explore(search, count, rng)
        population = _gather(search, found, count, rng)
        harvest = _run(search, population, length, max(1.0, chains * draws / 2000))
    order, problem = np.arange(count), MISSING_MODES if found.hits < 3 else ""
    if (effective := length / harvest.time) < LEAST_EFFECTIVE:
        # Like with like, so that R-hat over the chains shows the disagreement too.
        watched = population.walkers.watched(harvest.path)
        means = watched.mean(0)
        order = np.argsort(means[:, (means.var(0) / (watched.var((0, 1)) + 1e-300)).argmax()])
        problem = (
            f"its {count} walkers disagree, with {effective:.1f} effective draws each. The "
            "posterior has modes or ridges that they cross too rarely. Try fewer components, "
            "firmer priors or more draws"
        )
    found_draws = _as_draws(target, harvest.path, chain_positions(harvest, order, shape), problem)
    if problem or harvest.interrupted or not evidence:
        return found_draws
    with np.errstate(all="ignore"):
        estimate = estimate_evidence(
            population, harvest.path, _step_cost(search, population.moves, 1024) / 1024
        )
    return replace(found_draws, log_evidence=estimate)


def _as_draws(target: Target, path: Path, at: np.ndarray, problem: str) -> MixtureDraws:
    if at.size == 0:
        raise KeyboardInterrupt
    values, (walkers, steps) = select(flattened(path), at.ravel()), path[TOTAL].shape
    heights = values.pop(TOTAL) + target.log_prior(target.vectors(values))
    stats = {"marginal_logp": heights.reshape(at.shape), "walker": at // steps}
    method = f"label Gibbs and moves with the labels summed out, on {walkers} walkers"
    return MixtureDraws(values, at.shape, method, stats, problem=problem)
