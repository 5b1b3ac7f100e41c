"""The exact density over the draws."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import special

from conjugacy.checking.draws import Draws
from conjugacy.checking.scores import Findings, rows
from conjugacy.errors import InvalidInputError

if TYPE_CHECKING:
    from conjugacy.checking.report import Report

BINS = 40
COLUMNS = 4


def _panel(
    axes: Any, values: np.ndarray, cdf: Any, mean: float, sd: float, kind: str = "exact"
) -> None:
    """Both are averages over cells, so spikes and discrete laws are drawn like any other."""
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
        axes.plot((fine[1:] + fine[:-1]) / 2, density, style, color="k", ms=3, label=kind)
    axes.set_yticks([])
    axes.locator_params("x", nbins=5)
    axes.spines[["left", "top", "right"]].set_visible(False)


def _panels(name: str, draws: Draws, findings: Findings) -> list[tuple[Any, ...]]:
    """A variable's title, values, CDF, mean and sd for each element, the most biased first."""
    groups = [g for g in findings.scores if g.variable == name and g.values.size]
    flat, labels = rows(draws.values[name]), draws.labels[name]
    if (exact := findings.exact.get(name)) is not None:
        bias = np.nan_to_num(np.abs(flat.mean(1) - exact.mean) / exact.sd)
        order = np.argsort(-bias) if len(flat) > COLUMNS else range(len(flat))
        return [
            (
                labels[i],
                flat[i],
                lambda x, i=i: exact.cdf(i, x),
                exact.mean[i],
                exact.sd[i],
                exact.kind,
            )
            for i in order
        ]
    if not groups:
        return [(f"{k}\nnot checked", x, None, 0, 1) for k, x in zip(labels, flat, strict=True)]
    group = groups[0]
    return [
        (f"{group.labels[i]}\nnormal scores, given the rest", group.values[i], special.ndtr, 0, 1)
        for i in np.argsort(-np.abs(group.values.mean(1)))
    ]


def plot_report(
    report: "Report",
    draws: Draws,
    findings: Findings,
    var_names: str | Sequence[str] | None,
    max_panels: int,
) -> Figure:
    names = [var_names] if isinstance(var_names, str) else list(var_names or draws.values)
    if unknown := [name for name in names if name not in draws.values]:
        raise InvalidInputError(f"Cannot plot {unknown}; the report has {list(draws.values)}.")
    if max_panels < 1:
        raise InvalidInputError(f"max_panels must be positive, not {max_panels}.")
    failed = set(report.tests["variable"][~report.tests["passed"]])
    names.sort(key=lambda name: name not in failed)
    with np.errstate(all="ignore"):
        each = [[(n, *panel) for panel in _panels(n, draws, findings)[:max_panels]] for n in names]
    # Every variable gets a panel before any gets a second.
    panels = [panel for turn in zip_longest(*each) for panel in turn if panel][:max_panels]
    panels.sort(key=lambda panel: names.index(panel[0]))
    columns = int(np.clip(len(panels), 1, COLUMNS))
    lines = max(-(-len(panels) // columns), 1)
    figure = pyplot.figure(figsize=(max(3.0 * columns, 5.5), 2.2 * lines + 1), layout="constrained")
    pyplot.close(figure)  # so that a notebook shows it once, and a loop does not hoard figures
    legend: dict[str, Any] = {}
    for position, (name, title, *contents) in enumerate(panels):
        axes = figure.add_subplot(lines, columns, position + 1)
        _panel(axes, *contents)
        axes.set_title(title, parse_math=False, fontsize=10, color="C3" if name in failed else "k")
        legend.update(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.suptitle(f"Draws against the exact posterior: {report.verdict}")
    if legend:
        figure.legend(
            [*legend.values()], [*legend], loc="outside lower center", ncols=3, frameon=False
        )
    return figure
