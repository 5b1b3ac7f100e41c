"""Read a sampler's draws, and find those that the model rules out."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from conjugacy.algebra.expressions import Points
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import discrete_bounds
from conjugacy.graph.variables import describe_variable
from conjugacy.model.factors import Space
from conjugacy.numerics import matrices
from conjugacy.routes.pointwise import aligned
from conjugacy.routes.trees import Labels

MIN_LENGTH = 4  # of a chain that can be judged
SLACK = 1e-5  # in a constraint such as a sum; enough for single precision


def rows(values: np.ndarray) -> np.ndarray:
    """Reshape (..., points) to (elements, points)."""
    return values.reshape(np.prod(values.shape[:-1], dtype=int), values.shape[-1])


@dataclass(frozen=True)
class Draws:
    """The free variables' values at 64 bits, with the chains end to end as the last axis."""

    values: dict[str, np.ndarray]
    labels: dict[str, list[str]]
    chains: int
    length: int
    single: frozenset[str] = field(default_factory=frozenset)  # stored in single precision

    @property
    def count(self) -> int:
        return self.chains * self.length

    def keeping(self, values: Mapping[str, np.ndarray]) -> "Draws":
        return replace(self, values=dict(values))

    def at(self, index: Any) -> dict[str, np.ndarray]:
        return {name: value[..., index] for name, value in self.values.items()}

    def as_stored(self, name: str, index: Any = slice(None)) -> np.ndarray:
        """A variable's values at the sampler's own precision, with the points first."""
        values = np.moveaxis(self.values[name][..., index], -1, 0)
        return np.ascontiguousarray(values, np.float32 if name in self.single else float)

    def spaced(self, most: float) -> np.ndarray:
        """The positions of about so many points at most, evenly spaced in each chain."""
        length = int(min(max(most // self.chains, MIN_LENGTH), self.length))
        within = np.arange(length) * self.length // length
        return (np.arange(self.chains)[:, None] * self.length + within).ravel()

    def thinned(self, most: float) -> "Draws":
        """The draws at the `spaced` positions."""
        index = self.spaced(most)
        return replace(self, values=self.at(index), length=len(index) // self.chains)

    def place(self, point: int) -> str:
        return f"chain {point // self.length}, draw {point % self.length}"


def group_of(idata: Any, name: str) -> xr.Dataset | None:
    if isinstance(idata, xr.DataTree) and name in idata.children:
        return idata[name].to_dataset()
    return None


def posterior_of(idata: Any) -> xr.Dataset:
    """The posterior group, which may also be given alone."""
    found = group_of(idata, "posterior")
    if found is None and isinstance(idata, xr.DataTree | xr.Dataset) and idata.data_vars:
        found = idata.to_dataset() if isinstance(idata, xr.DataTree) else idata
    if found is None:
        raise InvalidInputError(
            "check needs a DataTree with a posterior group, such as pm.sample returns, but this "
            f"{type(idata).__name__} has none. arviz.from_dict makes one from arrays."
        )
    if not (found.sizes.get("chain") and found.sizes.get("draw")):
        raise InvalidInputError(
            f"The posterior needs chain and draw dimensions, not empty; it has {dict(found.sizes)}."
        )
    return found


def stored_values(
    idata: Any, data: Binding, names: Iterable[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each of these variables that is among the draws, as an array (..., chains, draws)."""
    posterior, labels = posterior_of(idata), Labels.of(data, with_rows=False)
    for name in [name for name in names if name in posterior.data_vars]:
        array = aligned(posterior[name], name, labels).values
        if array.dtype.kind not in "biuf":
            raise InvalidInputError(f"The draws of {name!r} are {array.dtype}, not numbers.")
        yield name, array


def read_draws(idata: Any, data: Binding) -> Draws:
    """Read the free variables' draws, and refuse those of another shape than the model's."""
    posterior, labels = posterior_of(idata), Labels.of(data, with_rows=False)
    chains, length = posterior.sizes["chain"], posterior.sizes["draw"]
    values, single = {}, set()
    for name, array in stored_values(idata, data, data.graph.free):
        shape = data.shape(name)
        if array.shape[:-2] != shape:
            raise InvalidInputError(
                f"A draw of {name!r} has shape {array.shape[:-2]}, but in the model it has shape "
                f"{shape}. Are these draws of another model, or of other data?"
            )
        if array.dtype == np.float32:
            single.add(name)
        values[name] = np.ascontiguousarray(array, float).reshape(*shape, chains * length)
    names = {
        name: labels.elements(name, x.shape[:-1]) if x.size else [] for name, x in values.items()
    }
    return Draws(values, names, chains, length, frozenset(single))


def _outside(data: Binding, name: str, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Whether each element of each draw breaks a constraint. A value may round to its bound."""
    graph, x = data.graph, values[name]
    variable = describe_variable(graph, name)
    if variable.support == Space.DISCRETE:
        low, high = discrete_bounds(data, name) or (np.array(-np.inf), np.array(np.inf))
        return (x != np.round(x)) | (x < low[..., None]) | (x > high[..., None])
    bad = np.zeros(x.shape, bool)
    if variable.support in (Space.POSITIVE, Space.UNIT, Space.SIMPLEX):
        bad |= (x < 0) | ((x > 1) & (variable.support == Space.UNIT))
    if variable.support == Space.SIMPLEX:
        bad |= np.abs(x.sum(-2, keepdims=True) - 1) > SLACK
        if (x == 0).any():  # which has no unconstrained value
            return bad
    if variable.support == Space.MATRIX:
        stacked = np.moveaxis(x, -1, 0)
        bad |= np.moveaxis(np.isnan(matrices.cholesky(stacked)), 0, -1)
    transform, rv = graph.transforms[name], graph.model.named_vars[name]
    if transform is not None and graph.parents(name) & {*graph.free} <= {*values}:
        # Only values in the support survive the way through their transform and back.
        there = transform.forward(rv, *rv.owner.inputs)
        both = graph.lower_new([there, transform.backward(there, *rv.owner.inputs)])
        free, back = (data.evaluate(each, Points(data, values)) for each in both)
        changed = ~(np.abs(back - x) <= SLACK * np.maximum(np.abs(rows(x)).max(0), 1e-8))
        bad |= changed & ~np.isinf(rows(free)).any(0)
    return bad


def sift(draws: Draws, data: Binding) -> tuple[Draws, dict[str, str]]:
    """The variables whose draws are all possible, and for each of the others its first fault."""
    kept: dict[str, np.ndarray] = {}
    faults = {}
    for name, values in draws.values.items():
        bad, what = ~np.isfinite(values), "not finite"
        if not bad.any() and values.size:
            with np.errstate(all="ignore"):
                bad, what = _outside(data, name, {**kept, name: values}), "outside its support"
        if bad.any():
            point, element = np.argwhere(rows(bad).T)[0]
            faults[name] = (
                f"{rows(bad).any(0).sum():,} of its draws are {what}; the first is "
                f"{draws.labels[name][element]} = {rows(values)[element, point]:.6g} at "
                f"{draws.place(point)}"
            )
        else:
            whole = describe_variable(data.graph, name).support == Space.DISCRETE
            kept[name] = values.astype(np.int64) if whole else values
    return draws.keeping(kept), faults
