"""Split one component in two, or merge two, with the labels summed out.

Label Gibbs changes a cluster's size by about its square root in a sweep, so it splits or merges
large clusters only after hundreds of sweeps. Under a vague prior it never fills an empty
component at all. This is Richardson and Green's pair of moves, for a fixed number of components.

A split gives a share f of component i to a dormant component j, whose old parameters are dropped.
A merge gives nearly all of j's weight to i, and draws j's parameters from their prior. The pair's
mean parameters stay the same, and so does the variance of a pair of Normal components.
"""

from typing import Self

import numpy as np
from scipy.special import betaln, log_expit

from conjugacy.algebra.steps import Domain
from conjugacy.graph.labels.symmetry import has_separate_elements
from conjugacy.labels.emissions.gaussian import GaussianEmissions
from conjugacy.labels.moves import MixtureWalkers
from conjugacy.labels.priors.sticks import StickUpdate
from conjugacy.labels.target import Target
from conjugacy.labels.values import LIMITS, Values, log_beta_draws, repeat, select
from conjugacy.labels.walks import Elements
from conjugacy.model.factors import Space
from conjugacy.sampler.moves import Move

SHARE_CENTRE, SHARE_SPREAD = -1.2, 1.3  # of the Normal law of logit f
WIDTHS, CHANCES = np.array([0.45, 1.8]), np.array([0.75, 0.25])  # of the Normal laws of the gaps
ACTIVE_ROWS = 20.0  # a component with fewer expected rows counts more as dormant
NEARNESS = 1.2  # a squared distance, in standard deviations, at which components are much alike
SPARSITY = 3.0  # so that a merged-away weight seldom falls below all the other sticks
FARTHEST = 200.0  # a log or logit beyond which a value may have been held at a limit


