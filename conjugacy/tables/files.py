"""Find the files that a path names, and read each in chunks."""

import codecs
import csv
import glob
import os
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pyarrow as pa
import pyarrow.parquet as pq

from conjugacy.errors import InvalidInputError
from conjugacy.tables import layout
from conjugacy.tables.chunks import Chunk, find_header
from conjugacy.tables.numerals import Notation
from conjugacy.tables.sheets import Sheet, open_text, open_workbook

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

CHUNK_ROWS = 1 << 18  # of text, at most; Parquet, whose cells are smaller, has four times as many
CHUNK_CELLS = 5_000_000
SMALL_CELLS = 20_000  # a file with no more is read whole, since its other columns help to know it
PARQUET = (".parquet", ".pq", ".parq")
WORKBOOKS = (".xlsx", ".xlsm")


@dataclass(frozen=True)
class TextOptions:
    """What a file of text cannot say about itself.

    Parameters
    ----------
    encoding
        The name of a Python codec, such as "cp1252".
    decimal
        The decimal mark, "." or ",". By default each column's own cells must show it.
    """

    encoding: str = "utf-8"
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InvalidInputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InvalidInputError(f"{self.encoding!r} is not the name of an encoding.") from None


DEFAULT_OPTIONS = TextOptions()


def expand(paths: Paths) -> list[Path]:
    """List the files that some paths or globs name, in order.

    A folder stands for its Parquet files. As in Arrow, what begins with "_" or "." there is not
    data: Spark keeps unfinished copies in "_temporary".
    """
    if not isinstance(paths, str | os.PathLike):
        return [file for pattern in paths for file in expand(pattern)]
    path = Path(paths).expanduser()
    if path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in PARQUET
            and not any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
        ]
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))
    if not (files := sorted(file for file in found if file.is_file())):
        kind = "Parquet file in the folder" if path.is_dir() else "file"
        raise InvalidInputError(f"There is no {kind} {os.fspath(paths)!r}.")
    return files


def read_file(
    path: Path,
    wanted: Collection[str],
    rows: int | None = None,
    whole: bool = False,
    options: TextOptions = DEFAULT_OPTIONS,
) -> Iterator[Chunk]:
    """Yield at least one chunk, with the `wanted` columns that the file has, or all if `whole`."""
    with _named_in_errors(path, options.encoding):
        if path.suffix.lower() in PARQUET:
            yield from _read_parquet(path, wanted, rows, whole)
            return
        if path.suffix.lower() in WORKBOOKS:
            opened, mark = open_workbook(path, wanted), None
        else:
            opened = open_text(path, wanted, codecs.lookup(options.encoding).name)
            mark = options.decimal
        with opened as sheet:
            chosen, done = _places(path, sheet.headers, wanted, whole), 0
            notations = {name: Notation(sheet.usual_mark, mark) for name in chosen}
            rows = rows or min(CHUNK_ROWS, CHUNK_CELLS // len(sheet.headers))
            for table in _data_rows(sheet, rows, str(path)):
                yield _chunk(path, sheet.headers, table, sheet.headers, chosen, done, notations)
                done += len(table)


def _places(
    path: Path, headers: Sequence[str], wanted: Collection[str], whole: bool
) -> dict[str, int]:
    if whole:  # twins are told apart when one is asked for
        names = [h + " " * headers[:i].count(h) if h else "" for i, h in enumerate(headers)]
        return {name: place for place, name in enumerate(names) if name}
    places = {name: find_header(name, headers, str(path)) for name in wanted}
    return {name: place for name, place in places.items() if place is not None}


def _chunk(
    path: Path,
    headers: Sequence[str],
    table: pa.Table | pa.RecordBatch,
    held: Sequence[str],
    chosen: dict[str, int],
    first_row: int,
    notations: dict[str, Notation],
) -> Chunk:
    """Make a chunk of the `chosen` places of a table, whose own headers are `held`."""
    columns = {name: table.column(place) for name, place in chosen.items()}
    unused = set(range(len(held))) - set(chosen.values())
    others = {held[place]: table.column(place) for place in unused if held[place]}
    named = [header for header in headers if header]
    return Chunk(columns, named, str(path), first_row, True, path, notations, others)


def _read_parquet(
    path: Path, wanted: Collection[str], rows: int | None, whole: bool
) -> Iterator[Chunk]:
    metadata = pq.read_metadata(path)
    # Text is stored as a dictionary of labels, which is quicker to match than every cell.
    texts = [column.path for column in metadata.schema if column.logical_type.type == "STRING"]
    options = {"read_dictionary": texts, "pre_buffer": False, "buffer_size": 1 << 20}
    with pq.ParquetFile(path, metadata=metadata, **options) as file:
        headers, done = file.schema_arrow.names, 0
        places = _places(path, headers, wanted, whole)
        held = [headers[place] for place in sorted(set(places.values()))]
        if file.metadata.num_rows * len(headers) <= SMALL_CELLS:
            held += [h for h in headers if h not in held and not h.startswith("__index_level_")]
        chosen = {name: held.index(headers[place]) for name, place in places.items()}
        rows = rows or min(4 * CHUNK_ROWS, CHUNK_CELLS // max(len(chosen), 1))
        for batch in filter(len, file.iter_batches(rows, columns=held) if chosen else ()):
            yield _chunk(path, headers, batch.select(held), held, chosen, done, {})
            done += len(batch)
        if not done:
            yield Chunk({name: [] for name in chosen}, headers, str(path), path=path)


def _data_rows(sheet: Sheet, size: int, origin: str) -> Iterator[pa.Table]:
    """Yield at least one table of up to `size` rows. The last rows wait, as they may be notes."""
    waiting = pa.table([pa.array([], pa.large_string())] * len(sheet.headers), sheet.headers)
    done = 0
    for rows in map(layout.without_blank_rows, sheet.rows):
        waiting = pa.concat_tables([waiting, rows]) if len(waiting) else rows
        while len(waiting) > size + 2 * layout.MARGIN_ROWS:
            if not done:
                layout.refuse_totals(waiting, origin, done, at_end=False)
            yield waiting[:size]
            waiting, done = waiting[size:], done + size
    waiting = layout.without_footer(waiting)
    if len(waiting) > 1:
        layout.refuse_totals(waiting, origin, done, at_end=True)
    for start in range(0, max(len(waiting), 1), size):
        yield waiting[start : start + size]


@contextmanager
def _named_in_errors(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, pa.ArrowException, OSError, *_DAMAGE) as error:
        cause = " ".join(str(error).split())[:300]
        if isinstance(error, UnicodeError) or "invalid UTF8" in cause:
            cause = (
                f"It is not {encoding.upper()} text ({cause}). Name its encoding, as in "
                "--encoding cp1252 or encoding='utf-16'."
            )
        elif "straddl" in cause or isinstance(error, csv.Error):
            cause = "It has a quote that is never closed, or an extremely long line."
        raise InvalidInputError(f"{path} cannot be read. {cause}") from None


_DAMAGE = (csv.Error, zipfile.BadZipFile, KeyError, ParseError)
