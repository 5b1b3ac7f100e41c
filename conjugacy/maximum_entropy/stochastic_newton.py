"""Newton's method on a dual whose gradient and Hessian are Monte Carlo estimates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from conjugacy.errors import BoundaryError
from conjugacy.families.arrays import Array
from conjugacy.maximum_entropy.conflicts import ConflictError, conflict, describe
from conjugacy.maximum_entropy.dual import DualPoint, Settings, Trace, UnfinishedError
from conjugacy.maximum_entropy.faces import solve_on_face
from conjugacy.maximum_entropy.interactions import Interactions
from conjugacy.maximum_entropy.simulation import CHAINS, Batch, Simulator, standard_error
from conjugacy.maximum_entropy.table import FeatureTable
from conjugacy.numerics.resources import require_memory

TOLERANCE = 0.005  # the standard error of each moment, in standard deviations of its statistic
MAX_ITERATIONS = 100
MAX_THINNING = 32
MAX_FULL_BATCHES = 10
MAX_ENUMERATED = 12  # variables, in the search for a conflict


@dataclass(frozen=True)
class SimulatedFit:
    natural: Array
    natural_errors: Array
    batch: Batch  # from new chains at `natural`, which played no part in finding it
    thinning: int
    trace: Trace


def covariance_size(n_statistics: int) -> int:
    return max(16_000, 10 * n_statistics)


def match_by_simulation(
    interactions: Interactions, names: Sequence[str], targets: Array, settings: Settings
) -> SimulatedFit:
    """Step with small batches until the moments are within noise, then with full ones.

    The result is accepted only when new chains from dispersed starts agree with the targets and,
    to within the tolerance, with each other.
    """
    k, tolerance = len(targets), settings.tolerance or TOLERANCE
    rng, trace = np.random.default_rng(settings.seed), Trace("monte_carlo")
    draws = covariance_size(k) // CHAINS
    full_draws = max(draws, int(3 / tolerance**2 / CHAINS))
    require_memory(
        40.0 * covariance_size(k) * k + 3.0 * CHAINS * full_draws * interactions.n_variables,
        "Monte Carlo fitting",
        "Use fewer terms, or raise `tolerance`.",
    )
    _require_possible_cells(interactions, names, targets)
    # The largest of k errors, each in its own estimated standard errors, is rarely above this.
    limit = -special.stdtrit(CHAINS - 1, 0.005 / max(k, 1))
    natural, thinning, full_batches = _independent_start(interactions, targets), 1, 0
    simulator, natural_errors = Simulator(interactions, rng), None
    for _ in range(settings.max_iterations or MAX_ITERATIONS):
        if natural_errors is not None:
            simulator = Simulator(interactions, rng)
        batch = simulator.batch(natural, draws, thinning)
        gradient = batch.mean - targets
        trace.record(DualPoint(natural, np.nan, gradient))
        covariance = batch.covariance(covariance_size(k))
        # A statistic that these draws never saw vary is given the spread of a rare event.
        unit = np.abs(interactions.values).max() ** np.array(list(map(len, interactions.terms)))
        least = unit / (CHAINS * draws)
        spreads = np.sqrt(np.diag(covariance) + unit * (least + np.abs(gradient) / 10))
        errors = np.maximum(batch.errors, least)
        # λ came from an earlier batch, whose own noise is in this gradient too.
        in_noise = (np.abs(gradient) <= limit * np.sqrt(2) * errors).all()
        excess = (errors / spreads).max(initial=0) / tolerance
        if in_noise and excess <= 1 and natural_errors is not None:
            return SimulatedFit(natural, natural_errors, batch, thinning, trace)

        np.fill_diagonal(covariance, spreads**2)
        factor = linalg.cho_factor(covariance)
        steps = linalg.cho_solve(factor, (targets - batch.chain_means).T).T
        step = steps.mean(axis=0)
        decrement = -step @ gradient
        # Draws say little of a model more than about one standard deviation away.
        natural = natural + step / max(
            1.0, np.sqrt(decrement), np.abs(step * unit).max(initial=0) / 2
        )
        is_full = draws == full_draws
        natural_errors = standard_error(steps) if is_full and excess <= 1 and in_noise else None
        if not (is_full or in_noise):
            continue
        excess, draws, full_batches = (
            excess * np.sqrt(draws / full_draws),
            full_draws,
            full_batches + 1,
        )
        if thinning * excess**2 > MAX_THINNING or full_batches > MAX_FULL_BATCHES:
            advice = (
                "The chains disagree, so the model may have modes that they pass between too "
                "rarely. Raise `tolerance`, or use fewer terms."
            )
            break
        if excess > 1:
            thinning = int(np.ceil(1.5 * thinning * excess**2))
    else:
        advice = "Raise `max_iterations`; or the targets may be in conflict, or on the boundary."
    order = np.argsort(-np.abs(natural))
    _require_interior(interactions, names, targets, _few_variables(interactions, order))
    raise UnfinishedError(trace, advice)


def _independent_start(interactions: Interactions, targets: Array) -> Array:
    low, high = interactions.values
    alone = np.array([len(term) == 1 for term in interactions.terms], dtype=bool)
    natural = np.zeros(len(targets))
    natural[alone] = special.logit((targets[alone] - low) / (high - low)) / (high - low)
    return natural


def _require_possible_cells(
    interactions: Interactions, names: Sequence[str], targets: Array
) -> None:
    """Check each term's range, and each pair's two-by-two table, for a cell with no mass."""
    low, high = interactions.values
    means = dict(zip(interactions.terms, targets.tolist(), strict=True))
    for term, mean in means.items():
        products = [low**i * high ** (len(term) - i) for i in range(len(term) + 1)]
        cells = [mean - min(products), max(products) - mean]
        if len(term) == 2 and term[:1] in means and term[1:] in means:
            first, second = means[term[:1]], means[term[1:]]
            cells += [
                (1 if a == b else -1) * (mean - a * second - b * first + a * b)
                for a in (low, high)
                for b in (low, high)
            ]
        if min(cells) < 1e-12:
            _require_interior(interactions, names, targets, term)


def _few_variables(interactions: Interactions, order: Array) -> list[int]:
    """The variables of the first terms, as many as can be enumerated."""
    variables = dict.fromkeys(i for column in order for i in interactions.terms[column])
    return list(variables)[:MAX_ENUMERATED]


def _require_interior(
    interactions: Interactions, names: Sequence[str], targets: Array, variables: Sequence[int]
) -> None:
    """Solve exactly for the terms within a few variables, to name a conflict or a boundary."""
    place = {variable: i for i, variable in enumerate(variables)}
    columns = [i for i, term in enumerate(interactions.terms) if place.keys() >= set(term)]
    terms = [[place[i] for i in interactions.terms[column]] for column in columns]
    part = Interactions(len(place), terms, interactions.values)
    features, wanted = part(part.states()), targets[columns]
    table = FeatureTable(features, np.zeros(len(features)), wanted, wanted)
    try:
        face = solve_on_face(table, [names[i] for i in columns], 1e-10, None)
    except ConflictError as error:
        raise conflict([columns[i] for i in error.constraints], names, targets) from None
    if len(face.states) < len(features):
        raise BoundaryError(
            f"With {describe(columns, names, targets)}, some combination of values never occurs, "
            "so λ is infinite. Drop a term, or mix the targets with those of uniform variables."
        )
