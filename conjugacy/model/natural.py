"""Any exponential family and its conjugate prior, in the statistics η and a(η).

With one statistic η is a number. With more it is a vector, and a(η) keeps a last axis of length 1.
"""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from conjugacy.algebra.expressions import Atom, Data, Expression, Known, call
from conjugacy.algebra.steps import Step
from conjugacy.errors import ConvergenceError, ImproperError
from conjugacy.families import ConjugateLaw, Family, Law
from conjugacy.families.custom.terms import Vectorized
from conjugacy.families.priors.equivalents import equivalent_of
from conjugacy.families.priors.prior import vectorized_base
from conjugacy.families.priors.scalar import ScalarConjugateLaw
from conjugacy.families.quadrature import MAX_DIMENSION
from conjugacy.model import ranges
from conjugacy.model.conjugates import Chain, Conjugate
from conjugacy.model.densities import pick, total
from conjugacy.model.factors import Argument, Piece, Space
from conjugacy.numerics.grouping import once_each

type Array = np.ndarray


def core_of(family: Family) -> int:
    """The number of axes that one η has: 0 for a number, 1 for a vector."""
    return int(family.n_statistics > 1)


def as_vectors(family: Family, eta: Array) -> Array:
    return np.asarray(eta) if core_of(family) else np.asarray(eta)[..., None]


@dataclass(frozen=True)
class Prior:
    """A conjugate prior without its parameters λ: the family, and the base measure h₀."""

    family: Family
    log_base: Callable[[Array], Array] | None = None

    @property
    def is_named(self) -> bool:
        return self.log_base is None and equivalent_of(self.family) is not None

    @property
    def has_normalizer(self) -> bool:
        return self.is_named or self.family.n_statistics <= MAX_DIMENSION

    def log_h0(self, eta: Array) -> Array:
        """The log of the base measure at η of shape (..., k), with shape (...)."""
        if self.log_base is None:
            return np.zeros(eta.shape[:-1])
        flat = eta.reshape(-1, eta.shape[-1])
        return _vectorized(self)(flat).reshape(eta.shape[:-1])

    def law(self, lambda1: Array, lambda2: Array) -> ConjugateLaw:
        """λ₁ is (..., k). The last few are kept, as each may have cost a quadrature."""
        first, second = np.asarray(lambda1, float), np.asarray(lambda2, float)
        return _law(self, first.tobytes(), first.shape, second.tobytes(), second.shape)

    def proper(self, lambda1: Array, lambda2: Array) -> Array:
        """A mask of the parameters λ at which the prior has finite mass."""
        first, second = np.broadcast_arrays(lambda1, np.asarray(lambda2)[..., None])
        finite = np.isfinite(first + second).all(-1)
        if self.log_base is None and (form := equivalent_of(self.family)):
            with np.errstate(all="ignore"):
                return finite & form(self.family, first, second[..., 0]).proper

        def each(rows: Array) -> Array:
            return np.array([self._exists(row[:-1], row[-1]) for row in rows], bool)

        return once_each(each, np.concatenate([first, second[..., :1]], -1))

    def _exists(self, lambda1: Array, lambda2: Array) -> bool:
        try:
            return bool(np.isfinite(lambda1.sum() + lambda2) and self.law(lambda1, lambda2))
        except ImproperError:
            return False

    def log_normalizer(self, lambda1: Array, lambda2: Array, gradient: bool = False) -> Array:
        """log Z(λ), which is inf where λ is improper; or its gradient, of shape (..., k + 1)."""
        first, second = np.broadcast_arrays(lambda1, np.asarray(lambda2)[..., None])
        out = np.zeros((*first.shape[:-1], first.shape[-1] + 1))
        out = out if gradient else out[..., 0] + np.inf
        out, proper = np.asarray(out), np.asarray(self.proper(first, second[..., 0]))
        if proper.any():
            law = self.law(first[proper], second[..., 0][proper])
            try:
                read = law.log_normalizer_gradient() if gradient else law.log_normalizer()
                out[proper] = np.column_stack(read) if gradient else read
            except ConvergenceError:
                message = f"A conjugate prior of {self.family} could not be normalised at some λ"
                warnings.warn(f"{message}, which is taken as impossible.", stacklevel=1)
        return out


@lru_cache(32)
def _law(prior: Prior, first: bytes, shape: Any, second: bytes, batch: Any) -> ConjugateLaw:
    lambdas = np.frombuffer(first).reshape(shape), np.frombuffer(second).reshape(batch)
    return ConjugateLaw(prior.family, *lambdas, prior.log_base)


@lru_cache(32)
def _vectorized(prior: Prior) -> Vectorized:
    return vectorized_base(prior.log_base, prior.family.n_statistics)


def _step(name: str, family: Family, function: Callable[[Array], Array], key: object) -> Step:
    """A function of η (..., k), for arrays with points last."""

    def on_points(eta: Array) -> Array:
        if not core_of(family):
            return function(eta[..., None])
        return function(np.moveaxis(eta, -2, -1))[..., None, :]

    return Step(name, on_points, parameter=key)


def log_partition(family: Family) -> Step:
    return _step("log_partition", family, lambda eta: once_each(family.log_partition, eta), family)


def _log_base(prior: Prior) -> Step:
    return _step("log_base", prior.family, prior.log_h0, prior)


def _inner(family: Family, left: Expression, right: Expression) -> Expression:
    return total(left * right) if core_of(family) else left * right


def _number(family: Family, value: Expression) -> Expression:
    return pick(value, 0) if core_of(family) else value


