"""The time that dense matrices take at one point of the remainder, judged from shapes alone."""

from collections.abc import Iterator, Mapping

from conjugacy.algebra.expressions import Expression, Known, MatrixProduct
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.graph.processes import Process
from conjugacy.model.plan import Plan

FACTOR_COST = 1e-11  # seconds for a Cholesky factor, over the cube of its side
ENTRY_COST = 2e-9  # for each entry of a covariance matrix


def _products(expression: Expression) -> Iterator[MatrixProduct]:
    if isinstance(expression, MatrixProduct):
        yield expression
    for part in expression.parts:
        yield from _products(part)


def _has_one_scale(
    coefficients: Expression, gaussian: set[str], structure: Factorization, data: Binding
) -> bool:
    """Whether all the functions of the remainder that multiply or weight them are scalars."""
    weights = [q.weight for name in gaussian for q in structure.factors[name].quadratics]
    atoms = [a for e in (coefficients, *weights) for monomial in e.monomials for a in monomial]
    return all(data.probe(a).size == 1 for a in atoms if a.variable not in gaussian)


def matrix_seconds(
    structure: Factorization, plan: Plan, data: Binding, processes: Mapping[str, Process]
) -> float:
    """For Gaussian processes, and for regressions whose columns have scales of their own."""
    gaussian, seconds = set(plan.gaussian), 0.0
    for name, process in processes.items():
        latent = 2 * process.index.size**3 if name in data.graph.free else 0
        seconds += FACTOR_COST * (process.size**3 + latent) + ENTRY_COST * process.size**2
    factors = [factor for name, factor in structure.factors.items() if name not in processes]
    for product in {p for f in factors for q in f.quadratics for p in _products(q.residual)}:
        design, coefficients = product.parts
        own = gaussian & coefficients.unknowns if isinstance(design, Known) else set()
        if own and not _has_one_scale(coefficients, own, structure, data):
            rows, columns = design.shape(data)[-2:]
            seconds += (
                (FACTOR_COST * min(rows, columns) + ENTRY_COST) * min(rows, columns) * columns
            )
    return seconds
