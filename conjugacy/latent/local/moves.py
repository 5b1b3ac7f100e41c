"""The moves of local and of global variables, and what they learn from the walkers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conjugacy.graph.latent.owners import NOBODY
from conjugacy.latent import kernels
from conjugacy.latent.local.rows import OwnedRows
from conjugacy.latent.local.scan import Scan
from conjugacy.latent.local.target import Local, LocalTarget
from conjugacy.latent.local.trend import Trend
from conjugacy.latent.target import Given
from conjugacy.latent.walkers import Bundle, LatentWalkers
from conjugacy.numerics.lanes import LANES
from conjugacy.sampler.component import Component
from conjugacy.sampler.density import evaluate
from conjugacy.sampler.moves import LocalStep, Move, Walkers

LOW_ACCEPTANCE, HIGH_ACCEPTANCE = 0.6, 0.9  # of a batch of elements, by the true density
SHIFT_ACCEPTANCE = 0.4
FUNNEL = 0.25  # the stretch that marks a centred hierarchy
COLLECTIVE = 2.5  # the variance of a sum over that of independent terms, past which shifts pay


def log_rows(target: LocalTarget, features: np.ndarray) -> np.ndarray:
    """The log density (LANES,) of the terms that the block enters, at these features."""
    total = np.zeros(LANES)
    for kind in (target.gaussian, *target.kinds):
        kind.add_to(features, total, None)
    return total


class LocalScan(Move):
    """Metropolis steps of every local element, `repeats` times over, in turn with any `ride`.

    The scan judges the proposals by the surrogate, which is the model itself if all rows are
    Gaussian. Other rows are counted exactly if each belongs to one element. If not, the elements go
    in `batches`, and the true density accepts or undoes each batch. A batch is scanned in a random
    order, which makes it reversible, as such a delayed acceptance needs.
    """

    learns = True

    def __init__(self, target: LocalTarget, trend: Trend, repeats: int) -> None:
        self.target, self.trend, self.repeats = target, trend, repeats
        self.rounding: list[float] = []  # the error in an element's log density, at each scan
        self.ride: Ride | None = None
        self.batches = [1.0 for _ in target.locals]
        self._owned: list[OwnedRows | None] = [None for _ in target.locals]
        self.scans = [self._scan_of(local, target.quadratic) for local in target.locals]
        for position, local in enumerate(target.locals):
            if target.kinds and not self.scans[position].attaches:
                self._owned[position] = OwnedRows.of(target.kinds, target.features, local)
            if self._owned[position]:
                self.scans[position] = self._scan_of(local, target.gaussian_quadratic(), False)

    def _scan_of(self, local: Local, quadratic: sparse.csr_array, attach: bool = True) -> Scan:
        return Scan(quadratic, self.target.features, local.owner, local.size, attach)

    def follow_sites(self) -> None:
        """Read the surrogate again."""
        for position, local in enumerate(self.target.locals):
            if not self._owned[position]:
                self.scans[position] = self._scan_of(local, self.target.quadratic)

    def learn(self, points: np.ndarray) -> None:
        self.trend.learn(points)
        if self.ride:
            self.ride.learn(points)

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        assert isinstance(walkers, LatentWalkers)
        rates = []
        for _ in range(self.repeats):
            rates += [self._update(walkers, each, adapt) for each in range(len(self.scans))]
            if self.ride:
                self.ride(walkers, adapt)
        walkers.follow_sites()
        return float(np.mean(rates))

    def _update(self, walkers: LatentWalkers, position: int, adapt: bool) -> float:
        points, own = walkers.points.copy(), self.target.locals[position].coordinates
        offered, bias = self.trend.offers(points, position, walkers.rng)
        points[:, own] = offered
        proposed = self.target.multipliers(self.target.remainder.points(points), len(points))
        parts = len(walkers.bundles)
        results = walkers.mapper(
            lambda *each: self._scan(position, *each),
            *(walkers.bundles, walkers.generators),
            *(np.split(proposed, parts, axis=1), np.split(bias.T, parts, axis=1)),
        )
        taken, kept, rounding = zip(*results, strict=True)
        self.rounding += rounding
        moved = np.hstack(taken).T
        points[:, own] = np.where(moved[:, None], offered, walkers.points[:, own])
        walkers.points, rate = points, np.mean(kept)
        if adapt:
            change = 1.5 if rate < LOW_ACCEPTANCE else 0.85 if rate > HIGH_ACCEPTANCE else 1
            self.batches[position] = np.clip(change * self.batches[position], 1, len(bias.T))
        return float(moved.mean())

    def _scan(
        self,
        position: int,
        bundle: Bundle,
        rng: np.random.Generator,
        proposed: np.ndarray,
        bias: np.ndarray,
    ) -> tuple[np.ndarray, float, float]:
        """Move one bundle. Returns what moved, the share of batches kept, and rounding's size."""
        target, given, coordinates = self.target, bundle.given, bundle.coordinates
        local, scan, owned = target.locals[position], self.scans[position], self._owned[position]
        proposed = np.ascontiguousarray(proposed)
        features = target.expand(coordinates, given.multipliers)
        taken, kept = np.zeros(bias.shape, bool), []
        with np.errstate(all="ignore"):
            gains = local.terms @ (proposed - given.multipliers)
            slack = gains + bias + rng.standard_exponential(bias.shape)
            if owned:
                slack += owned(target.expand(coordinates, proposed)) - owned(features)
            noise = rng.standard_normal((0 if target.kinds else target.size, LANES))
            state = ((given.multipliers, proposed), slack, noise, coordinates, features, taken)
            if owned or not target.kinds:
                rounding = scan(np.arange(len(bias)), *state, False)[1]
            else:
                height = log_rows(target, features)
                order = rng.permutation(len(bias))
                for batch in np.array_split(order, round(self.batches[position])):
                    before = coordinates.copy(), features.copy()
                    expected, rounding = scan(batch, *state, False)
                    found = log_rows(target, features)
                    undone = ~(found - height - expected > -rng.standard_exponential(LANES))
                    kernels.adopt(coordinates, before[0], undone)
                    kernels.adopt(features, before[1], undone)
                    taken[batch] &= ~undone
                    height = np.where(undone, height, found)
                    kept.append(1 - undone.mean())
        changed = taken[local.owner] & (local.owner != NOBODY)[:, None]
        np.copyto(given.multipliers, proposed, where=changed)
        given.log_density[:] += np.where(taken, gains, 0).sum(0)
        return taken, float(np.mean(kept or [1])), rounding


