"""Find the family of a posterior from its variable's support and statistics.

The density is proportional to exp(Σ coefficient · statistic) on the support, where the
coefficients are the sums over all the factors, the prior included.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from conjugacy import families
from conjugacy.algebra import steps
from conjugacy.algebra.steps import Step
from conjugacy.families import Law
from conjugacy.model.factors import Space
from conjugacy.numerics import matrices

type Chain = tuple[Step, ...]
type Arrays = tuple[np.ndarray, ...]

LOG: Chain = (steps.LOG,)
LOG_DETERMINANT: Chain = (steps.LOG_DETERMINANT,)


@dataclass(frozen=True)
class Conjugate:
    """`parameters` maps the coefficients of `statistics` to (is proper, *arguments of `build`).

    Each coefficient has its statistic's shape, after any leading axes. The last `core` axes make
    one event. A `floored` family's last coefficient is its least value.
    """

    name: str
    build: Callable[..., Law]
    statistics: tuple[Chain, ...]
    parameters: Callable[..., Arrays]
    core: int = 0
    floored: bool = False

    def law(self, coefficients: Sequence[np.ndarray]) -> tuple[Law | None, np.ndarray]:
        """The batch of laws and a mask of the proper ones. The others hold a proper stand-in."""
        with np.errstate(all="ignore"):
            proper, *arguments = self.parameters(*coefficients)
        for argument in arguments:
            proper = proper & np.isfinite(argument).all(tuple(range(proper.ndim, argument.ndim)))
        if not proper.all():
            if not proper.any():
                return None, proper
            arguments = [np.array(argument) for argument in arguments]
            for argument in arguments:
                argument[~proper] = argument[proper][0]
        return self.build(*arguments), proper


def _beta(log_x: np.ndarray, log_1mx: np.ndarray) -> Arrays:
    return (log_x > -1) & (log_1mx > -1), log_x + 1, log_1mx + 1


def _dirichlet(log_x: np.ndarray) -> Arrays:
    return (log_x > -1).all(-1), log_x + 1


def _pareto(log_x: np.ndarray, floor: np.ndarray) -> Arrays:
    return (log_x < -1) & (floor > 0), -log_x - 1, floor


def _von_mises(cos: np.ndarray, sin: np.ndarray) -> Arrays:
    return np.isfinite(cos + sin), np.arctan2(sin, cos), np.hypot(cos, sin)


def _gamma(exponent: float) -> Conjugate:
    def parameters(log_x: np.ndarray, power: np.ndarray) -> Arrays:
        alpha = (log_x + 1) / exponent
        return (alpha > 0) & (power < 0), alpha, -power

    statistics = (LOG, () if exponent == 1 else (steps.power(exponent),))
    if named := {1: families.Gamma, -1: families.InverseGamma}.get(exponent):  # type: ignore[call-overload]
        return Conjugate(named.__name__, named, statistics, parameters)
    return Conjugate(
        "GeneralizedGamma",
        lambda alpha, beta: families.GeneralizedGamma(alpha, beta, exponent),
        statistics,
        parameters,
    )


def _wishart(inverted: bool) -> Conjugate:
    def parameters(log_det: np.ndarray, matrix: np.ndarray) -> Arrays:
        size, rate = matrix.shape[-1], 0.0 - (matrix + matrix.mT)
        nu = (2 * log_det[..., 0, 0] + size + 1) * (-1 if inverted else 1)
        proper = (nu > size - 1) & np.isfinite(matrices.cholesky(rate)).all((-2, -1))
        scale = rate if inverted else matrices.inverse(rate)
        return proper, nu, (scale + scale.mT) / 2

    law = families.InverseWishart if inverted else families.Wishart
    statistics = (LOG_DETERMINANT, (steps.INVERSE,) if inverted else ())
    return Conjugate(law.__name__, law, statistics, parameters, core=2)


_BY_SUPPORT = {
    Space.UNIT: [Conjugate("Beta", families.Beta, (LOG, (steps.COMPLEMENT, steps.LOG)), _beta)],
    Space.SIMPLEX: [Conjugate("Dirichlet", families.Dirichlet, (LOG,), _dirichlet, core=1)],
    Space.POSITIVE: [Conjugate("Pareto", families.Pareto, (LOG,), _pareto, floored=True)],
    Space.CIRCLE: [
        Conjugate("VonMises", families.VonMises, ((steps.COS,), (steps.SIN,)), _von_mises)
    ],
    Space.MATRIX: [_wishart(inverted=False), _wishart(inverted=True)],
}


def conjugate_for(support: Space, statistics: Collection[Chain], floored: bool) -> Conjugate | None:
    """The family on the support that has all these statistics, if there is one."""
    candidates = _BY_SUPPORT.get(support, [])
    if support == Space.POSITIVE:
        exponents = filter(None, map(steps.exponent_of, statistics))
        candidates = [*candidates, _gamma(next(exponents, 1.0))]
    for family in candidates:
        if family.floored == floored and set(statistics) <= set(family.statistics):
            return family
    return None
