import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import conjugacy as cj
from conjugacy.streams.storage import VERSION
from tests.streams.models import assert_same

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = {
    "site": [0, 1, 1, 2, 0],
    "x": [0.5, 1.0, 2.0, 1.5, 3.0],
    "y": [1.25, -0.5, 0.75, 2.0, 3.5],
    "count": [3, 0, 2, 5, 4],
}


def survey(sites=("north", "east", "south"), noise=1.5, link=lambda x: x, prior=2.0, rows=5):
    with pm.Model(coords={"g": sites}) as model:
        site, x, y, count = (pm.Data(name, values[:rows]) for name, values in ROWS.items())
        mean = pm.Normal("a", 1, prior, dims="g")[site] + pm.Normal("b", -1, prior) * link(x)
        pm.Normal("height", mean, noise, observed=y)
        pm.Poisson("seen", pm.Gamma("rate", prior, 3) * x, observed=count)
    return model


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_version_is_read(version):
    """Each was written by `cj.summarize(survey(), ROWS).save(...)`, and is never rewritten."""
    statistics = cj.load(FIXTURES / f"version{version}/survey.stats")
    post = cj.posterior(survey(rows=1), data=statistics)
    assert_same(post, cj.posterior(survey()))
    assert post["rate"].mean() == pytest.approx((2 + 14) / (3 + 8))
    assert post.inputs.digest_of("height") == cj.posterior(survey()).inputs.digest_of("height")


def test_other_priors_and_row_counts_have_the_same_fingerprint():
    statistics = cj.summarize(survey(), ROWS)
    assert cj.summarize(survey(prior=7.0, rows=1)).fingerprint == statistics.fingerprint
    assert_same(
        cj.posterior(survey(prior=7.0, rows=2), data=statistics), cj.posterior(survey(prior=7.0))
    )


def test_a_prior_of_another_family_or_hierarchy_is_fine():
    def model(scale, mean):
        with pm.Model() as built:
            pm.Normal("y", pm.Normal("m", mean(), 2), scale("sigma"), observed=ROWS["y"])
        return cj.summarize(built).fingerprint

    first = model(lambda name: pm.HalfNormal(name, 2), lambda: 0.0)
    assert first == model(lambda name: pm.Exponential(name, 1), lambda: pm.Normal("top"))
    assert first == model(lambda name: pm.Uniform(name, 0, 10), lambda: 3.0)
    assert first == model(lambda name: pm.HalfCauchy(name, 1), lambda: 3.0)


@pytest.mark.parametrize(
    "change",
    [
        {"noise": 1.5000001},
        {"link": pm.math.log},
        {"link": lambda x: x + 1e-9},
        {"link": lambda x: pm.math.switch(x > 1000, 0, x)},
    ],
)
def test_another_likelihood_is_refused(change):
    statistics, other = cj.summarize(survey()), survey(**change)
    assert cj.summarize(other).fingerprint != statistics.fingerprint
    for use in (
        cj.posterior(other).update,
        lambda s: cj.posterior(other, data=s),
        cj.summarize(other).__add__,
    ):
        with pytest.raises(cj.InvalidInputError, match="another likelihood"):
            use(statistics)


def test_the_same_file_is_not_added_twice(tmp_path):
    model, today, saved = survey(), tmp_path / "today.csv", tmp_path / "saved"
    pd.DataFrame(ROWS).to_csv(today)
    cj.summarize(model, today).save(saved)
    cj.summarize(model, ROWS).save(tmp_path / "memory")
    renamed = shutil.copy(today, tmp_path / "renamed.csv")
    for twice in (
        lambda: cj.load(saved) + cj.summarize(model, renamed),
        lambda: cj.load(tmp_path / "memory") + cj.load(tmp_path / "memory"),
        lambda: cj.summarize(model, [today, tmp_path / "tod*.csv"]),
        lambda: cj.summarize(model, [today, renamed]),
        lambda: cj.posterior(model, data=today).update(today),
        lambda: cj.posterior(model, data=saved).update(today),
    ):
        with pytest.raises(cj.InvalidInputError, match="same file twice"):
            twice()
    assert cj.summarize(model, [today, renamed], new_rows=True).rows == 10


def test_a_truncated_or_damaged_file_is_refused(tmp_path):
    content, path = (FIXTURES / "version1/survey.stats").read_bytes(), tmp_path / "bad"
    at = content.index(b"\x93NUMPY") + 130
    flipped = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
    for bad in [
        *(content[:n] for n in range(0, len(content), 97)),
        content[:-1],
        flipped,
        b"y\n1\n",
    ]:
        path.write_bytes(bad)
        with pytest.raises(cj.InvalidInputError, match="truncated or damaged"):
            cj.load(path)


def test_a_newer_version_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new", "w") as archive:
        header = {"format": "conjugacy-statistics", "version": VERSION + 1}
        archive.writestr("header.json", json.dumps(header))
    with pytest.raises(cj.InvalidInputError, match=f"version {VERSION + 1}.*Upgrade"):
        cj.load(tmp_path / "new")


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    statistics, path = cj.summarize(survey()), tmp_path / "saved"
    statistics.save(path)

    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="No space"):
        (statistics + statistics).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert cj.load(path).rows == 5


def test_a_save_keeps_the_mode_and_spares_what_is_not_ours_to_replace(tmp_path):
    statistics, path, link = cj.summarize(survey()), tmp_path / "saved", tmp_path / "link"
    statistics.save(path)
    path.chmod(0o640)
    link.symlink_to(path)
    (statistics + statistics).save(link)
    assert (path.stat().st_mode & 0o777, cj.load(path).rows, link.is_symlink()) == (0o640, 10, True)
    path.chmod(0o444)
    (table := tmp_path / "rows.csv").write_text("y\n1\n")
    for target, cause in [(path, "read-only"), (table, "no file of saved"), (tmp_path, "no file")]:
        with pytest.raises(cj.InvalidInputError, match=cause):
            statistics.save(target)
    assert (cj.load(path).rows, table.read_text()) == (10, "y\n1\n")
