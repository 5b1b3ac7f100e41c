"""What draws of a mixture's parameters say of rows, old or new."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.labels.admixtures import Tokens
from conjugacy.graph.labels.mixtures import FiniteMixture, only_mixture, with_new_rows
from conjugacy.graph.labels.symmetry import find_symmetry
from conjugacy.graph.model import ModelGraph
from conjugacy.labels import Likelihood, likelihood_of
from conjugacy.routes.trees import Labels


def memberships(
    idata: Any, model: Any = None, data: Any = None, *, var_name: str | None = None
) -> xr.DataArray:
    """The probability that each row of a mixture belongs to each component.

    It is averaged over the draws, in their labelling. For a hidden Markov chain it is the smoothed
    probability of each state. For counts under `theta @ phi`, the rows are the outcomes that occur.

    Parameters
    ----------
    idata : xarray.DataTree
        Draws from `sample` or from `pm.sample`.
    model : pymc.Model, optional
        The model that was sampled. Inside `with model:` it may be left out.
    data : mapping or array, optional
        New rows, as a mapping or as the observed variable's array.
    var_name : str, optional
        The observed or label variable of the mixture, if the model has several.

    Returns
    -------
    xarray.DataArray of shape (*rows, components)

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 5, 10, shape=2)
    ...     y = pm.NormalMixture("y", [0.5, 0.5], mu, 0.5, observed=[0.1, -0.2, 9.9, 10.3])
    >>> idata = cj.sample(100, model=model, random_seed=0, quiet=True)
    >>> cj.memberships(idata, model, data=[0.0, 10.0]).values.round(2)
    array([[1., 0.],
           [0., 1.]])
    """
    own, likelihood, values, count = prepare(idata, model, data, var_name)
    table = likelihood.memberships(values, count).reshape(*likelihood.mixture.shape, own.count)
    return _labelled(table, "membership", likelihood.mixture, _component_dim(own))


def predictive_logpdf(
    idata: Any, model: Any = None, data: Any = None, *, var_name: str | None = None
) -> xr.DataArray:
    """The log of a mixture's posterior predictive density, or mass, at each row.

    It does not depend on the draws' labelling. In a hidden Markov chain, each row's density is
    given the rows before it.

    Parameters
    ----------
    idata : xarray.DataTree
        Draws from `sample` or from `pm.sample`.
    model : pymc.Model, optional
        The model that was sampled. Inside `with model:` it may be left out.
    data : mapping or array, optional
        New rows, as a mapping or as the observed variable's array.
    var_name : str, optional
        The observed or label variable of the mixture, if the model has several.

    Returns
    -------
    xarray.DataArray with the shape of the rows

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 5, 10, shape=2)
    ...     y = pm.NormalMixture("y", [0.5, 0.5], mu, 0.5, observed=[0.1, -0.2, 9.9, 10.3])
    >>> idata = cj.sample(100, model=model, random_seed=0, quiet=True)
    >>> near, between = cj.predictive_logpdf(idata, model, data=[0.0, 5.0]).values
    >>> bool(near > between)
    True
    """
    _, likelihood, values, count = prepare(idata, model, data, var_name)
    total = np.full(likelihood.mixture.rows, -np.inf)
    for chunk in likelihood.chunks(values, count):
        total = np.logaddexp(total, logsumexp(likelihood.row_densities(*chunk), axis=0))
    densities = (total - np.log(count)).reshape(likelihood.mixture.shape)
    return _labelled(densities, "predictive_logpdf", likelihood.mixture)


def prepare(
    idata: Any, model: Any, data: Any, var_name: str | None
) -> tuple[FiniteMixture, Likelihood, dict[str, np.ndarray], int]:
    """The model's own mixture, the likelihood of the rows, the draws' values, and their number."""
    mixture = own = only_mixture(Binding(ModelGraph(model)), var_name)
    if data is not None:
        named = data if isinstance(data, Mapping) else {own.parts[0].name: data}
        mixture = with_new_rows(own, named)
    if not mixture.rows:
        raise InvalidInputError(f"There are no rows of {own.parts[0].name!r}.")
    likelihood = likelihood_of(mixture)
    draws = idata.get("posterior", idata)
    values = {}
    for name in likelihood.unknowns:
        if name not in draws:
            raise InvalidInputError(f"The draws lack {name!r}, on which the mixture depends.")
        array, shape = draws[name].transpose(..., "chain", "draw").values, own.data.shape(name)
        if array.shape[:-2] != shape or not array.size or not np.isfinite(array).all():
            raise InvalidInputError(
                f"The draws of {name!r} must be finite and of shape {shape}, as in the model."
            )
        values[name] = array.reshape(*shape, -1).astype(np.result_type(array, np.int64))
    return own, likelihood, values, max((v.shape[-1] for v in values.values()), default=1)


def _component_dim(mixture: FiniteMixture) -> str:
    dims = mixture.data.graph.dims
    named = [dims[name][axis] for name, axis in find_symmetry(mixture).axes.items() if name in dims]
    return next(filter(None, named), "component")


def _labelled(array: np.ndarray, name: str, mixture: FiniteMixture, *last: str) -> xr.DataArray:
    labels, observed = Labels.of(mixture.data, with_rows=False), mixture.parts[0].name
    if isinstance(part := mixture.parts[0], Tokens):
        places = {f"{observed}_dim_{axis}": ("outcome", at) for axis, at in enumerate(part.index)}
        places |= {} if part.successes is None else {"success": ("outcome", part.successes)}
        return xr.DataArray(
            array, places | {"count": ("outcome", mixture.repeats)}, ["outcome", *last], name
        )
    declared = [*labels.dims.get(mixture.label or "", labels.dims.get(observed, ())), None]
    dims = [
        declared[min(axis, len(declared) - 1)] or f"{observed}_dim_{axis}"
        for axis in range(len(mixture.shape))
    ]
    # New rows are not the old ones, even if they are as many.
    known = [*last, *([] if mixture.data.replaced else dims)]
    coords = {dim: np.asarray(labels.coords[dim]) for dim in known if dim in labels.coords}
    return xr.DataArray(array, coords, [*dims, *last], name)
