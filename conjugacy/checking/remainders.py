"""Score the variables that have no closed form, under a density that can be evaluated."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conjugacy.checking.draws import Draws, rows
from conjugacy.checking.marginals import describe_sample, joint_scores
from conjugacy.checking.modes import mode_balances, with_own_modes
from conjugacy.checking.scores import Findings, Scores, rank_scores
from conjugacy.checking.slices import PLACES, slice_scores
from conjugacy.checking.tails import unvisited_tails
from conjugacy.errors import UnreliableError
from conjugacy.graph.joint import JointDensity
from conjugacy.graph.remainder import Remainder
from conjugacy.sampler import LogDensity, Mode, Proposal, quadrature
from conjugacy.sampler.density import evaluate, is_noise
from conjugacy.sampler.weights import effective_size

MAX_ERROR = 0.01  # of a CDF by quadrature
MIN_LINE_DRAWS = 1_000  # draws are not thinned below this
# In nominal seconds, so that what is done depends on no clock.
QUADRATURE_COST = 1e-3  # at each of some 20,000 nodes
LINE_BUDGET = 1.0
REMAINDER = "<remainder>"  # the link of the chain rule that quadrature scores
ROUNDED = "some draws have rounded to the edge of their support"


class Nodes(NamedTuple):
    """Weighted points that stand for a density, from quadrature."""

    vectors: np.ndarray
    weights: np.ndarray
    worth: float  # in independent draws

    def resample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.vectors[rng.choice(len(self.vectors), count, p=self.weights)]


def _without_noise(log_density: LogDensity, peak: float) -> LogDensity:
    """The density, with zero wherever rounding noise has lifted it above its `peak`."""

    def cleaned(points: np.ndarray) -> np.ndarray:
        values = evaluate(log_density, points)
        high = np.flatnonzero(values > peak + 1)
        values[high[is_noise(log_density, points[high], values[high])]] = -np.inf
        return values

    return cleaned


def integrate(log_density: LogDensity, proposal: Proposal, count: int) -> Nodes:
    """Find nodes with a quarter of the error of `count` independent draws, or as near as it can."""
    if not proposal.reliable:
        raise UnreliableError("no nodes fitted the density well enough")
    log_density = _without_noise(log_density, max(mode.log_density for mode in proposal.modes))
    tolerance = min(0.125 / count**0.5, MAX_ERROR / 2)
    vectors, weights, _, error = quadrature(log_density, proposal, tolerance=tolerance)
    if error > MAX_ERROR:
        raise UnreliableError("it did not converge")
    # `error` is measured on coordinates only; other functions of them gain less from the nodes.
    return Nodes(vectors, weights, min(0.25 / max(error, 1e-9) ** 2, 4 * effective_size(weights)))


@dataclass(frozen=True)
class Numerical:
    """Draws, and a density of their unconstrained `coordinates` that takes `cost` at a point."""

    log_density: LogDensity
    coordinates: Remainder | JointDensity
    cost: float
    draws: Draws
    findings: Findings

    @property
    def _owners(self) -> list[str]:
        return [self.coordinates.name_of(i) for i in range(self.coordinates.dimension)]

    def _possible(self, vectors: np.ndarray) -> bool:
        if count := int(np.isinf(evaluate(self.log_density, vectors)).sum()):
            why = f"{count:,} of their draws have a posterior density of zero"
            self.findings.impossible[", ".join(self.coordinates.names)] = why
        return not count

    def against_nodes(self, nodes: Nodes, rng: np.random.Generator) -> None:
        """Score each element under its marginal, and the coordinates under their joint law."""
        draws, findings, names = self.draws, self.findings, self.coordinates.names
        assert isinstance(self.coordinates, Remainder)
        at_nodes = self.coordinates.points(nodes.vectors).values
        for name in [name for name in names if name in draws.values]:
            sample = rows(at_nodes[name])
            scores = rank_scores(rows(draws.values[name]), sample, rng, nodes.weights)
            what = name, "marginal by quadrature", draws.labels[name]
            findings.scores.append(Scores(*what, scores, REMAINDER, reference=nodes.worth))
            findings.exact[name] = describe_sample(sample, nodes.weights)
        if not set(names) <= draws.values.keys():
            return
        vectors = self.coordinates.unconstrain(draws.values)
        finite = np.isfinite(vectors).all(1)  # a draw may round to the edge of its support
        if self._possible(vectors[finite]) and vectors.shape[1] > 1 and finite.all():
            labels, scores = joint_scores(self._owners, vectors, nodes.vectors, nodes.weights, rng)
            what = names[-1], "joint law by quadrature", labels
            findings.scores.append(Scores(*what, scores, reference=nodes.worth))

    def along_lines(
        self,
        rng: np.random.Generator,
        budgets: float,
        held: Collection[str] = (),
        against: str = "density along lines",
    ) -> str | None:
        """Score every variable but those `held` along lines, within so many nominal seconds.

        Returns the reason if that cannot be done.
        """
        owners = {i: name for i, name in enumerate(self._owners) if name not in held}
        if not (dimension := len(owners)):
            return None
        cost = self.cost * dimension * (PLACES - 1)
        # Finding the axes takes about as long as `dimension` more draws do.
        if cost * (min(MIN_LINE_DRAWS, self.draws.count) + dimension) > budgets * LINE_BUDGET:
            return "its density costs too much to evaluate"
        kept = self.draws.thinned(max(LINE_BUDGET / cost, MIN_LINE_DRAWS))
        vectors = self.coordinates.unconstrain(kept.values)
        if not np.isfinite(vectors).all():
            return ROUNDED
        if self._possible(vectors):
            self.findings.scores += slice_scores(self.log_density, vectors, owners, rng, against)
        return None

    def beyond_the_draws(self, found: Sequence[Mode]) -> None:
        """Probe every coordinate's tails, and the balance between the modes that were `found`."""
        findings, owners = self.findings, self._owners
        vectors, every = self.coordinates.unconstrain(self.draws.values), np.arange(len(owners))
        if not np.isfinite(vectors).all():
            return
        for coordinate, name in enumerate(owners):
            place = coordinate - owners.index(name)
            label = name if owners.count(name) == 1 else f"{name} (coordinate {place})"
            findings.gaps += unvisited_tails(
                self.log_density, vectors, coordinate, name, label, every >= 0
            )
        findings.probed.update(owners)
        if found and (modes := with_own_modes(self.log_density, vectors, found)):
            kept = vectors[self.draws.spaced(max(LINE_BUDGET / self.cost, MIN_LINE_DRAWS))]
            relabelled = JointDensity(self.coordinates.data).has_labels
            findings.scores += mode_balances(
                self.log_density, kept, every, modes, owners, relabelled
            )
            findings.searched.update(owners)
            findings.searched_jointly = True
