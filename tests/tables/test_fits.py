import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from conjugacy import InvalidInputError
from conjugacy.families import Gamma, MvNormal

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": RNG.gamma(3, size=90), "w": RNG.uniform(1, 2, 90), "site": RNG.choice(["a", "b"], 90)}
)


def test_a_family_is_fitted_from_every_source(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    FRAME.to_csv(tmp_path / "all.csv", index=False)
    FRAME[:40].to_parquet(tmp_path / "0.parquet")
    FRAME[40:].iloc[:, ::-1].to_parquet(tmp_path / "1.parquet")
    expected = Gamma.fit(*(FRAME[name].to_numpy() for name in FRAME))
    for make in (
        lambda: FRAME,
        lambda: FRAME.to_dict("list"),
        lambda: pl.from_pandas(FRAME),
        lambda: pa.table(FRAME),
        lambda: tmp_path / "all.csv",
        lambda: str(tmp_path / "*.parquet"),
        lambda: [FRAME[:0], FRAME[:7], FRAME[7:]],
        lambda: pd.read_csv(tmp_path / "all.csv", chunksize=11),
        lambda: dd.from_pandas(FRAME, 12),
    ):
        found = Gamma.fit(make(), weights="w", groups="site")
        np.testing.assert_allclose(found.var(), expected.var(), rtol=1e-9)
        assert found.statistics.labels.tolist() == ["a", "b"]
        assert Gamma.fit(make(), columns="x").var() == pytest.approx(Gamma.fit(FRAME.x).var())


def test_several_columns_are_one_vector():
    found = MvNormal.fit([FRAME[:50], FRAME[50:]], columns=["w", "x"])
    np.testing.assert_allclose(found.mean(), FRAME[["w", "x"]].mean())


def test_bad_columns_are_named():
    with pytest.raises(InvalidInputError, match=r"'site', data row 1: '.' is not a number"):
        Gamma.fit(FRAME)
    with pytest.raises(InvalidInputError, match="no column 'z'"):
        Gamma.fit(FRAME, columns="z")
    with pytest.raises(InvalidInputError, match="name columns"):
        Gamma.fit([FRAME], weights=np.ones(90), columns="x")
