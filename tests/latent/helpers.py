"""Reach the latent route, and its compiled density, whatever the other routes would cost."""

import numpy as np

from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.latent.target import Target
from conjugacy.numerics.lanes import LANES
from conjugacy.routes.interface import Request
from conjugacy.routes.latent.route import LatentRoute
from conjugacy.routes.problem import Problem


def proposed(model):
    return LatentRoute.propose(Problem.of(Binding(ModelGraph(model))))


def target_of(model):
    route = proposed(model)
    assert isinstance(route, LatentRoute), route
    return Target(route.structure, route.problem.data, {})


def compiled_density(target, vectors, coordinates):
    """The log density (LANES,) without Jacobians, and the variables' values with lanes last."""
    assert len(vectors) == coordinates.shape[1] == LANES
    with np.errstate(all="ignore"):
        given = target.given(vectors)
        density = given.log_density + target.log_rows(coordinates, given)
    density = np.where(np.isnan(density), -np.inf, density - target.features.log_volume)
    density -= target.remainder.log_jacobian(target.remainder.points(vectors))
    return density, target.variables(vectors, target.features.basis @ coordinates)


def sample_latent(model, seed=0, draws=1000, chains=4, cores=1, **options):
    """The route's draws, or why it gave way."""
    route = proposed(model)
    assert isinstance(route, LatentRoute), route
    rng = np.random.default_rng(seed)
    return route.sample(Request(draws, chains, cores, rng, budget=10.0, **options))
