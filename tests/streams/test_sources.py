"""However rows are split, ordered and saved, each is counted once."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conjugacy as cj
from conjugacy.streams.building import Builder, summarize_files
from tests.streams.models import assert_same

SHOPS = ["01", "1", "3.10", "3.1", "no", "café", "1234567890123456781", "1234567890123456782"]
WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "index.csv": lambda rows, path: rows.to_csv(path, lineterminator="\r\n", encoding="utf-8-sig"),
    "csv.gz": lambda rows, path: rows.iloc[:, ::-1].to_csv(path, index=False, sep="\t"),
    "semicolon.csv": lambda rows, path: rows.to_csv(
        path, index=False, sep=";", decimal=",", float_format="%.15f"
    ),
    "parquet": lambda rows, path: rows.to_parquet(path, row_group_size=7),
    "xlsx": lambda rows, path: rows.to_excel(path, index=False),
}


def save(rows, stem, kind="csv"):
    WRITERS[kind](rows, path := Path(f"{stem}.{kind}"))
    return path


def orders(count, seed=0, kind="counts"):
    rng = np.random.default_rng(seed)
    values = {
        "counts": rng.poisson(3, count),
        "flags": rng.integers(2, size=count),
        "amounts": rng.gamma(3, size=count),
    }
    return pd.DataFrame({"shop": rng.choice(SHOPS, count), "y": values[kind]})


def build(data):
    codes, shops = pd.factorize(data["shop"], sort=True)
    with pm.Model(coords={"shops": shops}) as model:
        level = pm.Normal("level", 1, 2, dims="shops")[pm.Data("shop", codes)]
        pm.Normal("obs", level, 1.5, observed=pm.Data("y", data["y"].astype(float)))
    return model


MODEL = build(pd.DataFrame({"shop": SHOPS, "y": 0}))


def summarize(path, **options):
    return cj.summarize(MODEL, path, labels=True, **options)


@settings(max_examples=25, deadline=None)
@given(st.data())
def test_any_split_order_and_format_gives_the_statistics_of_the_whole(data):
    rows = orders(40, data.draw(st.integers(0, 999)), "amounts")
    order = rows.sort_values("shop").index if data.draw(st.booleans()) else rows.index
    cuts = sorted(data.draw(st.sets(st.integers(1, 39), max_size=3)))
    pieces = data.draw(st.permutations(np.split(order.to_numpy(), cuts)))
    with tempfile.TemporaryDirectory() as folder:
        builder, saved, kept = Builder(build), None, Path(folder, "kept")
        for day, piece in enumerate(pieces):
            paths = [
                save(rows.loc[piece], f"{folder}/{day}", data.draw(st.sampled_from([*WRITERS])))
            ]
            _, new = summarize_files(builder, paths, builder.sample(paths, 5), saved=saved)
            (new if saved is None else saved + new).save(kept)
            saved = cj.load(kept)
    assert saved.rows == 40
    assert_same(cj.posterior(build(rows), data=saved), cj.posterior(build(rows)))


CHANGES = {
    "saved again": lambda old, new: old,
    "grown": lambda old, new: pd.concat([old, new]),
    "grown on top": lambda old, new: pd.concat([new, old]),
    "grown at both ends": lambda old, new: pd.concat([new[:30], old, new[30:]]),
    "grown in each group": lambda old, new: pd.concat([old, new]).sort_values(
        "shop", kind="stable"
    ),
    "a moving window": lambda old, new: pd.concat([old[len(old) // 2 :], new]),
    "cut short": lambda old, new: old[:100],
    "shuffled": lambda old, new: old.sample(frac=1, random_state=0),
    "another column": lambda old, new: old.assign(note="checked"),
}


@settings(max_examples=60, deadline=None)
@given(
    st.sampled_from([*CHANGES]),
    st.sampled_from(["counts", "flags", "amounts"]),
    st.tuples(*[st.sampled_from([kind for kind in WRITERS if kind != "xlsx"])] * 2),
    st.integers(0, 999),
)
def test_rows_are_known_again_in_any_file(change, kind, formats, seed):
    old, new = orders(1200, seed, kind), orders(300, seed + 1000, kind)
    old = old.sort_values("shop", kind="stable") if change == "grown in each group" else old
    with tempfile.TemporaryDirectory() as folder:
        summarize(save(old, f"{folder}/old", formats[0])).save(f"{folder}/kept")
        saved = cj.load(f"{folder}/kept")
        again = summarize(save(CHANGES[change](old, new), f"{folder}/copy", formats[1]))
        assert (saved + summarize(save(new, f"{folder}/old", formats[1]))).rows == 1500
    for left, right in ((saved, again), (again, saved)):
        with pytest.raises(cj.InvalidInputError, match=r"counted already.*new_rows=True"):
            left + right


@pytest.mark.parametrize("change", ["saved again", "grown", "grown on top", "shuffled"])
def test_a_long_file_is_known_again(change, tmp_path):
    kind = "counts" if change == "shuffled" else "flags"  # a total of flags recurs by chance
    old, new = orders(100_000, 0, kind), orders(70_000, 1, kind)
    saved = summarize(save(old, tmp_path / "log"))
    CHANGES[change](old, new).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(cj.InvalidInputError, match="counted already"):
        saved + summarize(tmp_path / "log.parquet")


@pytest.mark.parametrize(
    ("rate", "count", "dated"), [(0.02, 80, True), (0.02, 900, False), (3, 24, False)]
)
def test_a_month_of_new_days_under_one_name_is_counted(rate, count, dated, tmp_path):
    rng, parts = np.random.default_rng(0), []
    for day in range(30):
        rows = pd.DataFrame({"shop": np.resize(SHOPS, count), "y": rng.poisson(rate, count)})
        rows = rows.assign(date=f"2026-01-{day + 1}") if dated else rows
        parts.append(summarize(save(rows, tmp_path / "today")))
    assert sum(parts).rows == 30 * count


def test_what_could_be_chance_is_put_to_the_user(tmp_path):
    quiet = pd.DataFrame({"shop": "no", "y": np.zeros(90, int)})
    first = summarize(save(quiet[:70], tmp_path / "today"))
    with pytest.raises(cj.InvalidInputError, match="cannot be told"):
        first + summarize(today := save(quiet, tmp_path / "today"))
    assert (first + summarize(today, new_rows=True)).rows == 160
    assert (first + summarize(other := save(quiet, tmp_path / "tuesday"))).rows == 160
    with pytest.warns(UserWarning, match="Both are counted"):
        assert summarize([today, other]).rows == 180
