"""PyMC's own elementwise log densities at stored draws, with nothing compiled."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.remainder import log_density_graphs
from conjugacy.routes.trees import Labels, collect


def chosen_names(names: Any, available: Collection[str], kind: str) -> list[str]:
    """One name, several, or all that are available for None and True."""
    if names is None or names is True:
        return list(available)
    names = [getattr(n, "name", n) for n in ([names] if isinstance(names, str) else names)]
    if unknown := [name for name in names if name not in available]:
        raise InvalidInputError(f"{unknown} are not among the {kind} variables {list(available)}.")
    return names


def aligned(array: xr.DataArray, name: str, labels: Labels) -> xr.DataArray:
    """Put an array's dims and their labels in the model's order, if they are the model's."""
    if not {"chain", "draw"} <= set(array.dims):
        raise InvalidInputError(f"The draws of {name!r} lack a chain or a draw dimension.")
    dims = list(labels.dims.get(name, ()))
    if set(array.dims) != {*dims, "chain", "draw"}:
        return array.transpose(..., "chain", "draw")
    for dim in dims:
        own, wanted = list(array[dim].values), list(labels.coords.get(dim, ()))
        if own != wanted and len(set(own)) == len(wanted) == len(own) and set(own) == set(wanted):
            array = array.isel({dim: array.get_index(dim).get_indexer(wanted)})
    return array.transpose(*dims, "chain", "draw")


def read_values(posterior: Any, data: Binding, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Free variables' draws in the model's order of axes and labels, with chains × draws last."""
    labels, values = Labels.of(data, with_rows=False), {}
    if absent := [name for name in names if name not in posterior]:
        raise InvalidInputError(f"The draws lack {absent}: keep them, with var_names.")
    for name in names:
        found, shape = aligned(posterior[name], name, labels).values, data.shape(name)
        if found.shape[:-2] != shape:
            raise InvalidInputError(
                f"A draw of {name!r} has shape {found.shape[:-2]}, but in the model it has shape "
                f"{shape}. Are these draws of another model, or of other data?"
            )
        values[name] = found.reshape(*shape, -1).astype(np.result_type(found, np.int64))
    return values


def log_densities(
    posterior: Any, data: Binding, names: Collection[str], labels: Labels, cores: int | None = None
) -> xr.Dataset:
    """The log density of each element of the named variables, at each draw."""
    graph = data.graph
    graphs = dict(zip(names, log_density_graphs(graph, list(names)), strict=True))
    needed = [n for n in graph.free if any(n in graph.unknowns(g) for g in graphs.values())]
    values = read_values(posterior, data, needed)

    def stored(index: np.ndarray, rng: np.random.Generator) -> Mapping[str, np.ndarray]:
        return {name: value[..., index] for name, value in values.items()}

    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    arrays = collect(data, stored, graphs, shape, np.random.default_rng(0), cores)
    if any(array.shape[:2] != shape for array in arrays.values()):
        raise KeyboardInterrupt
    own = {dim: posterior.indexes[dim] for dim in ("chain", "draw") if dim in posterior.indexes}
    return Labels(labels.coords | own, labels.dims).dataset(arrays, ("chain", "draw"))
