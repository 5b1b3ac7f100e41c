"""From the ways a user may state statistics, a support and a base, to one of three problems."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import Array, as_floats, quiet
from conjugacy.families.custom.family import CustomFamily, exponential_family
from conjugacy.families.custom.measure import TableSum
from conjugacy.families.custom.terms import Vectorized
from conjugacy.families.family import Member
from conjugacy.families.law import require_within
from conjugacy.families.statistics import SufficientStatistics
from conjugacy.families.support import NONNEGATIVE, Support, Table, as_support, as_table
from conjugacy.maximum_entropy.dual import Settings
from conjugacy.maximum_entropy.finite import States, TableFamily
from conjugacy.maximum_entropy.infinite import InfiniteProblem
from conjugacy.maximum_entropy.interactions import Interactions
from conjugacy.maximum_entropy.monte_carlo import InteractionFamily
from conjugacy.maximum_entropy.result import Solution

METHODS = ("newton", "descent", "gis", "monte_carlo")
MAX_ENUMERATED_ENTRIES = 2**25  # states times terms; past this, interactions are simulated


class DualProblem(Protocol):
    """Statistics on a support, ready to be given targets."""

    names: list[str]

    def summarize(self, data: Any, weights: Any = None) -> SufficientStatistics: ...

    def solve(self, targets: Array, settings: Settings) -> Solution: ...

    def select(self, columns: Sequence[int]) -> "DualProblem":
        """The same problem with only some of the statistics."""

    def tabulate(self, member: Any, natural: Array) -> tuple[Any, Array]:
        """Statistics (n, k) and masses (n,) that stand for a solution of a selection.

        `natural` (k,) is that solution's, with zeros for the statistics left out.
        """


def pose(
    features: Any, support: Any, base: Any, log_base: Any, names: Any, method: str | None
) -> tuple[DualProblem, str]:
    """The problem, and the method that will solve it."""
    if method is not None and method not in METHODS:
        raise InvalidInputError(f"method must be one of {METHODS}, not {method!r}.")
    if isinstance(features, Mapping):
        names = list(features) if names is None else names
        features = list(features.values())
        if not all(map(callable, features)):
            features = np.transpose(as_floats(features, "The features"))
    elif names is None:
        names = getattr(features, "names", getattr(features, "columns", None))
    log_base = _log_base(base, log_base)

    if isinstance(features, Interactions) and support is None:
        entries = 2**features.n_variables * max(len(features), features.n_variables)
        if method == "monte_carlo" or (method is None and entries > MAX_ENUMERATED_ENTRIES):
            if log_base is not None:
                raise InvalidInputError("Monte Carlo fitting takes no base measure.")
            return InteractionFamily(features, _names(names, len(features))), "monte_carlo"
        support = Table(features.states())
    if method == "monte_carlo":
        raise InvalidInputError('method="monte_carlo" needs `Interactions`, and no `support`.')

    if isinstance(features, type) and issubclass(features, Member):
        raise InvalidInputError(
            f"For a built-in family, use {features.__name__}.from_mean or .fit."
        )
    if isinstance(features, CustomFamily):
        if support is not None or log_base is not None:
            raise InvalidInputError("A family brings its own support and base measure.")
        problem = _of_family(features, names)
    elif _is_function(features):
        if support is None:
            raise InvalidInputError(
                "Features given as functions need a `support`, such as range(1, 7) or (0, np.inf)."
            )
        is_listed = log_base is not None and not callable(log_base)
        family = exponential_family(
            features, support, None if is_listed else log_base, name="maximum-entropy family"
        )
        problem = _of_family(family, names, log_base if is_listed else None)
    else:
        problem = _of_table(features, support, log_base, names)
    if method == "gis" and not isinstance(problem, TableFamily):
        raise InvalidInputError('method="gis" needs a finite support. Use "newton" or "descent".')
    return problem, method or "newton"


def _is_function(features: Any) -> bool:
    several = isinstance(features, list | tuple) and len(features) > 0
    return callable(features) or (several and all(map(callable, features)))


def _names(names: Any, count: int) -> list[str]:
    listed = [f"feature {i}" for i in range(count)] if names is None else list(map(str, names))
    if len(listed) != count:
        raise InvalidInputError(f"There are {len(listed)} names for {count} features.")
    return listed


@quiet
def _log_base(base: Any, log_base: Any) -> Any:
    """log h as a function, an array or None."""
    if base is None:
        return log_base
    if log_base is not None:
        raise InvalidInputError("Give `base` or `log_base`, not both.")
    for method in ("logpmf", "logpdf"):  # of a distribution, SciPy's or ours
        if hasattr(base, method) and hasattr(getattr(base, "dist", base), method):
            return getattr(base, method)
    if callable(base):
        return partial(_logarithm, base)
    weights = as_floats(base, "base")
    require_within(NONNEGATIVE, weights, "Each weight of the base")
    return np.log(weights)


def _logarithm(function: Any, x: Array) -> Array:
    return np.log(function(x))


def _of_family(family: CustomFamily, names: Any, log_weights: Any = None) -> DualProblem:
    if isinstance(family, TableFamily):
        return _of_table(family.features, family.support, family.log_weights, names)
    measure = family.measure
    if type(measure) is TableSum:
        log_weights = measure.terms[:, -1] if log_weights is None else log_weights
        return _of_table(measure.terms[:, :-1], Table(measure.states), log_weights, names)
    if log_weights is not None:
        raise InvalidInputError("On an infinite support, the base must be a function of x.")
    return InfiniteProblem(family, _names(names, family.n_statistics))


@quiet
def _of_table(features: Any, support: Any, log_base: Any, names: Any) -> TableFamily:
    if sparse.issparse(features):
        features = sparse.csr_array(features.reshape(features.shape[0], -1), dtype=float)
    else:
        features = as_floats(features, "The features")
        if features.ndim not in (1, 2) or not len(features):
            raise InvalidInputError(
                f"The features must have shape (states, statistics), not {features.shape}."
            )
        features = np.ascontiguousarray(features[:, None] if features.ndim == 1 else features)
    n, k = features.shape

    states = np.arange(n) if support is None else _listed(as_support(support))
    if len(states) != n:
        raise InvalidInputError(f"The support has {len(states):,} states, the features {n:,} rows.")
    if callable(log_base):
        log_base = Vectorized(log_base, states.astype(float), "The base")(states.astype(float))[
            :, 0
        ]
    log_weights = np.zeros(n) if log_base is None else as_floats(log_base, "log_base")
    if log_weights.shape != (n,):
        raise InvalidInputError(
            f"The base needs a weight for each of {n:,} states, but has shape {log_weights.shape}."
        )
    if not np.isfinite(log_weights.max()):
        raise InvalidInputError("The base must be finite, not negative, and not zero everywhere.")
    return TableFamily(features, log_weights, States(states), _names(names, k))


def _listed(support: Support) -> Array:
    if (table := as_table(support)) is None:
        raise InvalidInputError(
            "A table of features needs a finite support. On any other, give functions of x."
        )
    return table.states
