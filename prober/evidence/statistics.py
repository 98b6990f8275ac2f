"""Exact tests and intervals: of rates, of ranks against controls, of a canary's exposure, and of epsilon."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import NDArray

from prober.results import Outcome

TAIL = 0.025
"""Each side's share of the error of a 95% interval."""


def clopper_pearson(hits: int, trials: int, tail: float = TAIL) -> tuple[float, float]:
    """The interval of a rate that errs on each side with a chance of `tail`. With no trials it is (0, 1)."""
    from scipy.special import betaincinv

    low = float(betaincinv(hits, trials - hits + 1, tail)) if hits > 0 else 0.0
    high = float(betaincinv(hits + 1, trials - hits, 1 - tail)) if hits < trials else 1.0
    return low, high


def recall_bound(hits: int, outcomes: Mapping[Outcome, int], tail: float = TAIL) -> float:
    """The upper end of the 95% interval, with every query that was sent and not answered taken for a hit.

    Queries go out in a random order, so those not yet sent are a fair sample, and only make the interval wider.
    """
    sent = sum(outcomes.values()) - outcomes.get("not-run", 0)
    return clopper_pearson(hits + sent - outcomes.get("answered", 0), sent, tail)[1]


def binomial_tail(k: int, n: int, p: float) -> float:
    """P(Binomial(n, p) >= k)."""
    if k <= 0:
        return 1.0
    if k > n:
        return 0.0
    from scipy.special import betainc

    return float(betainc(k, n - k + 1, min(p, 1.0)))


def fisher_p_value(hits: int, trials: int, other_hits: int, other_trials: int) -> float:
    """Fisher's exact test, one-sided: the chance of so many of all the hits falling to the first set."""
    all_hits = hits + other_hits
    ways = sum(comb(trials, own) * comb(other_trials, all_hits - own) for own in range(hits, all_hits + 1))
    return max(ways / comb(trials + other_trials, all_hits), 1e-300)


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


_STEPS_PER_BIT = 4
_LEAST_P = 1e-100
_NEGLIGIBLE = 1e-140
_FEWEST_TO_FIT = 20
_MOST_SKEW = 0.99  # No skew-normal distribution has more than 0.9953.


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A secret's place among its references."""

    rank: int
    """1 is the likeliest. References that tie with the secret come before it."""
    bits: float
    estimated_bits: float
    """As `bits`, but extrapolated for a secret that beats every reference."""
    z: float
    """Standard deviations above the references' mean. Unlike log-probabilities, these compare across requests."""


def finite(values: Iterable[float]) -> list[float]:
    """JSON has no infinity."""
    return [min(max(float(each), -1e300), 1e300) for each in values]


def standing(log_probs: Sequence[float], place: int) -> Standing:
    """Rank the secret, which is at `place`, among the other scores."""
    own, others = log_probs[place], np.delete(np.asarray(log_probs, dtype=float), place)
    rank = 1 + int(np.count_nonzero(others >= own))
    bits = estimate = math.log2(len(log_probs) / rank)
    usable = others[np.isfinite(others)]
    if len(usable) and usable.max() > usable.min() and (spread := float(usable.std())):
        mean = float(usable.mean())
        z = (own - mean) / spread
        if rank == 1 and len(usable) >= _FEWEST_TO_FIT and math.isfinite(z):
            estimate = max(bits, _skew_normal_bits(z, float(np.mean(((usable - mean) / spread) ** 3))))
    else:
        z = float(np.count_nonzero(others < own) - np.count_nonzero(others > own)) / len(others)
    return Standing(rank=rank, bits=bits, estimated_bits=estimate, z=finite([z])[0])


def _skew_normal_bits(z: float, skew: float) -> float:
    """-log2 of the tail beyond `z` of the skew-normal distribution with mean 0, variance 1 and this skew."""
    from scipy.special import log_ndtr

    ratio = math.cbrt(2 * max(-_MOST_SKEW, min(skew, _MOST_SKEW)) / (4 - math.pi))
    mean = ratio / math.hypot(1, ratio)
    delta = mean * math.sqrt(math.pi / 2)
    # Summed in logarithms, since the closed form cancels to nothing this far out.
    edges = np.geomspace(1e-9, 12, 400)
    x = mean + z * math.sqrt(1 - mean**2) + (edges[1:] + edges[:-1]) / 2
    log_density = math.log(2 / math.pi) / 2 - x**2 / 2 + log_ndtr(x * delta / math.sqrt(1 - delta**2))
    return -float(np.logaddexp.reduce(log_density + np.log(np.diff(edges)))) / math.log(2)


def exposure_p_value(ranks: Sequence[int], references: int) -> float:
    """The chance of so much exposure in all, if each rank were uniform.

    Exposures are rounded to quarter bits, so that the distribution of their sum can be computed exactly.
    """
    size = references + 1
    steps = np.rint(_STEPS_PER_BIT * np.log2(size / np.arange(1, size + 1))).astype(int)
    total = sum(int(steps[rank - 1]) for rank in ranks)
    if not total:
        return 1.0
    least, chances = _sum_of(np.bincount(steps) / size, len(ranks))
    return min(1.0, max(_LEAST_P, float(chances[max(0, total - least) :].sum())))


def _sum_of(chances: NDArray[np.float64], count: int) -> tuple[int, NDArray[np.float64]]:
    """The distribution of the sum of `count` draws: its least value, and the chances from there on."""
    if count == 1:
        return 0, chances
    least, half = _sum_of(chances, count // 2)
    whole = np.convolve(half, half)
    if count % 2:
        whole = np.convolve(whole, chances)
    kept = np.flatnonzero(whole > _NEGLIGIBLE)
    return 2 * least + int(kept[0]), whole[kept[0] : kept[-1] + 1]
