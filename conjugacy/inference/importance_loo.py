"""`loo`: leave-one-out from draws, with the blocks integrated out for the rows that need it."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp

from conjugacy.errors import InvalidInputError, NotConjugateError, TooLargeError
from conjugacy.graph.factorize import factorize
from conjugacy.inference.bambi import as_pymc
from conjugacy.inference.exact import solve
from conjugacy.inference.inputs import Inputs, bind
from conjugacy.inference.log_likelihood import posterior_group
from conjugacy.inference.loo import likelihoods_named, pooled, totals
from conjugacy.model.plan import make_plan
from conjugacy.numerics.diagnostics import rhat_and_ess
from conjugacy.numerics.resources import one_blas_thread
from conjugacy.predictives.integrated import IntegratedRows
from conjugacy.routes.pointwise import log_densities, read_values
from conjugacy.routes.trees import Labels

MIN_DRAWS = 100
DOUBTFUL_K = 0.3  # Pareto k is often estimated too low, so rows well under 0.7 are redone too
SAMPLED_ROWS = 50  # from which the efficiency of the chains is estimated


@dataclass(kw_only=True, repr=False)
class IntegratedLOO(ELPDDataLOO):
    """ArviZ's leave-one-out result. `integrated` marks the rows that were integrated."""

    integrated: xr.DataArray

    def _header(self) -> str:
        count = int(self.integrated.sum())
        note = f"\nThe conjugate variables were integrated out for {count} observations."
        return super()._header() + note * bool(count)


def _smoothed(densities: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's Pareto-smoothed harmonic mean of densities (rows, draws), in logs; and its k."""
    count = densities.shape[1]
    # Where a whole tail's draws tie for the largest weight, there is no tail to fit.
    last = int(min(count / 5, 3 * np.sqrt(count))) - 1
    spread = np.partition(densities, last, axis=1)[:, last] - densities.min(1, initial=np.inf)
    tailed = np.isfinite(densities).all(1) & (spread > 1e-10)
    means = np.log(count) - logsumexp(-densities, axis=1)
    shapes = np.where(np.isfinite(means), 0.0, np.inf)
    if tailed.any():
        weights, shapes[tailed] = array_stats.psislw(densities[tailed], efficiency)
        means[tailed] = logsumexp(weights + densities[tailed], axis=1)
    return means, shapes


def _rows(
    name: str, likelihood: np.ndarray, blocks: Callable[[], IntegratedRows]
) -> list[np.ndarray]:
    """Each row's log density without it and with it, its k, and whether it was integrated."""
    chains, length, *shape = likelihood.shape
    count, flat = chains * length, likelihood.reshape(chains, length, -1)
    densities = np.ascontiguousarray(flat.reshape(count, -1).T)
    some = flat[..., :: max(len(densities) // SAMPLED_ROWS, 1)]
    efficiency = (
        np.clip(np.median(rhat_and_ess(some)[1]) / count, 250 / count, 1) if some.size else 1
    )
    without, shapes = _smoothed(densities, efficiency)
    integrated = np.zeros(len(densities), bool)
    if len(rows := np.flatnonzero(~(shapes <= DOUBTFUL_K))):
        with suppress(NotConjugateError, TooLargeError), one_blas_thread():
            steadier = blocks().densities(name, rows, count)
            found = np.isfinite(steadier).all(1)
            rows = rows[found]
            without[rows], shapes[rows] = _smoothed(steadier[found], efficiency)
            integrated[rows] = True
    within = logsumexp(densities, axis=1) - np.log(count)
    return [array.reshape(shape) for array in (without, within, shapes, integrated)]


def _blocks(inputs: Inputs, posterior: Any) -> IntegratedRows:
    structure = factorize(inputs.data.graph)
    plan = make_plan(structure.variables, structure.factors)
    if plan.scales:  # which stay at their draws here
        plan = make_plan(structure.variables, structure.factors, plan.integrated)
    values = read_values(posterior, inputs.data, plan.remainder) if plan.integrated else {}
    return IntegratedRows(structure, plan, inputs.data, values)


def loo(idata: xr.DataTree, model: Any = None, *, var_name: Any = None) -> ELPDDataLOO:
    """Estimate each row's predictive density given all the other rows, without compiling.

    It starts as `az.loo` does, by Pareto-smoothed importance sampling. That fails for a row that
    largely decides its own group's effect. For such rows the conjugate variables are integrated
    out, and only the others are reweighted. A model in closed form gets `Posterior.loo`, which is
    exact and reads no draws.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any sampler. It needs no `log_likelihood` group, and is not changed.
    model : pm.Model or bambi.Model, optional
        By default, the model of the enclosing `with` block.
    var_name : str or list of str, optional
        The likelihood, or several whose rows are pooled. By default, the only one.

    Returns
    -------
    arviz_stats.utils.ELPDDataLOO
        What `az.loo` returns, with the pointwise values. `az.compare` takes it.

    Examples
    --------
    >>> with pm.Model():
    ...     effect = pm.Normal("effect", 0, pm.Gamma("spread", 20, 5), shape=6)
    ...     y = pm.Normal("y", effect, 0.5, observed=[2.0, -1.0, 4.0, 6.0, -5.0, 0.5])
    ...     result = cj.loo(cj.sample(random_seed=1, quiet=True))
    >>> round(result.elpd), result.warning
    (-17, False)
    """
    draws, inner = as_pymc(idata, model)
    posterior, inputs = posterior_group(draws), bind(inner)
    names = likelihoods_named(inputs, var_name)
    observed: Any = idata.children.get("observed_data", {})
    for name in [name for name in names if name in observed]:
        own = inputs.data.value(inputs.data.graph.observations[name])
        if not np.array_equal(np.ravel(observed[name]), own.ravel()):
            raise InvalidInputError(
                f"These draws are for other observations of {name!r} than the model now holds. "
                "Give the model those rows, with pm.set_data."
            )
    with suppress(NotConjugateError):
        return solve(inputs).loo(names)
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    if count < MIN_DRAWS or posterior.sizes["draw"] < 4:
        raise InvalidInputError(f"Leave-one-out needs {MIN_DRAWS} draws, and 4 in each chain.")
    labels, blocks = Labels.of(inputs.data, False), cache(lambda: _blocks(inputs, posterior))
    likelihoods = log_densities(posterior, inputs.data, names, labels)
    with np.errstate(all="ignore"):
        results = {name: _rows(name, likelihoods[name].values, blocks) for name in names}
    without, within, shapes, integrated = pooled(inputs, results)
    good = min(1 - 1 / np.log10(count), 0.7)
    if bad := int((~(shapes <= good)).sum()):
        warnings.warn(
            f"Pareto k is over {good:.2f} for {bad} of {shapes.size} observations, so their "
            "estimates are not reliable. Refit without each of them, or use K-fold "
            "cross-validation.",
            UserWarning,
            stacklevel=2,
        )
    diagnostics = {"pareto_k": shapes, "good_k": good, "warning": bool(bad)}
    return IntegratedLOO(
        **totals(without, within), **diagnostics, n_samples=count, integrated=integrated
    )
