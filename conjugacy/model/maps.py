"""The log densities of PyMC's priors on a map, as sums of squares over pairs of neighbours.

PyMC leaves their normalising constants out, and so do these. Areas are the last axis.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigvalsh

from conjugacy.algebra.expressions import Data, Expression, Known, call, derived, move
from conjugacy.errors import InvalidInputError
from conjugacy.model.densities import log, normal, pick, total
from conjugacy.model.factors import Argument, Piece, Quadratic
from conjugacy.model.ranges import CORRELATION, FINITE, NON_NEGATIVE, POSITIVE, require
from conjugacy.model.records import confined


@dataclass(frozen=True)
class _Neighbours:
    """An adjacency `matrix` (m, m), and the `pairs` (2, edges) that its lower triangle joins."""

    matrix: Known
    pairs: Known

    @classmethod
    def of(cls, adjacency: Known) -> "_Neighbours":
        matrix = Known(lambda data: (own := adjacency.value(data)).reshape(own.shape[-2:]))

        def pairs(data: Data) -> np.ndarray:
            found = np.array(np.nonzero(matrix.value(data)))
            return found[:, found[0] >= found[1]]

        return cls(matrix, Known(pairs))

    def ends(self, x: Expression) -> tuple[Expression, Expression]:
        """The values at the two ends of each edge."""

        def at(end: int) -> Expression:
            return move(lambda data, array: array[..., self.pairs.value(data)[end], :], [x])

        return at(0), at(1)

    def require_areas(self, x: Expression, data: Data, name: str) -> None:
        if (length := x.shape(data)[-1]) != (areas := len(self.matrix.value(data))):
            raise InvalidInputError(f"{name!r} has {length} elements, but W has {areas} areas.")


def _squares(residual: Expression, weight: Expression, *parameters: Argument) -> Piece:
    arguments = (Argument("x", residual, FINITE), *parameters)
    return Piece(quadratic=Quadratic(residual, weight), arguments=arguments)


def intrinsic_autoregression(
    x: Expression, adjacency: Known, sigma: Expression, zero_sum_stdev: Expression
) -> list[Piece | None]:
    """ICAR: -Σ (xᵢ - xⱼ)² / 2σ² over neighbours, and a Normal that holds the sum of x near 0."""
    neighbours, sigma = _Neighbours.of(adjacency), confined(sigma, POSITIVE)
    one, other = neighbours.ends(x)
    areas = Known(lambda data: len(neighbours.matrix.value(data)))
    differences = _squares(one - other, sigma**-2.0, Argument("sigma", sigma, POSITIVE))
    return [
        replace(differences, checks=(lambda data, name: neighbours.require_areas(x, data, name),)),
        normal(pick(total(x), None), Known(lambda _: 0.0, 0.0), zero_sum_stdev * areas),
    ]


def conditional_autoregression(
    x: Expression, mu: Expression, adjacency: Known, alpha: Expression, tau: Expression
) -> list[Piece | None]:
    """CAR: a Normal with the precision τ (D - αW), where D has the sums of W's rows.

    With r = x - μ, that quadratic form is τ Σ wᵢⱼ [(1 + α)(rᵢ - rⱼ)² + (1 - α)(rᵢ + rⱼ)²] / 2 over
    the edges. The log determinant is Σ log(1 - αλ), over the eigenvalues λ of D⁻¹W.
    """
    neighbours = _Neighbours.of(adjacency)
    alpha, tau = (move(lambda _, a: a.reshape(-1, a.shape[-1])[0], [e]) for e in (alpha, tau))
    tau = confined(tau, POSITIVE)

    def check(data: Data, name: str) -> None:
        neighbours.require_areas(x, data, name)
        matrix, what = neighbours.matrix.value(data), f"W of {name!r}"
        NON_NEGATIVE.check(matrix, what)
        require(np.isclose(matrix, matrix.T), matrix, what, "symmetric")
        if len(alone := np.flatnonzero(matrix.sum(0) == 0)):
            raise InvalidInputError(
                f"Area {alone[0]} has no neighbour in {what}, so pm.CAR has no density. Join it to "
                "its nearest area, or give it a Normal effect of its own."
            )

    def eigenvalues(matrix: np.ndarray) -> np.ndarray:
        roots = np.sqrt(matrix.sum(0))
        return eigvalsh(np.nan_to_num(matrix / roots / roots[:, None], posinf=0, neginf=0))

    def edge_weights(data: Data) -> np.ndarray:
        one, other = neighbours.pairs.value(data)  # an area may be its own neighbour, at one end
        return neighbours.matrix.value(data)[one, other] * np.where(one == other, 0.25, 0.5)

    def log_determinant(alpha: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
        return np.where(abs(alpha) < 1, np.log1p(-alpha * spectrum).sum(0), np.nan)

    spectrum = derived(eigenvalues, neighbours.matrix)
    areas = Known(lambda data: len(neighbours.matrix.value(data)))
    volume = call(log_determinant, "CAR's determinant", alpha, spectrum, gentle=True)
    arguments = (
        Argument("x", pick(x, None, slice(None)), FINITE, 1),
        Argument("mu", pick(mu, None, slice(None)), FINITE, 1),
        Argument("alpha", alpha, CORRELATION),
        Argument("tau", tau, POSITIVE),
    )
    one, other = neighbours.ends(x - mu)
    weight = Known(edge_weights) * tau
    alike = call(lambda alpha: 1 + alpha, "a sum", alpha, gentle=True)
    opposed = call(lambda alpha: 1 - alpha, "a sum", alpha, gentle=True)
    return [
        Piece(0.5 * (areas * log(tau) + volume), checks=(check,), arguments=arguments),
        _squares(one - other, weight * alike),
        _squares(one + other, weight * opposed),
    ]
