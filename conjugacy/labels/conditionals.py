"""Update each parameter given the others and the labels, for many walkers at once."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.algebra.steps import Domain
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.errors import NotConjugateError
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.labels.symmetry import descends, is_by_component, transform_steps
from conjugacy.graph.remainder import Remainder
from conjugacy.labels.emissions.base import ROWS
from conjugacy.labels.priors.base import Likelihood
from conjugacy.labels.priors.concentration import DirichletUpdate, WeightUpdate
from conjugacy.labels.priors.sticks import StickUpdate
from conjugacy.labels.target import MixtureDensity, Parameters, Target, keep
from conjugacy.labels.values import LIMITS, OFF, Values, choose, select
from conjugacy.labels.walks import GRID, ByComponent, Walk, Whole
from conjugacy.model.factors import Space, Variable
from conjugacy.model.plan import Plan, make_plan

_CUTS = {"ordered", "log", "logodds", "interval"}  # transforms whose range `forward` tells


def _with_statistics(
    structure: Factorization, likelihood: Likelihood
) -> tuple[Factorization, dict[str, FactorStatistics]]:
    """`structure` with the mixture's factors given its labels, and with no transforms that cut."""
    added = likelihood.factors()
    factors = structure.factors | {factor.name: factor for factor, _ in added}
    variables = {}
    for name in dict.fromkeys(name for f in factors.values() for name in sorted(f.unknowns)):
        variable = structure.variables.get(name) or Variable(name, Space.DISCRETE, Domain.REAL, 0)
        steps = transform_steps(likelihood.data.graph, name) if variable.restriction else ()
        cuts = {getattr(step, "name", "") for step in steps} <= _CUTS
        kept = None if cuts else variable.restriction
        variables[name] = replace(variable, drawable=False, restriction=kept)
    return Factorization(variables, factors), {f.name: known for f, known in added if known}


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
    """The model once the labels are known, and a plan for each block that is then conjugate.

    `weights` lists the variables that have a `WeightUpdate`, each with its prior's parameters.
    """

    structure: Factorization
    statistics: dict[str, FactorStatistics]
    plans: list[Plan]
    weights: dict[str, list[str]]

    @classmethod
    def of(cls, parameters: Parameters, likelihood: Likelihood) -> Self:
        structure, statistics = _with_statistics(parameters.structure, likelihood)
        weights, sticks = {}, likelihood.mixture.sticks
        for name in parameters.names:
            variable = parameters.structure.variables[name]
            parents = sorted(structure.factors[name].unknowns - {name})
            simplex = variable.support == Space.SIMPLEX and not variable.restriction
            if name == (sticks and sticks.name) or (
                simplex and parents and _exact_blocks(structure, [name])
            ):
                weights[name] = parents
        taken = {*weights, *(parent for parents in weights.values() for parent in parents)}
        plans = _exact_blocks(structure, [name for name in parameters.names if name not in taken])
        return cls(structure, statistics, plans, weights)

    @property
    def families(self) -> dict[str, str]:
        """The name of each exact conditional, by its variable."""
        exact = {name: plan.conditionals[name] for plan in self.plans for name in plan.integrated}
        return exact | {name: self.structure.factors[name].distribution for name in self.weights}