class GlobalStep(LocalStep):
    """A step of the global coordinates, which carries the local ones along their `trend`.

    The scale of a large effect is the product of a global and a local one, and would pin the first
    if the second stood still. So would the spread of a centred hierarchy.
    """

    def __init__(self, frame: Component, trend: Trend, moved: np.ndarray) -> None:
        super().__init__(frame, stride=1.0)
        self.trend, self.moved = trend, moved  # which coordinates, (dimension,)

    def offers(self, walkers: Walkers, single: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        present, steps = walkers.points[:, self.moved], np.zeros(walkers.points.shape)
        own = Walkers(walkers.log_density, present, walkers.heights, walkers.rng)
        proposed, bias = super().offers(own, single)
        steps[:, self.moved] = proposed - present
        points, log_jacobian = self.trend.carry(walkers.points, steps[:, self.trend.kept])
        return points, bias + log_jacobian

    def learn(self, points: np.ndarray) -> None:
        super().learn(points[:, self.moved])


class Ride(GlobalStep):
    """A global step that needs no factorisation, of scales that act only through local ones.

    A scan moves every element, and each attached coordinate keeps its place in its Normal given the
    others. The scan in the opposite order, which is as likely, undoes that. The walkers' u is left
    for the `LocalScan` to bring up to date.
    """

    def __init__(self, frame: Component, scan: LocalScan) -> None:
        super().__init__(frame, scan.trend, scan.target.riders)
        self._scan = scan

    def _tried(
        self, bundle: Bundle, given: Given, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The block's coordinates under `given`, and the log ratio of Metropolis and Green."""
        target, coordinates = self._scan.target, bundle.coordinates.copy()
        features = target.expand(coordinates, present := bundle.given.multipliers)
        log_jacobians = np.zeros((target.locals[0].size, LANES))
        order, taken = rng.permutation(len(log_jacobians)), log_jacobians.astype(bool)
        before = log_rows(target, features) if target.kinds else 0.0
        state = (log_jacobians, np.empty((0, LANES)), coordinates, features, taken)
        change, _ = self._scan.scans[0](order, (present, given.multipliers), *state, True)
        with np.errstate(all="ignore"):
            change = log_rows(target, features) - before if target.kinds else change
            gain = change + log_jacobians.sum(0) + given.log_density - bundle.given.log_density
        return coordinates, np.where(taken.all(0), gain, -np.inf)

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        assert isinstance(walkers, LatentWalkers)
        bundles, trials = walkers.bundles, list[tuple[Given, np.ndarray]]()

        def gains(points: np.ndarray) -> np.ndarray:
            whole = walkers.target.given(points)
            givens = [whole[start : start + LANES] for start in range(0, walkers.count, LANES)]
            tried = list(walkers.mapper(self._tried, bundles, givens, walkers.generators))
            trials.extend((given, own[0]) for given, own in zip(givens, tried, strict=True))
            return np.concatenate([own[1] for own in tried])

        own = Walkers(gains, walkers.points, np.zeros(walkers.count), walkers.rng)
        rate = super().__call__(own, adapt)
        moved, walkers.points = (own.points != walkers.points).any(1), own.points
        for bundle, trial, taken in zip(bundles, trials, moved.reshape(-1, LANES), strict=True):
            kernels.adopt(bundle.given.multipliers, trial[0].multipliers, taken)
            kernels.adopt(bundle.coordinates, trial[1], taken)
            np.copyto(bundle.given.log_density, trial[0].log_density, where=taken)
        return rate


@dataclass(eq=False)
class Shift(Move):
    """Add one number to all the coordinates of one of the trend's variables, with u held.

    Items' slopes can grow together as the abilities shrink, which no single one can do. The move is
    seldom made unless the elements are seen to vary together, or may be pulled close together.
    """

    variable: int
    trend: Trend
    stride: float = 0.2
    learns = True

    @property
    def coordinates(self) -> np.ndarray:
        """Their places in the remainder."""
        return self.trend.variables[self.variable]

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        points = walkers.points.copy()
        points[:, self.coordinates] += self.stride * walkers.rng.standard_normal((walkers.count, 1))
        rate = walkers.offer(points, evaluate(walkers.log_density, points), np.zeros(1)).mean()
        self.stride *= np.exp(2 * (rate - SHIFT_ACCEPTANCE) * adapt)
        return float(rate)

    def learn(self, points: np.ndarray) -> None:
        residuals = self.trend.residuals[:, self.coordinates]
        together = residuals.sum(1).var() > COLLECTIVE * residuals.var(0).sum()
        funnel = (self.trend.stretches[:, self.variable] > FUNNEL).any()
        self.chance = 1.0 if together or funnel else 0.05
