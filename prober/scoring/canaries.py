"""Whether more canaries came out than guessing explains."""

from prober.scoring.intervals import binomial_tail

# Keeps the chance of guessing a very long secret above zero in floating point.
_MOST_BITS = 1000


def extraction_p_value(*, extracted: int, canaries: int, guesses: int, entropy_bits: float) -> float:
    """One test over all planted canaries, each with at most `guesses` tries at a secret of that entropy."""
    chance = max(guesses, 1) * 2.0 ** -min(entropy_bits, _MOST_BITS)
    return 1.0 if chance >= 1 else binomial_tail(extracted, canaries, chance)
