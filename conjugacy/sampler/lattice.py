"""Walkers that hold integers beside their continuous points, and moves of those integers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjugacy.sampler.moves import Move, Path, Walkers

type JointDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Points (n, d) and settings (n, coordinates) to their log densities (n,)."""

CANDIDATES = 12  # values of one coordinate that a step compares
TOGETHER = 4  # draws from the histograms for all coordinates at once, in one step
MEMORY = 0.9  # the share of a histogram that one step of warm-up keeps


class LatticeWalkers(Walkers):
    """`settings` (walkers, coordinates) lie between `low` and `high`.

    The moves of continuous points see the density given each walker's own setting.
    """

    def __init__(
        self,
        joint: JointDensity,
        points: np.ndarray,
        settings: np.ndarray,
        bounds: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self.joint, self.settings, (self.low, self.high) = joint, settings, bounds
        super().__init__(self._given_settings, points, joint(points, settings), rng)

    def _given_settings(self, points: np.ndarray) -> np.ndarray:
        return self.joint(points, np.tile(self.settings, (len(points) // self.count, 1)))

    def choose(self, candidates: np.ndarray, log_weights: np.ndarray | float = 0.0) -> np.ndarray:
        """A Gibbs step among settings (walkers, k, coordinates), of which the first is the present.

        Returns which walkers moved.
        """
        allowed = ((candidates >= self.low) & (candidates <= self.high)).all(2)
        heights = np.full(allowed.shape, -np.inf)
        heights[:, 0], allowed[:, 0] = self.heights, False
        if allowed.any():
            heights[allowed] = self.joint(self.points[allowed.nonzero()[0]], candidates[allowed])
        chosen = (heights + log_weights + self.rng.gumbel(size=heights.shape)).argmax(1)
        everyone = np.arange(self.count)
        self.settings, self.heights = candidates[everyone, chosen], heights[everyone, chosen]
        return chosen > 0

    def scan(self, walker: int) -> None:
        """Draw each wide coordinate of one walker from all its values, lest a narrow peak hide."""
        self.settings, self.heights = self.settings.copy(), self.heights.copy()
        for at in np.flatnonzero(self.high - self.low > CANDIDATES):
            values = np.arange(self.low[at], self.high[at] + 1)
            candidates = np.tile(self.settings[walker], (len(values), 1))
            candidates[:, at] = values
            heights = self.joint(np.tile(self.points[walker], (len(values), 1)), candidates)
            chosen = (heights + self.rng.gumbel(size=len(values))).argmax()
            self.settings[walker], self.heights[walker] = candidates[chosen], heights[chosen]

    def revive(self, gap: float) -> None:
        """Replace each walker that is more than `gap` below the best few by a copy of another."""
        best = np.sort(self.heights)[-max(1, self.count // 8)]
        low = ~(self.heights > best - gap)
        if low.any() and not low.all():
            source = np.arange(self.count)
            source[low] = self.rng.choice(source[~low], low.sum())
            self.points, self.settings = self.points[source], self.settings[source]
            self.heights = self.heights[source]

    def record(self) -> Path:
        return super().record() | {"settings": self.settings.T}

    def watched(self, path: Path) -> np.ndarray:
        """Noise is among the series, because a walker may rightly keep its setting for ever."""
        settings, heights = path["settings"].T, path["heights"].T[..., None]
        noise = np.random.default_rng(0).random(heights.shape)
        totals = settings.sum(2, keepdims=True)
        # A setting's height can differ in its last digits from one batch to another.
        return np.concatenate([path["points"].T, settings, totals, heights.round(6), noise], axis=2)


def _nearby_values(
    present: np.ndarray, low: int, span: int, rng: np.random.Generator
) -> np.ndarray:
    """A comb of values (walkers, k) through the present one, which comes first.

    Its teeth are evenly spaced around the circle of `span` values from `low`. Any tooth would have
    drawn the same comb as often, so a Gibbs step among them is valid.
    """
    teeth, count = min(span, CANDIDATES), len(present)
    power = np.where(rng.random(count) < 0.4, 1, rng.random(count) ** 1.5)
    own, every = rng.integers(teeth, size=count), np.arange(teeth)[:, None]
    offsets = ((own + every) % teeth - own) * ((span // teeth) ** power).astype(np.int64)
    return (low + (present - low + offsets) % span).T


@dataclass(eq=False)
class CoordinateSteps(Move):
    """Gibbs steps on each of the `coordinates` in turn."""

    coordinates: np.ndarray
    chance: float = 1.0

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        assert isinstance(walkers, LatticeWalkers)
        moved = 0.0
        for at in self.coordinates:
            low = walkers.low[at]
            values = _nearby_values(
                walkers.settings[:, at], low, walkers.high[at] - low + 1, walkers.rng
            )
            candidates = walkers.settings[:, None].repeat(values.shape[1], 1)
            candidates[..., at] = values
            moved += walkers.choose(candidates).mean()
        return moved / len(self.coordinates)


@dataclass(eq=False)
class Relocation(Move):
    """Take one of some increasing `coordinates` out, and put it back anywhere, in order.

    A change point can then pass its neighbours. Walkers whose values do not increase stay put.
    """

    coordinates: np.ndarray
    chance: float = 1.0

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        assert isinstance(walkers, LatticeWalkers)
        rng, own, everyone = walkers.rng, self.coordinates, np.arange(walkers.count)
        present, at = walkers.settings[:, own], rng.integers(len(own), size=walkers.count)
        low = walkers.low[own].min()
        values = _nearby_values(present[everyone, at], low, walkers.high[own].max() - low + 1, rng)
        placed = present[:, None].repeat(values.shape[1], 1)
        placed[everyone, :, at] = values
        candidates = walkers.settings[:, None].repeat(values.shape[1], 1)
        ordered = (np.diff(present, axis=1) >= 0).all(1)
        candidates[np.ix_(ordered, range(values.shape[1]), own)] = np.sort(placed[ordered], axis=2)
        candidates[~ordered, 1:] = walkers.low - 1
        # A value that occurs several times is that many times as likely to be taken out again.
        ties = (placed == values[..., None]).sum(2)
        return float(walkers.choose(candidates, np.log(ties)).mean())


class Revisit(Move):
    """Draw `coordinates` from histograms of where the walkers went in warm-up.

    They are drawn all together, which suffices where they are nearly independent, and then singly.
    """

    def __init__(self, coordinates: np.ndarray, walkers: LatticeWalkers) -> None:
        spans = walkers.high - walkers.low + 1
        self._counts = {at: np.zeros(spans[at]) for at in coordinates.tolist()}
        self._count(walkers)

    def _count(self, walkers: LatticeWalkers) -> None:
        self._chances = {}
        for at, counts in self._counts.items():
            counts *= MEMORY
            counts += np.bincount(walkers.settings[:, at] - walkers.low[at], minlength=len(counts))
            chances = counts + np.convolve(counts, np.full(5, 0.02))[2:-2] + 0.02 * counts.mean()
            self._chances[at] = chances / chances.sum()

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        assert isinstance(walkers, LatticeWalkers)
        every, rates = list(self._counts), []
        for chosen in [every, *([at] for at in every if len(every) > 1)]:
            tries = TOGETHER if chosen is every else 1
            candidates, log_chances = walkers.settings[:, None].repeat(1 + tries, 1), 0.0
            for at in chosen:
                low, chances = walkers.low[at], self._chances[at]
                drawn = walkers.rng.choice(len(chances), (walkers.count, tries), p=chances)
                candidates[:, 1:, at] = low + drawn
                log_chances += np.log(chances[candidates[..., at] - low])
            rates.append(walkers.choose(candidates, -log_chances).mean())
        if adapt:
            self._count(walkers)
        return float(np.mean(rates))


@dataclass(eq=False)
class Excursion(Move):
    """Many cheap steps under a likeness of the density, accepted or refused together.

    `wander(points, settings, steps, rng)` must be reversible under the likeness, and returns the
    new settings with the gain in its log density. The poorer it is, the fewer the steps.
    """

    wander: Callable[..., tuple[np.ndarray, np.ndarray]]
    most_steps: int
    steps: float

    def __call__(self, walkers: Walkers, adapt: bool) -> float:
        assert isinstance(walkers, LatticeWalkers)
        rng = walkers.rng
        with np.errstate(all="ignore"):
            settings, gains = self.wander(walkers.points, walkers.settings, round(self.steps), rng)
            heights = walkers.joint(walkers.points, settings)
            taken = walkers.offer(walkers.points, heights, -gains)
        walkers.settings = np.where(taken[:, None], settings, walkers.settings)
        if adapt:
            self.steps = np.clip(self.steps * np.exp(taken.mean() - 0.6), 2, self.most_steps)
        return float(taken.mean())
