"""Sums of h(x) exp(η · t(x)) over infinitely many integers, by adaptive summation."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev

from conjugacy.families.arrays import Array, quiet
from conjugacy.families.custom.landmarks import MAX_LANDMARKS, turning_points
from conjugacy.families.custom.measure import (
    AdaptiveMeasure,
    Rule,
    Steps,
    Terms,
    exponents,
    usable,
)
from conjugacy.families.quadrature import ORDER, Grid, Quadrature, panel_rule
from conjugacy.families.support import Integers

NODES = ORDER[1] + 1
HEAD = 8 * NODES  # integers that are always summed one by one
NARROWEST = 16 * NODES  # a panel of fewer integers is cut into panels that are summed exactly
FAR_EDGES = 2.0 ** np.array([10, 12, 15, 20, 28, 40, 60, 90, 140, 220, 330, 490])
SCANS = (2**15, 2**20)  # integers whose terms are all looked at: at first, and if mass lies beyond
CELLS = 2**19  # into which a CDF is cut
_ANTIDERIVATIVES = chebyshev.chebint(np.eye(NODES))


@lru_cache(maxsize=4096)
def _panel(start: float, stop: float) -> tuple[Array, Array, Array]:
    """Nodes and weights that sum f from `start` up to `stop`, for 0 < start, from values of x f.

    The third result takes those values to their last three Chebyshev coefficients in log x.
    """
    span = np.log1p((stop - 1 - start) / start)

    def basis(x: Array) -> Array:
        return chebyshev.chebvander(2 * np.log1p((x - start) / start) / span - 1, NODES - 1)

    nodes = start + np.round(start * np.expm1(span * (panel_rule(NODES - 1)[0] + 1) / 2))
    # By Euler and Maclaurin, the sum is the integral between half-integers, less f' / 24 there.
    ends = 2 * np.log1p(np.array([-0.5, stop - start - 0.5]) / start) / span - 1
    integrals = np.diff(chebyshev.chebval(ends, _ANTIDERIVATIVES))[:, 0] * span / 2
    beside = np.array([start - 1, start, stop - 1, stop])
    slopes = np.array([1, -1, -1, 1]) / beside @ basis(beside)
    analysis = np.linalg.inv(basis(nodes))
    return nodes, (integrals - slopes / 24) @ analysis, analysis[-3:]


class IntegerGrid(Grid):
    """Panels of consecutive integers, in the form in which `integrate` refines them.

    `cuts` are the first integers of the panels, and one past the last. A panel is either as many
    integers as it has nodes, or is so wide that a polynomial in log |x| stands in for the summand.
    The integrand is the summand times |x|. `rough` lists integers near which no polynomial will do.
    """

    def __init__(self, cuts: Array, rough: Array) -> None:
        cuts = np.unique(np.round(cuts / NODES) * NODES)
        lengths = np.diff(cuts)
        short = (lengths > NODES) & (lengths < NARROWEST)
        within = cuts[:-1][short, None] + np.arange(NODES, NARROWEST, NODES)
        self.cuts = cuts = np.union1d(cuts, within[within < cuts[1:][short, None]])
        self.rough, self.dimension, self.size = rough, 1, NODES * (len(cuts) - 1)
        self.analysis = panel_rule(NODES - 1)[2]
        self.edges = [np.sign(cuts) * np.log1p(np.abs(cuts))]
        self.is_wide = np.diff(cuts) > NODES
        self.halves = [np.diff(self.edges[0]) / 2 * self.is_wide]
        nodes = cuts[:-1, None] + np.arange(NODES)
        weights, self.tails = 1 / np.maximum(np.abs(nodes), 1), []
        for i in np.flatnonzero(self.is_wide):
            sign = 1 if cuts[i] > 0 else -1
            own, share, tail = _panel(*(cuts[i : i + 2] if sign > 0 else 1 - cuts[[i + 1, i]]))
            nodes[i], weights[i] = sign * own[::sign], share[::sign]
            self.tails.append((tail / share)[:, ::sign].T)
        self.points, self.weights = nodes.ravel(), weights.ravel()
        self.is_rough = self.is_wide & (np.diff(np.searchsorted(rough, cuts)) > 0)

    def roughness(self, masses: Array, axis: int) -> Array:
        panels = masses.reshape(len(masses), -1, NODES)
        result = np.zeros(panels.shape[:2])
        tails = panels.swapaxes(0, 1)[self.is_wide] @ np.reshape(self.tails, (-1, NODES, 3))
        result[:, self.is_wide] = np.abs(tails).max(axis=-1).T * self.halves[0][self.is_wide]
        result[:, self.is_rough] += panels[:, self.is_rough].sum(axis=-1)
        return result

    def split(self, chosen: Sequence[Array]) -> "IntegerGrid":
        starts, stops = self.cuts[:-1][chosen[0], None], self.cuts[1:][chosen[0], None]
        inner = starts * (stops / starts) ** np.array([0.25, 0.5, 0.75])
        return IntegerGrid(np.append(self.cuts, inner), self.rough)


class SeriesSum(AdaptiveMeasure):
    """A sum over a half-line or the whole line of integers.

    The integers near the end of the support, or near 0, are summed one by one. Further out, a few
    stand for many wherever that changes nothing, so the cost does not grow with the mean of x.
    """

    grid: IntegerGrid

    @quiet
    def __init__(self, terms: Terms, support: Integers, named: Array, scan: bool) -> None:
        self.evaluate, self.is_two_sided = terms, support.lower == -support.upper == -np.inf
        self.sign = 1 if support.upper == np.inf else -1
        self.origin = 0 if self.is_two_sided else support.lower if self.sign > 0 else support.upper
        self.named = np.round(self.sign * (named - self.origin))
        self._survey(SCANS[0] if scan else 0)

    def _points(self, offsets: Array) -> Array:
        return self.origin + self.sign * (offsets if self.is_two_sided else offsets.clip(0))

    def _survey(self, scanned: int) -> None:
        """Lay out the first grid: to where t overflows, and with nodes on each narrow feature."""
        cuts, rough, marks = [np.arange(-NODES, NODES)], [], [self.named]
        for sign in (-1, 1) if self.is_two_sided else (1,):
            far = sign * np.geomspace(1, FAR_EDGES[-1], 2000).round()
            terms = self.evaluate(self._points(far))
            tame = (np.abs(terms[:, :-1]) < 1e150).all(axis=1) & (terms[:, -1] < np.inf)
            reach = max(abs(far[np.flatnonzero(tame).max(initial=0)]) - NODES, NODES)
            edges = np.append(np.arange(0, HEAD + 1, NODES), FAR_EDGES)
            cuts.append(sign * np.append(edges[edges < reach], reach))
            near = sign * np.arange(HEAD, min(scanned, reach))
            if len(near) > NODES:
                terms = self.evaluate(self._points(near))
                rough.append(near[3:-3][_is_abrupt(terms)])
                marks.append(near[turning_points(terms)])
        self.scanned, grid = scanned, np.concatenate(cuts)
        abrupt = np.sort(np.concatenate([[], *rough]))
        found = np.concatenate(marks + [abrupt] * (len(abrupt) <= 8 * MAX_LANDMARKS))
        found = found[(np.abs(found) > HEAD) & (np.abs(found) < 2**50)]
        found = found[(found > grid.min()) & (found < grid.max())]
        self.landmarks = [self._points(found)]
        around = (np.unique(found // NODES)[:, None] + np.arange(-1, 3)) * NODES
        self.grid = IntegerGrid(np.append(grid, around.clip(grid.min(), grid.max())), abrupt)
        self.table, self.size = self._table(self.grid), self.grid.size

    def _tabulate(self, offsets: Array) -> tuple[Array, Array, Array]:
        """The points, their terms, and the logarithm of the factor |x| in the integrand."""
        points, log_slope = self._points(offsets), np.log(np.maximum(np.abs(offsets), 1))
        if not self.is_two_sided:  # a panel of no mass tells `integrate` that this end converges
            log_slope[offsets < 0] = -np.inf
        return points, usable(self.evaluate(points), points), log_slope

    def _table(self, grid: Grid) -> tuple[Array, Array, Array, None]:
        return *self._tabulate(grid.points), None

    def _log_size(self, nodes: Array) -> Array:
        return np.log1p(np.abs(nodes))

    def _max_nodes(self, n_members: int) -> int:
        return max(2**21 // n_members, 4 * self.size)

    @quiet
    def _of_first_terms(self, eta: Array) -> Rule | None:
        """The rule of the first terms alone, if the later ones are negligible and only fall."""
        points, terms, _, _ = self.table
        logs, head = exponents(eta, terms), slice(NODES, NODES + HEAD)
        top, tail = logs[:, head].max(axis=1, keepdims=True), logs[:, head.stop :]
        falls = (tail[:, 1:] <= tail[:, :-1] + 1e-9 * np.abs(tail[:, :-1])).all()
        if not (falls and (tail + self.table[2][head.stop :] < top - 60).all()):
            return None
        masses = np.zeros(logs.shape)
        masses[:, head] = np.exp(logs[:, head] - top)
        total = masses.sum(axis=1)
        error = 2e-16 * np.abs(top[:, 0])
        result = Quadrature(self.grid, masses / total[:, None], top[:, 0] + np.log(total), error)
        return Rule(eta, points, terms, result.masses, result.log_total, error, result)

    def rule(self, eta: Array, order: int = 0) -> Rule:
        is_plain = not (order or self.is_two_sided or len(self.grid.rough))
        if is_plain and self.size > HEAD + NODES and (rule := self._of_first_terms(eta)):
            return rule
        rule = super().rule(eta, order)
        if self.scanned == SCANS[0]:
            beyond = rule.masses[:, np.abs(rule.layout.grid.points) > self.scanned].sum(axis=1)
            if (beyond[np.isfinite(rule.log_total)] > 1e-10).any():
                self._survey(SCANS[1])
                return super().rule(eta, order)
        return rule

    @quiet
    def marginal(self, rule: Rule, axis: int) -> Steps:
        grid = rule.layout.grid
        totals = rule.masses[0].reshape(-1, NODES).sum(axis=1)
        used = totals > 1e-300
        budget = max(CELLS // max(int(np.sum(grid.is_wide & (totals > 1e-17))), 1), NODES)
        cells = []
        for (start, stop), total in zip(
            np.array([*pairwise(grid.cuts)])[used], totals[used], strict=True
        ):
            count = int(min(stop - start, budget if total > 1e-17 else NODES))
            spacing = np.linspace if count == stop - start else np.geomspace
            edges = np.unique(spacing(start, stop, count + 1).round())
            cells.append((edges[:-1], np.diff(edges), np.full(len(edges) - 1, total)))
        firsts, widths, shares = map(np.concatenate, zip(*cells, strict=True))
        points, terms, _ = self._tabulate(firsts + (widths - 1) // 2)
        starts = np.cumsum([0, *(len(first) for first, _, _ in cells)])
        logs = (exponents(rule.eta[:1], terms)[0] + np.log(widths)).clip(-1e300)
        logs -= np.repeat(np.logaddexp.reduceat(logs, starts[:-1]), np.diff(starts))
        return Steps(points, shares * np.exp(logs), widths)

    def draw(self, rule: Rule, n: int, rng: np.random.Generator) -> Array:
        return self.marginal(rule, 0).ppf(rng.random(n))

    def far_terms(self) -> Array:
        return super().near_terms()[[0, -1] if self.is_two_sided else [-1]]

    def near_terms(self) -> Array:
        return self.table[1]  # each is a term of the sum, and so bounds a(η) from below

    @quiet
    def required_signs(self) -> Array:
        # log x! outgrows x so slowly that no number is large enough to show which of them wins.
        _, terms, log_slope, _ = self.table
        signs = np.zeros(terms.shape[1])
        for end, inner in ((0, 2 * NODES), (-1, -2 * NODES))[not self.is_two_sided :]:
            growth = np.nan_to_num(np.abs(terms[end] / terms[inner]), posinf=0)
            second, first = np.argsort(growth)[-2:]
            if min(log_slope[end], growth[first]) > 100 and growth[first] > 1.5 * growth[second]:
                signs[first] -= np.sign(terms[end, first]) * (np.abs(terms[end]).argmax() == first)
        return np.sign(signs[:-1])


def _is_abrupt(terms: Array) -> Array:
    """Where terms (n, k + 1) at consecutive integers are far from any polynomial: (n - 6,)."""
    values = np.ascontiguousarray(terms.T).clip(-1e200, 1e200)
    steps = np.diff(values)
    allowed = 1e-4 * np.abs(steps[:, 2:-3]) + 1e-12 * np.abs(values[:, 3:-3]) + 1e-12
    return (np.abs(np.diff(steps, 5)) > allowed).any(axis=0)
