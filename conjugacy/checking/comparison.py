"""Choose what each variable is held against.

A plan gives a chain rule: the remainder under its marginal, enumerated variables given that, the
blocks given both, and forward variables given their parents. Right scores for every link mean a
right joint law. A remainder that is too large for quadrature is judged near the draws instead.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from conjugacy.blocks.collapsed import Collapsed
from conjugacy.blocks.marginal import Marginal
from conjugacy.checking import conditionals
from conjugacy.checking.confirmation import Confirmation
from conjugacy.checking.draws import MIN_LENGTH, Draws, rows
from conjugacy.checking.general import GeneralComparison
from conjugacy.checking.marginals import compare_with_simulation, describe_law, marginal_scores
from conjugacy.checking.modes import real_modes, search_points, with_own_modes
from conjugacy.checking.remainders import QUADRATURE_COST, REMAINDER, Nodes, Numerical, integrate
from conjugacy.checking.scores import Findings, Scores, choice_scores
from conjugacy.errors import TooLargeError, UnreliableError
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.joint import JointDensity
from conjugacy.graph.labels.mixtures import FiniteMixture, find_mixtures, forward_variables
from conjugacy.graph.variables import describe_variable
from conjugacy.inference.exact import Posterior
from conjugacy.inference.inputs import Inputs
from conjugacy.model.factors import Space
from conjugacy.model.plan import Plan, make_plan
from conjugacy.model.roughness import rough_variables
from conjugacy.routes.choice import Decision, decide
from conjugacy.routes.collapsed import MAX_SAMPLED_DIMENSION
from conjugacy.routes.mixtures.route import MixtureRoute
from conjugacy.routes.problem import Problem
from conjugacy.routes.propriety import improper_along
from conjugacy.routes.remainder import TOLERATED_ERROR, find_start, search_marginal
from conjugacy.routes.runs import listed
from conjugacy.sampler import Mode, NoDecayError, fit_proposal
from conjugacy.sampler.integration import MAX_INTEGRATED_DIMENSION

SEARCH_BUDGET = 5.0  # nominal seconds
VALUE_COST = 3e-9  # nominal seconds for each value that a marginal density computes


class Comparison:
    """Adds each variable's scores to `findings`, or the reason why it has none."""

    def __init__(
        self,
        inputs: Inputs,
        problem: Problem,
        draws: Draws,
        findings: Findings,
        rng: np.random.Generator,
    ) -> None:
        self.inputs, self.draws, self.findings, self.rng = inputs, draws, findings, rng
        self.structure, self.plan = problem.structure, problem.plan
        self.enumerated, self.marginal = problem.enumerated, problem.marginal
        self.settings: Sequence[Mapping[str, np.ndarray]] = self.marginal.settings
        self.size = sum(inputs.data.probe.values[name].size for name in inputs.data.graph.free)

    def _ready(self, names: Collection[str], given: Collection[str]) -> bool:
        return self.findings.ready(names, given, self.draws)

    def _chosen(self) -> np.ndarray:
        """Each draw's position among the settings of the enumerated variables, or -1."""
        if not self.enumerated:
            return np.zeros(self.draws.count, int)
        positions = {
            tuple(np.concatenate([np.ravel(setting[name]) for name in self.enumerated])): position
            for position, setting in enumerate(self.settings)
        }
        drawn = np.concatenate([rows(self.draws.values[name]) for name in self.enumerated])
        return np.array([positions.get(tuple(values), -1) for values in drawn.T])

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
        """Score what a plan integrates out, given the rest. `built` has its collapsed models."""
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

    def _closed_form(self) -> list[str]:
        """Score elements under their named marginals, and return the variables that have those."""
        # Forward variables may have no named law, and the others do not depend on them.
        variables, factors = (
            {name: each for name, each in table.items() if name not in self.plan.forward}
            for table in (self.structure.variables, self.structure.factors)
        )
        structure, named = Factorization(variables, factors), []  # type: ignore[arg-type]
        posterior = Posterior(structure, replace(self.plan, forward=()), self.inputs)
        for name in [n for n in self.draws.values if n not in self.plan.forward]:
            if not np.ptp(self.draws.values[name], axis=-1).any():
                continue  # it may be empty or fixed, like a lone zero-sum effect, and have no law
            law = posterior[name]
            if name in self.plan.gaussian or law.event_shape:
                try:
                    scores = marginal_scores(name, law, self.draws, self.rng)
                except NotImplementedError:
                    continue
                if np.isnan(scores.values).any():  # such as a Wishart's off-diagonal elements
                    continue
                self.findings.scores.append(scores)
            self.findings.exact[name] = describe_law(law)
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
            # One score covers all of them, and each has it as its evidence.
            self.findings.scores += [Scores(k, against, [], scores[:0]) for k in self.enumerated]

    def _full_conditionals(self, reason: str) -> None:
        """Score each remaining variable that is conjugate given all the others."""
        for name in self.plan.remainder:
            if name in self.plan.conditionals:
                plan = make_plan(self.structure.variables, self.structure.factors, [name])
                self.findings.scores += [replace(each, link=None) for each in self._blocks(plan)]
            elif reason:
                self.findings.unchecked.setdefault(name, reason)

    @cached_property
    def _modes(self) -> list[Mode]:
        """The remainder's modes, by the search that `sample` makes."""
        try:
            survey = search_marginal(self.marginal, self.rng)
        except NoDecayError as error:
            if self.structure.unnormalised is not None:
                raise improper_along([self.marginal.remainder.name_of(error.coordinate)]) from None
            return []
        except UnreliableError:
            return []
        if len(real := real_modes(self.marginal, survey.modes)) < len(survey.modes):
            # The noise has misled the search, so the draws may know of a mode that it lacks.
            if not set(self.plan.remainder) <= self.draws.values.keys():
                return []
            vectors = self.marginal.remainder.unconstrain(self.draws.values)
            return with_own_modes(self.marginal, vectors, real)
        self.findings.doubts += [f"No pass is safe, as {survey.doubt}."] * bool(survey.doubt)
        return survey.modes

    def _without_quadrature(self, numerical: Numerical, reason: str) -> None:
        """Judge a remainder near the draws, and then look beyond them."""
        marginal, names, rng = self.marginal, self.plan.remainder, self.rng
        transforms = self.inputs.data.graph.transforms
        periodic = any(getattr(transforms[name], "name", None) == "circular" for name in names)
        if self._ready(names, ()) and not periodic:
            points = search_points(marginal.remainder.dimension)
            found = self._modes if numerical.cost * points < SEARCH_BUDGET else []
            last = marginal.remainder.unconstrain(self.draws.at([-1]))[0]
            if np.isfinite(marginal(last[None])).all():
                marginal.set_pilot(last)
            # With nothing summed or integrated out, the gradient tells the same for less.
            gains = self.plan.integrated or self.enumerated or self.inputs.statistics
            if gains and marginal.rounding_error(last[None]) < TOLERATED_ERROR:
                reason = numerical.along_lines(rng, budgets=2) or ""
            if found or not reason:
                numerical.beyond_the_draws(found)
        self._full_conditionals(reason)

    def _integrate(self, numerical: Numerical, marginal: Marginal) -> Nodes:
        """Score the remainder by quadrature, whose nodes owe nothing to the draws."""
        if (dimension := marginal.remainder.dimension) > MAX_INTEGRATED_DIMENSION:
            raise UnreliableError(f"{dimension} dimensions remain, over {MAX_INTEGRATED_DIMENSION}")
        if numerical.cost > QUADRATURE_COST:
            raise UnreliableError("the density costs too much to evaluate")
        if not dimension:
            return Nodes(np.empty((1, 0)), np.ones(1), np.inf)
        if not (modes := self._modes):
            raise UnreliableError("no mode was found")
        proposal = fit_proposal(marginal, modes[0].location[None], self.rng, modes=modes)
        nodes = integrate(marginal, proposal, self.draws.count)
        if marginal.rounding_error(nodes.resample(64, self.rng)) > TOLERATED_ERROR:
            raise UnreliableError("the marginal density loses too many digits")
        numerical.against_nodes(nodes, self.rng)
        return nodes

    def _remainder(self, marginal: Marginal) -> Nodes | None:
        """Score the remainder and the enumerated variables. Returns the nodes of any quadrature."""
        names, remainder, nodes = self.plan.remainder, marginal.remainder, None
        try:
            if any(self.structure.variables[n].support == Space.DISCRETE for n in names):
                raise UnreliableError("discrete variables remain that cannot be enumerated")
            if remainder.dimension > MAX_SAMPLED_DIMENSION:
                raise UnreliableError(f"{remainder.dimension:,} dimensions remain")
            find_start(marginal, self.rng)
        except UnreliableError as error:
            self.findings.unchecked |= dict.fromkeys(self.enumerated, str(error))
            self.findings.nearby += [*names, *self.enumerated]
            self._full_conditionals(str(error))
            return None
        cost = VALUE_COST * marginal.cost * len(self.settings) * bool(names)
        numerical = Numerical(marginal, remainder, cost, self.draws, self.findings)
        try:
            nodes = self._integrate(numerical, marginal)
        except UnreliableError as error:
            self.findings.nearby += names
            self._without_quadrature(numerical, str(error))
        self._enumerated(marginal)
        return nodes

    def run(self) -> None:
        draws, findings, rng, data = self.draws, self.findings, self.rng, self.inputs.data
        plan, marginal = self.plan, self.marginal
        if self.enumerated.keys() <= draws.values.keys() and (self._chosen() < 0).any():
            findings.impossible[listed(self.enumerated)] = "some draws make the data impossible"
            return
        named = self._closed_form() if plan.closed_form and not self.enumerated else []
        if (nodes := self._remainder(marginal)) is not None:

            def simulate(count: int) -> dict[str, np.ndarray]:
                vectors = nodes.resample(count, rng)
                return marginal.draw(vectors, marginal.choose_settings(vectors, rng), rng)

            rest = [name for name in draws.values if name not in [*named, *plan.remainder]]
            size = self.size + marginal.cost * len(self.settings) * bool(plan.remainder) // 16
            compare_with_simulation(rest, simulate, size, draws, findings, rng, nodes.worth)
        findings.scores += self._blocks(plan, marginal.branches)
        conditionals.compare_forward(plan.forward, data, draws, findings, rng)


