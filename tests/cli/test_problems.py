import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import conjugacy as cj
from conjugacy.streams.archives import lock_for
from conjugacy.streams.building import Builder
from tests.cli.helpers import command, posterior, write

GROUPS = """
import numpy as np
import pandas as pd
import pymc as pm

def build(data, centre=1.0):
    codes, shops = pd.factorize(data["shop"], sort=True)
    with pm.Model(coords={"shops": shops}) as model:
        level = pm.Normal("level", centre, 3, dims="shops")
        x = pm.math.log(pm.Data("x", data["x"].astype(float)))
        mean = level[pm.Data("shop", codes)] + pm.Normal("slope", -1, 2) * x
        pm.Normal("obs", mean, 0.5, observed=pm.Data("y", data["y"].astype(float)))
    return model
"""


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, moments in expected.items():
        for part in ("mean", "sd"):
            np.testing.assert_allclose(found[name][part], moments[part], rtol=1e-9)


def days(folder, shops=("north", "south", "east")):
    """The second lacks a shop."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"shop": np.resize(shops, 30), "x": rng.gamma(3, size=30)})
    rows["y"] = rng.normal(size=30)
    rows[:20].to_csv(folder / "monday.csv", index=False)
    rows[20:][lambda f: f["shop"] != shops[0]].to_parquet(folder / "tuesday.parquet")
    return folder / "monday.csv", folder / "tuesday.parquet"


def summarize(capsys, model, rows, out, *more):
    return command(capsys, "summarize", model, "--data", rows, "--out", out, *more)


@pytest.mark.parametrize("shops", [("north", "south", "east"), (2, 10, 1)])
def test_statistics_added_day_by_day_stand_for_rows_that_are_gone(shops, tmp_path, capsys):
    script, saved = write(tmp_path / "shops.py", GROUPS), tmp_path / "shops.stats"
    monday, tuesday = days(tmp_path, shops)
    expected = posterior(capsys, script, "--data", monday, "--data", tuesday, "--set", "centre=4")
    for day in (monday, tuesday):
        assert (outcome := summarize(capsys, script, day, saved, "--add")).code == 0, outcome.err
        day.unlink()
    assert_same(posterior(capsys, script, "--data", saved, "--set", "centre=4"), expected)
    outcome = command(capsys, "run", script, "--data", saved, "--set", "centre=4", "--json")
    assert "no check" in outcome.err
    assert_same(outcome.json["posterior"], expected)


def test_saved_statistics_are_neither_lost_nor_counted_twice(tmp_path, capsys):
    script, saved = write(tmp_path / "shops.py", GROUPS), tmp_path / "shops.stats"
    monday, _ = days(tmp_path)
    assert summarize(capsys, script, monday, saved, "--json").json["rows"] == 20
    other = write(tmp_path / "other.csv", "shop,x,y\nwest,1,1\nnorth,2,2\n")
    for rows, more, words in [
        (monday, [], "--add"),
        (monday, ["--add"], "counted already"),
    ]:
        outcome = summarize(capsys, script, rows, saved, *more)
        assert outcome.code == 2
        assert words in outcome.err
        assert cj.load(saved).rows == 20
    assert summarize(capsys, script, other, saved, "--replace").code == 0
    assert cj.load(saved).rows == 2


def test_a_prior_taken_from_the_rows_needs_real_rows(tmp_path, capsys):
    script = write(
        tmp_path / "shops.py", GROUPS.replace('"level", centre', '"level", data.y.max()')
    )
    monday, saved = days(tmp_path)[0], tmp_path / "shops.stats"
    assert summarize(capsys, script, monday, saved).code == 0
    outcome = command(capsys, "posterior", script, "--data", saved)
    assert outcome.code == 2
    assert "takes a prior from the rows" in outcome.err
    expected = posterior(capsys, script, "--data", monday)
    assert_same(posterior(capsys, script, "--data", saved, "--like", monday), expected)


def test_another_likelihood_or_a_transform_in_build_is_refused(tmp_path, capsys):
    monday, saved = days(tmp_path)[0], tmp_path / "shops.stats"
    logged = write(tmp_path / "logged.py", GROUPS.replace('data["y"]', 'np.exp(data["y"])'))
    outcome = summarize(capsys, logged, monday, saved)
    assert (outcome.code, saved.exists()) == (2, False)
    assert "differs from its column" in outcome.err
    summarize(capsys, write(tmp_path / "shops.py", GROUPS), monday, saved)
    noisier = write(tmp_path / "noisier.py", GROUPS.replace("0.5", "0.7"))
    outcome = command(capsys, "posterior", noisier, "--data", saved)
    assert outcome.code == 2
    assert "another likelihood" in outcome.err


def test_other_rows_supply_the_groups_that_the_first_chunk_lacks(tmp_path, capsys):
    script, saved = write(tmp_path / "shops.py", GROUPS), tmp_path / "shops.stats"
    monday, tuesday = days(tmp_path)
    assert summarize(capsys, script, tuesday, saved, "--like", monday).code == 0
    level = posterior(capsys, script, "--data", saved)["level"]
    assert (level["mean"][1], level["sd"][1]) == pytest.approx((1, 3))  # north keeps its prior


def test_saved_files_merge_and_a_long_read_shows_its_count(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("conjugacy.cli.problems.PATIENCE", 0)
    for name, rows in [("a", "y\n1\n1\n0\n"), ("b", "y\n1\n0\n1\n1\n")]:
        table = write(tmp_path / f"{name}.csv", rows)
        outcome = summarize(capsys, "beta_bernoulli", table, tmp_path / f"{name}.stats")
    assert "4 rows read" in outcome.err
    both = ["--data", tmp_path / "a.stats", tmp_path / "b.stats", "--out", tmp_path / "all"]
    assert command(capsys, "summarize", "beta_bernoulli", *both).code == 0
    found = posterior(capsys, "beta_bernoulli", "--data", tmp_path / "all")
    assert found["p"]["mean"] == pytest.approx(6 / 9)


SHOPS = """
import pandas as pd
import pymc as pm

