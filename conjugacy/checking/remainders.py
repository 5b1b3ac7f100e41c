"""Score the variables that have no closed form, under their marginal density."""

import numpy as np

from conjugacy.checking.draws import Draws
from conjugacy.checking.marginals import describe_sample, joint_scores
from conjugacy.checking.scores import Findings, Scores, rank_scores, rows
from conjugacy.checking.slices import PLACES, slice_scores
from conjugacy.engines.marginal import Marginal
from conjugacy.inference.remainder import TOLERATED_ERROR, UnreliableError, fit_marginal
from conjugacy.sampler import LogDensity, quadrature
from conjugacy.sampler.density import evaluate
from conjugacy.sampler.weights import effective_size

MAX_ERROR = 0.01  # of a CDF by quadrature
MAX_QUADRATURE_COST = 500_000  # values computed at each of some 20,000 nodes
LINE_BUDGET = 4e8  # values computed in all
MIN_LINE_DRAWS = 1_000  # draws are not thinned below this
MAX_LINE_COST = 20 * LINE_BUDGET


def by_quadrature(
    marginal: Marginal, draws: Draws, findings: Findings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the nodes, their weights, and the number of independent draws that they are worth.

    The search for modes ignores the draws, which may have missed one.
    """
    remainder = marginal.remainder
    if marginal.cost * len(marginal.settings) > MAX_QUADRATURE_COST:
        raise UnreliableError("the density costs too much to evaluate")
    nodes, weights, _, error = quadrature(marginal, fit_marginal(marginal, rng))
    if error > MAX_ERROR:
        raise UnreliableError("it did not converge")
    if marginal.rounding_error(nodes[rng.choice(len(nodes), 64, p=weights)]) > TOLERATED_ERROR:
        raise UnreliableError("the marginal density loses too many digits")
    # `error` is measured on coordinates only; other functions of them gain less from the nodes.
    worth = min(0.25 / max(error, 1e-9) ** 2, 4 * effective_size(weights))
    at_nodes, present = (
        remainder.points(nodes).values,
        [n for n in remainder.names if n in draws.values],
    )
    for name in present:
        sample = rows(at_nodes[name])
        scores = rank_scores(rows(draws.values[name]), sample, rng, weights)
        against, labels = "marginal by quadrature", draws.labels[name]
        findings.scores.append(Scores(name, against, labels, scores, "remainder", reference=worth))
        findings.exact[name] = describe_sample(sample, weights)
    if len(present) == len(remainder.names):
        vectors = remainder.unconstrain(draws.values)
        finite = np.isfinite(vectors).all(1)
        _note_impossible(marginal, vectors[finite], remainder.names, findings)
        if remainder.dimension > 1 and finite.all():
            owners = [remainder.name_of(i) for i in range(remainder.dimension)]
            labels, scores = joint_scores(owners, vectors, nodes, weights, rng)
            against = "joint law by quadrature"
            findings.scores.append(Scores(owners[-1], against, labels, scores, reference=worth))
    return nodes, weights, worth


def _note_impossible(
    log_density: LogDensity, vectors: np.ndarray, names: list[str], findings: Findings
) -> bool:
    if count := int(np.isinf(evaluate(log_density, vectors)).sum()):
        findings.impossible[", ".join(names)] = f"{count:,} draws have a posterior density of zero"
    return bool(count)


def along_lines(
    marginal: Marginal, draws: Draws, findings: Findings, rng: np.random.Generator
) -> str | None:
    """Returns why the remainder could not be scored, or None."""
    remainder = marginal.remainder
    cost = marginal.cost * len(marginal.settings) * remainder.dimension * (PLACES - 1)
    if cost * min(MIN_LINE_DRAWS, draws.count) > MAX_LINE_COST:
        return "the density costs too much to evaluate"
    kept = draws.thinned(max(LINE_BUDGET / cost, MIN_LINE_DRAWS))
    vectors = remainder.unconstrain(draws.at(kept))
    if not np.isfinite(vectors).all():
        return "some draws have rounded to the edge of their support"
    marginal.set_pilot(vectors[-1])
    if not _note_impossible(marginal, vectors, remainder.names, findings):
        owners = [remainder.name_of(i) for i in range(remainder.dimension)]
        findings.scores += slice_scores(marginal, vectors, owners, rng)
    return None
