"""Batches whose members are picked from other batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conjugacy.families.arrays import Array, Shape, abridged, as_floats
from conjugacy.families.law import Delegating, Elements, Law
from conjugacy.families.laws.derived import Composite, take
from conjugacy.numerics.grouping import distinct_rows


class Gathered(Delegating):
    """The members of `base` at the flat positions `index`, each worked out once."""

    def __init__(self, base: Law, index: Array) -> None:
        self.base, self.index = base, np.asarray(index)
        self.batch_shape, self.event_shape = self.index.shape, base.event_shape

    def __repr__(self) -> str:
        return f"Gathered({self.base}, index={abridged(self.index)})"

    def _member(self, position: Any) -> Law:
        return take(self.base, position) if self.base.batch_shape else self.base

    def __getitem__(self, index: Any) -> Any:
        chosen = self.index[index]
        return Gathered(self.base, chosen) if np.ndim(chosen) else self._member(chosen)

    def _gather(self, values: Array) -> Array:
        return np.reshape(values, (-1, *self.event_shape))[self.index]

    def mean(self) -> Array:
        return self._gather(self.base.mean())

    def var(self) -> Array:
        return self._gather(self.base.var())

    def _shortest(self, prob: float) -> Array:
        return [self._gather(end) for end in self.base._shortest(prob)]

    def _apply(self, method: str, x: Array) -> Array:
        full = np.broadcast_shapes(x.shape, self.shape)
        batch = full[: len(full) - len(self.event_shape)]
        x, index = np.broadcast_to(x, full), np.broadcast_to(self.index, batch)
        out = np.empty(batch if method == "logpdf" else full)
        for position in np.unique(self.index):
            own = index == position
            codes, member = distinct_rows(values := x[own])
            out[own] = getattr(self._member(position), method)(values[member])[codes]
        return out[()]

    def logpdf(self, x: ArrayLike) -> Array:
        return self._apply("logpdf", self._as_value(x))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        index = np.broadcast_to(self.index, shape).ravel()
        counts = zip(*np.unique(index, return_counts=True), strict=True)
        draws = [self._member(position).sample(int(count), rng) for position, count in counts]
        places = np.argsort(np.argsort(index, kind="stable"))
        return np.concatenate(draws or [[]])[places].reshape(shape + self.event_shape)


def elements(law: Law, index: Array) -> Law:
    """The laws of a variable's elements at flat positions: named ones, where they have names."""
    if law.event_shape:
        return law._elements(index)
    named = law.domains or isinstance(law, Composite | Patchwork)
    return take(law, index) if named else Elements(law, index)


class Patchwork(Delegating):
    """Elements of different kinds. `order` places the parts' members, end to end, in the batch."""

    def __init__(self, parts: Sequence[Law], order: Array) -> None:
        self.parts, self.order, self.batch_shape = parts, order, np.shape(order)
        self._starts = np.cumsum([0, *(part.batch_shape[0] for part in parts)])

    def __repr__(self) -> str:
        return f"Patchwork({', '.join(map(repr, self.parts))})"

    def __getitem__(self, index: Any) -> Any:
        return patchwork(self.parts, self.order[index])

    def _apply(self, method: str, *argument: ArrayLike) -> Array:
        order, *values = np.broadcast_arrays(self.order, *(as_floats(a, "x") for a in argument))
        out = np.empty(order.shape)
        for part, start, stop in zip(self.parts, self._starts, self._starts[1:], strict=False):
            if (own := (order >= start) & (order < stop)).any():
                out[own] = getattr(part[order[own] - start], method)(*(v[own] for v in values))
        return out

    def mean(self) -> Array:
        return self._apply("mean")

    def var(self) -> Array:
        return self._apply("var")

    def _shortest(self, prob: float) -> Array:
        return np.concatenate([part._shortest(prob) for part in self.parts], axis=1)[:, self.order]

    def logpdf(self, x: ArrayLike) -> Array:
        return self._apply("logpdf", x)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        size = shape[: len(shape) - len(self.batch_shape)]
        rows = np.broadcast_to(self.order, shape)
        out = np.empty(shape)
        for part, start, stop in zip(self.parts, self._starts, self._starts[1:], strict=False):
            if (own := (self.order >= start) & (self.order < stop)).any():
                draws = part[self.order[own] - start].sample(size, rng)
                out[(rows >= start) & (rows < stop)] = draws.ravel()
        return out


def patchwork(parts: Sequence[Law], order: Array) -> Law:
    """The members of flat batches, end to end, at `order`: one named law wherever that can be."""
    starts = np.cumsum([0, *(part.batch_shape[0] for part in parts)])
    used = np.unique(np.searchsorted(starts, order, side="right") - 1)
    if len(used) <= 1:
        only = int(used.max(initial=0))
        return parts[only][order - starts[only]]
    first = parts[0]
    if first.domains and all(type(part) is type(first) for part in parts):
        joined = {k: np.concatenate([p.parameters[k] for p in parts]) for k in first.parameters}
        return type(first)(**joined)[order]
    return Patchwork(parts, order)