class Conditionals:
    """Exact draws where a parameter is conjugate given the labels, and a `Walk` elsewhere.

    An exact draw that a transform rules out is rejected, which is Metropolis on the truncated
    conditional. Only where the order is all that tells components apart is it sorted instead.
    """

    def __init__(self, target: Target, given: GivenLabels) -> None:
        self.target, self.given, data = target, given, target.data
        self._statistics = given.statistics | target.statistics
        self.blocks = [self._block(plan) for plan in given.plans]
        exact, ordered = given.families, target.symmetry.ordered
        cut = [name for name in exact if target.structure.variables[name].restriction]
        self._cuts = {name: Remainder(data, [name], []) for name in cut}
        walked = [n for n in target.names if n not in exact or (n in cut and n != ordered)]
        self.weights = [self._weights(name, parents) for name, parents in given.weights.items()]
        parents = {walk.name for _, walks in self.weights for walk in walks}
        self.walks = [self._walk(name) for name in walked if name not in parents]

    def _about(self, names: Collection[str], without: str = "") -> Factorization:
        """The factors that read any of these variables, but for rows without statistics.

        Those that read the variable `without` are left out too.
        """
        structure = self.given.structure
        near = [f for f in structure.factors.values() if not f.unknowns.isdisjoint(names)]
        near = [factor for factor in near if without not in factor.unknowns]
        for factor in near:
            if factor.pieces is not None and factor.name not in self._statistics:
                self._statistics[factor.name] = factor.reduce(self.target.data)
        return keep(structure, [factor.name for factor in near if factor.name != ROWS])

    def _block(self, plan: Plan) -> Collapsed:
        return Collapsed(self._about(plan.integrated), plan, self.target.data, self._statistics)

    def _weights(self, name: str, parents: list[str]) -> tuple[WeightUpdate, list[Walk]]:
        mixture, update = self.target.mixture, WeightUpdate()
        if mixture.sticks and name == mixture.sticks.name:
            update = StickUpdate(mixture, self.target.symmetry)
        else:
            update = DirichletUpdate(
                name, self._block(*_exact_blocks(self.given.structure, [name]))
            )
        return update, [self._walk(parent, update) for parent in parents]

    def _walk(self, name: str, integrated: WeightUpdate | None = None) -> Walk:
        target, emissions = self.target, self.target.likelihood.emissions
        axis, mixture = target.symmetry.axes.get(name), target.mixture
        private = target.users(name) == [name] and name not in mixture.weighing
        if private and axis is not None and is_by_component(mixture, name, axis):
            return Walk(ByComponent(target, name, axis))
        near = self._about([name], integrated.name if integrated else "")
        extras = [integrated.log_marginal] if integrated else []
        if not emissions.summarised and name in mixture.emitting:
            extras.append(lambda values, count: emissions.by_component(values, count).sum(0))
        return Walk(Whole(MixtureDensity(near, target.data, [name], self._statistics), extras))

    @property
    def calls(self) -> int:
        """How many evaluations one sweep makes."""
        walks = self.walks + [walk for _, walks in self.weights for walk in walks]
        return 2 + len(self.blocks) + len(self.weights) + sum(walk.lines.size for walk in walks)

    @property
    def passes(self) -> int:
        """How many times one sweep reads the rows, for each walker."""
        mixture, likelihood = self.target.mixture, self.target.likelihood
        by_row = frozenset() if likelihood.emissions.summarised else mixture.emitting
        by_row |= mixture.weighing if likelihood.log_weights.matrix.shape[0] > 1000 else set()
        return 2 + GRID * sum(walk.lines.size for walk in self.walks if walk.name in by_row)

    def sort(self, values: Values, name: str) -> dict[str, np.ndarray]:
        """Renumber the components so that an ordered variable is in its order."""
        sign = -1 if descends(self.target.data.graph, name) else 1
        order = np.argsort(sign * values[name], axis=0)
        masks = {OFF: np.take_along_axis(values[OFF], order, 0)} if OFF in values else {}
        return self.target.symmetry.permute(values, order) | masks

    def _draw(
        self, block: Collapsed, values: Values, rng: np.random.Generator, free: str | None
    ) -> dict[str, np.ndarray]:
        """Redraw a block where its transforms allow. That of `free` is not enforced."""
        count = values[block.plan.integrated[0]].shape[-1]
        found, drawn, allowed = block.draw(values, count, rng), {}, np.ones(count, bool)
        for name in block.plan.integrated:
            limits = LIMITS.get(self.target.structure.variables[name].support)
            array = drawn[name] = found[name].clip(*limits) if limits else found[name]
            if name in self._cuts and name != free:
                array = self._cuts[name].unconstrain(drawn).T
            allowed &= np.isfinite(array).reshape(-1, count).all(0)
        return {**values, **choose(allowed, drawn, {name: values[name] for name in drawn})}

    def start(self, values: Values, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Bring the parameters near what the labels' statistics, among the values, call for."""
        symmetry, values = self.target.symmetry, dict(values)
        sortable = [n for n in self._cuts if n in symmetry.axes and values[n].ndim == 2]
        free = sortable[0] if sortable else None
        with np.errstate(all="ignore"):
            for _ in range(2):
                for block in sorted(self.blocks, key=lambda block: block.gaussian is None):
                    if block.gaussian is not None:
                        block.gaussian.set_pilot(Points(block.data, select(values, slice(1))))
                    values = self._draw(block, values, rng, free)
                for walk in self.walks:
                    values = values if walk.name == free else walk.climb(values)
            for update, _ in self.weights[::-1]:
                values = update(values, (), rng)
        return self.sort(values, free) if free else values

    def redraw(
        self, values: Values, statistics: Values, names: set[str], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draw only these conjugate variables, given the `statistics` of the labels."""
        state = {**values, **statistics}
        with np.errstate(all="ignore"):
            for update in (update for update, _ in self.weights if update.name in names):
                state = update(state, (), rng)
            for block in (b for b in self.blocks if not names.isdisjoint(b.plan.integrated)):
                state = self._draw(block, state, rng, None)
        return {name: state[name] if name in names else values[name] for name in values}

    def update(
        self, values: Values, statistics: Values, rng: np.random.Generator, adapt: bool
    ) -> dict[str, np.ndarray]:
        """Move every parameter once, given the `statistics` of freshly drawn labels."""
        likelihood, ordered = self.target.likelihood, self.target.symmetry.ordered
        state = {**values, **statistics}
        with np.errstate(all="ignore"):
            for walk in self.walks:
                state = walk.step(state, rng, adapt)
            for block in self.blocks:
                state = self._draw(block, state, rng, ordered)
            # Sticks may renumber the components, which outdates the statistics, so they go last.
            for update, walks in sorted(self.weights, key=lambda w: isinstance(w[0], StickUpdate)):
                state = update(state, [partial(w.step, rng=rng, adapt=adapt) for w in walks], rng)
        state = {name: state[name] for name in values}
        state = self.sort(state, ordered) if ordered else state
        # A drawn matrix may be singular to rounding.
        return choose(
            likelihood.emissions.is_valid(state, state[self.target.names[0]].shape[-1]),
            state,
            values,
        )
