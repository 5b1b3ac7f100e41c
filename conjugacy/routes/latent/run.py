"""Fit the surrogate, rule out what it would hide, and sample."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import lsqr

from conjugacy.algebra.expressions import Points
from conjugacy.graph.latent.structure import LatentStructure
from conjugacy.graph.remainder import Remainder, total_at_points
from conjugacy.latent.draws import Joint, Sampler
from conjugacy.latent.laplace import Summit, find_summit
from conjugacy.latent.rivals import CONTENDING, find_rival, has_hidden_mass
from conjugacy.latent.target import Target
from conjugacy.latent.walkers import BUNDLES
from conjugacy.numerics.lanes import LANES
from conjugacy.numerics.resources import require_memory, worker_pool
from conjugacy.routes.interface import Declined, Request
from conjugacy.routes.problem import Problem
from conjugacy.routes.progress import progress_bar
from conjugacy.routes.propriety import RAN_OFF, improper_along, require_held_islands
from conjugacy.routes.runs import Run, listed
from conjugacy.sampler.edges import Edges, endless_direction

THREADED_WORK = 1e5  # operations for a point, from which threads pay
OPERATION_SECONDS = 1.2e-11
PASS_SECONDS = 5e-6  # for a point, besides its operations
MAX_PASSES = 3e6  # where no other route can take over
BUDGET_SHARE = 0.2  # of the next route's cost, that may be spent before giving way


def run_latent(problem: Problem, structure: LatentStructure, request: Request) -> Run | Declined:
    """Sample the structure, or say why the draws could not be trusted."""
    return run_target(problem, Target(structure, problem.data, problem.statistics), request)


def run_target(
    problem: Problem, target: Target, request: Request, sampler: type[Sampler] = Sampler
) -> Run | Declined:
    """Sample the target with a sampler of this kind."""
    structure, shape = target.structure, (request.chains, request.draws)
    require_memory(
        8.0 * target.columns.size * shape[0] * shape[1], "The block's draws", "Draw fewer."
    )
    with np.errstate(all="ignore"), ExitStack() as stack:
        summit = _summit(target, request)
        if summit is None:
            _require_possible(problem, structure, request)
            return Declined("no point of positive density was found")
        if isinstance(summit, Declined):
            return summit
        if not _agrees_with_pymc(target, summit):
            return Declined("the rows' log density could not be read faithfully")
        threaded = request.cores > 1 and target.work > THREADED_WORK
        mapper = (
            stack.enter_context(worker_pool(min(request.cores, BUNDLES))).map if threaded else map
        )
        if doubt := _Profile(Joint(target, mapper)).trouble(summit, request.rng):
            return Declined(doubt, doubt)
        budget = BUDGET_SHARE * request.budget / (PASS_SECONDS + OPERATION_SECONDS * target.work)
        advance = stack.enter_context(
            progress_bar("Sampling", shape[0] * shape[1], request.progressbar)
        )
        draws = sampler(target, summit, request.rng, mapper, min(budget, MAX_PASSES)).sample(
            shape, advance
        )
    if draws is None:
        return Declined("the coefficients and their scales mixed poorly under a fitted Normal")

    def drawer(index: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):
            values = target.variables(draws.vectors[index], draws.elements(index))
        return target.collapsed.draw(values, len(index), rng)

    plan, attrs = structure.plan, {}
    if draws.evidence[0] is not None and problem.whole.unnormalised is None:
        attrs = dict(zip(("log_evidence", "log_evidence_error"), draws.evidence, strict=True))
    exact = [*plan.conjugate, *plan.forward]
    sampled = listed([*plan.gaussian, *plan.remainder])
    description = f"sampled {sampled} by {draws.method} about a fitted Normal"
    description += f"; drew {listed(exact)} exactly" * bool(exact)
    stats = {"marginal_logp": draws.log_density}
    return Run(description, drawer, draws.log_density.shape, stats, attrs, draws.watched)


def _require_possible(problem: Problem, structure: LatentStructure, request: Request) -> None:
    """Raise, naming the row, if the data are impossible at the initial point."""
    for name in structure.rows:
        problem.whole.factors[name].validate(problem.data)
    names = [name for name in problem.data.graph.free if name not in structure.plan.forward]
    whole = Remainder(problem.data, names, list(structure.rows))
    whole.require_possible(whole.start(*request.initvals[-1:]))


def _starts(target: Target, request: Request) -> np.ndarray:
    """The block's coordinates (size, k) at the model's initial point, and at the user's."""
    block = Remainder(target.data, list(target.columns.shapes), [])
    vectors = np.array([block.centre, *map(block.start, request.initvals)])
    elements = target.columns.pack(block.points(vectors).values, len(vectors))
    return np.column_stack([lsqr(target.features.basis, each)[0] for each in elements.T])


