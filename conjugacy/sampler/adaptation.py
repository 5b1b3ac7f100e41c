"""Fit a proposal by rounds of importance sampling, spending only what the target needs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from conjugacy.sampler.bumps import EXPLORING, Bumps, with_floor
from conjugacy.sampler.component import Component
from conjugacy.sampler.density import LogDensity, evaluate
from conjugacy.sampler.modes import Mode, as_starts, distinct, find_modes, search_modes
from conjugacy.sampler.proposal import Proposal
from conjugacy.sampler.search import MAX_MODES
from conjugacy.sampler.warps import PROFILE, warps_from_profiles
from conjugacy.sampler.weights import (
    MAX_STEPS,
    Quality,
    effective_size,
    judge,
    log_mean,
    normalize,
    temper,
)

ROUND_SIZES = (1, 2, 4, 4, 8, 8, 8, 8, 8, 8)  # in multiples of the first
LIGHT_MODES = 32  # how many are covered even if they seem to hold next to no mass
MAX_SPLIT_COMPONENTS = 8
CLOSE_FIT = 0.9  # of the importance ESS fraction
NEGLIGIBLE_MASS = 20.0  # nats below the heaviest mode; Laplace's estimate can be far out


@dataclass(frozen=True)
class Pilot:
    """One round's points (n, d), with log p (n,) and log p/q (n,) at each."""

    points: np.ndarray
    values: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def draw(
        cls, log_density: LogDensity, mixture: Bumps, size: int, rng: np.random.Generator
    ) -> "Pilot":
        explorer = replace(mixture, tails=EXPLORING)
        points = explorer.spread(size, rng)
        values = evaluate(log_density, points)
        return cls(points, values, values - explorer.logpdf(points))

    def judge(self, mixture: Bumps) -> Quality:
        with np.errstate(invalid="ignore"):
            log_ratios = self.values - log_mean(self.log_weights) - mixture.logpdf(self.points)
        return judge(normalize(self.log_weights), log_ratios)


def fit_proposal(
    log_density: LogDensity,
    starts: np.ndarray,
    rng: np.random.Generator,
    *,
    modes: list[Mode] | None = None,
    complete: bool = True,
) -> Proposal:
    """A proposal for the target, from a search about starts (s, d) or from the modes given.

    Unless those are said to be `complete`, a far point of great weight starts another climb.

    Raises NoDecayError, an ImproperError, if the search meets a density that does not decay. A
    target that cannot be fitted gives a proposal that is not `reliable`.
    """
    searches = 0 if modes is not None and complete else 2
    if modes is None:
        modes = search_modes(log_density, as_starts(starts), rng)
    if not modes:
        start = as_starts(starts)[:1]
        blind = Bumps((Component.gaussian(start[0], np.eye(start.size)),), np.ones(1))
        return Proposal(blind, judge(np.zeros(1), np.zeros(1)), [], start)

    mixture = first_mixture(log_density, modes)
    dimension = mixture.dimension
    first_size = 2 ** int(np.log2(max(512, 100 * dimension, 64 * len(mixture.components))))
    pilots: list[Pilot] = []
    tried: list[Proposal] = []
    for round_, multiple in enumerate(ROUND_SIZES):
        pilot = Pilot.draw(log_density, mixture, min(multiple * first_size, 16384), rng)
        weights = normalize(pilot.log_weights)
        if not weights.any():
            tried.append(Proposal(mixture, pilot.judge(mixture), modes, modes[0].location[None]))
            break
        typical = rng.choice(pilot.points, 64, p=weights)
        tried.append(_freeze(mixture, pilot, modes, typical))
        heaviest = pilot.points[weights.argmax()]
        if searches and round_ < 5 and weights.max() > 0.03 and _is_far(heaviest, modes, 5):
            searches -= 1
            found = find_modes(log_density, heaviest)
            if found and _is_far(found[0].location, modes, 3):
                modes = distinct(modes + found)
                mixture, pilots, tried = first_mixture(log_density, modes), [], []
                continue
        if _is_enough(tried) or round_ == len(ROUND_SIZES) - 1:
            break
        pilots = [*pilots[-2:], pilot]
        mixture = _improve(mixture, pilots, may_split=round_ > 0)
        # A fit this close, judged on the points that made it, leaves another round little to gain.
        quality = pilot.judge(mixture)
        if quality.reliable and quality.ess_fraction > CLOSE_FIT and effective_size(weights) > 250:
            return Proposal(mixture, quality, modes, typical)
    return _best(tried)


