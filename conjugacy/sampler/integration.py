"""Integrals over a few dimensions, by quasi-Monte Carlo through the proposal.

Unlike a product grid, these nodes follow ridges and separate modes, tolerate walls, and all differ
in every coordinate, so that their running weight is an accurate marginal CDF.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conjugacy.errors import ConvergenceError, InvalidInputError
from conjugacy.sampler.bumps import EXPLORING
from conjugacy.sampler.density import LogDensity, evaluate
from conjugacy.sampler.proposal import Proposal
from conjugacy.sampler.weights import log_mean, normalize

MAX_INTEGRATED_DIMENSION = 3
REPLICATES = 8
SIZES = (2**11, 2**13, 2**15)  # of each replicate
LEVELS = np.linspace(0.05, 0.95, 19)


class WeightedNodes(NamedTuple):
    """E[f] is `weights @ f(nodes)`."""

    nodes: np.ndarray  # (n, d)
    weights: np.ndarray  # (n,); they sum to one
    log_mass: float
    error: float  # the largest standard error, of `log_mass` and of any marginal CDF


def quadrature(
    log_density: LogDensity, proposal: Proposal, *, tolerance: float = 1e-3
) -> WeightedNodes:
    """Nodes for the target, refined until `error` meets the tolerance or they are too many.

    The error is the scatter of independently scrambled replicates. Their seed is fixed, so the
    same proposal always gives the same answer.
    """
    mixture = replace(proposal.mixture, tails=EXPLORING)
    if mixture.dimension > MAX_INTEGRATED_DIMENSION:
        raise InvalidInputError(
            f"Quadrature takes at most {MAX_INTEGRATED_DIMENSION} dimensions, "
            f"not {mixture.dimension}."
        )
    rng = np.random.default_rng(0)
    for size in SIZES:
        nodes = np.array([mixture.spread(size, rng) for _ in range(REPLICATES)])
        log_weights = np.array([evaluate(log_density, n) - mixture.logpdf(n) for n in nodes])
        if not np.isfinite(log_weights).any():
            raise ConvergenceError("Quadrature found no point at which the density is positive.")
        weights = normalize(log_weights.ravel())
        error = _error(nodes, weights.reshape(REPLICATES, size) * REPLICATES)
        if error <= tolerance:
            break
    held = weights > 0
    nodes = nodes.reshape(-1, mixture.dimension)
    return WeightedNodes(nodes[held], weights[held], log_mean(log_weights.ravel()), error)


def _error(nodes: np.ndarray, weights: np.ndarray) -> float:
    """The largest standard error over replicates of nodes (r, n, d) and weights (r, n)."""
    masses = weights.sum(axis=1)
    estimates = [masses]
    for values in np.moveaxis(nodes, -1, 0):
        cuts = np.quantile(values, LEVELS, weights=weights, method="inverted_cdf")
        for cut, level in zip(cuts, LEVELS, strict=True):
            estimates.append((weights * (values <= cut)).sum(axis=1) - level * masses)
    return float(np.std(estimates, axis=1, ddof=1).max() / np.sqrt(REPLICATES))
