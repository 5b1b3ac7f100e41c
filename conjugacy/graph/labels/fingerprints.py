"""Evaluate a graph on symbols, to tell whether two elements are the same expression.

A fingerprint is an integer modulo 2⁶⁴. Sums and products are taken in that ring, with small whole
numbers standing for themselves, so that a + b is b + a and 1 - (1 - p) is p. Every other operation
scrambles its inputs. Equal prints then mean equal functions of the unknowns, at every value.
"""

import zlib
from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod

import numpy as np
import pytensor.scalar as scalars
from pymc.distributions.multivariate import ZeroSumNormalRV
from pytensor.graph.basic import Variable
from pytensor.tensor import math, special
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random import basic
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.sort import SortOp

from conjugacy.graph import interpreter
from conjugacy.graph.binding import Binding
from conjugacy.graph.labels.structure import arguments_of
from conjugacy.graph.model import RANDOM, is_scalar_op, unwrap
from conjugacy.graph.variables import is_distribution, is_library_class

_RING: dict[type, np.ufunc] = {scalars.Add: np.add, scalars.Mul: np.multiply}
_RING |= {scalars.Sub: np.subtract}


def scramble(*parts: np.ndarray | int) -> np.ndarray:
    """An odd hash of the parts in order, elementwise, by SplitMix64's finaliser."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = state + np.asarray(part, np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state | 1


def _text(text: str) -> int:
    return zlib.crc32(text.encode()) << 32 | zlib.adler32(text.encode())


def symbols(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A different print for each element, with a last axis of one point."""
    return scramble(_text(name), np.arange(prod(shape)).reshape(*shape, 1))


