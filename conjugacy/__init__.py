"""Exact and collapsed posteriors for PyMC models, on one exponential-family core."""

from importlib import import_module
from typing import Any

from conjugacy.errors import (
    BoundaryError,
    ConjugacyError,
    ConvergenceError,
    ImproperError,
    InfeasibleError,
    InvalidInputError,
    NoMaximizerError,
    NotConjugateError,
    TooLargeError,
)

__version__ = "0.1.0"

# Loaded on first use, so that the toolkit does not pay for importing PyMC or scikit-learn.
_HOMES = {
    "exponential_family": "families",
    "ExponentialFamily": "graph.ops.distributions",
    "ConjugatePrior": "graph.ops.distributions",
    "InverseWishart": "graph.ops.distributions",
    "maxent": "maximum_entropy",
    "GaussianMixture": "mixtures.estimator",
    "posterior": "inference.exact",
    "bayes_factor": "inference.bayes_factor",
    "compare_arms": "inference.arms",
    "compute_log_likelihood": "inference.log_likelihood",
    "loo": "inference.importance_loo",
    "sample": "inference.sampling",
    "memberships": "inference.mixture_rows",
    "predictive_logpdf": "inference.mixture_rows",
    "number_of_clusters": "inference.clusters",
    "same_cluster": "inference.clusters",
    "plot_clusters": "inference.clusters",
    "summarize": "streams.summarizing",
    "load": "streams.statistics",
    "Statistics": "streams.statistics",
    "NotSummarizableError": "streams.reducer",
    "marginalize": "routes.reduction",
    "explain": "inference.explanation",
    "check": "checking",
}

__all__ = [
    "BoundaryError",
    "ConjugacyError",
    "ConvergenceError",
    "ImproperError",
    "InfeasibleError",
    "InvalidInputError",
    "NoMaximizerError",
    "NotConjugateError",
    "TooLargeError",
]
__all__ += ["families", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "families":
        return import_module("conjugacy.families")
    if name in _HOMES:
        return getattr(import_module(f"conjugacy.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'conjugacy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
