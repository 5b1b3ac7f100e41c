"""Walkers in (θ, u), and their two moves: Hamiltonian orbits of u, and jumps of θ with u held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from conjugacy.latent import kernels
from conjugacy.latent.target import Given, Target, heights
from conjugacy.numerics.lane_cholesky import Factors
from conjugacy.numerics.lanes import LANES
from conjugacy.numerics.normals import standard_normal
from conjugacy.sampler.bumps import Bumps
from conjugacy.sampler.moves import Move, Path, Walkers

BUNDLES = 2  # each of LANES walkers, with random numbers of its own
WATCHED = 12  # coordinates of the block, beside the remainder and the log density
MAX_LEAPS = 48
LOW_ACCEPTANCE, HIGH_ACCEPTANCE = 0.7, 0.93
FREQUENCIES, IMPORTANCE = np.array([1, 2, 3, 4]), np.array([1, 1, 1, 0.3])
HUGE_PAGES = 1 << 23  # bytes; NumPy asks for these in large arrays, which saves most page faults
PREFETCHED_VALUES = 2_000_000

type Mapper = Callable[..., Iterator]


@cache
def _schedules(leaps: int) -> tuple[np.ndarray, np.ndarray]:
    """A choice of angles (k,) for each leap, and the lengths (leaps + 1, k) of the kicks between.

    The kicks are a quadrature of the force along the arc, and any symmetric ones are valid. What
    the surrogate misses is mostly a cubic, whose force has frequencies up to 3, so the weights are
    fitted to integrate the lowest frequencies well. That needs a third fewer leaps than leapfrog.
    """
    # One short turn lets a walker out of a place where the density is steep.
    turns, kicks = np.pi / 2 * np.r_[0.2, np.linspace(0.85, 1.15, 23)], []
    for turn in turns:
        times = np.linspace(-turn / 2, turn / 2, leaps + 1)
        leapfrog = np.r_[0.5, np.ones(leaps - 1), 0.5] * turn / leaps
        waves = IMPORTANCE[:, None] * np.cos(np.outer(FREQUENCIES, times))
        errors = IMPORTANCE * 2 * np.sin(FREQUENCIES * turn / 2) / FREQUENCIES - waves @ leapfrog
        change = np.linalg.solve(waves.T @ waves + 1e-3 * np.eye(leaps + 1), waves.T @ errors)
        kicks.append(leapfrog + (change + change[::-1]) / 2)
    return turns / leaps, np.transpose(kicks)


@dataclass
class Bundle:
    """LANES walkers. `pull` is the gradient of `height` in `u`."""

    given: Given
    factors: Factors
    u: np.ndarray
    coordinates: np.ndarray
    height: np.ndarray
    pull: np.ndarray

    @classmethod
    def at(
        cls, target: Target, given: Given, u: np.ndarray, factors: Factors | None = None
    ) -> "Bundle":
        with np.errstate(all="ignore"):
            factors, total = factors or target.factorise(given), np.zeros(LANES)
            coordinates = factors.colour(u)
            pull = factors.pull_back(target.gradient(coordinates, given, total))
            return cls(given, factors, u, coordinates, heights(given, factors, total), pull)

    def adopt(self, other: "Bundle", taken: np.ndarray) -> None:
        """Move the walkers in which `taken` holds to where the other's are."""
        if other.factors is not self.factors:
            self.factors.adopt(other.factors, taken)
            kernels.adopt(self.given.multipliers, other.given.multipliers, taken)
            np.copyto(self.given.log_density, other.given.log_density, where=taken)
        else:
            kernels.adopt(self.u, other.u, taken)
        kernels.adopt(self.coordinates, other.coordinates, taken)
        kernels.adopt(self.pull, other.pull, taken)
        np.copyto(self.height, other.height, where=taken)

    def orbit(self, target: Target, leaps: int, rng: np.random.Generator) -> np.ndarray:
        """Turn about a quarter of a circle, which would be an independent draw under the surrogate.

        Returns each walker's chance of acceptance.
        """
        angles, kicks = _schedules(leaps)
        chosen = rng.integers(len(angles), size=LANES)
        u, velocity = self.u.copy(), standard_normal(self.u.shape, rng)
        before = self.height - 0.5 * np.einsum("il,il->l", velocity, velocity)
        moves = np.array([kicks[0], np.cos(angles), np.sin(angles)])[:, chosen].copy(order="C")
        kernels.kick_and_turn(u, velocity, self.pull, moves)
        for kick in kicks[1:-1]:
            pull = self.factors.pull_back(target.gradient(self.factors.colour(u), self.given))
            moves[0] = kick[chosen]
            kernels.kick_and_turn(u, velocity, pull, moves)
        end = Bundle.at(target, self.given, u, self.factors)
        last = np.array([kicks[-1, chosen], np.ones(LANES), np.zeros(LANES)])
        with np.errstate(all="ignore"):
            gain = end.height - 0.5 * kernels.kick_and_turn(u, velocity, end.pull, last)[0] - before
            chance = np.nan_to_num(np.exp(np.minimum(gain, 0)))
        self.adopt(end, rng.random(LANES) < chance)
        return chance


