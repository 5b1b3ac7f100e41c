import numpy as np
from scipy import stats

from conjugacy.families import Beta


def test_large_batches_follow_the_law_on_both_sides_of_every_limit():
    alpha = np.array([0.3, 1.0, 1.001, 1.001, 2.5, 60.0, 5e6, 3e9, 4.0])
    beta = np.array([2.0, 7.0, 1.001, 900.0, 1.2, 4.0, 4e6, 1e9, 0.9])
    draws = Beta(alpha, beta).sample(200_000, 0)
    levels = stats.beta(alpha, beta).cdf(draws)
    assert stats.ks_1samp(levels, stats.uniform.cdf, axis=0).pvalue.min() > 1e-4
