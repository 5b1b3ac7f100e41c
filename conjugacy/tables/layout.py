"""Find the table in a sheet of text: its separator, its header, and the notes beneath it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugacy.errors import InvalidInputError
from conjugacy.tables.cells import as_column, as_numbers
from conjugacy.tables.chunks import normalise, shown
from conjugacy.tables.numerals import NUMERAL, CellError, is_value

type Row = Sequence[str]

MARGIN_ROWS = 60  # the most rows that a title and its header, or a footer, may take
SEPARATORS = "\t;|,"  # commas come last, since they also occur in numbers and in prose
_CREDIT = re.compile(r"\W*(data )?(sources?|notes?|quelle|fuente|fonte|bron)\s*:", re.IGNORECASE)
_PROSE = re.compile(r"[*#©†]|.*:\s|(\S+\s+){3}\S")
_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|insgesamt|合计|合計)"
    r"(:|\s*\(.*\)|\s+(all|general|général)\b.*)?",
    re.IGNORECASE,
)
_SUMMING_WORD = re.compile(r"total|gesamt|\b(all|overall|sum|summe)\b", re.IGNORECASE)


def extent(row: Row) -> int:
    """Count a row's cells up to the last that holds anything."""
    return max((place + 1 for place, cell in enumerate(row) if cell.strip()), default=0)


def count_named(row: Row, wanted: Collection[str]) -> int:
    """Count the wanted headers that a row holds."""
    return len(set(map(normalise, wanted)).intersection(map(normalise, row)))


def split_top(lines: Sequence[str], wanted: Collection[str]) -> tuple[str, list[Row]]:
    """Choose the separator of a file's first lines, and return it with their rows.

    It is the one that reveals the most wanted headers, or else splits the longest run of rows.
    """
    splits: dict[str, list[Row]] = {
        separator: list(islice(csv.reader(lines, delimiter=separator), MARGIN_ROWS))
        for separator in SEPARATORS
    }

    def merit(separator: str) -> tuple[int, int, bool]:
        rows = [row for row in splits[separator] if extent(row)]
        runs = [len(list(run)) for split, run in groupby(len(row) > 1 for row in rows) if split]
        named = max((count_named(row, wanted) for row in rows), default=0)
        return named, max(runs, default=0), separator == "," and not runs

    separator = max(SEPARATORS, key=merit)
    return separator, splits[separator]


def find_header_row(top: Sequence[Row], wanted: Collection[str], origin: str) -> int:
    """Return the position of the header among the first rows. Those above it are a title."""
    rows = {place: [cell.strip() for cell in row] for place, row in enumerate(top) if extent(row)}
    if not rows:
        raise InvalidInputError(f"{origin} is empty.")
    places = list(rows)
    valued = [any(map(is_value, row)) for row in rows.values()]
    body = [row for row, has in zip(rows.values(), valued, strict=True) if has] or rows.values()
    [(width, _)] = Counter(map(extent, reversed(list(body)))).most_common(1)
    # Two full rows of values are data, so the header is never sought below them.
    full = [has and extent(rows[p]) >= width for p, has in zip(places, valued, strict=True)]
    end = next((i for i in range(len(places) - 1) if full[i] and full[i + 1]), len(places) - 1)

    def merit(index: int) -> tuple[int | bool, ...]:
        place = places[index]
        row, before_values = rows[place], any(valued[index + 1 : index + 2])
        is_comment = row[0].startswith(("# ", "sep=")) or _CREDIT.match(row[0]) is not None
        fits = extent(row) >= width and not is_comment
        set_apart = index > 0 and place - 1 not in rows
        named = count_named(row, wanted)
        if named or not fits:
            return named, fits
        widest = all(extent(rows[below]) <= extent(row) for below in places[index:])
        return 0, True, not valued[index], before_values, set_apart, widest

    header = rows[place := places[max(range(end + 1), key=merit)]]
    if not count_named(header, wanted) and any(re.match(NUMERAL, cell) for cell in header):
        if not valued[0] and len(rows[places[0]]) > 1:  # a header that is narrower than its rows
            return places[0]
        raise InvalidInputError(
            f"{origin} has no header: its first row holds {shown(header)}. Add a line that names "
            "the columns. (With decimal commas, the columns need semicolons between them.)"
        )
    return place


