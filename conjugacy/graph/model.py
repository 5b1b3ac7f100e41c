"""A PyMC model as plain tensor graphs, and what each of their variables depends on."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as scalars
from pymc.backends.arviz import coords_and_dims_for_inferencedata
from pymc.logprob.utils import replace_rvs_by_values
from pymc.model.core import BaseModel
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Reshape, Shape, Shape_i

from conjugacy.errors import InvalidInputError
from conjugacy.graph.interpreter import IDENTITY, SUBTENSOR, inputs_of, postorder

# A variable's dependencies are the names of free variables, and any of these marks.
DATA = "<data>"  # may differ from one data set to the next
RANDOM = "<random>"  # a random node that is no variable of the model
RAGGED = "<ragged>"  # has a shape that depends on an unknown's value
NOTHING: frozenset[str] = frozenset()
_LIBRARIES = ("pytensor.", "pymc.", "conjugacy.")


def lower(outputs: Sequence[Variable]) -> list[Variable]:
    """The graphs with `pymc.dims` operations turned into ordinary ones."""
    named = "pytensor.xtensor" in sys.modules and any(
        hasattr(variable.type, "dims") for variable in ancestors(outputs)
    )
    if not named:
        return list(outputs)
    tensors = [v.values if hasattr(v.type, "dims") else v for v in outputs]
    return rewrite_graph(tensors, include=("lower_xtensor",), clone=True)


def is_scalar_op(variable: Variable, kind: type | tuple[type, ...]) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, Elemwise) and isinstance(op.scalar_op, kind)


def unwrap(variable: Variable) -> Variable:
    """Look through Deterministics and other operations that change nothing."""
    while variable.owner and (
        isinstance(getattr(variable.owner.op, "core_op", variable.owner.op), IDENTITY)
        or is_scalar_op(variable, scalars.Identity)
    ):
        variable = variable.owner.inputs[0]
    return variable


def is_shape(variable: Variable) -> bool:
    return bool(variable.owner) and isinstance(variable.owner.op, Shape | Shape_i)


def pymc_model(model: Any) -> Any:
    """The model, or that of the enclosing `with` block for None. Anything else is refused."""
    if not isinstance(model := pm.modelcontext(model), BaseModel):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        hint = " A Bambi model goes to cj.sample." * kind.startswith("bambi")
        raise InvalidInputError(f"This function takes a PyMC model, not a {kind}.{hint}")
    return model


class ModelGraph:
    """A PyMC model, read once.

    `free`, `observed`, `deterministics`, `potentials` and `containers` map the model's names to
    their graphs. `marks` holds everything that the model's log density depends on.
    """

    def __init__(self, model: Any = None) -> None:
        self.model = model = pymc_model(model)
        groups = [model.free_RVs, model.observed_RVs, model.deterministics, model.potentials]
        originals = [variable for group in groups for variable in group]
        lowered = iter(lower(originals + [model.rvs_to_values[v] for v in model.observed_RVs]))
        self.free, self.observed, self.deterministics, self.potentials = (
            {variable.name: next(lowered) for variable in group} for group in groups
        )
        self.observations = dict(zip(self.observed, lowered, strict=True))
        self.containers = {variable.name: variable for variable in model.data_vars}
        self.coords, self.dims = coords_and_dims_for_inferencedata(model)
        for dim, labels in self.coords.items():
            if np.ndim(labels) > 1:  # tuples, as from a MultiIndex
                self.coords[dim] = np.fromiter(model.coords[dim], object)
        self.free_names = {rv: name for name, rv in self.free.items()}
        self.observed_names = {rv: name for name, rv in self.observed.items()}
        self.transforms = {v.name: model.rvs_to_transforms.get(v) for v in model.basic_RVs}
        # PyMC's own log densities are graphs of these, which are unconstrained.
        self.value_variables = {rv.name: model.rvs_to_values[rv] for rv in model.free_RVs}
        self.inputs = self.free_names | {v: v.name for v in self.value_variables.values()}
        self._named_dims = any(self.free[rv.name] is not rv for rv in model.free_RVs)
        self._placeholders: dict[str, Variable] = {}
        self.shared: list[Variable] = []
        self.adds_booleans = False
        self.unsized: set[Variable] = set()  # computed by a user's operation of unstated shape
        self._dependencies = {v: frozenset([name]) for v, name in self.inputs.items()}
        for rv, name in self.observed_names.items():
            self._dependencies[rv] = self.dependencies(self.observations[name]) | {DATA}
        self.marks = NOTHING.union(*map(self.parents, [*self.free, *self.observed]))
        self.marks |= NOTHING.union(*map(self.dependencies, self.potentials.values()))
        for variable in [*self.deterministics.values(), *self.containers.values()]:
            self.dependencies(variable)

    @property
    def covariates(self) -> list[str]:
        """The containers that are more than some variable's observed values."""
        model = self.model
        read = set(ancestors(model.basic_RVs + model.deterministics + model.potentials))
        observed = set(model.rvs_to_values.values())
        return [name for name, v in self.containers.items() if v in read or v not in observed]

    def random_variable(self, name: str) -> Variable:
        return self.free[name] if name in self.free else self.observed[name]

    def placeholder(self, name: str) -> Variable:
        """A graph input that stands for a free variable's plain value."""
        if name not in self._placeholders:
            self._placeholders[name] = variable = self.model.named_vars[name].type(name=name)
            self.inputs[variable], self._dependencies[variable] = name, frozenset([name])
        return self._placeholders[name]

    def lower_new(self, outputs: Sequence[Variable]) -> list[Variable]:
        """Make graphs that were built on the model's own variables ready for evaluation."""
        if not self._named_dims:
            return list(outputs)
        values = {rv: self.placeholder(rv.name) for rv in self.model.free_RVs}
        values |= {rv: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs}
        return lower(replace_rvs_by_values(outputs, rvs_to_values=values))

    def forward(self, name: str) -> Variable:
        """A free variable's unconstrained value, as a graph of its plain one."""
        rv, transform = self.model.named_vars[name], self.transforms[name]
        return self.lower_new([transform.forward(rv, *rv.owner.inputs) if transform else rv])[0]

    def parents(self, name: str) -> frozenset[str]:
        """What a variable's density depends on, besides its own value."""
        found: set[str] = set()
        pending, seen = list(self.random_variable(name).owner.inputs), set()
        while pending:
            variable = pending.pop()
            if variable in seen or isinstance(variable.type, RandomType):
                continue
            seen.add(variable)
            marks = self.dependencies(variable)
            found |= marks - {RANDOM}
            if RANDOM in marks and variable.owner:  # a component, such as a mixture's
                pending += variable.owner.inputs
        observed = self.observations.get(name)
        return frozenset(found) | (NOTHING if observed is None else self.dependencies(observed))

    def dependencies(self, variable: Variable) -> frozenset[str]:
        """The free variables whose values, and not merely shapes, matter; and any marks."""
        known = self._dependencies
        for each in postorder(variable, lambda v: v.owner.inputs if v.owner else (), known):
            known[each] = self._depends_on(each)
        return known[variable]

    def unknowns(self, variable: Variable) -> frozenset[str]:
        return self.dependencies(variable) - {DATA}

    def _depends_on(self, variable: Variable) -> frozenset[str]:
        node = variable.owner
        if isinstance(variable.type, RandomType):
            return frozenset([RANDOM])
        if node is None:
            if isinstance(variable, SharedVariable):
                self.shared.append(variable)
            fixed = isinstance(variable, Constant) and variable.name not in self.containers
            return NOTHING if fixed else frozenset([DATA])
        inputs = [self._dependencies[v] for v in node.inputs]
        self.adds_booleans |= _adds_booleans(variable)
        found = NOTHING.union(*inputs)
        if not self.unsized.isdisjoint(node.inputs) or (found - {DATA} and _hides_shape(variable)):
            self.unsized.add(variable)
        if RAGGED in found or (is_shape(variable) and variable in self.unsized):
            return found  # a shape may then depend on any value that led to it
        if is_shape(variable):
            return frozenset([DATA])
        if is_scalar_op(variable, scalars.Second):
            return inputs[1] | ({DATA} if inputs[0] else NOTHING)
        varying = [bool(each - {DATA, RANDOM}) for each in inputs]
        return found | {RAGGED} if _shape_varies(node, varying) else found


