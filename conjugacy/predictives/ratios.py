"""What one row does to the log normalisers of the conjugate posteriors.

A row's log density is a sum of statistics times coefficients, here called its *message*. Whatever
the family, log E exp(message) is a difference of two log normalisers. With the message added to the
posterior that is the row's predictive density. With it taken away, it is the density of the row
given all the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

from conjugacy.algebra.expressions import Points
from conjugacy.blocks.atoms import AtomTable
from conjugacy.blocks.conjugate import ConjugateBlock
from conjugacy.errors import NotConjugateError
from conjugacy.model.natural import NaturalConjugate
from conjugacy.numerics.grouping import group_codes
from conjugacy.predictives.link_laws import LinkLaws, Terms

CHUNK_VALUES = 1_000_000
CANCELLED = 1e-6  # a difference this small, beside its terms, has too few digits left


@dataclass(frozen=True)
class Messages:
    """Row row[j] has the term value[j] × the table's entry ids[j]. There are `count` rows."""

    count: int
    row: np.ndarray
    ids: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, terms: Terms) -> "Messages":
        row, slot = np.nonzero(terms.coefficient)
        return cls(len(terms.ids), row, terms.ids[row, slot], terms.coefficient[row, slot])

    @classmethod
    def total(cls, parts: Sequence["Messages"], stacked: bool = False) -> "Messages":
        """The sum of messages of the same rows, or, `stacked`, rows end to end."""
        starts = np.cumsum([0, *(part.count * stacked for part in parts)])
        return cls(
            int(starts[-1]) if stacked else parts[0].count,
            np.concatenate([part.row + start for part, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.value for part in parts]),
        )

    @property
    def constant(self) -> np.ndarray:
        return np.bincount(self.row, np.where(self.ids == 0, self.value, 0), self.count)


def flat_coefficients(block: ConjugateBlock, table: AtomTable) -> np.ndarray:
    """(elements, slots): all the statistics' coefficients side by side, and then any floor."""
    parts = block.coefficients(Points(table.data, {}), 1)
    widths = [*map(prod, block.events), 1]
    shaped = [c.reshape(prod(block.batch), w) for c, w in zip(parts, widths, strict=False)]
    return np.concatenate(shaped, axis=1)


def _log_normalizers(block: ConjugateBlock, flat: np.ndarray) -> np.ndarray:
    """The log normaliser at each row of coefficients, or +inf where the law is improper."""
    events = [*block.events, *[()] * block.family.floored]
    parts = np.split(flat, np.cumsum(list(map(prod, events)))[:-1], axis=1)
    law, proper = block.family.law([p.reshape(-1, *e) for p, e in zip(parts, events, strict=True)])
    return np.where(proper, np.inf if law is None else law.log_normalizer(), np.inf)  # type: ignore[attr-defined]


def _leaders(key: np.ndarray, size: np.ndarray, keys: int) -> np.ndarray:
    """A mask with one entry for each key: the one of greatest size."""
    greatest, chosen = np.full(keys, -np.inf), np.full(keys, -1)
    np.maximum.at(greatest, key, size)
    candidates = np.flatnonzero(size == greatest[key])
    chosen[key[candidates]] = candidates
    return chosen[key] == np.arange(len(key))


