"""Find the modes of a mixture's posterior, and keep restarting while new ones may be missing."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from conjugacy.sampler import LogDensity, Mode, find_modes
from conjugacy.sampler.density import evaluate

MARGIN = 14.0  # nats by which a region must trail, to be left out
MAX_CLIMBS = 32
LEAST_HITS = 8  # starts that must reach each mode that matters, before the search may stop early
PATH = np.array([0.1, 0.25, 0.5, 0.75])  # fractions of the way from a start to a mode


@dataclass
class Census:
    """The modes found so far, and how many starts have reached each.

    Starts are dealt in turn to two searches that share no random choices. `hits` has a pair of
    counts for each mode. Modes that differ only in which named component takes which cluster
    share their pair, because `renumber` finds the others from any one of them.
    """

    density: LogDensity
    renumber: Callable[[Mode], np.ndarray] | None = None
    modes: list[Mode] = field(default_factory=list)
    hits: list[np.ndarray] = field(default_factory=list)
    starts: int = 0
    climbs: int = 0

    @property
    def weighty(self) -> list[int]:
        """The positions of the modes that hold mass worth a visit, heaviest first."""
        masses = np.array([mode.log_mass for mode in self.modes])
        return [i for i in np.argsort(-masses) if masses[i] > masses.max() - MARGIN]

    @property
    def agreed(self) -> bool:
        """Whether both searches have reached every mode that matters."""
        return all(self.hits[i].min() > 0 for i in self.weighty)

    @property
    def settled(self) -> bool:
        """Whether those modes were so easy to reach that another is unlikely to be missing."""
        totals = {id(self.hits[i]): self.hits[i].sum() for i in self.weighty}.values()
        enough = min(totals) >= LEAST_HITS and sum(totals) >= min(self.starts / 2, 4 * LEAST_HITS)
        return self.agreed and bool(enough)

    def add(self, mode: Mode, hits: np.ndarray | None = None) -> int:
        """Enter a mode unless it is known, and return its position."""
        for position, known in enumerate(self.modes):
            if max(known.distance(mode.location), mode.distance(known.location)) <= 2:
                return position
        self.modes.append(mode)
        self.hits.append(np.zeros(2, int) if hits is None else hits)
        position = len(self.modes) - 1
        if hits is None and self.renumber is not None and position in self.weighty:
            self._follow(self.renumber(mode), self.hits[position])
        return position

    def _on_slope(self, starts: np.ndarray, heights: np.ndarray, mode: Mode) -> np.ndarray:
        paths = starts + PATH[:, None, None] * (mode.location - starts)
        with np.errstate(invalid="ignore"):
            rises = np.diff(evaluate(self.density, paths), axis=0, prepend=heights[None])
        return (rises > 0).all(0)

    def _follow(self, starts: np.ndarray, hits: np.ndarray | None = None) -> np.ndarray:
        """The mode that each start leads to, or -1 if it is too low to be worth a climb."""
        heights, owners, tested = evaluate(self.density, starts), np.full(len(starts), -1), 0
        waiting = heights > -np.inf
        while self.climbs < MAX_CLIMBS:
            for position in range(tested, tested := len(self.modes)):
                at = np.flatnonzero(waiting)
                at = at[self._on_slope(starts[at], heights[at], self.modes[position])]
                owners[at], waiting[at] = position, False
            # A start is a draw, so it lies about half a nat below its mode for each dimension.
            top = max((mode.log_density for mode in self.modes), default=-np.inf)
            worthy = waiting & (heights > top - 2 * MARGIN - starts.shape[1])
            if not worthy.any():
                break
            best = np.where(worthy, heights, -np.inf).argmax()
            waiting[best], self.climbs = False, self.climbs + 1
            for mode in find_modes(self.density, starts[best]):
                owners[best] = self.add(mode, hits)
        return owners

    def count(self, starts: np.ndarray, group: int) -> None:
        """Follow more starts (n, d), which alternate between the searches in runs of `group`."""
        for number, owner in enumerate(self._follow(starts)):
            if owner >= 0:
                self.hits[owner][number // group % 2] += 1
        self.starts += len(starts)
