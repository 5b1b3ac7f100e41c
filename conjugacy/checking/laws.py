"""Scores of draws under a law that has a CDF. Here the points are the first axis."""

from collections.abc import Callable

import numpy as np
from scipy import special

from conjugacy import families
from conjugacy.checking.scores import LIMIT, between, normal_scores, simulated_scores
from conjugacy.families import Law
from conjugacy.numerics import matrices

CELL = 16  # floats that count as one value, as samplers differ in their last few bits


def rounding_cell(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the interval that each float stands for. The intervals tile the line."""
    integer = np.dtype(f"i{x.itemsize}")
    centre = (np.abs(x).view(integer) + CELL // 2) // CELL * CELL
    inner, outer = (
        np.maximum(centre + side, 0).astype(integer).view(x.dtype).astype(float)
        for side in (-CELL // 2, CELL // 2)
    )
    tiny = float(np.finfo(x.dtype).tiny) ** 0.75  # below this, products and ratios underflow
    inner, outer = np.where(outer <= tiny, -tiny, np.maximum(inner, tiny)), np.maximum(outer, tiny)
    return np.where(x < 0, -outer, inner), np.where(x < 0, -inner, outer)


def cdf_scores(
    cdf: Callable[[np.ndarray], np.ndarray], x: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Score draws by a CDF. Where a float's rounding interval holds mass, pick a point in it."""
    size = np.abs(x)
    width = 1e4 * CELL * np.finfo(x.dtype).eps
    piled = size.min(initial=1) < 1e-25 or np.abs(size - 1).min(initial=1) < width
    if not piled and (x.std(0, dtype=float) > width * size.max(0)).all():
        return normal_scores(cdf(x.astype(float)))
    low, high = rounding_cell(x)
    return between(cdf(low), cdf(high), rng)


def _stick_breaking(law: Law, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each share of what the earlier elements leave is an independent Beta."""
    a = law.parameters["a"]
    left, weight = (np.flip(np.flip(v, -1).cumsum(-1), -1) for v in (x, a))
    known = left[..., :-1] > 1e3 * np.finfo(x.dtype).eps
    share = np.where(known, x[..., :-1] / left[..., :-1], 0.5).astype(x.dtype)
    scores = cdf_scores(families.Beta(a[..., :-1], weight[..., 1:]).cdf, share, rng)
    return np.where(known, scores, rng.standard_normal(scores.shape))


def _bartlett(nu: np.ndarray, whitened: np.ndarray) -> np.ndarray:
    """A standard Wishart's Cholesky factor has χ variables on its diagonal and normals below."""
    size = whitened.shape[-1]
    factor, (row, column) = matrices.cholesky(whitened), np.tril_indices(size)
    entries = factor[..., row, column]
    diagonal = normal_scores(special.chdtr(np.asarray(nu)[..., None] - row, entries**2))
    return np.where(row == column, diagonal, entries.clip(-LIMIT, LIMIT))


def law_scores(law: Law, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Score draws (points, ...), and say whether the scores of one event are independent.

    The law is the same at all points, or has them as its first axis.
    """
    if isinstance(law, families.Dirichlet):
        return _stick_breaking(law, x, rng), True
    if isinstance(law, families.Wishart):
        root = matrices.inverse(matrices.cholesky(law.V))
        return _bartlett(law.nu, root @ x @ root.mT), True
    if isinstance(law, families.InverseWishart):
        root = matrices.cholesky(law.Psi)
        return _bartlett(law.nu, root.mT @ matrices.inverse(x.astype(float)) @ root), True
    if np.prod(law.event_shape) == 1:
        return cdf_scores(law.cdf, x, rng), True

    def with_density(events: np.ndarray) -> np.ndarray:
        density = law.logpdf(events)[..., None]  # which sees the dependence within an event
        return np.concatenate([events.reshape(*density.shape[:-1], -1), density], -1)

    size = x.shape[: x.ndim - len(law.shape)]
    scores = simulated_scores(with_density(x), lambda: with_density(law.sample(size, rng)), rng)
    return scores, False
