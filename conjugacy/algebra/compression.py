"""Replace many rows of a least-squares problem by a few with the same sums of products.

Rows are centred and then factorised by QR, so no square of a raw value is ever formed.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from conjugacy.resources import thread_map

TILE = 1024  # rows factorised at once: they stay in the processor's cache
TASK = 1 << 18  # values handed to a thread at once


def group_codes(columns: Iterable[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of non-negative integer columns, in lexical order.

    Returns each row's code, and one row for each code.
    """
    key, span = np.zeros(rows, np.int64), 1
    for column in columns:
        top = int(column.max(initial=0)) + 1
        if span * top >= 2**62:
            distinct, key = np.unique(key, return_inverse=True)
            span = len(distinct)
        key, span = (column if span == 1 else key * top + column), span * top
    if span > 4 * rows + 1024:
        _, member, codes = np.unique(key, return_index=True, return_inverse=True)
        return codes, member
    member = np.full(span, -1)
    member[key] = np.arange(rows)
    present = member >= 0
    return (np.cumsum(present) - 1)[key], member[present]


def _factorise(tiles: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """(tiles, K, T) to each tile's √weight and rows (tiles, ≤ 1 + K, K), the mean first."""
    origin = tiles[:, :, :1].copy()
    tiles -= origin
    if weights is None:
        mass = np.full(len(tiles), float(tiles.shape[2]))
        mean = tiles.mean(2, keepdims=True)
        tiles -= mean
    else:
        mass = weights.sum(1)
        mean = tiles @ weights[:, :, None] / np.where(mass > 0, mass, 1)[:, None, None]
        tiles -= mean
        tiles *= np.sqrt(weights)[:, None]
    if tiles.shape[1] == 1:
        spread = np.sqrt(np.vecdot(tiles, tiles))[..., None]
    else:
        spread = np.linalg.qr(tiles.mT, mode="r")
    root = np.sqrt(mass)
    return root, np.concatenate([(origin + mean).mT * root[:, None, None], spread], axis=1)


def _one_pass(
    blocks: Sequence[np.ndarray], weights: np.ndarray | None, codes: np.ndarray | None, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Shrink each tile of each group. The result's first column multiplies what all rows share."""
    width = sum(block.shape[1] for block in blocks)
    order = None if codes is None else np.argsort(codes, kind="stable")
    counts = np.array([rows]) if codes is None else np.bincount(codes)
    tile = max(TILE * max(1, 8 // max(width, 1)), 4 * width)
    per_group = -(-counts // tile)
    group = np.repeat(np.arange(len(counts)), per_group)
    within = np.arange(len(group)) - np.repeat(np.cumsum(per_group) - per_group, per_group)
    start = (np.cumsum(counts) - counts)[group] + tile * within
    length = np.minimum(counts[group] - tile * within, tile)
    padded = np.minimum(2 ** np.ceil(np.log2(length)).astype(int), tile)

    def shrink(task: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        size, chosen = task
        full = bool((length[chosen] == size).all())
        index: slice | np.ndarray = slice(start[chosen[0]], start[chosen[-1]] + size)
        used = None
        if order is not None or not full:
            used = np.arange(size) < length[chosen, None]
            index = (start[chosen, None] + np.arange(size) * used).ravel()
            index = index if order is None else order[index]
        tiles, column = np.empty((len(chosen), width, size)), 0
        for block in blocks:
            part = block[index].reshape(len(chosen), size, block.shape[1])
            tiles[:, column : (column := column + block.shape[1])] = part.mT
        mass = None if used is None else used.astype(float)
        if weights is not None:
            mass = weights[index].reshape(len(chosen), size) * (1.0 if mass is None else mass)
        root, small = _factorise(tiles, mass)
        out = np.zeros((*small.shape[:2], 1 + width))
        out[:, 0, 0], out[:, :, 1:] = root, small
        return out.reshape(-1, 1 + width), np.repeat(group[chosen], small.shape[1])

    tasks = []
    for size in np.unique(padded):
        chosen = np.flatnonzero(padded == size)
        step = max(1, TASK // (size * max(width, 1)))
        tasks += [(size, chosen[i : i + step]) for i in range(0, len(chosen), step)]
    results = thread_map(shrink, tasks, None if rows * width > 4 * TASK else 1)
    values, groups = (np.concatenate(parts) for parts in zip(*results, strict=True))
    kept = values.any(1)
    return values[kept], groups[kept]


def compress(
    blocks: Sequence[np.ndarray], weights: np.ndarray | None, codes: np.ndarray | None, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows V with VᵀV = Σ wₙ vₙvₙᵀ within each group, where vₙ is row n of the blocks side by side.

    A block has shape (rows or 1, k); `codes` is None for a single group. Returns V, with at most
    K + 2 rows a group, and each row's group.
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
