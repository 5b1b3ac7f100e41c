"""PyTensor operations that call a family's own NumPy code, so that any family can be sampled."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.random.op import RandomVariable

from conjugacy import families
from conjugacy.families import CustomFamily, Family
from conjugacy.model.natural import Prior, as_vectors, core_of
from conjugacy.numerics.grouping import once_each

type Array = np.ndarray
type Shape = tuple[int, ...]


class Batched(Op):
    """A NumPy function of one array, from its last `core` axes to axes of shape `event`."""

    core: int
    event: Shape

    def compute(self, x: Array) -> Array:
        raise NotImplementedError

    def __call__(self, x: Any) -> Any:  # type: ignore[override]
        return super().__call__(pt.as_tensor_variable(x).astype("float64"))

    def make_node(self, x: Any) -> Apply:  # type: ignore[override]
        shape = x.type.shape[: x.type.ndim - self.core] + self.event
        return Apply(self, [x], [pt.tensor(dtype="float64", shape=shape)])

    def values(self, x: Array) -> Array:
        """A fresh C-ordered array, as compiled code expects."""
        out = np.empty(np.shape(x)[: np.ndim(x) - self.core] + self.event)
        if out.size:
            with np.errstate(all="ignore"):
                out[...] = self.compute(np.asarray(x, float))
        return out

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Any) -> None:
        storage[0][0] = self.values(inputs[0])

    def on_points(self, x: Array) -> Array:
        return np.moveaxis(self.values(np.moveaxis(x, -1, 0)), 0, -1)

    def infer_shape(self, *arguments: Any) -> list[tuple[Any, ...]]:
        [shape] = arguments[-1]
        return [(*shape[: len(shape) - self.core], *self.event)]

    def jacobian(self, x: Variable) -> Any:
        """batch + event + core, or None if there is none."""
        return None

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        jacobian = self.jacobian(inputs[0])
        if jacobian is None:
            return [grad_not_implemented(self, 0, inputs[0])]
        weighted = pt.shape_padright(cotangents[0], self.core) * jacobian
        batch = inputs[0].type.ndim - self.core
        return [weighted.sum(tuple(range(batch, batch + len(self.event))))]


class LogNormalizer(Batched):
    """a(η) for η (..., k), or its gradient or Hessian: the mean and covariance of t(x)."""

    __props__ = ("family", "order")
    core = 1

    def __init__(self, family: Family, order: int = 0) -> None:
        self.family, self.order, self.event = family, order, (family.n_statistics,) * order

    def compute(self, x: Array) -> Array:
        family = self.family
        function = (family.log_partition, family.mean_map, family.fisher_information)[self.order]
        values = once_each(function, x)
        # Outside the domain the density is 0, and a NaN would spoil the other gradients.
        return np.where(np.isnan(values), 0.0 if self.order else np.inf, values)

    def jacobian(self, x: Variable) -> Any:
        return LogNormalizer(self.family, self.order + 1)(x) if self.order < 2 else None


class PriorLogNormalizer(Batched):
    """log Z(λ) for λ₁ and λ₂ side by side (..., k + 1), or its gradient."""

    __props__ = ("prior", "order")
    core = 1

    def __init__(self, prior: Prior, order: int = 0) -> None:
        self.prior, self.order = prior, order
        self.event = (prior.family.n_statistics + 1,) * order

    def compute(self, x: Array) -> Array:
        return self.prior.log_normalizer(x[..., :-1], x[..., -1], gradient=bool(self.order))

    def jacobian(self, x: Variable) -> Any:
        return None if self.order else PriorLogNormalizer(self.prior, 1)(x)


class FamilyTerm(Batched):
    """t(x), log h(x) or log h₀(η), which have no derivative but by differences."""

    __props__ = ("owner", "method", "shape", "event")

    def __init__(self, owner: Any, method: str, shape: Shape, event: Shape = ()) -> None:
        self.owner, self.method, self.shape, self.event = owner, method, shape, event
        self.core = len(shape)

    def compute(self, x: Array) -> Array:
        return getattr(self.owner, self.method)(x)

    def jacobian(self, x: Variable) -> Any:
        return Differences(self, self.shape)(x)


class Differences(Batched):
    """Central differences. An inexact gradient may slow NUTS, but does not bias it."""

    __props__ = ("term", "shape")

    def __init__(self, term: Batched, shape: Shape) -> None:
        self.term, self.shape, self.core, self.event = term, shape, term.core, term.event + shape

    def compute(self, x: Array) -> Array:
        out = np.empty(x.shape[: x.ndim - self.core] + self.event)
        for at in np.ndindex(self.shape):
            step = np.zeros(x.shape)
            step[..., *at] = 1e-6 * np.where(x[..., *at] == 0, 1, abs(x[..., *at]))
            width = 2 * step[..., *at, *[None] * len(self.term.event)]
            out[..., *at] = (self.term.values(x + step) - self.term.values(x - step)) / width
        return np.where(np.isfinite(out), out, 0.0)


def _draws(law: families.Law, size: Shape | None, rng: np.random.Generator) -> Array:
    """Draws from a batch that broadcasts to `size`."""
    own, shape = law.batch_shape, law.batch_shape if size is None else tuple(map(int, size))
    padded = (1,) * (len(shape) - len(own)) + own
    repeated = [axis for axis, length in enumerate(padded) if length == 1]
    kept = [length for length in padded if length != 1]
    draws = np.asarray(law.sample(tuple(shape[axis] for axis in repeated), rng))
    draws = draws.reshape(*(shape[axis] for axis in repeated), *kept, *law.event_shape)
    return np.moveaxis(draws, range(len(repeated)), repeated)


def _axes(shape: Shape) -> str:
    return f"({','.join(map(str, shape))})"


def eta_shape(family: Family) -> Shape:
    return (family.n_statistics,) * core_of(family)


@lru_cache(64)
def fingerprint(family: Family) -> str:
    """Tells families apart from one process to the next: a user's own, by its t and log h."""
    if not isinstance(family, CustomFamily):
        return family.name
    values = np.append(family.measure.near_terms(), getattr(family.support, "states", ()))
    content = (
        f"{family.support}".encode() + (np.arcsinh(values).round(8) + 0).astype("<f8").tobytes()
    )
    return f"custom#{sha256(content).hexdigest()[:24]}"


