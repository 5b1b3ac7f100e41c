"""`sample`: pm.sample's arguments and result, by the fastest way that is proved right."""

import inspect
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.sampling import mcmc
from pymc.step_methods import STEP_METHODS
from pymc.util import get_random_generator

from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.graph.dimensions import with_storable_dims
from conjugacy.graph.model import pymc_model
from conjugacy.inference import bambi
from conjugacy.inference.inputs import bind
from conjugacy.numerics.heap import reuse_freed_arrays
from conjugacy.numerics.resources import available_cores, one_blas_thread
from conjugacy.routes.choice import Decision, decide
from conjugacy.routes.delivery import stored_for
from conjugacy.routes.interface import Declined, Request
from conjugacy.routes.nuts import BY_PYMC, WholeModelRoute, sample_whole
from conjugacy.routes.runs import warn_not_converged
from conjugacy.routes.trees import require_counts, require_room

_ASK_FOR_PYMC = ("step", "nuts_sampler", "trace", "callback")
_ARGUMENTS = {
    *inspect.signature(mcmc.sample).parameters,
    *(step.name for step in STEP_METHODS),  # each takes a dictionary of its options
    *inspect.signature(pm.NUTS).parameters,
    *inspect.signature(pm.NUTS.__base__).parameters,
    "target_accept",
}


def sample(
    draws: int = 1000,
    *,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: Any = True,
    quiet: bool = False,
    var_names: Sequence[str] | None = None,
    initvals: Any = None,
    compute_convergence_checks: bool = True,
    idata_kwargs: dict[str, Any] | None = None,
    model: Any = None,
    data: Any = None,
    integrate: Collection[str] | None = None,
    **kwargs: Any,
) -> xr.DataTree:
    """Draw from the posterior of any PyMC model, in place of `pm.sample`.

    Parameters
    ----------
    draws, chains, cores, random_seed, progressbar, quiet, var_names, compute_convergence_checks
        As in `pm.sample`. A seed gives the same draws on any number of cores.
    initvals : dict or list of dict, optional
        Points from which the search for modes also starts, in any form that PyMC takes.
    idata_kwargs : dict, optional
        `coords`, `dims`, `include_transformed`, `log_likelihood` and `log_prior` are read.
    model : pm.Model or bambi.Model, optional
        By default, the model of the enclosing `with` block. A Bambi model's draws are in the form
        that its `fit` returns, whose `omit_offsets` and `include_response_params` are taken too.
    data : optional
        Rows in place of the model's own: anything that `summarize` takes or returns.
    integrate : collection of str, optional
        Exactly the variables to integrate out. An empty list sends the model to `pm.sample`.
    **kwargs
        The other arguments of `pm.sample`. They apply only where PyMC's samplers run.

    Returns
    -------
    xarray.DataTree
        Laid out as PyMC's. `posterior.attrs` has the `method`; the `log_evidence` and its
        `log_evidence_error`, or else the `evidence_reason` why there is none; and `not_converged`,
        if the draws are in doubt.

    Examples
    --------
    >>> import pymc as pm, conjugacy as cj
    >>> with pm.Model():
    ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
    ...     idata = cj.sample(quiet=True)
    >>> idata["posterior"].attrs["method"]
    'closed form'
    """
    arguments = {"draws": draws, "chains": chains, "cores": cores, "random_seed": random_seed}
    arguments |= {"progressbar": progressbar, "quiet": quiet, "var_names": var_names}
    arguments |= {"initvals": initvals, "idata_kwargs": idata_kwargs, **kwargs}
    arguments["compute_convergence_checks"] = compute_convergence_checks
    if bambi.is_bambi(model):
        return bambi.fit(model, _sample, data=data, integrate=integrate, **arguments)
    model = pymc_model(model)
    bambi.warn_if_centred(model)
    return _sample(model, data, integrate, **arguments)