def _mixture(data: Binding, decision: Decision) -> FiniteMixture | None:
    """The model's one mixture, unless the plan's own remainder is small enough to integrate."""
    if isinstance(route := decision.routes[0], MixtureRoute):
        return route.plan.likelihood.mixture
    problem = decision.problem
    if problem is None or problem.dimension(problem.plan.remainder) <= MAX_INTEGRATED_DIMENSION:
        return None
    if len(mixtures := find_mixtures(data)) != 1:
        return None
    left_out = {mixtures[0].label, *forward_variables(data.graph)}
    supports = {describe_variable(data.graph, n).support for n in data.graph.free.keys() - left_out}
    return None if Space.DISCRETE in supports else mixtures[0]


def _misread(
    confirmation: Confirmation, problem: Problem, mixture: FiniteMixture | None
) -> list[str]:
    if mixture is None:
        return confirmation.misread_factors(problem.structure)
    priors = confirmation.misread_factors(problem.whole, skipped=mixture.names)
    return priors + confirmation.misread_mixture(mixture)


def _by_derived_laws(
    inputs: Inputs,
    decision: Decision,
    confirmation: Confirmation,
    draws: Draws,
    findings: Findings,
    rng: np.random.Generator,
) -> Draws:
    """Compare with what we can derive from the model, once PyMC's density has confirmed it."""
    reason, problem = decision.reason, decision.problem
    try:
        mixture = _mixture(inputs.data, decision)
        if problem is not None and (misread := _misread(confirmation, problem, mixture)):
            reason = f"the density derived for {listed(misread)} is not PyMC's own"
            findings.notes.append(f"No derived law was used, as {reason}.")
        elif mixture is not None:
            from conjugacy.checking.mixtures import MixtureComparison  # loads Numba

            searchable = isinstance(decision.routes[0], MixtureRoute)
            compared = MixtureComparison(inputs, mixture, searchable, findings, rng).run(draws)
            if not any(group.link == REMAINDER for group in findings.scores):
                findings.nearby += compared.values
                findings.searched.update(compared.values)
                findings.searched_jointly = findings.explored = True
            return compared
        elif problem is not None:
            Comparison(inputs, problem, draws, findings, rng).run()
            return draws
    except TooLargeError as error:
        reason = str(error)
    findings.unchecked |= dict.fromkeys(draws.values, reason.rstrip("."))
    return draws


