"""The posterior of a mixture's parameters, with the labels summed out."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.labels.structure import FiniteMixture
from conjugacy.graph.labels.symmetry import Symmetry
from conjugacy.graph.remainder import Remainder
from conjugacy.labels.priors.base import Likelihood
from conjugacy.labels.values import LIMITS, Values
from conjugacy.model.factors import Space
from conjugacy.model.plan import Plan

CHUNK_VALUES = 100_000
NEAR_ZERO = 1e-100  # which a held weight does not reach, even when it is rescaled
_SUMMARISED_PRIORS = (Space.REAL, Space.POSITIVE, Space.SIMPLEX, Space.MATRIX)


class MixtureDensity:
    """Some factors, as a function of the unconstrained coordinates of `names`."""

    def __init__(
        self,
        structure: Factorization,
        data: Binding,
        names: Sequence[str],
        statistics: Mapping[str, FactorStatistics],
    ) -> None:
        # A prior's own statistics need no graph, but only PyMC's keeps the tail of 1 - p, or knows
        # the support of a variable that has no transform.
        by_pymc = tuple(
            name
            for name, variable in structure.variables.items()
            if variable.support not in _SUMMARISED_PRIORS
            or (variable.support != Space.REAL and data.graph.transforms.get(name) is None)
        )
        plan = Plan(remainder=by_pymc)
        self._reduced = Collapsed(structure, plan, data, statistics)
        self.coordinates = Remainder(data, names, self._reduced.leftover)

    def __call__(self, points: Points, count: int) -> np.ndarray:
        """The log density with its Jacobians, (count,), at `points` from `coordinates`."""
        return self._reduced.log_density(points, count)[0] + self.coordinates.log_density(points)


def keep(structure: Factorization, factors: Collection[str]) -> Factorization:
    return Factorization(structure.variables, {name: structure.factors[name] for name in factors})


@dataclass(frozen=True)
class Parameters:
    """The free variables but the labels and `forward` ones, with all factors but the mixture's."""

    names: list[str]
    forward: list[str]
    structure: Factorization

    @classmethod
    def of(cls, structure: Factorization, mixture: FiniteMixture) -> Self:
        forward = list(mixture.forward)
        left_out = {*forward, *mixture.names}
        names = [name for name in structure.variables if name not in left_out]
        factors = [name for name in structure.factors if name not in left_out]
        return cls(names, forward, keep(structure, factors))


class Target:
    """The posterior of the parameters. Called on vectors (n, dimension), it gives log densities.

    `moving` lists the parameters that change places when the components are renumbered, and
    `relabels` says whether the draws may be renumbered freely.
    """

    def __init__(
        self,
        parameters: Parameters,
        likelihood: Likelihood,
        symmetry: Symmetry,
        statistics: Mapping[str, FactorStatistics],
    ) -> None:
        self.likelihood, self.symmetry = likelihood, symmetry
        self.mixture, self.data = likelihood.mixture, likelihood.data
        self.names, self.forward = parameters.names, parameters.forward
        self.structure = parameters.structure
        self.statistics = {
            name: statistics.get(name) or factor.reduce(self.data)
            for name, factor in self.structure.factors.items()
            if factor.pieces is not None
        }
        self._prior = MixtureDensity(self.structure, self.data, self.names, self.statistics)
        self.coordinates = self._prior.coordinates
        self.dimension = self.coordinates.dimension
        self.weighing = self.mixture.weighing
        self.moving = [name for name in symmetry.names if name in self.names]
        self.relabels = symmetry.exchangeable and bool(self.moving)

    @cached_property
    def dirichlet(self) -> str | None:
        """The variable, if the weights are one Dirichlet vector that nothing else reads."""
        if len(self.weighing) != 1 or self.mixture.transitions is not None:
            return None
        [name], logs = self.weighing, self.likelihood.log_weights
        prior, variable = self.structure.factors[name], self.structure.variables[name]
        plain = (
            self.users(name) == [name]
            and not variable.restriction
            and name not in self.mixture.emitting
        )
        if not (plain and prior.distribution == "Dirichlet" and prior.pieces and logs.of_variables):
            return None
        found, own = logs(self.data.probe), np.log(self.data.probe.values[name])
        return name if found.shape == own.shape and np.allclose(found, own) else None

    def concentration(self, values: Values) -> np.ndarray:
        """The parameter of the `dirichlet` prior, (K or 1, points or 1)."""
        [piece] = self.structure.factors[self.dirichlet or ""].pieces or ()
        return Points(self.data, values)(piece.arguments[1].expression)

    def restricted(self, rows: np.ndarray) -> Self:
        """The posterior given only some of the mixture's rows."""
        other = copy(self)
        other.likelihood = self.likelihood.restricted(rows)
        return other

    def users(self, name: str) -> list[str]:
        """The factors that read a variable, its own prior included and the mixture left out."""
        return [f.name for f in self.structure.factors.values() if name in f.unknowns]

    def values(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Map vectors (n, dimension) to the parameters, with the points last."""
        with np.errstate(all="ignore"):
            found = self.coordinates.points(vectors).values
        return {name: found[name] for name in self.names}

    def vectors(self, values: Values) -> np.ndarray:
        """Invert `values`. A point that a transform rules out gets a coordinate of NaN or ±inf."""
        with np.errstate(all="ignore"):
            return self.coordinates.unconstrain(values)

    def log_prior(self, vectors: np.ndarray) -> np.ndarray:
        """The log density without the mixture's likelihood, in unconstrained coordinates, (n,)."""
        with np.errstate(all="ignore"):
            found = self._prior(self.coordinates.points(vectors), len(vectors))
        return np.where(np.isfinite(found), found, -np.inf)

    def log_jacobian(self, vectors: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            found = self.coordinates.log_jacobian(self.coordinates.points(vectors))
        return found + np.zeros(len(vectors))

    def evaluate(self, vectors: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The log density (n,), and the parameters."""
        with np.errstate(all="ignore"):
            points = self.coordinates.points(vectors)
            values = {name: points.values[name] for name in self.names}
            density = self._prior(points, len(vectors)) + self.likelihood.total(
                values, len(vectors)
            )
        return np.where(np.isfinite(density), density, -np.inf), values

    def chunks(self, vectors: np.ndarray) -> list[np.ndarray]:
        return np.array_split(vectors, 1 + vectors.size // CHUNK_VALUES)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return np.concatenate([self.evaluate(chunk)[0] for chunk in self.chunks(vectors)])

    def interior(self, values: Values, count: int) -> np.ndarray:
        """Which points have no value at or near one of the LIMITS, (count,)."""
        inside = np.ones(count, bool)
        for name in self.names:
            if limits := LIMITS.get(self.structure.variables[name].support):
                within = (values[name] > NEAR_ZERO) & (values[name] < limits[1])
                inside &= within.reshape(-1, count).all(0)
        return inside
