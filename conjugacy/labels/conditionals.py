"""Update each parameter given the others and the labels, for many walkers at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.algebra.steps import Domain
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.errors import NotConjugateError
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.labels.symmetry import descends, transform_steps
from conjugacy.graph.remainder import Remainder
from conjugacy.labels.emissions.likelihood import OFF, Likelihood, Summarised, Values, select
from conjugacy.labels.target import (
    LIMITS,
    MixtureDensity,
    Parameters,
    Target,
    choose,
    keep,
    repeat,
)
from conjugacy.model.factors import Factor, Space, Variable
from conjugacy.model.plan import Plan, make_plan

GRID = 6
LADDER = np.r_[0, 4.0 ** np.arange(-4, 17), -(4.0 ** np.arange(-4, 17))]
ZOOM = np.array([0, -0.6, -0.3, -0.1, 0.1, 0.3, 0.6, 1.2, 2.0])
_CUTS = {"ordered", "log", "logodds", "interval"}  # transforms whose range `forward` tells


def _with_statistics(
    structure: Factorization, likelihood: Likelihood
) -> tuple[Factorization, dict[str, FactorStatistics]]:
    """`structure` with the mixture's factors given its labels, and with no transforms that cut."""
    statistics: dict[str, FactorStatistics] = {}
    factors = dict(structure.factors)
    if isinstance(likelihood, Summarised):
        for factor, reduced in likelihood.factors():
            factors[factor.name] = factor
            statistics |= {factor.name: reduced} if reduced else {}
    else:
        obstacle = "the components have no sufficient statistics"
        factors["<rows>"] = Factor("<rows>", "Mixture", True, likelihood.unknowns, None, obstacle)
    variables = {}
    for name in dict.fromkeys(name for f in factors.values() for name in sorted(f.unknowns)):
        variable = structure.variables.get(name) or Variable(name, Space.DISCRETE, Domain.REAL, 0)
        steps = transform_steps(likelihood.data.graph, name) if variable.restriction else ()
        cuts = {getattr(step, "name", "") for step in steps} <= _CUTS
        kept = None if cuts else variable.restriction
        variables[name] = replace(variable, drawable=False, restriction=kept)
    return Factorization(variables, factors), statistics


def _exact_blocks(structure: Factorization, names: list[str]) -> list[Plan]:
    """Groups of variables that have a joint exact conditional. The others are in none."""
    plans: list[Plan] = []
    for name in names:
        for position in range(len(plans) + 1):
            joined = [*(plans[position].integrated if position < len(plans) else ()), name]
            try:
                plans[position : position + 1] = [
                    make_plan(structure.variables, structure.factors, joined)
                ]
                break
            except NotConjugateError:
                continue
    return plans


@dataclass(frozen=True)
class GivenLabels:
    """The model once the labels are known, and a plan for each block that is then conjugate."""

    structure: Factorization
    statistics: dict[str, FactorStatistics]
    plans: list[Plan]

    @classmethod
    def of(cls, parameters: Parameters, likelihood: Likelihood) -> Self:
        structure, statistics = _with_statistics(parameters.structure, likelihood)
        return cls(structure, statistics, _exact_blocks(structure, parameters.names))

    @property
    def families(self) -> dict[str, str]:
        return {name: plan.conditionals[name] for plan in self.plans for name in plan.integrated}


class Walk:
    """Moves one variable, a coordinate at a time, on a randomly placed grid.

    The present point is equally likely to be anywhere on the grid, so choosing among its points in
    proportion to their density leaves the conditional unchanged.
    """

    def __init__(self, density: MixtureDensity, likelihood: Likelihood | None) -> None:
        self.density, self.likelihood = density, likelihood
        [self.name] = density.coordinates.names
        self.steps = np.full(density.coordinates.dimension, 0.2)

    def _along(
        self, values: Values, vectors: np.ndarray, axis: int, offsets: np.ndarray
    ) -> np.ndarray:
        """The log density at offsets (walkers, grid) along one coordinate."""
        count, grid = offsets.shape
        trials = np.repeat(vectors, grid, axis=0)
        trials[:, axis] += offsets.ravel()
        points = self.density.coordinates.points(trials)
        points.values = repeat(values, count, grid) | dict(points.values)
        found = self.density(points, len(trials))
        if self.likelihood is not None:
            found = found + self.likelihood.total(points.values, len(trials))
        return np.where(np.isfinite(found), found, -np.inf).reshape(count, grid)

    def _sweep(
        self, values: Values, shift: Callable[[np.ndarray, int], np.ndarray]
    ) -> dict[str, np.ndarray]:
        coordinates = self.density.coordinates
        vectors = coordinates.unconstrain(values).copy()
        usable = np.isfinite(vectors).all(1)
        for axis in range(vectors.shape[1]):
            vectors[:, axis] += shift(vectors, axis)
        return choose(usable, {self.name: coordinates.points(vectors).values[self.name]}, values)

    def climb(self, values: Values) -> dict[str, np.ndarray]:
        """To about the conditional's mode, however far away."""

        def shift(vectors: np.ndarray, axis: int) -> np.ndarray:
            rows, grid = np.arange(len(vectors)), np.tile(LADDER, (len(vectors), 1))
            for width in (1.0, 0.15):
                best = grid[rows, self._along(values, vectors, axis, grid).argmax(1)]
                grid = best[:, None] * (1 + width * ZOOM)
            return grid[rows, self._along(values, vectors, axis, grid).argmax(1)]

        return self._sweep(values, shift)

    def step(self, values: Values, rng: np.random.Generator, adapt: bool) -> dict[str, np.ndarray]:
        def shift(vectors: np.ndarray, axis: int) -> np.ndarray:
            count = len(vectors)
            places = np.arange(GRID) - rng.integers(GRID, size=(count, 1))
            grid = self.steps[axis] * np.exp(rng.normal(0, 0.7, (count, 1))) * places
            bids = self._along(values, vectors, axis, grid) + rng.gumbel(size=grid.shape)
            moves = np.where(np.isfinite(bids).any(1), grid[np.arange(count), bids.argmax(1)], 0)
            if adapt:
                self.steps[axis] *= np.exp(4 * (np.mean(moves != 0) - 0.6))
            return moves

        return self._sweep(values, shift)


