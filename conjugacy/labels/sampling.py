"""Sample a mixture's parameters by the method that suits its posterior, in a stable numbering."""

from dataclasses import replace

import numpy as np

from conjugacy.labels.independence import sample_independently
from conjugacy.labels.labelling import Pivot
from conjugacy.labels.moves import flattened
from conjugacy.labels.population import explore, sample_population
from conjugacy.labels.result import MixtureDraws
from conjugacy.labels.starts import Search
from conjugacy.labels.values import Values

PILOT_WALKERS = 32


def _stable_pivot(search: Search, values: Values) -> Pivot:
    """A numbering that does not depend on the seed.

    Where components overlap, there are many equally good ones, and the draws' own noise would pick
    among them. A short run with a fixed seed then picks instead.
    """
    symmetry, weighing = search.target.symmetry, search.target.weighing
    own = Pivot.fit(symmetry, values, weighing)
    if (separate := own.separates(values)) and not own.has_ties:
        return own
    with np.errstate(all="ignore"):
        path = explore(search.without_initvals(), PILOT_WALKERS, np.random.default_rng(0)).path
    pilot = Pivot.fit(symmetry, flattened(path), weighing, attempts=6)
    return own.with_ties_as(pilot) if separate else pilot


def sample_parameters(
    search: Search, shape: tuple[int, int], rng: np.random.Generator, evidence: bool
) -> MixtureDraws:
    """Draws of shape (chains, draws) from the posterior with the labels summed out.

    `evidence` says whether the log evidence is worth extra work.
    """
    draws = sample_independently(search, shape, rng) or sample_population(
        search, shape, rng, evidence
    )
    if not search.target.relabels:
        return draws
    return replace(draws, values=_stable_pivot(search, draws.values).standardise(draws.values))
