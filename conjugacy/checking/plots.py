"""The exact density over the draws."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from conjugacy.checking.draws import Draws, rows
from conjugacy.checking.scores import Findings, Identities
from conjugacy.errors import InvalidInputError

BINS = 40
COLUMNS = 4
COLORS = {"exact": "k", "law of right scores": "C2"}


class Panel(NamedTuple):
    """One element's values, with the CDF, mean and sd of the law that they should follow.

    `bias` ranks the elements of a variable, and `kind` names the law in the legend.
    """

    title: str
    values: np.ndarray
    bias: float = 0.0
    cdf: Callable[[np.ndarray], np.ndarray] | None = None
    mean: float = 0.0
    sd: float = 1.0
    kind: str = "exact"


def _draw(axes: Any, panel: Panel) -> None:
    """Draw the values and the law as averages over cells, which suits spikes and counts too."""
    _, values, _, cdf, mean, sd, kind = panel
    low, high = np.quantile(values, [0.002, 0.998])
    quartiles = np.quantile(values, [0.25, 0.75])
    reach = 6 * np.ptp(quartiles) or np.inf  # heavy tails would leave the bulk in one bin
    low, high = max(low, quartiles[0] - reach), min(high, quartiles[1] + reach)
    if cdf is not None and np.isfinite(mean + sd):
        # Wrong draws may lie far from the law: widen the view to hold that too.
        below, above = cdf(np.array([low, high], float))
        low = min(low, mean - 3 * sd) if below > 0.02 else low
        high = max(high, mean + 3 * sd) if above < 0.98 else high
    if values.dtype.kind == "i":
        step = max(1, int(high - low) // BINS)
        edges = fine = np.arange(np.floor(low) - 0.5, high + 0.5 + step, step)
    else:
        margin = 0.02 * (high - low) or 1e-3 * abs(high) or 1.0
        edges, fine = (np.linspace(low - margin, high + margin, n + 1) for n in (BINS, 2 * BINS))
    heights = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
    axes.stairs(heights, edges, fill=True, color="C0", alpha=0.45, label="draws")
    if cdf is not None:
        style = "o" if values.dtype.kind == "i" else "-"
        density = np.diff(cdf(fine)) / np.diff(fine)
        # Each kind of law has a colour of its own, so no two lines of the legend look alike.
        color = COLORS.get(kind, "C1")
        axes.plot((fine[1:] + fine[:-1]) / 2, density, style, color=color, ms=3, label=kind)
    axes.set_yticks([])
    # Long numbers get fewer ticks, so that their labels do not collide.
    digits = np.log10(np.abs(edges).max() / np.ptp(edges)) + abs(np.log10(np.ptp(edges)))
    whole = values.dtype.kind == "i"
    axes.xaxis.set_major_locator(MaxNLocator(3 if digits > 2 else 4, integer=whole))
    axes.ticklabel_format(axis="x", scilimits=(-3, 5))
    axes.tick_params(labelsize=9)
    axes.spines[["left", "top", "right"]].set_visible(False)


def _panels(name: str, draws: Draws, findings: Findings) -> list[Panel]:
    """A panel for each of a variable's elements, in the order of its coordinates."""
    flat, labels = rows(draws.values[name]), draws.labels[name]
    if (exact := findings.exact.get(name)) is not None:
        bias = np.nan_to_num(np.abs(flat.mean(1) - exact.mean) / exact.sd)
        bias, kind = bias * (len(flat) > COLUMNS), exact.kind
        return [
            Panel(label, flat[i], bias[i], partial(exact.cdf, i), exact.mean[i], exact.sd[i], kind)
            for i, label in enumerate(labels)
        ]
    groups = [g for g in findings.scores if g.variable == name and g.values.size]
    if scored := [group for group in groups if not isinstance(group, Identities)]:
        return [
            Panel(f"{label}\nscores", x, abs(x.mean()), special.ndtr, kind="law of right scores")
            for label, x in zip(scored[0].labels, scored[0].values, strict=True)
        ]
    if groups and len(errors := groups[0].values.mean(1)) == len(flat):
        return [
            Panel(f"{label}\nshift by the gradient: {error:+.2f} sd", x, abs(error))
            for label, x, error in zip(labels, flat, errors, strict=True)
        ]
    note = "no exact law" if groups else "not checked"
    return [Panel(f"{label}\n{note}", x) for label, x in zip(labels, flat, strict=True)]


def _chosen(each: Sequence[list[Panel]], most: int) -> list[tuple[int, int]]:
    """The worst panels, as (variable, element). Each variable gets one before any gets a second."""
    ranked = [
        (turn, variable, int(element))
        for variable, panels in enumerate(each)
        for turn, element in enumerate(np.argsort([-panel.bias for panel in panels], kind="stable"))
    ]
    return sorted((variable, element) for _, variable, element in sorted(ranked)[:most])


def plot_draws(
    draws: Draws,
    findings: Findings,
    verdict: str,
    failed: Collection[str],
    var_names: str | Sequence[str] | None,
    max_panels: int,
) -> Figure:
    """The figure of `Report.plot`. `failed` names the variables that failed a test."""
    names = [var_names] if isinstance(var_names, str) else list(var_names or draws.values)
    if unknown := [name for name in names if name not in draws.values]:
        raise InvalidInputError(f"Cannot plot {unknown}; the report has {list(draws.values)}.")
    if max_panels < 1:
        raise InvalidInputError(f"max_panels must be positive, not {max_panels}.")
    names.sort(key=lambda name: name not in failed)
    with np.errstate(all="ignore"):
        each = [_panels(name, draws, findings) for name in names]
    panels = [(names[i], each[i][element]) for i, element in _chosen(each, max_panels)]
    columns = int(np.clip(len(panels), 1, COLUMNS))
    lines = max(-(-len(panels) // columns), 1)
    figure = pyplot.figure(figsize=(max(3.0 * columns, 5.5), 2.2 * lines + 1), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.06)  # type: ignore[union-attr, call-arg]
    pyplot.close(figure)  # so that a notebook shows it once, and a loop does not hoard figures
    legend: dict[str, Any] = {}
    for position, (name, panel) in enumerate(panels):
        axes = figure.add_subplot(lines, columns, position + 1)
        _draw(axes, panel)
        color = "C3" if name in failed else "k"
        axes.set_title(panel.title, parse_math=False, fontsize=10, color=color)
        legend.update(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.suptitle(f"Draws against the posterior: {verdict}")
    if legend:
        figure.legend(
            [*legend.values()], [*legend], loc="outside lower center", ncols=3, frameon=False
        )
    return figure