def is_note(row: Row) -> bool:
    """Tell whether a row that is wider than its table is a line of prose with commas."""
    return bool(_CREDIT.match(row[0]) or (_PROSE.match(row[0]) and row[1].startswith(" ")))


def without_blank_rows(rows: pa.Table) -> pa.Table:
    """Drop the rows that hold only spaces. Alone on its line, "" is an empty cell, and is kept."""
    blank = None
    for column in rows.columns:
        empty = pc.utf8_is_space(column).fill_null(True)
        if rows.num_columns > 1:
            empty = pc.or_kleene(empty, pc.equal(pc.binary_length(column), 0))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return rows
    return rows.filter(pc.invert(blank))


def without_footer(rows: pa.Table) -> pa.Table:
    """Drop the notes that end a table, such as "Source: the census"."""
    tail = _cells(rows[-MARGIN_ROWS:])
    end = len(tail)
    while end and (
        extent(tail[end - 1]) == 1 < rows.num_columns or _CREDIT.match(tail[end - 1][0])
    ):
        end -= 1
    # What rows above it do too is data: labels that are sentences, or last cells left empty.
    is_usual = any(_PROSE.match(row[0]) or extent(row) == 1 < len(row) for row in tail[:end])
    start = len(tail)
    for place in reversed(range(end, len(tail))):
        row = tail[place]
        credit = _CREDIT.match(row[0]) and (extent(row) == 1 or not _CREDIT.match(tail[0][0]))
        if credit or (_PROSE.match(row[0]) and start == place + 1 and end and not is_usual):
            start = place
    return rows[: len(rows) - len(tail) + start]


def _cells(rows: pa.Table) -> list[Row]:
    columns = ([(cell or "").strip() for cell in column.to_pylist()] for column in rows.columns)
    return list(zip(*columns, strict=True))


def refuse_totals(rows: pa.Table, origin: str, first_row: int, at_end: bool) -> None:
    """Raise if a table's first row, or one of its last, looks like the sum of the others.

    `first_row` counts the file's rows before these, and `at_end` says that there are none after.
    """
    count = len(rows)
    edges = {0} if not first_row else set()
    edges |= {count - 1} if at_end else set()
    for place in sorted({*edges, *(range(max(count - 3, 2), count) if at_end else ())}):
        [row], sign = _cells(rows[place : place + 1]), ""
        # A word that other rows share is a label: Total is also a brand of fuel.
        words = [
            cell
            for cell, column in zip(row, rows.columns, strict=True)
            if _TOTAL.fullmatch(cell) or _SUMMING_WORD.search(cell)
            if pc.sum(pc.equal(column, cell)).as_py() <= 1
        ]
        if place in edges and (totals := list(filter(_TOTAL.fullmatch, words))):
            sign = f"it is labelled {totals[0]!r}"
        unlabelled = not row[0] and rows.column(0).null_count == 1
        suspect = unlabelled or words
        if suspect and place > 1 and any(_ends_with_its_sum(rows[: place + 1].columns[1:])):
            sign = sign or "it holds the sum of its column"
        if sign:
            raise InvalidInputError(
                f"{origin}, data row {first_row + place + 1:,}, looks like a total of the other "
                f"rows: {sign}. Remove it, lest they count twice. If it is an ordinary row, move "
                "it among the others."
            )


def _ends_with_its_sum(columns: Iterable[pa.ChunkedArray]) -> Iterator[bool]:
    for column in map(as_column, columns):
        with suppress(CellError):
            values = as_numbers(column)
            yield bool(np.count_nonzero(values) > 2 and np.isclose(values[:-1].sum(), values[-1]))
