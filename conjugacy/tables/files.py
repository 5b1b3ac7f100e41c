"""Delimited text streamed by DuckDB, and Parquet by Arrow."""

import glob
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from conjugacy.errors import InvalidInputError
from conjugacy.tables.cells import NUMBER, TRUTHS
from conjugacy.tables.chunks import Chunk, find_header, normalise

CHUNK_ROWS = 1 << 18  # of text, at most; Parquet, whose cells are smaller, has four times as many
CHUNK_CELLS = 5_000_000
TITLE_ROWS = 40  # how far down the header may be
TOTALS = ("total", "totals", "grand total", "sum")
PARQUET = (".parquet", ".pq", ".parq")

# Cells stay text, so that no type is guessed from the first rows; no row is taken for a comment.
_TEXT = (
    "read_csv($path, header=false, all_varchar=true, comment='', quote='\"', "
    "allow_quoted_nulls=false, hive_partitioning=false, buffer_size=4194304)"
)
_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}

# The headers, and a function of some of their positions and a number of rows that streams them.
type Opened = tuple[list[str], Callable[[Sequence[int], int], Iterable[pa.RecordBatch]]]


def expand(pattern: str | os.PathLike[str]) -> list[Path]:
    """The files that a path or a glob names, in order. A folder stands for its Parquet files."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        found = [file for file in path.rglob("*") if file.suffix.lower() in PARQUET]
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))
    if not (files := sorted(file for file in found if file.is_file())):
        kind = "Parquet file in the folder" if path.is_dir() else "file"
        raise InvalidInputError(f"There is no {kind} {os.fspath(pattern)!r}.")
    return files


def read_file(
    path: Path, wanted: Collection[str], rows: int | None, whole: bool
) -> Iterator[Chunk]:
    """At least one chunk: of the `wanted` columns that the file has, or of all if `whole`."""
    origin, done, parquet = str(path), 0, path.suffix.lower() in PARQUET
    try:
        with (_parquet if parquet else _text)(path, wanted) as (found, read):
            headers = [header for header in found if header]
            places = {
                name: find_header(name, found, origin) for name in (headers if whole else wanted)
            }
            chosen = {name: place for name, place in places.items() if place is not None}
            distinct, last = sorted({*chosen.values(), *([] if parquet else [0])}), ""
            rows = rows or min(
                CHUNK_ROWS * (4 if parquet else 1), CHUNK_CELLS // max(len(chosen), 1)
            )
            for batch in read(distinct, rows) if chosen else ():
                columns = {name: batch.column(distinct.index(p)) for name, p in chosen.items()}
                if len(batch):
                    last = "" if parquet else str(batch.column(0)[-1]).strip()
                    yield Chunk(columns, headers, origin, done, path=path)
                done += len(batch)
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise InvalidInputError(f"{origin} cannot be read. {_cause(error)}") from None
    if last.lower().rstrip(":") in TOTALS:
        message = f"The last row of {origin} begins with {last!r}, and is counted like the others."
        warnings.warn(f"{message} If it is their sum, remove it.", UserWarning, stacklevel=2)
    if not done:
        yield Chunk({name: [] for name in chosen}, headers, origin, path=path)


@contextmanager
def _parquet(path: Path, wanted: Collection[str]) -> Iterator[Opened]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        headers = file.schema_arrow.names

        def read(places: Sequence[int], rows: int) -> Iterable[pa.RecordBatch]:
            names = [headers[place] for place in places]
            return (batch.select(names) for batch in file.iter_batches(rows, columns=names))

        yield headers, read


@contextmanager
def _text(path: Path, wanted: Collection[str]) -> Iterator[Opened]:
    bound = {"path": glob.escape(str(path.absolute()))}
    with duckdb.connect(config=_OFFLINE) as connection:
        connection.execute("SET enable_progress_bar = false")
        top = connection.execute(f"FROM {_TEXT} LIMIT {TITLE_ROWS}", bound).fetchall()
        headers, skipped = _header(top, wanted, str(path))

        def read(places: Sequence[int], rows: int) -> Iterable[pa.RecordBatch]:
            # Columns are named by position, so that no header is ever part of a query.
            selection = ", ".join(f"#{place + 1}" for place in places)
            query = (
                f"SELECT {selection} FROM {_TEXT} WHERE {_filled(len(headers))} OFFSET {skipped}"
            )
            return connection.sql(query, params=bound).to_arrow_reader(rows)

        yield headers, read


def _filled(width: int) -> str:
    """The condition that a row is not empty. Alone on its line, "" is an empty cell."""
    if width == 1:
        return "#1 = '' OR trim(#1) <> ''"
    return " OR ".join(f"trim(#{place + 1}) <> ''" for place in range(width))


def _header(
    top: Sequence[Sequence[str | None]], wanted: Collection[str], origin: str
) -> tuple[list[str], int]:
    """The header among the first rows, and how many rows that are not empty end with it.

    DuckDB skips a title that is narrower than the table; a spreadsheet pads it to full width.
    """
    rows = [[(cell or "").strip() for cell in row] for row in top]
    if not any(map(any, rows)):
        raise InvalidInputError(f"{origin} is empty.")
    names = set(map(normalise, wanted))
    widest = max(sum(map(bool, row)) for row in rows)
    has_value = [
        sum(map(bool, row)) == widest
        and any(re.match(NUMBER, c) or c.lower() in TRUTHS for c in row)
        for row in rows
    ]
    first_value = has_value.index(True) if any(has_value) else 0

    def merit(place: int) -> tuple[int, bool, int, bool, bool]:
        row, above = rows[place], place < first_value
        set_apart = above and place > 0 and not any(rows[place - 1])
        named = len(names.intersection(map(normalise, row)))
        width = sum(map(bool, row)) + (not row[0])  # pandas writes no header over its index
        return named, above, width, not row[0].startswith(("#", "sep=")), set_apart

    place = max((place for place, row in enumerate(rows) if any(row)), key=merit)
    if any(has_value[:place]):  # a full row of values is no title
        place = max((place for place in range(first_value + 1) if any(rows[place])), key=merit)
    return rows[place], sum(
        any(row) or raw == ("",) for row, raw in zip(rows[: place + 1], top, strict=False)
    )


def _cause(error: Exception) -> str:
    """DuckDB's account, without its advice about options that are not ours."""
    text = re.split(r"Possible (?:fixes|Solution)|The search space|\n\s*\n", str(error))[0]
    if re.search("unicode|utf-8|encoding", text, re.IGNORECASE):
        return "It is not UTF-8 text: save it as CSV UTF-8."
    if "sniffing" in text:
        return (
            "It must be UTF-8 text with one separator, one kind of line ending, every quote "
            "closed and rows of equal length."
        )
    return " ".join(text.split())[:400]
