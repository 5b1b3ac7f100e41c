"""Add one likelihood's statistics, matching their terms by name and their groups by label."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from math import prod

import numpy as np

from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.errors import InvalidInputError
from conjugacy.streams.identity import MODULUS, tally_digest
from conjugacy.streams.recipes import Axes, Recipe
from conjugacy.tables.cells import spelled_number
from conjugacy.tables.chunks import shown

type Labels = Mapping[str, Sequence[str]]

_MEANINGS = {
    "likelihood": "family, link or constants",
    "columns": "columns",
    "labels": "coord labels, or their order,",
    "terms": "statistics of the unknowns (has a prior another support?)",
}


@dataclass(frozen=True)
class Summary:
    """The rows of one likelihood.

    Attributes
    ----------
    recipe
        What the statistics mean.
    rows
        The number of rows counted.
    statistics
        The log density of those rows, as a function of the recipe's terms.
    digest
        A digest of the observed values.
    tally
        If the observed values are groups, the number in each. Their digest is of positions, so it
        is computed again from these when the groups move.
    """

    recipe: Recipe
    rows: int
    statistics: FactorStatistics
    digest: int
    tally: Mapping[str, Sequence[int]]


def add_summaries(name: str, first: Summary, second: Summary) -> Summary:
    """Return the statistics of the rows of both, with the groups of both."""
    if first.recipe != second.recipe:
        target = max(first.recipe, second.recipe, key=lambda r: ("axes" in r, len(_separate(r))))
        ours, theirs = (
            _respelled(first.recipe, second.recipe),
            _respelled(second.recipe, first.recipe),
        )
        labels = {dim: _union(ours.get(dim, ()), theirs.get(dim, ())) for dim in _separate(target)}
        unspelled = _unspelled(first.recipe, theirs, ours) | _unspelled(second.recipe, ours, theirs)
        target = _with_labels(target, labels) | {"unspelled": sorted(map(list, unspelled))}
        first, second = (conform(name, each, target, "others") for each in (first, second))
    with np.errstate(all="ignore"):
        merged = first.statistics + second.statistics
    tally = {
        dim: np.add(first.tally[dim], second.tally[dim]).tolist()
        for dim in first.tally.keys() & second.tally.keys()
    }
    digest = (first.digest + second.digest) % MODULUS
    return Summary(first.recipe, first.rows + second.rows, merged, digest, tally)


def conform(name: str, summary: Summary, target: Recipe, other: str = "model") -> Summary:
    """Rewrite statistics for another recipe of the same likelihood, which may have more groups.

    `other` says whose the target is, in the error that any other difference raises.
    """
    if summary.recipe == target:
        return summary
    own = {**summary.recipe, "labels": _respelled(summary.recipe, target)}
    labels = {dim: own["labels"][dim] for dim in _separate(target) if dim in own["labels"]}
    expected = _with_labels(target, labels)
    for key in ("labels", "likelihood", "columns"):
        if own[key] != expected[key]:
            raise _mismatch(name, key, own, expected, other)
    if "axes" not in target:  # both are of version 1, which cannot be rearranged
        if own["terms"] != target["terms"]:
            raise _mismatch(name, "terms", own, target, other)
        return Summary(target, summary.rows, summary.statistics, summary.digest, summary.tally)
    places = {dim: _places(name, dim, labels[dim], target["labels"][dim]) for dim in labels}

    def moved(axes: Axes) -> np.ndarray:
        """Return the new position of each element of an array with these axes."""
        index = [places[axis] if isinstance(axis, str) else range(int(axis)) for axis in axes]
        shape = _shape(axes, target["labels"])
        return np.arange(prod(shape)).reshape(shape)[np.ix_(*index)].ravel()

    sizes = tuple(prod(_shape(axes, target["labels"])) for axes in target["axes"]["terms"])
    starts, new_ids = list(accumulate(sizes, initial=1)), [np.zeros(1, int)]
    for place, size in zip(_match_terms(own, target), summary.statistics.sizes, strict=True):
        ids = () if place is None else starts[place] + moved(target["axes"]["terms"][place])
        new_ids.append(np.asarray(ids, int) if len(ids) == size else np.full(size, -1))
    matrices = list(map(moved, target["axes"]["matrices"]))
    statistics = summary.statistics.rearranged(sizes, np.concatenate(new_ids), matrices)
    if statistics is None:
        raise _mismatch(name, "terms", own, target, other)
    tally, digest = dict(summary.tally), summary.digest
    for dim in tally.keys() & places.keys():
        counts = np.zeros(len(target["labels"][dim]), int)
        counts[places[dim]] = tally[dim]
        tally[dim], digest = counts.tolist(), tally_digest(counts)
    return Summary(target, summary.rows, statistics, digest, tally)


def _separate(recipe: Recipe) -> Sequence[str]:
    return recipe["axes"]["separate"] if "axes" in recipe else ()


def _shape(axes: Axes, labels: Labels) -> list[int]:
    return [len(labels[axis]) if isinstance(axis, str) else axis for axis in axes]


def _with_labels(recipe: Recipe, labels: Labels) -> dict:
    """Return the recipe that the same model would have with other groups."""
    if not labels:
        return dict(recipe)
    old, new, text = recipe["labels"], {**recipe["labels"], **labels}, recipe["likelihood"]
    for unknown, axes in recipe["axes"]["unknowns"].items():
        text = text.replace(*(f"unknown({unknown!r}, {_shape(axes, each)})" for each in (old, new)))
    groups = {
        column: group | {"count": len(labels[group["dim"]])} if group["dim"] in labels else group
        for column, group in recipe["groups"].items()
    }
    return {**recipe, "likelihood": text, "labels": new, "groups": groups}


def _union(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


def _places(name: str, dim: str, labels: Sequence[str], target: Sequence[str]) -> list[int]:
    positions = {label: place for place, label in enumerate(target)}
    if absent := [label for label in labels if label not in positions]:
        raise InvalidInputError(
            f"The statistics of {name!r} hold groups that the model lacks: {shown(absent)}. Add "
            f"them to the coords of {dim!r}."
        )
    return [positions[label] for label in labels]


def _respelled(recipe: Recipe, other: Recipe) -> dict[str, list[str]]:
    """Return a recipe's labels, in the other's spelling where version 1 kept only their values."""
    labels = {dim: list(own) for dim, own in recipe["labels"].items()}
    loose = set(map(tuple, recipe.get("unspelled", ())))
    firm = set(map(tuple, other.get("unspelled", ())))
    for dim in {dim for dim, _ in loose} & other["labels"].keys():
        theirs, ours = set(other["labels"][dim]), set(labels[dim])
        spellings = {spelled_number(t): t for t in sorted(theirs - ours) if (dim, t) not in firm}
        labels[dim] = [
            spellings.pop(spelled_number(label), label)
            if (dim, label) in loose and label not in theirs
            else label
            for label in labels[dim]
        ]
    return labels


def _unspelled(recipe: Recipe, other: Labels, own: Labels) -> set[tuple[str, str]]:
    """Find the labels of version 1 whose spelling is still unknown."""
    pairs = [{(dim, label) for dim in each for label in each[dim]} for each in (own, other)]
    return set(map(tuple, recipe.get("unspelled", ()))) & (pairs[0] - pairs[1])


def _match_terms(own: Recipe, target: Recipe) -> list[int | None]:
    """Find each term among the target's. Those of one name are paired in their order."""
    free, places = dict(enumerate(target["terms"])), []
    for term in own["terms"]:
        found = [place for place, name in free.items() if name == term]
        if not found and "axes" not in own:  # version 1 named a compound loosely, as "a sum"
            found = [place for place, name in free.items() if _is_compound_like(name, term)]
        places.append(found[0] if found else None)
        free.pop(places[-1], None)  # type: ignore[arg-type]
    return places


def _is_compound_like(name: str, loose: str) -> bool:
    parts = re.fullmatch(r"(.*)\{.*\}(.*) at \S+", name)
    if parts is None or not (loose.startswith(parts[1]) and loose.endswith(parts[2])):
        return False
    inner = loose.removeprefix(parts[1]).removesuffix(parts[2])
    return re.fullmatch(r"an? [a-z ]+|\w+\((?!an? )[^()]*\)", inner) is not None


def _mismatch(name: str, key: str, own: Recipe, expected: Recipe, other: str) -> InvalidInputError:
    texts = [json.dumps(recipe[key], ensure_ascii=False) for recipe in (own, expected)]
    same = takewhile(lambda pair: pair[0] == pair[1], zip(*texts, strict=False))
    start = max(0, len(list(same)) - 120)
    return InvalidInputError(
        f"These statistics are of another likelihood: the {_MEANINGS[key]} of {name!r} differ.\n"
        f"  statistics: {texts[0][start : start + 300]}\n"
        f"  {other:10}: {texts[1][start : start + 300]}"
    )
