"""Accept or refuse a new value of each element of a local variable, under the surrogate.

The surrogate's log density is -fᵀHf/2 in the features f. An element's *attached* coordinates are
those whose multipliers it alone of its variable enters, as a local scale does its coefficient's.
Given all other coordinates, each has the log density -qx²/2 - lx, and so can be integrated out. The
element is judged by that integral, and the coordinate then keeps its place in its own Normal.
"""

from typing import Any

import numpy as np
from scipy import sparse

from conjugacy.graph.latent.owners import NOBODY
from conjugacy.latent.design import Features
from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.lanes import LANES, filled, load, store

ROUNDING = 4 * np.finfo(float).eps
HELD = -1  # the coordinate of a segment whose coordinates stay as they are

type Matrix = tuple[np.ndarray, np.ndarray, np.ndarray]


class Scan:
    """`owner` has each multiplier's element, out of `count`.

    The features that an element moves are sorted into *segments*: one for each attached coordinate,
    and one for the rest. Without `attach`, all coordinates are held.
    """

    def __init__(
        self,
        quadratic: sparse.csr_array,
        features: Features,
        owner: np.ndarray,
        count: int,
        attach: bool,
    ) -> None:
        column, entries = features.column, quadratic.tocoo()
        element = owner[features.multiplier]
        attached = _attached(entries, column, element, features.size)
        attached = np.where(attach, attached, NOBODY)
        self.attaches = bool((attached != NOBODY).any())
        coordinate = np.where(attached[column] == NOBODY, HELD, column)
        element = np.where(coordinate == HELD, element, attached[column])
        order = np.lexsort([coordinate, element])[(element == NOBODY).sum() :]
        keys = np.column_stack([element, coordinate])[order]
        segments, starts = np.unique(keys, axis=0, return_index=True)

        row, other = entries.row, entries.col
        within = element[row] == element[other]
        same = within & (coordinate[row] == coordinate[other])
        # A held feature's products with attached ones are counted on the side of the latter.
        linear = ~within | (~same & (coordinate[row] != HELD))

        def part(chosen: np.ndarray) -> Matrix:
            own = (entries.data[chosen], (row[chosen], other[chosen]))
            rows = sparse.csr_array(own, quadratic.shape)[order]
            return rows.indptr.astype(np.uint64), rows.indices.astype(np.uint32), rows.data

        self._layout = (
            np.searchsorted(segments[:, 0], np.arange(count + 1)),
            np.r_[starts, len(order)],
            segments[:, 1].copy(),
            np.column_stack([order, column[order], features.multiplier[order]]),
            part(~within),
            part(linear & within),
            part(same),
        )

    def __call__(self, *arguments: Any) -> tuple[np.ndarray, float]:
        """Scan some elements. The arguments are those of `_scan`, from `elements` on."""
        return _scan(*self._layout, *arguments)


def _attached(
    entries: sparse.coo_array, column: np.ndarray, element: np.ndarray, size: int
) -> np.ndarray:
    """Each coordinate's element (size + 1,), such that no two of one element share a term."""
    owned = element != NOBODY
    least, greatest = np.full(size + 1, len(element) + element.max()), np.full(size + 1, NOBODY)
    np.minimum.at(least, column[owned], element[owned])
    np.maximum.at(greatest, column[owned], element[owned])
    attached = np.where(least == greatest, greatest, NOBODY)
    attached[size] = NOBODY
    first, second = column[entries.row], column[entries.col]
    attached[first[(first > second) & (attached[first] == attached[second])]] = NOBODY
    return attached


@kernel(inline="always")
def _row_times(matrix: Matrix, row: int, vectors: np.ndarray) -> Any:
    starts, indices, values = matrix
    total = filled(0.0)
    for entry in range(starts[row], starts[row + 1]):
        total += values[entry] * load(vectors, (indices[entry],))
    return total


