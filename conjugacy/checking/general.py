"""Hold draws against PyMC's own density, where no exact law is known.

Continuous variables are judged by the gradient identities. Those along which the density jumps,
and discrete ones, are judged along lines, which costs more and needs no smoothness. Both see only
the neighbourhood of the draws, so tails and other modes are then probed.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from conjugacy.checking import identities
from conjugacy.checking.draws import Draws
from conjugacy.checking.modes import mode_balances, search_points, with_own_modes
from conjugacy.checking.remainders import MIN_LINE_DRAWS, ROUNDED, Numerical
from conjugacy.checking.scores import Findings
from conjugacy.checking.slices import PLACES, lattice_scores
from conjugacy.checking.smoothness import Smoothness
from conjugacy.checking.tails import MAX_CARRIED, Effects, unvisited_tails
from conjugacy.graph.joint import JointDensity
from conjugacy.graph.remainder import Remainder
from conjugacy.routes.runs import listed
from conjugacy.sampler import Mode, NoDecayError
from conjugacy.sampler.search import Territory, survey_modes

# Budgets are in nominal seconds, so that what is done depends on no clock.
GRADIENT_BUDGET = 5.0
LINE_BUDGET = 20.0
TAIL_BUDGET = 1.0
SEARCH_BUDGET = 3.0
GRADIENT_COST = 3  # as a multiple of the density's
MAX_VALUES = 4_000_000  # coordinates times draws, unless that leaves too few draws
SMALL = 16  # the most elements of a variable whose tails are probed one by one
MIN_PROBED = 3  # coordinates whose tails are probed whatever that costs
MAX_BLOCK = 12  # coordinates in one search for modes
MAX_SEARCHES = 4
GLANCE = 128  # points in the first scan along a coordinate
LINES = "PyMC's density along lines"


class GeneralComparison:
    """Needs draws of every free variable, and adds what it learns to `findings`."""

    def __init__(
        self, joint: JointDensity, draws: Draws, findings: Findings, rng: np.random.Generator
    ) -> None:
        self.joint, self.draws, self.findings, self.rng = joint, draws, findings, rng
        self.vectors = joint.unconstrain(draws.values)
        self.spans = {k: v for k, v in joint.spans.items() if len(v) and k not in joint.discrete}
        self.labels = {name: self._labels(name) for name in self.spans}

    def _labels(self, name: str) -> list[str]:
        """A constrained variable, such as a simplex, may have fewer coordinates than elements."""
        own, size = self.draws.labels[name], len(self.spans[name])
        return own if len(own) == size else [f"{name} (coordinate {i})" for i in range(size)]

    def _thinned(self, most: float) -> np.ndarray:
        return self.draws.spaced(max(most, MIN_LINE_DRAWS))

    @cached_property
    def _offsets(self) -> dict[str, np.ndarray]:
        """For each array with no constraint but a zero sum, its draws less its prior's centre."""
        graph, found = self.joint.data.graph, {}
        for name, span in self.spans.items():
            if len(span) > 1 and graph.parents(name) & self.spans.keys():
                if (transform := graph.transforms[name]) is None:
                    centre = self.joint.prior_centre(name, self.draws.values)
                    found[name] = self.vectors[:, span] - centre
                elif getattr(transform, "name", None) == "zerosum":
                    found[name] = self.vectors[:, span]
        return found

    def _effects(self, name: str, element: int) -> list[list[Effects]]:
        """The children that one element may scale: about their prior's centre, and their own mean.

        The second suits a random walk, whose level the scale of its steps does not set.
        """
        about_prior, about_mean, size = [], [], len(self.spans[name])
        for child, offsets in self._offsets.items():
            if name in self.joint.data.graph.parents(child):
                shape = self.joint.shapes[child]
                own: np.ndarray = np.arange(offsets.shape[1]).reshape(shape)
                if size > 1 and size in shape:
                    own = own.take(element, len(shape) - 1 - shape[::-1].index(size))
                coordinates = self.spans[child][own := own.ravel()]
                about_prior.append(Effects(coordinates, offsets[:, own], len(own)))
                if len(own) > 1:
                    values = self.vectors[:, coordinates]
                    centred = values - values.mean(1, keepdims=True)
                    about_mean.append(Effects(coordinates, centred, len(own) - 1))
        return [choice for choice in (about_prior, about_mean) if choice]

    @cached_property
    def _small(self) -> list[tuple[str, int]]:
        """The elements of small variables. Scales come first, as funnels are theirs."""
        transforms = self.joint.data.graph.transforms
        names = [name for name, span in self.spans.items() if len(span) <= SMALL]
        names.sort(key=lambda name: (transforms[name] is None, len(self.spans[name])))
        return [(name, element) for name in names for element in range(len(self.spans[name]))]

    def _funnels(self, index: np.ndarray, gradients: np.ndarray, smooth: Collection[str]) -> None:
        """Test each scale as a non-centred model would have it, where its gradient is tame."""
        for name, element in [pair for pair in self._small if pair[0] in smooth]:
            coordinate = self.spans[name][element]
            values = self.vectors[:, coordinate]
            position, scale = identities.standardised(values[None, index])
            for choice in self._effects(name, element):
                slope, growth = gradients[:, coordinate].copy(), 0.0
                for own in choice:
                    if self.joint.name_of(own.coordinates[0]) in smooth:
                        along = np.vecdot(own.offsets[index], gradients[:, own.coordinates])
                        slope += (rate := own.rate(values)) * (along + own.freedom)
                        growth += abs(rate) * scale.item() * np.sqrt(own.freedom)
                if growth > 0.5:  # otherwise it is the plain identity again
                    label = self.labels[name][element]
                    found = identities.funnel_identities(name, label, position, slope * scale)
                    self.findings.scores += found

    def _by_gradient(self) -> list[str]:
        """Returns the variables that the identities cover."""
        joint, spans = self.joint, self.spans
        if not spans or not joint.is_differentiable:
            return []
        most = min(GRADIENT_BUDGET / GRADIENT_COST / joint.cost, MAX_VALUES / joint.dimension)
        vectors = self.vectors[index := self._thinned(most)]
        heights, gradients = joint.with_gradient(vectors)
        if not self._possible(heights):
            return []
        position, scale = identities.standardised(vectors.T)
        slope = np.nan_to_num(gradients.T * scale, posinf=0, neginf=0)
        weights = identities.calming_weights(position, slope, spans)
        typical = np.quantile(np.abs(weights * slope), 0.68, axis=1, keepdims=True)
        lengths = (scale * weights / np.maximum(typical, 1)).T
        probe = Smoothness(joint.with_gradient, vectors, heights, gradients, lengths, self.rng)
        smooth = probe.smooth_variables({k: v for k, v in spans.items() if k not in joint.angles})
        if smooth:
            self.findings.scores += identities.gradient_identities(
                position, slope, weights, {k: spans[k] for k in smooth}, self.labels,
                self.draws.chains,
            )  # fmt: skip
            self._funnels(index, gradients, smooth)
        return smooth

    def _possible(self, heights: np.ndarray) -> bool:
        if count := np.count_nonzero(~np.isfinite(heights)):
            why = f"{count:,} of {len(heights):,} draws have a density of zero under PyMC's model"
            self.findings.impossible[listed(self.joint.names)] = why
        return not count

    def is_possible(self) -> bool:
        """Whether a few of the draws have a positive density. This also measures its cost."""
        return self._possible(self.joint(self.vectors[self.draws.spaced(64)]))

    def _discrete(self, name: str) -> bool:
        """Score each element given all else. Returns whether that was within the budget."""
        span = self.joint.spans[name]
        cost = self.joint.cost * len(span) * min(PLACES - 1, np.ptp(self.vectors[:, span]) + 1)
        if cost * min(MIN_LINE_DRAWS, self.draws.count) > LINE_BUDGET:
            return False
        vectors = self.vectors[self._thinned(1 / cost)]
        if self._possible(self.joint(vectors)):
            labels = self.draws.labels[name]
            self.findings.scores.append(
                lattice_scores(self.joint, vectors, span, name, labels, self.rng)
            )
        return True

    def cover(self) -> None:
        """Test the variables that nothing else has covered."""
        joint, unchecked = self.joint, self.findings.unchecked
        for name in [*self._by_gradient(), *(k for k, v in joint.spans.items() if not len(v))]:
            unchecked.pop(name, None)
        if self.findings.impossible:
            return
        if rough := [name for name in self.spans if name in unchecked]:
            numerical = Numerical(joint, joint, joint.cost, self.draws, self.findings)
            held = [name for name in joint.names if name not in rough]
            failure = numerical.along_lines(self.rng, LINE_BUDGET, held, LINES)
            for name in rough:
                unchecked[name] = f"the density is not smooth along it, and {failure}"
                if not failure:
                    del unchecked[name]
        for name in [name for name in joint.discrete if name in unchecked]:
            unchecked[name] = "it is discrete, and its density costs too much to evaluate"
            if self._discrete(name):
                del unchecked[name]

    def probe_tails(self) -> None:
        """Look past both ends of the small variables' draws, as many as the budget allows."""
        movable = np.isin(np.arange(self.joint.dimension), np.concatenate([*self.spans.values()]))
        count = max(int(TAIL_BUDGET / (6 * MAX_CARRIED * self.joint.cost)), MIN_PROBED)
        for name, element in self._small[:count]:
            self.findings.gaps += unvisited_tails(
                self.joint,
                self.vectors,
                self.spans[name][element],
                name,
                self.labels[name][element],
                movable,
                self._effects(name, element),
            )
            if element == len(self.spans[name]) - 1:
                self.findings.probed.add(name)

    def _blocks(self, size: int) -> Iterator[np.ndarray]:
        """Sets of coordinates to search together: small variables, then like elements of arrays."""
        spans = sorted(self.spans.values(), key=len)
        whole = int(np.searchsorted(np.cumsum([len(span) for span in spans]), size, "right"))
        rest = [(i / len(span), c) for span in spans[whole:] for i, c in enumerate(span)]
        if whole:
            yield np.concatenate(spans[:whole])
        ordered = np.array([coordinate for _, coordinate in sorted(rest)], int)
        step = max(size // max(len(spans) - whole, 1), 1) * (len(spans) - whole)
        for start in range(0, len(ordered), max(step, 1)):
            yield ordered[start : start + min(step, size)]

    def _search(self, block: np.ndarray, vectors: np.ndarray, rough: Collection[str]) -> list[Mode]:
        """The modes of one block of coordinates, with the others held at the last draw."""
        joint, owners = self.joint, [self.joint.name_of(coordinate) for coordinate in block]

        def density(points: np.ndarray) -> np.ndarray:
            found = []
            for part in np.array_split(points, len(points) * joint.dimension // MAX_VALUES + 1):
                whole = np.tile(vectors[-1], (len(part), 1))
                whole[:, block] = part
                found.append(joint(whole))
            return np.concatenate(found)

        prior = Remainder(joint.data, [name for name in joint.names if name in owners], [])
        columns = np.searchsorted(np.concatenate([self.spans[k] for k in prior.names]), block)
        territory = Territory(
            lambda count, rng: prior.scatter(count, rng)[:, columns],
            np.isin(owners, list(rough)),
            GLANCE,
            int(np.clip(SEARCH_BUDGET / joint.cost, 2000, 2e5)),
        )
        try:
            survey = survey_modes(density, prior.centre[None, columns], territory, self.rng)
        except NoDecayError:  # a spike or a flat direction is no mode to compare
            return []
        return with_own_modes(density, vectors[:, block], survey.modes)

    def search_for_modes(self, rough: Collection[str]) -> None:
        """Search blocks of coordinates, and test the shares of the modes that turn up.

        The search looks hardest along the `rough` variables, which may give many modes.
        """
        joint, searched = self.joint, np.zeros(self.joint.dimension, bool)
        vectors, points = self.vectors[self._thinned(1 / joint.cost)], SEARCH_BUDGET / joint.cost
        size = max(d for d in range(3, MAX_BLOCK + 1) if d == 3 or search_points(d) < points)
        searches = int(np.clip(points / search_points(size), 1, MAX_SEARCHES))
        for block in islice(self._blocks(size), searches):
            modes = self._search(block, vectors, rough)
            owners = [joint.name_of(coordinate) for coordinate in block]
            self.findings.scores += mode_balances(
                joint, vectors, block, modes, owners, joint.has_labels
            )
            searched[block] = bool(modes)
            if modes and len(block) == joint.dimension:
                self.findings.searched_jointly = True
        self.findings.searched.update(k for k, span in self.spans.items() if searched[span].all())

    def run(self, rough: Collection[str]) -> None:
        """Cover what is still unchecked, and then look beyond the draws."""
        findings = self.findings
        if not np.isfinite(self.vectors).all():
            findings.unchecked |= dict.fromkeys(findings.unchecked, ROUNDED)
            return
        if not self.is_possible():
            return
        if findings.unchecked:
            self.cover()
        if self.spans and not findings.impossible:
            self.probe_tails()
            if not findings.searched_jointly:
                self.search_for_modes(rough)
