"""Evaluate a model's graphs so that the result never rests on our own interpreter alone."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan

from conjugacy.graph import interpreter
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import lower

CONFIRMED_POINTS = 3
CHUNK_VALUES = 4_000_000  # intermediate values held at once
VALUE_COST = 5e-9  # nominal seconds for each of them
CALL_COST = 1e-4  # nominal seconds for one call of a compiled graph
# The rewrites that PyMC applies before it takes a gradient. They keep log(1 - sigmoid(x)) finite.
_STABILISE = ("canonicalize", "stabilize", "local_check_parameter_to_ninf_switch")


class Reference:
    """Graphs of named inputs, whose values are those that PyTensor itself gives.

    Every array, in or out, has the points as its last axis. `by_pytensor` goes a point at a time.
    Calling the object is quicker: it uses the batched interpreter, but only after that has
    reproduced PyTensor's values at a few of the points. Otherwise PyTensor compiles the graphs.
    """

    def __init__(self, inputs: Mapping[str, Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = dict(inputs), list(outputs)
        self.cost = CALL_COST  # of one point; known after the first call
        self._constants: interpreter.Values = {}
        self._interpreted: bool | None = None

    @classmethod
    def of(
        cls, data: Binding, inputs: Mapping[str, Variable], outputs: Sequence[Variable]
    ) -> "Reference":
        """Take graphs as PyMC builds them, and put the binding's data in place of the model's."""
        tensors = {
            name: pt.TensorType(v.type.dtype, v.type.shape)(name) for name, v in inputs.items()
        }
        swaps = {v: v.type.filter_variable(tensors[name]) for name, v in inputs.items()}
        outputs = lower(clone_replace(list(outputs), swaps))
        if data.replaced:
            rows = {v: pt.constant(array[..., 0]) for v, array in data.roots.items()}
            outputs = clone_replace(outputs, rows, rebuild_strict=False)
        return cls(tensors, stabilised(outputs))

    @classmethod
    def of_plain_values(cls, data: Binding, outputs: Sequence[Variable]) -> "Reference":
        """Take graphs of the model's random variables. The inputs are the free ones' values."""
        model = data.graph.model
        free = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
        values = free | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        outputs = replace_rvs_by_values(list(outputs), rvs_to_values=values)
        used = set(ancestors(outputs))
        return cls.of(data, {v.name: v for v in free.values() if v in used}, outputs)

    def _function(self, mode: Mode | None) -> Any:
        inputs = list(self.inputs.values())
        return pytensor.function(inputs, self.outputs, mode=mode, on_unused_input="ignore")

    @cached_property
    def _uncompiled(self) -> Any:
        return self._function(Mode(linker="py", optimizer=None))

    @cached_property
    def _compiled(self) -> Any:
        return self._function(None)

    def _pointwise(self, function: Any, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        results = []
        for point in range(_count(values)):
            arguments = [np.array(values[k][..., point], v.dtype) for k, v in self.inputs.items()]
            try:
                results.append(function(*arguments))
            except (ValueError, IndexError):  # an operation refuses this point
                results.append([np.nan] * len(self.outputs))
        return [np.stack(np.broadcast_arrays(*each), -1) for each in zip(*results, strict=True)]

    def by_pytensor(self, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Evaluate with PyTensor's Python linker, which suits a few points."""
        with np.errstate(all="ignore"):
            return self._pointwise(self._uncompiled, values)

    def _interpret(self, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        count, known = _count(values), dict(self._constants)
        for name, variable in self.inputs.items():
            known[variable] = values[name].astype(_wide(variable), copy=False)
        found = interpreter.run(self.outputs, known)
        if not self._constants and count > 1:
            self._constants = {v: array for v, array in known.items() if array.shape[-1] == 1}
            varying = sum(array.size for array in known.values() if array.shape[-1] > 1)
            self.cost = VALUE_COST * max(varying / count, 100)
        return [np.broadcast_to(array, (*array.shape[:-1], count)) for array in found]

    def _agrees(self, values: Mapping[str, np.ndarray]) -> bool:
        """Whether the interpreter gives PyTensor's values at a few of these points."""
        if any(v.owner and isinstance(v.owner.op, Scan) for v in ancestors(self.outputs)):
            return False  # a loop cannot be batched, and is far quicker compiled
        index = np.linspace(0, _count(values) - 1, CONFIRMED_POINTS).astype(int)
        some = {name: value[..., index] for name, value in values.items()}
        try:
            ours = self._interpret(some)
        except (NotImplementedError, ValueError, IndexError):
            return False
        return all(map(_close, ours, self.by_pytensor(some)))

    def __call__(self, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            if self._interpreted is None:
                self._interpreted = self._agrees(values)
            if not self._interpreted:
                self.cost = max(self.cost, CALL_COST)
                return self._pointwise(self._compiled, values)
            step = max(int(CHUNK_VALUES * VALUE_COST / self.cost), 1)
            pieces = [
                self._interpret({name: v[..., start : start + step] for name, v in values.items()})
                for start in range(0, _count(values), step)
            ]
        return [np.concatenate(each, -1) for each in zip(*pieces, strict=True)]


def stabilised(outputs: Sequence[Variable]) -> list[Variable]:
    return rewrite_graph(list(outputs), include=_STABILISE, clone=True)


def _wide(variable: Variable) -> Any:
    return interpreter.WIDE[np.dtype(variable.type.dtype).kind]


def _count(values: Mapping[str, np.ndarray]) -> int:
    return max((value.shape[-1] for value in values.values()), default=1)


def _close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two results differ by no more than rounding in an ill-conditioned solve might."""
    if ours.shape != theirs.shape:
        return False
    relative = 1e-3 if theirs.dtype == np.float32 else 1e-5
    ours, theirs = ours.astype(float), theirs.astype(float)
    size = np.abs(np.where(np.isfinite(theirs), theirs, 0)).max(-1, keepdims=True)
    return bool(np.isclose(ours, theirs, 0, relative * size + 1e-7, equal_nan=True).all())
