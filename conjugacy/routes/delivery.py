"""Turn a route's run into the DataTree that the user gets, and warn if it has not converged."""

from typing import Any

import xarray as xr

from conjugacy.errors import InvalidInputError
from conjugacy.log import log
from conjugacy.routes.interface import Request, Route
from conjugacy.routes.pointwise import chosen_names, log_densities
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
    if "log_evidence" not in attrs:
        attrs["evidence_reason"] = _why_no_evidence(problem, route, run)
    tree = build_tree(labels, arrays, stats, **attrs)
    _add_log_densities(tree, problem, request, labels)
    return tree


def _why_no_evidence(problem: Problem, route: Route, run: Run) -> str:
    if problem.whole.unnormalised is not None:
        return problem.whole.unnormalised
    if run.problem:
        return f"the run has not converged: {run.problem}"
    if run.moved is None and "diverging" in run.stats:
        return "PyMC's samplers do not estimate it"
    return f"the {route.method} method made local moves, or too few draws to estimate it"


def _add_log_densities(
    tree: xr.DataTree, problem: Problem, request: Request, labels: Labels
) -> None:
    graph = problem.data.graph
    groups = {"log_likelihood": (graph.observed, "observed"), "log_prior": (graph.free, "free")}
    for group, (available, kind) in groups.items():
        if asked := request.idata_kwargs.get(group):
            names = chosen_names(asked, available, kind)
            if gone := [name for name in names if name in problem.statistics]:
                raise InvalidInputError(
                    f"{group} needs the rows of {gone}, and only their statistics were kept. Give "
                    "the rows as arrays, or use pm.set_data."
                )
            posterior = tree["posterior"]
            tree[group] = log_densities(posterior, problem.data, names, labels, request.cores)
