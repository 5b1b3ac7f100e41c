"""Prove from the operations that a likelihood is a sum over rows, each read on its own.

Then any split of the rows into chunks gives the same total.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as scalars
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.timeseries import RandomWalkRV
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import basic
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import Subtensor

from conjugacy.algebra.expressions import Points
from conjugacy.graph.binding import Binding, array_under
from conjugacy.graph.interpreter import SUBTENSOR, postorder, run
from conjugacy.graph.links import operation_name
from conjugacy.graph.model import NOTHING, ModelGraph, is_scalar_op, is_shape, unwrap
from conjugacy.graph.registry import STRUCTURED, record_of
from conjugacy.graph.rows.axes import carried_axes, is_repeated, passes_through
from conjugacy.graph.variables import is_distribution
from conjugacy.model.factors import Factor, Space

PLAIN_ARRAY = (
    "a plain array with a value for each of the model's own rows cannot follow new rows. "
    "Put it in a pm.Data container, and give it as a column"
)


def observed_leaf(graph: ModelGraph, name: str) -> Variable | None:
    """The container or the plain array that a variable observes, if it is nothing more."""
    leaf = array_under(graph.observations[name])
    return None if leaf.owner else leaf


def named_leaves(graph: ModelGraph) -> dict[str, Variable]:
    """What data can replace: containers, and plain observed arrays under their variables' names."""
    leaves = dict(graph.containers)
    for name in graph.observed:
        if (leaf := observed_leaf(graph, name)) is not None and leaf not in leaves.values():
            leaves[name] = leaf
    return leaves


def parameters(rv: Variable) -> list[tuple[Variable, int]]:
    """A distribution's parameters, each with the number of its axes that are not batch axes."""
    node = rv.owner
    if isinstance(node.op, CensoredRV):
        return [*parameters(node.inputs[0]), *((bound, 0) for bound in node.inputs[1:])]
    if isinstance(node.op, _HurdleRV) and (record := record_of(rv)):
        return [(variable, 0) for variable in record[1]]
    if getattr(node.op, "extended_signature", "") is None:  # it does not say which they are
        return [(variable, 0) for variable in node.inputs]
    values = node.op.dist_params(node)
    cores = getattr(node.op, "ndims_params", None) or [0] * len(values)
    return list(zip(values, cores, strict=False))


def batch_rank(rv: Variable) -> int:
    """How many axes number a distribution's independent draws. The first is that of rows."""
    return rv.type.ndim - (getattr(rv.owner.op, "ndim_supp", None) or 0)


def _arguments(graph: ModelGraph, name: str) -> Iterator[tuple[Variable, bool]]:
    """A likelihood's value and parameters, and whether the first axis of each is that of rows."""
    rv = unwrap(graph.observed[name])
    yield graph.observations[name], graph.observations[name].type.ndim == rv.type.ndim
    if is_distribution(rv):
        for variable, core in parameters(rv):
            yield variable, getattr(variable.type, "ndim", -1) - core == batch_rank(rv)


def _reads(graph: ModelGraph, variable: Variable) -> list[Variable]:
    """A variable's inputs in the log density, where random variables stand for their values."""
    if variable in graph.observed_names:
        return [graph.observations[graph.observed_names[variable]]]
    return [] if variable in graph.free_names or not variable.owner else variable.owner.inputs


def leaves_under(graph: ModelGraph, variables: Collection[Variable]) -> list[Variable]:
    seen: dict[Variable, None] = {}
    for variable in variables:
        for each in postorder(variable, lambda v: _reads(graph, v), seen):
            seen[each] = None
    return [each for each in seen if not _reads(graph, each)]


def row_columns(graph: ModelGraph, name: str) -> dict[str, int | None]:
    """The named leaves that have an element for each row of a likelihood, with their row axes.

    A likelihood of one observation has no such axis: its columns are the data that no prior reads.
    """
    names = {leaf: key for key, leaf in named_leaves(graph).items()}
    arguments = list(_arguments(graph, name))
    if batch_rank(unwrap(graph.observed[name])) < 1:
        in_priors = set(ancestors(graph.free.values(), blockers=graph.observed.values()))
        leaves = leaves_under(graph, [variable for variable, _ in arguments])
        return {names[leaf]: None for leaf in leaves if leaf in names and leaf not in in_priors}
    found: dict[str, int | None] = {}
    pending, seen = [(variable, 0) for variable, by_row in reversed(arguments) if by_row], set()
    while pending:
        variable, axis = task = pending.pop()
        if task in seen:
            continue
        seen.add(task)
        inputs = _reads(graph, variable)
        if variable in names:
            if names[variable] in graph.observed or not is_repeated(variable, axis):
                found.setdefault(names[variable], axis)
        elif variable in graph.observed_names:
            pending.append((inputs[0], axis))
        elif inputs and (axes := carried_axes(variable.owner, axis)):
            pending += [(v, a) for v, a in zip(inputs, axes, strict=True) if a is not None][::-1]
    return found


