"""Exact leave-one-out, in the form that ArviZ compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from conjugacy.errors import ImproperError, InvalidInputError, NotConjugateError
from conjugacy.inference.inputs import Inputs
from conjugacy.inference.predictive import likelihood_named
from conjugacy.predictives.link_laws import LinkLaws
from conjugacy.predictives.loo import Folds
from conjugacy.routes.trees import Labels


@dataclass(kw_only=True, repr=False)
class ExactLOO(ELPDDataLOO):
    """No draws were used, so there is no Pareto k."""

    def _header(self) -> str:
        return f"Computed exactly, leaving out each of {self.n_data_points} observations."


def _pointwise(links: LinkLaws, inputs: Inputs, name: str) -> tuple[np.ndarray, np.ndarray]:
    factor, batches = links.collapsed.structure.factors[name], inputs.rows_of(name)
    if batches is None:
        raise InvalidInputError(
            f"Leave-one-out needs the rows of {name!r}, and only their statistics were kept. "
            "Give the rows as arrays."
        )
    if factor.pieces is None:
        raise NotConjugateError(f"Leave-one-out has no closed form: {factor.obstacle}.")
    if factor.pieces[0].arguments[0].expression.unknowns:
        raise NotConjugateError(
            f"Leave-one-out has no closed form: rows of {name!r} are partly missing."
        )
    folds = Folds(links, factor, batches)
    without, within = folds.densities()
    if len(bad := np.flatnonzero(~np.isfinite(without))):
        raise ImproperError(
            f"Without row {bad[0]} of {name!r} the posterior is improper, so that row has no "
            "predictive density. Use a proper prior."
        )
    shape = folds.shapes[0]
    if len(batches) > 1:
        same = len({each[1:] for each in folds.shapes}) == 1
        shape = (
            (len(without) // max(np.prod(shape[1:], dtype=int), 1), *shape[1:]) if same else (-1,)
        )
    return without.reshape(shape), within.reshape(shape)


def _labelled(inputs: Inputs, name: str, values: np.ndarray) -> xr.DataArray:
    labels = Labels.of(inputs.data, with_rows=False)
    named = [*labels.dims.get(name, ()), *[None] * values.ndim]
    dims = [named[axis] or f"{name}_dim_{axis}" for axis in range(values.ndim)]
    coords = {
        dim: labels.coords[dim] if len(labels.coords.get(dim, ())) == length else np.arange(length)
        for dim, length in zip(dims, values.shape, strict=True)
    }
    return xr.DataArray(values, {k: np.asarray(v) for k, v in coords.items()}, dims, name)


def leave_one_out(links: LinkLaws, inputs: Inputs, var_name: Any) -> ExactLOO:
    observed = inputs.data.graph.observed
    asked: Sequence[Any] = var_name if isinstance(var_name, list | tuple) else [var_name]
    asked = [f"{n}_observed" if f"{n}_observed" in observed else n for n in asked or [None]]
    names = [likelihood_named(observed, name, "var_name") for name in asked]
    results = [_pointwise(links, inputs, name) for name in names]
    without, within = (
        np.concatenate([array.ravel() for array in arrays]) if len(names) > 1 else arrays[0]
        for arrays in zip(*results, strict=True)
    )
    if not without.size:
        raise InvalidInputError(f"There is no row of {', '.join(map(repr, names))} to leave out.")
    label = "+".join(names)
    return ExactLOO(
        elpd=float(without.sum()),
        se=float(np.sqrt(without.size * without.var())),
        p=float((within - without).sum()),
        n_samples=0,
        n_data_points=without.size,
        scale="log",
        warning=False,
        good_k=None,
        elpd_i=_labelled(inputs, label, without),
        p_loo_i=_labelled(inputs, label, within - without),
    )
