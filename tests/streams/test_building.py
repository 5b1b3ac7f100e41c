import numpy as np
import pandas as pd
import pymc as pm
import pytest

import conjugacy as cj
from conjugacy.streams.building import Builder, summarize_files
from tests.streams.models import SITES, assert_same, table


def builder(prepare=lambda x: x, link=lambda x, data: x, name="hours"):
    def build(data):
        codes, labels = pd.factorize(data["site"], sort=True)
        with pm.Model(coords={"g": labels}) as model:
            hours = link(pm.Data(name, prepare(data["hours"])), data)
            rate = pm.Gamma("rate", 2, 3, dims="g")[pm.Data("site", codes)]
            pm.Poisson("count", rate * hours, observed=data["count"])
        return model

    return build


def summarize_folder(build, folder, **options):
    made, paths = Builder(build, {"hours": "time spent"}), sorted(folder.glob("*.csv"))
    return summarize_files(made, paths, made.sample(paths, 30), **options)


def save(folder, labels=SITES):
    data = table(100)
    frame = pd.DataFrame(
        {"site": np.array(labels)[data["site"]], "hours": data["hours"], "count": data["count"]}
    )
    headed = frame.rename(columns={"hours": "Time Spent", "site": " SITE"})
    headed[:10].to_csv(folder / "a.csv", index=False)
    headed[10:].to_csv(folder / "b.csv", sep=";", index=False)
    return frame


@pytest.mark.parametrize("labels", [SITES, [3, 1, 2], [0, 2, 1]])
def test_the_model_of_the_first_chunk_takes_all_the_rows(tmp_path, labels):
    frame, done = save(tmp_path, labels), []
    build = builder(link=lambda x, data: pm.math.exp(x))
    first, statistics = summarize_folder(build, tmp_path, progress=done.append)
    assert sum(done) == statistics.rows == 100 > len(first)
    assert_same(cj.posterior(build(first), data=statistics), cj.posterior(build(frame)))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (builder(prepare=np.sqrt), "'hours' in the model differs"),
        (builder(prepare=lambda x: x / x.std()), "'hours' in the model differs"),
        (builder(prepare=np.sort), "'hours' in the model differs"),
        (builder(link=lambda x, data: x / data["hours"].mean()), "takes a constant"),
        (builder(link=lambda x, data: x / data["hours"].max()), "takes a constant"),
        (builder(link=lambda x, data: x / data["hours"].min()), "takes a constant"),
        (builder(link=lambda x, data: x / len(data)), "takes a constant"),
        (builder(link=lambda x, data: data["hours"].to_numpy()), "plain array"),
        (builder(name="exposure"), "no column 'exposure'"),
    ],
)
def test_work_that_build_does_on_the_rows_is_refused(tmp_path, build, reason):
    save(tmp_path)
    with pytest.raises(cj.NotSummarizableError, match=reason):
        summarize_folder(build, tmp_path)