DATA = "orders.csv"
COLUMNS = {"y": "order count"}

def build(data):
    codes, shops = pd.factorize(data["shop"], sort=True)
    with pm.Model(coords={"shops": shops}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="shops")
        pm.Poisson("orders", rate[pm.Data("shop", codes)], observed=pm.Data("y", data["y"]))
    return model
"""


@pytest.fixture
def shops(tmp_path, monkeypatch, capsys):
    """Run a command on the shops' script, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "shops.py", SHOPS)

    def run(line, rows=None, name="day.csv", header="shop,y"):
        if rows is not None:
            Path(name).write_text("".join(f"{r}\n" for r in [header, *rows]), encoding="utf-8")
        verb, *more = line.split()
        return command(capsys, verb, "shops.py", *more)

    return run


def rates(outcome):
    assert outcome.code == 0, outcome.err
    [labels], means = outcome.json["labels"]["rate"], outcome.json["posterior"]["rate"]["mean"]
    return dict(zip(labels, means, strict=True))


ADD = "summarize --data day.csv --out s --add"


@pytest.mark.parametrize(
    "labels",
    [
        ["1234567890123456781", "1234567890123456782", "1234567890123456783"],
        ["9" * 25 + "1", "9" * 25 + "2", "7"],
        ["3.1", "3.10", "3.9"],
        ["01", "1", "1.0"],
        ["01", "02", "1e3"],
        ["101", "102", "103A"],
        ["yes", "no", "maybe"],
        ["NO", "SE", "NA"],
        ["0%", "25%", "none"],
        ["101", "NA", '"1,200"'],
    ],
)
def test_labels_are_text_in_one_file_and_over_several_days(labels, shops):
    rows = [f"{label},{count}" for label, count in zip(labels, [0, 2, 4], strict=True)]
    expected = pytest.approx({label.strip('"'): mean for mean, label in enumerate(labels, 1)})
    assert rates(shops("posterior --data day.csv --json", rows)) == expected
    for row in rows:
        assert (outcome := shops(ADD, [row])).code == 0, outcome.err
    assert rates(shops("posterior --data s --json")) == expected


