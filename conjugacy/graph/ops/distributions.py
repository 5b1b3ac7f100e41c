"""PyMC distributions: any exponential family, its conjugate prior, and the inverse Wishart."""

from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous, Distribution, _support_point
from pymc.distributions.shape_utils import (
    convert_shape,
    implicit_size_from_params,
    maybe_resize,
    rv_size_is_none,
)
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.basic import Constant

from conjugacy.errors import InvalidInputError
from conjugacy.families import Family, as_family
from conjugacy.families.priors.domain import some_natural
from conjugacy.families.quadrature import MAX_DIMENSION
from conjugacy.graph.ops.families import (
    ConjugatePriorRV,
    ExponentialFamilyRV,
    FamilyTerm,
    InverseWishartRV,
    LogNormalizer,
    PriorLogNormalizer,
)
from conjugacy.graph.ops.transforms import natural_transform, support_transform
from conjugacy.model.natural import Prior, as_vectors, core_of


def _read(family: Any, vector: Any, name: str) -> tuple[Family, Any]:
    """The family, and a parameter that is shaped as its η is."""
    vector = pt.as_tensor_variable(vector)
    vector = pt.constant(vector.data.astype(float)) if isinstance(vector, Constant) else vector
    length = vector.type.shape[-1] if vector.ndim else 1
    family = as_family(family, None if length is None else np.zeros(length))
    if any(np.ndim(value) for value in getattr(family, "fixed", {}).values()):
        raise InvalidInputError(f"In a model, each fixed parameter of {family} must be one number.")
    k = family.n_statistics
    if k > 1 and length not in (k, None):
        raise InvalidInputError(
            f"{family} has {k} statistics, so the shape of {name} must end in {k}, but it is "
            f"{vector.type.shape}."
        )
    return family, vector


def _instance(op: Any, parameters: list[Any], options: dict[str, Any]) -> Any:
    """PyMC reads the operation from a class, and here each family has its own."""
    return type("Member", (Distribution,), {"rv_op": op}).dist(parameters, **options)  # type: ignore[attr-defined]


def _vectors(family: Family, eta: Any) -> Any:
    import_module("conjugacy.graph.ops.dispatch")
    return eta if core_of(family) else pt.expand_dims(eta, -1)


def _tilt(family: Family, slope: Any, count: Any, eta: Any) -> tuple[Any, Any]:
    """slope · η - count × a(η), and whether η is in the natural domain."""
    eta = _vectors(family, eta)
    partition = LogNormalizer(family)(eta)
    return (slope * eta).sum(-1) - count * partition, pt.lt(partition, np.inf)


class ExponentialFamily(Distribution):
    """p(x | η) = h(x) exp(η · t(x) - a(η)), for a built-in family or a user's own.

    `eta` is a number for each x if the family has one statistic, and otherwise a vector.
    """

    rv_type = ExponentialFamilyRV

    @classmethod
    def dist(cls, family: Any, eta: Any, **options: Any) -> Any:  # type: ignore[override]
        family, eta = _read(family, eta, "eta")
        shape = convert_shape(options.get("shape"))
        spare = shape is not None and eta.ndim > len(shape) - len(family.event_shape)
        if spare and not core_of(family) and eta.type.shape[-1] == 1:
            eta = eta[..., 0]  # an axis of one statistic, as the families' own arrays have
        return _instance(ExponentialFamilyRV(family), [eta], options)


@_logprob.register(ExponentialFamilyRV)
def _likelihood_logp(op: Any, values: Any, rng: Any, size: Any, eta: Any, **_: Any) -> Any:
    family, [x] = op.family, values
    statistic = FamilyTerm(family, "statistic", family.event_shape, (family.n_statistics,))(x)
    log_base = FamilyTerm(family, "log_base", family.event_shape)(x)
    possible = pt.neq(log_base, -np.inf)
    kernel, inside = _tilt(family, pt.switch(possible[..., None], statistic, 0.0), 1.0, eta)
    return check_parameters(
        maybe_resize(log_base + kernel, size), inside, msg="eta in the natural domain"
    )


def _filled(op: Any, event: Any, size: Any, parameters: Any) -> Any:
    """One event, repeated over a variable's batch."""
    if rv_size_is_none(size):
        size = implicit_size_from_params(*parameters, ndims_params=op.ndims_params)
    return pt.full((*size, *np.shape(event)), event, dtype=op.dtype)


