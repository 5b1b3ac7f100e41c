"""Passes over a mixture's rows: likelihoods, responsibilities, labels and statistics.

Each takes `Rows` and `Components`. Below, `...` is the components' batch shape, which is empty
for a single parameter set. Work is cut into pieces by its size alone, so no result depends on
the number of cores, or on which other sets share the batch.

`log_likelihood` gives -inf to a set that is not valid or that cannot produce some row, so that a
sampler rejects it. Passes that need labels have no answer there, and raise `InvalidInputError`.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from conjugacy.errors import InvalidInputError
from conjugacy.mixtures import kernels
from conjugacy.mixtures.components import Components
from conjugacy.mixtures.rows import Floats, Rows, aligned_empty, to_strips
from conjugacy.numerics.lanes import LANES
from conjugacy.numerics.resources import require_memory, thread_map

type Scatter = Literal["none", "diagonal", "full"]
type _Span = tuple[int, int, int, int]

_MOMENT_FORMS = {"none": kernels.LINEAR, "diagonal": kernels.DIAGONAL, "full": kernels.FULL}
_TASK_WORK = 12e6  # multiplications, about, that repay handing a task to a thread
_MOST_PIECES = 32
_CANCELLATION = 1e5  # how many times the variance a squared shift of the mean may be
_MOST_RECENTRINGS = 3
_UNUSED = np.empty((0, 0, LANES))


@dataclass(frozen=True)
class ComponentStatistics:
    """What each component's share of the rows says. With rₙₖ the share times the row's weight:

    log_likelihood  (...)              Σₙ weightₙ log p(xₙ), at the parameters of the pass
    counts          (..., K)           Σₙ rₙₖ
    means           (..., K, columns)  Σₙ rₙₖ xₙ / count. An empty Gaussian component keeps its
                                       mean, and an empty linear one has 0.
    scatter         Σₙ rₙₖ (xₙ - mean)(xₙ - mean)', as (..., K, columns, columns) if "full",
                    its diagonal (..., K, columns) if "diagonal", or (..., K, 0) if "none"

    Expected statistics give the log likelihood's gradient: `counts` in the log weights,
    count · precision (mean - μ) in μ, and count · (mean - ∇a) in η.
    """

    log_likelihood: Floats
    counts: Floats
    means: Floats
    scatter: Floats

    def __add__(self, other: "ComponentStatistics") -> "ComponentStatistics":
        """The statistics of both sets of rows, by Chan's update, in which nothing cancels."""
        counts, gaps = self.counts + other.counts, other.means - self.means
        share = (other.counts / np.where(counts > 0, counts, 1.0))[..., None]
        means = np.where(self.counts[..., None] > 0, self.means + share * gaps, other.means)
        pull, scatter = self.counts[..., None] * share * gaps, self.scatter + other.scatter
        if scatter.ndim > gaps.ndim:
            between = pull[..., None] * gaps[..., None, :]
            scatter += (between + between.mT) / 2
        elif scatter.size:
            scatter += pull * gaps
        return ComponentStatistics(
            self.log_likelihood + other.log_likelihood, counts, means, scatter
        )


def log_likelihood(rows: Rows, components: Components) -> Floats:
    """Σₙ weightₙ log Σₖ exp(scoreₙₖ), of shape (...), with no array the size of the rows."""
    _require_same_columns(rows, components)
    pieces = _row_pieces(rows, components)
    totals = np.zeros((len(pieces), components.sets))

    def task(piece: int, *inputs: object) -> None:
        kernels.sum_out_labels(*inputs, totals[piece])

    _run(task, rows, components, pieces)
    total = reduce(np.add, totals).reshape(components.batch)
    return np.where(components.valid & np.isfinite(total), total, -np.inf)


