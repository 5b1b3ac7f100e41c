"""The log evidence of a mixture whose posterior no proposal fits well enough to sample from.

Bridge sampling needs only some overlap between a proposal and the draws, so it comes first. Where
there is too little, particles are carried from the prior to the posterior by adding the rows a few
at a time. Each method judges its error from replicates that are independent.
"""

from math import lgamma
from typing import cast

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from conjugacy.algebra.expressions import Points
from conjugacy.labels.bumps import fit_bumps
from conjugacy.labels.labelling import Pivot
from conjugacy.labels.moves import TOTAL, LabelGibbs, MixtureWalkers, flattened
from conjugacy.labels.priors.sticks import StickUpdate
from conjugacy.labels.values import LIMITS, select
from conjugacy.sampler.density import evaluate
from conjugacy.sampler.moves import Difference, Jump, Path
from conjugacy.sampler.population import Population
from conjugacy.sampler.weights import effective_size, normalize

type Estimate = tuple[float, float]  # a log evidence and its standard error

GOOD_ERROR = 0.2  # of the bridge, beyond which the particles are tried too
WORST_ERROR = 0.5  # beyond which the error is itself too uncertain to report
OFFERS = 4096  # draws of the bridge's proposal
MAX_BRIDGED = 1000  # dimensions
ISLANDS, ISLAND_SIZES = 16, (32, 256)  # independent groups of particles, and their sizes
SWEEPS = (2, 6)  # after each batch of rows; more than the least only for the largest islands
BUDGET = 6.0  # nominal seconds for the particles
SIDE_BUDGET = 0.5  # the same, for models that choose their own size or have weights by group


