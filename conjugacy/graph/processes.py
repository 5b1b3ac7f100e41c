"""Find Gaussian processes: long Normal vectors whose covariance is computed from the unknowns.

Expanded into monomials, such a matrix has a term for each of its n² entries, and a sparse factor
has n³. So their factors are read again, in a form that leaves the matrix whole for a dense block.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from math import prod

import numpy as np
from pymc.distributions.multivariate import MvNormalRV
from pytensor.assumptions.specify import SpecifyAssumptions
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import NormalRV

from conjugacy.algebra.expressions import Atom, Expression, Opaque, Points
from conjugacy.algebra.forms import positions
from conjugacy.graph.binding import Binding
from conjugacy.graph.covariances import core_op, is_conditional_covariance
from conjugacy.graph.factorize import Factorization, read_factor
from conjugacy.graph.imputation import imputed_vectors
from conjugacy.graph.links import Links, is_transpose
from conjugacy.graph.model import ModelGraph, unwrap
from conjugacy.graph.variables import literal_value
from conjugacy.model.factors import Argument, Factor, Piece
from conjugacy.model.plan import Plan, PlannedBlock

MIN_SIZE = 10  # a shorter vector costs little in the sparse block
# A dense block treats the other Gaussian variables densely too, which pays only while their
# number is at most this many times the processes' size.
MAX_OTHERS = 10


@dataclass(frozen=True)
class Process:
    """Independent vectors with one `covariance`, whose flat elements are `index` (vectors, n).

    A centred or observed process has a `mean`, and a `residual`: that less its value. The other
    kind is a standard Normal variable v, used only in a `product` L @ v with the covariance's
    Cholesky factor. The other factors then read v as if it were that product.
    """

    covariance: Variable
    index: np.ndarray
    residual: Expression | None = None
    mean: Variable | None = None
    product: Variable | None = None

    @property
    def size(self) -> int:
        """The length n of each vector."""
        return self.index.shape[1]


@dataclass(frozen=True, eq=False)
class ProcessFactor(Factor):
    """Its pieces only validate the data. The dense block supplies the whole density."""

    process: Process = field(kw_only=True)


def conditional_covariances(graph: ModelGraph) -> list[Variable]:
    """The covariances of the free variables that `gp.conditional` has made."""
    nodes = [unwrap(rv).owner for rv in graph.free.values()]
    found = [node.op.dist_params(node)[1] for node in nodes if type(node.op) is MvNormalRV]
    return list(filter(is_conditional_covariance, found))


def _factorised(root: Variable) -> Variable | None:
    """The K of a lower Cholesky factor of K."""
    op = core_op(root := unwrap(root))
    return root.owner.inputs[0] if isinstance(op, Cholesky) and op.lower else None


def _without_padding(matrix: Variable) -> Variable:
    """A matrix before PyMC gave it leading axes of length 1."""
    while isinstance(op := core_op(matrix := unwrap(matrix)), DimShuffle):
        if op.input_ndim < 2 or not op.is_left_expand_dims:
            break
        matrix = matrix.owner.inputs[0]
    return matrix


def _covariance_of(rv: Variable) -> Variable | None:
    """The covariance that all of an MvNormal's vectors share."""
    matrix = _without_padding(rv.owner.op.dist_params(rv.owner)[1])
    if not all(matrix.type.broadcastable[:-2]):
        return None
    if isinstance(core_op(matrix), Dot):
        left, right = matrix.owner.inputs
        if isinstance(core_op(left), SpecifyAssumptions):  # `chol=`, of which PyMC reads a triangle
            return _factorised(left) if is_transpose(right) else None
    return matrix


def _centred(factor: Factor, data: Binding) -> Process | None:
    if len(factor.quadratics) != 1 or (precision := factor.quadratics[0].precision) is None:
        return None
    rv = unwrap(data.graph.random_variable(factor.name))
    rv = rv if (whole := imputed_vectors(rv)) is None else whole
    if precision.matrices.variable or type(rv.owner.op) is not MvNormalRV:
        return None
    if (covariance := _covariance_of(rv)) is None:
        return None
    residual = factor.quadratics[0].residual
    shape = residual.shape(data)
    mean = rv.owner.op.dist_params(rv.owner)[0]
    return Process(covariance, positions((prod(shape[:-1]), shape[-1])), residual, mean)


