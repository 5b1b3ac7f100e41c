"""Which parameters move when a mixture's components are renumbered, and whether that matters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice, product
from typing import Any

import numpy as np
from pymc.distributions.transforms import Ordered
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from conjugacy.graph.labels.fingerprints import Fingerprints, scramble, symbols
from conjugacy.graph.labels.mixtures import is_mixture
from conjugacy.graph.labels.structure import FiniteMixture, arguments_of
from conjugacy.graph.model import DATA, ModelGraph, unwrap
from conjugacy.model.factors import Space

MAX_CANDIDATES = 48
_COMPLEMENT, _SQUARE = -1, -2  # options for a variable, beside its axes


@dataclass(frozen=True)
class Symmetry:
    """How to renumber the components. The map has a Jacobian of 1 in the plain values.

    axes:        for each variable that has one, its axis of components.
    groups:      variables that stand for the same thing, one for each component.
    complements: probabilities p of two components [1 - p, p], which become 1 - p.
    obstacle:    why the posterior is not proved to be the same in every numbering; or "".
    ordered:     a variable whose `ordered` transform is the only obstacle.
    same_likelihood: whether the mixture's own density is the same in every numbering.
    squares:     transition matrices, whose last axis moves as well as the one in `axes`.
    but_for_sticks: whether stick-breaking weights are the only obstacle. They do not move.
    supports:    the support of each variable.
    """

    count: int
    axes: Mapping[str, int]
    groups: tuple[tuple[str, ...], ...] = ()
    complements: tuple[str, ...] = ()
    obstacle: str = ""
    ordered: str | None = None
    same_likelihood: bool = True
    squares: tuple[str, ...] = ()
    but_for_sticks: bool = False
    supports: Mapping[str, Space] = field(default_factory=dict)

    @property
    def exchangeable(self) -> bool:
        return not self.obstacle

    @property
    def names(self) -> list[str]:
        return [*self.axes, *(name for group in self.groups for name in group), *self.complements]

    def by_component(self, values: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
        """The parameters that move, each as (components, ..., points)."""
        yield from (np.moveaxis(values[n], axis, 0) for n, axis in self.axes.items() if n in values)
        yield from (np.stack([values[n] for n in g]) for g in self.groups if g[0] in values)
        yield from (np.stack([1 - values[n], values[n]]) for n in self.complements if n in values)

    def permute(self, values: Mapping[str, np.ndarray], order: np.ndarray) -> dict[str, np.ndarray]:
        """At each point, component k takes the place of what was `order[k]`; (count, points).

        Values have the points last. Labels, which are left alone, become argsort(order)[label].
        """
        moved = iter(
            np.take_along_axis(array, order.reshape(self.count, *[1] * (array.ndim - 2), -1), 0)
            for array in self.by_component(values)
        )
        result = dict(values)
        for name, axis in self.axes.items():
            if name in values:
                result[name] = np.moveaxis(next(moved), 0, axis)
        for name in self.squares:
            if name in values:
                index = order.reshape(*[1] * (values[name].ndim - 2), self.count, -1)
                result[name] = np.take_along_axis(result[name], index, -2)
        for group in self.groups:
            if group[0] in values:
                result.update(zip(group, next(moved), strict=True))
        result.update({name: next(moved)[1] for name in self.complements if name in values})
        return result


def transform_steps(graph: ModelGraph, name: str) -> list[Any]:
    transform = graph.transforms[name]
    return list(getattr(transform, "transform_list", [transform] if transform else []))


def descends(graph: ModelGraph, name: str) -> bool:
    """Whether an ordered variable is in descending order."""
    return not all(getattr(step, "ascending", True) for step in transform_steps(graph, name))


def _groups(
    mixture: FiniteMixture, values: Mapping[str, np.ndarray]
) -> tuple[tuple[str, ...], ...]:
    """The variables that one component alone uses, matched by where the graphs meet them."""
    graph = mixture.data.graph

    def met(roots: Sequence[Variable]) -> list[str]:
        return [graph.free_names[v] for v in ancestors(roots) if v in graph.free_names]

    @cache
    def prints(changed: str = "") -> Fingerprints:
        return Fingerprints(mixture.data, {n: scramble(v, n == changed) for n, v in values.items()})

    used = []
    for k in range(mixture.count):
        # A component that picks from a stack of variables has them all among its ancestors.
        rvs = [part.components[k] for part in mixture.parts]
        read = [n for n in met(rvs) if any(n in graph.dependencies(rv) for rv in rvs)]
        read = [n for n in read if not all(_same(prints().laws(v), prints(n).laws(v)) for v in rvs)]
        used.append(list(dict.fromkeys(each for n in read for each in met([graph.free[n]]))))
    own = [[n for n in names if sum(n in each for each in used) == 1] for names in used]
    if len(set(map(len, own))) > 1:
        return ()
    matched = zip(*own, strict=True)
    return tuple(g for g in matched if len({mixture.data.shape(name) for name in g}) == 1)


def _candidates(mixture: FiniteMixture, values: Mapping[str, np.ndarray]) -> Iterator[Symmetry]:
    """The likeliest first: those that depart least from each variable's first option."""
    data, count, groups = mixture.data, mixture.count, _groups(mixture, values)
    weighing = mixture.weighing
    steering = () if mixture.transitions is None else data.graph.unknowns(mixture.transitions)
    options: dict[str, list[int | None]] = {}
    supports = {name: mixture.links.variables[name].support for name in values}
    for name in values:
        if any(name in group for group in groups) or (mixture.sticks and name in weighing):
            continue
        shape, support = data.shape(name), supports[name]
        core = getattr(unwrap(data.graph.free[name]).owner.op, "ndim_supp", 0) or 0
        free = len(shape) - (core if core > 1 else 0)
        axes: list[int | None] = [axis for axis in range(free) if shape[axis] == count]
        if name in weighing:
            axes.reverse()
            axes += [_COMPLEMENT] if count == 2 and support == Space.UNIT else []
        if name in steering and shape[-2:] == (count, count):
            axes.insert(0, _SQUARE)
        if axes:
            options[name] = [*axes, None]
    choices = islice(product(*(range(len(each)) for each in options.values())), 20_000)
    for choice in sorted(choices, key=sum)[:MAX_CANDIDATES]:
        chosen = {name: options[name][i] for name, i in zip(options, choice, strict=True)}
        moved = {name: a for name, a in chosen.items() if a is not None and a >= 0}
        squares = tuple(name for name in chosen if chosen[name] == _SQUARE)
        moved |= {name: len(data.shape(name)) - 2 for name in squares}
        complements = tuple(name for name in chosen if chosen[name] == _COMPLEMENT)
        yield Symmetry(count, moved, groups, complements, squares=squares, supports=supports)


