"""Test whether any sampler's draws follow a model's posterior.

`comparison` chooses the evidence for each variable. Where a law can be derived, and PyMC's own
density confirms it, draws become scores that are standard normal if they are right. Elsewhere
`general` uses PyMC's density and its gradient. `significance` then judges all the evidence at once.
"""

from conjugacy.checking.interface import check
from conjugacy.checking.report import Report

__all__ = ["Report", "check"]
