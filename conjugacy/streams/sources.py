"""Keep account of the files that statistics have counted, and refuse to count their rows again."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from math import inf
from pathlib import Path
from uuid import uuid4

from conjugacy.errors import InvalidInputError
from conjugacy.streams import version1
from conjugacy.streams.traces import (
    CERTAIN_BITS,
    LIKELY_BITS,
    RUNS_IN_COMMON,
    End,
    Excerpt,
    Trace,
    trace_of,
)

type Sources = Mapping[str, Source]

_REMEDY = "If they are new rows, say so with --new-rows, or new_rows=True in cj.summarize."


@dataclass(frozen=True)
class Source:
    """A file that was counted: one of rows, which has a trace, or one of saved statistics.

    Attributes
    ----------
    name, trace
        The file's name, and what its rows are known by.
    path
        Where it was read. This is not saved.
    vouched
        Whether the user said that its rows are new. This is not saved, so it holds only once.
    """

    name: str
    trace: Trace | None = None
    path: Path | None = None
    vouched: bool = False


def join_sources(first: Sources, second: Sources) -> dict[str, Source]:
    """Return the sources of a sum of statistics, or raise if the two have rows in common."""
    for key in sorted(first.keys() & second.keys()):
        raise _twice(second[key].name)
    index = _Index()
    fewer, more = sorted([first, second], key=len)
    for source in fewer.values():
        index.add(source)
    for source in more.values():
        for other in index.resembling(source):
            _refuse_overlap(*((other, source) if fewer is first else (source, other)))
    for earlier, later in ((first, second), (second, first)):
        digests = {key: source.name for key, source in earlier.items() if version1.is_digest(key)}
        for source in later.values() if digests else ():
            path = None if source.vouched else source.path
            if path and (name := version1.find_counted(path, digests)):
                raise _refusal(source.name, name, "has the bytes, or the first bytes, of")
    return {**first, **second}


@dataclass
class FileLedger:
    """The files that one call reads. With `vouched`, the user says that all their rows are new."""

    vouched: bool = False
    _sources: dict[str, Source] = field(default_factory=dict)
    _paths: set[Path] = field(default_factory=set)
    _index: "_Index" = field(default_factory=lambda: _Index())
    _open: Excerpt | None = None

    def note(self, excerpt: Excerpt | None) -> None:
        """Take the next chunk's excerpt, or None for rows that are in no file."""
        if excerpt is not None and excerpt.first_row and self._open is not None:
            self._open += excerpt
        elif excerpt is not None:
            self._close()
            self._open = excerpt

    def finish(self) -> dict[str, Source]:
        """Return every file that had rows, under a random key."""
        self._close()
        return self._sources

    def _close(self) -> None:
        if (file := self._open) is None:
            return
        source = Source(file.path.name, trace_of(file), file.path.resolve(), self.vouched)
        if source.path in self._paths:
            raise _twice(source.name)
        for other in self._index.resembling(source):
            _refuse_overlap(other, source, together=True)
        self._index.add(source, most=16)  # small files can be alike, and a few suffice to warn of
        self._paths.add(file.path.resolve())
        self._sources[uuid4().hex], self._open = source, None


class _Index:
    """Finds the sources that could overlap one, without comparing it with each of thousands."""

    def __init__(self) -> None:
        self._sources: list[Source] = []
        self._by_key: dict[str, tuple[int, ...]] = {}

    def add(self, source: Source, most: float = inf) -> None:
        """List a source under each of its keys that has fewer than `most`."""
        place = len(self._sources)
        self._sources.append(source)
        for key in _keys(source, "whole", "part"):
            if len(places := self._by_key.get(key, ())) < most:
                self._by_key[key] = (*places, place)

    def resembling(self, source: Source) -> list[Source]:
        keys = self._by_key.keys() & _keys(source, "part", "whole")
        return [self._sources[i] for i in sorted({i for key in keys for i in self._by_key[key]})]


def _keys(source: Source, whole: str, part: str) -> list[str]:
    """List a source's keys. One file's whole end must meet some part of another's."""
    if (trace := source.trace) is None or source.vouched:
        return []
    keys = [whole + list(end.digests)[-1] for end in trace.ends]
    keys += [part + digest for end in trace.ends for digest in end.digests]
    return [*keys, *trace.contents, *chain.from_iterable(trace.runs.values())]


def _refuse_overlap(old: Source, new: Source, together: bool = False) -> None:
    """Raise unless the rows that two files have in common are put down to chance.

    Small files that are read `together` are distinct files, and so have the benefit of the doubt.
    """
    assert old.trace is not None and new.trace is not None
    short, long = sorted([old.trace, new.trace], key=lambda trace: trace.rows)
    comparable = short.other_headers == long.other_headers != ""
    same_size, doubt = short.rows == long.rows, None
    for side, ours, theirs in zip(("begins", "ends"), short.ends, long.ends, strict=True):
        if not _lies_within(ours, short.rows, theirs):
            continue
        relation = "has the rows of" if same_size else f"{side} with the same rows as"
        if ours.bits >= LIKELY_BITS:
            raise _refusal(new.name, old.name, relation, certain=ours.bits >= CERTAIN_BITS)
        if comparable and ours.others != theirs.others:  # such as another date
            continue
        if same_size or comparable or old.name == new.name or ours.bits >= LIKELY_BITS / 2:
            doubt = relation
    for length, runs in short.runs.items():
        if len(runs & long.runs.get(length, frozenset())) >= RUNS_IN_COMMON[length]:
            raise _refusal(new.name, old.name, "has many rows in common with", certain=True)
    if short.contents & long.contents:
        raise _refusal(new.name, old.name, "has, in some order, the rows of")
    if doubt and not together:
        raise _refusal(new.name, old.name, doubt)
    if doubt and (same_size or comparable):
        message = f"{new.name} {doubt} {old.name}, perhaps by chance. Both are counted."
        warnings.warn(message, UserWarning, stacklevel=2)


def _lies_within(end: End, rows: int, other: End) -> bool:
    return end.digests == {digest: n for digest, n in other.digests.items() if n <= rows}


def _twice(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"{name!r} has been counted already: adding the same file twice would count its rows twice."
    )


def _refusal(new: str, old: str, relation: str, certain: bool = False) -> InvalidInputError:
    doubt = "" if certain else " That could be chance, which cannot be told from the rows."
    return InvalidInputError(
        f"{new!r} {relation} {old!r}, which was counted already.{doubt} If it is the same file "
        f"twice, or one that has grown, summarise afresh with the fuller one alone. {_REMEDY}"
    )
