"""Search widely for the modes of a density that may have many, and say if some may be missing.

One search climbs from the best of many draws from the prior. It then scans each rough coordinate
through the modes that it has, more finely wherever the scan is bumpy, and climbs from the bumps.
Searches that share nothing are repeated until the modes that only one of them has seen hold almost
no mass. That share estimates the mass that none has seen, as in Good and Turing's rule.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from conjugacy.sampler.density import LogDensity, evaluate
from conjugacy.sampler.modes import Mode, distances, distinct, find_modes, search_modes

MAX_SEARCHES = 6
MAX_SCANS = 5  # in one search
MAX_CLIMBS = 96  # after one scan
MAX_MODES = 256  # that a proposal covers
UNSEEN_MASS = 0.01
CONTENDING = 12.0  # nats below the best, within which every bump is climbed
BUMP = 0.1  # nats; less is no sign of roughness
_OUTWARD = 1.12 ** np.arange(140)  # standard deviations from a mode, up to millions


@dataclass(frozen=True)
class Territory:
    """Where a density's modes may lie, and how much looking can be afforded.

    `scatter(n, rng)` draws points (n, d) from the prior. `rough` (d,) marks the coordinates along
    which the density may have many modes. A scan starts with `glance` evaluations, and may refine
    them up to `stare`.
    """

    scatter: Callable[[int, np.random.Generator], np.ndarray]
    rough: np.ndarray
    glance: int
    stare: int


@dataclass(frozen=True)
class Survey:
    """The modes, highest first. `doubt` says why others may hold mass too, if they may."""

    modes: list[Mode]
    doubt: str = ""


def survey_modes(
    log_density: LogDensity, starts: np.ndarray, territory: Territory, rng: np.random.Generator
) -> Survey:
    """Find the modes, starting from `starts` (s, d) and from as much of the prior as is needed."""
    if not territory.rough.any():
        return Survey(search_modes(log_density, starts, rng))
    # What the user pointed at needs no confirming.
    pointed = find_modes(log_density, starts[1:]) if len(starts) > 1 else []
    searches, unresolved = [pointed, pointed], False
    for count in range(1, MAX_SEARCHES + 1):
        search = _Search(log_density, territory, rng)
        searches.append(search.run(starts[0]))
        modes, unresolved = distinct([m for found in searches for m in found]), search.unresolved
        if not modes:
            return Survey(search_modes(log_density, starts, rng))
        masses = softmax([mode.log_mass for mode in modes])
        locations = np.array([mode.location for mode in modes])
        heights = np.array([mode.log_density for mode in modes])
        seen = sum(_belong(found, locations, heights) for found in searches if found)
        if count > 1 and (unseen := masses[np.less(seen, 2)].sum()) < UNSEEN_MASS:
            break
    if unseen > 2 * UNSEEN_MASS or np.sort(masses)[:-MAX_MODES].sum() > UNSEEN_MASS:
        doubt = f"the posterior has {len(modes)} or more separate modes, and some may be missing"
        return Survey(modes, doubt)
    return Survey(modes, "the posterior is too rough to search for every mode" * unresolved)


def _belong(modes: list[Mode], points: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Whether each point (n, d) is on one of the modes.

    Being near is not enough: a low, broad mode reaches over the sharp peaks that stand on it.
    """
    tops = np.array([mode.log_density for mode in modes])[:, None]
    return ((distances(modes, points) < 3) & (heights < tops + 0.5)).any(0)


