"""A PyMC model with its conjugate part integrated out."""

from collections.abc import Collection, Mapping
from functools import cached_property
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
from conjugacy.graph.pickling import Recipe, recipe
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
    """A model split into the factors that PyMC keeps and the part that is integrated out.

    `kept` names those factors. `coupled` are the remaining variables on which the integrated part
    depends.
    """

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

    def __reduce__(self) -> Recipe:
        statistics = {**(self._statistics or {}), **self.collapsed.statistics}
        return recipe(self.data.graph.model, _reread, self.data, self.plan.integrated, statistics)

    @cached_property
    def collapsed(self) -> Collapsed:
        """The integrated part, which can also draw the variables that left the model."""
        data = self.data
        collapsed = Collapsed(self._part, self.plan, data, self._statistics)
        if collapsed.gaussian is not None:
            remainder = Remainder(data, self.plan.remainder, [])
            start = remainder.start()
            start += np.random.default_rng(0).uniform(-0.1, 0.1, start.shape)
            collapsed.gaussian.set_pilot(remainder.points(start[None]))
        return collapsed

    def log_density(self, values: dict[str, np.ndarray]) -> np.ndarray:
        """The log of the integral, at values of the coupled variables with points last."""
        count = max((value.shape[-1] for value in values.values()), default=1)
        for name, value in values.items():
            if self._part.variables[name].support == Space.MATRIX:  # a step moves one triangle only
                values[name] = (value + value.swapaxes(-2, -3)) / 2
        total, error = self.collapsed.log_density(Points(self.data, values), count)
        return total - error

    def build(self) -> Any:
        """The reduced model."""
        variables = self.collapsed.structure.variables
        floors = {n: 0.0 if variables[n].domain <= Domain.POSITIVE else 0.01 for n in self.coupled}
        return reduced_model(self.data, self.kept, self.log_density, floors)


def _reread(
    data: Binding, integrated: Collection[str], statistics: Mapping[str, FactorStatistics]
) -> Reduction:
    structure = factorize(data.graph)
    return Reduction(structure, reducible_plan(structure, integrated), data, statistics)


def marginalize(model: Any = None, *, integrate: Collection[str] | None = None) -> Any:
    """Build a new PyMC model over the variables that have no closed form.

    Its log density is the original's with the conjugate variables integrated out, for the data
    that the model holds now.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model of the enclosing `with` block.
    integrate : collection of str, optional
        Exactly the variables to remove. By default, as many as possible.

    Returns
    -------
    pm.Model
        The integrated part is its Potential named "integrated". It can be pickled.

    Raises
    ------
    NotConjugateError
        If nothing can be integrated out, or one of the named variables cannot.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     effect = pm.Normal("effect", 0, pm.HalfNormal("spread", 5), shape=3)
    ...     y = pm.Normal("y", effect, 1, observed=[2.0, -1.0, 4.0])
    >>> cj.marginalize(model).free_RVs
    [spread]
    """
    integrate = [integrate] if isinstance(integrate, str) else integrate
    data = Binding(ModelGraph(model))
    structure = factorize(data.graph)
    plan = reducible_plan(structure, integrate)
    if not plan.integrated and not plan.forward:
        reasons = "; ".join(f"{name}: {why}" for name, why in list(plan.obstacles.items())[:5])
        raise NotConjugateError(f"Nothing in this model can be integrated out. {reasons}.")
    return Reduction(structure, plan, data).build()
