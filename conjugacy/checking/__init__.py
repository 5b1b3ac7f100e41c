"""Hold any sampler's draws against the exact posterior.

Every comparison turns the draws into scores that are standard normal if the draws are right
(`scores`), and one battery of tests then judges all the scores together (`significance`).
"""

from conjugacy.checking.interface import check
from conjugacy.checking.report import Report

__all__ = ["Report", "check"]
