"""Run the shared sampler on a model's marginal, and refuse to trust it without cause."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from conjugacy.blocks.marginal import Marginal
from conjugacy.errors import ConjugacyError, ImproperError
from conjugacy.sampler import (
    Chains,
    NoDecayError,
    Proposal,
    fit_proposal,
    run_chains,
    run_population,
)
from conjugacy.sampler.population import MAX_TIME, autocorrelation_time

MIN_JUDGED_DRAWS = 200  # a chain
PILOT_ERROR = 1e-5  # in the log density at the mode, above which the pilot moves there
TOLERATED_ERROR = 0.02  # at any draw


class UnreliableError(ConjugacyError):
    """The built-in sampler cannot vouch for its draws."""


@contextmanager
def _naming_improper(marginal: Marginal) -> Iterator[None]:
    try:
        yield
    except NoDecayError as error:
        name = marginal.remainder.name_of(error.coordinate)
        if marginal.structure.unnormalised is None:
            raise UnreliableError(f"the density of {name!r} is too flat to explore") from None
        raise ImproperError(
            f"The posterior is improper: its density does not decay along {name!r}. Give that "
            "variable a proper prior."
        ) from None


def find_start(
    marginal: Marginal, rng: np.random.Generator, initvals: Mapping[str, object] | None = None
) -> np.ndarray:
    """PyMC's initial point, after setting the pilot near it."""
    start = marginal.remainder.start(initvals)
    # An exact zero among the multipliers would hide a column from the pilot.
    nearby = start + rng.uniform(-0.1, 0.1, start.shape)
    branch = marginal.branches[0]
    with np.errstate(all="ignore"):
        points = marginal.remainder.points(nearby[None], branch.data)
        if branch.gaussian and not np.isfinite(branch.gaussian.rows.multipliers(points, 1)).all():
            raise UnreliableError("a scale is not positive at the initial point")
    marginal.set_pilot(nearby)
    return start


def fit_marginal(
    marginal: Marginal, rng: np.random.Generator, initvals: Mapping[str, object] | None = None
) -> Proposal:
    start = find_start(marginal, rng, initvals)
    with _naming_improper(marginal):
        for _ in range(4):
            proposal = fit_proposal(marginal, start[None], rng)
            if not proposal.modes:
                marginal.remainder.require_possible(start)
                raise UnreliableError("no point of positive density was found")
            mode = proposal.modes[0].location
            if (before := marginal.rounding_error(mode[None])) < PILOT_ERROR:
                break
            marginal.set_pilot(mode)
            if marginal.rounding_error(mode[None]) > before / 10:
                break
            start = mode
    return proposal


def _mixes(chains: Chains) -> bool:
    paths = chains.points.swapaxes(0, 1)
    return len(paths) < MIN_JUDGED_DRAWS or autocorrelation_time(paths) < MAX_TIME


def sample_marginal(
    marginal: Marginal,
    shape: tuple[int, int],
    rng: np.random.Generator,
    initvals: Mapping[str, object] | None = None,
    progress: Callable[[int], object] | None = None,
) -> Chains:
    """`shape` is (chains, draws)."""
    proposal = fit_marginal(marginal, rng, initvals)
    # Weights can look even while a chain sticks in a tail. Then more steps a draw usually serve.
    patient = replace(proposal, quality=replace(proposal.quality, steps=4 * proposal.quality.steps))
    attempts = [(run_chains, proposal), (run_chains, patient)] if proposal.reliable else []
    for run, source in [*attempts, (run_population, proposal)]:
        chains = run(marginal, source, chains=shape[0], draws=shape[1], rng=rng, progress=progress)
        if chains.interrupted and chains.points.size == 0:
            raise KeyboardInterrupt
        if chains.interrupted or (chains.reliable and (run is run_population or _mixes(chains))):
            break
    else:
        raise UnreliableError("neither independence nor local moves mixed on the remainder")
    flat = chains.points.reshape(-1, chains.points.shape[-1])
    extremes = flat[np.concatenate([flat.argmin(0), flat.argmax(0)])]
    if marginal.rounding_error(extremes) > TOLERATED_ERROR:
        raise UnreliableError("the marginal density loses too many digits at some draws")
    return chains
