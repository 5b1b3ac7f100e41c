"""Build formulas in a normal form in which they keep their digits.

However a link is spelled, 1 / (1 + exp(-x)) becomes sigmoid(x), 1 - sigmoid(x) becomes sigmoid(-x),
and the logarithm of either becomes a softplus. Tests that a range decides are dropped.
"""

from collections.abc import Callable, Iterable
from math import log as _log
from math import pi, sqrt

import numpy as np

from conjugacy.numerics.formulas.nodes import Formula, constant, node, ordered

type Operand = Formula | float
ZERO, ONE = constant(0), constant(1)


def _lift(operand: Operand) -> Formula:
    return operand if isinstance(operand, Formula) else constant(operand)


def summands(formula: Formula) -> tuple[float, dict[Formula, float]]:
    """The formula as a number plus a weighted sum of terms."""
    if formula.number is not None:
        return formula.number, {}
    if formula.operation != "sum":
        return 0.0, {formula: 1.0}
    return formula.detail[0], dict(zip(formula.arguments, formula.detail[1:], strict=True))


def combine(pairs: Iterable[tuple[float, Operand]]) -> Formula:
    """Σ c × formula, over pairs (c, formula)."""
    offset, terms = 0.0, dict[Formula, float]()
    for weight, operand in pairs:
        number, parts = summands(_lift(operand))
        offset += weight * number if number and weight else 0.0
        for part, own in parts.items():
            terms[part] = terms.get(part, 0.0) + weight * own
    for part in [p for p in terms if p.operation == "sigmoid" and len(terms) > 1]:
        if terms[part] and terms.get(other := sigmoid(negative(part.arguments[0]))) == terms[part]:
            offset, terms[part], terms[other] = offset + terms[part], 0.0, 0.0
    terms = {part: weight for part, weight in terms.items() if weight}
    if not terms or not np.isfinite(offset):
        return constant(offset)
    if len(terms) == 1:
        [(part, weight)] = terms.items()
        if (offset, weight) == (0, 1):
            return part
        if offset and (rule := _COMPLEMENTS.get((part.operation, round(offset / weight, 14)))):
            return combine([(weight, rule(part.arguments[0]))])
    return node("sum", *terms, detail=(offset, *terms.values()))


# (f, c) to another way of writing f(x) + c, which does not cancel.
_COMPLEMENTS: dict[tuple[str, float], Callable[[Formula], Formula]] = {
    ("sigmoid", -1): lambda x: negative(sigmoid(negative(x))),
    ("erfc", -2): lambda x: negative(node("erfc", negative(x))),
    ("exp", 1): lambda x: power(sigmoid(negative(x)), -1),
    ("exp", -1): lambda x: node("expm1", x),
    ("expm1", 1): lambda x: exp(x),
}


def add(*operands: Operand) -> Formula:
    return combine((1.0, operand) for operand in operands)


def subtract(left: Operand, right: Operand) -> Formula:
    return combine([(1.0, left), (-1.0, right)])


def negative(operand: Operand) -> Formula:
    return combine([(-1.0, operand)])


def _factors(formula: Formula) -> tuple[float, dict[Formula, float]]:
    """The formula as a number times a product of powers."""
    offset, terms = summands(formula)
    if not terms:
        return offset, {}
    if offset or len(terms) > 1:
        return 1.0, {formula: 1.0}
    [(part, weight)] = terms.items()
    if part.operation != "product":
        return weight, {part: 1.0}
    return weight, dict(zip(part.arguments, part.detail, strict=True))


def _product(weight: float, powers: dict[Formula, float]) -> Formula:
    powers = {base: exponent for base, exponent in powers.items() if exponent}
    if exponentials := [base for base in powers if base.operation == "exp"]:
        inner = combine((powers.pop(base), base.arguments[0]) for base in exponentials)
        if powers.get(other := sigmoid(negative(inner))) == 1:
            del powers[other]
            merged = sigmoid(inner)
        else:
            merged = exp(inner)
        own, parts = _factors(merged)
        weight *= own
        for base, exponent in parts.items():
            powers[base] = powers.get(base, 0.0) + exponent
    if not powers or not weight:
        return constant(weight)
    if list(powers.values()) == [1]:
        return combine([(weight, next(iter(powers)))])
    return combine([(weight, node("product", *powers, detail=tuple(powers.values())))])


