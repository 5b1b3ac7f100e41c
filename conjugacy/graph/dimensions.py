"""Names of dimensions that a DataTree can hold. It reads a slash as a path, and refuses it."""

from collections.abc import Collection

import pymc as pm

_LISTS = ("free_RVs", "observed_RVs", "deterministics", "potentials", "data_vars")
_TABLES = (
    "named_vars",
    "rvs_to_values",
    "values_to_rvs",
    "rvs_to_transforms",
    "rvs_to_initial_values",
)


def storable(dim: str, taken: Collection[str]) -> str:
    """The name with underscores for its slashes, and more of them while it is among `taken`."""
    if "/" not in dim:
        return dim
    dim = dim.replace("/", "_")
    while dim in taken:
        dim += "_"
    return dim


def with_storable_dims(model: pm.Model) -> pm.Model:
    """The model itself, or one that shares its variables and has `storable` dimensions."""
    dims = [*model.dim_lengths]
    if not any("/" in dim for dim in dims):
        return model
    names: dict[str | None, str | None] = {None: None}
    twin = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim in dims:
        names[dim] = storable(dim, {*dims, *twin.dim_lengths, *model.named_vars})
        twin.add_coord(names[dim], model.coords[dim], length=model.dim_lengths[dim])
    for attribute in _LISTS:
        getattr(twin, attribute).extend(getattr(model, attribute))
    for attribute in _TABLES:
        getattr(twin, attribute).update(getattr(model, attribute))
    for name, own in model.named_vars_to_dims.items():
        twin.named_vars_to_dims[name] = tuple(names[dim] for dim in own)
    return twin
