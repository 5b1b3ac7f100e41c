"""Maximum entropy on intervals, boxes and unbounded ranges of integers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conjugacy.errors import (
    BoundaryError,
    ConjugacyError,
    ImproperError,
    InfeasibleError,
    NoMaximizerError,
)
from conjugacy.families.arrays import Array, diagonal
from conjugacy.families.custom.family import CustomFamily
from conjugacy.families.matching import Matched, match_moments
from conjugacy.families.statistics import SufficientStatistics
from conjugacy.maximum_entropy.conflicts import conflict, describe, narrow
from conjugacy.maximum_entropy.dual import (
    DualPoint,
    Settings,
    Trace,
    UnfinishedError,
    follow,
    standardized_error,
    steepest_descent,
)
from conjugacy.maximum_entropy.result import MaxEnt

DESCENT_TOLERANCE = 1e-8  # a line search cannot see past the error of quadrature


def _columns(family: CustomFamily, kept: list[int], x: Array) -> Array:
    # A family needs some statistic, and one that is always zero changes nothing.
    return family.statistic(x)[..., kept] if kept else np.zeros(len(x))


def _log_base(family: CustomFamily, x: Array) -> Array:
    return np.broadcast_to(family.log_base_inside(x), len(x))


class InfiniteProblem:
    """A user's family, whose own summation or quadrature gives the dual."""

    def __init__(self, family: CustomFamily, names: Sequence[str]) -> None:
        self.family, self.names = family, list(names)

    def summarize(self, data: Any, weights: Any = None) -> SufficientStatistics:
        return self.family.summarize(data, weights)

    def select(self, columns: Sequence[int]) -> "InfiniteProblem":
        whole, kept = self.family, list(columns)
        statistic, log_base = partial(_columns, whole, kept), partial(_log_base, whole)
        family = CustomFamily(
            statistic,
            whole.support,
            log_base,
            None,
            whole.name,
            None,
            landmarks=whole.measure.landmarks,
            scan=whole.support.discrete,
        )
        return InfiniteProblem(family, [self.names[i] for i in kept])

    def tabulate(self, member: Any, natural: Array) -> tuple[Array, Array]:
        rule = self.family.measure.rule(natural[None])
        held = rule.masses[0] > 1e-200
        return rule.terms[held, :-1], rule.masses[0, held]

    def solve(self, targets: Array, settings: Settings) -> MaxEnt:
        if not len(targets):
            return InfiniteProblem(self.family, ["0"]).solve(np.zeros(1), settings)
        natural, trace = self._newton(targets)
        mean, spreads = self.family.mean_map(natural), self._spreads(natural)
        rounding = 1e-13 * np.abs(targets)
        if settings.method == "descent":
            # Newton's method has shown that there is a minimum, which descent alone could not.
            dual, start = self._dual(targets), self.family.start
            point, trace = follow(
                steepest_descent(dual, dual(start), self._spreads(start)),
                replace(settings, tolerance=settings.tolerance or DESCENT_TOLERANCE),
                spreads,
                rounding + 2 * np.abs(mean - targets),
            )
            natural = point.natural
        elif standardized_error(mean - targets, spreads, rounding) > (settings.tolerance or 1e-4):
            raise UnfinishedError(trace, "Quadrature can do no better: raise `tolerance`.")
        elif trace.iterations > (settings.max_iterations or np.inf):
            stopped = trace.first(settings.max_iterations or 0)
            raise UnfinishedError(stopped, "Raise `max_iterations`.")
        return MaxEnt(self.family, natural).solved(targets, trace)

    def _dual(self, targets: Array) -> Callable[[Array], DualPoint]:
        def dual(natural: Array) -> DualPoint:
            value, mean, _ = self.family.cumulants(natural, 1)
            return DualPoint(natural, value - natural @ targets, mean - targets)

        return dual

    def _spreads(self, natural: Array) -> Array:
        return np.sqrt(diagonal(self.family.fisher_information(natural)))

    def _newton(self, targets: Array) -> tuple[Array, Trace]:
        try:
            start = self.family.start
        except ImproperError:
            raise NoMaximizerError(
                f"With only {describe(range(len(targets)), self.names, targets)} fixed, the "
                "entropy has no upper bound: no combination of these statistics was found to "
                "decay at the ends of the support. Add one that does, such as x², or bound it."
            ) from None
        natural, outcome, trace = self._search(targets, start)
        if outcome == Matched.MATCHED:
            return natural, trace
        collapsed = self._spreads(natural) < 1e-4 * self._spreads(start)
        if trace.error[-1] < 1e-10 * trace.error[0] and collapsed.all():
            raise self._on_boundary(targets)
        natural = self._on_edge(targets) if outcome == Matched.BLOCKED else None
        if natural is None:
            try:
                natural = self.family.from_mean(targets).natural  # it has further ways to search
            except ConjugacyError as failure:
                raise self._explained(failure, targets, trace) from None
        trace.record(self._dual(targets)(natural))
        return natural, trace

    def _on_edge(self, targets: Array) -> Array | None:
        """The solution, if it has no use for the fastest-growing statistics.

        A Normal with its own third moment is such a solution. It lies on the edge of the natural
        domain, which no search from inside can reach.
        """
        growth = np.abs(self.family.measure.far_terms()[:, :-1]).max(axis=0, initial=0)
        order = np.argsort(growth, kind="stable")
        for count in range(len(order) - 1, 0, -1):
            natural, kept = np.zeros(len(order)), order[:count]
            slower = self.select(kept.tolist())
            with suppress(ImproperError):
                natural[kept], outcome, _ = slower._search(targets[kept], slower.family.start)
                if outcome == Matched.MATCHED:
                    errors = self.family.mean_map(natural) - targets
                    allowed = 1e-8 * self._spreads(natural) + 1e-13 * np.abs(targets)
                    return natural if (np.abs(errors) <= allowed).all() else None
        return None

    def _search(self, targets: Array, start: Array) -> tuple[Array, Matched, Trace]:
        trace = Trace("newton")

        def recorded(etas: Array) -> tuple[Array, Array, Array]:
            values, means, curvatures = self.family.cumulants(etas)
            point = DualPoint(etas[0].copy(), values[0] - etas[0] @ targets, means[0] - targets)
            if not trace.dual or point.value < trace.dual[-1]:
                trace.record(point)
            return values, means, curvatures

        etas, outcomes = match_moments(recorded, targets[None], start)
        if outcomes[0] == Matched.MATCHED:
            trace.record(self._dual(targets)(etas[0]))
        return etas[0], outcomes[0], trace

    def _is_infeasible(self, targets: Array) -> bool:
        try:
            self.family.from_mean(targets)
        except ConjugacyError as failure:
            return isinstance(failure, InfeasibleError)
        return False

    def _on_boundary(self, targets: Array) -> BoundaryError:
        return BoundaryError(
            f"The targets {describe(range(len(targets)), self.names, targets)} lie on the edge of "
            "what is possible, or within rounding of it, as a variance of zero does. The limit "
            "has no density on this support."
        )

    def _explained(self, failure: ConjugacyError, targets: Array, trace: Trace) -> ConjugacyError:
        """The family's refusal, in terms of the constraints."""
        # A conflict among a few may be plain, where the whole set only runs into the edge.
        suspects = narrow(
            np.arange(len(targets)), lambda kept: self.select(kept)._is_infeasible(targets[kept])
        )
        if isinstance(failure, InfeasibleError) or len(suspects) < len(targets):
            return conflict(suspects, self.names, targets)
        if isinstance(failure, BoundaryError):
            return self._on_boundary(targets)
        if isinstance(failure, NoMaximizerError):
            return NoMaximizerError(
                f"No distribution with {describe(suspects, self.names, targets)} has the highest "
                "entropy: it is only approached, by sending ever less mass ever further out. "
                "Bound the support, or add a statistic that grows faster than these."
            )
        return UnfinishedError(trace, "Centre and scale x, or use less collinear statistics.")
