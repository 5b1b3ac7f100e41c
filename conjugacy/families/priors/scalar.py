"""The conjugate prior of a family with one statistic, as the law of a number."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.families.arrays import Array, Shape, abridged, as_floats
from conjugacy.families.law import Delegating
from conjugacy.families.priors.prior import ConjugateLaw

_SHARED = ("family", "lambda2", "ordinary", "error", "predictive", "log_normalizer", "expect")


def _column(values: ArrayLike) -> Array:
    return as_floats(values, "x")[..., None]


class ScalarConjugateLaw(Delegating):
    """A `ConjugateLaw` of one statistic, without its event axis of length 1.

    The attribute `vector` is the law with that axis. Its `family`, `lambda2`, `ordinary`, `error`,
    `predictive`, `log_normalizer` and `expect` can be read here too.
    """

    def __init__(self, vector: ConjugateLaw) -> None:
        self.vector, self.batch_shape = vector, vector.batch_shape
        self.lambda1 = vector.lambda1[..., 0][()]

    def __getattr__(self, name: str) -> Any:
        if name not in _SHARED:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.vector, name)

    def __repr__(self) -> str:
        first, second = map(abridged, self.parameters.values())
        return f"ConjugateLaw({self.family}, lambda1={first}, lambda2={second})"

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.vector[index])

    @property
    def parameters(self) -> dict[str, Array]:
        return {"lambda1": self.lambda1, "lambda2": self.lambda2}

    def mean(self) -> Array:
        return self.vector.mean()[..., 0][()]

    def var(self) -> Array:
        return self.vector.var()[..., 0][()]

    def logpdf(self, x: ArrayLike) -> Array:
        return self.vector.logpdf(_column(x))

    def _apply(self, method: str, argument: Array) -> Array:
        return self.vector._apply(method, argument[..., None])[..., 0][()]

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.vector._draw(shape, rng)[..., 0]
