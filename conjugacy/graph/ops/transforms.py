"""Maps from the whole space to a family's natural domain, and to its support."""

from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform

from conjugacy.families import Box, Family, Interval, VonMises
from conjugacy.families.arrays import pack_precision
from conjugacy.families.priors.domain import cone_side, natural_bounds, some_natural
from conjugacy.families.support import PositiveDefinite
from conjugacy.model.natural import core_of


class NaturalTransform(Transform):
    """The log of each bounded entry's distance from its bound; a matrix's Cholesky coordinates."""

    name = "natural"

    def __init__(self, family: Family) -> None:
        self.ndim_supp, side = core_of(family), cone_side(family)
        self.free = free = family.n_statistics - side * (side + 1) // 2
        self.bounds, self.signs = (a[:free] for a in natural_bounds(family, some_natural(family)))
        self.cone = transforms.CholeskyCovTransform(side) if side else None
        self.packing = pack_precision(np.ones((side, side)))
        self.triangle = np.tril_indices(side)
        self.places = np.zeros((side, side), int)
        self.places[self.triangle] = self.places.T[self.triangle] = np.arange(len(self.packing))

    def _split(self, value: Any) -> tuple[Any, Any]:
        vector = value if self.ndim_supp else pt.expand_dims(value, -1)
        return vector[..., : self.free], vector[..., self.free :]

    def _join(self, *parts: Any) -> Any:
        return pt.concatenate(parts, axis=-1) if self.ndim_supp else parts[0][..., 0]

    def forward(self, value: Any, *inputs: Any) -> Any:
        head, tail = self._split(value)
        head = pt.switch(self.signs != 0, pt.log(self.signs * (head - self.bounds)), head)
        if self.cone is None:
            return self._join(head)
        return self._join(head, self.cone.forward((tail / self.packing)[..., self.places]))

    def backward(self, value: Any, *inputs: Any) -> Any:
        head, tail = self._split(value)
        distance = pt.exp(head * abs(self.signs))
        head = pt.switch(self.signs != 0, self.bounds + self.signs * distance, head)
        if self.cone is None:
            return self._join(head)
        return self._join(head, self.cone.backward(tail)[..., *self.triangle] * self.packing)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        head, tail = self._split(value)
        volume = (head * abs(self.signs)).sum(-1)
        if self.cone is None:
            return volume
        return volume + self.cone.log_jac_det(tail) + np.log(abs(self.packing)).sum()


@lru_cache(64)
def natural_transform(family: Family) -> Transform | None:
    transform = NaturalTransform(family)
    return transform if transform.cone or transform.signs.any() else None


def support_transform(family: Family) -> Transform | None:
    """For a free variable of the family."""
    support = family.support
    if support.discrete:
        return None
    if getattr(family, "kind", None) is VonMises:
        return transforms.circular
    if isinstance(support, PositiveDefinite):
        return transforms.CholeskyCovTransform(family.event_shape[-1])
    if getattr(support, "total", None):
        return transforms.simplex
    if not isinstance(support, Interval | Box):
        return None
    sides = support.sides if isinstance(support, Box) else [support]
    ends = np.array([[side.lower, side.upper] for side in sides], float).T
    lower, upper = (e.reshape(family.event_shape) if np.isfinite(e).any() else None for e in ends)
    if lower is None and upper is None:
        return None
    return transforms.Interval(bounds_fn=lambda *_: (lower, upper))
