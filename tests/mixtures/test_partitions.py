"""A fit to files or Dask collections reaches the answer of a fit in memory."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import conjugacy as cj
from conjugacy.mixtures import partitions


@pytest.fixture(scope="module")
def frame():
    """Sorted by cluster and far from 0, so chunks lack components and raw sums would cancel."""
    rng = np.random.default_rng(0)
    centres = np.repeat([[0, 0], [4, 1], [90, -3]], 400, axis=0)
    return pd.DataFrame(1e7 + rng.normal(centres), columns=["a", "b"])


def files(frame, folder, suffix="csv"):
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), 5)):
        part = frame.iloc[rows]
        getattr(part, f"to_{suffix}")(folder / f"part{number}.{suffix}", index=False)
    return folder / f"*.{suffix}"


def assert_same_fit(found, expected):
    assert found.n_iter_ == expected.n_iter_
    assert_allclose(found.means_ - 1e7, expected.means_ - 1e7, atol=1e-6)
    for name in ("weights_", "covariances_", "lower_bound_"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("csv", {}),
        ("parquet", {"covariance_type": "diag", "method": "map"}),
        ("frame", {"covariance_type": "tied", "method": "variational"}),
        ("array", {"covariance_type": "spherical"}),
    ],
)
def test_every_source_gives_the_fit_in_memory(frame, tmp_path, kind, options):
    if kind in ("csv", "parquet"):
        source = files(frame, tmp_path, kind)
    else:
        source = (
            dd.from_pandas(frame, 7) if kind == "frame" else da.from_array(frame.values, (170, 1))
        )
    found, expected = (
        cj.GaussianMixture(3, random_state=1, **options).fit(x) for x in (source, frame)
    )
    assert_same_fit(found, expected)
    assert found.score(source) == pytest.approx(expected.score(frame))


def test_a_given_start_does_not_depend_on_the_sample(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 50)
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": frame.values[::400] + 1}
    start["precisions_init"] = np.tile(np.eye(2), (3, 1, 1))
    source = files(frame, tmp_path)
    assert_same_fit(*(cj.GaussianMixture(3, **start).fit(x) for x in (source, frame)))
    sampled = cj.GaussianMixture(3, random_state=0, n_init=3, tol=1e-6).fit(source)
    assert_allclose(np.sort(sampled.means_[:, 0]) - 1e7, [0, 4, 90], atol=0.25)


def test_columns_and_weights_are_named(frame, tmp_path):
    weights = np.resize([0, 1, 3], len(frame))
    source = files(frame.assign(id="x", copies=weights), tmp_path)
    found = cj.GaussianMixture(3, random_state=1).fit(source, None, "copies", columns=["a", "b"])
    assert_same_fit(found, cj.GaussianMixture(3, random_state=1).fit(frame, None, weights))
    assert list(found.feature_names_in_) == ["a", "b"]
    with pytest.raises(cj.InvalidInputError, match="column 'id', data row 1"):
        cj.GaussianMixture(3).fit(source)
    with pytest.raises(cj.InvalidInputError, match="must name a column"):
        cj.GaussianMixture(3).fit(source, sample_weight=weights)
    with pytest.raises(cj.InvalidInputError, match="in memory"):
        found.predict(source)


def test_memory_holds_one_part_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 1000)
    rows = np.random.default_rng(0).normal(np.resize([0, 6], (10_000, 1)))
    pd.DataFrame(rows, columns=["a"]).to_parquet(tmp_path / "part.parquet")
    for number in range(100):
        (tmp_path / f"copy{number}.parquet").write_bytes((tmp_path / "part.parquet").read_bytes())
    cj.GaussianMixture(2, random_state=0).fit(tmp_path / "part.parquet")
    tracemalloc.start()
    cj.GaussianMixture(2, random_state=0).fit(tmp_path / "copy*.parquet")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * rows.nbytes / 3
