"""Read one of PyMC's log densities as a scalar formula of each row's predictors.

A *predictor* is an element of a distribution's parameter that is affine in the latent variables.
The reader follows the density's graph back from one element of each row, through arithmetic,
rearrangements and short sums, until it meets predictors, other unknowns or data.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as scalars
from pytensor.graph.basic import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, math, special
from pytensor.tensor.elemwise import CAReduce, Elemwise
from scipy.special import logit

from conjugacy.algebra.expressions import Atom, Expression, Opaque, Points
from conjugacy.algebra.forms import positions
from conjugacy.algebra.steps import Domain
from conjugacy.errors import NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.interpreter import moved_inputs, scalar_function
from conjugacy.graph.links import Links, operation_name
from conjugacy.graph.model import unwrap
from conjugacy.numerics.formulas import algebra as f
from conjugacy.numerics.formulas.nodes import Formula, Source, column, node, unknown

MAX_UNROLLED = 16  # terms of a sum within one row, such as the categories of a softmax


@dataclass(frozen=True, eq=False)
class Predictor:
    """The element of `expression` that each row reads, by flat `index` (rows,)."""

    expression: Expression
    index: np.ndarray


class Parameter(Opaque):
    """An elementwise function of the graph's `variable`."""

    def __init__(
        self, compute: Callable[[Points], np.ndarray], unknowns: frozenset[str], variable: Variable
    ) -> None:
        super().__init__(compute, unknowns, "a parameter")
        self.variable = variable


def _either(*tests: Formula) -> Formula:
    return f.subtract(1, f.multiply(*(f.subtract(1, test) for test in tests)))


def _larger(a: Formula, b: Formula) -> Formula:
    return f.select(f.less(a, b), b, a)


def _smaller(a: Formula, b: Formula) -> Formula:
    return f.select(f.less(a, b), a, b)


_RULES: dict[type, Callable[..., Formula | None]] = {
    scalars.Add: f.add,
    scalars.Sub: f.subtract,
    scalars.Mul: f.multiply,
    scalars.Neg: f.negative,
    scalars.TrueDiv: f.divide,
    scalars.Pow: f.power,
    scalars.Reciprocal: lambda x: f.power(x, -1),
    scalars.Sqr: lambda x: f.power(x, 2),
    scalars.Sqrt: lambda x: f.power(x, 0.5),
    scalars.Exp: f.exp,
    scalars.Expm1: lambda x: f.subtract(f.exp(x), 1),
    scalars.Log: f.log,
    scalars.Log1p: f.log1p,
    scalars.Log1mexp: lambda x: f.log(f.subtract(1, f.exp(x))),
    scalars.Abs: f.absolute,
    scalars.Sign: f.sign,
    scalars.Sigmoid: f.sigmoid,
    scalars.Softplus: lambda x: node("softplus", x),
    scalars.Tanh: lambda x: f.subtract(f.multiply(2, f.sigmoid(f.multiply(2, x))), 1),
    scalars.Cosh: lambda x: f.multiply(0.5, f.exp(f.log_sum_exp(x, f.negative(x)))),
    scalars.Erf: lambda x: f.subtract(1, node("erfc", x)),
    scalars.Erfc: lambda x: node("erfc", x),
    scalars.Erfcx: lambda x: node("erfcx", x),
    scalars.GammaLn: lambda x: node("gammaln", x),
    # The chance of a zero, which is all that a hurdle needs of these two.
    scalars.GammaIncC: lambda a, x: f.exp(f.negative(x)) if a.number == 1 else None,
    scalars.BetaInc: lambda a, b, x: f.power(x, a) if b.number == 1 else None,
    scalars.Switch: f.select,
    scalars.LT: f.less,
    scalars.GT: lambda a, b: f.less(b, a),
    scalars.LE: f.at_most,
    scalars.GE: lambda a, b: f.at_most(b, a),
    scalars.EQ: f.equal,
    scalars.NEQ: lambda a, b: f.subtract(1, f.equal(a, b)),
    scalars.IsInf: lambda x: f.equal(f.absolute(x), np.inf),
    scalars.IsNan: lambda x: f.ZERO if np.isfinite(x.high - x.low / 2 - x.high / 2) else None,
    scalars.Maximum: _larger,
    scalars.Minimum: _smaller,
    scalars.Clip: lambda x, low, high: f.select(f.less(x, low), low, _smaller(x, high)),
    scalars.Cast: lambda x: x,
}
_LOGICAL: dict[type, Callable[..., Formula]] = {
    scalars.AND: f.multiply,
    scalars.Mul: f.multiply,
    scalars.OR: _either,
    scalars.Add: _either,
    scalars.Invert: lambda x: f.subtract(1, x),
}
_REDUCTIONS: dict[type, Callable[..., Formula]] = {
    math.Sum: f.add,
    math.Prod: f.multiply,
    math.All: f.multiply,
    math.Any: _either,
    special.LogSumExp: f.log_sum_exp,
}


