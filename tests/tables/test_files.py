import numpy as np
import pandas as pd
import pytest

from conjugacy import InvalidInputError
from conjugacy.tables import parse_renames, read_chunks, read_frame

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
        ("x;y\n1;2,5\n2;3,5\n", "'y', data row 1: '2,5' has a decimal comma"),
        ('x,y\n1,2\n2,"1,234"\n', "'y', data row 2: '1,234' has a decimal comma or a thousands"),
        ("y\n2,5\n3,5\n", "no column 'y'.*decimal commas"),
        ("x,y\n1,2\n2,3\n3,many\n", "'y', data row 3: 'many' is not a number"),
        ("x,y\n1,2\n2,\n", "'y', data row 2: the cell is empty"),
        ('y\n1\n""\n0\n', "'y', data row 2: the cell is empty"),
        ("x,y\n1,2\n2,NA\n", "'y', data row 2: the cell holds 'NA'"),
        ("x,y\n1,2\n2,nan\n", "'y', data row 2: the cell is empty"),
        ("x,z\n1,2\n", "no column 'y'. Its columns are: 'x', 'z'"),
        ("x,y\n1,2\n3\n4,5\n", "same number of cells"),
        ("x,y\n1,2\n3,4,5\n6,7,8\n", "no column 'y'"),
        ("y,y\n1,2\n", "several columns"),
        ("x,y\ncafé,1\n".encode("latin-1"), "UTF-8"),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_names_the_file_the_column_and_the_cause(write, text, cause):
    path = write(text, "rows.csv")
    with pytest.raises(InvalidInputError, match=f"rows.csv.*{cause}"):
        read_frame(path)["y"]
    with pytest.raises(InvalidInputError, match=f"rows.csv.*{cause}"):
        [chunk.filled("y") for chunk in read_chunks(path, ["y"])]


def test_no_type_or_width_is_assumed_from_the_first_rows(write):
    start = "x,y\n" + "1,1\n" * 50_000
    chunks = list(read_chunks(write(start + "1,0.5\n"), ["y"], 20_000))
    assert len(chunks) > 2 and sum(chunk.numbers("y").sum() for chunk in chunks) == 50_000.5
    with pytest.raises(InvalidInputError, match="data row 50,001: 'oops'"):
        [chunk.numbers("y") for chunk in read_chunks(write(start + "1,oops\n"), ["y"], 20_000)]
    with pytest.raises(InvalidInputError, match="Line: 50002"):
        list(read_chunks(write(start + "1,2,3\n"), ["y"]))
    with pytest.raises(InvalidInputError, match="Line: 50002"):
        list(read_chunks(write(start + '"1,2\n3,4\n'), ["y"]))


def test_a_row_of_totals_is_pointed_out(write):
    with pytest.warns(UserWarning, match="begins with 'Total'"):
        list(read_chunks(write("site,y\na,1\nb,2\nTotal,3\n"), ["y"]))


def test_a_frame_complains_only_of_columns_that_are_read(write):
    frame = read_frame(write("Wins,note,Smoker\n3,,yes\n4,late,no\n"), parse_renames(["y = WINS"]))
    assert frame["y"].tolist() == frame["Wins"].tolist() == frame.wins.tolist() == [3, 4]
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
