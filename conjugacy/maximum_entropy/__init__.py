"""The distribution of highest entropy with given expected statistics, and the choice of those."""

from conjugacy.maximum_entropy.dual import Trace
from conjugacy.maximum_entropy.interactions import Interactions
from conjugacy.maximum_entropy.interface import maxent
from conjugacy.maximum_entropy.monte_carlo import SimulatedMaxEnt
from conjugacy.maximum_entropy.pursuit import Pursuit, pursue_features
from conjugacy.maximum_entropy.result import MaxEnt

__all__ = [
    "Interactions",
    "MaxEnt",
    "Pursuit",
    "SimulatedMaxEnt",
    "Trace",
    "maxent",
    "pursue_features",
]
