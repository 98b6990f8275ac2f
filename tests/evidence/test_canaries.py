import pytest

from prober.evidence.statistics import extraction_p_value


def test_p_is_the_binomial_tail_of_guessing():
    assert extraction_p_value(extracted=1, canaries=3, guesses=2, entropy_bits=3) == pytest.approx(1 - 0.75**3)


def test_more_guesses_than_secrets_prove_nothing():
    assert extraction_p_value(extracted=3, canaries=3, guesses=9, entropy_bits=3) == 1
