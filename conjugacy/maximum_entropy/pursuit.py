"""Feature pursuit: grow a maximum-entropy model one statistic at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from conjugacy.errors import BoundaryError, ConvergenceError, InvalidInputError, NoMaximizerError
from conjugacy.families.arrays import Array, quiet
from conjugacy.families.law import Seed, require_within
from conjugacy.families.statistics import SufficientStatistics
from conjugacy.families.support import REAL
from conjugacy.maximum_entropy.dual import Settings
from conjugacy.maximum_entropy.interface import checked_settings, solve_for_rows, summarize_rows
from conjugacy.maximum_entropy.newton import FLAT
from conjugacy.maximum_entropy.problems import DualProblem, pose
from conjugacy.maximum_entropy.table import dense

SHORTLIST = 8  # candidates refitted in each round, from the best by their estimated gain


class PursuitStep(NamedTuple):
    """One statistic added or dropped, and the changes in total log-likelihood that came of it."""

    index: int  # type: ignore[assignment]
    name: str
    added: bool
    gain: float
    held_out_gain: float | None


@dataclass(frozen=True)
class Pursuit:
    """The result of `pursue_features`.

    Attributes
    ----------
    model : MaxEnt or SimulatedMaxEnt
        The final model.
    selected, names : lists
        The positions and the names of its statistics among the candidates, in its order.
    steps : list of PursuitStep
        Each statistic that was added or dropped, with the change in log-likelihood.
    models : list
        The first model, and then the one after each step.
    skipped : dict
        The candidates that could not be fitted when last tried, and why.

    Examples
    --------
    >>> from conjugacy.maximum_entropy import pursue_features
    >>> found = pursue_features(np.eye(3), data=[0, 1, 2], weights=[10, 80, 10])
    >>> [(step.name, step.gain) for step in found.steps]
    [('feature 1', 45.958)]
    """

    model: Any
    selected: list[int]
    names: list[str]
    steps: list[PursuitStep]
    models: list[Any]  # the first model, then the one after each step
    skipped: dict[str, str]  # candidates that could not be fitted when last tried, and why


@dataclass(frozen=True)
class _Fit:
    columns: list[int]
    member: Any
    natural: Array  # over all the candidates


def pursue_features(
    candidates: Any,
    data: Any,
    *,
    weights: Any = None,
    held_out: Any = None,
    initial: Sequence[int | str] = (),
    max_features: int | None = None,
    support: Any = None,
    base: Any = None,
    log_base: Any = None,
    names: Sequence[str] | None = None,
    method: str | None = None,
    tolerance: float | None = None,
    seed: Seed = None,
) -> Pursuit:
    """Add the candidate that most raises the likelihood, and refit, for as long as that pays.

    It pays while the BIC falls, or, given `held_out` rows, while their likelihood rises. Under BIC,
    statistics that later ones have made needless are then dropped.

    Parameters
    ----------
    candidates
        The statistics to choose from, in any form that `maxent` takes as `features`.
    data, weights : arrays
        The observed states, and optionally their weights.
    held_out : array, optional
        Further states, whose likelihood decides when to stop.
    initial : sequence of int or str
        The candidates that are always kept. An unbounded support needs enough of them to have a
        maximiser.
    max_features : int, optional
    support, base, log_base, names, method, tolerance, seed
        As for `maxent`.

    Returns
    -------
    Pursuit

    Examples
    --------
    >>> from conjugacy.maximum_entropy import pursue_features
    >>> candidates = {"odd": lambda x: x % 2, "six": lambda x: x == 6}
    >>> pursue_features(candidates, [1, 2, 3, 4, 5, 6, 6, 6] * 20, support=range(1, 7)).names
    ['six']
    """
    problem, method = pose(candidates, support, base, log_base, names, method)
    settings = checked_settings(method, tolerance, None, np.random.default_rng(seed))
    rows = summarize_rows(problem, data, weights)
    test_rows = None if held_out is None else summarize_rows(problem, held_out, None)
    search = _Search(problem, rows, settings)
    kept = _positions(initial, problem.names)
    penalty = max(np.log(rows.count), 1) / 2
    fits, steps = [search.fit(kept)], []

    while len(fits[-1].columns) < (np.inf if max_features is None else max_features):
        last, best = fits[-1], search.best_addition(fits[-1])
        if best is None:
            break
        gain = search.gain(last, best, rows)
        test_gain = None
        if test_rows is not None:
            # A limit that rules out a held-out state has lost, whatever its moments say.
            ruled_out = best.member.on_boundary and np.isinf(best.member.logpdf(held_out)).any()
            test_gain = -np.inf if ruled_out else search.gain(last, best, test_rows)
        if gain <= penalty if test_gain is None else test_gain <= 0:
            break
        fits.append(best)
        steps.append(
            PursuitStep(best.columns[-1], problem.names[best.columns[-1]], True, gain, test_gain)
        )

    while test_rows is None and (smaller := search.best_removal(fits[-1], len(kept))):
        gain = search.gain(fits[-1], smaller, rows)
        if gain <= -penalty:
            break
        (dropped,) = set(fits[-1].columns) - set(smaller.columns)
        fits.append(smaller)
        steps.append(PursuitStep(dropped, problem.names[dropped], False, gain, None))

    selected, models = fits[-1].columns, [fit.member for fit in fits]
    chosen = [problem.names[i] for i in selected]
    return Pursuit(models[-1], selected, chosen, steps, models, search.skipped)


def _positions(initial: Sequence[int | str], names: list[str]) -> list[int]:
    positions = [names.index(item) if item in names else item for item in initial]  # type: ignore[arg-type]
    for position in positions:
        if position not in range(len(names)):
            raise InvalidInputError(f"`initial` lists {position!r}, which is not a candidate.")
    return list(dict.fromkeys(map(int, positions)))


class _Search:
    """Fits of subsets of the candidates to one set of rows."""

    def __init__(
        self, problem: DualProblem, rows: SufficientStatistics, settings: Settings
    ) -> None:
        self.problem, self.rows, self.settings = problem, rows, settings
        self.is_simulated = settings.method == "monte_carlo"
        self.skipped: dict[str, str] = {}

    def fit(self, columns: list[int]) -> _Fit:
        rows = replace(self.rows, centre=self.rows.mean[columns])
        member = solve_for_rows(self.problem.select(columns), rows, self.settings)
        natural = np.zeros(len(self.problem.names))
        natural[columns] = member.natural[: len(columns)]
        return _Fit(columns, member, natural)

    def _try(self, columns: list[int], changed: int) -> _Fit | None:
        try:
            return self.fit(columns)
        except (BoundaryError, NoMaximizerError, ConvergenceError) as error:
            if changed in columns:
                self.skipped[self.problem.names[changed]] = str(error)
            return None

    def gain(self, old: _Fit, new: _Fit, rows: SufficientStatistics) -> float:
        """The change in the rows' total log-likelihood."""
        change = new.natural - old.natural
        if self.is_simulated:  # the trapezoid rule for log Z, whose slope is the mean
            growth = change @ (self._mean(old, change) + self._mean(new, change)) / 2
        else:
            growth = new.member.log_normalizer() - old.member.log_normalizer()
        return float(rows.count * (change @ rows.mean - growth))

    def _mean(self, fit: _Fit, change: Array) -> Array:
        """E t(x) of the statistics that change. Those in the fit are the targets, free of noise."""
        mean = self.rows.mean.copy()
        others = np.setdiff1d(np.flatnonzero(change), fit.columns).tolist()
        if others:
            features, masses = self.problem.tabulate(fit.member, fit.natural)
            mean[others] += _adjusted_errors(features, masses, fit.columns, mean)[0][others]
        return mean

    def best_addition(self, fit: _Fit) -> _Fit | None:
        features, masses = self.problem.tabulate(fit.member, fit.natural)
        errors, variances = _adjusted_errors(features, masses, fit.columns, self.rows.mean)
        promise = np.square(errors) / variances
        promise[fit.columns] = 0
        tried: list[_Fit] = []
        for column in np.argsort(-promise)[: np.count_nonzero(promise > 1e-14)].tolist():
            if larger := self._try([*fit.columns, column], column):
                self.skipped.pop(self.problem.names[column], None)
                if self.is_simulated:
                    return larger
                tried.append(larger)
            if len(tried) == SHORTLIST:
                break
        return max(tried, key=lambda larger: self.gain(fit, larger, self.rows), default=None)

    def best_removal(self, fit: _Fit, n_kept: int) -> _Fit | None:
        """The fit without the statistic whose λ is fewest standard errors from zero."""
        if len(fit.columns) == n_kept or fit.member.on_boundary:
            return None
        variances = np.diag(_pseudo_inverse(fit.member.fisher_information()))
        weakest = fit.columns[n_kept + (fit.member.natural**2 / variances)[n_kept:].argmin()]
        return self._try([column for column in fit.columns if column != weakest], weakest)


