"""Score what a plan integrates out, or draws forward, given everything that it depends on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.checking.draws import Draws, rows
from conjugacy.checking.laws import law_scores
from conjugacy.checking.scores import LIMIT, Findings, Scores, simulated_scores
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.remainder import log_density_graphs
from conjugacy.model.plan import Plan
from conjugacy.routes.runs import listed

CHUNK_VALUES = 1_000_000

type Branches = Sequence[tuple[Collapsed, np.ndarray]]  # each with the positions of its draws


class _Conditional(Plan):
    @property
    def closed_form(self) -> bool:
        return False


def given_scales(plan: Plan) -> Plan:
    """The plan that leaves its scales unknown, so that its Gaussian block can be whitened."""
    blocks = tuple(block for block in plan.blocks if not block.after_gaussian)
    unscaled = replace(plan, blocks=blocks, remainder=(*plan.remainder, *plan.scales))
    return _Conditional(**vars(unscaled))


def _batches(
    branches: Branches, draws: Draws, size: int
) -> Iterator[tuple[Collapsed, np.ndarray, Points]]:
    for branch, index in branches:
        pieces = min(len(index), len(index) * size // CHUNK_VALUES + 1)
        for part in np.array_split(index, pieces) if pieces else ():
            yield branch, part, Points(branch.data, draws.at(part))


def _against(law: str, given: Sequence[str]) -> str:
    return f"{law} given {listed(given, 3)}" if given else f"{law} posterior"


def conjugate_scores(
    name: str, branches: Branches, given: Sequence[str], draws: Draws, rng: np.random.Generator
) -> Scores:
    """Score a conjugate variable under its named law, given the variables `given`."""
    positions, found, independent = [], [], True
    for branch, index, points in _batches(branches, draws, len(draws.labels[name])):
        law = branch.blocks[name].law(points, len(index) if branch.plan.remainder else None)
        scores, independent = law_scores(law, draws.as_stored(name, index), rng)
        positions.append(index)
        found.append(scores.reshape(len(index), -1))
    values = np.concatenate(found)[np.argsort(np.concatenate(positions))].T
    labels, family = draws.labels[name], branches[0][0].blocks[name].family
    if len(values) != len(labels) or family.core:
        labels = [f"{name} (coordinate {i})" for i in range(len(values))]
    return Scores(name, _against(family.name, given), labels, values, name, independent)


def gaussian_scores(branches: Branches, given: Sequence[str], draws: Draws) -> list[Scores]:
    """Score the Gaussian block after whitening it, so that a ridge hides no fault."""
    first = branches[0][0].gaussian
    assert first is not None
    columns, piloted = first.columns, set()
    values = np.empty((columns.basis.shape[1], draws.count))
    for branch, index, points in _batches(branches, draws, columns.size):
        assert branch.gaussian is not None
        if id(branch) not in piloted:
            piloted.add(id(branch))
            branch.gaussian.set_pilot(Points(branch.data, draws.at(index[-1:])))
        values[:, index] = branch.gaussian.standardise(points, len(index), points.values)
    # Each whitened coordinate goes by the name of the element that it moves most.
    column = branch.gaussian.leading  # type: ignore[union-attr]
    owner = np.searchsorted(columns.starts, column, side="right") - 1
    groups = []
    for position, name in enumerate(columns.shapes):
        own = np.flatnonzero(owner == position)
        labels = [draws.labels[name][i] for i in column[own] - columns.starts[position]]
        scores = values[own].clip(-LIMIT, LIMIT)
        groups.append(Scores(name, _against("joint Normal", given), labels, scores, name, True))
    return groups


def _forward_scores(name: str, data: Binding, draws: Draws, rng: np.random.Generator) -> Scores:
    """A variable with no data below it follows its own distribution, given its parents."""
    graph, labels = data.graph, draws.labels[name]
    points = Points(data, draws.values)
    multivariate = getattr(graph.free[name].owner.op, "ndim_supp", 0) > 0
    density = log_density_graphs(graph, [name]) if multivariate else []

    def features(values: np.ndarray) -> np.ndarray:
        # The density of a whole event sees the dependence between its elements.
        there = Points(data, draws.values | {name: values})
        terms = [values, *(data.evaluate(term, there) for term in density)]
        return np.concatenate([rows(term) for term in terms], dtype=float)

    scores = simulated_scores(
        features(draws.values[name]),
        lambda: features(data.draw_forward(name, points, draws.count, rng)),
        rng,
    )
    labels = labels + [f"{name} (density {i})" for i in range(len(scores) - len(labels))]
    return Scores(name, "law given its parents", labels, scores, name, not multivariate)


def compare_forward(
    names: Sequence[str], data: Binding, draws: Draws, findings: Findings, rng: np.random.Generator
) -> None:
    """Score each variable that has no data below it, such as a missing value."""
    for name in names:
        parents = [other for other in data.graph.free if other in data.graph.parents(name)]
        if findings.ready([name], parents, draws):
            try:
                findings.scores.append(_forward_scores(name, data, draws, rng))
            except InvalidInputError:
                findings.impossible[name] = "some draws of its parents are no valid parameters"
