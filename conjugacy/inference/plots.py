"""A picture of a posterior's marginals, with a panel for each variable."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from conjugacy.families.laws.gathered import elements
from conjugacy.inference.summary import Drawn, Marginal
from conjugacy.routes.trees import Labels

MAX_CURVES = 6  # elements whose densities share a panel; more are shown as intervals
MAX_NAMED = 30  # intervals that are labelled
MAX_INTERVALS = 2000
COLUMNS = 3


def _picked(law: Marginal, index: Any) -> Marginal:
    if isinstance(law, Drawn):
        return Drawn(law.values.reshape(len(law.values), -1)[:, index])
    return elements(law, np.asarray(index))


def _curve(law: Marginal) -> tuple[np.ndarray, np.ndarray, bool]:
    """Cells' edges, the mean density in each, and whether the values are whole numbers.

    Means over cells stay finite at a spike or a point mass, where the density does not.
    """
    low, first, third, high = (float(law.ppf(q)) for q in (0.001, 0.25, 0.75, 0.999))
    reach = 5 * (third - first) or np.inf  # heavy tails would leave the bulk in one cell
    low, high = max(low, first - reach), min(high, third + reach)
    drawn = isinstance(law, Drawn)
    values = law.values if isinstance(law, Drawn) else np.asarray(law.sample(50, rng=0))
    if whole := bool(np.all(values == np.round(values.astype(float))) and high < 2**40):
        step = max(1, int(high - low) // 60)
        edges = np.arange(np.floor(low) - 0.5, high + 0.5 + step - 1e-3, step)
    else:
        margin = 1e-6 * (high - low) or 1e-3 * abs(high)
        edges = np.linspace(low - margin, high + margin, 61 if drawn else 301)
    if isinstance(law, Drawn):
        masses = np.histogram(values.astype(float), edges)[0] / len(values)
    else:
        masses = np.diff(law.cdf(edges))
    return edges, masses / np.diff(edges), whole


def _densities(axes: Any, law: Marginal, names: list[str], prob: float) -> None:
    handles = []
    for position in range(len(names)):
        one, color = _picked(law, position), f"C{position}"
        (edges, heights, whole), (lower, upper) = _curve(one), one.interval(prob)
        middles = (edges[1:] + edges[:-1]) / 2
        inside = (lower <= edges[1:]) & (edges[:-1] <= upper)
        if whole or isinstance(one, Drawn):
            handles.append(axes.stairs(heights, edges, color=color, linewidth=1.5))
            axes.stairs(heights * inside, edges, color=color, alpha=0.25, fill=True)
        else:
            handles += axes.plot(middles, heights, color=color)
            axes.fill_between(middles, heights, where=inside, color=color, alpha=0.25, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=whole, min_n_ticks=1))
    axes.set(ylim=(0, None), yticks=[])
    axes.spines["left"].set_visible(False)
    if law.shape:
        for text in axes.legend(handles, names, fontsize=8, frameon=False).get_texts():
            text.set_parse_math(False)


def _intervals(axes: Any, law: Marginal, names: list[str], prob: float) -> None:
    shown, rows = _picked(law, np.arange(len(names))), np.arange(len(names))
    named = len(names) <= MAX_NAMED
    axes.hlines(rows, *shown.interval(prob), color="C0", linewidth=1.5 if named else 0.6)
    axes.plot(shown.ppf(0.5), rows, "o", color="k", markersize=3.5 if named else 1)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    if named:
        axes.set_yticks(rows, names, parse_math=False, fontsize=8)
    else:
        size = prod(law.shape)
        axes.set_ylabel("element" if size == len(names) else f"first elements of {size:,}")


def plot_marginals(marginals: Mapping[str, Marginal], labels: Labels, prob: float) -> Figure:
    """The figure of `Posterior.plot`."""
    sizes = {name: size for name, law in marginals.items() if (size := prod(law.shape))}
    columns = int(np.clip(len(sizes), 1, COLUMNS))
    needs = [max(2.4, 0.15 * min(size, MAX_NAMED) + 0.6) for size in sizes.values()] or [1.0]
    heights = [max(needs[start : start + columns]) for start in range(0, len(needs), columns)]
    figure = pyplot.figure(
        figsize=(max(3.6 * columns, 5), sum(heights) + 0.4), layout="constrained"
    )
    pyplot.close(figure)  # so that a notebook shows it once, and a loop does not hoard figures
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    for position, (name, size) in enumerate(sizes.items()):
        law, axes = marginals[name], figure.add_subplot(grid[position])
        names = labels.elements(name, law.shape, range(min(size, MAX_INTERVALS)))
        names = [_brief(element[len(name) + 1 : -1]) for element in names]
        (_densities if size <= MAX_CURVES else _intervals)(axes, law, names, prob)
        title = _brief(name) + " (from draws)" * isinstance(law, Drawn)
        axes.set_title(title, parse_math=False, fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Posterior, with central {100 * prob:.4g}% intervals", fontsize=11)
    return figure


def _brief(text: str) -> str:
    return text if len(text) <= 24 else f"{text[:23]}…"
