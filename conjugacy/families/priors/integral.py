"""Numerical normalisation of one conjugate prior with up to three natural parameters."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from conjugacy.errors import (
    BoundaryError,
    ConvergenceError,
    ImproperError,
    InfeasibleError,
    NoMaximizerError,
)
from conjugacy.families.arrays import Array, invert, outer, quiet
from conjugacy.families.custom.family import CustomFamily
from conjugacy.families.custom.measure import exponents
from conjugacy.families.family import Family
from conjugacy.families.matching import whitener_of
from conjugacy.families.priors.domain import natural_bounds, some_natural
from conjugacy.families.quadrature import MAX_DIMENSION, MAX_ERROR, Grid, Quadrature, integrate
from conjugacy.numerics.matrices import cholesky

type LogBase = Callable[[Array], Array] | None  # η (..., k) to log h₀ (...)

HALF_EDGES = {1: (0.6, 1.2, 2, 3, 4, 6, 12, 40), 2: (1.2, 2.2, 3.2, 6, 40), 3: (1.2, 2.4, 4, 40)}
COSTLY_ERROR = 1e-4  # an estimate of error that suffices where each a(η) is an infinite sum
NEGLIGIBLE = 45.0  # a log density this far below the highest adds nothing to an integral


@quiet
def log_kernel(
    family: Family, lambda1: Array, lambda2: Array, eta: Array, log_base: LogBase = None
) -> Array:
    """log h₀(η) + λ₁ · η - λ₂ a(η), and -inf outside the natural domain."""
    partition = family.log_partition(eta)
    value = np.vecdot(lambda1, eta) - lambda2 * partition
    if log_base is not None:
        value = value + log_base(eta)
    return np.where(np.isfinite(partition) & ~np.isnan(value), value, -np.inf)[()]


@quiet
def flat_mode(family: Family, lambda1: Array, lambda2: float) -> Array:
    """The mode when h₀ = 1 and λ₂ > 0, or None if it is on the natural domain's edge.

    Such a prior is proper exactly when λ₁/λ₂ is inside the convex hull of t's values (Diaconis and
    Ylvisaker). Otherwise there is a direction in which it never falls, and `ImproperError` says so.
    """
    try:
        eta = family.from_mean(lambda1 / lambda2).natural
    except NoMaximizerError:
        return None
    except (BoundaryError, InfeasibleError):
        eta = np.full(lambda1.shape, np.inf)
    if not np.isfinite(eta).all():
        raise ImproperError(
            "lambda1 / lambda2 must lie strictly inside the range of mean statistics"
        )
    if isinstance(family, CustomFamily) and whitener_of(family.cumulants(eta)[2])[1] < len(eta):
        raise ImproperError("the statistics are redundant, so it is flat in some direction")
    return eta


class PriorIntegral:
    """The prior in coordinates that suit quadrature.

    An entry of η that the natural domain bounds on one side is replaced by the logarithm of its
    distance from that bound. The result v is whitened about its mode, and integrated over s = asinh
    of the whitened coordinates. Whitening is triangular, so the first of them is one entry's own.
    """

    @quiet
    def __init__(self, family: Family, lambda1: Array, lambda2: float, log_base: LogBase) -> None:
        self.family, self.lambda1, self.lambda2, self.log_base = family, lambda1, lambda2, log_base
        self.k = family.n_statistics
        if self.k > MAX_DIMENSION:
            raise NotImplementedError(
                f"The conjugate prior of {family} has {self.k} dimensions, and numerical "
                f"normalisation takes at most {MAX_DIMENSION}. Sample it by MCMC."
            )
        is_costly = isinstance(family, CustomFamily) and len(family.measure.far_terms()) > 0
        self.good_enough = COSTLY_ERROR if is_costly else 0.0
        mode = flat_mode(family, lambda1, lambda2) if log_base is None and lambda2 > 0 else None
        self.anchor = some_natural(family) if mode is None else mode
        self.bounds, self.signs = natural_bounds(family, self.anchor)
        centre = self._to_v(self.anchor) if mode is not None else self._find_mode()
        self._whiten(self._to_eta(centre), guess=mode is None)
        if mode is None:
            self._require_decay()
        if (
            self.k > 1
            and self.signs.any()
            and self._rules[0].error[0] > max(self.good_enough, 1e-6)
        ):
            # Logarithms smooth the domain's edge, but bend a ridge that is straight in η.
            straight = copy(self)
            straight.signs = np.zeros(self.k)
            straight._whiten(self._to_eta(centre), guess=mode is None)
            rule = straight._rules[0]
            if np.isfinite(rule.log_total[0]) and rule.error[0] < self._rules[0].error[0]:
                vars(self).update(vars(straight))

    def _whiten(self, eta: Array, guess: bool) -> None:
        """Centre the coordinates at η and integrate. If `guess`, h₀ may add unknown curvature."""
        slope = np.where(self.signs, eta - self.bounds, 1.0)
        precision = max(self.lambda2, 0) * self.family.fisher_information(eta) * outer(slope, slope)
        self.covariance = invert(precision + np.diag((self.signs != 0) | guess))
        if np.isnan(self.covariance).any():
            self.covariance = np.eye(self.k)
        self.centre, self.magnitude = self._to_v(eta), np.abs(self.lambda1 * eta).sum()
        self._rules: dict[int, Quadrature] = {0: self._integrate(0)}

    def _to_v(self, eta: Array) -> Array:
        distance = np.maximum(self.signs * (eta - self.bounds), 0)
        return np.where(self.signs, np.log(distance), eta)

    def _to_eta(self, v: Array) -> Array:
        return np.where(self.signs, self.bounds + self.signs * np.exp(v), v)

    def _log_density(self, v: Array) -> Array:
        kernel = log_kernel(self.family, self.lambda1, self.lambda2, self._to_eta(v), self.log_base)
        return kernel + v @ np.abs(self.signs)

    def _find_mode(self) -> Array:
        from scipy import optimize

        offsets = np.sinh(np.linspace(-8, 8, {1: 201, 2: 21, 3: 9}[self.k]))
        starts = self._to_v(self.anchor) + np.array(list(product(offsets, repeat=self.k)))
        start = starts[self._log_density(starts).argmax()]
        simplex = start + np.vstack([np.zeros(self.k), np.eye(self.k) / 2])
        options = {"initial_simplex": simplex, "maxfev": 150 * self.k}
        return optimize.minimize(
            lambda v: -self._log_density(v), start, method="Nelder-Mead", options=options
        ).x

    def _require_decay(self) -> None:
        """Refuse a prior whose mass is where only overflow or rounding ends the integral."""
        rule = self._rules[0]
        away = np.abs(self._locate(rule.grid.points, 0)[0] - self._to_v(self.anchor))
        extreme = (away > np.where(self.signs, 25, 1e9)).any(axis=1)
        if np.isinf(rule.log_total[0]) or rule.masses[0, extreme].sum() > 1e-3:
            raise ImproperError("its integral does not converge")

    def _factor(self, first: int) -> Array:
        """A square root of the covariance whose row `first` has only its first entry."""
        order = np.roll(np.arange(self.k), -first)
        return cholesky(self.covariance[np.ix_(order, order)])[np.argsort(order)]

    def _locate(self, s: Array, first: int) -> tuple[Array, Array]:
        """v and log |dv/ds| at s (n, k)."""
        factor = self._factor(first)
        log_slope = np.log(np.cosh(s)).sum(axis=1) + np.linalg.slogdet(factor)[1]
        return self.centre + np.sinh(s) @ factor.T, log_slope

    @cached_property
    def _tangents(self) -> tuple[Array, Array, Array]:
        """A few points η, a(η) there, and planes (slope, then offset) that bound a from below.

        As a is convex, its tangents are such planes. So is each term of a sum.
        """
        family: Any = self.family
        terms = family.measure.near_terms()
        terms = terms[:: len(terms) // 500 + 1] if family.support.discrete else terms[:0]
        steps = (0, -1.5, 1.5, -2.5, 2.5, -4, 4) if self.k < 3 else (0, -2.5, 2.5)
        eta = self._to_eta(self._locate(np.array(list(product(steps, repeat=self.k)), float), 0)[0])
        partition, gradient, _ = family.cumulants(eta, 1)
        eta, partition, gradient = (x[np.isfinite(partition)] for x in (eta, partition, gradient))
        tangents = np.column_stack([gradient, partition - np.vecdot(gradient, eta)])
        return eta, partition, np.vstack([tangents, terms])

    def _log_kernels(self, eta: Array, lambda1: Array, lambda2: float, partition: Array) -> Array:
        """Log kernels (rows, n) for λ₁ (rows, k). Fills in the NaNs of `partition` that matter."""

        def kernels(eta: Array, partition: Array) -> Array:
            base = 0.0 if self.log_base is None else self.log_base(eta)
            values = lambda1 @ eta.T - lambda2 * partition + base
            return np.where(np.isfinite(partition) & ~np.isnan(values), values, -np.inf)

        needed = np.isnan(partition)
        if isinstance(self.family, CustomFamily) and lambda2 > 0:  # each a(η) is an integral
            points, values, planes = self._tangents
            rows = np.flatnonzero(needed)
            lowest = kernels(points, values).max(axis=1, keepdims=True) - NEGLIGIBLE
            for block in np.array_split(rows, len(rows) * len(planes) // 2**20 + 1):
                floor = exponents(eta[block], planes).max(axis=1)
                needed[block] = (kernels(eta[block], floor) > lowest).any(axis=0)
        partition[needed] = self.family.log_partition(eta[needed])
        return kernels(eta, partition)

    @quiet
    def _integrate(self, first: int, statistics: Array = None, count: float = 1) -> Quadrature:
        """The prior's integral, or those of the posteriors after each one row of `statistics`."""
        if statistics is None:
            half = np.array(HALF_EDGES[self.k])
            start = Grid([np.concatenate([-half[::-1], [0], half])] * self.k)
            lambda1, lambda2 = self.lambda1[None], self.lambda2
        else:
            start, lambda1, lambda2 = (
                self.rule().grid,
                self.lambda1 + statistics,
                self.lambda2 + count,
            )
        known = (start, np.full(start.size, np.nan)) if statistics is None else self._partitions

        def evaluate(grid: Grid) -> tuple[Array, None]:
            nonlocal known
            if grid is not known[0]:
                known = grid, grid.inherit(*known)
            v, log_slope = self._locate(grid.points, first)
            kernels = self._log_kernels(self._to_eta(v), lambda1, lambda2, known[1])
            return kernels + log_slope + v @ np.abs(self.signs), None

        rule = integrate(evaluate, start, lambda *_: self.magnitude, good_enough=self.good_enough)
        if statistics is None and first == 0:
            self._partitions: tuple[Grid, Array] = known  # a(η) on the prior's grid
        if rule.grid is known[0]:
            rule.error[:] += self._mass_beside_failures(rule, known[1], first)
        return rule

    def _mass_beside_failures(self, rule: Quadrature, partition: Array, first: int) -> Array:
        """The mass next to nodes at which a(η) is finite but could not be computed: (rows,)."""
        from scipy.ndimage import binary_dilation

        def around(nodes: Array) -> Array:  # a panel's end is listed twice, hence two steps
            return binary_dilation(nodes.reshape(rule.grid.shape), iterations=2).ravel()

        failed = np.isinf(partition) & around(rule.masses.max(axis=0) > 1e-12)
        eta = self._to_eta(self._locate(rule.grid.points[failed], first)[0])
        failed[failed] = self.family.in_domain(eta)
        return rule.masses[:, around(failed)].sum(axis=1)

    def _resolved(self, rule: Quadrature) -> Quadrature:
        if not np.all(np.isfinite(rule.log_total) & (rule.error < MAX_ERROR)):
            raise ConvergenceError(
                f"The conjugate prior of {self.family} could not be normalised: the relative error "
                f"is {rule.error.max():.1g}. Centre and scale the statistics, or sample it by MCMC."
            )
        return rule

    def rule(self, first: int = 0) -> Quadrature:
        """The prior's quadrature, whose first coordinate is a function of η[first] alone."""
        if first not in self._rules:
            self._rules[first] = self._integrate(first)
        return self._resolved(self._rules[first])

    def log_normalizers_after(self, statistics: Array, count: float = 1) -> Array:
        """The log-normaliser after each of `statistics` (n, k), the sums of `count` rows."""
        length = max(2**20 // self.rule().grid.size, 1)
        totals = []
        for start in range(0, len(statistics), length):
            block = statistics[start : start + length]
            totals.append(self._resolved(self._integrate(0, block, count)).log_total)
        return np.concatenate([np.empty(0), *totals])

    @quiet
    def nodes(self) -> tuple[Array, Array, Array]:
        """η (n, k) and the mass of the nodes that have any, and which are far in the tails."""
        rule = self.rule()
        log_density = np.log(rule.masses[0] / rule.grid.weights)
        depth = log_density.max() - log_density
        kept = depth < NEGLIGIBLE
        eta = self._to_eta(self._locate(rule.grid.points[kept], 0)[0])
        return eta, rule.masses[0, kept], depth[kept] > 25

    @quiet
    def expect(self, function: Callable[[Array], Array]) -> Array:
        """E function(η); ±inf or NaN if the far tails carry a share, as when it diverges."""
        eta, masses, far = self.nodes()
        terms = np.moveaxis(np.asarray(function(eta), dtype=float), 0, -1) * masses
        whole = np.abs(terms).sum(axis=-1)
        rising, falling = (np.maximum(s * terms[..., far], 0).sum(axis=-1) for s in (1, -1))
        unbounded = np.where(rising > 1e-4 * whole, np.inf, 0) - np.where(
            falling > 1e-4 * whole, np.inf, 0
        )
        return (terms.sum(axis=-1) + unbounded)[()]

    @quiet
    def cdf(self, j: int, eta: Array) -> Array:
        """P(η[j] ≤ eta)."""
        v = self._to_v(eta[..., None])[..., j]
        s = np.arcsinh((v - self.centre[j]) / np.sqrt(self.covariance[j, j]))
        below = self.rule(j).marginal(0).cdf(s)
        return 1 - below if self.signs[j] < 0 else below

    @quiet
    def ppf(self, j: int, q: Array) -> Array:
        """The quantiles of η[j]."""
        s = self.rule(j).marginal(0).ppf(1 - q if self.signs[j] < 0 else q)
        v = self.centre[j] + np.sqrt(self.covariance[j, j]) * np.sinh(s)
        return self._to_eta(v[..., None])[..., j]

    @quiet
    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """n draws of η: (n, k)."""

        def log_f(s: Array) -> Array:
            v, log_slope = self._locate(s, 0)
            return self._log_density(v) + log_slope

        return self._to_eta(self._locate(self.rule().draw(log_f, n, rng), 0)[0])
