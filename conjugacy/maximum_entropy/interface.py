"""The public function `maxent`, and the checks of its arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, as_floats
from conjugacy.families.law import Seed, require_within
from conjugacy.families.statistics import SufficientStatistics
from conjugacy.families.support import REAL
from conjugacy.maximum_entropy.dual import Settings
from conjugacy.maximum_entropy.problems import DualProblem, pose


def maxent(
    features: Any,
    targets: Any = None,
    method: str | None = None,
    *,
    data: Any = None,
    weights: Any = None,
    support: Any = None,
    base: Any = None,
    log_base: Any = None,
    names: Sequence[str] | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    seed: Seed = None,
) -> Any:
    """Find the distribution of highest entropy, or least KL from a base, with given means.

    It is p(x) = h(x) exp(λ · t(x)) / Z(λ), where λ minimises log Z(λ) - λ · targets.

    Parameters
    ----------
    features : table, function, list or mapping of functions, CustomFamily or Interactions
        The statistics t. A table has shape (states, statistics), and may be sparse.
    targets : array of shape (statistics,) or mapping, optional
        The required E t(x). Give either these or `data`.
    method : {"newton", "descent", "gis", "monte_carlo"}, optional
        "gis" needs a finite support, and "monte_carlo" needs `Interactions`. The default is
        Newton's method, except that interactions with too many states to list are simulated.
    data, weights : arrays, optional
        Observed states and their weights, whose mean statistic is the target.
    support : optional
        As for `exponential_family`. A table's states are its row numbers by default.
    base, log_base : optional
        The base h as weights, a function or a distribution; or else its logarithm.
    names : sequence of str, optional
        What messages call the statistics.
    tolerance : float, optional
        The bound on each moment's error, in standard deviations of its statistic.
    max_iterations : int, optional
    seed : int or numpy.random.Generator, optional
        It is used only by Monte Carlo.

    Returns
    -------
    MaxEnt or SimulatedMaxEnt

    Raises
    ------
    InfeasibleError
        If no distribution has the targets.
    NoMaximizerError
        If none of those that have them has the highest entropy.
    BoundaryError
        If the targets lead to a limit that is not a distribution of this kind.
    ConvergenceError
        If the solver stops short.

    Examples
    --------
    >>> cj.maxent(lambda x: x, 4.5, support=range(1, 7)).probabilities
    array([0.0544, 0.0788, 0.1142, 0.1654, 0.2398, 0.3475])
    """
    if (targets is None) == (data is None) or (data is None and weights is not None):
        raise InvalidInputError("Give either `targets`, or `data` with optional `weights`.")
    problem, method = pose(features, support, base, log_base, names, method)
    settings = checked_settings(method, tolerance, max_iterations, seed)
    if data is None:
        return problem.solve(_as_targets(targets, problem.names), settings)
    return solve_for_rows(problem, summarize_rows(problem, data, weights), settings)


def checked_settings(
    method: str, tolerance: float | None, max_iterations: int | None, seed: Seed
) -> Settings:
    if tolerance is not None and not 0 < tolerance < 1:
        raise InvalidInputError(f"tolerance must be between 0 and 1, not {tolerance}.")
    if max_iterations is not None and max_iterations < 1:
        raise InvalidInputError(f"max_iterations must be positive, not {max_iterations}.")
    return Settings(method, tolerance, max_iterations, seed)


def summarize_rows(problem: DualProblem, data: Any, weights: Any) -> SufficientStatistics:
    rows = problem.summarize(data, weights)
    if rows.count.ndim:
        raise InvalidInputError("The data must hold one state in each row, and no further columns.")
    if not rows.count > 0:
        raise InvalidInputError("The data have no rows of positive weight.")
    if rows.log_base == -np.inf:
        raise InvalidInputError("The data hold a state to which the base gives no weight.")
    return rows


def solve_for_rows(problem: DualProblem, rows: SufficientStatistics, settings: Settings) -> Any:
    """The solution for the rows' mean statistic, which is also their maximum-likelihood fit."""
    member = problem.solve(rows.mean, settings)
    member.statistics = replace(rows, family=member.family)
    return member


def _as_targets(targets: Any, names: list[str]) -> Array:
    if hasattr(targets, "keys"):  # a mapping, or a pandas Series, whose labels may be positions
        labelled = {str(name): value for name, value in targets.items()}
        if sorted(labelled) == sorted(names):
            targets = [labelled[name] for name in names]
        elif isinstance(targets, Mapping):
            raise InvalidInputError(f"The targets name {list(labelled)}, the features {names}.")
    values = np.array(as_floats(targets, "The targets"), ndmin=1)
    if values.shape != (len(names),):
        raise InvalidInputError(
            f"There are {len(names):,} features, but the targets have shape {values.shape}. "
            "A table has a row for each state and a column for each feature."
        )
    require_within(REAL, values, "Each target")
    return values