@dataclass(frozen=True)
class ByRow:
    """Slice i along `axis` is a function of row i alone, and the other axes have fixed lengths."""

    axis: int


@dataclass(frozen=True)
class Lengths:
    """Part of a shape. `counts` marks the elements that are the number of rows."""

    counts: np.ndarray


# None is the same whatever the rows are; a text says why nothing is proved.
type State = ByRow | Lengths | str | None


class RowProof:
    """How each variable of a model depends on the rows of some named leaves.

    With `same_groups` the new rows match the model's own one for one, as a second day's counts of
    the same variants do, so an unknown may have an element for each.
    """

    def __init__(
        self, graph: ModelGraph, columns: Mapping[str, int | None], same_groups: bool = False
    ) -> None:
        leaves, self.same_groups = named_leaves(graph), same_groups
        self.graph, self.names = graph, {leaves[name]: name for name in columns}
        self._states: dict[Variable, State] = {}
        for name, axis in columns.items():
            self._states[leaves[name]] = "it is new data" if axis is None else ByRow(axis)
            dims = graph.dims.get(name, ())
            if axis is not None and axis < len(dims) and not same_groups:
                holder = graph.model.dim_lengths.get(dims[axis])
                if isinstance(holder, SharedVariable):
                    self._states[holder] = Lengths(np.array(True))

    def state(self, variable: Variable) -> State:
        for each in postorder(variable, lambda v: _reads(self.graph, v), self._states):
            self._states[each] = self._derive(each)
        return self._states[variable]

    def columns_in(self, *variables: Variable) -> list[str]:
        return [self.names[v] for v in leaves_under(self.graph, variables) if v in self.names]

    def _quoted(self, *variables: Variable) -> str:
        return ", ".join(map(repr, self.columns_in(*variables))) or "the data"

    def _derive(self, variable: Variable) -> State:
        states = [self._states[v] for v in _reads(self.graph, variable)]
        if all(state is None for state in states):
            return None
        node = variable.owner
        if variable in self.graph.observed_names or passes_through(node):
            return states[0]
        if reasons := [state for state in states if isinstance(state, str)]:
            return reasons[0]
        if is_shape(variable) and isinstance(first := states[0], ByRow):
            counts = np.arange(node.inputs[0].type.ndim) == first.axis
            return _lengths(counts[getattr(node.op, "i", ...)])
        if any(isinstance(state, Lengths) for state in states):
            return self._with_lengths(node, states)
        for axis in range(getattr(variable.type, "ndim", 0) if len(node.outputs) == 1 else 0):
            if (state := self._along(node, axis, states)) is not None:
                return state
        what = "a slice, lag or lookup" if isinstance(node.op, SUBTENSOR) else operation_name(node)
        return (
            f"{what} reads across the rows of {self._quoted(variable)}, so each chunk would give "
            "another value. Compute it beforehand, as a constant or as a column"
        )

    def _along(self, node: Apply, axis: int, states: list[State]) -> State:
        """The output's state if its rows lie along `axis`; None if they do not."""
        if (axes := carried_axes(node, axis)) is None:
            return None
        inputs = list(zip(node.inputs, states, axes, strict=True))
        if any(isinstance(state, ByRow) and state.axis != own for _, state, own in inputs):
            return None
        for variable, state, own in inputs:
            fixed = state is None and own is not None and not is_repeated(variable, own)
            if fixed and (reason := self._fixed_length(variable)):
                return reason
        return ByRow(axis)

    def _with_lengths(self, node: Apply, states: list[State]) -> State:
        op, first = node.op, states[0]
        marks = [s.counts if isinstance(s, Lengths) else np.array(False) for s in states]
        if isinstance(op, basic.MakeVector):
            return Lengths(np.array(marks))
        if is_scalar_op(node.outputs[0], scalars.Cast) and op.scalar_op.o_type.dtype == "int64":
            return first
        if isinstance(op, Subtensor) and isinstance(first, Lengths):
            indices = node.inputs[1:]
            if all(self.graph.dependencies(index) == NOTHING for index in indices):
                [picked] = run(node.outputs, {node.inputs[0]: first.counts[..., None]})
                return _lengths(picked[..., 0].astype(bool))
        if isinstance(op, basic.Alloc | Reshape) and not isinstance(first, Lengths):
            [counted] = np.nonzero(np.ravel(marks[1:]))
            if len(counted) == 1 and (state := self._along(node, int(counted[0]), states)):
                return state
        return (
            f"{operation_name(node)} uses the number of rows, which each chunk would give "
            "differently. Make it a constant, or the row's position a column"
        )

    def _fixed_length(self, variable: Variable) -> str | None:
        """Why something of a fixed length cannot stand beside rows."""
        pending, only_unknowns = [variable], self.same_groups
        while pending:
            each = pending.pop()
            if each in self.graph.free_names:
                if not self.same_groups:
                    return _row_level(self.graph.free_names[each])
                continue
            wide = [
                v for v in _reads(self.graph, each) if not all(getattr(v.type, "broadcastable", ()))
            ]
            if each.owner and isinstance(each.owner.op, SUBTENSOR):
                wide = [v for v in wide if v is not each.owner.inputs[0]] or wide
            only_unknowns &= bool(wide)
            pending += wide
        return None if only_unknowns else PLAIN_ARRAY

    def misaligned(self, name: str) -> str | None:
        """Why row i of a likelihood is not proved to read row i of its columns alone."""
        rv = unwrap(self.graph.observed[name])
        if isinstance(rv.owner.op, RandomWalkRV):
            return "each value of a random walk depends on the last, a lag across rows"
        if type(rv.owner.op) in STRUCTURED:
            return "each value of a series or a map depends on its neighbours, across rows"
        if batch_rank(rv) < 1:
            return None
        for variable, by_row in _arguments(self.graph, name):
            state = self.state(variable)
            if isinstance(state, str):
                return state
            fixed = state is None and by_row and not is_repeated(variable, 0)
            if fixed and (reason := self._fixed_length(variable)):
                return reason
            if state is not None and not (by_row and isinstance(state, ByRow) and state.axis == 0):
                return f"the rows of {self._quoted(variable)} are not the rows of {name!r}"
        return None

    def outside(self, likelihoods: Collection[str]) -> str | None:
        """Why the rest of the model would change with these likelihoods' rows, if it would."""
        graph = self.graph
        for name, rv in graph.free.items():
            states = [self.state(v) for v in unwrap(rv).owner.inputs]
            if any(isinstance(state, ByRow | Lengths) for state in states):
                return _row_level(name)
            if any(states):
                return (
                    f"the prior of {name!r} depends on the rows of {self._quoted(*rv.owner.inputs)}"
                )
        others = {name: [potential] for name, potential in graph.potentials.items()}
        for name in graph.observed.keys() - set(likelihoods):
            others[name] = [variable for variable, _ in _arguments(graph, name)]
        for name, variables in others.items():
            if any(self.state(variable) is not None for variable in variables):
                return f"{name!r} reads {self._quoted(*variables)} too, and has no fixed statistics"
        return None

    def inside(self, factor: Factor, data: Binding, supports: Mapping[str, Space]) -> str | None:
        """Why a likelihood has no statistics that add over chunks and keep one size."""
        name = factor.name
        if factor.pieces is None:
            return factor.obstacle
        if reason := self.misaligned(name):
            return reason
        if discrete := [n for n in sorted(factor.unknowns) if supports[n] == Space.DISCRETE]:
            return f"its rows are needed again for each value of the discrete {discrete[0]!r}"
        without_rows = _WithoutRows(self, data)
        for atom in factor.atoms:
            try:
                with np.errstate(all="ignore"):
                    without_rows.probe(atom)
            except _ReadsRowsError:
                unknowns = ", ".join(sorted(atom.unknowns))
                return (
                    f"its {factor.distribution} likelihood has the term {atom.label}, which is "
                    f"another function of {unknowns} in each row (as in a logistic or log-linear "
                    "regression), so no fixed statistics stand for the rows"
                )
        return None


