"""Files that earlier releases saved open whole."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import conjugacy as cj
from conjugacy.model.factors import Factor
from tests.streams import likelihoods, models
from tests.streams.models import assert_same_density

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("name", likelihoods.LIKELIHOODS)
def test_version_1_of_every_likelihood_gives_the_density_of_its_rows(name):
    model, rows = likelihoods.build(name)
    saved = cj.load(FIXTURES / "version1" / f"{name}.stats")
    assert saved.rows == 24
    assert_same_density(model, saved)
    assert_same_density(model, saved + cj.summarize(model, rows), times=2)


@pytest.mark.parametrize("name", [name for name in likelihoods.LIKELIHOODS if name != "beta_mean"])
def test_the_order_of_a_densitys_terms_does_not_matter(name, monkeypatch):
    """Version 1 gave two terms of `beta_mean` one name, so there their order is all that tells."""
    model, _ = likelihoods.build(name)
    saved = [cj.load(FIXTURES / "version1" / f"{name}.stats"), cj.summarize(model)]
    reverse_terms(monkeypatch)
    for statistics in saved:
        assert_same_density(model, statistics)


def reverse_terms(monkeypatch):
    original = Factor.atoms.func
    monkeypatch.setattr(Factor, "atoms", property(lambda factor: original(factor)[::-1]))


def test_compound_terms_are_told_apart_by_their_values(monkeypatch):
    model, _ = likelihoods.build("beta_mean")
    statistics = cj.summarize(model)
    reverse_terms(monkeypatch)
    assert_same_density(model, statistics)


def test_a_file_that_version_1_counted_is_still_known(tmp_path):
    model, _ = likelihoods.build("rates")
    table = FIXTURES / "version1" / "rates.csv"
    cj.load(FIXTURES / "version1" / "rates_from_file.stats").save(tmp_path / "again")
    saved = cj.load(tmp_path / "again")
    (tmp_path / "rates.csv").write_bytes(table.read_bytes() + b"0,1.5,2\n")
    for path in (table, tmp_path / "rates.csv"):
        with pytest.raises(cj.InvalidInputError, match="counted already"):
            saved + cj.summarize(model, path)
    assert (saved + cj.summarize(model, table, new_rows=True)).rows == 48


def test_a_new_group_joins_version_1():
    day = {"site": np.array([0, 1]), "hours": np.array([2.0, 1.0]), "count": np.array([7, 4])}
    added = cj.summarize(models.build(models.rates, day, ["west", "east"])[0])
    rows = pd.DataFrame(likelihoods.build("rates")[1])
    both = pd.concat([rows, pd.DataFrame(day | {"site": [3, 1]})])
    whole, _ = models.build(models.rates, both, [*models.SITES, "west"])
    saved = cj.load(FIXTURES / "version1" / "rates.stats")
    assert_same_density(whole, saved + added)
    assert_same_density(whole, added + saved)
