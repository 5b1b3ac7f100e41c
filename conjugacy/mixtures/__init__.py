"""Passes over the rows of a finite mixture, and a scikit-learn estimator built on them.

Prepare `Rows` once, describe one parameter set or a batch of them as `Components`, then call
any of the passes. The estimator is in `conjugacy.mixtures.estimator`, which is not imported here
because it needs scikit-learn.
"""

from conjugacy.mixtures.components import Components
from conjugacy.mixtures.passes import (
    ComponentStatistics,
    assigned_statistics,
    draw_counts,
    draw_labels,
    drawn_statistics,
    expected_statistics,
    likeliest_labels,
    likeliest_statistics,
    log_densities,
    log_likelihood,
    responsibilities,
    scores,
)
from conjugacy.mixtures.rows import Rows

__all__ = [
    "ComponentStatistics",
    "Components",
    "Rows",
    "assigned_statistics",
    "draw_counts",
    "draw_labels",
    "drawn_statistics",
    "expected_statistics",
    "likeliest_labels",
    "likeliest_statistics",
    "log_densities",
    "log_likelihood",
    "responsibilities",
    "scores",
]
