"""Turn a route's run into the DataTree that the user gets, and warn if it has not converged."""

from typing import Any

import pymc as pm
import xarray as xr

from conjugacy.errors import InvalidInputError
from conjugacy.log import log
from conjugacy.routes.interface import Request, Route
from conjugacy.routes.problem import Problem
from conjugacy.routes.progress import progress_bar
from conjugacy.routes.runs import Run, convergence_problem, warn_not_converged
from conjugacy.routes.trees import Labels, build_tree, collect, stored_names


def stored_for(problem: Problem, request: Request) -> dict[str, Any]:
    """The variables that the request keeps, with their graphs."""
    transformed = request.idata_kwargs.get("include_transformed", False)
    return stored_names(problem.data, request.var_names, transformed)


def deliver(route: Route, problem: Problem, request: Request, run: Run) -> xr.DataTree:
    """Draw whatever is exact given the run, compute the Deterministics, and label it all."""
    data, options = problem.data, request.idata_kwargs
    if not request.quiet:
        log.info("conjugacy: %s.", run.description)
    stored = stored_for(problem, request)
    with progress_bar("Drawing", run.shape[0] * run.shape[1], request.progressbar) as advance:
        arrays = collect(data, run.drawer, stored, run.shape, request.rng, request.cores, advance)
    trouble = run.problem
    if not trouble and request.convergence_checks and run.moved is not None:
        trouble = convergence_problem(run.moved)
    if trouble and (run.problem or not request.quiet):
        warn_not_converged(trouble)
    kept = min((array.shape[1] for array in arrays.values()), default=request.draws)
    if kept < request.draws:
        log.warning("conjugacy: interrupted; returning %d draws a chain.", kept)
    labels = Labels.of(data, with_rows=not problem.statistics)
    labels.coords |= options.get("coords") or {}
    labels.dims = labels.dims | (options.get("dims") or {})
    stats = {name: values[:, :kept] for name, values in run.stats.items()}
    attrs = {"tuning_steps": 0, **run.attrs, "method": route.method}
    attrs |= {"not_converged": trouble} if trouble else {}
    tree = build_tree(labels, arrays, stats, **attrs)
    _add_log_densities(tree, problem, request)
    return tree


def _add_log_densities(tree: xr.DataTree, problem: Problem, request: Request) -> None:
    model = problem.data.graph.model
    wanted = {"log_likelihood": pm.compute_log_likelihood, "log_prior": pm.stats.compute_log_prior}
    for group, compute in wanted.items():
        if names := request.idata_kwargs.get(group):
            if problem.statistics or problem.data.replaced:
                raise InvalidInputError(f"{group} needs the rows in the model: use pm.set_data.")
            if absent := [v.name for v in model.free_RVs if v.name not in tree["posterior"]]:
                raise InvalidInputError(f"{group} needs {absent} too: add them to var_names.")
            compute(
                tree, var_names=None if names is True else names, model=model, progressbar=False
            )
