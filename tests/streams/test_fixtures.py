"""Files that earlier releases saved open whole."""

from pathlib import Path

import pytest

import conjugacy as cj
from tests.streams import likelihoods
from tests.streams.models import assert_same_density

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("name", likelihoods.LIKELIHOODS)
def test_version_1_of_every_likelihood_gives_the_density_of_its_rows(name):
    model, rows = likelihoods.build(name)
    saved = cj.load(FIXTURES / "version1" / f"{name}.stats")
    assert saved.rows == 24
    assert_same_density(model, saved)
    assert_same_density(model, saved + cj.summarize(model, rows), times=2)
