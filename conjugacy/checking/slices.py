"""Conditionals along lines, for a density that can only be evaluated.

Lay a short lattice along a line through a draw, so that the draw takes a place in it chosen at
random. Given the lattice, a right draw's place has probabilities proportional to the density at
its points. That is exact for any spacing, and with walls or several modes; a spacing near one
standard deviation merely makes it most telling. The lines follow the density's own axes, so that a
ridge hides nothing.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from conjugacy.checking.scores import Scores, choice_scores
from conjugacy.sampler import LogDensity
from conjugacy.sampler.density import evaluate

PLACES = 6
SPACING = 1.2  # in conditional standard deviations
PROBES = 16  # draws at which the spacing is measured


def _rescaled(log_density: LogDensity, centres: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Each axis (a row), at the length over which the log density typically bends by 1."""
    level = evaluate(log_density, centres)
    for _ in range(12):
        ahead, behind = (evaluate(log_density, centres + s * axes[:, None]) for s in (1, -1))
        bend = np.median(np.abs(2 * level - ahead - behind), axis=1)
        if (np.abs(np.log(bend)) < 0.4).all():
            break
        axes = axes * np.clip(bend**-0.5, 0.2, 20)[:, None]
    return axes


def find_axes(log_density: LogDensity, centres: np.ndarray, moving: Sequence[int]) -> np.ndarray:
    """Rows along which the density is nearly independent. Row i moves `moving[: i + 1]`.

    They come from the density's curvature, and not from the spread of draws that may be wrong.
    """
    size = len(moving)
    axes = np.zeros((size, centres.shape[1]))
    axes[np.arange(size), moving] = np.maximum(centres.std(0), 1e-6)[moving]
    axes = _rescaled(log_density, centres, axes)
    best = centres[evaluate(log_density, centres).argmax()]
    row, column = np.tril_indices(size)
    for _ in range(2 if size > 1 else 0):
        corners = [s * axes[row] + t * axes[column] for s in (1, -1) for t in (1, -1)]
        values = evaluate(log_density, best + 0.1 * np.array(corners))
        curvature = np.zeros((size, size))
        curvature[row, column] = (values[1] + values[2] - values[0] - values[3]) / 0.04
        if not np.isfinite(curvature).all():
            break
        bends, directions = np.linalg.eigh(curvature)
        precision = directions * np.abs(bends).clip(1e-6, 1e6) @ directions.T
        axes = np.linalg.solve(np.linalg.cholesky(precision), axes)
        axes = _rescaled(log_density, centres, axes)
    return axes


def _place_scores(
    log_density: LogDensity,
    vectors: np.ndarray,
    level: np.ndarray,
    step: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Score each draw's place in a lattice with this step. `level` is the draw's log density."""
    place, points = rng.integers(PLACES, size=len(vectors)), np.arange(len(vectors))
    values = np.empty((PLACES, len(vectors)))
    values[place, points] = level
    for other in (place + np.arange(1, PLACES)[:, None]) % PLACES:
        values[other, points] = evaluate(log_density, vectors + np.outer(other - place, step))
    return choice_scores(softmax(values, axis=0), place, rng)


def slice_scores(
    log_density: LogDensity,
    vectors: np.ndarray,
    owners: Mapping[int, str],
    rng: np.random.Generator,
    against: str = "density along lines",
) -> list[Scores]:
    """Score draws (n, d) that all have positive density. `owners` names the coordinates to move."""
    count = len(vectors)
    axes = find_axes(log_density, vectors[:: -(-count // PROBES)], moving := list(owners))
    level = evaluate(log_density, vectors)
    scores = np.array([_place_scores(log_density, vectors, level, SPACING * a, rng) for a in axes])
    # Moving along one axis leaves the other coordinates alone, so its score is independent of them.
    coordinates = np.linalg.solve(axes.T[moving], (vectors - vectors.mean(0)).T[moving])
    partners = (coordinates.argsort(1).argsort(1) / count - 0.5) * np.sqrt(12)
    groups = []
    for name in dict.fromkeys(owners.values()):
        own = np.flatnonzero([owner == name for owner in owners.values()])
        labels = [name] if len(own) == 1 else [f"{name} (axis {i})" for i in range(len(own))]
        groups.append(Scores(name, against, labels, scores[own], partners=partners[own]))
    return groups


def lattice_scores(
    log_density: LogDensity,
    vectors: np.ndarray,
    coordinates: np.ndarray,
    name: str,
    labels: Sequence[str],
    rng: np.random.Generator,
) -> Scores:
    """Score the `coordinates` that hold a discrete variable, along lines of whole numbers."""
    level, scores = evaluate(log_density, vectors), []
    for coordinate in coordinates:
        step = np.zeros(vectors.shape[1])
        step[coordinate] = max(np.round(vectors[:, coordinate].std() / 2), 1)
        scores.append(_place_scores(log_density, vectors, level, step, rng))
    return Scores(name, "probabilities given the rest", labels, np.array(scores))