def _bridge(walkers: MixtureWalkers, path: Path) -> Estimate | None:
    """Meng and Wong's estimate. Half the walkers fit the proposal, and the others judge it."""
    target, rng = walkers.target, walkers.rng
    if target.relabels:
        walkers.pivot = Pivot.fit(target.symmetry, flattened(path), target.weighing, attempts=3)
    paths = walkers.paths(path)
    if (proposal := fit_bumps(paths[::2])) is None:
        return None
    # Draws that are held at a limit are left out, and the result is divided by the others' share.
    own, inside = paths[1::2], np.isfinite(paths[1::2, :, 0])
    heights = path[TOTAL][1::2][inside] + target.log_prior(own[inside])
    offers = proposal.sample(OFFERS, rng)
    offered = np.concatenate(
        [evaluate(walkers.log_density, each) for each in target.chunks(offers)]
    )
    offered -= proposal.logpdf(offers)
    held, odds = heights - proposal.logpdf(own[inside]), np.log(inside.sum() / 2 / OFFERS)

    def terms(log_mass: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(offered - log_mass + odds), expit(log_mass - held - odds)

    def imbalance(log_mass: float) -> float:
        forward, backward = terms(log_mass)
        return forward.sum() - backward.sum() / 2

    if not (np.isfinite(held).all() and np.isfinite(offered).any()):
        return None
    log_mass = brentq(
        imbalance, min(held.min(), offered.max()) - 50, max(held.max(), offered.max()) + 50
    )
    forward, backward = terms(log_mass)
    by_walker = np.bincount(np.nonzero(inside)[0], backward, len(own))
    variance = forward.var() / forward.mean() ** 2 / OFFERS
    variance += by_walker.var(ddof=1) / by_walker.mean() ** 2 / len(own)
    variance += inside.mean(1).var(ddof=1) / inside.mean() ** 2 / len(own)
    numberings = lgamma(target.mixture.count + 1) * target.relabels
    # With only a few terms in either sum, their variance says nothing.
    enough = min(effective_size(forward), effective_size(backward)) > 10
    return (log_mass - np.log(inside.mean()) + numberings, np.sqrt(variance)) if enough else None


def _from_the_prior(population: Population, count: int) -> dict[str, np.ndarray] | None:
    """Draws of the parameters, or None if the model has more than a prior beside the mixture."""
    walkers = cast(MixtureWalkers, population.walkers)
    target, ordered = walkers.target, walkers.target.symmetry.ordered
    variables, values = target.structure.variables, {}  # type: ignore[var-annotated]
    conditionals, sticks = cast(LabelGibbs, population.moves[0]).conditionals, target.mixture.sticks
    if target.structure.factors.keys() != set(target.names):
        return None
    for name in target.names:
        if sticks and name == sticks.name:
            values[name] = StickUpdate(target.mixture, target.symmetry).from_prior(
                values, count, walkers.rng
            )
        elif variables[name].drawable or name == ordered:
            drawn = target.data.draw_forward(name, Points(target.data, values), count, walkers.rng)
            values[name] = drawn.clip(*LIMITS.get(variables[name].support, (None, np.inf)))
        else:
            return None
    return conditionals.sort(values, ordered) if ordered else values


def _add_rows(population: Population, path: Path, size: int, sweeps: int) -> Estimate | None:
    """Chopin's sequential Monte Carlo, on islands of `size` particles."""
    target, rng, count = (
        cast(MixtureWalkers, population.walkers).target,
        population.walkers.rng,
        ISLANDS * size,
    )
    if (values := _from_the_prior(population, count)) is None:
        return None
    moves = [move for move in population.moves if not isinstance(move, Jump | Difference)]
    rows, taken, step = target.likelihood.order_of_entry(rng), 0, 1
    log_masses, totals = np.zeros(ISLANDS), np.zeros(count)
    while taken < len(rows):
        partial = target.restricted(rows[: taken + step])
        gains = partial.likelihood.total(values, count) - totals
        evenness = effective_size(normalize(gains)) / count
        if evenness < 0.35 and step > 1:
            step //= 2
            continue
        masses = logsumexp(gains := gains.reshape(ISLANDS, size), axis=1)
        if not np.isfinite(masses).all():
            return None
        log_masses += masses - np.log(size)
        levels = (np.arange(size) + rng.random((ISLANDS, 1))) / size
        cumulative = np.exp(gains - masses[:, None]).cumsum(1)
        chosen = np.array([*map(np.searchsorted, cumulative, levels)]).clip(max=size - 1)
        chosen += size * np.arange(ISLANDS)[:, None]
        particles = MixtureWalkers(partial, select(values, chosen.ravel()), rng)
        Population(particles, moves, population.progress).stage(sweeps, 1)
        values, totals = particles.values, particles.totals
        taken, step = taken + step, int(np.ceil(step * (1.6 if evenness > 0.6 else 1)))
    # Particles that all missed the posterior's main mode would agree on too low an answer.
    fits, weights = totals.reshape(ISLANDS, size).mean(1), normalize(log_masses)
    if weights @ fits < path[TOTAL].mean() - 0.5 * path[TOTAL].std() or log_masses.std() > 1.5:
        return None
    cut = lgamma(target.mixture.count + 1) * (target.symmetry.ordered is not None)
    error = max(log_masses.std(ddof=1), ISLANDS * weights.std(ddof=1)) / np.sqrt(ISLANDS)
    return logsumexp(log_masses) - np.log(ISLANDS) - cut, error


def estimate_evidence(
    population: Population, path: Path, cost: float
) -> tuple[float, float] | tuple[None, None]:
    """The log of the target's mass and its standard error, or None for both if it is out of reach.

    `path` holds the walkers' draws, and `cost` is the nominal seconds of one walker's step.
    """
    walkers = cast(MixtureWalkers, population.walkers)
    target, mixture = walkers.target, walkers.target.mixture
    grouped = target.likelihood.log_weights.matrix.shape[0] > mixture.count**2 * 2
    side = mixture.sticks is not None or (grouped and target.dimension > 150)
    found = [] if side or target.dimension > MAX_BRIDGED else [_bridge(walkers, path)]
    if not (found and found[0] and found[0][1] < GOOD_ERROR):
        batches = min(mixture.rows, 2 * np.sqrt(target.dimension) * np.log(mixture.rows + 1))
        size = (SIDE_BUDGET if side else BUDGET) / (ISLANDS * SWEEPS[0] * batches * cost)
        if size >= ISLAND_SIZES[0]:
            sweeps = int(np.clip(SWEEPS[0] * size / ISLAND_SIZES[1] / 3, *SWEEPS))
            found.append(_add_rows(population, path, int(min(size, ISLAND_SIZES[1])), sweeps))
    best = min(filter(None, found), key=lambda estimate: estimate[1], default=(0.0, np.inf))
    return (float(best[0]), float(best[1])) if best[1] < WORST_ERROR else (None, None)
