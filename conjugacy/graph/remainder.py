"""PyMC's own log densities and transforms, for the variables that are not integrated out."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import cast

import numpy as np
from pymc.distributions.transforms import CholeskyCovPacked
from pymc.distributions.truncated import TruncatedRV
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from scipy.special import log_ndtr

from conjugacy.algebra.expressions import Points
from conjugacy.errors import InvalidInputError
from conjugacy.graph import cholesky_coordinates, interpreter
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph, lower
from conjugacy.graph.root_priors import root_log_density
from conjugacy.model.ranges import require

# Without these, log(1 - sigmoid(x)) and its like lose their tails, and the density is not PyMC's.
_STABILISE = ("canonicalize", "stabilize", "local_check_parameter_to_ninf_switch")


def total_at_points(array: np.ndarray) -> np.ndarray:
    return array.sum(tuple(range(array.ndim - 1)))


def _log_window(angle: np.ndarray) -> np.ndarray:
    """A weight whose shifts by 2π sum to 1. It makes a periodic density on the line integrable."""
    distance = np.abs(angle)
    inner, outer = log_ndtr(np.pi - distance), log_ndtr(-np.pi - distance)
    return inner + np.log(-np.expm1(outer - inner))


def _with_ancestors(graph: ModelGraph, names: Iterable[str]) -> list[Variable]:
    model = graph.model
    found = set(ancestors([model.named_vars[name] for name in names]))
    nodes = {variable.owner for variable in found}  # the parts of an imputed vector share one
    return [rv for rv in model.basic_RVs if rv.owner in nodes]


def log_density_graphs(
    graph: ModelGraph, names: Sequence[str], unconstrained: Iterable[str] = ()
) -> list[Variable]:
    """Elementwise log densities of variables and Potentials, without Jacobians.

    They are graphs of the value variables of `unconstrained`, and of the others' plain values.
    """
    chosen = set(unconstrained)
    terms = {name: root_log_density(graph, name, name in chosen) for name in names}
    if rest := [name for name in names if terms[name] is None]:
        terms.update(zip(rest, _rewritten_graphs(graph, rest, chosen), strict=True))
    return [terms[name] for name in names]


def _rewritten_graphs(
    graph: ModelGraph, names: Sequence[str], unconstrained: Container[str]
) -> list[Variable]:
    model = graph.model
    needed = _with_ancestors(graph, names)
    values, transforms = {}, {}
    for rv in needed:
        if rv.name in unconstrained or rv.name in graph.observed:
            values[rv], transforms[rv] = model.rvs_to_values[rv], graph.transforms[rv.name]
        else:
            values[rv], transforms[rv] = graph.placeholder(rv.name), None
    rvs = [model.named_vars[name] for name in names if name not in graph.potentials]
    potentials = [model.named_vars[name] for name in names if name in graph.potentials]
    # An observed variable's transform brings its Jacobian, which no one else accounts for.
    terms: dict[Variable, Variable] = {}
    for jacobian in (False, True):
        chosen = [
            rv for rv in rvs if jacobian == (rv.name in graph.observed and bool(transforms[rv]))
        ]
        if chosen:
            found = transformed_conditional_logp(
                chosen, rvs_to_values=values, rvs_to_transforms=transforms, jacobian=jacobian
            )
            terms.update(zip(chosen, found, strict=True))
    if potentials:
        found = replace_rvs_by_values(
            potentials, rvs_to_values=values, rvs_to_transforms=transforms
        )
        terms.update(zip(potentials, found, strict=True))
    outputs = lower([terms[model.named_vars[name]] for name in names])
    return rewrite_graph(outputs, include=_STABILISE, clone=True)


class Remainder:
    """Maps unconstrained vectors to the values of `names`, and sums some factors' log densities."""

    def __init__(self, data: Binding, names: Sequence[str], factors: Sequence[str]) -> None:
        self.data, self.names, graph = data, list(names), data.graph
        self._factors = list(factors)
        self._terms = log_density_graphs(graph, factors, names)
        # Each transform, as a graph of its value variable and its parents' plain values.
        backward, jacobians = [], []
        for name in names:
            rv, value = graph.model.named_vars[name], graph.value_variables[name]
            transform = graph.transforms[name]
            backward.append(transform.backward(value, *rv.owner.inputs) if transform else value)
            jacobians += [transform.log_jac_det(value, *rv.owner.inputs)] if transform else []
        outputs = graph.lower_new([*backward, *jacobians])
        self._backward, self._jacobians = outputs[: len(names)], outputs[len(names) :]
        self._keys = [graph.value_variables[name].name for name in names]
        self._cholesky = [
            key
            for name, key in zip(names, self._keys, strict=True)
            if type(graph.transforms[name]) is CholeskyCovPacked
        ]
        self._angles = [
            key
            for name, key in zip(names, self._keys, strict=True)
            if getattr(graph.transforms[name], "name", None) == "circular"
        ]
        self._shapes = [data.probe.values[key].shape[:-1] for key in self._keys]
        self.sizes = [prod(shape) for shape in self._shapes]
        self.dimension = sum(self.sizes)

    @property
    def graphs(self) -> list[Variable]:
        """The elementwise log densities of the chosen factors, and the transforms' Jacobians."""
        return [*self._terms, *self._jacobians]

    def mask(self, names: Container[str]) -> np.ndarray:
        """Which coordinates belong to these variables, (dimension,)."""
        return np.repeat([name in names for name in self.names], self.sizes).astype(bool)

    @cached_property
    def transformed(self) -> np.ndarray:
        """Which coordinates are on a log, logit or other such scale, (dimension,)."""
        return self.mask([name for name in self.names if self.data.graph.transforms[name]])

    def name_of(self, coordinate: int) -> str:
        return self.names[int(np.searchsorted(np.cumsum(self.sizes), coordinate, side="right"))]

    def points(self, vectors: np.ndarray, data: Binding | None = None) -> Points:
        """(n, dimension) to the variables' values."""
        data = data or self.data
        blocks = np.split(np.ascontiguousarray(vectors.T), np.cumsum(self.sizes)[:-1])
        values = {
            key: block.reshape(*shape, len(vectors))
            for key, block, shape in zip(self._keys, blocks, self._shapes, strict=False)
        }
        for key in self._cholesky:
            values[key] = cholesky_coordinates.to_pymc(values[key])
        points = Points(data, values)
        for name, backward in zip(self.names, self._backward, strict=True):
            values[name] = data.evaluate(backward, points)
        return points

    def _each(self, graphs: Sequence[Variable], points: Points) -> list[np.ndarray]:
        data = cast(Binding, points.data)
        return [total_at_points(data.evaluate(graph, points)) for graph in graphs]

    def _log_jacobians(self, points: Points) -> list[np.ndarray]:
        own = [cholesky_coordinates.log_jacobian(points.values[key]) for key in self._cholesky]
        own += [_log_window(points.values[key]) for key in self._angles]
        return [*map(total_at_points, own), *self._each(self._jacobians, points)]

    def log_jacobian(self, points: Points) -> np.ndarray | float:
        """Of the map from vectors to values, (n,)."""
        return sum(self._log_jacobians(points), 0.0)

    def log_terms(self, points: Points) -> list[np.ndarray]:
        """Each chosen factor's log density and each Jacobian, (n,) or (1,)."""
        return [*self._each(self._terms, points), *self._log_jacobians(points)]

    def log_density(self, points: Points) -> np.ndarray | float:
        """The sum of the chosen factors and the Jacobians, (n,)."""
        return sum(self.log_terms(points), 0.0)

    def require_possible(self, vector: np.ndarray) -> None:
        """Raise, naming the factor, if the density at the vector is zero or undefined."""
        points = self.points(vector[None])
        for name, term in zip(self._factors, self._terms, strict=True):
            values = self.data.evaluate(term, points)[..., 0]
            what = f"At the initial point, the log density of {name!r}"
            rule = "finite (are its data in its support, and its parameters in range?)"
            require(np.isfinite(values), values, what, rule)

    def _vectors(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """From the value variables' values."""
        ours = [
            cholesky_coordinates.from_pymc(block) if key in self._cholesky else block
            for key, block in zip(self._keys, blocks, strict=True)
        ]
        return np.concatenate([block.reshape(-1, block.shape[-1]) for block in ours], dtype=float).T

    def unconstrain(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The variables' values, with points last, to (n, dimension)."""
        points = Points(self.data, values)
        return self._vectors(self.data.evaluate(forward, points) for forward in self._forward)

    @cached_property
    def _forward(self) -> list[Variable]:
        return [self.data.graph.forward(name) for name in self.names]

    def scatter(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws (count, dimension) from the prior, or from a wide stand-in where it has none."""
        data, graph = self.data, self.data.graph
        values: dict[str, np.ndarray] = {}
        points, undrawn = Points(data, values), set()
        with np.errstate(all="ignore"):
            for name in [
                rv.name for rv in _with_ancestors(graph, self.names) if rv.name in graph.free
            ]:
                drawn = None
                if not isinstance(graph.free[name].owner.op, TruncatedRV):  # drawn by rejection
                    with suppress(NotImplementedError, InvalidInputError):
                        drawn = data.draw_forward(name, points, count, rng)
                if drawn is None:
                    drawn = data.probe.values[name]
                    undrawn.add(name)
                if "ordered" in str(graph.transforms[name]).lower():
                    drawn = np.sort(drawn, axis=-2)
                values[name] = np.broadcast_to(drawn, (*drawn.shape[:-1], count))
            vectors = self.unconstrain(values)
        wide = rng.standard_normal(vectors.shape)
        wide *= np.where(self.transformed, 4, 10 ** rng.uniform(-1, 4, (count, 1)))
        return np.where(np.isfinite(vectors) & ~self.mask(undrawn), vectors, self.centre + wide)

    @cached_property
    def centre(self) -> np.ndarray:
        """The initial point that the model itself gives, (dimension,)."""
        return self.start()

    def start(self, initvals: Mapping[str, object] | None = None) -> np.ndarray:
        """PyMC's initial point (dimension,), with `initvals` in any form that PyMC takes."""
        if not self.names:
            return np.empty(0)
        graph = self.data.graph
        model = graph.model
        rvs = [rv for rv in _with_ancestors(graph, self.names) if rv.name in graph.free]
        chosen = dict.fromkeys(graph.free)
        for name, value in (initvals or {}).items():
            if name not in graph.free:  # a transformed value, such as sigma_log__
                [name] = [own for own, v in graph.value_variables.items() if v.name == name]
                inputs = model.named_vars[name].owner.inputs
                value = graph.transforms[name].backward(np.asarray(value, float), *inputs)
            chosen[name] = value
        strategies = {
            rv: model.rvs_to_initial_values.get(rv) if chosen[rv.name] is None else chosen[rv.name]
            for rv in rvs
        }
        outputs = make_initial_point_expression(
            free_rvs=rvs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=strategies,
            return_transformed=True,
        )
        by_name = {rv.name: out for rv, out in zip(rvs, outputs, strict=True)}
        wanted = [by_name[name] for name in self.names]
        with np.errstate(all="ignore"):
            found = interpreter.run(lower(wanted), {}, (np.random.default_rng(0), 1))
        for name, value in zip(self.names, found, strict=True):
            if chosen[name] is not None and np.isnan(value).any():
                raise InvalidInputError(f"The initial value of {name!r} is outside its support.")
        return np.nan_to_num(self._vectors(found)[0], posinf=0, neginf=0)
