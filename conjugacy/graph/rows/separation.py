"""Prove that each row reads its own group alone, so that groups may be added or reordered."""

from collections import defaultdict
from collections.abc import Mapping

from pytensor.graph.basic import Variable

from conjugacy.graph.model import ModelGraph, unwrap
from conjugacy.graph.rows.axes import carried_axes, is_repeated
from conjugacy.graph.rows.groups import column_of, group_uses
from conjugacy.graph.rows.proof import leaves_under, parameters

type Picks = frozenset[tuple[int, str]]  # axes from which a row takes one group, with their dims


def separate_groups(
    graph: ModelGraph, likelihood: str, columns: Mapping[Variable, str]
) -> tuple[set[str], dict[str, dict[int, str]]]:
    """Find the dims whose groups a likelihood tells apart only by indexing unknowns with a column.

    `effect[shop] - effect.mean()`, `known[shop]` and `slope * shop` all tie the groups together.

    Parameters
    ----------
    graph
        The model.
    likelihood
        The name of an observed variable.
    columns
        The dim of each leaf that holds groups.

    Returns
    -------
    set of str
        The dims that are proved separate.
    dict
        For each unknown, the dim of each axis that a column picks from.
    """
    indexed: dict[Variable, list[tuple[Variable, int]]] = defaultdict(list)
    for index, array, axis in group_uses(graph):
        if column_of(graph, index) in columns:
            indexed[index].append((array, axis))

    def picks_from(array: Variable, inputs: list[Variable]) -> set[tuple[int, str]]:
        return {
            (axis, columns[column_of(graph, index)])
            for index in inputs
            for picked, axis in indexed.get(index, ())
            if picked is array
        }

    observation = graph.observations[likelihood]
    arguments = [variable for variable, _ in parameters(unwrap(graph.observed[likelihood]))]
    pending = [(v, frozenset(picks_from(v, [observation]))) for v in arguments]
    if not any(picks for _, picks in pending):  # only a Categorical's value picks a group
        pending.append((observation, frozenset()))
    tied: set[str] = set()
    found: dict[str, set[Picks]] = defaultdict(set)
    seen: set[tuple[Variable, Picks]] = set()
    while pending:
        variable, picks = task = pending.pop()
        if task in seen:
            continue
        seen.add(task)
        picks = frozenset(pick for pick in picks if not is_repeated(variable, pick[0]))
        if variable in graph.free_names:
            found[graph.free_names[variable]].add(picks)
        elif not graph.unknowns(variable) or variable in graph.observed_names:
            tied |= {dim for _, dim in picks}
            tied |= {columns[leaf] for leaf in leaves_under(graph, [variable]) if leaf in columns}
        else:
            node = variable.owner
            below = [picks_from(v, node.inputs[1:]) for v in node.inputs]
            own_indices = [v for v in node.inputs[1:] if picks_from(node.inputs[0], [v])]
            for axis, dim in picks:
                axes = carried_axes(node, axis) or []
                tied |= set() if any(own is not None for own in axes) else {dim}
                for inherited, own in zip(below, axes, strict=False):
                    inherited |= set() if own is None else {(own, dim)}
            pending += [
                (v, frozenset(inherited))
                for v, inherited in zip(node.inputs, below, strict=True)
                if v not in own_indices
            ]
    for name, ways in found.items():
        always = frozenset.intersection(*ways)
        tied |= {dim for _, dim in frozenset.union(*ways) - always}
        tied |= {dim for _, dim in set(enumerate(graph.dims.get(name, ()))) - always}
        if len(dict(always)) < len(always):  # two dims pick from one axis
            tied |= {dim for _, dim in always}
    return set(columns.values()) - tied, {name: dict(min(ways)) for name, ways in found.items()}