class ExponentialFamilyRV(RandomVariable):
    __props__ = (*RandomVariable.__props__, "family", "fingerprint")  # type: ignore[assignment]
    name = "exponential_family"
    _print_name = ("ExponentialFamily", "\\operatorname{ExponentialFamily}")

    def __init__(self, family: Family, **options: Any) -> None:
        self.family = family
        self.fingerprint = options.pop("fingerprint", None) or fingerprint(family)
        whole = getattr(family, "on_integers", family.support.discrete)
        signature = f"{_axes(eta_shape(family))}->{_axes(family.event_shape)}"
        super().__init__(
            **{"signature": signature, "dtype": "int64" if whole else "floatX"} | options
        )

    def rng_fn(self, rng: Any, eta: Array, size: Shape | None) -> Array:  # type: ignore[override]
        return _draws(self.family.from_natural(as_vectors(self.family, eta)), size, rng)


class ConjugatePriorRV(RandomVariable):
    __props__ = (*RandomVariable.__props__, "prior")  # type: ignore[assignment]
    name, dtype = "conjugate_prior", "floatX"
    _print_name = ("ConjugatePrior", "\\operatorname{ConjugatePrior}")

    def __init__(self, prior: Prior, **options: Any) -> None:
        self.prior, axes = prior, _axes(eta_shape(prior.family))
        super().__init__(**{"signature": f"{axes},()->{axes}"} | options)

    def rng_fn(self, rng: Any, lambda1: Array, lambda2: Array, size: Shape | None) -> Array:  # type: ignore[override]
        family = self.prior.family
        draws = _draws(self.prior.law(as_vectors(family, lambda1), lambda2), size, rng)
        return draws if core_of(family) else draws[..., 0]


class InverseWishartRV(RandomVariable):
    name, dtype, signature = "inverse_wishart", "floatX", "(),(p,p)->(p,p)"
    _print_name = ("InverseWishart", "\\operatorname{InverseWishart}")

    def rng_fn(self, rng: Any, nu: Array, Psi: Array, size: Shape | None) -> Array:  # type: ignore[override]
        return _draws(families.InverseWishart(nu, Psi), size, rng)
