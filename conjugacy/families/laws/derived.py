"""Scalar laws that are made from others: moved, scaled, exponentiated or censored."""

from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjugacy.families.arrays import Array, Shape, abridged, as_floats, choose, quiet
from conjugacy.families.law import Law
from conjugacy.families.support import REAL, UNIT


def positions(shape: Shape) -> Array:
    """Number the elements of an array of this shape, in row-major order."""
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def take(law: Law, flat: Array) -> Any:
    """Pick the members of a batch at the positions `flat`, which give the result its shape."""
    if law.batch_shape:
        return law[np.unravel_index(flat, law.batch_shape)]
    return law.repeated(np.shape(flat)) if isinstance(law, Composite) else _repeated(law, flat)


def _repeated(law: Law, flat: Array) -> Law:
    shape, values = np.shape(flat), law.parameters
    return type(law)(**{k: np.broadcast_to(v, shape + np.shape(v)) for k, v in values.items()})


class Composite(Law):
    """A law whose parameters, given in order, are arrays or laws of its batch shape."""

    names: tuple[str, ...]

    def _keep(self, *values: Any) -> None:
        shapes = [v.batch_shape if isinstance(v, Law) else np.shape(v) for v in values]
        self.batch_shape = shape = np.broadcast_shapes(*shapes)
        for name, value, own in zip(self.names, values, shapes, strict=True):
            if not isinstance(value, Law):
                value = np.broadcast_to(value, shape)[()]
            elif own != shape:
                value = take(value, np.broadcast_to(positions(own), shape))
            setattr(self, name, value)

    def _rebuilt(self, *values: Any) -> Self:
        return type(self)(*values)

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.names}

    def repeated(self, shape: Shape) -> Self:
        """A single law, as a batch."""
        values = self.parameters.values()
        return self._rebuilt(*(v if isinstance(v, Law) else np.full(shape, v) for v in values))

    def __getitem__(self, index: Any) -> Self:
        return self._rebuilt(*(value[index] for value in self.parameters.values()))

    def __repr__(self) -> str:
        listed = (
            repr(value) if isinstance(value, Law) else f"{name}={abridged(value)}"
            for name, value in self.parameters.items()
        )
        return f"{getattr(self, 'name', type(self).__name__)}({', '.join(listed)})"


class Point(Law):
    """A value that is known."""

    domains = MappingProxyType({"value": REAL})
    value: Array

    def __init__(self, value: ArrayLike) -> None:
        self._bind(value)

    def mean(self) -> Array:
        return self.value

    def var(self) -> Array:
        return np.zeros(self.shape)[()]

    def logpdf(self, x: ArrayLike) -> Array:
        return choose(self._as_value(x) == self.value, 0.0, -np.inf)

    def cdf(self, x: ArrayLike) -> Array:
        return np.heaviside(as_floats(x, "x") - self.value, 1)

    def ppf(self, q: ArrayLike) -> Array:
        return choose(UNIT.contains(as_floats(q, "q")), self.value, np.nan)


class FromScipy(Composite):
    """A law that `scipy.stats` states. `freeze` takes the parameters by their names here."""

    def __init__(self, name: str, freeze: Any, **parameters: ArrayLike) -> None:
        self.name, self.freeze, self.names = name, freeze, tuple(parameters)
        self._keep(*parameters.values())
        self.frozen = freeze(**self.parameters)

    def _rebuilt(self, *values: Any) -> Self:
        return type(self)(self.name, self.freeze, **dict(zip(self.names, values, strict=True)))

    def mean(self) -> Array:
        return self.frozen.mean()

    def var(self) -> Array:
        return self.frozen.var()

    def logpdf(self, x: ArrayLike) -> Array:
        return (getattr(self.frozen, "logpmf", None) or self.frozen.logpdf)(x)

    def cdf(self, x: ArrayLike) -> Array:
        return self.frozen.cdf(x)

    def logsf(self, x: ArrayLike) -> Array:
        """log P(element > x)."""
        return self.frozen.logsf(x)

    def ppf(self, q: ArrayLike) -> Array:
        return np.maximum(self.frozen.ppf(q), self.frozen.support()[0])

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.frozen.rvs(size=shape, random_state=rng)

    def _scipy(self, stats: Any) -> Any:
        return self.frozen


