"""Run many walkers at once through a list of moves, until they agree.

Warm-up goes in stages of growing length, and the moves learn from each. It ends once a stage is
several autocorrelation times long. The moves are then frozen, and the walkers' paths are thinned.
Each chain that is returned is the paths of its own walkers, end to end.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import fft
from scipy.special import ndtri

from conjugacy.sampler.bumps import EXPLORING
from conjugacy.sampler.chains import Chains
from conjugacy.sampler.density import LogDensity, evaluate
from conjugacy.sampler.moves import Jump, LocalStep, Move, Path, Walkers
from conjugacy.sampler.proposal import Proposal
from conjugacy.sampler.weights import temper

WALKERS = 160
MAX_WARMUP = 1100  # steps
MAX_THINNING = 200
MIN_KEPT = 12  # draws of each walker, so that a stuck one shows
MAX_TIME = 3.5  # kept draws for each effective one; over this, the thinning doubles
MIN_JUDGED = 200  # draws of a chain, from which its autocorrelation is judged
FIRST_STAGE = 16  # steps
STAGE_RECORDS = 48  # of a warm-up stage, at most
MAX_SERIES = 32  # of which the autocorrelation is computed
USELESS = 0.005  # an acceptance rate at which a move is dropped


def autocorrelation_time(paths: np.ndarray) -> float:
    """How many steps make one effective draw of the slowest series in (steps, walkers, d).

    Each series counts through its normal scores and through their squares. Deviations are from
    the mean of all walkers, so walkers that disagree give a long time.
    """
    if paths.shape[-1] > MAX_SERIES:
        paths = paths[..., np.argsort(-_between_share(paths))[:MAX_SERIES]]
    steps, flat = len(paths), paths.reshape(-1, paths.shape[-1]).T
    # Ties are ranked in a scrambled order, since their order in time would look like a trend.
    scrambled = np.random.default_rng(0).permutation(flat.shape[1])
    order = scrambled[flat[:, scrambled].argsort(1)]
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, ndtri((np.arange(flat.shape[1]) + 0.5) / flat.shape[1]), 1)
    series = np.concatenate([scores, np.square(scores) - 1]).reshape(-1, *paths.shape[:2])
    power = np.square(np.abs(fft.rfft(series, 2 * steps, axis=1))).mean(2).T
    covariance = fft.irfft(power, axis=0)[:steps] / np.arange(steps, 0, -1)[:, None]
    correlation = covariance / covariance[0]
    leading = np.logical_and.accumulate(correlation > 0.02, axis=0)
    return float((2 * (correlation * leading).sum(0) - 1).max())


def has_mixed(chains: Chains) -> bool:
    """Whether independence chains can be trusted. Weights can look even while a chain sticks."""
    paths = chains.points.swapaxes(0, 1)
    return chains.reliable and (len(paths) < MIN_JUDGED or autocorrelation_time(paths) < MAX_TIME)


def _between_share(paths: np.ndarray) -> np.ndarray:
    """A quick sign of slowness, (d,): how much halves of paths differ in each series' quartile."""
    low, middle, high = np.quantile(paths[-4:], [0.25, 0.5, 0.75], axis=(0, 1))
    quartile = (paths > low).astype(np.int8) + (paths > middle) + (paths > high)
    halves = np.concatenate([half.mean(0) for half in np.array_split(quartile, 2)])
    return halves.var(0)


@dataclass(frozen=True)
class Harvest:
    """The kept part of the walkers' paths, and its autocorrelation time in kept draws."""

    path: Path
    thinning: int
    time: float
    interrupted: bool


