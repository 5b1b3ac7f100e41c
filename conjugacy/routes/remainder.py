"""Run the shared sampler on a model's marginal, and refuse to trust it without cause."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjugacy.blocks.marginal import Marginal
from conjugacy.errors import UnreliableError
from conjugacy.model.roughness import rough_variables
from conjugacy.routes.propriety import (
    explain_runaway,
    move_pilot,
    require_inexact_fit,
    require_proper,
)
from conjugacy.sampler import (
    Chains,
    NoDecayError,
    Proposal,
    fit_proposal,
    run_chains,
    run_population,
)
from conjugacy.sampler.edges import Edges
from conjugacy.sampler.modes import distinct, find_modes
from conjugacy.sampler.population import has_mixed
from conjugacy.sampler.search import Survey, Territory, survey_modes

PILOT_ERROR = 1e-5  # in the log density at the mode, above which the pilot moves there
TOLERATED_ERROR = 0.02  # at any draw
GLANCE_WORK = 5e6  # values computed in the first scans of a search for modes
STARE_WORK = 1e9  # and in the finest scan

type Starts = Sequence[Mapping[str, object]]


@dataclass(frozen=True)
class Sampled:
    """Chains on the remainder. `doubt` says why they may have missed some mass, if they may."""

    chains: Chains
    doubt: str


def find_start(marginal: Marginal, rng: np.random.Generator, initvals: Starts = ()) -> np.ndarray:
    """The model's initial point and then the user's, (s, d), after setting the pilot near one."""
    remainder, branch = marginal.remainder, marginal.branches[0]
    starts = np.array([remainder.centre, *map(remainder.start, initvals)])
    # An exact zero among the multipliers would hide a column from the pilot.
    nearby = starts[::-1] + rng.uniform(-0.1, 0.1, starts.shape)
    for attempt in range(2):
        with np.errstate(all="ignore"):
            points = remainder.points(nearby, branch.data)
            usable = np.ones(len(nearby), bool)
            if branch.gaussian:
                usable = np.isfinite(branch.gaussian.rows.multipliers(points, len(nearby))).all(0)
        if usable.any():
            marginal.set_pilot(nearby[usable.argmax()])
            return starts
        nearby = remainder.scatter(64 * (attempt + 1), rng)
    raise UnreliableError("a scale is not positive at the initial point")


def _territory(marginal: Marginal) -> Territory:
    structure, remainder = marginal.structure, marginal.remainder
    rough = remainder.mask(rough_variables(structure.variables, structure.factors))
    work = (marginal.cost + 100) * len(marginal.branches)
    glance = int(np.clip(GLANCE_WORK / work / (3 + rough.sum()), 96, 1024))
    return Territory(remainder.scatter, rough, glance, int(np.clip(STARE_WORK / work, 2000, 2e5)))


def search_marginal(marginal: Marginal, rng: np.random.Generator, initvals: Starts = ()) -> Survey:
    """Find the remainder's modes, and ready the marginal for evaluation wherever it has mass."""
    starts = find_start(marginal, rng, initvals)
    territory = _territory(marginal)
    if marginal.branches[0].gaussian is None:  # or precise data would look endless from so far
        require_proper(marginal, starts[0], territory.rough, rng)
    survey = survey_modes(marginal, starts, territory, rng)
    if not survey.modes:
        marginal.remainder.require_possible(starts[-1])
        raise UnreliableError("no point of positive density was found")
    for _ in range(3):
        best = survey.modes[0].location
        if (before := marginal.rounding_error(best[None])) < PILOT_ERROR:
            break
        move_pilot(marginal, best)
        if marginal.rounding_error(best[None]) > before / 10:
            break
        survey = survey_modes(marginal, np.vstack([best, starts[1:]]), territory, rng)
    best, spreads = survey.modes[0].location, np.sqrt(np.diag(survey.modes[0].covariance))
    marginal.negligible = survey.modes[0].log_density - 30
    require_inexact_fit(marginal, best)
    require_proper(marginal, best, territory.rough, rng)
    marginal.edges = edges = Edges.find(marginal, best, spreads)
    if edges is None:
        return survey
    if edges.lost:
        name = marginal.remainder.name_of(edges.lost[0])
        lost = f"{name!r} has posterior mass at values too extreme for floating point"
        return replace(survey, doubt=lost)
    if not np.isfinite(edges.bounds).any():
        return survey
    # What had looked like a wall is open now, and there may be more mass behind it.
    bounds = edges.bounds.reshape(-1, len(best))
    outer = np.unique(np.where(np.isfinite(bounds), bounds, best), axis=0)[:16]
    inner = np.array([mode.location for mode in survey.modes])
    return replace(survey, modes=distinct(find_modes(marginal, np.vstack([inner, outer]))))


