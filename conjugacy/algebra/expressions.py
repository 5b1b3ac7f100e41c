"""A parameter, written as a sum of products of simple functions of the unknowns.

A *link* is the expression that gives a distribution's parameter, such as `rate[group] * hours`. An
*atom* is one function of the unknowns that is not expanded further, such as `log(rate)`, and a
*monomial* is a product of atoms. An expression is built from the model's operations alone, so its
`monomials` hold for any data. With data it becomes a `Form`, and with values of the unknowns an
array.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import accumulate, product
from typing import Any, Protocol

import numpy as np

from conjugacy.algebra import forms, steps
from conjugacy.algebra.forms import Form
from conjugacy.algebra.steps import Domain, Step
from conjugacy.numerics.matrices import on_points

type Monomial = tuple[Atom, ...]
type Operand = Expression | float


class Data(Protocol):
    """One data set. `probe` holds arbitrary valid values of the unknowns, to tell shapes."""

    constants: dict[Any, np.ndarray]

    @property
    def probe(self) -> Points: ...


@dataclass
class Points:
    """Values of the unknowns at a batch of points. Every array has the points as its last axis."""

    data: Data
    values: Mapping[str, np.ndarray]
    memo: dict[Any, np.ndarray] = field(default_factory=dict)

    def __call__(self, expression: Expression) -> np.ndarray:
        if expression not in self.memo:
            self.memo[expression] = expression.evaluate(self)
        return self.memo[expression]


class Layout:
    """Numbers the elements of some atoms from 1, and writes expressions in those numbers.

    Number 0 stands for the constant 1. `sizes` has how many elements each atom has.
    """

    sums: tuple[Atom, ...] = ()  # further atoms, which a `SummingLayout` numbers as it meets them

    def __init__(self, atoms: Sequence[Atom], data: Data) -> None:
        self.data = data
        self.forms: dict[Expression, Form] = {}
        offset = 1
        for atom in atoms:
            self.forms[atom] = Form.atom(atom.shape(data), offset)
            offset += self.forms[atom].size
        self.sizes = tuple(self.forms[atom].size for atom in atoms)

    def __call__(self, expression: Expression) -> Form:
        if expression not in self.forms:
            self.forms[expression] = expression.form(self)
        return self.forms[expression]


class Expression:
    """A tensor that depends on `unknowns`, with values proved to lie in `domain`."""

    parts: tuple[Expression, ...] = ()
    unknowns: frozenset[str] = frozenset()
    domain: Domain = Domain.REAL
    monomials: tuple[Monomial, ...] = ((),)
    label = "an expression"

    def evaluate(self, points: Points) -> np.ndarray:
        raise NotImplementedError

    def form(self, layout: Layout) -> Form:
        raise NotImplementedError

    def shape(self, data: Data) -> tuple[int, ...]:
        return data.probe(self).shape[:-1]

    def apply(self, step: Step) -> Expression:
        """An elementwise function of this, expanded where it can be: log(a b) is log a + log b."""
        if step in (steps.IF_POSITIVE, steps.IF_PROBABILITY) and self.domain <= step.domain:
            return self
        if step not in self._applied:
            self._applied[step] = self._push(step)
        return self._applied[step]

    @cached_property
    def _applied(self) -> dict[Step, Expression]:
        return {}

    def _push(self, step: Step) -> Expression:
        if step == steps.ABS and self.domain <= Domain.POSITIVE:
            return self
        if step == steps.SIGN and _is_above_zero(self):
            return Known(lambda data: np.ones(self.shape(data)), 1.0)
        return Atom(self, (step,))

    def _adopt(self, parts: Iterable[Expression]) -> None:
        self.parts = tuple(parts)
        self.unknowns = frozenset().union(*(part.unknowns for part in self.parts))
        self.domain = max(part.domain for part in self.parts)
        self.monomials = tuple(dict.fromkeys(m for part in self.parts for m in part.monomials))

    def __add__(self, other: Operand) -> Expression:
        return add([self, _lift(other)])

    def __mul__(self, other: Operand) -> Expression:
        return multiply([self, _lift(other)])

    def __neg__(self) -> Expression:
        return self * -1.0

    def __sub__(self, other: Operand) -> Expression:
        if isinstance(self, Known) and isinstance(other, Known):
            return derived(np.subtract, self, other)
        return self + -_lift(other)

    def __pow__(self, exponent: float) -> Expression:
        return self if exponent == 1 else self.apply(steps.power(exponent))

    def __truediv__(self, other: Operand) -> Expression:
        return self * _lift(other) ** -1.0

    __radd__, __rmul__ = __add__, __mul__


def _is_above_zero(expression: Expression) -> bool:
    """`Domain.POSITIVE` allows 0, as in the square of a count. This does not."""
    if isinstance(expression, Known):
        return expression.literal is not None and expression.literal > 0
    if isinstance(expression, Atom):
        names = [step.name for step in expression.chain if step.name != "power"]
        if names and names != ["complement"]:
            return names[-1] in ("exp", "sigmoid", "softplus")
        return expression.domain <= Domain.POSITIVE and _is_above_zero(expression.source)
    if isinstance(expression, Opaque):
        return expression.domain <= Domain.POSITIVE
    return expression.domain <= Domain.POSITIVE and all(map(_is_above_zero, expression.parts))


class Known(Expression):
    """Data. `literal` is its one value if that is written in the model, and can never change."""

    label = "data"

    def __init__(self, compute: Callable[[Any], Any], literal: float | None = None) -> None:
        self.compute, self.literal = compute, literal
        if literal is None or not literal >= 0:
            self.domain = Domain.SIGNED
        else:
            self.domain = Domain.UNIT if literal <= 1 else Domain.POSITIVE

    def value(self, data: Data) -> np.ndarray:
        if self not in data.constants:
            array = np.asarray(self.compute(data))
            data.constants[self] = array.astype(np.int64) if array.dtype == bool else array
        return data.constants[self]

    def evaluate(self, points: Points) -> np.ndarray:
        return self.value(points.data)[..., None]

    def form(self, layout: Layout) -> Form:
        return Form.constant(self.value(layout.data))

    def _push(self, step: Step) -> Expression:
        return derived(lambda x: step.function(x[..., None])[..., 0], self)


def _lift(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else Known(lambda _: operand, operand)


def derived(function: Callable[..., Any], *arguments: Known) -> Known:
    """An elementwise function of data."""
    literal = None
    if all(argument.literal is not None for argument in arguments):
        with np.errstate(all="ignore"):
            literal = float(function(*(np.asarray(a.literal) for a in arguments)))
    return Known(lambda data: function(*(a.value(data) for a in arguments)), literal)


@dataclass(frozen=True)
class Unknown(Expression):
    """A free variable, which atoms are functions of."""

    name: str
    domain: Domain = Domain.REAL

    def __post_init__(self) -> None:
        vars(self).update(unknowns=frozenset([self.name]), label=self.name)

    def evaluate(self, points: Points) -> np.ndarray:
        return points.values[self.name].astype(float, copy=False)


class Opaque(Expression):
    """A result that can be computed, but of which only its domain and its unknowns are known.

    It is `gentle` if it is known to give a posterior no further modes.
    """

    def __init__(
        self,
        compute: Callable[[Points], np.ndarray],
        unknowns: frozenset[str],
        label: str,
        domain: Domain = Domain.REAL,
        gentle: bool = False,
    ) -> None:
        self.gentle = gentle
        self.compute, self.unknowns, self.label, self.domain = compute, unknowns, label, domain

    def evaluate(self, points: Points) -> np.ndarray:
        return self.compute(points)


@dataclass(frozen=True)
class Atom(Expression):
    """The functions in `chain`, applied in order to `source`: log(1 - p) is two steps on p."""

    source: Expression
    chain: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        domain, label = self.source.domain, self.source.label
        for step in self.chain:
            kept = step == steps.COMPLEMENT and domain == Domain.UNIT
            odd_power = step.name == "power" and domain <= Domain.POSITIVE
            domain = domain if kept else Domain.POSITIVE if odd_power else step.domain
            label = step.describe(label)
        domain = Domain.REAL if domain == Domain.SIGNED else domain
        monomials = ((self,),)
        vars(self).update(
            unknowns=self.source.unknowns, domain=domain, label=label, monomials=monomials
        )

    @property
    def variable(self) -> str | None:
        """The free variable, if this is a statistic of one."""
        return self.source.name if isinstance(self.source, Unknown) else None

    def evaluate(self, points: Points) -> np.ndarray:
        if not self.chain:
            return points(self.source)
        for tail, function in steps.FUSED.items():
            if self.chain[-len(tail) :] == tail:
                return function(points(Atom(self.source, self.chain[: -len(tail)])))
        return self.chain[-1].function(points(Atom(self.source, self.chain[:-1])))

    def then(self, step: Step) -> Atom:
        return Atom(self.source, (*self.chain, step))

    def _push(self, step: Step) -> Expression:
        if step in (steps.ABS, steps.SIGN) and self.domain <= Domain.POSITIVE:
            return super()._push(step)
        if self.chain:
            base, last = Atom(self.source, self.chain[:-1]), self.chain[-1]
            if (last, step) in ((steps.COMPLEMENT,) * 2, (steps.EXP, steps.LOG)):
                return base
            inner, outer = steps.exponent_of((last,)), steps.exponent_of((step,))
            if inner is not None and base.domain <= Domain.POSITIVE:
                if step == steps.LOG:
                    return inner * base.apply(step)
                if outer is not None:
                    merged = steps.power(inner * outer)
                    return base if merged.parameter == 1 else base.then(merged)
        return self.then(step)


class Sum(Expression):
    label = "a sum"

    def __init__(self, parts: Sequence[Expression]) -> None:
        self._adopt(parts)
        self.domain = Domain.POSITIVE if self.domain <= Domain.POSITIVE else Domain.REAL

    def evaluate(self, points: Points) -> np.ndarray:
        return reduce(np.add, map(points, self.parts))

    def form(self, layout: Layout) -> Form:
        return forms.add([layout(part) for part in self.parts])


class Product(Expression):
    label = "a product"

    def __init__(self, parts: Sequence[Expression]) -> None:
        self._adopt(parts)
        self.monomials = _products(parts)

    def evaluate(self, points: Points) -> np.ndarray:
        return reduce(forms.times, map(points, self.parts))

    def form(self, layout: Layout) -> Form:
        return reduce(operator.mul, map(layout, self.parts))

    def _push(self, step: Step) -> Expression:
        exponent = steps.exponent_of((step,))
        if step in (steps.ABS, steps.SIGN) or (exponent and exponent % 1 == 0):
            return multiply([part.apply(step) for part in self.parts])
        if self.domain > Domain.SIGNED or not (exponent or step == steps.LOG):
            return super()._push(step)
        parts = list(self.parts)
        if sum(part.domain == Domain.SIGNED for part in parts) > 1:  # two signs may cancel
            parts = [self.apply(steps.SIGN), *(part.apply(steps.ABS) for part in parts)]
        return (multiply if exponent else add)([part.apply(step) for part in parts])


class Move(Expression):
    """Elements of the parts, rearranged: a gather, reshape, stack, or choice by a known mask.

    `arrange(data, *arrays)` does the rearranging, on arrays whose last axis is points.
    """

    def __init__(self, arrange: Callable[..., np.ndarray], parts: Sequence[Expression]) -> None:
        self.arrange = arrange
        self._adopt(parts)
        self.label = next(part.label for part in parts if part.unknowns)

    def evaluate(self, points: Points) -> np.ndarray:
        return self.arrange(points.data, *map(points, self.parts))

    def form(self, layout: Layout) -> Form:
        parts = [layout(part) for part in self.parts]
        starts = accumulate((part.size for part in parts), initial=0)
        places = [
            np.arange(start, start + part.size).reshape(*part.shape, 1)
            for start, part in zip(starts, parts, strict=False)
        ]
        return forms.concatenate(parts).take(self.arrange(layout.data, *places)[..., 0])

    def _push(self, step: Step) -> Expression:
        return move(self.arrange, [part.apply(step) for part in self.parts])


class Total(Expression):
    """The sum of a tensor over some of its axes."""

    label = "a sum"

    def __init__(self, part: Expression, axes: tuple[int, ...]) -> None:
        self._adopt([part])
        self.axes = axes
        self.domain = Domain.POSITIVE if part.domain <= Domain.POSITIVE else Domain.REAL

    def evaluate(self, points: Points) -> np.ndarray:
        return points(self.parts[0]).sum(tuple(axis - (axis < 0) for axis in self.axes))

    def form(self, layout: Layout) -> Form:
        return layout(self.parts[0]).total(self.axes)


class MatrixProduct(Expression):
    label = "a matrix product"

    def __init__(self, left: Expression, right: Expression) -> None:
        self._adopt([left, right])
        self.domain, self.monomials = Domain.REAL, _products(self.parts)

    def evaluate(self, points: Points) -> np.ndarray:
        return on_points(np.matmul)(*map(points, self.parts))

    def form(self, layout: Layout) -> Form:
        return layout(self.parts[0]) @ layout(self.parts[1])


MAX_MONOMIALS = 20_000  # products of long sums are left unexpanded


def _products(parts: Sequence[Expression]) -> tuple[Monomial, ...]:
    choices = product(*(part.monomials for part in parts))
    return tuple(dict.fromkeys(sum(choice, ()) for choice in choices))


def _gather(kind: type, parts: Sequence[Expression], fold: Callable[..., Any]) -> list[Expression]:
    """Flatten nested sums or products, and fold their data into one leading part."""
    flat = [leaf for part in parts for leaf in (part.parts if isinstance(part, kind) else [part])]
    known = [part for part in flat if isinstance(part, Known)]
    if len(known) > 1:
        known = [derived(lambda *arrays: reduce(fold, arrays), *known)]
    return [*known, *(part for part in flat if not isinstance(part, Known))]


def add(parts: Sequence[Expression]) -> Expression:
    parts = _gather(Sum, parts, np.add)
    return parts[0] if len(parts) == 1 else Sum(parts)


def multiply(parts: Sequence[Expression]) -> Expression:
    parts = _gather(Product, parts, forms.times)
    parts = [part ** parts.count(part) for part in dict.fromkeys(parts)]
    if len(parts) == 1:
        return parts[0]
    if np.prod([float(len(part.monomials)) for part in parts]) > MAX_MONOMIALS:
        parts = [Atom(part) if len(part.monomials) > 1 else part for part in parts]
    return Product(parts)


def move(arrange: Callable[..., np.ndarray], parts: Sequence[Expression]) -> Expression:
    if any(part.unknowns for part in parts):
        return Move(arrange, parts)
    literals = {part.literal for part in parts if isinstance(part, Known)}
    return Known(
        lambda data: arrange(data, *map(data.probe, parts))[..., 0],
        literals.pop() if len(literals) == 1 else None,
    )


def linear(expression: Expression) -> Expression:
    """The expression itself, or its value as `Known` if it has no unknowns."""
    return expression if expression.unknowns else Known(lambda d: d.probe(expression)[..., 0])


def call(
    function: Callable[..., np.ndarray], label: str, *parts: Expression, gentle: bool = False
) -> Expression:
    """Apply a function that the algebra cannot expand. It sees the points as a last axis."""
    unknowns = frozenset().union(*(part.unknowns for part in parts))
    if not unknowns:
        return Known(lambda data: function(*map(data.probe, parts))[..., 0])
    return Atom(Opaque(lambda at: function(*map(at, parts)), unknowns, label, gentle=gentle))