def _constants(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        return scramble(_text(repr(values[0])))
    floats = values.astype(float)
    small = (np.abs(floats) < 256) & (floats == np.round(floats))
    whole = np.where(small, floats, 0).astype(np.int64).view(np.uint64)
    return np.where(small, whole, scramble(floats.view(np.uint64)))


def _in_order(prints: np.ndarray, axes: int) -> np.ndarray:
    """One print for each block of the last `axes` axes, in which position counts."""
    if not axes:
        return prints
    places = symbols("place", prints.shape[-axes - 1 : -1])
    return scramble(prints, places).sum(tuple(range(-axes - 1, -1)))


def _kind(op: object) -> int:
    """Names an operation. What the libraries do not define whole is equal only to itself."""
    inner = getattr(op, "core_op", getattr(op, "scalar_op", op))
    if not is_library_class(inner):
        return id(type(inner))
    settings = [getattr(inner, key) for key in getattr(inner, "__props__", None) or ()]
    return _text(f"{type(inner)} {settings} {type(getattr(inner, 'base_rv_op', None))}")


class Fingerprints:
    """`values` has the prints of the free variables. Arrays have a last axis of one point."""

    def __init__(self, data: Binding, values: Mapping[str, np.ndarray]) -> None:
        self.data = data
        self._found = {data.graph.free[name]: prints for name, prints in values.items()}

    def __call__(self, variable: Variable) -> np.ndarray:
        for each in interpreter.postorder(variable, self._needs, self._found):
            self._found[each] = self._print(each)
        return self._found[variable]

    def _needs(self, variable: Variable) -> Sequence[Variable]:
        if variable.owner is None or not self.data.graph.unknowns(variable):
            return ()
        return variable.owner.inputs[is_scalar_op(variable, scalars.Second) :]

    def _value(self, variable: Variable) -> np.ndarray:
        return self.data.evaluate(variable, self.data.probe)

    def _print(self, variable: Variable) -> np.ndarray:
        graph, node = self.data.graph, variable.owner
        if isinstance(variable.type, RandomType):
            return scramble(0)
        if RANDOM in graph.dependencies(variable):
            return self.whole(variable)
        if not graph.unknowns(variable):
            return _constants(self._value(variable))
        shape = self._value(variable).shape
        if unwrap(variable) is not variable:
            return self(node.inputs[0])
        if is_scalar_op(variable, scalars.Second):
            return np.broadcast_to(self(node.inputs[1]), shape)
        return np.broadcast_to(self._apply(variable, shape[:-1]), shape)

    def _apply(self, variable: Variable, shape: tuple[int, ...]) -> np.ndarray:
        node, op = variable.owner, variable.owner.op
        inputs, kind = [self(v) for v in node.inputs], _kind(op)
        moved = interpreter.moved_inputs(node) or ()
        steering = {i: v for i, v in enumerate(node.inputs) if i not in moved}
        if moved and not any(map(self.data.graph.unknowns, steering.values())):
            mixed = [self._value(steering[i]) if i in steering else x for i, x in enumerate(inputs)]
            return interpreter.rearrange(node, mixed)
        if isinstance(op, Elemwise):
            ring = _RING.get(type(op.scalar_op))
            if ring and variable.type.dtype != "bool":
                return reduce(ring, inputs)
            return scramble(kind, variable.index, *inputs)
        if isinstance(op, CAReduce | special.Softmax | special.LogSoftmax | special.LogSumExp):
            rank = inputs[0].ndim - 1
            axes = tuple(range(rank) if op.axis is None else np.atleast_1d(op.axis) % rank)
            if isinstance(op, math.Sum):
                return inputs[0].sum(axes)
            pooled = scramble(_text(str(type(op))), inputs[0]).sum(axes, keepdims=True)
            return scramble(pooled, inputs[0]) if len(shape) == rank else pooled.squeeze(axes)
        if isinstance(op, SortOp) and len(shape) == 1:
            return scramble(scramble(inputs[0]).sum(0), symbols("sorted", shape))
        if isinstance(getattr(op, "core_op", op), math.Dot):
            return (inputs[0][..., 0] @ inputs[1][..., 0])[..., None]
        cores, own = [x.ndim - 1 for x in inputs], len(shape)
        if isinstance(op, Blockwise):
            cores, own = list(map(len, op.inputs_sig)), len(op.outputs_sig[variable.index])
        if not isinstance(op, Blockwise) and not getattr(op, "__props__", None):
            kind = id(op)
        batch = scramble(kind, variable.index, *map(_in_order, inputs, cores))
        batch = batch.reshape(*batch.shape[:-1], *[1] * (own + 1))
        return scramble(batch, symbols("place", shape[len(shape) - own :]))

    def whole(self, rv: Variable) -> np.ndarray:
        """One print for a random node and all its inputs."""
        inputs = [self(v) for v in rv.owner.inputs]
        return scramble(_kind(rv.owner.op), *(_in_order(x, x.ndim - 1) for x in inputs))

    def laws(self, rv: Variable) -> np.ndarray:
        """A print for the distribution of each element, up to broadcasting."""
        if not is_distribution(rv):  # the probabilities of tokens
            return self(rv)
        if (arguments := arguments_of(rv)) is None:
            return self.whole(rv)
        return scramble(_kind(rv.owner.op), *(_in_order(self(v), core) for v, core in arguments))

    def log_density(self, name: str) -> int:
        """A print for a factor's total. Such prints add."""
        graph = self.data.graph
        if name in graph.potentials:
            return int(self(graph.potentials[name]).sum())
        rv, value = unwrap(graph.random_variable(name)), self(graph.random_variable(name))
        op, arguments = rv.owner.op, arguments_of(rv) if is_distribution(rv) else None
        if type(op) is ZeroSumNormalRV and op.ndim_supp == 1:
            terms = scramble(scramble(value).sum(-2), self.whole(rv))
            terms = scramble(_in_order(terms, terms.ndim - 1))
        elif arguments is None:
            terms = scramble(self.whole(rv), _in_order(value, value.ndim - 1))
        elif type(op) is basic.BetaRV:
            terms = scramble(value, self(arguments[0][0]))
            terms = terms + scramble(1 - value, self(arguments[1][0]))
        elif type(op) is basic.DirichletRV:
            terms = scramble(1, scramble(value, self(arguments[0][0])).sum(-2))
        elif type(op) is basic.UniformRV and self._is_unit(arguments):
            terms = scramble(2, value) + scramble(2, 1 - value)
        elif type(op) is basic.MvNormalRV:
            # A sum over pairs of coordinates, so that they may be listed in any order.
            pairs = scramble(value, self(arguments[0][0]))
            entries = scramble(pairs[..., None, :], pairs[..., None, :, :], self(arguments[1][0]))
            terms = scramble(3, entries.sum((-3, -2)))
        else:
            terms = scramble(self.laws(rv), _in_order(value, op.ndim_supp))
        return int(terms.sum())

    def _is_unit(self, bounds: Sequence[tuple[Variable, int]]) -> bool:
        return all((self(v) == end).all() for end, (v, _) in enumerate(bounds))