class Shifted(Composite):
    """base + shift."""

    names = ("base", "shift")
    base: Law
    shift: Array

    def __init__(self, base: Law, shift: ArrayLike) -> None:
        self._keep(base, shift)

    def mean(self) -> Array:
        return self.base.mean() + self.shift

    def var(self) -> Array:
        return self.base.var()

    def logpdf(self, x: ArrayLike) -> Array:
        return self.base.logpdf(as_floats(x, "x") - self.shift)

    def cdf(self, x: ArrayLike) -> Array:
        return self.base.cdf(as_floats(x, "x") - self.shift)

    def ppf(self, q: ArrayLike) -> Array:
        return self.base.ppf(q) + self.shift

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.base._draw(shape, rng) + self.shift

    def _scipy(self, stats: Any) -> Any:
        frozen = self.base._scipy(stats)
        if len(frozen.args) > frozen.dist.numargs or "loc" in frozen.kwds:
            return super()._scipy(stats)
        return frozen.dist(*frozen.args, loc=self.shift, **frozen.kwds)


class Scaled(Composite):
    """factor × base, for a continuous base and a factor that is not 0."""

    names = ("base", "factor")
    base: Law
    factor: Array

    def __init__(self, base: Law, factor: ArrayLike) -> None:
        self._keep(base, factor)

    def mean(self) -> Array:
        return self.factor * self.base.mean()

    def var(self) -> Array:
        return self.factor**2 * self.base.var()

    def logpdf(self, x: ArrayLike) -> Array:
        return self.base.logpdf(as_floats(x, "x") / self.factor) - np.log(np.abs(self.factor))

    def cdf(self, x: ArrayLike) -> Array:
        below = self.base.cdf(as_floats(x, "x") / self.factor)
        return choose(self.factor > 0, below, 1 - below)

    def ppf(self, q: ArrayLike) -> Array:
        q = as_floats(q, "q")
        return self.factor * self.base.ppf(np.where(self.factor > 0, q, 1 - q))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.factor * self.base._draw(shape, rng)


class Exponentiated(Composite):
    """factor × exp(base), for a base with a power-law right tail: it has no finite moments."""

    names = ("base", "factor")
    base: Law
    factor: Array

    def __init__(self, base: Law, factor: ArrayLike = 1.0) -> None:
        self._keep(base, factor)

    def mean(self) -> Array:
        return np.full(self.shape, np.inf)[()]

    def var(self) -> Array:
        return self.mean()

    @quiet
    def logpdf(self, x: ArrayLike) -> Array:
        x = as_floats(x, "x")
        return choose(x <= 0, -np.inf, self.base.logpdf(np.log(x / self.factor)) - np.log(x))

    @quiet
    def cdf(self, x: ArrayLike) -> Array:
        return self.base.cdf(np.log(np.maximum(as_floats(x, "x"), 0) / self.factor))

    @quiet
    def ppf(self, q: ArrayLike) -> Array:
        return self.factor * np.exp(self.base.ppf(q))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.factor * np.exp(self.base._draw(shape, rng))


class Censored(Composite):
    """min(base, upper), for a positive base with `logsf`. At `upper`, `logpdf` is a log mass."""

    names = ("base", "upper")
    base: Any
    upper: Array

    def __init__(self, base: Law, upper: ArrayLike) -> None:
        self._keep(base, upper)

    @quiet
    def _moments(self) -> tuple[Array, Array]:
        """Integrals of the tails on each side of the median, by the tanh-sinh rule."""
        centre, bounded = self.median(), np.isfinite(self.upper)
        span = np.where(bounded, np.log(self.upper / centre), 0)
        first = second = np.zeros(self.shape)
        for t in np.linspace(-3.25, 3.25, 209):
            node = special.expit(np.pi * np.sinh(t))
            weight = np.pi * np.cosh(t) * node * (1 - node) / 32
            low, high = centre * node, centre * np.exp(span * node)
            below = weight * centre * np.expm1(self.base.logsf(low))
            above = weight * span * high * np.exp(self.base.logsf(high))
            first = first + below + above
            second = second + 2 * (below * (low - centre) + above * (high - centre))
        return (
            choose(bounded, centre + first, self.base.mean()),
            choose(bounded, second - first**2, self.base.var()),
        )

    def mean(self) -> Array:
        return self._moments()[0]

    def var(self) -> Array:
        return self._moments()[1]

    def logpdf(self, x: ArrayLike) -> Array:
        x = as_floats(x, "x")
        within = np.where(x == self.upper, self.base.logsf(x), self.base.logpdf(x))
        return choose(x > self.upper, -np.inf, within)

    def cdf(self, x: ArrayLike) -> Array:
        return choose(as_floats(x, "x") >= self.upper, 1.0, self.base.cdf(x))

    def ppf(self, q: ArrayLike) -> Array:
        return np.minimum(self.base.ppf(q), self.upper)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.minimum(self.base._draw(shape, rng), self.upper)
