"""Write the recipe that gives a likelihood's statistics their meaning.

A recipe is saved as JSON, and docs/statistics-format.md defines its keys. It is spelled here, so
that neither the order of a density's summands nor the wording of a message can change it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conjugacy.algebra.expressions import Atom, Points
from conjugacy.graph.binding import Binding
from conjugacy.graph.rows.proof import RowProof
from conjugacy.graph.rows.recipe import write_likelihood
from conjugacy.graph.rows.separation import separate_groups
from conjugacy.model.factors import Factor
from conjugacy.streams.columns import Columns
from conjugacy.tables.cells import label_text

type Recipe = Mapping[str, Any]
type Axes = list[int | str]  # lengths, with a dim's name where its groups may change

_SPELLINGS = {
    "power": "{0}**{1:g}",
    "complement": "(1 - {0})",
    "positive": "{0}",
    "probability": "{0}",
}


def write_recipe(columns: Columns, proof: RowProof, factor: Factor) -> Recipe:
    """Describe one likelihood, whose rows are proved to add."""
    data, graph, own = columns.data, columns.graph, columns.of_likelihood[factor.name]
    groups = {column: columns.grouped[column] for column in own if column in columns.grouped}
    widths = {
        dim
        for column, axis in own.items()
        for place, dim in enumerate(graph.dims.get(column, ()))
        if place != axis
    }
    dims = {dim for unknown in factor.unknowns for dim in graph.dims.get(unknown, ())}
    dims |= widths | {group.dim for group in groups.values()}
    labels = {dim: list(map(label_text, graph.coords[dim])) for dim in graph.coords if dim in dims}

    labelled = {columns.leaves[c]: g.dim for c, g in groups.items() if g.dim and g.labels}
    separate, picks = separate_groups(graph, factor.name, labelled) if labelled else (set(), {})
    separate = {dim for dim in separate - widths if len(set(labels[dim])) == len(labels[dim])}
    matrices = [q.precision.matrices if q.precision else None for q in factor.quadratics]
    for atom in filter(None, [*factor.atoms, *matrices]):
        wanted = {dim for name in atom.unknowns for dim in picks.get(name, {}).values()}
        separate -= wanted - set(_picked_axes(atom, data, picks, labels).values())

    def axes(shape: Sequence[int], picked: Mapping[int, str]) -> Axes:
        return [picked[i] if picked.get(i) in separate else int(n) for i, n in enumerate(shape)]

    def axes_of(atom: Atom) -> Axes:
        return axes(atom.shape(data), _picked_axes(atom, data, picks, labels))

    unknowns = {n: axes(data.shape(n), picks.get(n, {})) for n in sorted(factor.unknowns)}
    point = Points(data, {n: _standard_value(data, n, unknowns) for n in unknowns})
    return {
        "likelihood": write_likelihood(proof, data, factor),
        "columns": {
            column: ["rows" if i == axis else n for i, n in enumerate(columns.shape(column))]
            for column, axis in own.items()
        },
        "labels": dict(sorted(labels.items())),
        "terms": [_spell(atom, point) for atom in factor.atoms],
        "groups": {c: {"dim": g.dim, "count": g.count} for c, g in groups.items()},
        "dims": {column: list(graph.dims.get(column, ())) for column in own},
        "axes": {
            "separate": sorted(separate),
            "unknowns": unknowns,
            "terms": list(map(axes_of, factor.atoms)),
            "matrices": [axes_of(atom)[:-2] if atom else [] for atom in matrices],
        },
    }


def _picked_axes(
    atom: Atom,
    data: Binding,
    picks: Mapping[str, Mapping[int, str]],
    labels: Mapping[str, Sequence[str]],
) -> dict[int, str]:
    """Find the axes of a term that are groups. One that cannot be told is left out."""
    shape = atom.shape(data)
    if atom.variable is not None:  # a function of one unknown keeps its leading axes
        own = picks.get(atom.variable, {})
        return {i: dim for i, dim in own.items() if shape[i : i + 1] == (len(labels[dim]),)}
    dims = [dim for name in atom.unknowns for dim in picks.get(name, {}).values()]
    lengths = {dim: len(labels[dim]) for dim in dims}
    return {
        shape.index(length): dim
        for dim, length in lengths.items()
        if shape.count(length) == 1 == list(lengths.values()).count(length)
    }


def _standard_value(data: Binding, name: str, unknowns: Mapping[str, Axes]) -> np.ndarray:
    """Give an unknown values that are alike for all groups, and otherwise all different."""
    shape = [1 if isinstance(length, str) else length for length in unknowns[name]]
    steps = np.arange(1, np.prod(shape, dtype=int) + 1) + np.pi * list(unknowns).index(name)
    values = 0.25 + 0.5 * (steps * np.sqrt(3) % 1).reshape(shape)
    return np.broadcast_to(values, data.shape(name))[..., None]


def _spell(atom: Atom, point: Points) -> str:
    """Name a term by its functions. One of a compound, such as a + b, also has its value."""
    text = atom.variable or f"{{{', '.join(sorted(atom.unknowns))}}}"
    for step in atom.chain:
        text = _SPELLINGS.get(step.name, f"{step.name}({{0}})").format(text, step.parameter)
    if atom.variable is not None:
        return text
    with np.errstate(all="ignore"):
        compound = point(atom.source)
    return f"{text} at {compound.flat[0] if compound.size else 0:.6g}"
