"""Replace many rows of a least-squares problem by a few with the same sums of products.

Rows are taken about one of their own and then factorised, so no raw value is ever squared. A tile
takes the Cholesky factor of its products where their condition number shows that to be accurate,
and Householder's QR otherwise.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conjugacy.numerics import matrices
from conjugacy.numerics.grouping import group_codes as group_codes
from conjugacy.numerics.resources import thread_map

TILE = 1 << 17  # values factorised at once: they stay in the processor's cache
TASK = 1 << 19  # values handed to a thread at once
# Past these sizes BLAS wakes threads of its own, which cost far more than they save here.
PRODUCT_WORK, REFLECTION_VALUES = 230_000, 8_000
NARROW = 80  # columns; wider tiles are left to those threads
MAX_CONDITION = 2e5  # of the products, scaled to a unit diagonal: they keep 11 digits


def _power_of_two(limit: float) -> int:
    return 1 << max(int(limit).bit_length() - 1, 0)


def _strips(tiles: np.ndarray, length: int) -> np.ndarray:
    """View (tiles, K, T) as (tiles, strips, K, length)."""
    return tiles.reshape(*tiles.shape[:2], -1, min(length, tiles.shape[2])).swapaxes(1, 2)


def _by_products(tiles: np.ndarray) -> np.ndarray | None:
    """Return Cholesky factors (tiles, K, K), unless some would lose digits."""
    width = tiles.shape[1]
    length = PRODUCT_WORK / (width * (width + 1)) if width <= NARROW else tiles.shape[2]
    strips = _strips(tiles, _power_of_two(length))
    products = (strips @ strips.mT).sum(1)
    norms = np.sqrt(np.diagonal(products, axis1=1, axis2=2))
    if not ((norms == 0) | ((norms > 1e-140) & (norms < 1e140))).all():
        return None
    divisors = np.where(norms > 0, norms, 1)
    products /= divisors[:, :, None] * divisors[:, None]
    products[:, range(width), range(width)] = 1
    if np.isnan(lower := matrices.cholesky(products)).any():
        return None
    condition = np.square(np.linalg.inv(lower)).sum((1, 2)).max()
    return lower.mT * norms[:, None] if condition < MAX_CONDITION else None


def _factorise(tiles: np.ndarray) -> np.ndarray:
    """Reduce columns (tiles, K, T) to fewer rows (tiles, m, K) with the same sums of products."""
    count, width, size = tiles.shape
    if size >= 16 * width and (factors := _by_products(tiles)) is not None:
        return factors
    if width == 2:  # one step of Gram-Schmidt, for all the tiles together
        first, second = tiles[:, 0], tiles[:, 1]
        factors, mass = np.zeros((count, 2, 2)), np.einsum("tn,tn->t", first, first)
        mean = np.einsum("tn,tn->t", first, second) / np.where(mass > 0, mass, 1)
        second -= mean[:, None] * first
        factors[:, 0, 0], factors[:, 0, 1] = np.sqrt(mass), np.sqrt(mass) * mean
        factors[:, 1, 1] = np.sqrt(np.einsum("tn,tn->t", second, second))
        return factors
    strips = _strips(tiles, _power_of_two(max(REFLECTION_VALUES / width, 8 * width)))
    return np.linalg.qr(strips.mT, mode="r").reshape(count, -1, width)


def _shrink_tiles(
    blocks: Sequence[np.ndarray], index: Any, shape: tuple[int, int, int], mass: np.ndarray | None
) -> np.ndarray:
    """Factorise the indexed rows after a column of ones. `mass` is (tiles, T); `shape` theirs."""
    count, width, size = shape
    tiles, origin = np.empty(shape), np.zeros((count, width))
    heaviest = 0 if mass is None else mass.argmax(1)
    tiles[:, 0], start = 1, 1
    for block in blocks:
        part = block[index] if isinstance(index, slice) else block.take(index, axis=0)
        part = part.reshape(count, size, block.shape[1])
        own = slice(start, start := start + block.shape[1])
        origin[:, own] = part[np.arange(count), heaviest]
        np.subtract(part.mT, origin[:, own, None], out=tiles[:, own])
    if mass is not None:
        tiles *= np.sqrt(mass)[:, None]
    factors = _factorise(tiles)
    return factors + factors[:, :, :1] * origin[:, None]


def _one_pass(
    blocks: Sequence[np.ndarray], weights: np.ndarray | None, codes: np.ndarray | None, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Shrink each tile of each group. The result's first column multiplies what all rows share."""
    width = 1 + sum(block.shape[1] for block in blocks)
    counts = np.array([rows]) if codes is None else np.bincount(codes)
    order = None
    if codes is not None and len(counts) > 1:  # NumPy sorts 16 bits by radix
        order = np.argsort(
            codes.astype(np.uint16) if len(counts) <= 2**16 else codes, kind="stable"
        )
        blocks = [np.ascontiguousarray(block) for block in blocks]
    tile = _power_of_two(max(TILE / width, 32 * width))
    per_group = -(-counts // tile)
    group = np.repeat(np.arange(len(counts)), per_group)
    within = np.arange(len(group)) - np.repeat(np.cumsum(per_group) - per_group, per_group)
    start = (np.cumsum(counts) - counts)[group] + tile * within
    length = np.minimum(counts[group] - tile * within, tile)
    padded = 2 ** np.ceil(np.log2(length)).astype(int)

    def shrink(size: int, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index: Any = slice(start[chosen[0]], start[chosen[-1]] + length[chosen[-1]])
        own, own_weights, mass = blocks, weights, None
        if order is not None or (length[chosen] < size).any():
            used = np.arange(size) < length[chosen, None]
            if order is None:  # `take` would copy the whole of a block that is stored by columns
                own = [block[index] for block in blocks]
                own_weights = None if weights is None else weights[index]
            first = start[chosen, None] - (index.start if order is None else 0)
            index = (first + np.arange(size) * used).ravel()
            index, mass = index if order is None else order[index], used.astype(float)
        if own_weights is not None:
            mass = own_weights[index].reshape(len(chosen), size) * (1.0 if mass is None else mass)
        with np.errstate(all="ignore"):
            factors = _shrink_tiles(own, index, (len(chosen), width, size), mass)
        return factors.reshape(-1, width), np.repeat(group[chosen], factors.shape[1])

    tasks = []
    for size in np.unique(padded).tolist():
        chosen, step = np.flatnonzero(padded == size), max(1, TASK // (size * width))
        tasks += [(size, chosen[i : i + step]) for i in range(0, len(chosen), step)]
    threaded = rows * width > 2 * TASK and width <= NARROW
    results = thread_map(lambda task: shrink(*task), tasks, None if threaded else 1)
    values, groups = (np.concatenate(parts) for parts in zip(*results, strict=True))
    kept = values.any(1)
    return values[kept], groups[kept]


def compress(
    blocks: Sequence[np.ndarray], weights: np.ndarray | None, codes: np.ndarray | None, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find a few rows V for each group, such that VᵀV = Σ wₙ vₙvₙᵀ over the group's rows vₙ.

    Parameters
    ----------
    blocks : arrays of shape (rows or 1, k)
        Side by side, they hold the K columns of the rows.
    weights : array of shape (rows,), optional
        Each row's weight wₙ.
    codes : array of shape (rows,), optional
        Each row's group. None means a single group.
    rows : int
        The number of rows.

    Returns
    -------
    values : array of shape (m, K)
        The rows V, of which a group has at most K + 2.
    groups : array of shape (m,)
        The group of each.

    Examples
    --------
    >>> values, _ = compress([np.arange(100.0)[:, None]], None, None, 100)
    >>> round(float((values**2).sum()))
    328350
    """
    widths = [block.shape[1] for block in blocks]
    if rows == 0:
        return np.empty((0, sum(widths))), np.empty(0, int)
    varies = [len(block) > 1 for block in blocks]
    varying = [block for block, flag in zip(blocks, varies, strict=True) if flag]
    values, groups = _one_pass(varying, weights, codes, rows)
    while len(groups) and np.bincount(groups).max() > values.shape[1] + 1:
        values, groups = _one_pass([values], None, groups, len(groups))
        values = values[:, 1:]
    mask = np.repeat(varies, widths)
    out = np.empty((len(values), len(mask)))
    out[:, mask] = values[:, 1:]
    shared = [block[0] for block, flag in zip(blocks, varies, strict=True) if not flag]
    out[:, ~mask] = values[:, :1] * np.concatenate([*shared, []])
    return out, groups
