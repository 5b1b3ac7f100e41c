"""Many walkers at once, where no one proposal fits: overlap, few rows, empty components.

A sweep draws the labels and each parameter given them, and then moves with the labels summed out:
a swap of components, a draw from a fitted proposal, and a step along the difference of two past
points. The run goes in stages of growing length. Each freezes what it learnt from the one before,
and the first whose walkers agree supplies the draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from conjugacy.errors import ImproperError
from conjugacy.labels.births import Births
from conjugacy.labels.conditionals import GRID, Conditionals
from conjugacy.labels.emissions.likelihood import Summarised, Values, select
from conjugacy.labels.labelling import Pivot
from conjugacy.labels.result import MixtureDraws
from conjugacy.labels.starts import COLLAPSE, Starts
from conjugacy.labels.target import Target, choose
from conjugacy.numerics.resources import require_memory
from conjugacy.sampler.bumps import Bumps
from conjugacy.sampler.component import Component

CALL_COST = 6e-4  # nominal seconds of one evaluation, however few its points
BUDGET = 25.0  # nominal seconds, for up to 2,000 draws
FIRST_SWEEPS = 24
LEAST_PER_WALKER = 16  # effective draws, which makes R-hat over the walkers about 1.03
WANTED_SHARE = 0.6  # effective draws for each draw
MAX_FITTED_DIMENSION = 40
USELESS = 0.01  # an acceptance rate at which a move is dropped
TRIES = 4  # proposals that are evaluated together


@dataclass
class Stage:
    """Kept values (..., walkers × kept) and their log densities (walkers, kept)."""

    values: dict[str, np.ndarray]
    log_density: np.ndarray
    log_likelihood: np.ndarray

    def agreement(self) -> tuple[float, np.ndarray]:
        """The fewest effective draws a walker has of anything, and the walkers' means of that.

        The variance of a walker's mean is the posterior's over that number, whatever keeps walkers
        apart: slow moves, or modes that they never leave.
        """
        walkers, kept = self.log_density.shape
        columns = [v.reshape(-1, walkers * kept) for v in self.values.values()]
        table = np.concatenate([*columns, self.log_likelihood.reshape(1, -1)])
        ranks = rankdata(table, axis=1).reshape(len(table), walkers, kept)
        ranks = np.concatenate([ranks, np.abs(ranks - (walkers * kept + 1) / 2)])
        means = ranks.mean(2)
        shares = means.var(1, ddof=1) / (ranks.var((1, 2)) + 1e-9)
        # The worst of many noisy ratios is too bad by about this much.
        luck = 1 + np.sqrt(2 / walkers) * np.sqrt(np.log(len(shares)))
        frozen = not np.ptp(self.log_density, axis=1).all()
        return 1.0 if frozen else float(luck / max(shares.max(), 1e-9)), means[shares.argmax()]


class Population:
    """`totals` are the walkers' log likelihoods; `density` is the target's at their `vectors`."""

    vectors: np.ndarray
    density: np.ndarray
    movable: np.ndarray
    moved: np.ndarray

    def __init__(
        self, target: Target, conditionals: Conditionals, walkers: int, rng: np.random.Generator
    ) -> None:
        self.target, self.conditionals, self.walkers, self.rng = target, conditionals, walkers, rng
        symmetry = target.symmetry
        moving = any(name in target.names for name in symmetry.names)
        self.relabels = moving and symmetry.exchangeable
        self.moves: list[Callable[[], np.ndarray]] = []
        self._swaps = moving and not symmetry.exchangeable and symmetry.ordered is None
        self.pivot: Pivot | None = None
        self._rates: dict[object, float] = {}

    def place(self, values: Values) -> None:
        self.values = dict(values)
        self.totals = self.target.likelihood.total(values, self.walkers)
        self._births = Births.of(self.target, values)

    def _standard(self, values: Values) -> dict[str, np.ndarray]:
        return self.pivot.standardise(values) if self.pivot else dict(values)

    def _density(self, vectors: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Moves stay in standard order, where the points that shaped them lie."""
        density, values = self.target.evaluate(vectors)
        allowed = self.target.interior(values, len(vectors))
        allowed &= self.pivot.is_standard(values) if self.pivot else True
        return np.where(allowed, density, -np.inf), values

    def _decide(self, proposed: np.ndarray, density: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Metropolis, where `bias` is log q(old | new) - log q(new | old)."""
        ratio = density - self.density + bias
        accepted = self.movable & (ratio > -self.rng.standard_exponential(self.walkers))
        self.vectors = np.where(accepted[:, None], proposed, self.vectors)
        self.density = np.where(accepted, density, self.density)
        self.moved |= accepted
        return accepted

    def _swap(self) -> np.ndarray:
        """Two components trade places or, for one walker in three, all are shuffled."""
        target, count, walkers = self.target, self.target.mixture.count, np.arange(self.walkers)
        shuffled = self.rng.random((count, self.walkers)).argsort(0)
        order = np.tile(np.arange(count)[:, None], self.walkers)
        order[shuffled[0], walkers], order[shuffled[1], walkers] = shuffled[1], shuffled[0]
        order = np.where(self.rng.random(self.walkers) < 1 / 3, shuffled, order)
        proposed = target.vectors(target.symmetry.permute(target.values(self.vectors), order))
        bias = target.log_jacobian(self.vectors) - target.log_jacobian(proposed)
        return self._decide(proposed, self._density(proposed)[0], bias)

    def _jump(self) -> np.ndarray:
        fresh = self._proposal.sample(TRIES * self.walkers, self.rng)
        densities = self._density(fresh)[0].reshape(TRIES, -1)
        logpdfs = self._proposal.logpdf(np.concatenate([np.nan_to_num(self.vectors), fresh]))
        held, *offered = logpdfs.reshape(TRIES + 1, -1)
        rates = []
        for proposed, density, logpdf in zip(
            fresh.reshape(TRIES, self.walkers, -1), densities, offered, strict=True
        ):
            rates.append(self._decide(proposed, density, held - logpdf))
            held = np.where(rates[-1], logpdf, held)
        return np.mean(rates, axis=0)

    def _difference(self) -> np.ndarray:
        """ter Braak and Vrugt's move. A whole difference can carry a walker to another mode."""
        first, second = self.rng.choice(self._archive, (2, self.walkers))
        scale = 1.2 / np.sqrt(self.target.dimension) * np.exp(self.rng.normal(0, 0.7, self.walkers))
        scale[self.rng.random(self.walkers) < 0.2] = 1.0
        proposed = self.vectors + scale[:, None] * (first - second)
        return self._decide(proposed, self._density(proposed)[0], np.zeros(1))

    def _reweigh(self, births: Births) -> None:
        proposed, ratio = births.propose(self.values, self.rng)
        totals = self.target.likelihood.total(proposed, self.walkers)
        accepted = ratio + totals - self.totals > -self.rng.standard_exponential(self.walkers)
        self.values = choose(accepted, proposed, self.values)
        self.totals = np.where(accepted, totals, self.totals)

    def sweep(self, adapt: bool) -> None:
        target, walkers = self.target, self.walkers
        drawn = self.conditionals.update(self.values, walkers, self.rng, adapt)
        totals = target.likelihood.total(drawn, walkers)
        valid = np.isfinite(totals)  # but for a drawn matrix that is singular to rounding
        self.values = choose(valid, drawn, self.values)
        self.totals = np.where(valid, totals, self.totals)
        if self._births is not None:
            for _ in range(TRIES):
                self._reweigh(self._births)
        self.values = self._standard(self.values)
        self.vectors = target.vectors(self.values)
        self.density = self.totals + target.log_prior(self.vectors)
        self.movable = np.isfinite(self.density) & target.interior(self.values, walkers)
        self.moved = np.zeros(walkers, bool)
        with np.errstate(all="ignore"):
            for move in [self._swap] * self._swaps + self.moves:
                self._rates[move] = self._rates.get(move, 0.0) + float(move().mean())
            if self.moved.any():
                self.values = choose(self.moved, target.values(self.vectors), self.values)
                totals = self.density - target.log_prior(self.vectors)
                self.totals = np.where(self.moved, totals, self.totals)

    def run(self, kept: int, thin: int, adapt: bool, progress: Callable[[int], object]) -> Stage:
        rows: list[tuple[Any, ...]] = []
        self._rates = {}
        for _ in range(kept):
            for _ in range(thin):
                self.sweep(adapt)
            rows.append((self.values, self.density, self.totals))
            progress(0)
        self.moves = [move for move in self.moves if self._rates[move] > USELESS * kept * thin]
        likelihood = self.target.likelihood
        if (
            isinstance(likelihood, Summarised)
            and likelihood.collapsed(self.values, self.walkers).any()
        ):
            raise ImproperError(COLLAPSE)
        values = {name: np.stack([row[0][name] for row in rows], -1) for name in self.values}
        values = {name: v.reshape(*v.shape[:-2], -1) for name, v in values.items()}
        if self.relabels:
            self.pivot = Pivot.fit(self.target.symmetry, values, self.target.weighing)
        densities, totals = (np.stack([row[i] for row in rows], -1) for i in (1, 2))
        return Stage(self._standard(values), densities, totals)

    def learn(self, values: Values, first: bool) -> None:
        """Shape the summed-out moves by past points."""
        target, vectors = self.target, self.target.vectors(values)
        usable = np.isfinite(vectors).all(1) & target.interior(values, len(vectors))
        self._archive = self.rng.permutation(vectors[usable])[:4096]
        if len(self._archive) < 64 + 8 * target.dimension or not np.ptp(self._archive, 0).all():
            self.moves = []
            return
        if first:
            self.moves = [self._jump] * (target.dimension <= MAX_FITTED_DIMENSION)
            self.moves.append(self._difference)
        if self._jump in self.moves:
            points = self._archive
            weights = np.full(len(points), 1 / len(points))
            start = Component.gaussian(points.mean(0), np.diag(points.std(0)))
            proposal = Bumps((start,), np.ones(1)).refit(points, weights)
            for _ in range(2):
                proposal = proposal.split(points, weights, 60 + 30 * target.dimension)
                proposal = proposal.refit(points, weights).refit(points, weights)
            self._proposal = proposal

    @property
    def cost(self) -> float:
        """Of a sweep, in nominal seconds."""
        conditionals, likelihood = self.conditionals, self.target.likelihood
        passes = 4 + self._swaps + len(self.moves) + (TRIES - 1) * (self._jump in self.moves)
        passes += GRID * sum(len(w.steps) for w in conditionals.walks if w.likelihood)
        calls = 3 + conditionals.calls + 2 * (self._swaps + len(self.moves))
        births = TRIES * (self._births is not None)
        passes, calls = passes + births, calls + births
        return CALL_COST * calls + self.walkers * (passes * likelihood.cost + 2e-6 * calls)


def _near_best(heights: np.ndarray, margin: float) -> np.ndarray:
    heights = np.nan_to_num(heights, nan=-1e300, neginf=-1e300)
    return heights >= heights.max() - margin


def _worthy_starts(target: Target, starts: Starts) -> np.ndarray:
    """Generously, since nothing is yet known of their modes' widths."""
    priors = target.log_prior(target.vectors(starts.values))
    share = target.dimension / target.mixture.count
    margin = _margin(target) + share * np.log(target.mixture.rows + 1)
    return starts.short | _near_best(starts.log_likelihood + priors, margin)


def _worthy_walkers(target: Target, stage: Stage) -> np.ndarray:
    """A walker that lags both in its fit and in the mass around it is in a poor mode."""
    paths = target.vectors(stage.values).reshape(*stage.log_density.shape, -1)
    with np.errstate(all="ignore"):
        masses = np.median(stage.log_density, axis=1) + np.log(paths.std(1)).sum(1)
    fits, margin = stage.log_likelihood.mean(1), _margin(target)
    return _near_best(masses, margin) | _near_best(fits, margin)


def _margin(target: Target) -> float:
    return 25 + 3 * np.sqrt(target.dimension)


def sample_population(
    target: Target,
    conditionals: Conditionals,
    starts: Starts,
    shape: tuple[int, int],
    rng: np.random.Generator,
    progress: Callable[[int], object],
) -> MixtureDraws:
    chains, draws = shape
    passes = 8 + GRID * sum(len(w.steps) for w in conditionals.walks if w.likelihood)
    affordable = CALL_COST * (8 + conditionals.calls) / (passes * target.likelihood.cost)
    each = -(-int(np.clip(affordable, 16, np.clip(chains * draws // 32, 48, 256))) // chains)
    population = Population(target, conditionals, walkers := each * chains, rng)
    kept = max(-(-draws // each), 2 * LEAST_PER_WALKER)
    require_memory(64.0 * walkers * kept * (target.dimension + 1), "The draws", "Ask for fewer.")
    wanted = max(LEAST_PER_WALKER, WANTED_SHARE * draws / each)
    budget = BUDGET * max(1.0, chains * draws / 2000)

    chosen = rng.permutation(np.flatnonzero(_worthy_starts(target, starts)))
    population.place(select(starts.values, np.resize(chosen, walkers)))
    population.run(FIRST_SWEEPS, 1, True, progress)
    stage = population.run(FIRST_SWEEPS, 1, True, progress)
    worthy = _worthy_walkers(target, stage)
    population.place(select(population.values, np.resize(np.flatnonzero(worthy), walkers)))
    population.learn(select(stage.values, np.repeat(worthy, FIRST_SWEEPS)), first=True)
    stage = population.run(2 * LEAST_PER_WALKER, 1, True, progress)
    length, (effective, _) = 2 * LEAST_PER_WALKER, stage.agreement()
    while True:
        population.learn(stage.values, first=False)
        affordable = max(budget / population.cost, kept)
        # Growth is bounded, so that the stages before are always a fair warm-up.
        growth = min(1.25 * max(wanted / effective, 1), 5)
        thin = int(np.ceil(min(length * growth, affordable) / kept))
        stage = population.run(kept, thin, False, progress)
        length, budget = kept * thin, budget - kept * thin * population.cost
        effective, means = stage.agreement()
        if effective >= wanted or budget < length * population.cost:
            break
    return _as_chains(stage, shape, effective, means, conditionals)


def _as_chains(
    stage: Stage, shape: tuple[int, int], effective: float, means: np.ndarray, steps: Conditionals
) -> MixtureDraws:
    """Each chain is several walkers' paths, end to end."""
    (chains, draws), (walkers, kept) = shape, stage.log_density.shape
    order, problem = np.arange(walkers), ""
    if effective < LEAST_PER_WALKER / 2:
        # Like with like, so that R-hat over the chains shows the disagreement too.
        order = np.argsort(means)
        problem = (
            f"its {walkers} walkers disagree, with {effective:.1f} effective draws each. The "
            "posterior has modes or ridges that they cross too rarely. Try fewer components, "
            "firmer priors or more draws"
        )
    paths = (order[:, None] * kept + np.arange(kept)).reshape(chains, -1)
    index = paths[:, np.linspace(0, paths.shape[1] - 1, draws).round().astype(int)]
    ways = ["label Gibbs"] * isinstance(steps.target.likelihood, Summarised)
    method = " and ".join([*ways, f"moves with the labels summed out, on {walkers} walkers"])
    stats = {"marginal_logp": stage.log_density.ravel()[index], "walker": index // kept}
    values = {name: array[..., index.ravel()] for name, array in stage.values.items()}
    return MixtureDraws(values, shape, method, stats, problem=problem)
