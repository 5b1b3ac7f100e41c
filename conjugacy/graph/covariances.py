"""Split a covariance into a scalar, a choice among matrices, and the matrices themselves."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pytensor.scalar as scalars
from pytensor.assumptions.specify import SpecifyAssumptions
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg import MatrixInverse, SolveTriangular
from pytensor.tensor.math import Dot

from conjugacy.algebra.expressions import Atom, Expression, Known, call, move
from conjugacy.algebra.steps import Domain
from conjugacy.graph.interpreter import SUBTENSOR
from conjugacy.graph.links import Links, is_transpose
from conjugacy.graph.model import is_scalar_op, unwrap
from conjugacy.model.densities import pick
from conjugacy.model.factors import Space
from conjugacy.numerics import matrices

ONE = Known(lambda _: 1.0, 1.0)


@dataclass(frozen=True)
class SplitCovariance:
    """scale × choose(matrix), with the matrix inverted if so marked. `scale` is (..., 1, 1)."""

    matrix: Expression
    inverted: bool = False
    scale: Expression = ONE
    choose: Callable[[Expression], Expression] = lambda matrix: matrix

    @property
    def batch_scale(self) -> Expression:
        return self.scale if self.scale is ONE else pick(self.scale, 0, 0)


def _is_scalar(links: Links, variable: Variable) -> bool:
    """A 1 × 1 Wishart has a scalar's shape, and is still the matrix."""
    supports = {links.variables[name].support for name in links.unknowns(variable)}
    return all(variable.type.broadcastable[-2:]) and Space.MATRIX not in supports


def _keeps_matrices(node: Apply) -> bool:
    """Whether a node rearranges the leading axes only."""
    op, rank = node.op, node.inputs[0].type.ndim
    if isinstance(op, DimShuffle):
        return tuple(op.new_order[-2:]) == (rank - 2, rank - 1)
    if not isinstance(op, SUBTENSOR) or any(v.type.dtype == "bool" for v in node.inputs[1:]):
        return False
    return all(entry == slice(None) for entry in op.idx_list[rank - 2 :])


def _scalar_and_rest(links: Links, variable: Variable) -> tuple[Expression, Variable] | None:
    """Split a product into its scalar factor and the rest, if it has such a factor."""
    if is_scalar_op(variable, scalars.Mul | scalars.TrueDiv) and len(variable.owner.inputs) == 2:
        left, right = variable.owner.inputs
        divides = is_scalar_op(variable, scalars.TrueDiv)
        if _is_scalar(links, right) and not _is_scalar(links, left):
            return links(right) ** (-1.0 if divides else 1.0), left
        if _is_scalar(links, left) and not _is_scalar(links, right) and not divides:
            return links(left), right
    return None


def _whole(links: Links, variable: Variable) -> Expression:
    expression = links(variable)
    return expression if isinstance(expression, Known | Atom) else Atom(expression)


def split_covariance(links: Links, variable: Variable) -> SplitCovariance:
    variable = unwrap(variable)
    node = variable.owner
    if node is None or variable in links.graph.free_names:
        return SplitCovariance(_whole(links, variable))
    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, MatrixInverse):
        inner = split_covariance(links, node.inputs[0])
        scale = ONE if inner.scale is ONE else inner.scale**-1.0
        return replace(inner, inverted=not inner.inverted, scale=scale)
    if node.inputs and _keeps_matrices(node) and (arrange := links.arrangement(node)):
        inner = split_covariance(links, node.inputs[0])
        if inner.scale is ONE or isinstance(op, DimShuffle):
            scale = ONE if inner.scale is ONE else move(arrange, [inner.scale])
            return replace(inner, scale=scale, choose=lambda m: move(arrange, [inner.choose(m)]))
    if isinstance(op, Dot) and (squared := _split_square(links, node)):
        return squared
    if not links.unknowns(variable):
        return SplitCovariance(links(variable))
    if product := _scalar_and_rest(links, variable):
        inner = split_covariance(links, product[1])
        return replace(inner, scale=product[0] * inner.scale)
    return SplitCovariance(_whole(links, variable))


def is_conditional_covariance(variable: Variable) -> bool:
    """Whether it is what `gp.conditional` makes: K - AᵀA with A = L⁻¹K*, plus noise or jitter.

    That is positive definite for any valid kernel. Nothing rests on the kernel being valid, since
    a draw from a matrix that is not raises an error, and draws that all succeed are exact.
    """
    variable = unwrap(variable)
    if is_scalar_op(variable, scalars.Add) or isinstance(core_op(variable), DimShuffle):
        return any(map(is_conditional_covariance, variable.owner.inputs))
    if not is_scalar_op(variable, scalars.Sub):
        return False
    explained = variable.owner.inputs[1]
    return isinstance(core_op(explained), Dot) and isinstance(
        core_op(explained.owner.inputs[1]), SolveTriangular
    )


def core_op(variable: Variable) -> object:
    """The operation that made a variable, without any batching around it. None for an input."""
    op = variable.owner and variable.owner.op
    return getattr(op, "core_op", op)


def _square_of_cholesky(root: np.ndarray) -> np.ndarray:
    """PyMC reads the lower triangle of `chol=`, and has no density unless its diagonal is > 0."""
    lower = np.tril(root)
    positive = (np.diagonal(root, axis1=-2, axis2=-1) > 0).all(-1)
    return np.where(positive[..., None, None], lower @ lower.mT, np.nan)


def _split_square(links: Links, node: Apply) -> SplitCovariance | None:
    """Split L Lᵀ, where L may be a scalar times a matrix."""
    left, right = node.inputs
    root = unwrap(left)
    if not is_transpose(right) or unwrap(right.owner.inputs[0]) is not root:
        return None
    if not links.graph.dependencies(root):  # PyTensor multiplies constants out first
        return None
    tagged = getattr(left.tag, "lower_triangular", False)  # as PyMC 6.3 marks it
    is_cholesky = tagged or (left.owner and isinstance(left.owner.op, SpecifyAssumptions))
    square = matrices.on_points(_square_of_cholesky if is_cholesky else lambda r: r @ r.mT)
    product = _scalar_and_rest(links, root)
    if product and not (is_cholesky and product[0].domain > Domain.SIGNED):
        matrix = call(square, "a product", links(product[1]))
        return SplitCovariance(matrix, scale=product[0] ** 2.0)
    return SplitCovariance(call(square, "a matrix product", links(root)))
