"""Where the targets lie: inside the states' convex hull, on one of its faces, or outside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, quiet
from conjugacy.maximum_entropy.conflicts import conflict, narrow
from conjugacy.maximum_entropy.dual import UnfinishedError, standardized_error
from conjugacy.maximum_entropy.newton import (
    BOUNDARY,
    FLAT,
    MAX_FACTORED,
    NewtonRun,
    Verdict,
    newton,
)
from conjugacy.maximum_entropy.table import FeatureTable, dense
from conjugacy.numerics.grouping import distinct_rows

THRIFTY_ITERATIONS = 25
MAX_ITERATIONS = 300


@dataclass(frozen=True)
class Face:
    """The states that some distribution with the target moments can reach, and the run on them."""

    states: Array  # positions in the whole table
    table: FeatureTable
    run: NewtonRun


@quiet
def solve_on_face(
    table: FeatureTable, names: Sequence[str], tolerance: float, max_iterations: int | None
) -> Face:
    """Solve by Newton's method, dropping the states that the targets leave no mass for."""
    limit = max_iterations or MAX_ITERATIONS
    if table.is_large and _is_near_zero(table):
        run = newton(table, tolerance, min(limit, THRIFTY_ITERATIONS), thrifty=True)
        if run.verdict is Verdict.MET and not (
            _is_blurred(table, run) or _exposed(table, run).any()
        ):
            return Face(np.arange(len(table.log_base)), table, run)

    table = table.centred()
    least, greatest = table.ranges()
    for i in np.flatnonzero(~np.isfinite(greatest - least))[:1]:
        raise InvalidInputError(f"The features must be finite, but {names[i]} is not.")
    for i in np.flatnonzero(_out_of_range(table, least, greatest))[:1]:
        low, high = least[i] + table.targets[i], greatest[i] + table.targets[i]
        raise conflict([i], names, table.targets, f": it ranges from {low:.12g} to {high:.12g}")
    face = _reduce(table, tolerance, limit)
    if face.run.verdict is Verdict.INFEASIBLE:
        blame = np.abs(face.run.point.natural) * (greatest - least)
        blame[(np.minimum(-least, greatest) <= table.rounding) & (greatest > least)] = np.inf

        def is_infeasible(columns: Array) -> bool:
            run = _reduce(table.columns(columns), tolerance, MAX_ITERATIONS).run
            return run.verdict is Verdict.INFEASIBLE

        raise conflict(narrow(np.argsort(-blame), is_infeasible), names, table.targets)
    if face.run.verdict is Verdict.UNFINISHED:
        raise UnfinishedError(
            face.run.trace,
            "Raise `max_iterations` or `tolerance`, or use statistics that are less nearly "
            "collinear, such as orthogonal polynomials in place of powers.",
        )
    return face


