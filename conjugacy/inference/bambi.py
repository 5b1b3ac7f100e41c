"""Bambi models: sample the PyMC model inside, and let Bambi put the draws into its own form.

Bambi centres the predictors, so the intercept that is sampled is not the formula's. Its own code
converts draws in both directions. Bambi is never imported here: whoever has a model has done that.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import pymc as pm
import xarray as xr

from conjugacy.errors import InvalidInputError
from conjugacy.graph.centring import centred_by_bambi
from conjugacy.graph.model import pymc_model
from conjugacy.routes.pointwise import chosen_names


def is_bambi(model: Any) -> bool:
    """Whether this is a `bambi.Model`."""
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def inner_model(model: Any, data: Any = None) -> Any:
    """A Bambi model's PyMC model, built if need be. Anything else is returned as it is."""
    if not is_bambi(model):
        return model
    if data is not None:
        raise InvalidInputError("A Bambi model takes no data=. Give the rows to bambi.Model.")
    if not model.built:
        model.build()
    return model.backend.model


def _row_parameters(model: Any) -> list[str]:
    """The likelihood's parameters that have a value for each row, such as mu."""
    return [own.alias or name for name, own in model.conditional_parameters.items()]


def fit(
    model: Any,
    sample: Callable[..., xr.DataTree],
    var_names: Any = None,
    omit_offsets: bool = True,
    include_response_params: bool = False,
    **arguments: Any,
) -> xr.DataTree:
    """What `model.fit()` returns, with `sample` in the place of `pm.sample`."""
    inner = inner_model(model, arguments.get("data"))
    if not arguments.get("return_inferencedata", True):
        raise InvalidInputError("The draws of a Bambi model are always a DataTree.")
    left_out = set(_row_parameters(model)) & set(model.family.likelihood.params)
    kept = [v.name for v in inner.unobserved_RVs if v.name not in left_out]
    asked = chosen_names(var_names, [*kept, *left_out], "model's")
    tree = sample(model=inner, var_names=kept, **arguments)
    if var_names is not None:
        omit_offsets, include_response_params = False, not left_out.isdisjoint(asked)
    tree = model.backend._clean_results(tree, omit_offsets, include_response_params)
    model.backend.fit = True
    if var_names is not None:
        tree["posterior"] = tree["posterior"].to_dataset()[asked]
    return tree


def as_pymc(idata: Any, model: Any, data: Any = None) -> tuple[Any, Any]:
    """Draws in the form of Bambi's `fit`, as draws of the PyMC model inside; and that model.

    The draws of any other model are returned as they are.
    """
    posterior = idata.get("posterior", idata) if isinstance(idata, xr.DataTree) else idata
    if not is_bambi(model):
        marked = getattr(posterior, "attrs", {}).get("modeling_interface") == "bambi"
        if marked and centred_by_bambi(pymc_model(model)):
            raise InvalidInputError(
                "Bambi has undone its centring of the intercept in these draws, so they are not "
                "those of its inner PyMC model. Pass the bambi.Model itself."
            )
        return idata, model
    inner = inner_model(model, data)
    if not isinstance(posterior, xr.DataTree | xr.Dataset):
        return idata, inner
    draws = posterior.to_dataset() if isinstance(posterior, xr.DataTree) else posterior
    # `predict` leaves these among the draws, and they may be of other rows.
    draws = draws.drop_vars(_row_parameters(model), errors="ignore")
    tree = xr.DataTree.from_dict({**getattr(idata, "children", {}), "posterior": draws})
    try:
        return model._re_center_intercept(tree), inner
    except KeyError as error:
        raise InvalidInputError(f"The draws lack a term of the Bambi model: {error}") from None


def warn_if_centred(model: pm.Model) -> None:
    """Say so if the model was taken out of a Bambi model, whose `predict` would misread it."""
    if centred_by_bambi(model):
        warnings.warn(
            "This is the inner model of a Bambi model, which centres the predictors. Its intercept "
            "is not the formula's, and Bambi's predict() gives wrong answers from its draws. Pass "
            "the bambi.Model itself to cj.sample.",
            UserWarning,
            stacklevel=3,
        )