def _lengths(counts: np.ndarray) -> State:
    return Lengths(np.asarray(counts)) if counts.any() else None


def _row_level(name: str) -> str:
    return (
        f"{name!r} has an element for each row, so new rows would bring new unknowns. If the rows "
        f"belong to fixed groups, write {name}[group] with a container of group indices"
    )


class _ReadsRowsError(Exception):
    pass


class _WithoutRows(Binding):
    """Evaluates only what is proved to be the same for any rows."""

    def __init__(self, proof: RowProof, base: Binding) -> None:
        super().__init__(base.graph, base=base)
        self._proof = proof
        self.probe = Points(self, base.probe.values)
        self._base = base

    def observation(self, name: str) -> np.ndarray:
        self._require_fixed(self.graph.observations[name])
        return self._base.observation(name)

    def evaluate(self, variable: Variable, points: Points) -> np.ndarray:
        self._require_fixed(variable)
        return self._base.evaluate(variable, self._base.probe)

    def _require_fixed(self, variable: Variable) -> None:
        if self._proof.state(variable) is not None:
            raise _ReadsRowsError


def leaf_shape(data: Binding, leaf: Variable) -> tuple[int, ...]:
    """The shape of a leaf in a snapshot."""
    held = isinstance(leaf, Constant) and leaf not in data.roots
    return np.shape(leaf.data) if held else data.roots[leaf].shape[:-1]
