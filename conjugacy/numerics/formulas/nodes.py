"""The nodes of a scalar formula, with what is known of each one's range.

Equal formulas are one object, so that they cancel and are computed once. A formula of constants and
data alone is computed at once, and becomes a constant or a column. Ranges are those of exact
arithmetic: exp(x) counts as positive and finite, although it may round to 0 or overflow.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntFlag
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import special

TINY, HUGE, BELOW_ONE = 5e-324, 1.7e308, 1 - 2.0**-53
type Range = tuple[float, float]


class Source(IntFlag):
    """What a formula's value can depend on."""

    DATA = 1
    GIVEN = 2  # an unknown that is held fixed while the latent ones move
    LATENT = 4


@dataclass(frozen=True, eq=False)
class Formula:
    """An operation on `arguments`. `detail` has a sum's numbers, powers, or a leaf's own."""

    operation: str
    arguments: tuple["Formula", ...]
    detail: Any
    low: float
    high: float
    source: Source

    @property
    def number(self) -> float | None:
        """Its value, if it is a constant."""
        return self.detail if self.operation == "constant" else None


def _product(exponents: tuple[float, ...], *bases: np.ndarray) -> np.ndarray:
    return reduce(np.multiply, (base**power for base, power in zip(bases, exponents, strict=True)))


def _sum(numbers: tuple[float, ...], *terms: np.ndarray) -> Any:
    return sum((c * term for c, term in zip(numbers[1:], terms, strict=True)), numbers[0])


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "abs": np.abs,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "erfc": special.erfc,
    "erfcx": special.erfcx,
    "log_erfc": lambda x: np.log(2) + special.log_ndtr(-np.sqrt(2) * x),
    "gammaln": special.gammaln,
    "digamma": special.digamma,
    "trigamma": lambda x: special.zeta(2, np.where(x > 0, x, np.nan)),  # slow below 0
    "logsumexp": lambda *terms: reduce(np.logaddexp, terms),
    "less": lambda a, b: 1.0 * (a < b),
    "at_most": lambda a, b: 1.0 * (a <= b),
    "equal": lambda a, b: 1.0 * (a == b),
    "select": lambda test, a, b: np.where(test != 0, a, b),
}
_WITH_DETAIL: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "product": _product,
    "call": lambda function, *values: function(*values),
}
_RANGES: dict[str, Range] = {
    "exp": (TINY, HUGE),
    "expm1": (-BELOW_ONE, HUGE),
    "sigmoid": (TINY, BELOW_ONE),
    "softplus": (TINY, HUGE),
    "erfc": (TINY, 2 * BELOW_ONE),
    "erfcx": (TINY, HUGE),
}
_INTERNED: WeakValueDictionary[Any, Formula] = WeakValueDictionary()


def compute(operation: str, detail: Any, values: Iterable[Any]) -> np.ndarray:
    """One operation, by NumPy."""
    arrays = [np.asarray(value, float) for value in values]
    with np.errstate(all="ignore"):
        if operation in _WITH_DETAIL:
            return np.asarray(_WITH_DETAIL[operation](detail, *arrays), float)
        return np.asarray(_FUNCTIONS[operation](*arrays))


def constant(value: float) -> Formula:
    """A number."""
    value = float(value)
    low, high = (value, value) if value == value else (-np.inf, np.inf)
    found = Formula("constant", (), value, low, high, Source(0))
    return _INTERNED.setdefault(("constant", value), found)


def column(values: np.ndarray) -> Formula:
    """A known number for each row."""
    low, high = float(values.min()), float(values.max())
    if low == high or (low != low and np.isnan(values).all()):
        return constant(low)
    low, high = (low, high) if low == low else (-np.inf, np.inf)
    return Formula("column", (), np.asarray(values, float), low, high, Source.DATA)


def unknown(detail: Any, source: Source) -> Formula:
    """A finite unknown. `detail` is whatever its owner needs in order to find its value."""
    return Formula("unknown", (), detail, -HUGE, HUGE, source)