def _sample(model: Any, data: Any, integrate: Any, **arguments: Any) -> xr.DataTree:
    started = time.perf_counter()
    if data is None:  # PyMC's samplers may run, and would fail only as they stored the draws
        model = with_storable_dims(model)
    asked = [name for name in _ASK_FOR_PYMC if arguments.get(name) is not None]
    asked += [] if arguments.get("return_inferencedata", True) else ["return_inferencedata"]
    if asked or not model.free_RVs:
        reason = f"{asked[0]}= was given" if asked else "it has no free variables"
        if data is not None:
            raise NotConjugateError(f"pm.sample takes no data=, and {reason}. Use pm.set_data.")
        return _without_evidence(sample_whole(model, arguments, reason), None)
    if unexpected := arguments.keys() - _ARGUMENTS:
        raise TypeError(f"sample() got unexpected arguments: {', '.join(sorted(unexpected))}.")
    draws, chains, quiet = arguments["draws"], arguments["chains"], arguments["quiet"]
    cores = arguments["cores"] or min(4, available_cores())
    chains = max(2, cores) if chains is None else chains
    require_counts(draws, chains)
    request = Request(
        draws,
        chains,
        cores,
        _generator(arguments["random_seed"]),
        _starting_points(arguments["initvals"], model),
        bool(arguments["progressbar"]) and not quiet,
        quiet,
        arguments["var_names"],
        arguments["idata_kwargs"] or {},
        arguments["compute_convergence_checks"],
        arguments,
    )
    reuse_freed_arrays()
    inputs = bind(model, data)
    integrate = [integrate] if isinstance(integrate, str) else integrate
    decision = decide(inputs.data, inputs.statistics, integrate)
    tree = _follow(decision, request)
    if tree["posterior"].attrs["method"] == WholeModelRoute.method:
        problem = decision.problem
        return _without_evidence(tree, problem.whole.unnormalised if problem else None)
    for group in ("posterior", "sample_stats"):
        tree[group].attrs["sampling_time"] = time.perf_counter() - started
    return tree


def _without_evidence(result: Any, reason: str | None) -> Any:
    """Give the result of `pm.sample` what every result of `sample` has."""
    if isinstance(result, xr.DataTree) and "posterior" in result.children:
        posterior, stats = result["posterior"], result.children.get("sample_stats")
        posterior.attrs["evidence_reason"] = reason or "PyMC's samplers do not estimate it"
        if stats is not None and "diverging" not in stats:  # no variable went to NUTS
            shape = posterior.sizes["chain"], posterior.sizes["draw"]
            stats["diverging"] = xr.Variable(("chain", "draw"), np.zeros(shape, bool))
    return result


def _generator(seed: Any) -> np.random.Generator:
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31)
    return get_random_generator(None if isinstance(seed, int) and seed == -1 else seed)


def _starting_points(initvals: Any, model: Any) -> list[dict[str, Any]]:
    """One dictionary, or one for each chain, with variables or their names as keys."""
    given = [initvals] if initvals is None or isinstance(initvals, Mapping) else initvals
    starts = [{str(getattr(k, "name", k)): v for k, v in (s or {}).items()} for s in given]
    known = {variable.name for variable in [*model.free_RVs, *model.value_vars]}
    if unknown := {name for start in starts for name in start} - known:
        raise InvalidInputError(f"initvals has {sorted(unknown)}, which are no free variables.")
    return starts if any(starts) else []


def _follow(decision: Decision, request: Request) -> xr.DataTree:
    """Try the routes in turn, until one gives draws."""
    whole = decision.routes[-1]
    reason, doubt, problem = decision.reason, "", decision.problem
    for route, following in zip(decision.routes, [*decision.routes[1:], whole], strict=True):
        if doubt and route.method in BY_PYMC and route is not whole:
            continue  # the reduced model has the very density that could not be sampled
        request = replace(request, reason=reason, budget=following.cost)
        try:
            if problem is not None and route is not whole:
                require_room(
                    problem.data, stored_for(problem, request), request.chains * request.draws
                )
            with nullcontext() if route is whole else one_blas_thread():
                result = route.sample(request)
        except NotImplementedError as error:  # an operation that only a compiled backend has
            if route is whole:
                raise
            result = Declined(f"part of its graph cannot be evaluated without compiling ({error})")
        if not isinstance(result, Declined):
            break
        reason, doubt = result.reason, result.doubt or doubt
    assert not isinstance(result, Declined)
    if doubt and route.method in BY_PYMC:
        warn_not_converged(doubt)
        result["posterior"].attrs["not_converged"] = doubt
    return result