def log_densities(rows: Rows, components: Components) -> Floats:
    """log Σₖ exp(scoreₙₖ) for each row, (..., rows), whatever its weight."""
    densities = _per_row(rows, components)
    _share(rows, components, kernels.EXPECTED, densities=densities)
    densities[np.isnan(densities)] = -np.inf  # a distance has overflowed
    return _unpadded(densities, rows, components)


def scores(rows: Rows, components: Components) -> Floats:
    """log wₖ + log p(row | k), as (rows, K, sets). It is -inf throughout for a set not valid."""
    shape = (components.sets, len(rows.strips), components.count, LANES)
    require_memory(16 * math.prod(shape), "The rows' scores", "Pass fewer sets at a time.")
    table = aligned_empty(*shape)
    _share(rows, components, kernels.SCORED, table=table.reshape(-1, *shape[2:]))
    table[~components.valid.ravel()] = -np.inf
    return table.transpose(1, 3, 2, 0).reshape(-1, components.count, components.sets)[: rows.count]


def responsibilities(rows: Rows, components: Components) -> Floats:
    """P(component | row), (rows, K), averaged over the batch. Below about 1e-260 it is 0."""
    require_memory(16 * rows.count * components.count, "Responsibilities", "Pass fewer rows.")
    table = np.zeros((len(rows.strips), components.count, LANES))
    totals = _share(rows, components, kernels.EXPECTED, table=table)[0]
    _require_possible(totals)
    table /= components.sets
    return table.swapaxes(1, 2).reshape(-1, components.count)[: rows.count]


def expected_statistics(
    rows: Rows,
    components: Components,
    scatter: Scatter = "none",
    variance_floor: Floats | float = 0.0,
) -> ComponentStatistics:
    """The log likelihood, and statistics with each row shared by its responsibilities.

    A caller that adds `variance_floor` to every variance may say so, which spares the second pass
    that would resolve smaller ones.
    """
    return _statistics(rows, components, kernels.EXPECTED, scatter, variance_floor)[0]


def likeliest_labels(rows: Rows, components: Components) -> NDArray[np.intp]:
    """Each row's likeliest component, (..., rows). A tie goes to the first."""
    labels = _per_row(rows, components)
    _require_possible(_share(rows, components, kernels.LIKELIEST, labels=labels)[0])
    return _unpadded(labels, rows, components).astype(np.intp)


def likeliest_statistics(
    rows: Rows, components: Components, scatter: Scatter = "none"
) -> ComponentStatistics:
    """Statistics under `likeliest_labels`. The log likelihood is of the rows and those labels."""
    return _statistics(rows, components, kernels.LIKELIEST, scatter)[0]


def draw_labels(
    rows: Rows, components: Components, rng: np.random.Generator, scatter: Scatter = "none"
) -> tuple[NDArray[np.intp], ComponentStatistics]:
    """A label for each row from its full conditional, (..., rows), and their statistics.

    The log likelihood has the labels summed out.
    """
    if rows.weighted:
        raise InvalidInputError("A weighted row has a label for each copy: use draw_counts.")
    uniforms = rng.random(out=_per_row(rows, components))
    statistics, labels = _statistics(rows, components, kernels.DRAWN, scatter, labels=uniforms)
    return _unpadded(labels, rows, components).astype(np.intp), statistics


def drawn_statistics(
    rows: Rows, components: Components, rng: np.random.Generator, scatter: Scatter = "none"
) -> ComponentStatistics:
    """The statistics of `draw_labels` alone, for a Gibbs sampler.

    A scatter is resolved only as finely as matters beside its component's present variance.
    """
    uniforms, floor = rng.random(out=_per_row(rows, components)), components.variances / 100
    return _statistics(rows, components, kernels.DRAWN, scatter, floor, labels=uniforms)[0]


