"""Check a finite mixture: its parameters with the labels summed out, and the labels given them.

Exchangeable components may come in any numbering, and a sampler that sorts them has truncated each
one's conditional. So every comparison first renumbers the draws by a rule that it can allow for.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice, permutations
from math import lgamma

import numpy as np

from conjugacy import mixtures as passes
from conjugacy.checking import conditionals
from conjugacy.checking.draws import Draws, rows
from conjugacy.checking.marginals import PREFERRED_REFERENCE, describe_sample
from conjugacy.checking.remainders import QUADRATURE_COST, ROUNDED, Numerical, integrate
from conjugacy.checking.scores import Findings, Scores, choice_scores
from conjugacy.errors import UnreliableError
from conjugacy.graph.factorize import factorize
from conjugacy.graph.labels.mixtures import FiniteMixture
from conjugacy.graph.labels.symmetry import find_symmetry
from conjugacy.inference.inputs import Inputs
from conjugacy.labels import likelihood_of
from conjugacy.labels.conditionals import Conditionals, GivenLabels
from conjugacy.labels.labelling import Pivot
from conjugacy.labels.priors.independent import Independent
from conjugacy.labels.starts import Search
from conjugacy.labels.target import Parameters, Target
from conjugacy.labels.values import LIMITS, select
from conjugacy.routes.runs import listed
from conjugacy.sampler import NoDecayError, find_modes, fit_proposal
from conjugacy.sampler.integration import MAX_INTEGRATED_DIMENSION as MAX_INTEGRATED

LABEL_VALUES = 2_000_000  # scored, if the draws can be thinned that far
MIN_LABEL_DRAWS = 200
PRIOR_COST = 2e-7  # nominal seconds for each coordinate of a point
MAX_NUMBERINGS = 720
MODE_ALARMS = 1e-4
AVERAGED = "exact conditional, averaged"


class MixtureComparison:
    def __init__(
        self,
        inputs: Inputs,
        mixture: FiniteMixture,
        searchable: bool,
        findings: Findings,
        rng: np.random.Generator,
    ) -> None:
        self.mixture, self.findings, self.rng = mixture, findings, rng
        parameters = Parameters.of(factorize(inputs.data.graph), mixture)
        self.likelihood, self.symmetry = likelihood_of(mixture), find_symmetry(mixture)
        self.target = Target(parameters, self.likelihood, self.symmetry, inputs.statistics)
        self.given = GivenLabels.of(parameters, self.likelihood)
        self.moving = set(self.symmetry.names) & set(parameters.names)
        self.searchable = searchable  # whether the mixture sampler can find starts for it
        self.pivot: Pivot | None = None

    @cached_property
    def _conditionals(self) -> Conditionals:
        return Conditionals(self.target, self.given)

    def _parameters(self, draws: Draws) -> dict[str, np.ndarray]:
        return {name: draws.values[name] for name in self.target.names}

    def _labels(self, name: str, draws: Draws) -> None:
        draws = draws.thinned(max(LABEL_VALUES / self.mixture.rows, MIN_LABEL_DRAWS))
        chosen, scores = self.mixture.by_row(draws.values[name]), []
        known, start, impossible = self.mixture.known, 0, False
        free = slice(None) if known is None else known.places.ravel()
        for values, count in self.likelihood.chunks(self._parameters(draws), draws.count):
            labels = chosen[:, start : (start := start + count)]
            own = labels[None, free]
            terms = self.likelihood.conditionals(values, labels)[free].swapaxes(0, 1)
            impossible |= bool((np.take_along_axis(terms, own, 0) == 0).any())
            # Likeliest first: a score then means the same in every row and every numbering.
            order = np.argsort(-terms, axis=0)
            weights = np.take_along_axis(terms, order, 0)
            scores.append(choice_scores(weights, (order == own).argmax(0), self.rng))
        if impossible:
            self.findings.impossible[name] = "some draws put a row where it has probability zero"
            return
        what = name, "law given the parameters", draws.labels[name]
        self.findings.scores.append(Scores(*what, np.concatenate(scores, -1), independent=True))

    def _with_fresh_labels(self, draws: Draws, likelihood: Independent, renumber: bool) -> Draws:
        """Right parameters with labels drawn given them are right joint draws.

        A numbering that the labels alone decide leaves the parameters' conditionals untruncated.
        """
        values, pieces = self._parameters(draws), []
        for some, count in likelihood.chunks(values, draws.count):
            components = likelihood.at(some, count)
            pieces.append(
                passes.draw_labels(
                    likelihood.rows, components, self.rng, likelihood.emissions.scatter
                )[1]
            )
        fields = {k: np.concatenate([vars(piece)[k] for piece in pieces]) for k in vars(pieces[0])}
        found = passes.ComponentStatistics(**fields)
        if renumber:
            means = np.where(found.counts[..., None] > 0, found.means, np.inf)
            ordered = np.nan_to_num(np.sort(means, axis=1), posinf=0)
            gaps = (np.diff(ordered.mean(0), axis=0) / ordered.std(0).max(0)).min(0)
            keys = means[..., np.nan_to_num(gaps).argmax()]
            order = np.lexsort([self.rng.random(keys.shape), keys], axis=1)
            at = np.arange(draws.count)[:, None], order
            moved = {key: fields[key][at] for key in ("counts", "means", "scatter")}
            found, values = replace(found, **moved), self.symmetry.permute(values, order.T)
        return draws.keeping(values | likelihood.given_statistics(found))

    def _conjugate(self, draws: Draws) -> tuple[Draws, set[str]]:
        """Returns the draws with their labels' statistics, and the variables that were scored."""
        if not isinstance(self.likelihood, Independent):
            return draws, set()
        free = self.symmetry.ordered
        renumber = bool(self.moving) and (self.symmetry.exchangeable or free is not None)
        draws = self._with_fresh_labels(draws, self.likelihood, renumber)
        # A transform truncates its variable's conditional, which only the lines allow for.
        variables = self.target.structure.variables.values()
        cut = {v.name for v in variables if v.restriction and v.name != free}
        given, found = ["the labels and the rest"], []
        covered: set[str] = set()
        for block in self._conditionals.blocks:
            plan, branches = block.plan, [(block, np.arange(draws.count))]
            if plan.gaussian and cut.isdisjoint(plan.gaussian):
                found += conditionals.gaussian_scores(branches, given, draws)
                covered.update(plan.gaussian)
            for name in [name for name in plan.conjugate if name not in cut]:
                found.append(conditionals.conjugate_scores(name, branches, given, draws, self.rng))
                covered.add(name)
        self.findings.scores += [replace(scores, link=None) for scores in found]
        return draws, covered

    def _standard_density(self, vectors: np.ndarray) -> np.ndarray:
        """Restricted to the numbering in which the draws were put."""
        found = []
        for density, values in map(self.target.evaluate, self.target.chunks(vectors)):
            inside = True if self.pivot is None else self.pivot.is_standard(values)
            found.append(np.where(inside, density, -np.inf))
        return np.concatenate(found)

    def _elsewhere(self, best: np.ndarray) -> np.ndarray:
        """Points that owe nothing to the draws' mode but its renumberings; likeliest first."""
        target, found = self.target, []
        if self.searchable:
            starts = Search(target, self._conditionals).starts(48, self.rng)
            values = select(starts.values, ~starts.short)
            found.append(target.vectors(self.pivot.standardise(values) if self.pivot else values))
        if self.moving and self.pivot is None:
            orders = np.array([*islice(permutations(range(self.mixture.count)), MAX_NUMBERINGS)])
            copies = target.values(np.tile(best, (len(orders), 1)))
            found.append(target.vectors(self.symmetry.permute(copies, orders.T)))
        vectors = np.concatenate([best[None], *found])
        vectors = vectors[np.isfinite(vectors).all(1)]
        return vectors[np.argsort(-target(vectors), kind="stable")]

    def _require_heaviest_mode(self, vectors: np.ndarray, heights: np.ndarray) -> None:
        """Carry the draws to a higher mode by an affine map T, and see how the density changes.

        For right draws p(Tx) |T| / p(x) has a mean of at most 1, or K! where they were renumbered.
        By Markov's inequality its median is then small, however slowly the chains mix.
        """
        target, best = self.target, vectors[heights.argmax()]
        rival = self._elsewhere(best)[0]
        if target(rival[None])[0] <= heights.max():
            return
        try:
            modes = [*find_modes(target, best), *find_modes(target, rival)]
        except NoDecayError:  # a spike or a flat direction is no mode to compare with
            return
        own, other = modes[0], modes[-1]
        carry = other.factor @ np.linalg.inv(own.factor)
        moved = other.location + (vectors - own.location) @ carry.T
        gain = np.median(target(moved) - heights) + np.linalg.slogdet(carry).logabsdet
        if gain > np.log(2 / MODE_ALARMS) + lgamma(self.mixture.count + 1):
            self.findings.impossible[", ".join(target.names)] = (
                f"the draws sit in a minor mode; another has about exp({gain:.0f}) times its mass"
            )

    def _off_the_edges(self, draws: Draws) -> tuple[Draws, list[str]]:
        """Draws with unconstrained values, and the variables that had rounded to an edge."""
        values, rounded = dict(draws.values), []
        for name in self.target.names:
            if limits := LIMITS.get(self.target.structure.variables[name].support):
                values[name] = values[name].clip(*limits)
                rounded += [name] if np.isin(values[name], limits).any() else []
        return draws.keeping(values), rounded

    def _summed_out(self, draws: Draws, covered: set[str]) -> None:
        target, rng, findings = self.target, self.rng, self.findings
        density, cost = self._standard_density, self.likelihood.cost + PRIOR_COST * target.dimension
        draws, rounded = self._off_the_edges(draws)
        numerical = Numerical(density, target.coordinates, cost, draws, findings)
        vectors = target.vectors(draws.thinned(200).values)
        heights = target(vectors)
        regular = not rounded and np.isfinite(heights).all()
        if regular and target.dimension <= MAX_INTEGRATED and cost < QUADRATURE_COST:
            starts = self._elsewhere(vectors[heights.argmax()])[:8]
            with suppress(UnreliableError, NoDecayError):
                nodes = integrate(density, fit_proposal(density, starts, rng), draws.count)
                numerical.against_nodes(nodes, rng)
                return
        rest = [name for name in target.names if name not in covered]
        failure = numerical.along_lines(rng, 20 if rest else 2, held=rounded)
        for name in rest:
            if reason := ROUNDED if name in rounded else failure:
                findings.unchecked[name] = f"no conjugate conditional, and {reason}"
        if regular:
            self._require_heaviest_mode(vectors, heights)
        findings.notes.append("Not tested: the shares of separate modes of similar mass.")

    def _average_conditionals(self, labelled: Draws, covered: set[str]) -> None:
        """Where no marginal is known, describe the mean over the draws of the conditionals."""
        averaged, count = [], labelled.count
        size = sum(len(labelled.labels[name]) for name in self.target.names)
        for block in self._conditionals.blocks if covered else ():
            names = block.plan.integrated
            if not covered.issuperset(names) or names[0] in self.findings.exact:
                continue
            pieces = []
            for _ in range(-(-min(PREFERRED_REFERENCE, LABEL_VALUES // size) // count)):
                drawn = block.draw(labelled.values, count, self.rng)
                values = {name: drawn[name] for name in self.target.names}
                if self.pivot is not None:
                    values = self.pivot.standardise(values)
                elif self.symmetry.ordered is not None:
                    values = self._conditionals.sort(values, self.symmetry.ordered)
                pieces.append(values)
            for name in names if pieces else ():
                sample = np.concatenate([rows(piece[name]) for piece in pieces], axis=1)
                self.findings.exact[name] = replace(describe_sample(sample), kind=AVERAGED)
                averaged.append(name)
        if averaged:
            self.findings.notes.append(
                f"The exact moments of {listed(averaged)} average conditionals over the draws."
            )

    def run(self, draws: Draws) -> Draws:
        """Returns the draws of all but the labels, in one numbering if that is free to choose."""
        target, label, findings = self.target, self.mixture.label, self.findings
        conditionals.compare_forward(target.forward, target.data, draws, findings, self.rng)
        if label is not None and findings.ready([label], target.names, draws):
            self._labels(label, draws)
        draws = draws.keeping({k: v for k, v in draws.values.items() if k != label})
        if not findings.ready(target.names, (), draws):
            return draws
        values = self._parameters(draws)
        if invalid := np.count_nonzero(~np.isfinite(self.likelihood.total(values, draws.count))):
            why = f"{invalid:,} of their draws make the data impossible"
            findings.impossible[", ".join(target.names)] = why
            return draws
        labelled, covered = self._conjugate(draws)
        if self.symmetry.exchangeable and self.moving:
            self.pivot = Pivot.fit(self.symmetry, values, target.weighing)
            # A predicted label is still in the old numbering.
            kept = {name: v for name, v in draws.values.items() if v.dtype.kind == "f"}
            draws = draws.keeping(self.pivot.standardise(kept))
            findings.notes.append("The components are exchangeable, so the draws were renumbered.")
        self._summed_out(draws, covered)
        self._average_conditionals(labelled, covered)
        return draws
