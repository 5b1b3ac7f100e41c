"""`sample`: pm.sample's arguments and result, by the fastest way that is proved right."""

import inspect
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.sampling import mcmc
from pymc.util import get_random_generator

from conjugacy.blocks.marginal import Marginal
from conjugacy.errors import InvalidInputError, NotConjugateError, TooLargeError
from conjugacy.inference.inputs import Inputs, bind
from conjugacy.log import log
from conjugacy.model.plan import make_plan
from conjugacy.numerics.resources import available_cores, one_blas_thread
from conjugacy.routes.choice import Method, Strategy, choose_strategy
from conjugacy.routes.progress import progress_bar
from conjugacy.routes.reduction import Reduction, reducible_plan
from conjugacy.routes.remainder import UnreliableError, find_start, sample_marginal
from conjugacy.routes.runs import (
    Request,
    Run,
    dimension_of,
    listed,
    warn_not_converged,
    warn_unless_converged,
)
from conjugacy.routes.trees import (
    Labels,
    build_tree,
    collect,
    require_counts,
    require_room,
    stored_names,
)

MAX_COUPLED = 12  # dimensions in which the reduced model's gradient is worth its differences
_ASK_FOR_PYMC = ("step", "nuts_sampler", "trace", "callback")
_STEP_ARGUMENTS = {"target_accept", "max_treedepth", "step_scale", "nuts", "hmc", "metropolis"}
_STEP_ARGUMENTS |= {"binary_metropolis", "binary_gibbs_metropolis", "slice", "early_max_treedepth"}
_ARGUMENTS = {*inspect.signature(mcmc.sample).parameters, *_STEP_ARGUMENTS}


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
    """Draw from the posterior of any PyMC model. The arguments are those of `pm.sample`, and:

    data: replaces the model's rows; anything that `summarize` takes or returns.
    integrate: exactly the variables to integrate out. `[]` sends the model to `pm.sample`.

    NUTS's tuning arguments apply only where NUTS runs. `posterior.attrs` has the `method`, and
    the `log_evidence` with its `log_evidence_error` where they are known.
    """
    started, model = time.perf_counter(), pm.modelcontext(model)
    integrate = [integrate] if isinstance(integrate, str) else integrate
    common = {
        "draws": draws,
        "chains": chains,
        "cores": cores,
        "random_seed": random_seed,
        **kwargs,
    }
    common |= {"progressbar": progressbar, "quiet": quiet}
    common["compute_convergence_checks"] = compute_convergence_checks

    def whole_model(reason: str) -> xr.DataTree:
        if data is not None:
            raise NotConjugateError(
                f"This model goes to pm.sample ({reason}), which takes no data=. Use pm.set_data."
            )
        if not quiet:
            log.info("conjugacy: sampling with pm.sample, because %s.", reason.rstrip("."))
        own = {"var_names": var_names, "initvals": initvals, "idata_kwargs": idata_kwargs}
        return pm.sample(model=model, **own, **common)

    asked = [name for name in _ASK_FOR_PYMC if kwargs.get(name) is not None]
    asked += [] if kwargs.get("return_inferencedata", True) else ["return_inferencedata"]
    if asked or not model.free_RVs:
        return whole_model(f"{asked[0]}= was given" if asked else "it has no free variables")
    if unexpected := kwargs.keys() - _ARGUMENTS:
        raise TypeError(f"sample() got unexpected arguments: {', '.join(sorted(unexpected))}.")
    cores = cores or min(4, available_cores())
    chains = max(2, cores) if chains is None else chains
    require_counts(draws, chains)

    first = initvals if initvals is None or isinstance(initvals, Mapping) else initvals[0]
    named = {str(getattr(key, "name", key)): value for key, value in (first or {}).items()}
    if unknown := named.keys() - {v.name for v in [*model.free_RVs, *model.value_vars]}:
        raise InvalidInputError(f"initvals has {sorted(unknown)}, which are no free variables.")
    seed = None if isinstance(random_seed, int) and random_seed == -1 else random_seed
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31)
    shown, options = bool(progressbar) and not quiet, dict(idata_kwargs or {})
    request = Request(draws, chains, cores, get_random_generator(seed), named, shown, common)
    try:
        inputs = bind(model, data)
        strategy = choose_strategy(inputs.data, integrate)
        run: Run | str = strategy.reason
        if strategy.plan is not None:
            stored = stored_names(inputs.data, var_names, options.get("include_transformed", False))
            require_room(inputs.data, stored, chains * draws)
            with one_blas_thread():
                run = _follow(strategy, inputs, request, integrate)
    except NotImplementedError as error:  # an operation that runs on some compiled backend only
        run = f"part of its graph cannot be evaluated without compiling ({error})"
    if isinstance(run, str):
        return whole_model(run)
    if not quiet:
        log.info("conjugacy: %s.", run.description)
    with progress_bar("Drawing", run.shape[0] * run.shape[1], shown) as advance:
        arrays = collect(inputs.data, run.drawer, stored, run.shape, request.rng, cores, advance)
    if run.problem:
        warn_not_converged(run.problem)
    elif compute_convergence_checks and run.moved is not None and not quiet:
        warn_unless_converged(run.moved)
    kept = min((array.shape[1] for array in arrays.values()), default=draws)
    if kept < draws:
        log.warning("conjugacy: interrupted; returning %d draws a chain.", kept)
    labels = Labels.of(inputs.data, with_rows=not inputs.statistics)
    labels.coords |= options.get("coords") or {}
    labels.dims = labels.dims | (options.get("dims") or {})
    stats = {name: values[:, :kept] for name, values in run.stats.items()}
    attrs = {"sampling_time": time.perf_counter() - started, "tuning_steps": 0, **run.attrs}
    attrs |= {"not_converged": run.problem} if run.problem else {}
    return _with_log_densities(build_tree(labels, arrays, stats, **attrs), model, options, data)


