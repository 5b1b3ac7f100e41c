"""A model's graphs together with one data set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.scalar as scalars
from pymc.distributions.distribution import support_point
from pymc.pytensorf import resolve_shapes
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from conjugacy.algebra.expressions import Points
from conjugacy.errors import InvalidInputError
from conjugacy.graph import interpreter
from conjugacy.graph.drawing import draw
from conjugacy.graph.interpreter import Values, at_point, postorder, widen
from conjugacy.graph.model import RAGGED, RANDOM, ModelGraph, is_scalar_op, is_shape, unwrap
from conjugacy.graph.variables import (
    describe_variable,
    is_component,
    is_distribution,
    is_library_class,
    size_of,
)
from conjugacy.model.factors import Space


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Convert data to an array of float64 or int64."""
    try:
        array = np.asarray(np.ma.filled(values, np.nan) if np.ma.is_masked(values) else values)
        return array.astype(np.int64 if array.dtype.kind in "biu" else float, copy=False)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"The data for {name!r} are not all numbers: {error}") from None


def data_source(variable: Variable) -> Variable:
    """An observation before the cast to its variable's type, which hides fractional counts."""
    while is_scalar_op(variable := unwrap(variable), scalars.Cast):
        variable = variable.owner.inputs[0]
    return variable


def array_under(variable: Variable) -> Variable:
    """What a variable is under any casts and new axes."""
    while (variable := data_source(variable)).owner and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return variable


def _held(value: Any) -> np.ndarray:
    """PyMC stores integers in 32 bits. Widening copies them, so it waits until they are used."""
    narrow = type(value) is np.ndarray and value.dtype == np.int32
    return value[..., None] if narrow else widen(value)


