"""Exact binomial statistics: intervals, tails and Fisher's test."""

from math import comb

TAIL = 0.025
"""Each side's share of the error of a 95% interval."""


def clopper_pearson(hits: int, trials: int, tail: float = TAIL) -> tuple[float, float]:
    """The interval of a rate that errs on each side with a chance of `tail`. With no trials it is (0, 1)."""
    from scipy.special import betaincinv

    low = float(betaincinv(hits, trials - hits + 1, tail)) if hits > 0 else 0.0
    high = float(betaincinv(hits + 1, trials - hits, 1 - tail)) if hits < trials else 1.0
    return low, high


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