def compare(inputs: Inputs, draws: Draws, findings: Findings, rng: np.random.Generator) -> Draws:
    """Fill in the findings, and return the draws as they were compared.

    Derived laws come first, as they see the most. PyMC's own density then takes what is left.
    """
    joint = JointDensity(inputs.data)
    if joint.is_random:
        why = "the model's density is itself random, as with minibatches"
        findings.unchecked |= dict.fromkeys(draws.values, why)
        return draws
    confirmation, decision = Confirmation(joint, draws), decide(inputs.data, inputs.statistics)
    compared = _by_derived_laws(inputs, decision, confirmation, draws, findings, rng)
    findings.nearby += [
        k for k in draws.values if k in findings.unchecked and k not in findings.nearby
    ]
    # PyMC's density needs every variable, and the rows themselves.
    if len(draws.values) < len(joint.names) or inputs.statistics or findings.impossible:
        return compared
    pending = findings.unchecked or (findings.nearby and not findings.explored)
    if zero := confirmation.zero_factors():
        findings.impossible[listed(zero)] = "PyMC's own density is zero at some draws"
    elif pending and draws.length >= MIN_LENGTH:
        whole = decision.problem and decision.problem.whole
        rough = rough_variables(whole.variables, whole.factors) if whole else joint.names
        GeneralComparison(joint, draws, findings, rng).run(rough)
    return compared