def multiply(*operands: Operand) -> Formula:
    weight, powers = 1.0, dict[Formula, float]()
    for operand in operands:
        own, parts = _factors(_lift(operand))
        weight *= own
        for base, exponent in parts.items():
            powers[base] = powers.get(base, 0.0) + exponent
    return _product(weight, powers)


def power(base: Formula, exponent: Operand) -> Formula:
    if (number := _lift(exponent).number) is None:
        return _varying_power(base, _lift(exponent))
    weight, powers = _factors(base)
    if number % 1 and powers and (weight < 0 or any(part.low < 0 for part in powers)):
        return node("product", base, detail=(number,))
    with np.errstate(all="ignore"):
        weight = float(np.float64(weight) ** number)
    return _product(weight, {part: number * own for part, own in powers.items()})


def _varying_power(base: Formula, exponent: Formula) -> Formula:
    """Logarithms do not give 0⁰ = 1, nor the whole powers of a negative number."""
    never_whole = {"column", "select", "less", "at_most", "equal"}.isdisjoint(
        each.operation for each in ordered([exponent])
    )
    if (
        base.low > 0
        or (base.low == 0 and exponent.low > 0)
        or (never_whole and base.number is None)
    ):
        return exp(multiply(exponent, log(base)))
    return node("call", base, exponent, detail=np.power)


def divide(left: Operand, right: Formula) -> Formula:
    return multiply(left, power(right, -1))


def exp(x: Formula) -> Formula:
    return x.arguments[0] if x.operation == "log" and x.arguments[0].low >= 0 else node("exp", x)


def sigmoid(x: Formula) -> Formula:
    return node("sigmoid", x)


def log(x: Formula) -> Formula:
    offset, terms = summands(x)
    if [t.operation for t in terms] == ["sigmoid"] * 2 and not offset and not sum(terms.values()):
        # σ(a) - σ(b) = σ(a) σ(-b) (1 - exp(b - a)), which does not cancel where both are near 1.
        lower, upper = sorted(terms, key=terms.__getitem__)
        a, b = upper.arguments[0], lower.arguments[0]
        x = multiply(-terms[upper], upper, sigmoid(negative(b)), node("expm1", subtract(b, a)))
    weight, powers = _factors(x)
    signed = [base for base in powers if base.low < 0]
    if [powers[base] for base in signed] == [1] and weight < 0:
        weight, powers = -weight, {negative(b) if b in signed else b: e for b, e in powers.items()}
    elif not (powers and weight > 0 and [powers[base] for base in signed] in ([], [1])):
        return node("log", x)
    return combine([(1.0, _log(weight)), *((e, _log_of(base)) for base, e in powers.items())])


def _log_of(x: Formula) -> Formula:
    if x.operation == "exp":
        return x.arguments[0]
    if x.operation == "sigmoid":
        return negative(node("softplus", negative(x.arguments[0])))
    return node("log_erfc", x.arguments[0]) if x.operation == "erfc" else node("log", x)


def log1p(x: Formula) -> Formula:
    whole = add(1, x)
    return log(whole) if summands(whole)[0] == 0 else node("log1p", x)


def absolute(x: Formula) -> Formula:
    if x.low >= 0 or x.high <= 0:
        return x if x.low >= 0 else negative(x)
    return node("abs", negative(x) if x.operation == "sum" and x.detail[1] < 0 else x)


def log_sum_exp(*terms: Formula) -> Formula:
    kept = [term for term in terms if term.number != -np.inf] or terms[:1]
    return kept[0] if len(kept) == 1 else node("logsumexp", *kept)


def less(a: Operand, b: Operand) -> Formula:
    a, b = _lift(a), _lift(b)
    return ONE if a.high < b.low else ZERO if a.low >= b.high else node("less", a, b)


def at_most(a: Operand, b: Operand) -> Formula:
    a, b = _lift(a), _lift(b)
    return ONE if a.high <= b.low else ZERO if a.low > b.high else node("at_most", a, b)