def likelihood(family: Family, x: Expression, eta: Expression, a: Expression) -> Piece | None:
    """log h(x) + η · t(x) - a(η), where `a` is the link of a(η)."""
    if not isinstance(x, Known):
        return None

    def statistic(data: Data) -> Array:
        values = family.statistic(x.value(data))
        return values if core_of(family) else values[..., 0]

    t, log_h = Known(statistic), Known(lambda data: family.log_base(x.value(data)))

    def check(data: Data, name: str) -> None:
        finite = np.isfinite(as_vectors(family, t.value(data))).all(-1)
        what, rule = f"The data of {name!r}", f"{family.data_support}, with a finite statistic"
        ranges.require(finite & np.isfinite(log_h.value(data)), x.value(data), what, rule)
        if isinstance(eta, Known):
            inside = family.in_domain(as_vectors(family, eta.value(data)))
            ranges.require(inside, eta.value(data), f"eta of {name!r}", "in the natural domain")

    arguments = (
        Argument("x", x, None, len(family.event_shape)),
        Argument("eta", eta, ranges.FINITE, core_of(family)),
    )
    density = log_h + _inner(family, t, eta) - _number(family, a)
    return Piece(density, checks=(check,), arguments=arguments)


def conjugate_prior(
    prior: Prior, eta: Expression, lambda1: Expression, lambda2: Expression
) -> Piece | None:
    """log h₀(η) + λ₁ · η - λ₂ a(η) - log Z(λ)."""
    family, random = prior.family, lambda1.unknowns | lambda2.unknowns
    # Integrating η out at each value of a random λ would take a quadrature for each group.
    if not isinstance(eta, Atom) or not prior.has_normalizer or (random and not prior.is_named):
        return None

    def normalizer(first: Array, second: Array) -> Array:
        return prior.log_normalizer(
            np.moveaxis(first, -2, -1) if core_of(family) else first[..., None], second
        )

    def check(data: Data, name: str) -> None:
        try:
            if not random:
                first, second = (data.probe(each)[..., 0] for each in (lambda1, lambda2))
                prior.law(as_vectors(family, first), second)
        except ImproperError as error:
            raise ImproperError(f"The prior of {name!r} is improper. {error}") from None

    base, a = (
        _number(family, eta.then(step)) for step in (_log_base(prior), log_partition(family))
    )
    kernel = base + _inner(family, lambda1, eta) - lambda2 * a
    arguments = (
        Argument("eta", eta, None, core_of(family)),
        Argument("lambda1", lambda1, ranges.FINITE, core_of(family)),
        Argument("lambda2", lambda2, ranges.FINITE),
    )
    density = kernel - call(normalizer, "the conjugate prior's normaliser", lambda1, lambda2)
    return Piece(density, checks=(check,), arguments=arguments)


@dataclass(frozen=True, kw_only=True)
class NaturalConjugate(Conjugate):
    """The coefficients are λ₁ and -λ₂, and 1 for log h₀ where there is a prior."""

    prior: Prior

    def law(self, coefficients: Sequence[Array]) -> tuple[Law | None, Array]:
        try:  # which spares a test of each member
            first, second = _lambdas(self.prior.family, *coefficients)
            if np.isfinite(first).all() and np.isfinite(second).all():
                return self.build(first, second), np.ones(second.shape, bool)
        except ImproperError:
            pass
        return super().law(coefficients)

    @property
    def shares_grids(self) -> bool:
        """Whether `log_normalizers_near` applies: a proper prior makes every fold proper."""
        return not self.prior.is_named and len(self.statistics) == 3

    def log_normalizers_near(self, base: Array, element: Array, changed: Array) -> Array:
        """The log normalisers at `changed`, each of which differs by one row from base[element].

        They reuse the quadrature nodes of those base laws.
        """
        k, out = self.prior.family.n_statistics, np.empty(len(changed))
        law = self.prior.law(base[:, :k], -base[:, k])
        gaps = changed - base[element]
        for each, count in np.unique(np.column_stack([element, -gaps[:, k].round(9)]), axis=0):
            own = (element == each) & (-gaps[:, k].round(9) == count)
            out[own] = law.integral((int(each),)).log_normalizers_after(gaps[own, :k], count)
        return out


def _lambdas(family: Family, linear: Array, partition: Array, *_: Array) -> tuple[Array, Array]:
    return as_vectors(family, linear), np.asarray(
        -partition[..., 0] if core_of(family) else -partition
    )


def natural_conjugate(support: Space, statistics: Collection[Chain]) -> Conjugate | None:
    """The generic conjugate law, under its own prior or a flat one."""
    keys = {chain[0].name: chain[0].parameter for chain in statistics if len(chain) == 1}
    prior, family = keys.get("log_base"), keys.get("log_partition")
    if isinstance(prior, Prior):
        chains = ((), (log_partition(prior.family),), (_log_base(prior),))
    elif support == Space.REAL and isinstance(family, Family):
        prior, chains = Prior(family), ((), (log_partition(family),))  # type: ignore[assignment]
    else:
        return None
    if not (set(statistics) <= set(chains) and prior.has_normalizer):
        return None

    def parameters(*coefficients: Array) -> tuple[Array, ...]:
        lambdas = _lambdas(prior.family, *coefficients)
        return prior.proper(*lambdas), *lambdas

    def build(lambda1: Array, lambda2: Array) -> Law:
        law = prior.law(lambda1, lambda2)
        return law if core_of(prior.family) else ScalarConjugateLaw(law)

    name = f"ConjugateLaw({prior.family})"
    return NaturalConjugate(name, build, chains, parameters, core_of(prior.family), prior=prior)
