"""Special functions of a vector of lanes, as LLVM instructions with no branches and no calls."""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
from scipy import special

from conjugacy.numerics import lanes

_SHIFT = 8  # Stirling's series is used from here on
_ERFCX_PIVOT = 3.75


class Vector:
    """An LLVM value with a number in each lane. Arithmetic on it emits instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _operand(self, other: "Vector | float") -> Any:
        return other.value if isinstance(other, Vector) else lanes.constant(float(other))

    def _emit(self, instruction: str, left: Any, right: Any) -> "Vector":
        operands = self._operand(left), self._operand(right)
        return Vector(
            self.builder, getattr(self.builder, instruction)(*operands, flags=("contract",))
        )

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._emit("fadd", self, other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._emit("fsub", self, other)

    def __rsub__(self, other: float) -> "Vector":
        return self._emit("fsub", other, self)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._emit("fmul", self, other)

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._emit("fdiv", self, other)

    def __rtruediv__(self, other: float) -> "Vector":
        return self._emit("fdiv", other, self)

    def __neg__(self) -> "Vector":
        return Vector(self.builder, self.builder.fneg(self.value))

    __radd__, __rmul__ = __add__, __mul__

    def where(self, test: str, other: Any, if_true: Any, otherwise: Any) -> "Vector":
        """`if_true` in the lanes where `self test other` holds. No test holds of NaN."""
        holds = self.builder.fcmp_ordered(test, self.value, self._operand(other))
        chosen = self.builder.select(holds, self._operand(if_true), self._operand(otherwise))
        return Vector(self.builder, chosen)

    def intrinsic(self, name: str) -> "Vector":
        return Vector(self.builder, lanes.emit_intrinsic(self.builder, name, self.value))

    def polynomial(self, coefficients: Sequence[float]) -> "Vector":
        return Vector(self.builder, lanes.polynomial(self.builder, self.value, list(coefficients)))


def decay(x: Vector) -> Vector:
    """exp(x) for x ≤ 0."""
    return Vector(x.builder, lanes.emit_exp(x.builder, x.value))


def exp(x: Vector) -> Vector:
    return x.where("<", 709, decay(x), x * math.inf)


def expm1(x: Vector) -> Vector:
    series = x * x.polynomial([1 / math.factorial(n) for n in range(1, 9)])
    return x.intrinsic("fabs").where("<", 0.05, series, exp(x) - 1)


def _finite_log(x: Vector) -> Vector:
    return Vector(x.builder, lanes.emit_log(x.builder, x.value))


def log(x: Vector) -> Vector:
    inside = x.where("<", math.inf, _finite_log(x), x)
    return x.where(">", 1e-307, inside, x.where(">=", 0, -math.inf, math.nan))


def log1p(x: Vector) -> Vector:
    whole = 1 + x
    # Where the sum has rounded, what it lost is put back to first order.
    return log(whole) + x.intrinsic("fabs").where("<", 0.01, x - (whole - 1), 0)


def softplus(x: Vector, size: Vector) -> Vector:
    """`size` is |x|, which x and -x share, and their exponential with it."""
    small = decay(-size)
    whole = 1 + small
    return (
        x.where("<", 0, 0, x) + _finite_log(whole) + small.where("<", 0.01, small - (whole - 1), 0)
    )


def sigmoid(x: Vector, size: Vector) -> Vector:
    small = decay(-size)
    return x.where("<", 0, small, x.where(">=", 0, 1, x)) * (1 / (1 + small))


@cache
def _erfcx_coefficients() -> list[float]:
    def scaled(t: np.ndarray) -> np.ndarray:
        x = _ERFCX_PIVOT * (1 + t) / (1 - t)
        return (x + _ERFCX_PIVOT) * special.erfcx(x)

    fit = np.polynomial.Chebyshev.interpolate(scaled, 20)
    return fit.convert(kind=np.polynomial.Polynomial).coef.tolist()


def _tail(size: Vector) -> tuple[Vector, Vector]:
    """erfcx(|x|) and exp(-x²)."""
    inverse = 1 / (size + _ERFCX_PIVOT)
    scaled = (1 - 2 * _ERFCX_PIVOT * inverse).polynomial(_erfcx_coefficients()) * inverse
    return scaled, decay(-(size * size))


def erfc(x: Vector, size: Vector) -> Vector:
    scaled, bell = _tail(size)
    return x.where("<", 0, 2 - bell * scaled, bell * scaled)


def erfcx(x: Vector, size: Vector) -> Vector:
    scaled, bell = _tail(size)
    return x.where("<", 0, (2 - bell * scaled) / bell, scaled)


def log_erfc(x: Vector, size: Vector) -> Vector:
    scaled, bell = _tail(size)
    return _finite_log(x.where("<", 0, 2 - bell * scaled, scaled)) - x.where("<", 0, 0, x * x)


def _shifted(x: Vector) -> tuple[Vector, list[Vector]]:
    """x moved up to where the series hold, and the values that it passed on the way."""
    return x.where("<", _SHIFT, x + _SHIFT, x), [x + k for k in range(_SHIFT)]


def gammaln(x: Vector) -> Vector:
    z, passed = _shifted(x)
    inverse = 1 / z
    series = (inverse * inverse).polynomial(
        [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
    )
    stirling = (z - 0.5) * _finite_log(z) - z + math.log(2 * math.pi) / 2 + inverse * series
    value = stirling - log(x.where("<", _SHIFT, reduce(Vector.__mul__, passed), 1))
    return x.where(">=", 0, value, math.nan)


def digamma(x: Vector) -> Vector:
    z, passed = _shifted(x)
    inverse = 1 / z
    series = inverse * (inverse * inverse).polynomial([1 / 12, -1 / 120, 1 / 252, -1 / 240])
    # 1/a + 1/b = (a + b) / ab, and a + b is the same for each pair from the two ends.
    pairs = [1 / (a * b) for a, b in zip(passed[: _SHIFT // 2], passed[::-1], strict=False)]
    steps = (2 * x + (_SHIFT - 1)) * reduce(Vector.__add__, pairs)
    return _finite_log(z) - inverse * (0.5 + series) - x.where("<", _SHIFT, steps, 0)


def trigamma(x: Vector) -> Vector:
    z, passed = _shifted(x)
    series = (1 / z).polynomial([0, 1, 1 / 2, 1 / 6, 0, -1 / 30, 0, 1 / 42, 0, -1 / 30])
    return series + x.where("<", _SHIFT, reduce(Vector.__add__, [1 / (v * v) for v in passed]), 0)


def log_sum_exp(*terms: Vector) -> Vector:
    top = reduce(lambda a, b: a.where(">", b, a, b), terms)
    total = reduce(Vector.__add__, [exp(term - top) for term in terms])
    return top.where("==", -math.inf, top, top + log(total))


def power(x: Vector, exponent: float) -> Vector:
    """For a positive exponent."""
    if exponent == 1:
        return x
    if exponent % 1 == 0.5 and exponent < 9:
        root = x.intrinsic("sqrt")
        return root if exponent == 0.5 else root * power(x, exponent - 0.5)
    if exponent % 1:
        return exp(exponent * log(x))
    half = power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "exp": exp,
    "decay": lambda size: decay(-size),
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "abs": lambda x: x.intrinsic("fabs"),
    "gammaln": gammaln,
    "digamma": digamma,
    "trigamma": trigamma,
    "logsumexp": log_sum_exp,
    "less": lambda a, b: a.where("<", b, 1, 0),
    "at_most": lambda a, b: a.where("<=", b, 1, 0),
    "equal": lambda a, b: a.where("==", b, 1, 0),
    "select": lambda test, a, b: test.where("==", 0, b, a),
}
# These take the argument and its absolute value.
SYMMETRIC: dict[str, Callable[[Vector, Vector], Vector]] = {
    "softplus": softplus,
    "sigmoid": sigmoid,
    "erfc": erfc,
    "erfcx": erfcx,
    "log_erfc": log_erfc,
}
