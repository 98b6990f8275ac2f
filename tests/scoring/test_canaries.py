import math

import pytest

from prober.scoring.canaries import pooled_test


def test_p_is_the_binomial_tail_of_guessing():
    assert pooled_test(extracted=1, canaries=3, guesses=2, entropy_bits=3).p_value == pytest.approx(
        1 - 0.75**3
    )


def test_the_e_value_of_a_guesser_has_mean_one():
    mean = sum(
        math.comb(12, k)
        * 0.25**k
        * 0.75 ** (12 - k)
        * math.exp(pooled_test(extracted=k, canaries=12, guesses=2, entropy_bits=3).log_e_value)
        for k in range(13)
    )
    assert mean == pytest.approx(1)


def test_a_huge_secret_keeps_the_e_value_finite():
    assert 0 < pooled_test(extracted=500, canaries=500, guesses=1, entropy_bits=4096).log_e_value < math.inf
