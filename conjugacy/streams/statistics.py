"""What is kept of the rows, and the recipe that gives it meaning."""

import json
import os
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from conjugacy.algebra.statistics import FactorStatistics
from conjugacy.errors import InvalidInputError
from conjugacy.streams.identity import MODULUS, join_sources, text_digest

type Recipe = Mapping[str, Any]

# What two recipes must share. Their other keys only describe the columns.
_PARTS = {
    "likelihood": "family, link or constants",
    "columns": "columns",
    "labels": "coord labels, or their order,",
    "terms": "statistics of the unknowns (has a prior another support?)",
}


def require_same_recipe(name: str, first: Recipe, second: Recipe, sides: tuple[str, str]) -> None:
    for key, meaning in _PARTS.items():
        if first[key] != second[key]:
            one, other = (json.dumps(r[key], ensure_ascii=False) for r in (first, second))
            same = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
            start = max(0, len(list(same)) - 120)
            raise InvalidInputError(
                f"These statistics are of another likelihood: the {meaning} of {name!r} differ.\n"
                f"  {sides[0]}: {one[start : start + 300]}\n"
                f"  {sides[1]}: {other[start : start + 300]}"
            )


@dataclass(frozen=True)
class Summary:
    """One likelihood's rows: their number, their statistics and a digest of the observed values."""

    recipe: Recipe
    rows: int
    statistics: FactorStatistics
    digest: int


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """Sufficient statistics of a model's likelihoods. They add, in any order.

    `observed` names all the model's likelihoods, and `summaries` those that got rows.
    `sources` maps a digest of each file that was counted to its name.
    """

    observed: tuple[str, ...]
    summaries: Mapping[str, Summary]
    sources: Mapping[str, str] = field(default_factory=dict)
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def rows(self) -> int:
        """Of the likelihood that has the most."""
        return max((summary.rows for summary in self.summaries.values()), default=0)

    @property
    def fingerprint(self) -> str:
        """Of the families, links, columns, constants and ordered labels; not of priors or rows."""
        recipes = {n: {key: s.recipe[key] for key in _PARTS} for n, s in self.summaries.items()}
        return text_digest(json.dumps(recipes, sort_keys=True))

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        if self.summaries.keys() != other.summaries.keys() and self.observed != other.observed:
            raise InvalidInputError(
                f"These statistics are of other likelihoods: {list(self.summaries)} and "
                f"{list(other.summaries)}."
            )
        sources, summaries = join_sources(self.sources, other.sources), dict(self.summaries)
        for name, new in other.summaries.items():
            if (old := summaries.get(name)) is not None:
                require_same_recipe(name, old.recipe, new.recipe, ("left ", "right"))
                with np.errstate(all="ignore"):
                    merged = old.statistics + new.statistics
                new = Summary(
                    old.recipe, old.rows + new.rows, merged, (old.digest + new.digest) % MODULUS
                )
            summaries[name] = new
        return Statistics(self.observed, summaries, sources)

    def __radd__(self, other: int) -> "Statistics":
        """So that `sum` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `cj.load` reads. An earlier file is replaced whole or not at all."""
        from conjugacy.streams.storage import save

        save(self, path)

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}: {s.rows:,} rows" for name, s in self.summaries.items())
        return f"Statistics({parts}; fingerprint {self.fingerprint[:12]})"


def total(parts: Iterable[Statistics]) -> Statistics | None:
    """Added in pairs, so that rounding grows with the logarithm of their number."""
    stack: list[tuple[int, Statistics]] = []
    for part in parts:
        count = 1
        while stack and stack[-1][0] == count:
            count, part = 2 * count, stack.pop()[1] + part
        stack.append((count, part))
    return sum((part for _, part in stack[1:]), stack[0][1]) if stack else None
