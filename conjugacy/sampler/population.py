"""Local moves by many walkers at once, for targets that no independence proposal fits.

Most steps are Crank-Nicolson steps in the scores of a warped Student-t that is fitted to the
walkers during warm-up and then frozen. The others move one score far, which reaches a funnel's
neck, or jump to a fresh point of the proposal, which links the modes. Each chain returned is the
thinned paths of its own walkers, end to end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft
from scipy.special import ndtri

from conjugacy.sampler.bumps import EXPLORING, Bumps
from conjugacy.sampler.chains import Chains
from conjugacy.sampler.component import Component
from conjugacy.sampler.density import LogDensity, evaluate
from conjugacy.sampler.proposal import Proposal
from conjugacy.sampler.weights import temper

WALKERS = 160
DEGREES = (3.0, 12.0)  # of the Student-t laws that Crank-Nicolson steps preserve
TARGET_ACCEPTANCE = 0.3
WARMUP_STAGES = (
    16,
    24,
    32,
    48,
    72,
    108,
    162,
    243,
    364,
)  # steps; it ends once a stage is long enough
MAX_THINNING = 200
MIN_KEPT = 12  # draws of each walker, so that a stuck one shows
MAX_TIME = 3.5  # kept draws for each effective one; over this, the thinning doubles


def autocorrelation_time(paths: np.ndarray) -> float:
    """The largest over the normal scores of (steps, walkers, d), and their squares.

    Deviations are from the mean of all walkers, so walkers that disagree give a long time.
    """
    steps = len(paths)
    flat = paths.reshape(-1, paths.shape[-1])
    normal = ndtri((np.arange(len(flat)) + 0.5) / len(flat))
    scores = normal[flat.argsort(0).argsort(0)].reshape(paths.shape)
    series = np.concatenate([scores, np.square(scores) - 1], axis=-1)
    power = np.square(np.abs(fft.rfft(series, 2 * steps, axis=0))).mean(1)
    covariance = fft.irfft(power, axis=0)[:steps] / np.arange(steps, 0, -1)[:, None]
    correlation = covariance / covariance[0]
    leading = np.logical_and.accumulate(correlation > 0.02, axis=0)
    return float((2 * (correlation * leading).sum(0) - 1).max())


@dataclass
class Walkers:
    log_density: LogDensity
    points: np.ndarray
    values: np.ndarray
    frame: Component
    jumps: Bumps
    rng: np.random.Generator
    stride: float = 0.4

    def _offers(self, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Proposed points, and the log ratio of backward to forward proposal density."""
        rng, (count, dimension) = self.rng, self.points.shape
        scores, log_jacobian = self.frame.scores(self.points)
        degrees = rng.choice(DEGREES, count)
        spread = degrees + np.square(scores).sum(1)
        scale = np.sqrt(spread / rng.chisquare(degrees + dimension, count))
        stride = np.minimum(self.stride * np.exp(rng.uniform(-0.7, 0.7, count)), 1)[:, None]
        noise = scale[:, None] * rng.standard_normal(scores.shape)
        moved = np.sqrt(1 - stride**2) * scores + stride * noise
        ratio = (degrees + dimension) / 2 * np.log((degrees + np.square(moved).sum(1)) / spread)
        single = np.flatnonzero(kinds == 1)
        moved[single], ratio[single] = scores[single], 0
        moved[single, rng.integers(dimension, size=len(single))] += 2 * rng.standard_t(
            3, len(single)
        )
        offers = self.frame.points(moved)
        ratio += log_jacobian - self.frame.scores(offers)[1]
        if (jumping := kinds == 2).any():
            offers[jumping] = self.jumps.sample(int(jumping.sum()), rng)
            there_and_back = self.jumps.logpdf(np.vstack([self.points[jumping], offers[jumping]]))
            ratio[jumping] = np.subtract(*np.split(there_and_back, 2))
        return offers, ratio

    def run(self, steps: int, *, adapt: bool = False) -> np.ndarray:
        """The path (steps, walkers, d)."""
        path, count = np.empty((steps, *self.points.shape)), len(self.points)
        for step in range(steps):
            kinds = np.where(self.rng.random(count) < 0.15, 1, 0)
            if self.rng.random() < 0.08:
                kinds[:] = 2
            offers, ratio = self._offers(kinds)
            values = evaluate(self.log_density, offers)
            taken = values - self.values + ratio > -self.rng.standard_exponential(count)
            self.points[taken], self.values[taken] = offers[taken], values[taken]
            path[step] = self.points
            if adapt and (local := kinds == 0).any():
                change = np.exp(taken[local].mean() - TARGET_ACCEPTANCE)
                self.stride = min(self.stride * change, 1.5)
        return path

    def refit(self, path: np.ndarray) -> None:
        recent = path[len(path) // 3 :: max(1, len(path) // 24)].reshape(-1, path.shape[-1])
        weights = np.full(len(recent), 1 / len(recent))
        self.frame = self.frame.refit(recent, weights)
        self.jumps = self.jumps.refit(recent, weights)


def _warm_up(
    log_density: LogDensity, proposal: Proposal, count: int, rng: np.random.Generator
) -> tuple[Walkers, float]:
    """Walkers at equilibrium, and their autocorrelation time: inf if they never settle."""
    jumps = replace(proposal.mixture, tails=EXPLORING)
    candidates = np.vstack([jumps.sample(8 * count, rng), proposal.typical])
    values = evaluate(log_density, candidates)
    chosen = rng.choice(len(values), count, p=temper(values - jumps.logpdf(candidates), count / 2))
    frame = jumps.components[int(jumps.shares.argmax())]
    walkers = Walkers(log_density, candidates[chosen], values[chosen], frame, jumps, rng)
    for stage, steps in enumerate(WARMUP_STAGES):
        path = walkers.run(steps, adapt=True)
        time = autocorrelation_time(path)
        if stage >= 2 and 2.5 * time < steps:
            return walkers, time
        walkers.refit(path)
    return walkers, np.inf


def _has_mixed(path: np.ndarray) -> bool:
    stuck = (np.diff(path, axis=0) != 0).any(-1).mean(0) < 0.25
    return bool(stuck.mean() < 0.02 and autocorrelation_time(path) < MAX_TIME)


def run_population(
    log_density: LogDensity,
    proposal: Proposal,
    *,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    progress: Callable[[int], object] | None = None,
) -> Chains:
    """As `run_chains`, from any proposal that has modes, however poor. It gives no evidence."""
    per_chain = -(-WALKERS // chains)
    length, reliable, interrupted = max(MIN_KEPT, -(-draws // per_chain)), False, False
    with np.errstate(all="ignore"):
        walkers, time = _warm_up(log_density, proposal, per_chain * chains, rng)
        thinning = int(np.ceil(min(time, MAX_THINNING + 1)))
        kept = [(walkers.points.copy(), walkers.values.copy())]
        try:
            while thinning <= MAX_THINNING and not reliable:
                while len(kept) <= length:
                    kept.append((walkers.run(thinning)[-1], walkers.values.copy()))
                    if progress is not None:
                        progress(len(walkers.points))
                if not (reliable := _has_mixed(np.array([points for points, _ in kept]))):
                    kept, thinning = kept[::-2][::-1], 2 * thinning
        except KeyboardInterrupt:
            reliable = interrupted = True
    path, values = map(np.array, zip(*kept, strict=True))
    moved = (np.diff(path, axis=0) != 0).any(-1)

    def by_chain(array: np.ndarray) -> np.ndarray:
        last = array[-min(len(moved), -(-draws // per_chain)) :] if len(moved) else array[:0]
        return last.swapaxes(0, 1).reshape(chains, per_chain * len(last), *array.shape[2:])[
            :, :draws
        ]

    arrays = by_chain(path), by_chain(values), by_chain(moved)
    return Chains(*arrays, None, None, reliable, interrupted, thinning)
