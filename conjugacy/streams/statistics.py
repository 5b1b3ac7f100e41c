"""Hold, add, save and load the sufficient statistics of a model's likelihoods."""

import os
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from conjugacy.errors import InvalidInputError
from conjugacy.streams import storage
from conjugacy.streams.sources import Source, Sources, join_sources
from conjugacy.streams.summaries import Summary, add_summaries


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """All that some rows say about a model's unknowns, as `cj.summarize` and `cj.load` return it.

    Statistics of the same likelihoods add with `+`, in any order. Their groups are matched by
    label, so either side may have groups that the other lacks. Rows that come from files are not
    counted twice: the sum is refused.

    Attributes
    ----------
    observed : tuple of str
        The names of all the model's likelihoods.
    summaries : mapping
        The statistics of each likelihood that got rows.
    sources : mapping
        The files that were counted.
    identity : str
        A random name, by which a saved file is known again.

    Examples
    --------
    >>> import conjugacy as cj, pymc as pm
    >>> with pm.Model() as model:
    ...     _ = pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[0])
    >>> (cj.summarize(model, {"y": [1, 0]}) + cj.summarize(model, {"y": [1]})).rows
    3
    """

    observed: tuple[str, ...]
    summaries: Mapping[str, Summary]
    sources: Sources = field(default_factory=dict)
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def rows(self) -> int:
        """The number of rows counted. With several likelihoods, the largest of their counts."""
        return max((summary.rows for summary in self.summaries.values()), default=0)

    @property
    def fingerprint(self) -> str:
        """A digest of the likelihoods, columns and labels. Priors and rows do not change it."""
        return storage.fingerprint_of({name: each.recipe for name, each in self.summaries.items()})

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        if self.summaries.keys() != other.summaries.keys() and self.observed != other.observed:
            raise InvalidInputError(
                f"These statistics are of other likelihoods: {list(self.summaries)} and "
                f"{list(other.summaries)}."
            )
        summaries = dict(self.summaries)
        for name, new in other.summaries.items():
            summaries[name] = (
                add_summaries(name, summaries[name], new) if name in summaries else new
            )
        return Statistics(self.observed, summaries, join_sources(self.sources, other.sources))

    def __radd__(self, other: int) -> "Statistics":
        """Let `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def vouched(self) -> "Statistics":
        """Return these statistics with the user's word that no others have their rows."""
        return replace(self, sources={k: replace(s, vouched=True) for k, s in self.sources.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `cj.load` reads.

        Parameters
        ----------
        path : str or path
            Where to save. Earlier statistics there are replaced whole or not at all, and keep
            their permissions.

        Raises
        ------
        InvalidInputError
            If the path is a read-only file, or holds something other than statistics.

        Examples
        --------
        >>> cj.summarize(model, "monday.csv").save("orders.stats")  # doctest: +SKIP
        """
        contents = self.observed, self.summaries, self.sources, self.identity
        storage.write(Path(path).expanduser(), contents)

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}: {s.rows:,} rows" for name, s in self.summaries.items())
        return f"Statistics({parts}; fingerprint {self.fingerprint[:12]})"


def load(path: str | os.PathLike[str]) -> Statistics:
    """Read statistics that this release, or an earlier one, saved.

    Parameters
    ----------
    path : str or path
        A file that `Statistics.save` or `conjugacy summarize` wrote.

    Returns
    -------
    Statistics
        They can be added to others, or passed as `data=`.

    Raises
    ------
    InvalidInputError
        If the file is damaged, or comes from a later release.

    Examples
    --------
    >>> cj.posterior(model, data=cj.load("orders.stats"))  # doctest: +SKIP
    """
    path = Path(path).expanduser()
    observed, summaries, sources, identity = storage.read(path)
    return Statistics(observed, summaries, {**sources, identity: Source(path.name)}, identity)


def total(parts: Iterable[Statistics]) -> Statistics | None:
    """Add statistics in pairs, so that rounding grows with the logarithm of their number."""
    stack: list[tuple[int, Statistics]] = []
    for part in parts:
        count = 1
        while stack and stack[-1][0] == count:
            count, part = 2 * count, stack.pop()[1] + part
        stack.append((count, part))
    return sum((part for _, part in stack[1:]), stack[0][1]) if stack else None
