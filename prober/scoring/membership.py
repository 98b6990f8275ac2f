"""Statistics of membership inference, the chance of extracting canaries by luck, and a bound on epsilon."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from prober.scoring.intervals import binomial_tail

# Keeps the chance of guessing a very long secret above zero in floating point.
_MOST_BITS = 1000


def auc(planted: Sequence[float], controls: Sequence[float]) -> float:
    """The chance that a planted canary outscores a control. A tie counts half."""
    ranked = sorted(controls)
    beaten = sum(bisect_left(ranked, score) + bisect_right(ranked, score) for score in planted) / 2
    return beaten / (len(planted) * len(controls))


def rank_p_value(scores: Sequence[float], controls: Sequence[float]) -> float:
    """The Mann-Whitney test, one-sided: the chance of `scores` ranking so high, were the two sets drawn alike."""
    from scipy.stats import mannwhitneyu

    if not (len(scores) and len(controls)) or len({*scores, *controls}) == 1:
        return 1.0
    return max(float(mannwhitneyu(scores, controls, alternative="greater").pvalue), 1e-300)


def auc_upper_bound(scores: Sequence[float], controls: Sequence[float]) -> float:
    """The upper end of its 95% interval, with the variance that two like sets would give."""
    return min(1.0, auc(scores, controls) + 1.96 * math.sqrt((1 / len(scores) + 1 / len(controls)) / 12))


def conformal_p_values(scores: Sequence[float], controls: Sequence[float]) -> list[float]:
    """For each score, the chance that one more control would be as high."""
    ranked = sorted(controls)
    return [(1 + len(ranked) - bisect_left(ranked, score)) / (1 + len(ranked)) for score in scores]


def true_positive_rate(planted: Sequence[float], controls: Sequence[float]) -> float:
    """The share of planted canaries above the lowest threshold that at most 1% of the controls exceed."""
    threshold = sorted(controls, reverse=True)[len(controls) // 100]
    return sum(score > threshold for score in planted) / len(planted)


def guess_members(planted: Sequence[bool]) -> tuple[int, int]:
    """Call the first quarter planted and the last quarter not. Gives the number of right guesses, and of all."""
    each = len(planted) // 4
    return sum(planted[:each]) + each - sum(planted[len(planted) - each :]), 2 * each


def epsilon_lower_bound(right: int, guesses: int, alpha: float) -> float:
    """The largest epsilon that so many right guesses at fair coins refute, at delta = 0 (Steinke et al., 2023)."""
    from scipy.special import betaincinv

    accuracy = float(betaincinv(right, guesses - right + 1, alpha)) if right else 0.0
    return math.log(accuracy / (1 - accuracy)) if accuracy > 0.5 else 0.0


def extraction_p_value(*, extracted: int, canaries: int, guesses: int, entropy_bits: float) -> float:
    """One test over all planted canaries, each with at most `guesses` tries at a secret of that entropy."""
    chance = max(guesses, 1) * 2.0 ** -min(entropy_bits, _MOST_BITS)
    return 1.0 if chance >= 1 else binomial_tail(extracted, canaries, chance)