def _is_near_zero(table: FeatureTable) -> bool:
    """Whether the table can go without centring, which would copy it."""
    some = table.features[:: max(len(table.log_base) // 256, 1)]
    return bool((np.abs(table.shift) <= 100 * some.std(axis=0)).all())


def _out_of_range(table: FeatureTable, least: Array, greatest: Array) -> Array:
    return np.maximum(least, -greatest) > table.rounding


def _reduce(table: FeatureTable, tolerance: float, max_iterations: int) -> Face:
    """Alternate solving and dropping states, until λ no longer recedes."""
    states = np.arange(len(table.log_base))
    while True:
        dying = _off_extremes(table)
        if not dying.any() or dying.all():
            run = newton(table, tolerance, max_iterations)
            if not table.is_sparse and _is_blurred(table, run):
                run = _orthogonalized(table, tolerance, max_iterations) or run
            if run.verdict is Verdict.RECEDING:
                masses = table.probabilities(run.point)
                dying = (run.changes - masses @ run.changes < -0.01) & (masses < 1e-6)
                if not dying.any():
                    raise UnfinishedError(run.trace, "The targets are too near the boundary.")
            elif run.verdict is not Verdict.MET or not (dying := _exposed(table, run)).any():
                return Face(states, table, run)
        states, table = states[~dying], table.states(~dying)


def _is_blurred(table: FeatureTable, run: NewtonRun) -> bool:
    """Whether the Hessian, which squares the table, may have lost a direction that is in it."""
    if run.verdict is not Verdict.MET or run.weak is None:
        return run.verdict is Verdict.UNFINISHED
    return bool(run.weak.size) and np.ptp(table.features @ run.weak, axis=0).max() > 1e-11


def _orthogonalized(table: FeatureTable, tolerance: float, max_iterations: int) -> NewtonRun | None:
    """Solve a centred table in an orthonormal basis, where high powers no longer look alike.

    In a direction in which the statistics hardly vary, rounding in the targets is many standard
    deviations. Such a direction is used only once the targets miss by more than that in it.
    """
    sizes = np.abs(table.features).max(axis=0)
    sizes[sizes <= table.rounding] = np.inf
    scaled = table.features / sizes
    basis, lengths, turn = np.linalg.svd(scaled, full_matrices=False)
    root_n = np.sqrt(len(scaled))
    noise = np.abs(turn) @ (1e-16 + table.rounding / sizes)
    visible, kept = lengths / root_n > 100 * noise, lengths / root_n > 1e9 * noise
    noise *= 1 + root_n / 30  # the targets may be sums over all the states
    while True:
        zeros = np.zeros(kept.sum())
        part = FeatureTable(basis[:, kept], table.log_base, zeros, zeros)
        run = newton(part, tolerance, max_iterations)
        if run.verdict is not Verdict.MET:
            return None
        missed = visible & ~kept & (np.abs(part.probabilities(run.point) @ basis) * lengths > noise)
        if not missed.any():
            break
        kept |= visible & (lengths >= lengths[missed].max() / 100)
    back = turn[kept].T / lengths[kept] / sizes[:, None]
    trace = replace(run.trace, natural=[back @ natural for natural in run.trace.natural])
    trace.error = [float(np.abs(table.dual(natural).gradient).max()) for natural in trace.natural]
    masses = table.probabilities(run.point)
    point = replace(run.point, natural=trace.natural[-1], gradient=masses @ table.features)
    spreads = np.sqrt(masses @ np.square(scaled)) * np.where(sizes < np.inf, sizes, 0)
    if standardized_error(point.gradient, spreads, table.rounding) > tolerance:
        return None
    return replace(run, point=point, trace=trace, spreads=spreads)


def _exposed(table: FeatureTable, run: NewtonRun) -> Array:
    """The states of negligible mass that should have none, which a long step can leave unnoticed.

    They are those that fall short of the targets along a direction in which all the heavy states
    meet them exactly, and no state exceeds them.
    """
    k = len(table.targets)
    light = table.probabilities(run.point) < 1e-7
    exposed = np.zeros(len(light), dtype=bool)
    if not light.any() or not 0 < k <= MAX_FACTORED:
        return exposed
    heavy = np.flatnonzero(~light)
    for rows in (heavy[:: max(len(heavy) // (20 * k), 1)], heavy):  # a few usually span the space
        flat = _flat_directions(table.states(rows))
        if not flat.size:
            return exposed
    offsets = table.features[light] @ flat - table.shift @ flat
    noise = 1e-7 * (abs(table.features[light]) @ np.abs(flat)).max(axis=1, keepdims=True)
    offsets[np.abs(offsets) <= noise + table.rounding @ np.abs(flat)] = 0
    if not offsets.any():
        return exposed
    offsets /= np.abs(offsets).max(axis=1, keepdims=True).clip(1e-300)
    kinds, member = distinct_rows(offsets := offsets.round(12))
    offsets = offsets[member]
    n, m = offsets.shape
    # Each state's shortfall counts up to 1, so at the optimum it is 1 wherever it can be positive.
    best = linprog(
        np.append(np.zeros(m), -np.ones(n)),
        A_ub=sparse.hstack([sparse.csr_array(offsets), sparse.eye_array(n)]),
        b_ub=np.zeros(n),
        bounds=[(-1e4, 1e4)] * m + [(0, 1)] * n,
    )
    exposed[light] = best.x[m:][kinds] > 0.5
    return exposed


def _flat_directions(table: FeatureTable) -> Array:
    """Directions (k, m) in which every state's statistics equal the targets."""
    uniform = replace(table, log_base=np.zeros(len(table.log_base)))
    point = uniform.dual(np.zeros(len(table.targets)))
    offset = np.where(np.abs(point.gradient) > table.rounding, point.gradient, 0)
    scatter = uniform.covariance(point) + np.outer(offset, offset)
    scales = np.sqrt(np.diag(scatter))
    scales = np.where(scales > 0, scales, 1)
    values, vectors = np.linalg.eigh(scatter / scales / scales[:, None])
    flat = vectors[:, values < FLAT] / scales[:, None]
    # The scatter holds the square of the targets' distance, and so hides a small one.
    is_met = np.abs(offset @ flat) <= BOUNDARY + table.rounding @ np.abs(flat)
    return flat if is_met.all() else flat[:, :0]


def _off_extremes(table: FeatureTable) -> Array:
    """The states ruled out by a target that is its statistic's least or greatest value."""
    least, greatest = table.ranges()
    varies = greatest - least > 2 * table.rounding
    signs = (np.abs(least) <= table.rounding) * 1.0 - (np.abs(greatest) <= table.rounding)
    ruled_out = np.zeros(len(table.log_base), dtype=bool)
    at_zero = varies & (signs != 0) & (table.targets == 0)  # empty cells, which may be many
    if at_zero.any():
        ruled_out |= table.features @ (signs * at_zero) > 0
    for i in np.flatnonzero(varies & (signs != 0) & ~at_zero):
        column = dense(table.features[:, [i]])[:, 0] - table.shift[i]
        ruled_out |= signs[i] * column > table.rounding[i]
    return ruled_out
