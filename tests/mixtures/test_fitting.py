import numpy as np
from numpy.testing import assert_allclose

from conjugacy.mixtures import Rows
from conjugacy.mixtures.fitting import kmeans


def test_kmeans_moves_an_empty_cluster_to_where_it_is_needed():
    x = np.array([[0.0], [1.0], [10.0], [11.0], [20.0], [23.0]])
    found = kmeans(x, Rows(x), np.array([[0.0], [12.0], [500.0]]), "diagonal")
    assert_allclose(found.means[:, 0], [0.5, 10.5, 21.5])
    assert_allclose(found.scatter[:, 0], [0.5, 0.5, 4.5])
