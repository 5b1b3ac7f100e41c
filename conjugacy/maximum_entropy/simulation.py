"""Moments of a model of interactions, from Gibbs chains, with their Monte Carlo errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import leggauss

from conjugacy.families.arrays import Array
from conjugacy.maximum_entropy.interactions import Interactions

CHAINS = 64  # errors come from their scatter, which needs no estimate of autocorrelation
BLOCK = 2**18  # statistics held at a time
PATH_NODES = 24


@dataclass(frozen=True)
class Batch:
    """Draws (chains, draws, n) from one λ, as indices into the two values."""

    interactions: Interactions
    draws: Array

    def statistics(self, size: int) -> Array:
        """The statistics (about size, k) of draws spread over every chain."""
        return self._statistics(self.draws[:, :: max(self.draws[..., 0].size // size, 1)])

    def _statistics(self, draws: Array) -> Array:
        return self.interactions(
            np.array(self.interactions.values)[draws.reshape(-1, draws.shape[-1])]
        )

    @cached_property
    def chain_means(self) -> Array:
        """(chains, k). Terms of up to two variables are all read off one matrix product."""
        members, (_, length, n) = self.interactions.members, self.draws.shape
        means = np.zeros((len(self.draws), len(members)))
        by_product = members.shape[1] == 2 and n * n < 50 * len(members)
        block = max(BLOCK // (n if by_product else max(len(members), n)), 1)
        for mean, draws in zip(means, self.draws, strict=True):
            for part in np.split(draws, range(block, length, block)):
                if by_product:
                    x = np.column_stack(
                        [np.take(self.interactions.values, part), np.ones(len(part))]
                    )
                    mean += (x.T @ x)[members[:, 0], members[:, 1]]
                else:
                    mean += self._statistics(part).sum(axis=0)
        return means / length

    @property
    def mean(self) -> Array:
        return self.chain_means.mean(axis=0)

    @property
    def errors(self) -> Array:
        return standard_error(self.chain_means)

    def covariance(self, size: int) -> Array:
        centred = self.statistics(size)
        centred -= self.mean
        return centred.T @ centred / len(centred)


def standard_error(chain_means: Array) -> Array:
    return chain_means.std(axis=0, ddof=1) / np.sqrt(len(chain_means))


class Simulator:
    """Persistent chains for one set of interactions."""

    def __init__(
        self, interactions: Interactions, rng: np.random.Generator, n_chains: int = CHAINS
    ) -> None:
        from conjugacy.maximum_entropy.gibbs import GibbsChains  # Numba is slow to import

        self.interactions = interactions
        self.chains = GibbsChains(interactions, n_chains, rng)

    def batch(self, natural: Array, draws: int, thinning: int = 1) -> Batch:
        """Draws from each chain, after a warm-up of a quarter as many sweeps."""
        self.chains.run(natural, 1, 20 + draws * thinning // 4)
        return Batch(self.interactions, self.chains.run(natural, draws, thinning))

    def log_partition(self, natural: Array, draws: int, thinning: int) -> tuple[float, float]:
        """log Z and its standard error, as n log 2 + ∫ λ · E t(x) dβ along βλ, from β = 0 to 1."""
        nodes, weights = leggauss(PATH_NODES)
        integrals = sum(
            weight / 2 * self.batch((node + 1) / 2 * natural, draws, thinning).chain_means @ natural
            for node, weight in zip(nodes, weights, strict=True)
        )
        uniform = self.interactions.n_variables * np.log(2)
        return float(uniform + np.mean(integrals)), float(standard_error(integrals))
