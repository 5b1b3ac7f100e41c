"""A plan bound to data: the log density of the remainder, and the rest given the remainder."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics, Linear
from conjugacy.blocks.atoms import Joint, Monomials
from conjugacy.blocks.conjugate import ConjugateBlock, as_linear
from conjugacy.blocks.gaussian.dense import DenseBlock
from conjugacy.blocks.gaussian.scaled import ScaledGaussian
from conjugacy.blocks.gaussian.sparse import GaussianBlock
from conjugacy.blocks.interface import EPSILON, Block, Continuable, Terms
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.processes import ProcessFactor
from conjugacy.model.factors import Factor
from conjugacy.model.plan import Plan

# For each planned block, the first of these that takes it.
BLOCKS: tuple[type[Block], ...] = (ConjugateBlock, ScaledGaussian, DenseBlock, GaussianBlock)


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


def summable(structure: Factorization, plan: Plan) -> list[str]:
    """The Gaussian variables whose coordinates may be their own sums, unlike a dense process's."""
    return [
        name for name in plan.gaussian if not isinstance(structure.factors[name], ProcessFactor)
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
        kinds: Sequence[type[Block]] = BLOCKS,
    ) -> None:
        self.structure, self.plan, self.data = structure, plan, data
        factors, supplied = reduced_factors(structure, plan), statistics or {}
        summed = summable(structure, plan)
        self.statistics = {f.name: supplied.get(f.name) or f.reduce(data, summed) for f in factors}
        others = [f for f in structure.factors.values() if f.name not in self.statistics]
        for factor in others:
            factor.validate(data)
        self.leftover = [factor.name for factor in others if factor.name not in plan.forward]
        joint = Joint.of(data, [(factor, self.statistics[factor.name]) for factor in factors])
        self.table = table = joint.table

        residuals = {
            f.name: {n for q in f.quadratics for n in q.residual.unknowns} for f in factors
        }
        inside = {name for name, unknowns in residuals.items() if unknowns & set(plan.gaussian)}
        coupled = [part for part in joint.quadratics if part.factor in inside]
        squares = [as_linear(table, q) for q in joint.quadratics if q.factor not in inside]
        linear = Linear.total([joint.linear, *squares])
        terms = Terms(structure, plan, data, table, linear, coupled, joint.floors)
        self.parts = [
            next(filter(None, (kind.take(planned, terms) for kind in kinds)))
            for planned in plan.blocks
        ]
        self.rest = Monomials(table, terms.linear.ids)
        self.rest_coefficient = np.bincount(
            self.rest.codes, terms.linear.coefficient, len(self.rest)
        )
        self._floored = Monomials(table, terms.floors.ids[:, None])
        self._floor = terms.floors.floor[:, None]

    @cached_property
    def blocks(self) -> dict[str, ConjugateBlock]:
        """The blocks of one conjugate variable each, by its name."""
        return {part.name: part for part in self.parts if isinstance(part, ConjugateBlock)}

    @property
    def gaussian(self) -> GaussianBlock | DenseBlock | None:
        """The Gaussian block, if it depends on a remainder."""
        return next((p for p in self.parts if isinstance(p, GaussianBlock | DenseBlock)), None)

    @property
    def scaled(self) -> ScaledGaussian | None:
        """The Gaussian block, if it is part of a closed form."""
        return next((part for part in self.parts if isinstance(part, ScaledGaussian)), None)

    @property
    def work(self) -> int:
        """Roughly how many values `log_density` computes for each point."""
        return self.rest.footprint + sum(part.work for part in self.parts)

    def set_pilot(self, points: Points) -> None:
        """Centre the arithmetic on one point, and raise ImproperError if a block has no mass."""
        for part in self.parts:
            part.set_pilot(points)

    def log_density(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The reduced factors with the blocks integrated out, and its rounding error; (count,)."""
        rest = self.rest(points, count)
        total, size = self.rest_coefficient @ rest, np.abs(self.rest_coefficient) @ np.abs(rest)
        error = 8 * EPSILON * np.where(np.isfinite(size), size, 0)
        for part in self.parts:
            integral, lost = part.log_integral(points, count)
            total, error = total + integral, error + lost
        if len(self._floor):
            allowed = self._floored(points, count)[self._floored.codes] >= self._floor
            total = np.where(allowed.all(0), total, -np.inf)
        return total, error

    def draw(
        self,
        values: Mapping[str, np.ndarray],
        count: int,
        rng: np.random.Generator,
        nearest: Points | None = None,
    ) -> dict[str, np.ndarray]:
        """Every free variable, given the remainder's values. Points are last.

        Where rounding has ended the blocks' arithmetic, `nearest` are points at which it has not.
        """
        drawn = dict(values)
        points = Points(self.data, drawn)
        with np.errstate(all="ignore"):
            for part in reversed(self.parts):
                if nearest is not None and isinstance(part, Continuable):
                    drawn.update(part.draw_beyond(Points(self.data, values), nearest, count, rng))
                else:
                    drawn.update(part.draw(points, count, rng))
            for name in self.plan.forward:
                drawn[name] = self.data.draw_forward(name, points, count, rng)
        return drawn