def is_affine(expression: Expression, latent: Collection[str]) -> bool:
    """Whether each monomial has at most one latent variable, and has it plain."""
    for monomial in expression.monomials:
        atoms = [atom for atom in monomial if not atom.unknowns.isdisjoint(latent)]
        if len(atoms) > 1 or any(atom.variable is None or atom.chain for atom in atoms):
            return False
    return True


class Reader:
    """Reads the graphs of one factor. `parameters` are those that may be taken as predictors.

    NotConjugateError says why a density is not elementwise.
    """

    def __init__(
        self, links: Links, data: Binding, latent: frozenset[str], parameters: Collection[Variable]
    ) -> None:
        self.links, self.data, self.latent, self.parameters = links, data, latent, parameters
        self._indices: dict[tuple[int, int, int], list[np.ndarray]] = {}
        self._read: dict[tuple[Variable, int], Formula] = {}
        self.shape = cache(self._shape)
        self._atom = cache(self._atom_of)

    def _shape(self, variable: Variable) -> tuple[int, ...]:
        variable = unwrap(variable)
        op = variable.owner and variable.owner.op
        if isinstance(op, CheckAndRaise):
            return self.shape(variable.owner.inputs[0])
        if isinstance(op, Elemwise):
            return np.broadcast_shapes(*map(self.shape, variable.owner.inputs))
        return self.data.evaluate(variable, self.data.probe).shape[:-1]

    def _shared(self, index: np.ndarray) -> np.ndarray:
        """One array for equal indices, so that they can be told by identity."""
        known = self._indices.setdefault((index[0], index[len(index) // 2], index[-1]), [])
        for other in known:
            if other is index or np.array_equal(other, index):
                return other
        known.append(index)
        return index

    def __call__(self, variable: Variable, index: np.ndarray) -> Formula:
        """The formula of the variable's elements at the flat `index`, one for each row."""
        variable, index = unwrap(variable), self._shared(index)
        if (key := (variable, id(index))) not in self._read:
            self._read[key] = self._translate(variable, index)
        return self._read[key]

    def _broadcast(self, variable: Variable, shape: tuple[int, ...], index: np.ndarray) -> Formula:
        own = self.shape(variable)
        if prod(own) == 1 and not self.links.unknowns(variable):
            return column(self.data.value(variable))
        if prod(own) != prod(shape):
            index = np.broadcast_to(positions(own), shape).ravel()[index]
        return self(variable, index)

    def _translate(self, variable: Variable, index: np.ndarray) -> Formula:
        unknowns = self.links.unknowns(variable)
        if not unknowns:
            return column(self.data.value(variable).ravel()[index])
        latent = not unknowns.isdisjoint(self.latent)
        free = variable in self.links.graph.free_names
        eligible = latent and (free or variable in self.parameters)
        if eligible and is_affine(expression := self.links(variable), self.latent):
            return unknown(Predictor(expression, index), Source.LATENT)
        if not free and variable.owner and (found := self._operation(variable, index)) is not None:
            return found
        if latent:
            raise NotConjugateError(
                f"its rows are tied together by {operation_name(variable.owner)}"
            )
        atom, inverse = self._atom(variable)
        return inverse(unknown(Predictor(atom, index), Source.GIVEN))

    def _atom_of(self, variable: Variable) -> tuple[Atom, Callable[[Formula], Formula]]:
        """An unknown on the scale where a quadratic suits its likelihood best, and the way back."""
        scales: dict[Domain, tuple[Any, Any]] = {
            Domain.UNIT: (logit, f.sigmoid),
            Domain.POSITIVE: (np.log, f.exp),
        }
        free = variable in self.links.graph.free_names
        domain = self.links(variable).domain if free else Domain.REAL
        forward, inverse = scales.get(domain, (lambda x: 1.0 * x, lambda x: x))

        def compute(points: Points) -> np.ndarray:
            return forward(points.data.evaluate(variable, points))  # type: ignore[attr-defined]

        return Atom(Parameter(compute, self.links.unknowns(variable), variable)), inverse

    def _operation(self, variable: Variable, index: np.ndarray) -> Formula | None:
        owner = variable.owner
        op, inputs = owner.op, owner.inputs
        if isinstance(op, CheckAndRaise):
            holds = [self.condition(test, self.shape(variable), index) for test in inputs[1:]]
            return f.select(f.multiply(*holds), self(inputs[0], index), -np.inf)
        if isinstance(op, Elemwise):
            return self._elementwise(variable, index)
        if arrange := self.links.arrangement(owner):
            return self._rearranged(arrange, [inputs[i] for i in moved_inputs(owner) or ()], index)
        softmax = isinstance(op, special.Softmax | special.LogSoftmax)
        if not (softmax or type(op) in _REDUCTIONS):
            return None
        shape = self.shape(inputs[0])
        axes = tuple(range(len(shape))) if op.axis is None else tuple(np.atleast_1d(op.axis))
        if (width := prod(shape[axis] for axis in axes)) > MAX_UNROLLED or not width:
            return None
        members = np.moveaxis(positions(shape), axes, range(-len(axes), 0)).reshape(-1, width)
        if not softmax:
            return _REDUCTIONS[type(op)](*(self(inputs[0], each) for each in members[index].T))
        siblings = members[np.argsort(members.ravel())[index] // width]
        terms = [self(inputs[0], each) for each in siblings.T]
        share = f.subtract(self(inputs[0], index), f.log_sum_exp(*terms))
        return f.exp(share) if isinstance(op, special.Softmax) else share

    def _elementwise(self, variable: Variable, index: np.ndarray) -> Formula | None:
        op, inputs, shape = variable.owner.op.scalar_op, variable.owner.inputs, self.shape(variable)
        if isinstance(op, scalars.Second):
            return self._broadcast(inputs[1], shape, index)
        arguments = [self._broadcast(each, shape, index) for each in inputs]
        if variable.type.dtype == "bool" and type(op) in _LOGICAL:
            return _LOGICAL[type(op)](*arguments)
        if isinstance(op, scalars.Cast) and not variable.type.dtype.startswith("float"):
            return arguments[0] if inputs[0].type.dtype == "bool" else None
        if type(op) in _RULES and (found := _RULES[type(op)](*arguments)) is not None:
            return found
        function = scalar_function(op)
        return function and node("call", *arguments, detail=function)

    def _rearranged(
        self, arrange: Callable[..., np.ndarray], parts: list[Variable], index: np.ndarray
    ) -> Formula:
        shapes = [self.shape(part) for part in parts]
        starts = np.cumsum([0, *map(prod, shapes)])
        places = [
            (start + positions(s))[..., None] for start, s in zip(starts, shapes, strict=False)
        ]
        place = arrange(self.data, *places).ravel()[index]
        owner = starts.searchsorted(place, side="right") - 1
        result, present = f.ZERO, np.flatnonzero(np.bincount(owner))
        for position in present:
            own = owner == position
            found = self(
                parts[position], np.where(own, place, place[own.argmax()]) - starts[position]
            )
            result = found if position == present[0] else f.select(column(own), found, result)
        return result

    def condition(self, test: Variable, shape: tuple[int, ...], index: np.ndarray) -> Formula:
        """PyMC tests parameters for all rows at once. This is each row's own part of the test."""
        test = unwrap(test)
        op = test.owner and test.owner.op
        if not self.links.unknowns(test):
            return column(np.array(self.data.value(test).all()))
        if isinstance(op, basic.MakeVector) or (isinstance(op, math.All) and not test.type.ndim):
            return f.multiply(*(self.condition(each, shape, index) for each in test.owner.inputs))
        own = self.shape(test)
        if (
            len(own) <= len(shape)
            and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
            and (not isinstance(op, CAReduce) or own)
        ):
            return self._broadcast(test, shape, index)
        rows = positions(own[:-1] or (1,))
        fits = rows.ndim <= max(len(shape), 1) and all(
            a in (1, b) for a, b in zip(rows.shape[::-1], shape[::-1], strict=False)
        )
        if not own or own[-1] > MAX_UNROLLED or not fits:
            raise NotConjugateError("a test of its parameters ties its rows together")
        first = own[-1] * np.broadcast_to(rows, shape or (1,)).ravel()[index]
        return f.multiply(*(self(test, first + k) for k in range(own[-1])))
