import numpy as np
import pandas as pd
import pytest

import conjugacy as cj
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
        (other, ["--add"], "west"),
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