class Conditionals:
    """Exact draws where a parameter is conjugate given the labels, and a `Walk` elsewhere.

    An exact draw that a transform rules out is rejected, which is Metropolis on the truncated
    conditional. Only where the order is all that tells components apart is it sorted instead.
    """

    def __init__(self, target: Target, given: GivenLabels) -> None:
        self.target, likelihood, data = target, target.likelihood, target.data
        structure, plans = given.structure, given.plans
        statistics = given.statistics | target.statistics
        summarised = isinstance(likelihood, Summarised)

        def about(names: tuple[str, ...]) -> Factorization:
            near = [f for f in structure.factors.values() if f.unknowns & set(names)]
            for factor in near:
                if factor.pieces is not None and factor.name not in statistics:
                    statistics[factor.name] = factor.reduce(data)
            return keep(structure, [factor.name for factor in near if factor.name != "<rows>"])

        self.blocks = [Collapsed(about(plan.integrated), plan, data, statistics) for plan in plans]
        self.exact = list(given.families)
        cut = [name for name in self.exact if target.structure.variables[name].restriction]
        self._cuts = {name: Remainder(data, [name], []) for name in cut}
        self.walks = [
            Walk(
                MixtureDensity(about((name,)), data, [name], statistics),
                None if summarised or name not in likelihood.unknowns else likelihood,
            )
            for name in target.names
            if name not in self.exact or (name in cut and name != target.symmetry.ordered)
        ]

    @property
    def calls(self) -> int:
        """Evaluations in one sweep."""
        return len(self.blocks) + sum(len(walk.steps) for walk in self.walks)

    def sort(self, values: Values, name: str) -> dict[str, np.ndarray]:
        sign = -1 if descends(self.target.data.graph, name) else 1
        order = np.argsort(sign * values[name], axis=0)
        masks = {OFF: np.take_along_axis(values[OFF], order, 0)} if OFF in values else {}
        return self.target.symmetry.permute(values, order) | masks

    def _draw(
        self, block: Collapsed, values: Values, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        drawn = block.draw(values, count, rng)
        for name in block.plan.integrated:
            limits = LIMITS.get(self.target.structure.variables[name].support)
            drawn[name] = drawn[name].clip(*limits) if limits else drawn[name]
        return {name: drawn[name] for name in block.plan.integrated}

    def _allowed(self, drawn: Mapping[str, np.ndarray], count: int, free: str | None) -> np.ndarray:
        allowed = np.ones(count, bool)
        for name, array in drawn.items():
            if name in self._cuts and name != free:
                array = self._cuts[name].unconstrain(drawn).T
            allowed &= np.isfinite(array).reshape(-1, count).all(0)
        return allowed

    def start(self, values: Values, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Bring the parameters near what the labels' statistics, among the values, call for."""
        symmetry, values = self.target.symmetry, dict(values)
        sortable = [n for n in self._cuts if n in symmetry.axes and values[n].ndim == 2]
        free = sortable[0] if sortable else None
        with np.errstate(all="ignore"):
            for round_ in range(3):
                for block in sorted(self.blocks, key=lambda block: block.gaussian is None):
                    if block.gaussian is not None and round_ != 1:
                        block.gaussian.set_pilot(Points(block.data, select(values, slice(1))))
                    drawn = self._draw(block, values, count, rng)
                    values = choose(self._allowed(drawn, count, free), drawn, values)
                for walk in self.walks:
                    values = values if walk.name == free else walk.climb(values)
        return self.sort(values, free) if free else values

    def update(
        self, values: Values, count: int, rng: np.random.Generator, adapt: bool
    ) -> dict[str, np.ndarray]:
        """One sweep: the labels, if they have statistics, and then every parameter."""
        likelihood, ordered = self.target.likelihood, self.target.symmetry.ordered
        state = dict(values)
        if isinstance(likelihood, Summarised):
            state |= likelihood.draw_given(values, count, rng)
        with np.errstate(all="ignore"):
            for walk in self.walks:
                state = walk.step(state, rng, adapt)
            for block in self.blocks:
                drawn = self._draw(block, state, count, rng)
                state |= choose(
                    self._allowed(drawn, count, ordered), drawn, {n: state[n] for n in drawn}
                )
        state = {name: state[name] for name in values}
        return self.sort(state, ordered) if ordered else state
