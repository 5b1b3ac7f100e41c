"""Generalised iterative scaling (Darroch and Ratcliff, 1972)."""

from collections.abc import Iterator

import numpy as np

from conjugacy.maximum_entropy.dual import DualPoint
from conjugacy.maximum_entropy.table import FeatureTable


def iterative_scaling(table: FeatureTable) -> Iterator[DualPoint]:
    """Multiply each state's mass by the ratios of target to model moments, raised to its shares.

    The method needs statistics that are never negative and have the same sum in every state. So
    each is mapped onto [0, 1] and a slack statistic is added; λ stays in the caller's units.
    """
    least, greatest = table.ranges()
    varies = greatest - least > table.rounding
    units = np.where(varies, 1 / np.where(varies, greatest - least, 1), 0.0)
    sums = table.features @ units - (least + table.shift) @ units
    total = sums.max()
    wanted = -least * units
    wanted_slack = total - wanted.sum()
    has_slack = total - sums.min() > 1e-12 * total

    point = table.dual(np.zeros(len(units)))
    while True:
        yield point
        excess = point.gradient * units
        log_ratios = -np.log1p(excess / np.where(varies, wanted, 1))
        if has_slack:
            log_ratios += np.log1p(-excess.sum() / wanted_slack)
        point = table.dual(point.natural + log_ratios * units / total)
