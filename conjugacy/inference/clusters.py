"""How many clusters a mixture's rows form, and which rows lie together.

Neither depends on how the components are numbered, so both also serve for a Dirichlet process.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from conjugacy.inference.mixture_rows import prepare
from conjugacy.labels.values import SIZES, in_chunks, select
from conjugacy.numerics.resources import require_memory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAST_DRAWS = 4_000  # of the labels; with fewer draws of the parameters, each is used again
PLOTTED_ROWS = 400


def _draws(idata: Any, model: Any, var_name: str | None) -> tuple[Any, dict[str, np.ndarray], int]:
    _, likelihood, values, count = prepare(idata, model, None, var_name)
    index = np.resize(np.arange(count), -(-LEAST_DRAWS // count) * count)
    return likelihood, select(values, index), len(index)


def number_of_clusters(
    idata: Any,
    model: Any = None,
    *,
    var_name: str | None = None,
    least_size: int = 1,
    random_seed: Any = 0,
) -> xr.DataArray:
    """The posterior probability of each number of occupied components.

    The labels are drawn afresh given each draw of the parameters, so the model need not declare
    them.

    Parameters
    ----------
    idata : xarray.DataTree
        Draws from `sample` or from `pm.sample`.
    model : pymc.Model, optional
        The model that was sampled. Inside `with model:` it may be left out.
    var_name : str, optional
        The observed or label variable of the mixture, if the model has several.
    least_size : int, default 1
        How many rows a component needs to count as a cluster.
    random_seed : int or numpy.random.Generator, default 0
        For the draws of the labels.

    Returns
    -------
    xarray.DataArray
        Probabilities along `clusters`, which runs from 0 to the number of components.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 5, 10, shape=2)
    ...     y = pm.NormalMixture("y", [0.5, 0.5], mu, 0.5, observed=[0.1, -0.2, 9.9, 10.3])
    >>> idata = cj.sample(100, model=model, random_seed=0, quiet=True)
    >>> float(cj.number_of_clusters(idata, model).sel(clusters=2))
    1.0
    """
    likelihood, values, count = _draws(idata, model, var_name)
    rng, numbers = np.random.default_rng(random_seed), np.arange(likelihood.mixture.count + 1)
    step = int(np.clip(4e6 // likelihood.size, 32, count))
    sizes = [likelihood.draw_given(*chunk, rng)[SIZES] for chunk in in_chunks(values, count, step)]
    occupied = (np.concatenate(sizes, axis=1) >= least_size).sum(0)
    shares = np.bincount(occupied, minlength=len(numbers)) / count
    return xr.DataArray(shares, {"clusters": numbers}, ["clusters"], "probability")


def same_cluster(
    idata: Any,
    model: Any = None,
    *,
    var_name: str | None = None,
    rows: Any = None,
    random_seed: Any = 0,
) -> xr.DataArray:
    """The posterior probability that two rows come from the same component, for every pair.

    Parameters
    ----------
    idata : xarray.DataTree
        Draws from `sample` or from `pm.sample`.
    model : pymc.Model, optional
        The model that was sampled. Inside `with model:` it may be left out.
    var_name : str, optional
        The observed or label variable of the mixture, if the model has several.
    rows : array of int or slice, optional
        The positions of the rows to compare. By default all are.
    random_seed : int or numpy.random.Generator, default 0
        For the draws of a hidden Markov chain's states. Independent labels need none.

    Returns
    -------
    xarray.DataArray of shape (row, other_row)

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 5, 10, shape=2)
    ...     y = pm.NormalMixture("y", [0.5, 0.5], mu, 0.5, observed=[0.1, -0.2, 9.9, 10.3])
    >>> idata = cj.sample(100, model=model, random_seed=0, quiet=True)
    >>> cj.same_cluster(idata, model).values[0].round(2)
    array([1., 1., 0., 0.])
    """
    _, likelihood, values, count = prepare(idata, model, None, var_name)
    mixture, rng = likelihood.mixture, np.random.default_rng(random_seed)
    if chained := mixture.transitions is not None:
        likelihood, values, count = _draws(idata, model, var_name)
    chosen = np.atleast_1d(np.arange(mixture.rows)[slice(None) if rows is None else rows])
    require_memory(24.0 * len(chosen) ** 2, "Every pair of rows", "Choose some with rows=[...].")
    total = np.zeros((len(chosen), len(chosen)))
    for chunk in likelihood.chunks(values, count, least=32):
        if chained:
            labels = likelihood.labels(*chunk, rng)[chosen]
            shares = 1.0 * (labels[:, None] == np.arange(mixture.count)[:, None])
        else:
            shares = likelihood.probabilities(*chunk)[chosen]
        flat = shares.reshape(len(chosen), -1)
        total += flat @ flat.T
    together = np.where(chosen == chosen[:, None], 1.0, total / count)
    return xr.DataArray(
        together, {"row": chosen, "other_row": chosen}, ["row", "other_row"], "probability"
    )


def plot_clusters(idata: Any, model: Any = None, *, var_name: str | None = None) -> "Figure":
    """Plot `number_of_clusters` beside `same_cluster`.

    Rows that tend to share a cluster are put side by side. Of many rows, 400 are shown.

    Parameters
    ----------
    idata : xarray.DataTree
        Draws from `sample` or from `pm.sample`.
    model : pymc.Model, optional
        The model that was sampled. Inside `with model:` it may be left out.
    var_name : str, optional
        The observed or label variable of the mixture, if the model has several.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 5, 10, shape=2)
    ...     y = pm.NormalMixture("y", [0.5, 0.5], mu, 0.5, observed=[0.1, -0.2, 9.9, 10.3])
    >>> idata = cj.sample(100, model=model, random_seed=0, quiet=True)
    >>> cj.plot_clusters(idata, model).axes[0].get_xlabel()
    'occupied components'
    """
    from matplotlib import pyplot, ticker
    from scipy.cluster import hierarchy

    rows = prepare(idata, model, None, var_name)[0].rows
    shown = np.linspace(0, rows - 1, min(rows, PLOTTED_ROWS)).round().astype(int)
    number = number_of_clusters(idata, model, var_name=var_name)[1:]
    together = same_cluster(idata, model, var_name=var_name, rows=shown).values
    if len(shown) > 2:
        distances = (1 - together[np.triu_indices(len(shown), 1)]).clip(0)
        order = hierarchy.leaves_list(
            hierarchy.linkage(distances, "average", optimal_ordering=True)
        )
        together = together[order][:, order]
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    left.bar(number["clusters"], number)
    left.set(title="How many clusters", xlabel="occupied components", ylabel="probability")
    left.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    left.spines[["top", "right"]].set_visible(False)
    figure.colorbar(right.imshow(together, vmin=0, vmax=1, cmap="Blues"), label="probability")
    right.set(
        title="Two rows share a cluster", xlabel="rows, like beside like", xticks=[], yticks=[]
    )
    return figure
