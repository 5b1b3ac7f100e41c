"""Draws as the DataTree that `pm.sample` returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugacy import __version__
from conjugacy.algebra.expressions import Points
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.dimensions import storable
from conjugacy.graph.processes import conditional_covariances
from conjugacy.numerics.resources import require_memory, thread_map

CHUNK_VALUES = 400_000

# Given positions in the (chains × draws) flattened run, every free variable with points last.
type Drawer = Callable[[np.ndarray, np.random.Generator], Mapping[str, np.ndarray]]


@dataclass
class Labels:
    """A snapshot of the model's dims and coords, with its data as the tree stores them."""

    coords: dict[str, Any]
    dims: dict[str, list[str]]
    observed: dict[str, np.ndarray] = field(default_factory=dict)
    constant: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Binding, with_rows: bool = True) -> "Labels":
        """The labels of a model. Those of a dimension whose rows were replaced are left out."""
        graph = data.graph
        coords, dims = graph.coords, graph.dims
        stale = {
            dim
            for name, array in data.replaced.items()
            for dim, length in zip(dims.get(name, ()), array.shape, strict=False)
            if dim in coords and len(coords[dim]) != length
        }
        labels = cls({dim: values for dim, values in coords.items() if dim not in stale}, dims)
        if with_rows:
            for name, variable in graph.observations.items():
                labels.observed[name] = data.value(variable).astype(variable.type.dtype, copy=False)
            for name in graph.covariates:
                container = graph.containers[name]
                values = data.value(container)
                kind = values.dtype if name in data.replaced else container.type.dtype
                labels.constant[name] = values.astype(kind)
        return labels

    def axes(self, name: str, shape: Sequence[int]) -> tuple[list[str], dict[str, Any]]:
        """The name of each axis of a variable, and the labels of those axes that have some."""
        dims, coords = [], {}
        for axis, (dim, length) in enumerate(zip_longest(self.dims.get(name, ()), shape)):
            if length is None:  # a pointwise density lacks the axes of an event
                break
            labels = self.coords.get(dim)
            if not dim or (labels is not None and len(labels) != length):
                dim = f"{name}_dim_{axis}"
            elif labels is not None:
                coords[dim] = labels
            dims.append(dim)
        return dims, coords

    def dataset(
        self, arrays: Mapping[str, np.ndarray], sample_dims: Sequence[str], **attrs: Any
    ) -> xr.Dataset:
        """A group as ArviZ lays it out. Axes without labels are numbered, which takes no memory."""
        from arviz_base import make_attrs, rcParams

        variables, origin = {}, rcParams["data.index_origin"]
        coords: dict[str, Any] = {}
        for name, array in arrays.items():
            dims = [*sample_dims, *self.axes(name, array.shape[len(sample_dims) :])[0]]
            for axis, (dim, length) in enumerate(zip(dims, array.shape, strict=True)):
                if dim in coords and len(coords[dim]) != length:
                    dims[axis] = dim = f"{name}_dim_{axis - len(sample_dims)}"
                labels = self.coords.get(dim)
                fits = labels is not None and len(labels) == length
                coords[dim] = labels if fits else pd.RangeIndex(origin, origin + length)
            variables[name] = (dims, array)
        renamed: dict[str, str] = {}
        for dim in dict.fromkeys([*self.coords, *coords]):
            renamed[dim] = storable(dim, {*self.coords, *self.dims, *arrays, *renamed.values()})
        coords = {renamed[dim]: labels for dim, labels in coords.items()}
        variables = {n: ([renamed[d] for d in dims], a) for n, (dims, a) in variables.items()}
        # Given the module, ArviZ would look its version up on disk for every group.
        library = {"inference_library": "conjugacy", "inference_library_version": __version__}
        attrs = make_attrs(library | attrs) | {"sample_dims": list(sample_dims)}
        return xr.Dataset(variables, coords, attrs)

    def elements(
        self, name: str, shape: tuple[int, ...], positions: Sequence[int] | None = None
    ) -> list[str]:
        """Names such as theta[north], at flat positions in C order; by default at all of them."""
        if not shape:
            return [name]
        dims, coords = self.axes(name, shape)
        flat = np.arange(prod(shape)) if positions is None else np.asarray(positions, int)
        places = zip(dims, np.unravel_index(flat, shape), strict=True)
        axes = [[coords[d][i] for i in at] if d in coords else at.tolist() for d, at in places]
        return [f"{name}[{', '.join(map(str, labels))}]" for labels in zip(*axes, strict=True)]


