"""The family of a model of interactions whose states are too many to list."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, Shape, abridged, diagonal, invert
from conjugacy.families.family import Family
from conjugacy.families.law import require_within, restrict
from conjugacy.families.support import REAL
from conjugacy.maximum_entropy.dual import Settings
from conjugacy.maximum_entropy.interactions import Interactions
from conjugacy.maximum_entropy.result import Solution
from conjugacy.maximum_entropy.simulation import Batch, Simulator
from conjugacy.maximum_entropy.stochastic_newton import covariance_size, match_by_simulation
from conjugacy.numerics.resources import one_blas_thread

DRAWS = 1000  # from each chain, for a member that was not fitted


class InteractionFamily(Family):
    """p(x) ∝ exp(λ · t(x)). Its log-normaliser and moments are Monte Carlo estimates."""

    name = "maximum-entropy family"

    def __init__(self, interactions: Interactions, names: Sequence[str]) -> None:
        self.interactions, self.names = interactions, list(names)
        self.n_statistics, self.support = len(interactions), interactions.support
        self.event_shape = (interactions.n_variables,)

    def _key(self) -> tuple[Any, ...]:
        return self.event_shape, self.interactions.values, *self.interactions.terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InteractionFamily) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def statistic(self, x: ArrayLike) -> Array:
        return self.interactions(x)

    def log_base_inside(self, x: Array) -> Array:
        return 0.0

    def _each(self, eta: ArrayLike, read: Callable[["SimulatedMaxEnt"], Array]) -> Array:
        flat = self.as_flat(eta)
        values = np.array(
            [read(self.from_natural(row)) for row in flat.reshape(-1, flat.shape[-1])]
        )
        return values.reshape(flat.shape[:-1] + values.shape[1:])[()]

    def log_partition(self, eta: ArrayLike) -> Array:
        return self._each(eta, lambda member: member.log_normalizer())

    def mean_map(self, eta: ArrayLike) -> Array:
        return self._each(eta, lambda member: member.mean_parameters)

    def fisher_information(self, eta: ArrayLike) -> Array:
        return self._each(eta, lambda member: member.fisher_information())

    def _one(self, vector: ArrayLike, name: str) -> Array:
        flat = self.as_flat(vector, name)
        require_within(REAL, flat, f"Each entry of {name}")
        if flat.ndim > 1:
            raise InvalidInputError(f"A simulated family takes one {name} at a time.")
        return flat

    def from_natural(self, eta: ArrayLike) -> "SimulatedMaxEnt":
        return SimulatedMaxEnt(self, self._one(eta, "eta"))

    def from_mean(self, mean: ArrayLike) -> "SimulatedMaxEnt":
        return self.solve(self._one(mean, "mean"), Settings())

    def select(self, columns: Sequence[int]) -> "InteractionFamily":
        names = [self.names[i] for i in columns]
        return InteractionFamily(self.interactions.select(columns), names)

    def tabulate(self, member: Any, natural: Array) -> tuple[Array, Array]:
        size = min(20_000, 30_000_000 // self.n_statistics)
        statistics = Batch(self.interactions, member.batch.draws).statistics(size)
        return statistics, np.full(len(statistics), 1 / len(statistics))

    def solve(self, targets: Array, settings: Settings) -> "SimulatedMaxEnt":
        with one_blas_thread():
            fit = match_by_simulation(self.interactions, self.names, targets, settings)
        member = SimulatedMaxEnt(self, fit.natural, fit.thinning).solved(targets, fit.trace)
        member.batch, member.natural_errors = fit.batch, fit.natural_errors
        return member


class SimulatedMaxEnt(Solution):
    """A distribution that `maxent` found by Gibbs sampling, as it has too many states to list.

    It has the methods of any `Member`. Estimates made after the fit use a fixed seed.

    Attributes
    ----------
    moment_errors, natural_errors : arrays of shape (k,)
        The Monte Carlo standard errors of the moments and of λ.
    log_normalizer_error : float
        That of log Z, and so of `logpdf`.

    Examples
    --------
    >>> from conjugacy.maximum_entropy import Interactions
    >>> coins = cj.maxent(Interactions(2, [0, 1]), [0.3, 0.6], "monte_carlo", seed=0)
    >>> coins.mean().round(1)
    array([0.3, 0.6])
    """

    family: InteractionFamily
    natural_errors: Array

    def __init__(self, family: InteractionFamily, natural: Array, thinning: int = 1) -> None:
        self.family, self._natural, self._thinning = family, natural.copy(), thinning
        self.event_shape, self.natural_errors = family.event_shape, np.zeros(len(natural))

    def __repr__(self) -> str:
        return f"{self.family}(natural={abridged(self._natural)})"

    def _simulator(self) -> Simulator:
        return Simulator(self.family.interactions, np.random.default_rng(0))

    @cached_property
    def batch(self) -> Batch:
        return self._simulator().batch(self._natural, DRAWS, self._thinning)

    @property
    def parameters(self) -> dict[str, Array]:
        return {"natural": self._natural}

    @property
    def natural(self) -> Array:
        return self._natural

    @property
    def mean_parameters(self) -> Array:
        return self.batch.mean

    @property
    def moment_errors(self) -> Array:
        return self.batch.errors

    @cached_property
    def _log_partition(self) -> tuple[float, float]:
        return self._simulator().log_partition(self._natural, DRAWS // 4, self._thinning)

    def log_normalizer(self) -> Array:
        return self._log_partition[0]

    @property
    def log_normalizer_error(self) -> float:
        return self._log_partition[1]

    def _covariance(self) -> Array:
        return self.batch.covariance(covariance_size(self.family.n_statistics))

    def _estimator_variances(self) -> dict[str, Array]:
        return {"natural": diagonal(invert(self._covariance()))}

    def _mean_log_kernel(self) -> Array:
        return self._natural @ self._fitted_rows().mean - self.log_normalizer()

    def mean(self) -> Array:
        low, high = self.family.interactions.values
        return low + (high - low) * self.batch.draws.mean(axis=(0, 1))

    def var(self) -> Array:
        low, high = self.family.interactions.values
        return (self.mean() - low) * (high - self.mean())

    def logpdf(self, x: ArrayLike) -> Array:
        x = self._as_value(x)
        log_density = self.family.statistic(x) @ self._natural - self.log_normalizer()
        return restrict(log_density, x, self.family.support)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        """Each draw ends a chain of its own, restarted from the fit's draws and run on."""
        count, known = int(np.prod(shape)), self.batch.draws.reshape(-1, *self.event_shape)
        chains = Simulator(self.family.interactions, rng, count).chains
        chains.states[:, :-1] = chains.values[rng.choice(known, count)]
        draws = chains.run(self._natural, 1, 30 * self._thinning)
        return chains.values[draws].reshape(shape + self.event_shape)
