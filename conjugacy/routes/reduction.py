"""A PyMC model with its conjugate part integrated out."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.algebra.steps import Domain
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.errors import NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.model import ModelGraph
from conjugacy.graph.reduced import reduced_model
from conjugacy.graph.remainder import Remainder
from conjugacy.model.factors import Space
from conjugacy.model.plan import Plan, make_plan


def reducible_plan(structure: Factorization, integrate: Collection[str] | None = None) -> Plan:
    """A plan whose remaining variables keep their priors, and whose Potential has a gradient."""
    variables, factors = structure.variables, structure.factors
    plan = make_plan(variables, factors, integrate)
    while True:
        needed = {name for child in plan.remainder for name in factors[child].unknowns}
        for factor in factors.values():
            if any(variables[n].support == Space.DISCRETE for n in factor.unknowns):
                needed |= factor.unknowns if factor.name not in plan.forward else set()
        if not needed & set(plan.integrated):
            return plan
        if integrate is not None:
            raise NotConjugateError(
                f"{sorted(needed & set(plan.integrated))} cannot leave the model: they are parents "
                "of a variable that stays, or share a likelihood with a discrete one."
            )
        plan = make_plan(variables, factors, set(plan.integrated) - needed)


class Reduction:
    """`coupled` are the remaining variables on which the integrated part depends."""

    def __init__(
        self,
        structure: Factorization,
        plan: Plan,
        data: Binding,
        statistics: Mapping[str, FactorStatistics] | None = None,
    ) -> None:
        self.plan, self.data, gone = plan, data, {*plan.integrated, *plan.scales}
        summed = {
            name: factor
            for name, factor in structure.factors.items()
            if name not in plan.forward and (factor.unknowns & gone or name in (statistics or ()))
        }
        self.kept = [n for n in structure.factors if n not in summed and n not in plan.forward]
        self.coupled = [n for n in plan.remainder if any(n in f.unknowns for f in summed.values())]
        self._part = Factorization(structure.variables, summed)
        self._statistics = statistics

    def build(self) -> Any:
        """The reduced model. Afterwards `collapsed` can restore the other variables."""
        data, variables = self.data, self._part.variables
        self.collapsed = collapsed = Collapsed(self._part, self.plan, data, self._statistics)
        if collapsed.gaussian is not None:
            remainder = Remainder(data, self.plan.remainder, [])
            start = remainder.start()
            start += np.random.default_rng(0).uniform(-0.1, 0.1, start.shape)
            collapsed.gaussian.set_pilot(remainder.points(start[None]))

        def density(values: dict[str, np.ndarray]) -> np.ndarray:
            count = max((value.shape[-1] for value in values.values()), default=1)
            for name, value in values.items():
                if variables[name].support == Space.MATRIX:  # a step moves one triangle only
                    values[name] = (value + value.swapaxes(-2, -3)) / 2
            total, error = collapsed.log_density(Points(data, values), count)
            return total - error

        floors = {n: 0.0 if variables[n].domain <= Domain.POSITIVE else 0.01 for n in self.coupled}
        return reduced_model(data, self.kept, density, floors)


def marginalize(model: Any = None, *, integrate: Collection[str] | None = None) -> Any:
    """A new PyMC model over the variables that have no closed form.

    Its log density is the original's with the conjugate variables integrated out, for the data
    that the model holds now. `integrate` names exactly the variables to remove.
    """
    data = Binding(ModelGraph(model))
    structure = factorize(data.graph)
    plan = reducible_plan(structure, integrate)
    if not plan.integrated and not plan.forward:
        reasons = "; ".join(f"{name}: {why}" for name, why in list(plan.obstacles.items())[:5])
        raise NotConjugateError(f"Nothing in this model can be integrated out. {reasons}.")
    return Reduction(structure, plan, data).build()
