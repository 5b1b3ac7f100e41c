"""Score each element under its own marginal, which does not depend on any other draw."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import combinations

import numpy as np
from scipy.ndimage import gaussian_filter1d

from conjugacy.checking.draws import Draws, rows
from conjugacy.checking.laws import cdf_scores
from conjugacy.checking.scores import Exact, Findings, Scores, rank_scores
from conjugacy.families import Law

REFERENCE_VALUES = 6_000_000  # simulated in all
MIN_REFERENCE = 2_000
PREFERRED_REFERENCE = 100_000

type Simulate = Callable[[int], Mapping[str, np.ndarray]]


def describe_law(law: Law) -> Exact:
    """The marginals of a named law."""

    def cdf(element: int, grid: np.ndarray) -> np.ndarray:
        at = np.unravel_index(element, law.shape)
        batch, event = at[: len(law.batch_shape)], at[len(law.batch_shape) :]
        own = law[batch] if batch else law
        return own.cdf(np.multiply.outer(grid, np.ones(law.event_shape)))[:, *event]

    return Exact(np.ravel(law.mean()), np.ravel(law.std()), cdf)


def marginal_scores(name: str, law: Law, draws: Draws, rng: np.random.Generator) -> Scores:
    """Score each element by its CDF. This raises NotImplementedError if it has none."""
    scores = cdf_scores(law.cdf, draws.as_stored(name), rng).reshape(draws.count, -1).T
    return Scores(name, "exact marginal", draws.labels[name], scores)


def describe_sample(sample: np.ndarray, weights: np.ndarray | None = None) -> Exact:
    """The marginals that rows of exact draws, or of weighted nodes, stand for."""
    mean = np.average(sample, 1, weights)
    sd = np.sqrt(np.average((sample - mean[:, None]) ** 2, 1, weights))

    def cdf(element: int, grid: np.ndarray) -> np.ndarray:
        cells = np.searchsorted(grid, sample[element])
        mass = np.bincount(cells, weights, len(grid) + 1).astype(float)
        if sample.dtype.kind == "f" and len(grid) > 2:
            held = np.flatnonzero(mass[1:-1]) + 1  # smoothing must not cross the support's ends
            inside = slice(held.min(initial=len(grid)), held.max(initial=0) + 1)
            mass[inside] = gaussian_filter1d(mass[inside], 1.2, mode="reflect")
        return mass.cumsum()[:-1] / mass.sum()

    return Exact(mean, sd, cdf)


def compare_with_simulation(
    names: Collection[str],
    simulate: Simulate,
    size: int,
    draws: Draws,
    findings: Findings,
    rng: np.random.Generator,
    precision: float = np.inf,
) -> None:
    """Rank the draws among exact ones, if a point of `size` values is cheap enough.

    `precision` is the number of independent draws that the simulation's own source is worth.
    """
    count = min(REFERENCE_VALUES // max(size, 1), PREFERRED_REFERENCE)
    if not names or count < MIN_REFERENCE:
        return
    simulated = simulate(count)
    for name in [name for name in names if draws.labels[name]]:
        sample = rows(simulated[name])
        if name in draws.single:  # the reference must be rounded as the draws were
            sample = sample.astype(np.float32).astype(float)
        scores = rank_scores(rows(draws.values[name]), sample, rng)
        worth = 1 / (1 / count + 1 / precision)
        findings.scores.append(
            Scores(name, "exact marginal", draws.labels[name], scores, reference=worth)
        )
        findings.exact[name] = describe_sample(sample)


def joint_scores(
    names: list[str],
    vectors: np.ndarray,
    nodes: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> tuple[list[str], np.ndarray]:
    """Score and label draws (n, d) along the diagonals of the nodes' whitened coordinates.

    `names` has each coordinate's variable. With the marginals, these test its correlations.
    """
    root = np.linalg.cholesky(np.cov(nodes.T, aweights=weights))
    axes, pairs = np.linalg.inv(root), list(combinations(range(len(names)), 2))
    directions = [*axes[1:], *(axes[i] + sign * axes[j] for i, j in pairs for sign in (1, -1))]
    labels = [f"{name} given {names[0]}" for name in names[1:]]
    labels += [f"{names[i]} {sign} {names[j]}" for i, j in pairs for sign in "+-"]
    project = partial(np.matmul, np.array(directions))
    return labels, rank_scores(project(vectors.T), project(nodes.T), rng, weights)
