"""Families of positive definite matrices."""

from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.errors import InvalidInputError
from conjugacy.families.arrays import (
    Array,
    Shape,
    as_floats,
    bordered,
    diagonal,
    invert,
    invert_triangle,
    join,
    log_determinant,
    outer,
    pack,
    pack_precision,
    pair_products,
    quiet,
    side_of,
    unbroadcast,
    unpack,
    unpack_precision,
)
from conjugacy.families.builtin.positive import Gamma, InverseGamma
from conjugacy.families.law import Law
from conjugacy.families.moments import LogDetGap
from conjugacy.families.named import Named, register, require_interior
from conjugacy.families.special import (
    digamma_gap,
    half_steps,
    log_multigamma,
    solve_positive,
    trigamma,
    trigamma_gap,
)
from conjugacy.families.support import POSITIVE, PositiveDefinite
from conjugacy.numerics.matrices import cholesky


def _gap_and_slope(lowest: Array, side: int) -> tuple[Array, Array]:
    """d log(ν/2) - ψ_d(ν/2) and minus its derivative in ν/2, at ν/2 = `lowest` + (d - 1)/2."""
    steps = np.arange(side) / 2
    arguments, half = lowest[..., None] + steps, lowest[..., None] + steps[-1]
    gap = digamma_gap(arguments) + np.log1p(steps[::-1] / arguments)
    slope = (trigamma_gap(arguments) + steps[::-1] / half) / arguments
    return gap.sum(axis=-1), slope.sum(axis=-1)


def _match_degrees(spread: Array, family: Any) -> Array:
    """The ν at which log det E W - E log det W equals `spread`."""
    target, side = spread[..., 0], family.dimension
    require_interior(target, family, "all the matrices are equal")

    def step(lowest: Array) -> Array:
        gap, slope = _gap_and_slope(lowest, side)
        return np.log(gap / target) * gap / (slope * lowest)

    start = side * (side + 1) / (4 * target)
    return 2 * solve_positive(step, start, "the degrees of freedom") + side - 1


class MatrixFamily(Named):
    """What Wishart and InverseWishart share: X to the power `sign` is Wishart(nu, `_scale`).

    Only the diagonal elements have named laws, so `cdf`, `ppf` and `interval` are NaN elsewhere.
    """

    fixed_names = ("dimension",)
    support = PositiveDefinite()
    sign: int
    nu: Array
    _scale: Array
    _rate: Array  # the inverse of `_scale`

    def _require_degrees(self) -> None:
        if not np.all(self.nu > self.dimension - 1):
            raise InvalidInputError(
                f"{type(self).__name__}'s nu must exceed {self.dimension - 1}, one less than the "
                f"matrix's side, but is {np.min(self.nu):g}."
            )

    def _is_valid(self) -> Array:
        return super()._is_valid() & (self.nu > self.dimension - 1)

    def _event_shape(self) -> Shape:
        return getattr(self, list(self.domains)[1]).shape[-2:]

    @classmethod
    def _n_statistics(cls, family: Any) -> int:
        return 1 + family.dimension * (family.dimension + 1) // 2

    @staticmethod
    def _dimension(n_statistics: int) -> int:
        return side_of(n_statistics - 1)

    @property
    def _nu(self) -> Array:
        return self.nu[..., None, None]

    def _natural(self) -> Array:
        power = (self.sign * self.nu - self.dimension - 1) / 2
        return join(power[..., None], pack_precision(self._rate))

    def _log_det_of_twice_scale(self) -> Array:
        return self.dimension * np.log(2) + log_determinant(self._scale)

    @property
    def mean_parameters(self) -> Array:
        digammas = special.digamma(half_steps(self.nu / 2, self.dimension)).sum(axis=-1)
        log_det = self.sign * (digammas + self._log_det_of_twice_scale())
        return join(log_det[..., None], pack(self._nu * self._scale))

    def log_normalizer(self) -> Array:
        half = self.nu / 2
        return half * self._log_det_of_twice_scale() + log_multigamma(half, self.dimension)

    def _covariance(self) -> Array:
        corner = trigamma(half_steps(self.nu / 2, self.dimension)).sum(axis=-1)[..., None, None]
        edge = 2 * self.sign * pack(self._scale)[..., None, :]
        return bordered(corner, edge, self._nu * pair_products(self._scale, self._scale))

    def _log_density(self, x: Array) -> Array:
        return np.vecdot(self._statistic(x, self), self.natural) - self.log_normalizer()

    def _estimator_variances(self) -> dict[str, Array]:
        # The mean ν · scale is orthogonal to ν, and the matrix parameter is a function of the two.
        name = list(self.domains)[1]
        matrix = getattr(self, name)
        of_nu = 4 / _gap_and_slope((self.nu - self.dimension + 1) / 2, self.dimension)[1]
        through_mean = (matrix**2 + outer(diagonal(matrix), diagonal(matrix))) / self._nu
        return {"nu": of_nu, name: through_mean + (matrix / self._nu) ** 2 * of_nu[..., None, None]}

    def _bartlett(self, shape: Shape, rng: np.random.Generator) -> Array:
        """Lower triangular A such that A Aᵀ is Wishart(nu, I)."""
        side = self.dimension
        factor = np.zeros((*shape, side, side))
        rows, columns = np.tril_indices(side, -1)
        factor[..., rows, columns] = rng.standard_normal((*shape, len(rows)))
        squares = 2 * rng.standard_gamma(half_steps(self.nu / 2, side), (*shape, side))
        factor[..., range(side), range(side)] = np.sqrt(np.maximum(squares, np.finfo(float).tiny))
        return factor

    def _diagonal_laws(self) -> Law:
        """Scalar laws of shape batch + (d, 1), whose row i is the law of X_ii."""
        raise NotImplementedError

    def _on_diagonal(self, values: Array) -> Array:
        return np.where(np.eye(self.dimension, dtype=bool), values, np.nan)

    def cdf(self, x: ArrayLike) -> Array:
        return self._on_diagonal(self._diagonal_laws().cdf(as_floats(x, "x")))

    def ppf(self, q: ArrayLike) -> Array:
        return self._on_diagonal(self._diagonal_laws().ppf(q))