def test_numbers_may_be_spelled_in_several_ways_and_labels_in_one(shops):
    rows = ["caf\u00e9,2", "cafe\u0301,2.0", "tea,02"]
    expected = pytest.approx({"caf\u00e9": 2, "tea": 2})
    assert rates(shops("posterior --data day.csv --json", rows)) == expected
    assert shops(ADD).code == 0
    assert rates(shops("posterior --data s --json")) == expected


@pytest.mark.parametrize("first", ["a", "1"])
@pytest.mark.parametrize("size", ["", ", shape=len(shops)"])
def test_a_file_that_is_sorted_by_group_is_summarised(first, size, shops, monkeypatch):
    write(Path("shops.py"), SHOPS.replace('dims="shops"', f'dims="shops"{size}'))
    monkeypatch.setattr(Builder.sample, "__defaults__", (4,))
    for known in ([f"{first},1"] * 4, [f"{first},1"] * 3 + ["2,1"]):
        expected = rates(shops("posterior --data day.csv --json", [*known, "01,4", "2,1", "3,0"]))
        assert (outcome := shops("summarize --data day.csv --out s --replace")).code == 0, outcome
        assert rates(shops("posterior --data s --json")) == pytest.approx(expected)
    assert (outcome := shops(ADD, ["new,6"])).code == 0, outcome.err
    assert rates(shops("posterior --data s --json")) == pytest.approx(expected | {"new": 4})


def test_an_empty_day_other_orders_and_the_scripts_own_header_all_add(shops):
    assert shops(ADD, ["b,2"], header="Shop,Order Count").code == 0
    assert shops(ADD, []).code == 0
    assert shops(ADD, ["4,a"], header="y,shop").code == 0
    assert rates(shops("posterior --data s --json")) == pytest.approx({"a": 3, "b": 2})
    assert rates(shops("posterior --data s --data day.csv --json", ["c,0"]))["c"] == 1


def test_groups_that_are_tied_together_take_a_day_that_lacks_some_but_no_new_one(shops):
    write(Path("shops.py"), SHOPS.replace("rate[pm", "rate[0] * rate[pm"))
    assert shops(ADD, ["a,1", "b,2", "c,3"]).code == shops(ADD, ["c,5", "b,7"]).code == 0
    outcome = shops(ADD, ["0,5", "b,1"])
    assert (outcome.code, cj.load("s").rows) == (2, 5)
    assert "labels" in outcome.err


def test_the_user_settles_what_the_rows_cannot(shops):
    assert shops(ADD, ["a,0", "b,0"]).code == 0
    outcome = shops(ADD, ["a,0", "b,0", "a,0"])
    assert outcome.code == 2
    assert "cannot be told" in outcome.err and "--new-rows" in outcome.err
    assert shops(f"{ADD} --new-rows").code == 0
    assert shops(ADD).code == 2
    assert cj.load("s").rows == 5


def test_an_addition_waits_for_another_and_loses_neither(shops):
    assert shops(ADD, ["a,1"]).code == shops("summarize --data day.csv --out t", ["b,2"]).code == 0
    held = threading.Event()

    def add_slowly():
        with lock_for(Path("s")):
            earlier = cj.load("s")
            held.set()
            threading.Event().wait(1)
            (earlier + cj.load("t")).save("s")

    (other := threading.Thread(target=add_slowly)).start()
    held.wait()
    assert shops(ADD, ["c,3"]).code == 0
    other.join()
    assert cj.load("s").rows == 3


