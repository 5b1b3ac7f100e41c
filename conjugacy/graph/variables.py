"""What a free variable's distribution and transform say of its support."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as scalars
import pytensor.tensor as pt
from pymc.distributions import continuous, discrete, mixture, multivariate, timeseries, transforms
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob import transforms as base_transforms
from pytensor.graph.basic import Variable as Tensor
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import MvNormalRV, UniformRV
from pytensor.tensor.random.op import RandomVariable

from conjugacy.algebra.steps import Domain
from conjugacy.graph.interpreter import run
from conjugacy.graph.model import NOTHING, ModelGraph, is_scalar_op, lower, unwrap
from conjugacy.graph.ops.families import ConjugatePriorRV, ExponentialFamilyRV
from conjugacy.graph.registry import DENSITIES, STRUCTURED
from conjugacy.model.factors import Space, Variable

_DOMAINS = {Space.UNIT: Domain.UNIT, Space.SIMPLEX: Domain.UNIT}
_DOMAINS[Space.POSITIVE] = Domain.POSITIVE
_BY_TRANSFORM = {"log": Space.POSITIVE, "logodds": Space.UNIT, "simplex": Space.SIMPLEX}
_IMPROPER = (continuous.FlatRV, continuous.HalfFlatRV)
_FLATTENING = scalars.Clip | scalars.Maximum | scalars.Minimum | scalars.Floor | scalars.Ceil
_FLATTENING |= scalars.RoundHalfToEven | scalars.RoundHalfAwayFromZero

# PyMC's own classes whose densities integrate to 1 if those of their components do. CAR and ICAR
# leave their constants out.
_NORMALISED = (
    *DENSITIES,
    *(CensoredRV, DiracDeltaRV, PartialObservedRV, TruncatedRV, mixture._BaseMixtureRV),
    *(timeseries.AutoRegressiveRV, timeseries.EulerMaruyamaRV, timeseries.GARCH11RV),
    *(timeseries.RandomWalkRV, multivariate.DirichletMultinomialRV, multivariate.MvStudentTRV),
    *(multivariate.KroneckerNormalRV, multivariate.MatrixNormalRV, multivariate._LKJCholeskyCovRV),
    *(multivariate.LKJCorrRV, multivariate.StickBreakingWeightsRV),
    *(ConjugatePriorRV, ExponentialFamilyRV),
)
# Before PyMC 6.5 these densities had a wrong constant.
_LKJ = (multivariate.LKJCorrRV, multivariate._LKJCholeskyCovRV)
_MISNORMALISED = _LKJ if tuple(map(int, pm.__version__.split(".")[:2])) < (6, 5) else ()
_NORMALISED_MODULES = (continuous.__name__, discrete.__name__, MvNormalRV.__module__)


def is_distribution(variable: Tensor) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def is_component(graph: ModelGraph, variable: Tensor) -> bool:
    """Whether it is a `.dist()` that another distribution is made of, as a mixture's are."""
    named = variable in graph.free_names or variable in graph.observed_names
    return is_distribution(variable) and not named


def components(graph: ModelGraph, rv: Tensor) -> list[Tensor]:
    return [variable for variable in rv.owner.inputs if is_component(graph, variable)]


def _has_point_mass(graph: ModelGraph, rv: Tensor) -> bool:
    """Whether single values have a probability above zero, as the bound of a Censored has."""
    op = rv.owner.op
    if isinstance(op, DiracDeltaRV):
        return True
    if isinstance(op, CensoredRV) and [literal_value(graph, v) for v in rv.owner.inputs[1:]] != [
        -np.inf,
        np.inf,
    ]:
        return True
    if isinstance(op, SymbolicRandomVariable) and not is_library_class(op):  # a CustomDist's graph
        return any(
            is_scalar_op(v, _FLATTENING) or (is_distribution(v) and _has_point_mass(graph, v))
            for v in ancestors(op.inner_outputs)
        )
    return any(_has_point_mass(graph, part) for part in components(graph, rv))


def size_of(node: Any) -> Tensor | None:
    """A distribution's size argument, if it has one."""
    has_signature = getattr(node.op, "extended_signature", "") is not None
    return node.op.size_param(node) if has_signature else None


def is_improper(op: Any) -> bool:
    return isinstance(op, _IMPROPER)


def mass_is_known(graph: ModelGraph, rv: Tensor) -> bool:
    """Whether a distribution, with those that it is made of, is known to integrate to 1."""
    op = rv.owner.op
    if isinstance(op, _MISNORMALISED):
        return False
    for each in (op, getattr(op, "base_rv_op", op)):
        listed = isinstance(each, _NORMALISED) or type(each).__module__ in _NORMALISED_MODULES
        if not listed or is_improper(each) or not is_library_class(each):
            return False
    if isinstance(op, multivariate._LKJCholeskyCovRV):  # negative scales would lose their mass
        scales = rv.owner.inputs[-1]
        default = transforms._default_transform(scales.owner.op, scales)
        if _domain(graph, scales, default) > Domain.POSITIVE:
            return False
    return all(mass_is_known(graph, part) for part in components(graph, rv))