@dataclass
class Population:
    """Walkers, and the moves that make one of their steps.

    `progress` is told the number of new draws after every step, which is 0 during warm-up.
    """

    walkers: Walkers
    moves: list[Move]
    progress: Callable[[int], object] | None = None
    rates: dict[Move, list[float]] = field(default_factory=dict)

    def _advance(self, steps: int, adapt: bool) -> Path:
        for _ in range(steps):
            for move in self.moves:
                if move.chance == 1 or self.walkers.rng.random() < move.chance:
                    self.rates.setdefault(move, []).append(move(self.walkers, adapt))
            if self.progress is not None:
                self.progress(0)
        return self.walkers.record()

    def stage(self, steps: int, records: int = STAGE_RECORDS) -> Path:
        """Take about this many steps of warm-up, and return a path of at most `records`."""
        thinning = -(-steps // records)
        return _stacked([self._advance(thinning, True) for _ in range(steps // thinning)])

    def settle(
        self,
        limit: float,
        least_stages: int = 3,
        first_stage: int = FIRST_STAGE,
        times: float = 2.5,
    ) -> float:
        """Warm up until a stage is so many autocorrelation `times` long, and return that time.

        It is in steps, and infinite if the walkers have not settled within `limit` steps.
        """
        steps = first_stage
        while (limit := limit - steps) >= 0:
            self.rates, least_stages = {}, least_stages - 1
            path = self.stage(steps)
            watched = self.walkers.watched(path)
            time = autocorrelation_time(watched) * steps / len(watched)
            useless = {move for move, rates in self.rates.items() if np.mean(rates) < USELESS}
            self.moves = [move for move in self.moves if move.essential or move not in useless]
            settled = least_stages <= 0 and times * time < steps
            if learners := [m for m in self.moves if m.learns and (m.learns_last or not settled)]:
                points = self.walkers.typical(path)
                for move in learners:
                    move.learn(points)
            if settled:
                return time
            steps = steps * 3 // 2
        return np.inf

    def harvest(
        self,
        length: int,
        thinning: int,
        max_thinning: float,
        wanted: Callable[[Harvest], bool] = lambda _: True,
        tolerated: float = MAX_TIME,
    ) -> Harvest:
        """Keep `length` draws of each walker after its present point.

        The thinning doubles, up to `max_thinning`, until the autocorrelation time in draws is under
        `tolerated` and they are as good as is `wanted`. After Ctrl-C the path holds those so far.
        """
        kept = [self.walkers.record()]
        try:
            while True:
                while len(kept) <= length:
                    kept.append(self._advance(thinning, False))
                    if self.progress is not None:
                        self.progress(self.walkers.count)
                watched = self.walkers.watched(path := _stacked(kept))
                stuck = (np.diff(watched, axis=0) != 0).any(-1).mean(0) < 0.25
                time = autocorrelation_time(watched) if stuck.mean() < 0.02 else np.inf
                harvest = Harvest(path, thinning, time, interrupted=False)
                if 2 * thinning > max_thinning or (time < tolerated and wanted(harvest)):
                    return harvest
                kept, thinning = kept[::-2][::-1], 2 * thinning
        except KeyboardInterrupt:
            return Harvest(_stacked(kept), thinning, np.nan, interrupted=True)


def _stacked(records: list[Path]) -> Path:
    return {key: np.stack([record[key] for record in records], -1) for key in records[0]}


def chain_positions(harvest: Harvest, order: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Where each draw of (chains, draws) lies among the path's walkers × steps, flattened.

    The walkers are dealt to the chains in `order`. An interrupted path may give fewer draws.
    """
    (chains, draws), steps = shape, next(iter(harvest.path.values())).shape[-1]
    paths = (order[:, None] * steps + np.arange(1, steps)).reshape(chains, -1)
    chosen = np.linspace(0, paths.shape[1] - 1, min(draws, paths.shape[1]))
    return paths[:, chosen.round().astype(int)]


def run_population(
    log_density: LogDensity,
    proposal: Proposal,
    *,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    progress: Callable[[int], object] | None = None,
) -> Chains:
    """As `run_chains`, from any proposal that has modes, however poor. It gives no evidence.

    Most steps are local. A few jump to a fresh point of the proposal, which links the modes.
    """
    per_chain = -(-WALKERS // chains)
    count, jumps = per_chain * chains, replace(proposal.mixture, tails=EXPLORING)
    with np.errstate(all="ignore"):
        candidates = np.vstack([jumps.sample(8 * count, rng), proposal.typical])
        heights = evaluate(log_density, candidates)
        weights = temper(heights - jumps.logpdf(candidates), count / 2)
        chosen = rng.choice(len(heights), count, p=weights)
        walkers = Walkers(log_density, candidates[chosen], heights[chosen], rng)
        frame = jumps.components[int(jumps.shares.argmax())]
        population = Population(walkers, [LocalStep(frame), Jump(jumps, chance=0.08)], progress)
        if (time := population.settle(MAX_WARMUP)) <= MAX_THINNING:
            length = max(MIN_KEPT, -(-draws // per_chain))
            harvest = population.harvest(length, int(np.ceil(time)), MAX_THINNING)
        else:
            harvest = Harvest(_stacked([walkers.record()]), MAX_THINNING, np.inf, interrupted=False)
    at = chain_positions(harvest, np.arange(count), (chains, draws))
    points = harvest.path["points"].reshape(candidates.shape[1], -1).T
    moved = (points[at] != points[at - 1]).any(-1)
    reliable = harvest.interrupted or harvest.time < MAX_TIME
    arrays = points[at], harvest.path["heights"].ravel()[at], moved
    return Chains(*arrays, None, None, reliable, harvest.interrupted, harvest.thinning)