class Binding:
    """A snapshot of the model's data.

    `data` replaces `pm.Data` containers or plain observed arrays, by name. `given` fixes the values
    of free variables, which then count as data.
    """

    def __init__(
        self,
        graph: ModelGraph,
        data: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
        *,
        base: "Binding | None" = None,
    ) -> None:
        self.graph = graph
        self.replaced: dict[str, np.ndarray] = dict(base.replaced) if base else {}
        self.roots: Values = dict(base.roots) if base else {}
        if base is None:
            self.roots = {v: _held(v.get_value(borrow=True)) for v in graph.shared}
        for name, values in (data or {}).items():
            self._replace(name, as_numbers(name, values))
        self.given = {name: widen(np.asarray(value)) for name, value in (given or {}).items()}
        self._fixed = frozenset(self.given)
        self.forget()

    def forget(self) -> None:
        """Let go of what was computed from the data. It is computed again if it is needed."""
        self.constants: Values = {}
        self._requests: Counter[Variable] = Counter()
        self._tapes: dict[Variable, list[tuple[Variable, Any]] | None] = {}
        self._needs: dict[Variable, Sequence[Variable]] = {}
        self._values: Values = {v: a for v, a in self.roots.items() if a.dtype != np.int32}
        for name in ("probe", "_centre"):
            vars(self).pop(name, None)

    def derive(
        self, data: Mapping[str, Any] | None = None, given: Mapping[str, Any] | None = None
    ) -> "Binding":
        """A copy of this snapshot, with more of its data replaced or more variables fixed."""
        return Binding(self.graph, data, given, base=self)

    def _replace(self, name: str, array: np.ndarray) -> None:
        graph = self.graph
        target = graph.containers.get(name)
        if target is None and name in graph.observed:
            target = array_under(graph.observations[name])
            target = None if target.owner else target
        if target is None:
            names = ", ".join(map(repr, dict.fromkeys([*graph.containers, *graph.observed])))
            raise InvalidInputError(
                f"{name!r} is neither a pm.Data container nor an observed variable with an array "
                f"of its own. The model has: {names or 'none'}."
            )
        if array.ndim != target.type.ndim:
            raise InvalidInputError(
                f"{name!r} has {target.type.ndim} dimensions in the model, but the new data have "
                f"shape {array.shape}."
            )
        key = target.name if target.name in graph.containers else name
        self.roots[target], self.replaced[key] = array[..., None], array
        dims = graph.model.named_vars_to_dims.get(key) or ()
        for dim, length in zip(dims, array.shape, strict=False):
            if isinstance(holder := graph.model.dim_lengths.get(dim), SharedVariable):
                self.roots[holder] = widen(length)

    def value(self, variable: Variable) -> np.ndarray:
        """The value of a variable that depends on no unknown."""
        return self.evaluate(variable, self.probe)[..., 0]

    def observation(self, name: str) -> np.ndarray:
        """An observed variable's data, repeated where its declared shape repeats them in PyMC."""
        variable, rv = self.graph.observations[name], self.graph.observed[name]
        values = self.value(data_source(variable))
        if values.ndim != rv.type.ndim or name in self.replaced:
            return values
        pairs = zip(variable.type.broadcastable, rv.type.broadcastable, strict=True)
        repeated = [own and not wanted for own, wanted in pairs]
        if not any(repeated) or not is_distribution(rv):
            return values
        return np.broadcast_to(values, np.where(repeated, self.declared_shape(rv), values.shape))

    def stored(self, name: str) -> np.ndarray:
        """`observation`, left in 32 bits if it is stored so: for counting, not for arithmetic."""
        source = data_source(self.graph.observations[name])
        if source in self.roots and not any(source.type.broadcastable):
            return self.roots[source][..., 0]
        return self.observation(name)

    def evaluate(self, variable: Variable, points: Points) -> np.ndarray:
        """Any variable at the points, which are its last axis. It is NaN where it cannot be had."""
        if (found := points.memo.get(variable)) is not None:
            return found
        unknowns = self.graph.unknowns(variable) - self._fixed
        if RAGGED in unknowns and _is_batch(points):
            return self._evaluate_each(variable, points)
        try:
            return self._evaluate(variable, points)
        except Exception as error:  # at every one of these points, or as their shapes differ
            fatal = isinstance(error, NotImplementedError | MemoryError)
            if fatal or not unknowns or points is self._centre:
                raise
            if _is_batch(points):
                return self._evaluate_each(variable, points)
            other = self._centre if points is self.probe else self.probe
            return np.full(self.evaluate(variable, other).shape, np.nan)

    def _evaluate_each(self, variable: Variable, points: Points) -> np.ndarray:
        """Points cannot share an array where shapes depend on their values, so each goes alone."""
        names = self.graph.unknowns(variable) - self._fixed - {RAGGED, RANDOM}
        values = {name: points.values[name] for name in names}
        results = [
            self.evaluate(variable, Points(self, {n: at_point(v, i) for n, v in values.items()}))
            for i in range(max((v.shape[-1] for v in values.values()), default=1))
        ]
        if any(result.shape != self.evaluate(variable, self.probe).shape for result in results):
            raise InvalidInputError(
                f"The shape of {variable.name or variable!r} changes with the values of "
                f"{', '.join(sorted(names))}, so its draws make no array. Leave it out with "
                "var_names=[...]."
            )
        return np.concatenate(results, axis=-1)

    def _needed_inputs(self, variable: Variable) -> Sequence[Variable]:
        """The inputs whose values, and not merely shapes, a variable is computed from."""
        graph = self.graph
        if variable in graph.inputs or variable in graph.observed_names:
            return ()
        shape = is_shape(variable)
        if RAGGED in graph.dependencies(variable) or (shape and variable in graph.unsized):
            return interpreter.inputs_of(variable)
        if is_scalar_op(variable, scalars.Second):
            return variable.owner.inputs[1:]
        return () if shape else interpreter.inputs_of(variable)

    def _evaluate(self, variable: Variable, points: Points) -> np.ndarray:
        """The third time that a variable is asked for, its steps are listed, and then replayed."""
        self._requests[variable] += 1
        if self._requests[variable] < 3 or variable in self._values:
            return self._walk(variable, points)
        if variable not in self._tapes:
            self._walk(variable, points)
            self._tapes[variable] = self._tape(variable)
        if (tape := self._tapes[variable]) is None:
            return self._walk(variable, points)
        fixed, varying = self._values, points.memo
        with np.errstate(all="ignore"):
            for each, step in tape:
                if each in varying:
                    continue
                if step is None:
                    varying[each] = points.values[self.graph.inputs[each]]
                else:
                    node = each.owner
                    found = step([fixed[v] if v in fixed else varying[v] for v in node.inputs])
                    varying.update(zip(node.outputs, found, strict=True))
        return varying[variable]

    def _tape(self, variable: Variable) -> list[tuple[Variable, Any]] | None:
        """The steps that vary with the point, or None if one needs only an input's shape."""
        tape: dict[Variable, Any] = {}
        for each in postorder(variable, self._needed_inputs, _Either(self._values, tape)):
            if each in self.graph.inputs:
                tape[each] = None
            elif each.owner and len(self._needed_inputs(each)) == len(each.owner.inputs):
                tape[each] = interpreter.prepare(each.owner)
            else:
                return None
        return list(tape.items())

    def _walk(self, variable: Variable, points: Points) -> np.ndarray:
        graph, fixed, varying, known = self.graph, self._values, points.memo, self._needs

        def needs(each: Variable) -> Sequence[Variable]:
            if (found := known.get(each)) is None:  # a sampler asks again at every step
                found = known[each] = self._needed_inputs(each)
            return found

        with np.errstate(all="ignore"):
            for each in postorder(variable, needs, _Either(fixed, varying)):
                store = varying if graph.unknowns(each) - self._fixed else fixed
                if each in graph.inputs:
                    name = graph.inputs[each]
                    store[each] = self.given[name] if name in self.given else points.values[name]
                elif each in graph.observed_names:
                    store[each] = self.observation(graph.observed_names[each])[..., None]
                elif each in self.roots:
                    store[each] = widen(self.roots[each][..., 0])
                elif each.owner is None:
                    [store[each]] = interpreter.run([each], {})
                else:
                    node, wanted = each.owner, needs(each)
                    inputs = [
                        (fixed[v] if v in fixed else varying[v]) if v in wanted else self._like(v)
                        for v in node.inputs
                    ]
                    store.update(zip(node.outputs, interpreter.apply(node, inputs), strict=True))
        return fixed[variable] if variable in fixed else varying[variable]

    def draw_forward(
        self, name: str, points: Points, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw a `drawable` free variable given its parents at `count` points: (*shape, count)."""

        def value(variable: Variable) -> np.ndarray:
            if not is_component(self.graph, variable):
                return self.evaluate(variable, points)
            return draw(variable, list(map(value, variable.owner.inputs)), rng, count)

        rv = unwrap(self.graph.free[name])
        try:
            drawn = draw(rv, list(map(value, rv.owner.inputs)), rng, count)
            return np.broadcast_to(drawn, (*drawn.shape[:-1], count))
        except ValueError as error:
            raise InvalidInputError(f"The parameters of {name!r} are invalid: {error}") from None

    def _like(self, variable: Variable) -> np.ndarray:
        """An array of the variable's shape, whose values mean nothing."""
        if RANDOM not in self.graph.dependencies(variable) or variable.owner is None:
            return self.evaluate(variable, self.probe)
        if is_distribution(variable):
            return np.zeros((*self.declared_shape(variable), 1))
        node = variable.owner
        return interpreter.apply(node, [self._like(v) for v in node.inputs])[variable.index]

    def declared_shape(self, rv: Variable) -> tuple[int, ...]:
        """The shape of a distribution's draws."""
        if None not in rv.type.shape:
            return rv.type.shape
        op = rv.owner.op
        size = size_of(rv.owner) if getattr(op, "ndim_supp", None) == 0 else None
        if size is not None and getattr(size.type, "shape", None) == (rv.type.ndim,):
            return tuple(int(length) for length in self.value(size))
        if not is_library_class(op):  # another package's support point may be slow, or missing
            [lengths] = resolve_shapes([rv.shape])
            if RANDOM not in self.graph.dependencies(lengths) and rv not in ancestors([lengths]):
                return tuple(int(length) for length in self.value(lengths))
        point = support_point(rv)
        if rv not in ancestors([point]):
            return self._like(point).shape[:-1]
        inputs = [self._like(variable) for variable in rv.owner.inputs]
        return interpreter.apply(rv.owner, inputs, (np.random.default_rng(0), 1))[rv.index].shape[
            :-1
        ]

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a free variable."""
        return self.probe.values[name].shape[:-1]

    @cached_property
    def probe(self) -> Points:
        """One arbitrary point inside the support, from which shapes are read."""
        return Points(self, _ProbeValues(self))

    @cached_property
    def _centre(self) -> Points:
        """PyMC's initial point, which is slower to find than `probe`, and where it must work."""
        return Points(self, _InitialValues(self))


def _is_batch(points: Points) -> bool:
    return any(value.shape[-1] > 1 for value in points.values.values())


class _Either:
    def __init__(self, first: Values, second: Values) -> None:
        self.first, self.second = first, second

    def __contains__(self, key: object) -> bool:
        return key in self.first or key in self.second


class _ProbeValues(dict[str, np.ndarray]):
    """An arbitrary point inside each variable's support, made when first asked for."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding

    def __missing__(self, name: str) -> np.ndarray:
        binding, graph = self.binding, self.binding.graph
        if name not in graph.free:
            [owner] = [key for key, value in graph.value_variables.items() if value.name == name]
            self[name] = np.zeros_like(binding.evaluate(graph.forward(owner), binding.probe))
            return self[name]
        self[name] = self._point(name)
        return self[name]

    def _initial(self, name: str, points: Points) -> np.ndarray:
        binding, graph = self.binding, self.binding.graph
        rv, shape = unwrap(graph.free[name]), binding.declared_shape(graph.free[name])
        chosen = graph.model.rvs_to_initial_values.get(graph.model.named_vars[name])
        if isinstance(chosen, np.ndarray | np.generic | int | float | list):
            value = widen(np.asarray(chosen, rv.type.dtype))
        else:
            value = binding.evaluate(support_point(rv), points)
        return np.broadcast_to(value, (*shape, 1))

    def _point(self, name: str) -> np.ndarray:
        binding, graph = self.binding, self.binding.graph
        shape = binding.declared_shape(graph.free[name])
        support, rv = describe_variable(graph, name).support, unwrap(graph.free[name])
        # The ends of these supports depend on parameters.
        interval = getattr(graph.transforms[name], "name", None) == "interval"
        bounded = support == Space.DISCRETE or (interval and support != Space.UNIT)
        if bounded and is_distribution(rv) and is_library_class(rv.owner.op):
            return self._initial(name, binding.probe)
        # An irrational stride: no two elements agree, and no sum of them is 1 by chance.
        steps = np.arange(np.prod(shape, dtype=int)) + 1 + np.pi * list(graph.free).index(name)
        values = 0.2 + 0.6 * (steps * np.sqrt(2) % 1).reshape(shape)
        if support == Space.SIMPLEX:
            values /= values.sum(-1, keepdims=True)
        elif support == Space.MATRIX:
            values = values * np.eye(shape[-1])
        elif support == Space.DISCRETE:
            values = np.zeros(shape, np.int64)
        return np.asarray(values)[..., None]


class _InitialValues(_ProbeValues):
    def _point(self, name: str) -> np.ndarray:
        return self._initial(name, self.binding._centre)
