import numpy as np
import pytest
from numpy.testing import assert_array_equal

from conjugacy.numerics import grouping


@pytest.mark.parametrize("top", [3, 10**6, 2**40])
def test_codes_follow_lexical_order(top):
    rng = np.random.default_rng(0)
    table = rng.integers(top, size=(40, 3))[rng.integers(40, size=200)]
    codes, member = grouping.group_codes(table.T, len(table))
    distinct, inverse = np.unique(table, axis=0, return_inverse=True)
    assert_array_equal(codes, inverse)
    assert_array_equal(table[member], distinct)


@pytest.mark.parametrize("shape", [(300,), (300, 1), (300, 3), (300, 2, 2), (0, 2)])
@pytest.mark.parametrize("order", "CF")
def test_real_rows_are_told_apart_by_their_last_digit(shape, order):
    values = [0.0, -0.0, 1.0, -1.0, np.nextafter(1, 2), 1e300, np.inf]
    table = np.asarray(np.random.default_rng(1).choice(values, shape), order=order)
    codes, member = grouping.distinct_rows(table)
    assert_array_equal(table[member][codes], table)
    assert len(member) == len({tuple(np.ravel(row)) for row in table})


def test_rows_that_share_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(np, "einsum", lambda _, bits, __: bits[:, 0])
    table = np.array([[1.0, 2], [1, 3], [1, 2]])
    codes, member = grouping.distinct_rows(table)
    assert len(member) == 2
    assert_array_equal(table[member][codes], table)
