"""Emissions: the density of a row under each of a mixture's components."""

from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.labels.emissions.base import Emissions, FusedEmissions
from conjugacy.labels.emissions.gaussian import GaussianEmissions
from conjugacy.labels.emissions.linear import linear_emissions

__all__ = ["Emissions", "FusedEmissions", "emissions_of"]


def emissions_of(mixture: FiniteMixture, fuse: bool) -> Emissions:
    """Use sufficient statistics where there are any, and otherwise PyMC's log densities.

    `fuse` says that the prior on the labels can make use of the compiled passes.
    """
    return GaussianEmissions.of(mixture) or linear_emissions(mixture, fuse) or Emissions(mixture)
