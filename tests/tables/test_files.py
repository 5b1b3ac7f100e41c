import gzip
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from conjugacy import InvalidInputError
from conjugacy.tables import TextOptions, expand, parse_renames, read_chunks, read_frame

CLEAN = "body_mass,y,site\n1.5,1,a\n-2e1,0,#b\n3,1,a\n"
SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey,,\nYear,2024,\n,,\n" + CLEAN,
    "headers": CLEAN.replace("body_mass,y,site", " Body Mass ,Y,SITE"),
    "minus sign": CLEAN.replace("-", "−"),
    "spaces": CLEAN.replace(",", " , "),
    "truths": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,"),
    "answers": CLEAN.replace(",1,", ",yes,").replace(",0,", ",No,"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "lines of spaces": CLEAN.replace("\n", "\n  \t \n"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 1).replace("#b\n", "#b\r"),
    "title with commas": "Mass, by site, in spring, 2026\n" + CLEAN,
    "title over semicolons": "Mass, by site\nIn spring, 2026\n" + CLEAN.replace(",", ";"),
    "footer": CLEAN + "Source: the census\n",
    "long footer": CLEAN + "\nSource: ONS, Leeds, York, 2026\nProvisional\n* see the notes,,\n",
    "omitted cells": "body_mass,y,site,\n1.5,1,a\n-2e1,0,#b,late\n3,1,a\n",
    "trailing separators": CLEAN.replace("a\n", "a,,\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"'),
    "a cell of two lines": 'body_mass,y,site,\n1.5,1,a,"one\ntwo"\n-2e1,0,#b,\n3,1,a,\n',
    "index": ",body_mass,y,site\n0,1.5,1,a\n1,-2e1,0,#b\n2,3,1,a",
}


@pytest.fixture
def write(tmp_path):
    def write(text, name="it's [1].csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("variant", SAME)
def test_files_as_people_save_them(write, variant):
    expected = {"body_mass": [1.5, -20, 3], "y": [1, 0, 1], "site": ["a", "#b", "a"]}
    assert read_frame(write(SAME[variant])).to_dict("list") == expected
    [chunk] = read_chunks(write(SAME[variant]), ["y", "body_mass", "absent"])
    assert {name: chunk.numbers(name).tolist() for name in chunk.columns} == {
        name: expected[name] for name in ("y", "body_mass")
    }


@pytest.mark.parametrize(
    "text", ["y\n1\n\n0\n\n", "Flips\n\ny\n1\n0", "y\n 1\n \n0\n", "# Flips\n# by hand\ny\n1\n0"]
)
def test_one_column(write, text):
    assert read_frame(write(text))["y"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;y\n1;950\n2;1.200\n", "'y', data row 2: '1.200' is ambiguous"),
        ("x;y\n1;950\n2;1,200\n", "'y', data row 2: '1,200' is ambiguous"),
        ("x;y\n1;2,5\n2;3.5\n", "'y', data row 2: '3.5' is no number with the column's"),
        ('x,y\n1,2\n2,"1,234"\n', "'y', data row 2: '1,234' is ambiguous"),
        ("y\n2,5\n3,5\n", "decimal comma"),
        ("1.5,2\n3,4\n", "has no header"),
        ("x,y\na,1\nb,2\nTotal,3\n", "data row 3, looks like a total"),
        ("x,y\na,1\nb,2\nAll shops,3\nMean,1.5\n", "data row 3, looks like a total"),
        ("x,y\nGrand total,3\na,1\nb,2\n", "data row 1, looks like a total"),
        ("x,y\na,1\nb,2\n,3\nSource: us\n", "data row 3, looks like a total"),
        ('y,x\n1,"a\n2,b\n3,c\n', "line 2, has a quote that is not closed"),
        ('y,x\n1,"a\n2,b\n3,"c\n', "line 2, has a quote that is not closed"),
        ("x,y\na,1\nNew York\n", "'y', data row 2: the cell is empty"),
        ("x,y\na,1\n".encode("utf-16-le"), "not UTF-8.*--encoding"),
        ("x,y\n1,2\n2,3\n3,many\n", "'y', data row 3: 'many' is not a number"),
        ("x,y\n1,2\n2,\n", "'y', data row 2: the cell is empty"),
        ('y\n1\n""\n0\n', "'y', data row 2: the cell is empty"),
        ("x,y\n1,2\n2,NA\n", "'y', data row 2: the cell holds 'NA'"),
        ("x,y\n1,2\n2,nan\n", "'y', data row 2: the cell is empty"),
        ("x,z\n1,2\n", "no column 'y'. Its columns are: 'x', 'z'"),
        ("x,y\n1,2\n3\n4,5\n", "'y', data row 2: the cell is empty"),
        ("x,y\n1,2\n3,4,5\n6,7,8\n", "line 3, has 3 cells"),
        ("y,y\n1,2\n", "several columns"),
        ("x,y\ncafé,1\n".encode("latin-1"), "UTF-8"),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_names_the_file_the_column_and_the_cause(write, text, cause):
    path = write(text, "rows.csv")
    with pytest.raises(InvalidInputError, match=f"rows.csv.*{cause}"):
        _ = read_frame(path)["y"] == 1
    with pytest.raises(InvalidInputError, match=f"rows.csv.*{cause}"):
        [chunk.filled("y") for chunk in read_chunks(path, ["y"])]


def test_no_type_or_width_is_assumed_from_the_first_rows(write):
    start = "x,y\n" + "1,1\n" * 50_000
    chunks = list(read_chunks(write(start + "1,0.5\n"), ["y"], 20_000))
    assert len(chunks) > 2 and sum(chunk.numbers("y").sum() for chunk in chunks) == 50_000.5
    with pytest.raises(InvalidInputError, match="data row 50,001: 'oops'"):
        [chunk.numbers("y") for chunk in read_chunks(write(start + "1,oops\n"), ["y"], 20_000)]
    with pytest.raises(InvalidInputError, match="line 50,002"):
        list(read_chunks(write(start + "1,2,3\n"), ["y"]))
    with pytest.raises(InvalidInputError, match="line 50,002"):
        list(read_chunks(write(start + '"1,2\n3,4\n'), ["y"]))


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1.200", "950"], ",", [1200, 950]),
        (["1.200", "950"], ".", [1.2, 950]),
        (["1.200", "0.950"], None, [1.2, 0.95]),
        (["1.200", "9,5", "1.234.567,25"], None, [1200, 9.5, 1234567.25]),
        (["1,200", "3,125"], None, [1.2, 3.125]),
        (["1,200.5", "1 300"], None, [1200.5, 1300]),
        (["1234567890123456781", "1"], None, [1234567890123456781, 1]),
    ],
)
def test_the_decimal_mark_is_shown_by_the_cells_or_given(write, cells, decimal, expected):
    path = write("x;y\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert read_frame(path, options=TextOptions(decimal=decimal))["y"].tolist() == expected


def test_the_decimal_mark_of_one_chunk_holds_for_the_next(write):
    chunks = read_chunks(write("x;y\na;2,5\nb;1.200\n"), ["y"], 1)
    assert [chunk.numbers("y").item() for chunk in chunks] == [2.5, 1200]


def test_short_rows_keep_their_places_in_a_long_file(write):
    lines = (f"{n}{',x' * (n % 3 == 0)}\n" for n in range(300_000))
    path = write(
        gzip.compress(("y,note\n" + "".join(lines) + "Note: all\n").encode(), 1), "a.csv.gz"
    )
    found = np.concatenate([chunk.numbers("y") for chunk in read_chunks(path, ["y"], 70_000)])
    np.testing.assert_array_equal(found, np.arange(300_000))


def test_a_label_that_reads_like_a_total_or_a_note_is_kept(write):
    assert len(read_frame(write("brand,y\nTotal,1\nShell,2\nTotal,3\n"))) == 3
    assert len(read_frame(write("channel,y\nsource: web,1\nsource: mail,2\n"))) == 2
    assert len(read_frame(write("y,note\nfine\ngood,late\nnot good at all\n"))) == 3


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig", "UTF8"])
def test_another_encoding_is_named(write, encoding):
    path = write("café,y\n€,1\né,2\n".encode(encoding))
    frame = read_frame(path, options=TextOptions(encoding))
    assert frame.to_dict("list") == {"café": ["€", "é"], "y": [1, 2]}
    with pytest.raises(InvalidInputError, match="not the name of an encoding"):
        TextOptions("latin-99")


def test_a_workbook_is_read_like_text(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for row in (["Orders"], [], ["shop", "y"], ["01", 1.125], [], [7, 950], ["Source: us"]):
        book.active.append(row)
    book.create_sheet("About").append(["Made by", "us"])
    book.save(path)
    [chunk] = read_chunks(path, ["shop", "y"])
    assert chunk.labels("shop").tolist() == ["01", "7"]
    assert chunk.numbers("y").tolist() == [1.125, 950]
    book.create_sheet("Tuesday").append(["shop", "y"])
    book.save(path)
    with pytest.raises(InvalidInputError, match=r"several sheets.*'Tuesday'"):
        list(read_chunks(path, ["y"]))
    path.write_bytes(b"shop,y")
    with pytest.raises(InvalidInputError, match="cannot be read"):
        list(read_chunks(path, ["y"]))


def test_a_folder_of_parquet_skips_what_arrow_skips(tmp_path):
    folder = tmp_path / "_exports"
    for name in ("a.parquet", "day=1/b.parquet", "_temporary/a.parquet", ".a.parquet"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    assert expand(folder) == [folder / "a.parquet", folder / "day=1/b.parquet"]


@pytest.mark.parametrize("scale", [0, 5, 10])
def test_decimals_keep_their_exact_values(scale):
    whole = [*range(200), 1234567890123456781]
    table = pa.table({"y": pa.array(map(Decimal, whole), pa.decimal128(38, scale))})
    [chunk] = read_chunks(table, ["y"])
    assert chunk.numbers("y").tolist() == whole


def test_a_frame_complains_only_of_columns_that_are_read(write):
    frame = read_frame(write("Wins,note,Smoker\n3,,yes\n4,late,no\n"), parse_renames(["y = WINS"]))
    assert frame["y"].tolist() == frame["Y"].tolist() == frame.y.tolist() == [3, 4]
    assert frame["y"].dtype == np.int64
    assert (frame["smoker"] == "yes").tolist() == (frame["smoker"] == 1).tolist() == [True, False]
    with pytest.raises(InvalidInputError, match="'note', data row 1"):
        frame[["y", "note"]]
    with pytest.raises(InvalidInputError, match="NAME=HEADER"):
        parse_renames(["y"])


def test_several_files_of_either_kind_are_one_frame(write, tmp_path):
    write("x,y\n1,2\n", "a.csv"), write("Y;X\n4.5;3\n", "b.csv")
    pd.DataFrame({"x": [5], "y": [6.0]}).to_parquet(tmp_path / "c.parquet")
    assert read_frame(tmp_path / "*").to_dict("list") == {"x": [1, 3, 5], "y": [2, 4.5, 6]}
    with pytest.raises(InvalidInputError, match=r"d\.parquet cannot be read"):
        read_frame(write((tmp_path / "c.parquet").read_bytes()[:-9], "d.parquet"))
