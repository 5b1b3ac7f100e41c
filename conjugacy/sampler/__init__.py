"""One sampler for the few dimensions that remain once the conjugate part is integrated out.

It sees only a batched `log_density(points)`, and no gradients. `fit_proposal` searches for modes
and fits a mixture to them; `run_chains` runs independence Metropolis from that frozen mixture;
`run_population` makes local moves where that fits badly; `quadrature` integrates over it.
Each result says whether it is `reliable`.

It does best in coordinates that are nearly independent: a covariance matrix as log standard
deviations and correlations, not as a packed Cholesky factor, with a funnel at each small scale.
"""

from conjugacy.sampler.adaptation import fit_proposal
from conjugacy.sampler.chains import Chains, run_chains
from conjugacy.sampler.density import LogDensity
from conjugacy.sampler.integration import WeightedNodes, quadrature
from conjugacy.sampler.modes import Mode, find_modes
from conjugacy.sampler.population import run_population
from conjugacy.sampler.proposal import Proposal
from conjugacy.sampler.propriety import NoDecayError

__all__ = [
    "Chains",
    "LogDensity",
    "Mode",
    "NoDecayError",
    "Proposal",
    "WeightedNodes",
    "find_modes",
    "fit_proposal",
    "quadrature",
    "run_chains",
    "run_population",
]
