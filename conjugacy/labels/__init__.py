"""A finite mixture's likelihood, and the samplers of its parameters.

`likelihood_of(mixture)` sums the labels out, and draws them, at any values of the parameters.
"""

from conjugacy.graph.labels.mixtures import FiniteMixture
from conjugacy.labels.emissions.gaussian import GaussianLikelihood
from conjugacy.labels.emissions.likelihood import Likelihood
from conjugacy.labels.emissions.linear import LinearLikelihood

__all__ = ["Likelihood", "likelihood_of"]


def likelihood_of(mixture: FiniteMixture) -> Likelihood:
    """Through the compiled passes where they apply, and otherwise by PyMC's log densities."""
    return GaussianLikelihood.of(mixture) or LinearLikelihood.of(mixture) or Likelihood(mixture)
