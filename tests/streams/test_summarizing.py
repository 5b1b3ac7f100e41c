import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest

import conjugacy as cj
from tests.streams import models
from tests.streams.models import SITES, assert_same, build, rows_of, table


@pytest.mark.parametrize("define", models.EXACT)
def test_any_chunking_and_order_gives_the_posterior_of_all_rows(define, tmp_path):
    whole, data = build(define, table())
    small, own = build(define, table(4, seed=1))
    expected = cj.posterior(whole)
    pieces = np.split(np.random.default_rng(2).permutation(60), [1, 1, 2, 4, 7, 30])
    chunks = [rows_of(data, piece) for piece in pieces]
    assert_same(streamed := cj.posterior(small, data=iter(chunks)), expected)
    assert streamed.inputs.digest_of("obs") == expected.inputs.digest_of("obs")
    assert_same(cj.posterior(small, data=data), expected)
    statistics = sum(cj.summarize(small, chunk) for chunk in reversed(chunks))
    statistics.save(tmp_path / "saved")
    assert cj.load(tmp_path / "saved").rows == 60
    assert_same(cj.posterior(small, data=cj.load(tmp_path / "saved")), expected)
    assert_same(
        cj.posterior(small, data=chunks[0]).update(chunks[1:-1]).update(chunks[-1]), expected
    )
    both, _ = build(define, table() | {k: np.concatenate([own[k], data[k]]) for k in data})
    assert_same(cj.posterior(small).update(statistics), cj.posterior(both))


def test_a_multilevel_model_is_sampled_from_statistics():
    whole, data = build(models.multilevel, table(300))
    small, _ = build(models.multilevel, table(2))
    statistics = cj.summarize(small, [rows_of(data, slice(i, i + 70)) for i in range(0, 300, 70)])
    options = {"draws": 500, "random_seed": 1, "quiet": True}
    found = cj.sample(model=small, data=statistics, **options)["posterior"]
    expected = cj.sample(model=whole, **options)["posterior"]
    error = np.hypot(*(tree.attrs["log_evidence_error"] for tree in (found, expected)))
    assert abs(found.attrs["log_evidence"] - expected.attrs["log_evidence"]) < 5 * error
    for name in ("sigma", "b"):  # at least a quarter of the 1,000 draws are effective
        error = expected[name].std() * np.sqrt(2 / 250)
        assert abs(found[name].mean() - expected[name].mean()) < 5 * error


def sources(frame, folder):
    frame.to_csv(folder / "all.csv", index=False)
    frame.to_parquet(folder / "all.parquet", row_group_size=7)
    (folder / "parts").mkdir()
    for part in range(3):
        frame[part::3].to_csv(folder / f"part{part}.csv.gz", sep=";", index=False)
        frame[part::3].to_parquet(folder / "parts" / f"{part}.parquet")
    return [
        frame,
        frame.astype({"site": "category", "count": "Int64"}).rename(columns=str.upper),
        pl.from_pandas(frame),
        pl.from_pandas(frame).with_columns(pl.col("site").cast(pl.Categorical)).lazy(),
        pa.table(frame),
        pa.table(frame).to_reader(11),
        frame.to_dict("list"),
        pd.read_csv(folder / "all.csv", chunksize=13),
        folder / "all.csv",
        str(folder / "all.parquet"),
        str(folder / "part*.csv.gz"),
        folder / "parts",
        [folder / "part0.csv.gz", frame[1::3], folder / "parts" / "2.parquet"],
    ]


@pytest.mark.parametrize("read", [cj.summarize, lambda model, source: source])
def test_every_source_with_labels_for_groups(read, tmp_path):
    whole, data = build(models.rates, table())
    small, _ = build(models.rates, table(3))
    frame = pd.DataFrame(data | {"site": np.array(SITES)[data["site"]]})
    for source in sources(frame, tmp_path):
        assert_same(cj.posterior(small, data=read(small, source)), cj.posterior(whole))


def test_a_matrix_comes_from_lists_from_named_headers_or_from_coords(tmp_path):
    whole, data = build(models.regression, table())
    small, _ = build(models.regression, table(3))
    frame = pd.DataFrame({"u": data["X"][:, 0], "v": data["X"][:, 1], "height": data["y"]})
    named = cj.summarize(small, frame, columns={"X": ["u", "v"], "y": "height"})
    assert_same(cj.posterior(small, data=named), cj.posterior(whole))
    pd.DataFrame({"X": list(data["X"]), "y": data["y"]}).to_parquet(tmp_path / "lists.parquet")
    assert_same(cj.posterior(small, data=tmp_path / "lists.parquet"), cj.posterior(whole))
    with pm.Model(coords={"feature": ["u", "v"]}) as labelled:
        dims = {"X": ("row", "feature"), "y": "row"}
        models.regression(lambda name: pm.Data(name, data[name][:3], dims=dims[name]))
    assert_same(cj.posterior(labelled, data=[frame.assign(y=data["y"])]), cj.posterior(whole))


def test_data_near_a_billion_keep_their_digits():
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(40_000, 2)) + np.array([1e9, 0])}
    data["y"] = data["X"] @ [1.0, 2.0] + rng.normal(size=40_000)
    with pm.Model() as model:
        design = pm.Data("X", data["X"][:2]) - np.array([1e9, 0])
        mean = pm.Normal("a", 1e9, 100) + design @ pm.Normal("b", 0, 10, shape=2)
        pm.Normal("obs", mean, 1, observed=pm.Data("y", data["y"][:2]))
    design = np.column_stack([np.ones(40_000), data["X"] - [1e9, 0]])
    precision = design.T @ design + np.diag([1e-4, 1e-2, 1e-2])
    exact = np.linalg.solve(precision, design.T @ (data["y"] - 1e9))
    for size in (40_000, 9_000, 700):
        chunks = (rows_of(data, slice(i, i + size)) for i in range(0, 40_000, size))
        post = cj.posterior(model, data=chunks)
        found = np.r_[post["a"].mean() - 1e9, post["b"].mean()]
        assert (abs(found - exact) < 0.01 * np.sqrt(np.diag(np.linalg.inv(precision)))).all()


def test_a_generator_may_reuse_its_arrays():
    whole, data = build(models.rates, table())

    def chunks():
        buffers = {name: np.empty(10, values.dtype) for name, values in data.items()}
        for start in range(0, 60, 10):
            for name, values in data.items():
                buffers[name][:] = values[start : start + 10]
            yield buffers

    done = []
    statistics = cj.summarize(whole, chunks(), progress=done.append)
    assert done == [10] * 6
    assert_same(cj.posterior(whole, data=statistics), cj.posterior(whole))


def test_the_model_and_the_data_may_each_be_left_out():
    model, data = build(models.rates, table())
    with model:
        for statistics in (cj.summarize(), cj.summarize(data), cj.summarize(data=data)):
            assert_same(cj.posterior(data=statistics), cj.posterior())


def test_an_observation_that_the_model_repeats_is_counted_as_often():
    with pm.Model():
        pm.Normal("y", pm.Normal("m", 1, 2), 1.2, observed=[3.0], shape=3)
        assert_same(cj.posterior(data=cj.summarize()), cj.posterior())
