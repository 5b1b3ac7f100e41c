"""Exact leave-one-out, in the form that ArviZ compares."""

from collections.abc import Mapping, Sequence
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
    """ArviZ's leave-one-out result. No draws were used, so it has no Pareto k."""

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
    dims, coords = Labels.of(inputs.data, with_rows=False).axes(name, values.shape)
    sizes = zip(dims, values.shape, strict=True)
    labels = {dim: np.asarray(coords.get(dim, range(length))) for dim, length in sizes}
    return xr.DataArray(values, labels, dims, name)


def likelihoods_named(inputs: Inputs, var_name: Any) -> list[str]:
    """The likelihoods whose rows are pooled. An imputed variable stands for its observed part."""
    observed = inputs.data.graph.observed
    asked: Sequence[Any] = var_name if isinstance(var_name, list | tuple) else [var_name]
    asked = [f"{n}_observed" if f"{n}_observed" in observed else n for n in asked or [None]]
    return [likelihood_named(observed, name, "var_name") for name in asked]


def pooled(inputs: Inputs, results: Mapping[str, Sequence[np.ndarray]]) -> list[xr.DataArray]:
    """Several likelihoods' pointwise arrays end to end, or one likelihood's with its labels."""
    arrays = [
        np.concatenate([array.ravel() for array in parts]) if len(parts) > 1 else parts[0]
        for parts in zip(*results.values(), strict=True)
    ]
    if not arrays[0].size:
        raise InvalidInputError(f"There is no row of {', '.join(map(repr, results))} to leave out.")
    return [_labelled(inputs, "+".join(results), array) for array in arrays]


def totals(without: xr.DataArray, within: xr.DataArray) -> dict[str, Any]:
    """The fields of ArviZ's result, from each row's log density without it and with it."""
    effective = (within - without).rename(without.name)
    return {
        "elpd": float(without.values.sum()),
        "se": float(np.sqrt(without.size * without.values.var())),
        "p": float(effective.values.sum()),
        "n_data_points": without.size,
        "scale": "log",
        "elpd_i": without,
        "p_loo_i": effective,
    }


def leave_one_out(links: LinkLaws, inputs: Inputs, var_name: Any) -> ExactLOO:
    """The result of `Posterior.loo`."""
    names = likelihoods_named(inputs, var_name)
    without, within = pooled(inputs, {name: _pointwise(links, inputs, name) for name in names})
    return ExactLOO(**totals(without, within), n_samples=0, warning=False, good_k=None)