class LatentWalkers(Walkers):
    """`points` are the remainder's. To the moves of those, u is part of the density.

    `mapper` runs a function on each bundle, perhaps in threads. Once `keeping` is set, each record
    also appends the block's elements (walkers, elements) to `kept`.
    """

    def __init__(
        self,
        target: Target,
        points: np.ndarray,
        bundles: list[Bundle],
        rng: np.random.Generator,
        mapper: Mapper,
    ) -> None:
        self.target, self.bundles, self.mapper = target, bundles, mapper
        super().__init__(self._log_density, points, self._heights(bundles), rng)
        self.generators = rng.spawn(len(bundles))
        self.keeping, self.kept = False, list[np.ndarray]()
        self._room: list[np.ndarray] = []
        spaced = np.linspace(0, target.size - 1, WATCHED // 2).astype(int)
        # The coordinates that are eliminated last are those that many rows share.
        self._watched = np.unique(np.r_[spaced, np.arange(target.size)[-WATCHED // 2 :]])

    @staticmethod
    def _heights(bundles: list[Bundle]) -> np.ndarray:
        return np.concatenate([bundle.height for bundle in bundles])

    def try_given(self, given: Given) -> np.ndarray:
        """The heights at other points of the remainder, which `offer` may then move to."""

        def tried(position: int) -> Bundle:
            own = given[position * LANES : (position + 1) * LANES]
            return Bundle.at(self.target, own, self.bundles[position].u)

        self._tried = list(self.mapper(tried, range(len(self.bundles))))
        return self._heights(self._tried)

    def _log_density(self, points: np.ndarray) -> np.ndarray:
        return self.try_given(self.target.given(points))

    def offer(self, points: np.ndarray, heights: np.ndarray, bias: np.ndarray) -> np.ndarray:
        taken = super().offer(points, heights, bias)
        list(self.mapper(Bundle.adopt, self.bundles, self._tried, taken.reshape(-1, LANES)))
        return taken

    def orbit(self, leaps: int) -> float:
        chances = list(
            self.mapper(
                lambda b, rng: b.orbit(self.target, leaps, rng), self.bundles, self.generators
            )
        )
        self.heights = self._heights(self.bundles)
        return float(np.mean(chances))

    def moments(self) -> list[list[np.ndarray]]:
        return list(
            self.mapper(lambda b: self.target.moments(b.coordinates, b.given), self.bundles)
        )

    def follow_sites(self) -> None:
        """Keep each walker's place in the block, now that the surrogate has changed."""

        def followed(bundle: Bundle) -> Bundle:
            factors = self.target.factorise(bundle.given)
            return Bundle.at(self.target, bundle.given, factors.whiten(bundle.coordinates), factors)

        self.bundles = list(self.mapper(followed, self.bundles))
        self.heights = self._heights(self.bundles)

    def record(self) -> Path:
        record = super().record()
        record["block"] = np.hstack([bundle.coordinates[self._watched] for bundle in self.bundles])
        if self.keeping:
            record["serial"] = np.full(self.count, len(self.kept))
            if not self._room:
                shape = self.count, self.target.columns.size
                self._room = list(np.empty((1 + HUGE_PAGES // (8 * shape[0] * shape[1]), *shape)))
            self.kept.append(elements := self._room.pop())

            def keep(bundle: Bundle, rows: np.ndarray) -> None:
                rows[...] = (self.target.features.basis @ bundle.coordinates).T

            list(self.mapper(keep, self.bundles, np.split(elements, len(self.bundles))))
        return record

    def release(self, serials: np.ndarray) -> None:
        """Let later records take the room of these."""
        self._room += [self.kept[serial] for serial in serials]

    def watched(self, path: Path) -> np.ndarray:
        return np.concatenate([path["points"], path["block"]]).T


@dataclass(eq=False)
class Orbit(Move):
    """Hamiltonian dynamics in u. Warm-up sets the number of `leaps` by the rate of acceptance."""

    leaps: int = 2
    most: int = MAX_LEAPS
    _least: int = 1
    _rates: list[float] = field(default_factory=list)

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        assert isinstance(walkers, LatentWalkers)
        rate = walkers.orbit(self.leaps)
        self._rates += [rate] * adapt
        if adapt and (len(self._rates) > 2 or rate < LOW_ACCEPTANCE / 2):
            mean, self._rates = np.mean(self._rates), []
            if mean < LOW_ACCEPTANCE:
                self._least = self.leaps + 1
                self.leaps = min(max(self._least, int(1.4 * self.leaps)), self.most)
            elif mean > HIGH_ACCEPTANCE:
                self.leaps = max(
                    min(self.leaps - 1, round(0.75 * self.leaps)), min(self._least, self.leaps)
                )
        return rate

    def forget(self) -> None:
        """Under a better surrogate, fewer leaps may serve again."""
        self._least, self._rates = 1, []


class Jump(Move):
    """Independence Metropolis in the remainder. Many steps' proposals are evaluated at once."""

    learns = learns_last = True

    def __init__(self, proposal: Bumps) -> None:
        self.use(proposal)

    def use(self, proposal: Bumps) -> None:
        self.proposal = proposal
        self._ready: list[tuple[np.ndarray, np.ndarray, Given]] = []
        self._batch = 4
        self._held: tuple[np.ndarray, np.ndarray] | None = None

    def _prefetch(self, walkers: LatentWalkers) -> None:
        count, target = walkers.count, walkers.target
        steps = int(
            np.clip(PREFETCHED_VALUES // (count * target.features.footprint), 1, self._batch)
        )
        self._batch = min(3 * self._batch, 32)
        points = self.proposal.sample(steps * count, walkers.rng)
        logpdfs, given = self.proposal.logpdf(points), target.given(points)
        spans = [slice(start, start + count) for start in range(0, len(points), count)]
        self._ready = [(points[span], logpdfs[span], given[span]) for span in spans]

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        assert isinstance(walkers, LatentWalkers)
        if not self._ready:
            self._prefetch(walkers)
        points, logpdfs, given = self._ready.pop()
        unmoved = self._held is not None and self._held[0] is walkers.points
        held = self._held[1] if self._held and unmoved else self.proposal.logpdf(walkers.points)
        taken = walkers.offer(points, walkers.try_given(given), held - logpdfs)
        self._held = walkers.points, np.where(taken, logpdfs, held)
        return float(taken.mean())

    def learn(self, points: np.ndarray) -> None:
        """The surrogate's marginal is a little off, so the walkers correct it if they show that."""
        refitted = self.proposal.refit(points, np.full(len(points), 1 / len(points)))
        gain = (refitted.logpdf(points) - self.proposal.logpdf(points)).sum()
        if gain > points.shape[1] * (
            points.shape[1] + 9
        ):  # twice Akaike's rule, as they are correlated
            self.use(refitted)