def equal(a: Operand, b: Operand) -> Formula:
    a, b = _lift(a), _lift(b)
    return ZERO if a.high < b.low or b.high < a.low else node("equal", a, b)


def select(test: Formula, if_true: Operand, otherwise: Operand) -> Formula:
    if_true, otherwise = _lift(if_true), _lift(otherwise)
    if test.low > 0 or test.high < 0 or if_true is otherwise:
        return if_true
    return otherwise if test is ZERO else node("select", test, if_true, otherwise)


def sign(x: Formula) -> Formula:
    return subtract(less(0, x), less(x, 0))


_BUILDERS: dict[str, Callable[..., Formula]] = {
    "exp": exp,
    "log": log,
    "log1p": log1p,
    "abs": absolute,
    "logsumexp": log_sum_exp,
    "less": less,
    "at_most": at_most,
    "equal": equal,
    "select": select,
}


def rebuild(root: Formula, leaf: Callable[[Formula], Formula]) -> Formula:
    """The formula with its columns and unknowns replaced, and simplified again."""
    built: dict[Formula, Formula] = {}
    for each in ordered([root]):
        arguments = [built[argument] for argument in each.arguments]
        if not arguments:
            built[each] = each if each.number is not None else leaf(each)
        elif each.operation == "sum":
            built[each] = combine(zip(each.detail, [ONE, *arguments], strict=True))
        elif each.operation == "product":
            built[each] = multiply(*map(power, arguments, each.detail))
        elif each.operation in _BUILDERS:
            built[each] = _BUILDERS[each.operation](*arguments)
        else:
            built[each] = node(each.operation, *arguments, detail=each.detail)
    return built[root]


# The derivative of f, from its argument x and from f(x).
_SLOPES: dict[str, Callable[[Formula, Formula], Formula]] = {
    "exp": lambda x, f: f,
    "expm1": lambda x, f: exp(x),
    "log": lambda x, f: power(x, -1),
    "log1p": lambda x, f: power(add(1, x), -1),
    "abs": lambda x, f: sign(x),
    "sigmoid": lambda x, f: multiply(f, sigmoid(negative(x))),
    "softplus": lambda x, f: sigmoid(x),
    "erfc": lambda x, f: multiply(-2 / sqrt(pi), exp(negative(power(x, 2)))),
    "erfcx": lambda x, f: subtract(multiply(2, x, f), 2 / sqrt(pi)),
    "log_erfc": lambda x, f: divide(-2 / sqrt(pi), node("erfcx", x)),
    "gammaln": lambda x, f: node("digamma", x),
    "digamma": lambda x, f: node("trigamma", x),
}


def _partials(formula: Formula, position: int) -> Formula:
    """The derivative of a node in one of its arguments."""
    operation, arguments = formula.operation, formula.arguments
    x = arguments[position]
    if operation == "sum":
        return constant(formula.detail[1 + position])
    if operation == "product":
        powers = dict(zip(arguments, formula.detail, strict=True))
        return _product(powers[x], powers | {x: powers[x] - 1})
    if operation == "logsumexp":
        return exp(subtract(x, formula))
    if operation in _SLOPES:
        return _SLOPES[operation](x, formula)
    if operation in ("less", "at_most", "equal"):
        return ZERO
    # A sampler accepts by the density itself, so a difference is as good as a derivative.
    step = multiply(1e-4, add(absolute(x), 1e-8))
    ahead, behind = (
        node(
            operation,
            *arguments[:position],
            moved,
            *arguments[position + 1 :],
            detail=formula.detail,
        )
        for moved in (add(x, step), subtract(x, step))
    )
    return divide(subtract(ahead, behind), multiply(2, step))


def derivative(root: Formula, leaf: Formula) -> Formula:
    """d root / d leaf."""
    slopes = {leaf: ONE}
    for each in ordered([root]):
        inner = [slopes.get(argument, ZERO) for argument in each.arguments]
        if any(slope is not ZERO for slope in inner):
            if each.operation == "select":
                slopes[each] = select(each.arguments[0], inner[1], inner[2])
            else:
                chained = (
                    multiply(_partials(each, i), s) for i, s in enumerate(inner) if s is not ZERO
                )
                slopes[each] = add(*chained)
    return slopes.get(root, ZERO)