class Touches:
    """The pairs of a row and an element of one block, and the row's message to each."""

    def __init__(
        self, block: ConjugateBlock, table: AtomTable, messages: Messages, floors: Messages | None
    ) -> None:
        self.block, self.table, self.count = block, table, messages.count
        self.base = flat_coefficients(block, table)
        elements, width = self.base.shape
        places, start = np.full(table.size, -1), 0
        spans = {atom.chain: table.spans[atom] for atom in table.statistics_of(block.name)}
        for chain, event in zip(block.family.statistics, block.events, strict=True):
            slots = np.arange(start, start := start + prod(event))
            if (span := spans.get(chain)) is not None:
                places[span.start : span.stop] = (
                    width * np.arange(elements)[:, None] + slots
                ).ravel()
        self.received = own = places[messages.ids] >= 0
        row, place, value = messages.row[own], places[messages.ids[own]], messages.value[own]
        if floors is not None and block.family.floored and (span := spans.get(())) is not None:
            own = (floors.ids >= span.start) & (floors.ids < span.stop)
            row, value = np.append(row, floors.row[own]), np.append(value, floors.value[own])
            place = np.append(place, (floors.ids[own] - span.start + 1) * width - 1)
        pair, member = group_codes([row, place // width], len(row))
        self.row, self.element = row[member], place[member] // width
        self.sent = sparse.csr_array((value, (pair, place % width)), (len(member), width)).tocoo()
        self.place = self.element[self.sent.row] * width + self.sent.col
        self.is_floor = (self.sent.col == width - 1) & block.family.floored

    def added(self) -> np.ndarray:
        """The coefficient at each entry, once its row has been counted again."""
        base, sent = self.base.ravel()[self.place], self.sent.data
        return np.where(self.is_floor, np.maximum(base, sent), base + sent)

    def subtracted(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients without each row, and the rows whose terms leave too few digits."""
        base = self.base.ravel()[self.place]
        left, diagonal = base - self.sent.data, True
        if self.block.family.core == 2:  # only a diagonal's digits are counted from its own size
            side = self.block.shape[-1]
            diagonal = (self.sent.col - 1) % (side + 1) == 0
        first = self.sent.col == 0  # the log's coefficient, which is a count and may be 0
        lost = (abs(left) < CANCELLED * abs(base)) & diagonal & ~first
        return left, self.row[self.sent.row[lost]]

    def excluded(self, others: ConjugateBlock, table: AtomTable) -> np.ndarray:
        """The coefficients without each row, with no cancellation. `others` has none of them."""
        size, place, sent = self.base.size, self.place, self.sent.data
        rest = flat_coefficients(others, table).ravel()[place]
        leader = _leaders(place, abs(sent), size)
        followers = np.bincount(place[~leader], sent[~leader], size)[place]
        leading = np.bincount(place[leader], sent[leader], size)[place]
        sums = rest + np.where(leader, followers, leading + (followers - sent))
        if not self.is_floor.any():
            return sums
        second = np.full(size, -np.inf)
        np.maximum.at(second, place[~leader], sent[~leader])
        floor = np.maximum(rest, np.where(leader, second[place], leading))
        return np.where(self.is_floor, floor, sums)

    def change(self, coefficients: np.ndarray) -> np.ndarray:
        """For each row, how much the log normaliser grows when its entries take these values."""
        sent, pairs = self.sent, np.arange(len(self.row))
        codes = pairs
        family = self.block.family
        numerical = isinstance(family, NaturalConjugate) and family.shares_grids
        if family.core or numerical:  # such normalisers are costly, and discrete rows repeat
            weights = np.random.default_rng(0).uniform(1, 2, sent.shape[1])[sent.col]
            keys = np.bincount(sent.row, weights * sent.data, len(pairs))
            codes, pairs = group_codes(
                [self.element, np.unique(keys, return_inverse=True)[1]], len(keys)
            )
        matrix = sparse.csr_array((np.arange(sent.nnz) + 1, (sent.row, sent.col)), sent.shape)
        after, step = np.empty(len(pairs)), max(1, CHUNK_VALUES // sent.shape[1])
        for start in range(0, len(pairs), step):
            chosen = pairs[start : start + step]
            flat, entries = self.base[self.element[chosen]], matrix[chosen].tocoo()
            flat[entries.row, entries.col] = coefficients[entries.data - 1]
            after[start : start + step] = (
                family.log_normalizers_near(self.base, self.element[chosen], flat)  # type: ignore[attr-defined]
                if numerical
                else _log_normalizers(self.block, flat)
            )
        before = _log_normalizers(self.block, self.base)[self.element]
        return np.bincount(self.row, after[codes] - before, self.count)


def touched(
    links: LinkLaws, messages: Messages, floors: Messages | None = None
) -> Iterator[Touches]:
    """Every block that the messages reach."""
    atoms = [atom for atom, _, _ in links.by_atom(messages.ids) if atom is not None]
    for atom in atoms:
        block = links.collapsed.blocks.get(atom.variable or "")
        if block is None or atom.chain not in block.family.statistics:
            raise NotConjugateError(f"it depends on {atom.label}, which is not conjugate to it")
    for name in dict.fromkeys(atom.source.label for atom in atoms):
        yield Touches(links.collapsed.blocks[name], links.table, messages, floors)


def log_expectation(links: LinkLaws, messages: Messages) -> np.ndarray:
    """log E exp(message) under the posterior, for each row."""
    with np.errstate(all="ignore"):
        changes = [each.change(each.added()) for each in touched(links, messages)]
        return sum(changes, messages.constant)
