"""Draw from a distribution's node at a batch of points, given the values of its inputs."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable

from conjugacy.graph import interpreter


def draw(
    rv: Variable, inputs: Sequence[np.ndarray], rng: np.random.Generator, count: int
) -> np.ndarray:
    """One draw for each of `count` points, which are the last axis."""
    if isinstance(rv.owner.op, TruncatedRV):
        return _counts_from_lower_bound(rv, inputs, rng, count)
    if isinstance(rv.owner.op, AutoRegressiveRV):
        return _autoregression(rv.owner.op, inputs, rng, count)
    return interpreter.apply(rv.owner, inputs, (rng, count))[rv.index]


def _autoregression(
    op: AutoRegressiveRV, inputs: Sequence[np.ndarray], rng: np.random.Generator, count: int
) -> np.ndarray:
    """PyMC draws it with a Scan, which would be compiled and then run a point at a time."""
    (rho, sigma, start, steps), order = inputs[:4], op.ar_order
    if not np.all(sigma >= 0):
        raise ValueError("sigma is negative")
    path = np.empty((*start.shape[:-2], order + steps.item(), count))
    path[..., :order, :] = start
    later = path[..., order:, :]
    later[:] = sigma[..., None, :] * rng.standard_normal(later.shape)
    if op.constant_term:
        later += rho[..., :1, :]
    weights = rho[..., op.constant_term + np.arange(order)[::-1], :]
    for time in range(later.shape[-2]):
        later[..., time, :] += (weights * path[..., time : time + order, :]).sum(-2)
    return path


def _counts_from_lower_bound(
    rv: Variable, inputs: Sequence[np.ndarray], rng: np.random.Generator, count: int
) -> np.ndarray:
    """The positive part of a hurdle, by bisection of its CDF.

    PyMC draws it by rejection, which never ends where the count is nearly always 0.
    """
    op, own = rv.owner.op, [v.type() for v in rv.owner.inputs[:-2]]
    base = op.base_rv_op.make_node(*own)
    values = dict(zip(own, inputs, strict=False))
    shape = interpreter.run([base.default_output()], dict(values), (rng, count))[0].shape
    at = pt.tensor(dtype="float64", shape=(None,) * rv.type.ndim)
    graph = pm.logcdf(base.default_output(), at)

    def cdf(counts: np.ndarray) -> np.ndarray:
        return np.exp(interpreter.run([graph], {**values, at: counts})[0])

    low = np.broadcast_to(inputs[-2] - 1.0, shape)
    level, high = rng.uniform(cdf(low), 1), low + 1
    while (short := (cdf(high) < level) & (high < 2**52)).any():
        low, high = np.where(short, high, low), np.where(short, 2 * high + 1, high)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        short = (cdf(middle) < level) & (middle < high)
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high.astype(np.int64)