def _non_centred(product: Variable, data: Binding) -> tuple[str, Process] | None:
    graph = data.graph
    if not isinstance(core_op(product), Dot) or product.type.ndim != 2:
        return None
    source = right = product.owner.inputs[1]
    if (covariance := _factorised(product.owner.inputs[0])) is None:
        return None
    while isinstance(core_op(source := unwrap(source)), DimShuffle):
        source = source.owner.inputs[0]
    if source not in graph.free_names or type(op := source.owner.op) is not NormalRV:
        return None
    if [literal_value(graph, each) for each in op.dist_params(source.owner)] != [0, 1]:
        return None
    name = graph.free_names[source]
    numbered = Points(data, {name: positions((*data.shape(name), 1))})
    index = data.evaluate(right, numbered)[..., 0].T.astype(np.int64)
    return name, Process(covariance, index, product=product)


def find_processes(
    factors: Mapping[str, Factor], gaussian: set[str], remainder: Collection[str], data: Binding
) -> dict[str, Process]:
    """The processes that a dense block should take, by the names of their factors.

    `gaussian` names the block's variables. A covariance may depend on the `remainder` alone.
    """
    graph = data.graph
    found = {
        name: process
        for name, factor in factors.items()
        if (factor.observed or name in gaussian) and (process := _centred(factor, data))
    }
    readers = [
        parameter
        for name, factor in factors.items()
        if factor.unknowns & gaussian - {name} and name not in graph.potentials
        for parameter in graph.random_variable(name).owner.inputs
    ]
    for variable in ancestors(readers):
        if (pair := _non_centred(variable, data)) and pair[0] in gaussian:
            others = ancestors(readers, blockers=[variable])
            if graph.free[pair[0]] not in set(others):
                found[pair[0]] = pair[1]
    found = {
        name: process
        for name, process in found.items()
        if max(MIN_SIZE, len(process.index) + 1) <= process.size
        and graph.unknowns(process.covariance).intersection(factors) <= set(remainder)
        and not graph.unknowns(process.covariance).isdisjoint(remainder)
    }
    # A process in another's mean keeps its ordinary factor.
    means = [p.residual.unknowns - {name} for name, p in found.items() if p.residual is not None]
    found = {name: p for name, p in found.items() if not any(name in mean for mean in means)}
    others = sum(prod(data.shape(name)) for name in gaussian - found.keys())
    return found if others <= MAX_OTHERS * sum(p.index.size for p in found.values()) else {}


class ProcessLinks(Links):
    """Reads each product L @ v as v itself.

    With `deviations`, a centred process's variable stands for its deviation from its mean.
    """

    def __init__(
        self,
        data: Binding,
        given: frozenset[str],
        processes: Mapping[str, Process],
        deviations: bool = False,
    ) -> None:
        super().__init__(data.graph, given)
        for process in processes.values():
            if process.product is not None:
                self._found[process.product] = self(process.product.owner.inputs[1])
        for name, process in processes.items():
            if process.mean is not None and deviations:
                variable = data.graph.free[name]
                self._found[variable] = self(process.mean) + self(variable)


def _as_process(factor: Factor, process: Process, links: Links) -> ProcessFactor:
    # In place of the matrix stands a scalar, which tells the search for modes what it depends on.
    unknowns = links.unknowns(process.covariance)
    covariance = Argument("cov", Atom(Opaque(lambda _: np.ones(1), unknowns, "a kernel")), None)
    [piece] = factor.pieces or ()
    arguments = (*(each for each in piece.arguments if each.name != "cov"), covariance)
    bare = replace(
        factor, pieces=(Piece(arguments=arguments),), unknowns=factor.unknowns | unknowns
    )
    copied = {each.name: getattr(bare, each.name) for each in fields(bare)}
    return ProcessFactor(**copied, process=process)


def read_again(
    factors: Mapping[str, Factor], processes: Mapping[str, Process], links: Links
) -> dict[str, Factor]:
    """The factors, with the processes' own set aside, and those that use them read by `links`."""
    found = dict(factors)
    for name, factor in factors.items():
        if name in processes:
            found[name] = _as_process(factor, processes[name], links)
        elif factor.pieces is not None and not factor.unknowns.isdisjoint(processes):
            found[name] = read_factor(links, name)
    return found


def with_processes(
    structure: Factorization, plan: Plan, data: Binding, processes: dict[str, Process]
) -> tuple[Factorization, Plan]:
    """The factors as the dense block needs them, and a plan that has such a block."""
    if not processes:
        return structure, plan
    given = frozenset(data.graph.free.keys() - structure.variables.keys())
    factors = read_again(structure.factors, processes, ProcessLinks(data, given, processes))
    blocks = plan.blocks if plan.gaussian else (PlannedBlock(()), *plan.blocks)
    return replace(structure, factors=factors), replace(plan, blocks=blocks)
