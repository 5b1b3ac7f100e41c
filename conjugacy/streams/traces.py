"""Reduce a file's rows to a trace, by which they are known again in any other file.

New rows can equal old ones by chance: two quiet days are both all zeros. So each part of a trace
has a measure of how unlikely a match would be, which rests on the observed values alone, since
the other columns may repeat by design.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from conjugacy.streams.columns import Columns
from conjugacy.streams.identity import MODULUS, ODD, hash_numbers, hash_rows, hash_texts, mix
from conjugacy.tables import Chunk, normalise
from conjugacy.tables.cells import as_column, distinct_cells, label_text
from conjugacy.tables.files import SMALL_CELLS

END_ROWS = 1 << 15  # of a longer file, this many at each end are traced
CERTAIN_BITS = 48  # a match with this much information is no chance
LIKELY_BITS = 16
SAMPLED_RUNS = 48  # kept of each length
DISTINCT_RUNS = 256  # that must all differ, for a run in common to mean anything
# For runs of 1, 8 and 32 changes of value: how many two files must have in common.
RUNS_IN_COMMON = {1: 12, 8: 8, 32: 4}


@dataclass(frozen=True)
class Excerpt:
    """Hashes of the first and last rows of some part of a file.

    Attributes
    ----------
    path, first_row, count
        The file, the number of its rows before this part, and the number in this part.
    hashes
        With shape (3, rows): a hash of each row, a hash of its observed values, and the bits that
        a value of its size tells when it first occurs.
    others
        A hash of the unused cells of each row, or of the first and last rows of a long file.
    other_headers
        A hash of their headers.
    digest
        A digest of the observed values of all the rows in any order, or 0 if there is none.
    """

    path: Path
    first_row: int
    count: int
    hashes: np.ndarray
    others: np.ndarray
    other_headers: str
    digest: int = 0

    def __add__(self, later: "Excerpt") -> "Excerpt":
        hashes = _ends(np.hstack([self.hashes, later.hashes]).T).T
        others = _ends(np.r_[self.others, later.others], 1)
        count, digest = self.count + later.count, (self.digest + later.digest) % MODULUS
        return replace(self, count=count, hashes=hashes, others=others, digest=digest)


@dataclass(frozen=True)
class End:
    """The rows at one end of a file, read inwards.

    Attributes
    ----------
    digests
        For each of several numbers of rows, in rising order, a digest of so many rows.
    bits
        The information in the observed values of those rows.
    others
        A digest of the unused cells of the outermost row.
    """

    digests: Mapping[str, int]
    bits: float
    others: str


@dataclass(frozen=True)
class Trace:
    """What is kept to recognise a file's rows.

    Attributes
    ----------
    rows
        Their number.
    ends
        The first rows and the last, which a file keeps as it grows.
    runs
        For each length, a sample of digests of runs of rows, which overlapping files share.
    contents
        Digests of all the rows in any order, where they could hardly agree by chance.
    other_headers
        A digest of the unused columns' headers, or "" if none was read.
    """

    rows: int
    ends: tuple[End, End]
    runs: Mapping[int, frozenset[str]]
    contents: frozenset[str]
    other_headers: str


def _ends(values: np.ndarray, count: int = END_ROWS) -> np.ndarray:
    return values if len(values) <= 2 * count else np.concatenate([values[:count], values[-count:]])


def excerpt_of(columns: Columns, chunk: Chunk, arrays: Mapping[str, np.ndarray]) -> Excerpt | None:
    """Hash a chunk's rows as the model reads them. Return None unless they come from a file."""
    if chunk.path is None or not len(chunk):
        return None
    count, headers = min(len(chunk), 2 * END_ROWS), columns.match(chunk)
    observed: list[tuple[str, np.ndarray]] = []
    given: list[tuple[str, np.ndarray]] = []
    sizes = np.zeros(count)
    for name in arrays.keys() & columns.axes.keys():
        values = _ends(np.moveaxis(np.atleast_1d(arrays[name]), columns.axes[name] or 0, 0))
        values = values.reshape(count, -1)
        is_observed = name in columns.observing.values()
        if name in columns.label_hashes and values.max() < len(columns.label_hashes[name]):
            codes = columns.label_hashes[name][values]
        else:
            codes = hash_numbers(values)
            if is_observed:
                whole = values.dtype.kind != "f" or values == np.floor(values)
                sizes += np.where(whole, np.frexp(1.0 + abs(values))[1] - 1, 6).sum(1)
        names = headers[name] if not isinstance(headers[name], str) else None
        names = names or [f"{name} {place}" for place in range(values.shape[1])]
        (observed if is_observed else given).extend(
            zip(map(normalise, names), codes.T, strict=False)
        )
    values = hash_rows(observed, count)
    rows = mix(values + hash_rows(given, count)) if given else values
    hashes = np.stack([rows, values, np.minimum(sizes, 6).astype(np.uint64)])
    small = len(chunk) * len(chunk.headers) <= SMALL_CELLS
    places = np.arange(len(chunk)) if small else np.array([0, len(chunk) - 1])
    others = {normalise(h): _hash_cells(c.take(places)) for h, c in chunk.others.items()}
    names = f"{hash_texts(others).sum():x}" if others else ""
    unused = hash_rows(others.items(), len(places))
    return Excerpt(chunk.path, chunk.first_row, len(chunk), hashes, unused, names)


