"""The figure that the mixture scripts share."""

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from scipy import special, stats

MASSES = (0.5, 0.95)


def plot_clusters(
    points: pd.DataFrame, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> Figure:
    """Rows (n, 2), coloured by membership, under ellipses that hold each component's `MASSES`."""
    x = points.to_numpy(float)
    components = list(map(stats.multivariate_normal, means, covariances))
    scores = np.log(weights) + np.column_stack([each.logpdf(x) for each in components])
    colours = to_rgba_array([f"C{k}" for k in range(len(weights))])
    figure = Figure(figsize=(6, 4.8), layout="constrained")
    axes = figure.add_subplot(xlabel=points.columns[0], ylabel=points.columns[1])
    axes.scatter(
        x[:, 0], x[:, 1], s=12, c=(special.softmax(scores, 1) @ colours).clip(0, 1), alpha=0.6, lw=0
    )
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.array([np.cos(angles), np.sin(angles)])
    for k, (mean, root) in enumerate(zip(means, np.linalg.cholesky(covariances), strict=True)):
        axes.plot(*mean, "P", color=colours[k], mec="k", label=f"{k}: weight {weights[k]:.2f}")
        for radius in np.sqrt(stats.chi2.ppf(MASSES, 2)):
            axes.plot(*(mean[:, None] + radius * root @ circle), color=colours[k], lw=1.2)
    axes.set_title("Components at the posterior mean, with 50% and 95% ellipses", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="component", frameon=False)
    return figure