def test_labels_cannot_drive_the_terminal(shops):
    outcome = shops("posterior --data day.csv", ["\x1b[2Jred\x07,1", "b\x9b,2"])
    assert "red" in outcome.out
    assert not set(outcome.out + outcome.err) & set("\x1b\x07\x9b")


def test_a_regression_takes_a_column_named_x_and_its_columns_in_any_order(tmp_path, capsys):
    first = write(tmp_path / "a.csv", "x,w,y\n1,5,2\n2,3,4.5\n4,4,7\n")
    second = write(tmp_path / "b.csv", "y,W,x\n3,1,2\n9,0,5\n")
    for rows in (first, second):
        outcome = summarize(capsys, "linear_regression", rows, tmp_path / "s", "--add")
        assert outcome.code == 0, outcome.err
    expected = posterior(capsys, "linear_regression", "--data", first, "--data", second)
    assert_same(posterior(capsys, "linear_regression", "--data", tmp_path / "s"), expected)


def test_a_bundled_model_says_what_it_makes_of_a_users_file(tmp_path, capsys):
    rows = write(tmp_path / "a.csv", "age,sex,Pay\n30,f,2.5\n40,m,3\n50,f,4\n")
    given = ["--data", rows, "--column", "y=pay"]
    outcome = command(capsys, "posterior", "linear_regression", *given)
    assert all(text in outcome.out for text in ["age, y = 'Pay'", "Not used: 'sex'", "kappa=0.001"])
    assert "'sex' is left out" in outcome.err
    outcome = command(capsys, "posterior", "normal_known_variance", *given)
    assert (outcome.code, "--set sigma=" in outcome.err) == (2, True)
    outcome = command(capsys, "posterior", "normal_known_variance", *given, "--set", "sigma=2")
    assert "sigma=2" in outcome.out


@pytest.mark.parametrize(
    ("model", "rows", "cause"),
    [
        ("normal_wishart", "5.1,3.5\n4.9,3\n4.7,3.2\n", "has no header"),
        ("linear_regression", "x,w,y\n1,1,2\n2,?,3\n3,5,4\n", "'w', data row 2"),
        ("linear_regression", "x,w,y\n1,1,2\n2,,3\n3,5,4\n", "'w', data row 2"),
        ("linear_regression", "x,w,y\n1,$1,2\n2,$4,3\n3,$5,4\n", "'w', data row 1"),
        ("linear_regression", "x;w;y\n1;950;2\n2;1.200;3\n", "ambiguous"),
    ],
)
def test_a_bundled_model_drops_no_row_or_column_silently(model, rows, cause, tmp_path, capsys):
    outcome = command(capsys, "posterior", model, "--data", write(tmp_path / "a.csv", rows))
    assert (outcome.code, cause in outcome.err) == (2, True), outcome.err


def test_days_of_one_category_each_add_up(tmp_path, capsys):
    for day, rows in enumerate(["red\nred", "blue\ngreen\nred", "pink"]):
        table = write(tmp_path / f"{day}.csv", f"y\n{rows}\n")
        outcome = summarize(capsys, "dirichlet_multinomial", table, tmp_path / "s", "--add")
        assert outcome.code == 0, outcome.err
    found = posterior(capsys, "dirichlet_multinomial", "--data", tmp_path / "s")
    assert found["p"]["mean"] == pytest.approx([0.2, 0.2, 0.2, 0.4])


def test_labels_that_version_1_saved_as_numbers_take_their_spelling(shops):
    """The first release saved this file from the rows 01,0 and 02,2."""
    fixtures = Path(__file__).parents[1] / "streams" / "fixtures" / "version1"
    Path("s").write_bytes((fixtures / "shops_from_command.stats").read_bytes())
    assert rates(shops("posterior --data s --json")) == pytest.approx({"1": 1, "2": 2})
    assert shops(ADD, ["01,4", "03,1"]).code == shops(ADD, ["02,6"]).code == 0
    expected = {"01": 2, "02": 10 / 3, "03": 1.5}
    assert rates(shops("posterior --data s --json")) == pytest.approx(expected)