def stored_names(
    data: Binding, var_names: Sequence[str] | None, transformed: bool = False
) -> dict[str, Any]:
    """The variables to keep, with their graphs."""
    graph = data.graph
    available = graph.free | graph.deterministics
    if var_names is not None:
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        if unknown := [name for name in names if name not in available]:
            raise InvalidInputError(
                f"var_names has {unknown}, but the model's free variables and Deterministics are "
                f"{list(available)}."
            )
        available = {name: variable for name, variable in available.items() if name in names}
    for name in list(available) if transformed else ():
        if name in graph.free and graph.transforms[name] is not None:
            available[graph.value_variables[name].name] = graph.forward(name)
    return available


def require_counts(draws: Any, chains: Any) -> None:
    """Refuse numbers of draws and of chains that are not positive integers."""
    if not all(isinstance(count, int | np.integer) and count > 0 for count in (draws, chains)):
        raise InvalidInputError(
            f"draws and chains must be positive integers, not {draws} and {chains}."
        )


def require_room(
    data: Binding, stored: Mapping[str, Any], count: int
) -> dict[str, tuple[int, ...]]:
    """Refuse draws that cannot be stored. Returns each variable's shape."""
    shapes = {name: data.evaluate(v, data.probe).shape[:-1] for name, v in stored.items()}
    if shapes:
        largest = max(shapes, key=lambda name: prod(shapes[name]))
        require_memory(
            8.0 * count * sum(map(prod, shapes.values())),
            f"{count:,} draws",
            f"Leave out {largest!r}, of shape {shapes[largest]}, with var_names=[...].",
        )
    return shapes


def collect(
    data: Binding,
    drawer: Drawer,
    stored: Mapping[str, Any],
    shape: tuple[int, int],
    rng: np.random.Generator,
    cores: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> dict[str, np.ndarray]:
    """Evaluate the stored variables at every draw, as arrays (chains, draws, ...).

    The work goes in chunks that do not depend on `cores`. After Ctrl-C the arrays hold the draws
    so far.
    """
    chains, draws = shape
    shapes = require_room(data, stored, chains * draws)
    out = {n: np.empty((*shape, *shapes[n]), v.type.dtype) for n, v in stored.items()}
    held = sum(prod(data.shape(name)) for name in data.graph.free) + sum(map(prod, shapes.values()))
    trial = Points(data, data.probe.values)
    # A Gaussian process makes a dozen matrices on the way.
    for variable in [*stored.values(), *conditional_covariances(data.graph)]:
        data.evaluate(variable, trial)
    held = max(held, sum(value.size for value in trial.memo.values()) // 4)
    step = max(-(-8 // chains), CHUNK_VALUES // max(held * chains, 1))
    transformed = stored.keys() & {v.name for v in data.graph.value_variables.values()}
    transformed -= data.graph.free.keys()
    starts, finished = range(0, draws, step), set()

    def fill(task: tuple[int, np.random.Generator]) -> None:
        start, generator = task
        span = np.arange(start, min(start + step, draws))
        index = (draws * np.arange(chains)[:, None] + span).ravel()
        # A block may hand over the value of a graph variable, under that variable.
        points = Points(data, drawn := drawer(index, generator), dict(drawn))
        for name, variable in stored.items():
            values = data.evaluate(variable, points)
            if (
                name in transformed and name in points.values
            ):  # the plain value may have underflowed
                values = np.where(np.isfinite(values), values, points.values[name])
            values = np.broadcast_to(values, (*shapes[name], len(index)))
            values = np.moveaxis(values, -1, 0).reshape(chains, len(span), *shapes[name])
            out[name][:, start : start + step] = values
        finished.add(start)
        if progress is not None:
            progress(len(index))

    seeds = np.random.SeedSequence(rng.integers(2**63, size=2)).spawn(len(starts))
    try:
        thread_map(fill, zip(starts, map(np.random.default_rng, seeds), strict=True), cores)
    except KeyboardInterrupt:
        whole = min((start for start in starts if start not in finished), default=draws)
        if whole == 0:
            raise
        return {name: array[:, :whole] for name, array in out.items()}
    return out


def build_tree(
    labels: Labels,
    posterior: Mapping[str, np.ndarray],
    sample_stats: Mapping[str, np.ndarray],
    **attrs: Any,
) -> xr.DataTree:
    """Label the draws and the model's data. A sampler with no trajectories has no divergences."""
    drawn = next(iter([*posterior.values(), *sample_stats.values()]), None)
    if drawn is not None:
        sample_stats = {"diverging": np.zeros(drawn.shape[:2], bool), **sample_stats}
    groups = {
        "posterior": labels.dataset(posterior, ("chain", "draw"), **attrs),
        "sample_stats": labels.dataset(sample_stats, ("chain", "draw"), **attrs),
    }
    for name, arrays in (("observed_data", labels.observed), ("constant_data", labels.constant)):
        if arrays:
            groups[name] = labels.dataset(arrays, ())
    return xr.DataTree.from_dict(groups)
