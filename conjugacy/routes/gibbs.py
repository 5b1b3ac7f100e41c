"""Sample discrete variables that have too many settings to list, with the blocks integrated out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import xarray as xr

from conjugacy.blocks.indicators import Selection
from conjugacy.blocks.settings import BatchedMarginal
from conjugacy.errors import ImproperError, InvalidInputError, TooLargeError, UnreliableError
from conjugacy.graph.discrete import NO_SETTING, Settings
from conjugacy.graph.remainder import Remainder
from conjugacy.routes.accounts import headline, plan_notes
from conjugacy.routes.collapsed import MAX_SAMPLED_DIMENSION, CollapsedRoute
from conjugacy.routes.delivery import deliver
from conjugacy.routes.discrete import Discrete
from conjugacy.routes.interface import Account, Declined, Request
from conjugacy.routes.nuts import nuts_cost
from conjugacy.routes.problem import Problem
from conjugacy.routes.progress import progress_bar
from conjugacy.routes.remainder import TOLERATED_ERROR, find_start, fit_with_doubt
from conjugacy.routes.runs import Run, listed
from conjugacy.sampler.bumps import EXPLORING
from conjugacy.sampler.lattice import (
    CoordinateSteps,
    Excursion,
    LatticeWalkers,
    Relocation,
    Revisit,
)
from conjugacy.sampler.moves import Jump, LocalStep, Move
from conjugacy.sampler.population import MAX_TIME, MIN_KEPT, Population, chain_positions

WALKERS = 48
MAX_WARMUP = 2_000  # steps
MAX_THINNING = 100
UNSETTLED_THINNING = 10  # for draws that come with a warning
WALKER_STEPS = 12_000  # in a typical run
# Enumeration gives the evidence and cannot miss a mode, so it is preferred up to this many seconds.
LEAST_COST = 3.0
MAX_SPAN = 100_000  # values of one coordinate, all of which are scanned in warm-up
MAX_SECONDS = 900.0
SCAN_CHANCE = 0.1  # of a wide scan of every coordinate, in a step
FEW_EVALUATIONS = 60  # in a step; PyMC's own steps on discrete variables then mix far worse
FITTED_SETTINGS = 3  # of different walkers, over which the first proposal is fitted


def _settled_moves(moves: list[Move], walkers: LatticeWalkers) -> list[Move]:
    """Once the walkers have found the mass, cheap draws near it replace most of the wide scans."""
    spans = walkers.high - walkers.low + 1
    if not (spans > 2).any():
        return moves
    for move in moves:
        if isinstance(move, CoordinateSteps | Relocation) and spans[move.coordinates[0]] > 2:
            move.chance = SCAN_CHANCE if isinstance(move, CoordinateSteps) else 3 * SCAN_CHANCE
    return [*moves, Revisit(np.flatnonzero(spans > 2), walkers)]


@dataclass(frozen=True)
class GibbsRoute:
    """Walkers move the discrete variables and the remainder in turn."""

    method: ClassVar[str] = "collapsed Gibbs"
    problem: Problem
    discrete: Discrete
    cost: float

    @classmethod
    def propose(cls, problem: Problem) -> Self | Declined:
        discrete = problem.discrete
        if discrete is None:
            return Declined()
        if problem.enumerated and problem.enumeration_seconds(1e4, 1e-5) < LEAST_COST / 3:
            return Declined()  # without reading the model again
        if not problem.settings_can_vary:
            return Declined()
        variables, lattice = discrete.structure.variables, discrete.lattice
        dimension = problem.dimension(discrete.continuous)
        if dimension > MAX_SAMPLED_DIMENSION or any(
            variables[n].point_mass for n in discrete.continuous
        ):
            return Declined()
        if (spans := lattice.high - lattice.low).max(initial=0) > MAX_SPAN:
            return Declined()
        evaluations = 1 + dimension**1.5
        for low, high in lattice.bounds.values():
            binary = (high - low <= 1).all()
            selects = binary and low.size <= problem.dimension(discrete.plan.gaussian)
            evaluations += 1 if selects else low.size * (1 if binary else 4)
        cost = LEAST_COST + (WALKER_STEPS * evaluations + 2 * spans.sum()) * discrete.point_seconds
        if cost > MAX_SECONDS:
            return Declined()
        if evaluations < FEW_EVALUATIONS:
            cost = min(cost, 0.8 * nuts_cost(problem))
        return cls(problem, discrete, cost)

    def explain(self) -> Account:
        problem, plan = replace(self.problem, settings=NO_SETTING), self.discrete.plan
        why = "Gibbs steps", "it is discrete, with too many settings to enumerate"
        notes = plan_notes(problem, plan) | dict.fromkeys(self.discrete.lattice.bounds, why)
        return Account(headline(problem, plan), notes)

    def sample(self, request: Request) -> xr.DataTree | Declined:
        try:
            with progress_bar(
                "Sampling", request.chains * request.draws, request.progressbar
            ) as bar:
                run = self._run(request, bar)
        except UnreliableError as error:
            return self._enumerate(request) or Declined(str(error), error.doubt)
        except TooLargeError as error:
            return Declined(str(error))
        exact = self._enumerate(request) if run.problem else None
        return exact or deliver(self, self.problem, request, run)

    def _enumerate(self, request: Request) -> xr.DataTree | None:
        """Where these steps fail, enumeration is worth far more time than PyMC would take."""
        offer = CollapsedRoute.propose(self.problem)
        if isinstance(offer, Declined) or offer.cost > MAX_SECONDS:
            return None
        return None if isinstance(result := offer.sample(request), Declined) else result

    def _marginal(self, request: Request, count: int) -> BatchedMarginal:
        """The collapsed model, over settings from the prior and from the user."""
        discrete, lattice = self.discrete, self.discrete.lattice
        names = Remainder(discrete.data, list(lattice.bounds), [])
        rows = names.scatter(4 * count, request.rng)
        # Where a Potential orders change points, few draws of their own priors are possible.
        wide = lattice.high - lattice.low > 1
        rows[::2, wide] = np.sort(rows[::2, wide], axis=1)
        rows = np.vstack([*map(names.start, request.initvals), rows, names.centre])
        rows = np.clip(np.round(rows), lattice.low, lattice.high).astype(np.int64)
        try:
            settings = Settings(lattice, rows)
            return BatchedMarginal(discrete.structure, discrete.plan, discrete.data, settings)
        except ImproperError:
            raise
        except InvalidInputError as error:  # the data may be impossible under some settings only
            raise UnreliableError(str(error).rstrip(".")) from None

    def _start(self, request: Request, count: int) -> tuple[BatchedMarginal, LatticeWalkers]:
        """Walkers at possible settings, as far apart as the prior puts them."""
        marginal, rng, lattice = self._marginal(request, count), request.rng, self.discrete.lattice
        marginal.cores, rows = request.cores, marginal.rows
        points = np.tile(find_start(marginal, rng, request.initvals)[-1], (len(rows), 1))
        possible = np.flatnonzero(marginal.joint(points, rows)[0] > -np.inf)
        if not len(possible):
            raise UnreliableError("no setting of positive density was found")
        chosen, bounds = np.resize(possible, count), (lattice.low, lattice.high)

        def joint(points: np.ndarray, settings: np.ndarray) -> np.ndarray:
            return marginal.joint(points, settings)[0]

        return marginal, LatticeWalkers(joint, points[chosen], rows[chosen], bounds, rng)

    def _discrete_moves(
        self, marginal: BatchedMarginal, walkers: LatticeWalkers, budget: float
    ) -> list[Move]:
        """Moves that between them reach every coordinate. `budget` is in seconds."""
        selection = Selection.of(marginal, walkers.points[0], walkers.settings[0])
        spans, moves = walkers.high - walkers.low + 1, list[Move]()
        if selection is not None:
            steps = 3 * len(selection.coordinates) + 30
            moves.append(Excursion(selection.wander, steps, steps))
            spans[selection.coordinates] = 1
        # `propose` had to guess, from sizes alone, which binary variables are inclusion indicators.
        singly = np.count_nonzero(spans == 2)
        if (
            singly > FEW_EVALUATIONS
            and WALKER_STEPS * singly * self.discrete.point_seconds > budget
        ):
            raise UnreliableError(f"{singly:,} binary unknowns would have to move one at a time")
        for chosen in (spans == 2, spans > 2):
            moves += [CoordinateSteps(np.flatnonzero(chosen))] * bool(chosen.any())
        if (spans > 2).sum() > 1:
            moves.append(Relocation(np.flatnonzero(spans > 2)))
        return moves

    def _continuous_moves(
        self, marginal: BatchedMarginal, walkers: LatticeWalkers, request: Request
    ) -> tuple[list[Move], str]:
        """Search the remainder under a few walkers' settings, and move all the walkers there.

        Returns the moves, and why the search may have missed some mass, if it may.
        """
        rows = np.unique(walkers.settings[np.argsort(-walkers.heights)[:FITTED_SETTINGS]], axis=0)
        proposal, doubt = fit_with_doubt(few := marginal.over(rows), request.rng, request.initvals)
        if few.edges is not None and np.isfinite(few.edges.bounds).any():
            raise UnreliableError("the posterior has mass at values too extreme for floating point")
        points = request.rng.choice(proposal.typical, walkers.count)
        heights = walkers.joint(points, walkers.settings)
        walkers.heights = walkers.joint(walkers.points, walkers.settings)  # the pilot has moved
        walkers.offer(points, heights, np.where(heights > -np.inf, np.inf, 0))
        jumps = replace(proposal.mixture, tails=EXPLORING)
        return [LocalStep(jumps.components[int(jumps.shares.argmax())]), Jump(jumps)], doubt

    def _explore(self, marginal: BatchedMarginal, population: Population, request: Request) -> str:
        """Bring the walkers to the mass and choose their moves. Returns any doubt of the search."""
        walkers, dimension, doubt = population.walkers, marginal.remainder.dimension, ""
        assert isinstance(walkers, LatticeWalkers)
        population.moves = discrete = self._discrete_moves(marginal, walkers, request.budget)
        for steps in (2, 6):  # the first search is under settings from the prior
            if dimension:
                continuous, doubt = self._continuous_moves(marginal, walkers, request)
                population.moves = discrete + continuous
            population.stage(steps)
        # No mode that lies this far below another has room enough to make up for it.
        gap = np.log(walkers.high - walkers.low + 1.0).sum() + 10 + 5 * dimension
        for _ in range(2):
            population.stage(8)
            walkers.revive(gap)
            walkers.scan(int(walkers.heights.argmax()))
        population.moves = _settled_moves(population.moves, walkers)
        return doubt

    def _run(self, request: Request, progress: Callable[[int], object] | None) -> Run:
        per_chain = -(-WALKERS // request.chains)
        with np.errstate(all="ignore"):
            marginal, walkers = self._start(request, per_chain * request.chains)
            population = Population(walkers, [], progress)
            doubt = self._explore(marginal, population, request)
            time = population.settle(MAX_WARMUP, least_stages=2)
            length, settled = max(MIN_KEPT, -(-request.draws // per_chain)), time <= MAX_THINNING
            thinning = int(np.ceil(time)) if settled else UNSETTLED_THINNING
            harvest = population.harvest(length, thinning, MAX_THINNING if settled else 0)
        at = chain_positions(harvest, np.arange(walkers.count), (request.chains, request.draws))
        if not at.size:
            raise KeyboardInterrupt
        walker, step = np.unravel_index(at.ravel(), harvest.path["heights"].shape)
        points, settings, heights = (
            harvest.path[key][..., walker, step].T for key in ("points", "settings", "heights")
        )
        if not (harvest.interrupted or (settled and harvest.time < MAX_TIME)):
            names = listed(self.discrete.lattice.bounds)
            doubt = f"walkers from different starts disagree on {names}, and may miss modes"
        elif marginal.joint(points[::16], settings[::16])[1].max() > TOLERATED_ERROR:
            doubt = "the posterior has mass where floating point loses its digits"
        moved = np.column_stack([points, settings.sum(1), heights.round(6)])
        moved = moved[:, np.ptp(moved, axis=0) > 0]
        drawn, plan = marginal.over(settings), self.discrete.plan
        exact = [*plan.integrated, *plan.forward]
        description = f"sampled {listed(plan.remainder)} by Gibbs and Metropolis steps"
        return Run(
            description + f"; drew {listed(exact)} exactly" * bool(exact),
            lambda index, rng: drawn.draw(points[index], index, rng),
            at.shape,
            {"marginal_logp": heights.reshape(at.shape)},
            moved=moved.reshape(*at.shape, -1) if moved.size else None,
            problem=doubt,
        )
