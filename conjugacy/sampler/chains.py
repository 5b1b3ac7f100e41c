"""Independence Metropolis from a frozen proposal.

Proposals do not depend on the state, so those of every chain and step are evaluated in one batch,
and only the comparisons run in sequence.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.numerics.resources import require_memory
from conjugacy.sampler.density import LogDensity, evaluate
from conjugacy.sampler.proposal import Proposal
from conjugacy.sampler.weights import effective_size, judge_own, log_mean, normalize

ROUND_SIZE = 8192  # evaluations between reports of progress
WARMUP_DRAWS = 8  # chains start from resampled pilot points, which are already nearly right
JUDGED_SIZE = 1000  # fewer weights than this say less than the pilot did
MAX_JUDGED_SIZE = 2**21


@dataclass(frozen=True)
class Chains:
    """Draws, and whether to believe them."""

    points: np.ndarray  # (chains, draws, d)
    log_density: np.ndarray  # (chains, draws)
    accepted: np.ndarray  # (chains, draws); whether the chain moved since the draw before
    log_evidence: float | None  # log of the target's mass
    log_evidence_error: float | None  # its standard error
    reliable: bool
    interrupted: bool
    steps: int  # Metropolis steps for each draw


type _Round = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def run_chains(
    log_density: LogDensity,
    proposal: Proposal,
    *,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    progress: Callable[[int], object] | None = None,
) -> Chains:
    """Run the chains, with as many steps for each kept draw as the proposal's quality calls for.

    `progress` is told the number of new draws, summed over chains, after each round. Ctrl-C ends
    the run with the rounds finished so far, which may be none.
    """
    if draws < 1 or chains < 1:
        raise InvalidInputError(f"Draws and chains must be positive, not {draws} and {chains}.")
    dimension = proposal.mixture.dimension
    require_memory(16.0 * draws * chains * (dimension + 2), "The draws", "Ask for fewer.")
    steps = proposal.quality.steps
    state = rng.choice(proposal.typical, chains, replace=chains > len(proposal.typical))
    empty = np.empty((chains, 0))
    rounds: list[_Round] = [(np.empty((chains, 0, dimension)), empty, empty > 0, np.empty(0))]
    done, interrupted = 0, False
    try:
        while done < draws:
            count = min(draws - done, max(1, ROUND_SIZE // (chains * steps)))
            warmup = 0 if done else WARMUP_DRAWS
            points, values, moved, log_weights = _run_round(
                log_density, proposal, state, warmup + count, steps, rng
            )
            state = points[:, -1]
            if not done and len(log_weights) >= JUDGED_SIZE:
                # Fresh weights may be worse than the pilot's; then this round was only warm-up.
                needed = judge_own(log_weights).steps
                if needed > 2 * steps:
                    steps = needed
                    continue
            judged = log_weights if done * chains * steps < MAX_JUDGED_SIZE else np.empty(0)
            rounds.append((points[:, warmup:], values[:, warmup:], moved[:, warmup:], judged))
            done += count
            if progress is not None:
                progress(count * chains)
    except KeyboardInterrupt:
        interrupted = True

    points, values, moved, log_weights = (
        np.concatenate(pieces, axis=min(1, pieces[0].ndim - 1))
        for pieces in zip(*rounds, strict=True)
    )
    reliable = proposal.reliable
    if len(log_weights) >= JUDGED_SIZE:
        quality = judge_own(log_weights)
        reliable = reliable and quality.reliable and quality.steps <= 6 * steps
    reliable = reliable and bool(np.isfinite(values).all())
    evidence, error = importance_evidence(log_weights) if reliable else (None, None)
    return Chains(points, values, moved, evidence, error, reliable, interrupted, steps)


def _run_round(
    log_density: LogDensity,
    proposal: Proposal,
    state: np.ndarray,
    draws: int,
    steps: int,
    rng: np.random.Generator,
) -> _Round:
    """Draws from states (chains, d), their densities, which moved, and every proposal's weight."""
    chains, dimension = state.shape
    fresh = proposal.sample(chains * draws * steps, rng).reshape(chains, -1, dimension)
    points = np.concatenate([state[:, None], fresh], axis=1)
    values = evaluate(log_density, points)
    log_weights = values - proposal.logpdf(points.reshape(-1, dimension)).reshape(chains, -1)
    bids = log_weights + rng.standard_exponential(log_weights.shape)
    visited = np.array([_walk(*chain) for chain in zip(log_weights, bids, strict=True)])
    kept = visited[:, ::steps]
    rows = np.arange(chains)[:, None]
    moved = np.diff(kept, axis=1) > 0
    return points[rows, kept[:, 1:]], values[rows, kept[:, 1:]], moved, log_weights[:, 1:].ravel()


def _walk(log_weights: np.ndarray, bids: np.ndarray) -> list[int]:
    """The point held after each step. A bid is log w - log u, so it wins as Metropolis says."""
    weights = log_weights.tolist()
    held, visited = 0, []
    for index, bid in enumerate(bids.tolist()):
        if bid > weights[held]:
            held = index
        visited.append(held)
    return visited


def importance_evidence(log_weights: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """The importance-sampling estimate of the log mass, and its standard error."""
    size = effective_size(normalize(log_weights))
    if size < 100:
        return None, None
    return log_mean(log_weights), float(np.sqrt(max(1 / size - 1 / len(log_weights), 0)))
