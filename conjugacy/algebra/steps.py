"""Named functions of one tensor. A chain of them on an unknown is a statistic, such as log(1-x)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from scipy import special

from conjugacy.numerics import matrices


class Domain(IntEnum):
    """What is proved of a tensor's values. Each member includes those before it."""

    UNIT = 0
    POSITIVE = 1
    SIGNED = 2  # data times something positive: the signs are those of the coefficients
    REAL = 3


@dataclass(frozen=True)
class Step:
    """Steps are equal when their names and parameters are. `function` sees points last."""

    name: str
    function: Callable[[np.ndarray], np.ndarray] = field(compare=False)
    domain: Domain = field(default=Domain.REAL, compare=False)
    parameter: object = None

    def describe(self, argument: str) -> str:
        if self.name == "power":
            return f"{argument}**{self.parameter:g}"
        if self.name == "complement":
            return f"(1 - {argument})"
        if self.name in ("positive", "probability"):
            return argument
        return f"{self.name}({argument})"


def power(exponent: float) -> Step:
    # (x ** (-1 / a)) ** -a is x, though the exponents' product may be 1 only to rounding.
    nearest = round(2 * exponent) / 2
    exponent = nearest if abs(exponent - nearest) < 1e-14 * abs(exponent) else exponent
    domain = Domain.REAL if exponent % 2 == 1 else Domain.POSITIVE
    return Step("power", lambda x: np.asarray(x, float) ** exponent, domain, exponent)


def exponent_of(chain: tuple[Step, ...]) -> float | None:
    """k if the chain is x ↦ x**k."""
    if not chain:
        return 1.0
    return chain[0].parameter if len(chain) == 1 and chain[0].name == "power" else None  # type: ignore[return-value]


def _log_gamma(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "i" and x.size > 1000 and x.min() >= 0 and (top := x.max()) < x.size:
        return special.gammaln(np.arange(top + 1))[x]  # counts repeat
    return special.gammaln(x)


LOG = Step("log", np.log)
EXP = Step("exp", np.exp, Domain.POSITIVE)
ABS = Step("abs", np.abs, Domain.POSITIVE)
SIGN = Step("sign", np.sign)
COMPLEMENT = Step("complement", lambda x: 1 - x)
SIGMOID = Step("sigmoid", special.expit, Domain.UNIT)
LOG_GAMMA = Step("gammaln", _log_gamma)
COS = Step("cos", np.cos)
SIN = Step("sin", np.sin)
LOG_BESSEL = Step("log_i0", lambda x: np.log(special.i0e(x)) + x)

# Where a parameter's range cannot be proved, values outside it become NaN, and so impossible.
IF_POSITIVE = Step("positive", lambda x: np.where(x >= 0, x, np.nan), Domain.POSITIVE)
IF_PROBABILITY = Step(
    "probability", lambda x: np.where((x >= 0) & (x <= 1), x, np.nan), Domain.UNIT
)

# Of whole matrices. The root R of M has RᵀR = M.
INVERSE = Step("inv", matrices.on_points(matrices.inverse))
LOG_DETERMINANT = Step("logdet", matrices.on_points(matrices.log_determinant))
ROOT = Step("root", matrices.on_points(lambda m: matrices.cholesky(m).mT))

# Chains that lose their digits when computed a step at a time.
FUSED: dict[tuple[Step, ...], Callable[[np.ndarray], np.ndarray]] = {
    (SIGMOID, COMPLEMENT, LOG): lambda x: special.log_expit(-x),
    (SIGMOID, LOG): special.log_expit,
    (COMPLEMENT, LOG): lambda x: np.log1p(-x),
    (INVERSE, ROOT): matrices.on_points(lambda m: matrices.inverse(matrices.cholesky(m))),
}