def _hides_shape(variable: Variable) -> bool:
    """Whether it comes from a user's own operation, whose shape may depend on anything."""
    op = variable.owner.op
    own = isinstance(op, FromFunctionOp) or not type(op).__module__.startswith(_LIBRARIES)
    return own and None in getattr(variable.type, "shape", ()) and not hasattr(op, "ndim_supp")


def _adds_booleans(variable: Variable) -> bool:
    """Whether it is like (a + b) + 1 for booleans a and b.

    As written a + b is a logical OR, but PyTensor's rewrites may merge the sums and count both.
    """
    if not is_scalar_op(variable, scalars.Add | scalars.Sub) or variable.type.dtype == "bool":
        return False
    for term in variable.owner.inputs:
        while term.owner and isinstance(term.owner.op, DimShuffle):
            term = term.owner.inputs[0]
        if is_scalar_op(term, scalars.Add) and term.type.dtype == "bool":
            return True
    return False


def _shape_varies(node: Apply, varying: Sequence[bool]) -> bool:
    """Whether the values of the inputs marked as `varying` decide the shape of an output."""
    op = node.op
    if not any(varying) or isinstance(op, Elemwise):
        return False
    if isinstance(op, OpFromGraph) and not hasattr(op, "ndim_supp"):
        inner = dict(zip(op.inner_inputs, varying, strict=True))
        for output in op.inner_outputs:
            for each in postorder(output, inputs_of, inner):
                own = [inner[v] for v in inputs_of(each)]
                if each.owner and _shape_varies(each.owner, own):
                    return True
                inner[each] = any(own) and not is_shape(each)
        return False
    if isinstance(op, SUBTENSOR):  # through a mask, or the ends of a slice
        whole = {1 + entry for entry in op.idx_list if isinstance(entry, int)}
        return any(
            varying[position] and (position not in whole or v.type.dtype == "bool")
            for position, v in enumerate(node.inputs[1:], 1)
        )
    if isinstance(op, basic.Alloc | basic.Split | Reshape | extra_ops.Repeat):
        return any(varying[1:])
    if isinstance(op, Scan):
        return varying[0] or op.info.as_while
    if isinstance(op, RandomVariable):
        return varying[1]
    if type(op).__name__ == "IfElse":  # its module differs between versions
        return varying[0] and any(None in v.type.shape for v in node.outputs)
    sized = basic.ARange | basic.AllocEmpty | basic.Eye | basic.Nonzero | extra_ops.Unique
    return isinstance(op, sized)
