"""Warm the latent walkers up with the moves of local and global variables."""

import numpy as np

from conjugacy.latent.draws import LatentDraws, Progress, Sampler
from conjugacy.latent.local.moves import GlobalStep, LocalScan, Ride, Shift
from conjugacy.latent.local.target import LocalTarget
from conjugacy.latent.local.trend import Trend
from conjugacy.latent.walkers import BUNDLES, LatentWalkers, Orbit
from conjugacy.numerics.lanes import LANES
from conjugacy.sampler.component import Component
from conjugacy.sampler.moves import Move
from conjugacy.sampler.population import Population

ROUNDS, ROUND_STEPS = 6, 2  # of the first warm-up, after each of which everything is fitted again
# Passes of each walker, whatever the budget says. NUTS too is slowest where these mix slowly.
LEAST_PASSES, MOST_PASSES = 2400, 12_000
SCAN_WORK = 4500  # operations that proposing and judging one element costs, about
MAX_REPEATS = 10
TOLERATED_ERROR = 1e-3  # in an element's log density, on average
FARTHEST = 300.0  # on a log scale; a scale's square is about to overflow there


class LocalSampler(Sampler):
    """The summit is that of the global variables, with the local ones held."""

    target: LocalTarget

    def sample(self, shape: tuple[int, int], progress: Progress) -> LatentDraws | None:
        """Draws of shape (chains, draws), or None if they would not mix within the budget."""
        count = BUNDLES * LANES
        self.budget = np.clip(self.budget, LEAST_PASSES * count, MOST_PASSES * count)
        draws = self._by_walkers(shape, progress)
        logarithms = self.target.remainder.transformed & ~self.target.globals.kept
        if draws is None or (np.abs(draws.vectors[:, logarithms]) > FARTHEST).any():
            return None
        return draws if np.mean(self._scan.rounding) < TOLERATED_ERROR else None

    def _warm_up(self, progress: Progress) -> tuple[Population, Orbit]:
        target, held = self.target, self._scatter(1.0)[0]
        points = target.globals.filled(held.points)
        target.release()
        walkers = LatentWalkers(target, points, held.bundles, self.rng, self.mapper)
        groups = [local.coordinates for local in target.locals]
        trend = Trend(points.mean(0), target.globals.kept, groups)
        orbit = Orbit(2 if target.kinds else 1)
        # Scans need no factorisation, so they are repeated until they cost about as much as one.
        repeats = target.factoring_work / (SCAN_WORK * (~trend.kept).sum())
        self._scan = scan = LocalScan(target, trend, int(np.clip(round(repeats), 1, MAX_REPEATS)))
        moves: list[Move] = [scan, orbit, *(Shift(k, trend) for k in range(len(trend.variables)))]
        steps: list[Move] = []
        if dimension := len(self.summit.vector):
            frame = Component.gaussian(self.summit.vector, self.summit.factor)
            steps = [GlobalStep(frame, trend, trend.kept)] * (1 + dimension // 5)
        if (riding := target.riders[trend.kept]).any() and scan.scans[0].attaches:
            root = np.diag(np.linalg.norm(self.summit.factor[riding], axis=1))
            scan.ride = Ride(Component.gaussian(self.summit.vector[riding], root), scan)
        population = Population(walkers, moves + steps, progress)
        for _ in range(ROUNDS):
            before = walkers.points.mean(0)
            points = walkers.typical(population.stage(ROUND_STEPS))
            for move in moves:
                move.learn(points)
            # The freed scales draw the global ones far from the summit, so aim ahead of them.
            for move in filter(None, [*steps[:1], scan.ride]):
                move.learn(2 * points - before)
            if target.kinds:
                target.set_sites(walkers.moments())
                for follower in (walkers, scan):
                    follower.follow_sites()
                orbit.forget()
        return population, orbit
