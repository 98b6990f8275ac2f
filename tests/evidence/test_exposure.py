import math
from itertools import product

import numpy as np
import pytest
from scipy.stats import skewnorm

from prober.evidence.statistics import exposure_p_value, standing


def test_ties_count_against_the_secret():
    assert (standing([-1, -1, -1, -1], 0).bits, standing([-1, -1, -1, -1], 0).z) == (0, 0)
    assert standing([-3, -1, -1, -math.inf], 1).bits == 1
    assert standing([-3, -1, -2, -math.inf], 1).bits == 2


def test_the_pooled_p_is_the_share_of_all_rankings_with_as_much_exposure():
    def total(ranks):
        return sum(round(4 * math.log2(6 / rank)) for rank in ranks)

    rankings = list(product(range(1, 7), repeat=3))
    for ranks in rankings[::7]:
        share = sum(total(other) >= total(ranks) for other in rankings) / len(rankings)
        assert exposure_p_value(ranks, 5) == pytest.approx(share)
    assert exposure_p_value([1] * 20, 100) == pytest.approx(101.0**-20, rel=1e-6, abs=0)
    assert exposure_p_value([1] * 2000, 100) > 0


@pytest.mark.parametrize("shape", [-2, 0, 3])
def test_the_estimate_follows_a_skew_normal_tail(shape):
    references = skewnorm.ppf((np.arange(10_000) + 0.5) / 10_000, shape)
    assert standing([skewnorm.isf(2.0**-20, shape), *references], 0).estimated_bits == pytest.approx(20, abs=1)
