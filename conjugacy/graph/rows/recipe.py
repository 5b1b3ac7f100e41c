"""Write a likelihood as text, so that saved statistics can be matched to a model.

The text is the same whatever the priors, the number of rows and the version of PyTensor.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pytensor.scalar as scalars
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import basic, math
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape

from conjugacy.graph.binding import Binding
from conjugacy.graph.interpreter import SUBTENSOR, postorder
from conjugacy.graph.links import operation_name
from conjugacy.graph.model import is_scalar_op, is_shape, unwrap
from conjugacy.graph.rows.axes import passes_through
from conjugacy.graph.rows.proof import Lengths, RowProof, parameters
from conjugacy.model.factors import Factor

LONGEST = 2_000  # characters of one term, past which a digest stands for it
_WORDS: dict[type, str] = {
    scalars.Add: "add",
    scalars.Sub: "subtract",
    scalars.Mul: "multiply",
    scalars.TrueDiv: "divide",
    scalars.Neg: "negate",
    scalars.Pow: "power",
    scalars.Second: "broadcast",
    scalars.Switch: "where",
    math.Dot: "dot",
    basic.Alloc: "fill",
    basic.Join: "join",
    basic.MakeVector: "vector",
    Reshape: "reshape",
}
_SETTINGS = ("axis", "mode", "lower", "offset", "axis1", "axis2", "subscripts", "b_ndim")


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def _constant(value: np.ndarray) -> str:
    """To 46 bits, since the last of a computed constant differ from one machine to the next."""
    if value.dtype.kind not in "biuf":
        return repr(value.tolist())
    mantissa, exponent = np.frexp(value.astype(float))
    rounded = np.ldexp(np.round(mantissa * 2.0**46), exponent - 46) + 0.0
    if value.size == 1:
        return f"{rounded.item():.14g}"
    return f"array{list(value.shape)}#{digest(rounded.astype('<f8').tobytes())[:24]}"


class _Writer:
    def __init__(self, proof: RowProof, data: Binding) -> None:
        self.proof, self.data, self.graph = proof, data, data.graph
        self._texts: dict[Variable, str] = {}

    def __call__(self, variable: Variable) -> str:
        for each in postorder(variable, self._needs, self._texts):
            text = self._write(each)
            self._texts[each] = text if len(text) <= LONGEST else f"#{digest(text)[:24]}"
        return self._texts[variable]

    def _is_constant(self, variable: Variable) -> bool:
        return self.proof.state(variable) is None and not self.graph.unknowns(variable)

    def _needs(self, variable: Variable) -> Sequence[Variable]:
        if variable in self.graph.observed_names:
            return [self.graph.observations[self.graph.observed_names[variable]]]
        if not variable.owner or variable in self.graph.free_names or self._is_constant(variable):
            return ()
        return () if is_shape(variable) else variable.owner.inputs

    def _write(self, variable: Variable) -> str:
        if variable in self.proof.names:
            return f"column({self.proof.names[variable]!r})"
        if (name := self.graph.free_names.get(variable)) is not None:
            return f"unknown({name!r}, {list(self.data.shape(name))})"
        if self._is_constant(variable):
            return _constant(self.data.value(variable))
        if isinstance(state := self.proof.state(variable), Lengths):
            lengths = np.where(state.counts, "rows", self.data.value(variable).astype(str))
            return " ".join(lengths.flat)
        parts = [self._texts[v] for v in self._needs(variable)]
        if variable in self.graph.observed_names or _changes_nothing(variable):
            return parts[0]
        if is_shape(variable):
            return (
                f"shape({self.proof.columns_in(variable)}, {getattr(variable.owner.op, 'i', '')})"
            )
        output = f".{variable.index}" if len(variable.owner.outputs) > 1 else ""
        return f"{_word(variable.owner)}{output}({', '.join(parts)})"


def _changes_nothing(variable: Variable) -> bool:
    """Including casts that lose nothing, and the new leading axes of broadcasting."""
    node = variable.owner
    if is_scalar_op(variable, scalars.Cast):
        source, target = (np.dtype(v.type.dtype).kind for v in (node.inputs[0], variable))
        return target in ("f", source) or source == "b"
    if isinstance(node.op, DimShuffle):
        rank = node.inputs[0].type.ndim
        return list(node.op.new_order) == ["x"] * (variable.type.ndim - rank) + [*range(rank)]
    return passes_through(node) or unwrap(variable) is not variable


def _word(node: Apply) -> str:
    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, DimShuffle):
        return f"axes[{' '.join(map(str, op.new_order))}]"
    if isinstance(op, SUBTENSOR):
        entries = [
            entry if isinstance(entry, int) else f"{entry.start}:{entry.stop}:{entry.step}"
            for entry in op.idx_list
        ]
        return f"take[{' '.join(map(str, entries)).replace('None', '')}]"
    kind = type(op) if type(op) in _WORDS else type(getattr(op, "scalar_op", None))
    word = _WORDS[kind] if kind in _WORDS and not hasattr(op, "acc_dtype") else operation_name(node)
    keys = dict.fromkeys([*_SETTINGS, *(() if kind in _WORDS else getattr(op, "__props__", ()))])
    skipped = ("scalar_op", "inplace_pattern", "dtype", "acc_dtype", "upcast_discrete_output")
    settings = [f"{k}={getattr(op, k)}" for k in keys if k not in skipped and hasattr(op, k)]
    if isinstance(op, OpFromGraph) and not settings:
        settings = [operation_name(inner) for inner in op.fgraph.toposort()]
    return f"{word}[{' '.join(settings)}]" if settings else word


def write_likelihood(proof: RowProof, data: Binding, factor: Factor) -> str:
    """Such as column('y') ~ Poisson(multiply(unknown('rate', []), column('hours')))."""
    write, rv = _Writer(proof, data), unwrap(data.graph.observed[factor.name])
    observation = data.graph.observations[factor.name]
    while is_scalar_op(observation, scalars.Cast):  # its type is the distribution's
        observation = observation.owner.inputs[0]
    family = factor.distribution
    if family == "Censored":
        family += f" {operation_name(rv.owner.inputs[0].owner).removesuffix('rv')}"
    arguments = ", ".join(write(variable) for variable, _ in parameters(rv))
    return f"{write(observation)} ~ {family}({arguments})"
