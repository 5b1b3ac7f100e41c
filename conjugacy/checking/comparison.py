"""Choose what each variable is held against.

A plan gives a chain rule: the remainder under its marginal, enumerated variables given that, the
blocks given both, and forward variables given their parents. Right scores for every link mean a
right joint law. Only where the remainder is too large for that are full conditionals used.
"""

from collections.abc import Collection, Sequence

import numpy as np

from conjugacy.checking import conditionals, marginals
from conjugacy.checking.draws import Draws
from conjugacy.checking.remainders import along_lines, by_quadrature
from conjugacy.checking.scores import Findings, Scores, choice_scores
from conjugacy.engines.collapsed import Collapsed
from conjugacy.engines.marginal import Marginal
from conjugacy.errors import NotConjugateError, TooLargeError
from conjugacy.inference.exact import Posterior
from conjugacy.inference.inputs import Inputs
from conjugacy.inference.remainder import UnreliableError, find_start
from conjugacy.inference.strategy import MAX_DIMENSION, Strategy, choose_strategy, listed
from conjugacy.messages.factors import Support
from conjugacy.plan import Plan, make_plan
from conjugacy.sampler.integration import MAX_DIMENSION as MAX_INTEGRATED


class Comparison:
    """Adds each variable's scores to `findings`, or the reason why it has none."""

    def __init__(
        self,
        inputs: Inputs,
        strategy: Strategy,
        draws: Draws,
        findings: Findings,
        rng: np.random.Generator,
    ) -> None:
        assert strategy.structure is not None and strategy.plan is not None
        self.inputs, self.draws, self.findings, self.rng = inputs, draws, findings, rng
        self.structure, self.plan = strategy.structure, strategy.plan
        self.enumerated, self.settings = strategy.enumerated, strategy.settings()
        self.size = sum(inputs.data.probe.values[name].size for name in inputs.data.graph.free)

    def _ready(self, names: Collection[str], given: Collection[str]) -> bool:
        """Whether all these have draws. If not, those that do are marked as unchecked."""
        lacking = [name for name in [*names, *given] if name not in self.draws.values]
        if lacking:
            self._skip(names, f"the comparison needs draws of {listed(lacking)}")
        return bool(names) and not lacking

    def _skip(self, names: Collection[str], reason: str) -> None:
        for name in names:
            if name in self.draws.values:
                self.findings.unchecked.setdefault(name, reason)

    def _chosen(self) -> np.ndarray:
        """Each draw's setting of the enumerated variables."""
        chosen = np.zeros(self.draws.count, int)
        for name, (low, high) in self.enumerated.items():
            for at in np.ndindex(low.shape):
                chosen = chosen * (high[at] - low[at] + 1) + self.draws.values[name][at] - low[at]
        return chosen

    def _branches(self, plan: Plan, built: Sequence[Collapsed] = ()) -> conditionals.Branches:
        chosen, data, branches = self._chosen(), self.inputs.data, []
        for position in np.unique(chosen):
            if built:
                branch = built[position]
            else:
                bound = data.derive(given=self.settings[position]) if self.enumerated else data
                branch = Collapsed(self.structure, plan, bound, self.inputs.statistics)
            branches.append((branch, np.flatnonzero(chosen == position)))
        return branches

    def _blocks(self, plan: Plan, built: Sequence[Collapsed] = ()) -> list[Scores]:
        """What the plan integrates out, given the rest. `built` has its collapsed models."""
        given, found = [*plan.remainder, *self.enumerated], []
        names = [name for name in [*plan.scales, *plan.conjugate] if self._ready([name], given)]
        if names:
            branches = self._branches(plan, built)
            for name in names:
                found.append(
                    conditionals.conjugate_scores(name, branches, given, self.draws, self.rng)
                )
        if self._ready(plan.gaussian, given := [*given, *plan.scales]):
            whitening = conditionals.given_scales(plan)
            branches = self._branches(whitening, () if plan.closed_form else built)
            found += conditionals.gaussian_scores(branches, given, self.draws)
        return found

    def _marginal(self) -> Marginal:
        arguments = (self.inputs.data, self.inputs.statistics, self.settings)
        try:
            return Marginal(self.structure, self.plan, *arguments)
        except NotConjugateError:  # these indices tie the Gaussian block to several scales
            variables, factors = self.structure.variables, self.structure.factors
            self.plan = make_plan(variables, factors, self.plan.integrated)
            return Marginal(self.structure, self.plan, *arguments)

    def _closed_form(self) -> list[str]:
        """Returns the variables whose elements have named laws."""
        posterior, named = Posterior(self.structure, self.plan, self.inputs), []
        for name in [n for n in self.draws.values if n not in self.plan.forward]:
            law = posterior[name]
            if name in self.plan.gaussian or law.event_shape:
                try:
                    scores = marginals.marginal_scores(name, law, self.draws, self.rng)
                except NotImplementedError:
                    continue
                if np.isnan(scores.values).any():  # such as a Wishart's off-diagonal elements
                    continue
                self.findings.scores.append(scores)
            self.findings.exact[name] = marginals.describe_law(law)
            named.append(name)
        return named

    def _enumerated(self, marginal: Marginal) -> None:
        remainder, draws = marginal.remainder, self.draws
        if self._ready(self.enumerated, remainder.names):
            vectors = remainder.unconstrain(draws.values) if remainder.names else np.empty((1, 0))
            weights = marginal.setting_probabilities(vectors).T
            weights = np.broadcast_to(weights, (len(weights), draws.count))
            scores = choice_scores(weights, self._chosen(), self.rng)[None]
            first, against = next(iter(self.enumerated)), "enumerated law"
            self.findings.scores.append(
                Scores(first, against, [listed(self.enumerated)], scores, link=first)
            )

    def _full_conditionals(self, reason: str) -> None:
        for name in self.plan.remainder:
            if name not in self.plan.conditionals:
                self._skip([name], f"no conjugate conditional, and {reason}")
                continue
            plan = make_plan(self.structure.variables, self.structure.factors, [name])
            for scores in self._blocks(plan):
                scores.link = None
                self.findings.scores.append(scores)

    def _remainder(self, marginal: Marginal) -> tuple[np.ndarray, np.ndarray, float] | None:
        """Weighted nodes of the remainder and the draws that they are worth, if there are any."""
        names, dimension = self.plan.remainder, marginal.remainder.dimension
        discrete = any(self.structure.variables[n].support == Support.DISCRETE for n in names)
        if discrete or dimension > MAX_DIMENSION:
            what = "include discrete ones" if discrete else f"are over {MAX_INTEGRATED}"
            self._full_conditionals(f"the {dimension:,} dimensions with no closed form {what}")
            return None
        try:
            find_start(marginal, self.rng)
            if not names:
                self._enumerated(marginal)
                return np.empty((1, 0)), np.ones(1), np.inf
            if dimension > MAX_INTEGRATED:
                reason = f"the {dimension} dimensions with no closed form are over {MAX_INTEGRATED}"
            else:
                nodes = by_quadrature(marginal, self.draws, self.findings, self.rng)
                self._enumerated(marginal)
                return nodes
        except UnreliableError as error:
            reason = f"quadrature failed, as {error}"
        if hasattr(marginal, "cost"):
            self._enumerated(marginal)
            if self._ready(names, ()):
                along_lines(marginal, self.draws, self.findings, self.rng)
        self._full_conditionals(reason)
        return None

    def run(self) -> None:
        draws, findings, rng, data = self.draws, self.findings, self.rng, self.inputs.data
        marginal = self._marginal()
        plan = self.plan
        named = self._closed_form() if plan.closed_form and not self.enumerated else []
        if (integrated := self._remainder(marginal)) is not None:
            nodes, weights, worth = integrated

            def simulate(count: int) -> dict[str, np.ndarray]:
                vectors = nodes[rng.choice(len(nodes), count, p=weights)]
                return marginal.draw(vectors, marginal.choose_settings(vectors, rng), rng)

            rest = [name for name in draws.values if name not in [*named, *plan.remainder]]
            cost = self.size + marginal.cost * len(self.settings) * bool(plan.remainder) // 16
            marginals.compare_with_simulation(rest, simulate, cost, draws, findings, rng, worth)
        findings.scores += self._blocks(plan, marginal.branches)
        for name in plan.forward:
            if self._ready([name], data.graph.parents(name) & {*data.graph.free}):
                findings.scores.append(conditionals.forward_scores(name, data, draws, rng))
        if not any(scores.variable in self.enumerated for scores in findings.scores):
            self._skip(self.enumerated, "the variables that remain could not be evaluated")


def compare(inputs: Inputs, draws: Draws, findings: Findings, rng: np.random.Generator) -> Draws:
    """Fill in the findings. Returns the draws as they were compared."""
    strategy = choose_strategy(inputs.data)
    reason = strategy.reason
    if strategy.plan is not None:
        try:
            Comparison(inputs, strategy, draws, findings, rng).run()
            return draws
        except TooLargeError as error:
            reason = str(error)
    findings.unchecked |= dict.fromkeys(draws.values, reason.rstrip("."))
    return draws
