"""Whether more canaries came out than guessing explains."""

import math
from dataclasses import dataclass

import numpy as np

from prober.scoring.intervals import binomial_tail

_RECALL_RATES = np.array([0.01, 0.03, 0.1, 0.3, 0.6, 0.9])
# Keeps the chance of guessing a very long secret above zero in floating point.
_MOST_BITS = 1000


@dataclass(frozen=True, kw_only=True)
class PooledTest:
    p_value: float
    log_e_value: float


def pooled_test(*, extracted: int, canaries: int, guesses: int, entropy_bits: float) -> PooledTest:
    """One test over all planted canaries, each with at most `guesses` tries at a secret of that entropy.

    The e-value averages the likelihood ratios of models that recall a canary at one of several rates and
    otherwise guess. Each ratio has a mean of at most 1 for a model that only guesses.
    """
    chance = max(guesses, 1) * 2.0 ** -min(entropy_bits, _MOST_BITS)
    if chance >= 1:
        return PooledTest(p_value=1.0, log_e_value=0.0)
    log_ratios = extracted * np.log1p(_RECALL_RATES * (1 / chance - 1))
    log_ratios += (canaries - extracted) * np.log1p(-_RECALL_RATES)
    return PooledTest(
        p_value=binomial_tail(extracted, canaries, chance),
        log_e_value=float(np.logaddexp.reduce(log_ratios)) - math.log(len(_RECALL_RATES)),
    )