def fit_with_doubt(
    marginal: Marginal, rng: np.random.Generator, initvals: Starts
) -> tuple[Proposal, str]:
    """A proposal for the marginal, and why it may miss some mass, if it may."""
    try:
        survey = search_marginal(marginal, rng, initvals)
        start = survey.modes[0].location[None]
        return fit_proposal(marginal, start, rng, modes=survey.modes, complete=False), survey.doubt
    except NoDecayError as error:
        name = marginal.remainder.name_of(error.coordinate)
        vague = f"the density of {name!r} is too flat to explore"
        raise explain_runaway(marginal, error.coordinate) or UnreliableError(vague, vague) from None


def fit_marginal(marginal: Marginal, rng: np.random.Generator, initvals: Starts = ()) -> Proposal:
    """A proposal that covers every mode that a wide search finds."""
    return fit_with_doubt(marginal, rng, initvals)[0]


def _trouble_for_nuts(marginal: Marginal, proposal: Proposal) -> str:
    """What has been found that local moves on PyMC's own density would get wrong unawares."""
    masses = np.sort([mode.log_mass for mode in proposal.modes])
    if marginal.edges is not None and np.isfinite(marginal.edges.bounds).any():
        axis = int(np.isfinite(marginal.edges.bounds).any((0, 1)).argmax())
        return f"{marginal.remainder.name_of(axis)!r} has mass at values too extreme for NUTS"
    if len(masses) > 1 and masses[-2] > masses[-1] - 5:
        return "the posterior has separate modes, which NUTS does not weigh"
    return ""


def sample_marginal(
    marginal: Marginal,
    shape: tuple[int, int],
    rng: np.random.Generator,
    initvals: Starts = (),
    progress: Callable[[int], object] | None = None,
) -> Sampled:
    """Sample the remainder. `shape` is (chains, draws)."""
    proposal, doubt = fit_with_doubt(marginal, rng, initvals)
    # Weights can look even while a chain sticks in a tail. Then more steps a draw usually serve.
    patient = replace(proposal, quality=replace(proposal.quality, steps=4 * proposal.quality.steps))
    attempts = [(run_chains, proposal), (run_chains, patient)] if proposal.reliable else []
    for run, source in [*attempts, (run_population, proposal)]:
        chains = run(marginal, source, chains=shape[0], draws=shape[1], rng=rng, progress=progress)
        if chains.interrupted and chains.points.size == 0:
            raise KeyboardInterrupt
        if chains.interrupted or (chains.reliable if run is run_population else has_mixed(chains)):
            break
    else:
        reason = "neither independence nor local moves mixed on the remainder"
        raise UnreliableError(reason, doubt or _trouble_for_nuts(marginal, proposal))
    flat = chains.points.reshape(-1, chains.points.shape[-1])
    extremes = flat[np.concatenate([flat.argmin(0), flat.argmax(0)])]
    if marginal.rounding_error(extremes) > TOLERATED_ERROR:
        reason = "the marginal density loses too many digits at some draws"
        raise UnreliableError(
            reason, "the posterior has mass where floating point loses its digits"
        )
    return Sampled(chains, doubt)