class _Search:
    """One search. `unresolved` says that a scan was still bumpy at its finest."""

    def __init__(
        self, log_density: LogDensity, territory: Territory, rng: np.random.Generator
    ) -> None:
        self.log_density, self.territory, self.rng = log_density, territory, rng
        self.pool = territory.scatter(2 * territory.glance, rng)
        self.unresolved = False

    def run(self, start: np.ndarray) -> list[Mode]:
        heights = evaluate(self.log_density, self.pool)
        count = int(np.clip(40 // len(start), 3, 10))
        # The best draws crowd into the widest basin, so a few are taken regardless of height.
        chosen = np.r_[
            np.argsort(-heights)[:count], np.flatnonzero(heights > -np.inf)[: count // 2]
        ]
        modes = find_modes(self.log_density, np.vstack([start, self.pool[chosen]]))
        scanned: list[Mode] = []
        for _ in range(MAX_SCANS if modes else 0):
            masses = softmax([mode.log_mass for mode in modes])
            waiting = [m for m, mass in zip(modes, masses, strict=True) if mass > UNSEEN_MASS]
            waiting = [
                m
                for m in waiting
                if not scanned or not _belong(scanned, m.location[None], np.array([m.log_density]))
            ]
            # Along a single rough coordinate, one scan serves all the modes of about its height.
            if scanned and self.territory.rough.sum() == 1:
                waiting = [m for m in waiting if m.log_density > scanned[-1].log_density + 3]
            if not waiting:
                break
            scanned.append(waiting[self.rng.integers(len(waiting)) if scanned else 0])
            modes = distinct(modes + self._scan(scanned[-1], modes))
        return modes

    def _scan(self, anchor: Mode, known: list[Mode]) -> list[Mode]:
        """The modes reached from bumps along the anchor's rough coordinates."""
        rough, spreads = self.territory.rough, np.sqrt(np.diag(anchor.covariance))
        found = [
            self._bumps(anchor.location, spreads, axis) for axis in np.flatnonzero(rough).tolist()
        ]
        if rough.sum() > 1:
            together = np.where(rough, self.pool, anchor.location)
            heights = evaluate(self.log_density, together)
            best = np.argsort(-heights)[:8]
            best = best[heights[best] > -np.inf]
            # A unimodal density falls all the way from its mode, so these must show a valley.
            between = together[best] + np.array([0.2, 0.5, 0.8])[:, None, None] * (
                anchor.location - together[best]
            )
            best = best[evaluate(self.log_density, between).min(0, initial=np.inf) < heights[best]]
            found.append((together[best], heights[best], np.tile(spreads, (len(best), 1))))
        points, heights, widths = map(np.concatenate, zip(*found, strict=True))
        fresh = np.flatnonzero(~_belong(known, points, heights))
        if not len(fresh):
            return []
        fresh = fresh[np.argsort(-heights[fresh])]
        contending = (heights[fresh] > max(heights.max(), anchor.log_density) - CONTENDING).sum()
        fresh = fresh[: np.clip(contending, 8, MAX_CLIMBS)]
        return find_modes(self.log_density, points[fresh], widths[fresh])

    def _bumps(
        self, centre: np.ndarray, spreads: np.ndarray, axis: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The local maxima (k, d) along one coordinate, their heights and their rough widths."""

        def along(positions: np.ndarray) -> np.ndarray:
            return np.where(np.arange(len(centre)) == axis, positions[:, None], centre)

        glance, prior = self.territory.glance, self.pool[:, axis]
        # Quantiles of the pool are spaced more evenly than its draws are.
        coarse = np.quantile(prior, np.linspace(0, 1, 33))
        levels = (np.arange(glance) + self.rng.random()) / glance
        outward = spreads[axis] * _OUTWARD[:: max(1, 512 // glance)] * self.rng.uniform(1, 1.1)
        even = self.rng.uniform(
            coarse[0] - 0.3 * np.ptp(prior), coarse[-1] + 0.3 * np.ptp(prior), glance // 2
        )
        near = centre[axis] + np.r_[-outward, outward]
        grid = np.unique(np.r_[np.interp(32 * levels, np.arange(33), coarse), even, near])
        heights = evaluate(self.log_density, along(grid))
        while (cells := _bumpy_cells(grid, heights, coarse[[0, -1]])).any():
            if len(grid) + 3 * cells.sum() > self.territory.stare:
                mass = np.interp(grid, coarse, np.linspace(0, 1, 33))
                self.unresolved |= bool(np.diff(mass)[cells].sum() > 0.05)
                break
            between = (
                grid[:-1][cells] + np.array([[0.25], [0.5], [0.75]]) * np.diff(grid)[cells]
            ).ravel()
            order = np.argsort(np.r_[grid, between])
            grid = np.r_[grid, between][order]
            heights = np.r_[heights, evaluate(self.log_density, along(between))][order]
        with np.errstate(invalid="ignore"):
            rises = np.nan_to_num(np.diff(heights))
        peaks = 1 + np.flatnonzero((rises[:-1] > 1e-9) & (rises[1:] <= 1e-9))
        widths = np.tile(spreads, (len(peaks), 1))
        widths[:, axis] = grid[peaks + 1] - grid[peaks - 1]
        return along(grid[peaks]), heights[peaks], widths


def _bumpy_cells(grid: np.ndarray, heights: np.ndarray, span: np.ndarray) -> np.ndarray:
    """The cells, within the prior's span, near which the scan turns twice in four points."""
    with np.errstate(invalid="ignore"):
        rises = np.nan_to_num(np.diff(heights), posinf=0, neginf=0)
    steep = np.abs(rises) > BUMP + 1e-9 * np.abs(heights[1:])
    turns = np.r_[False, ((rises[1:] > 0) != (rises[:-1] > 0)) & steep[1:] & steep[:-1]]
    crowded = np.convolve(turns, np.ones(4), "same") >= 2
    near = np.convolve(crowded, np.ones(13), "same") > 0
    divisible = np.diff(grid) > 1e-9 * np.abs(grid[1:])
    return near & divisible & (grid[1:] > span[0]) & (grid[:-1] < span[1])
