"""Stream the cells of delimited text through Arrow, and those of a workbook through openpyxl.

Cells stay text, so that no type is guessed from the first rows.
"""

import csv
import io
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from conjugacy.errors import InvalidInputError
from conjugacy.tables import layout
from conjugacy.tables.chunks import shown
from conjugacy.tables.layout import MARGIN_ROWS, Row

BLOCK_BYTES = 1 << 20  # of text that is parsed at once, for each thousand columns
BATCH_ROWS = 1 << 14  # of a workbook


@dataclass(frozen=True)
class Sheet:
    """A table's headers, the rows beneath them, and the decimal mark that is usual in its kind."""

    headers: list[str]
    rows: Iterator[pa.Table]
    usual_mark: str = "."


def _headers(row: Row) -> list[str]:
    return [cell.strip() for cell in row[: layout.extent(row)]]


def _schema(width: int) -> pa.Schema:
    return pa.schema([(str(place), pa.large_string()) for place in range(width)])


def _fitted(rows: Iterable[tuple[int, Row]], width: int, origin: str) -> pa.Table:
    """Make a table of numbered rows, whose omitted last cells are empty."""
    fitted = []
    for number, row in rows:
        if len(row) > width and layout.extent(row) > width:
            if not layout.is_note(row):
                raise InvalidInputError(
                    f"{origin}, line {number:,}, has {layout.extent(row)} cells, but the header "
                    f"has {width}: {shown(row)}. Put quotes around a cell that holds the "
                    "separator, as one with a decimal comma may."
                )
            row = row[:1]
        fitted.append([*row[:width], *[""] * (width - len(row))])
    columns = [[row[place] or None for row in fitted] for place in range(width)]
    return pa.table(columns, schema=_schema(width))


def _lines(path: Path, encoding: str) -> io.TextIOWrapper:
    # Arrow skips a byte order mark, and so must this view of the same file.
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(pa.input_stream(path), codec, newline="")


@contextmanager
def open_text(path: Path, wanted: Collection[str], encoding: str) -> Iterator[Sheet]:
    """Open delimited text, which Arrow decompresses if its name ends as in ".csv.gz"."""
    with _lines(path, encoding) as file:
        lines = list(islice(file, 4 * MARGIN_ROWS))
    if any("\0" in line for line in lines):
        raise UnicodeError("it holds zero bytes, as UTF-16 does")
    separator, top = layout.split_top(lines, wanted)
    place = layout.find_header_row(top, wanted, str(path))
    rows = _text_rows(path, encoding, separator, len(top[place]), skipped=place + 1)
    with closing(rows):
        headers = [cell.strip() for cell in top[place]]
        yield Sheet(headers, rows, "," if separator == ";" else ".")


def _text_rows(path: Path, encoding: str, separator: str, width: int, skipped: int) -> Any:
    """Yield the rows after the first `skipped`.

    Arrow hands over each row of another width, which is put back in its place once it is padded.
    """
    odd: deque[tuple[int, str]] = deque()
    schema, done, quotes_checked = _schema(width), 0, False

    def set_aside(row: Any) -> str:
        odd.append((row.number, row.text))
        return "skip"

    reader = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(
            use_threads=False,  # with threads, a row that is set aside has no number
            block_size=BLOCK_BYTES * (1 + width // 1000),
            column_names=schema.names,
            encoding=encoding,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    with closing(reader):
        for batch in reader:
            rows = pa.table(batch)
            texts: dict[int, str] = {}
            while odd and odd[0][0] <= done + len(rows) + len(texts) + 1:
                number, texts[number] = odd.popleft()
            if not quotes_checked and _spans_lines(batch, texts.values()):
                _require_closed_quotes(path, encoding, separator)
                quotes_checked = True
            if texts:
                below = (text if number > skipped else "" for number, text in texts.items())
                split = csv.reader(below, delimiter=separator)
                padded = _fitted(zip(texts, split, strict=True), width, str(path))
                is_odd = np.zeros(len(rows) + len(texts), bool)
                is_odd[np.array(list(texts)) - done - 1] = True
                order = np.where(is_odd, len(rows) + is_odd.cumsum(), (~is_odd).cumsum()) - 1
                rows = pa.concat_tables([rows, padded]).take(order)
            yield rows[max(skipped - done, 0) :]
            done += len(rows)
    assert not odd, "Arrow gives a batch, even an empty one, for each block with rows."


def _spans_lines(batch: pa.RecordBatch, texts: Iterable[str]) -> bool:
    cells = (bytes(column.buffers()[2] or b"") for column in batch.columns)
    return any(b"\n" in text or b"\r" in text for text in (*cells, "".join(texts).encode()))


def _require_closed_quotes(path: Path, encoding: str, separator: str) -> None:
    """Refuse a stray quote, after which Arrow would take the following rows for one cell."""
    with _lines(path, encoding) as file:
        reader, start = csv.reader(file, delimiter=separator, strict=True), 1
        try:
            for _ in reader:
                start = reader.line_num + 1
        except csv.Error as error:
            raise InvalidInputError(
                f"{path}, line {start:,}, has a quote that is not closed at the end of its cell "
                f"({error})."
            ) from None


@contextmanager
def open_workbook(path: Path, wanted: Collection[str]) -> Iterator[Sheet]:
    """Open the one sheet of a workbook that has rows, or else the one with the wanted headers."""
    import openpyxl  # it takes a fifth of a second to load

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        tops = {sheet.title: list(islice(_sheet_rows(sheet), MARGIN_ROWS)) for sheet in book}
        named = {
            title: max(layout.count_named(row, wanted) for row in top)
            for title, top in tops.items()
            if any(map(layout.extent, top))
        }
        best = [title for title, count in named.items() if count == max(named.values())]
        if len(best) > 1:
            raise InvalidInputError(
                f"{path} has several sheets that could hold the rows: {shown(best)}. Save each "
                "one that is wanted as a file of its own."
            )
        title = (best or list(tops))[0]
        place = layout.find_header_row(tops[title], wanted, str(path))
        headers = _headers(tops[title][place])
        below = islice(enumerate(_sheet_rows(book[title]), 1), place + 1, None)
        rows = (_fitted(batch, len(headers), str(path)) for batch in batched(below, BATCH_ROWS))
        yield Sheet(headers, rows)


def _sheet_rows(sheet: Any) -> Iterator[Sequence[str]]:
    sheet.reset_dimensions()  # some programs save wrong ones, past which rows would be lost
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else str(cell).removesuffix(" 00:00:00") for cell in row]
