"""The values that discrete free variables can take, where those are finitely many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.distributions.discrete import DiscreteUniformRV
from pytensor.tensor.random import basic

from conjugacy.algebra.expressions import Points
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import DATA, unwrap
from conjugacy.graph.remainder import log_density_graphs, total_at_points

type Bounds = tuple[np.ndarray, np.ndarray]

MAX_LISTED = 2e7  # integers in a table of settings, before the impossible ones are dropped
BATCH = 1 << 15  # settings whose prior is evaluated at once


@dataclass(frozen=True)
class Lattice:
    """Discrete variables, flattened end to end. A setting of them all is a row of integers."""

    bounds: Mapping[str, Bounds]

    @property
    def low(self) -> np.ndarray:
        """Each coordinate's least value."""
        return np.concatenate([np.empty(0, int), *(low.ravel() for low, _ in self.bounds.values())])

    @property
    def high(self) -> np.ndarray:
        """Each coordinate's greatest value."""
        return np.concatenate([np.empty(0, int), *(top.ravel() for _, top in self.bounds.values())])

    def unpack(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Settings (n, coordinates) to each variable's values, with the settings last."""
        values, start, columns = {}, 0, np.ascontiguousarray(rows.T)
        for name, (low, _) in self.bounds.items():
            own = columns[start : (start := start + low.size)]
            values[name] = own.reshape(*low.shape, len(rows))
        return values

    def extend(self, rows: np.ndarray) -> np.ndarray | None:
        """Every way to complete settings of the first coordinates. None if there are too many."""
        low, high = self.low[rows.shape[1] :], self.high[rows.shape[1] :]
        log_count = np.log(max(len(rows), 1)) + np.log(high - low + 1.0).sum()
        if log_count > np.log(MAX_LISTED / max(len(self.low), 1)):
            return None
        for least, greatest in zip(low, high, strict=True):
            values = np.arange(least, greatest + 1)
            rows = np.column_stack([rows.repeat(len(values), 0), np.tile(values, len(rows))])
        return rows


@dataclass(frozen=True)
class Settings(Sequence[Mapping[str, np.ndarray]]):
    """Some `rows` of a lattice, each as a dictionary of the variables' values."""

    lattice: Lattice
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: Any) -> Any:
        values = self.lattice.unpack(self.rows[position][None])
        return {name: value[..., 0] for name, value in values.items()}


NO_SETTING = Settings(Lattice({}), np.empty((1, 0), np.int64))


def possible_settings(data: Binding, lattice: Lattice) -> Settings | None:
    """The settings that the variables' own priors and Potentials allow. None if too many to list.

    They are listed a variable at a time, so those that an early one rules out are never extended.
    """
    graph, rows = data.graph, NO_SETTING.rows
    reads = {name: graph.parents(name) | {name} for name in lattice.bounds}
    reads |= {name: graph.dependencies(term) for name, term in graph.potentials.items()}
    bounds: dict[str, Bounds] = {}
    for name, own in lattice.bounds.items():
        bounds[name] = own
        if (extended := Lattice(bounds).extend(rows)) is None:
            return None
        # A prior that reads nothing but its own variable hardly ever rules a value out.
        ready = [
            factor
            for factor, read in reads.items()
            if name in read and read - {DATA} <= bounds.keys()
            if factor != name or read - {DATA, name}
        ]
        rows = _allowed(data, Lattice(bounds), extended, ready) if ready else extended
    return Settings(lattice, rows)


def _allowed(data: Binding, lattice: Lattice, rows: np.ndarray, factors: list[str]) -> np.ndarray:
    terms, kept = log_density_graphs(data.graph, factors), np.ones(len(rows), bool)
    for start in range(0, len(rows), BATCH):
        points = Points(data, lattice.unpack(rows[start : start + BATCH]))
        for term in terms:
            kept[start : start + BATCH] &= total_at_points(data.evaluate(term, points)) > -np.inf
    return rows[kept]


def discrete_bounds(
    data: Binding, name: str, earlier: Mapping[str, Bounds] | None = None
) -> Bounds | None:
    """Each element's least and greatest value under any setting of the `earlier` variables.

    None if those do not fix finite ones.
    """
    graph, rv = data.graph, unwrap(data.graph.free[name])
    op, shape = rv.owner.op, data.shape(name)
    ends: list[int | np.ndarray]
    if type(op) is basic.BernoulliRV:
        ends = [0, 1]
    elif type(op) is basic.CategoricalRV:
        ends = [0, data.evaluate(op.dist_params(rv.owner)[0], data.probe).shape[-2] - 1]
    elif type(op) in (DiscreteUniformRV, basic.BinomialRV, basic.BetaBinomialRV):
        limits = op.dist_params(rv.owner)[: 2 if type(op) is DiscreteUniformRV else 1]
        parents = {parent for limit in limits for parent in graph.unknowns(limit)}
        earlier = earlier or {}
        if not parents <= earlier.keys():
            return None
        lattice = Lattice({parent: earlier[parent] for parent in parents})
        if (rows := lattice.extend(NO_SETTING.rows)) is None:
            return None
        values = [data.evaluate(limit, Points(data, lattice.unpack(rows))) for limit in limits]
        if not all(np.isfinite(value).all() for value in values):
            return None
        ends = [values[0].min(-1) if len(limits) == 2 else 0, values[-1].max(-1)]
    else:
        return None
    low, high = (np.broadcast_to(end, shape).astype(np.int64) for end in ends)
    return low, high