def _other_factors(mixture: FiniteMixture) -> list[str]:
    """All but the mixture's own, and predictions that draw a label of their own or use one."""
    graph, labelled = mixture.data.graph, {mixture.label}
    for name in mixture.forward:
        parents = graph.parents(name) - {DATA}
        discrete = mixture.links.variables[name].support == Space.DISCRETE
        if (
            parents & labelled
            or is_mixture(graph.free[name])
            or (discrete and parents <= mixture.weighing)
        ):
            labelled.add(name)
    names = [*graph.free, *graph.observed, *graph.potentials]
    return [name for name in names if name not in labelled and name not in mixture.names]


def find_symmetry(mixture: FiniteMixture) -> Symmetry:
    """Prove, or fail to, that the model's density is the same in every numbering.

    A swap and a cycle generate all numberings. Under each, every component and its weight must
    become another's, and the sum of all other factors must be the same expression. Where that
    fails, the result is still the nearest thing to a renumbering, which serves to propose swaps.
    """
    data, count, graph = mixture.data, mixture.count, mixture.data.graph
    factors = _other_factors(mixture)
    names = [name for name in factors if name in graph.free]
    values = {name: symbols(name, data.shape(name)) for name in names}
    orders = {(1, 0, *range(2, count)), (*range(1, count), 0)}

    chances = [v for v in (mixture.weights, mixture.transitions) if v is not None]
    chances = [] if mixture.sticks else chances

    def describe(
        prints: Fingerprints,
    ) -> tuple[list[np.ndarray], list[list[np.ndarray]], list[int]]:
        laws = [[prints.laws(rv) for rv in part.components] for part in mixture.parts]
        return [*map(prints, chances)], laws, [prints.log_density(name) for name in factors]

    weights, laws, totals = describe(Fingerprints(data, values))

    def faults(candidate: Symmetry) -> list[str]:
        found = []
        for order in orders:
            moved = candidate.permute(values, np.array(order)[:, None])
            new_weights, new_laws, new_totals = describe(Fingerprints(data, moved))
            for part, old, new in zip(mixture.parts, laws, new_laws, strict=True):
                if not all(_same(new[k], old[order[k]]) for k in range(count)):
                    found.append(f"the components of {part.name!r} differ in more than parameters")
            expected = [each[..., order, :] for each in weights]
            expected[1:] = [each[..., order, :, :] for each in expected[1:]]
            if not all(map(_same, new_weights, expected)):
                found.append("the weights tell the components apart")
            if (sum(new_totals) - sum(totals)) % 2**64:
                pairs = zip(factors, totals, new_totals, strict=True)
                changed = [name for name, old, new in pairs if old != new]
                # The priors of listed variables trade places, which is no fault.
                name = next((n for n in changed if totals[factors.index(n)] not in new_totals), "")
                role = "the prior of " if (name or changed[0]) in graph.free else ""
                found.append(f"{role}{name or changed[0]!r} tells the components apart")
        return found

    tried: list[tuple[int, list[str], Symmetry]] = []
    for candidate in _candidates(mixture, values):
        if not (found := faults(candidate)):
            return _with_sticks(mixture, _with_transforms(mixture, candidate))
        own = sum(fault.startswith(("the components", "the weights")) for fault in found)
        tried.append((own, found, candidate))
    own, found, nearest = min(tried, key=lambda each: each[0])
    return _with_sticks(mixture, replace(nearest, obstacle=found[0], same_likelihood=not own))


