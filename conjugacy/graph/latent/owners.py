"""Prove which element of one free variable each element of a tensor depends on.

That element is its *owner*. The proof carries, for each element, the least of the positions that it
depends on and the greatest, negated. Both combine by a minimum, and they ride on the axis where an
evaluation has its points. An operation that is not known depends on every position of its inputs.
"""

from collections.abc import Iterable
from functools import cache, reduce

import numpy as np
import pytensor.scalar as scalars
from pytensor.graph.basic import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import math
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from conjugacy.algebra import steps
from conjugacy.algebra.expressions import Atom, Expression, Move, Product, Sum, Total, Unknown
from conjugacy.algebra.forms import positions
from conjugacy.algebra.steps import Domain
from conjugacy.graph.binding import Binding
from conjugacy.graph.interpreter import moved_inputs
from conjugacy.graph.latent.elementwise import Parameter
from conjugacy.graph.links import Links
from conjugacy.graph.model import is_scalar_op, unwrap

NOBODY, SEVERAL = -1, -2

_OF_MATRICES = (steps.INVERSE, steps.LOG_DETERMINANT, steps.ROOT)
_KEEPING_SIGN = (
    *(scalars.Add, scalars.Mul, scalars.TrueDiv, scalars.Reciprocal),
    *(scalars.Sqr, scalars.Sqrt, scalars.Pow),
)


def common_owner(owners: Iterable[np.ndarray]) -> np.ndarray:
    """The owners of an elementwise function of arrays that have these owners."""

    def merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(a == NOBODY, b, np.where((b == NOBODY) | (a == b), a, SEVERAL))

    return reduce(merge, owners)


class Owners:
    """Traces the elements of the free variable `name` through graphs and expressions."""

    def __init__(self, data: Binding, name: str) -> None:
        self.data, self.name, self.links = data, name, Links(data.graph)
        self._names = {name, data.graph.value_variables[name].name}
        own = positions(data.shape(name))
        self._own = np.stack([own, -own], -1).astype(float)
        self._reach = cache(self._trace)

    def enters(self, tensor: Variable | Expression) -> bool:
        """Whether any of the tensor's elements may depend on the variable."""
        unknowns = self.links.unknowns(tensor) if isinstance(tensor, Variable) else tensor.unknowns
        return not self._names.isdisjoint(unknowns)

    def __call__(self, tensor: Variable | Expression) -> np.ndarray:
        """The owner of each element, flattened: a position, NOBODY or SEVERAL."""
        least, greatest = (self._reach(tensor) * [1, -1]).reshape(-1, 2).T
        owners = np.where(least == greatest, least, np.where(least == np.inf, NOBODY, SEVERAL))
        return owners.astype(np.int64)

    def _shape(self, tensor: Variable | Expression) -> tuple[int, ...]:
        if isinstance(tensor, Expression):
            return tensor.shape(self.data)
        return self.data.evaluate(tensor, self.data.probe).shape[:-1]

    def _trace(self, tensor: Variable | Expression) -> np.ndarray:
        found: np.ndarray | None = np.full(2, np.inf)
        if self.enters(tensor):
            is_graph = isinstance(tensor, Variable)
            found = self._of_graph(tensor) if is_graph else self._of_expression(tensor)
        if found is None:
            found = np.array([0.0, 1 - self._own.size // 2])
        return np.broadcast_to(found, (*self._shape(tensor), 2))

    def _elementwise(self, parts: Iterable[Variable | Expression]) -> np.ndarray:
        return reduce(np.minimum, map(self._reach, parts))

    def _reduced(self, part: Variable | Expression, axes: Iterable[int] | None) -> np.ndarray:
        reach = self._reach(part)
        rank = reach.ndim - 1
        chosen = range(rank) if axes is None else axes
        return reach.min(tuple(axis % rank for axis in chosen), initial=np.inf)

    def _of_expression(self, expression: Expression) -> np.ndarray | None:
        match expression:
            case Unknown():
                return self._own
            case Atom() if not any(step in _OF_MATRICES for step in expression.chain):
                return self._reach(expression.source)
            case Sum() | Product():
                return self._elementwise(expression.parts)
            case Move():
                return expression.arrange(self.data, *map(self._reach, expression.parts))
            case Total():
                return self._reduced(expression.parts[0], expression.axes)
            case Parameter():
                return self._reach(expression.variable)
        return None

    def _of_graph(self, variable: Variable) -> np.ndarray | None:
        if variable in self.data.graph.inputs:
            return self._own
        if (inner := unwrap(variable)) is not variable:
            return self._reach(variable.owner.inputs[0] if inner.owner else inner)
        node = variable.owner
        if self._always_holds(variable):
            return np.full(2, np.inf)
        if isinstance(node.op, Elemwise | CheckAndRaise):
            return self._elementwise(node.inputs)
        if isinstance(node.op, CAReduce):
            return self._reduced(node.inputs[0], node.op.axis)
        if arrange := self.links.arrangement(node):
            moved = [node.inputs[position] for position in moved_inputs(node) or ()]
            return arrange(self.data, *map(self._reach, moved))
        return None

    def _always_holds(self, test: Variable) -> bool:
        """Whether it is PyMC's test that a scale is positive, of one that cannot be otherwise."""
        if not isinstance(test.owner.op, math.All):
            return False
        inner = test.owner.inputs[0]
        if not is_scalar_op(inner, (scalars.GT, scalars.GE, scalars.LT, scalars.LE)):
            return False
        sides = inner.owner.inputs
        larger, bound = sides if is_scalar_op(inner, (scalars.GT, scalars.GE)) else sides[::-1]
        if self.links.unknowns(bound):
            return False
        return bool((self.data.value(bound) <= 0).all()) and self._is_positive(larger)

    def _is_positive(self, variable: Variable) -> bool:
        variable = unwrap(variable)
        if not self.links.unknowns(variable):
            return bool((self.data.value(variable) > 0).all())
        if (name := self.data.graph.inputs.get(variable)) is not None:
            known = self.links.variables.get(name)
            return known is not None and known.domain <= Domain.POSITIVE
        if is_scalar_op(variable, _KEEPING_SIGN) or isinstance(variable.owner.op, DimShuffle):
            return all(map(self._is_positive, variable.owner.inputs))
        return is_scalar_op(variable, (scalars.Exp, scalars.Softplus, scalars.Sigmoid))