@kernel(error_model="numpy")
def _scan(
    element_starts: np.ndarray,
    segment_starts: np.ndarray,
    attached: np.ndarray,
    members: np.ndarray,
    outer: Matrix,
    inner: Matrix,
    same: Matrix,
    elements: np.ndarray,
    multipliers: tuple[np.ndarray, np.ndarray],
    slack: np.ndarray,
    noise: np.ndarray,
    coordinates: np.ndarray,
    features: np.ndarray,
    taken: np.ndarray,
    forced: bool,
) -> tuple[np.ndarray, float]:
    """Scan `elements` in turn. Return the change (LANES,) in the surrogate's log density.

    Rounding error is charged to an element's density, so that noise cannot attract the walkers.
    Its mean is returned too.

    `multipliers` are the present ones and the proposed ones. An element moves where its `slack`
    (elements, LANES) exceeds the fall in the log integral, or wherever it can if `forced`, and
    `taken` records that. The log Jacobian of each move is added to `slack`, and `coordinates` and
    `features` are updated. If `noise` (size, LANES) is not empty, attached coordinates are drawn
    afresh from it, and the change that is returned leaves that out.
    """
    most = np.diff(segment_starts[element_starts]).max()
    fields, change, gain = np.empty((most, LANES)), np.zeros(LANES), np.empty(LANES)
    squares, linears = np.empty((2, most, LANES)), np.empty((2, most, LANES))
    rounding = 0.0
    for j in elements:
        segments = range(element_starts[j], element_starts[j + 1])
        first = segment_starts[element_starts[j]]
        for i in range(first, segment_starts[element_starts[j + 1]]):
            store(fields, (i - first,), _row_times(outer, i, features))
        for side in range(2):
            # For now, an attached coordinate's features hold their multipliers alone.
            for s in segments:
                for i in range(segment_starts[s], segment_starts[s + 1]):
                    value = load(multipliers[side], (members[i, 2],))
                    if attached[s] == HELD and members[i, 1] < len(coordinates):
                        value *= load(coordinates, (members[i, 1],))
                    store(features, (members[i, 0],), value)
            for k, s in enumerate(segments):
                square = linear = filled(0.0)
                for i in range(segment_starts[s], segment_starts[s + 1]):
                    value = load(features, (members[i, 0],))
                    square += value * _row_times(same, i, features)
                    linear += value * (load(fields, (i - first,)) + _row_times(inner, i, features))
                store(squares, (side, k), square)
                store(linears, (side, k), linear)
        gain[:], margin = 0.0, slack[j]
        for k, s in enumerate(segments):
            for lane in range(LANES):
                q, new_q = squares[0, k, lane], squares[1, k, lane]
                b, new_b = linears[0, k, lane], linears[1, k, lane]
                if attached[s] == HELD:
                    gain[lane] += b - new_b + (q - new_q) / 2
                    size, new_size = abs(b) + abs(q), abs(new_b) + abs(new_q)
                else:
                    size, new_size = b * b / q, new_b * new_b / new_q
                    gain[lane] += (new_size - size) / 2
                    margin[lane] += np.log(q / new_q) / 2
                margin[lane] += ROUNDING * (size - new_size)
                rounding += min(ROUNDING * size, 1.0)
        for lane in range(LANES):
            taken[j, lane] = (-np.inf if forced else 0.0) < margin[lane] + gain[lane] < np.inf
            change[lane] += gain[lane] if taken[j, lane] else 0.0
        for k, s in enumerate(segments):
            c = attached[s]
            for lane in range(LANES if c != HELD else 0):
                side, q = int(taken[j, lane]), squares[0, k, lane]
                if q > 0 and (side or len(noise)):
                    score = (coordinates[c, lane] + linears[0, k, lane] / q) * np.sqrt(q)
                    score, q = noise[c, lane] if len(noise) else score, squares[side, k, lane]
                    coordinates[c, lane] = score / np.sqrt(q) - linears[side, k, lane] / q
            for i in range(segment_starts[s], segment_starts[s + 1]):
                f, c, m = members[i]
                present, proposed = multipliers[0][m], multipliers[1][m]
                for lane in range(LANES):
                    features[f, lane] = proposed[lane] if taken[j, lane] else present[lane]
                if c < len(coordinates):
                    store(features, (f,), load(features, (f,)) * load(coordinates, (c,)))
    return change, rounding / (LANES * len(elements))