@register
class Wishart(MatrixFamily):
    """A positive definite matrix X of mean ν V, with t = (log det X, lower triangle of X).

    Parameters
    ----------
    nu : array
        The degrees of freedom, which exceed d - 1.
    V : array of shape (..., d, d)
        The scale, which is positive definite.

    Examples
    --------
    >>> cj.families.Wishart(5, np.eye(2)).mean().tolist()
    [[5.0, 0.0], [0.0, 5.0]]
    """

    domains = MappingProxyType({"nu": POSITIVE, "V": PositiveDefinite()})
    moments = LogDetGap()
    sign = 1
    V: Array

    def __init__(self, nu: ArrayLike, V: ArrayLike) -> None:
        self._bind(nu, V)
        self._require_degrees()

    @property
    def _scale(self) -> Array:  # type: ignore[override]
        return self.V

    @cached_property
    def _rate(self) -> Array:  # type: ignore[override]
        return invert(self.V)

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return join(log_determinant(x)[..., None], pack(x))

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return pack(x)

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return 2 * eta[..., 0] + family.dimension + 1, invert(unpack_precision(eta[..., 1:]))

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        nu = _match_degrees(spread, family)
        return nu, unpack(centre / nu[..., None])

    def mean(self) -> Array:
        return self._nu * self.V

    def var(self) -> Array:
        return self._nu * (self.V**2 + outer(diagonal(self.V), diagonal(self.V)))

    def _diagonal_laws(self) -> Law:
        return Gamma(self._nu / 2, 0.5 / diagonal(self.V)[..., None])

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        root = cholesky(unbroadcast(self.V, 2)) @ self._bartlett(shape, rng)
        return root @ root.mT

    def _scipy(self, stats: Any) -> Any:
        return stats.wishart(float(self.nu), self.V)


@register
class InverseWishart(MatrixFamily):
    """A matrix X whose inverse is Wishart, with t = (log det X, lower triangle of X⁻¹).

    Parameters
    ----------
    nu : array
        The degrees of freedom, which exceed d - 1.
    Psi : array of shape (..., d, d)
        The scale Ψ, which is positive definite. The mean is Ψ / (ν - d - 1).

    Examples
    --------
    >>> cj.families.InverseWishart(5, np.eye(2)).mean().tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """

    domains = MappingProxyType({"nu": POSITIVE, "Psi": PositiveDefinite()})
    moments = LogDetGap(-1)
    sign = -1
    Psi: Array

    def __init__(self, nu: ArrayLike, Psi: ArrayLike) -> None:
        self._bind(nu, Psi)
        self._require_degrees()

    @cached_property
    def _scale(self) -> Array:  # type: ignore[override]
        return invert(self.Psi)

    @property
    def _rate(self) -> Array:  # type: ignore[override]
        return self.Psi

    @staticmethod
    def _statistic(x: Array, family: Any) -> Array:
        return join(log_determinant(x)[..., None], pack(invert(x)))

    @classmethod
    def _coordinates(cls, x: Array, family: Any) -> Array:
        return pack(invert(x))

    @staticmethod
    def _ordinary(eta: Array, family: Any) -> tuple[Array, ...]:
        return -2 * eta[..., 0] - family.dimension - 1, unpack_precision(eta[..., 1:])

    @staticmethod
    def _match(centre: Array, spread: Array, family: Any) -> tuple[Array, ...]:
        nu = _match_degrees(spread, family)
        return nu, invert(unpack(centre / nu[..., None]))

    @quiet
    def mean(self) -> Array:
        spare = self._nu - self.dimension
        return np.where(spare > 1, self.Psi / (spare - 1), self._on_diagonal(np.inf))

    @quiet
    def var(self) -> Array:
        spare, variances = self._nu - self.dimension, diagonal(self.Psi)
        numerator = (spare + 1) * self.Psi**2 + (spare - 1) * outer(variances, variances)
        return np.where(spare > 3, numerator / (spare * (spare - 1) ** 2 * (spare - 3)), np.inf)

    def _diagonal_laws(self) -> Law:
        return InverseGamma((self._nu - self.dimension + 1) / 2, diagonal(self.Psi)[..., None] / 2)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        root = cholesky(unbroadcast(self.Psi, 2)) @ invert_triangle(self._bartlett(shape, rng)).mT
        return root @ root.mT

    def _scipy(self, stats: Any) -> Any:
        return stats.invwishart(float(self.nu), self.Psi)