def _freeze(mixture: Bumps, pilot: Pilot, modes: list[Mode], typical: np.ndarray) -> Proposal:
    quality = pilot.judge(mixture)
    if quality.ess_fraction < CLOSE_FIT:
        # A loose fit is looser still in tails that the pilot hardly saw, and chains stick there.
        mixture = replace(mixture, tails=EXPLORING)
        quality = pilot.judge(mixture)
        cautious = np.clip(1.4 / max(quality.ess_fraction, 0.01) ** 2, 3, MAX_STEPS)
        quality = replace(quality, steps=max(quality.steps, round(cautious)))
    return Proposal(mixture, quality, modes, typical)


def first_mixture(log_density: LogDensity, modes: list[Mode]) -> Bumps:
    """A component for each mode that matters, shaped by the density along its axes."""
    masses = np.array([mode.log_mass for mode in modes])
    kept = np.argsort(-masses)[:MAX_MODES]
    depths = np.where(np.arange(len(kept)) < LIGHT_MODES, NEGLIGIBLE_MASS, NEGLIGIBLE_MASS / 2)
    kept = kept[masses[kept] > masses.max() - depths]
    probes = [modes[i].location + PROFILE[:, None] * modes[i].factor.T[:, None] for i in kept]
    components = tuple(
        Component(
            modes[i].location, modes[i].factor, warps_from_profiles(modes[i].log_density - values)
        )
        for i, values in zip(kept, evaluate(log_density, np.array(probes)), strict=True)
    )
    return Bumps(components, with_floor(softmax(masses[kept])))


def _is_far(point: np.ndarray, modes: list[Mode], distance: float) -> bool:
    return all(mode.distance(point) > distance for mode in modes)


def _best(tried: list[Proposal]) -> Proposal:
    """The best of the last rounds. Earlier ones may look good only for having seen less."""
    return max(tried[-2:], key=lambda proposal: (proposal.reliable, proposal.ess_fraction))


def _is_enough(tried: list[Proposal]) -> bool:
    """Whether the fit is good, has stopped improving, or is hopeless. The bar falls with cost."""
    last, rounds = tried[-1], len(tried)
    bar = (0.93, 0.6, 0.45, 0.3, 0.2)[min(rounds, 5) - 1]
    if last.reliable and last.ess_fraction > bar:
        return True
    if rounds < 4:
        # In many dimensions further rounds cost more than local moves would.
        return rounds >= 2 and last.mixture.dimension > 8 and last.ess_fraction < 0.01 * rounds
    fractions = [proposal.ess_fraction for proposal in tried]
    stagnant = max(fractions[-2:]) < 1.15 * max(fractions[:-2])
    hopeless = all(
        proposal.quality.largest_share > 0.1 or proposal.ess_fraction < 0.005 * (rounds - 3)
        for proposal in tried[-3:]
    )
    return hopeless or (stagnant and (last.reliable or rounds > 6))


def _improve(mixture: Bumps, pilots: list[Pilot], *, may_split: bool) -> Bumps:
    """Refit to the recent rounds, each counted by its effective size."""
    least_size = 30 + 8 * mixture.dimension
    # Where a few points hold the weight, aim part of the way from the proposal to the target.
    rounds = [temper(pilot.log_weights, least_size) for pilot in pilots]
    sizes = [effective_size(normalize(pilot.log_weights)) for pilot in pilots]
    weights = np.concatenate([size * each for size, each in zip(sizes, rounds, strict=True)])
    weights /= weights.sum()
    held = weights > 1e-3 / len(weights)
    points, weights = np.concatenate([pilot.points for pilot in pilots])[held], weights[held]

    mixture = mixture.refit(points, weights)
    if may_split and 2 * len(mixture.components) <= MAX_SPLIT_COMPONENTS:
        divided = mixture.split(points, weights, least_size)
        for _ in range(3):
            divided = divided.refit(points, weights)
        # Akaike's rule: a component has a covariance, and about five numbers for each axis.
        dimension = mixture.dimension
        added = (len(divided.components) - len(mixture.components)) * dimension * (dimension + 9)
        gain = weights @ (divided.logpdf(points) - mixture.logpdf(points))
        return divided if gain > added / 2 / effective_size(weights) else mixture
    return mixture.refit(points, weights) if len(mixture.components) > 1 else mixture