def is_library_class(thing: Any) -> bool:
    """Whether PyMC defines it whole. A CustomDist's class is made on the fly, with any name."""
    kind = type(thing)
    module = kind.__module__.split(".")
    return module[0] in ("pymc", "pytensor", "conjugacy") and not any(
        "custom" in base.__module__ or "simulator" in base.__module__ for base in kind.__mro__
    )


def literal_value(graph: ModelGraph, variable: Tensor) -> float | None:
    """The value of every element, if the model's text fixes one."""
    if graph.dependencies(variable) != NOTHING:
        return None
    with np.errstate(all="ignore"):
        [array] = run([variable], {})
    if array.size == 0 or array.dtype == object or array.flat[0] != array.flat[array.size // 2]:
        return None
    return float(array.flat[0]) if (array == array.flat[0]).all() else None


def _bounds(graph: ModelGraph, transform: Any, rv: Tensor) -> list[float | None]:
    """An interval transform's ends: infinite where there is none, None where it is not fixed."""
    if hasattr(transform, "args_fn"):
        ends = [
            end if end is None else pt.as_tensor(end) for end in transform.args_fn(*rv.owner.inputs)
        ]
    else:
        ends = lower([transform.lower, transform.upper])
    return [
        default if end is None else literal_value(graph, end)
        for end, default in zip(ends, (-np.inf, np.inf), strict=True)
    ]


def _is_default(graph: ModelGraph, transform: Any, rv: Tensor) -> bool:
    default = transforms._default_transform(rv.owner.op, rv)
    if default is None or not is_library_class(transform) or transform.name != default.name:
        return False
    if isinstance(default, base_transforms.IntervalTransform):
        if getattr(getattr(transform, "args_fn", None), "__code__", 0) is getattr(
            default.args_fn, "__code__", 1
        ):
            return True
        bounds = _bounds(graph, transform, rv)
        return None not in bounds and bounds == _bounds(graph, default, rv)
    if isinstance(default, transforms.ZeroSumTransform):
        axes = getattr(transform, "zerosum_axes", None) or transform.dims
        return len(axes) == len(default.zerosum_axes) and (
            not hasattr(transform, "zerosum_axes") or set(axes) == set(default.zerosum_axes)
        )
    return True


def _support(graph: ModelGraph, rv: Tensor, transform: Any) -> Space:
    op = rv.owner.op
    if not rv.type.dtype.startswith("float"):
        return Space.DISCRETE
    if type(op) is UniformRV:
        ends = [literal_value(graph, end) for end in op.dist_params(rv.owner)]
        return Space.UNIT if ends == [0, 1] else Space.OTHER
    if type(op) in DENSITIES:
        return DENSITIES[type(op)].support
    if type(op) is PartialObservedRV and type(rv.owner.inputs[0].owner.op) is MvNormalRV:
        return Space.REAL
    if type(op) in STRUCTURED:
        return Space.REAL
    if is_library_class(transform):
        return _BY_TRANSFORM.get(transform.name, Space.OTHER)
    return Space.OTHER


def _domain(graph: ModelGraph, rv: Tensor, transform: Any) -> Domain:
    support = _support(graph, rv, transform)
    if support == Space.OTHER and getattr(transform, "name", None) == "interval":
        low, high = _bounds(graph, transform, rv)
        if low is not None and low >= 0:
            return Domain.UNIT if high is not None and high <= 1 else Domain.POSITIVE
    return _DOMAINS.get(support, Domain.REAL)


def describe_variable(graph: ModelGraph, name: str) -> Variable:
    """All but `drawable`, which `factorize` adds as it needs the links of the parameters."""
    rv, transform = unwrap(graph.free[name]), graph.transforms[name]
    if not is_distribution(rv):
        return Variable(name, Space.OTHER, Domain.REAL, rv.type.ndim)
    op, support = rv.owner.op, _support(graph, rv, transform)
    restriction = None
    if transform is not None and not _is_default(graph, transform, rv):
        restriction = getattr(transform, "name", None) or type(transform).__name__
    return Variable(
        name,
        support,
        _domain(graph, rv, transform),
        rv.type.ndim,
        restriction,
        zero_sum_axes=op.ndim_supp if type(op) is multivariate.ZeroSumNormalRV else 0,
        point_mass=support != Space.DISCRETE and _has_point_mass(graph, rv),
    )
