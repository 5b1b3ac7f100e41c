"""Draw by independent proposals if the surrogate is close to the target, and else by walkers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import gcd

import numpy as np
from scipy.linalg import block_diag

from conjugacy.latent.laplace import Summit, climb_remainder
from conjugacy.latent.target import Given, Target, heights
from conjugacy.latent.walkers import BUNDLES, Bundle, Jump, LatentWalkers, Mapper, Orbit
from conjugacy.numerics.diagnostics import MAX_RHAT, rhat_and_ess
from conjugacy.numerics.lanes import LANES
from conjugacy.sampler import Mode, fit_proposal, run_chains
from conjugacy.sampler.adaptation import first_mixture
from conjugacy.sampler.bumps import EXPLORING, Bumps
from conjugacy.sampler.component import Component
from conjugacy.sampler.laplace import run_from_laplace
from conjugacy.sampler.moves import LocalStep, Move
from conjugacy.sampler.population import (
    MAX_TIME,
    MIN_JUDGED,
    MIN_KEPT,
    Harvest,
    Population,
    chain_positions,
    has_mixed,
)

MAX_INDEPENDENT = 120  # dimensions of (θ, u) in which independent proposals are tried
MAX_FITTED = 10  # and in which a proposal is fitted to the target, if the surrogate is not close
UNEVEN = 1.5  # spread of the log weights, past which independent proposals are hopeless
LOOSE = 0.75  # the acceptance of jumps under which their proposal gets more care, and heavier tails
MAX_ROUNDS = 8  # of averaging the sites over the walkers
KEPT_TIME = 2.6  # kept draws for each effective one, over which the thinning doubles
OVERRUN = 6  # budgets that a run may take once it is seen to mix; NUTS would be slow there too
FIRST_STAGE = 8  # steps, after the sites are fixed
BATCH = 32 * LANES

type Progress = Callable[[int], object] | None


@dataclass(frozen=True)
class LatentDraws:
    """`vectors` (chains × draws, d) are the remainder's draws.

    `elements(positions)` gives the block's, (elements, positions). `watched` (chains, draws, any)
    is what the chains must agree on.
    """

    vectors: np.ndarray
    elements: Callable[[np.ndarray], np.ndarray]
    watched: np.ndarray
    log_density: np.ndarray
    method: str
    evidence: tuple[float | None, float | None] = (None, None)


class Joint:
    """The target as a function of vectors (θ, u)."""

    def __init__(self, target: Target, mapper: Mapper) -> None:
        self.target, self.mapper, self.split = target, mapper, target.remainder.dimension

    def _bundle(self, given: Given, u: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            factors = self.target.factorise(given)
            return heights(given, factors, self.target.log_rows(factors.colour(u), given))

    def at(self, vectors: np.ndarray, u: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The heights at the remainder's vectors (n, d), where `u(positions)` is (size, LANES)."""
        found = []
        for start in range(0, len(vectors), BATCH):
            count = len(batch := vectors[start : start + BATCH])
            given, lanes = self.target.given(batch), np.arange(-(-count // LANES) * LANES) % count
            own = self.mapper(
                lambda at, g=given, s=start: self._bundle(g[at], u(s + at)),
                lanes.reshape(-1, LANES),
            )
            found.append(np.concatenate(list(own))[:count])
        return np.concatenate(found)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.at(points[:, : self.split], lambda at: points[at, self.split :].T)

    def elements(self, points: np.ndarray) -> np.ndarray:
        """The block's elements at points (n, d + size), as (elements, n)."""
        with np.errstate(all="ignore"):
            given = self.target.given(points[:, : self.split])
        spans = [slice(start, start + 4 * LANES) for start in range(0, len(points), 4 * LANES)]
        parts = [self.target.factorise(given[s]).colour(points[s, self.split :].T) for s in spans]
        return self.target.features.basis @ np.hstack(parts)


class Sampler:
    """Samples a target whose sites are at the `summit`, in about `budget` passes at most."""

    def __init__(
        self,
        target: Target,
        summit: Summit,
        rng: np.random.Generator,
        mapper: Mapper,
        budget: float,
    ) -> None:
        self.target, self.summit, self.rng, self.mapper, self.budget = (
            target,
            summit,
            rng,
            mapper,
            budget,
        )

    def sample(self, shape: tuple[int, int], progress: Progress) -> LatentDraws | None:
        """Draws of shape (chains, draws), or None if they would not mix within the budget."""
        walkers, self.unevenness = self._scatter(1.0)
        if (
            self.unevenness > 2 * UNEVEN
        ):  # the surrogate's tails reach where the rows' curvature explodes
            walkers = self._scatter(0.5)[0]
        self._average(walkers.moments())
        small = self.target.size + len(self.summit.vector) <= MAX_INDEPENDENT
        found = self._independently(shape, progress) if small else None
        return found or self._by_walkers(shape, progress)

    def _scatter(self, spread: float) -> tuple[LatentWalkers, float]:
        """Walkers drawn from the surrogate in mirrored pairs, and their log weights' spread."""
        target, summit, count = self.target, self.summit, BUNDLES * LANES
        noise = self.rng.standard_normal((count // 2, len(summit.vector) + target.size))
        noise, scales = np.vstack([noise, -noise]), np.full((count, 1), spread)
        for attempt in range(12):
            scores, u = np.split(scales * noise, [len(summit.vector)], axis=1)
            given = target.given(points := summit.vector + scores @ summit.factor.T)
            spans = [slice(start, start + LANES) for start in range(0, count, LANES)]
            bundles = list(
                self.mapper(lambda s, g=given, u=u: Bundle.at(target, g[s], u[s].T.copy()), spans)
            )
            walkers = LatentWalkers(target, points, bundles, self.rng, self.mapper)
            log_weights = walkers.heights + 0.5 * np.square(scales * noise).sum(1)
            low, middle, high = np.quantile(log_weights.clip(-1e300), [0.25, 0.5, 0.75])
            if not attempt:
                unevenness = float(high - low) / 1.35
            # One that starts far down a cliff would never be accepted back.
            lost = ~(
                log_weights > max(middle - 6 * (high - low), summit.height - 10 * len(noise.T)) - 10
            )
            if not lost.any():
                break
            scales[lost] *= 0.4
        return walkers, unevenness

    def _average(self, moments: list[list[np.ndarray]]) -> float:
        """Refit the surrogate, and return how many standard deviations its mode moved."""
        self.target.set_sites(moments)
        before = self.summit
        vector, factor = climb_remainder(self.target, before.vector, before.factor, 2)
        self.summit = replace(before, vector=vector, factor=factor)
        return self.summit.mode.distance(before.vector) if len(vector) else 0.0

    def _independently(self, shape: tuple[int, int], progress: Progress) -> LatentDraws | None:
        joint, summit, size = Joint(self.target, self.mapper), self.summit, self.target.size
        centre, factor = (
            np.r_[summit.vector, np.zeros(size)],
            block_diag(summit.factor, np.eye(size)),
        )
        mode = Mode(centre, factor @ factor.T, summit.height)
        run = {"chains": shape[0], "draws": shape[1], "rng": self.rng, "progress": progress}
        chains = run_from_laplace(joint, mode, **run)  # type: ignore[arg-type]
        if chains is None or not has_mixed(chains):
            if len(centre) > MAX_FITTED * (3 if self.unevenness < UNEVEN / 2 else 1):
                return None
            mode = replace(mode, log_density=joint(centre[None]).item())
            proposal = fit_proposal(joint, centre[None], self.rng, modes=[mode])
            if not proposal.reliable or proposal.quality.steps > 8:
                return None
            chains = run_chains(joint, proposal, **run)  # type: ignore[arg-type]
        if chains.interrupted and chains.points.size == 0:
            raise KeyboardInterrupt
        if not (chains.interrupted or has_mixed(chains)):
            return None
        points = chains.points.reshape(-1, len(centre))
        return LatentDraws(
            points[:, : joint.split],
            lambda positions: joint.elements(points[positions]),
            chains.points[..., : joint.split + 8],
            chains.log_density,
            "independence steps",
            (chains.log_evidence, chains.log_evidence_error),
        )

    def _proposal(self, fitted: bool = False) -> Bumps:
        """Sites give a scale its true tails, but say nothing sound of a dispersion's."""
        target, mode = self.target, self.summit.mode
        height = target.log_surrogate(mode.location[None]).item()
        if height == -np.inf or any(kind.latent < len(kind.predictors) for kind in target.kinds):
            return Bumps((Component.gaussian(mode.location, mode.factor),), np.ones(1))
        modes = [replace(mode, log_density=height)]
        if fitted:  # it follows a funnel's bend, where walkers would stick under a single bump
            return fit_proposal(
                target.log_surrogate, mode.location[None], self.rng, modes=modes
            ).mixture
        return first_mixture(target.log_surrogate, modes)

    def _warm_up(self, progress: Progress) -> tuple[Population, Orbit]:
        walkers, orbit = self._scatter(0.8)[0], Orbit()
        jumps = [Jump(self._proposal())] if len(self.summit.vector) else []
        population = Population(walkers, [orbit, *jumps], progress)
        for round_ in range(MAX_ROUNDS):
            population.stage(1)
            moments = []
            for _ in range(2):
                population.stage(1)
                moments += walkers.moments()
            shift = self._average(moments)
            walkers.follow_sites()
            orbit.forget()
            for jump in jumps:
                jump.use(self._proposal())
            if round_ and shift < 0.3 + 0.15 * len(self.summit.vector) ** 0.5:
                break
        for jump in jumps:
            if (rate := np.mean(population.rates[jump][-3:])) < LOOSE:
                jump.use(replace(self._proposal(fitted=True), tails=EXPLORING))
            if rate < 0.3:
                local: list[Move] = [LocalStep(jump.proposal.components[0])]
                population.moves += local * (1 if rate > 0.15 else 2)
        return population, orbit

    def _by_walkers(self, shape: tuple[int, int], progress: Progress) -> LatentDraws | None:
        population, orbit = self._warm_up(progress)
        walkers = population.walkers
        assert isinstance(walkers, LatentWalkers)
        if not np.isfinite(walkers.heights).all():
            return None
        orbit.most = min(orbit.most, 2 * orbit.leaps + 2)

        def affordable_steps() -> float:
            return self.budget / walkers.count / (orbit.leaps + len(population.moves) - 1)

        time = population.settle(
            max(affordable_steps() / 2, 40), least_stages=1, first_stage=FIRST_STAGE
        )
        most = max(4, OVERRUN * affordable_steps() / (2000 / walkers.count))
        if (thinning := np.ceil(time / MAX_TIME)) > most:
            return None
        multiple = shape[0] // gcd(shape[0], walkers.count)  # so that the chains get equal shares
        length = max(MIN_KEPT, -(-shape[0] * shape[1] // walkers.count))
        walkers.keeping = True

        def is_good(harvest: Harvest) -> bool:
            """Whether to stop. If not, every other record is dropped, so its room is given back."""
            if not (good := has_converged(harvest)):
                walkers.release(harvest.path["serial"][0, -2::-2])
            return good

        def has_converged(harvest: Harvest) -> bool:
            if harvest.time > KEPT_TIME or shape[1] < MIN_JUDGED:
                return harvest.time < KEPT_TIME
            return not rhat_and_ess(_dealt(walkers, harvest, shape).watched)[0].max() > MAX_RHAT

        harvest = population.harvest(
            -(-length // multiple) * multiple, int(thinning), most, is_good
        )
        mixed = harvest.interrupted or harvest.time < MAX_TIME
        return _dealt(walkers, harvest, shape) if mixed else None


def _dealt(walkers: LatentWalkers, harvest: Harvest, shape: tuple[int, int]) -> LatentDraws:
    """The walkers' paths, laid end to end as chains."""
    at = chain_positions(harvest, np.arange(walkers.count), shape)
    if not at.size:
        raise KeyboardInterrupt
    path, (walker, step) = harvest.path, np.divmod(at.ravel(), harvest.path["heights"].shape[1])
    serial = path["serial"][walker, step]

    def elements(positions: np.ndarray) -> np.ndarray:
        return np.array([walkers.kept[serial[i]][walker[i]] for i in positions]).T

    watched = walkers.watched(path)[step, walker].reshape(*at.shape, -1)
    vectors, log_density = path["points"][:, walker, step].T, path["heights"].ravel()[at]
    return LatentDraws(vectors, elements, watched, log_density, "Hamiltonian orbits")
