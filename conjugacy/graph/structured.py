"""Read PyMC's time series and maps, which are made of Normal terms, as pieces of a log density."""

from collections.abc import Callable
from functools import partial

from pymc.distributions.continuous import FlatRV
from pymc.distributions.multivariate import CARRV, ICARRV
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import MvNormalRV, NormalRV
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from conjugacy.algebra.expressions import Expression, Known
from conjugacy.graph.covariances import ONE, split_covariance
from conjugacy.graph.interpreter import run
from conjugacy.graph.links import Links
from conjugacy.graph.model import NOTHING
from conjugacy.model import densities, maps, series
from conjugacy.model.factors import Piece

type Pieces = list[Piece | None]
type Reader = Callable[[Variable, Expression], Pieces]

_GAUSSIAN = (NormalRV, MvNormalRV, FlatRV)


def read_structured(links: Links, rv: Variable, value: Expression, read: Reader) -> Pieces:
    """The log density of `value` under a series or a map. `read` gives that of any other node."""
    kind = type(rv.owner.op)
    if kind is RandomWalkRV:
        return _random_walk(links, rv, value)
    if kind is AutoRegressiveRV:
        return _autoregression(links, rv, value, read)
    parameters = rv.owner.op.dist_params(rv.owner)
    if kind is ICARRV:
        adjacency, *scales = map(links, parameters)
        if rv.type.ndim == 1 and isinstance(adjacency, Known):  # PyMC misreads a batch of maps
            return maps.intrinsic_autoregression(value, adjacency, *scales)
    if kind is CARRV:
        mu, adjacency, alpha, tau = map(links, parameters[:4])
        if isinstance(adjacency, Known) and not _has_negative_constant(links, parameters[1]):
            return maps.conditional_autoregression(value, mu, adjacency, alpha, tau)
    return [None]


def describe_islands(links: Links, rv: Variable, name: str) -> str:
    """ICAR holds only the sum of all its areas, so each further part of a map has a flat level."""
    if type(rv.owner.op) is not ICARRV:
        return ""
    adjacency = rv.owner.op.dist_params(rv.owner)[0]
    if links.graph.dependencies(adjacency) != NOTHING:
        return ""
    [matrix] = run([adjacency], {})
    edges = sparse.csr_array(matrix.reshape(matrix.shape[-3:-1]) != 0)
    if (parts := connected_components(edges, directed=False)[0]) == 1:
        return ""
    return (
        f"The map of {name!r} falls into {parts} parts, and pm.ICAR gives their levels a flat "
        "prior, so a scale that multiplies it can have infinite mass at 0. Join each island to its "
        "nearest area in W, or give that scale a prior that vanishes at 0, such as a LogNormal."
    )


def _has_negative_constant(links: Links, variable: Variable) -> bool:
    fixed = links.graph.dependencies(variable) == NOTHING
    return fixed and bool((run([variable], {})[0] < 0).any())


def _random_walk(links: Links, rv: Variable, value: Expression) -> Pieces:
    start, step = rv.owner.inputs[:2]
    if not all(_is_gaussian(links, law) for law in (start, step)):
        return [None]
    first, later = (partial(_over_time, links, law) for law in (start, step))
    return series.random_walk(value, first, later, step.owner.op.ndim_supp)


def _is_gaussian(links: Links, law: Variable) -> bool:
    return type(law.owner.op) in _GAUSSIAN and law not in links.graph.free_names


def _over_time(links: Links, law: Variable, value: Expression) -> Piece | None:
    """The density of values that have time last, under a law whose parameters have it first."""
    op = law.owner.op
    if type(op) is FlatRV:
        return densities.flat(value)
    mu, spread = op.dist_params(law.owner)
    mean = series.time_last(links(mu), op.ndim_supp)
    if type(op) is NormalRV:
        return densities.normal(value, mean, series.time_last(links(spread)))
    cov = split_covariance(links, spread)
    return densities.mv_normal(
        value,
        mean,
        ONE if cov.scale is ONE else series.time_last(cov.batch_scale),
        matrix=cov.matrix,
        inverted=cov.inverted,
        choose=lambda matrix: series.time_last(cov.choose(matrix), 2),
    )


def _autoregression(links: Links, rv: Variable, value: Expression, read: Reader) -> Pieces:
    op, (rho, sigma, start) = rv.owner.op, rv.owner.inputs[:3]
    if value.unknowns and not _is_gaussian(links, start):
        return [None]
    first = densities.pick(value, slice(op.ar_order))
    order, constant = op.ar_order, op.constant_term
    steps = series.autoregression(value, links(rho), links(sigma), order, constant)
    return [steps, *read(start, first)]
