"""Decide whether a model is sampled as a finite mixture, and sample it so."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import lgamma

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.errors import ImproperError
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.labels.mixtures import FiniteMixture
from conjugacy.graph.labels.symmetry import Symmetry, find_symmetry
from conjugacy.labels import Likelihood, likelihood_of
from conjugacy.labels.conditionals import Conditionals, GivenLabels
from conjugacy.labels.result import MixtureDraws
from conjugacy.labels.sampling import sample_parameters
from conjugacy.labels.starts import Search
from conjugacy.labels.target import Parameters, Target
from conjugacy.labels.values import select
from conjugacy.model.factors import Space
from conjugacy.routes.accounts import DRAWN_LAST
from conjugacy.routes.interface import Request
from conjugacy.routes.problem import Problem
from conjugacy.routes.progress import progress_bar
from conjugacy.routes.runs import Run, dimension_of, listed

# PyMC samples labels one at a time, so a model that declares them is taken on at ten times these.
MAX_WALKED = 48  # coordinates that have no exact conditional
MAX_OUTSIDE = 24  # coordinates that the mixture itself does not read
MAX_PLAIN_WORK = 1e5  # elements × components × coordinates, where rows have no statistics


@dataclass(frozen=True)
class MixturePlan:
    parameters: Parameters
    likelihood: Likelihood
    symmetry: Symmetry
    given: GivenLabels

    @property
    def relabels(self) -> bool:
        moving = set(self.symmetry.names) & set(self.parameters.names)
        return self.symmetry.exchangeable and bool(moving)

    @property
    def reason(self) -> str:
        """What the components are, and what is done about their numbering."""
        mixture, symmetry = self.likelihood.mixture, self.symmetry
        families = dict.fromkeys(family for part in mixture.parts for family in part.families)
        observed = listed([part.name for part in mixture.parts])
        start = f"The {mixture.count} {' and '.join(families)} components of {observed}"
        if self.relabels:
            return f"{start} are exchangeable, so the draws are put in one labelling."
        obstacle = symmetry.obstacle or "they have no parameters of their own"
        return f"{start} are not relabelled: {obstacle}."

    @property
    def notes(self) -> dict[str, tuple[str, str]]:
        notes = {}
        for name in self.parameters.names:
            if family := self.given.families.get(name):
                cut = self.parameters.structure.variables[name].restriction
                within = f", within its {cut} transform" if cut else ""
                notes[name] = "sampled", f"{family} given the labels and the rest{within}"
            else:
                notes[name] = "sampled", "by Metropolis steps: it has no exact conditional"
        if label := self.likelihood.mixture.label:
            notes[label] = "summed out", "then drawn exactly, given each draw of the parameters"
        return notes | dict.fromkeys(self.parameters.forward, DRAWN_LAST)

    def sample(self, request: Request, problem: Problem) -> Run:
        target = Target(self.parameters, self.likelihood, self.symmetry, problem.statistics)
        log_mass = self._log_prior_mass(problem.whole)
        draws = _draw_parameters(self, target, request, evidence=log_mass is not None)
        return _as_run(self, target, draws, log_mass)

    def _log_prior_mass(self, whole: Factorization) -> float | None:
        """The log of the prior's mass, if that is known.

        An `ordered` transform keeps one of the K! equally likely orders of exchangeable components.
        """
        mixture, ordered = self.likelihood.mixture, self.symmetry.ordered
        known = {mixture.label} if mixture.transitions is not None else set()
        known |= {ordered} if ordered and whole.factors[ordered].pieces else set()
        doubtful = [f for f in whole.factors.values() if f.unnormalised and f.name not in known]
        if doubtful or (mixture.sticks and mixture.sticks.ending == "dropped"):
            return None
        return -lgamma(mixture.count + 1) if ordered else 0.0


def plan_mixture(
    structure: Factorization, mixture: FiniteMixture, enumerable: bool
) -> MixturePlan | None:
    """None where the other routes serve better, or where this one would not be right.

    `enumerable` says that the labels are few enough to be summed over jointly.
    """
    data, graph = mixture.data, mixture.data.graph
    totals = data.evaluate(mixture.weights, data.probe).sum(-2)
    if not mixture.rows or not (mixture.sticks or np.allclose(totals, 1)):
        return None
    parameters = Parameters.of(structure, mixture)
    for name in parameters.names:
        variable = structure.variables[name]
        bounded = variable.support == Space.OTHER or variable.restriction
        if (
            variable.support == Space.DISCRETE
            or variable.point_mass
            or (bounded and graph.unknowns(graph.forward(name)) != {name})
        ):
            return None
    likelihood, symmetry = likelihood_of(mixture), find_symmetry(mixture)
    _require_proper(parameters.structure, symmetry, mixture.weighing)
    given = GivenLabels.of(parameters, likelihood)
    allowance = 10 if mixture.label else 1
    walked = dimension_of(data, [name for name in parameters.names if name not in given.families])
    outside = dimension_of(data, set(parameters.names) - likelihood.unknowns)
    if walked > allowance * MAX_WALKED or outside > allowance * MAX_OUTSIDE:
        return None
    weighed_by_row = likelihood.log_weights.matrix.shape[0] > 8 * mixture.count**2
    if not likelihood.emissions.summarised or (
        weighed_by_row and mixture.weighing - {*given.families}
    ):
        gains = (
            symmetry.same_likelihood
            or symmetry.but_for_sticks
            or (mixture.label is not None and not enumerable)
        )
        if (
            not gains
            or walked * max(likelihood.size, likelihood.emissions.size) > allowance * MAX_PLAIN_WORK
        ):
            return None
    return MixturePlan(parameters, likelihood, symmetry, given)


def _require_proper(others: Factorization, symmetry: Symmetry, weighing: frozenset[str]) -> None:
    for name in symmetry.names if symmetry.same_likelihood or symmetry.but_for_sticks else ():
        users = [factor for factor in others.factors.values() if name in factor.unknowns]
        flat = [factor.distribution for factor in users] in (["Flat"], ["HalfFlat"])
        if flat and name not in weighing:
            raise ImproperError(
                f"The posterior is improper: a component may have no rows, and then nothing bounds "
                f"{name!r}, whose prior is flat. Give it a proper prior."
            )


class _Drawn(dict[str, np.ndarray]):
    """Parameters, from which labels and predictions are drawn only if something reads them."""

    def __init__(
        self, target: Target, values: Mapping[str, np.ndarray], count: int, rng: np.random.Generator
    ) -> None:
        super().__init__(values)
        self.target, self.count, self.rng = target, count, rng

    def __missing__(self, name: str) -> np.ndarray:
        target, mixture = self.target, self.target.mixture
        if name == mixture.label:
            labels = target.likelihood.draw_labels(dict(self), self.count, self.rng)
            self[name] = mixture.declared(labels)
        else:
            points = Points(target.data, self)
            self[name] = target.data.draw_forward(name, points, self.count, self.rng)
        return self[name]


def _draw_parameters(
    route: MixturePlan, target: Target, request: Request, evidence: bool
) -> MixtureDraws:
    shape, rng = (request.chains, request.draws), request.rng
    if not target.names:
        target.likelihood.memberships({}, 1)  # raises if some row is impossible
        return MixtureDraws({}, shape, "", log_evidence=(target(np.empty((1, 0))).item(), 0.0))
    with progress_bar("Sampling", shape[0] * shape[1], request.progressbar) as advance:
        search = Search(target, Conditionals(target, route.given), request.initvals, advance)
        return sample_parameters(search, shape, rng, evidence)


def _as_run(route: MixturePlan, target: Target, draws: MixtureDraws, log_mass: float | None) -> Run:
    attrs: dict[str, object] = {"relabelled": int(route.relabels)}
    evidence, error = draws.log_evidence
    if log_mass is not None and evidence is not None and not draws.problem:
        attrs |= {"log_evidence": evidence - log_mass, "log_evidence_error": error}
    exact = [*filter(None, [target.mixture.label]), *target.forward]
    steps = [f"sampled {listed(target.names)} by {draws.method}"] * bool(target.names)
    steps += [f"drew {listed(exact)} exactly"] * bool(exact)
    description = f"{'; '.join(steps)}. {route.reason.rstrip('.')}"

    def drawer(index: np.ndarray, rng: np.random.Generator) -> _Drawn:
        return _Drawn(target, select(draws.values, index), len(index), rng)

    return Run(description, drawer, draws.shape, draws.stats, attrs, draws.moved, draws.problem)