class _Dirichlet:
    """Weights with a symmetric Dirichlet prior."""

    def __init__(self, target: Target, name: str) -> None:
        self.name, self.target = name, target

    def logs(self, values: Values) -> np.ndarray:
        return np.log(values[self.name])

    def sparsity(self, values: Values) -> np.ndarray:
        """The power a, where the weight of an empty component has a density like wᵃ⁻¹."""
        return self.target.concentration(values)[0]

    def log_prior(self, logs: np.ndarray, values: Values) -> np.ndarray:
        return (self.sparsity(values) - 1) * logs.sum(0)

    def arrange(
        self, logs: np.ndarray, values: Values, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The log weights and the parameters, with the new weights in place."""
        return logs, {**values, self.name: np.exp(logs).clip(*LIMITS[Space.SIMPLEX])}


class _Sticks:
    """Stick-breaking weights, as `_Dirichlet`.

    Each move also draws a new order, by picking components in proportion to their weights. That
    is nearly the prior's own law of the order, and `log_prior` is divided by its probability.
    """

    def __init__(self, target: Target) -> None:
        self.sticks = StickUpdate(target.mixture, target.symmetry)
        self.logs, self.count = self.sticks.pieces, target.mixture.count

    def sparsity(self, values: Values) -> np.ndarray:
        _, b = self.sticks.parameters(values, values[self.sticks.name].shape[1])
        return SPARSITY * b[0] / self.count

    @staticmethod
    def _tails(logs: np.ndarray) -> np.ndarray:
        return np.log(np.cumsum(np.exp(logs[::-1]), axis=0)[::-1])

    def log_prior(self, logs: np.ndarray, values: Values) -> np.ndarray:
        a, b = (each[: len(logs) - 1] for each in self.sticks.parameters(values, logs.shape[1]))
        tails, own = self._tails(logs), logs[: self.count]
        taken, left = logs[:-1] - tails[:-1], np.diff(tails, axis=0)
        density = ((a - 1) * taken + (b - 1) * left - tails[:-1]).sum(0)
        held = (logs.min(0) < -3 * FARTHEST) | (left.min(0) < -30)  # where a stick rounds to 1
        return np.where(held, np.nan, density - (own - self._tails(own)).sum(0))

    def arrange(
        self, logs: np.ndarray, values: Values, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        own, name = logs[: self.count], self.sticks.name
        order = np.argsort(np.log(rng.standard_exponential(own.shape)) - own, axis=0)
        logs = np.r_[np.take_along_axis(own, order, 0), logs[self.count :]]
        tails = self._tails(logs)
        value = self.sticks.value_of(logs[:-1] - tails[:-1], np.diff(tails, axis=0))
        value = np.r_[value, values[name][len(value) :]]  # a last stick that nothing reads
        return logs, self.sticks.symmetry.permute(values, order) | {name: value}


def _weights_of(target: Target) -> _Dirichlet | _Sticks | None:
    if target.symmetry.but_for_sticks:
        return _Sticks(target)
    name = target.dirichlet
    return _Dirichlet(target, name) if name and target.relabels else None


class SplitMerge(Move):
    """It applies where the components are exchangeable, and have scalar parameters of their own.

    The coordinates x of a component are used as y = `frame` x + `origin`. For Normal components,
    y holds `pairs` means and then as many log variances.
    """

    tries = 2

    def __init__(
        self, target: Target, weights: _Dirichlet | _Sticks, parts: list[Elements], values: Values
    ) -> None:
        self.target, self.weights, self.parts = target, weights, parts
        self.logged = np.concatenate(
            [[p.variable.domain <= Domain.POSITIVE] * p.size for p in parts]
        )
        x, size = self._coordinates(values), len(self.logged)
        heavy = x.swapaxes(0, 1)[:, weights.logs(values)[: len(x)] > -np.log(4 * len(x))]
        spreads = np.where(self.logged, 1.0, heavy.std(1) / 2 + 1e-100)
        self.frame, self.origin, self.pairs = np.diag(1 / spreads), np.zeros((size, 1)), 0
        emissions = target.likelihood.emissions
        if isinstance(emissions, GaussianEmissions) and size == 2 * emissions.rows.columns:
            self._fit_frame(emissions, values, np.median(heavy, axis=1), spreads)
        self.inverse, self.log_volume = np.linalg.inv(self.frame), np.linalg.slogdet(self.frame)[1]

    @classmethod
    def of(cls, target: Target, values: Values) -> Self | None:
        """None where it does not apply. `values` are typical ones, which set the moves' scale."""
        if (weights := _weights_of(target)) is None:
            return None
        names = [n for n in target.names if n in target.moving and n not in target.weighing]
        for name in names:
            separate = name in target.symmetry.axes and has_separate_elements(target.mixture, name)
            drawable = target.structure.variables[name].drawable
            if not (separate and drawable and set(target.users(name)) <= set(names)):
                return None
        parts = [Elements(target, name, target.symmetry.axes[name]) for name in names]
        return cls(target, weights, parts, values) if parts else None

    def _fit_frame(
        self, emissions: GaussianEmissions, values: Values, centre: np.ndarray, steps: np.ndarray
    ) -> None:
        """Linearise the first component's means and log variances. Any fixed frame is valid."""
        size = len(centre)
        probes = centre[:, None] + np.c_[np.zeros(size), np.diag(steps)]
        every = np.broadcast_to(probes, (self.target.mixture.count, *probes.shape))
        moved = self._with(repeat(select(values, slice(1)), 1, size + 1), every)
        components = emissions.unweighted(moved, size + 1)
        y = np.c_[components.locations[:, 0], np.log(components.variances[:, 0])].T
        frame = (y[:, 1:] - y[:, :1]) / steps
        if np.isfinite(frame).all() and np.linalg.det(frame) != 0:
            self.frame, self.origin, self.pairs = frame, y[:, :1] - frame @ probes[:, :1], size // 2

    def _coordinates(self, values: Values) -> np.ndarray:
        return np.concatenate([part.coordinates(values) for part in self.parts], axis=1)

    def _with(self, values: Values, x: np.ndarray) -> dict[str, np.ndarray]:
        blocks = np.split(x, np.cumsum([part.size for part in self.parts])[:-1], axis=1)
        return {**values, **{p.name: p.value(b) for p, b in zip(self.parts, blocks, strict=True)}}

    def _split(
        self, y: np.ndarray, f: np.ndarray, gaps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two components (size, points) from one, given f and the gaps between them."""
        if not self.pairs:
            return y - f * gaps, y + (1 - f) * gaps
        (mean, log_variance), (s, r) = np.split(y, 2), np.split(gaps, 2)
        gap = np.tanh(s) * np.exp(log_variance / 2) / np.sqrt(f * (1 - f))
        own = log_variance - 2 * np.log(np.cosh(s)) - np.log(1 - f + f * np.exp(2 * r))
        return np.r_[mean - f * gap, own], np.r_[mean + (1 - f) * gap, own + 2 * r]

    def _merge(self, i: np.ndarray, j: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `_split`: the one component, and the gaps."""
        if not self.pairs:
            return i + f * (j - i), j - i
        (mean, own), (gap, ratio) = np.split(i, 2), np.split(j - i, 2)
        within = np.exp(own) * (1 - f + f * np.exp(ratio))
        s = np.arcsinh(gap * np.sqrt(f * (1 - f) / within))
        return np.r_[mean + f * gap, np.log(within) + 2 * np.log(np.cosh(s))], np.r_[s, ratio / 2]

    def _log_split(self, y: np.ndarray, shares: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """A split's log density over its Jacobian, where `shares` are log f and log(1 - f)."""
        score = (shares[0] - shares[1] - SHARE_CENTRE) / SHARE_SPREAD
        density = -(score**2) / 2 - np.log(SHARE_SPREAD * np.sqrt(2 * np.pi)) - shares.sum(0)
        scales = np.log(CHANCES) - len(gaps) * np.log(WIDTHS * np.sqrt(2 * np.pi))
        density += np.logaddexp(
            *(scales[:, None] - np.square(gaps).sum(0) / WIDTHS[:, None] ** 2 / 2)
        )
        if self.pairs:
            density -= ((y[self.pairs :] - shares.sum(0)) / 2 + np.log(2)).sum(0)
        return density + self.log_volume

    def _chances(
        self, rows: np.ndarray, y: np.ndarray, i: np.ndarray, dormant: np.ndarray
    ) -> np.ndarray:
        """The probability (K, points) that each component is the partner of component i.

        A split takes a `dormant` one, and a merge prefers an active one that is much like i.
        `rows` is the number of rows that each component expects.
        """
        rows, each = rows[: len(y)], np.arange(len(i))
        squares = np.square(y - y[i, :, each].T)
        if self.pairs:
            squares[:, : self.pairs] /= np.exp(y[i, self.pairs :, each].T)
        likeness = np.nan_to_num(1 / np.square(1 + squares.sum(1) / NEARNESS))
        odds = np.where(dormant, np.exp(-rows), -np.expm1(-rows / ACTIVE_ROWS) * likeness) + 1e-100
        odds[i, each] = 0
        return odds / odds.sum(0)

    def propose(
        self, values: Values, rows: int, rng: np.random.Generator
    ) -> tuple[Values, np.ndarray]:
        """New values, and the log of all but the likelihood of the rows in Metropolis's ratio."""
        logs, x, weights = self.weights.logs(values), self._coordinates(values), self.weights
        (count, size, walkers), each = x.shape, np.arange(x.shape[-1])
        splits = np.less(rng.random(int(walkers)), 0.5)
        i, y = _pick(np.exp(logs[:count]), rng), self.frame @ x + self.origin
        j = _pick(forward := self._chances(rows * np.exp(logs), y, i, splits), rng)
        total = np.logaddexp(logs[i, each], logs[j, each])
        shapes = weights.sparsity(values) + np.array([0 * total, rows * np.exp(total)])
        odds = rng.normal(SHARE_CENTRE, SHARE_SPREAD, walkers)
        old = np.array([logs[j, each], logs[i, each]]) - total
        new = np.where(splits, log_expit([odds, -odds]), log_beta_draws(shapes, rng))
        apart, together = np.where(splits, new, old), np.where(splits, old, new)

        f, y_i, y_j = np.exp(apart[0]), y[i, :, each].T, y[j, :, each].T
        drawn = rng.standard_normal((size, walkers)) * np.where(
            rng.random(walkers) < CHANCES[0], *WIDTHS
        )
        merged, gaps = self._merge(y_i, y_j, f)
        merged, gaps = np.where(splits, y_i, merged), np.where(splits, drawn, gaps)
        first, second = self._split(merged, f, gaps)
        pair = self.inverse @ (np.array([np.where(splits, first, merged), second]) - self.origin)
        active = np.array([*pair, x[i, :, each].T, np.where(splits, 0, x[j, :, each].T)])
        usable = (np.abs(active) < np.where(self.logged, FARTHEST, np.inf)[:, None]).all((0, 1))
        x[i, :, each], x[j, :, each] = np.where(usable, pair, [x[i, :, each].T] * 2).mT
        proposed = self._with(values, x)
        for part in self.parts:
            proposed = part.redraw(proposed, (np.arange(count)[:, None] == j) & ~splits, rng)

        before, after = (sum(p.log_prior(v) for p in self.parts) for v in (values, proposed))
        log_merge = np.where(splits, before[j, each], after[j, each])  # type: ignore[index]
        log_merge += ((shapes - 1) * together).sum(0) - betaln(*shapes)
        ratio = np.where(splits, 1, -1) * (log_merge - self._log_split(merged, apart, gaps))
        ratio += np.sum(after - before, axis=0) - weights.log_prior(logs, values) + new[1] - old[1]
        logs[j, each], logs[i, each] = total + new
        y[i, :, each], y[j, :, each] = first.T, second.T
        ratio += np.log(
            self._chances(rows * np.exp(logs), y, i, ~splits)[j, each] / forward[j, each]
        )
        logs, proposed = weights.arrange(logs, proposed, rng)
        return proposed, np.where(usable, ratio + weights.log_prior(logs, proposed), -np.inf)

    def __call__(self, walkers: MixtureWalkers, adapt: bool) -> float:  # type: ignore[override]
        rows = self.target.mixture.repeats[walkers.target.likelihood.included].sum()
        offers = (self.propose(walkers.values, rows, walkers.rng) for _ in range(self.tries))
        return float(np.mean([walkers.offer_values(*offer) for offer in offers]))


def _pick(odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One index of the first axis for each point, in proportion to the odds (K, points)."""
    cumulative = odds.cumsum(0)
    return (cumulative[:-1] <= rng.random(odds.shape[1]) * cumulative[-1]).sum(0)