def _with_log_densities(tree: xr.DataTree, model: Any, options: dict[str, Any], data: Any) -> Any:
    wanted = {"log_likelihood": pm.compute_log_likelihood, "log_prior": pm.stats.compute_log_prior}
    for group, compute in wanted.items():
        if names := options.get(group):
            if data is not None:
                raise InvalidInputError(f"{group} needs the rows in the model: use pm.set_data.")
            if absent := [v.name for v in model.free_RVs if v.name not in tree["posterior"]]:
                raise InvalidInputError(f"{group} needs {absent} too: add them to var_names.")
            compute(
                tree, var_names=None if names is True else names, model=model, progressbar=False
            )
    return tree


def _follow(
    strategy: Strategy, inputs: Inputs, request: Request, integrate: Collection[str] | None
) -> Run | str:
    """A run, or why the whole model goes to PyMC."""
    structure, plan, reason = strategy.structure, strategy.plan, strategy.reason
    assert structure is not None and plan is not None
    if strategy.mixture is not None:
        return strategy.mixture.sample(request, inputs.statistics, structure.unnormalised is None)
    if strategy.method in (Method.CLOSED_FORM, Method.COLLAPSED):
        arguments = (inputs.data, inputs.statistics, strategy.settings(), request.cores)
        try:
            try:
                marginal = Marginal(structure, plan, *arguments)
            except NotConjugateError:  # these indices tie the Gaussian block to several scales
                plan = make_plan(structure.variables, structure.factors, plan.integrated)
                marginal = Marginal(structure, plan, *arguments)
            return _collapsed(marginal, request)
        except (UnreliableError, TooLargeError) as error:
            if integrate is not None and isinstance(error, TooLargeError):
                raise
            reason = str(error)
            if strategy.enumerated or isinstance(error, TooLargeError):
                return reason
    if strategy.method == Method.PYMC or not plan.integrated:
        for factor in structure.factors.values():
            factor.validate(inputs.data)
        return reason
    plan = reducible_plan(structure, integrate)
    reduction = Reduction(structure, plan, inputs.data, inputs.statistics)
    removed, coupled = (dimension_of(inputs.data, n) for n in (plan.integrated, reduction.coupled))
    worthwhile = not coupled or (coupled <= MAX_COUPLED and removed >= 4 * coupled)
    if not plan.integrated or not (worthwhile or integrate or inputs.statistics):
        return reason
    return _reduced(reduction, request, reason)


def _collapsed(marginal: Marginal, request: Request) -> Run:
    plan, shape = marginal.plan, (request.chains, request.draws)
    attrs: dict[str, Any] = {}
    enumerated = list(marginal.settings[0])
    if plan.remainder:
        with progress_bar("Sampling", shape[0] * shape[1], request.progressbar) as advance:
            chains = sample_marginal(marginal, shape, request.rng, request.initvals, advance)
        moved, shape = chains.points, chains.log_density.shape
        stats = {"marginal_logp": chains.log_density, "accepted": chains.accepted}
        evidence = chains.log_evidence, chains.log_evidence_error
        vectors = moved.reshape(shape[0] * shape[1], -1)
        steps = [f"sampled {listed(plan.remainder)} by Metropolis steps"]
    else:
        vectors, moved, stats = np.empty((shape[0] * shape[1], 0)), None, {}
        find_start(marginal, request.rng)
        evidence, steps = (marginal(vectors[:1]).item(), 0.0), []
    if evidence[0] is not None and marginal.structure.unnormalised is None:
        attrs = {"log_evidence": evidence[0], "log_evidence_error": evidence[1]}
    steps += [f"enumerated {listed(enumerated)}"] if enumerated else []
    exact = [*plan.scales, *plan.integrated, *plan.forward]
    attrs["method"] = (Method.COLLAPSED if steps else Method.CLOSED_FORM).value
    if steps:
        description = "; ".join(steps + [f"drew {listed(exact)} exactly"] * bool(exact))
    else:
        description = f"closed form; independent draws of {listed(exact)}"
    chosen = marginal.choose_settings(vectors, request.rng)

    def drawer(index: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return marginal.draw(vectors[index], chosen[index], rng)

    return Run(description, drawer, shape, stats, attrs, moved)


def _reduced(reduction: Reduction, request: Request, reason: str) -> Run:
    plan, model = reduction.plan, reduction.build()
    initvals = {name: v for name, v in (request.initvals or {}).items() if name in plan.remainder}
    arguments = {**request.pymc_arguments, "chains": request.chains, "initvals": initvals or None}
    tree = pm.sample(model=model, var_names=list(plan.remainder), **arguments)
    shape = (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"])
    arrays = {name: tree["posterior"][name].values for name in plan.remainder}
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}

    def drawer(index: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        values = {name: np.moveaxis(array[index], 0, -1) for name, array in flat.items()}
        return reduction.collapsed.draw(values, len(index), rng)

    description = (
        f"sampled {listed(plan.remainder)} with pm.sample on the reduced model, because {reason}; "
        f"drew {listed([*plan.integrated, *plan.forward])} exactly"
    )
    stats = {name: array.values for name, array in tree["sample_stats"].items()}
    tuning = tree["posterior"].attrs.get("tuning_steps", 0)
    return Run(
        description, drawer, shape, stats, {"method": Method.REDUCED.value, "tuning_steps": tuning}
    )
