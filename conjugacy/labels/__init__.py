"""Models with a label for each row: their likelihood, and the samplers of their parameters.

A likelihood joins *emissions*, the density of a row under each component, to a *prior* on the
labels. It sums the labels out, and draws them, at any values of the parameters.
"""

from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.labels.priors.base import Likelihood
from conjugacy.labels.priors.grouped import Grouped
from conjugacy.labels.priors.independent import Independent
from conjugacy.labels.priors.markov import Markov

__all__ = ["Likelihood", "likelihood_of"]

PRIORS = (Markov, Independent, Grouped)


def likelihood_of(mixture: FiniteMixture) -> Likelihood:
    """The mixture's likelihood under the first of the `PRIORS` that describes its labels."""
    return next(filter(None, (prior.of(mixture) for prior in PRIORS)))
