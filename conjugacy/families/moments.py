"""How the mean of a statistic is stored, so that it merges and keeps its digits.

Rows are reduced to the `centre` (mean) of some coordinates u(x) and their `spread`, the mean
Bregman divergence of u from that centre. The spread of a union is the mean of its parts' spreads
plus the spread of their centres, whatever the divergence. So rows and stored parts are reduced by
the same code, and no sum of squares is ever subtracted from another.
"""

import numpy as np

from conjugacy.families.arrays import (
    Array,
    diagonal,
    invert_triangle,
    join,
    log_determinant,
    outer,
    pack,
    side_of,
    unpack,
)
from conjugacy.families.special import log_gap
from conjugacy.numerics.matrices import cholesky
from conjugacy.numerics.moments import centred_moments


class Moments:
    """No spread: the centre is the mean of the statistic itself."""

    has_spread = False

    def divergence(self, values: Array, centre: Array) -> Array:
        """The divergence of each value (..., m) from the centre: (..., s)."""
        return values[..., :0]

    def reduce(self, values: Array, shares: Array | None) -> tuple[Array, Array]:
        """The centre and spread over the first axis, with weights that sum to 1."""
        centre = average(values, shares)
        if shares is None and not self.has_spread:
            return centre, centre[..., :0]
        centre += average(values - centre, shares)  # makes the mean of equal values exact
        return centre, average(self.divergence(values, centre), shares)

    def combine(self, centre: Array, spread: Array) -> Array:
        """The mean of the family's statistic."""
        return centre

    def split(self, mean: Array) -> tuple[Array, Array]:
        """The inverse of `combine`."""
        return mean, mean[..., :0]


class Proportions(Moments):
    """Counts in every category, of which the statistic leaves out the first."""

    def combine(self, centre: Array, spread: Array) -> Array:
        return centre[..., 1:]


class Covariance(Moments):
    """The statistic (u, lower triangle of u uᵀ), stored as a mean and a covariance."""

    has_spread = True

    def divergence(self, values: Array, centre: Array) -> Array:
        residual = values - centre
        return residual**2 if values.shape[-1] == 1 else pack(outer(residual, residual))

    def reduce(self, values: Array, shares: Array | None) -> tuple[Array, Array]:
        origin, shift, covariance = centred_moments(values, shares)
        return origin + shift, covariance[..., 0] if values.shape[-1] == 1 else pack(covariance)

    def combine(self, centre: Array, spread: Array) -> Array:
        return join(centre, spread + pack(outer(centre, centre)))

    def split(self, mean: Array) -> tuple[Array, Array]:
        centre, second = np.split(mean, [side_of(mean.shape[-1] + 1) - 1], axis=-1)
        return centre, second - pack(outer(centre, centre))


class LogGap(Moments):
    """The statistic (sign · log u, u), stored as E u and log E u - E log u."""

    has_spread = True

    def __init__(self, sign: int = 1) -> None:
        self.sign = sign

    def divergence(self, values: Array, centre: Array) -> Array:
        ratio = values / centre
        if ratio.min(initial=1.0) > 1e-300:
            return log_gap(ratio)
        underflowed = np.log(centre) - np.log(values) - 1
        return np.where(ratio > 1e-300, log_gap(ratio), underflowed)

    def reduce(self, values: Array, shares: Array | None) -> tuple[Array, Array]:
        centre, mean_log = average(values, shares), average(np.log(values), shares)
        spread = np.log(centre) - mean_log
        if (spread > 1e-3 * (1 + np.abs(mean_log))).all():  # few digits cancelled
            return centre, spread
        return super().reduce(values, shares)

    def combine(self, centre: Array, spread: Array) -> Array:
        return join(self.sign * (np.log(centre) - spread), centre)

    def split(self, mean: Array) -> tuple[Array, Array]:
        return mean[..., 1:], np.log(mean[..., 1:]) - self.sign * mean[..., :1]


class SimplexGap(LogGap):
    """The statistic log u of a point u of the simplex."""

    def combine(self, centre: Array, spread: Array) -> Array:
        return np.log(centre) - spread

    def split(self, mean: Array) -> tuple[Array, Array]:
        # Only log centre - spread is known, and any centre on the simplex serves.
        log_total = np.logaddexp.reduce(mean, axis=-1, keepdims=True)
        return np.exp(mean - log_total), np.broadcast_to(-log_total, mean.shape)


class LogDetGap(LogGap):
    """The statistic (sign · log det U, U) of a packed matrix U."""

    reduce = Moments.reduce

    def divergence(self, values: Array, centre: Array) -> Array:
        whitener = invert_triangle(cholesky(unpack(centre)))
        factor = whitener @ cholesky(unpack(values))
        squares = diagonal(factor) ** 2
        gap = log_gap(squares).sum(axis=-1) + (np.tril(factor, -1) ** 2).sum(axis=(-2, -1))
        return np.where((values == centre).all(axis=-1), 0.0, gap)[..., None]

    def combine(self, centre: Array, spread: Array) -> Array:
        return join(self.sign * (log_determinant(unpack(centre))[..., None] - spread), centre)

    def split(self, mean: Array) -> tuple[Array, Array]:
        centre = mean[..., 1:]
        return centre, log_determinant(unpack(centre))[..., None] - self.sign * mean[..., :1]


class Resultant(Moments):
    """A unit vector u, stored as E u and 1 - |E u|²."""

    has_spread = True

    def divergence(self, values: Array, centre: Array) -> Array:
        residual = values - centre
        return residual[..., :1] ** 2 + residual[..., 1:] ** 2

    def split(self, mean: Array) -> tuple[Array, Array]:
        return mean, 1 - (mean**2).sum(axis=-1, keepdims=True)


def average(values: Array, shares: Array | None) -> Array:
    """The mean over the first axis, with weights that sum to 1."""
    if shares is None:
        return np.einsum("i...->...", values) / len(values)
    return np.einsum("i,i...->...", shares, values)