def _summit(target: Target, request: Request) -> Summit | Declined | None:
    """The highest mode, unless others contend with it. None if no start is possible."""
    vectors = [target.remainder.centre, *map(target.remainder.start, request.initvals)]
    summit = find_summit(target, vectors[0], np.zeros(target.size))
    summit = summit or find_summit(target, vectors[-1], _starts(target, request)[:, -1])
    if summit is None or all(kind.is_concave for kind in target.kinds):
        return summit
    pointed = request.initvals or any(
        v is not None for v in target.data.graph.model.rvs_to_initial_values.values()
    )
    starts = _starts(target, request) if pointed else np.zeros((target.size, 1))
    for _ in range(4):
        if (rival := find_rival(target, summit, starts, request.rng)) is None:
            if has_hidden_mass(target, summit):
                return Declined("a heavy-tailed prior has mass that a fitted Normal would miss")
            return summit
        if rival.advantage < CONTENDING:
            break
        starts = np.column_stack([summit.coordinates, starts])
        if (summit := find_summit(target, rival.vector, rival.coordinates)) is None:
            break
    doubt = "the coefficients have separate modes, which NUTS does not weigh"
    return Declined("the coefficients have separate modes", doubt)


def _agrees_with_pymc(target: Target, summit: Summit) -> bool:
    """Hold the compiled rows against PyMC's own graphs, at the summit and at a point near it."""
    rng = np.random.default_rng(0)
    vectors = np.array(
        [summit.vector, summit.vector + summit.factor @ rng.normal(size=len(summit.vector))]
    )
    given = target.given(vectors)[np.arange(LANES) % 2]
    coordinates = target.factorise(given).colour(rng.normal(size=(target.size, LANES)))
    coordinates[:, 0] = summit.coordinates
    ours = target.log_rows(coordinates, given, gaussian=False)[:2] + target.constant
    points = Points(
        target.data, target.variables(vectors, target.features.basis @ coordinates[:, :2])
    )
    terms = [target.data.evaluate(rows.graph, points) for rows in target.structure.rows.values()]
    theirs, size = (sum(total_at_points(f(term)) for term in terms) for f in (np.positive, np.abs))
    close = np.abs(ours - theirs) < 1e-3 + 1e-5 * size + 1e-12 * abs(target.constant)
    # PyMC's graphs are not stabilised here, so they may overflow where ours do not.
    return bool(np.all(close | ~np.isfinite(theirs)))


@dataclass(frozen=True)
class _Profile:
    """The target along the remainder, with the block at the surrogate's mean."""

    joint: Joint

    def terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centre = np.zeros((self.joint.target.size, LANES))
        return self.joint.at(points, lambda _: centre)[None], np.zeros((1, len(points)))

    def combine(self, values: np.ndarray) -> np.ndarray:
        return values[0]

    def overflows(self, inside: np.ndarray, outside: np.ndarray) -> bool:
        return bool(np.abs(outside[inside != outside]).max() > RAN_OFF)

    def trouble(self, summit: Summit, rng: np.random.Generator) -> str:
        """Name any mass that lies past the end of floating point. Raises if it is infinite."""
        target, dimension = self.joint.target, len(summit.vector)
        remainder, factors = target.remainder, target.structure.rest.factors
        islands = target.structure.rest.islands
        flat = np.eye(dimension)[
            remainder.mask([n for n in remainder.names if islands or factors[n].unnormalised])
        ]
        if len(flat):
            directions = np.vstack([flat, -flat])
            origins = np.tile(summit.vector, (len(directions), 1))
            if (endless := endless_direction(self, origins, directions, rng)) is not None:
                raise improper_along([remainder.name_of(int(np.abs(endless).argmax()))], islands)
        require_held_islands(lambda at: self.terms(at)[0][0], remainder, summit.vector, islands)
        spreads = np.linalg.norm(summit.factor, axis=1)
        edges = Edges.find(self, summit.vector, spreads, continued=False) if dimension else None
        if edges is None or not edges.lost:
            target.walls = edges.walls if edges else None
            return ""
        name = remainder.name_of(edges.lost[0])
        if islands:
            raise improper_along([name], islands)
        return f"{name!r} has mass at values too extreme for floating point"