def draw_counts(
    rows: Rows, components: Components, rng: np.random.Generator, scatter: Scatter = "none"
) -> tuple[NDArray[np.int64], ComponentStatistics]:
    """`draw_labels` for merged rows and one parameter set: copies by component, (rows, K)."""
    copies = rows.weights.astype(np.int64)
    if components.batch or (copies != rows.weights).any():
        raise InvalidInputError("Counts are drawn for whole-number weights and one parameter set.")
    counts = rng.multinomial(copies, responsibilities(rows, components))
    table = to_strips(counts / np.maximum(copies, 1)[:, None])
    found = _statistics(rows, components, kernels.GIVEN, scatter, table=table)[0]
    total = log_likelihood(rows, components)
    return counts, ComponentStatistics(total, found.counts, found.means, found.scatter)


def assigned_statistics(
    rows: Rows, shares: ArrayLike, scatter: Scatter = "none"
) -> ComponentStatistics:
    """Statistics for given `shares`, (..., rows, K), such as one-hot labels.

    The log likelihood is 0.
    """
    shares = np.asarray(shares, dtype=np.float64)
    if shares.shape[-2:-1] != (rows.count,) or not ((shares >= 0) & (shares <= 1)).all():
        raise InvalidInputError(f"Expected shares between 0 and 1, of shape ({rows.count}, K).")
    *batch, _, count = shares.shape
    blank = Components.linear(np.zeros((*batch, count)), np.zeros(rows.columns), 0.0)
    padded = np.zeros((blank.sets, len(rows.strips) * LANES, count))
    padded[:, : rows.count] = shares.reshape(-1, rows.count, count)
    table = to_strips(padded.reshape(-1, count))
    return _statistics(rows, blank, kernels.GIVEN, scatter, table=table)[0]


def _statistics(
    rows: Rows,
    components: Components,
    rule: int,
    scatter: Scatter,
    variance_floor: Floats | float = 0.0,
    labels: Floats = _UNUSED,
    table: Floats = _UNUSED,
) -> tuple[ComponentStatistics, Floats]:
    """Sum moments about the components' means, and again about the new ones if those are far."""
    if scatter not in _MOMENT_FORMS:
        raise InvalidInputError(f"scatter must be one of {list(_MOMENT_FORMS)}, not {scatter!r}.")
    form = _MOMENT_FORMS[scatter]
    linear = components.form == kernels.LINEAR
    means = np.zeros_like(components.locations) if linear else components.locations
    for _ in range(1 + _MOST_RECENTRINGS):
        centres = means
        written = labels.copy() if rule == kernels.DRAWN else labels  # a repeat draws the same
        totals, counts, sums, squares = _share(
            rows, components, rule, form, centres, labels=written, table=table
        )
        _require_possible(totals)
        if not (np.isfinite(sums).all() and np.isfinite(squares).all()):
            raise InvalidInputError("Weighted sums of the rows overflow. Rescale rows or weights.")
        shifts = sums / np.where(counts > 0, counts, 1.0)[..., None]
        means = centres + shifts
        if scatter == "none":
            break
        explained = sums * shifts
        diagonal = squares[..., :: rows.columns + 1] if scatter == "full" else squares
        left = diagonal - explained + variance_floor * counts[..., None]
        if not ((explained / _CANCELLATION > left) & (means != centres)).any():
            break

    if scatter == "full":
        lower = squares.reshape(*sums.shape, rows.columns) - sums[..., None] * shifts[..., None, :]
        squares = np.where(np.tri(rows.columns, dtype=bool), lower, lower.mT)
    elif scatter == "diagonal":
        squares = np.maximum(squares - explained, 0.0)
    shaped = [x.reshape(components.batch + x.shape[1:]) for x in (totals, counts, means, squares)]
    return ComponentStatistics(*shaped), written


