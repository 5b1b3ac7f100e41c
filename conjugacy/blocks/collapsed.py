"""A plan bound to data: the log density of the remainder, and the rest given the remainder."""

from collections.abc import Mapping

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics, Linear
from conjugacy.blocks.atoms import Joint, Monomials
from conjugacy.blocks.conjugate import ConjugateBlock, as_linear
from conjugacy.blocks.gaussian.rows import BlockColumns
from conjugacy.blocks.gaussian.scaled import ScaledGaussian
from conjugacy.blocks.gaussian.sparse import EPSILON, GaussianBlock
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.model.factors import Factor
from conjugacy.model.plan import Plan


def reduced_factors(structure: Factorization, plan: Plan) -> list[Factor]:
    """The factors that enter through their statistics. PyMC evaluates the others."""
    integrated = {*plan.integrated, *plan.scales}
    return [
        factor
        for name, factor in structure.factors.items()
        if factor.pieces is not None
        and name not in plan.forward
        and (name not in plan.remainder or factor.unknowns & integrated)
    ]


class Collapsed:
    """`statistics` stands in for the rows of the factors that it names.

    `points` arguments hold the remainder's plain values, at `count` points.
    """

    def __init__(
        self,
        structure: Factorization,
        plan: Plan,
        data: Binding,
        statistics: Mapping[str, FactorStatistics] | None = None,
    ) -> None:
        self.structure, self.plan, self.data = structure, plan, data
        factors, supplied = reduced_factors(structure, plan), statistics or {}
        self.statistics = {f.name: supplied.get(f.name) or f.reduce(data) for f in factors}
        others = [f for f in structure.factors.values() if f.name not in self.statistics]
        for factor in others:
            factor.validate(data)
        self.leftover = [factor.name for factor in others if factor.name not in plan.forward]
        joint = Joint.of(data, [(factor, self.statistics[factor.name]) for factor in factors])
        self.table = table = joint.table

        residuals = {
            f.name: {n for q in f.quadratics for n in q.residual.unknowns} for f in factors
        }
        coupled, messages = [], [joint.linear]
        for part in joint.quadratics:
            if residuals[part.factor] & set(plan.gaussian):
                coupled.append(part)
            else:
                messages.append(as_linear(table, part))
        self.gaussian: GaussianBlock | None = None
        self.scaled: ScaledGaussian | None = None
        if plan.gaussian:
            shapes = {name: data.shape(name) for name in plan.gaussian}
            columns = BlockColumns([structure.variables[name] for name in plan.gaussian], shapes)
            if plan.closed_form:
                self.scaled = ScaledGaussian(table, columns, coupled)
                messages.append(self.scaled.message)
            else:
                self.gaussian = GaussianBlock(table, columns, coupled)

        linear, floors = Linear.total(messages), joint.floors
        self.blocks = {
            name: ConjugateBlock(name, family, data.shape(name), table, linear, floors)
            for name, family in (plan.scales | plan.conjugate).items()
        }
        unsent, unused = np.ones(len(linear.ids), bool), np.ones(len(floors.ids), bool)
        for block in self.blocks.values():
            unsent &= ~block.received
            unused &= ~block.floored
        self._rest = Monomials(table, linear.ids[unsent])
        self._rest_coefficient = np.bincount(
            self._rest.codes, linear.coefficient[unsent], len(self._rest)
        )
        self._floored = Monomials(table, floors.ids[unused, None])
        self._floor = floors.floor[unused, None]

    @property
    def footprint(self) -> int:
        """Roughly how many values one point of `log_density` holds in memory."""
        parts = [self._rest, *self.blocks.values(), *([self.gaussian] if self.gaussian else [])]
        return sum(part.footprint for part in parts)  # type: ignore[attr-defined]

    def log_density(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The reduced factors with the blocks integrated out, and its rounding error; (count,)."""
        rest = self._rest(points, count)
        total, size = self._rest_coefficient @ rest, np.abs(self._rest_coefficient) @ np.abs(rest)
        for block in self.blocks.values():
            normalizer = block.log_normalizer(points, count)
            total, size = total + normalizer, size + np.abs(normalizer)
        # The log Γ of a huge concentration cancels between a prior and its posterior.
        error = 8 * EPSILON * np.where(np.isfinite(size), size, 0)
        if self.gaussian is not None:
            integral, lost = self.gaussian.log_integral(points, count)
            total, error = total + integral, error + lost
        if len(self._floor):
            allowed = self._floored(points, count)[self._floored.codes] >= self._floor
            total = np.where(allowed.all(0), total, -np.inf)
        return total, error

    def draw(
        self, values: Mapping[str, np.ndarray], count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Every free variable, given the remainder's values. Points are last."""
        drawn = dict(values)
        points = Points(self.data, drawn)
        with np.errstate(all="ignore"):
            for name, block in self.blocks.items():
                if self.plan.closed_form:
                    draws = block.law(points).sample(count, rng)
                else:
                    draws = block.law(points, count).sample((), rng)
                drawn[name] = np.moveaxis(draws, 0, -1)
            if gaussian := self.gaussian or self.scaled:
                drawn.update(gaussian.draw(points, count, rng))
            for name in self.plan.forward:
                drawn[name] = self.data.draw_forward(name, points, count, rng)
        return drawn
