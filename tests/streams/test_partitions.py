import os
import time

import numpy as np
import pandas as pd
import pytest

import conjugacy as cj
from tests.streams import models
from tests.streams.models import SITES, assert_same, build, table

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.mark.parametrize(("partitions", "labels"), [(1, SITES), (20, [1, 2, 3])])
def test_partitions_give_the_posterior_of_all_rows(partitions, labels):
    model, data = build(models.slopes, table(), labels)
    frame = pd.DataFrame(data | {"site": np.array(labels)[data["site"]], "note": "unused"})
    spread = dd.from_pandas(frame.sort_values("site", ignore_index=True), partitions)
    assert_same(cj.posterior(model, data=spread), cj.posterior(model))
    kept = spread[spread.site != labels[0]]  # some partitions are now empty
    assert cj.summarize(model, kept).rows == (data["site"] != 0).sum()


def test_a_bad_cell_names_its_partition():
    model, data = build(models.slopes, table())
    data["x"][45] = np.nan
    with pytest.raises(cj.InvalidInputError, match="Partition 2, column 'x', data row 6"):
        cj.summarize(model, dd.from_pandas(pd.DataFrame(data), 3))


def test_a_worker_that_dies_loses_no_row_and_repeats_none(tmp_path):
    model, data = build(models.slopes, table(2400))
    frame, folder = pd.DataFrame(data), str(tmp_path)

    def load(number):
        """The first worker to be asked for a sixth partition dies, with its earlier results."""
        with open(os.path.join(folder, f"{os.getpid()}.log"), "a+") as log:
            log.write(f"{number}\n")
            log.seek(0)
            asked = len(log.readlines())
        if asked == 6 and not os.path.exists(os.path.join(folder, "died")):
            os.mkdir(os.path.join(folder, "died"))
            os._exit(1)
        time.sleep(0.05)
        return frame[number::24]

    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster):
        statistics = cj.summarize(model, dd.from_map(load, range(24), meta=frame[:0]))
        fitted = cj.families.Normal.fit(dd.from_pandas(frame, 5)["y"])
    loads = [line for log in tmp_path.glob("*.log") for line in log.read_text().split()]
    assert (tmp_path / "died").exists() and len(loads) > 24
    assert statistics.rows == 2400
    assert_same(post := cj.posterior(model, data=statistics), cj.posterior(model))
    assert post.inputs.digest_of("obs") == cj.posterior(model).inputs.digest_of("obs")
    assert fitted.std() == pytest.approx(data["y"].std(), rel=1e-12)