def _share(
    rows: Rows,
    components: Components,
    rule: int,
    form: int = kernels.NO_MOMENTS,
    centres: Floats = _UNUSED,
    densities: Floats = _UNUSED,
    labels: Floats = _UNUSED,
    table: Floats = _UNUSED,
) -> list[Floats]:
    """Run `share_rows`: each set's log likelihood, counts, sums and squares about `centres`."""
    _require_same_columns(rows, components)
    if rule != kernels.SCORED and not components.valid.all():
        raise InvalidInputError(
            "These parameters define no mixture: they hold NaN, an infinite value, or a scale or "
            "covariance that is not positive."
        )
    pieces = _row_pieces(rows, components)
    shape = (len(pieces), components.sets, components.count)
    entries = {kernels.DIAGONAL: rows.columns, kernels.FULL: rows.columns**2}.get(form, 0)
    totals = np.zeros(shape[:2])
    moments = np.zeros(shape), np.zeros((*shape, rows.columns)), np.zeros((*shape, entries))

    def task(piece: int, *inputs: object) -> None:
        outputs = (form, centres, *(each[piece] for each in moments)), densities, labels, table
        kernels.share_rows(*inputs, totals[piece], rule, *outputs)

    # Where every set adds to the same table, two threads must not hold the same rows.
    _run(task, rows, components, pieces, split_sets=table is _UNUSED or rule != kernels.EXPECTED)
    return [reduce(np.add, each) for each in (totals, *moments)]


def _work(rows: Rows, components: Components) -> int:
    """About how many multiplications one set takes. An exp is worth twenty."""
    products = rows.columns * (rows.columns + 3) if components.form == kernels.FULL else 0
    return rows.count * components.count * (20 + max(products, 3 * rows.columns))


def _ranges(length: int, work: float) -> list[tuple[int, int]]:
    """Even ranges, as many as the work repays: a power of two, as most core counts are."""
    most = min(work / _TASK_WORK, length, _MOST_PIECES)
    if most < 2:
        return [(0, length)]
    count = 2 ** int(math.log2(most))
    return list(itertools.pairwise(length * i // count for i in range(count + 1)))


def _row_pieces(rows: Rows, components: Components) -> list[tuple[int, int]]:
    return _ranges(len(rows.strips), _work(rows, components))


def _run(
    task: Callable[..., None],
    rows: Rows,
    components: Components,
    pieces: list[tuple[int, int]],
    split_sets: bool = True,
) -> None:
    """Call `task(piece, *inputs)` over all sets and pieces, with the inputs both kernels take."""
    parameters = (components.form, components.offsets, components.locations, components.factors)
    work = components.sets * _work(rows, components) / len(pieces) if split_sets else 0

    layout = rows.strips, rows.strip_weights, 0 if rows.weighted else rows.count // LANES

    def call(item: tuple[int, _Span]) -> None:
        piece, span = item
        workspace = aligned_empty(kernels.BLOCK * (components.count + rows.columns + 2), LANES)
        scores = workspace[: kernels.BLOCK * components.count].reshape(kernels.BLOCK, -1, LANES)
        deviations = workspace[kernels.BLOCK * components.count :]
        task(piece, *layout, span, parameters, scores, deviations)

    chunks = _ranges(components.sets, work)
    items = [(i, (*sets, *strips)) for i, strips in enumerate(pieces) for sets in chunks]
    thread_map(call, items, cores=1 if len(items) == 1 else None)


def _per_row(rows: Rows, components: Components) -> Floats:
    require_memory(
        24 * components.sets * rows.count,
        f"A value for each of {rows.count:,} rows and {components.sets:,} parameter sets",
        "Pass fewer sets at a time.",
    )
    return np.empty((components.sets, len(rows.strips), LANES))


def _unpadded(values: Floats, rows: Rows, components: Components) -> Floats:
    return values.reshape(*components.batch, len(rows.strips) * LANES)[..., : rows.count]


def _require_possible(totals: Floats) -> None:
    if not np.isfinite(totals).all():
        raise InvalidInputError(
            "Some row has probability 0 under every component, so it belongs to none of them."
        )


def _require_same_columns(rows: Rows, components: Components) -> None:
    if rows.columns != components.columns:
        raise InvalidInputError(
            f"The rows have {rows.columns} columns, but the components have {components.columns}."
        )