def _pseudo_inverse(covariance: Array) -> Array:
    spreads = np.sqrt(np.diag(covariance))
    scales = np.outer(*[np.where(spreads > 0, spreads, np.inf)] * 2)
    return np.linalg.pinv(covariance / scales, rcond=FLAT, hermitian=True) / scales


@quiet
def _adjusted_errors(
    features: Any, masses: Array, active: list[int], targets: Array
) -> tuple[Array, Array]:
    """Each statistic's moment error and variance, after regression on the active ones.

    Half the squared error over the variance estimates the gain, for each row, from adding it and
    refitting. The variance is inf for a statistic that the active ones already determine.
    """
    mean = masses @ features
    require_within(REAL, mean, "The mean of each candidate")
    basis = dense(features[:, active]) - mean[active]
    if sparse.issparse(features):
        variances = masses @ features.power(2) - mean**2
    else:
        features = features - mean
        variances = np.einsum("i,ij,ij->j", masses, features, features)
    cross = features.T @ (masses[:, None] * basis)
    slopes = cross @ _pseudo_inverse(cross[active])
    errors, remaining = mean - targets, variances - np.vecdot(slopes, cross)
    varies = remaining > 1e-10 * variances + 1e-24 * mean**2
    return errors - slopes @ errors[active], np.where(varies, remaining, np.inf)