@_support_point.register(ExponentialFamilyRV)
def _likelihood_start(op: Any, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    draws = op.family.from_natural(some_natural(op.family)).sample(9, rng=0)
    return _filled(op, draws[0] if op.family.support.discrete else draws.mean(0), size, parameters)


@transforms._default_transform.register(ExponentialFamilyRV)
def _likelihood_transform(op: Any, rv: Any) -> Any:
    return support_transform(op.family)


class ConjugatePrior(Distribution):
    """p(η | λ) ∝ h₀(η) exp(λ₁ · η - λ₂ a(η)), the conjugate prior of a family's η.

    λ₂ acts as a number of earlier rows, and λ₁, which is shaped as η is, as the sum of their
    statistics. `log_base` is log h₀, a NumPy function of η; by default h₀ = 1.
    """

    rv_type = ConjugatePriorRV

    @classmethod
    def dist(  # type: ignore[override]
        cls, family: Any, lambda1: Any, lambda2: Any, log_base: Any = None, **options: Any
    ) -> Any:
        family, lambda1 = _read(family, lambda1, "lambda1")
        prior, lambda2 = Prior(family, log_base), pt.as_tensor_variable(lambda2)
        fixed = isinstance(lambda1, Constant) and isinstance(lambda2, Constant)
        if fixed:
            prior.law(as_vectors(family, lambda1.data), lambda2.data)  # refuses an improper λ
        elif not prior.has_normalizer:
            kind = "random" if rvs_in_graph([lambda1, lambda2]) else "symbolic"
            raise InvalidInputError(
                f"A {kind} λ needs the prior's normaliser, which for {family} has no closed form "
                f"and more than {MAX_DIMENSION} dimensions. Give λ as plain numbers."
            )
        return _instance(ConjugatePriorRV(prior), [lambda1, lambda2], options)


@_logprob.register(ConjugatePriorRV)
def _prior_logp(op: Any, values: Any, rng: Any, size: Any, first: Any, count: Any, **_: Any) -> Any:
    prior, family, [eta] = op.prior, op.prior.family, values
    slope = _vectors(family, first)
    kernel, inside = _tilt(family, slope, count, eta)
    if prior.log_base is not None:
        kernel += FamilyTerm(prior, "log_h0", (family.n_statistics,))(_vectors(family, eta))
    logp = maybe_resize(pt.switch(inside, kernel, -np.inf), size)
    if not prior.has_normalizer:  # λ is then constant
        return logp
    slope, counts = pt.broadcast_arrays(slope, pt.expand_dims(count, -1))
    normalizer = PriorLogNormalizer(prior)(pt.concatenate([slope, counts[..., :1]], axis=-1))
    return check_parameters(logp - normalizer, pt.lt(normalizer, np.inf), msg="a proper lambda")


@_support_point.register(ConjugatePriorRV)
def _prior_start(op: Any, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    eta = some_natural(op.prior.family)
    return _filled(op, eta if core_of(op.prior.family) else eta[0], size, parameters)


@transforms._default_transform.register(ConjugatePriorRV)
def _prior_transform(op: Any, rv: Any) -> Any:
    return natural_transform(op.prior.family)


class InverseWishart(Continuous):
    """Density ∝ |X|^(-(ν + d + 1) / 2) exp(-tr(Ψ X⁻¹) / 2) on d × d covariance matrices.

    `nu` is any real number above d - 1, and the mean is Ψ / (ν - d - 1).
    """

    rv_op = InverseWishartRV()

    @classmethod
    def dist(cls, nu: Any, Psi: Any, **options: Any) -> Any:  # type: ignore[override]
        Psi = pt.as_tensor_variable(Psi).astype("float64")
        sides = Psi.type.shape[-2:]
        if Psi.ndim < 2 or (None not in sides and sides[0] != sides[1]):
            raise InvalidInputError(f"Psi must be square matrices, not of shape {Psi.type.shape}.")
        return super().dist([pt.as_tensor_variable(nu).astype("float64"), Psi], **options)

    def support_point(rv: Any, size: Any, nu: Any, Psi: Any) -> Any:
        mode = Psi / pt.shape_padright(nu + Psi.shape[-1] + 1, 2)
        return mode if rv_size_is_none(size) else pt.full((*size, *Psi.shape[-2:]), mode)

    def logp(X: Any, nu: Any, Psi: Any) -> Any:
        d = X.shape[-1]
        root, scale = pt.linalg.cholesky(X), pt.linalg.cholesky(Psi)
        half_log_x, half_log_psi = (
            pt.log(pt.diagonal(each, axis1=-2, axis2=-1)).sum(-1) for each in (root, scale)
        )
        trace = pt.square(pt.linalg.solve_triangular(root, scale, lower=True)).sum((-2, -1))
        gammas = pt.gammaln((nu[..., None] - pt.arange(d)) / 2).sum(-1)
        normalizer = nu * d / 2 * np.log(2) + gammas + d * (d - 1) / 4 * np.log(np.pi)
        logp = nu * half_log_psi - (nu + d + 1) * half_log_x - trace / 2 - normalizer
        return check_parameters(
            pt.switch(pt.isnan(half_log_x), -np.inf, logp),
            nu > d - 1,
            ~pt.isnan(half_log_psi),
            msg="nu > d - 1, and Psi positive definite",
        )


@transforms._default_transform.register(InverseWishartRV)
def _inverse_wishart_transform(op: Any, rv: Any) -> Any:
    return transforms.CholeskyCovTransform(rv.type.shape[-1] or rv.owner.inputs[-1].shape[-1])
