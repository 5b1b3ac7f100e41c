"""A finite mixture's likelihood, and the samplers of its parameters.

`likelihood_of(mixture)` sums the labels out, and draws them, at any values of the parameters.
"""

from conjugacy.engines.mixture.gaussian import GaussianLikelihood
from conjugacy.engines.mixture.likelihood import Likelihood
from conjugacy.engines.mixture.linear import LinearLikelihood
from conjugacy.graph.mixtures import FiniteMixture

__all__ = ["Likelihood", "likelihood_of"]


def likelihood_of(mixture: FiniteMixture) -> Likelihood:
    """Through the compiled passes where they apply, and otherwise by PyMC's log densities."""
    return GaussianLikelihood.of(mixture) or LinearLikelihood.of(mixture) or Likelihood(mixture)