def _hash_cells(column: object) -> np.ndarray:
    column = as_column(column)
    if column.type.num_fields:  # lists and records cannot be numbered
        return hash_texts(map(str, column.to_pylist()))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return hash_numbers(np.nan_to_num(column.to_numpy(zero_copy_only=False)))
    cells, codes = distinct_cells(column)
    texts = ["0" if cell is None else label_text(cell) for cell in cells]
    numbers = pd.to_numeric(np.array(texts, object), errors="coerce").astype(float)
    return np.where(np.isnan(numbers), hash_texts(texts), hash_numbers(numbers))[codes]


def trace_of(file: Excerpt) -> Trace:
    """Make the trace of a whole file."""
    rows, values, _ = file.hashes
    first, last = (_end(file.hashes[:, ::way], file.others[::way]) for way in (1, -1))
    contents = set()
    if len(rows) == file.count:
        whole = [rows, mix(rows + file.others)] if len(file.others) == len(rows) else [rows]
        contents = {f"{each.sum():016x}" for each in whole if _is_telling(each, values)}
    elif file.digest and _is_telling(values, values):
        contents = {f"{file.digest:016x}"}
    return Trace(
        file.count,
        (first, last),
        dict(_runs(rows, values)),
        frozenset(contents),
        file.other_headers,
    )


def _end(hashes: np.ndarray, others: np.ndarray) -> End:
    """Digest the rows up to each change of value, until chance could not repeat them."""
    rows, values, sizes = hashes[:, :END_ROWS]
    starts = np.r_[0, np.flatnonzero(values[1:] != values[:-1])[:CERTAIN_BITS] + 1]
    gains = np.log2(1 + np.diff(starts, prepend=0))  # a change tells more after a longer wait
    new = np.unique(values[starts], return_index=True)[1]
    gains[new] += sizes[starts[new]]
    kept = np.searchsorted(gains.cumsum(), CERTAIN_BITS) + 1
    bits = gains[:kept].sum()
    limit = starts[kept - 1] + 1 if bits >= CERTAIN_BITS else len(rows)
    lengths = np.unique(np.r_[1:8, 2 ** np.arange(3, END_ROWS.bit_length()), starts + 1])
    lengths = lengths[lengths <= limit]
    sums = mix(rows[:limit] + np.arange(limit, dtype=np.uint64)).cumsum()[lengths - 1]
    digests = {
        f"{digest:016x}": n for digest, n in zip(sums.tolist(), lengths.tolist(), strict=True)
    }
    return End(digests, round(float(bits), 1), f"{others[0]:016x}")


def _runs(rows: np.ndarray, values: np.ndarray) -> Iterator[tuple[int, frozenset[str]]]:
    """Sample runs of rows by their own hashes, so that two files choose the same runs."""
    starts = np.flatnonzero(values[1:] != values[:-1]) + 1
    totals = np.r_[np.uint64(0), rows.cumsum()][starts]
    keys = mix(values[starts[:-1]] + np.diff(starts).astype(np.uint64))
    variety = len(np.unique(values[starts[:DISTINCT_RUNS]]))
    for length in (1, 2, 4, 8, 16, 32):
        if length > 1:
            keys = keys[: -length // 2] * (ODD + np.uint64(2 * length)) + keys[length // 2 :]
        # Short runs of flags repeat by chance in another file, even if they do not in this one.
        if length not in RUNS_IN_COMMON or len(keys) < 4 or variety < {1: 12, 8: 4}.get(length, 2):
            continue
        # Hashes are uniform, so about twice as many as are needed lie below this.
        ceiling = min(2 * DISTINCT_RUNS * MODULUS // len(keys), MODULUS - 1)
        chosen = np.flatnonzero(keys <= np.uint64(ceiling))
        chosen = chosen[np.argsort(keys[chosen])[:DISTINCT_RUNS]]
        if len(chosen) == min(len(keys), DISTINCT_RUNS) and np.diff(keys[chosen]).all():
            chosen = chosen[:SAMPLED_RUNS]
            digests = mix(keys[chosen] + totals[chosen + length] - totals[chosen])
            yield length, frozenset(f"{digest >> 24:010x}" for digest in digests.tolist())


def _is_telling(rows: np.ndarray, values: np.ndarray) -> bool:
    """Tell whether new rows could hardly have each kind of row just as often as these."""
    kinds, counts = np.unique(values, return_counts=True)
    _, counts = np.unique(rows[values != kinds[counts.argmax()]], return_counts=True)
    # Two Poisson counts with mean c are equal with probability 1 / sqrt(4πc).
    return bool(np.log2(4 * np.pi * counts).sum() / 2 >= LIKELY_BITS)
