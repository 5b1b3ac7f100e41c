"""`compute_log_likelihood`: PyMC's function of that name, with nothing to compile."""

from typing import Any

import xarray as xr

from conjugacy.errors import InvalidInputError
from conjugacy.inference.bambi import as_pymc
from conjugacy.inference.inputs import bind
from conjugacy.routes.pointwise import chosen_names, log_densities
from conjugacy.routes.trees import Labels


def posterior_group(idata: Any) -> xr.DataTree:
    """The draws of a sampler's result."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise InvalidInputError(
            "The draws must be a DataTree with a posterior group, such as cj.sample returns, not "
            f"this {type(idata).__name__}."
        )
    return idata.children["posterior"]


def compute_log_likelihood(
    idata: xr.DataTree,
    model: Any = None,
    *,
    var_names: Any = None,
    extend_inferencedata: bool = True,
) -> xr.DataTree | xr.Dataset:
    """Compute the log likelihood of each observation at each draw, without compiling.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any sampler.
    model : pm.Model or bambi.Model, optional
        By default, the model of the enclosing `with` block.
    var_names : str or list of str, optional
        The observed variables. By default, all of them.
    extend_inferencedata : bool
        Whether to store the result in `idata`, as its `log_likelihood` group.

    Returns
    -------
    xarray.DataTree or xarray.Dataset
        `idata` if it was extended, and otherwise the group alone.

    Examples
    --------
    >>> with pm.Model():
    ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
    ...     idata = cj.compute_log_likelihood(cj.sample(100, chains=2, quiet=True))
    >>> idata["log_likelihood"]["y"].shape
    (2, 100, 3)
    """
    draws, inner = as_pymc(idata, model)
    data = bind(inner).data
    names = chosen_names(var_names, data.graph.observed, "observed")
    group = log_densities(posterior_group(draws), data, names, Labels.of(data, with_rows=False))
    if not extend_inferencedata:
        return group
    idata["log_likelihood"] = group
    return idata
