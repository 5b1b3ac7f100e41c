"""Prove, from the operations alone, how a parameter depends on the unknowns."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor.scalar as scalars
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import math
from pytensor.tensor.basic import AllocDiag
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.special import Softmax

from conjugacy.algebra import expressions, steps
from conjugacy.algebra.expressions import (
    Atom,
    Expression,
    Known,
    MatrixProduct,
    Opaque,
    Total,
    move,
)
from conjugacy.algebra.steps import Domain, Step
from conjugacy.algebra.sums import RunningSum, SparseProduct
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.interpreter import (
    INC_SUBTENSOR,
    inputs_of,
    moved_inputs,
    postorder,
    rearrange,
    scalar_function,
    sparse_side,
)
from conjugacy.graph.model import RAGGED, ModelGraph, unwrap
from conjugacy.graph.sparse_maps import multiplying, scattering
from conjugacy.graph.variables import describe_variable, literal_value

_STEPS: dict[type, Step] = {
    scalars.Abs: steps.ABS,
    scalars.Sign: steps.SIGN,
    scalars.Log: steps.LOG,
    scalars.Exp: steps.EXP,
    scalars.Sigmoid: steps.SIGMOID,
    scalars.Softplus: Step("softplus", lambda x: np.logaddexp(0, x), Domain.POSITIVE),
    scalars.Sqrt: steps.power(0.5),
    scalars.Sqr: steps.power(2.0),
    scalars.Reciprocal: steps.power(-1.0),
}


def operation_name(node: Apply) -> str:
    op = getattr(node.op, "scalar_op" if isinstance(node.op, Elemwise) else "core_op", node.op)
    return type(op).__name__.lower().removesuffix("op")


class Links:
    """Translates the tensors of a model into expressions: call it with one.

    The free variables in `given` count as data. What cannot be expanded becomes one opaque atom.
    """

    def __init__(self, graph: ModelGraph, given: frozenset[str] = frozenset()) -> None:
        self.graph, self.given = graph, given
        self.variables = {n: describe_variable(graph, n) for n in graph.free if n not in given}
        self._found: dict[Variable, Expression] = {}
        self._inline = cache(_inline)

    def unknowns(self, variable: Variable) -> frozenset[str]:
        return self.graph.unknowns(variable) - self.given

    def __call__(self, variable: Variable) -> Expression:
        for each in postorder(variable, self._needs, self._found):
            self._found[each] = self._translate(each)
        return self._found[variable]

    def _needs(self, variable: Variable) -> Sequence[Variable]:
        if variable in self.graph.free_names or not self.unknowns(variable) or not variable.owner:
            return ()
        node = variable.owner
        if isinstance(node.op, Einsum):
            return [self._inline(variable)]
        return [v for v in node.inputs if self.unknowns(v)]

    def _translate(self, variable: Variable) -> Expression:
        if not self.unknowns(variable):
            return Known(lambda data: data.value(variable), literal_value(self.graph, variable))
        if (name := self.graph.free_names.get(variable)) is not None:
            return Atom(expressions.Unknown(name, self.variables[name].domain))
        if (inner := unwrap(variable)) is not variable:
            return self(variable.owner.inputs[0] if inner.owner else inner)
        node = variable.owner
        # Arithmetic on booleans is logic, and a shape that varies has no fixed elements.
        typed = [variable, *inputs_of(variable)]
        plain = getattr(variable.type, "dtype", "bool") != "bool"
        plain &= not any(getattr(v.type, "dtype", "").startswith("complex") for v in typed)
        plain &= RAGGED not in self.unknowns(variable)
        if plain and node and len(node.outputs) == 1 and (proved := self._prove(node)):
            return proved
        unit = node and isinstance(node.op, Softmax)

        def compute(points: Any) -> np.ndarray:
            return points.data.evaluate(variable, points).astype(float, copy=False)

        domain = Domain.UNIT if unit else Domain.REAL
        return Atom(Opaque(compute, self.unknowns(variable), self._label(variable), domain))

    def _label(self, variable: Variable) -> str:
        node = variable.owner
        if node is None:
            return "a random node"
        if moved_inputs(node) is not None:
            return "an index or a switch that depends on an unknown"
        return f"{operation_name(node)}({', '.join(sorted(self.unknowns(variable) - {RAGGED}))})"

    def arrangement(self, node: Apply) -> Callable[..., np.ndarray] | None:
        """How a node rearranges its `moved_inputs`, if data alone decide that."""
        moved = moved_inputs(node)
        if moved is None:
            return None
        steering = [v for position, v in enumerate(node.inputs) if position not in moved]
        second = isinstance(getattr(node.op, "scalar_op", None), scalars.Second)
        if not second and any(map(self.unknowns, steering)):
            return None

        def arrange(data: Binding, *arrays: np.ndarray) -> np.ndarray:
            others = [data.evaluate(v, data.probe) for v in steering]
            try:
                return rearrange(node, [*others[: moved.start], *arrays, *others[moved.start :]])
            except IndexError as error:
                names = [repr(name) for name in sorted(self.unknowns(node.inputs[0]))]
                message = f"An index into {', '.join(names) or 'data'} is invalid: {error}."
                raise InvalidInputError(message) from None

        return arrange

    def _prove(self, node: Apply) -> Expression | None:
        op, inputs = getattr(node.op, "core_op", node.op), node.inputs
        if arrange := self.arrangement(node):
            return move(arrange, [self(inputs[position]) for position in moved_inputs(node) or ()])
        if isinstance(node.op, Elemwise):
            return self._elementwise(node)
        if isinstance(op, math.Dot):
            return MatrixProduct(self(inputs[0]), self(inputs[1]))
        if isinstance(node.op, math.Sum) and inputs[0] not in self.graph.unsized:
            axes = range(inputs[0].type.ndim) if op.axis is None else op.axis
            return Total(self(inputs[0]), tuple(axes)) if axes else self(inputs[0])
        if isinstance(node.op, CumOp) and op.mode == "add":
            return RunningSum(self(inputs[0]), op.axis % inputs[0].type.ndim)
        if isinstance(node.op, INC_SUBTENSOR) and not any(map(self.unknowns, inputs[2:])):
            added = SparseProduct(partial(scattering, node), self(inputs[1]))
            return self(inputs[0]) + expressions.linear(added)
        if (side := sparse_side(node)) is not None and not self.unknowns(inputs[side]):
            return SparseProduct(partial(multiplying, node, side), self(inputs[1 - side]))
        if isinstance(node.op, AllocDiag) and inputs[0].type.ndim == 1 and op.offset == 0:
            vector = self(inputs[0])
            return vector * Known(lambda data: np.eye(vector.shape(data)[0]))
        if isinstance(node.op, Einsum):
            return self(self._inline(node.outputs[0]))
        return None

    def _elementwise(self, node: Apply) -> Expression | None:
        op, parts = node.op.scalar_op, [self(v) for v in node.inputs]
        literals = [
            part.literal if isinstance(part, Known) and all(v.type.broadcastable) else None
            for part, v in zip(parts, node.inputs, strict=True)
        ]
        match op:
            case scalars.Add():
                return expressions.add(parts)
            case scalars.Mul():
                return expressions.multiply(parts)
            case scalars.Neg():
                return -parts[0]
            case scalars.Sub() if literals[0] == 1 and parts[1].domain == Domain.UNIT:
                return parts[1].apply(steps.COMPLEMENT)
            case scalars.Sub():
                return parts[0] - parts[1]
            case scalars.TrueDiv():
                return parts[0] / parts[1]
            case scalars.Pow() if literals[1]:
                return parts[0] ** literals[1]
            case scalars.Cast():
                return parts[0] if node.outputs[0].type.dtype.startswith("float") else None
            case scalars.Switch() if _is_blend(parts):
                mask = parts[0].apply(Step("mask", lambda x: 1.0 * (x != 0), Domain.UNIT))
                return mask * parts[1] + mask.apply(steps.COMPLEMENT) * parts[2]
        if type(op) in _STEPS:
            return parts[0].apply(_STEPS[type(op)])
        floats = node.outputs[0].type.dtype.startswith("float")
        if len(parts) == 1 and floats and (function := scalar_function(op)):
            return parts[0].apply(Step(operation_name(node), lambda x: 1.0 * function(1.0 * x)))
        return None


def _is_blend(parts: Sequence[Expression]) -> bool:
    """Whether a switch's branches are finite everywhere, so that 0 × the unused one is 0."""
    atoms = [atom for part in parts[1:] for monomial in part.monomials for atom in monomial]
    return all(atom.variable is not None and not atom.chain for atom in atoms)


def _inline(variable: Variable) -> Variable:
    node = variable.owner
    outer = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
    output = node.op.inner_outputs[variable.index]
    for inner in postorder(output, inputs_of, outer):
        if inner.owner is None:
            outer[inner] = inner
        else:
            rebuilt = inner.owner.op.make_node(*(outer[v] for v in inner.owner.inputs))
            outer.update(zip(inner.owner.outputs, rebuilt.outputs, strict=True))
    return outer[output]


def is_transpose(variable: Variable) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, DimShuffle) and op.is_matrix_transpose