def node(operation: str, *arguments: Formula, detail: Any = None) -> Formula:
    """The formula as it stands, with no simplification but the folding of what is known."""
    key: Any = (operation, arguments, detail)
    if operation in ("sum", "product"):  # whose order does not matter
        numbers = detail[-len(arguments) :]
        key = (
            operation,
            frozenset(zip(arguments, numbers, strict=True)),
            detail[: -len(arguments)],
        )
    if (found := _INTERNED.get(key)) is None:
        source = reduce(Source.__or__, (argument.source for argument in arguments))
        if source & ~Source.DATA:
            found = Formula(
                operation, arguments, detail, *_range(operation, arguments, detail), source
            )
        else:
            found = column(compute(operation, detail, (a.detail for a in arguments)))
        # A constant outlives its key's columns, and would keep them in memory.
        if found.number is None:
            _INTERNED[key] = found
    return found


def _range(operation: str, arguments: tuple[Formula, ...], detail: Any) -> Range:
    first = arguments[0]
    finite = all(a.low >= -HUGE and a.high <= HUGE for a in arguments)
    low, high = -np.inf, np.inf
    if operation in ("less", "at_most", "equal"):
        return 0.0, 1.0
    if operation == "select":
        return min(a.low for a in arguments[1:]), max(a.high for a in arguments[1:])
    if operation == "abs":
        return 0.0, max(-first.low, first.high)
    if operation in _RANGES:
        low, high = _RANGES[operation]
        if operation in ("exp", "expm1") and first.high < 0:
            high = BELOW_ONE if operation == "exp" else -TINY
        return (low, high) if finite else (-1.0 * (low < 0), np.inf)
    if operation == "sum":
        ends = [sorted((c * a.low, c * a.high)) for c, a in zip(detail[1:], arguments, strict=True)]
        low, high = (detail[0] + sum(end[side] for end in ends) for side in (0, 1))
        signs = {
            np.sign(c) * ((a.low > 0) - (a.high < 0))
            for c, a in zip(detail[1:], arguments, strict=True)
        }
        low = max(low, TINY) if low == 0 and signs == {1} else low
        high = min(high, -TINY) if high == 0 and signs == {-1} else high
    elif operation == "product":
        pairs = list(zip(arguments, detail, strict=True))
        finite &= all(power > 0 or a.low > 0 or a.high < 0 for a, power in pairs)
        finite &= all(power % 1 == 0 or a.low >= 0 for a, power in pairs)
        if all(a.low >= 0 or power % 2 == 0 for a, power in pairs):
            low = TINY if finite and all(a.low > 0 for a, _ in pairs) else 0.0
            if all(0 <= a.low <= a.high <= 1 and power > 0 for a, power in pairs):
                high = 1.0
    elif operation in ("log", "gammaln", "digamma", "trigamma"):
        finite &= first.low > 0
        high = -TINY if operation == "log" and first.high < 1 else high
    elif operation == "log1p":
        finite &= first.low > -1
    elif operation == "call":
        finite = False
    if low != low or high != high:
        return -np.inf, np.inf
    return (min(max(low, -HUGE), HUGE), max(min(high, HUGE), -HUGE)) if finite else (low, high)


def ordered(roots: Iterable[Formula]) -> list[Formula]:
    """Every node under the roots once, each after its arguments."""
    seen: dict[Formula, None] = {}

    def visit(formula: Formula) -> None:
        if formula not in seen:
            for argument in formula.arguments:
                visit(argument)
            seen[formula] = None

    for root in roots:
        visit(root)
    return list(seen)


def evaluate(formula: Formula, leaf: Callable[[Formula], np.ndarray]) -> np.ndarray:
    """The formula by NumPy, given the value of each column and unknown."""
    values: dict[Formula, Any] = {}
    for each in ordered([formula]):
        if each.arguments:
            values[each] = compute(each.operation, each.detail, map(values.get, each.arguments))
        else:
            values[each] = each.detail if each.operation == "constant" else leaf(each)
    return np.asarray(values[formula])
