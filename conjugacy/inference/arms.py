"""`compare_arms`: which arm of an experiment is best, and what a wrong choice would cost."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.families import Law
from conjugacy.families.laws.gathered import elements
from conjugacy.inference.exact import Posterior
from conjugacy.inference.log_likelihood import posterior_group
from conjugacy.routes.trees import Labels

MAX_INTEGRATED = 400  # arms squared, times the number of separate comparisons
TOLERANCE = 1e-5  # in the sum of the probabilities
DRAWS = 200_000
# Each arm's quantiles at these levels make the grid, so it is fine wherever any arm has mass.
_LEVELS = special.ndtr(np.linspace(-8, 8, 3001))


def _by_quadrature(laws: Sequence[Law], sign: int) -> np.ndarray:
    """Means, probabilities and losses (3, arms) of independent arms. NaN marks a failure.

    With F the CDF of one arm and G that of the best of the others, the arm is best with
    probability ∫ G dF, and its expected loss is ∫ F (1 - G) dx.
    """
    grid = np.unique([law.ppf(_LEVELS) for law in laws])
    grid = grid[np.isfinite(grid)]
    own = np.array([law.cdf(grid) for law in laws])
    if sign < 0:
        grid, own = -grid[::-1], 1 - own[:, ::-1]
    others = np.array([np.delete(own, arm, axis=0).prod(0) for arm in range(len(laws))])
    best, means = np.trapezoid(others, own), np.array([law.mean() for law in laws])
    # Mass can lie closer to a bound than floating point resolves, and a tail beyond the grid.
    missed = np.abs(grid[0] + np.trapezoid(1 - own, grid) - sign * means)
    spreads = np.array([np.ptp(law.interval(0.9)) for law in laws])
    sound = abs(best.sum() - 1) < TOLERANCE and np.all(missed < 1e-3 * spreads)
    return np.where(sound, [means, best, np.trapezoid(own * (1 - others), grid)], np.nan)


def _by_draws(values: np.ndarray, sign: int) -> np.ndarray:
    """The same, (3, comparisons, arms), from draws (count, comparisons, arms). Ties are shared."""
    if not np.isfinite(values).all():
        raise InvalidInputError("The arms cannot be compared, as some draws are not finite.")
    loss = (sign * values).max(-1, keepdims=True) - sign * values
    wins = (loss == 0) / (loss == 0).sum(-1, keepdims=True)
    return np.array([values.mean(0), wins.mean(0), loss.mean(0)])


def _positions(shapes: Mapping[str, tuple[int, ...]], labels: Labels, dim: Any) -> np.ndarray:
    """Where the arms of each comparison are among all the elements, (comparisons, arms)."""
    (name, shape), *others = shapes.items()
    positions = np.arange(sum(map(prod, shapes.values())))
    if others:
        if dim is not None or set(shapes.values()) != {shape}:
            raise InvalidInputError(
                f"Variables that are each an arm need one shape and no dim, but have {shapes}."
            )
        return positions.reshape(len(shapes), -1).T
    dims, _ = labels.axes(name, shape)
    if dim is None and len(dims) == 1:
        [dim] = dims
    if not dims or (dim in dims and shape[dims.index(dim)] < 2):
        raise InvalidInputError(f"{name!r} is a single arm. Name a vector, or several variables.")
    if dim not in dims:
        raise InvalidInputError(f"dim must name the arms' dimension among {dims}, not {dim!r}.")
    axis = dims.index(dim)
    return np.moveaxis(positions.reshape(shape), axis, -1).reshape(-1, shape[axis])


def _are_independent(post: Posterior, names: Sequence[str]) -> bool:
    blocks = post.collapsed.blocks
    return all(name in blocks and not blocks[name].family.core for name in names)


def _with_exact_means(found: np.ndarray, means: np.ndarray, sign: int) -> np.ndarray:
    """Draws have a finite mean even where the law has none, and then a loss is infinite."""
    upwards, downwards = ~(sign * means < np.inf), ~(sign * means > -np.inf)
    endless = downwards | (upwards.sum(1, keepdims=True) > upwards)
    return np.array([means, found[1], np.where(endless, np.inf, found[2])])


def compare_arms(
    result: Any,
    var_names: Any,
    *,
    dim: str | None = None,
    lower_is_better: bool = False,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """Give each arm of an A/B test its probability of being best, and its expected loss.

    The expected loss of an arm is the posterior mean of how far it falls short of the best arm, in
    the variable's own units. Independent arms in closed form are integrated numerically, to about
    four digits. Other arms are compared by joint draws.

    Parameters
    ----------
    result : Posterior or xarray.DataTree
        From `posterior`, or from any sampler.
    var_names : str or list of str
        A variable or Deterministic whose elements are the arms, or several that are each one arm.
    dim : str, optional
        The arms' dimension, if the variable has several. Each setting of the others is a
        comparison of its own.
    lower_is_better : bool
        Whether the best arm is the lowest, as for a failure rate.
    random_seed : int or numpy.random.Generator
        For the draws, where a `Posterior` has to make some.

    Returns
    -------
    pandas.DataFrame
        A row for each arm, with its `mean`, `p_best` and `expected_loss`. `attrs["draws"]` is the
        number of draws that were used, or 0.

    Examples
    --------
    >>> with pm.Model(coords={"arm": ["old", "new"]}) as model:
    ...     p = pm.Beta("p", 1, 1, dims="arm")
    ...     y = pm.Binomial("y", 1000, p, observed=[100, 120])
    >>> cj.compare_arms(cj.posterior(model), "p").round(4)
              mean  p_best  expected_loss
    p[old]  0.1008  0.0768         0.0204
    p[new]  0.1208  0.9232         0.0005
    """
    asked = var_names if isinstance(var_names, list | tuple) else [var_names]
    names = [str(getattr(name, "name", name)) for name in asked]
    sign = -1 if lower_is_better else 1
    known: Any
    if isinstance(result, Posterior):
        data, labels = result.inputs.data, result.labels
        known = data.graph.free | data.graph.deterministics
    else:
        known = posterior_group(result).to_dataset().transpose("chain", "draw", ...)
        labels = Labels(dict(known.indexes), {name: known[name].dims[2:] for name in known})
    if not names or len(set(names) & set(known)) < len(names):
        raise InvalidInputError(f"var_names must be distinct ones of {list(known)}, not {names}.")
    if isinstance(result, Posterior):
        shapes = {name: data.evaluate(known[name], data.probe).shape[:-1] for name in names}
    else:
        shapes = {name: known[name].shape[2:] for name in names}
    positions = _positions(shapes, labels, dim)

    found, count = np.full((3, *positions.shape), np.nan), 0
    exact = isinstance(result, Posterior) and _are_independent(result, names)
    if exact and positions.size * positions.shape[1] <= MAX_INTEGRATED:
        laws = [elements(result[n], np.array(i)) for n in names for i in range(prod(shapes[n]))]
        with np.errstate(all="ignore"):
            found = np.stack([_by_quadrature([laws[i] for i in row], sign) for row in positions], 1)
    if np.isnan(found).any():
        if isinstance(result, Posterior):
            arrays = [each.values for each in result.drawn(names, DRAWS, random_seed).values()]
        else:
            arrays = [known[name].values.reshape(-1, *shapes[name]) for name in names]
        count = len(arrays[0])
        values = np.concatenate([array.reshape(count, -1) for array in arrays], 1, dtype=float)
        found = _by_draws(values[:, positions], sign)
        if isinstance(result, Posterior):
            with suppress(NotConjugateError):
                means = np.concatenate([np.ravel(result[name].mean()) for name in names])
                found = _with_exact_means(found, means[positions], sign)
    index = [element for name in names for element in labels.elements(name, shapes[name])]
    columns = found.reshape(3, -1).T[positions.ravel().argsort()]
    frame = pd.DataFrame(columns, index, ["mean", "p_best", "expected_loss"])
    frame.attrs["draws"] = count
    return frame