def _with_sticks(mixture: FiniteMixture, symmetry: Symmetry) -> Symmetry:
    if mixture.sticks is None:
        return symmetry
    obstacle, alone = "stick-breaking weights favour the first components", symmetry.exchangeable
    return replace(
        symmetry, obstacle=obstacle, ordered=None, same_likelihood=False, but_for_sticks=alone
    )


def has_separate_elements(mixture: FiniteMixture, name: str) -> bool:
    """Whether a variable's elements are independent given its parents, and no transform cuts it."""
    rv = unwrap(mixture.data.graph.free[name])
    scalar = arguments_of(rv) is not None and not rv.owner.op.ndim_supp
    return scalar and not mixture.links.variables[name].restriction


def is_by_component(mixture: FiniteMixture, name: str, axis: int) -> bool:
    """Whether a variable's elements are independent a priori, and each component reads its own.

    For every pair of components, one bit of their numbers differs. So it is enough to change the
    elements that have a bit set, or clear, and to see that the other components stay the same.
    """
    data, count = mixture.data, mixture.count
    if not has_separate_elements(mixture, name):
        return False
    values = {each: symbols(each, data.shape(each)) for each in mixture.emitting | {name}}
    before, numbers = Fingerprints(data, values), np.arange(count)
    bits = [numbers >> bit & 1 == side for bit in range(count.bit_length()) for side in (0, 1)]
    for changed in (mask for mask in bits if 0 < mask.sum() < count):
        mask = changed.reshape(-1, *[1] * (values[name].ndim - axis - 1))
        after = Fingerprints(data, values | {name: values[name] + np.uint64(2) * mask})
        nodes = [part.components[k] for part in mixture.parts for k in numbers[~changed]]
        if not all(_same(before.laws(node), after.laws(node)) for node in nodes):
            return False
    return True


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return bool((first == second).all())
    except ValueError:
        return False


def _with_transforms(mixture: FiniteMixture, symmetry: Symmetry) -> Symmetry:
    graph = mixture.data.graph
    restricted = [name for name in symmetry.names if mixture.links.variables[name].restriction]
    if not restricted:
        return symmetry
    name, steps = restricted[0], transform_steps(graph, restricted[0])
    *before, last = steps
    sorts = type(last) is Ordered and not last.positive and len(restricted) == 1
    sorts = sorts and mixture.data.shape(name) == (mixture.count,) and name in symmetry.axes
    sorts = sorts and [getattr(step, "name", "") for step in before] in ([], ["log"], ["logodds"])
    sorts = sorts and (mixture.links.variables[name].support == Space.REAL) == (not before)
    obstacle = f"the transform of {name!r} tells the components apart"
    return replace(symmetry, obstacle=obstacle, ordered=name if sorts else None)
